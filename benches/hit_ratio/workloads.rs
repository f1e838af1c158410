//! Sequences of keys: recorded traces, and synthetic ones that each stress one thing.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use fastrand::Rng;

/// The length of a synthetic workload, and the size of cache that it is shaped around.
const READS: u64 = 400_000;
const ENTRIES: u64 = 2_000;

pub struct Workload {
    pub name: String,
    pub keys: Vec<u64>,
    /// The cache sizes to try.
    pub sizes: Vec<usize>,
}

/// Reads a file of one key a line, gzipped if its name ends in `.gz`.
pub fn trace(path: &Path) -> io::Result<Workload> {
    let file = File::open(path)?;
    let text: Box<dyn Read> = match path.extension() {
        Some(extension) if extension == "gz" => Box::new(flate2::read::GzDecoder::new(file)),
        _ => Box::new(file),
    };
    let lines = BufReader::new(text).lines();
    let keys: Vec<u64> = lines
        .map(|line| line?.trim().parse().map_err(io::Error::other))
        .collect::<io::Result<_>>()?;
    let distinct = keys.iter().collect::<HashSet<_>>().len();
    let name = path.file_prefix().unwrap_or_default().to_string_lossy().into_owned();
    let sizes = [1, 2, 5, 10, 25].map(|percent| (distinct * percent / 100).max(1)).into();
    Ok(Workload { name, keys, sizes })
}

/// Draws from `count` keys, the nth with weight 1 / n^`skew`.
fn zipf(count: u64, skew: f64) -> impl FnMut() -> u64 {
    let mut total = 0.0;
    let mut add = |rank: u64| {
        total += (rank as f64).powf(-skew);
        total
    };
    let sums: Vec<f64> = (1..=count).map(&mut add).collect();
    let mut rng = Rng::with_seed(count);
    move || {
        let point = rng.f64() * total;
        sums.partition_point(|sum| *sum < point) as u64
    }
}

pub fn synthetic() -> Vec<Workload> {
    let workload = |name: &str, key: &mut dyn FnMut(u64) -> u64| Workload {
        name: name.to_owned(),
        keys: (0..READS).map(key).collect(),
        sizes: vec![ENTRIES as usize],
    };
    let mut flat = zipf(50 * ENTRIES, 0.7);
    let mut steep = zipf(50 * ENTRIES, 1.0);
    let mut near = zipf(4 * ENTRIES, 0.8);
    let mut rng = Rng::with_seed(1);
    let apart = |part: u64, key: u64| part << 32 | key;
    vec![
        workload("Zipf 0.7", &mut |_| flat()),
        workload("Zipf 1.0", &mut |_| steep()),
        workload("loop of 1.5 caches", &mut |n| n % (ENTRIES * 3 / 2)),
        workload("Zipf and a loop", &mut |n| match n % 2 {
            0 => steep(),
            _ => apart(1, n / 2 % ENTRIES),
        }),
        workload("Zipf with scans", &mut |n| match n / (3 * ENTRIES) % 4 {
            3 => apart(1, n),
            _ => steep(),
        }),
        workload("Zipf that shifts", &mut |n| apart(n / (20 * ENTRIES), near())),
        workload("set that jumps", &mut |n| apart(n / (10 * ENTRIES), rng.u64(..ENTRIES * 3 / 4))),
        workload("newest first", &mut |n| (n / 4).saturating_sub(near())),
    ]
}
