//! Starts a sidecar's tasks and listeners, and stops them again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::sync::broadcast;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Parts, reload, troubles, upkeep, webhook};
use crate::catalog::{self, Describer, Examined, Misfit, Startup, Timing};
use crate::config::{Address, Listener, Settings, Sources};
use crate::feed::{ChangeBatch, FeedConnection};
use crate::fleet::Tier;
use crate::guard::Switch;
use crate::load::{audit, refresh, visibility, warm};
use crate::model::clock::Clock;
use crate::serve::admin::Reloaded;
use crate::serve::http::Reads;
use crate::serve::resp::Resp;
use crate::serve::{ListeningSocket, admin};
use crate::util::disk;

/// The longest that an admin request, such as a snapshot, may take.
const ADMIN_PATIENCE: Duration = Duration::from_secs(300);
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
/// Serving begins after this even if the feed is still replaying what came after the snapshot.
const REPLAY_PATIENCE: Duration = Duration::from_secs(1);

/// A running sidecar. Dropping it ends it at once; [`Sidecar::stop`] does so gracefully.
pub struct Sidecar {
    parts: Arc<Parts>,
    address: Address,
    resp_address: Option<Address>,
    admin_address: Address,
    probe_address: Option<Address>,
    draining: CancellationToken,
    servers: JoinSet<()>,
    /// None of these ends by itself.
    tasks: JoinSet<()>,
    /// Keeps a second sidecar out of the data folder.
    _data_lock: Option<std::fs::File>,
}

impl Sidecar {
    /// Returns once it is listening. A database that can't be reached is no reason to refuse.
    pub async fn start(settings: Settings, clock: Clock) -> anyhow::Result<Sidecar> {
        Sidecar::start_in(0, settings, clock).await
    }

    /// Sidecars of different realms share nothing through the shared tier.
    pub(crate) async fn start_in(
        realm: u64,
        settings: Settings,
        clock: Clock,
    ) -> anyhow::Result<Sidecar> {
        crate::choose_tls_provider();
        settings.shared.as_ref().map(Tier::check).transpose()?;
        let data_dir = settings.data_dir.clone();
        let data_lock = disk::in_background(move || disk::claim(&data_dir)).await?;
        let switch = Switch::restore(&settings.data_dir, settings.degrade.mode);
        let (parts, follow_ups) = Parts::new(settings, switch, clock, realm);
        let parts = Arc::new(parts);
        let level_changes = parts.guard.level_changes();
        let settings = parts.settings.get();

        let connection = describe_tables(&parts, &settings).await?;
        let reached = connection.is_some();
        let mut follower = parts.follower().start(connection).await;
        let reads = bind("listen", &settings.reads.listen, &settings.reads)?;
        let resp = settings
            .resp_listen
            .as_ref()
            .map(|at| bind("resp.listen", at, &settings.reads))
            .transpose()?;
        let operators = bind("admin.listen", &settings.admin.listen, &settings.admin)?;
        let probes = settings
            .probe_listen
            .as_ref()
            .map(|address| bind("probe_listen", address, &settings.reads))
            .transpose()?;

        let snapshots = parts.snapshots();
        let restored = disk::in_background(move || Ok(snapshots.restore())).await?;
        let replays = restored.has_rows();
        let mut tasks = JoinSet::new();
        if let Some((fleet, relay)) = parts.fleet.as_ref().zip(parts.relay.clone()) {
            fleet.join().await;
            tasks.spawn(relay.run());
        }
        if reached && !replays {
            follower.begin().await;
        }
        tasks.spawn(follower.run());
        tasks.spawn(
            Describer::new(parts.catalog.clone(), parts.pool.clone(), parts.settings.clone()).run(),
        );
        if reached && replays {
            parts.barrier.wait(parts.catalog.started(), REPLAY_PATIENCE).await;
        }
        if let Some(fleet) = &parts.fleet {
            fleet.settle_in().await;
            tasks.spawn(fleet.clone().keep_in_touch());
        }
        tasks.spawn(refresh::run(parts.loader.clone(), follow_ups.refreshes));
        tasks.spawn(warm::keep_warm(parts.loader.clone(), follow_ups.flushes));
        tasks.spawn(visibility::run(parts.loader.clone()));
        tasks.spawn(audit::run(parts.loader.clone(), follow_ups.audits));
        tasks.spawn(parts.reader.clone().tend_watches());
        tasks.spawn(webhook::run(parts.settings.clone(), level_changes));
        tasks.spawn(troubles::watch(parts.clone()));
        tasks.spawn(upkeep::tidy(parts.clone()));
        tasks.spawn(upkeep::write_snapshots(parts.snapshots()));
        tasks.spawn(upkeep::warm_then_keep_filters(parts.clone(), restored, reached));

        let mut sidecar = Sidecar {
            address: reads.address().clone(),
            resp_address: resp.as_ref().map(|resp| resp.address().clone()),
            admin_address: operators.address().clone(),
            probe_address: probes.as_ref().map(|probes| probes.address().clone()),
            draining: CancellationToken::new(),
            servers: JoinSet::new(),
            parts,
            tasks,
            _data_lock: data_lock,
        };
        sidecar.serve(reads, resp, operators, probes);
        Ok(sidecar)
    }

