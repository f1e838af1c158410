//! What `auto` knows of one key, and the clock that it measures by.

use crate::store::standing::Standing;

/// How many bits a [`History`]'s `kind` takes.
pub const KIND_BITS: u32 = 6;
/// How many classes the kinds are learnt in.
pub const CLASSES: usize = 32;
/// How many spans ages are learnt in: two for each doubling.
pub const SPANS: usize = 64;

/// An instant is about this part of the store's entries, in ticks.
const INSTANTS_A_STORE: usize = 32;

/// A clock that ticks once a miss, since only misses press entries out.
#[derive(Clone, Copy)]
pub struct Pace {
    pub tick: u32,
    /// A power of two. Ages shorter than this aren't told apart.
    pub instant: u32,
}

impl Pace {
    pub const START: Pace = Pace { tick: 0, instant: 2 };

    pub fn instant_of(entries: usize) -> u32 {
        1 << (entries / INSTANTS_A_STORE).clamp(2, 1 << 24).ilog2()
    }
}

impl From<Pace> for u64 {
    fn from(pace: Pace) -> u64 {
        u64::from(pace.instant) << 32 | u64::from(pace.tick)
    }
}

impl From<u64> for Pace {
    #[inline]
    fn from(bits: u64) -> Pace {
        Pace { tick: bits as u32, instant: (bits >> 32) as u32 }
    }
}

#[derive(Clone, Copy)]
pub struct History {
    /// The tick of its last use.
    pub tick: u32,
    /// How often it has been read again, up to 15, then two bits for the gap between its last two
    /// uses.
    pub kind: u8,
}

impl History {
    #[inline]
    pub fn new(pace: Pace) -> History {
        History { tick: pace.tick, kind: 0 }
    }

    #[inline]
    fn rereads(self) -> u8 {
        self.kind >> 2 & 15
    }

    /// Whether it has been read more than once.
    pub fn is_proven(self) -> bool {
        self.rereads() > 0
    }

    /// Ticks since its last use. That is zero if the use came after `pace` was read.
    #[inline]
    pub fn age(self, pace: Pace) -> u32 {
        pace.tick.wrapping_sub(self.tick).cast_signed().max(0).cast_unsigned()
    }

    /// Its age on the scale of [`span`], which starts at one instant.
    #[inline]
    pub fn coarse_age(self, pace: Pace) -> u32 {
        self.age(pace) + pace.instant
    }

    /// Where it falls in a table of classes by spans. Class 0 is the unproven.
    #[inline]
    pub fn cell(self, pace: Pace) -> usize {
        /// Counts that differ by little for their size share a level, and so their evidence.
        const LEVELS: [u8; 16] = [0, 1, 2, 3, 4, 4, 5, 5, 5, 6, 6, 6, 6, 6, 6, 7];
        let class = LEVELS[usize::from(self.rereads())] << 2 | self.kind & 3;
        usize::from(class) * SPANS + span(self.coarse_age(pace))
    }

    #[inline]
    pub fn after_use(self, pace: Pace) -> History {
        // About a sixteenth of the store, a quarter, and all of it.
        let gaps = [2, 8, 32].map(|instants| u8::from(self.age(pace) >= pace.instant * instants));
        let gap = gaps[0] + gaps[1] + gaps[2];
        History { tick: pace.tick, kind: (self.rereads() + 1).min(15) << 2 | gap }
    }

    /// A rough rate of use that needs nothing learnt.
    pub fn heat(self, pace: Pace) -> f64 {
        f64::from(1 + self.rereads()) / f64::from(self.coarse_age(pace))
    }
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

#[inline]
pub fn span(age: u32) -> usize {
    let doubling = age.max(2).ilog2();
    (doubling * 2 + (age >> (doubling - 1) & 1)) as usize
}

/// How many ticks a span covers.
pub fn width(span: usize) -> u32 {
    1 << (span / 2 - 1)
}
