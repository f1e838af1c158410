//! Turns queued keys into queries: whatever queued during the last one goes out as the next.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::cache::{Cache, Chore, Found, Mark, Table};
use crate::db::{DbError, Fault, Plan, Purpose, Query, Unreadable};
use crate::fetch::{fetch, sort_out};
use crate::flight::{Failure, Flights, Lane, Load};
use crate::guard::{Demand, Permit};
use crate::key::{Key, KeyKind};
use crate::shared::{Claim, Shared};

pub const MAX_BATCH: usize = 1000;
const BATCH_BYTES: usize = 8 << 20;
/// Keys wait this long for a running query before they get one of their own beside it.
const PATIENCE: Duration = Duration::from_millis(5);
/// Refreshes gather for this long, so that they cost a table at most 100 queries a second.
const REFRESH_PACE: Duration = Duration::from_millis(10);

/// Runs loads as tasks of its own, so that a caller who hangs up strands nobody.
pub struct Loader {
    pub cache: Arc<Cache>,
    pub shared: Option<Arc<Shared>>,
}

impl Loader {
    /// Where a key goes first when any source will do.
    pub fn first_lane(&self, table: &Table) -> Lane {
        let shared = self.shared.as_ref().is_some_and(|shared| shared.serves(table));
        if shared { Lane::Shared } else { Lane::Database }
    }

    /// Releases the table's lock, and sees that every lane with keys in it has a worker.
    pub fn dispatch(self: &Arc<Self>, table: &Arc<Table>, mut flights: MutexGuard<'_, Flights>) {
        let idle = Lane::ALL.map(|lane| {
            let queue = flights.queue(lane);
            (!queue.is_empty() && !std::mem::replace(&mut queue.has_worker, true)).then_some(lane)
        });
        drop(flights);
        for lane in idle.into_iter().flatten() {
            tokio::spawn(self.clone().work(table.clone(), lane));
        }
    }

