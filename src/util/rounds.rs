//! Lets many callers ask one task for a round of its work, and share that round.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use crate::model::clock::{Time, Watermark};

#[derive(Default)]
pub struct Rounds {
    /// When the round under way began: `NEVER` between good rounds, and zero after a failed one.
    busy_since: AtomicU64,
    /// When the last finished round began, whatever came of it.
    finished: watch::Sender<Time>,
    /// The latest time that anyone has asked for.
    wanted: Watermark,
    bell: Notify,
}

impl Rounds {
    /// Whether a wait is likely to succeed: the task is neither failing nor stuck in a round.
    pub fn is_moving(&self, now: Time, patience: Duration) -> bool {
        now.since(Time(self.busy_since.load(Relaxed))) < patience
    }

    /// Asks for a round that begins after `time`.
    pub fn ask(&self, time: Time) {
        self.wanted.raise(time);
        self.bell.notify_one();
    }

    /// Asks for a round that begins after `time`, and waits until it has ended.
    pub async fn wait(&self, time: Time, patience: Duration) {
        let mut finished = self.finished.subscribe();
        self.ask(time);
        _ = tokio::time::timeout(patience, finished.wait_for(|began| *began >= time)).await;
    }

    /// When the last finished round began.
    pub fn last_finished(&self) -> Time {
        *self.finished.borrow()
    }

    /// For the task: resolves when somebody has asked whom the last round didn't serve.
    pub async fn wanted(&self) {
        while self.wanted.get() <= self.last_finished() {
            self.bell.notified().await;
        }
    }

    pub fn begin(&self, now: Time) {
        self.busy_since.fetch_min(now.0, Relaxed);
    }

    pub fn succeed(&self, began: Time) {
        self.end(began, Time::NEVER);
    }

    pub fn fail(&self, began: Time) {
        self.end(began, Time::ZERO);
    }

    fn end(&self, began: Time, busy_since: Time) {
        self.busy_since.store(busy_since.0, Relaxed);
        self.finished.send_modify(|finished| *finished = began.max(*finished));
    }
}
