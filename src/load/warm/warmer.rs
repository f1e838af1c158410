//! Warms tables: by pages in key order, or by a list of keys.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{join, join_all};

use super::job::{Ended, Job, Progress};
use super::scan::Scan;
use crate::cache::Offer;
use crate::catalog::Table;
use crate::config::{Warm, WarmChoice};
use crate::db::{Cursor, Fault, Purpose, Query};
use crate::fleet::{Claim, LEASE_POLL, SharedRows};
use crate::guard::Demand;
use crate::load::by_keys::{ByKeys, MAX_BATCH, MAX_MISSES, Part};
use crate::load::fetcher::{Page, Stopped};
use crate::load::land::{self, Warmed};
use crate::load::{Fetcher, Found, Loader};
use crate::model::clock::Time;
use crate::model::key::{Key, KeyList};
use crate::store::Origin;

/// A choice's keys come in one query, so it has a limit even if none is given.
const DEFAULT_CHOICE: u64 = 100_000;
/// An entry's least cost, which bounds how many rows can fit.
const LEAST_ENTRY_BYTES: usize = 64;
const PAUSE_CHECK: Duration = Duration::from_millis(100);

/// Which of a table's rows to load.
pub enum Selection {
    /// As its `warm` setting says; by key order if that is `none`.
    Settings,
    /// An operator named these, so they may push out others.
    Named(KeyList),
    /// What a snapshot held, hottest first.
    Remembered(KeyList),
    Nothing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Filters {
    Build,
    Leave,
}

pub async fn run(loader: Arc<Loader>, job: Arc<Job>, tables: Vec<(Arc<Table>, Selection)>) {
    warm_all(&loader, &job, tables, Filters::Leave).await;
}

/// The start-up warm-up, which also builds the first filters.
pub async fn run_first(loader: &Loader, job: &Job, mut remembered: HashMap<String, Selection>) {
    let restored = remembered.keys().filter_map(|name| loader.catalog.table(name));
    let restored = restored.map(|table| table.cache.usage().entries as u64).sum();
    job.progress.restored.store(restored, Relaxed);
    let select = |table: Arc<Table>| {
        let selection = match (&table.settings().warm, remembered.remove(table.name())) {
            (Warm::None, _) => Selection::Nothing,
            (Warm::Auto, Some(selection)) => selection,
            _ => Selection::Settings,
        };
        (table, selection)
    };
    warm_all(
        loader,
        job,
        loader.catalog.tables().into_iter().map(select).collect(),
        Filters::Build,
    )
    .await;
}

/// The tables take turns, a page each, so that they share the memory.
async fn warm_all(
    loader: &Loader,
    job: &Job,
    tables: Vec<(Arc<Table>, Selection)>,
    filters: Filters,
) {
    let one = async |(table, selection): &(Arc<Table>, Selection)| {
        let mut warmer = Warmer::new(loader, table, &job.progress, Demand::Background);
        let warmed = tokio::select! {
            warmed = warmer.warm(selection, filters) => warmed,
            never = report_pauses(loader, job, table) => match never {},
        };
        job.set_pause(table.name(), None);
        match warmed {
            Ok(()) if warmer.is_full => Ended::MemoryFull,
            Ok(()) => Ended::Complete,
            Err(stopped) => Ended::Failed(format!("{}: {stopped}", table.name())),
        }
    };
    let all = async {
        join_all(tables.iter().map(one)).await.into_iter().max().unwrap_or(Ended::Complete)
    };
    job.run(loader.settings.get().warm_deadline, all).await;
}

/// A fetch that the guard refuses waits in silence, so the job is told why from here.
async fn report_pauses(loader: &Loader, job: &Job, table: &Table) -> ! {
    loop {
        job.set_pause(table.name(), loader.check(table, Demand::Background).err());
        tokio::time::sleep(PAUSE_CHECK).await;
    }
}

pub(super) struct Warmer<'a> {
    loader: &'a Loader,
    table: &'a Arc<Table>,
    progress: &'a Progress,
    demand: Demand,
    scan: Option<Scan<'a>>,
    is_full: bool,
}

