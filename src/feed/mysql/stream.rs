//! The replication connection, and how far it has been read.

use std::time::Duration;

use futures_util::StreamExt;
use mysql_async::binlog::EventType;
use mysql_async::binlog::events::{Event, RotateEvent};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::BinlogServer;
use super::events::EventReader;
use crate::config::DatabaseUrl;
use crate::db::identity::MYSQL_RUN;
use crate::db::{DbError, Fault, TextRow, connect, sql};
use crate::feed::{Mark, Position};

/// The longest wait for an event that is known to exist.
const PATIENCE: Duration = Duration::from_secs(3);
/// The server's "could not find the file or the position".
const LOST_POSITION: u16 = 1236;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct BinlogPlace {
    file: String,
    offset: u64,
    /// The run of the server that it was read on. The first release didn't save it.
    #[serde(default)]
    run: Option<String>,
}

impl BinlogPlace {
    pub fn from_status(status: &TextRow) -> Result<BinlogPlace, DbError> {
        let file = status.get(0).ok_or_else(|| DbError::new(Fault::Schema, "the binlog is off"))?;
        Ok(BinlogPlace { file: file.into(), offset: status.number(1), run: None })
    }

    /// File names end in a number that outgrows its padding.
    fn order(&self) -> (usize, &str, u64) {
        (self.file.len(), &self.file, self.offset)
    }
}

pub(super) struct EventStream {
    events: BinlogStream,
    place: BinlogPlace,
    server: String,
    run: String,
    /// When the file was begun. A restored server makes files of the same names again.
    file_began: u32,
}

/// Whether a stream was read with nothing missed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Continuity {
    Unbroken,
    /// Some events may have been missed, so the stream must be opened afresh.
    Gap,
}

enum Broken {
    LostPosition,
    Other(DbError),
}

impl From<mysql_async::Error> for Broken {
    fn from(error: mysql_async::Error) -> Broken {
        match error {
            mysql_async::Error::Server(error) if error.code == LOST_POSITION => {
                Broken::LostPosition
            }
            // An event too large to hold is passed over. The driver gives only text to tell it by.
            other if other.to_string().contains("larger than max_allowed_packet") => {
                Broken::LostPosition
            }
            other => Broken::Other(other.into()),
        }
    }
}

/// `None` where the position is lost, which is a gap and no failure.
fn unless_lost<T>(result: Result<T, Broken>) -> Result<Option<T>, DbError> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Broken::LostPosition) => Ok(None),
        Err(Broken::Other(error)) => Err(error),
    }
}

impl EventStream {
    pub async fn open(
        url: &DatabaseUrl,
        server: &BinlogServer,
        at: BinlogPlace,
    ) -> Result<EventStream, DbError> {
        let gone =
            || DbError::new(Fault::Unreachable, "the binlog was reset while it was being opened");
        let at = BinlogPlace { run: Some(server.run.clone()), ..at };
        unless_lost(EventStream::connect(url, server, at).await)?.ok_or_else(gone)
    }

    /// `None` if the log that `from` belongs to is not this server's, or is gone.
    pub async fn resume(
        url: &DatabaseUrl,
        server: &BinlogServer,
        from: &Position,
        end: &BinlogPlace,
    ) -> Result<Option<EventStream>, DbError> {
        let place = serde_json::from_str::<BinlogPlace>(&from.cursor).ok();
        let Some(place) = place.filter(|place| place.order() <= end.order()) else {
            return Ok(None);
        };
        Ok(unless_lost(EventStream::connect(url, server, place).await)?
            .filter(|stream| stream.position().mark == from.mark))
    }

