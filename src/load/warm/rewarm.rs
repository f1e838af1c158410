//! Brings a table's keys back after a flush, hottest first, and warms a table that a reload has added.
//!
//! Readers would bring them back too, but one by one and over minutes. A table that keeps being
//! flushed is loaded only in the lulls, and for a bounded part of the time.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::try_join;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::flush_log::FlushLog;
use super::job::Progress;
use super::warmer::{Filters, Selection, Warmer};
use crate::cache::{Dropped, DroppedKeys};
use crate::catalog::{Listing, Table};
use crate::config::Warm;
use crate::guard::Demand;
use crate::load::fetcher::Stopped;
use crate::load::{Fetcher, Loader, renew};
use crate::model::key::{Key, KeyList};
use crate::store::Origin;

const TICK: Duration = Duration::from_millis(50);
/// Loading begins after this long with no flush. One migration often makes several.
const LULL: Duration = Duration::from_millis(200);
/// The part of the time that a table may be loading for, once it has used up its credit.
const SHARE: f64 = 0.2;
const CREDIT: Duration = Duration::from_secs(10);
const FEED_PATIENCE: Duration = Duration::from_secs(30);
/// Where most of a table was cached, only so many keys are asked for by name. Pages are faster.
const BEFORE_PAGES: usize = 50_000;

/// What is still to be loaded for one name.
#[derive(Clone, Default)]
struct Wanted {
    /// The keys of the last flush.
    latest: Option<Arc<DroppedKeys>>,
    /// Those of the largest flush before it that has not been made good.
    earlier: Option<Arc<DroppedKeys>>,
    /// A reload added it, and it has yet to be warmed as its settings say.
    is_new: bool,
}

struct State {
    wanted: Wanted,
    flushed_at: Instant,
    running: Option<(Instant, AbortOnDropHandle<Result<(), Stopped>>)>,
    /// When its loads so far will have been paid for, at [`SHARE`].
    paid_at: Instant,
}

/// Runs for ever.
pub async fn keep_warm(loader: Arc<Loader>, mut flushes: mpsc::Receiver<Dropped>) {
    let at_start = loader.catalog.listings().into_iter();
    let mut states: HashMap<_, _> =
        at_start.map(|it| (it.name.clone(), State::new(false))).collect();
    let mut log = FlushLog::default();
    let mut tick = tokio::time::interval(TICK);
    tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            _ = tick.tick() => {}
            Some(dropped) = flushes.recv() => {
                let state = states.get_mut(dropped.name());
                if let Some(state) = state.filter(|_| loader.settings.now().warm_after_flush) {
                    state.take_flush(dropped).await;
                }
                continue;
            }
        }
        let listings = loader.catalog.by_name().clone();
        states.retain(|name, _| listings.contains_key(name));
        for listing in listings.values() {
            log.write_news(listing, Instant::now());
            let state = states.entry(listing.name.clone()).or_insert_with(|| State::new(true));
            state.tend(&loader, listing).await;
        }
        let is_busy = |state: &State| !state.wanted.is_empty();
        loader.catalog.set_waiting_keys(states.values().map(|it| it.wanted.bytes()).sum());
        if !states.values().any(is_busy) {
            tick.reset_after(4 * TICK);
        }
    }
}

impl State {
    fn new(is_new: bool) -> State {
        let (wanted, now) = (Wanted { is_new, ..Wanted::default() }, Instant::now());
        State { wanted, flushed_at: now, running: None, paid_at: now }
    }

    async fn take_flush(&mut self, dropped: Dropped) {
        self.flushed_at = Instant::now();
        // What a load under way has brought so far is gone again, so it starts afresh in the next lull.
        if let Some((began, _)) = self.running.take() {
            self.charge(began);
        }
        let Ok(keys) = tokio::task::spawn_blocking(|| dropped.into_keys()).await else { return };
        if !keys.keys.is_empty() {
            let Wanted { latest, earlier, .. } = &mut self.wanted;
            let before = [latest.replace(keys.into()), earlier.take()];
            *earlier = before.into_iter().flatten().max_by_key(|it| it.keys.len());
        }
    }

