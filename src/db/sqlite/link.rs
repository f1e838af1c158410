//! One connection of SQLite's own, and why a try at a statement on it came to nothing.

use std::path::Path;
use std::time::Duration;

use rusqlite::{ErrorCode, OpenFlags};

use crate::db::{DbError, Fault};

pub struct Link {
    connection: rusqlite::Connection,
    is_set_up: bool,
    /// Tells it from the session's earlier connections.
    pub id: u64,
}

pub enum Setback {
    /// Another try may work in a moment.
    Busy,
    Failed(DbError),
}

impl Link {
    /// It reads nothing yet, and so takes no lock. With no `patience` it never waits for one.
    pub fn open(
        path: &Path,
        access: OpenFlags,
        patience: Option<Duration>,
    ) -> rusqlite::Result<Link> {
        let flags = access | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = rusqlite::Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(patience.unwrap_or_default())?;
        Ok(Link { connection, is_set_up: false, id: fastrand::u64(..) })
    }

    /// The shortest read there is. It opens the WAL, and doesn't parse the schema.
    pub fn touch(&self) -> rusqlite::Result<()> {
        self.connection.query_row("PRAGMA schema_version", [], |_| Ok(()))
    }

    pub fn ready(&mut self) -> rusqlite::Result<&mut rusqlite::Connection> {
        if !self.is_set_up {
            // In KiB. Rows that matter are in the store, and their pages in the kernel's cache.
            self.connection.pragma_update(None, "cache_size", -512)?;
            self.is_set_up = true;
        }
        Ok(&mut self.connection)
    }
}

impl Setback {
    pub fn replaced() -> Setback {
        DbError::new(Fault::Unreachable, "the database file was replaced").into()
    }

    /// A guest can't mend the WAL's index, and so has to wait for the application to.
    pub fn of_guest(error: rusqlite::Error) -> Setback {
        match error.sqlite_error_code() {
            Some(ErrorCode::ReadOnly | ErrorCode::FileLockingProtocolFailed) => Setback::Busy,
            _ => error.into(),
        }
    }
}

impl From<rusqlite::Error> for Setback {
    fn from(error: rusqlite::Error) -> Setback {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Setback::Busy,
            _ => Setback::Failed(error.into()),
        }
    }
}

impl From<DbError> for Setback {
    fn from(error: DbError) -> Setback {
        Setback::Failed(error)
    }
}

impl From<std::io::Error> for Setback {
    fn from(error: std::io::Error) -> Setback {
        let why = format!("can't read the database's files: {error}");
        DbError::new(Fault::Unreachable, why).into()
    }
}
