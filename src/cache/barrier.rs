//! Up to when the change feed vouches for the cache, and a way to wait until that is now.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::model::clock::{Time, Watermark};
use crate::util::Rounds;

/// A feed that has confirmed nothing for this long is silent, whether it is dead or behind.
const SILENT_AFTER: Duration = Duration::from_secs(2);

/// How long a plain read waits for a feed that was dozing, and for one that is behind.
const DOZE_PATIENCE: Duration = Duration::from_millis(25);
const LAG_PATIENCE: Duration = Duration::from_millis(100);
/// A feed is behind once a confirmation is this much later than it should be.
const OVERDUE_AFTER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Barrier {
    /// The follower's. A round reads and applies every change that was committed before it began.
    pub rounds: Rounds,
    confirmed: Watermark,
    dozing: AtomicBool,
    /// The usual time from one confirmation to the next, in nanoseconds.
    period: AtomicU64,
    /// Whether the feed has shown no sign of life since a read last waited for it in vain.
    stuck: AtomicBool,
    /// Counts those signs.
    steps: AtomicU64,
}

impl Barrier {
    /// Every commit that finished before this has been applied.
    #[inline]
    pub fn confirmed(&self) -> Time {
        self.confirmed.get()
    }

    pub fn confirm(&self, time: Time) {
        self.confirmed.raise(time);
        self.note_step();
    }

    /// Notes that the feed is moving, though it may have nothing to confirm yet.
    pub fn note_step(&self) {
        self.steps.fetch_add(1, Relaxed);
        self.stuck.store(false, Relaxed);
    }

    pub fn set_period(&self, period: Duration) {
        self.period.store(period.as_nanos() as u64, Relaxed);
    }

    #[inline]
    pub fn is_silent(confirmed: Time, now: Time) -> bool {
        confirmed + SILENT_AFTER < now
    }

    /// Waits for a round that begins after `time`. [`Barrier::confirmed`] says whether it worked.
    pub async fn wait(&self, time: Time, patience: Duration) {
        self.rounds.wait(time, patience).await;
    }

    /// Whether the feed is polling seldom, because nobody has read for a while.
    #[inline]
    pub fn is_dozing(&self) -> bool {
        self.dozing.load(Relaxed)
    }

    pub fn set_dozing(&self, dozing: bool) {
        self.dozing.store(dozing, Relaxed);
    }

    /// Whether a plain read should wait for the feed before it looks in memory.
    #[inline]
    pub fn needs_rousing(&self, now: Time) -> bool {
        self.is_dozing() || self.is_behind(now)
    }

    #[inline]
    fn is_behind(&self, now: Time) -> bool {
        let allowed = self.period.load(Relaxed) + OVERDUE_AFTER.as_nanos() as u64;
        now.0 > self.confirmed().0 + allowed && !self.stuck.load(Relaxed)
    }

    /// Waits briefly for a round, so that a read after a doze or a delay is as fresh as any.
    pub async fn rouse(&self, now: Time) {
        if !self.is_behind(now) {
            self.wait(now, DOZE_PATIENCE).await;
            return self.set_dozing(false);
        }
        let steps = self.steps.load(Relaxed);
        self.wait(now, LAG_PATIENCE).await;
        self.set_dozing(false);
        // A feed that is dead or hung must not slow every hit.
        if self.steps.load(Relaxed) == steps {
            self.stuck.store(true, Relaxed);
        }
    }
}
