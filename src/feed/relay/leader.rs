//! The leader's side of the relay.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Answer, Ask, Entry, Link, Need, encode};
use crate::feed::pace::Demand;
use crate::feed::routes::Routes;
use crate::feed::{BatchEnd, Change, ChangeBatch, Mark};
use crate::fleet::{Channel, Group, Relay, Tail};
use crate::model::clock::{Clock, Time};

/// Answers that no read is waiting for are gathered this long, so that one entry serves many members.
const GATHER: Duration = Duration::from_millis(200);
/// An entry goes out this often even if nobody asks, so that a newcomer finds a recent position.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);
/// Listeners ask again and again, so the oldest asks may be forgotten.
const MOST_ASKS: usize = 20_000;

pub struct Leader {
    relay: Arc<Relay>,
    group: Option<Group>,
    asks: Tail,
    /// With the time at which each came.
    unanswered: Vec<(Time, Ask)>,
    link: Link,
    /// For the next entry.
    start: Option<Mark>,
    /// What has yet to be sent.
    changes: Vec<Change>,
    end: BatchEnd,
    answers: Vec<Answer>,
    sent_at: Instant,
}

impl Leader {
    pub fn new(relay: Arc<Relay>, start: Option<Mark>) -> Leader {
        tracing::info!("following the database for the fleet");
        let group = relay.group();
        Leader {
            asks: relay.tail(group, Channel::Asks, None),
            relay,
            group,
            unanswered: Vec::new(),
            link: Link { chain: fastrand::u64(..), number: 0 },
            start,
            changes: Vec::new(),
            end: BatchEnd::Unfinished,
            answers: Vec::new(),
            sent_at: Instant::now() - LONGEST_SILENCE,
        }
    }

    /// Where a chain that follows this one can start, if all that was found has been sent.
    pub fn start(&self) -> Option<Mark> {
        self.start.filter(|_| self.changes.is_empty() && !matches!(self.end, BatchEnd::Gap(_)))
    }

    pub fn has_left_its_group(&self) -> bool {
        self.relay.group() != self.group
    }

    /// Resolves when a listener's read is waiting for a round.
    pub async fn wanted(&mut self, clock: &Clock, demand: &mut Demand) {
        loop {
            let ask = self.asks.next().await;
            if self.take_ask(&ask, clock, demand) == Some(Need::Waiting) {
                return;
            }
        }
    }

    /// Takes the asks that have come, so that the round that is about to begin answers them all.
    pub fn gather_asks(&mut self, clock: &Clock, demand: &mut Demand) {
        while let Some(ask) = self.asks.try_next() {
            self.take_ask(&ask, clock, demand);
        }
    }

    fn take_ask(&mut self, bytes: &[u8], clock: &Clock, demand: &mut Demand) -> Option<Need> {
        let ask: Ask = postcard::from_bytes(bytes).ok()?;
        let need = ask.need;
        if need != Need::Idle {
            demand.note_use();
        }
        if self.unanswered.len() == MOST_ASKS {
            self.unanswered.drain(..MOST_ASKS / 2);
        }
        self.unanswered.push((clock.now(), ask));
        Some(need)
    }

    /// A poll's last batch waits for [`Leader::answer`], and goes out in one entry with the answers.
    pub fn pass_on(&mut self, batch: &ChangeBatch, routes: &Routes) {
        self.changes.extend_from_slice(&batch.changes);
        self.end = batch.end.clone();
        if batch.end == BatchEnd::Unfinished {
            self.send(None, routes);
        }
    }

    /// Ends a round, which has shown that every commit before `confirmed` has been passed on.
    pub fn answer(&mut self, confirmed: Option<Time>, trouble: Option<&str>, routes: &Routes) {
        if self.has_left_its_group() {
            return;
        }
        let mut is_urgent = !self.changes.is_empty() || matches!(self.end, BatchEnd::Gap(_));
        self.unanswered.retain_mut(|(came, ask)| {
            let is_caught_up = confirmed.is_some_and(|confirmed| *came <= confirmed);
            if is_caught_up || trouble.is_some() || ask.need == Need::Waiting {
                self.answers.push(Answer { id: ask.id, is_caught_up });
            }
            is_urgent |= std::mem::replace(&mut ask.need, Need::InUse) == Need::Waiting;
            !is_caught_up && trouble.is_none()
        });
        let patience = if self.answers.is_empty() { LONGEST_SILENCE } else { GATHER };
        if is_urgent || self.sent_at.elapsed() >= patience {
            self.send(trouble, routes);
        }
    }

    fn send(&mut self, trouble: Option<&str>, routes: &Routes) {
        let entry = Entry {
            link: self.link,
            start: self.start,
            fingerprints: routes.fingerprints.clone(),
            changes: std::mem::take(&mut self.changes),
            end: std::mem::replace(&mut self.end, BatchEnd::Unfinished),
            answers: std::mem::take(&mut self.answers),
            trouble: trouble.map(String::from),
            url: self.relay.url(),
        };
        match &entry.end {
            BatchEnd::At(at) | BatchEnd::Gap(at) => self.start = at.as_ref().map(|at| at.mark),
            // With no news, the next entry starts where this one did.
            BatchEnd::Unfinished if entry.changes.is_empty() => {}
            BatchEnd::Unfinished | BatchEnd::Past(_) => self.start = None,
        }
        self.relay.send(self.group, Channel::Entries, encode(&entry));
        self.link = self.link.next();
        self.sent_at = Instant::now();
    }
}
