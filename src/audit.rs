//! Compares a sample of hits with the database, to catch changes that the feed never saw.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::mpsc;

use crate::cache::{Cache, Chore, Found, Table};
use crate::db::{Purpose, Query};
use crate::fetch::{Background, sort_out};
use crate::key::Key;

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

async fn audit(cache: &Cache, table: &Arc<Table>, keys: impl IntoIterator<Item = Key>) {
    let sampled = cache.clock.now();
    let cached = |key: Key| {
        let view = cache.view(table);
        let row = view.peek(&key, |row, _, until| (view.now < until).then(|| row.to_vec()))??;
        Some((key, row))
    };
    let (keys, rows): (Vec<_>, Vec<_>) =
        keys.into_iter().filter_map(cached).take(table.rows_in(1 << 20)).unzip();
    if keys.is_empty() {
        return;
    }
    let read = Background::new(cache, table);
    let Ok(page) = read.fetch(0, |plan, _| Query::by_keys(plan, Purpose::Rows, &keys)).await else {
        return;
    };
    table.stats().audited.fetch_add(keys.len() as u64, Relaxed);
    let differs = |((key, found), cached): ((Key, Found), Vec<u8>)| match found {
        Found::Row { row, as_of: Some(_), .. } if row != cached => Some(key),
        Found::Absent { settled: true } => Some(key),
        _ => None,
    };
    let suspects: Vec<_> = sort_out(table, keys, &page.fetched, page.began)
        .into_iter()
        .zip(rows)
        .filter_map(differs)
        .collect();
    if suspects.is_empty() {
        return;
    }
    // Most differences are changes that the feed is about to report.
    let read_by = cache.clock.now();
    cache.barrier.wait(read_by, cache.guard.timeout()).await;
    for key in suspects {
        if cache.barrier.confirmed() >= read_by && !cache.may_have_changed(table, &key, sampled) {
            cache.drop_key(table, &key);
            table.stats().mismatches.fetch_add(1, Relaxed);
            tracing::error!(
                table = table.name(),
                "audit mismatch: a row changed and the feed didn't say so; dropped it"
            );
        }
    }
}
