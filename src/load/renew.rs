//! Keeps the rows in use warm across a commit that could have changed any row.
//!
//! The round that saw the commit reads them again, and only then swaps them for the table's entries
//! and confirms. Until the swap, plain reads hit the old entries as they would just before a poll,
//! and strict reads and 404s wait for the round. It suits only a database that is cheap to read.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::by_keys::{BATCH_BYTES, ByKeys, MAX_BATCH, Part};
use super::{Fetcher, Found, Loader};
use crate::cache::Offer;
use crate::catalog::Table;
use crate::config::Engine;
use crate::db::{Coverage, Purpose};
use crate::guard::Demand;
use crate::model::key::Key;

/// The part of all time that renewals may take.
const SHARE: f64 = 0.25;
/// As they overdraw their share by up to this many seconds they shrink, and then they pause.
const MOST_DEBT: f64 = 0.25;
/// One renewal aims at its share of this many poll intervals at most, and is given up after them.
const INTERVALS: u32 = 2;
/// For one table. Fewer would cost as much.
const LEAST_ROWS: usize = 64;
const MOST_ROWS: usize = 8 * MAX_BATCH;

pub struct Renewer {
    loader: Arc<Loader>,
    pace: Arc<Mutex<Pace>>,
    /// A read that was given up runs on, and none starts beside it.
    reading: Arc<Semaphore>,
}

/// Called when a row has to be loaded for its readers.
pub(super) fn note_miss(table: &Table, key: &Key) {
    let is_sqlite = || table.plan().is_some_and(|plan| plan.engine == Engine::Sqlite);
    if table.shape.coverage == Coverage::Table && is_sqlite() {
        table.loads.in_use.lock().note_miss(key);
    }
}

impl Renewer {
    pub fn new(loader: Arc<Loader>) -> Renewer {
        let pace = Arc::new(Mutex::new(Pace::new(Instant::now())));
        Renewer { loader, pace, reading: Arc::new(Semaphore::new(1)) }
    }

    /// Gives those of `tables` whose entries it has replaced. The caller must flush the others.
    pub async fn renew(&self, mut tables: Vec<Arc<Table>>) -> Vec<Arc<Table>> {
        tables.retain(|table| self.is_worth_renewing(table));
        if tables.is_empty() {
            return tables;
        }
        let patience = self.loader.settings.now().feed.poll_interval * INTERVALS;
        let now = Instant::now();
        let Some(rows) = self.pace.lock().allow(now, patience) else { return Vec::new() };
        let rows = (rows / tables.len()).clamp(LEAST_ROWS, MOST_ROWS);
        // If time runs out, it is not always on the same tables.
        fastrand::shuffle(&mut tables);
        let mut renewed = Vec::new();
        for table in tables {
            if self.renew_table(&table, rows, now + patience).await.is_none() {
                break;
            }
            renewed.push(table);
        }
        renewed
    }

    /// Readers come first: a database in trouble gets no extra work.
    fn is_worth_renewing(&self, table: &Table) -> bool {
        !table.loads.in_use.lock().is_empty()
            && !table.cache.is_suspended()
            && !self.loader.is_sick(table)
            && self.loader.check(table, Demand::Background).is_ok()
    }

    /// `None` if there was no time.
    async fn renew_table(&self, table: &Arc<Table>, rows: usize, deadline: Instant) -> Option<()> {
        let started = Some(Instant::now()).filter(|now| *now < deadline)?;
        let turn = self.reading.clone().try_acquire_owned().ok()?;
        let began = self.loader.clock.now();
        let rows = rows.min(table.loads.row_size().rows_in(BATCH_BYTES));
        let keys =
            table.loads.in_use.lock().rank(rows, began, |key| table.cache.was_read(key, began));
        let mut bill = Bill { pace: self.pace.clone(), started, rows: keys.len() };

        // A task of its own, so that a slow query keeps its place in the guard until it has ended.
        let reading = tokio::spawn({
            let (loader, table) = (self.loader.clone(), table.clone());
            async move {
                let results = read(&loader, &table, keys, deadline).await;
                drop(turn);
                bill.rows = results.len();
                (results, bill)
            }
        });
        let (results, _bill) = tokio::time::timeout_at(deadline, reading).await.ok()?.ok()?;

        let flights = table.loads.flights.lock();
        let offers = results.iter().filter_map(|(key, found)| match found {
            // A flight under way may have read another version, and its readers get that one.
            Found::Row { own, row, life, as_of, .. } if !flights.has(key) => {
                if let Some(own) = own {
                    table.loads.in_use.lock().note_own_key(key, own);
                }
                let own = own.as_ref().unwrap_or(key);
                Some((key, Offer { key: own, row, life: *life, as_of: *as_of }))
            }
            _ => None,
        });
        table.cache.lock().renew(offers, began);
        Some(())
    }
}

