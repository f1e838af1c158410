//! Values that one task writes and another may read, at the cost of a plain load or store.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// A number that only the connection's own task changes.
#[derive(Default)]
pub struct Gauge(AtomicUsize);

impl Gauge {
    #[inline]
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: usize) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn add(&self, more: usize) {
        self.set(self.get().wrapping_add(more));
    }

    #[inline]
    pub fn raise_to(&self, value: usize) {
        self.set(self.get().max(value));
    }
}

#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    #[inline]
    pub fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: bool) {
        self.0.store(value, Relaxed);
    }
}
