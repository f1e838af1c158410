//! One client's share of the query budget.
//!
//! Its misses share queries with each other and with other clients', so nobody knows beforehand how
//! many it will cause. It is charged for each query that it has waited for, and while it is in debt its
//! next misses wait. They then go together, and so in few queries.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// After a lull, this long's worth may go at once.
const BURST: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Allowance {
    pub queries: AtomicU64,
    state: Mutex<Option<Debt>>,
}

struct Debt {
    cost: Duration,
    paid_at: Instant,
}

impl Allowance {
    /// `None` for no limit but the whole budget's.
    pub fn set_rate(&self, per_second: Option<u32>) {
        let debt = |rate| Debt { cost: Duration::from_secs(1) / rate, paid_at: Instant::now() };
        *self.state.lock() = per_second.map(debt);
    }

    pub fn charge(&self) {
        self.queries.fetch_add(1, Relaxed);
        if let Some(Debt { cost, paid_at }) = &mut *self.state.lock() {
            *paid_at = Instant::now().max(*paid_at) + *cost;
        }
    }

    /// When its misses may next go, if that is not now.
    pub fn next_turn(&self) -> Option<Instant> {
        let paid_at = self.state.lock().as_ref()?.paid_at;
        (paid_at > Instant::now() + BURST).then(|| paid_at - BURST)
    }
}
