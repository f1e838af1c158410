//! Keeps the guard's level, rates and switch up to date, and probes a database in doubt.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use serde::Serialize;
use tokio::sync::broadcast;

use super::health::Gauges;
use super::{Demand, Gate, Guard, LIKELY_ABSENT_SHARE, Level, Rate, Switch, Verdict};
use crate::config::Mode;
use crate::db::Pool;

pub(super) struct Control {
    switch: Switch,
    gates: BTreeMap<String, Arc<Gate>>,
    verdict: Verdict,
    /// What is wrong besides the database's health, worst first.
    troubles: Vec<String>,
    /// What operators are told.
    reason: String,
    /// This sidecar's part of the fleet's budget.
    fleet_share: f64,
    /// One for all the tables on `limited`, so that together they stay within its share.
    limited: Arc<Rate>,
}

impl Control {
    pub fn new(switch: Switch) -> Control {
        let limited = Arc::new(Rate::new(1.0));
        Control {
            switch,
            gates: BTreeMap::new(),
            verdict: Verdict::NORMAL,
            troubles: Vec::new(),
            reason: Verdict::NORMAL.reason.into(),
            fleet_share: f64::MAX,
            limited,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct LevelChange {
    pub level: Level,
    pub previous: Level,
    pub reason: String,
}

impl Guard {
    /// The same gate for as long as the process lives, whatever becomes of the table.
    pub fn gate(&self, table: &str) -> Arc<Gate> {
        let new = || Arc::new(Gate { table: Some(table.into()), ..Gate::default() });
        let gate = self.control.lock().gates.entry(table.into()).or_insert_with(new).clone();
        self.review();
        gate
    }

    /// The level as operators are told it, and why it is that.
    pub fn level_and_reason(&self) -> (Level, String) {
        let control = self.control.lock();
        (control.verdict.level, control.reason.clone())
    }

    pub fn troubles(&self) -> Vec<String> {
        self.control.lock().troubles.clone()
    }

    /// Any trouble raises the level that operators are told to `warning`. It holds back no query.
    pub fn set_troubles(&self, troubles: Vec<String>) {
        self.control.lock().troubles = troubles;
        self.review();
    }

    pub fn breaker_is_open(&self) -> bool {
        self.breaker.is_open()
    }

    /// Queries a second allowed now.
    pub fn budget(&self) -> f64 {
        let control = self.control.lock();
        let allowed = |table: &String| match control.switch.mode(table) {
            Mode::CacheOnly => 0.0,
            Mode::Limited => control.limited.per_second(),
            Mode::Auto | Mode::Bypass => f64::MAX,
        };
        let most = self.settings.now().tables.keys().map(allowed).fold(0.0, f64::max);
        self.budget.per_second().min(most)
    }

    /// Queries running, and how many may.
    pub fn concurrency(&self) -> (usize, usize) {
        (self.slots.used(), self.slots.limit())
    }

    pub fn level_changes(&self) -> broadcast::Receiver<LevelChange> {
        self.changes.subscribe()
    }

    pub fn switch(&self) -> Switch {
        self.control.lock().switch.clone()
    }

    /// If `change` moves the switch, logs and saves its position. False if that couldn't be saved.
    pub async fn move_switch(&self, change: impl FnOnce(&mut Switch)) -> bool {
        let _in_order = self.moving.lock().await;
        let mut switch = self.switch();
        change(&mut switch);
        let before = std::mem::replace(&mut self.control.lock().switch, switch.clone());
        if before == switch {
            return true;
        }
        tracing::warn!(position = %switch, "the degrade switch moved");
        self.review();
        let settings = self.settings.get();
        let saved = crate::util::disk::in_background(move || {
            switch.save(&settings.data_dir, settings.degrade.mode)
        });
        let warn =
            |error: &_| tracing::warn!(%error, "the switch's position won't survive a restart");
        saved.await.inspect_err(warn).is_ok()
    }

    pub fn set_fleet_share(&self, queries_per_second: f64) {
        self.control.lock().fleet_share = queries_per_second;
        self.review();
    }

    /// Judges the database afresh, and applies the level and the switch.
    pub fn review(&self) {
        let settings = self.settings.now();
        let mut control = self.control.lock();
        let (used, limit) = self.concurrency();
        let gauges = Gauges { breaker_open: self.breaker.is_open(), pool_full: used >= limit };
        let mut verdict = self.health.lock().judge(gauges, Instant::now(), &settings.degrade);
        self.level.store(verdict.level as u8, Relaxed);

        let whole = f64::from(settings.database.max_queries_per_second).min(control.fleet_share);
        let part = |share: f64| (whole * share).max(whole.min(1.0));
        self.budget.set(part(verdict.share));
        self.likely_absent.set(part(verdict.share * LIKELY_ABSENT_SHARE));
        control.limited.set(part(settings.degrade.limited_share));
        for (table, gate) in &control.gates {
            let mode = control.switch.mode(table);
            gate.mode.store(mode as u8, Relaxed);
            *gate.limited.lock() = (mode == Mode::Limited).then(|| control.limited.clone());
        }

        if control.switch.all.mode != Mode::Auto {
            verdict.level = Level::Critical;
            verdict.reason = "the operator has moved the switch";
        }
        if verdict.level == Level::Error
            && self.breaker.is_open()
            && self.is_login_refused.load(Relaxed)
        {
            verdict.reason =
                "the database refuses the sidecar's login: check its password and TLS settings";
        }
        let mut reason = verdict.reason.to_owned();
        let is_about_troubles = verdict.level < Level::Warning && !control.troubles.is_empty();
        if is_about_troubles {
            let more = control.troubles.len() - 1;
            let more = if more > 0 { format!(" (and {more} more)") } else { String::new() };
            (verdict.level, reason) = (Level::Warning, format!("{}{more}", control.troubles[0]));
        }
        let previous = std::mem::replace(&mut control.verdict, verdict).level;
        let has_new_reason = std::mem::replace(&mut control.reason, reason.clone()) != reason;
        if previous != verdict.level || (is_about_troubles && has_new_reason) {
            let level = verdict.level;
            if level > previous.max(Level::Jitter) {
                tracing::warn!(%level, %previous, reason, "the level rose");
            } else {
                tracing::info!(%level, %previous, reason, "the level changed");
            }
            self.counters.level_changes.fetch_add((previous != level).into(), Relaxed);
            _ = self.changes.send(LevelChange { level, previous, reason });
        }
    }

    /// Asks for a probe, so that an outage is noticed though no read misses.
    pub fn suspect(&self) {
        self.suspicion.notify_one();
    }

    /// Probes from the first doubt until the database answers. With the breaker open, nothing
    /// else reaches it, so recovery needs no traffic.
    pub async fn probe_when_in_doubt(&self, pool: &Pool) {
        let gate = Gate::default();
        loop {
            self.suspicion.notified().await;
            loop {
                if self.breaker.pass(Instant::now()) {
                    let permit = self.enter(Demand::Background).await;
                    _ = self.run(permit, &gate, pool.row("SELECT /* seawall:probe */ 1")).await;
                }
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                if !self.breaker.is_suspect() {
                    break;
                }
            }
        }
    }
}
