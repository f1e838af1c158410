//! MySQL's paired read: each query runs twice in one message, first dirty and then committed.
//!
//! MySQL sends a binlog event before the commit is visible. With a single read, this could happen:
//!
//! 1. A writer's event arrives, and the feed drops the key.
//! 2. A miss loads the key and gets the old row, since the commit is not yet visible.
//! 3. The commit becomes visible. No further event comes, so the old row stays cached.
//!
//! A dirty read at step 2 sees the new row. Where the two reads differ, the record is marked as
//! not [settled](Record::settled), and is kept only once it is known that its event has yet to come.

use hashbrown::{HashMap, HashSet};

use super::{Record, ResultSet};
use crate::config::Engine;
use crate::db::{DbError, Fault, Purpose, Query, Sql, sql};
use crate::model::key::Key;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Isolation {
    Dirty,
    Committed,
}

impl Query<'_> {
    pub(super) fn is_paired(&self) -> bool {
        self.plan.engine == Engine::MySql
            && self.plan.shape.is_followed()
            && !matches!(self.purpose, Purpose::List | Purpose::Moment)
    }

    /// All that is sent to the database for this query.
    pub(super) fn message(&self) -> Sql {
        let select = &self.select;
        if !self.is_paired() {
            return select.clone();
        }
        // A level that is set for the next transaction stays until one begins, and a read of a
        // MyISAM table begins none. So the second level is set too, and replaces the first.
        sql!(
            "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; {select}; \
             SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {select}",
            select
        )
    }
}

impl Record {
    fn is_same_as(&self, other: &Record) -> bool {
        self.key == other.key && self.asked == other.asked && self.hash == other.hash
    }
}

impl ResultSet {
    /// Marks the rows that the dirty read doesn't confirm, and returns those that it alone saw.
    pub(super) fn settle(&mut self, dirty: &ResultSet) -> Vec<Record> {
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
pub(super) fn last_in_both<'a>(
    clean: &'a ResultSet,
    dirty: &ResultSet,
) -> Result<&'a Key, DbError> {
    let seen: HashSet<_> = dirty.records.iter().map(|record| &record.key).collect();
    let shared = clean.records.iter().rev().find(|record| seen.contains(&record.key));
    let busy = || DbError::new(Fault::Data, "an open transaction has changed a whole page of keys");
    shared.map(|record| &record.key).ok_or_else(busy)
}
