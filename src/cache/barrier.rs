//! Up to when the change feed vouches for the cache, and a way to wait until that is now.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::model::clock::{Time, Watermark};
use crate::util::Rounds;

/// A feed that has confirmed nothing for this long is silent, whether it is dead or behind.
const SILENT_AFTER: Duration = Duration::from_secs(2);

const ROUSING_PATIENCE: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct Barrier {
    /// The follower's. A round reads and applies every change that was committed before it began.
    pub rounds: Rounds,
    confirmed: Watermark,
    dozing: AtomicBool,
}

impl Barrier {
    /// Every commit that finished before this has been applied.
    #[inline]
    pub fn confirmed(&self) -> Time {
        self.confirmed.get()
    }

    pub fn confirm(&self, time: Time) {
        self.confirmed.raise(time);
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

    /// Ends a doze with a round, so that the first read after it is as fresh as any.
    pub async fn rouse(&self, now: Time) {
        self.wait(now, ROUSING_PATIENCE).await;
        self.set_dozing(false);
    }
}
