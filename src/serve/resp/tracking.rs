//! What `CLIENT TRACKING` sets: which of a connection's reads are watched, and who is told of them.

use std::sync::Arc;

use super::Resp;
use super::broadcasts::Broadcast;
use super::command::Command;
use super::reply::{Refusal, Replies, quoted};
use super::session::Session;
use crate::cache::{Inbox, Recipient};

/// Where a RESP2 connection hears of the reads that others have redirected to it.
pub const CHANNEL: &[u8] = b"__redis__:invalidate";
const MAX_PREFIX_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct Tracking {
    on: Option<Box<On>>,
    /// What `CLIENT CACHING` has said of the next command.
    pub choice: Option<bool>,
    pub is_subscribed: bool,
}

struct On {
    mode: Mode,
    /// Its own, unless it is redirected to the connection with this id.
    inbox: Arc<Inbox>,
    redirect: Option<u64>,
    prefixes: Vec<Box<[u8]>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    AllReads,
    OptIn,
    OptOut,
    Broadcast,
}

impl Tracking {
    #[inline]
    pub fn is_unused(&self) -> bool {
        self.on.is_none() && !self.is_subscribed
    }

    /// The inbox that is told of its tracked reads.
    pub fn inbox(&self) -> Option<&Arc<Inbox>> {
        self.on.as_ref().map(|on| &on.inbox)
    }

    /// Whether it is redirected to a connection that has closed.
    #[inline]
    pub fn is_broken(&self) -> bool {
        self.on.as_ref().is_some_and(|on| on.redirect.is_some() && on.inbox.is_closed())
    }

    pub fn is_told_directly(&self, own: &Arc<Inbox>) -> bool {
        self.inbox().is_some_and(|inbox| Arc::ptr_eq(inbox, own))
    }

    #[inline]
    pub fn permit(&self, command: Command, is_resp3: bool) -> Result<(), Refusal> {
        use Command::*;
        let is_for_subscribers = matches!(command, Subscribe | Unsubscribe | Ping | Quit | Reset);
        if self.is_subscribed && !is_resp3 && !is_for_subscribers {
            return Err(
                "ERR only SUBSCRIBE, UNSUBSCRIBE, PING, QUIT and RESET are allowed now".into()
            );
        }
        if command.is_read() && self.is_broken() {
            let why = "ERR the connection that tracking was redirected to has closed, so nothing would \
                tell you of a change: drop your cache, and turn CLIENT TRACKING on again";
            return Err(why.into());
        }
        Ok(())
    }

    /// `CLIENT CACHING`.
    pub fn choose(&mut self, choice: &[u8]) -> Result<(), Refusal> {
        let is_wanted = match (self.on.as_ref().map(|on| on.mode), &choice.to_ascii_lowercase()[..])
        {
            (Some(Mode::OptIn), b"yes") => true,
            (Some(Mode::OptOut), b"no") => false,
            _ => return Err("ERR CLIENT CACHING takes YES in OPTIN mode, and NO in OPTOUT".into()),
        };
        self.choice = Some(is_wanted);
        Ok(())
    }

    /// As Redis gives it: -1 with tracking off, and 0 if it is not redirected.
    pub fn redirection(&self) -> i64 {
        self.on.as_ref().map_or(-1, |on| on.redirect.unwrap_or(0) as i64)
    }

    pub fn describe(&self, replies: &mut Replies) {
        replies.map(3);
        replies.bulk("flags");
        replies.strings(match self.on.as_ref().map(|on| on.mode) {
            None => &["off"][..],
            Some(_) if self.is_broken() => &["on", "broken_redirect"],
            Some(Mode::AllReads) => &["on"],
            Some(Mode::OptIn) => &["on", "optin"],
            Some(Mode::OptOut) => &["on", "optout"],
            Some(Mode::Broadcast) => &["on", "bcast"],
        });
        replies.bulk("redirect");
        replies.integer(self.redirection());
        replies.bulk("prefixes");
        replies.strings(self.on.as_ref().map_or(&[][..], |on| &on.prefixes));
    }
}

