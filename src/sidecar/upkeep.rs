//! The sidecar's background routines. None of them ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::cache::Cache;
use crate::guard::{Demand, Refusal};
use crate::load::warm;
use crate::sidecar::state::Running;
use crate::snapshot::{self, Restored};

const TICK: Duration = Duration::from_millis(200);
const ADDRESS_CHECK: Duration = Duration::from_secs(3);

/// Sweeps the store, and keeps the guard's level and switch current.
pub async fn tidy(cache: Arc<Cache>) {
    let chores = async {
        loop {
            let now_ms = cache.clock.calendar().now_ms();
            cache.guard.move_switch(|switch| switch.expire(now_ms)).await;
            cache.guard.review();
            cache.guard.pool.close_long_idle();
            cache.negative.tidy();
            cache.reserve_for_filters().await;
            let until = Instant::now() + TICK / 4;
            while cache.store.sweep(cache.clock.now()) && Instant::now() < until {
                tokio::task::yield_now().await;
            }
            tokio::time::sleep(TICK).await;
        }
    };
    tokio::join!(chores, cache.guard.probe_when_in_doubt(), watch_address(&cache));
}

/// Notices a switchover though every read is a hit.
async fn watch_address(cache: &Cache) {
    loop {
        tokio::time::sleep(ADDRESS_CHECK).await;
        // During an outage the follower is opening new connections anyway.
        if cache.barrier.is_moving(cache.clock.now(), Duration::from_secs(1)) {
            cache.guard.pool.check_address().await;
        }
    }
}

pub async fn write_snapshots(cache: Arc<Cache>) {
    let mut last = Instant::now();
    loop {
        let interval = cache.guard.settings().snapshot_interval.0;
        tokio::time::sleep(interval.min(Duration::from_secs(1))).await;
        if last.elapsed() >= interval {
            _ = snapshot::write(&cache).await;
            last = Instant::now();
        }
    }
}

/// The start-up warm-up. While the database can't be read, the sidecar is ready without it, and
/// it waits its turn.
pub async fn warm_then_keep_filters(state: Arc<Running>, restored: Restored, reached: bool) {
    let cache = &state.loader.cache;
    let warmed = async {
        while is_shut_out(cache) || cache.barrier.confirmed() < cache.started {
            tokio::time::sleep(TICK / 4).await;
        }
        if let Some(job) = state.jobs.open(None) {
            warm::run_first(&state.loader, &job, restored.into_sources(cache)).await;
        }
    };
    let gave_up = async {
        let deadline = Instant::now() + cache.guard.settings().warm_deadline;
        while reached && !is_shut_out(cache) && Instant::now() < deadline {
            tokio::time::sleep(TICK / 4).await;
        }
    };
    let ended = CancellationToken::new();
    let filters = async {
        ended.run_until_cancelled(gave_up).await;
        state.ready.store(true, Relaxed);
        warm::keep_filters(cache.clone()).await;
    };
    tokio::join!(warmed.map(|()| ended.cancel()), filters);
}

/// Whether an outage or the switch keeps background work from every table.
fn is_shut_out(cache: &Cache) -> bool {
    cache.entries().iter().all(|entry| {
        let refusal =
            cache.guard.check(&entry.listing.gate, entry.settings.priority, Demand::Background);
        matches!(refusal, Err(Refusal::DatabaseDown | Refusal::Switch(_)))
    })
}
