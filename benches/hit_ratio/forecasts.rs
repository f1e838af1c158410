//! How far the store's forecast for other sizes is from what those sizes really hit.

use seawall::store::{FACTORS, Forecast, Reads};

use super::workloads::Workload;
use super::{Time, auto, replay_on_store};

/// A sidecar updates its forecast five times a second.
const READS_PER_UPDATE: usize = 1000;

fn forecast(keys: &[u64], entries: usize) -> [f64; FACTORS.len()] {
    let mut forecast = Forecast::default();
    replay_on_store(keys, entries, |store, turn, hits| {
        if turn % READS_PER_UPDATE == 0 || turn == keys.len() - 1 {
            forecast.update(store, Reads { all: turn as u64, hits: hits as u64 }, Time::ZERO);
        }
    });
    forecast.hit_ratios().expect("a workload has enough reads")
}

pub fn print(workloads: &[Workload]) {
    println!("\n| Forecast less truth, points | Entries | Half | Same | Twice | Four times |");
    println!("{}|", "| --- ".repeat(FACTORS.len() + 2));
    for Workload { name, keys, sizes } in workloads {
        for &entries in sizes {
            let error = |(factor, told): (&f64, f64)| {
                let hits = auto(keys, (entries as f64 * factor) as usize);
                format!("{:+.1}", 100.0 * (told - hits as f64 / keys.len() as f64))
            };
            let errors: Vec<_> = FACTORS.iter().zip(forecast(keys, entries)).map(error).collect();
            println!("| {name} | {entries} | {} |", errors.join(" | "));
        }
    }
}
