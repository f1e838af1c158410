//! Database errors, sorted by whose fault they are.

use std::borrow::Cow;

use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::{PgDatabaseError, PgSeverity};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The connection failed, or the server can't take work.
    Unreachable,
    /// Nothing came back in time.
    NoAnswer,
    /// The address leads to another server than the one that is followed, or to another run of it.
    Moved,
    /// The server is alive, and gave up on the statement: its timeout, or a lock.
    Slow,
    /// The URL, the password or TLS is wrong.
    Login,
    Denied,
    /// The table isn't what the settings or the last description say.
    Schema,
    /// The server can't read a key as a value of its column's type.
    Input,
    /// Some row broke the statement.
    Data,
    /// The server is alive, and failed the statement for a reason of the table's own, such as a
    /// foreign table whose remote is down.
    Table,
    /// The result outgrew its room, and the rest was not read.
    TooLarge,
}

impl Fault {
    /// Whether the connection is of no more use, though a new one may work at once.
    pub fn needs_new_connection(self) -> bool {
        matches!(self, Fault::Unreachable | Fault::Moved)
    }

    /// Whether the connection is gone, or as good as.
    pub fn is_lost(self) -> bool {
        matches!(self, Fault::Unreachable | Fault::NoAnswer | Fault::Moved)
    }

    /// Whether waiting may cure it.
    pub fn is_outage(self) -> bool {
        self.is_lost() || matches!(self, Fault::Slow | Fault::Table)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct DbError {
    pub fault: Fault,
    message: Cow<'static, str>,
}

impl DbError {
    pub fn new(fault: Fault, message: impl Into<Cow<'static, str>>) -> DbError {
        DbError { fault, message: message.into() }
    }

    pub(super) fn from_postgres(code: &str, message: &str, ends_connection: bool) -> DbError {
        DbError::from_server(postgres_fault(code, message, ends_connection), code, message)
    }

    fn from_server(fault: Fault, code: &str, message: &str) -> DbError {
        match fault {
            // The server's words would quote the key or the value.
            Fault::Input | Fault::Data => {
                DbError::new(fault, format!("a value was rejected (code {code})"))
            }
            _ => DbError::new(fault, message.to_owned()),
        }
    }

    pub fn moved() -> DbError {
        DbError::new(Fault::Moved, "the address now leads to another server, or to a new run of it")
    }

    pub fn too_large() -> DbError {
        DbError::new(Fault::TooLarge, "the result is too large to be held")
    }

    /// Before there is a connection, no fault is a table's.
    pub fn while_connecting(mut self) -> DbError {
        if self.fault == Fault::Table {
            self.fault = Fault::Unreachable;
        }
        self
    }

    pub fn no_answer() -> DbError {
        DbError::new(Fault::NoAnswer, "the database did not answer in time")
    }
}

impl From<sqlx::Error> for DbError {
    fn from(error: sqlx::Error) -> DbError {
        let fault = match &error {
            sqlx::Error::Database(server) => {
                let code = server.code().unwrap_or_default();
                if let Some(postgres) = server.try_downcast_ref::<PgDatabaseError>() {
                    let ends_connection = postgres.severity() != PgSeverity::Error;
                    return DbError::from_postgres(&code, server.message(), ends_connection);
                }
                let number = server.try_downcast_ref().map(MySqlDatabaseError::number);
                let fault = mysql_fault(number.unwrap_or_default(), &code);
                return DbError::from_server(fault, &code, server.message());
            }
            sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => Fault::Login,
            // rustls reports a bad certificate this way.
            sqlx::Error::Io(io) if io.kind() == std::io::ErrorKind::InvalidData => Fault::Login,
            _ => Fault::Unreachable,
        };
        DbError::new(fault, error.to_string())
    }
}

impl From<std::io::Error> for DbError {
    fn from(error: std::io::Error) -> DbError {
        sqlx::Error::Io(error).into()
    }
}

impl From<mysql_async::Error> for DbError {
    fn from(error: mysql_async::Error) -> DbError {
        match error {
            mysql_async::Error::Server(error) => {
                DbError::new(mysql_fault(error.code, &error.state), error.message)
            }
            other => DbError::new(Fault::Unreachable, other.to_string()),
        }
    }
}

/// A server that reports an error and keeps the connection is alive, whatever the error's code: a
/// foreign table passes on its remote's.
fn postgres_fault(code: &str, message: &str, ends_connection: bool) -> Fault {
    match (code.get(..2).unwrap_or_default(), code) {
        (_, "57014" | "55P03") | ("40", _) => Fault::Slow,
        // ltree calls a bad value a syntax error, or too long a name.
        (_, "42601" | "42622") if message.contains("ltree") || message.contains("label") => {
            Fault::Input
        }
        (_, "42501") => Fault::Denied,
        (_, "22P02" | "22P05" | "22007" | "22008") => Fault::Input,
        ("28" | "3D", _) if ends_connection => Fault::Login,
        ("42" | "3F" | "0A" | "55", _) => Fault::Schema,
        ("21" | "22" | "23" | "54" | "P0" | "XX", _) => Fault::Data,
        // This is how PgBouncer says that it has no server.
        (_, "08P01") => Fault::Unreachable,
        _ if ends_connection => Fault::Unreachable,
        _ => Fault::Table,
    }
}

fn mysql_fault(number: u16, state: &str) -> Fault {
    match (number, state.get(..2).unwrap_or_default()) {
        (1205 | 1213 | 1317 | 1969 | 3024, _) => Fault::Slow,
        // Not ready, shutting down, past a limit of the account, killed, or idle for too long.
        (1047 | 1053 | 1152 | 1203 | 1226 | 1927 | 4031, _) => Fault::Unreachable,
        (1044 | 1045 | 1049 | 1130 | 1698 | 3159, _) => Fault::Login,
        (1142 | 1143 | 1227 | 1370, _) => Fault::Denied,
        (1525, _) => Fault::Input,
        (1267 | 1270 | 1271 | 1300 | 1366 | 3854 | 3988, _) | (_, "21" | "22") => Fault::Data,
        (1052 | 1347 | 1356 | 1412 | 1449, _) | (_, "42" | "3D") => Fault::Schema,
        _ => Fault::Table,
    }
}
