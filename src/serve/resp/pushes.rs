//! Has tracked answers watched, and sends the pushes that tell a client to drop them.
//!
//! A client that got its last push before the reply that it is about would keep that reply for ever. So a
//! watch begins only once its reply is in line, ahead of any push on this connection. Another connection's
//! push may still get there first, and is then repeated once the reply has left.

use std::sync::Arc;

use super::connection::Connection;
use super::keys;
use super::tracking::CHANNEL;
use crate::cache::{News, Recipient, WatchNumber};
use crate::read::Digest;

/// What a connection has yet to do about its replies and pushes once they are sent.
#[derive(Default)]
pub struct Outgoing {
    for_others: Vec<ForOthers>,
    key_bytes: usize,
    /// The number of the last news that it took, and whether its inbox knows that this has been sent.
    posts: u64,
    is_unconfirmed: bool,
}

/// A watch that tells another connection, and whose reply has not left yet.
struct ForOthers {
    number: WatchNumber,
    recipient: Arc<dyn Recipient>,
    key: Box<[u8]>,
}

impl Outgoing {
    pub fn bytes(&self) -> usize {
        self.for_others.capacity() * size_of::<ForOthers>() + self.key_bytes
    }
}

impl Connection<'_> {
    /// Has an answer watched, whose reply has just been written.
    pub(super) fn note_given(&mut self, key: &[u8], digest: Digest, is_tracked: bool) {
        let tracking = &self.session.tracking;
        if let Some(inbox) = tracking.inbox().filter(|_| is_tracked).cloned() {
            let is_own = tracking.is_told_directly(&self.session.inbox);
            self.watch(inbox, is_own, key, digest);
        }
        if self.server.broadcasts.take_in(key) {
            self.watch(self.server.broadcasts.clone(), false, key, digest);
        }
    }

    fn watch(&mut self, recipient: Arc<dyn Recipient>, is_own: bool, key: &[u8], digest: Digest) {
        let reader = &self.server.reader;
        let Some(watch) = reader.catalog.watches().open(&recipient, key) else { return };
        if !is_own {
            let number = watch.number;
            self.outgoing.for_others.push(ForOthers { number, recipient, key: key.into() });
            self.outgoing.key_bytes += key.len();
        }
        let (name, id) = keys::split(key);
        match keys::name(name) {
            Ok(name) if !self.session.options().strict => {
                reader.watch(watch, name, |parser| id.parse(parser), digest)
            }
            _ => reader.take_back(watch),
        }
    }

    /// Puts the inbox's news behind the replies so far.
    #[inline]
    pub(super) fn write_news(&mut self) {
        if self.session.inbox.has_news()
            && !self.is_executing
            && let Some((news, posts)) = self.session.inbox.take()
        {
            (self.outgoing.posts, self.outgoing.is_unconfirmed) = (posts, true);
            self.write_push(news);
        }
    }

    fn write_push(&mut self, news: News) {
        let Connection { session, replies, .. } = self;
        if replies.is_resp3 && session.tracking.is_broken() {
            replies.push(2);
            replies.bulk("tracking-redir-broken");
            replies.integer(session.tracking.redirection());
        }
        if !session.hears(replies.is_resp3) {
            return;
        }
        // Other clients' keys are no business of one whose token has been withdrawn.
        session.check_token();
        // A broadcast takes in what other clients have read. Even an empty push would tell of that.
        let may_read = |key: &[u8]| {
            let name = keys::name(keys::split(key).0).unwrap_or_default();
            session.server.reader.clients.may_read(session.client_id(), name)
        };
        let names: Option<Vec<_>> = match &news {
            News::Names(names) if session.caller.is_some() => {
                Some(names.iter().filter(|key| may_read(key)).collect())
            }
            _ => None,
        };
        if names.as_ref().is_some_and(Vec::is_empty) {
            return;
        }
        if replies.is_resp3 {
            replies.push(2);
            replies.bulk("invalidate");
        } else {
            replies.push(3);
            replies.bulk("message");
            replies.bulk(CHANNEL);
        }
        let Some(names) = names else { return replies.nil() };
        replies.array(names.len());
        names.iter().for_each(|name| replies.bulk(&name[..]));
    }

    pub(super) fn note_stalled(&mut self) {
        self.session.inbox.note_stalled();
        self.outgoing.is_unconfirmed = true;
    }

    /// All that has been written has left.
    #[inline]
    pub(super) fn note_delivered(&mut self) {
        if std::mem::take(&mut self.outgoing.is_unconfirmed) {
            self.session.inbox.note_delivered(self.outgoing.posts);
        }
        // A client takes an EXEC's replies only once it has them all.
        if !self.outgoing.for_others.is_empty() && !self.is_executing {
            self.repeat_early_pushes();
        }
    }

    fn repeat_early_pushes(&mut self) {
        let watches = self.server.reader.catalog.watches();
        self.outgoing.key_bytes = 0;
        for ForOthers { number, recipient, key } in std::mem::take(&mut self.outgoing.for_others) {
            if watches.has_ended(number) {
                recipient.post(&key);
            }
        }
    }
}
