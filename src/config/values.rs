//! Values that settings are made of.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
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

/// A secret's file, less what an editor may have put around it.
pub(super) fn read_secret(path: &Path) -> std::io::Result<String> {
    Ok(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}').trim().into())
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
    // humantime reads "5M" as five months, but most people who write it mean five minutes.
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
