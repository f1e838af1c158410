//! How often the follower polls.

use std::time::Duration;

use tokio::time::Instant;

use crate::catalog::Catalog;

/// However many readers wait at the barrier.
pub(super) const ROUNDS_PER_SECOND: f64 = 950.0;
/// After a lull, this many seconds' worth may come back to back. One caller's run of 404s or strict
/// reads needs a round for each, and would otherwise take a millisecond apiece.
pub(super) const ROUNDS_BURST_SECONDS: f64 = 0.5;
/// Of the polls that the database's own news sets off. It is a rate with a burst, and not a pause
/// after each poll, because one commit often takes two: it is decoded before it is visible.
pub(super) const NEWS_PER_SECOND: f64 = 200.0;
/// Where the database sends news, polls on a timer only show that the feed is alive.
pub(super) const BESIDE_NEWS: Duration = Duration::from_millis(100);
pub(super) const RETRY: Duration = Duration::from_millis(200);
/// With no read for this long, the feed polls seldom, until one rouses it.
const DOZE_AFTER: Duration = Duration::from_secs(3);
const DOZE: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_millis(500);

/// When anybody last needed the feed.
pub(super) struct Demand {
    reads: u64,
    last_used: Instant,
}

impl Demand {
    pub fn new() -> Demand {
        Demand { reads: 0, last_used: Instant::now() }
    }

    pub fn note_use(&mut self) {
        self.last_used = Instant::now();
    }

    /// Whether there has been no read for a while. A client that keeps answers is reading unseen.
    pub fn is_idle(&mut self, catalog: &Catalog) -> bool {
        let reads = catalog.by_name().values().map(|listing| listing.stats.all_reads()).sum();
        if std::mem::replace(&mut self.reads, reads) != reads || !catalog.watches().is_empty() {
            self.note_use();
        }
        self.last_used.elapsed() > DOZE_AFTER
    }
}

/// How long news waits after a round that took `took`. A caller whom that round has answered may be
/// about to ask again, and behind a round that began a moment earlier would wait twice as long.
pub(super) fn pause_before_news(took: Duration) -> Option<Duration> {
    // After a quick round, the shortest sleep would cost more than it could save.
    (took >= Duration::from_millis(8)).then_some(Duration::from_millis(1))
}

/// From the start of a round that took `took` to the start of the next, if nobody asks for one.
pub(super) fn period(interval: Duration, is_dozing: bool, took: Duration) -> Duration {
    let interval = if is_dozing { interval.max(DOZE) } else { interval };
    // Unasked, it keeps the database busy for half of the time at most.
    interval.max((took * 2).min(LONGEST_REST))
}
