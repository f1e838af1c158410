//! The one door to users' tables: a budget, a concurrency limit, a deadline, breakers and the switch.

mod allowance;
mod breaker;
mod gate;
mod health;
mod rate;
mod slots;
mod supervise;
mod switch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::allowance::Allowance;
pub use self::breaker::Breaker;
pub use self::gate::Gate;
use self::health::{Health, Sample};
pub use self::health::{Level, Verdict};
pub use self::rate::Rate;
use self::slots::{Slot, Slots};
pub use self::supervise::LevelChange;
pub use self::switch::{Setting, Switch};
use crate::config::{Mode, Priority, Settings};
use crate::db::{DbError, Fault};
use crate::model::stats::{Counted, Histogram};
use crate::util::Live;

/// The part of the budget for keys that are most likely absent.
const LIKELY_ABSENT_SHARE: f64 = 0.1;
/// Background work waits this long for a lull, then queues too: a flood of absent keys must not
/// keep out the scan that would end it.
const BACKGROUND_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    Miss,
    /// Keys that a filter with no feed behind it rejects.
    LikelyAbsent,
    /// Warm-up and audits.
    Background,
    /// Background work that goes on under `limited`, since a filter saves queries.
    Scan,
    /// A scan that goes on at any level, since absent keys are flooding a table that has no filter.
    UrgentScan,
    /// Loading a dropped table's keys again. It saves queries, so it waits for no lull in the misses.
    Rewarm,
}

impl Demand {
    pub fn is_background(self) -> bool {
        !matches!(self, Demand::Miss | Demand::LikelyAbsent)
    }
}

/// Why the database is not asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the degrade switch is on {0}")]
    Switch(Mode),
    #[error("the database is not answering")]
    DatabaseDown,
    #[error("the database refuses the sidecar's login")]
    LoginRefused,
    #[error("queries on this table are failing")]
    TableDown,
    #[error("the database is unwell, and is kept for reads of core tables")]
    Degraded,
}

#[derive(Default)]
pub struct Counters {
    /// Reads of users' tables, and probes.
    pub queries: AtomicU64,
    pub failures: AtomicU64,
    pub level_changes: AtomicU64,
    pub latency: Histogram,
}

pub struct Guard {
    pub counters: Counters,
    /// Warm-up and scans pay here for each row that they ask for.
    pub rows: Rate,
    settings: Live<Settings>,
    budget: Rate,
    likely_absent: Rate,
    slots: Arc<Slots>,
    /// First come, first served, with at most one waiter a table and demand: no table can starve another.
    turnstile: tokio::sync::Mutex<()>,
    misses_waiting: AtomicU64,
    background: Arc<Semaphore>,
    breaker: Breaker,
    /// Whether the last failure that counted against that breaker was a login's.
    is_login_refused: AtomicBool,
    health: Mutex<Health>,
    control: Mutex<supervise::Control>,
    moving: tokio::sync::Mutex<()>,
    /// The database's own level, which the switch doesn't touch.
    level: AtomicU8,
    suspicion: tokio::sync::Notify,
    changes: tokio::sync::broadcast::Sender<LevelChange>,
}

/// The right to send one query, now.
pub struct Permit {
    _slot: Slot,
    _background: Option<OwnedSemaphorePermit>,
    demand: Demand,
}

impl Guard {
    pub fn new(settings: Live<Settings>, switch: Switch) -> Guard {
        let database = settings.get().database.clone();
        let budget = f64::from(database.max_queries_per_second);
        let guard = Guard {
            counters: Counters::default(),
            rows: Rate::new(database.max_rows_per_second.into()),
            budget: Rate::new(budget),
            likely_absent: Rate::new(budget * LIKELY_ABSENT_SHARE),
            slots: Slots::new(database.max_connections),
            turnstile: tokio::sync::Mutex::new(()),
            misses_waiting: AtomicU64::new(0),
            background: Arc::new(Semaphore::new(database.max_connections.div_ceil(4))),
            breaker: Breaker::default(),
            is_login_refused: AtomicBool::new(false),
            health: Mutex::default(),
            control: Mutex::new(supervise::Control::new(switch)),
            moving: tokio::sync::Mutex::new(()),
            level: AtomicU8::default(),
            suspicion: tokio::sync::Notify::new(),
            changes: tokio::sync::broadcast::Sender::new(64),
            settings,
        };
        guard.review();
        guard
    }

