//! This sidecar's share of the fleet's budget of queries.
//!
//! Equal shares need no call to the tier for each query, and go on without it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

pub(super) const HEARTBEAT: Duration = Duration::from_millis(250);
/// A server that comes back empty knows too few members, so the highest recent count stands.
const COUNT_HOLDS: Duration = Duration::from_secs(5);
/// The part of the budget that a sidecar takes until it has reached the tier, and the part of its
/// share that it takes until the others have heard of it.
pub(super) const CAUTIOUS_PART: f64 = 0.1;

#[derive(Default)]
pub(super) struct Headcount {
    joined: Option<Instant>,
    last_beat: Option<Instant>,
    /// Recent counts with their times, each lower than the one before.
    counts: VecDeque<(Instant, usize)>,
}

impl Headcount {
    pub fn note(&mut self, members: usize, now: Instant) {
        // Time out of touch doesn't age the counts.
        let away = self
            .last_beat
            .map_or(Duration::ZERO, |last| (now - last).saturating_sub(2 * HEARTBEAT));
        self.counts.iter_mut().for_each(|(at, _)| *at += away);
        self.counts.retain(|(at, count)| now < *at + COUNT_HOLDS && *count > members);
        self.counts.push_back((now, members));
        self.last_beat = Some(now);
        self.joined.get_or_insert(now);
    }

    pub fn members(&self) -> usize {
        self.counts.front().map_or(1, |(_, highest)| *highest).max(1)
    }

    /// The part of the fleet's budget that this sidecar may use.
    pub fn share(&self, now: Instant) -> f64 {
        // A newcomer holds back until the others have heard of it and made room.
        let is_new = self.joined.is_none_or(|joined| now < joined + HEARTBEAT + HEARTBEAT / 2);
        let equal = 1.0 / self.members() as f64;
        if is_new && self.members() > 1 { equal * CAUTIOUS_PART } else { equal }
    }
}
