//! The settings once they are checked. Their names, ranges and defaults are in `parse`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::database_url::DatabaseUrl;
use super::select::Selection;
use super::tls::TlsSettings;
use super::values::{Address, Secret, Ttl};
use crate::store::Limits;

#[derive(Clone, Debug)]
pub struct Settings {
    pub reads: Listener,
    /// Where the Redis protocol is served, with the token of `reads`.
    pub resp_listen: Option<Address>,
    pub admin: Listener,
    pub probe_listen: Option<Address>,
    /// For every listener on a TCP port.
    pub tls: Option<TlsSettings>,
    pub clients: Vec<Arc<ClientSettings>>,
    pub max_client_connections: usize,
    pub max_in_flight: usize,
    pub data_dir: PathBuf,
    pub database: DatabaseSettings,
    pub cache: Limits,
    pub feed: FeedSettings,
    pub warm_deadline: Duration,
    pub warm_after_flush: bool,
    pub snapshot_interval: Ttl,
    pub shared: Option<SharedSettings>,
    pub degrade: DegradeSettings,
    /// The lists too.
    pub tables: BTreeMap<String, Arc<TableSettings>>,
    pub documents: BTreeMap<String, DocumentSettings>,
}

#[derive(Clone, Debug)]
pub struct Listener {
    pub listen: Address,
    /// Any of them will do, so that one can take over from another.
    pub tokens: Vec<Secret>,
    pub allowed_hosts: Vec<String>,
    /// The permissions of a Unix socket's file.
    pub socket_mode: Option<u32>,
}

/// What a command needs to call a running sidecar.
pub struct AdminAccess {
    pub listener: Listener,
    /// The certificate that it presents, if it speaks TLS.
    pub certificate: Option<rustls::pki_types::CertificateDer<'static>>,
}

/// An application with tokens of its own.
#[derive(Clone, Debug)]
pub struct ClientSettings {
    pub name: String,
    pub tokens: Vec<Secret>,
    /// The tables, lists and documents that it may read. `None` for all.
    pub names: Option<BTreeSet<String>>,
    pub max_queries_per_second: Option<u32>,
}

impl Settings {
    pub fn reads_need_token(&self) -> bool {
        !self.reads.tokens.is_empty() || !self.clients.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct DatabaseSettings {
    pub url: DatabaseUrl,
    pub max_connections: usize,
    pub max_queries_per_second: u32,
    pub max_rows_per_second: u32,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct FeedSettings {
    pub kind: FeedKind,
    pub poll_interval: Duration,
    pub audit_one_in: u64,
}

/// Which of its two feeds a PostgreSQL database is followed by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FeedKind {
    /// Triggers if the database has ours, and otherwise logical decoding.
    #[default]
    Auto,
    Logical,
    Triggers,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SharedSettings {
    pub url: Secret,
    pub max_queries_per_second: u32,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct DegradeSettings {
    pub mode: Mode,
    pub window: Duration,
    pub min_sample: u32,
    pub warning_below: f64,
    pub error_below: f64,
    pub slow_query: Duration,
    pub breaker_failures: u32,
    pub recovery: Duration,
    pub limited_share: f64,
    pub webhook: Option<Secret>,
}

/// The degrade switch's position.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    strum::Display,
    strum::FromRepr,
    utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[value(rename_all = "snake_case")]
#[repr(u8)]
pub enum Mode {
    /// Seawall picks the level from the database's health.
    #[default]
    Auto,
    /// Read the database on a small share of the budget.
    Limited,
    /// Read nothing from the database.
    #[value(alias = "cache-only")]
    CacheOnly,
    /// Serve nothing from the cache. The budget holds.
    Bypass,
}

#[derive(Clone, Debug)]
pub struct TableSettings {
    /// Where its section is written, such as `seawall.toml:12`.
    pub place: Option<String>,
    pub source: String,
    pub key: Option<Vec<String>>,
    pub condition: Option<String>,
    pub columns: Option<Vec<String>>,
    /// Served after `columns`, whenever the table has them.
    pub optional_columns: Vec<String>,
    /// With no `columns`, all but these are served.
    pub exclude_columns: Vec<String>,
    pub big_numbers: BigNumbers,
    pub key_pattern: Option<regex::Regex>,
    pub ttl: Option<Ttl>,
    pub jitter: f64,
    pub negative_ttl: Option<Duration>,
    pub filter: FilterMode,
    pub stale_if_error: Duration,
    pub consistency: Consistency,
    pub warm: Warm,
    pub priority: Priority,
    pub fallback: Option<String>,
    pub local_only: bool,
    pub ttl_rules: Vec<TtlRule>,
    pub links: Vec<LinkSettings>,
    /// For a view: each table that it reads, with the columns that hold the view's key, if any do.
    pub depends_on: BTreeMap<String, Option<Vec<String>>>,
    /// Set for a list. Its `key` then tells its rows apart, and `by` is what callers ask by.
    pub list: Option<ListSettings>,
}

impl TableSettings {
    /// Whether it is set to serve a column of this name, if the table has one.
    pub fn lists_column(&self, name: &str) -> bool {
        let mut listed = self.columns.iter().flatten().chain(&self.optional_columns);
        listed.any(|listed| listed.eq_ignore_ascii_case(name))
    }

    /// The section that it stands in, for messages.
    pub fn section(&self) -> &'static str {
        if self.list.is_some() { "lists" } else { "tables" }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct ListSettings {
    pub by: Vec<String>,
    pub order_by: Vec<SortKey>,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SortKey {
    pub column: String,
    pub descending: bool,
    /// `None` leaves nulls where the database puts them.
    pub nulls_first: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct LinkSettings {
    pub name: String,
    /// A table or a list.
    pub to: String,
    /// The columns that hold its key.
    pub on: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct DocumentSettings {
    /// A table or a list.
    pub from: String,
    pub select: Selection,
}

#[derive(Clone, Debug)]
pub struct TtlRule {
    pub column: String,
    pub equals: serde_json::Value,
    pub ttl: Ttl,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BigNumbers {
    #[default]
    Number,
    String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FilterMode {
    #[default]
    Auto,
    Off,
    Rescan,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Consistency {
    #[default]
    Eventual,
    Strict,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    #[default]
    Core,
    Optional,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Warm {
    #[default]
    Auto,
    None,
    #[serde(skip)]
    Chosen(WarmChoice),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WarmChoice {
    pub order_by: Option<String>,
    pub condition: Option<String>,
    pub limit: Option<u64>,
}