    /// Takes on the limits of settings that were reloaded.
    pub fn reconfigure(&self) {
        let settings = self.settings.get();
        self.slots.set_max(settings.database.max_connections);
        self.rows.set(settings.database.max_rows_per_second.into());
        self.review();
    }

    /// The most queries that one table may have running, which leaves room for the others.
    pub fn table_concurrency(&self) -> usize {
        let limit = self.slots.limit();
        if self.settings.now().tables.len() > 1 { limit.div_ceil(2) } else { limit }
    }

    /// Whether a reader that holds a stale copy should rather not wait.
    pub fn is_sick(&self, gate: &Gate) -> bool {
        self.level() >= Level::Warning || self.breaker.is_suspect() || gate.breaker.is_suspect()
    }

    /// Whether a query would be refused, without waiting or using anything up.
    pub fn check(&self, gate: &Gate, priority: Priority, demand: Demand) -> Result<(), Refusal> {
        let background = demand.is_background();
        match gate.mode() {
            Mode::CacheOnly => Err(Refusal::Switch(Mode::CacheOnly)),
            Mode::Bypass if background => Err(Refusal::Switch(Mode::Bypass)),
            Mode::Limited if matches!(demand, Demand::Background | Demand::Rewarm) => {
                Err(Refusal::Switch(Mode::Limited))
            }
            _ if self.breaker.is_open() && self.is_login_refused.load(Relaxed) => {
                Err(Refusal::LoginRefused)
            }
            _ if self.breaker.is_open() => Err(Refusal::DatabaseDown),
            _ if !gate.breaker.would_pass(Instant::now()) => Err(Refusal::TableDown),
            _ if demand == Demand::UrgentScan => Ok(()),
            // The misses after a flush may be what raised the level.
            _ if demand == Demand::Rewarm
                && priority == Priority::Core
                && self.level() == Level::Warning =>
            {
                Ok(())
            }
            _ if self.level() >= Level::Warning
                && (background || priority == Priority::Optional) =>
            {
                Err(Refusal::Degraded)
            }
            _ => Ok(()),
        }
    }

    /// Waits for a connection and for the budget. Callers bound the wait, and their own number.
    pub async fn admit(
        &self,
        gate: &Gate,
        priority: Priority,
        demand: Demand,
    ) -> Result<Permit, Refusal> {
        self.check(gate, priority, demand)?;
        gate.wait_if_limited().await;
        let mut _waiting = None;
        let mut background = None;
        match demand {
            Demand::Miss => _waiting = Some(Counted::by(&self.misses_waiting)),
            Demand::LikelyAbsent => self.likely_absent.take(1).await,
            Demand::Rewarm => background = self.background.clone().acquire_owned().await.ok(),
            Demand::Background | Demand::Scan | Demand::UrgentScan => {
                background = self.background.clone().acquire_owned().await.ok();
                let patience = Instant::now() + BACKGROUND_PATIENCE;
                while self.misses_waiting.load(Relaxed) > 0 && Instant::now() < patience {
                    tokio::time::sleep(Duration::from_millis(2)).await;
                }
            }
        }
        let permit = Permit { _background: background, ..self.enter(demand).await };
        self.check(gate, priority, demand)?;
        gate.breaker.pass(Instant::now()).then_some(permit).ok_or(Refusal::TableDown)
    }

    /// Charges for one more query under a permit, as in a transaction.
    pub async fn pay(&self, gate: &Gate) {
        gate.wait_if_limited().await;
        self.budget.take(1).await;
        self.counters.queries.fetch_add(1, Relaxed);
    }

