//! Rehearses failures in a sidecar of its own, on the user's settings and database.
//!
//! It only reads, inside the budget. Faults are injected on this side of the connections, and its
//! ports, folder and fleet are its own, so a running sidecar notices nothing.

pub mod command;
mod keys;
mod traffic;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde::Serialize;

use self::keys::Known;
use self::traffic::{Pace, Rehearsal, Traffic};
use crate::Sidecar;
use crate::cache::Invalidation;
use crate::config::{Address, Consistency, Listener, Mode, Settings, TableSettings, Ttl, Warm};
use crate::db::Injected;
use crate::fleet::Tier;
use crate::guard::Level;
use crate::model::clock::Clock;
use crate::model::flush::FlushCause;
use crate::sidecar::Parts;

const KEYS: usize = 2000;
const ONCE: Pace = Pace { callers: 64, limit: Duration::from_secs(5), repeat: false };
const RECOVERY: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub struct Report {
    pub passed: bool,
    pub budget: u32,
    pub rehearsals: Vec<Rehearsal>,
}

struct Drill<'a> {
    parts: &'a Parts,
    timeout: Duration,
    traffic: Traffic<'a>,
    known: Vec<Known>,
    urls: Vec<String>,
    announce: &'a dyn Fn(&str),
    results: Vec<Rehearsal>,
}

pub async fn run(settings: Settings, announce: impl Fn(&str)) -> anyhow::Result<Report> {
    let folder = tempfile::tempdir()?;
    let budget = settings.database.max_queries_per_second;
    let timeout = settings.database.timeout;
    let sidecar =
        Sidecar::start_in(fastrand::u64(1..), private(settings, folder.path()), Clock::new())
            .await?;
    let parts = sidecar.parts();
    let base = format!("http://{}", sidecar.address());
    ensure!(
        !parts.catalog.tables().is_empty(),
        "can't reach {}",
        parts.settings.get().database.url
    );
    announce("start-up");
    sidecar.ready().await;
    let known =
        tokio::time::timeout(Duration::from_secs(30), keys::sample(&parts.loader, &base, KEYS))
            .await;
    let known = known.context("the database gave no keys in time")??;
    ensure!(!known.is_empty(), "the tables hold no rows to rehearse with");

    let client =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(timeout * 3).build()?;
    let urls = known.iter().map(|known| known.url.clone()).collect();
    let mut drill = Drill {
        parts,
        timeout,
        traffic: Traffic { client: &client, guard: &parts.guard },
        known,
        urls,
        announce: &announce,
        results: Vec::new(),
    };
    drill.read_all("cold start").await;
    drill.expire_all();
    drill.read_all("mass expiry").await;
    drill.hot_key().await;
    drill.rehearse("absent keys", &keys::unlikely(&drill.known, &base, 20_000), ONCE).await;
    if let Some(fleet) = &parts.fleet {
        drill.lose_shared_tier(&fleet.tier).await;
    }
    drill.outage("slow database", Injected::Delay(timeout * 2)).await;
    drill.outage("dead database", Injected::Cut).await;

    let rehearsals = drill.results;
    Ok(Report {
        passed: rehearsals.iter().all(|result| result.broken.is_empty()),
        budget,
        rehearsals,
    })
}

/// The user's settings, less all that would touch their running sidecars or alert anyone.
fn private(mut settings: Settings, folder: &std::path::Path) -> Settings {
    let listen = Address::Tcp(([127, 0, 0, 1], 0).into());
    settings.reads =
        Listener { listen, tokens: Vec::new(), allowed_hosts: Vec::new(), socket_mode: None };
    settings.clients.clear();
    settings.tls = None;
    settings.admin = settings.reads.clone();
    settings.resp_listen = None;
    settings.probe_listen = None;
    settings.max_client_connections = 10_000;
    settings.data_dir = folder.into();
    settings.snapshot_interval = Ttl::NEVER;
    settings.degrade.mode = Mode::Auto;
    settings.degrade.webhook = None;
    settings.feed.audit_one_in = 0;
    for table in settings.tables.values_mut() {
        *table = Arc::new(TableSettings { warm: Warm::None, ..TableSettings::clone(table) });
    }
    settings
}

