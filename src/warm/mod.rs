//! Loads rows before anyone asks for them, and scans keys for the filters.

mod job;
mod scan;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{join, join_all};

pub use self::job::{Job, JobReport, JobState, Jobs, MAX_RUNNING};
use self::scan::Scan;
pub use self::scan::keep_filters;
use crate::batch::{Loader, MAX_BATCH};
use crate::cache::{Filled, Found, Offer, Table};
use crate::clock::Time;
use crate::config::{Warm, WarmChoice};
use crate::db::{Purpose, Query};
use crate::fetch::{Background, Page, Stopped, sort_out};
use crate::key::{Key, KeyList};
use crate::shared::{Claim, Shared};
use crate::store::Origin;

/// A choice's keys come in one query, so it has a limit even if none is given.
const DEFAULT_CHOICE: u64 = 100_000;
/// An entry's least cost, which bounds how many rows can fit.
const LEAST_ENTRY_BYTES: usize = 64;

/// Which of a table's rows to load.
pub enum Source {
    /// As its `warm` setting says; by key order if that is `none`.
    Settings,
    /// An operator named these, so they may push out others.
    Named(KeyList),
    /// What a snapshot held, hottest first.
    Remembered(KeyList),
    Nothing,
}

pub async fn run(loader: Arc<Loader>, job: Arc<Job>, tables: Vec<(Arc<Table>, Source)>) {
    warm_all(&loader, &job, tables, false).await;
}

/// The start-up warm-up, which also builds the first filters.
pub async fn run_first(loader: &Loader, job: &Job, mut remembered: HashMap<String, Source>) {
    let source = |table: Arc<Table>| {
        let source = match (&table.rules().settings.warm, remembered.remove(table.name())) {
            (Warm::None, _) => Source::Nothing,
            (Warm::Auto, Some(source)) => source,
            _ => Source::Settings,
        };
        (table, source)
    };
    warm_all(loader, job, loader.cache.tables().into_iter().map(source).collect(), true).await;
}

/// The tables take turns, a page each, so that they share the memory.
async fn warm_all(
    loader: &Loader,
    job: &Job,
    tables: Vec<(Arc<Table>, Source)>,
    with_filters: bool,
) {
    let one = async |(table, source): &(Arc<Table>, Source)| {
        let background = Background::new(&loader.cache, table);
        let mut warmer = Warmer { loader, job, background, scan: None, full: false };
        let warmed = warmer.warm(source, with_filters).await;
        warmed.map(|()| warmer.full).map_err(|stopped| format!("{}: {stopped}", table.name()))
    };
    let all = async {
        join_all(tables.iter().map(one))
            .await
            .into_iter()
            .try_fold(false, |any, full| Ok(any | full?))
    };
    job.run(loader.cache.guard.settings().warm_deadline, all).await;
}

struct Warmer<'a> {
    loader: &'a Loader,
    job: &'a Job,
    background: Background<'a>,
    scan: Option<Scan<'a>>,
    full: bool,
}