    /// For a question about the server itself, which reads no table.
    pub async fn admit_probe(&self) -> Permit {
        self.counters.queries.fetch_add(1, Relaxed);
        self.enter(Demand::Background).await
    }

    async fn enter(&self, demand: Demand) -> Permit {
        let _turn = self.turnstile.lock().await;
        // The budget last, so that a query is charged in the second that it is sent.
        let slot = self.slots.take().await;
        self.budget.take(1).await;
        Permit { _slot: slot, _background: None, demand }
    }

    /// Runs one query under the deadline, and learns from how it went.
    pub async fn run<T>(
        &self,
        permit: Permit,
        gate: &Gate,
        query: impl Future<Output = Result<T, DbError>>,
    ) -> Result<T, DbError> {
        self.counters.queries.fetch_add(1, Relaxed);
        let timeout = self.settings.now().database.timeout;
        let began = Instant::now();
        let result = tokio::time::timeout(timeout, query).await;
        let result = result.unwrap_or_else(|_| Err(DbError::no_answer()));
        let now = Instant::now();
        self.counters.latency.observe(now - began, 1);
        match &result {
            Ok(_) => self.succeeded(gate, (!permit.demand.is_background()).then(|| now - began)),
            Err(error) => self.failed(gate, error, now),
        }
        result
    }

    /// Counts a read that waited for the database, and whether it had to give up.
    pub fn note_wait(&self, gate: &Gate, shed: bool) {
        if gate.may_be_remote.load(Relaxed) && gate.breaker.is_suspect() {
            return;
        }
        self.record(Sample { reads: 1, shed: shed.into(), ..Sample::default() });
    }

    fn succeeded(&self, gate: &Gate, latency: Option<Duration>) {
        gate.breaker.succeed();
        let slow = latency.is_some_and(|latency| latency > self.settings.now().degrade.slow_query);
        if latency.is_some() {
            self.slots.observe(latency.filter(|_| !slow));
        }
        if self.breaker.succeed() {
            self.health.lock().forget();
            self.review();
        }
        self.record(Sample { succeeded: 1, slow: slow.into(), ..Sample::default() });
    }

    fn failed(&self, gate: &Gate, error: &DbError, now: Instant) {
        if matches!(error.fault, Fault::Moved | Fault::TooLarge) {
            return;
        }
        self.counters.failures.fetch_add(1, Relaxed);
        let may_be_remote = gate.may_be_remote.load(Relaxed);
        if error.fault.is_lost() || error.fault == Fault::Login {
            self.is_login_refused.store(error.fault == Fault::Login, Relaxed);
            self.suspect();
        }
        // What the server itself refuses says nothing of its other tables.
        let (breaker, table, counts_for_level) = match error.fault {
            Fault::Input | Fault::Data | Fault::Moved | Fault::TooLarge => return,
            Fault::Denied | Fault::Schema | Fault::Table => (&gate.breaker, &gate.table, false),
            Fault::Slow => (&gate.breaker, &gate.table, !may_be_remote),
            // The probe that was just asked for will tell if the database is at fault.
            Fault::NoAnswer if may_be_remote => (&gate.breaker, &gate.table, false),
            Fault::Unreachable | Fault::NoAnswer | Fault::Login => (&self.breaker, &None, true),
        };
        if breaker.fail(now, self.settings.now().degrade.breaker_failures) {
            tracing::warn!(table, %error, "queries keep failing; only trials go through for now");
        }
        if counts_for_level {
            self.slots.observe(None);
            self.record(Sample { failed: 1, ..Sample::default() });
            self.review();
        }
    }

    fn record(&self, sample: Sample) {
        self.health.lock().record(sample, Instant::now(), self.settings.now().degrade.window);
    }

    fn level(&self) -> Level {
        Level::from_repr(self.level.load(Relaxed)).unwrap_or_default()
    }
}
