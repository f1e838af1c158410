//! What one table's loads share.

use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::flights::Flights;
use super::in_use::InUse;
use crate::db::RowSize;

#[derive(Default)]
pub struct TableLoads {
    /// Whoever needs the table's fence too takes this lock first.
    pub flights: Mutex<Flights>,
    /// Whether the filter was found not to fit in memory.
    pub filter_aside: AtomicBool,
    pub(super) ended: Notify,
    /// Held by a warm-up, because two overlapping ones could store a key's versions out of order.
    pub(super) warming: tokio::sync::Mutex<()>,
    /// Taken after the flights and the fence.
    pub(super) in_use: Mutex<InUse>,
    row_size: Mutex<RowSize>,
}

impl TableLoads {
    /// Going by the rows read so far.
    pub fn row_size(&self) -> RowSize {
        *self.row_size.lock()
    }

    pub fn set_row_size(&self, size: RowSize) {
        *self.row_size.lock() = size;
    }
}