impl Warmer<'_> {
    async fn warm(&mut self, source: &Source, with_filter: bool) -> Result<(), Stopped> {
        let table = self.background.table;
        let setting = table.rules().settings.warm.clone();
        let paged = matches!(source, Source::Settings) && !matches!(setting, Warm::Chosen(_));
        let with_filter = with_filter && table.wants_filter() && table.filter.state().is_none();
        let estimate = if paged || with_filter { self.background.estimate().await? } else { 0 };
        if with_filter {
            self.scan = Scan::begin(self.background, estimate).await;
        }
        let alone = table.warming.lock().await;
        match (source, setting) {
            (Source::Nothing, _) => {}
            (Source::Named(keys), _) => self.list(keys, Origin::Refresh).await?,
            (Source::Remembered(keys), _) => self.list(keys, Origin::Warm).await?,
            (Source::Settings, Warm::Chosen(choice)) => {
                self.list(&self.choose(&choice).await?, Origin::Warm).await?
            }
            (Source::Settings, _) => self.pages(estimate).await?,
        }
        drop(alone);
        match self.scan.take() {
            Some(scan) => scan.finish().await,
            None => Ok(()),
        }
    }

    fn shared(&self) -> Option<&Arc<Shared>> {
        self.loader.shared.as_ref().filter(|shared| shared.serves(self.background.table))
    }

    async fn pages(&mut self, estimate: usize) -> Result<(), Stopped> {
        self.job.total.fetch_add(estimate as u64, Relaxed);
        // In a fleet only keys are paged, since another sidecar may have loaded the rows.
        let purpose = if self.shared().is_some() { Purpose::Scan } else { Purpose::Warm };
        let background = self.background;
        let mut next = Some(background.page(purpose, None).await?);
        while let Some(page) = next.take().filter(|_| !self.full) {
            // The database works on the next page while this one is stored.
            let following = async {
                let Some(after) = &page.fetched.next else { return Ok(None) };
                background.page(purpose, Some(after)).await.map(Some)
            };
            let (following, stored) = join(following, self.store(&page, purpose)).await;
            next = stored.and(following)?;
        }
        Ok(())
    }

    async fn store(
        &mut self,
        Page { fetched, began }: &Page,
        purpose: Purpose,
    ) -> Result<(), Stopped> {
        if let Some(scan) = &mut self.scan {
            scan.add(fetched);
        }
        if purpose == Purpose::Scan {
            return self
                .keys(fetched.records.iter().map(|record| record.key.clone()), Origin::Warm)
                .await;
        }
        let Background { cache, table, .. } = self.background;
        let rules = table.rules();
        let offers = fetched.records.iter().filter(|record| record.settled).filter_map(|record| {
            let row = fetched.row(record).ok()?;
            Some(Offer { key: &record.key, row, life: rules.life(row, *began), as_of: *began })
        });
        self.count(cache.warm_page(table, offers, *began));
        Ok(())
    }

    async fn choose(&self, choice: &WarmChoice) -> Result<KeyList, Stopped> {
        let limits = self.background.cache.guard.settings().cache;
        let room =
            (limits.max_bytes / LEAST_ENTRY_BYTES).min(limits.max_entries.unwrap_or(usize::MAX));
        let limit = choice.limit.unwrap_or(DEFAULT_CHOICE).min(room as u64);
        let page = self.background.fetch(limit as usize, |plan, slow| {
            Query::chosen(plan, Purpose::Scan, choice, (limit >> (3 * slow)).max(1))
        });
        let page = page.await?;
        Ok(page.fetched.records.into_iter().map(|record| record.key).collect())
    }

    async fn list(&mut self, keys: &KeyList, origin: Origin) -> Result<(), Stopped> {
        self.job.total.fetch_add(keys.len() as u64, Relaxed);
        self.keys(keys.iter(), origin).await
    }

    async fn keys(
        &mut self,
        mut keys: impl Iterator<Item = Key>,
        origin: Origin,
    ) -> Result<(), Stopped> {
        while !self.full {
            let mut batch: Vec<_> = keys
                .by_ref()
                .take(self.background.page_size(Purpose::Warm).min(MAX_BATCH))
                .collect();
            if batch.is_empty() {
                break;
            }
            while let Some(shared) = self.shared().filter(|_| !batch.is_empty()).cloned() {
                batch = self.through(&shared, batch, origin).await?;
            }
            self.load(batch, origin).await?;
            // From here on, named rows would only push each other out.
            let store = self.background.cache.store.stats();
            self.full |= origin == Origin::Refresh
                && store.evictions > 0
                && self.job.rows.load(Relaxed) > store.entries as u64;
        }
        Ok(())
    }

    /// Gives the keys that another sidecar is loading, after a moment's wait for it.
    async fn through(
        &mut self,
        shared: &Shared,
        keys: Vec<Key>,
        origin: Origin,
    ) -> Result<Vec<Key>, Stopped> {
        let began = self.background.cache.clock.now();
        let Claim { found, ours, theirs } = shared.claim(self.background.table, keys, true).await;
        self.keep(&found, began, origin);
        self.load(ours, origin).await?;
        if !theirs.is_empty() {
            tokio::time::sleep(Shared::LEASE_POLL).await;
        }
        Ok(theirs)
    }

    async fn load(&mut self, keys: Vec<Key>, origin: Origin) -> Result<(), Stopped> {
        if keys.is_empty() {
            return Ok(());
        }
        let Background { cache, table, .. } = self.background;
        let mark = cache.trail.mark();
        let page = self
            .background
            .fetch(keys.len(), |plan, _| Query::by_keys(plan, Purpose::Warm, &keys))
            .await?;
        let found = sort_out(table, keys, &page.fetched, page.began);
        if let Some(shared) = self.shared() {
            shared.publish(table, mark, &found);
        }
        self.keep(&found, page.began, origin);
        Ok(())
    }

    fn keep(&mut self, results: &[(Key, Found)], began: Time, origin: Origin) {
        let Background { cache, table, .. } = self.background;
        self.count(cache.warm_keys(table, results, began, origin));
    }

    fn count(&mut self, filled: Filled) {
        self.job.rows.fetch_add(filled.rows as u64, Relaxed);
        self.full |= filled.full;
    }
}
