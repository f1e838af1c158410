//! Runs a table's queries through the guard: for misses, and for background work, which goes
//! behind them and at a bounded rate of rows.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hashbrown::HashMap;

use crate::cache::{Cache, Found, Table};
use crate::clock::Time;
use crate::db::{self, Cursor, DbError, Fault, Fetched, Plan, Purpose, Query, Unreadable};
use crate::guard::{Demand, Permit};
use crate::key::Key;

const PAUSE: Duration = Duration::from_millis(200);
const PAGE_BYTES: usize = 1 << 20;
const PAGE_ROWS: usize = 20_000;

#[derive(Debug, thiserror::Error)]
pub enum Stopped {
    #[error("the table's definition changed")]
    Retired,
    #[error(transparent)]
    Failed(#[from] DbError),
}

#[derive(Clone, Copy)]
pub struct Background<'a> {
    pub cache: &'a Cache,
    pub table: &'a Arc<Table>,
    pub demand: Demand,
}

pub struct Page {
    pub fetched: Fetched,
    pub began: Time,
}

impl<'a> Background<'a> {
    pub fn new(cache: &'a Cache, table: &'a Arc<Table>) -> Background<'a> {
        Background { cache, table, demand: Demand::Background }
    }

    /// Pauses for as long as the guard refuses background work. Callers bound the wait.
    async fn admit(&self, rows: usize) -> Result<(Permit, Arc<Plan>), Stopped> {
        let Background { cache, table, demand } = *self;
        cache.guard.rows.take(rows).await;
        while !table.is_retired() {
            if let Some(plan) = table.plan.load_full()
                && let Ok(permit) =
                    cache.guard.admit(&table.listing.gate, table.priority(), demand).await
            {
                return Ok((permit, plan));
            }
            tokio::time::sleep(PAUSE).await;
        }
        Err(Stopped::Retired)
    }

    /// `query` gets the number of times that it has been too slow. Outages are waited out.
    pub async fn fetch(
        &self,
        rows: usize,
        query: impl for<'p> Fn(&'p Plan, u32) -> Query<'p>,
    ) -> Result<Page, Stopped> {
        let mut slow = 0;
        loop {
            let (permit, plan) = self.admit(rows).await?;
            let began = self.cache.clock.now();
            match fetch(self.cache, self.table, permit, &query(&plan, slow)).await {
                Ok(fetched) => return Ok(Page { fetched, began }),
                Err(_) if self.table.is_retired() => return Err(Stopped::Retired),
                Err(error) if error.fault == Fault::Slow && slow < 4 => slow += 1,
                Err(error) if error.fault.is_lost() => {}
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// How many rows to ask for at once.
    pub fn page_size(&self, purpose: Purpose) -> usize {
        let bytes = PAGE_BYTES.min(self.cache.guard.settings().cache.max_bytes / 8);
        let rows = if purpose == Purpose::Scan { PAGE_ROWS } else { self.table.rows_in(bytes) };
        rows.min(PAGE_ROWS).min(self.cache.guard.rows.burst())
    }

    pub async fn page(&self, purpose: Purpose, after: Option<&Cursor>) -> Result<Page, Stopped> {
        let rows = self.page_size(purpose);
        self.fetch(rows, |plan, slow| {
            Query::page(plan, purpose, after, (rows >> (3 * slow)).max(1))
        })
        .await
    }

    /// Zero if the database has no idea.
    pub async fn estimate(&self) -> Result<usize, Stopped> {
        let (permit, plan) = self.admit(0).await?;
        if plan.relation.is_view {
            return Ok(0);
        }
        let (guard, sql) =
            (&self.cache.guard, db::dialect(plan.engine).estimate(&plan.relation.name));
        Ok(guard
            .run(permit, &self.table.listing.gate, guard.pool.row(&sql))
            .await
            .map_or(0, |row| row.number(0)))
    }
}

pub async fn fetch(
    cache: &Cache,
    table: &Table,
    permit: Permit,
    query: &Query<'_>,
) -> Result<Fetched, DbError> {
    table.stats().queries.fetch_add(1, Relaxed);
    let result = cache.guard.run(permit, &table.listing.gate, cache.guard.pool.fetch(query)).await;
    match &result {
        Ok(fetched) if query.purpose != Purpose::Scan => table.note_rows(fetched),
        Ok(_) => {}
        Err(error) => {
            tracing::debug!(table = table.name(), %error, "a query failed");
            if error.fault == Fault::Schema {
                // If the table has changed, the waiters will ask again of its successor.
                table.in_doubt.store(true, Relaxed);
                cache.barrier.wait(cache.clock.now(), cache.guard.timeout() / 4).await;
            }
        }
    }
    result
}

/// Matches a result's rows to the keys that were asked, in their order.
pub fn sort_out(
    table: &Table,
    keys: Vec<Key>,
    fetched: &Fetched,
    began: Time,
) -> Vec<(Key, Found)> {
    let rules = table.rules();
    let places: HashMap<&Key, usize> = keys.iter().zip(0..).collect();
    let place = |record: &crate::db::Record| {
        record.asked.map(|asked| asked as usize).or_else(|| places.get(&record.key).copied())
    };
    let mut found = vec![Found::Absent { settled: true }; keys.len()];
    for record in &fetched.records {
        let Some(index) = place(record).filter(|index| *index < keys.len()) else { continue };
        found[index] = match (&found[index], fetched.shared_row(record)) {
            (Found::Absent { .. }, Ok(row)) => Found::Row {
                own: (record.key != keys[index]).then(|| record.key.clone()),
                life: rules.life(&row, began),
                row,
                as_of: record.settled.then_some(began),
                shared: false,
            },
            (Found::Absent { .. }, Err(unreadable)) => Found::Failed(unreadable.into()),
            _ => Found::Failed(Unreadable::Duplicate.into()),
        };
    }
    for index in fetched.uncommitted.iter().filter_map(place) {
        if let Some(Found::Absent { settled }) = found.get_mut(index) {
            *settled = false;
        }
    }
    drop(places);
    keys.into_iter().zip(found).collect()
}
