//! Puts the parts together: starts, reloads and stops one sidecar.

pub mod state;
mod upkeep;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::cache::Cache;
use crate::config::{Address, Problems, Settings};
use crate::feed::{self, Follower, Startup};
use crate::fleet::Shared;
use crate::guard::{Guard, Switch};
use crate::load::loader::Loader;
use crate::load::{audit, warm};
use crate::model::clock::Clock;
use crate::serve::Server;
use crate::serve::admin;
use crate::serve::http::Reads;
use crate::sidecar::state::Running;
use crate::snapshot;
use crate::util::disk;

/// The longest that an admin request, such as a snapshot, may take.
const ADMIN_PATIENCE: Duration = Duration::from_secs(300);
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
/// Serving begins after this even if the feed is still replaying what came after the snapshot.
const REPLAY_PATIENCE: Duration = Duration::from_secs(1);

/// A running sidecar. Dropping it ends it at once; [`Sidecar::stop`] does so gracefully.
pub struct Sidecar {
    state: Arc<Running>,
    addresses: Vec<Address>,
    draining: CancellationToken,
    servers: JoinSet<()>,
    /// None of these ends by itself.
    tasks: JoinSet<()>,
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
        let settings = Arc::new(settings);
        let switch = Switch::restore(&settings.data_dir, settings.degrade.mode);
        let (cache, chores) = Cache::new(Guard::new(settings.clone(), switch), clock);
        let shared = settings.shared.as_ref().map(Shared::check).transpose()?;
        let shared = shared.map(|()| Arc::new(Shared::new(cache.clone(), realm)));
        let level_changes = cache.guard.level_changes();

        let mut follower = Follower::new(cache.clone());
        let reached = match follower.start().await {
            Ok(()) => true,
            Err(Startup::Refused(problems)) => bail!(Problems(problems)),
            Err(Startup::Unreachable(error)) => {
                tracing::warn!(database = %settings.database.url, %error, "starting without the database");
                false
            }
        };
        let bind = |setting: &str, address: &Address| {
            Server::bind(address).with_context(|| format!("{setting}: can't listen on {address}"))
        };
        let (reads, operators) = (
            bind("listen", &settings.reads.listen)?,
            bind("admin.listen", &settings.admin.listen)?,
        );
        let probes = settings
            .probe_listen
            .as_ref()
            .map(|address| bind("probe_listen", address))
            .transpose()?;

        let restoring = cache.clone();
        let restored = disk::in_background(move || Ok(snapshot::restore(&restoring))).await?;
        let replays = restored.has_rows();
        if reached && !replays {
            follower.begin().await;
        }
        let mut tasks = JoinSet::new();
        tasks.spawn(follower.run());
        if reached && replays {
            cache.barrier.wait(cache.started, REPLAY_PATIENCE).await;
        }
        if let Some(shared) = &shared {
            shared.join().await;
            tasks.spawn(shared.clone().keep_in_touch());
        }

        let loader = Arc::new(Loader { cache: cache.clone(), shared });
        let state = Arc::new(Running {
            loader: loader.clone(),
            ready: Arc::<AtomicBool>::default(),
            jobs: warm::Jobs::default(),
        });
        tasks.spawn(loader.clone().refresh(chores.refreshes));
        tasks.spawn(audit::run(cache.clone(), chores.audits));
        tasks.spawn(admin::webhook::run(cache.clone(), level_changes));
        tasks.spawn(upkeep::tidy(cache.clone()));
        tasks.spawn(upkeep::write_snapshots(cache.clone()));
        tasks.spawn(upkeep::warm_then_keep_filters(state.clone(), restored, reached));

        let addresses = [&reads, &operators]
            .into_iter()
            .chain(&probes)
            .map(|server| server.address().clone())
            .collect();
        let (mut servers, draining) = (JoinSet::new(), CancellationToken::new());
        let service = Reads::new(loader, state.ready.clone());
        servers.spawn(reads.serve_reads(
            service,
            cache.in_flight.clone(),
            move || cache.guard.settings(),
            draining.clone(),
        ));
        let probes =
            probes.map(|server| (server, admin::probe_router(state.clone()), PROBE_PATIENCE));
        for (server, router, patience) in
            [(operators, admin::router(state.clone()), ADMIN_PATIENCE)].into_iter().chain(probes)
        {
            servers.spawn(server.serve_operators(router, patience, draining.clone()));
        }
        Ok(Sidecar { state, addresses, draining, servers, tasks })
    }

    pub fn address(&self) -> &Address {
        &self.addresses[0]
    }

    pub fn admin_address(&self) -> &Address {
        &self.addresses[1]
    }

    pub fn probe_address(&self) -> Option<&Address> {
        self.addresses.get(2)
    }

    pub(crate) fn loader(&self) -> &Arc<Loader> {
        &self.state.loader
    }

    /// Resolves when start-up warm-up has ended.
    pub fn ready(&self) -> impl Future<Output = ()> + use<> {
        let ready = self.state.ready.clone();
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
    pub async fn reload(&self, settings: Settings) -> anyhow::Result<()> {
        let cache = &self.state.loader.cache;
        let fixed = needing_restart(&cache.guard.settings(), &settings);
        if !fixed.is_empty() {
            bail!("{} can't change without a restart", fixed.join(", "));
        }
        settings.shared.as_ref().map(Shared::check).transpose()?;
        // An outage must not hold up a rotated token or a lowered budget.
        if let Err(Startup::Refused(problems)) = feed::examine(&settings).await {
            bail!(Problems(problems));
        }
        let (limits, shrinking) = (settings.cache, cache.clone());
        let evict = move || shrinking.store.set_limits(limits.max_bytes, limits.max_entries);
        tokio::task::spawn_blocking(evict).await?;
        cache.guard.reconfigure(Arc::new(settings));
        // The feed's next round lists the tables.
        cache.barrier.wait(cache.clock.now(), Duration::from_secs(10)).await;
        Ok(())
    }

    /// Answers the requests under way, writes the snapshot, and leaves the fleet.
    pub async fn stop(mut self) {
        let loader = self.state.loader.clone();
        self.state.ready.store(false, Relaxed);
        self.state.jobs.cancel_all();
        self.draining.cancel();
        while self.servers.join_next().await.is_some() {}
        // So that the snapshot's position is as late as can be, and the next start has least to replay.
        loader.cache.barrier.wait(loader.cache.clock.now(), Duration::from_millis(100)).await;
        self.tasks.shutdown().await;
        if let Some(shared) = &loader.shared {
            shared.leave().await;
        }
        _ = snapshot::write(&loader.cache).await;
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        self.state.jobs.cancel_all();
    }
}

fn needing_restart(old: &Settings, new: &Settings) -> Vec<&'static str> {
    let same = [
        ("listen", old.reads.listen == new.reads.listen),
        ("admin.listen", old.admin.listen == new.admin.listen),
        ("probe_listen", old.probe_listen == new.probe_listen),
        ("max_client_connections", old.max_client_connections == new.max_client_connections),
        ("max_in_flight", old.max_in_flight == new.max_in_flight),
        ("data_dir", old.data_dir == new.data_dir),
        ("the database in database.url", old.database.url.place() == new.database.url.place()),
        ("cache.policy", old.cache.policy == new.cache.policy),
        ("feed.audit_one_in", old.feed.audit_one_in == new.feed.audit_one_in),
        ("whether there is a [shared] tier", old.shared.is_some() == new.shared.is_some()),
    ];
    same.into_iter().filter(|(_, same)| !same).map(|(name, _)| name).collect()
}
