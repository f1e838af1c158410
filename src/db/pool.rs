//! Idle sessions. The guard bounds how many are in use, so this neither queues nor pings.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::{DbError, Fault, Fetched, Query, Session, TextRow};
use crate::config::DatabaseSettings;

/// Firewalls and load balancers forget quiet connections without telling either end.
const MAX_IDLE: Duration = Duration::from_secs(60);

pub struct Pool {
    settings: ArcSwap<DatabaseSettings>,
    idle: Mutex<Vec<Idle>>,
    /// Drills stand in for a slow or dead database by delaying or failing work here.
    injected: Mutex<Option<Injected>>,
}

#[derive(Clone, Copy)]
pub enum Injected {
    Delay(Duration),
    Cut,
}

struct Idle {
    session: Session,
    since: Instant,
}

impl Pool {
    pub fn new(settings: DatabaseSettings) -> Pool {
        Pool {
            settings: ArcSwap::from_pointee(settings),
            idle: Mutex::default(),
            injected: Mutex::default(),
        }
    }

    /// New sessions use these settings, such as a rotated password.
    pub fn reconfigure(&self, settings: DatabaseSettings) {
        self.settings.store(Arc::new(settings));
        self.idle.lock().clear();
    }

    pub fn inject(&self, fault: Option<Injected>) {
        *self.injected.lock() = fault;
    }

    /// Suffers whatever was injected.
    pub async fn reach(&self) -> Result<(), DbError> {
        let injected = *self.injected.lock();
        match injected {
            Some(Injected::Cut) => return Err(DbError::new(Fault::Unreachable, "cut by a drill")),
            Some(Injected::Delay(delay)) => tokio::time::sleep(delay).await,
            None => {}
        }
        Ok(())
    }

    pub async fn fetch(&self, query: &Query<'_>) -> Result<Fetched, DbError> {
        self.with(query, |session, query| Box::pin(query.run(session))).await
    }

    pub async fn row(&self, sql: &str) -> Result<TextRow, DbError> {
        self.with(sql, |session, sql| Box::pin(session.row(sql))).await
    }

    pub fn close_long_idle(&self) {
        self.idle.lock().retain(|idle| idle.since.elapsed() < MAX_IDLE);
    }

    async fn with<A: ?Sized, T>(
        &self,
        argument: &A,
        work: impl for<'a> Fn(&'a mut Session, &'a A) -> BoxFuture<'a, Result<T, DbError>>,
    ) -> Result<T, DbError> {
        self.reach().await?;
        let mut reused = self.idle.lock().pop().map(|idle| idle.session);
        loop {
            let was_idle = reused.is_some();
            let mut session = match reused.take() {
                Some(session) => session,
                None => {
                    let settings = self.settings.load_full();
                    Session::open(&settings.url, settings.timeout).await?
                }
            };
            match work(&mut session, argument).await {
                // It died while idle, and its neighbours most likely did too.
                Err(error) if was_idle && error.fault == Fault::Unreachable => {
                    self.idle.lock().clear()
                }
                Err(error) if !session.survives(&error) => {
                    return Err(error);
                }
                result => {
                    self.idle.lock().push(Idle { session, since: Instant::now() });
                    return result;
                }
            }
        }
    }
}
