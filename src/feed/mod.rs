//! Change feeds: what each database says has changed, behind one trait.

mod examine;
mod follow;
mod install;
mod mysql;
mod postgres;
mod sqlite;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub(crate) use self::examine::{Startup, examine};
pub(crate) use self::follow::{Follower, backfill};
pub(crate) use self::install::{Action, Step, apply, steps};
pub use self::install::{install, uninstall};
use crate::cache::{Change, Position};
use crate::config::{DatabaseSettings, Engine, TableSettings};
use crate::db::{self, DbError, Fault, Following, Name, Plan, Session, proof};
use crate::model::key::Key;

/// Takes a change, and the index of the plan that it is for.
type Sink<'a> = &'a mut (dyn FnMut(usize, Change) + Send);

#[derive(Debug, Default)]
struct Polled {
    /// Where the next poll starts.
    position: Option<Position>,
    /// Changes may have been missed.
    gap: bool,
    /// Plans whose tables may no longer be as described.
    redefined: Vec<usize>,
    /// A replica has stopped replaying, so "no change" means nothing.
    stalled: bool,
}

#[async_trait]
trait Feed: Send {
    /// What this feed can tell about a table now.
    async fn inspect(&mut self, session: &mut Session, name: &Name) -> Result<Following, DbError>;

    /// Reports every change that came after `from` and was committed before this call.
    /// With no `from` it reports a gap. A feed lives no longer than the session it is used on.
    async fn poll(
        &mut self,
        session: &mut Session,
        from: Option<&Position>,
        plans: &[Arc<Plan>],
        sink: Sink<'_>,
    ) -> Result<Polled, DbError>;

    /// What makes the feed log the given columns of the given tables.
    async fn install(&mut self, _: &mut Session, _: &[Wanted]) -> Result<Vec<Step>, DbError> {
        Ok(Vec::new())
    }

    async fn uninstall(&mut self, _: &mut Session, _: &[Name]) -> Result<Vec<Step>, DbError> {
        Ok(Vec::new())
    }
}

/// A table to be followed.
struct Wanted {
    name: Name,
    columns: Vec<String>,
    /// It already is, by all these columns.
    done: bool,
}

/// A short `database.timeout` is for readers. Catalog queries and backlogs get this at least.
const LEAST_TIMEOUT: Duration = Duration::from_secs(3);
const STALLED: &str = "the replica has stopped replaying";
const INSTALL_ADVICE: &str = "run `seawall feed install`";

/// A session, and the feed's state on it.
pub(crate) struct Link {
    session: Session,
    feed: Box<dyn Feed>,
}

/// Why a table has no plan.
#[derive(Debug)]
enum Unfit {
    Settings(Vec<String>),
    Database(DbError),
}

impl Unfit {
    fn problems(self) -> impl Iterator<Item = String> {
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

impl Link {
    async fn open(
        DatabaseSettings { url, timeout, .. }: &DatabaseSettings,
    ) -> Result<Link, DbError> {
        let session = Session::open(url, LEAST_TIMEOUT.max(*timeout)).await?;
        let feed: Box<dyn Feed> = match url.engine {
            Engine::Postgres => Box::<postgres::TriggerLog>::default(),
            Engine::MySql => Box::new(mysql::Binlog::new(url.clone())),
            Engine::Sqlite => Box::<sqlite::TriggerLog>::default(),
        };
        Ok(Link { session, feed })
    }

    async fn plan(&mut self, settings: &TableSettings) -> Result<Plan, Unfit> {
        let Link { session, feed } = self;
        let name = db::locate(session, &settings.source).await?;
        // The version first: DDL that slips in after it then shows at the next poll.
        let following = feed.inspect(session, &name).await?;
        let relation = session.dialect().describe(session, &name).await?;
        let implied = proof::implied_conditions(session, &relation, settings).await?;
        let plan = Plan::new(session.engine(), relation, following, &implied, settings)
            .map_err(Unfit::Settings)?;
        let dependence = proof::dependence(session, &plan).await?;
        Ok(plan.depending_on(dependence))
    }

    /// Polls once, and says what would keep the feed silent.
    pub async fn try_feed(&mut self, plans: impl Iterator<Item = &Plan>) -> Result<(), String> {
        let followed: Vec<_> =
            plans.filter(|plan| plan.shape.is_followed()).cloned().map(Arc::new).collect();
        if followed.is_empty() {
            return Ok(());
        }
        match self.feed.poll(&mut self.session, None, &followed, &mut |_, _| {}).await {
            Ok(polled) if polled.stalled => Err(STALLED.into()),
            polled => polled.map(drop).map_err(|error| error.to_string()),
        }
    }
}

/// A key as a change carries it.
enum Logged {
    Key(Key),
    /// There is no row on this side of the change, or a part of its key is NULL.
    Nothing,
    Unknown,
}

impl Logged {
    /// From the text of each part, `None` standing for NULL.
    fn parse(plan: &Plan, parts: impl Iterator<Item = Option<impl AsRef<str>>>) -> Logged {
        let Some(parts) = parts.collect::<Option<Vec<_>>>() else { return Logged::Nothing };
        plan.shape.key.parse(&parts).map_or(Logged::Unknown, Logged::Key)
    }
}

/// Reports one row's change to the plan at `index`.
fn report(sink: Sink<'_>, index: usize, plan: &Plan, old: Logged, new: Logged) {
    if plan.shape.coverage != db::Coverage::Keys
        || matches!((&old, &new), (Logged::Unknown, _) | (_, Logged::Unknown))
    {
        return sink(index, Change::Everything);
    }
    let new = if let Logged::Key(key) = new { Some(key) } else { None };
    if let Logged::Key(old) = old
        && new.as_ref() != Some(&old)
    {
        sink(index, Change::Removed(old));
    }
    if let Some(new) = new {
        sink(index, Change::Written(new));
    }
}

/// Where each of the plan's key columns stands among those that its triggers log.
fn logged_places(plan: &Plan) -> impl Iterator<Item = usize> {
    let logged = &plan.following.logged;
    plan.key.iter().filter_map(|column| logged.iter().position(|name| *name == column.name))
}

/// Names a table and its logged columns in a trigger log.
fn tag(name: &Name, columns: &[String]) -> u32 {
    twox_hash::XxHash3_64::oneshot(format!("{name}\0{}", columns.join("\0")).as_bytes()) as u32 >> 1
}

fn plans_tagged<'a>(
    plans: &'a [Arc<Plan>],
    tag: &'a str,
) -> impl Iterator<Item = (usize, &'a Arc<Plan>)> {
    plans.iter().enumerate().filter(move |(_, plan)| plan.following.tag == tag)
}
