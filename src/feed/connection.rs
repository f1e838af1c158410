//! A session, with the state of the feed that suits its database.

use std::time::Duration;

use super::backend::{Feed, Followed, Polled, Reached, Sink};
use super::{Position, mysql, postgres, routes, sqlite};
use crate::catalog::Dependency;
use crate::config::{Engine, Settings, TableSettings};
use crate::db::{self, DbError, Fault, Identity, Indexes, Plan, Session, proof};

/// A short `database.timeout` is for readers. Catalog queries and backlogs get this at least.
pub(super) const LEAST_TIMEOUT: Duration = Duration::from_secs(3);

pub struct FeedConnection {
    pub session: Session,
    pub(super) feed: Box<dyn Feed>,
}

/// Why a table has no plan.
#[derive(Debug)]
pub enum Unfit {
    Settings(Vec<String>),
    Database(DbError),
}

impl Unfit {
    pub fn problems(self) -> impl Iterator<Item = String> {
        match self {
            Unfit::Settings(problems) => problems.into_iter(),
            Unfit::Database(error) => vec![error.to_string()].into_iter(),
        }
    }
}

impl From<DbError> for Unfit {
    fn from(error: DbError) -> Unfit {
        match error.fault {
            Fault::Schema => Unfit::Settings(vec![error.to_string()]),
            _ => Unfit::Database(error),
        }
    }
}

impl FeedConnection {
    pub async fn open(settings: &Settings) -> Result<FeedConnection, DbError> {
        let database = &settings.database;
        let url = &database.url;
        let session = Session::open(url, LEAST_TIMEOUT.max(database.timeout)).await?;
        let feed: Box<dyn Feed> = match url.engine {
            Engine::Postgres => {
                Box::new(postgres::PostgresFeed::new(url.clone(), settings.feed.kind))
            }
            Engine::MySql => Box::new(mysql::Binlog::new(url.clone())),
            Engine::Sqlite => Box::<sqlite::TriggerLog>::default(),
        };
        Ok(FeedConnection { session, feed })
    }

    /// Fails if the address leads to any other server.
    pub async fn open_on(
        server: &Identity,
        settings: &Settings,
    ) -> Result<FeedConnection, DbError> {
        let mut connection = FeedConnection::open(settings).await?;
        if Identity::of(&mut connection.session).await? != *server {
            connection.close().await;
            return Err(DbError::moved());
        }
        Ok(connection)
    }

    pub async fn close(self) {
        self.session.close().await;
    }

    /// Describes a table, and fits its settings to it. See [`Plan::new`] for `served_before`.
    pub async fn plan(
        &mut self,
        settings: &TableSettings,
        served_before: Option<&[String]>,
    ) -> Result<Plan, Unfit> {
        let FeedConnection { session, feed } = self;
        let name = db::locate(session, &settings.source).await?;
        // The version is read first. DDL that slips in after it then shows at the next poll.
        let following = feed.inspect(session, &name).await?;
        let relation = session.dialect().describe(session, &name).await?;
        let all = match settings.list {
            Some(_) => session.dialect().indexes(session, &name).await?,
            None => Vec::new(),
        };
        let implied = proof::implied_conditions(session, &relation, &all, settings).await?;
        let indexes = Indexes { all, implied };
        let mut plan =
            Plan::new(session.engine(), relation, following, &indexes, settings, served_before)
                .map_err(Unfit::Settings)?;
        if !settings.depends_on.is_empty() {
            plan = self.follow_view(plan, &settings.depends_on).await?;
        } else if plan.relation.is_view {
            plan.following.advice += "; `depends_on` has a view followed through its tables";
        }
        let dependence = proof::dependence(&mut self.session, &plan).await?;
        Ok(plan.depending_on(dependence).tracing_cascades())
    }

    pub(super) async fn poll(
        &mut self,
        from: Option<&Position>,
        relations: &[Followed],
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        self.feed.poll(&mut self.session, from, relations, sink).await
    }

    /// Says what would keep the feed silent.
    pub async fn try_feed(&mut self, plans: impl Iterator<Item = &Plan>) -> Result<(), String> {
        let dependencies: Vec<_> = plans.flat_map(Dependency::of).collect();
        if dependencies.is_empty() {
            return Ok(());
        }
        match self.feed.try_out(&mut self.session, &routes::followed(&dependencies)).await {
            Ok(Reached::Stalled(why) | Reached::ShutOut(why)) => Err(why),
            Ok(_) => Ok(()),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Which feed is in use, and then any steps to a better one. It is empty where there is no choice.
    pub async fn summary(&mut self) -> Result<Vec<String>, DbError> {
        self.feed.summary(&mut self.session).await
    }
}
