//! The listeners' side of the relay.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::{Ask, Entry, Link, Need, encode};
use crate::feed::apply::Flushed;
use crate::feed::follower::{Follower, FollowerTask};
use crate::feed::pace::RETRY;
use crate::feed::{BatchEnd, ChangeBatch, Event, FeedConnection};
use crate::fleet::{Channel, Group, Relay, Role};
use crate::model::clock::Time;
use crate::model::flush::FlushCause;

const ASK_EVERY: Duration = Duration::from_millis(250);
/// With no answer for this long, the leader or the server may have changed.
const PATIENCE: Duration = Duration::from_millis(1250);
/// The least time between two polls of its own, by which a listener mends a broken chain.
const MEND_PACE: Duration = Duration::from_millis(500);

struct Listener<'a> {
    relay: &'a Relay,
    group: Option<Group>,
    /// The entry that continues the chain. `None` until this sidecar has joined one.
    expected: Option<Link>,
    /// Unanswered asks with their times, oldest first.
    asked: VecDeque<(u64, Time)>,
    /// An ask that reads are waiting for. Later reads wait for the next, which they all share.
    urgent: Option<Time>,
    answered_at: Instant,
    mended_at: Option<Instant>,
    has_caught_up: bool,
}

impl FollowerTask {
    /// Applies the leader's entries, until the leader falls silent or this sidecar's role changes. As the
    /// first round, it ends with the first answer.
    pub(in crate::feed) async fn listen(&mut self) {
        let Some(relay) = self.follower.relay.clone() else { return };
        let mut listener = Listener {
            relay: &relay,
            group: relay.group(),
            expected: None,
            asked: VecDeque::new(),
            urgent: None,
            answered_at: Instant::now(),
            mended_at: None,
            has_caught_up: false,
        };
        let (unread, last) = self.read_history(&relay).await;
        let mut entries = relay.tail(listener.group, Channel::Entries, last);
        for entry in unread {
            self.take_entry(&mut listener, entry).await;
        }
        let barrier = self.follower.barrier.clone();
        // The leader gathers answers for about as long again.
        barrier.set_period(2 * ASK_EVERY);
        listener.ask(Need::Waiting, &self.follower);
        let mut ticks = tokio::time::interval_at(Instant::now() + ASK_EVERY, ASK_EVERY);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while !(self.is_first_round && listener.has_caught_up) {
            tokio::select! {
                bytes = entries.next() => {
                    if let Ok(entry) = postcard::from_bytes(&bytes) {
                        self.take_entry(&mut listener, entry).await;
                    }
                }
                () = barrier.rounds.wanted(), if listener.urgent.is_none() => {
                    self.demand.note_use();
                    if self.must_connect() {
                        return self.find_server().await;
                    }
                    listener.ask(Need::Waiting, &self.follower);
                }
                _ = ticks.tick() => {
                    if relay.role().await != Role::Listener || relay.group() != listener.group {
                        return;
                    }
                    if listener.answered_at.elapsed() > PATIENCE {
                        self.give_up_round("the fleet's leader doesn't answer");
                        return self.find_server().await;
                    }
                    if self.must_connect() {
                        return self.find_server().await;
                    }
                    let is_idle = self.demand.is_idle(&self.follower.catalog);
                    barrier.set_dozing(is_idle);
                    // The leader may have missed an ask, as when it was new.
                    let need = if is_idle { Need::Idle } else { Need::InUse };
                    listener.ask(if listener.urgent.is_some() { Need::Waiting } else { need }, &self.follower);
                }
            }
        }
    }

    /// For a member of a fleet too large to poll the database when it has lost its tier.
    pub(in crate::feed) async fn stay_silent(&mut self) {
        self.give_up_round("the fleet has no leader to relay them, or its tier can't be reached");
        self.follower.barrier.set_dozing(false);
        if self.must_connect() {
            self.find_server().await;
        }
        self.hang_up().await;
        tokio::time::sleep(RETRY).await;
    }

    fn give_up_round(&mut self, why: &str) {
        self.end_round(self.follower.clock.now(), None, Some(why.into()));
    }

