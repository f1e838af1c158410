//! The fleet's second tier, on Redis or Valkey. Nothing here can fail a read: whatever goes wrong,
//! the key goes on to the database.

mod fleet;
mod link;
mod rows;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwapOption;
use redis::{FromRedisValue, Pipeline};
use twox_hash::XxHash3_64;

use self::link::{Link, Target};
pub use self::rows::Claim;
use crate::cache::{Cache, Table};
use crate::config::SharedSettings;
use crate::db::{Coverage, Identity};
use crate::guard::Breaker;

/// Keys are spread over this many hash tags, so that a batch takes few calls on a Cluster.
const BUCKETS: usize = 16;

pub struct Shared {
    cache: Arc<Cache>,
    link: ArcSwapOption<Link>,
    /// One a bucket, so that a lost Cluster node costs only its own. A single server uses the first.
    breakers: [Breaker; BUCKETS],
    realm: u64,
    membership: tokio::sync::Mutex<fleet::Membership>,
    severed: std::sync::atomic::AtomicBool,
    pub members: AtomicUsize,
    pub failures: AtomicU64,
}

impl Shared {
    /// How long to wait before looking again for a key that another sidecar is loading.
    pub const LEASE_POLL: Duration = Duration::from_millis(4);

    /// Sidecars with the same `realm` and database make up one fleet.
    pub fn new(cache: Arc<Cache>, realm: u64) -> Shared {
        Shared {
            link: ArcSwapOption::empty(),
            breakers: Default::default(),
            realm,
            membership: Default::default(),
            severed: Default::default(),
            members: AtomicUsize::new(0),
            failures: AtomicU64::new(0),
            cache,
        }
    }

    /// Says why the URL can't be used, without connecting.
    pub fn check(settings: &SharedSettings) -> anyhow::Result<()> {
        Target::parse(settings.url.expose()).map(drop).context("shared.url")
    }

    pub async fn try_out(settings: &SharedSettings) -> anyhow::Result<()> {
        connect(settings).await.map(drop)
    }

    /// `None` until the database has said which it is. Its address would not do: members may reach
    /// one database by many, and many databases by `localhost`.
    fn digest(&self, of: impl Fn(&Identity) -> String) -> Option<u64> {
        let identity = self.cache.identity.load();
        Some(XxHash3_64::oneshot_with_seed(self.realm, of(identity.as_ref()?).as_bytes()))
    }

    /// As of the last reload.
    fn settings(&self) -> SharedSettings {
        self.cache.guard.settings_now().shared.clone().expect("a reload can't remove the tier")
    }

    pub fn is_connected(&self) -> bool {
        self.link.load().is_some()
            && !self.severed.load(Relaxed)
            && !self.breakers.iter().all(Breaker::is_open)
    }

    /// For drills: every call fails, as if the tier were gone.
    pub fn sever(&self, severed: bool) {
        self.severed.store(severed, Relaxed);
    }

    pub fn serves(&self, table: &Table) -> bool {
        // With whole-table coverage, a feed's marks need not move when the table changes.
        table.shape.coverage != Coverage::Table
            && !table.rules().settings.local_only
            && !table.is_bypassed()
            && self.link.load().is_some()
    }

    /// One deadline around the whole call, retries and redirects included.
    async fn call<T: FromRedisValue>(&self, breaker: &Breaker, commands: &Pipeline) -> Option<T> {
        let may_call = self.cache.identity.load().is_some() && breaker.pass(Instant::now());
        let link = self.link.load_full().filter(|_| may_call)?;
        let result = match self.severed.load(Relaxed) {
            true => Err("severed by a drill".into()),
            false => match tokio::time::timeout(
                self.settings().timeout,
                Link::clone(&link).run(commands),
            )
            .await
            {
                Ok(result) => result.map_err(|error| error.to_string()),
                Err(_) => Err("no answer in time".into()),
            },
        };
        match &result {
            Ok(_) => _ = breaker.succeed(),
            Err(error) => {
                self.failures.fetch_add(1, Relaxed);
                if breaker
                    .fail(Instant::now(), self.cache.guard.settings().degrade.breaker_failures)
                {
                    tracing::warn!(%error, "calls to the shared tier keep failing; going on without it");
                }
            }
        }
        result.ok()
    }
}

async fn connect(settings: &SharedSettings) -> anyhow::Result<Link> {
    let target = Target::parse(settings.url.expose())?;
    tokio::time::timeout(Duration::from_secs(5), target.connect()).await.context("no answer")?
}
