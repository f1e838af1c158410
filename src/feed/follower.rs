//! The task that polls the feed. It alone decides which server the sidecar follows.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::apply::Flushed;
use super::connection::STALLED;
use super::routes::Routes;
use super::{Applier, BatchEnd, Change, ChangeBatch, FeedConnection, FeedProgress, sqlite};
use crate::cache::{Barrier, Invalidation};
use crate::catalog::{self, Catalog};
use crate::config::Settings;
use crate::db::{DbError, Fault, Identity, Pool, identity};
use crate::guard::{Guard, Rate};
use crate::load::Renewer;
use crate::model::clock::Clock;
use crate::util::Live;

/// However many readers wait at the barrier. With its burst, no second sees over 1,000.
const ROUNDS_PER_SECOND: f64 = 950.0;
/// With no read for this long, the feed polls seldom, until one rouses it.
const DOZE_AFTER: Duration = Duration::from_secs(3);
const DOZE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_millis(500);
/// A backlog is applied this many changes at a time, so that it is never held whole.
const CHANGES_A_BATCH: usize = 512;
/// After so many polls that couldn't read the backlog, or not in time, it is given up as a gap.
const TRIES_AT_A_BACKLOG: u32 = 3;

pub struct Follower {
    pub catalog: Arc<Catalog>,
    pub applier: Arc<Applier>,
    pub renewer: Renewer,
    pub progress: Arc<FeedProgress>,
    pub barrier: Arc<Barrier>,
    pub pool: Arc<Pool>,
    pub guard: Arc<Guard>,
    pub settings: Live<Settings>,
    pub clock: Clock,
}

/// What the task keeps from one round to the next.
pub struct FollowerTask {
    follower: Follower,
    connection: Option<FeedConnection>,
    /// The settings that the connection was opened by.
    settings: Arc<Settings>,
    routes: Routes,
    failed_polls: u32,
    trouble: Option<String>,
    /// Nothing is cached yet, so the lack of a position is no gap.
    is_first_round: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reached {
    /// Every commit that finished before the round has been applied.
    Now,
    /// All that the server has was read, but it is a replica that has stopped replaying.
    Stalled,
}

impl Follower {
    /// `connection` is the one that the tables were described on, if the database could be reached.
    pub async fn start(self, connection: Option<FeedConnection>) -> FollowerTask {
        let mut following = FollowerTask {
            connection: None,
            settings: self.settings.get(),
            routes: Routes::of(&self.catalog),
            failed_polls: 0,
            trouble: None,
            is_first_round: false,
            follower: self,
        };
        // If this fails, the first round connects again.
        if let Some(mut connection) = connection
            && let Ok(server) = Identity::of(&mut connection.session).await
        {
            following.follower.follow(server);
            following.connection = Some(connection);
        }
        following
    }

    /// Opens a connection to whichever server the address leads to, and follows that one from now on.
    async fn connect(&self, settings: &Settings) -> Result<FeedConnection, DbError> {
        let mut connection = FeedConnection::open(settings).await?;
        let server = Identity::of(&mut connection.session).await?;
        if self.pool.server().is_some_and(|followed| *followed == server) {
            return Ok(connection);
        }
        // This comes first, so that no query on the old server can store a row after what follows.
        self.pool.follow(None);
        if self.progress.server().is_some() {
            tracing::warn!("the database restarted, or is another server or role than before");
            for table in self.catalog.tables() {
                if table.shape.is_followed() && table.is_self_contained() {
                    // The next poll either shows that nothing was lost, or reports a gap.
                    table.cache.distrust_rows_before(self.clock.now());
                } else {
                    table.cache.lock().invalidate(Invalidation::Everything);
                }
            }
        }
        // The tables may differ there, and no query may run on it by the old server's definitions.
        catalog::describe_all(&self.catalog, &mut connection).await?;
        self.follow(server);
        Ok(connection)
    }

    fn follow(&self, server: Identity) {
        let server = Arc::new(server);
        self.progress.set_server(server.clone());
        self.pool.follow(Some(server));
    }

    fn reads_so_far(&self) -> u64 {
        self.catalog.by_name().values().map(|listing| listing.stats.all_reads()).sum()
    }
}

impl FollowerTask {
    /// Takes the feed's first position, before anything is cached.
    pub async fn begin(&mut self) {
        self.is_first_round = true;
        self.round().await;
        self.is_first_round = false;
    }

    pub async fn run(mut self) {
        let barrier = self.follower.barrier.clone();
        let pace = Rate::new(ROUNDS_PER_SECOND);
        let mut reads_before = 0;
        let mut last_used = Instant::now();
        loop {
            pace.take(1).await;
            let began = Instant::now();
            self.round().await;

            let reads = self.follower.reads_so_far();
            if reads != reads_before {
                reads_before = reads;
                last_used = began;
            }
            let is_healthy = self.trouble.is_none();
            let is_dozing = is_healthy && began > last_used + DOZE_AFTER;
            barrier.set_dozing(is_dozing);
            let mut interval = self.settings.feed.poll_interval;
            if is_dozing || self.routes.tables.is_empty() {
                interval = interval.max(DOZE);
            }
            // Unasked, it keeps the database busy for half of the time at most.
            let rest = interval.max((began.elapsed() * 2).min(LONGEST_REST));
            if !is_healthy {
                tokio::time::sleep(RETRY).await;
            }
            let was_asked =
                tokio::time::timeout_at(began + rest, barrier.rounds.wanted()).await.is_ok();
            if was_asked {
                last_used = Instant::now();
            }
        }
    }

