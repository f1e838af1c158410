//! Keeps a result within the memory that was reserved for it.

use super::{LONG_ROW, ResultSet};
use crate::db::size::EXPECTED_RESULT_BYTES;
use crate::db::{DbError, Purpose, Query, RowSize};
use crate::memory::{Reservation, Share};

/// The room that a query gathers its result in.
pub struct Gathering {
    pub(super) room: Reservation,
    pub(super) largest_row: usize,
    pub(super) longest_value: usize,
    /// As the database measured it, if it did.
    pub(super) longest_row: usize,
    /// If the query failed with [`Fault::TooLarge`](crate::db::Fault::TooLarge) and this is set, it may work by this size or
    /// with fewer rows. If it is not set, one of the rows is too large in itself.
    pub better_size: Option<RowSize>,
}

impl Gathering {
    /// A row may take half of the share, because the driver holds one copy while another is gathered.
    pub fn largest_row(loads: &Share) -> usize {
        loads.size() / 2
    }

    /// Waits for room for the expected result, and for the one row that the driver holds.
    pub async fn begin(loads: &Share, query: &Query<'_>) -> Gathering {
        let largest_row = Gathering::largest_row(loads);
        let expected = match query.purpose {
            Purpose::List => query.size.bytes_of(query.most_rows).min(largest_row),
            _ => {
                query.size.bytes_of(query.most_rows).min(EXPECTED_RESULT_BYTES.max(query.size.mean))
            }
        };
        let room = loads.reserve(expected + query.size.of_one_row()).await;
        Gathering { room, largest_row, longest_value: 0, longest_row: 0, better_size: None }
    }

    pub(super) fn outgrown(&mut self, better_size: Option<RowSize>) -> DbError {
        self.better_size = better_size;
        DbError::too_large()
    }
}

impl Query<'_> {
    /// Fails if the result is past its limit, or can get no more room.
    pub(super) fn make_room(
        &self,
        result: &ResultSet,
        gathering: &mut Gathering,
    ) -> Result<(), DbError> {
        // A result may be as large as the largest row. When a row takes all the room that there is,
        // its record uses the room that was reserved for the driver.
        let limit = gathering.largest_row + LONG_ROW;
        let needed = (result.bytes_read + self.size.of_one_row()).min(2 * gathering.largest_row);
        if result.bytes_read <= limit && gathering.room.try_grow_to(needed) {
            return Ok(());
        }
        let is_hopeless = self.most_rows == 1 && result.bytes_read > limit;
        // One key can find many rows of a view, and the next try needs room for them all.
        let mean = result.bytes_read.div_ceil(self.entries(result).clamp(1, self.most_rows.max(1)));
        Err(gathering.outgrown((!is_hopeless).then(|| self.size.after_rows_of(mean))))
    }

    /// A row of at least `length` bytes was cut short or withheld.
    pub(super) fn row_too_long(&self, length: usize, gathering: &mut Gathering) -> DbError {
        let better_size = self.size.after_a_longer_row(length, gathering.largest_row);
        gathering.outgrown(better_size)
    }
}