impl<'a> Warmer<'a> {
    pub fn new(
        loader: &'a Loader,
        table: &'a Arc<Table>,
        progress: &'a Progress,
        demand: Demand,
    ) -> Warmer<'a> {
        Warmer { loader, table, progress, demand, scan: None, is_full: false }
    }

    fn fetcher(&self) -> Fetcher<'a> {
        Fetcher::new(self.loader, self.table, self.demand)
    }

    pub async fn warm(&mut self, selection: &Selection, filters: Filters) -> Result<(), Stopped> {
        let table = self.table;
        let setting = table.settings().warm.clone();
        let paged = matches!(selection, Selection::Settings) && !matches!(setting, Warm::Chosen(_));
        let with_filter = filters == Filters::Build
            && table.wants_filter()
            && table.cache.filter.state().is_none();
        let estimate = if paged || with_filter { self.fetcher().estimate().await? } else { 0 };
        if with_filter {
            self.scan = Scan::begin(self.loader, table, estimate).await;
        }
        let alone = table.loads.warming.lock().await;
        match (selection, setting) {
            (Selection::Nothing, _) => {}
            (Selection::Named(keys), _) => self.list(keys, Origin::Refresh).await?,
            (Selection::Remembered(keys), _) => self.list(keys, Origin::Warm).await?,
            (Selection::Settings, _) if table.shape.key.0.is_empty() => {
                self.list(&[Key::default()].into_iter().collect(), Origin::Warm).await?
            }
            (Selection::Settings, Warm::Chosen(choice)) => {
                self.list(&self.choose(&choice).await?, Origin::Warm).await?
            }
            (Selection::Settings, _) => self.pages(estimate).await?,
        }
        drop(alone);
        match self.scan.take() {
            Some(scan) => scan.finish().await,
            None => Ok(()),
        }
    }

    pub async fn pages(&mut self, estimate: usize) -> Result<(), Stopped> {
        // How many lists a table's rows make is known only as they are found.
        if self.table.shape.list.is_none() {
            self.progress.total.fetch_add(estimate as u64, Relaxed);
        }
        // In a fleet another sidecar may have loaded the rows. And where no index says that a key has
        // one row, only a look-up by that key shows whether it has two.
        let is_unique = self.table.plan().is_some_and(|plan| plan.key_is_unique);
        if self.loader.shared_for(self.table).is_some() || !is_unique {
            self.pages_of_keys(None).await
        } else {
            self.pages_of_rows().await
        }
    }

    async fn pages_of_rows(&mut self) -> Result<(), Stopped> {
        let mut fetcher = self.fetcher();
        let mut after = None;
        let mut next = fetcher.page(Purpose::Warm, None).await;
        while !self.is_full {
            let page = match next {
                // No page can get past a row that is too large, or that breaks the query.
                Err(Stopped::Failed(error))
                    if matches!(error.fault, Fault::TooLarge | Fault::Data) =>
                {
                    return self.pages_of_keys(after).await;
                }
                page => page?,
            };
            after = page.fetched.next.clone();
            let Some(cursor) = &after else {
                self.store(page);
                break;
            };
            // The database works on the next page while this one is stored.
            next =
                join(fetcher.page(Purpose::Warm, Some(cursor)), async { self.store(page) }).await.0;
        }
        Ok(())
    }

    fn store(&mut self, page: Page) {
        let (fetched, began) = (&page.fetched, page.began);
        if let Some(scan) = &mut self.scan {
            scan.add(fetched);
        }
        let rules = self.table.cache.rules();
        let offers = fetched.records.iter().filter_map(|record| {
            let row = fetched.row(record).ok()?;
            Some(Offer {
                key: &record.key,
                row,
                life: rules.life(row, began),
                as_of: page.as_of(record),
            })
        });
        self.count(land::warm_page(self.table, offers, began));
    }

    async fn pages_of_keys(&mut self, mut after: Option<Cursor>) -> Result<(), Stopped> {
        let mut fetcher = self.fetcher().for_keys();
        while !self.is_full {
            let Page { fetched, .. } = fetcher.page(Purpose::Scan, after.as_ref()).await?;
            if let Some(scan) = &mut self.scan {
                scan.add(&fetched);
            }
            let keys: KeyList = fetched.records.iter().map(|record| record.key.clone()).collect();
            after = fetched.next.clone();
            if self.table.shape.list.is_some() {
                self.progress.total.fetch_add(keys.len() as u64, Relaxed);
            }
            // Its room may be what the loads of its rows have to wait for.
            drop(fetched);
            self.keys(keys.iter(), Origin::Warm).await?;
            if after.is_none() {
                break;
            }
        }
        Ok(())
    }

    async fn choose(&self, choice: &WarmChoice) -> Result<KeyList, Stopped> {
        let limits = self.loader.settings.now().cache;
        let room =
            (limits.max_bytes / LEAST_ENTRY_BYTES).min(limits.max_entries.unwrap_or(usize::MAX));
        let mut limit = room.min(choice.limit.unwrap_or(DEFAULT_CHOICE) as usize);
        let mut fetcher = self.fetcher().for_keys();
        loop {
            let list = fetcher.fetch(limit, |plan, size, rows| {
                Query::chosen(plan, Purpose::List, choice, rows, size)
            });
            match list.await {
                Err(Stopped::Outgrown) => limit = limit.div_ceil(2),
                list => return Ok(list?.fetched.listed_keys().collect()),
            }
        }
    }

    async fn list(&mut self, keys: &KeyList, origin: Origin) -> Result<(), Stopped> {
        self.progress.total.fetch_add(keys.len() as u64, Relaxed);
        self.keys(keys.iter(), origin).await
    }

    pub async fn keys(
        &mut self,
        mut keys: impl Iterator<Item = Key>,
        origin: Origin,
    ) -> Result<(), Stopped> {
        while !self.is_full {
            let most = if self.demand == Demand::Rewarm { MAX_MISSES } else { MAX_BATCH };
            let mut batch: Vec<_> =
                keys.by_ref().take(self.fetcher().page_size(Purpose::Warm).min(most)).collect();
            if batch.is_empty() {
                break;
            }
            while let Some(shared) =
                self.loader.shared_for(self.table).filter(|_| !batch.is_empty())
            {
                batch = self.through(shared, batch, origin).await?;
            }
            self.load(batch, origin).await?;
            // From here on, named rows would only push each other out.
            let store = self.loader.catalog.memory();
            self.is_full |= origin == Origin::Refresh
                && store.evictions > 0
                && self.progress.rows.load(Relaxed) > store.entries as u64;
        }
        Ok(())
    }

    /// Gives the keys that another sidecar is loading, after a moment's wait for it.
    async fn through(
        &mut self,
        shared: &SharedRows,
        keys: Vec<Key>,
        origin: Origin,
    ) -> Result<Vec<Key>, Stopped> {
        let began = self.loader.clock.now();
        let Claim { found, ours, theirs, room } = shared.claim(self.table, keys, true).await;
        self.keep(&found, began, origin);
        drop((found, room));
        self.load(ours, origin).await?;
        if !theirs.is_empty() {
            tokio::time::sleep(LEASE_POLL).await;
        }
        Ok(theirs)
    }

    async fn load(&mut self, keys: Vec<Key>, origin: Origin) -> Result<(), Stopped> {
        let mut by_keys = ByKeys::new(self.fetcher(), Purpose::Warm, keys);
        while !self.is_full
            && let Some(part) = by_keys.next().await
        {
            let (results, began) = match part {
                Part::Read { results, began } => (results, began),
                Part::Unread { why, .. } => return Err(why),
            };
            self.keep(&results, began, origin);
        }
        Ok(())
    }

    fn keep(&mut self, results: &[(Key, Found)], began: Time, origin: Origin) {
        self.count(land::warm_keys(self.table, results, began, origin));
    }

    fn count(&mut self, warmed: Warmed) {
        self.progress.rows.fetch_add(warmed.rows as u64, Relaxed);
        self.is_full |= warmed.is_full;
    }
}
