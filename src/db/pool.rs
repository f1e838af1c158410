//! Idle sessions, all on the one server that the sidecar follows. The guard bounds how many are in
//! use, so this neither queues nor pings.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::fetch::Gathering;
use super::{DbError, Fault, Fetched, Identity, Query, Session, Sql, TextRow};
use crate::config::{DatabaseSettings, Engine};

/// Firewalls and load balancers forget quiet connections without telling either end.
const MAX_IDLE: Duration = Duration::from_secs(60);
/// An address can lead to several servers in turn. It has moved if none of so many connections
/// reaches the one that is followed.
const TRIES: usize = 4;
/// One failed connection may be chance.
const FAILED_CHECKS: u32 = 2;

pub struct Pool {
    settings: ArcSwap<DatabaseSettings>,
    /// The server whose answers count. There is none while the follower is changing servers.
    server: ArcSwapOption<Identity>,
    /// Tells the follower that the address no longer leads to `server`.
    moved: AtomicBool,
    /// How many checks of the address in a row could not connect.
    failed_checks: AtomicU32,
    idle: Mutex<Vec<Pooled>>,
    /// Drills stand in for a slow or dead database by delaying or failing work here.
    injected: Mutex<Option<Injected>>,
}

#[derive(Clone, Copy)]
pub enum Injected {
    Delay(Duration),
    Cut,
    /// A bug in a driver.
    #[cfg(test)]
    Panic,
}

struct Pooled {
    session: Session,
    server: Arc<Identity>,
    settings: Arc<DatabaseSettings>,
    last_used: Instant,
}

impl Pool {
    pub fn new(settings: DatabaseSettings) -> Pool {
        Pool {
            settings: ArcSwap::from_pointee(settings),
            server: ArcSwapOption::empty(),
            moved: AtomicBool::new(false),
            failed_checks: AtomicU32::new(0),
            idle: Mutex::default(),
            injected: Mutex::default(),
        }
    }

    /// New sessions use these settings, such as a rotated password. Those in use end with their query.
    pub fn reconfigure(&self, settings: DatabaseSettings) {
        self.settings.store(Arc::new(settings));
        self.idle.lock().clear();
    }

    /// The server whose answers count.
    pub fn server(&self) -> Option<Arc<Identity>> {
        self.server.load_full()
    }

    /// From now on, a query that ran on any other server fails with [`Fault::Moved`].
    pub fn follow(&self, server: Option<Arc<Identity>>) {
        self.server.store(server);
        self.moved.store(false, Relaxed);
        self.failed_checks.store(0, Relaxed);
        self.idle.lock().clear();
    }

    /// Whether the address was found to have moved since this was last asked.
    pub fn take_move(&self) -> bool {
        self.moved.swap(false, Relaxed)
    }

    pub fn has_moved(&self) -> bool {
        self.moved.load(Relaxed)
    }

    /// Finds out whether the address still leads to the followed server. Only a new connection can
    /// tell: after a switchover, the old server may keep its connections for good.
    pub async fn check_address(&self) {
        // Each SQLite statement checks that the path still leads to its file.
        if self.settings.load().url.engine == Engine::Sqlite {
            return;
        }
        match self.open().await {
            Ok(pooled) => {
                self.failed_checks.store(0, Relaxed);
                pooled.session.close().await;
            }
            Err(_) => _ = self.failed_checks.fetch_add(1, Relaxed),
        }
    }

    /// Whether new connections keep failing, so that nobody can tell where the address leads.
    /// Saying so starts the count again.
    pub fn take_failed_checks(&self) -> bool {
        let keep_failing = self.failed_checks.load(Relaxed) >= FAILED_CHECKS;
        if keep_failing {
            self.failed_checks.store(0, Relaxed);
        }
        keep_failing
    }

    pub fn inject(&self, fault: Option<Injected>) {
        *self.injected.lock() = fault;
    }

    /// Fails or waits if a drill has injected a fault, and otherwise returns at once.
    pub async fn reach(&self) -> Result<(), DbError> {
        let injected = *self.injected.lock();
        match injected {
            Some(Injected::Cut) => return Err(DbError::new(Fault::Unreachable, "cut by a drill")),
            Some(Injected::Delay(delay)) => tokio::time::sleep(delay).await,
            _ => {}
        }
        Ok(())
    }

    pub async fn fetch(
        &self,
        query: &Query<'_>,
        gathering: &mut Gathering,
    ) -> Result<Fetched, DbError> {
        #[cfg(test)]
        assert!(!matches!(*self.injected.lock(), Some(Injected::Panic)), "an injected panic");
        self.with(&mut (query, gathering), |session, (query, gathering)| {
            Box::pin(query.run(session, gathering))
        })
        .await
    }

    pub async fn row(&self, sql: impl Into<Sql>) -> Result<TextRow, DbError> {
        self.with(&mut sql.into(), |session, sql| Box::pin(session.row(&*sql))).await
    }

    pub fn close_long_idle(&self) {
        self.idle.lock().retain(|idle| idle.last_used.elapsed() < MAX_IDLE);
    }

    /// Lends `work` a session. It may be run twice, if the first session had died while it was idle.
    pub async fn with<A, T>(
        &self,
        argument: &mut A,
        work: impl for<'a> Fn(&'a mut Session, &'a mut A) -> BoxFuture<'a, Result<T, DbError>>,
    ) -> Result<T, DbError> {
        self.reach().await?;
        let mut reused = self.take_idle();
        loop {
            let was_idle = reused.is_some();
            let mut pooled = match reused.take() {
                Some(pooled) => pooled,
                None => self.open().await?,
            };
            match work(&mut pooled.session, argument).await {
                // The query read from the old server, and then the follower changed servers and
                // dropped the old one's rows. Caching this answer would bring some of them back.
                _ if !self.follows(&pooled.server) => return Err(DbError::moved()),
                // The session died while idle. The other idle ones most likely did too, so the
                // work is tried again on a new one.
                Err(error) if was_idle && error.fault.needs_new_connection() => {
                    self.idle.lock().clear()
                }
                Err(error) if !pooled.session.survives(&error) => return Err(error),
                result => {
                    pooled.last_used = Instant::now();
                    self.idle.lock().push(pooled);
                    return result;
                }
            }
        }
    }

    /// Passes over sessions that were busy during a reload or a change of servers.
    fn take_idle(&self) -> Option<Pooled> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.pop()).find(|pooled| {
            self.follows(&pooled.server) && Arc::ptr_eq(&pooled.settings, &self.settings.load())
        })
    }

    pub fn follows(&self, server: &Arc<Identity>) -> bool {
        self.server.load().as_ref().is_some_and(|followed| Arc::ptr_eq(followed, server))
    }

    async fn open(&self) -> Result<Pooled, DbError> {
        let settings = self.settings.load_full();
        for _ in 0..TRIES {
            let mut session = Session::open(&settings.url, settings.timeout).await?;
            let reached = Identity::of(&mut session).await?;
            let followed = self.server();
            if let Some(server) = followed.clone().filter(|server| **server == reached) {
                return Ok(Pooled { session, server, settings, last_used: Instant::now() });
            }
            session.close().await;
            if followed.is_none() || self.moved.load(Relaxed) {
                break;
            }
        }
        self.moved.store(true, Relaxed);
        Err(DbError::moved())
    }
}
