//! PostgreSQL's feeds. Each poll begins alike, and then goes to the one that the tables are followed by.
//!
//! | File | Job |
//! | --- | --- |
//! | `logical` | Reads the write-ahead log, and installs nothing |
//! | `triggers` | Installs triggers, and reads the log that they write |
//! | `first_triggers` | Reads version 1 of that log, until `feed install` has migrated it |
//! | `look`, `snapshot`, `cursor` | Which transactions have ended, and a place to go on from |
//! | `definitions`, `watch` | Tables' versions, and a cheap way to learn that one may have changed |
//! | `outline` | Tells a new version that leaves the rows alone from one that may not |
//! | `statements` | Prepares what runs at every poll, where no pooler is in the way |
//! | `family` | A table's partitions and heirs |

mod cursor;
mod definitions;
mod family;
mod first_triggers;
mod logical;
mod look;
mod outline;
mod snapshot;
mod statements;
mod triggers;
mod watch;

use std::hash::{BuildHasher, Hash, Hasher};

use async_trait::async_trait;

use self::logical::Decoding;
use self::look::Looker;
use self::statements::Statements;
use self::triggers::LogReader;
use self::watch::{Relations, Watch};
use super::backend::{Feed, Followed, Polled, Reached, Sink, Wanted};
use super::{InstallOptions, Position, Step};
use crate::config::{DatabaseUrl, FeedKind};
use crate::db::{DbError, Following, Method, Name, Session};

pub(super) struct PostgresFeed {
    url: DatabaseUrl,
    kind: FeedKind,
    polling: Polling,
    /// Its stream is a connection of its own, which can outlast the session.
    decoding: Decoding,
}

/// What the polls on one session have learned.
#[derive(Default)]
struct Polling {
    statements: Statements,
    looker: Looker,
    watch: Watch,
    log: LogReader,
    /// A digest of the relations of the last good poll, and the method that it read them by.
    last: Option<(u64, Method)>,
}

impl PostgresFeed {
    pub fn new(url: DatabaseUrl, kind: FeedKind) -> PostgresFeed {
        let decoding = Decoding::new(url.clone());
        PostgresFeed { polling: Polling::default(), url, kind, decoding }
    }

    /// All the tables of a database are followed in one way, so that the feed has one position.
    async fn method(&self, session: &mut Session) -> Result<Method, DbError> {
        Ok(match self.kind {
            FeedKind::Logical => Method::Logical,
            FeedKind::Auto => triggers::installed(session).await?.unwrap_or(Method::Logical),
            FeedKind::Triggers => triggers::installed(session).await?.unwrap_or(Method::Triggers),
        })
    }

    async fn poll_once(
        &mut self,
        session: &mut Session,
        from: Option<&Position>,
        relations: &[Followed],
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        let digest = digest(relations);
        let (method, which) = match self.polling.last.take() {
            Some((last, method)) if last == digest => (method, Relations::Same),
            _ => (self.method(session).await?, Relations::Other),
        };
        if method != Method::Logical {
            self.decoding.let_go(session).await;
        }
        let Polling { statements, looker, watch, log, .. } = &mut self.polling;
        statements.set_up(session, &self.url).await?;
        let stamp = watch.statement(statements);
        let look = looker.look(session, statements, &stamp).await?;
        if method != Method::FirstTriggers {
            watch.check(session, statements, &look, (method, relations, which), sink).await?;
        }
        let mut polled = match method {
            Method::Logical => {
                self.decoding.poll(session, &look, from, relations, which, sink).await
            }
            Method::FirstTriggers => {
                first_triggers::poll(session, &look, from, relations, sink).await
            }
            _ => log.poll(session, statements, &look, from, (relations, which), sink).await,
        }?;
        if look.is_stalled {
            polled.reached = Reached::stalled_replica();
        }
        self.polling.last = Some((digest, method));
        Ok(polled)
    }
}

#[async_trait]
impl Feed for PostgresFeed {
    async fn inspect(&mut self, session: &mut Session, name: &Name) -> Result<Following, DbError> {
        match self.method(session).await? {
            Method::Logical => logical::following(session, name, self.kind).await,
            Method::FirstTriggers => first_triggers::following(session, name).await,
            _ => triggers::following(session, name).await,
        }
    }

    async fn poll(
        &mut self,
        session: &mut Session,
        from: Option<&Position>,
        relations: &[Followed],
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        let polled = self.poll_once(session, from, relations, sink).await;
        // A server that is shutting down waits for its streams to be read or closed.
        if polled.as_ref().is_err_and(|error| error.fault.is_lost()) {
            self.decoding.close();
        }
        polled
    }

    async fn try_out(
        &mut self,
        session: &mut Session,
        relations: &[Followed],
    ) -> Result<Reached, DbError> {
        match self.method(session).await? {
            Method::Logical => logical::try_out(session, &self.url).await,
            _ => Ok(self.poll_once(session, None, relations, &mut |_| {}).await?.reached),
        }
    }

    async fn news(&mut self) {
        self.decoding.news().await;
    }

    fn brings_news(&self) -> bool {
        self.decoding.is_open()
    }

    fn move_to_new_session(&mut self, url: &DatabaseUrl) -> bool {
        self.url = url.clone();
        self.polling = Polling::default();
        self.decoding.set_url(url.clone());
        true
    }

    async fn let_go(&mut self, session: &mut Session) {
        self.decoding.let_go(session).await;
    }

    async fn summary(&mut self, session: &mut Session) -> Result<Vec<String>, DbError> {
        let method = self.method(session).await?;
        logical::summary(session, method, self.kind).await
    }

    async fn install(
        &mut self,
        session: &mut Session,
        wanted: &[Wanted],
        options: InstallOptions,
    ) -> Result<Vec<Step>, DbError> {
        triggers::install(session, wanted, options).await
    }

    async fn uninstall(
        &mut self,
        session: &mut Session,
        names: &[Name],
    ) -> Result<Vec<Step>, DbError> {
        triggers::uninstall(session, names).await
    }

    async fn uninstall_all(&mut self, session: &mut Session) -> Result<Vec<Step>, DbError> {
        let mut steps = triggers::uninstall_all(session).await?;
        steps.extend(logical::drop_idle_slots(session).await?);
        Ok(steps)
    }

    async fn remains(&mut self, session: &mut Session) -> Result<Vec<String>, DbError> {
        let mut remains = triggers::remains(session).await?;
        remains.extend(logical::remains(session).await?);
        Ok(remains)
    }
}

fn digest(relations: &[Followed]) -> u64 {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    for relation in relations {
        (&relation.name, &relation.following.version, &relation.column_names).hash(&mut hasher);
    }
    hasher.finish()
}
