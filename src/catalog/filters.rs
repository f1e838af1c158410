//! The Bloom filters' share of `max_memory`, which they take from the rows'.

use std::sync::atomic::Ordering::Relaxed;

use super::{Catalog, Table};

impl Catalog {
    fn filter_bytes(&self) -> usize {
        self.tables().iter().map(|table| table.cache.filter.bytes()).sum()
    }

    /// Whether all the filters would stay within a quarter, with one of `bytes` for this table.
    pub fn filter_fits(&self, table: &Table, bytes: usize) -> bool {
        let others = self.filter_bytes().saturating_sub(table.cache.filter.bytes());
        others + bytes <= self.cache.stats().max_bytes / 4
    }

    pub fn set_waiting_keys(&self, bytes: usize) {
        self.waiting_key_bytes.store(bytes, Relaxed);
    }

    /// Evicts a few rows to make room for all that is kept beside them. True once there is enough.
    pub fn reserve_step(&self) -> bool {
        let of_tables: usize =
            self.tables().iter().map(|table| table.cache.bytes_beside_rows()).sum();
        let of_keys = self.waiting_key_bytes.load(Relaxed);
        self.cache.reserve_step(of_tables + of_keys + self.watches().stats().bytes)
    }

    pub async fn reserve_for_filters(&self) {
        while !self.reserve_step() {
            tokio::task::yield_now().await;
        }
    }
}
