//! How far the change feed has got, and a way to wait until it has caught up to now.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use crate::model::clock::{Time, Watermark};

/// A feed that has confirmed nothing for this long is silent, whether it is dead or behind.
const SILENT_AFTER: Duration = Duration::from_secs(2);

const ROUSING_PATIENCE: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct Barrier {
    /// Every commit that finished before this has been applied.
    confirmed: Watermark,
    /// When the round under way began: `NEVER` between good rounds, zero after a failed one.
    busy_since: AtomicU64,
    /// When the last finished round began, whatever came of it.
    finished: watch::Sender<Time>,
    /// The latest time that anyone has waited for.
    wanted: Watermark,
    bell: Notify,
    dozing: AtomicBool,
}

impl Barrier {
    #[inline]
    pub fn confirmed(&self) -> Time {
        self.confirmed.get()
    }

    #[inline]
    pub fn is_silent(confirmed: Time, now: Time) -> bool {
        confirmed + SILENT_AFTER < now
    }

    /// Whether a wait is likely to succeed: the feed is neither failing nor stuck in a round.
    pub fn is_moving(&self, now: Time, patience: Duration) -> bool {
        now.since(Time(self.busy_since.load(Relaxed))) < patience
    }

    /// Waits for a round that begins after `time`. All waiters share it.
    pub async fn wait(&self, time: Time, patience: Duration) {
        let mut finished = self.finished.subscribe();
        self.wanted.raise(time);
        self.bell.notify_one();
        _ = tokio::time::timeout(patience, finished.wait_for(|began| *began >= time)).await;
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

    /// For the feed: resolves when somebody waits whom the last round didn't serve.
    pub async fn wanted(&self) {
        while self.wanted.get() <= *self.finished.borrow() {
            self.bell.notified().await;
        }
    }

    pub fn begin_round(&self, now: Time) {
        self.busy_since.fetch_min(now.0, Relaxed);
    }

    pub fn end_round(&self, began: Time, caught_up: bool) {
        if caught_up {
            self.confirmed.raise(began);
        }
        self.busy_since.store(if caught_up { Time::NEVER } else { Time::ZERO }.0, Relaxed);
        self.finished.send_replace(began);
    }

    /// Carries over how far the feed had got when a snapshot was written.
    pub fn inherit(&self, confirmed: Time) {
        self.confirmed.raise(confirmed);
    }
}
