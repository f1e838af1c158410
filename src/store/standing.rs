//! The mark that a policy keeps in each entry. A hit rewrites it and touches no other entry.

use super::auto::{History, MissClock, Reuses};
use super::types::Policy;
use crate::model::clock::Time;

/// What the policy remembers of an entry's use: a [`History`] under `auto`, a [`Frequency`] under
/// LFU, and otherwise the microsecond of the last use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing(pub u64);

impl Standing {
    pub const BITS: u32 = 48;
}

impl From<Standing> for History {
    #[inline]
    fn from(standing: Standing) -> History {
        History { tick: standing.0 as u32, kind: (standing.0 >> 32) as u8 }
    }
}

impl From<History> for Standing {
    #[inline]
    fn from(history: History) -> Standing {
        Standing(u64::from(history.kind) << 32 | u64::from(history.tick))
    }
}

/// The present, on both of the clocks that policies go by.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now: Time,
    pub clock: MissClock,
}

/// A count of uses that halves for each idle minute, as Redis's does.
struct Frequency {
    uses: u16,
    second: u32,
}

impl Frequency {
    fn of(standing: Standing) -> Frequency {
        Frequency { uses: standing.0 as u16, second: (standing.0 >> 16) as u32 }
    }

    fn standing(uses: u16, now: Time) -> Standing {
        Standing(u64::from(second(now)) << 16 | u64::from(uses))
    }

    fn idle_seconds(&self, now: Time) -> u32 {
        second(now).saturating_sub(self.second)
    }

    fn uses(&self, now: Time) -> u16 {
        self.uses.checked_shr(self.idle_seconds(now) / 60).unwrap_or(0)
    }
}

fn second(now: Time) -> u32 {
    (now.0 / 1_000_000_000) as u32
}

/// Wraps every nine years, so only differences mean anything.
#[inline]
fn microsecond(now: Time) -> Standing {
    Standing(now.0 / 1_000 % (1 << Standing::BITS))
}

impl Policy {
    pub(super) fn spares_lasting(self) -> bool {
        use Policy::*;
        matches!(self, VolatileLru | VolatileLfu | VolatileRandom | VolatileTtl)
    }

    pub(super) fn may_evict(self, volatile: bool) -> bool {
        self != Policy::NoEviction && (volatile || !self.spares_lasting())
    }

    /// The standing of an entry on its first use.
    #[inline]
    pub(super) fn first_use(self, at: Moment) -> Standing {
        match self {
            Policy::Auto => History::new(at.clock).into(),
            Policy::AllKeysLfu | Policy::VolatileLfu => Frequency::standing(1, at.now),
            _ => microsecond(at.now),
        }
    }

    #[inline(always)]
    pub(super) fn next_use(self, standing: Standing, at: Moment, reuses: &mut Reuses) -> Standing {
        match self {
            Policy::Auto => reuses.record(standing.into(), at.clock).into(),
            Policy::AllKeysLfu | Policy::VolatileLfu => {
                Frequency::standing(Frequency::of(standing).uses(at.now).saturating_add(1), at.now)
            }
            _ => microsecond(at.now),
        }
    }

    /// Higher for an entry in more use. LRU and LFU evict the lowest.
    pub(super) fn heat(self, standing: Standing, at: Moment) -> f64 {
        match self {
            Policy::Auto => History::from(standing).heat(at.clock),
            Policy::AllKeysLfu | Policy::VolatileLfu => {
                let frequency = Frequency::of(standing);
                let recency = 1.0 / (2.0 + f64::from(frequency.idle_seconds(at.now)));
                f64::from(frequency.uses(at.now)) + recency
            }
            _ => {
                let spare = u64::BITS - Standing::BITS;
                let ahead = standing.0.wrapping_sub(microsecond(at.now).0);
                ((ahead << spare).cast_signed() >> spare) as f64
            }
        }
    }
}
