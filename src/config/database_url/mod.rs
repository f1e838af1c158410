//! A database's URL, parsed once for every driver.
//!
//! Each option is honoured, or is known to concern only another client's pool or driver, or is
//! refused by name. No message quotes a value, since any value may be a secret.

mod hosts;
mod options;
mod parts;
mod scheme;
mod session;
mod sqlite;
#[cfg(test)]
mod tests;
mod tls;
mod unused;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

pub use self::hosts::{Host, LastChoice, ServerRole};
pub use self::session::SessionOptions;
pub use self::tls::{Tls, TlsMode};
use super::{Engine, Secret};

/// Looks up a variable of the environment.
type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A connection URL. It displays without its password, and with only the options that say where
/// the rows are. Snapshots are keyed by that text, so a change to it makes sidecars start cold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatabaseUrl {
    pub engine: Engine,
    /// The whole text.
    pub secret: Secret,
    shown: String,
    file: PathBuf,
    server: Server,
}

/// How to reach PostgreSQL or MySQL. What is `None` is left to the driver's default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    pub hosts: Vec<Host>,
    pub role: ServerRole,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub database: Option<String>,
    pub tls: Tls,
    pub session: SessionOptions,
    /// The time that several hosts share between them.
    pub timeout: Option<Duration>,
    pub last_choice: LastChoice,
}

impl DatabaseUrl {
    fn parse(text: &str, environment: Environment<'_>) -> Result<DatabaseUrl, String> {
        let (scheme, rest) = scheme::split(text.trim())?;
        let full = format!("{}:{rest}", scheme.text);
        let mut url = DatabaseUrl {
            engine: scheme.engine,
            secret: Secret::new(&full),
            shown: full,
            file: PathBuf::new(),
            server: Server::default(),
        };
        if url.engine == Engine::Sqlite {
            url.file = sqlite::file(&scheme, rest)?;
        } else {
            let parts = parts::Parts::parse(rest)?;
            url.server = options::server(url.engine, &parts, environment)?;
            url.shown = format!("{}:{}", scheme.text, parts.without_secrets());
        }
        Ok(url)
    }

    /// Sets the time in which one of several hosts must have been found.
    pub fn with_timeout(mut self, timeout: Duration) -> DatabaseUrl {
        self.server.timeout = Some(timeout).filter(|_| self.server.hosts.len() > 1);
        self
    }

    /// The file that a SQLite URL names.
    pub fn file(&self) -> PathBuf {
        self.file.clone()
    }

    /// What a PostgreSQL or MySQL URL says. A SQLite URL has no hosts.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Which database and schema it is, whoever logs in.
    pub fn place(&self) -> String {
        let Server { hosts, database, session, .. } = &self.server;
        let search_path = session.search_path();
        format!("{} {:?} {hosts:?} {database:?} {search_path:?}", self.engine, self.file)
    }

    /// All that reaches the server's session besides the host, database, user and password, and
    /// so could change which rows are seen. It is empty if nothing does. It may hold a secret.
    fn session_options(&self) -> String {
        self.server.session.canonical()
    }

    /// Equal for URLs that ask the same server for the same session, whatever their passwords.
    pub fn digest(&self) -> u64 {
        twox_hash::XxHash3_64::oneshot(format!("{self}{}", self.session_options()).as_bytes())
    }
}

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<DatabaseUrl, String> {
        DatabaseUrl::parse(text, &|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

/// A name or keyword in one spelling, since tools write `sslmode`, `ssl-mode` and `sslMode`.
fn folded(word: &str) -> String {
    word.replace(['-', '_'], "").to_ascii_lowercase()
}
