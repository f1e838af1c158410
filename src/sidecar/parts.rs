//! Makes each part of a sidecar, and hands it the others that it needs. Nothing here starts a task.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;

use crate::cache::{Barrier, Cache, FollowUpQueues, FollowUps};
use crate::catalog::Catalog;
use crate::config::{Settings, Sources};
use crate::db::Pool;
use crate::feed::{Applier, FeedProgress, Follower};
use crate::fleet::{Membership, Relay, SharedRows, Tier};
use crate::guard::{Guard, Switch};
use crate::load::warm::Jobs;
use crate::load::{Loader, MOMENTS_AT_ONCE, Renewer};
use crate::memory::InFlight;
use crate::model::clock::Clock;
use crate::model::stats::Histogram;
use crate::read::{Clients, Reader};
use crate::serve::admin::Admin;
use crate::snapshot::Snapshots;
use crate::util::Live;

pub struct Parts {
    pub settings: Live<Settings>,
    pub clock: Clock,
    pub in_flight: Arc<InFlight>,
    pub pool: Arc<Pool>,
    pub guard: Arc<Guard>,
    pub barrier: Arc<Barrier>,
    pub progress: Arc<FeedProgress>,
    pub cache: Arc<Cache>,
    pub catalog: Arc<Catalog>,
    pub applier: Arc<Applier>,
    pub fleet: Option<Arc<Membership>>,
    pub relay: Option<Arc<Relay>>,
    pub loader: Arc<Loader>,
    pub reader: Arc<Reader>,
    pub warmups: Arc<Jobs>,
    /// Whether start-up warm-up has ended.
    pub ready: Arc<AtomicBool>,
    /// Where the settings came from, if they can be read again.
    pub sources: OnceLock<Sources>,
    /// Held for the whole of a reload.
    pub reloading: tokio::sync::Mutex<()>,
}

impl Parts {
    /// Sidecars of different realms share nothing through the shared tier.
    pub fn new(
        settings: Settings,
        switch: Switch,
        clock: Clock,
        realm: u64,
    ) -> (Parts, FollowUpQueues) {
        let settings = Live::new(settings);
        let at_start = settings.get();
        let in_flight = Arc::new(InFlight::new(at_start.max_in_flight));
        let pool = Arc::new(Pool::new(at_start.database.clone()));
        let guard = Arc::new(Guard::new(settings.clone(), switch));

        let barrier = Arc::<Barrier>::default();
        let progress = Arc::<FeedProgress>::default();
        let (follow_ups, queues) = FollowUps::new(at_start.feed.audit_one_in);
        let cache =
            Arc::new(Cache::new(at_start.cache, clock.clone(), barrier.clone(), follow_ups));
        let catalog = Arc::new(Catalog::new(cache.clone(), barrier.clone(), clock.clone()));
        catalog.list(&at_start, &guard);
        let applier = Arc::new(Applier::new(catalog.clone(), progress.clone(), clock.clone()));

        let tier = at_start
            .shared
            .as_ref()
            .map(|_| Arc::new(Tier::new(settings.clone(), progress.clone(), realm)));
        let fleet = tier.clone().map(|tier| {
            Arc::new(Membership::new(tier, catalog.clone(), guard.clone(), clock.clone()))
        });
        let loader = Arc::new(Loader {
            guard: guard.clone(),
            pool: pool.clone(),
            in_flight: in_flight.clone(),
            shared: tier.map(|tier| SharedRows {
                tier,
                in_flight: in_flight.clone(),
                clock: clock.clone(),
            }),
            catalog: catalog.clone(),
            barrier: barrier.clone(),
            settings: settings.clone(),
            clock: clock.clone(),
            moments: tokio::sync::Semaphore::new(MOMENTS_AT_ONCE),
            visibility: Default::default(),
        });
        let reader = Arc::new(Reader {
            catalog: catalog.clone(),
            barrier: barrier.clone(),
            loader: loader.clone(),
            in_flight: in_flight.clone(),
            settings: settings.clone(),
            clock: clock.clone(),
            latency: Histogram::default(),
            hit_timer: Default::default(),
            documents: Default::default(),
            clients: Clients::of(&at_start),
        });
        let parts = Parts {
            settings,
            clock,
            in_flight,
            pool,
            guard,
            barrier,
            progress,
            cache,
            catalog,
            applier,
            relay: fleet.clone().map(|fleet| Arc::new(Relay::new(fleet))),
            fleet,
            loader,
            reader,
            warmups: Arc::default(),
            ready: Arc::default(),
            sources: OnceLock::new(),
            reloading: Default::default(),
        };
        (parts, queues)
    }

    pub fn follower(&self) -> Follower {
        Follower {
            catalog: self.catalog.clone(),
            applier: self.applier.clone(),
            renewer: Renewer::new(self.loader.clone()),
            progress: self.progress.clone(),
            barrier: self.barrier.clone(),
            pool: self.pool.clone(),
            guard: self.guard.clone(),
            settings: self.settings.clone(),
            clock: self.clock.clone(),
            relay: self.relay.clone(),
        }
    }

    pub fn snapshots(&self) -> Snapshots {
        Snapshots {
            cache: self.cache.clone(),
            catalog: self.catalog.clone(),
            barrier: self.barrier.clone(),
            progress: self.progress.clone(),
            settings: self.settings.clone(),
            clock: self.clock.clone(),
        }
    }

    pub fn admin(self: &Arc<Self>) -> Admin {
        let parts = self.clone();
        let reload = move || {
            let parts = parts.clone();
            async move { super::reload::from_sources(&parts).await }.boxed()
        };
        Admin {
            reload: Box::new(reload),
            history: Default::default(),
            settings: self.settings.clone(),
            clock: self.clock.clone(),
            in_flight: self.in_flight.clone(),
            guard: self.guard.clone(),
            barrier: self.barrier.clone(),
            catalog: self.catalog.clone(),
            fleet: self.fleet.clone(),
            relay: self.relay.clone(),
            loader: self.loader.clone(),
            reader: self.reader.clone(),
            snapshots: self.snapshots(),
            warmups: self.warmups.clone(),
            ready: self.ready.clone(),
        }
    }
}
