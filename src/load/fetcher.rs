//! Runs a table's queries through the guard: for misses, and for background work, which goes
//! behind them and at a bounded rate of rows.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use crate::cache::{Cache, Table};
use crate::db::{self, Cursor, DbError, Fault, Fetched, Gathering, Plan, Purpose, Query, RowSize};
use crate::guard::{Demand, Permit, Refusal};
use crate::load::flights::Failure;
use crate::model::clock::Time;

const PAUSE: Duration = Duration::from_millis(200);
const PAGE_BYTES: usize = 1 << 20;
const PAGE_ROWS: usize = 20_000;
/// Background work tries a query again this often if it is too slow.
const SLOW_TRIES: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub enum Stopped {
    #[error("the table's definition changed")]
    Retired,
    /// The query was not sent. Background work waits instead.
    #[error(transparent)]
    Unsent(Failure),
    #[error(transparent)]
    Failed(#[from] DbError),
    /// The result was larger than expected. It may fit by the new size, with fewer rows.
    #[error("the rows are too large")]
    Outgrown,
}

/// Sends one table's queries for one piece of work.
pub struct Fetcher<'a> {
    pub cache: &'a Cache,
    pub table: &'a Arc<Table>,
    demand: Demand,
    /// This work's own guess. The table's is shared, and other queries could undo what this one learns.
    pub size: RowSize,
    /// For readers. Background work waits for as long as its caller does.
    deadline: Instant,
    /// For the first query, if the caller has been admitted already.
    permit: Option<Permit>,
}

pub struct Page {
    pub fetched: Fetched,
    pub began: Time,
}