impl Session<'_> {
    /// A broadcast's own reads are watched as anyone's are.
    #[inline]
    pub fn tracks_next_read(&self) -> bool {
        let choice = self.tracking.choice;
        match self.tracking.on.as_ref().map(|on| on.mode) {
            Some(Mode::AllReads) => true,
            Some(Mode::OptIn) => choice == Some(true),
            Some(Mode::OptOut) => choice != Some(false),
            Some(Mode::Broadcast) | None => false,
        }
    }

    pub(super) fn set_tracking(
        &mut self,
        switch: &[u8],
        mut options: &[&[u8]],
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        const SYNTAX: &str = "ERR CLIENT TRACKING takes ON or OFF, one of OPTIN, OPTOUT and BCAST, \
            REDIRECT id, NOLOOP, and with BCAST up to 4 KiB of PREFIX text";
        if switch.eq_ignore_ascii_case(b"off") {
            self.stop_tracking();
            replies.ok();
            return Ok(());
        }
        let (mut mode, mut redirect) = (Mode::AllReads, None);
        let mut prefixes = Vec::<Box<[u8]>>::new();
        while let Some(option) = options.split_off_first() {
            match &option.to_ascii_lowercase()[..] {
                b"optin" if mode == Mode::AllReads => mode = Mode::OptIn,
                b"optout" if mode == Mode::AllReads => mode = Mode::OptOut,
                b"bcast" if mode == Mode::AllReads => mode = Mode::Broadcast,
                // It is about a connection's own writes, and there are none.
                b"noloop" => {}
                b"prefix" => prefixes.push((*options.split_off_first().ok_or(SYNTAX)?).into()),
                b"redirect" => {
                    let id = options.split_off_first().and_then(|id| str::from_utf8(id).ok());
                    redirect = Some(id.and_then(|id| id.parse::<u64>().ok()).ok_or(SYNTAX)?);
                }
                _ => return Err(SYNTAX.into()),
            }
        }
        match &self.tracking.on {
            Some(on) if on.mode != mode => {
                return Err("ERR turn tracking OFF to change its mode".into());
            }
            // As in Redis, a second call adds prefixes. None at all stands for every key.
            Some(on) if on.prefixes.is_empty() != prefixes.is_empty() => prefixes.clear(),
            Some(on) => prefixes.extend(on.prefixes.iter().cloned()),
            None => {}
        }
        let prefix_bytes: usize = prefixes.iter().map(|prefix| prefix.len() + 16).sum();
        let allowed = if mode == Mode::Broadcast { MAX_PREFIX_BYTES } else { 0 };
        if !switch.eq_ignore_ascii_case(b"on") || prefix_bytes > allowed {
            return Err(SYNTAX.into());
        }
        if redirect.is_none() && !replies.is_resp3 {
            return Err("ERR RESP2 has no pushes: send HELLO 3 first, or use REDIRECT".into());
        }
        let inbox = self.server.clients.point_at(redirect.unwrap_or(self.id), self.id);
        let inbox = inbox.ok_or("ERR The client ID you want redirect to does not exist")?;
        // What it has read so far is watched for another inbox, which may no longer be heard.
        if self.tracking.inbox().is_some_and(|earlier| !Arc::ptr_eq(earlier, &inbox)) {
            inbox.post_everything();
        }
        if mode == Mode::Broadcast {
            let broadcast = Broadcast { prefixes: prefixes.clone(), inbox: inbox.clone() };
            self.server.broadcasts.set(self.id, Some(broadcast));
        }
        self.tracking.on = Some(Box::new(On { mode, inbox, redirect, prefixes }));
        replies.ok();
        Ok(())
    }

    pub(super) fn stop_tracking(&mut self) {
        let Resp { reader, clients, broadcasts } = self.server;
        let watches = reader.catalog.watches();
        self.tracking.choice = None;
        if self.tracking.on.take().is_some_and(|on| on.mode == Mode::Broadcast) {
            broadcasts.set(self.id, None);
            watches.forget_if_closed(&(broadcasts.clone() as _));
        }
        if !clients.is_told_for_others(self.id) {
            watches.forget(&(self.inbox.clone() as _));
        }
    }

    pub(super) fn tell_to_drop_everything(&self) {
        self.tracking.inbox().inspect(|inbox| inbox.post_everything());
    }

    pub(super) fn subscribe(
        &mut self,
        channels: &[&[u8]],
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        if let Some(other) = channels.iter().find(|channel| **channel != CHANNEL) {
            let (other, only) = (quoted(other), quoted(CHANNEL));
            return Err(format!("ERR there is no channel {other}, only {only}").into());
        }
        self.tracking.is_subscribed = true;
        channels.iter().for_each(|channel| self.confirm("subscribe", channel, replies));
        Ok(())
    }

    pub(super) fn unsubscribe(
        &mut self,
        channels: &[&[u8]],
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        for channel in if channels.is_empty() { &[CHANNEL] } else { channels } {
            self.tracking.is_subscribed &= *channel != CHANNEL;
            self.confirm("unsubscribe", channel, replies);
        }
        Ok(())
    }

    fn confirm(&self, what: &str, channel: &[u8], replies: &mut Replies) {
        replies.push(3);
        replies.bulk(what);
        replies.bulk(channel);
        replies.integer(u8::from(self.tracking.is_subscribed));
    }

    /// Whether a push can be sent, and is expected.
    pub(super) fn hears(&self, is_resp3: bool) -> bool {
        let is_told = || {
            self.tracking.is_told_directly(&self.inbox)
                || self.server.clients.is_told_for_others(self.id)
        };
        self.tracking.is_subscribed || (is_resp3 && is_told())
    }
}
