//! Resident memory against `max_bytes`, while rows of changing sizes churn through the store.
//!
//! `cargo bench --bench memory -- [MIB]`, on Linux. It fails if a peak is over the bound.

#[path = "../src/memory/allocator.rs"]
mod allocator;

use std::ops::Range;
use std::process::{Command, ExitCode};
use std::time::Duration;

use fastrand::Rng;
use seawall::clock::Clock;
use seawall::store::{Life, Limits, Origin, Policy, Store};

#[global_allocator]
static ALLOCATOR: allocator::BySize = allocator::BySize;

const BOUND: f64 = 1.25;
/// Each scenario writes this many times the store's size.
const TURNOVERS: usize = 10;
/// The part of the store that each phase fills with rows that stay in use. Scattered among the
/// rest, they are what keeps an allocator from reusing its pages.
const HOT_PART: usize = 8;

const SMALL: Range<usize> = 50..200;
const MEDIUM: Range<usize> = 4_000..16_000;
const LARGE: Range<usize> = 20_000..100_000;
const ALL: Range<usize> = SMALL.start..LARGE.end;

/// Each has its phases' row sizes.
const SCENARIOS: [(&str, &[Range<usize>]); 5] = [
    ("50 to 200 B", &[SMALL]),
    ("50 B to 100 KB", &[ALL]),
    ("small, large, small", &[SMALL, LARGE, SMALL]),
    ("large, small, large", &[LARGE, SMALL, LARGE]),
    ("medium, large, small", &[MEDIUM, LARGE, SMALL]),
];

/// A figure from `/proc/self/status`, in bytes.
fn status(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").expect("this runs on Linux");
    let line = status.lines().find_map(|line| line.strip_prefix(field)).expect(field);
    line.trim_end_matches("kB").trim().parse::<usize>().expect(field) << 10
}

/// Each doubling of size is as likely as any other.
fn size(sizes: &Range<usize>, rng: &mut Rng) -> usize {
    (sizes.start as f64 * (sizes.end as f64 / sizes.start as f64).powf(rng.f64())) as usize
}

fn churn(store: &Store, phases: &[Range<usize>], row: &[u8]) {
    let space = store.open_space(Duration::ZERO);
    let clock = Clock::new();
    let mut rng = Rng::new();
    let max_bytes = store.stats().max_bytes;
    // The nth row of a phase is hot if n is a multiple of `HOT_PART` and it came in the phase's
    // first turnover. This holds the number of hot rows in each phase.
    let mut hot = Vec::new();
    let key = |phase: usize, nth: usize| (nth * phases.len() + phase).to_le_bytes();
    for (phase, sizes) in phases.iter().enumerate() {
        hot.push(0);
        let mut nth = 0;
        let mut written = 0;
        while written < TURNOVERS * max_bytes / phases.len() {
            let now = clock.now();
            let value = &row[..size(sizes, &mut rng)];
            let life =
                Life { loaded: now, expires: now + Duration::from_secs(3600), pinned: false };
            store.insert(space, &key(phase, nth), value, life, Origin::Read, now);
            if written < max_bytes {
                hot[phase] = nth / HOT_PART + 1;
            }
            for (phase, &count) in hot.iter().enumerate() {
                store.get(space, &key(phase, rng.usize(..count) * HOT_PART), now, |_| ());
            }
            (nth, written) = (nth + 1, written + value.len());
        }
    }
}

fn measure(mib: usize, scenario: usize, policy: Policy) -> bool {
    let (name, phases) = SCENARIOS[scenario];
    let row = vec![1; ALL.end];
    let idle = status("VmRSS:");
    let store = Store::new(Limits { max_bytes: mib << 20, max_entries: None, policy });
    churn(&store, phases, &row);
    let ratio = |field| (status(field) - idle) as f64 / (mib << 20) as f64;
    let end = ratio("VmRSS:");
    let peak = ratio("VmHWM:");
    println!("| {name} | {policy} | {end:.2} | {peak:.2} |");
    peak <= BOUND
}

fn main() -> ExitCode {
    const POLICIES: [Policy; 2] = [Policy::Auto, Policy::AllKeysLru];
    let numbers: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    let within = if let [mib, run] = numbers[..] {
        measure(mib, run / POLICIES.len(), POLICIES[run % POLICIES.len()])
    } else {
        let mib = numbers.first().copied().unwrap_or(64);
        println!("| Rows | Policy | Resident at the end, × {mib} MiB | At the peak |");
        println!("| --- | --- | --- | --- |");
        // A process for each run, so that none inherits another's heap.
        let failed = |run: &usize| {
            let mut child = Command::new(std::env::current_exe().expect("it has a path"));
            let status = child.args([mib, *run].map(|number| number.to_string())).status();
            !status.expect("it can run itself").success()
        };
        (0..SCENARIOS.len() * POLICIES.len()).filter(failed).count() == 0
    };
    if within { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