impl<'a> Fetcher<'a> {
    pub fn new(cache: &'a Cache, table: &'a Arc<Table>, demand: Demand) -> Fetcher<'a> {
        let deadline = Instant::now() + cache.guard.timeout();
        Fetcher { cache, table, demand, size: table.row_size(), deadline, permit: None }
    }

    pub fn admitted(self, permit: Permit) -> Fetcher<'a> {
        Fetcher { permit: Some(permit), ..self }
    }

    /// Sends the query that `build` makes of a plan, a size and a number of rows. The number is
    /// `rows`, or less after a query that was too slow. Background work waits out outages.
    pub async fn fetch(
        &mut self,
        rows: usize,
        build: impl for<'p> Fn(&'p Plan, RowSize, usize) -> Query<'p>,
    ) -> Result<Page, Stopped> {
        let background = self.demand.is_background();
        let mut times_slow = 0;
        loop {
            let (permit, plan) = self.admit(rows).await?;
            let began = self.cache.clock.now();
            let query = build(&plan, self.size, (rows >> (3 * times_slow)).max(1));
            let error = match self.send(permit, &query).await {
                Ok(fetched) => return Ok(Page { fetched, began }),
                Err(_) if self.table.is_retired() => return Err(Stopped::Retired),
                Err(Stopped::Failed(error)) => error,
                Err(stopped) => return Err(stopped),
            };
            match error.fault {
                // `send` has waited for the follower to go over to the new server.
                Fault::Moved => continue,
                Fault::Slow if background && times_slow < SLOW_TRIES => times_slow += 1,
                fault if background && fault.is_lost() => {}
                _ => return Err(error.into()),
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// How many rows to ask for at once.
    pub fn page_size(&self, purpose: Purpose) -> usize {
        let bytes = PAGE_BYTES.min(self.cache.guard.settings().cache.max_bytes / 8);
        let rows = self.size.rows_in(if purpose.reads_rows() { bytes } else { 2 * PAGE_BYTES });
        rows.min(PAGE_ROWS).min(self.cache.guard.rows.burst())
    }

    /// For work that reads keys alone.
    pub fn for_keys(self) -> Fetcher<'a> {
        Fetcher { size: RowSize::OF_KEYS, ..self }
    }

    pub async fn page(
        &mut self,
        purpose: Purpose,
        after: Option<&Cursor>,
    ) -> Result<Page, Stopped> {
        let mut rows = self.page_size(purpose);
        loop {
            match self
                .fetch(rows, |plan, size, rows| Query::page(plan, purpose, after, rows, size))
                .await
            {
                Err(Stopped::Outgrown) => rows = self.page_size(purpose).min(rows.div_ceil(2)),
                page => return page,
            }
        }
    }

    /// Zero if the database has no idea.
    pub async fn estimate(&mut self) -> Result<usize, Stopped> {
        let (permit, plan) = self.admit(0).await?;
        if plan.relation.is_view {
            return Ok(0);
        }
        let guard = &self.cache.guard;
        let sql = db::dialect(plan.engine).estimate(&plan.relation.name);
        let row = guard.run(permit, &self.table.listing.gate, guard.pool.row(&sql)).await;
        Ok(row.map_or(0, |row| row.number(0)))
    }

    async fn admit(&mut self, rows: usize) -> Result<(Permit, Arc<Plan>), Stopped> {
        if !self.demand.is_background() {
            let admitted = tokio::time::timeout_at(self.deadline, self.try_admit()).await;
            return admitted.unwrap_or(Err(Failure::Timeout)).map_err(Stopped::Unsent);
        }
        self.cache.guard.rows.take(rows).await;
        while !self.table.is_retired() {
            if let Ok(admitted) = self.try_admit().await {
                return Ok(admitted);
            }
            tokio::time::sleep(PAUSE).await;
        }
        Err(Stopped::Retired)
    }

    async fn try_admit(&mut self) -> Result<(Permit, Arc<Plan>), Failure> {
        let Fetcher { cache, table, .. } = *self;
        let plan = table.plan.load_full().ok_or(Failure::Undescribed)?;
        if let Some(permit) = self.permit.take() {
            return Ok((permit, plan));
        }
        if !self.demand.is_background() && Instant::now() >= self.deadline {
            return Err(Failure::Timeout);
        }
        let gate = &table.listing.gate;
        let demand = match cache.guard.check(gate, table.priority(), self.demand) {
            // A flood of absent keys raises the level, which would pause the scan that ends the flood.
            Err(Refusal::Degraded) if self.demand.is_background() && table.needs_filter() => {
                Demand::UrgentScan
            }
            _ => self.demand,
        };
        Ok((cache.guard.admit(gate, table.priority(), demand).await?, plan))
    }

    async fn send(&mut self, permit: Permit, query: &Query<'_>) -> Result<Fetched, Stopped> {
        let Fetcher { cache, table, .. } = *self;
        let guard = &cache.guard;
        let mut gathering = Gathering::begin(&cache.in_flight.loads, query).await;
        table.stats().queries.fetch_add(1, Relaxed);
        let result =
            guard.run(permit, &table.listing.gate, guard.pool.fetch(query, &mut gathering)).await;
        let better_size = gathering.better_size;
        drop(gathering);

        if let Some(size) = result.as_ref().map(|fetched| fetched.size).ok().or(better_size) {
            self.size = size;
            if query.purpose.reads_rows() {
                table.set_row_size(size);
            }
        }
        let error = match result {
            Ok(fetched) if query.purpose.reads_rows() => {
                table.stats().rows_loaded.fetch_add(fetched.count as u64, Relaxed);
                return Ok(fetched);
            }
            Ok(fetched) => return Ok(fetched),
            Err(_) if better_size.is_some() => return Err(Stopped::Outgrown),
            Err(error) => error,
        };
        tracing::debug!(table = table.name(), %error, "a query failed");
        if error.fault == Fault::Schema {
            table.in_doubt.store(true, Relaxed);
        }
        if matches!(error.fault, Fault::Schema | Fault::Moved) {
            // If the table has changed, the waiters will ask again of its successor.
            cache.barrier.wait(cache.clock.now(), guard.timeout() / 4).await;
        }
        Err(error.into())
    }
}
