//! SQLite's feed: a trigger log, read when `data_version` moves. A table with no triggers is
//! dropped whole by any commit.

mod conflicts;
mod inspect;
mod install;
mod poll;
mod schema;
mod triggers;
mod user_triggers;

use async_trait::async_trait;

use super::backend::{Feed, Followed, Polled, Sink, Wanted};
use super::{InstallOptions, Position, Step};
use crate::db::{DbError, Following, Name, Session};

#[derive(Default)]
pub(super) struct TriggerLog {
    poller: poll::Poller,
}

#[async_trait]
impl Feed for TriggerLog {
    async fn inspect(&mut self, session: &mut Session, name: &Name) -> Result<Following, DbError> {
        inspect::following(session, name).await
    }

    async fn poll(
        &mut self,
        session: &mut Session,
        from: Option<&Position>,
        relations: &[Followed],
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        self.poller.poll(session, from, relations, sink).await
    }

    async fn install(
        &mut self,
        session: &mut Session,
        wanted: &[Wanted],
        _: InstallOptions,
    ) -> Result<Vec<Step>, DbError> {
        install::install(session, wanted).await
    }

    async fn uninstall(
        &mut self,
        session: &mut Session,
        names: &[Name],
    ) -> Result<Vec<Step>, DbError> {
        install::uninstall(session, names).await
    }
}
