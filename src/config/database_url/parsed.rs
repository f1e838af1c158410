//! A whole URL: how it is parsed, shown and compared.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::parts::UrlParts;
use super::server::Server;
use super::words::Environment;
use super::{options, scheme, sqlite};
use crate::config::values::{Engine, Secret, read_secret};

/// A connection URL. It displays without its password, and with only the options that say where
/// the rows are. Snapshots are keyed by that text, so a change to it makes sidecars start cold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatabaseUrl {
    pub engine: Engine,
    /// The whole text.
    pub secret: Secret,
    shown: String,
    file: PathBuf,
    /// The file that the URL itself was read from.
    kept_in: Option<PathBuf>,
    pub(super) server: Server,
}

impl DatabaseUrl {
    pub(super) fn parse(text: &str, environment: Environment<'_>) -> Result<DatabaseUrl, String> {
        let (scheme, rest) = scheme::split(text.trim())?;
        let full = format!("{}:{rest}", scheme.text);
        let mut url = DatabaseUrl {
            engine: scheme.engine,
            secret: Secret::new(&full),
            shown: full,
            file: PathBuf::new(),
            kept_in: None,
            server: Server::default(),
        };
        if url.engine == Engine::Sqlite {
            url.file = sqlite::file(&scheme, rest)?;
        } else {
            let parts = UrlParts::parse(rest)?;
            url.server = options::server(url.engine, &parts, environment)?;
            url.shown = format!("{}:{}", scheme.text, parts.without_secrets());
        }
        Ok(url)
    }

    /// Sets the time in which one of several hosts must have been found.
    pub fn with_timeout(mut self, timeout: Duration) -> DatabaseUrl {
        self.server.timeout = (self.server.hosts.len() > 1).then_some(timeout);
        self
    }

    pub(in crate::config) fn kept_in(self, file: Option<PathBuf>) -> DatabaseUrl {
        DatabaseUrl { kept_in: file, ..self }
    }

    /// For a new connection. If the URL's file has another password by now, as it does where that is a
    /// short-lived token, this has it too. Any other change waits for a reload.
    pub fn with_current_password(&self) -> Cow<'_, DatabaseUrl> {
        let text = self.kept_in.as_deref().and_then(|file| read_secret(file).ok());
        let Some(now) = text.and_then(|text| text.parse::<DatabaseUrl>().ok()) else {
            return Cow::Borrowed(self);
        };
        let mut url = self.clone();
        if now.digest() == self.digest() {
            url.server.password = now.server.password;
        }
        Cow::Owned(url)
    }

    /// The file that a SQLite URL names.
    pub fn file(&self) -> PathBuf {
        self.file.clone()
    }

    /// What a PostgreSQL or MySQL URL says. A SQLite URL has no hosts.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Names the database and the schema. It is the same whichever user logs in.
    pub fn place(&self) -> String {
        let Server { hosts, database, session, .. } = &self.server;
        let search_path = session.search_path();
        format!("{} {:?} {hosts:?} {database:?} {search_path:?}", self.engine, self.file)
    }

    /// All that reaches the server's session besides the host, database, user and password, and
    /// so could change which rows are seen. It is empty if nothing does. It may hold a secret.
    pub(super) fn session_options(&self) -> String {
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
