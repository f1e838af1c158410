//! Sends a table's queries through the guard: for misses, and for background work, which goes
//! behind them and at a bounded rate of rows.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::{Failure, Loader};
use crate::catalog::Table;
use crate::db::{DbError, Fault, Fetched, Gathering, Plan, Query, Record, RowSize};
use crate::guard::{Demand, Permit, Refusal};
use crate::model::clock::Time;

const PAUSE: Duration = Duration::from_millis(200);
/// Background work tries a query again this often if it is too slow, with an eighth of the rows.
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
    /// The result was larger than expected. It may fit by the new size, or with fewer rows.
    #[error("the rows are too large")]
    Outgrown,
}

impl From<Stopped> for Failure {
    fn from(stopped: Stopped) -> Failure {
        match stopped {
            Stopped::Unsent(failure) => failure,
            Stopped::Failed(error) if matches!(error.fault, Fault::Slow | Fault::NoAnswer) => {
                Failure::Timeout
            }
            Stopped::Failed(error) if error.fault == Fault::Denied => Failure::Denied,
            Stopped::Failed(_) | Stopped::Retired | Stopped::Outgrown => Failure::Query,
        }
    }
}

/// Sends one table's queries for one piece of work.
pub struct Fetcher<'a> {
    pub(super) loader: &'a Loader,
    pub(super) table: &'a Arc<Table>,
    /// This work's own guess. The table's is shared, and other queries could undo what this one learns.
    pub(super) size: RowSize,
    demand: Demand,
    /// For readers. Background work waits for as long as its caller does.
    deadline: Instant,
    /// For the first query, if the caller has been admitted already.
    permit: Option<Permit>,
}

pub struct Page {
    pub fetched: Fetched,
    pub began: Time,
    /// Every change that was applied before this could be seen when the query was sent.
    pub visible: Option<Time>,
}

impl Page {
    /// The record reflects every change that was applied before this. `None` if it can't be kept.
    pub fn as_of(&self, record: &Record) -> Option<Time> {
        if record.settled { Some(self.began) } else { self.visible }
    }
}

impl<'a> Fetcher<'a> {
    pub fn new(loader: &'a Loader, table: &'a Arc<Table>, demand: Demand) -> Fetcher<'a> {
        let deadline = Instant::now() + loader.timeout();
        Fetcher { loader, table, demand, size: table.loads.row_size(), deadline, permit: None }
    }

    pub(super) fn admitted(self, permit: Permit) -> Fetcher<'a> {
        Fetcher { permit: Some(permit), ..self }
    }

    /// For work that reads keys alone.
    pub fn for_keys(self) -> Fetcher<'a> {
        Fetcher { size: RowSize::OF_KEYS, ..self }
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
            let visible = self.loader.visibility.known();
            let began = self.loader.clock.now();
            let query = build(&plan, self.size, (rows >> (3 * times_slow)).max(1));
            let error = match self.send(permit, &query).await {
                Ok(fetched) => {
                    if query.purpose.reads_rows() && !fetched.is_settled() {
                        self.loader.visibility.want_later();
                    }
                    return Ok(Page { fetched, began, visible });
                }
                Err(Stopped::Failed(error)) => error,
                Err(stopped) => return Err(stopped),
            };
            self.look_into(&error).await;
            match error.fault {
                _ if self.table.cache.is_retired() => return Err(Stopped::Retired),
                Fault::Moved => continue,
                Fault::Slow if background && times_slow < SLOW_TRIES => times_slow += 1,
                fault if background && fault.is_lost() => {}
                _ => return Err(error.into()),
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    pub(super) async fn admit(&mut self, rows: usize) -> Result<(Permit, Arc<Plan>), Stopped> {
        if !self.demand.is_background() {
            let admitted = tokio::time::timeout_at(self.deadline, self.try_admit()).await;
            return admitted.unwrap_or(Err(Failure::Timeout)).map_err(Stopped::Unsent);
        }
        self.loader.guard.rows.take(rows).await;
        while !self.table.cache.is_retired() {
            // A suspended table would keep nothing of what was read.
            if !self.table.cache.is_suspended()
                && let Ok(admitted) = self.try_admit().await
            {
                return Ok(admitted);
            }
            tokio::time::sleep(PAUSE).await;
        }
        Err(Stopped::Retired)
    }

    async fn try_admit(&mut self) -> Result<(Permit, Arc<Plan>), Failure> {
        let Fetcher { loader, table, .. } = *self;
        let plan = table.plan().ok_or(Failure::Undescribed)?;
        if let Some(permit) = self.permit.take() {
            return Ok((permit, plan));
        }
        let background = self.demand.is_background();
        if !background && Instant::now() >= self.deadline {
            return Err(Failure::Timeout);
        }
        let demand = match loader.check(table, self.demand) {
            // A flood of absent keys raises the level, which would pause the scan that ends the flood.
            Err(Refusal::Degraded) if background && needs_filter(table) => Demand::UrgentScan,
            _ => self.demand,
        };
        Ok((loader.guard.admit(&table.gate, table.priority(), demand).await?, plan))
    }

    async fn send(&mut self, permit: Permit, query: &Query<'_>) -> Result<Fetched, Stopped> {
        let Fetcher { loader, table, .. } = *self;
        let mut gathering = Gathering::begin(&loader.in_flight.loads, query).await;
        table.stats.queries.fetch_add(1, Relaxed);
        let result =
            loader.guard.run(permit, &table.gate, loader.pool.fetch(query, &mut gathering)).await;
        match (result, gathering.better_size) {
            (Ok(fetched), _) => {
                self.learn(query, fetched.size);
                if query.purpose.reads_rows() {
                    table.stats.rows_loaded.fetch_add(fetched.count as u64, Relaxed);
                }
                Ok(fetched)
            }
            (Err(_), Some(size)) => {
                self.learn(query, size);
                Err(Stopped::Outgrown)
            }
            (Err(error), None) => Err(error.into()),
        }
    }

    fn learn(&mut self, query: &Query<'_>, size: RowSize) {
        self.size = size;
        if query.purpose.reads_rows() {
            self.table.loads.set_row_size(size);
        }
    }

    /// Waits for the task that can mend the cause. If it replaces the table, the waiters will ask
    /// again of its successor.
    async fn look_into(&self, error: &DbError) {
        let Fetcher { loader, table, .. } = *self;
        tracing::debug!(table = table.name(), %error, "a query failed");
        let patience = loader.timeout() / 4;
        // What is denied may be only the foreign keys that rows are read with, which they can do without.
        let may_do_without = error.fault == Fault::Denied && !table.shape.references.is_empty();
        if error.fault == Fault::Schema || may_do_without {
            table.mark_for_description();
            loader.catalog.descriptions.wait(loader.clock.now(), patience).await;
        } else if error.fault == Fault::Moved {
            loader.barrier.wait(loader.clock.now(), patience).await;
        }
    }
}

/// Whether absent keys are reaching the database for want of a filter.
fn needs_filter(table: &Table) -> bool {
    table.cache.filter.is_missed()
        && table.wants_filter()
        && !table.loads.filter_aside.load(Relaxed)
}
