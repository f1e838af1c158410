//! The memory that one listener's connections share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use crate::memory::{InFlight, Share};

/// The size of a budget that is set apart. The connections' share of it comes to 2 MiB.
const SET_APART: usize = 9 << 20;

pub struct Budget {
    pub in_flight: Arc<InFlight>,
    /// The bytes that connections hold beyond what they have reserved, summed over them all.
    pub debts: AtomicUsize,
}

impl Budget {
    pub fn new(in_flight: Arc<InFlight>) -> Arc<Budget> {
        Arc::new(Budget { in_flight, debts: AtomicUsize::new(0) })
    }

    /// Makes a small, separate budget, for connections that must never queue behind the readers.
    pub fn set_apart() -> Arc<Budget> {
        Budget::new(Arc::new(InFlight::new(SET_APART)))
    }

    pub fn share(&self) -> &Share {
        &self.in_flight.connections
    }

    /// Whether a connection is waiting for room.
    #[inline]
    pub fn is_short(&self) -> bool {
        self.share().is_wanted()
    }

    pub fn is_half_spent(&self) -> bool {
        self.share().used() > self.share().size() / 2
    }

    /// Whether a request is waiting for room for a large answer.
    pub fn is_short_of_answers(&self) -> bool {
        self.in_flight.answers.is_wanted()
    }
}
