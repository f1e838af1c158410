//! Values that settings are made of.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

/// Text that must reach no output: it has no `Display`, and its `Debug` is blank.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Secret {
        Secret(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// Whether only this machine can connect.
    pub fn is_local(&self) -> bool {
        match self {
            Address::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Address::Unix(_) => true,
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Address, String> {
        let address = match text.strip_prefix("unix:") {
            Some("") => None,
            Some(path) => Some(Address::Unix(path.into())),
            None => text.to_socket_addrs().ok().and_then(Iterator::min).map(Address::Tcp),
        };
        address.ok_or_else(|| format!("{text:?} is neither HOST:PORT nor unix:PATH"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Tcp(address) => address.fmt(f),
            Address::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// A lifetime, or `never`, which is `Duration::MAX` so that comparisons need no special case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ttl(pub Duration);

impl Ttl {
    pub const NEVER: Ttl = Ttl(Duration::MAX);
}

impl FromStr for Ttl {
    type Err = String;

    fn from_str(text: &str) -> Result<Ttl, String> {
        if text.trim().eq_ignore_ascii_case("never") {
            return Ok(Ttl::NEVER);
        }
        duration(text).map(Ttl)
    }
}

impl fmt::Display for Ttl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Ttl::NEVER => f.write_str("never"),
            Ttl(duration) => humantime::format_duration(duration).fmt(f),
        }
    }
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    // To humantime "5M" is five months; to most people it is a shouted five minutes.
    if text.trim_end().ends_with('M') {
        return Err(format!("{text:?} could be minutes or months: write \"m\" or \"months\""));
    }
    humantime::parse_duration(text.trim().to_lowercase().as_str())
        .map_err(|_| format!("{text:?} is not a duration such as \"500ms\", \"60s\" or \"2h\""))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Engine {
    #[strum(to_string = "PostgreSQL")]
    Postgres,
    #[strum(to_string = "MySQL/MariaDB")]
    MySql,
    #[strum(to_string = "SQLite")]
    Sqlite,
}

/// A connection URL. It displays without its password and options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatabaseUrl {
    pub engine: Engine,
    pub secret: Secret,
    shown: String,
}

impl DatabaseUrl {
    /// The file that a SQLite URL names.
    pub fn file(&self) -> PathBuf {
        let path = self.secret.expose().trim_start_matches("sqlite:");
        let path = path.strip_prefix("//").unwrap_or(path).split('?').next().unwrap_or_default();
        PathBuf::from(&*percent_encoding::percent_decode_str(path).decode_utf8_lossy())
    }

    /// Which database it is, whoever logs in.
    pub fn place(&self) -> String {
        format!("{} {}", self.engine, self.shown.rsplit('@').next().unwrap_or_default())
    }
}

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<DatabaseUrl, String> {
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let engine = match scheme.as_str() {
            "postgres" | "postgresql" => Engine::Postgres,
            "mysql" | "mariadb" => Engine::MySql,
            "sqlite" => Engine::Sqlite,
            _ => return Err("must begin with postgres://, mysql:// or sqlite://".into()),
        };
        let full = format!("{scheme}:{rest}");
        let shown = if engine == Engine::Sqlite { full.clone() } else { without_secrets(&full)? };
        Ok(DatabaseUrl { engine, secret: Secret(full), shown })
    }
}

fn without_secrets(text: &str) -> Result<String, String> {
    const HINT: &str = "percent-encode any / ? # or @ in the password";
    let mut url = url::Url::parse(text).map_err(|error| format!("not a URL ({error}); {HINT}"))?;
    // A raw `/`, `?` or `#` in a password ends the authority early and leaves the rest in plain view.
    let stray_at =
        url.path().contains('@') || url.query_pairs().any(|(name, _)| name.contains('@'));
    if stray_at || url.fragment().is_some() {
        return Err(format!("not a URL; {HINT}"));
    }
    // Only a URL with no host refuses this, and it has no password either.
    _ = url.set_password(None);
    let place = ["host", "port", "dbname", "user", "socket"];
    let kept: Vec<_> =
        url.query_pairs().into_owned().filter(|(name, _)| place.contains(&name.as_str())).collect();
    url.set_query(None);
    if !kept.is_empty() {
        url.query_pairs_mut().extend_pairs(kept);
    }
    Ok(url.into())
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}
