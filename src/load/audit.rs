//! Compares a sample of hits and of 404s with the database, to catch changes that the feed never saw.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hashbrown::HashMap;
use tokio::sync::mpsc;
use twox_hash::XxHash3_64;

use crate::cache::{Cache, Chore, Found, Table};
use crate::db::Purpose;
use crate::guard::Demand;
use crate::load::by_keys::{ByKeys, Part};
use crate::load::fetcher::Fetcher;
use crate::model::key::Key;

/// One query a table at most this often.
const PACE: Duration = Duration::from_secs(1);

pub async fn run(cache: Arc<Cache>, mut sample: mpsc::Receiver<Chore>) {
    let mut chores = Vec::new();
    while sample.recv_many(&mut chores, usize::MAX).await > 0 {
        while let Some((table, _)) = chores.first().cloned() {
            let keys =
                chores.extract_if(.., |(other, _)| Arc::ptr_eq(other, &table)).map(|(_, key)| key);
            let keys = keys.collect::<hashbrown::HashSet<_>>();
            // An audit that the guard holds back is dropped; there will be other samples.
            _ = tokio::time::timeout(2 * cache.guard.timeout(), audit(&cache, &table, keys)).await;
        }
        tokio::time::sleep(PACE).await;
    }
}

/// What a key's readers are being told.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    Row { hash: u64 },
    Absent,
}

impl Claim {
    fn row(row: &[u8]) -> Claim {
        Claim::Row { hash: XxHash3_64::oneshot(row) }
    }
}

async fn audit(cache: &Cache, table: &Arc<Table>, keys: impl IntoIterator<Item = Key>) {
    let sampled = cache.clock.now();
    let claimed = |key: Key| {
        let view = cache.view(table);
        let row = view.peek(&key, |row, _, until| (view.now < until).then(|| Claim::row(row)));
        let claim = row.flatten().or_else(|| view.absence(&key).map(|_| Claim::Absent))?;
        Some((key, claim))
    };
    let most = table.row_size().rows_in(1 << 20);
    let claims: HashMap<Key, Claim> = keys.into_iter().filter_map(claimed).take(most).collect();

    let fetcher = Fetcher::new(cache, table, Demand::Background);
    let mut by_keys = ByKeys::new(fetcher, Purpose::Rows, claims.keys().cloned().collect());
    let mut suspects = Vec::new();
    while let Some(Part::Read { results, .. }) = by_keys.next().await {
        table.stats().audited.fetch_add(results.len() as u64, Relaxed);
        for (key, found) in results {
            let truth = match found {
                Found::Row { row, as_of: Some(_), .. } => Claim::row(&row),
                Found::Absent { settled: true } => Claim::Absent,
                _ => continue,
            };
            if truth != claims[&key] {
                suspects.push(key);
            }
        }
    }
    if suspects.is_empty() {
        return;
    }
    // Most differences are changes that the feed is about to report.
    let read_by = cache.clock.now();
    cache.barrier.wait(read_by, cache.guard.timeout()).await;
    for key in suspects {
        if cache.barrier.confirmed() >= read_by && !cache.may_have_changed(table, &key, sampled) {
            if table.filter.rejects(&key).is_some() {
                table.filter.wear_out();
            }
            cache.drop_key(table, &key);
            table.stats().mismatches.fetch_add(1, Relaxed);
            tracing::error!(
                table = table.name(),
                "audit mismatch: a row changed and the feed didn't say so; dropped its entry"
            );
        }
    }
}
