//! The harness of the integration tests and the benchmarks.
//!
//! - [`process`], [`database`], [`services`]: private servers that end with their handles.
//! - [`sql`]: one connection type over the three drivers.
//! - [`proxy`]: counts, holds and breaks what passes between a sidecar and its database.
//! - [`client`]: the sidecar's HTTP API.
//! - [`resp`]: its Redis protocol, frame by frame.
//! - [`rig`]: a sidecar with its settings, clock, proxy and client.
//! - [`fleet`]: several of those, around one shared tier.
//! - [`history`]: the stress test's writers, readers and checker.
//! - [`workload`]: the statements that they run.
//! - [`invoices`]: the same for lists and documents.

// Each binary that includes the harness uses a part of it.
#![allow(dead_code)]

pub mod client;
pub mod database;
pub mod fleet;
pub mod history;
pub mod invoices;
pub mod process;
pub mod proxy;
pub mod resp;
pub mod rig;
pub mod services;
pub mod sql;
mod wire;
pub mod workload;

use std::time::{Duration, Instant};

/// How long anything may take before it counts as never. Generous, for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(45);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Polls until `attempt` succeeds. Past the deadline, panics with its last error.
pub async fn retry<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(last) => {
                assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}: {last}")
            }
        }
        tokio::time::sleep((started.elapsed() / 10).clamp(millis(5), millis(100))).await;
    }
}

/// Polls until `condition` holds.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    retry(what, async || condition().await.then_some(()).ok_or_else(|| "not so".into())).await;
}
