//! The sidecar's background routines. None of them ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::Parts;
use crate::fleet::Role;
use crate::guard::{Demand, Refusal};
use crate::load::warm;
use crate::snapshot::{Restored, Snapshots};
use crate::store::Reads;

const TICK: Duration = Duration::from_millis(200);
const FEED_PATIENCE: Duration = Duration::from_secs(2);
const ADDRESS_CHECK: Duration = Duration::from_secs(3);

pub async fn tidy(parts: Arc<Parts>) {
    tokio::join!(
        tidy_up(&parts),
        keep_forecast(&parts),
        parts.guard.probe_when_in_doubt(&parts.pool),
        watch_address(&parts)
    );
}

/// Sweeps the store, and keeps the guard's level and switch current.
async fn tidy_up(parts: &Parts) {
    loop {
        let now_ms = parts.clock.calendar().now_ms();
        parts.guard.move_switch(|switch| switch.expire(now_ms)).await;
        parts.guard.review();
        parts.pool.close_long_idle();
        parts.catalog.tables().iter().for_each(|table| table.cache.top.age(parts.clock.now()));
        parts.catalog.reserve_for_filters().await;
        let until = Instant::now() + TICK / 4;
        while Instant::now() < until {
            let has_more = parts.cache.sweep();
            if !has_more {
                break;
            }
            tokio::task::yield_now().await;
        }
        tokio::time::sleep(TICK).await;
    }
}

async fn keep_forecast(parts: &Parts) {
    loop {
        let (cache, listings) = (parts.cache.clone(), parts.catalog.listings());
        let all = listings.iter().map(|listing| listing.stats.all_reads()).sum();
        let hits = listings.iter().map(|listing| listing.stats.hits()).sum();
        _ = tokio::task::spawn_blocking(move || cache.update_forecast(Reads { all, hits })).await;
        tokio::time::sleep(TICK).await;
    }
}

/// Notices a switchover though every read is a hit.
async fn watch_address(parts: &Parts) {
    let mut checked_at = Instant::now();
    loop {
        tokio::time::sleep(TICK).await;
        // A new connection costs the database as much as a hundred polls.
        let listener = parts.relay.as_ref().filter(|relay| relay.last_role() == Role::Listener);
        let every = match listener {
            None => ADDRESS_CHECK,
            Some(relay) if relay.leader_has_same_url() => 20 * ADDRESS_CHECK,
            Some(_) => 5 * ADDRESS_CHECK / 2,
        };
        if checked_at.elapsed() < every {
            continue;
        }
        checked_at = Instant::now();
        // During an outage the follower is opening new connections anyway.
        if parts.barrier.rounds.is_moving(parts.clock.now(), Duration::from_secs(1)) {
            parts.pool.check_address().await;
        }
    }
}

pub async fn write_snapshots(snapshots: Snapshots) {
    let mut last = Instant::now();
    loop {
        let interval = snapshots.settings.get().snapshot_interval.0;
        tokio::time::sleep(interval.min(Duration::from_secs(1))).await;
        if last.elapsed() >= interval {
            _ = snapshots.write().await;
            last = Instant::now();
        }
    }
}

/// The start-up warm-up. While the database can't be read, the sidecar is ready without it, and the
/// warm-up waits its turn.
pub async fn warm_then_keep_filters(parts: Arc<Parts>, restored: Restored, reached: bool) {
    let ended = CancellationToken::new();
    let warm_up = async {
        // Only the feed's first round shows which of the snapshot's rows still hold.
        while is_shut_out(&parts) || parts.barrier.confirmed() < parts.catalog.started() {
            tokio::time::sleep(TICK / 4).await;
        }
        if let Some(job) = parts.warmups.open(None) {
            warm::run_first(&parts.loader, &job, restored.into_selections(&parts.catalog)).await;
        }
        ended.cancel();
    };
    let give_up = async {
        let deadline = Instant::now() + parts.settings.get().warm_deadline;
        while reached
            && !is_shut_out(&parts)
            && !waits_for_feed(&parts)
            && Instant::now() < deadline
        {
            tokio::time::sleep(TICK / 4).await;
        }
    };
    let filters = async {
        ended.run_until_cancelled(give_up).await;
        parts.ready.store(true, Relaxed);
        warm::keep_filters(parts.loader.clone()).await;
    };
    tokio::join!(warm_up, filters);
}

/// Whether an outage or the switch keeps background work from every table.
fn is_shut_out(parts: &Parts) -> bool {
    parts.catalog.listings().iter().all(|listing| {
        let refusal =
            parts.guard.check(&listing.gate, listing.settings.priority, Demand::Background);
        matches!(refusal, Err(Refusal::DatabaseDown | Refusal::LoginRefused | Refusal::Switch(_)))
    })
}

/// Whether the feed has yet to begin and is not about to, as while its slot waits for a long transaction.
fn waits_for_feed(parts: &Parts) -> bool {
    let barrier = &parts.barrier;
    barrier.confirmed() < parts.catalog.started()
        && parts.clock.now() > parts.catalog.started() + FEED_PATIENCE
        && !barrier.rounds.is_moving(parts.clock.now(), FEED_PATIENCE)
}
