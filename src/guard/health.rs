//! Judges the database from a sliding window, and names a level.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::config::DegradeSettings;

const BUCKETS: u32 = 10;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    serde::Deserialize,
    strum::Display,
    strum::FromRepr,
    utoipa::ToSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum Level {
    #[default]
    Normal,
    /// An odd failure. That request gets its stale copy; nothing else changes.
    Jitter,
    /// Background work pauses, and optional tables lose the database.
    Warning,
    /// Core tables only, at a reduced rate; with the breaker open, probes only.
    Error,
    /// The operator has moved the switch off `auto`.
    Critical,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub succeeded: u32,
    /// Of those that succeeded.
    pub slow: u32,
    pub failed: u32,
    /// Reads that waited for the database.
    pub reads: u32,
    /// Of those, the ones that ran out of time or of room in the queue.
    pub shed: u32,
}

impl Sample {
    fn add(&mut self, other: &Sample) {
        self.succeeded += other.succeeded;
        self.slow += other.slow;
        self.failed += other.failed;
        self.reads += other.reads;
        self.shed += other.shed;
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    pub level: Level,
    pub reason: &'static str,
    /// The part of the budget that may be used.
    pub share: f64,
}

impl Verdict {
    pub const NORMAL: Verdict = Verdict { level: Level::Normal, reason: "all is well", share: 1.0 };
}

/// What the guard sees at this moment, besides the window.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    pub breaker_open: bool,
    pub pool_full: bool,
}

#[derive(Default)]
pub struct Health {
    buckets: VecDeque<(Instant, Sample)>,
    /// The worst verdict of late, and when its cause was last seen.
    held: Option<(Verdict, Instant)>,
}

impl Health {
    pub fn record(&mut self, sample: Sample, now: Instant, window: Duration) {
        match self.buckets.back_mut() {
            Some((began, bucket)) if now < *began + window / BUCKETS => bucket.add(&sample),
            _ => self.buckets.push_back((now, sample)),
        }
    }

    /// Once the breaker closes, the outage says nothing more about the database.
    pub fn forget(&mut self) {
        self.buckets.clear();
    }

    /// A level rises at once. It falls only after `recovery` without its cause, while the share
    /// of the budget climbs back.
    pub fn judge(&mut self, gauges: Gauges, now: Instant, settings: &DegradeSettings) -> Verdict {
        let seen = self.observe(gauges, now, settings);
        match self.held {
            Some((held, at)) if held.level > seen.level && now < at + settings.recovery => {
                let progress = (now - at).div_duration_f64(settings.recovery);
                let share = held.share + (seen.share - held.share) * (progress * 4.0).floor() / 4.0;
                Verdict { level: held.level, reason: "the database is recovering", share }
            }
            _ => {
                self.held = (seen.level >= Level::Warning).then_some((seen, now));
                seen
            }
        }
    }

    fn observe(&mut self, gauges: Gauges, now: Instant, settings: &DegradeSettings) -> Verdict {
        self.buckets.retain(|(began, _)| now < *began + settings.window);
        let mut sum = Sample::default();
        self.buckets.iter().for_each(|(_, bucket)| sum.add(bucket));
        let queries = sum.succeeded + sum.failed;
        let below = |good: u32, all: u32, threshold: f64| {
            all >= settings.min_sample && f64::from(good) < threshold * f64::from(all)
        };
        let overloaded = below(sum.reads - sum.shed, sum.reads, settings.error_below);
        let (level, reason, share) = if gauges.breaker_open {
            (Level::Error, "the breaker is open: the database is not answering", 0.1)
        } else if sum.failed > 1 && below(sum.succeeded, queries, settings.error_below) {
            (Level::Error, "too many queries fail", 0.25)
        } else if overloaded && gauges.pool_full {
            (Level::Error, "every connection is busy and reads are timing out", 0.25)
        } else if overloaded {
            // The database is fine, and a lower rate would keep this level for ever.
            (Level::Error, "demand is far past the query budget", 1.0)
        } else if sum.failed > 1 && below(sum.succeeded, queries, settings.warning_below) {
            (Level::Warning, "some queries fail", 1.0)
        } else if below(sum.succeeded - sum.slow, sum.succeeded, 0.5) {
            (Level::Warning, "most queries are slow", 1.0)
        } else if sum.failed > 0 {
            (Level::Jitter, "a query failed or timed out", 1.0)
        } else {
            return Verdict::NORMAL;
        };
        Verdict { level, reason, share }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    fn settings() -> DegradeSettings {
        Settings::from_toml("database.url = 'sqlite://x'\n[tables.t]").unwrap().degrade
    }

    fn level_after(sample: Sample) -> Level {
        let mut health = Health::default();
        let now = Instant::now();
        health.record(sample, now, settings().window);
        health.judge(Gauges::default(), now, &settings()).level
    }

    #[test]
    fn the_level_follows_the_window_once_it_holds_enough() {
        let queries =
            |succeeded, slow, failed| Sample { succeeded, slow, failed, ..Sample::default() };
        assert_eq!(level_after(queries(100, 10, 0)), Level::Normal);
        assert_eq!(level_after(queries(2, 0, 2)), Level::Jitter);
        assert_eq!(level_after(queries(20, 0, 1)), Level::Jitter);
        assert_eq!(level_after(queries(95, 0, 5)), Level::Warning);
        assert_eq!(level_after(queries(100, 60, 0)), Level::Warning);
        assert_eq!(level_after(queries(85, 0, 15)), Level::Error);
        assert_eq!(level_after(Sample { reads: 100, shed: 20, ..Sample::default() }), Level::Error);
    }

    #[test]
    fn after_an_outage_the_level_holds_while_the_rate_ramps_up() {
        let mut health = Health::default();
        let start = Instant::now();
        let settings = settings();
        health.judge(Gauges { breaker_open: true, pool_full: false }, start, &settings);
        let mut at =
            |ms| health.judge(Gauges::default(), start + Duration::from_millis(ms), &settings);
        let ramp = [at(100), at(1000), at(2900)];
        assert!(ramp.iter().all(|verdict| verdict.level == Level::Error));
        assert!(ramp.is_sorted_by(|a, b| a.share < b.share) && ramp[0].share == 0.1);
        assert_eq!(at(3000), Verdict::NORMAL);
    }
}
