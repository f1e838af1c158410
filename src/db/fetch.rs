//! Runs a query and turns its result into keys and compact rows.

use std::ops::Range;

use bytes::Bytes;
use hashbrown::{HashMap, HashSet};
use twox_hash::XxHash3_64;

use super::size::MAX_RESULT_BYTES;
use super::{Cell, Cursor, DbError, Fault, Purpose, Query, Row, RowSize, Session, ValueKind};
use crate::config::Engine;
use crate::memory::{Reservation, Share};
use crate::model::key::{Comparison, Key, KeyKind};
use crate::util::varint;

/// A driver's buffer is given back after a row of this size.
const LONG_ROW: usize = 64 << 10;

/// Why one row can't be served, though the query worked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the row holds a value that can't be read, such as text that is not UTF-8")]
    Value,
    #[error("more than one row has this key")]
    Duplicate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// As the row spells it.
    pub key: Key,
    /// Which of the asked keys found it, where the key's own bytes can't tell.
    pub asked: Option<u32>,
    /// False if a transaction is changing the row and its event may already have been applied.
    pub settled: bool,
    row: Result<Range<usize>, Unreadable>,
    /// Of the row, where it is read twice. The dirty read keeps nothing else of it.
    hash: u64,
}

#[derive(Debug)]
pub struct Fetched {
    pub records: Vec<Record>,
    /// Rows that only an uncommitted transaction holds, or holds differently.
    pub uncommitted: Vec<Record>,
    /// Where the next page starts, if there is one.
    pub next: Option<Cursor>,
    /// The rows that the database sent, with any whose key can't be asked for.
    pub count: usize,
    /// What the rows say of the size of the next.
    pub size: RowSize,
    data: Bytes,
    _room_for_records: Reservation,
}

impl Fetched {
    pub fn row(&self, record: &Record) -> Result<&[u8], Unreadable> {
        record.row.clone().map(|range| &self.data[range])
    }

    pub fn shared_row(&self, record: &Record) -> Result<Bytes, Unreadable> {
        record.row.clone().map(|range| self.data.slice(range))
    }

    /// The keys that a query for [`Purpose::List`] found.
    pub fn listed_keys(&self) -> impl Iterator<Item = Key> {
        let mut list = &self.data[..];
        std::iter::from_fn(move || varint::take_chunk(&mut list).map(Key::from))
    }
}

/// The room that a query gathers its result in.
pub struct Gathering {
    room: Reservation,
    largest_row: usize,
    longest_value: usize,
    /// If the query failed with [`Fault::TooLarge`] and this is set, it may work by this size or
    /// with fewer rows. If it is not set, one of the rows is too large in itself.
    pub better_size: Option<RowSize>,
}

impl Gathering {
    /// The driver holds one row while another copy of it is gathered.
    pub fn largest_row(loads: &Share) -> usize {
        loads.size() / 2
    }

    /// Waits for room for the expected result, and for the one row that the driver holds.
    pub async fn begin(loads: &Share, query: &Query<'_>) -> Gathering {
        let largest_row = Gathering::largest_row(loads);
        let expected = match query.purpose {
            Purpose::List => query.size.bytes_of(query.most_rows).min(largest_row),
            _ => query.size.bytes_of(query.most_rows).min(MAX_RESULT_BYTES.max(query.size.mean)),
        };
        let room = loads.reserve(expected + query.size.value_limit).await;
        Gathering { room, largest_row, longest_value: 0, better_size: None }
    }

    fn outgrown(&mut self, better_size: Option<RowSize>) -> DbError {
        self.better_size = better_size;
        DbError::too_large()
    }
}

#[derive(Default)]
struct ResultSet {
    records: Vec<Record>,
    data: Vec<u8>,
    count: usize,
    /// The last row's key, if the page is full.
    end: Option<Cursor>,
    /// All that the database sent, whether or not it was kept.
    bytes_read: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Isolation {
    Dirty,
    Committed,
}

impl Query<'_> {
    /// A binlog event can arrive before its commit is visible, so a reload could read the old row and
    /// keep it for good. A dirty read first shows whether a change is under way.
    fn is_paired(&self) -> bool {
        self.plan.engine == Engine::MySql
            && self.plan.shape.is_followed()
            && self.purpose != Purpose::List
    }

