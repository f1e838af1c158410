//! A value that many read, and that is now and then replaced.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};

/// Every clone sees the latest value, as the settings need after a reload.
pub struct Live<T>(Arc<ArcSwap<T>>);

impl<T> Live<T> {
    pub fn new(value: T) -> Live<T> {
        Live(Arc::new(ArcSwap::from_pointee(value)))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.load_full()
    }

    /// For a moment's use, as on a hit. Not to be held across an `await`.
    #[inline]
    pub fn now(&self) -> Guard<Arc<T>> {
        self.0.load()
    }

    pub fn set(&self, value: T) {
        self.0.store(Arc::new(value));
    }
}

impl<T> Clone for Live<T> {
    fn clone(&self) -> Live<T> {
        Live(self.0.clone())
    }
}
