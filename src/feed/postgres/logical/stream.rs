//! A slot's stream: how it is opened, and the protocol that carries its messages.

use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes};

use super::slots::Slot;
use crate::config::DatabaseUrl;
use crate::db::connect::Wire;
use crate::db::identity::PostgresRun;
use crate::db::{DbError, Fault, sql};
use crate::feed::postgres::snapshot::Snapshot;

const LOGIN_PATIENCE: Duration = Duration::from_secs(3);
/// A slot holds the log while it waits to be made, so it is begun again after this long.
const CREATION_PATIENCE: Duration = Duration::from_secs(120);

/// With `wal_sender_timeout`, the server ends the stream of a sidecar that has frozen, and a temporary
/// slot goes with it. The rest fixes how keys are printed.
const SET_UP: &str = "
    SELECT set_config(name, value, false) FROM (VALUES
        ('wal_sender_timeout', '30s'), ('lock_timeout', '60s'), ('statement_timeout', '0'),
        ('client_connection_check_interval', '1s'), ('idle_session_timeout', '0'), ('transaction_timeout', '0'),
        ('default_transaction_isolation', 'read committed'), ('client_min_messages', 'error'),
        ('DateStyle', 'ISO'), ('TimeZone', 'UTC'), ('bytea_output', 'hex'), ('extra_float_digits', '1')) wanted (name, value)
    WHERE current_setting(name, true) IS NOT NULL;
    SELECT extract(epoch FROM pg_postmaster_start_time())";

pub struct Stream {
    wire: Wire,
    /// Every transaction whose commit ends at or before this place in the log has been received.
    pub received: u64,
    /// A message that [`Stream::wait_for_data`] came upon.
    early: Option<Result<Data, DbError>>,
    pub heard_at: Instant,
    /// The server ended it with an error of the stream's own, and not because the connection was lost.
    pub was_refused: bool,
}

/// What the plug-in printed for one change, or for a transaction's beginning or end.
pub struct Data {
    /// For a commit, where its record ends.
    pub lsn: u64,
    pub text: Bytes,
    pub is_whole: bool,
}

pub async fn log_in(url: &DatabaseUrl, run: &PostgresRun) -> Result<Wire, DbError> {
    let login = async {
        let mut wire = Wire::for_replication(url).await?;
        let is_same_server = wire.row(SET_UP).await?.text(0) == run.started;
        if is_same_server { Ok(wire) } else { Err(DbError::moved()) }
    };
    tokio::time::timeout(LOGIN_PATIENCE, login).await.unwrap_or_else(|_| Err(DbError::no_answer()))
}

impl Stream {
    /// The stream brings every transaction that had not ended in the snapshot that comes with it.
    pub async fn create(mut wire: Wire, slot: Slot) -> Result<(Stream, Snapshot), DbError> {
        let creation = async {
            let command = sql!(
                "CREATE_REPLICATION_SLOT {name}{temporary} LOGICAL test_decoding NOEXPORT_SNAPSHOT",
                name = slot.name(),
                temporary = if slot.is_lasting { "" } else { " TEMPORARY" }
            );
            let created = wire.row(command).await?;
            let start = parse_lsn(created.text(1)).ok_or_else(garbled)?;
            let snapshot = outwait_running(&mut wire).await?;
            Ok((Stream::start(wire, &slot, start).await?, snapshot))
        };
        tokio::time::timeout(CREATION_PATIENCE, creation).await.map_err(|_| DbError::no_answer())?
    }

    pub async fn start(mut wire: Wire, slot: &Slot, lsn: u64) -> Result<Stream, DbError> {
        let command = sql!(
            "START_REPLICATION SLOT {name} LOGICAL {high:X}/{low:X}",
            name = slot.name(),
            high = lsn >> 32,
            low = lsn & 0xffff_ffff
        );
        let started = tokio::time::timeout(LOGIN_PATIENCE, wire.start_stream(&command)).await;
        started.map_err(|_| DbError::no_answer())??;
        Ok(Stream {
            wire,
            received: lsn,
            early: None,
            heard_at: Instant::now(),
            was_refused: false,
        })
    }

    /// `None` if all that came is how far the server has read. Nothing is lost if the wait is given up.
    pub async fn next(&mut self) -> Result<Option<Data>, DbError> {
        if let Some(early) = self.early.take() {
            return early.map(Some);
        }
        let mut message = self.wire.receive().await.map_err(|error| {
            self.was_refused = !error.fault.is_lost();
            DbError::new(Fault::Unreachable, format!("the stream ended: {error}"))
        })?;
        self.heard_at = Instant::now();
        let data = &mut message.data;
        match (data.try_get_u8(), data.try_get_u64()) {
            (Ok(b'k'), Ok(read_to)) => {
                self.received = self.received.max(read_to);
                Ok(None)
            }
            // The end of the log and the server's clock come next.
            (Ok(b'w'), Ok(lsn)) if data.len() >= 16 => {
                Ok(Some(Data { lsn, text: data.slice(16..), is_whole: message.is_whole }))
            }
            _ => Err(garbled()),
        }
    }

    /// Resolves when [`Stream::next`] has data or an error to give at once.
    pub async fn wait_for_data(&mut self) {
        while self.early.is_none() {
            self.early = self.next().await.transpose();
        }
    }

    /// Lets the server forget the log before `confirmed`, and asks how far it has read.
    pub async fn report(&mut self, confirmed: u64) -> Result<(), DbError> {
        let mut status = vec![b'r'];
        // Written, flushed and applied; then our clock, which the server only shows.
        for field in [self.received, confirmed, confirmed, 0] {
            status.put_u64(field);
        }
        status.put_u8(1);
        let sent = tokio::time::timeout(LOGIN_PATIENCE, self.wire.send_to_stream(&status)).await;
        sent.map_err(|_| DbError::no_answer())?
    }
}

/// A transaction may have committed before the slot's start and not be visible yet, as while it waits
/// for a synchronous standby. The stream won't bring it, so no row may be kept until it has ended.
async fn outwait_running(wire: &mut Wire) -> Result<Snapshot, DbError> {
    // A snapshot leaves out the newest transactions, but `age` counts from the next id to be given.
    let sql = "SELECT next + age((next % 4294967296)::text::xid)
               FROM CAST(pg_snapshot_xmax(pg_current_snapshot())::text AS bigint) next";
    let unused: u64 = wire.row(sql).await?.number(0);
    let began = Instant::now();
    loop {
        let snapshot = Snapshot::parse(wire.row("SELECT pg_current_snapshot()").await?.text(0));
        if snapshot.oldest() >= unused {
            return Ok(snapshot);
        }
        tokio::time::sleep((began.elapsed() / 4).min(Duration::from_millis(200))).await;
    }
}

fn parse_lsn(text: &str) -> Option<u64> {
    let (high, low) = text.split_once('/')?;
    Some(u64::from_str_radix(high, 16).ok()? << 32 | u64::from_str_radix(low, 16).ok()?)
}

fn garbled() -> DbError {
    DbError::new(Fault::Unreachable, "the replication stream is garbled")
}
