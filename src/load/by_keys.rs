//! Reads rows by their keys, in as many queries as it takes. Misses, refreshes, warm-up and audits
//! all do it this way.
//!
//! A key or a row that breaks its query is found by halving, and fails alone.

use hashbrown::HashMap;

use super::fetcher::{Page, Stopped};
use super::{Failure, Fetcher, Found};
use crate::catalog::Table;
use crate::db::{DbError, Fault, Gathering, Purpose, Query, Record, RowSize, Unreadable};
use crate::feed::Mark;
use crate::model::clock::Time;
use crate::model::key::{BadKey, Key, KeyKind};

/// The most keys in one query, and about the most bytes of rows.
pub const MAX_BATCH: usize = 1000;
pub const BATCH_BYTES: usize = 4 << 20;
/// Misses may go in a longer one, since one level of a batch of documents can have thousands.
pub const MAX_MISSES: usize = 4 * MAX_BATCH;

pub struct ByKeys<'a> {
    fetcher: Fetcher<'a>,
    purpose: Purpose,
    /// The groups of keys that are still to be read. The last is next.
    groups: Vec<Vec<Key>>,
    /// Where the feed stood before the first query, so that every row is at least as new as it says.
    mark: Option<Mark>,
}

/// What came of some of the keys.
pub enum Part {
    Read { results: Vec<(Key, Found)>, began: Time },
    Unread { keys: Vec<Key>, why: Stopped },
}

impl<'a> ByKeys<'a> {
    pub fn new(fetcher: Fetcher<'a>, purpose: Purpose, keys: Vec<Key>) -> ByKeys<'a> {
        let mark = fetcher.loader.shared.as_ref().and_then(|shared| shared.mark());
        ByKeys { fetcher, purpose, groups: vec![keys], mark }
    }

    pub fn has_more(&self) -> bool {
        !self.groups.is_empty()
    }

    /// Lets the caller give up on keys that have not been read yet.
    pub fn retain(&mut self, mut keep: impl FnMut(&Key) -> bool) {
        self.groups.iter_mut().for_each(|group| group.retain(&mut keep));
    }

    pub async fn next(&mut self) -> Option<Part> {
        let purpose = self.purpose;
        loop {
            let mut keys = self.groups.pop()?;
            if keys.is_empty() {
                continue;
            }
            let size = self.fetcher.size;
            let fitting = keys_that_fit(self.fetcher.table, size);
            if keys.len() > fitting {
                self.groups.push(keys.split_off(fitting));
            }
            let page = self
                .fetcher
                .fetch(keys.len(), |plan, size, _| Query::by_keys(plan, purpose, &keys, size));
            match page.await {
                Ok(page) => {
                    let mut results = match_rows_to_keys(self.fetcher.table, keys, &page);
                    if page.fetched.is_cut {
                        self.groups.extend(take_unfinished_lists(&mut results));
                    }
                    return Some(self.publish(results, page.began));
                }
                Err(Stopped::Outgrown)
                    if keys.len() == 1 || self.fetcher.size.allows_longer_rows_than(size) =>
                {
                    self.groups.push(keys)
                }
                Err(Stopped::Outgrown) => self.halve(keys),
                Err(Stopped::Failed(error)) => match self.failure_of_one_row(&error) {
                    Some(_) if keys.len() > 1 => self.halve(keys),
                    Some(failure) => {
                        let results = vec![(keys.remove(0), Found::Failed(failure))];
                        return Some(self.publish(results, self.fetcher.loader.clock.now()));
                    }
                    None => return Some(Part::Unread { keys, why: error.into() }),
                },
                Err(why) => return Some(Part::Unread { keys, why }),
            }
        }
    }

    /// Gives the fleet the rows, and the keys' leases back.
    fn publish(&self, results: Vec<(Key, Found)>, began: Time) -> Part {
        let Fetcher { loader, table, .. } = self.fetcher;
        if let Some(shared) = loader.shared_for(table) {
            shared.publish(table, self.mark, began, &results);
        }
        Part::Read { results, began }
    }

    fn halve(&mut self, mut keys: Vec<Key>) {
        self.groups.push(keys.split_off(keys.len() / 2));
        self.groups.push(keys);
    }

    /// `None` if the error is not the fault of any one key or row.
    fn failure_of_one_row(&self, error: &DbError) -> Option<Failure> {
        // The sidecar checks these kinds in full, so with them the fault lies in a row.
        let checked = |kind: &KeyKind| matches!(kind, KeyKind::Integer { .. } | KeyKind::Uuid);
        match error.fault {
            Fault::Input if !self.fetcher.table.shape.key.0.iter().all(checked) => {
                Some(Failure::BadKey(BadKey::Rejected))
            }
            Fault::Input | Fault::Data => Some(Unreadable::Value.into()),
            Fault::TooLarge => {
                let limit = Gathering::largest_row(&self.fetcher.loader.in_flight.loads);
                Some(Failure::RowTooLarge { mebibytes: limit >> 20 })
            }
            _ => None,
        }
    }
}

/// How many keys one query should take.
pub(super) fn keys_that_fit(table: &Table, size: RowSize) -> usize {
    let most_keys = table.plan().map_or(usize::MAX, |plan| plan.most_keys());
    // A first query that proves too large is stopped at the same size, however many keys it has.
    let fitting = if size == RowSize::default() { MAX_MISSES } else { size.rows_in(BATCH_BYTES) };
    fitting.min(most_keys).min(MAX_MISSES)
}

/// Of a result that was cut short, only the lists that are too long anyway are settled. Gives the
/// others' keys in two halves, to be read again.
pub(super) fn take_unfinished_lists(results: &mut Vec<(Key, Found)>) -> [Vec<Key>; 2] {
    let is_unfinished = |(_, found): &mut (Key, Found)| {
        !matches!(found, Found::Failed(Failure::Unreadable(Unreadable::LongList)))
    };
    let mut keys: Vec<_> = results.extract_if(.., is_unfinished).map(|(key, _)| key).collect();
    [keys.split_off(keys.len() / 2), keys]
}

/// Gives what the result holds for each key, in the keys' order.
pub(super) fn match_rows_to_keys(table: &Table, keys: Vec<Key>, page: &Page) -> Vec<(Key, Found)> {
    let (fetched, began) = (&page.fetched, page.began);
    let rules = table.cache.rules();
    let places: HashMap<&Key, usize> = keys.iter().zip(0..).collect();
    let place = |record: &Record| {
        record.asked.map(|asked| asked as usize).or_else(|| places.get(&record.key).copied())
    };
    let mut found = vec![Found::Absent { as_of: Some(began) }; keys.len()];
    for record in &fetched.records {
        let Some(index) = place(record).filter(|index| *index < keys.len()) else { continue };
        found[index] = match (&found[index], fetched.shared_row(record)) {
            (Found::Absent { .. }, Ok(row)) => Found::Row {
                own: (table.shape.list.is_none() && record.key != keys[index])
                    .then(|| record.key.clone()),
                life: rules.life(&row, began),
                row,
                as_of: page.as_of(record),
                shared: false,
            },
            (Found::Absent { .. }, Err(unreadable)) => Found::Failed(unreadable.into()),
            _ => Found::Failed(Unreadable::Duplicate.into()),
        };
    }
    for index in fetched.uncommitted.iter().filter_map(place) {
        if let Some(Found::Absent { as_of }) = found.get_mut(index) {
            *as_of = page.visible;
        }
    }
    drop(places);
    keys.into_iter().zip(found).collect()
}
