//! The guard's view of one table: the switch's position for it, and its own breaker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Breaker, Rate};
use crate::config::Mode;

#[derive(Default)]
pub struct Gate {
    pub(super) table: Option<String>,
    pub(super) mode: AtomicU8,
    pub(super) breaker: Breaker,
    /// A view or a foreign table can hang on another server while this one is well.
    pub(super) may_be_remote: AtomicBool,
    pub(super) limited: Mutex<Option<Arc<Rate>>>,
}

impl Gate {
    #[inline]
    pub fn mode(&self) -> Mode {
        Mode::from_repr(self.mode.load(Relaxed)).unwrap_or_default()
    }

    pub(super) async fn wait_if_limited(&self) {
        let limited = self.limited.lock().clone();
        if let Some(rate) = limited {
            rate.take(1).await;
        }
    }

    pub fn breaker_is_open(&self) -> bool {
        self.breaker.is_open()
    }

    /// For a table that was described afresh: its failures were its predecessor's.
    pub fn reset(&self, may_be_remote: bool) {
        self.may_be_remote.store(may_be_remote, Relaxed);
        self.breaker.succeed();
    }
}