/// Stops at the first failure, or where one more query would not end in time.
async fn read(
    loader: &Loader,
    table: &Arc<Table>,
    keys: Vec<Key>,
    deadline: Instant,
) -> Vec<(Key, Found)> {
    let mut found = Vec::with_capacity(keys.len());
    let mut bytes = 0;
    for batch in keys.chunks(MAX_BATCH) {
        // As a miss, because background work waits for a lull, and for an outage to end.
        let fetcher = Fetcher::new(loader, table, Demand::Miss);
        let mut by_keys = ByKeys::new(fetcher, Purpose::Rows, batch.to_vec());
        while by_keys.has_more() {
            let sent = Instant::now();
            let Some(Part::Read { results, .. }) = by_keys.next().await else { return found };
            for (_, result) in &results {
                bytes += if let Found::Row { row, .. } = result { row.len() } else { 0 };
            }
            found.extend(results);
            if bytes >= BATCH_BYTES || Instant::now() + 2 * sent.elapsed() >= deadline {
                return found;
            }
        }
    }
    found
}

/// Charges a renewal's time when it ends, however it does.
struct Bill {
    pace: Arc<Mutex<Pace>>,
    started: Instant,
    rows: usize,
}

impl Drop for Bill {
    fn drop(&mut self) {
        self.pace.lock().charge(self.started.elapsed(), self.rows);
    }
}

/// Turns the share of time into a number of rows. Its figures are in seconds.
struct Pace {
    last: Instant,
    debt: f64,
    row_cost: f64,
}

impl Pace {
    fn new(now: Instant) -> Pace {
        Pace { last: now, debt: 0.0, row_cost: 10e-6 }
    }

    /// How many rows to read now. `None` during a pause.
    fn allow(&mut self, now: Instant, longest: Duration) -> Option<usize> {
        let since = now - std::mem::replace(&mut self.last, now);
        self.debt = (self.debt - SHARE * since.as_secs_f64()).max(0.0);
        let time = SHARE * since.min(longest).as_secs_f64() * (1.0 - self.debt / MOST_DEBT);
        (self.debt < MOST_DEBT).then_some((time / self.row_cost) as usize)
    }

    fn charge(&mut self, took: Duration, rows: usize) {
        self.debt += took.as_secs_f64();
        // One wait for a writer's lock says little of the next read.
        let cost = (took.as_secs_f64() / rows.max(1) as f64).min(2.0 * self.row_cost);
        self.row_cost += (cost - self.row_cost) / 4.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Over a minute of rounds: the part of the time that was spent, and the last number of rows.
    fn simulate(interval: Duration, cost: impl Fn(usize) -> Duration) -> (f64, usize) {
        let start = Instant::now();
        let (mut pace, mut now, mut spent, mut rows) = (Pace::new(start), start, Duration::ZERO, 0);
        while now < start + Duration::from_secs(60) {
            let mut took = Duration::ZERO;
            if let Some(allowed) = pace.allow(now, Duration::from_millis(30)) {
                rows = allowed.clamp(LEAST_ROWS, MOST_ROWS);
                took = cost(rows);
                pace.charge(took, rows);
            }
            spent += took;
            now += interval.max(took);
        }
        (spent.div_duration_f64(now - start), rows)
    }

    #[test]
    fn renewals_keep_to_their_share_and_use_it() {
        let cheap = |rows| Duration::from_micros(200 + 2 * rows as u64);
        let (share, rows) = simulate(Duration::from_millis(15), cheap);
        assert!(share <= 0.26 && (1500..2000).contains(&rows), "{share} {rows}");
        // Strict reads ask for a round each millisecond, and a view may take long over any key.
        assert!(simulate(Duration::from_millis(1), cheap).0 <= 0.26);
        assert!(simulate(Duration::from_millis(15), |_| Duration::from_millis(200)).0 <= 0.26);
    }
}
