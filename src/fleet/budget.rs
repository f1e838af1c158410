//! This sidecar's share of the fleet's budget of queries.
//!
//! Equal shares need no call to the tier for each query, and go on without it. While some member is short
//! of queries, those that are idle lend it most of theirs.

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

/// The part of its equal share that a lender keeps.
const KEPT: f64 = 0.2;
/// The tier takes a member for a lender for this long after its last heartbeat that said so.
pub(super) const LOAN: Duration = Duration::from_secs(1);
/// A member lends once it has used under half of what it would keep for this long.
const IDLE_FOR: Duration = Duration::from_secs(1);
/// It is short of queries when it uses this much of its share.
const SHORT_AT: f64 = 0.7;

/// What a member says of itself in a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Stance {
    Lending,
    Content,
    Short,
}

/// What the tier says of the fleet.
#[derive(Clone, Copy)]
pub(super) struct Market {
    pub lenders: usize,
    /// How many are short, this member included.
    pub short: usize,
}

/// A lender lowers its own share before it tells the others, and raises it only once they have heard that
/// it has stopped lending. So the shares never add up to more than the budget.
pub(super) struct Lending {
    busy_at: Instant,
    /// In how many heartbeats in a row it has been short.
    short_for: u32,
    is_wanted: bool,
    /// Until when others may be using this member's loan.
    lent_until: Option<Instant>,
    is_lending: bool,
    /// How many others' equal shares this member may use, and until when.
    borrowed: (f64, Instant),
}

impl Lending {
    pub fn new(now: Instant) -> Lending {
        Lending {
            busy_at: now,
            short_for: 0,
            is_wanted: false,
            lent_until: None,
            is_lending: false,
            borrowed: (0.0, now),
        }
    }

    /// `used` is the rate of queries since the last heartbeat, in equal shares.
    pub fn stance(&mut self, used: f64, now: Instant) -> Stance {
        if used > KEPT / 2.0 {
            self.busy_at = now;
        }
        self.short_for = if used > SHORT_AT { self.short_for.saturating_add(1) } else { 0 };
        self.is_lending = self.is_wanted && now >= self.busy_at + IDLE_FOR;
        if self.is_lending {
            self.lent_until = Some(now + LOAN + 2 * HEARTBEAT);
        }
        match (self.is_lending, self.short_for > 0) {
            (true, _) => Stance::Lending,
            (_, true) => Stance::Short,
            _ => Stance::Content,
        }
    }

    /// Takes the answer to a heartbeat that was sent at `sent`. With none, nobody is known to be short.
    pub fn note(&mut self, market: Option<Market>, sent: Instant, now: Instant) {
        self.is_wanted = market.is_some_and(|market| market.short > 0);
        let Some(Market { lenders, short }) = market else { return };
        if !self.is_lending {
            // The tier knows now, and each borrower will by its next heartbeat.
            self.lent_until = self.lent_until.map(|until| until.min(now + 2 * HEARTBEAT));
        }
        // Those who were short before it have had a heartbeat in which to make room.
        let loans = if self.short_for > 1 {
            (1.0 - KEPT) * lenders as f64 / short.max(1) as f64
        } else {
            0.0
        };
        self.borrowed = (loans, sent + 2 * HEARTBEAT);
    }

    /// This member's share, in equal shares.
    pub fn weight(&self, now: Instant) -> f64 {
        match self.borrowed {
            _ if self.lent_until.is_some_and(|until| now < until) => KEPT,
            (loans, until) if now < until => 1.0 + loans,
            _ => 1.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loan_ends_for_the_borrower_before_the_lender_takes_it_back() {
        let start = Instant::now();
        let beat = |count: u32| start + HEARTBEAT * count;
        let (mut lender, mut borrower) = (Lending::new(start), Lending::new(start));
        assert_eq!(lender.stance(0.0, beat(5)), Stance::Content, "nobody is short yet");
        lender.note(Some(Market { lenders: 0, short: 1 }), beat(5), beat(5));
        assert_eq!(lender.stance(0.0, beat(6)), Stance::Lending);
        borrower.stance(1.0, beat(5));
        assert_eq!(borrower.stance(1.0, beat(6)), Stance::Short);
        borrower.note(Some(Market { lenders: 1, short: 1 }), beat(6), beat(6));
        assert_eq!((lender.weight(beat(6)), borrower.weight(beat(6))), (0.2, 1.8));

        // The borrower hears no more, and the lender becomes busy.
        assert_eq!(lender.stance(0.2, beat(7)), Stance::Content);
        lender.note(Some(Market { lenders: 0, short: 1 }), beat(7), beat(7));
        let total = |at| lender.weight(at) + borrower.weight(at);
        assert!((7..12).all(|count| total(beat(count)) <= 2.0));
        assert_eq!(lender.weight(beat(9)), 1.0);
    }
}
