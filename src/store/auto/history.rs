//! What `auto` knows of one key, and the clock that it measures by.

/// How many bits a [`History`]'s `kind` takes.
pub const KIND_BITS: u32 = 6;
/// How many classes the kinds are learnt in.
pub const CLASSES: usize = 32;
/// How many spans ages are learnt in: two for each doubling.
pub const SPANS: usize = 64;

/// An instant is the shortest age that is measured. In ticks, it is about the number of the store's
/// entries divided by this.
const INSTANTS_A_STORE: usize = 32;

/// A clock that ticks once a miss, since it is misses that cause evictions.
#[derive(Clone, Copy)]
pub struct MissClock {
    pub tick: u32,
    /// A power of two. Ages shorter than this aren't told apart.
    pub instant: u32,
}

impl MissClock {
    pub const START: MissClock = MissClock { tick: 0, instant: 2 };

    pub fn instant_of(entries: usize) -> u32 {
        1 << (entries / INSTANTS_A_STORE).clamp(2, 1 << 24).ilog2()
    }
}

impl From<MissClock> for u64 {
    fn from(clock: MissClock) -> u64 {
        u64::from(clock.instant) << 32 | u64::from(clock.tick)
    }
}

impl From<u64> for MissClock {
    #[inline]
    fn from(bits: u64) -> MissClock {
        MissClock { tick: bits as u32, instant: (bits >> 32) as u32 }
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
    pub fn new(clock: MissClock) -> History {
        History { tick: clock.tick, kind: 0 }
    }

    #[inline]
    fn rereads(self) -> u8 {
        self.kind >> 2 & 15
    }

    /// Whether it has been read more than once.
    pub fn is_proven(self) -> bool {
        self.rereads() > 0
    }

    /// Ticks since its last use. After the caller read `clock`, a miss may have moved the clock on
    /// and another reader used this key. The age is then zero, where it would have wrapped round.
    #[inline]
    pub fn age(self, clock: MissClock) -> u32 {
        clock.tick.wrapping_sub(self.tick).cast_signed().max(0).cast_unsigned()
    }

    /// Its age on the scale of [`span`], which starts at one instant.
    #[inline]
    pub fn coarse_age(self, clock: MissClock) -> u32 {
        self.age(clock) + clock.instant
    }

    /// Where it falls in a table of classes by spans. Class 0 is the unproven.
    #[inline]
    pub fn cell(self, clock: MissClock) -> usize {
        /// Counts that differ by little for their size share a level, and so their evidence.
        const LEVELS: [u8; 16] = [0, 1, 2, 3, 4, 4, 5, 5, 5, 6, 6, 6, 6, 6, 6, 7];
        let class = LEVELS[usize::from(self.rereads())] << 2 | self.kind & 3;
        usize::from(class) * SPANS + span(self.coarse_age(clock))
    }

    #[inline]
    pub fn after_use(self, clock: MissClock) -> History {
        // The gap since the last use is graded from 0 to 3, by whether the misses in it come to
        // about a sixteenth of the store's entries, a quarter of them, or all of them.
        let gaps = [2, 8, 32].map(|instants| u8::from(self.age(clock) >= clock.instant * instants));
        let gap = gaps[0] + gaps[1] + gaps[2];
        History { tick: clock.tick, kind: (self.rereads() + 1).min(15) << 2 | gap }
    }

    /// A rough rate of use that needs nothing learnt.
    pub fn heat(self, clock: MissClock) -> f64 {
        f64::from(1 + self.rereads()) / f64::from(self.coarse_age(clock))
    }
}

/// The number of the span that an age falls in.
#[inline]
pub fn span(age: u32) -> usize {
    let doubling = age.max(2).ilog2();
    (doubling * 2 + (age >> (doubling - 1) & 1)) as usize
}

/// How many ticks a span covers.
pub fn width(span: usize) -> u32 {
    1 << (span / 2 - 1)
}
