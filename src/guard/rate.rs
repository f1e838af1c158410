//! A rate that can change while it is in use.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

/// A waiter looks this often for a new rate.
const LONGEST_NAP: Duration = Duration::from_millis(100);

pub struct Rate {
    limiter: ArcSwap<Limiter>,
    /// How many seconds' worth may be taken at once, after as long a pause.
    burst_seconds: f64,
    /// First come, first served, or those who ask for little would starve the rest.
    turn: tokio::sync::Mutex<()>,
}

struct Limiter {
    per_second: f64,
    burst: NonZeroU32,
    inner: DefaultDirectRateLimiter,
}

impl Limiter {
    fn new(per_second: f64, burst_seconds: f64) -> Limiter {
        let burst = NonZeroU32::new((per_second * burst_seconds) as u32).unwrap_or(NonZeroU32::MIN);
        let period = Duration::from_nanos((1e9 / per_second.max(0.01)).ceil() as u64);
        let quota = Quota::with_period(period).expect("the period was rounded up");
        Limiter { per_second, burst, inner: RateLimiter::direct(quota.allow_burst(burst)) }
    }
}

impl Rate {
    /// The burst is a twentieth of a second's worth, so no second runs over by more than 5%.
    pub fn new(per_second: f64) -> Rate {
        Rate::with_burst(per_second, 0.05)
    }

    pub fn with_burst(per_second: f64, burst_seconds: f64) -> Rate {
        let limiter = ArcSwap::from_pointee(Limiter::new(per_second, burst_seconds));
        Rate { limiter, burst_seconds, turn: Default::default() }
    }

    pub fn per_second(&self) -> f64 {
        self.limiter.load().per_second
    }

    /// The most that [`Rate::take`] grants without waiting.
    pub fn burst(&self) -> usize {
        self.limiter.load().burst.get() as usize
    }

    pub fn set(&self, per_second: f64) {
        if self.per_second() != per_second {
            let limiter = Limiter::new(per_second, self.burst_seconds);
            // It starts empty, or each change would grant another burst.
            _ = limiter.inner.check_n(limiter.burst);
            self.limiter.store(Arc::new(limiter));
        }
    }

    pub async fn take(&self, mut amount: usize) {
        if amount == 0 {
            return;
        }
        let _turn = self.turn.lock().await;
        while let Some(part) = NonZeroU32::new(amount.min(self.burst()) as u32) {
            match self.try_take(part) {
                Some(wait) => tokio::time::sleep(wait.min(LONGEST_NAP)).await,
                None => amount -= part.get() as usize,
            }
        }
    }

    fn try_take(&self, amount: NonZeroU32) -> Option<Duration> {
        let limiter = self.limiter.load();
        let too_early = limiter.inner.check_n(amount.min(limiter.burst)).ok()?.err()?;
        Some(too_early.wait_time_from(limiter.inner.clock().now()))
    }
}
