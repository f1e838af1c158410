//! Runs a query and turns its result into keys and compact rows.

mod gathering;
mod paired;
mod result;

use std::str::FromStr;

use twox_hash::XxHash3_64;

pub use self::gathering::Gathering;
use self::paired::{Isolation, last_in_both};
pub use self::result::{Fetched, Record, Unreadable};
use super::{Cell, Column, Cursor, DbError, Fault, Purpose, Query, Row, Session, ValueKind};
use crate::config::MAX_LIST_ROWS;
use crate::model::key::{Comparison, Key, KeyKind};
use crate::util::varint;

/// A driver's buffer is given back after a row of this size.
const LONG_ROW: usize = 64 << 10;

/// The rows of one `SELECT`, while they are gathered.
#[derive(Default)]
struct ResultSet {
    records: Vec<Record>,
    data: Vec<u8>,
    count: usize,
    /// How many of them are in the last record, if it is a list.
    list_length: usize,
    /// The last row's key, if the page is full.
    end: Option<Cursor>,
    /// All that the database sent, whether or not it was kept.
    bytes_read: usize,
}

impl Query<'_> {
    /// Tries the SQL and the rights, and keeps no rows.
    pub async fn try_out(&self, session: &mut Session) -> Result<(), DbError> {
        session.run(self.message(), |_, _| {}).await
    }

    pub async fn run(
        &self,
        session: &mut Session,
        gathering: &mut Gathering,
    ) -> Result<Fetched, DbError> {
        let paired = self.is_paired();
        let mut dirty = ResultSet::default();
        let mut clean = ResultSet::default();
        let mut stopped_here = false;
        let each = |statements_ended, row: Row<'_>| {
            // The first two statements of a pair set the isolation level and make the dirty read.
            let added = if paired && statements_ended < 2 {
                self.add(&mut dirty, &row, Isolation::Dirty, gathering)
            } else {
                self.add(&mut clean, &row, Isolation::Committed, gathering)
            };
            stopped_here = added.is_err();
            added
        };
        match session.try_run(&self.message(), Some(self.value_limit), each).await {
            // SQLite refused a value, and doesn't say how long it is.
            Err(error) if error.fault == Fault::TooLarge && !stopped_here => {
                return Err(self.row_too_long(self.value_limit + 1, gathering));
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
        let had_long_values = gathering.longest_value > self.plan.cut();
        let long_row =
            had_long_values.then_some(gathering.longest_row.max(gathering.longest_value));
        let size = match clean.bytes_read.checked_div(self.entries(&clean)) {
            Some(mean) => self.size.after_rows_of(mean).after_long_rows(long_row),
            None => self.size,
        };
        Ok(Fetched {
            data: gathering.room.split(clean.data.len()).cover(clean.data),
            _room_for_records: gathering.room.split(size_of_val(clean.records.as_slice())),
            records: clean.records,
            uncommitted,
            next,
            is_cut: [clean.count, dirty.count].map(Some).contains(&self.cut_at),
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
        let key = match self.reads_lists() {
            true => Some(Key::default()),
            false => self.plan.key_of(|part| row.cell(self.key_at[part])),
        };
        let Some(key) = key else { return Ok(()) };
        // A scan meets a list's key once for each of its rows.
        let is_repeated = || result.records.last().is_some_and(|last| last.key == key);
        if self.plan.list.is_some() && self.purpose == Purpose::Scan && is_repeated() {
            return Ok(());
        }
        let start = result.data.len();
        if self.purpose == Purpose::List {
            varint::push_chunk(&mut result.data, &key);
            result.bytes_read = result.data.len();
            return self.make_room(result, gathering);
        }

        if let Some(at) = self.length_at {
            let length = number(row.cell(at)).unwrap_or(usize::MAX / 2);
            gathering.longest_row = gathering.longest_row.max(length);
            if length > self.value_limit {
                return Err(self.row_too_long(length, gathering));
            }
        }
        let mut readable = Ok(());
        let stored = if self.purpose.reads_rows() { self.plan.stored.as_slice() } else { &[] };
        for (index, column) in stored.iter().enumerate() {
            let cell = row.cell(index);
            let length = length(column.value, cell);
            gathering.longest_value = gathering.longest_value.max(length);
            if length > self.value_limit {
                // It may have been cut short, so it must not be used.
                return Err(self.row_too_long(length, gathering));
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
        let asked = self.asked_at.and_then(|index| number(row.cell(index)));
        if self.reads_lists() {
            varint::make_chunk(&mut result.data, start);
        }
        let end = result.data.len();
        let hash = if self.is_paired() { XxHash3_64::oneshot(&result.data[start..]) } else { 0 };
        if isolation == Isolation::Dirty {
            result.data.clear();
        }
        result.bytes_read += end - start + key.len() + size_of::<Record>();
        let record = Record { key, asked, settled: true, row: readable.map(|()| start..end), hash };
        if self.reads_lists() {
            result.add_to_list(record);
        } else {
            result.records.push(record);
        }
        self.make_room(result, gathering)
    }

    fn reads_lists(&self) -> bool {
        self.cut_at.is_some()
    }

    /// How many rows or lists there are so far.
    fn entries(&self, result: &ResultSet) -> usize {
        if self.reads_lists() { result.records.len() } else { result.count }
    }
}

impl ResultSet {
    /// Makes one record of each list. Its rows come one after another.
    fn add_to_list(&mut self, member: Record) {
        let Some(list) = self.records.last_mut().filter(|list| list.asked == member.asked) else {
            self.list_length = 1;
            return self.records.push(member);
        };
        self.list_length += 1;
        list.hash = XxHash3_64::oneshot_with_seed(list.hash, &member.hash.to_le_bytes());
        list.row = match (list.row.clone(), member.row) {
            _ if self.list_length > MAX_LIST_ROWS => Err(Unreadable::LongList),
            (Ok(earlier), Ok(row)) => Ok(earlier.start..row.end),
            (Err(unreadable), _) | (_, Err(unreadable)) => Err(unreadable),
        };
    }
}

fn number<N: TryFrom<i64> + FromStr>(cell: Cell<'_>) -> Option<N> {
    match cell {
        Cell::Integer(number) => number.try_into().ok(),
        Cell::Text(digits) => str::from_utf8(digits).ok()?.parse().ok(),
        _ => None,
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
            column.with_key_text(cell(part), |text| key.push(kind, text).ok())?;
        }
        Some(key)
    }
}

impl Column {
    /// Gives `take` a cell of this column as the text of a key's part, if a look-up could find it.
    pub fn with_key_text<T>(
        &self,
        cell: Cell<'_>,
        take: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        // In SQLite any column may hold a blob, which no look-up by text would find, or the reverse.
        match (&cell, self.key?) {
            (Cell::Blob(_), KeyKind::Binary | KeyKind::Text(Comparison::Database)) => {}
            (Cell::Blob(_), _) | (Cell::Typed(_) | Cell::Integer(_), KeyKind::Binary) => {
                return None;
            }
            _ => {}
        }
        take(self.value.read(cell, false).ok()?.as_str()?)
    }
}
