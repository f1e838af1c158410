//! How many queries may run at once. The limit follows the database's latency.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub struct Slots {
    state: Mutex<SlotCounts>,
    freed: Notify,
}

struct SlotCounts {
    used: usize,
    limit: f64,
    max: usize,
    /// Falls at once and rises slowly: what a query takes when it doesn't queue at the server.
    unloaded: Option<Duration>,
}

pub struct Slot(Arc<Slots>);

impl Slots {
    pub fn new(max: usize) -> Arc<Slots> {
        let state = SlotCounts { used: 0, limit: max as f64, max, unloaded: None };
        Arc::new(Slots { state: Mutex::new(state), freed: Notify::new() })
    }

    pub fn set_max(&self, max: usize) {
        let mut state = self.state.lock();
        state.max = max;
        state.limit = max as f64;
        self.freed.notify_waiters();
    }

    pub fn limit(&self) -> usize {
        self.state.lock().limit as usize
    }

    pub fn used(&self) -> usize {
        self.state.lock().used
    }

    pub async fn take(self: &Arc<Slots>) -> Slot {
        loop {
            let freed = self.freed.notified();
            {
                let mut state = self.state.lock();
                if state.used < state.limit as usize {
                    state.used += 1;
                    return Slot(self.clone());
                }
            }
            freed.await;
        }
    }

    /// Grows the limit by steps and cuts it by a share, as TCP does its window.
    /// `None` is a query that failed, or was slow by any measure.
    pub fn observe(&self, latency: Option<Duration>) {
        let mut state = self.state.lock();
        let congested = latency.is_none_or(|latency| {
            let unloaded = state.unloaded.unwrap_or(latency).min(latency);
            state.unloaded = Some(unloaded + (latency - unloaded) / 64);
            latency > unloaded * 4 + Duration::from_millis(25)
        });
        let limit = if congested { state.limit * 0.75 } else { state.limit + 0.25 };
        // Two at least, so that one stuck table leaves a slot for the others.
        state.limit = limit.clamp(state.max.min(2) as f64, state.max as f64);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.state.lock().used -= 1;
        self.0.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_falls_as_latency_climbs_and_returns_with_it() {
        let slots = Slots::new(8);
        let observe =
            |times, ms| (0..times).for_each(|_| slots.observe(Some(Duration::from_millis(ms))));
        observe(10, 1);
        assert_eq!(slots.limit(), 8);
        observe(6, 100);
        assert_eq!(slots.limit(), 2);
        observe(24, 1);
        assert_eq!(slots.limit(), 8);
    }
}
