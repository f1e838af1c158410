//! The task that polls the feed, in rounds, or in a fleet listens to the member that does.

mod connect;
mod poll;

use std::sync::Arc;

use tokio::time::Instant;

use super::backend::{Feed, Reached};
use super::pace::{
    self, BESIDE_NEWS, Demand, NEWS_PER_SECOND, RETRY, ROUNDS_BURST_SECONDS, ROUNDS_PER_SECOND,
};
use super::relay::Leader;
use super::routes::Routes;
use super::{Applier, FeedConnection, FeedProgress};
use crate::cache::Barrier;
use crate::catalog::{self, Catalog};
use crate::config::Settings;
use crate::db::{DbError, Fault, Identity, Pool};
use crate::fleet::{Group, Relay, Role};
use crate::guard::{Guard, Rate};
use crate::load::Renewer;
use crate::model::clock::{Clock, Time};
use crate::util::Live;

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
    pub relay: Option<Arc<Relay>>,
}

/// What the task keeps from one round to the next.
pub struct FollowerTask {
    pub(super) follower: Follower,
    pub(super) connection: Option<FeedConnection>,
    /// The feed of a session that failed, in case it can go on with the next.
    pub(super) spare_feed: Option<Box<dyn Feed>>,
    /// The settings that the connection was opened by.
    settings: Arc<Settings>,
    pub(super) routes: Routes,
    pub(super) demand: Demand,
    news_pace: Rate,
    /// Set while this sidecar polls for its fleet.
    leader: Option<Leader>,
    /// Whether its own polls may have applied changes that lie beyond the position.
    is_ahead: bool,
    failed_polls: u32,
    trouble: Option<String>,
    /// Nothing is cached yet, so the lack of a position is no gap.
    pub(super) is_first_round: bool,
}

