//! Turns queued keys into queries: whatever queued during the last one goes out as the next.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::MutexGuard;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::cache::{Cache, Chore, Found, Mark, Table};
use crate::db::{Fault, Purpose};
use crate::fleet::{Claim, Shared};
use crate::guard::{Demand, Permit};
use crate::load::by_keys::{BATCH_BYTES, ByKeys, MAX_BATCH, Part};
use crate::load::fetcher::{Fetcher, Stopped};
use crate::load::flights::{Failure, Flights, Lane, Load};
use crate::model::key::Key;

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
        let mut limit = table.row_size().rows_in(BATCH_BYTES).min(MAX_BATCH);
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
        let loading = async {
            match (admission, &self.shared) {
                _ if keys.is_empty() => {}
                (Some(Ok(permit)), _) => self.query(&table, lane, load, keys, permit, mark).await,
                (Some(Err(failure)), _) => self.fail(&table, load, keys, failure),
                (None, Some(shared)) => self.ask_shared(shared, &table, load, keys).await,
                (None, None) => self.pass_on(&table, load, keys, Lane::Database),
            }
        };
        // After a panic, as in a driver, later readers would join these flights and wait for ever.
        if AssertUnwindSafe(loading).catch_unwind().await.is_err() {
            let stranded = table.flights.lock().keys_of(load);
            self.fail(&table, load, stranded, Failure::Query);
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
        Ok(self.cache.guard.admit(&table.listing.gate, table.priority(), demand_of(lane)).await?)
    }

    async fn query(
        self: &Arc<Self>,
        table: &Arc<Table>,
        lane: Lane,
        load: Load,
        keys: Vec<Key>,
        permit: Permit,
        mark: Option<Mark>,
    ) {
        let fetcher = Fetcher::new(&self.cache, table, demand_of(lane)).admitted(permit);
        let mut by_keys = ByKeys::new(fetcher, Purpose::Rows, keys);
        while let Some(part) = by_keys.next().await {
            match part {
                Part::Read { results, began } => {
                    if let Some(shared) = self.shared.as_ref().filter(|shared| shared.serves(table))
                    {
                        shared.publish(table, mark, began, &results);
                    }
                    self.cache.land(table, load, results);
                }
                Part::Unread { keys, why } => self.fail(table, load, keys, failure(why)),
            }
            // A reader takes its rows on this thread too, and may hang up on seeing their size.
            if by_keys.has_more() {
                tokio::task::yield_now().await;
                let mut flights = table.flights.lock();
                by_keys.retain(|key| flights.keep_if_wanted(key, load));
                self.dispatch(table, flights);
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
        let Claim { found, ours, theirs, room } = shared.claim(table, keys, can_load).await;
        self.cache.land(table, load, found);
        drop(room);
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

fn demand_of(lane: Lane) -> Demand {
    if lane == Lane::Doubtful { Demand::Doubtful } else { Demand::Miss }
}

fn failure(why: Stopped) -> Failure {
    match why {
        Stopped::Unsent(failure) => failure,
        Stopped::Failed(error) if matches!(error.fault, Fault::Slow | Fault::NoAnswer) => {
            Failure::Timeout
        }
        Stopped::Failed(error) if error.fault == Fault::Denied => Failure::Denied,
        Stopped::Failed(_) | Stopped::Retired | Stopped::Outgrown => Failure::Query,
    }
}

#[cfg(test)]
mod tests {
    use crate::Sidecar;
    use crate::config::Settings;
    use crate::db::Injected;
    use crate::model::clock::Clock;

    #[tokio::test]
    async fn a_loader_that_panics_strands_no_flight() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("shop.db");
        let shop = "create table goods (id integer primary key); insert into goods values (1)";
        rusqlite::Connection::open(&file).unwrap().execute_batch(shop).unwrap();
        let settings = format!(
            "listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'\ndata_dir = {:?}\n\
             database.url = 'sqlite://{}'\ntables.goods.warm = 'none'",
            folder.path(),
            file.display()
        );
        let sidecar =
            Sidecar::start(Settings::from_toml(&settings).unwrap(), Clock::new()).await.unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let url = format!("http://{}/v1/goods/1", sidecar.address());
        let pool = &sidecar.loader().cache.guard.pool;
        sidecar.ready().await;

        pool.inject(Some(Injected::Panic));
        for _ in 0..10 {
            let answer = client.get(&url).send().await.unwrap().text().await.unwrap();
            assert!(answer.contains("the query failed"), "{answer}");
        }
        pool.inject(None);
        assert_eq!(client.get(&url).send().await.unwrap().text().await.unwrap(), r#"{"id":1}"#);
    }
}
