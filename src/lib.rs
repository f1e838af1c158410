//! Seawall is a caching sidecar: it serves rows, lists and documents by id, over HTTP and the Redis
//! protocol, follows the database's changes, and bounds the database's load.
//! [`Sidecar::start`] runs one.
//!
//! docs/architecture.md explains the parts. A read passes through these in order, as far as it has to:
//!
//! | Module | Job |
//! | --- | --- |
//! | `serve` | The listeners, and the protocols that they speak |
//! | `read` | Answers from the cache, or waits for the feed or a load |
//! | `cache` | Freshness rules and the fill fence, over `store` |
//! | `load` | One load a key, many keys a query, and warm-up |
//! | `fleet` | The shared tier on Redis, if there is one |
//! | `guard` | Budget, concurrency, breakers, levels and the switch |
//! | `db` | Sessions, SQL and each database's dialect |
//!
//! Beside them, `catalog` knows the tables, `feed` drops what has changed, and `snapshot` carries the
//! cache across a restart. `sidecar` puts the parts together, and `cli` is the command line.

mod cache;
mod catalog;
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
pub use model::key::Folding;
pub use sidecar::Sidecar;
#[cfg(fuzzing)]
pub use testing::fuzzing;

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, and builds in a fraction of the time"
)]
fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The drivers take the process's provider. A program that embeds this may have set its own.
fn choose_tls_provider() {
    _ = tls_provider().install_default();
}
