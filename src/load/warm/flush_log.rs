//! Logs flushes with their causes. Where one cause keeps recurring, its lines come ever more seldom,
//! and each says how many flushes it stands for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use strum::IntoEnumIterator;

use crate::catalog::Listing;
use crate::model::flush::FlushCause;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct FlushLog(HashMap<(Arc<str>, usize), Logged>);

/// The last line about one table and cause.
struct Logged {
    flushes: u64,
    at: Instant,
    pause: Duration,
}

impl FlushLog {
    pub fn write_news(&mut self, listing: &Listing, now: Instant) {
        for cause in FlushCause::iter() {
            if let Some(times) = self.take_news(listing, cause, now) {
                let (table, why) = (&*listing.name, cause.explanation());
                let cause = <&str>::from(cause);
                tracing::info!(table, cause, times, "dropped all the table's entries: {why}");
            }
        }
    }

    /// How many flushes a line should tell of now, if one is due.
    fn take_news(&mut self, listing: &Listing, cause: FlushCause, now: Instant) -> Option<u64> {
        let flushes = Some(listing.stats.flushes(cause)).filter(|flushes| *flushes > 0)?;
        let first = Logged { flushes: 0, at: now, pause: Duration::ZERO };
        let last = self.0.entry((listing.name.clone(), cause as usize)).or_insert(first);
        if flushes == last.flushes || now < last.at + last.pause {
            return None;
        }
        let is_recurring = now < last.at + 2 * last.pause;
        let pause = if is_recurring { (2 * last.pause).min(LONGEST_PAUSE) } else { SHORTEST_PAUSE };
        // A name that was taken out of the settings and put back counts from zero again.
        let times = flushes.checked_sub(last.flushes).unwrap_or(flushes);
        *last = Logged { flushes, at: now, pause };
        Some(times)
    }
}
