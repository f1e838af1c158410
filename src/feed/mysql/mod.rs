//! The feed of MySQL and MariaDB: the row binlog, by file and position. Nothing is installed.
//!
//! | File | Job |
//! | --- | --- |
//! | `inspect`, `cascades` | Whether a table can be followed, and which other tables' changes reach it |
//! | `stream` | The replication connection |
//! | `events` | What each event means for the followed relations |
//! | `rows` | Reads a row event |
//! | `tokens`, `statement` | Reads a statement |
//! | `writes` | Whether a write in statement format stayed within its table |

mod cascades;
mod events;
mod inspect;
mod rows;
mod statement;
mod stream;
mod tokens;
mod writes;

use std::time::{Duration, Instant};

use async_trait::async_trait;

use self::events::{EventReader, Memory};
use self::inspect::Replication;
use self::stream::{BinlogPlace, Continuity, EventStream};
use super::backend::{Feed, Followed, Polled, Reached, Sink};
use super::{Event, Position};
use crate::config::DatabaseUrl;
use crate::db::identity::{MYSQL_RUN, MYSQL_SERVER};
use crate::db::{DbError, Following, Name, Session, TextRow, sql};
use crate::model::flush::FlushCause;

const REPLICATION_CHECK: Duration = Duration::from_millis(500);
/// How often one poll asks about writes in statement format, and then reads on.
const MOST_QUESTIONS: usize = 3;

pub(super) struct Binlog {
    url: DatabaseUrl,
    server: Option<BinlogServer>,
    stream: Option<(EventStream, Memory)>,
    replication: Option<(Instant, Replication)>,
}

#[derive(Clone)]
struct BinlogServer {
    identity: String,
    run: String,
    is_mariadb: bool,
    /// From 8.2, MySQL says `BINARY LOG` and `REPLICA` in place of `MASTER` and `SLAVE`.
    says_binary_log: bool,
    uses_tls: bool,
}

impl Binlog {
    pub fn new(url: DatabaseUrl) -> Binlog {
        Binlog { url, server: None, stream: None, replication: None }
    }

    async fn server(&mut self, session: &mut Session) -> Result<BinlogServer, DbError> {
        if let Some(server) = &self.server {
            return Ok(server.clone());
        }
        let about = sql!(
            "SELECT VERSION(), CONCAT_WS(' ', {MYSQL_SERVER}), {MYSQL_RUN}",
            MYSQL_SERVER,
            MYSQL_RUN
        );
        let about = session.row(&about).await?;
        let version: Vec<u32> =
            about.text(0).split('.').map_while(|part| part.parse().ok()).collect();
        let is_mariadb = about.text(0).contains("MariaDB");
        let cipher = session.row("SHOW SESSION STATUS LIKE 'Ssl_cipher'").await?;
        let server = BinlogServer {
            identity: about.text(1).into(),
            run: about.text(2).into(),
            is_mariadb,
            says_binary_log: !is_mariadb && version >= vec![8, 2],
            uses_tls: !cipher.text(1).is_empty(),
        };
        Ok(self.server.insert(server).clone())
    }

    /// The state of replication, which is asked for at most once in `REPLICATION_CHECK`.
    async fn replication(
        &mut self,
        server: &BinlogServer,
        session: &mut Session,
    ) -> Result<Replication, DbError> {
        if let Some((checked_at, replication)) = self.replication
            && checked_at.elapsed() < REPLICATION_CHECK
        {
            return Ok(replication);
        }
        let checked_at = Instant::now();
        let replication = inspect::replication(server, session).await?;
        self.replication = Some((checked_at, replication));
        Ok(replication)
    }
}

impl BinlogServer {
    /// The binlog's file and end, and the databases that it keeps and leaves out.
    async fn status(&self, session: &mut Session) -> Result<TextRow, DbError> {
        let log = if self.says_binary_log { "BINARY LOG" } else { "MASTER" };
        session.row(sql!("SHOW /* seawall:feed */ {log} STATUS", log)).await
    }

    /// Reads up to `end`, which moves on if the server has to be asked about a write.
    async fn read(
        &self,
        session: &mut Session,
        stream: &mut EventStream,
        end: &mut BinlogPlace,
        mut reader: EventReader<'_>,
    ) -> Result<Continuity, DbError> {
        let is_this_run = stream.is_in_this_run();
        let mut continuity = stream.read_to(end, &mut reader).await?;
        for _ in 0..MOST_QUESTIONS {
            if continuity == Continuity::Gap || !reader.memory.writes.has_doubts() {
                break;
            }
            reader.memory.writes.ask(self, session, is_this_run).await?;
            *end = BinlogPlace::from_status(&self.status(session).await?)?;
            reader.note_later_end();
            continuity = stream.read_to(end, &mut reader).await?;
            reader
                .memory
                .writes
                .settle()
                .iter()
                .for_each(|reached| reader.doubt(reached.as_deref()));
        }
        reader.memory.writes.give_up().iter().for_each(|reached| reader.doubt(reached.as_deref()));
        Ok(continuity)
    }
}

#[async_trait]
impl Feed for Binlog {
    async fn inspect(&mut self, session: &mut Session, name: &Name) -> Result<Following, DbError> {
        inspect::following(&self.server(session).await?, session, name).await
    }

    async fn poll(
        &mut self,
        session: &mut Session,
        from: Option<&Position>,
        relations: &[Followed],
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        let server = self.server(session).await?;
        let replication = self.replication(&server, session).await?;
        let mut end = BinlogPlace::from_status(&server.status(session).await?)?;

        let kept = self.stream.take().filter(|(stream, _)| Some(&stream.position()) == from);
        let (mut stream, memory) = kept.unzip();
        let mut memory = memory.unwrap_or_default();
        if stream.is_none()
            && let Some(from) = from
        {
            stream = EventStream::resume(&self.url, &server, from, &end).await?;
        }
        let continuity = match &mut stream {
            Some(stream) => {
                let reader = EventReader::new(relations, &mut memory, sink);
                server.read(session, stream, &mut end, reader).await?
            }
            None => Continuity::Gap,
        };
        let continuous = continuity == Continuity::Unbroken;
        let stream = match stream.filter(|_| continuous) {
            Some(stream) => stream,
            None => {
                memory = Memory::default();
                EventStream::open(&self.url, &server, end).await?
            }
        };

        let is_replica = replication != Replication::None;
        // What was lost in a gap may have been DDL.
        let was_broken = !continuous && from.is_some();
        for relation in relations {
            if was_broken || relation.following.replica != is_replica {
                sink(relation.change(Event::Redefined(FlushCause::Gap)));
            }
        }
        let position = stream.position();
        self.stream = Some((stream, memory));
        Ok(Polled {
            position: Some(position),
            gap: !continuous,
            reached: match replication {
                Replication::Stalled => Reached::stalled_replica(),
                _ => Reached::Now,
            },
        })
    }
}
