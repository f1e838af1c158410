//! Database errors, sorted by whose fault they are.

use std::borrow::Cow;

use super::{mysql, postgres};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The connection failed, or the server can't take work.
    Unreachable,
    /// Nothing came back in time.
    NoAnswer,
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
}

impl Fault {
    /// Whether the connection is gone, or as good as.
    pub fn is_lost(self) -> bool {
        matches!(self, Fault::Unreachable | Fault::NoAnswer)
    }

    /// Whether waiting may cure it.
    pub fn is_outage(self) -> bool {
        self.is_lost() || self == Fault::Slow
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

    pub fn no_answer() -> DbError {
        DbError::new(Fault::NoAnswer, "the database did not answer in time")
    }
}

impl From<sqlx::Error> for DbError {
    fn from(error: sqlx::Error) -> DbError {
        let fault = match &error {
            sqlx::Error::Database(server) => {
                let code = server.code().unwrap_or_default();
                let fault = server
                    .try_downcast_ref()
                    .map_or_else(|| postgres::fault(&code, server.message()), mysql::fault);
                return match fault {
                    // The server's words would quote the key or the value.
                    Fault::Input | Fault::Data => {
                        DbError::new(fault, format!("a value was rejected (code {code})"))
                    }
                    _ => DbError::new(fault, server.message().to_owned()),
                };
            }
            sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => Fault::Login,
            // rustls reports a bad certificate this way.
            sqlx::Error::Io(io) if io.kind() == std::io::ErrorKind::InvalidData => Fault::Login,
            _ => Fault::Unreachable,
        };
        DbError::new(fault, error.to_string())
    }
}
