//! Turns queued keys into loads: whatever queued during the last one goes out as the next.
//!
//! Each load runs as a task of its own, so that a caller who hangs up strands nobody.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::MutexGuard;
use tokio::time::Instant;

use super::by_keys::{ByKeys, MAX_BATCH, Part, keys_that_fit};
use super::flights::{Flights, Load};
use super::{Failure, Fetcher, Found, Lane, Loader, land};
use crate::catalog::Table;
use crate::db::Purpose;
use crate::fleet::{Claim, LEASE_POLL};
use crate::guard::{Demand, Permit, Refusal};
use crate::model::key::Key;

/// Keys wait this long for a running query before they get one of their own beside it.
const PATIENCE: Duration = Duration::from_millis(5);

/// Where a batch may go.
enum Admission {
    SharedTier,
    Database(Permit),
    Refused(Refusal),
}

/// Sends one batch of one lane. The keys that queue meanwhile get the next worker.
struct Worker {
    loader: Arc<Loader>,
    table: Arc<Table>,
    lane: Lane,
}

impl Loader {
    /// Releases the table's flights, and sees that every lane with keys in it has a worker.
    pub fn dispatch(self: &Arc<Self>, table: &Arc<Table>, mut flights: MutexGuard<'_, Flights>) {
        let needs_worker = Lane::ALL.map(|lane| flights.lanes.claim_work(lane));
        drop(flights);
        for lane in Lane::ALL.into_iter().filter(|lane| needs_worker[*lane as usize]) {
            tokio::spawn(Worker { loader: self.clone(), table: table.clone(), lane }.run());
        }
    }
}

impl Worker {
    async fn run(self) {
        let fitting = keys_that_fit(&self.table, self.table.loads.row_size());
        self.wait_turn(fitting.min(MAX_BATCH)).await;
        // Keys are taken only once they are admitted, so that those who came meanwhile go too.
        let admission = self.admit().await;
        let is_refused = matches!(admission, Admission::Refused(_));
        let (load, keys) = self.take(if is_refused { usize::MAX } else { fitting });

        // After a panic, as in a driver, later readers would join these flights and wait for ever.
        let ended = AssertUnwindSafe(self.load(load, keys, admission)).catch_unwind().await;
        if ended.is_err() {
            let stranded = self.flights().keys_of(load);
            self.fail(load, stranded, Failure::Query);
        }
        let mut flights = self.flights();
        flights.lanes.queue(self.lane).running -= 1;
        self.loader.dispatch(&self.table, flights);
        self.table.loads.ended.notify_waiters();
    }

    /// Returns at once on an idle lane.
    async fn wait_turn(&self, full_batch: usize) {
        let patience = Instant::now() + PATIENCE;
        loop {
            // This comes before the look at the lane, or a load that ended just after it would be missed.
            let ended = self.table.loads.ended.notified();
            let running = self.flights().lanes.queue(self.lane).running;
            if running == 0 {
                return;
            }
            if self.lane == Lane::LikelyAbsent || running >= self.loader.guard.table_concurrency() {
                ended.await;
                continue;
            }
            if self.flights().lanes.queue(self.lane).keys.len() >= full_batch {
                return;
            }
            let waited = tokio::time::timeout_at(patience, ended).await;
            if waited.is_err() {
                return;
            }
        }
    }

    async fn admit(&self) -> Admission {
        if self.lane == Lane::Shared {
            return Admission::SharedTier;
        }
        match self.loader.guard.admit(&self.table.gate, self.table.priority(), self.demand()).await
        {
            Ok(permit) => Admission::Database(permit),
            Err(refusal) => Admission::Refused(refusal),
        }
    }

    fn take(&self, limit: usize) -> (Load, Vec<Key>) {
        let mut flights = self.flights();
        let taken = flights.take(self.lane, limit, self.loader.clock.now());
        let queue = flights.lanes.queue(self.lane);
        queue.has_worker = false;
        queue.running += 1;
        self.loader.dispatch(&self.table, flights);
        taken
    }

    async fn load(&self, load: Load, keys: Vec<Key>, admission: Admission) {
        match admission {
            _ if keys.is_empty() => {}
            Admission::Database(permit) => self.ask_database(load, keys, permit).await,
            Admission::SharedTier => self.ask_shared_tier(load, keys).await,
            Admission::Refused(refusal) => self.fail(load, keys, refusal.into()),
        }
    }

    async fn ask_database(&self, load: Load, keys: Vec<Key>, permit: Permit) {
        let fetcher = Fetcher::new(&self.loader, &self.table, self.demand()).admitted(permit);
        let mut by_keys = ByKeys::new(fetcher, Purpose::Rows, keys);
        while let Some(part) = by_keys.next().await {
            match part {
                Part::Read { results, .. } => land::answer(&self.table, load, results),
                Part::Unread { keys, why } => self.fail(load, keys, why.into()),
            }
            if by_keys.has_more() {
                // A reader may hang up on seeing the size of these rows, so it gets a turn first.
                tokio::task::yield_now().await;
                let mut flights = self.flights();
                by_keys.retain(|key| flights.keep_if_wanted(key, load));
                self.loader.dispatch(&self.table, flights);
            }
        }
    }

    async fn ask_shared_tier(&self, load: Load, keys: Vec<Key>) {
        let Worker { loader, table, .. } = self;
        let Some(shared) = &loader.shared else {
            return pass_on(loader, table, load, keys, Lane::Database);
        };
        // A lease that can't be used would only hold the others up.
        let can_load = loader.check(table, Demand::Miss).is_ok();
        let Claim { found, ours, theirs, room } = shared.claim(table, keys, can_load).await;
        land::answer(table, load, found);
        drop(room);
        pass_on(loader, table, load, ours, Lane::Database);
        if !theirs.is_empty() {
            let loader = loader.clone();
            let table = table.clone();
            tokio::spawn(async move {
                tokio::time::sleep(LEASE_POLL).await;
                pass_on(&loader, &table, load, theirs, Lane::Shared);
            });
        }
    }

    fn fail(&self, load: Load, keys: Vec<Key>, failure: Failure) {
        let failed = keys.into_iter().map(|key| (key, Found::Failed(failure.clone())));
        land::answer(&self.table, load, failed);
    }

    fn demand(&self) -> Demand {
        if self.lane == Lane::LikelyAbsent { Demand::LikelyAbsent } else { Demand::Miss }
    }

    fn flights(&self) -> MutexGuard<'_, Flights> {
        self.table.loads.flights.lock()
    }
}

fn pass_on(loader: &Arc<Loader>, table: &Arc<Table>, load: Load, keys: Vec<Key>, lane: Lane) {
    let mut flights = table.loads.flights.lock();
    for key in keys {
        flights.pass_on(key, load, lane);
    }
    loader.dispatch(table, flights);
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
        let pool = &sidecar.parts().pool;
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
