//! Seawall is a caching sidecar: it serves rows by id over HTTP, follows the database's changes,
//! and bounds the database's load. [`Sidecar::start`] runs one.
//!
//! A read passes through these modules in order, as far as it has to:
//!
//! | Module | Job |
//! | --- | --- |
//! | `http` | Parses the request; answers hits at once |
//! | `key` | Normalises keys as the database compares them |
//! | `cache` | Tables, freshness rules and the fill fence, over `store` (of compact `row`s) and `absent` |
//! | `read` | Waits for the feed or a load; falls back to stale, fallback, 503 |
//! | `flight` | One load a key |
//! | `shared` | The fleet's tier on Redis, if there is one |
//! | `batch` | Many keys, one query, which `fetch` runs |
//! | `guard` | Budget, concurrency, breakers, levels and the switch |
//! | `db` | One dialect a file |
//!
//! Beside it, `feed` drops what has changed, `warm` loads rows and builds filters ahead of demand,
//! `audit` checks a sample of hits, and `snapshot` carries the cache across a restart. `admin`,
//! `drill` and `cli` are for operators, and `sidecar`, `state` and `upkeep` put it all together.

mod absent;
mod admin;
mod audit;
mod batch;
mod by_keys;
mod cache;
pub mod cli;
pub mod clock;
pub mod config;
mod db;
mod disk;
mod drill;
pub mod feed;
mod fetch;
mod flight;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod guard;
mod http;
pub mod in_flight;
mod key;
mod read;
mod row;
mod shared;
mod sidecar;
mod snapshot;
mod state;
mod stats;
pub mod store;
#[cfg(test)]
mod testing;
mod upkeep;
mod varint;
mod warm;

pub use sidecar::Sidecar;

/// All the TLS clients take the process's provider. A program that embeds this may have set its own.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, and builds in a fraction of the time"
)]
fn choose_tls_provider() {
    _ = rustls::crypto::ring::default_provider().install_default();
}
