//! Answers that clients keep in their own memory, until they are told to drop them.
//!
//! A read knows nothing of this. Once it has been answered, [`Reader::watch`] sets up a watch, and then
//! writes the answer again from memory. If that differs from what the client was given, as when the
//! answer was stale, was never stored or has changed since, the client is told at once.

use std::sync::Arc;
use std::time::Duration;

use twox_hash::XxHash3_64;

use super::document::Held;
use super::{Answer, KeyParser, Reader, Subject};
use crate::cache::{Topic, Watch};
use crate::catalog::{BoundForm, Table};
use crate::model::clock::Time;
use crate::model::key::{BadKey, Key};

/// How often the watches are checked for what no fence announces. Expiries are told this much early.
const TICK: Duration = Duration::from_millis(20);

/// Stands for what a client was given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Digest(u64);

impl Digest {
    /// `None` for a failure, which no client keeps.
    pub fn of(answer: &Answer<'_>) -> Option<Digest> {
        let mut json = Vec::new();
        match answer {
            Answer::Found(_, object) => object.append_to(&mut json),
            Answer::Absent(_) => json.extend_from_slice(b"null"),
            Answer::Failed(_) => return None,
        }
        Some(Digest::of_json(&json))
    }

    fn of_json(json: &[u8]) -> Digest {
        Digest(XxHash3_64::oneshot(json))
    }
}

impl Reader {
    /// Makes the watch last for as long as the `given` answer is fresh. If it is not, it is taken back.
    pub fn watch(
        &self,
        watch: Watch<'_>,
        name: &str,
        parse: impl FnOnce(KeyParser<'_>) -> Result<Key, BadKey>,
        given: Digest,
    ) {
        let version = self.catalog.version();
        watch.add(topic_of_version(version));
        let held = self.form_and_key(name, parse).and_then(|(form, key)| {
            let held = self.held(&form, &key, |topic| watch.add(topic))?;
            // These come after the topics, so that whatever sets in later is announced to the watch.
            let may_be_kept = !form.is_strict
                && form.tables.iter().all(|table| may_be_kept(table))
                && self.catalog.version() == version;
            may_be_kept.then_some(held)
        });
        match held {
            Some(Held { json, fresh_until })
                if Digest::of_json(&json) == given && self.clock.now() + TICK < fresh_until =>
            {
                watch.keep_until(fresh_until)
            }
            _ => self.take_back(watch),
        }
    }

    /// For an answer that must not be kept. A simple client stores a reply only after it has dealt with a
    /// push that came in the same write, so the push comes again a little later.
    pub fn take_back(&self, watch: Watch<'_>) {
        watch.tell_twice(self.clock.now() + 2 * TICK);
    }

    /// For how long memory's answer stays fresh, if nothing changes. `None` is for ever.
    pub fn time_to_live(
        &self,
        name: &str,
        parse: impl FnOnce(KeyParser<'_>) -> Result<Key, BadKey>,
    ) -> Option<Duration> {
        let form_and_key = self.form_and_key(name, parse);
        match form_and_key.and_then(|(form, key)| self.held(&form, &key, |_| {})) {
            Some(Held { fresh_until: Time::NEVER, .. }) => None,
            Some(held) => Some(held.fresh_until.since(self.clock.now())),
            None => Some(Duration::ZERO),
        }
    }

    fn form_and_key(
        &self,
        name: &str,
        parse: impl FnOnce(KeyParser<'_>) -> Result<Key, BadKey>,
    ) -> Option<(Arc<BoundForm>, Key)> {
        let form = self.form(Subject::whole(name), None).ok()?.ok()?;
        let key = parse(KeyParser::new(&form.tables[0].shape.key, &form.listings[0].settings));
        Some((form, key.ok()?))
    }

    /// Ends the watches that time, a silent feed, the switch or new settings have overtaken. It never returns.
    pub async fn tend_watches(self: Arc<Self>) {
        let watches = self.catalog.watches();
        let mut version = self.catalog.version();
        loop {
            watches.any().await;
            tokio::time::sleep(TICK).await;
            let current = self.catalog.version();
            watches.announce((version..current).map(topic_of_version));
            version = current;
            let listings = self.catalog.by_name().clone();
            let tables = listings.values().flat_map(|listing| &listing.table);
            let in_doubt: Vec<_> = tables.filter(|table| !may_be_kept(table)).collect();
            watches.announce(in_doubt.iter().map(|table| table.cache.topic()));
            watches.announce_expiries(self.clock.now() + TICK);
        }
    }
}

fn may_be_kept(table: &Table) -> bool {
    let cache = &table.cache;
    let is_in_doubt = cache.is_suspended() || cache.is_unproven() || cache.view().is_silent();
    !is_in_doubt && !cache.is_retired() && !table.is_bypassed()
}

/// Any name may mean something else in the catalog's next version.
fn topic_of_version(version: u64) -> Topic {
    version
}
