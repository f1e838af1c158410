//! The `auto` policy: evict the entry that is expected to earn the fewest hits for its room.
//!
//! Keys fall into classes by their `history`. Every hit is counted by class and age, and a running
//! census counts the keys that wait unread. The ratio of the two is the chance of a hit,
//! from which the `forecast` ranks entries. Recency, frequency and loops are all shapes of that one
//! table, so nothing has to choose between them. `ghosts` go on counting for evicted keys, so it
//! also learns what keeping them longer would have earned.

mod forecast;
mod ghosts;
mod history;

use self::forecast::Forecast;
pub use self::forecast::Reuses;
use self::ghosts::Ghosts;
pub use self::history::{History, MissClock};

/// Evidence counts for half after this many ticks for each entry of the store.
const HALF_LIFE: usize = 16;
/// A store with fewer entries would forget faster than it could learn, so its half-life is worked
/// out as if it had this many.
const SMALL_STORE: usize = 256;
/// The fewest ticks between two updates of the forecast.
const MIN_LESSON_TICKS: u32 = 8;
const CENSUSES_AN_INSTANT: u32 = 512;
/// The credit that is earned when a key that was read only once, or was evicted, is read again.
const CREDIT_A_REUSE: f32 = 8.0;
/// Credit is saved up to one part in this many of the store, about the most that a scan takes.
const CREDIT_PART: usize = 32;
/// With no credit left, a proven entry's worth is multiplied by this, which ranks it above every
/// unproven one.
const SHIELD: f64 = 1e30;

pub struct Auto {
    clock: MissClock,
    forecast: Forecast,
    ghosts: Ghosts,
    entries: usize,
    ticks_since_lesson: u32,
    /// How many proven entries (those read more than once) may still be evicted ahead of unproven
    /// ones. It guards against a scan, which the forecast takes a while to notice: a scan's keys
    /// are never read again, so they earn no credit and it soon runs out.
    credit: f32,
}

impl Auto {
    pub fn new() -> Auto {
        Auto {
            clock: MissClock::START,
            forecast: Forecast::new(),
            ghosts: Ghosts::default(),
            entries: 0,
            ticks_since_lesson: 0,
            credit: 0.0,
        }
    }

    pub fn clock(&self) -> MissClock {
        self.clock
    }

    /// If a census is due, how many ticks it stands for.
    pub fn census_due(&self) -> Option<f32> {
        let every = (self.clock.instant / CENSUSES_AN_INSTANT).max(1);
        self.clock.tick.is_multiple_of(every).then_some(every as f32)
    }

    /// Counts the waiting keys, from a sample of entries that each stand for `weight`.
    pub fn census(
        &mut self,
        sample: impl Iterator<Item = History>,
        weight: f32,
        ticks: f32,
        rng: &mut fastrand::Rng,
    ) {
        sample.for_each(|history| self.forecast.observe(history, self.clock, weight * ticks));
        let (sample, weight) = self.ghosts.sample(self.clock, rng);
        sample.for_each(|history| self.forecast.observe(history, self.clock, weight * ticks));
    }

    /// Counts a miss. True if it is time to [`collect`](Self::collect) and [`learn`](Self::learn).
    pub fn tick(&mut self, entries: usize) -> bool {
        self.entries = entries;
        self.clock.tick = self.clock.tick.wrapping_add(1);
        self.ticks_since_lesson += 1;
        // The store may have far fewer entries than when the instant was set.
        let period = self.clock.instant.min(MissClock::instant_of(entries));
        self.ticks_since_lesson >= period.max(MIN_LESSON_TICKS)
    }

    pub fn collect(&mut self, reuses: &mut Reuses) {
        self.credit += CREDIT_A_REUSE * self.forecast.collect(reuses);
    }

    pub fn learn(&mut self) {
        let ticks = std::mem::take(&mut self.ticks_since_lesson);
        let half_lives = ticks as f32 / (HALF_LIFE * self.entries.max(SMALL_STORE)) as f32;
        self.clock.instant = MissClock::instant_of(self.entries);
        self.forecast.learn(self.clock, (-half_lives).exp2());
        self.credit = (self.credit / 2.0).min((self.entries / CREDIT_PART) as f32);
        if !self.ghosts.is_empty() {
            self.ghosts.fit(self.entries);
        }
    }

    pub fn worth(&self, history: History) -> f64 {
        let worth = self.forecast.worth(history, self.clock);
        if history.is_proven() && self.credit < 1.0 { worth * SHIELD } else { worth }
    }

    pub fn evicting(&mut self, history: History) {
        if history.is_proven() {
            self.credit = (self.credit - 1.0).max(0.0);
        }
        // A store that never fills needs no ghosts.
        if self.ghosts.is_empty() {
            self.ghosts.fit(self.entries);
        }
    }

    pub fn remember(&mut self, hash: u64, history: History) {
        self.ghosts.add(hash, history, self.clock);
    }

    pub fn recall(&mut self, hash: u64) -> Option<History> {
        let history = self.ghosts.take(hash, self.clock)?;
        self.credit += CREDIT_A_REUSE;
        Some(history)
    }
}