    /// Reloads keys that are in use and have changed or are about to expire.
    pub async fn refresh(self: Arc<Self>, mut queue: mpsc::Receiver<Chore>) {
        let mut chores = Vec::new();
        while queue.recv_many(&mut chores, 4 * MAX_BATCH).await > 0 {
            for run in chores.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
                let table = &run[0].0;
                let lane = self.first_lane(table);
                let mut flights = table.flights.lock();
                // Readers come first: a backlog, or a database in trouble, gets no extra work.
                let wanted = self
                    .cache
                    .guard
                    .check(&table.listing.gate, table.priority(), Demand::Miss)
                    .is_ok();
                if wanted && flights.queue(Lane::Database).len() < 4 * MAX_BATCH {
                    for (_, key) in run {
                        _ = flights.join(key, None, lane, |began| {
                            !self.cache.may_have_changed(table, key, began)
                        });
                    }
                }
                self.dispatch(table, flights);
            }
            chores.clear();
            tokio::time::sleep(REFRESH_PACE).await;
        }
    }

    /// Sends one batch. The keys that queue meanwhile get the next worker.
    async fn work(self: Arc<Self>, table: Arc<Table>, lane: Lane) {
        let mut limit = table.rows_in(BATCH_BYTES).min(MAX_BATCH);
        self.wait_turn(&table, lane, limit).await;
        let admission = match lane {
            Lane::Shared => None,
            _ => Some(self.admit(&table, lane).await),
        };
        if matches!(admission, Some(Err(_))) {
            limit = usize::MAX;
        }
        // Read before the load begins, so that the rows are at least as new as the mark says.
        let mark = self.shared.as_ref().and_then(|_| self.cache.trail.mark());
        let (load, keys) = {
            let mut flights = table.flights.lock();
            let taken = flights.take(lane, limit, self.cache.clock.now());
            let queue = flights.queue(lane);
            (queue.has_worker, queue.running) = (false, queue.running + 1);
            self.dispatch(&table, flights);
            taken
        };
        match (admission, &self.shared) {
            _ if keys.is_empty() => {}
            (Some(Ok(permit)), _) => self.query(&table, lane, load, keys, permit, mark).await,
            (Some(Err(failure)), _) => self.fail(&table, load, keys, failure),
            (None, Some(shared)) => self.ask_shared(shared, &table, load, keys).await,
            (None, None) => self.pass_on(&table, load, keys, Lane::Database),
        }
        let mut flights = table.flights.lock();
        flights.queue(lane).running -= 1;
        self.dispatch(&table, flights);
        table.load_ended.notify_waiters();
    }

    /// Returns at once on an idle lane.
    async fn wait_turn(&self, table: &Table, lane: Lane, full_batch: usize) {
        let patience = Instant::now() + PATIENCE;
        loop {
            let ended = table.load_ended.notified();
            let (running, queued) = {
                let mut flights = table.flights.lock();
                (flights.queue(lane).running, flights.queue(lane).len())
            };
            if running == 0 {
                return;
            }
            if lane == Lane::Doubtful || running >= self.cache.guard.table_concurrency() {
                ended.await;
            } else if queued >= full_batch
                || tokio::time::timeout_at(patience, ended).await.is_err()
            {
                return;
            }
        }
    }

    async fn admit(&self, table: &Table, lane: Lane) -> Result<Permit, Failure> {
        let demand = if lane == Lane::Doubtful { Demand::Doubtful } else { Demand::Miss };
        Ok(self.cache.guard.admit(&table.listing.gate, table.priority(), demand).await?)
    }

    /// A key or a row that breaks the query is found by halving, and fails alone.
    async fn query(
        &self,
        table: &Arc<Table>,
        lane: Lane,
        load: Load,
        keys: Vec<Key>,
        permit: Permit,
        mark: Option<Mark>,
    ) {
        let Some(plan) = table.plan.load_full() else {
            return self.fail(table, load, keys, Failure::Undescribed);
        };
        let deadline = Instant::now() + self.cache.guard.timeout();
        let (mut parts, mut permit) = (vec![keys], Some(permit));
        while let Some(mut keys) = parts.pop() {
            let permit = match permit.take() {
                Some(permit) => Ok(permit),
                None => tokio::time::timeout_at(deadline, self.admit(table, lane))
                    .await
                    .unwrap_or(Err(Failure::Timeout)),
            };
            let result = match permit {
                Ok(permit) => {
                    fetch(&self.cache, table, permit, &Query::by_keys(&plan, Purpose::Rows, &keys))
                        .await
                }
                Err(failure) => {
                    self.fail(table, load, keys, failure);
                    continue;
                }
            };
            match result {
                Ok(fetched) => {
                    let found = sort_out(table, keys, &fetched, load.began);
                    if let Some(shared) = self.shared.as_ref().filter(|shared| shared.serves(table))
                    {
                        shared.publish(table, mark, &found);
                    }
                    self.cache.land(table, load, found);
                }
                Err(error)
                    if matches!(error.fault, Fault::Input | Fault::Data) && keys.len() > 1 =>
                {
                    parts.push(keys.split_off(keys.len() / 2));
                    parts.push(keys);
                }
                Err(error) => self.fail(table, load, keys, failure(&plan, &error)),
            }
        }
    }

    async fn ask_shared(
        self: &Arc<Self>,
        shared: &Shared,
        table: &Arc<Table>,
        load: Load,
        keys: Vec<Key>,
    ) {
        // A lease that can't be used would only hold the others up.
        let can_load =
            self.cache.guard.check(&table.listing.gate, table.priority(), Demand::Miss).is_ok();
        let Claim { found, ours, theirs } = shared.claim(table, keys, can_load).await;
        self.cache.land(table, load, found);
        self.pass_on(table, load, ours, Lane::Database);
        if !theirs.is_empty() {
            let (loader, table) = (self.clone(), table.clone());
            tokio::spawn(async move {
                tokio::time::sleep(Shared::LEASE_POLL).await;
                loader.pass_on(&table, load, theirs, Lane::Shared);
            });
        }
    }

    fn pass_on(self: &Arc<Self>, table: &Arc<Table>, load: Load, keys: Vec<Key>, lane: Lane) {
        let mut flights = table.flights.lock();
        keys.into_iter().for_each(|key| flights.pass_on(key, load, lane));
        self.dispatch(table, flights);
    }

    fn fail(&self, table: &Arc<Table>, load: Load, keys: Vec<Key>, failure: Failure) {
        self.cache.land(
            table,
            load,
            keys.into_iter().map(|key| (key, Found::Failed(failure.clone()))),
        );
    }
}

fn failure(plan: &Plan, error: &DbError) -> Failure {
    // The sidecar checks these kinds in full, so with them the fault lies in a row.
    let checked = |kind: &KeyKind| matches!(kind, KeyKind::Integer { .. } | KeyKind::Uuid);
    match error.fault {
        Fault::Input if !plan.shape.key.0.iter().all(checked) => Failure::BadKey,
        Fault::Input | Fault::Data => Unreadable::Value.into(),
        Fault::Slow | Fault::NoAnswer => Failure::Timeout,
        Fault::Denied => Failure::Denied,
        _ => Failure::Query,
    }
}
