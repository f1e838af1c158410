//! Monotonic time that tests can move forward.

use std::ops::{Add, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

/// A moment on a [`Clock`], in nanoseconds. Arithmetic saturates, so `NEVER` stays `NEVER`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Time {
    pub const ZERO: Time = Time(0);
    /// Before anything that happens, and after `ZERO`, which stands for "not yet".
    pub const LONG_AGO: Time = Time(1);
    pub const NEVER: Time = Time(u64::MAX);

    /// The time from `earlier` to this moment, or zero.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Time;
    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;
    fn sub(self, duration: Duration) -> Time {
        Time(self.0.saturating_sub(nanos(duration)))
    }
}

/// A [`Time`] that threads share and that only moves forward.
#[derive(Debug, Default)]
pub struct Watermark(AtomicU64);

impl Watermark {
    pub fn get(&self) -> Time {
        Time(self.0.load(Ordering::Acquire))
    }

    pub fn raise(&self, to: Time) {
        self.0.fetch_max(to.0, Ordering::AcqRel);
    }
}

/// The source of every age and expiry. Timeouts and rates run on tokio's timers instead.
///
/// It starts at the wall clock's reading and is monotonic from there, so moments before the
/// process started (a snapshot's) can be expressed and a stepped wall clock moves no expiry.
#[derive(Clone, Debug)]
pub struct Clock {
    started: Instant,
    origin: Time,
    skipped: Arc<AtomicU64>,
}

impl Clock {
    pub fn new() -> Clock {
        Clock { started: Instant::now(), origin: wall(), skipped: Arc::default() }
    }

    pub fn now(&self) -> Time {
        self.origin + (self.started.elapsed() + self.skipped())
    }

    /// Jumps this clock and its clones forward.
    pub fn advance(&self, by: Duration) {
        self.skipped.fetch_add(nanos(by), Ordering::Relaxed);
    }

    /// Gives a converter to and from wall time, for moments that leave the process.
    pub fn calendar(&self) -> Calendar {
        Calendar { wall: wall() + self.skipped(), local: self.now() }
    }

    fn skipped(&self) -> Duration {
        Duration::from_nanos(self.skipped.load(Ordering::Relaxed))
    }
}

impl Default for Clock {
    fn default() -> Clock {
        Clock::new()
    }
}

fn wall() -> Time {
    Time::ZERO + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// One moment read on both the wall clock and a [`Clock`]. `u64::MAX` is "never" on both sides.
#[derive(Clone, Copy, Debug)]
pub struct Calendar {
    wall: Time,
    local: Time,
}

impl Calendar {
    /// Milliseconds since the Unix epoch, rounded down.
    pub fn unix_ms(&self, time: Time) -> u64 {
        if time == Time::NEVER {
            u64::MAX
        } else {
            shift(time, self.local, self.wall).0 / 1_000_000
        }
    }

    pub fn now_ms(&self) -> u64 {
        self.unix_ms(self.local)
    }

    pub fn time(&self, unix_ms: u64) -> Time {
        match unix_ms.checked_mul(1_000_000) {
            Some(nanos) => shift(Time(nanos), self.wall, self.local),
            None => Time::NEVER,
        }
    }
}

/// Moves a time from one clock to another, given one moment as it reads on each. `since` stops at
/// zero, so at most one of the two terms counts, depending on which clock is ahead.
fn shift(time: Time, from: Time, to: Time) -> Time {
    time + to.since(from) - from.since(to)
}
