//! Helpers for unit tests and the fuzzer.

pub mod fuzzing;

/// The same cases on every run.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(7480), failure_persistence: None, ..Config::default() }
}