impl Follower {
    /// `connection` is the one that the tables were described on, if the database could be reached.
    pub async fn start(self, connection: Option<FeedConnection>) -> FollowerTask {
        let mut following = FollowerTask {
            connection: None,
            spare_feed: None,
            demand: Demand::new(),
            news_pace: Rate::new(NEWS_PER_SECOND),
            leader: None,
            settings: self.settings.get(),
            routes: Routes::of(&self.catalog),
            is_ahead: false,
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

    fn group(&self) -> Option<Group> {
        self.relay.as_ref()?.group()
    }
}

impl FollowerTask {
    /// Takes the feed's first position, before anything is cached.
    pub async fn begin(&mut self) {
        self.is_first_round = true;
        match self.take_role().await {
            Role::Listener => self.listen().await,
            _ => self.round().await,
        }
        self.is_first_round = false;
    }

    pub async fn run(mut self) {
        let pace = Rate::with_burst(ROUNDS_PER_SECOND, ROUNDS_BURST_SECONDS);
        loop {
            let sharers = match self.take_role().await {
                Role::Listener => {
                    self.listen().await;
                    continue;
                }
                Role::CutOff => {
                    self.stay_silent().await;
                    continue;
                }
                Role::Leader => 1,
                // Together, members that have lost their tier poll as often as one would.
                Role::Alone { members } => members,
            };
            pace.set(ROUNDS_PER_SECOND / f64::from(sharers));
            pace.take(1).await;
            let began = Instant::now();
            self.round().await;
            self.rest(began, sharers).await;
        }
    }

    async fn take_role(&mut self) -> Role {
        let Some(relay) = self.follower.relay.clone() else { return Role::Alone { members: 1 } };
        let role = relay.role().await;
        let last = self.leader.take().filter(|_| role == Role::Leader);
        self.leader = match last {
            Some(leader) if !leader.has_left_its_group() => Some(leader),
            // The listeners come along to the new group, from where its last entry left them.
            Some(leader) => Some(Leader::new(relay, leader.start())),
            None if role == Role::Leader => {
                self.take_up_history(&relay).await;
                // A stream that is open won't bring those changes again.
                let has_stream = self.connection.is_some() || self.spare_feed.is_some();
                let start =
                    self.follower.progress.mark().filter(|_| !(self.is_ahead && has_stream));
                Some(Leader::new(relay, start))
            }
            None => None,
        };
        role
    }

    /// Waits until the next round is due, or somebody asks for one, or the database has news.
    async fn rest(&mut self, began: Instant, sharers: u32) {
        let Follower { barrier, catalog, clock, .. } = &self.follower;
        let is_healthy = self.trouble.is_none();
        let is_dozing = is_healthy && self.demand.is_idle(catalog);
        barrier.set_dozing(is_dozing);
        let mut interval = self.settings.feed.poll_interval * sharers;
        if !self.is_ahead && self.connection.as_ref().is_some_and(|it| it.feed.brings_news()) {
            interval = interval.max(BESIDE_NEWS);
        }
        let took = began.elapsed();
        let period = pace::period(interval, is_dozing || self.routes.tables.is_empty(), took);
        barrier.set_period(period + took.min(period));
        if !is_healthy {
            tokio::time::sleep(RETRY).await;
        }
        let news = async {
            if let Some(pause) = pace::pause_before_news(took) {
                tokio::time::sleep(pause).await;
            }
            match self.connection.as_mut().filter(|_| !is_dozing) {
                Some(connection) => connection.feed.news().await,
                None => std::future::pending().await,
            }
            self.news_pace.set(NEWS_PER_SECOND / f64::from(sharers));
            self.news_pace.take(1).await;
        };
        let members = async {
            match &mut self.leader {
                Some(leader) => leader.wanted(clock, &mut self.demand).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = barrier.rounds.wanted() => self.demand.note_use(),
            () = members => {}
            () = news => {}
            () = tokio::time::sleep_until(began + period) => {}
        }
    }

    pub(super) async fn round(&mut self) {
        let Follower { barrier, clock, .. } = &self.follower;
        let barrier = barrier.clone();
        if let Some(leader) = &mut self.leader {
            leader.gather_asks(clock, &mut self.demand);
        }
        let began = clock.now();
        barrier.rounds.begin(began);
        self.follower.relay.iter().for_each(|relay| relay.note_poll());
        let mut result = self.catch_up().await;
        // A connection that was cut says nothing yet about the server.
        let was_cut = |error: &DbError| error.fault.needs_new_connection();
        if self.trouble.is_none() && result.as_ref().is_err_and(was_cut) {
            result = self.catch_up().await;
        }
        if result.as_ref().is_err_and(|error| error.fault.is_lost() || error.fault == Fault::Login)
        {
            self.follower.guard.suspect();
        }
        if !matches!(result, Err(_) | Ok(Reached::ShutOut(_))) {
            self.follower.relay.iter().for_each(|relay| relay.note_success());
        }

        self.is_ahead = !matches!(result, Ok(Reached::Now));
        let (confirmed, trouble) = match result {
            Ok(Reached::Now) => (Some(began), None),
            Ok(Reached::Earlier(ago)) => (Some(began - ago), None),
            Ok(Reached::NoFurther) => (None, None),
            Ok(Reached::Stalled(why) | Reached::ShutOut(why)) => (None, Some(why)),
            Err(error) => (None, Some(error.to_string())),
        };
        if let Some(leader) = &mut self.leader {
            leader.answer(confirmed, trouble.as_deref(), &self.routes);
        }
        self.end_round(began, confirmed, trouble);
    }

    /// Every commit that finished before `confirmed` has been applied.
    pub(super) fn end_round(
        &mut self,
        began: Time,
        confirmed: Option<Time>,
        trouble: Option<String>,
    ) {
        let barrier = &self.follower.barrier;
        if let Some(confirmed) = confirmed {
            self.routes.tables.iter().for_each(|table| table.cache.trust_rows());
            barrier.confirm(confirmed);
        }
        match (&self.trouble, &trouble) {
            (None, Some(trouble)) => {
                tracing::warn!(%trouble, "lost touch with the database's changes")
            }
            (Some(_), None) => tracing::info!("in touch with the database's changes again"),
            _ => {}
        }
        if trouble.is_none() {
            barrier.rounds.succeed(began);
        } else {
            barrier.rounds.fail(began);
        }
        if self.trouble != trouble {
            self.follower.progress.set_trouble(trouble.clone());
        }
        self.trouble = trouble;
    }

    /// The connection is kept only if all went well.
    async fn catch_up(&mut self) -> Result<Reached, DbError> {
        let group = self.follower.group();
        let mut connection = self.current_connection().await?;
        // On another server, this sidecar may have another role.
        if self.follower.group() != group {
            self.connection = Some(connection);
            return Ok(Reached::NoFurther);
        }
        catalog::describe_handed_over(&self.follower.catalog, &mut connection).await?;
        self.update_routes();
        match self.poll(&mut connection).await {
            Ok(reached) => {
                self.failed_polls = 0;
                self.connection = Some(connection);
                Ok(reached)
            }
            Err(error) => {
                self.note_failure(&error);
                self.spare_feed = Some(connection.feed);
                Err(error)
            }
        }
    }

    pub(super) fn update_routes(&mut self) {
        if self.routes.catalog_version != self.follower.catalog.version() {
            self.routes = Routes::of(&self.follower.catalog);
        }
    }
}
