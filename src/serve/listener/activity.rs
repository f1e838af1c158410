//! What one connection is doing and holding, for its account and the watchdog to go by.
//!
//! It is all counters, so that a request costs no timer, lock or allocation.

use std::pin::pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use tokio::sync::Notify;

use super::budget::Budget;
use super::gauge::{Flag, Gauge};
use crate::memory::SMALL_ANSWER;

/// A connection with this much in unsent small answers starts no more requests.
const MOST_UNSENT: usize = 512 << 10;
/// The lower limit that holds once half of the connections' share is spent.
const MOST_UNSENT_WHEN_CROWDED: usize = 64 << 10;
/// A client that has taken this much more of an answer is not stalled on it.
const STRIDE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Idle,
    /// The client has sent a part of a request.
    Receiving,
    /// It has a request, and waits for the room to read it.
    Queued,
    Working,
    /// The client has yet to take an answer.
    Sending,
}

pub struct Activity {
    budget: Arc<Budget>,
    /// Requests so far.
    pub begun: Gauge,
    /// Bytes that the socket has taken so far.
    pub written: Gauge,
    /// Bytes received of a request that has not begun.
    pub half_sent: Gauge,
    /// Bytes that it has been given of the connections' share.
    pub room: Gauge,
    pub is_queued: Flag,
    /// It holds more than it has been given.
    pub is_in_debt: Flag,
    /// Its protocol has state between requests, so it can give up its room only by closing.
    pub is_stateful: Flag,
    /// Its protocol's clients expect an idle connection to stay open for ever.
    pub may_stay_idle: Flag,
    /// The watchdog asks it to give up its room.
    pub should_rest: Flag,
    /// It is to finish the requests that it has begun, and no more.
    pub should_close: Flag,
    pub waker: OnceLock<Waker>,

    working: AtomicUsize,
    /// What open requests take besides their answers' bodies.
    overhead_bytes: AtomicUsize,
    /// Unsent answers, by the generation in which they last made progress.
    unsent: [AtomicUsize; 2],
    /// Which of the two is the current one.
    generation: AtomicBool,
    small_bytes: AtomicUsize,
    large_bytes: AtomicUsize,
    has_deferred: AtomicBool,
    drained: Notify,
}

impl Activity {
    pub fn new(budget: Arc<Budget>) -> Arc<Activity> {
        Arc::new(Activity {
            budget,
            begun: Gauge::default(),
            written: Gauge::default(),
            half_sent: Gauge::default(),
            room: Gauge::default(),
            is_queued: Flag::default(),
            is_in_debt: Flag::default(),
            is_stateful: Flag::default(),
            may_stay_idle: Flag::default(),
            should_rest: Flag::default(),
            should_close: Flag::default(),
            waker: OnceLock::new(),
            working: AtomicUsize::new(0),
            overhead_bytes: AtomicUsize::new(0),
            unsent: Default::default(),
            generation: AtomicBool::new(false),
            small_bytes: AtomicUsize::new(0),
            large_bytes: AtomicUsize::new(0),
            has_deferred: AtomicBool::new(false),
            drained: Notify::new(),
        })
    }

    #[inline]
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn wake(&self) {
        if let Some(waker) = self.waker.get() {
            waker.wake_by_ref();
        }
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        if self.unsent() > 0 {
            Phase::Sending
        } else if self.working.load(Relaxed) > 0 {
            Phase::Working
        } else if self.is_queued.get() {
            Phase::Queued
        } else if self.half_sent.get() > 0 {
            Phase::Receiving
        } else {
            Phase::Idle
        }
    }

    #[inline]
    fn unsent(&self) -> usize {
        self.unsent[0].load(Relaxed) + self.unsent[1].load(Relaxed)
    }

    #[inline]
    fn unsent_in(&self, generation: bool) -> &AtomicUsize {
        &self.unsent[usize::from(generation)]
    }

    /// The total in which a body of this length is counted.
    #[inline]
    fn bytes_like(&self, body: usize) -> &AtomicUsize {
        if body > SMALL_ANSWER { &self.large_bytes } else { &self.small_bytes }
    }

    #[inline]
    pub fn open_requests(&self) -> usize {
        self.working.load(Relaxed) + self.unsent()
    }

