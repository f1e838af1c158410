//! Builds Bloom filters by a paged key scan, and rebuilds them as their tables change.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::cache::absent::filter_bytes;
use crate::catalog::Table;
use crate::config::FilterMode;
use crate::db::{Cursor, Fetched, Purpose};
use crate::guard::Demand;
use crate::load::fetcher::Stopped;
use crate::load::{Fetcher, Loader};
use crate::model::clock::Time;

const LEAST_CAPACITY: usize = 2048;
/// With no feed to tell of new keys, a filter that only sorts is rebuilt this often.
/// One that didn't fit is tried again as often.
const OLD_AGE: Duration = Duration::from_secs(600);

/// A filter that gives 404s is rebuilt this often, so that an insert which the feed missed is not
/// absent for ever.
const FOLLOWED_OLD_AGE: Duration = Duration::from_secs(3600);

/// A scan under way. A warm-up hands it its pages, so that the table is read once for both.
pub struct Scan<'a> {
    fetcher: Fetcher<'a>,
    began: Time,
    capacity: usize,
    keys: usize,
    reach: Reach,
}

enum Reach {
    After(Option<Cursor>),
    Complete,
    /// A flush came between, so the keys read so far prove nothing.
    Abandoned,
}

impl<'a> Scan<'a> {
    /// `None` if the filter would take more than its share of memory.
    pub async fn begin(loader: &'a Loader, table: &'a Arc<Table>, keys: usize) -> Option<Scan<'a>> {
        let capacity = (keys + keys / 4).max(LEAST_CAPACITY);
        let fits = loader.catalog.filter_fits(table, filter_bytes(capacity));
        let was_aside = table.loads.filter_aside.swap(!fits, Relaxed);
        if !fits && !was_aside {
            tracing::warn!(
                table = table.name(),
                keys,
                "its filter would not fit in a quarter of max_memory, so it has none"
            );
        }
        if !fits {
            table.cache.filter.clear();
            return None;
        }
        let scan = Scan {
            fetcher: Fetcher::new(loader, table, Demand::Scan).for_keys(),
            began: loader.clock.now(),
            capacity,
            keys: 0,
            reach: Reach::After(None),
        };
        table.cache.filter.begin_scan(capacity, scan.began);
        loader.catalog.reserve_for_filters().await;
        Some(scan)
    }

    /// Takes the next page in key order.
    pub fn add(&mut self, page: &Fetched) {
        self.keys += page.records.len();
        let keys = page.records.iter().chain(&page.uncommitted).map(|record| &*record.key);
        self.reach =
            match (self.fetcher.table.cache.filter.add_scanned(self.began, keys), &page.next) {
                (true, Some(next)) => Reach::After(Some(next.clone())),
                (true, None) => Reach::Complete,
                (false, _) => Reach::Abandoned,
            };
    }

    /// Reads the rest. If the table's size was misjudged, reads it all again at the right one.
    pub async fn finish(mut self) -> Result<(), Stopped> {
        for last_try in [false, true] {
            while let Reach::After(after) = &self.reach {
                let page = self.fetcher.page(Purpose::Scan, after.as_ref()).await?;
                self.add(&page.fetched);
            }
            let complete = matches!(self.reach, Reach::Complete);
            if complete {
                self.fetcher.table.cache.complete_scan(self.began);
            }
            let well_sized =
                self.keys <= self.capacity && self.capacity <= 3 * self.keys.max(LEAST_CAPACITY);
            if last_try || !complete || well_sized {
                break;
            }
            let Scan { fetcher: Fetcher { loader, table, .. }, keys, .. } = self;
            drop(self);
            let Some(again) = Scan::begin(loader, table, keys).await else { return Ok(()) };
            self = again;
        }
        Ok(())
    }
}

impl Drop for Scan<'_> {
    fn drop(&mut self) {
        self.fetcher.table.cache.filter.end_scan(self.began, false);
    }
}

/// Runs for ever, with at most one scan a table.
pub async fn keep_filters(loader: Arc<Loader>) {
    let mut scans = FuturesUnordered::new();
    let mut busy = HashSet::new();
    let mut tick = tokio::time::interval(Duration::from_millis(200));
    loop {
        tokio::select! {
            Some(name) = scans.next() => { busy.remove(&name); }
            _ = tick.tick() => {}
        }
        for table in loader.catalog.tables() {
            if !busy.contains(table.name()) && is_due(&loader, &table) {
                busy.insert(table.name().to_owned());
                scans.push(rebuild(&loader, table));
            }
        }
    }
}

fn rescan_every(table: &Table) -> Option<Duration> {
    let rules = table.cache.rules();
    (rules.settings.filter == FilterMode::Rescan && !table.shape.is_followed())
        .then_some(rules.negative_ttl / 2)
}

fn is_due(loader: &Loader, table: &Table) -> bool {
    let lifetime = if table.shape.is_followed() {
        FOLLOWED_OLD_AGE
    } else {
        rescan_every(table).unwrap_or(OLD_AGE)
    };
    table.wants_filter()
        && !table.cache.filter.is_scanning()
        && table
            .cache
            .filter
            .state()
            .is_none_or(|state| state.worn_out || state.scan_began + lifetime < loader.clock.now())
}

/// Scans, then rests, so that a table in constant upheaval is scanned for a small part of the time.
async fn rebuild(loader: &Loader, table: Arc<Table>) -> String {
    let began = Instant::now();
    let scanned = async {
        let keys = match table.cache.filter.state() {
            Some(state) if !state.worn_out => state.keys,
            _ => Fetcher::new(loader, &table, Demand::Scan).estimate().await?,
        };
        match Scan::begin(loader, &table, keys).await {
            Some(scan) => scan.finish().await,
            None => Ok(()),
        }
    };
    let rest = match scanned.await {
        Err(Stopped::Failed(error)) => {
            tracing::warn!(table = table.name(), %error, "the filter's scan failed");
            Duration::from_secs(10)
        }
        _ if table.loads.filter_aside.load(Relaxed) => OLD_AGE,
        _ if rescan_every(&table).is_some() => began.elapsed(),
        _ => (began.elapsed() * 5).clamp(Duration::from_millis(500), Duration::from_secs(60)),
    };
    let until = Instant::now() + rest;
    while Instant::now() < until && !table.cache.is_retired() {
        tokio::time::sleep(rest.min(Duration::from_millis(500))).await;
    }
    table.name().into()
}
