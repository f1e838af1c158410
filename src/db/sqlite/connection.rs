//! A SQLite connection whose statements run off the serving threads.
//!
//! Rows cross back in chunks. sqlx sends each on its own, which made a warm-up several times slower.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Batch, ErrorCode};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::runner::Runner;
use crate::db::session::Access;
use crate::db::{Cell, DbError, Fault};

const CHUNK_CELLS: usize = 8192;
const CHUNK_BYTES: usize = 256 << 10;

pub struct Connection {
    runner: Arc<Mutex<Runner>>,
    timeout: Duration,
    /// Leads to the open transaction, if there is one.
    moment: Option<std::sync::mpsc::Sender<Statement>>,
}

pub(super) struct Statement {
    sql: String,
    longest_value: Option<usize>,
    /// Each comes with whether it is the last.
    pub chunks: mpsc::Sender<(Result<Chunk, DbError>, bool)>,
}

#[derive(Default)]
pub(super) struct Chunk {
    /// The number of statements that ended before each row, and its cells.
    rows: Vec<(usize, Range<usize>)>,
    cells: Vec<Stored>,
    bytes: Vec<u8>,
}

enum Stored {
    Null,
    Integer(i64),
    Real(f64),
    Text(Range<usize>),
    Blob(Range<usize>),
}

pub struct SqliteRow<'a> {
    cells: &'a [Stored],
    bytes: &'a [u8],
}

impl Connection {
    pub async fn open(
        path: PathBuf,
        timeout: Duration,
        access: Access,
    ) -> Result<Connection, DbError> {
        let deadline = Instant::now() + timeout;
        let runner = off_thread(move || {
            let mut runner = Runner::new(path, timeout, access)?;
            // Setting up reads the schema, which shows whether this is a database at all.
            runner.run(deadline, |_, _| Ok(()))?;
            Ok(runner)
        });
        Ok(Connection { runner: Arc::new(Mutex::new(runner.await?)), timeout, moment: None })
    }

    /// A number that differs after any commit.
    pub async fn version(&self) -> Result<u64, DbError> {
        let runner = self.runner.clone();
        let deadline = Instant::now() + self.timeout;
        off_thread(move || runner.lock().version(deadline)).await
    }

    /// Runs the statements from here on in one transaction, until [`Connection::end_moment`].
    pub fn begin_moment(&mut self) {
        let runner = self.runner.clone();
        let deadline = Instant::now() + self.timeout;
        let (sender, statements) = std::sync::mpsc::channel();
        self.moment = Some(sender);
        spawn_blocking(move || super::moment::run(&mut runner.lock(), statements, deadline));
    }

    pub fn end_moment(&mut self) {
        self.moment = None;
    }