    fn serve(
        &mut self,
        reads: ListeningSocket,
        resp: Option<ListeningSocket>,
        operators: ListeningSocket,
        probes: Option<ListeningSocket>,
    ) {
        let Sidecar { parts, servers, draining, .. } = self;
        let service = Reads::new(parts.reader.clone(), parts.ready.clone());
        let settings = &parts.settings;
        servers.spawn(reads.serve_reads(
            service,
            resp.map(|socket| (socket, Arc::new(Resp::new(parts.reader.clone())))),
            parts.in_flight.clone(),
            settings.clone(),
            draining.clone(),
        ));
        let state = Arc::new(Parts::admin(parts));
        self.tasks.spawn(admin::record_history(state.clone()));
        servers.spawn(operators.serve_operators(
            admin::router(state.clone()),
            ADMIN_PATIENCE,
            settings.clone(),
            draining.clone(),
        ));
        if let Some(probes) = probes {
            servers.spawn(probes.serve_operators(
                admin::probe_router(state),
                PROBE_PATIENCE,
                settings.clone(),
                draining.clone(),
            ));
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn resp_address(&self) -> Option<&Address> {
        self.resp_address.as_ref()
    }

    pub fn admin_address(&self) -> &Address {
        &self.admin_address
    }

    pub fn probe_address(&self) -> Option<&Address> {
        self.probe_address.as_ref()
    }

    pub(crate) fn parts(&self) -> &Parts {
        &self.parts
    }

    /// Gives the database's changes to the served tables from now on, once each batch has been applied.
    pub fn subscribe(&self) -> broadcast::Receiver<Arc<ChangeBatch>> {
        self.parts.applier.subscribe()
    }

    /// Resolves when start-up warm-up has ended.
    pub fn ready(&self) -> impl Future<Output = ()> + use<> {
        let ready = self.parts.ready.clone();
        async move {
            while !ready.load(Relaxed) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
    }

    /// Resolves only if a part of the sidecar has crashed.
    pub async fn broken(&mut self) {
        tokio::select! {
            _ = self.tasks.join_next() => {}
            _ = self.servers.join_next() => {}
        }
    }

    /// Takes on new settings and keeps the cache, or changes nothing and says why.
    pub async fn reload(&self, settings: Settings) -> anyhow::Result<Reloaded> {
        reload::reload(&self.parts, settings).await
    }

    /// Says where `POST /admin/reload` finds the settings.
    pub fn set_sources(&self, sources: Sources) {
        _ = self.parts.sources.set(sources);
    }

    /// Reads the settings from those sources again, takes them on, and logs what came of it.
    pub async fn reload_from_sources(&self) -> anyhow::Result<Reloaded> {
        reload::from_sources(&self.parts).await
    }

    /// Answers the requests under way, writes the snapshot, and leaves the fleet.
    pub async fn stop(mut self) {
        let parts = self.parts.clone();
        parts.ready.store(false, Relaxed);
        parts.warmups.cancel_all();
        self.draining.cancel();
        while self.servers.join_next().await.is_some() {}
        // So that the snapshot's position is as late as can be, and the next start has least to replay.
        parts.barrier.wait(parts.clock.now(), Duration::from_millis(100)).await;
        self.tasks.shutdown().await;
        if let Some((fleet, relay)) = parts.fleet.as_ref().zip(parts.relay.as_ref()) {
            tokio::join!(fleet.leave(), relay.leave());
        }
        _ = parts.snapshots().write().await;
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        self.parts.warmups.cancel_all();
    }
}

/// Gives the connection that they were described on, or `None` if the database can't be reached.
async fn describe_tables(
    parts: &Parts,
    settings: &Settings,
) -> anyhow::Result<Option<FeedConnection>> {
    let snapshots = parts.snapshots();
    let before = tokio::task::spawn_blocking(move || snapshots.served_before()).await?;
    match catalog::examine(settings, &before).await {
        Ok(Examined { connection, plans, problems }) => {
            // One broken table must not keep the others down. Settings that have never worked at all
            // are more likely a mistake than a migration.
            let is_sound = |name: &String| problems.iter().all(|misfit| misfit.name != *name);
            let has_run_before = !plans.is_empty() && parts.snapshots().exists();
            if !plans.iter().any(|(name, _)| is_sound(name)) && !has_run_before {
                bail!(Misfit::texts(&problems));
            }
            let adopt = |name: &str, described| {
                let listing = parts.catalog.by_name()[name].clone();
                parts.catalog.adopt(&listing, described, Timing::BetweenPolls, || true);
            };
            for Misfit { name, text } in &problems {
                if settings.tables.contains_key(name)
                    && plans.iter().all(|(planned, _)| planned != name)
                {
                    adopt(name, Err(text.clone()));
                } else {
                    tracing::error!("{text}");
                }
            }
            plans.into_iter().for_each(|(name, plan)| adopt(&name, Ok(plan)));
            Ok(Some(connection))
        }
        Err(Startup::Refused(problem)) => bail!(problem),
        Err(Startup::Unreachable(error)) => {
            tracing::warn!(database = %settings.database.url, %error, "starting without the database");
            Ok(None)
        }
    }
}

fn bind(
    setting: &'static str,
    address: &Address,
    listener: &Listener,
) -> anyhow::Result<ListeningSocket> {
    ListeningSocket::bind(address, listener.socket_mode)
        .with_context(|| CantListen { setting, address: address.clone() })
}

#[derive(Debug, thiserror::Error)]
#[error("{setting}: can't listen on {address}")]
pub struct CantListen {
    pub setting: &'static str,
    pub address: Address,
}
