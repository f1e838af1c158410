//! `GET /admin/history`: the last ten minutes of the counters that the console charts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use parking_lot::Mutex;
use serde::Serialize;
use strum::IntoEnumIterator;
use utoipa::ToSchema;

use super::state::{Admin, AdminState};
use crate::model::outcome::Outcome;
use crate::model::stats::Histogram;

const EVERY: Duration = Duration::from_secs(1);
/// Ten minutes' worth. Tables are summed, so this is about 300 KB however many there are.
const KEPT: usize = 601;

#[derive(Serialize, ToSchema)]
pub struct History {
    /// Now, to tell each reading's age by.
    uptime_seconds: f64,
    /// The names of each reading's `reads`, in order.
    outcomes: Vec<&'static str>,
    /// The latency buckets' upper bounds, in seconds. Counts have one more, for all that took longer.
    bounds: Vec<f64>,
    /// One a second, oldest first.
    readings: Vec<Reading>,
}

/// Counts are totals since the start, as in the status.
#[derive(Clone, Default, Serialize, ToSchema)]
struct Reading {
    uptime_seconds: f64,
    /// Keys answered, by outcome, over all tables.
    reads: Vec<u64>,
    /// Reads, by latency bucket.
    read_latency: Vec<u64>,
    queries: u64,
    failures: u64,
    /// Queries, by latency bucket.
    query_latency: Vec<u64>,
    /// Queries a second allowed at the time.
    budget: f64,
}

impl Reading {
    fn of(admin: &Admin) -> Reading {
        let listings = admin.catalog.listings();
        let reads = |outcome| listings.iter().map(|listing| listing.stats.reads(outcome)).sum();
        let counters = &admin.guard.counters;
        Reading {
            uptime_seconds: uptime_seconds(admin),
            reads: Outcome::iter().map(reads).collect(),
            read_latency: admin.reader.latency.counts(),
            queries: counters.queries.load(Relaxed),
            failures: counters.failures.load(Relaxed),
            query_latency: counters.latency.counts(),
            budget: admin.guard.budget(),
        }
    }
}

fn uptime_seconds(admin: &Admin) -> f64 {
    admin.clock.now().since(admin.catalog.started()).as_secs_f64()
}

/// The latest readings, oldest first.
#[derive(Default)]
pub struct Readings(Mutex<VecDeque<Reading>>);

impl Readings {
    fn push(&self, reading: Reading) {
        let mut readings = self.0.lock();
        if readings.len() == KEPT {
            readings.pop_front();
        }
        readings.push_back(reading);
    }
}

/// Runs for ever.
pub async fn record_history(admin: Arc<Admin>) {
    loop {
        admin.history.push(Reading::of(&admin));
        tokio::time::sleep(EVERY).await;
    }
}

/// The counters of reads and queries over the last ten minutes. A restart forgets them.
#[utoipa::path(get, path = "/admin/history", tag = "admin", operation_id = "history",
    responses((status = 200, description = "A reading for each second.", body = History)))]
pub async fn show(State(admin): AdminState) -> Json<History> {
    let readings = admin.history.0.lock().iter().cloned().collect();
    Json(History {
        uptime_seconds: uptime_seconds(&admin),
        outcomes: Outcome::iter().map(Into::into).collect(),
        bounds: Histogram::bounds(),
        readings,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_ten_minutes_are_kept() {
        let readings = Readings::default();
        (0..=1000).for_each(|queries| readings.push(Reading { queries, ..Reading::default() }));
        assert!(readings.0.lock().iter().map(|reading| reading.queries).eq(400..=1000));
    }
}
