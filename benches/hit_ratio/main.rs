//! Hit ratios at equal entry counts: the store's `auto` against exact LRU, moka, quick_cache and
//! the clairvoyant bound.
//!
//! `cargo bench --bench hit_ratio -- TRACE...`, or with no trace for synthetic workloads.

mod forecasts;
mod workloads;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::time::Duration;

use seawall::clock::Time;
use seawall::store::{Life, Limits, Origin, Policy, Store};

/// Counts the hits on `keys` of a cache of so many entries that inserts each key it misses.
type Replay = fn(keys: &[u64], entries: usize) -> usize;

const CACHES: [(&str, Replay); 5] = [
    ("auto", auto),
    ("LRU", lru),
    ("moka", moka),
    ("quick_cache", quick_cache),
    ("Clairvoyant", clairvoyant),
];

fn hits(keys: &[u64], mut is_hit: impl FnMut(usize, u64) -> bool) -> usize {
    keys.iter().enumerate().filter(|&(turn, &key)| is_hit(turn, key)).count()
}

fn auto(keys: &[u64], entries: usize) -> usize {
    replay_on_store(keys, entries, |_, _, _| {})
}

/// `before_each` read is given the number of reads so far, and of hits.
fn replay_on_store(
    keys: &[u64],
    entries: usize,
    mut before_each: impl FnMut(&Store, usize, usize),
) -> usize {
    let limits = Limits { max_bytes: 256 << 20, max_entries: Some(entries), policy: Policy::Auto };
    let store = Store::new(limits);
    let space = store.open_space(Duration::ZERO);
    let life = Life { loaded: Time::ZERO, expires: Time::NEVER, pinned: false };
    let mut hits_so_far = 0;
    hits(keys, |turn, key| {
        before_each(&store, turn, hits_so_far);
        let key = key.to_le_bytes();
        let hit = store.get(space, &key, Time::ZERO, |_| ()).is_some();
        hits_so_far += usize::from(hit);
        if !hit {
            store.insert(space, &key, &[], life, Origin::Read, Time::ZERO);
        }
        hit
    })
}

fn lru(keys: &[u64], entries: usize) -> usize {
    let mut turns = HashMap::new();
    let mut by_turn = BTreeMap::new();
    hits(keys, |turn, key| {
        let hit = turns.insert(key, turn).is_some_and(|last| by_turn.remove(&last).is_some());
        by_turn.insert(turn, key);
        if by_turn.len() > entries {
            by_turn.pop_first();
        }
        hit
    })
}

fn moka(keys: &[u64], entries: usize) -> usize {
    let cache = moka::sync::Cache::new(entries as u64);
    hits(keys, |_, key| {
        let hit = cache.get(&key).is_some();
        if !hit {
            cache.insert(key, ());
            // Otherwise it holds more than its capacity until it next tidies up.
            cache.run_pending_tasks();
        }
        hit
    })
}

/// Unsharded, which is its best case.
fn quick_cache(keys: &[u64], entries: usize) -> usize {
    let mut cache = quick_cache::unsync::Cache::new(entries);
    hits(keys, |_, key| {
        let hit = cache.get(&key).is_some();
        if !hit {
            cache.insert(key, ());
        }
        hit
    })
}

/// Belady's rule: evict the entry whose next use is furthest off.
fn clairvoyant(keys: &[u64], entries: usize) -> usize {
    let mut next_use = vec![0; keys.len()];
    let mut seen = HashMap::new();
    for (turn, key) in keys.iter().enumerate().rev() {
        next_use[turn] = seen.insert(key, turn).unwrap_or(keys.len() + turn);
    }
    let mut awaited = BTreeSet::new();
    hits(keys, |turn, _| {
        let hit = awaited.remove(&turn);
        if awaited.len() == entries {
            awaited.pop_last();
        }
        awaited.insert(next_use[turn]);
        hit
    })
}

fn print_row(name: &str, entries: &str, ratios: [f64; CACHES.len()]) {
    let [auto, peers @ .., _] = ratios;
    let lead = auto - peers.into_iter().fold(0.0, f64::max);
    let ratios = ratios.map(|ratio| format!("{ratio:.1}")).join(" | ");
    println!("| {name} | {entries} | {ratios} | {lead:+.1} |");
}

fn main() -> io::Result<()> {
    // Cargo passes `--bench`.
    let paths = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let traces: Vec<_> =
        paths.map(|path| workloads::trace(path.as_ref())).collect::<io::Result<_>>()?;
    let workloads = if traces.is_empty() { workloads::synthetic() } else { traces };

    let names = CACHES.map(|(name, _)| name).join(" | ");
    println!("| Hit ratio, % | Entries | {names} | Lead over the best peer |");
    println!("{}|", "| --- ".repeat(CACHES.len() + 3));
    let mut rows = Vec::new();
    for workloads::Workload { name, keys, sizes } in &workloads {
        for &entries in sizes {
            let ratio = |replay: Replay| 100.0 * replay(keys, entries) as f64 / keys.len() as f64;
            let ratios = CACHES.map(|(_, replay)| ratio(replay));
            print_row(name, &entries.to_string(), ratios);
            rows.push(ratios);
        }
    }
    let mean = |cache: usize| rows.iter().map(|row| row[cache]).sum::<f64>() / rows.len() as f64;
    print_row("Mean", "", std::array::from_fn(mean));
    forecasts::print(&workloads);
    Ok(())
}
