//! The task that polls the feed, applies its changes, and keeps the tables' descriptions current.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::{Link, Polled, Startup, Unfit, examine};
use crate::cache::{Cache, Change, Entry, Mark, Position, Table};
use crate::config::Settings;
use crate::db::{Coverage, DbError, Fault, Identity, Plan};
use crate::guard::Rate;
use crate::model::clock::Time;

/// However many readers wait at the barrier. With its burst, no second sees over 1,000.
const ROUNDS_PER_SECOND: f64 = 950.0;
/// With no read for this long, the feed polls seldom, until one rouses it.
const DOZE_AFTER: Duration = Duration::from_secs(3);
const DOZE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_millis(200);
/// No feed tells of a change to some tables' definitions, so one of them is described this often,
const SURVEY: Duration = Duration::from_millis(500);
/// and each no more often than this.
const SURVEY_EACH: Duration = Duration::from_secs(2);

pub struct Follower {
    cache: Arc<Cache>,
    link: Option<Link>,
    /// The settings that the tables were listed by. A reload replaces the guard's.
    listed: Arc<Settings>,
    described: HashMap<String, Instant>,
    surveyed: Instant,
    /// Tables that the feed called redefined, until they have been described again.
    redefined: Vec<String>,
    failed_polls: u32,
    trouble: Option<String>,
    /// Nothing is cached yet, so a gap has nothing to drop.
    pristine: bool,
}

impl Follower {
    pub fn new(cache: Arc<Cache>) -> Follower {
        let (described, redefined) = Default::default();
        Follower {
            listed: cache.guard.settings(),
            cache,
            link: None,
            described,
            surveyed: Instant::now(),
            redefined,
            failed_polls: 0,
            trouble: None,
            pristine: false,
        }
    }

    pub async fn start(&mut self) -> Result<(), Startup> {
        let (mut link, plans) = examine(&self.cache.guard.settings()).await?;
        plans.into_iter().for_each(|(name, plan)| self.adopt(name, plan));
        // If this fails, the first round connects again.
        if let Ok(server) = Identity::of(&mut link.session).await {
            self.follow(server);
            self.link = Some(link);
        }
        Ok(())
    }

    /// Takes the feed's first position, before anything is cached.
    pub async fn begin(&mut self) {
        self.pristine = true;
        self.round().await;
        self.pristine = false;
    }

    pub async fn run(mut self) {
        let pace = Rate::new(ROUNDS_PER_SECOND);
        let mut last_use = (0, Instant::now());
        loop {
            pace.take(1).await;
            let began = Instant::now();
            let caught_up = self.round().await;
            let (cache, mut reads, mut followed) = (&self.cache, 0, false);
            for Entry { listing, table, .. } in cache.catalog().values() {
                reads += listing.stats.all_reads();
                followed |= table.as_ref().is_ok_and(|table| table.shape.is_followed());
            }
            if reads != last_use.0 {
                last_use = (reads, began);
            }
            let dozing = caught_up && began > last_use.1 + DOZE_AFTER;
            cache.barrier.set_dozing(dozing);

            let interval = if followed && !dozing {
                self.listed.feed.poll_interval
            } else {
                DOZE.max(self.listed.feed.poll_interval)
            };
            // Unasked, it keeps the database busy for a fraction of the time at most.
            let rest = interval.max((began.elapsed() * 2).min(SURVEY));
            if !caught_up {
                tokio::time::sleep(RETRY).await;
            }
            if tokio::time::timeout_at(began + rest, cache.barrier.wanted()).await.is_ok() {
                last_use.1 = Instant::now();
            }
        }
    }

    async fn round(&mut self) -> bool {
        let began = self.cache.clock.now();
        self.cache.barrier.begin_round(began);
        let settings = self.cache.guard.settings();
        if !Arc::ptr_eq(&std::mem::replace(&mut self.listed, settings), &self.listed) {
            self.cache.list_tables();
            self.link = None;
        }
        let mut result = self.catch_up().await;
        // A connection that was cut says nothing yet about the server.
        let was_cut = |error: &DbError| matches!(error.fault, Fault::Unreachable | Fault::Moved);
        if self.trouble.is_none() && result.as_ref().is_err_and(was_cut) {
            result = self.catch_up().await;
        }
        self.cache.barrier.end_round(began, matches!(result, Ok(true)));
        let trouble = match &result {
            Ok(true) => None,
            Ok(false) => Some(super::STALLED.into()),
            Err(error) => Some(error.to_string()),
        };
        match (&self.trouble, &trouble) {
            (None, Some(trouble)) => {
                tracing::warn!(%trouble, "lost touch with the database's changes")
            }
            (Some(_), None) => tracing::info!("in touch with the database's changes again"),
            _ => {}
        }
        if result.as_ref().is_err_and(|error| error.fault.is_lost()) {
            self.cache.guard.suspect();
        }
        self.trouble = trouble;
        self.trouble.is_none()
    }

