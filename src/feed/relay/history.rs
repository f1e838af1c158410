//! What a member takes from the entries that were sent before it began to listen or to lead.

use super::Entry;
use crate::feed::follower::{Follower, FollowerTask};
use crate::feed::{BatchEnd, ChangeBatch, backfill};
use crate::fleet::{Channel, Relay, StreamId};

impl FollowerTask {
    /// For a new leader. From where the last one stopped, it can go on with no gap for anybody.
    pub(in crate::feed) async fn take_up_history(&mut self, relay: &Relay) {
        if self.follower.progress.position().is_none() {
            self.read_history(relay).await;
        }
    }

    /// Gives the entries that this sidecar has yet to apply, and the id of the last that was sent.
    pub(super) async fn read_history(&mut self, relay: &Relay) -> (Vec<Entry>, Option<StreamId>) {
        let (sent, last) = relay.recent(Channel::Entries).await;
        let mut entries: Vec<Entry> =
            sent.iter().filter_map(|bytes| postcard::from_bytes(bytes).ok()).collect();
        self.update_routes();
        if self.follower.progress.position().is_none() && self.is_first_round {
            self.adopt_position(&entries);
        }
        let own = self.follower.progress.mark();
        let first =
            entries.iter().rposition(|entry| entry.can_follow(own)).unwrap_or(entries.len());
        (entries.split_off(first), last)
    }

    /// With nothing cached, any position will do. The entries that lead up to it say which of the rows in
    /// the shared tier are still right.
    fn adopt_position(&self, entries: &[Entry]) {
        let Follower { applier, progress, .. } = &self.follower;
        let is_exact =
            |entry: &Entry| matches!(entry.end, BatchEnd::At(Some(_)) | BatchEnd::Gap(Some(_)));
        let Some(last) = entries.iter().rposition(is_exact) else { return };
        let Some(position) = entries[last].end.position() else { return };

        let is_read_alike = |entry: &Entry| {
            self.routes.fingerprints.iter().all(|own| entry.fingerprints.contains(own))
        };
        let mut from = position.mark;
        let mut expected = entries[last].link.next();
        for entry in entries[..=last].iter().rev() {
            if entry.link.next() != expected
                || matches!(entry.end, BatchEnd::Gap(_))
                || !is_read_alike(entry)
            {
                break;
            }
            entry.changes.iter().for_each(|change| backfill::remember(&self.routes, change));
            from = entry.start.unwrap_or(from);
            expected = entry.link;
        }
        backfill::vouch_for(progress, from, position.mark);
        let end = BatchEnd::At(Some(position.clone()));
        let batch = ChangeBatch { from: None, changes: Vec::new(), end };
        applier.apply(batch, &self.routes, &mut Default::default());
    }
}
