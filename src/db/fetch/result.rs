//! What a query found.

use std::ops::Range;

use bytes::Bytes;

use crate::config::MAX_LIST_ROWS;
use crate::db::{Cursor, RowSize};
use crate::memory::Reservation;
use crate::model::key::Key;
use crate::util::varint;

/// Why one row can't be served, though the query worked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the row holds a value that can't be read, such as text that is not UTF-8")]
    Value,
    #[error("more than one row has this key")]
    Duplicate,
    #[error("the list has over {MAX_LIST_ROWS} rows; give it a limit in the settings")]
    LongList,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The key as the row spells it. It is empty for a list.
    pub key: Key,
    /// Which of the asked keys found it, where the key's own bytes can't tell.
    pub asked: Option<u32>,
    /// False if a transaction is changing the row and its event may already have been applied.
    pub settled: bool,
    pub(super) row: Result<Range<usize>, Unreadable>,
    /// A hash of the row, for comparing the two reads of a pair. It is 0 if there is one read.
    pub(super) hash: u64,
}

#[derive(Debug)]
pub struct Fetched {
    pub records: Vec<Record>,
    /// Rows that only an uncommitted transaction holds, or holds differently.
    pub uncommitted: Vec<Record>,
    /// Where the next page starts, if there is one.
    pub next: Option<Cursor>,
    /// The lists had too many rows together, so any of them may lack some.
    pub is_cut: bool,
    /// The rows that the database sent, with any whose key can't be asked for.
    pub count: usize,
    /// The size to expect of the next result, judging by this one.
    pub size: RowSize,
    pub(super) data: Bytes,
    pub(super) _room_for_records: Reservation,
}

impl Fetched {
    pub fn is_settled(&self) -> bool {
        self.uncommitted.is_empty() && self.records.iter().all(|record| record.settled)
    }

    pub fn row(&self, record: &Record) -> Result<&[u8], Unreadable> {
        record.row.clone().map(|range| &self.data[range])
    }

    pub fn shared_row(&self, record: &Record) -> Result<Bytes, Unreadable> {
        record.row.clone().map(|range| self.data.slice(range))
    }

    /// The keys that a query for [`Purpose::List`](crate::db::Purpose::List) found.
    pub fn listed_keys(&self) -> impl Iterator<Item = Key> {
        let mut list = &self.data[..];
        std::iter::from_fn(move || varint::take_chunk(&mut list).map(Key::from))
    }
}