impl Drill<'_> {
    /// Sends the traffic and checks the promises that always hold.
    async fn rehearse(
        &mut self,
        name: &'static str,
        urls: &[String],
        pace: Pace,
    ) -> &mut Rehearsal {
        (self.announce)(name);
        let mut result = self.traffic.send(name, urls, pace).await;
        let database = &self.parts.settings.get().database;
        let budget = u64::from(database.max_queries_per_second);
        if result.peak_queries_per_second > budget + (budget / 10).max(1) {
            result.broken.push("the budget was exceeded".into());
        }
        if result.slowest_ms > database.timeout.as_secs_f64() * 1e3 + 100.0 {
            result.broken.push(format!("a request took {:.0} ms", result.slowest_ms));
        }
        self.results.push_mut(result)
    }

    async fn read_all(&mut self, name: &'static str) -> &mut Rehearsal {
        let urls = self.urls.clone();
        let suspects = self.rehearse(name, &urls, ONCE).await.absent.clone();
        // A row may really have been deleted since the keys were read.
        let mut wrong = 0;
        for suspect in suspects.into_iter().take(20) {
            let again = self
                .traffic
                .client
                .get(&urls[suspect])
                .header("cache-control", "no-cache")
                .send()
                .await;
            wrong += usize::from(again.is_ok_and(|response| response.status() == 200));
        }
        let result = self.results.last_mut().expect("just added");
        result.broken.extend((wrong > 0).then(|| format!("{wrong} rows that exist got a 404")));
        result
    }

    /// Every entry's time runs out at one moment, as if there were no jitter.
    fn expire_all(&self) {
        let now = self.parts.clock.now();
        self.known
            .iter()
            .for_each(|Known { table, key, .. }| _ = table.cache.lock().set_expiry(key, now));
    }

    async fn hot_key(&mut self) {
        let Known { table, key, url, .. } = &self.known[0];
        let table = table.clone();
        let url = url.clone();
        table.cache.lock().drop_key(key);
        let count = || table.stats.rows_loaded.load(std::sync::atomic::Ordering::Relaxed);
        let before = count();
        let since = self.parts.clock.now();
        // The first load is held up, so that the whole crowd arrives while it runs.
        self.parts
            .pool
            .inject(Some(Injected::Delay((self.timeout / 10).min(Duration::from_millis(100)))));
        self.rehearse("hot key", &vec![url; 1000], Pace { callers: 200, ..ONCE }).await;
        self.parts.pool.inject(None);
        let rules = table.cache.rules();
        let may_reload = rules.settings.consistency == Consistency::Strict
            || self.parts.clock.now().since(since) > rules.shortest / 2
            || table.cache.may_have_changed(&self.known[0].key, since)
            || !table.cache.view().is_fresh(&self.known[0].key);
        let loads = count() - before;
        if loads > 1 && !may_reload {
            let result = self.results.last_mut().expect("just added");
            result.broken.push(format!("one key was loaded {loads} times"));
        }
    }

    async fn lose_shared_tier(&mut self, tier: &Tier) {
        let was_connected = tier.is_connected();
        for table in self.parts.catalog.tables() {
            table.cache.lock().invalidate(Invalidation::Rows(FlushCause::Operator));
        }
        tier.sever(true);
        let refused_before = self.results[0].refused;
        let result = self.read_all("shared tier lost").await;
        result.broken.extend((!was_connected).then(|| "the shared tier was never reached".into()));
        result.broken.extend(
            (result.refused > refused_before).then(|| "reads failed for want of it".into()),
        );
        tier.sever(false);
    }

    /// Just after an outage, readers take their stale copies and leave their loads running. One that
    /// landed after the next fault was injected would keep its rows fresh, and out of that rehearsal.
    async fn wait_for_loads(&self) {
        let is_loading = |Known { table, key, .. }: &Known| table.loads.flights.lock().has(key);
        let began = Instant::now();
        while self.known.iter().any(is_loading) && began.elapsed() < self.timeout * 2 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn outage(&mut self, name: &'static str, fault: Injected) {
        let parts = self.parts;
        let urls = self.urls.clone();
        self.traffic.send(name, &urls, ONCE).await;
        self.wait_for_loads().await;
        parts.pool.inject(Some(fault));
        self.expire_all();
        let limit = (self.timeout * 2).min(Duration::from_secs(20));
        let unanswered = self
            .rehearse(name, &urls, Pace { limit, repeat: true, ..ONCE })
            .await
            .unanswered
            .clone();
        // What is still held now was held throughout, and should have been served.
        let is_owed = |index: &&usize| {
            let Known { table, key, is_document, .. } = &self.known[**index];
            // A document may have lost some other part.
            !is_document
                && table.cache.rules().settings.consistency != Consistency::Strict
                && table.cache.view().peek(key, |_, _, _| ()).is_some()
        };
        let owed = unanswered.iter().filter(is_owed).count();

        parts.pool.inject(None);
        let back = Instant::now();
        let degrade = parts.settings.get().degrade.clone();
        let allowed = RECOVERY.max(degrade.window + degrade.recovery + self.timeout);
        while parts.guard.level_and_reason().0 > Level::Jitter && back.elapsed() <= allowed {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let broken = &mut self.results.last_mut().expect("just added").broken;
        broken.extend((owed > 0).then(|| format!("{owed} reads of cached rows were refused")));
        broken.extend(
            (back.elapsed() > allowed).then(|| format!("it didn't recover within {allowed:?}")),
        );
    }
}