    async fn connect(
        url: &DatabaseUrl,
        server: &BinlogServer,
        place: BinlogPlace,
    ) -> Result<EventStream, Broken> {
        let request = async {
            // The server drops a replica when another gives the same id.
            let request = BinlogStreamRequest::new(fastrand::u32(1 << 30..));
            let request = request.with_filename(place.file.as_bytes()).with_pos(place.offset);
            let mut connection =
                connect::binlog(url, server.uses_tls).await.map_err(Broken::Other)?;
            // The address may have moved to another server after the session connected and
            // before this connection did. The place would then be read in the wrong binlog.
            let which_run = sql!("SELECT {MYSQL_RUN}", MYSQL_RUN);
            let run: Option<String> = connection.query_first(which_run.as_str()).await?;
            if run.as_ref() != Some(&server.run) {
                return Err(Broken::Other(DbError::moved()));
            }
            Ok::<_, Broken>(connection.get_binlog_stream(request).await?)
        };
        let events = tokio::time::timeout(PATIENCE, request)
            .await
            .map_err(|_| Broken::Other(DbError::no_answer()))??;
        let mut stream = EventStream {
            events,
            place,
            server: server.identity.clone(),
            run: server.run.clone(),
            file_began: 0,
        };
        // Wherever a stream starts, it is first sent its file's name and description.
        loop {
            let header = stream.next().await?.header();
            if header.event_type() == Ok(EventType::FORMAT_DESCRIPTION_EVENT) {
                return Ok(EventStream { file_began: header.timestamp(), ..stream });
            }
        }
    }

    pub fn position(&self) -> Position {
        let file = format!("{} {} {}", self.server, self.place.file, self.file_began);
        let mark =
            Mark { lineage: XxHash3_64::oneshot(file.as_bytes()), sequence: self.place.offset };
        Position { mark, cursor: serde_json::to_string(&self.place).unwrap_or_default() }
    }

    /// Whether all that is still to be read was logged since the server last started.
    pub fn is_in_this_run(&self) -> bool {
        self.place.run.as_ref() == Some(&self.run)
    }

    /// `end` lies between transactions, so this stops between them too.
    pub async fn read_to(
        &mut self,
        end: &BinlogPlace,
        reader: &mut EventReader<'_>,
    ) -> Result<Continuity, DbError> {
        if self.place.order() > end.order() {
            return Ok(Continuity::Gap);
        }
        let read = unless_lost(self.read_events(end, reader).await)?;
        Ok(if read.is_some() { Continuity::Unbroken } else { Continuity::Gap })
    }

    async fn read_events(
        &mut self,
        end: &BinlogPlace,
        reader: &mut EventReader<'_>,
    ) -> Result<(), Broken> {
        // A compressed transaction gives its end before its contents.
        let mut unpacking = false;
        let mut file_was_closed = false;
        let mut same_run = self.place.run.as_ref().is_none_or(|run| *run == self.run);
        while unpacking || self.place.order() < end.order() {
            let event = self.next().await?;
            let header = event.header();
            match header.event_type() {
                Ok(EventType::ROTATE_EVENT) => {
                    let next =
                        event.read_event::<RotateEvent<'_>>().map_err(|_| Broken::LostPosition)?;
                    // A server that crashed leaves its file with no last event, and may have lost
                    // commits that are in it. The stream then makes up a rotation to the next.
                    let is_made_up = header.log_pos() == 0 || header.timestamp() == 0;
                    if is_made_up && next.name() != self.place.file && !file_was_closed {
                        return Err(Broken::LostPosition);
                    }
                    file_was_closed = false;
                    self.place.file = next.name().into();
                    self.place.offset = next.position();
                    continue;
                }
                Ok(EventType::STOP_EVENT) => {
                    file_was_closed = true;
                    same_run = true;
                }
                Ok(EventType::HEARTBEAT_EVENT) => continue,
                Ok(EventType::FORMAT_DESCRIPTION_EVENT) => self.file_began = header.timestamp(),
                Ok(EventType::TRANSACTION_PAYLOAD_EVENT) => unpacking = true,
                _ => {
                    let ends_transaction = reader.read(&event);
                    unpacking &= !ends_transaction;
                }
            }
            // The field has 32 bits, and one transaction can carry a file past 4 GiB.
            if header.log_pos() != 0 {
                let step = header.log_pos().wrapping_sub(self.place.offset as u32);
                self.place.offset += if step < 1 << 31 { u64::from(step) } else { 0 };
            }
            tokio::task::coop::consume_budget().await;
        }
        // Another run that didn't follow a shutdown of ours is another server, with a log that looks alike.
        if !same_run {
            return Err(Broken::LostPosition);
        }
        self.place.run = Some(self.run.clone());
        Ok(())
    }

    async fn next(&mut self) -> Result<Event, Broken> {
        let next = tokio::time::timeout(PATIENCE, self.events.next()).await;
        let ended = || {
            Broken::Other(DbError::new(Fault::Unreachable, "the server ended the binlog stream"))
        };
        Ok(next.map_err(|_| Broken::Other(DbError::no_answer()))?.ok_or_else(ended)??)
    }
}