    /// What its requests and small answers take, which its room must cover.
    #[inline]
    pub fn request_bytes(&self) -> usize {
        self.overhead_bytes.load(Relaxed) + self.small_bytes.load(Relaxed)
    }

    /// What its answers hold of the answers' share.
    pub fn large_bytes(&self) -> usize {
        self.large_bytes.load(Relaxed)
    }

    /// Starts a new generation, and returns whether it could.
    ///
    /// Each unsent answer is counted in the current generation or the one before, and moves to the
    /// current one when the client takes a [`STRIDE`] of it. A new one can start only when the one
    /// before is empty. So a single stalled answer makes the current generation grow old, however
    /// well the connection's other answers move.
    pub fn try_next_generation(&self) -> bool {
        let other = !self.generation.load(Relaxed);
        let is_empty = self.unsent_in(other).load(Relaxed) == 0;
        if is_empty {
            self.generation.store(other, Relaxed);
        }
        is_empty
    }

    /// Whether the client has taken enough of its answers for another to be made.
    #[inline]
    pub fn may_answer(&self) -> bool {
        let unsent = self.small_bytes.load(SeqCst);
        unsent < MOST_UNSENT_WHEN_CROWDED
            || (unsent < MOST_UNSENT && !self.budget().is_half_spent())
    }

    pub async fn wait_to_answer(&self) {
        loop {
            // If the check came first, the last unsent answer could be dropped just after it, find
            // the flag clear and wake nobody. So this sets the flag and then checks, while the drop
            // subtracts its bytes and then reads the flag: one of the two sees the other's write.
            let drained = pin!(self.drained.notified());
            self.has_deferred.store(true, SeqCst);
            if self.may_answer() {
                return;
            }
            drained.await;
        }
    }
}

/// A request that waits for its answer.
pub struct Working {
    activity: Arc<Activity>,
    bytes: usize,
}

impl Working {
    pub fn new(activity: Arc<Activity>, bytes: usize) -> Working {
        activity.working.fetch_add(1, Relaxed);
        activity.overhead_bytes.fetch_add(bytes, Relaxed);
        Working { activity, bytes }
    }

    pub fn activity(&self) -> &Arc<Activity> {
        &self.activity
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        self.activity.working.fetch_sub(1, Relaxed);
        self.activity.overhead_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// An answer that the socket has not wholly taken.
pub struct Unsent {
    activity: Arc<Activity>,
    body: usize,
    overhead: usize,
    taken_this_stride: u32,
    generation: bool,
}

impl Unsent {
    /// `overhead` is what the answer takes besides its body.
    #[inline]
    pub fn new(activity: Arc<Activity>, body: usize, overhead: usize) -> Unsent {
        let generation = activity.generation.load(Relaxed);
        activity.unsent_in(generation).fetch_add(1, Relaxed);
        activity.bytes_like(body).fetch_add(body, Relaxed);
        if overhead > 0 {
            activity.overhead_bytes.fetch_add(overhead, Relaxed);
        }
        Unsent { activity, body, overhead, taken_this_stride: 0, generation }
    }

    #[inline]
    pub fn advance(&mut self, taken: usize) {
        self.taken_this_stride += taken.min(STRIDE) as u32;
        if self.taken_this_stride as usize >= STRIDE {
            self.taken_this_stride = 0;
            let current = self.activity.generation.load(Relaxed);
            self.activity.unsent_in(current).fetch_add(1, Relaxed);
            self.activity.unsent_in(self.generation).fetch_sub(1, Relaxed);
            self.generation = current;
        }
    }
}

impl Drop for Unsent {
    #[inline]
    fn drop(&mut self) {
        let activity = &self.activity;
        activity.unsent_in(self.generation).fetch_sub(1, Relaxed);
        activity.bytes_like(self.body).fetch_sub(self.body, SeqCst);
        if self.overhead > 0 {
            activity.overhead_bytes.fetch_sub(self.overhead, Relaxed);
        }
        if activity.has_deferred.load(SeqCst) && activity.may_answer() {
            activity.has_deferred.store(false, SeqCst);
            activity.drained.notify_waiters();
        }
    }
}
