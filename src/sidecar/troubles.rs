//! Looks for what is wrong though the database answers, so that the status never says "all is well"
//! beside a dead table or a silent feed.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Parts;
use crate::cache::Barrier;
use crate::catalog::Listing;
use crate::config::Mode;
use crate::db::settings_digest;
use crate::model::outcome::Outcome;

const TICK: Duration = Duration::from_millis(250);
/// A trouble is told of once it has lasted this long, which those of an ordinary migration don't.
const LASTING: Duration = Duration::from_secs(1);
/// Refusals are judged over about this long, and over this many reads at least.
const WINDOW: Duration = Duration::from_secs(2);
const LEAST_READS: u64 = 3;

/// What is remembered of one name, while its settings stay the same.
struct Past {
    was_followed: bool,
    window_began: Instant,
    /// All its reads and the refused ones, when the window began.
    counts: (u64, u64),
    is_mostly_refused: bool,
}

/// Runs for ever.
pub async fn watch(parts: Arc<Parts>) {
    let mut pasts = HashMap::new();
    let mut since = HashMap::<String, Instant>::new();
    loop {
        let listings = parts.catalog.listings();
        let mut found =
            Vec::from_iter(silent_feed(&parts, &listings).map(|why| (String::new(), why)));
        let mut remembered = std::mem::take(&mut pasts);
        for listing in &listings {
            let key = (listing.name.clone(), settings_digest(&listing.settings));
            let mut past = remembered.remove(&key).unwrap_or_else(|| Past::of(listing));
            found.extend(trouble_of(listing, &mut past).map(|why| (listing.name.to_string(), why)));
            pasts.insert(key, past);
        }
        for name in parts.catalog.documents().keys() {
            let broken = parts.catalog.broken_document(name);
            found
                .extend(broken.map(|why| (name.clone(), format!("{name} can't be served: {why}"))));
        }
        since.retain(|subject, _| found.iter().any(|(own, _)| own == subject));
        found.retain(|(subject, _)| {
            since.entry(subject.clone()).or_insert_with(Instant::now).elapsed() >= LASTING
        });
        parts.guard.set_troubles(found.into_iter().map(|(_, why)| why).collect());
        tokio::time::sleep(TICK).await;
    }
}

fn silent_feed(parts: &Parts, listings: &[Listing]) -> Option<String> {
    let is_followed =
        |listing: &Listing| listing.table.as_ref().is_ok_and(|it| it.shape.is_followed());
    let is_silent = Barrier::is_silent(parts.barrier.confirmed(), parts.clock.now());
    (is_silent && listings.iter().any(is_followed)).then(|| {
        let why = parts.progress.trouble().unwrap_or("it is behind, or gets no answer".into());
        format!("the change feed is silent: {why}")
    })
}

fn trouble_of(listing: &Listing, past: &mut Past) -> Option<String> {
    let name = &listing.name;
    past.count_reads(listing);
    let table = match &listing.table {
        Ok(table) => table,
        Err(problem) => return Some(format!("{name} can't be served: {problem}")),
    };
    let plan = table.plan()?;
    past.was_followed |= table.shape.is_followed();
    if listing.gate.breaker_is_open() {
        Some(format!("queries on {name} keep failing"))
    } else if past.is_mostly_refused && listing.gate.mode() == Mode::Auto {
        Some(format!("most reads of {name} are refused"))
    } else if past.was_followed && !table.shape.is_followed() {
        Some(format!("{name} has lost its change feed: {}", plan.following.advice))
    } else {
        plan.flaws.first().map(|flaw| format!("{name} no longer fits its settings: {flaw}"))
    }
}

impl Past {
    fn of(listing: &Listing) -> Past {
        let was_followed = listing.table.as_ref().is_ok_and(|table| table.shape.is_followed());
        Past {
            was_followed,
            window_began: Instant::now(),
            counts: counts(listing),
            is_mostly_refused: false,
        }
    }

    fn count_reads(&mut self, listing: &Listing) {
        if self.window_began.elapsed() < WINDOW {
            return;
        }
        let (all, refused) = counts(listing);
        let (new, newly_refused) =
            (all.saturating_sub(self.counts.0), refused.saturating_sub(self.counts.1));
        self.is_mostly_refused = new >= LEAST_READS && 2 * newly_refused > new;
        (self.window_began, self.counts) = (Instant::now(), (all, refused));
    }
}

/// A client that is past its own share says nothing of the table.
fn counts(listing: &Listing) -> (u64, u64) {
    let stats = &listing.stats;
    let past_share = stats.past_share.load(Relaxed);
    (stats.all_reads(), stats.reads(Outcome::Refused).saturating_sub(past_share))
}