    fn sql(&self) -> String {
        let select = &self.select;
        if !self.is_paired() {
            return select.clone();
        }
        // A level that is set for the next transaction stays until one begins, and a read of a
        // MyISAM table begins none. So the second level is set too, and replaces the first.
        format!(
            "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; {select}; \
             SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {select}"
        )
    }

    /// Tries the SQL and the rights, and keeps no rows.
    pub async fn try_out(&self, session: &mut Session) -> Result<(), DbError> {
        session.run(&self.sql(), |_, _| {}).await
    }

    pub(super) async fn run(
        &self,
        session: &mut Session,
        gathering: &mut Gathering,
    ) -> Result<Fetched, DbError> {
        let paired = self.is_paired();
        let mut dirty = ResultSet::default();
        let mut clean = ResultSet::default();
        let mut stopped_here = false;
        let each = |statements_ended, row: Row<'_>| {
            let added = if paired && statements_ended < 2 {
                self.add(&mut dirty, &row, Isolation::Dirty, gathering)
            } else {
                self.add(&mut clean, &row, Isolation::Committed, gathering)
            };
            stopped_here = added.is_err();
            added
        };
        match session.try_run(&self.sql(), Some(self.size.value_limit), each).await {
            // SQLite refused a value, and doesn't say how long it is.
            Err(error) if error.fault == Fault::TooLarge && !stopped_here => {
                return Err(self.value_too_long(clean.bytes_read, clean.count + 1, gathering));
            }
            result => result?,
        }
        if gathering.longest_value > LONG_ROW {
            session.shrink_buffers();
        }

        let mut next = clean.end.take();
        if paired && dirty.end != next {
            next = Some(Cursor::at_key(self.plan, last_in_both(&clean, &dirty)?));
        }
        let uncommitted = if paired { clean.settle(&dirty) } else { Vec::new() };
        let size = match clean.bytes_read.checked_div(clean.count) {
            Some(mean) => self.size.after_rows_of(mean).after_values_up_to(gathering.longest_value),
            None => self.size,
        };
        Ok(Fetched {
            data: gathering.room.split(clean.data.len()).cover(clean.data),
            _room_for_records: gathering.room.split(size_of_val(clean.records.as_slice())),
            records: clean.records,
            uncommitted,
            next,
            count: clean.count,
            size,
        })
    }

    fn add(
        &self,
        result: &mut ResultSet,
        row: &Row<'_>,
        isolation: Isolation,
        gathering: &mut Gathering,
    ) -> Result<(), DbError> {
        result.count += 1;
        if Some(result.count) == self.limit {
            result.end =
                Some(Cursor::at_cells(self.plan, self.key_at.iter().map(|at| row.cell(*at))));
        }
        let Some(key) = self.plan.key_of(|part| row.cell(self.key_at[part])) else { return Ok(()) };
        let start = result.data.len();
        if self.purpose == Purpose::List {
            varint::push_chunk(&mut result.data, &key);
            result.bytes_read = result.data.len();
            return self.make_room(result, gathering);
        }

        let mut readable = Ok(());
        let stored = if self.purpose.reads_rows() { self.plan.stored.as_slice() } else { &[] };
        for (index, column) in stored.iter().enumerate() {
            let cell = row.cell(index);
            let length = length(column.value, cell);
            gathering.longest_value = gathering.longest_value.max(length);
            if length > self.size.value_limit {
                // It may have been cut short, so it must not be used.
                return Err(self.value_too_long(result.bytes_read, result.count, gathering));
            }
            match column.value.read(cell, self.plan.big_as_text) {
                Ok(value)
                    if length > LONG_ROW
                        && result.data.len() - start + value.stored_len()
                            > gathering.largest_row =>
                {
                    return Err(gathering.outgrown(None));
                }
                Ok(value) => value.append_to(&mut result.data),
                Err(unreadable) => readable = Err(unreadable),
            }
        }
        let asked = self.asked_at.and_then(|index| match row.cell(index) {
            Cell::Integer(asked) => asked.try_into().ok(),
            Cell::Text(asked) => str::from_utf8(asked).ok()?.parse().ok(),
            _ => None,
        });
        let end = result.data.len();
        let hash = if self.is_paired() { XxHash3_64::oneshot(&result.data[start..]) } else { 0 };
        if isolation == Isolation::Dirty {
            result.data.clear();
        }
        result.bytes_read += end - start + key.len() + size_of::<Record>();
        result.records.push(Record {
            key,
            asked,
            settled: true,
            row: readable.map(|()| start..end),
            hash,
        });
        self.make_room(result, gathering)
    }

    /// Fails if the result is past its limit, or can get no more room.
    fn make_room(&self, result: &ResultSet, gathering: &mut Gathering) -> Result<(), DbError> {
        // A list is never halved, so it may be as large as a row. The room for a row's record
        // comes out of the driver's, once the row takes all that there is.
        let is_whole = self.purpose == Purpose::List || self.most_rows == 1;
        let limit = if is_whole { gathering.largest_row + LONG_ROW } else { MAX_RESULT_BYTES };
        let needed = (result.bytes_read + self.size.value_limit).min(2 * gathering.largest_row);
        if result.bytes_read <= limit && gathering.room.try_grow_to(needed) {
            return Ok(());
        }
        let is_hopeless = self.most_rows == 1 && result.bytes_read > limit;
        // One key can find many rows of a view, and the next try needs room for them all.
        let mean = result.bytes_read.div_ceil(result.count.min(self.most_rows));
        Err(gathering.outgrown((!is_hopeless).then(|| self.size.after_rows_of(mean))))
    }

    fn value_too_long(
        &self,
        bytes_before: usize,
        rows: usize,
        gathering: &mut Gathering,
    ) -> DbError {
        let mean = (bytes_before + self.size.value_limit) / rows;
        let better_size = self.size.after_rows_of(mean).after_a_longer_value(gathering.largest_row);
        gathering.outgrown(better_size)
    }
}