    async fn find_server(&mut self) {
        self.hang_up().await;
        match self.current_connection().await {
            Ok(connection) => connection.close().await,
            Err(error) => {
                if error.fault.is_lost() {
                    self.follower.guard.suspect();
                }
                self.give_up_round(&error.to_string());
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    async fn hang_up(&mut self) {
        self.spare_feed = None;
        if let Some(connection) = self.connection.take() {
            connection.close().await;
        }
    }

    async fn take_entry(&mut self, listener: &mut Listener<'_>, mut entry: Entry) {
        // A drill cuts this sidecar off from its database, and so from that database's changes.
        if self.follower.pool.reach().await.is_err() || listener.relay.group() != listener.group {
            return;
        }
        self.update_routes();
        if listener.expected != Some(entry.link) && !self.join_chain(listener, &entry).await {
            listener.expected = None;
            return listener.note_leader(&entry, self);
        }
        listener.expected = Some(entry.link.next());
        // The leader has its stream by now, so it has no use for a slot of ours.
        if let Some(FeedConnection { session, feed }) = &mut self.connection {
            feed.let_go(session).await;
        }
        self.hang_up().await;

        // The leader says nothing reliable of a relation that it has described differently.
        let known: HashSet<_> = entry.fingerprints.iter().collect();
        for (relation, fingerprint) in self.routes.relations.iter().zip(&self.routes.fingerprints) {
            let is_known_otherwise = || {
                let versions = self.routes.alike_versions(&relation.name);
                versions.iter().any(|version| known.contains(&relation.fingerprint_at(version)))
            };
            if !known.contains(fingerprint) && !is_known_otherwise() {
                entry.changes.push(relation.change(Event::Redefined(FlushCause::Definition)));
            }
        }
        let from = self.follower.progress.position();
        let own = from.as_ref().map(|from| from.mark);
        let end = entry.end.position().map(|end| end.mark);
        let is_behind_us = own.zip(end).is_some_and(|(own, end)| own.covers(end) && own != end);
        let end = match std::mem::replace(&mut entry.end, BatchEnd::Unfinished) {
            _ if is_behind_us => BatchEnd::Unfinished,
            BatchEnd::Gap(position)
                if (own.is_some() && own == end) || (own.is_none() && self.is_first_round) =>
            {
                BatchEnd::At(position)
            }
            end => end,
        };
        let batch = ChangeBatch { from, changes: std::mem::take(&mut entry.changes), end };
        self.follower.applier.apply(batch, &self.routes, &mut Flushed::new());
        listener.note_leader(&entry, self);
    }

    /// Whether this sidecar now lacks nothing that came before the entry.
    async fn join_chain(&mut self, listener: &mut Listener<'_>, entry: &Entry) -> bool {
        let progress = self.follower.progress.clone();
        let can_start = || entry.can_follow(progress.mark());
        if can_start() || self.routes.tables.is_empty() {
            return true;
        }
        // A poll of its own passes this entry, and a later one can be joined.
        let has_stream = self.connection.is_some() && progress.position().is_some();
        if self.routes.can_read_the_past() || (has_stream && listener.mended_at.is_none()) {
            if listener.mended_at.is_none_or(|at| at.elapsed() > MEND_PACE) {
                listener.mended_at = Some(Instant::now());
                self.round().await;
            }
            return can_start();
        }
        // All that the leader has passed on so far is visible, so a flush now covers it.
        let from = progress.position();
        if from.is_some() {
            tracing::warn!(
                "the relayed changes have a gap; dropping the entries of followed tables"
            );
        }
        let batch = ChangeBatch { from, changes: Vec::new(), end: BatchEnd::Gap(None) };
        self.follower.applier.apply(batch, &self.routes, &mut Flushed::new());
        true
    }
}

impl Listener<'_> {
    fn ask(&mut self, need: Need, follower: &Follower) {
        let now = follower.clock.now();
        let id = fastrand::u64(..);
        self.asked.push_back((id, now));
        if need == Need::Waiting {
            self.urgent.get_or_insert(now);
            follower.barrier.rounds.begin(now);
        }
        self.relay.send(self.group, Channel::Asks, encode(&Ask { id, need }));
    }

    /// Takes the entry's answers. They show that it has caught up only if it is on the entry's chain.
    fn note_leader(&mut self, entry: &Entry, task: &mut FollowerTask) {
        self.relay.note_leaders_url(entry.url);
        for answer in &entry.answers {
            let Some(place) = self.asked.iter().position(|(id, _)| *id == answer.id) else {
                continue;
            };
            let asked = self.asked[place].1;
            let is_caught_up = answer.is_caught_up && self.expected.is_some();
            // The leader answers again if it catches up later.
            if answer.is_caught_up || entry.trouble.is_some() {
                self.asked.drain(..=place);
            }
            self.urgent.take_if(|urgent| *urgent <= asked);
            self.answered_at = Instant::now();
            self.has_caught_up |= is_caught_up || entry.trouble.is_some();
            let trouble =
                entry.trouble.as_ref().map(|why| format!("says the fleet's leader: {why}"));
            task.end_round(asked, is_caught_up.then_some(asked), trouble);
        }
    }
}