    /// False if it read all there is, and that is behind. The link is kept only if all went well.
    async fn catch_up(&mut self) -> Result<bool, DbError> {
        self.cache.guard.pool.reach().await?;
        let moved = self.cache.guard.pool.take_move();
        let mut link = match self.link.take() {
            Some(link) if !moved => link,
            _ => self.connect().await?,
        };
        self.describe_due(&mut link).await?;
        let stalled = self.poll(&mut link).await?;
        if !self.redefined.is_empty() {
            self.describe_due(&mut link).await?;
        }
        self.link = Some(link);
        Ok(!stalled)
    }

    /// Opens a link to whichever server the address leads to, and follows that one from now on.
    async fn connect(&mut self) -> Result<Link, DbError> {
        let cache = self.cache.clone();
        let mut link = Link::open(&self.listed.database).await?;
        let server = Identity::of(&mut link.session).await?;
        if cache.guard.pool.server().is_some_and(|followed| *followed == server) {
            return Ok(link);
        }
        if cache.identity.load().is_some() {
            tracing::warn!("the database restarted, or is another server or role than before");
            // First this, so that no query on the old server can store a row after what follows.
            cache.guard.pool.follow(None);
            for table in cache.tables() {
                if table.shape.is_followed() && table.is_self_contained() {
                    // The next poll either shows that nothing was lost, or reports a gap.
                    table.doubt_rows_before(cache.clock.now());
                } else {
                    cache.apply(&table, Change::Everything);
                }
            }
            // The tables may differ there. Until each is described, no query can run on it.
            self.redefined = cache.catalog().keys().cloned().collect();
            self.describe_due(&mut link).await?;
        }
        self.follow(server);
        Ok(link)
    }

    fn follow(&self, server: Identity) {
        let server = Some(Arc::new(server));
        self.cache.identity.store(server.clone());
        self.cache.guard.pool.follow(server);
    }

    async fn poll(&mut self, link: &mut Link) -> Result<bool, DbError> {
        let cache = self.cache.clone();
        let (tables, plans) = followed(&cache);
        if tables.is_empty() {
            cache.trail.set_position(None);
            return Ok(false);
        }
        // A backlog that can't be read, or not in time, is given up as a gap.
        let from = cache.trail.position().filter(|_| self.failed_polls < 3);
        let mut flushed = vec![false; tables.len()];
        let mut sink = |index: usize, change: Change| {
            // One flush covers the rest of the poll, all of which was committed before it.
            if !flushed[index] {
                flushed[index] = change == Change::Everything;
                cache.apply(&tables[index], change);
            }
        };
        let polled = link.feed.poll(&mut link.session, from.as_ref(), &plans, &mut sink).await;
        let Polled { position, gap, redefined, stalled } =
            polled.inspect_err(|error| match error.fault {
                Fault::Slow | Fault::NoAnswer | Fault::Input | Fault::Data => {
                    self.failed_polls += 1
                }
                Fault::Schema | Fault::Denied => {
                    tables.iter().for_each(|table| table.in_doubt.store(true, Relaxed))
                }
                _ => {}
            })?;
        self.failed_polls = 0;
        if gap && !self.pristine {
            if from.is_some() {
                tracing::warn!(
                    "the change feed has a gap; dropping the entries of followed tables"
                );
            }
            (0..tables.len()).for_each(|index| sink(index, Change::Everything));
            cache.trail.forget_marks();
        }
        for index in redefined {
            sink(index, Change::Everything);
            self.redefined.push(tables[index].name().into());
        }
        if !stalled {
            tables.iter().for_each(|table| table.trust_rows());
        }
        if let Some(position) = &position {
            cache.trail.pass(position.mark, cache.clock.now());
        }
        cache.trail.set_position(position);
        Ok(stalled)
    }

