//! Reloads keys that are in use, and that have changed or are about to expire.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::by_keys::MAX_BATCH;
use super::{Lane, Loader};
use crate::cache::FollowUp;
use crate::guard::Demand;

/// Refreshes gather for this long, so that they cost a table at most 100 queries a second.
const PACE: Duration = Duration::from_millis(10);
const MOST_AT_ONCE: usize = 4 * MAX_BATCH;

pub async fn run(loader: Arc<Loader>, mut queue: mpsc::Receiver<FollowUp>) {
    let mut due = Vec::new();
    while queue.recv_many(&mut due, MOST_AT_ONCE).await > 0 {
        for of_one_table in due.chunk_by(|a, b| Arc::ptr_eq(&a.table, &b.table)) {
            refresh(&loader, of_one_table);
        }
        due.clear();
        tokio::time::sleep(PACE).await;
    }
}

fn refresh(loader: &Arc<Loader>, due: &[FollowUp]) {
    let Some(table) = loader.catalog.owner_of(&due[0].table) else { return };
    let lane = loader.first_lane(&table);
    // Readers come first: a database in trouble, or a backlog, gets no extra work.
    if loader.check(&table, Demand::Miss).is_err() {
        return;
    }
    let mut flights = table.loads.flights.lock();
    if flights.lanes.queue(Lane::Database).keys.len() >= MOST_AT_ONCE {
        return;
    }
    let view = table.cache.view();
    for FollowUp { key, asked, .. } in due {
        // A reader may have loaded it meanwhile, as a client that tracks it does. Another load would
        // cost a query, and have that client drop it again.
        if table.cache.landed_since(key, *asked) && view.is_fresh(key) {
            continue;
        }
        _ = flights.join(key, None, lane, |began| !table.cache.load_may_be_outdated(key, began));
    }
    loader.dispatch(&table, flights);
}