    pub async fn run(
        &self,
        sql: String,
        longest_value: Option<usize>,
        mut each: impl FnMut(usize, SqliteRow<'_>) -> Result<(), DbError>,
    ) -> Result<(), DbError> {
        let (sender, mut chunks) = mpsc::channel(1);
        let statement = Statement { sql, longest_value, chunks: sender };
        match &self.moment {
            Some(moment) => moment.send(statement).map_err(|_| DbError::no_answer())?,
            None => self.run_alone(statement),
        }
        while let Some((chunk, is_last)) = chunks.recv().await {
            let Chunk { rows, cells, bytes } = chunk?;
            for (ended, row) in rows {
                each(ended, SqliteRow { cells: &cells[row], bytes: &bytes })?;
            }
            if is_last {
                return Ok(());
            }
        }
        Err(DbError::no_answer())
    }

    fn run_alone(&self, statement: Statement) {
        let runner = self.runner.clone();
        let deadline = Instant::now() + self.timeout;
        spawn_blocking(move || {
            let last = runner.lock().run(deadline, |connection, may_hand_on| {
                execute(connection, &statement, deadline, |chunk| {
                    may_hand_on() && statement.chunks.blocking_send((Ok(chunk), false)).is_ok()
                })
            });
            _ = statement.chunks.blocking_send((last, true));
        });
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, DbError> + Send + 'static,
) -> Result<T, DbError> {
    spawn_blocking(work)
        .await
        .map_err(|error| DbError::new(Fault::Unreachable, error.to_string()))?
}

/// Hands full chunks to `send` for as long as it wants them, and returns the last.
pub(super) fn execute(
    link: &mut rusqlite::Connection,
    Statement { sql, longest_value, .. }: &Statement,
    deadline: Instant,
    send: impl Fn(Chunk) -> bool,
) -> rusqlite::Result<Chunk> {
    // SQLite refuses a longer value before it reads it.
    let longest_value = longest_value.and_then(|bytes| i32::try_from(bytes).ok());
    link.set_limit(Limit::SQLITE_LIMIT_LENGTH, longest_value.unwrap_or(i32::MAX))?;
    link.progress_handler(10_000, Some(move || Instant::now() >= deadline))?;
    let mut statements = Batch::new(link, sql);
    let mut chunk = Chunk::default();
    let mut ended = 0;
    while let Some(mut statement) = statements.next()? {
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            chunk.add(ended, row)?;
            let is_full = chunk.cells.len() >= CHUNK_CELLS || chunk.bytes.len() >= CHUNK_BYTES;
            if is_full && !send(std::mem::take(&mut chunk)) {
                return Ok(chunk);
            }
        }
        ended += 1;
    }
    Ok(chunk)
}

impl Chunk {
    fn add(&mut self, ended: usize, row: &rusqlite::Row<'_>) -> rusqlite::Result<()> {
        let first = self.cells.len();
        for index in 0..row.as_ref().column_count() {
            let mut keep = |bytes: &[u8]| {
                self.bytes.extend_from_slice(bytes);
                self.bytes.len() - bytes.len()..self.bytes.len()
            };
            self.cells.push(match row.get_ref(index)? {
                ValueRef::Null => Stored::Null,
                ValueRef::Integer(integer) => Stored::Integer(integer),
                ValueRef::Real(real) => Stored::Real(real),
                ValueRef::Text(text) => Stored::Text(keep(text)),
                ValueRef::Blob(blob) => Stored::Blob(keep(blob)),
            });
        }
        self.rows.push((ended, first..self.cells.len()));
        Ok(())
    }
}

impl SqliteRow<'_> {
    pub fn width(&self) -> usize {
        self.cells.len()
    }

    #[inline]
    pub fn cell(&self, index: usize) -> Cell<'_> {
        match self.cells.get(index) {
            None | Some(Stored::Null) => Cell::Null,
            Some(Stored::Integer(integer)) => Cell::Integer(*integer),
            Some(Stored::Real(real)) => Cell::Real(*real),
            Some(Stored::Text(text)) => Cell::Typed(&self.bytes[text.clone()]),
            Some(Stored::Blob(blob)) => Cell::Blob(&self.bytes[blob.clone()]),
        }
    }
}

impl From<rusqlite::Error> for DbError {
    fn from(error: rusqlite::Error) -> DbError {
        let (code, message) = match error {
            // Its `Display` would quote the statement, keys and all.
            rusqlite::Error::SqlInputError { error, msg, .. } => (Some(error.code), msg),
            other => (other.sqlite_error_code(), other.to_string()),
        };
        let fault = match code {
            Some(
                ErrorCode::DatabaseBusy
                | ErrorCode::DatabaseLocked
                | ErrorCode::OperationInterrupted,
            ) => Fault::Slow,
            Some(ErrorCode::PermissionDenied | ErrorCode::ReadOnly) => Fault::Denied,
            Some(ErrorCode::NotADatabase | ErrorCode::CannotOpen) => Fault::Login,
            Some(ErrorCode::TooBig) => Fault::TooLarge,
            Some(ErrorCode::TypeMismatch) => Fault::Data,
            // The pages of its other tables may be whole.
            Some(ErrorCode::DatabaseCorrupt) => Fault::Table,
            Some(ErrorCode::Unknown)
                if message.contains("malformed JSON") || message.contains("overflow") =>
            {
                Fault::Data
            }
            Some(ErrorCode::Unknown | ErrorCode::SchemaChanged) => Fault::Schema,
            _ => Fault::Unreachable,
        };
        DbError::new(fault, message)
    }
}
