//! Compares a sample of hits and of 404s with the database, to catch changes that the feed never saw.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use tokio::sync::mpsc;
use twox_hash::XxHash3_64;

use super::by_keys::{ByKeys, Part};
use super::{Fetcher, Found, Loader};
use crate::cache::FollowUp;
use crate::catalog::Table;
use crate::db::Purpose;
use crate::guard::Demand;
use crate::model::key::Key;

/// One query a table at most this often.
const PACE: Duration = Duration::from_secs(1);

pub async fn run(loader: Arc<Loader>, mut queue: mpsc::Receiver<FollowUp>) {
    let mut sample = Vec::new();
    while queue.recv_many(&mut sample, usize::MAX).await > 0 {
        while let Some(cache) = sample.first().map(|first| first.table.clone()) {
            let of_table = sample.extract_if(.., |other| Arc::ptr_eq(&other.table, &cache));
            let keys: HashSet<Key> = of_table.map(|sampled| sampled.key).collect();
            let Some(table) = loader.catalog.owner_of(&cache) else { continue };
            // An audit that the guard holds back is dropped; there will be other samples.
            _ = tokio::time::timeout(2 * loader.timeout(), audit(&loader, &table, keys)).await;
        }
        tokio::time::sleep(PACE).await;
    }
}

/// What a key's readers are being told.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Told {
    Row { hash: u64 },
    Absent,
}

impl Told {
    fn row(row: &[u8]) -> Told {
        Told::Row { hash: XxHash3_64::oneshot(row) }
    }
}

async fn audit(loader: &Loader, table: &Arc<Table>, keys: HashSet<Key>) {
    let sampled = loader.clock.now();
    let told = |key: Key| {
        let view = table.cache.view();
        let row = view.peek(&key, |row, _, until| (view.now < until).then(|| Told::row(row)));
        let answer = row.flatten().or_else(|| view.absence(&key).map(|_| Told::Absent))?;
        Some((key, answer))
    };
    let most = table.loads.row_size().rows_in(1 << 20);
    let answers: HashMap<Key, Told> = keys.into_iter().filter_map(told).take(most).collect();

    let fetcher = Fetcher::new(loader, table, Demand::Background);
    let mut by_keys = ByKeys::new(fetcher, Purpose::Rows, answers.keys().cloned().collect());
    let mut suspects = Vec::new();
    while let Some(Part::Read { results, began }) = by_keys.next().await {
        table.stats.audited.fetch_add(results.len() as u64, Relaxed);
        for (key, found) in results {
            let truth = match found {
                Found::Row { row, as_of, .. } if as_of == Some(began) => Told::row(&row),
                Found::Absent { as_of } if as_of == Some(began) => Told::Absent,
                _ => continue,
            };
            if truth != answers[&key] {
                suspects.push(key);
            }
        }
    }
    if suspects.is_empty() {
        return;
    }
    // Most differences are changes that the feed is about to report.
    let read_by = loader.clock.now();
    loader.barrier.wait(read_by, loader.timeout()).await;
    for key in suspects {
        if loader.barrier.confirmed() >= read_by && !table.cache.may_have_changed(&key, sampled) {
            if table.cache.filter.rejects(&key).is_some() {
                table.cache.filter.wear_out();
            }
            table.cache.lock().drop_key(&key);
            table.stats.mismatches.fetch_add(1, Relaxed);
            tracing::error!(
                table = table.name(),
                "audit mismatch: a row changed and the feed didn't say so; dropped its entry"
            );
        }
    }
}
