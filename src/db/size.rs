//! How large a table's rows are, so that a query asks for no more than it has room for.

/// The most that one result may take, unless it is a single row.
pub(super) const MAX_RESULT_BYTES: usize = 8 << 20;
/// Values are let through up to this length before anything is known of them.
const LEAST_VALUE_LIMIT: usize = 1 << 20;

/// A guess at the size of a row, from the rows read so far. If it proves too small, the query
/// stops early and gives a better guess.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowSize {
    pub(super) mean: usize,
    /// The database sends just enough of a longer value to show that it is longer.
    pub(super) value_limit: usize,
}

impl Default for RowSize {
    fn default() -> RowSize {
        RowSize { mean: 4096, value_limit: LEAST_VALUE_LIMIT }
    }
}

impl RowSize {
    /// A first guess for queries that read keys alone.
    pub const OF_KEYS: RowSize = RowSize { mean: 100, value_limit: LEAST_VALUE_LIMIT };

    /// How many rows come to about `bytes`.
    pub fn rows_in(self, bytes: usize) -> usize {
        (bytes / self.mean).max(1)
    }

    pub fn bytes_of(self, rows: usize) -> usize {
        rows.saturating_mul(self.mean)
    }

    /// The guess rises at once but falls slowly, because a batch that is too small costs less
    /// than one that is too large.
    pub fn after_rows_of(self, mean: usize) -> RowSize {
        RowSize { mean: mean.max(self.mean / 2).max(1), ..self }
    }

    pub(super) fn after_values_up_to(self, longest: usize) -> RowSize {
        let needed = (longest + longest / 4).max(LEAST_VALUE_LIMIT);
        RowSize { value_limit: needed.clamp(self.value_limit / 2, self.value_limit), ..self }
    }

    /// `None` if values of `largest_row` were let through already.
    pub(super) fn after_a_longer_value(self, largest_row: usize) -> Option<RowSize> {
        let value_limit = (self.value_limit * 4).min(largest_row);
        (value_limit > self.value_limit).then_some(RowSize { value_limit, ..self })
    }
}
