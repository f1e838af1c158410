//! Runs a query and turns its result into keys and compact rows.

use std::ops::Range;

use bytes::Bytes;
use hashbrown::{HashMap, HashSet};

use super::{Cell, Cursor, DbError, Fault, Purpose, Query, Row, Session};
use crate::config::Engine;
use crate::key::{Comparison, Key, KeyKind};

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
}

#[derive(Debug, Default)]
pub struct Fetched {
    pub records: Vec<Record>,
    /// Rows that only an uncommitted transaction holds, or holds differently.
    pub uncommitted: Vec<Record>,
    /// Where the next page starts, if there is one.
    pub next: Option<Cursor>,
    /// The rows that the database sent, with any whose key can't be asked for.
    pub count: usize,
    data: Bytes,
}

impl Fetched {
    pub fn row(&self, record: &Record) -> Result<&[u8], Unreadable> {
        record.row.clone().map(|range| &self.data[range])
    }

    pub fn shared_row(&self, record: &Record) -> Result<Bytes, Unreadable> {
        record.row.clone().map(|range| self.data.slice(range))
    }

    pub fn bytes(&self) -> usize {
        self.data.len()
    }
}

#[derive(Default)]
struct ResultSet {
    records: Vec<Record>,
    data: Vec<u8>,
    count: usize,
    /// The last row's key, if the page is full.
    end: Option<Cursor>,
}

impl Query<'_> {
    pub async fn run(&self, session: &mut Session) -> Result<Fetched, DbError> {
        // A binlog event can arrive before its commit is visible, so a reload could read the old
        // row and keep it for good. A dirty read first shows whether a change is under way.
        let paired = self.plan.engine == Engine::MySql && self.plan.shape.is_followed();
        let (mut dirty, mut clean) = (ResultSet::default(), ResultSet::default());
        if paired {
            let select = &self.select;
            let sql =
                format!("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; {select}; {select}");
            session
                .run(&sql, |ended, row| {
                    self.add(if ended < 2 { &mut dirty } else { &mut clean }, &row)
                })
                .await?;
        } else {
            session.run(&self.select, |_, row| self.add(&mut clean, &row)).await?;
        }

        let (mut next, mut uncommitted) = (clean.end.take(), Vec::new());
        if paired && dirty.end != next {
            next = Some(Cursor::at_key(self.plan, last_in_both(&clean, &dirty)?));
        }
        if paired && (dirty.records != clean.records || dirty.data != clean.data) {
            uncommitted = clean.settle(dirty);
        }
        Ok(Fetched {
            records: clean.records,
            uncommitted,
            next,
            count: clean.count,
            data: clean.data.into(),
        })
    }

    fn add(&self, result: &mut ResultSet, row: &Row<'_>) {
        result.count += 1;
        if Some(result.count) == self.limit {
            result.end =
                Some(Cursor::at_cells(self.plan, self.key_at.iter().map(|at| row.cell(*at))));
        }
        let Some(key) = self.plan.key_of(|part| row.cell(self.key_at[part])) else { return };
        let start = result.data.len();
        let stored = if self.purpose == Purpose::Scan { &[] } else { self.plan.stored.as_slice() };
        let written = stored.iter().enumerate().try_for_each(|(index, column)| {
            column.value.read(row.cell(index), self.plan.big_as_text)?.append_to(&mut result.data);
            Ok(())
        });
        let asked = self.asked_at.and_then(|index| match row.cell(index) {
            Cell::Integer(asked) => asked.try_into().ok(),
            Cell::Text(asked) => str::from_utf8(asked).ok()?.parse().ok(),
            _ => None,
        });
        let row = written.map(|()| start..result.data.len());
        result.records.push(Record { key, asked, settled: true, row });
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

impl ResultSet {
    fn bytes(&self, record: &Record) -> Option<&[u8]> {
        record.row.clone().ok().map(|range| &self.data[range])
    }

    /// Marks the rows that the dirty read doesn't confirm, and returns those that it alone saw.
    fn settle(&mut self, dirty: ResultSet) -> Vec<Record> {
        let mut unmatched: HashMap<_, _> =
            dirty.records.iter().map(|record| ((&record.key, record.asked), record)).collect();
        let mut verdicts = Vec::with_capacity(self.records.len());
        for record in &self.records {
            let twin = unmatched.remove(&(&record.key, record.asked));
            verdicts.push(twin.is_some_and(|twin| dirty.bytes(twin) == self.bytes(record)));
        }
        let hidden = |record: &Record| Record { row: Ok(0..0), settled: false, ..record.clone() };
        let uncommitted = unmatched.into_values().map(hidden).collect();
        for (record, settled) in self.records.iter_mut().zip(verdicts) {
            record.settled = settled;
        }
        uncommitted
    }
}

/// The two pages of a pair may end at different keys. Both are complete up to one that they share.
fn last_in_both<'a>(clean: &'a ResultSet, dirty: &ResultSet) -> Result<&'a Key, DbError> {
    let seen: HashSet<_> = dirty.records.iter().map(|record| &record.key).collect();
    let shared = clean.records.iter().rev().find(|record| seen.contains(&record.key));
    let busy = || DbError::new(Fault::Data, "an open transaction has changed a whole page of keys");
    shared.map(|record| &record.key).ok_or_else(busy)
}
