//! The replication connection, and how far it has been read.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use futures_util::StreamExt;
use mysql_async::binlog::EventType;
use mysql_async::binlog::events::{Event, RotateEvent};
use mysql_async::{BinlogStream, BinlogStreamRequest, ClientIdentity, Conn, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use twox_hash::XxHash3_64;

use super::Server;
use super::events::Reader;
use crate::cache::{Mark, Position};
use crate::config::Secret;
use crate::db::{DbError, Fault, TextRow, mysql};

/// The longest wait for an event that is known to exist.
const PATIENCE: Duration = Duration::from_secs(3);
/// The server's "could not find the file or the position".
const LOST_POSITION: u16 = 1236;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    file: String,
    offset: u64,
}

impl Place {
    pub fn from_status(status: &TextRow) -> Result<Place, DbError> {
        let file = status.get(0).ok_or_else(|| DbError::new(Fault::Schema, "the binlog is off"))?;
        Ok(Place { file: file.into(), offset: status.number(1) })
    }

    /// File names end in a number that outgrows its padding.
    fn order(&self) -> (usize, &str, u64) {
        (self.file.len(), &self.file, self.offset)
    }
}

pub(super) struct Stream {
    events: BinlogStream,
    place: Place,
    server: String,
    /// When the file was begun. A restored server makes files of the same names again.
    file_began: u32,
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
            mysql_async::Error::Server(error) => Broken::Other(DbError::new(
                mysql::fault_of(error.code, &error.state),
                error.message,
            )),
            other => Broken::Other(DbError::new(Fault::Unreachable, other.to_string())),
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

impl Stream {
    pub async fn open(url: &Secret, server: &Server, at: Place) -> Result<Stream, DbError> {
        let gone =
            || DbError::new(Fault::Unreachable, "the binlog was reset while it was being opened");
        unless_lost(Stream::connect(url, server, at).await)?.ok_or_else(gone)
    }

    /// `None` if the log that `from` belongs to is not this server's, or is gone.
    pub async fn resume(
        url: &Secret,
        server: &Server,
        from: &Position,
        end: &Place,
    ) -> Result<Option<Stream>, DbError> {
        let place = serde_json::from_str::<Place>(&from.cursor).ok();
        let Some(place) = place.filter(|place| place.order() <= end.order()) else {
            return Ok(None);
        };
        Ok(unless_lost(Stream::connect(url, server, place).await)?
            .filter(|stream| stream.position() == *from))
    }

    async fn connect(url: &Secret, server: &Server, place: Place) -> Result<Stream, Broken> {
        let options = options(url.expose(), server.uses_tls).map_err(Broken::Other)?;
        let request = async {
            // The server drops a replica when another gives the same id.
            let request = BinlogStreamRequest::new(fastrand::u32(1 << 30..));
            let request = request.with_filename(place.file.as_bytes()).with_pos(place.offset);
            Conn::new(options).await?.get_binlog_stream(request).await
        };
        let events = tokio::time::timeout(PATIENCE, request)
            .await
            .map_err(|_| Broken::Other(DbError::no_answer()))??;
        let mut stream = Stream { events, place, server: server.identity.clone(), file_began: 0 };
        // Wherever a stream starts, it is first sent its file's name and description.
        loop {
            let header = stream.next().await?.header();
            if header.event_type() == Ok(EventType::FORMAT_DESCRIPTION_EVENT) {
                return Ok(Stream { file_began: header.timestamp(), ..stream });
            }
        }
    }

    pub fn position(&self) -> Position {
        let file = format!("{} {} {}", self.server, self.place.file, self.file_began);
        let mark =
            Mark { lineage: XxHash3_64::oneshot(file.as_bytes()), sequence: self.place.offset };
        Position { mark, cursor: serde_json::to_string(&self.place).unwrap_or_default() }
    }

    /// False if there is a gap. `end` lies between transactions, so this stops between them too.
    pub async fn read_to(&mut self, end: &Place, reader: &mut Reader<'_>) -> Result<bool, DbError> {
        if self.place.order() > end.order() {
            return Ok(false);
        }
        Ok(unless_lost(self.read_events(end, reader).await)?.is_some())
    }

    async fn read_events(&mut self, end: &Place, reader: &mut Reader<'_>) -> Result<(), Broken> {
        // A compressed transaction gives its end before its contents.
        let mut unpacking = false;
        while unpacking || self.place.order() < end.order() {
            let event = self.next().await?;
            let header = event.header();
            match header.event_type() {
                Ok(EventType::ROTATE_EVENT) => {
                    let next =
                        event.read_event::<RotateEvent<'_>>().map_err(|_| Broken::LostPosition)?;
                    self.place = Place { file: next.name().into(), offset: next.position() };
                    continue;
                }
                Ok(EventType::HEARTBEAT_EVENT) => continue,
                Ok(EventType::FORMAT_DESCRIPTION_EVENT) => self.file_began = header.timestamp(),
                Ok(EventType::TRANSACTION_PAYLOAD_EVENT) => unpacking = true,
                _ => unpacking &= !reader.read(&event, &self.events),
            }
            // The field has 32 bits, and one transaction can carry a file past 4 GiB.
            if header.log_pos() != 0 {
                let step = header.log_pos().wrapping_sub(self.place.offset as u32);
                self.place.offset += if step < 1 << 31 { u64::from(step) } else { 0 };
            }
            tokio::task::coop::consume_budget().await;
        }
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

/// The same server, user and TLS as the other connections, for this other driver.
fn options(text: &str, uses_tls: bool) -> Result<OptsBuilder, DbError> {
    let given = MySqlConnectOptions::from_str(text)?;
    let url =
        url::Url::parse(text).map_err(|error| DbError::new(Fault::Login, error.to_string()))?;
    let file = |names: [&str; 2]| {
        let (_, path) = url.query_pairs().find(|(name, _)| names.contains(&name.as_ref()))?;
        Some(PathBuf::from(path.as_ref()).into())
    };
    let mode = given.get_ssl_mode();
    let identity = file(["sslcert", "ssl-cert"]).zip(file(["sslkey", "ssl-key"]));
    let tls = SslOpts::default()
        .with_root_certs(file(["sslca", "ssl-ca"]).into_iter().collect())
        .with_client_identity(
            identity.map(|(certificate, key)| ClientIdentity::new(certificate, key)),
        )
        .with_danger_accept_invalid_certs(!matches!(
            mode,
            MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity
        ))
        .with_danger_skip_domain_validation(!matches!(mode, MySqlSslMode::VerifyIdentity));
    let required = !matches!(mode, MySqlSslMode::Disabled | MySqlSslMode::Preferred);
    Ok(OptsBuilder::default()
        .ip_or_hostname(given.get_host().trim_matches(['[', ']']))
        .tcp_port(given.get_port())
        .socket(given.get_socket().map(|path| path.to_string_lossy()))
        .prefer_socket(false)
        .user(Some(given.get_username()))
        .pass(url.password().map(|password| percent_decode_str(password).decode_utf8_lossy()))
        .ssl_opts((uses_tls || required).then_some(tls))
        .max_allowed_packet(Some(1 << 30))
        // Heartbeats let the server notice a sidecar that is gone. The other has MariaDB send its own events as they are.
        .init(vec!["SET @master_heartbeat_period = 30000000000, @source_heartbeat_period = 30000000000, @mariadb_slave_capability = 4"]))
}
