//! The Bloom filters' share of `max_memory`, which they take from the rows'.

use super::{Cache, Table};

/// Rows are evicted for a filter this much at a time, so that no reader waits for it.
const STEP_BYTES: usize = 64 << 10;

impl Cache {
    fn filters_bytes(&self) -> usize {
        self.tables().iter().map(|table| table.filter.bytes()).sum()
    }

    /// Whether all the filters would stay within a quarter, with one of `bytes` for this table.
    pub fn filter_fits(&self, table: &Table, bytes: usize) -> bool {
        let others = self.filters_bytes().saturating_sub(table.filter.bytes());
        others + bytes <= self.guard.settings().cache.max_bytes / 4
    }

    /// Moves the store's reserve a step towards what the filters take. True once it is there.
    pub fn reserve_step(&self) -> bool {
        let (wanted, store) = (self.filters_bytes(), self.store.stats());
        let free = store.max_bytes.saturating_sub(store.used_bytes);
        let step = wanted.min(store.reserved_bytes + free + STEP_BYTES);
        self.store.set_reserved(step);
        step == wanted
    }

    pub async fn reserve_for_filters(&self) {
        while !self.reserve_step() {
            tokio::task::yield_now().await;
        }
    }
}