/// About how long the value is in a row.
#[inline]
fn length(kind: ValueKind, cell: Cell<'_>) -> usize {
    match cell {
        Cell::Text(bytes) if kind == ValueKind::Binary => 2 * bytes.len(),
        Cell::Blob(bytes) => 2 * bytes.len(),
        Cell::Text(bytes) | Cell::Typed(bytes) => bytes.len(),
        Cell::Null | Cell::Integer(_) | Cell::Real(_) => 0,
    }
}

impl super::Plan {
    /// The key in these cells, or `None` if no caller could ask for it.
    #[inline]
    pub fn key_of<'a>(&self, cell: impl Fn(usize) -> Cell<'a>) -> Option<Key> {
        let mut key = Key::default();
        for (part, (column, kind)) in self.key.iter().zip(&self.shape.key.0).enumerate() {
            // In SQLite any column may hold a blob, which no look-up by text would find, or the reverse.
            match (cell(part), kind) {
                (Cell::Blob(_), KeyKind::Binary | KeyKind::Text(Comparison::Database)) => {}
                (Cell::Blob(_), _) | (Cell::Typed(_) | Cell::Integer(_), KeyKind::Binary) => {
                    return None;
                }
                _ => {}
            }
            key.push(kind, column.value.read(cell(part), false).ok()?.as_str()?).ok()?;
        }
        Some(key)
    }
}

impl Record {
    fn is_same_as(&self, other: &Record) -> bool {
        self.key == other.key && self.asked == other.asked && self.hash == other.hash
    }
}

impl ResultSet {
    /// Marks the rows that the dirty read doesn't confirm, and returns those that it alone saw.
    fn settle(&mut self, dirty: &ResultSet) -> Vec<Record> {
        let mut pairs = self.records.iter().zip(&dirty.records);
        if self.records.len() == dirty.records.len() && pairs.all(|(a, b)| a.is_same_as(b)) {
            return Vec::new();
        }
        let mut unmatched: HashMap<_, _> = dirty
            .records
            .iter()
            .map(|record| ((record.key.clone(), record.asked), record))
            .collect();
        for record in &mut self.records {
            let twin = unmatched.remove(&(record.key.clone(), record.asked));
            record.settled = twin.is_some_and(|twin| twin.is_same_as(record));
        }
        let hidden = |record: &Record| Record { row: Ok(0..0), settled: false, ..record.clone() };
        unmatched.into_values().map(hidden).collect()
    }
}

/// The two pages of a pair may end at different keys. Both are complete up to one that they share.
fn last_in_both<'a>(clean: &'a ResultSet, dirty: &ResultSet) -> Result<&'a Key, DbError> {
    let seen: HashSet<_> = dirty.records.iter().map(|record| &record.key).collect();
    let shared = clean.records.iter().rev().find(|record| seen.contains(&record.key));
    let busy = || DbError::new(Fault::Data, "an open transaction has changed a whole page of keys");
    shared.map(|record| &record.key).ok_or_else(busy)
}
