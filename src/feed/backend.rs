//! What each database's feed has to provide.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Change, Datum, Event, InstallOptions, Position, Step};
use crate::config::DatabaseUrl;
use crate::db::{Column, DbError, Following, Name, Session};

pub(super) const INSTALL_ADVICE: &str = "run `seawall feed install`";

#[async_trait]
pub(super) trait Feed: Send {
    /// What this feed can tell about a relation now.
    async fn inspect(&mut self, session: &mut Session, name: &Name) -> Result<Following, DbError>;

    /// Reports every change to `relations` that came after `from` and was committed before this call.
    /// With no `from` it reports a gap. It is used on one session, unless it moves to another.
    async fn poll(
        &mut self,
        session: &mut Session,
        from: Option<&Position>,
        relations: &[Followed],
        sink: Sink<'_>,
    ) -> Result<Polled, DbError>;

    /// For `check`: how far a first poll would get. It leaves nothing behind.
    async fn try_out(
        &mut self,
        session: &mut Session,
        relations: &[Followed],
    ) -> Result<Reached, DbError> {
        Ok(self.poll(session, None, relations, &mut |_| {}).await?.reached)
    }

    /// For `check`: which feed this is, and then any steps to a better one.
    async fn summary(&mut self, _: &mut Session) -> Result<Vec<String>, DbError> {
        Ok(Vec::new())
    }

    /// Resolves when a poll is likely to find changes, if the database says so by itself.
    async fn news(&mut self) {
        std::future::pending().await
    }

    /// Whether [`Feed::news`] tells of every commit, so that polls on a timer can be few.
    fn brings_news(&self) -> bool {
        false
    }

    /// Whether it can go on with another session on the same server. If not, a new one is made.
    fn move_to_new_session(&mut self, _: &DatabaseUrl) -> bool {
        false
    }

    /// Gives up whatever it holds on the server, since no poll is to come for now.
    async fn let_go(&mut self, _: &mut Session) {}

    /// What makes the feed log the given columns of the given tables.
    async fn install(
        &mut self,
        _: &mut Session,
        _: &[Wanted],
        _: InstallOptions,
    ) -> Result<Vec<Step>, DbError> {
        Ok(Vec::new())
    }

    async fn uninstall(&mut self, _: &mut Session, _: &[Name]) -> Result<Vec<Step>, DbError> {
        Ok(Vec::new())
    }

    /// Also what other sidecars' settings had installed.
    async fn uninstall_all(&mut self, _: &mut Session) -> Result<Vec<Step>, DbError> {
        Ok(Vec::new())
    }

    /// Names each thing of ours that the database has.
    async fn remains(&mut self, _: &mut Session) -> Result<Vec<String>, DbError> {
        Ok(Vec::new())
    }
}

pub(super) type Sink<'a> = &'a mut (dyn FnMut(Change) + Send);

#[derive(Debug, Default)]
pub(super) struct Polled {
    /// Where the next poll starts.
    pub position: Option<Position>,
    /// Changes may have been missed.
    pub gap: bool,
    pub reached: Reached,
}

/// Up to when every commit has been reported.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Reached {
    /// Up to the start of the poll.
    #[default]
    Now,
    /// Up to this long before it. Some later commits may have been reported too.
    Earlier(Duration),
    /// No later than before, though the feed is moving.
    NoFurther,
    /// For this reason, "no change" means nothing.
    Stalled(String),
    /// The same, where the cause may lie with this sidecar alone.
    ShutOut(String),
}

impl Reached {
    pub fn stalled_replica() -> Reached {
        Reached::Stalled("the replica has stopped replaying".into())
    }
}

/// A relation that a poll reports on.
pub(super) struct Followed {
    pub name: Arc<Name>,
    /// As [`Feed::inspect`] found it.
    pub following: Following,
    /// The columns whose values are wanted. There are none if nothing follows it by key.
    pub columns: Vec<Column>,
    pub column_names: Arc<[String]>,
}

impl Followed {
    pub fn change(&self, event: Event) -> Change {
        Change { relation: self.name.clone(), event }
    }

    /// Each side has a value for each of `columns`.
    pub fn row_change(&self, old: Option<Vec<Datum>>, new: Option<Vec<Datum>>) -> Change {
        self.partial_change(old, new, 0)
    }

    /// The same, where some columns are known to be [unchanged](Following::unchanged_bit).
    pub fn partial_change(
        &self,
        old: Option<Vec<Datum>>,
        new: Option<Vec<Datum>>,
        unchanged: u128,
    ) -> Change {
        self.change(Event::Row { columns: self.column_names.clone(), old, new, unchanged })
    }

    /// Equal for two sidecars that would read the relation's changes alike.
    pub fn fingerprint(&self) -> u32 {
        self.fingerprint_at(&self.following.version)
    }

    /// The same, were the relation of another version.
    pub fn fingerprint_at(&self, version: &str) -> u32 {
        let Following { method, tag, logged, cascades, replica, .. } = &self.following;
        let columns: Vec<_> =
            self.columns.iter().map(|it| (&it.name, it.position, &it.type_name)).collect();
        let all = (&self.name, method, tag, version, logged, cascades, replica, columns);
        twox_hash::XxHash3_64::oneshot(format!("{all:?}").as_bytes()) as u32
    }

    /// Where a column stands among those that a trigger logs.
    pub fn logged_place(&self, column: &Column) -> Option<usize> {
        self.following.logged.iter().position(|name| *name == column.name)
    }
}

/// A table that `feed install` is to have followed.
pub(super) struct Wanted {
    pub name: Name,
    pub columns: Vec<String>,
    /// It already is, by all these columns.
    pub done: bool,
}

/// Names a table and its logged columns in a trigger log.
pub(super) fn tag(name: &Name, columns: &[String]) -> u32 {
    twox_hash::XxHash3_64::oneshot(format!("{name}\0{}", columns.join("\0")).as_bytes()) as u32 >> 1
}
