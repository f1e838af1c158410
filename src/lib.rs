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

mod cache;
pub mod cli;
pub mod config;
mod db;
pub mod feed;
mod fleet;
mod guard;
mod load;
mod memory;
mod model;
mod read;
mod serve;
mod sidecar;
mod snapshot;
pub mod store;
#[cfg(any(test, fuzzing))]
mod testing;
mod util;

pub use model::clock;
pub use sidecar::Sidecar;
#[cfg(fuzzing)]
pub use testing::fuzzing;

/// All the TLS clients take the process's provider. A program that embeds this may have set its own.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, and builds in a fraction of the time"
)]
fn choose_tls_provider() {
    _ = rustls::crypto::ring::default_provider().install_default();
}
