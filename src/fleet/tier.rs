//! Calls to the shared tier, each with a deadline and a breaker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwapOption;
use redis::{FromRedisValue, Pipeline};
use twox_hash::XxHash3_64;

use super::connection::{RedisConnection, RedisUrl};
use crate::config::{Settings, SharedSettings};
use crate::db::Identity;
use crate::feed::FeedProgress;
use crate::guard::Breaker;
use crate::util::Live;

/// Rows are spread over this many hash tags, so that a batch takes few calls on a Cluster.
pub(super) const BUCKETS: usize = 16;

pub struct Tier {
    pub failures: AtomicU64,
    pub(super) settings: Live<Settings>,
    pub(super) progress: Arc<FeedProgress>,
    /// One a bucket, so that a lost Cluster node costs only its own. A single server uses the first.
    pub(super) breakers: [Breaker; BUCKETS],
    connection: ArcSwapOption<RedisConnection>,
    realm: u64,
    severed: AtomicBool,
}

impl Tier {
    /// Sidecars with the same `realm` and database make up one fleet.
    pub fn new(settings: Live<Settings>, progress: Arc<FeedProgress>, realm: u64) -> Tier {
        Tier {
            failures: AtomicU64::new(0),
            settings,
            progress,
            breakers: Default::default(),
            connection: ArcSwapOption::empty(),
            realm,
            severed: AtomicBool::new(false),
        }
    }

    /// Says why the URL can't be used, without connecting.
    pub fn check(settings: &SharedSettings) -> anyhow::Result<()> {
        RedisUrl::parse(settings.url.expose()).map(drop).context("shared.url")
    }

    pub async fn try_out(settings: &SharedSettings) -> anyhow::Result<()> {
        connect(settings).await.map(drop)
    }

    pub fn is_connected(&self) -> bool {
        self.has_connection()
            && !self.severed.load(Relaxed)
            && !self.breakers.iter().all(Breaker::is_open)
    }

    /// For drills: every call fails, as if the tier were gone.
    pub fn sever(&self, severed: bool) {
        self.severed.store(severed, Relaxed);
    }

    pub(super) fn has_connection(&self) -> bool {
        self.connection.load().is_some()
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.connection.load().as_deref(), Some(RedisConnection::Cluster(_)))
    }

    pub(super) async fn reconnect(&self) -> anyhow::Result<()> {
        let connected = connect(&self.own_settings()).await;
        self.connection.store(connected.as_ref().ok().cloned().map(Arc::new));
        connected.map(drop)
    }

    /// A connection of the caller's own.
    pub(super) async fn connect_again(&self) -> anyhow::Result<RedisConnection> {
        anyhow::ensure!(self.is_connected(), "the tier is out of reach");
        connect(&self.own_settings()).await
    }

    /// As of the last reload.
    pub(super) fn own_settings(&self) -> SharedSettings {
        self.settings.now().shared.clone().expect("a reload can't remove the tier")
    }

    /// Keys are named after what the database says of itself. Its address would not do: members may
    /// reach one database by many, and many databases by `localhost`.
    pub(super) fn digest(&self, of: impl Fn(&Identity) -> String) -> u64 {
        let server = self.progress.server();
        server.map_or(0, |server| XxHash3_64::oneshot_with_seed(self.realm, of(&server).as_bytes()))
    }

    /// The name of something that the whole fleet shares. They all fall in one slot of a Cluster.
    pub(super) fn fleet_key(&self, name: &str) -> String {
        let fleet = self.digest(|server| server.database.clone());
        format!("seawall:{{{fleet:x}}}:{name}")
    }

    /// One deadline goes around the whole call, retries and redirects included. No call is made
    /// until the database has said which it is.
    pub(super) async fn call<T: FromRedisValue>(
        &self,
        breaker: &Breaker,
        commands: &Pipeline,
    ) -> Option<T> {
        self.progress.server()?;
        let may_call = breaker.pass(Instant::now());
        let connection = self.connection.load_full().filter(|_| may_call)?;
        match self.send(&connection, commands).await {
            Ok(reply) => {
                breaker.succeed();
                Some(reply)
            }
            Err(error) => {
                self.failures.fetch_add(1, Relaxed);
                let has_opened =
                    breaker.fail(Instant::now(), self.settings.now().degrade.breaker_failures);
                if has_opened {
                    tracing::warn!(%error, "calls to the shared tier keep failing; going on without it");
                }
                None
            }
        }
    }

    async fn send<T: FromRedisValue>(
        &self,
        connection: &RedisConnection,
        commands: &Pipeline,
    ) -> anyhow::Result<T> {
        anyhow::ensure!(!self.severed.load(Relaxed), "severed by a drill");
        let reply =
            tokio::time::timeout(self.own_settings().timeout, connection.clone().run(commands))
                .await;
        Ok(reply.context("no answer in time")??)
    }
}

async fn connect(settings: &SharedSettings) -> anyhow::Result<RedisConnection> {
    let url = RedisUrl::parse(settings.url.expose())?;
    tokio::time::timeout(Duration::from_secs(5), url.connect()).await.context("no answer")?
}