    async fn round(&mut self) {
        let barrier = self.follower.barrier.clone();
        let began = self.follower.clock.now();
        barrier.rounds.begin(began);
        let mut result = self.catch_up().await;
        // A connection that was cut says nothing yet about the server.
        let was_cut = |error: &DbError| error.fault.needs_new_connection();
        if self.trouble.is_none() && result.as_ref().is_err_and(was_cut) {
            result = self.catch_up().await;
        }
        if matches!(result, Ok(Reached::Now)) {
            barrier.confirm(began);
            barrier.rounds.succeed(began);
        } else {
            barrier.rounds.fail(began);
        }

        if result.as_ref().is_err_and(|error| error.fault.is_lost()) {
            self.follower.guard.suspect();
        }
        let trouble = match result {
            Ok(Reached::Now) => None,
            Ok(Reached::Stalled) => Some(STALLED.into()),
            Err(error) => Some(error.to_string()),
        };
        match (&self.trouble, &trouble) {
            (None, Some(trouble)) => {
                tracing::warn!(%trouble, "lost touch with the database's changes")
            }
            (Some(_), None) => tracing::info!("in touch with the database's changes again"),
            _ => {}
        }
        self.trouble = trouble;
    }

    /// The connection is kept only if all went well.
    async fn catch_up(&mut self) -> Result<Reached, DbError> {
        let follower = &self.follower;
        follower.pool.reach().await?;
        let settings = follower.settings.get();
        let was_reloaded = !Arc::ptr_eq(&settings, &self.settings);
        let has_moved = follower.pool.take_move();
        self.settings = settings;
        let mut connection = match self.connection.take() {
            Some(connection) if !was_reloaded && !has_moved => connection,
            _ => follower.connect(&self.settings).await?,
        };
        // New connections fail, as when the password is wrong on a server that was switched to. If the
        // server that is followed takes no writes, they may be going elsewhere.
        if follower.pool.take_failed_checks()
            && identity::is_read_only(&mut connection.session).await?
        {
            follower.pool.follow(None);
            connection = follower.connect(&self.settings).await?;
        }
        catalog::describe_handed_over(&follower.catalog, &mut connection).await?;
        if self.routes.catalog_version != follower.catalog.version() {
            self.routes = Routes::of(&follower.catalog);
        }
        let reached =
            self.poll(&mut connection).await.inspect_err(|error| self.note_failure(error))?;
        self.failed_polls = 0;
        self.connection = Some(connection);
        Ok(reached)
    }

    async fn poll(&mut self, connection: &mut FeedConnection) -> Result<Reached, DbError> {
        let Follower { applier, progress, .. } = &self.follower;
        let routes = &self.routes;
        if routes.tables.is_empty() {
            progress.set_position(None);
            return Ok(Reached::Now);
        }
        let from = progress.position().filter(|_| self.failed_polls < TRIES_AT_A_BACKLOG);
        let mut flushed = Flushed::new();
        let mut apply = |changes, end| {
            applier.apply(ChangeBatch { from: from.clone(), changes, end }, routes, &mut flushed)
        };
        let mut changes = Vec::new();
        let mut gather = |change: Change| {
            changes.push(change);
            if changes.len() == CHANGES_A_BATCH {
                apply(std::mem::take(&mut changes), BatchEnd::Unfinished);
            }
        };
        let polled = match connection.poll(from.as_ref(), &routes.relations, &mut gather).await {
            Ok(polled) => polled,
            Err(error) => {
                // These rows are known to have changed, whatever came after them.
                apply(changes, BatchEnd::Unfinished);
                return Err(error);
            }
        };
        if !polled.gap || self.is_first_round {
            sqlite::keep_warm(&self.follower.renewer, &changes, routes, &mut flushed).await;
            let end = BatchEnd::At(polled.position);
            applier.apply(ChangeBatch { from, changes, end }, routes, &mut flushed);
        } else {
            if from.is_some() {
                tracing::warn!(
                    "the change feed has a gap; dropping the entries of followed tables"
                );
            }
            apply(changes, BatchEnd::Gap(polled.position));
        }
        if polled.stalled {
            return Ok(Reached::Stalled);
        }
        routes.tables.iter().for_each(|table| table.cache.trust_rows());
        Ok(Reached::Now)
    }

    fn note_failure(&mut self, error: &DbError) {
        match error.fault {
            Fault::Slow | Fault::NoAnswer | Fault::Input | Fault::Data => self.failed_polls += 1,
            // The feed may have been removed, and a description will then say so.
            Fault::Schema | Fault::Denied => {
                self.routes.tables.iter().for_each(|table| table.mark_for_description());
                self.follower.catalog.descriptions.ask(self.follower.clock.now());
            }
            _ => {}
        }
    }
}
