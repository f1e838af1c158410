//! Reads all the parts of a document in one transaction, for when they change faster than they can be
//! cached and confirmed. Nothing that it reads is kept.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::by_keys::{keys_that_fit, match_rows_to_keys, take_unfinished_lists};
use super::fetcher::Page;
use super::fetcher::Stopped;
use super::{Failure, Found, Loader};
use crate::catalog::Table;
use crate::db::{DbError, Fault, Gathering, Purpose, Query, Session};
use crate::guard::Demand;
use crate::model::key::Key;

/// Only so many may run or wait for the guard, so that misses keep their turn.
pub const MOMENTS_AT_ONCE: usize = 4;
/// A transaction is begun again if the server has changed, or the rows were larger than expected.
const TRIES: usize = 4;

/// A document, as it is filled in a level at a time.
pub trait Levels: Send {
    /// Forgets what an earlier transaction read.
    fn restart(&mut self);

    /// For each table, the keys that are known to be needed and have not been read. The reading
    /// ends when there are none.
    fn lacking(&mut self) -> Vec<Vec<Key>>;

    fn take(&mut self, table: usize, results: Vec<(Key, Found)>);
}

struct Moment<'a> {
    loader: &'a Loader,
    tables: &'a [Arc<Table>],
    levels: &'a mut dyn Levels,
    /// For each table, whether the budget has been charged for its next query.
    is_paid: Vec<bool>,
}

impl Loader {
    /// `tables` begins with the document's top one.
    pub async fn read_moment(
        &self,
        tables: &[Arc<Table>],
        levels: &mut dyn Levels,
    ) -> Result<(), Failure> {
        let top = &tables[0];
        let mut moment = Moment { loader: self, tables, levels, is_paid: Vec::new() };
        let _turn = self.moments.acquire().await;
        for _ in 0..TRIES {
            // Paid ahead, so that the transaction holds its locks through no wait for the budget.
            for table in &tables[1..] {
                self.check(table, Demand::Miss)?;
                self.guard.pay(&table.gate).await;
            }
            moment.is_paid = vec![true; tables.len()];
            let permit = self.guard.admit(&top.gate, top.priority(), Demand::Miss).await?;
            let read =
                self.pool.with(&mut moment, |session, moment| Box::pin(moment.read(session)));
            match self.guard.run(permit, &top.gate, read).await {
                Err(error) if matches!(error.fault, Fault::Moved | Fault::TooLarge) => {}
                ended => return ended.map_err(|error| Stopped::Failed(error).into()),
            }
        }
        Err(Failure::Query)
    }
}

impl Moment<'_> {
    async fn read(&mut self, session: &mut Session) -> Result<(), DbError> {
        self.levels.restart();
        session.begin_moment().await?;
        loop {
            let lacking = self.levels.lacking();
            if lacking.iter().all(Vec::is_empty) {
                return session.end_moment().await;
            }
            for (place, keys) in lacking.into_iter().enumerate() {
                self.read_keys(session, place, keys).await?;
            }
        }
    }

    async fn read_keys(
        &mut self,
        session: &mut Session,
        place: usize,
        keys: Vec<Key>,
    ) -> Result<(), DbError> {
        let Moment { loader, tables, .. } = *self;
        let table = &tables[place];
        let mut groups = vec![keys];
        while let Some(mut keys) = groups.pop() {
            if keys.is_empty() {
                continue;
            }
            let plan = table.plan().ok_or_else(DbError::moved)?;
            let size = table.loads.row_size();
            groups.push(keys.split_off(keys_that_fit(table, size).min(keys.len())));
            if !std::mem::take(&mut self.is_paid[place]) {
                loader.guard.pay(&table.gate).await;
            }
            let query = Query::by_keys(&plan, Purpose::Moment, &keys, size);
            let mut gathering = Gathering::begin(&loader.in_flight.loads, &query).await;
            let began = loader.clock.now();
            table.stats.queries.fetch_add(1, Relaxed);
            let fetched = query.run(session, &mut gathering).await;
            table.loads.set_row_size(gathering.better_size.unwrap_or(size));
            let fetched = fetched?;
            table.stats.rows_loaded.fetch_add(fetched.count as u64, Relaxed);
            let page = Page { fetched, began, visible: None };
            let mut results = match_rows_to_keys(table, keys, &page);
            if page.fetched.is_cut {
                groups.extend(take_unfinished_lists(&mut results));
            }
            self.levels.take(place, results);
        }
        Ok(())
    }
}