    async fn describe_due(&mut self, link: &mut Link) -> Result<(), DbError> {
        let mut due = Vec::new();
        let mut survey = None;
        for entry in self.cache.catalog().values() {
            let age =
                self.described.get(&entry.listing.name).map_or(Duration::MAX, Instant::elapsed);
            let urgent = match &entry.table {
                Ok(table) => table.in_doubt.load(Relaxed) || table.plan.load().is_none(),
                Err(_) => age >= RETRY,
            };
            if urgent || self.redefined.contains(&entry.listing.name) {
                due.push(entry.clone());
            } else if entry.table.as_ref().is_ok_and(|table| table.shape.coverage != Coverage::Keys)
                && self.surveyed.elapsed() >= SURVEY
                && age >= survey.as_ref().map_or(SURVEY_EACH, |(oldest, _)| *oldest)
            {
                survey = Some((age, entry.clone()));
            }
        }
        if let Some((_, entry)) = survey {
            self.surveyed = Instant::now();
            due.push(entry);
        }
        for entry in due {
            self.describe(link, entry).await?;
        }
        self.redefined.clear();
        Ok(())
    }

    async fn describe(
        &mut self,
        link: &mut Link,
        Entry { listing, settings, table }: Entry,
    ) -> Result<(), DbError> {
        let name = &listing.name;
        let planned = link.plan(&settings).await;
        let problem = match planned {
            Err(Unfit::Database(error)) if error.fault.is_lost() => {
                return Err(error);
            }
            Ok(plan) => {
                self.adopt(name.clone(), plan);
                None
            }
            Err(Unfit::Settings(problems)) => Some(problems.join("; ")),
            // A table that can't be described just now keeps its stale copies, unless it has changed.
            Err(Unfit::Database(error)) => {
                let described = table.as_ref().is_ok_and(|table| table.plan.load().is_some());
                (!described || self.redefined.contains(name)).then(|| error.to_string())
            }
        };
        self.described.insert(name.clone(), Instant::now());
        if let Ok(table) = &table {
            table.in_doubt.store(false, Relaxed);
        }
        if let Some(problem) = problem.filter(|problem| table.err().as_deref() != Some(problem)) {
            tracing::error!(table = name, %problem, "the table can't be served");
            self.cache.withdraw(name, &problem);
        }
        Ok(())
    }

    fn adopt(&mut self, name: String, plan: Plan) {
        let before = self.cache.table(&name).filter(|table| table.plan.load().is_some());
        let before = before.map(|table| table.shape.clone());
        if before.as_ref().map(|shape| shape.coverage) != Some(plan.shape.coverage) {
            let (table, advice) = (&name, &plan.following.advice);
            match plan.shape.coverage {
                Coverage::Keys => tracing::info!(table, "following changes by key"),
                Coverage::Table => {
                    tracing::warn!(table, "any change drops the whole table: {advice}")
                }
                Coverage::None => {
                    tracing::warn!(table, "no change feed, so TTLs alone bound staleness: {advice}")
                }
            }
        } else if before.as_ref() != Some(&plan.shape) {
            tracing::info!(table = name, "the table's definition changed");
        }
        self.cache.adopt(&name, plan);
        self.described.insert(name, Instant::now());
    }
}

fn followed(cache: &Cache) -> (Vec<Arc<Table>>, Vec<Arc<Plan>>) {
    let catalog = cache.catalog();
    let tables = catalog.values().filter_map(|entry| entry.table.as_ref().ok());
    let followed = tables.filter(|table| table.shape.is_followed());
    followed.filter_map(|table| Some((table.clone(), table.plan.load_full()?))).unzip()
}

/// Reads the changes since `from` into the history, as if they came before this process began, so
/// that values which other sidecars read back then can be judged. False if the log has a gap.
pub async fn backfill(cache: &Cache, from: &Position) -> Result<bool, DbError> {
    let (at_from, after_from) = (Time::LONG_AGO, Time::LONG_AGO + Duration::from_nanos(1));
    let (tables, plans) = followed(cache);
    let mut link = Link::open(&cache.guard.settings().database).await?;
    let server = Identity::of(&mut link.session).await?;
    if cache.guard.pool.server().is_none_or(|followed| *followed != server) {
        return Err(DbError::moved());
    }
    let mut sink =
        |index: usize, change: Change| cache.remember(&tables[index], &change, after_from);
    let polled = link.feed.poll(&mut link.session, Some(from), &plans, &mut sink).await?;
    if !polled.gap {
        polled.redefined.into_iter().for_each(|index| sink(index, Change::Everything));
        cache.trail.pass(from.mark, at_from);
        // If a new lineage began meanwhile, all of it was read.
        if let Some(Position { mark, .. }) =
            polled.position.filter(|now| now.mark.lineage != from.mark.lineage)
        {
            cache.trail.pass(Mark { sequence: 0, ..mark }, at_from);
        }
    }
    Ok(!polled.gap)
}