    /// Ends a load that has finished, or starts one that is due.
    async fn tend(&mut self, loader: &Arc<Loader>, listing: &Listing) {
        if let Some((began, task)) = self.running.take_if(|(_, task)| task.is_finished()) {
            self.charge(began);
            match task.await {
                // The table that took its place wants the same keys.
                Ok(Err(Stopped::Retired)) => {}
                _ => self.wanted = Wanted::default(),
            }
        }
        let now = Instant::now();
        let is_due = self.running.is_none()
            && !self.wanted.is_empty()
            && self.flushed_at + LULL <= now
            && self.paid_at <= now + CREDIT.div_f64(SHARE);
        if let Some(table) = listing.table.as_ref().ok().filter(|_| is_due)
            && !table.cache.is_suspended()
        {
            let task = tokio::spawn(run(loader.clone(), table.clone(), self.wanted.clone()));
            self.running = Some((now, AbortOnDropHandle::new(task)));
        }
    }

    fn charge(&mut self, began: Instant) {
        self.paid_at = self.paid_at.max(began) + began.elapsed().min(CREDIT).div_f64(SHARE);
    }
}

impl Wanted {
    fn lists(&self) -> impl Iterator<Item = &DroppedKeys> {
        self.latest.as_deref().into_iter().chain(self.earlier.as_deref())
    }

    fn is_empty(&self) -> bool {
        !self.is_new && self.lists().next().is_none()
    }

    fn bytes(&self) -> usize {
        self.lists().map(|list| list.keys.bytes()).sum()
    }
}

async fn run(loader: Arc<Loader>, table: Arc<Table>, wanted: Wanted) -> Result<(), Stopped> {
    let began = Instant::now();
    let rewarm = Rewarm { loader: &loader, table: &table, progress: Progress::default() };
    let work = async {
        if table.shape.is_followed() {
            _ = tokio::time::timeout(FEED_PATIENCE, feed_catching_up(&loader)).await;
        }
        for dropped in wanted.lists() {
            rewarm.bring_back(dropped).await?;
        }
        if wanted.is_new && table.settings().warm != Warm::None {
            rewarm.warmer().warm(&Selection::Settings, Filters::Leave).await?;
        }
        Ok(())
    };
    // Past the deadline, readers have brought back what they need.
    let deadline = loader.settings.now().warm_deadline;
    let ended = tokio::time::timeout(deadline, work).await.unwrap_or(Ok(()));
    let (table, rows) = (table.name(), rewarm.progress.rows.load(Relaxed));
    match &ended {
        Err(Stopped::Failed(error)) => tracing::warn!(table, %error, "can't load its keys again"),
        _ => tracing::debug!(table, rows, took = ?began.elapsed(), "loaded its keys again"),
    }
    ended
}

/// The transaction that truncated a table may have filled it again, and its changes would drop the rows.
async fn feed_catching_up(loader: &Loader) {
    let asked = loader.clock.now();
    loader.barrier.wait(asked, FEED_PATIENCE).await;
    // A round also ends while the feed is still behind.
    while loader.barrier.confirmed() < asked {
        tokio::time::sleep(TICK).await;
    }
}

struct Rewarm<'a> {
    loader: &'a Loader,
    table: &'a Arc<Table>,
    progress: Progress,
}

impl Rewarm<'_> {
    fn warmer(&self) -> Warmer<'_> {
        Warmer::new(self.loader, self.table, &self.progress, Demand::Rewarm)
    }

    async fn bring_back(&self, dropped: &DroppedKeys) -> Result<(), Stopped> {
        let DroppedKeys { format, keys, used } = dropped;
        let converted: KeyList;
        let keys = if *format == self.table.shape.key {
            keys
        } else {
            converted = keys.clone().convert(format, &self.table.shape.key);
            &converted
        };
        keys.iter().take(*used).for_each(|key| renew::note_miss(self.table, &key));
        let _alone = self.table.loads.warming.lock().await;
        if keys.len() > BEFORE_PAGES && self.table.shape.list.is_none() {
            let rows = Fetcher::new(self.loader, self.table, Demand::Rewarm).estimate().await?;
            // The estimate is zero where the database has none, as just after a TRUNCATE.
            if (1..=keys.len() + keys.len() / 4).contains(&rows) {
                self.by_keys(keys.iter().take(BEFORE_PAGES.min(*used))).await?;
                return self.warmer().pages(rows).await;
            }
        }
        self.by_keys(keys.iter()).await
    }

    /// In two queries at a time, so that the database works on one while the other's rows are stored.
    async fn by_keys(&self, keys: impl Iterator<Item = Key>) -> Result<(), Stopped> {
        let keys = Mutex::new(keys.filter(|key| !self.table.cache.view().is_fresh(key)));
        let half = async || {
            self.warmer().keys(std::iter::from_fn(|| keys.lock().next()), Origin::Warm).await
        };
        try_join(half(), half()).await.map(|_| ())
    }
}
