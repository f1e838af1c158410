//! How large a table's rows are, so that a query asks for no more than it has room for.

use super::long_values::MOST_CUT;

/// The most room that a query waits for, unless it reads a single row.
pub(super) const EXPECTED_RESULT_BYTES: usize = 8 << 20;

/// A guess at the size of a row, from the rows read so far. If it proves too small, the query
/// stops early and gives a better guess.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowSize {
    pub(super) mean: usize,
    /// Set while the table has long values. The database then withholds any row that is longer.
    pub(super) longest: Option<usize>,
}

impl Default for RowSize {
    fn default() -> RowSize {
        RowSize { mean: 4096, longest: None }
    }
}

impl RowSize {
    /// A first guess for queries that read keys alone.
    pub const OF_KEYS: RowSize = RowSize { mean: 100, longest: None };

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

    pub fn allows_longer_rows_than(self, other: RowSize) -> bool {
        self.longest > other.longest
    }

    /// Room for the one row that the driver holds.
    pub(super) fn of_one_row(self) -> usize {
        self.longest.unwrap_or(MOST_CUT)
    }

    /// `needed` is the length of the longest row that had to be measured, if any had to be.
    pub(super) fn after_long_rows(self, needed: Option<usize>) -> RowSize {
        let Some(longest) = self.longest else { return self };
        let longest = match needed {
            Some(needed) => Some((needed + needed / 4).max(longest / 2).max(MOST_CUT).min(longest)),
            None => Some(longest / 2).filter(|half| *half >= MOST_CUT),
        };
        RowSize { longest, ..self }
    }

    /// After a row of at least `length` bytes was cut or withheld. `None` if it can never be read.
    pub(super) fn after_a_longer_row(self, length: usize, largest_row: usize) -> Option<RowSize> {
        let longest = (length + length / 4).max(2 * self.of_one_row()).min(largest_row);
        (length <= largest_row && Some(longest) > self.longest)
            .then_some(RowSize { longest: Some(longest), ..self })
    }
}
