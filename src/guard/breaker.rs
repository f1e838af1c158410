//! A circuit breaker. The database, each table and the shared tier have one each.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// While open, one trial goes through this often.
const TRIAL_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub struct Breaker(Mutex<BreakerState>);

#[derive(Debug)]
enum BreakerState {
    Closed { failures: u32 },
    Open { trial_at: Instant },
}

impl Default for BreakerState {
    fn default() -> BreakerState {
        BreakerState::Closed { failures: 0 }
    }
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        matches!(*self.0.lock(), BreakerState::Open { .. })
    }

    /// Whether the last call failed.
    pub fn is_suspect(&self) -> bool {
        !matches!(*self.0.lock(), BreakerState::Closed { failures: 0 })
    }

    /// Whether [`Breaker::pass`] would say yes, without using up a trial.
    pub fn would_pass(&self, now: Instant) -> bool {
        !matches!(*self.0.lock(), BreakerState::Open { trial_at } if now < trial_at)
    }

    pub fn pass(&self, now: Instant) -> bool {
        match &mut *self.0.lock() {
            BreakerState::Closed { .. } => true,
            BreakerState::Open { trial_at } if now < *trial_at => false,
            BreakerState::Open { trial_at } => {
                *trial_at = now + TRIAL_EVERY;
                true
            }
        }
    }

    /// True if this closed it.
    pub fn succeed(&self) -> bool {
        matches!(std::mem::take(&mut *self.0.lock()), BreakerState::Open { .. })
    }

    /// True if this opened it, as the last of `limit` failures in a row.
    pub fn fail(&self, now: Instant, limit: u32) -> bool {
        let mut state = self.0.lock();
        let BreakerState::Closed { failures } = &mut *state else { return false };
        *failures += 1;
        let opens = *failures >= limit;
        if opens {
            *state = BreakerState::Open { trial_at: now + TRIAL_EVERY };
        }
        opens
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opens_on_failures_in_a_row_then_lets_single_trials_through() {
        let breaker = Breaker::default();
        let now = Instant::now();
        assert!(!breaker.fail(now, 2));
        assert!(!breaker.succeed());
        assert!(!breaker.fail(now, 2));
        assert!(breaker.fail(now, 2));
        assert!(!breaker.pass(now));

        let later = now + TRIAL_EVERY;
        assert!(breaker.would_pass(later) && breaker.pass(later));
        assert!(!breaker.pass(later));
        assert!(breaker.succeed());
        assert!(breaker.pass(later) && !breaker.is_suspect());
    }
}
