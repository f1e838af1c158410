//! SQLite's feed. With nothing installed it sees that something was committed, and has the rows in
//! use read again. With triggers it reads their log, and so knows the keys.

mod commits;
mod conflicts;
mod inspect;
mod install;
mod log;
mod poll;
mod schema;
mod triggers;
mod user_triggers;

use async_trait::async_trait;

pub(super) use self::commits::keep_warm;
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

    async fn uninstall_all(&mut self, session: &mut Session) -> Result<Vec<Step>, DbError> {
        let names = install::triggered_tables(session).await?;
        install::uninstall(session, &names).await
    }

    async fn remains(&mut self, session: &mut Session) -> Result<Vec<String>, DbError> {
        install::remains(session).await
    }
}
