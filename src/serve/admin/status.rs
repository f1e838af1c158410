//! The sidecar's state at one moment. `/admin/status`, the metrics and the console all show this.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;
use utoipa::ToSchema;

use super::state::Admin;
use crate::cache::{Barrier, WatchStats};
use crate::catalog::{Listing, Table};
use crate::config::Mode;
use crate::db::Coverage;
use crate::guard::{Level, Switch};
use crate::load::warm::JobReport;
use crate::model::flush::FlushCause;
use crate::model::outcome::Outcome;
use crate::model::stats::{Histogram, MissCause};
use crate::read::Moment;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    pub ready: bool,
    pub uptime_seconds: f64,
    pub level: Level,
    /// Why the level is what it is.
    pub reason: String,
    /// What is wrong besides the database's health, such as a table that can't be served.
    #[serde(default)]
    pub troubles: Vec<String>,
    pub level_changes: u64,
    /// The switch's position for all tables.
    pub mode: Mode,
    pub switch: Switch,
    pub database: DatabaseStatus,
    pub memory: MemoryStatus,
    /// What recent reads would have hit with half, the same, twice and four times the memory. It is
    /// null while there are too few.
    #[serde(default)]
    pub forecast: Option<Vec<Prospect>>,
    /// The time from a read's arrival to its answer, within the sidecar.
    pub latency: Latency,
    pub shared: Option<SharedStatus>,
    pub tables: BTreeMap<String, TableStatus>,
    /// Answers with links, by how they came to be one moment: `confirmed`, `transaction` or `mixed`.
    #[serde(default)]
    pub documents: BTreeMap<String, u64>,
    /// The answers that Redis clients keep in their own caches.
    #[serde(default)]
    pub tracking: TrackingStatus,
    pub warmups: Vec<JobReport>,
    #[serde(default)]
    pub clients: BTreeMap<String, ClientStatus>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Prospect {
    pub memory_bytes: usize,
    pub hit_ratio: f64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ClientStatus {
    /// HTTP requests and Redis commands.
    pub requests: u64,
    /// Reads of names that it may not read.
    pub forbidden: u64,
    /// Queries that it has waited for, some of them together with other clients.
    pub queries: u64,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct TrackingStatus {
    /// A key counts once for each connection that is to be told about it.
    pub keys: usize,
    /// Out of `max_memory`.
    pub bytes: usize,
    pub invalidations: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DatabaseStatus {
    /// With no password.
    pub url: String,
    pub breaker: BreakerState,
    pub queries: u64,
    pub failures: u64,
    /// Queries a second allowed now, after the level, the switch and the fleet have had their say.
    pub budget: f64,
    pub running: usize,
    pub concurrency_limit: usize,
    pub latency: Latency,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BreakerState {
    Closed,
    Open,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Latency {
    pub sum_seconds: f64,
    /// Upper bounds in seconds. `counts` has one more, for all that took longer.
    pub bounds: Vec<f64>,
    pub counts: Vec<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct MemoryStatus {
    pub policy: String,
    /// Rows and filters, with their overhead.
    pub used_bytes: usize,
    pub max_bytes: usize,
    /// Set aside for connections, requests, answers and loads, out of `max_in_flight`.
    pub in_flight_bytes: usize,
    pub entries: usize,
    pub evictions: u64,
    pub expirations: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SharedStatus {
    pub connected: bool,
    pub members: usize,
    /// How it learns of the database's changes: as the `leader`, as a `listener` to the leader, `alone`,
    /// or not at all while it is `cut off`.
    pub feed_role: String,
    pub failures: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TableStatus {
    /// Why it can't be served, if it can't.
    pub problem: Option<String>,
    pub key: Vec<String>,
    pub mode: Mode,
    pub breaker: BreakerState,
    pub entries: usize,
    pub bytes: usize,
    /// Requests that are waiting for a load.
    pub waiting: u64,
    pub queries: u64,
    pub rows_loaded: u64,
    /// Keys answered, by outcome.
    pub reads: BTreeMap<String, u64>,
    /// Keys that were loaded for readers, by why they were missing. With many keys these are estimates.
    #[serde(default)]
    pub miss_causes: BTreeMap<String, u64>,
    pub feed: FeedStatus,
    pub filter: FilterStatus,
    pub audit: AuditStatus,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FeedStatus {
    pub coverage: Coverage,
    pub state: FeedState,
    /// The age of the last moment up to which every change has been applied.
    pub lag_ms: Option<u64>,
    /// Nobody has read for a while, so it polls seldom. The next read waits for one poll.
    pub dozing: bool,
    pub changes: u64,
    /// Times that all the table's entries were dropped.
    pub flushes: u64,
    /// The same by cause. A cause that has not occurred is left out.
    #[serde(default)]
    pub flush_causes: BTreeMap<String, u64>,
    /// How to get changes followed by key, where they aren't.
    pub advice: Option<String>,
    /// Something about the feed that needs mending, whatever its coverage.
    pub warning: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FeedState {
    Live,
    Silent,
    Off,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FilterStatus {
    pub state: FilterState,
    pub keys: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FilterState {
    Ready,
    Building,
    /// It wouldn't fit, or can't be kept right for this table.
    Aside,
    Off,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AuditStatus {
    pub checked: u64,
    pub mismatches: u64,
}

fn count(counter: &AtomicU64) -> u64 {
    counter.load(Relaxed)
}

fn breaker(open: bool) -> BreakerState {
    if open { BreakerState::Open } else { BreakerState::Closed }
}

impl From<&Histogram> for Latency {
    fn from(histogram: &Histogram) -> Latency {
        Latency {
            sum_seconds: histogram.sum_seconds(),
            bounds: Histogram::bounds(),
            counts: histogram.counts(),
        }
    }
}

impl Status {
    pub fn of(admin: &Admin) -> Status {
        let guard = &admin.guard;
        let store = admin.catalog.memory();
        let settings = admin.settings.get();
        let (level, reason) = guard.level_and_reason();
        let switch = guard.switch();
        let (running, concurrency_limit) = guard.concurrency();
        let WatchStats { watches: keys, bytes, invalidations } = admin.catalog.watches().stats();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            ready: admin.ready.load(Relaxed),
            uptime_seconds: admin.clock.now().since(admin.catalog.started()).as_secs_f64(),
            level,
            reason,
            troubles: guard.troubles(),
            clients: admin
                .reader
                .clients
                .current()
                .iter()
                .map(|client| {
                    let status = ClientStatus {
                        requests: count(&client.stats.requests),
                        forbidden: count(&client.stats.forbidden),
                        queries: count(&client.allowance.queries),
                    };
                    (client.settings.name.clone(), status)
                })
                .collect(),
            level_changes: count(&guard.counters.level_changes),
            mode: switch.all.mode,
            switch,
            database: DatabaseStatus {
                url: settings.database.url.to_string(),
                breaker: breaker(guard.breaker_is_open()),
                queries: count(&guard.counters.queries),
                failures: count(&guard.counters.failures),
                budget: guard.budget(),
                running,
                concurrency_limit,
                latency: (&guard.counters.latency).into(),
            },
            forecast: admin.catalog.forecast().map(|all| {
                all.into_iter()
                    .map(|(memory_bytes, hit_ratio)| Prospect { memory_bytes, hit_ratio })
                    .collect()
            }),
            memory: MemoryStatus {
                policy: settings.cache.policy.to_string(),
                used_bytes: store.used_bytes,
                max_bytes: store.max_bytes,
                in_flight_bytes: admin.in_flight.used(),
                entries: store.entries,
                evictions: store.evictions,
                expirations: store.expirations,
            },
            latency: (&admin.reader.latency).into(),
            documents: Moment::iter()
                .map(|moment| (<&str>::from(moment).into(), admin.reader.documents.count(moment)))
                .collect(),
            shared: admin.fleet.as_ref().zip(admin.relay.as_ref()).map(|(fleet, relay)| {
                SharedStatus {
                    feed_role: <&str>::from(relay.last_role()).into(),
                    connected: fleet.tier.is_connected(),
                    members: fleet.members.load(Relaxed),
                    failures: count(&fleet.tier.failures),
                }
            }),
            tables: admin
                .catalog
                .listings()
                .iter()
                .map(|listing| (listing.name.to_string(), table(admin, listing)))
                .collect(),
            tracking: TrackingStatus { keys, bytes, invalidations },
            warmups: admin.warmups.reports(),
        }
    }
}

fn table(admin: &Admin, listing: &Listing) -> TableStatus {
    let (stats, gate) = (&listing.stats, &listing.gate);
    let table = listing.table.as_deref().ok();
    let usage = table.map(|table| table.cache.usage()).unwrap_or_default();
    let coverage = table.map_or(Coverage::None, |table| table.shape.coverage);
    let confirmed = admin.barrier.confirmed();
    let now = admin.clock.now();
    let is_in_doubt = |table: &Table| table.cache.is_unproven() || table.cache.is_suspended();
    let state = match coverage {
        Coverage::None => FeedState::Off,
        _ if Barrier::is_silent(confirmed, now) || table.is_some_and(is_in_doubt) => {
            FeedState::Silent
        }
        _ => FeedState::Live,
    };
    let plan = table.and_then(|table| table.plan());
    let flush_causes: BTreeMap<_, _> = FlushCause::iter()
        .map(|cause| (<&str>::from(cause).into(), stats.flushes(cause)))
        .filter(|(_, count)| *count > 0)
        .collect();
    TableStatus {
        problem: listing.table.as_ref().err().map(ToString::to_string),
        key: table.map(|table| table.shape.key_columns.clone()).unwrap_or_default(),
        mode: gate.mode(),
        breaker: breaker(gate.breaker_is_open()),
        entries: usage.entries,
        bytes: usage.bytes,
        waiting: count(&stats.waiting),
        queries: count(&stats.queries),
        rows_loaded: count(&stats.rows_loaded),
        reads: Outcome::iter()
            .map(|outcome| (<&str>::from(outcome).into(), stats.reads(outcome)))
            .collect(),
        miss_causes: MissCause::iter()
            .map(|cause| (<&str>::from(cause).into(), stats.misses(cause)))
            .collect(),
        feed: FeedStatus {
            coverage,
            state,
            lag_ms: (state != FeedState::Off).then(|| {
                now.since(if confirmed.0 == 0 { admin.catalog.started() } else { confirmed })
                    .as_millis() as u64
            }),
            dozing: state != FeedState::Off && admin.barrier.is_dozing(),
            changes: count(&stats.changes),
            flushes: flush_causes.values().sum(),
            flush_causes,
            warning: plan.as_ref().and_then(|plan| plan.following.warning.clone()),
            advice: plan
                .filter(|_| coverage != Coverage::Keys)
                .map(|plan| plan.following.advice.clone()),
        },
        filter: table.map_or(FilterStatus { state: FilterState::Off, keys: 0, bytes: 0 }, filter),
        audit: AuditStatus { checked: count(&stats.audited), mismatches: count(&stats.mismatches) },
    }
}

fn filter(table: &Table) -> FilterStatus {
    let built = table.cache.filter.state();
    let state = match built {
        _ if table.settings().filter == crate::config::FilterMode::Off => FilterState::Off,
        Some(_) => FilterState::Ready,
        None if table.shape.unfilterable().is_some() || table.loads.filter_aside.load(Relaxed) => {
            FilterState::Aside
        }
        None => FilterState::Building,
    };
    FilterStatus {
        state,
        keys: built.map_or(0, |built| built.keys),
        bytes: table.cache.filter.bytes(),
    }
}
