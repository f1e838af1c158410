//! The task that keeps the tables' definitions current.
//!
//! It has a connection of its own, because describing a locked table can take seconds, and the
//! other tables' changes must go on being read meanwhile. If the database refuses that connection,
//! the follower describes the tables between its polls.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::names::UNDESCRIBED;
use super::{Catalog, Listing, Timing};
use crate::config::Settings;
use crate::db::{Coverage, DbError, Fault, Identity, Pool};
use crate::feed::{FeedConnection, Unfit};
use crate::util::Live;

const RETRY: Duration = Duration::from_millis(200);
/// No feed tells of a change to some tables' definitions. So one of them is described this often,
const SURVEY: Duration = Duration::from_millis(500);
/// and each no more often than this.
const SURVEY_EACH: Duration = Duration::from_secs(2);
const CLOSE_AFTER: Duration = Duration::from_secs(5);
/// A description that takes this long is most likely waiting for a lock.
const SLOW: Duration = Duration::from_millis(500);
const POLL_PATIENCE: Duration = Duration::from_secs(1);

pub struct Describer {
    catalog: Arc<Catalog>,
    pool: Arc<Pool>,
    settings: Live<Settings>,
    open: Option<OpenConnection>,
    last_tried: HashMap<Arc<str>, Instant>,
    last_survey: Instant,
    /// The names whose last description was slow.
    slow: HashSet<Arc<str>>,
    is_shut_out: bool,
}

struct OpenConnection {
    connection: FeedConnection,
    server: Arc<Identity>,
    last_used: Instant,
}

impl Describer {
    pub fn new(catalog: Arc<Catalog>, pool: Arc<Pool>, settings: Live<Settings>) -> Describer {
        let now = Instant::now();
        let described = catalog.listings().into_iter().filter(|listing| listing.table.is_ok());
        let last_tried = described.map(|listing| (listing.name.clone(), now)).collect();
        Describer {
            catalog,
            pool,
            settings,
            open: None,
            last_tried,
            last_survey: now,
            slow: HashSet::new(),
            is_shut_out: false,
        }
    }

    pub async fn run(mut self) {
        let catalog = self.catalog.clone();
        loop {
            let began = catalog.clock.now();
            catalog.descriptions.begin(began);
            if let Err(error) = self.round().await {
                tracing::debug!(%error, "can't describe the tables");
                catalog.descriptions.fail(began);
                tokio::time::sleep(RETRY).await;
            } else {
                catalog.descriptions.succeed(began);
            }
            if let Some(idle) = self.open.take_if(|open| open.last_used.elapsed() > CLOSE_AFTER) {
                idle.connection.close().await;
            }
            _ = tokio::time::timeout(RETRY, catalog.descriptions.wanted()).await;
        }
    }

    /// Tables that were slow last time come after the others have been confirmed, and one at a time.
    async fn round(&mut self) -> Result<(), DbError> {
        let due = self.due();
        if due.is_empty() {
            return Ok(());
        }
        self.pool.reach().await?;
        if self.open.is_none()
            && let Err(error) = self.connect().await
        {
            return self.hand_over(due, error).await;
        }
        self.is_shut_out = false;
        let (slow, quick): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|listing| self.slow.contains(&listing.name));
        self.describe_and_confirm(&quick).await?;
        self.describe_and_confirm(&slow[..slow.len().min(1)]).await
    }

    /// A new plan is confirmed by a second description, once a poll has gone by it.
    async fn describe_and_confirm(&mut self, listings: &[Listing]) -> Result<(), DbError> {
        for listing in listings {
            self.describe(listing).await?;
        }
        let current = |listing: &Listing| self.catalog.by_name().get(&listing.name).cloned();
        let mut unconfirmed: Vec<_> = listings.iter().filter_map(current).collect();
        unconfirmed.retain(is_suspended);
        if !unconfirmed.is_empty() {
            self.catalog.barrier.wait(self.catalog.clock.now(), POLL_PATIENCE).await;
        }
        unconfirmed.sort_by_key(|listing| self.slow.contains(&listing.name));
        for listing in unconfirmed {
            self.describe(&listing).await?;
        }
        Ok(())
    }

    async fn hand_over(&mut self, due: Vec<Listing>, error: DbError) -> Result<(), DbError> {
        let catalog = &self.catalog;
        self.last_tried.extend(due.iter().map(|listing| (listing.name.clone(), Instant::now())));
        *catalog.handed_over.lock() = due;
        let asked = catalog.clock.now();
        catalog.barrier.wait(asked, POLL_PATIENCE).await;
        // In an outage the follower has said so already.
        if catalog.barrier.confirmed() >= asked && error.fault != Fault::Moved && !self.is_shut_out
        {
            tracing::warn!(%error, "can't open a connection to describe tables, so the feed's is used");
            self.is_shut_out = true;
        }
        Err(error)
    }

    /// The longest neglected first, so that a table whose description hangs doesn't keep out the rest.
    fn due(&mut self) -> Vec<Listing> {
        let age = |listing: &Listing| {
            self.last_tried.get(&listing.name).map_or(Duration::MAX, Instant::elapsed)
        };
        let is_urgent = |listing: &Listing| match &listing.table {
            Ok(table) => {
                table.needs_description.load(Relaxed)
                    || table.plan().is_none()
                    || is_suspended(listing)
            }
            Err(problem) => &**problem == UNDESCRIBED || age(listing) >= RETRY,
        };
        let is_surveyed = |listing: &Listing| {
            let has_no_news =
                listing.table.as_ref().is_ok_and(|table| table.shape.coverage != Coverage::Keys);
            has_no_news && age(listing) >= SURVEY_EACH
        };

        let listings = self.catalog.by_name();
        let mut due: Vec<_> =
            listings.values().filter(|listing| is_urgent(listing)).cloned().collect();
        let others =
            listings.values().filter(|listing| is_surveyed(listing) && !is_urgent(listing));
        let surveyed = others
            .max_by_key(|listing| age(listing))
            .filter(|_| self.last_survey.elapsed() >= SURVEY);
        due.extend(surveyed.cloned());
        due.sort_by_cached_key(|listing| std::cmp::Reverse(age(listing)));
        if surveyed.is_some() {
            self.last_survey = Instant::now();
        }
        due
    }

    /// A connection that was cut, or is on a server that is no longer followed, is replaced once.
    async fn describe(&mut self, listing: &Listing) -> Result<(), DbError> {
        let began = Instant::now();
        self.last_tried.insert(listing.name.clone(), began);
        let mut result = self.try_describe(listing).await;
        if result.as_ref().is_err_and(|error| error.fault.needs_new_connection()) {
            self.connect().await?;
            result = self.try_describe(listing).await;
        }
        if began.elapsed() >= SLOW {
            self.slow.insert(listing.name.clone());
        } else {
            self.slow.remove(&listing.name);
        }
        result
    }

    /// The connection is kept only if all went well.
    async fn try_describe(&mut self, listing: &Listing) -> Result<(), DbError> {
        let usable = self.open.take().filter(|open| self.pool.follows(&open.server));
        let mut open = usable.ok_or_else(DbError::moved)?;
        let polled = self.catalog.barrier.rounds.last_finished();
        let timing = Timing::BesidePolls { began: self.catalog.clock.now(), polled };
        let is_current = || self.pool.follows(&open.server);
        describe(&self.catalog, &mut open.connection, listing, timing, Visit::Repeated, is_current)
            .await?;
        open.last_used = Instant::now();
        self.open = Some(open);
        Ok(())
    }

    async fn connect(&mut self) -> Result<(), DbError> {
        // With no server, the follower is about to describe every table itself.
        let server = self.pool.server().ok_or_else(DbError::moved)?;
        let connection = FeedConnection::open_on(&server, &self.settings.get()).await?;
        self.open = Some(OpenConnection { connection, server, last_used: Instant::now() });
        Ok(())
    }
}

/// For the follower, before each poll.
pub async fn describe_handed_over(
    catalog: &Catalog,
    connection: &mut FeedConnection,
) -> Result<(), DbError> {
    let listings = std::mem::take(&mut *catalog.handed_over.lock());
    for listing in listings {
        describe(catalog, connection, &listing, Timing::BetweenPolls, Visit::Repeated, || true)
            .await?;
    }
    Ok(())
}

/// For the follower, when it has reached a new server and before its first poll there.
pub async fn describe_all(
    catalog: &Catalog,
    connection: &mut FeedConnection,
) -> Result<(), DbError> {
    for listing in catalog.listings() {
        describe(catalog, connection, &listing, Timing::BetweenPolls, Visit::First, || true)
            .await?;
    }
    Ok(())
}

/// Whether the tables have been described on this server before.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Visit {
    First,
    Repeated,
}

/// It fails only if the connection is lost.
async fn describe(
    catalog: &Catalog,
    connection: &mut FeedConnection,
    listing: &Listing,
    timing: Timing,
    visit: Visit,
    is_current: impl Fn() -> bool,
) -> Result<(), DbError> {
    let table = listing.table.as_ref().ok();
    // The mark goes first, so that one which is set during the description asks for another.
    table.inspect(|table| table.needs_description.store(false, Relaxed));
    let planned = connection.plan(&listing.settings, table.map(|table| table.served())).await;
    if let Err(Unfit::Database(error)) = &planned
        && error.fault.is_lost()
    {
        table.inspect(|table| table.mark_for_description());
        return Err(error.clone());
    }
    let is_thought_unchanged = visit == Visit::Repeated
        && table.is_some_and(|table| table.plan().is_some() && !table.cache.is_suspended());
    let described = match planned {
        Ok(plan) => Ok(plan),
        // It can't be described just now, which is no reason to lose its entries.
        Err(Unfit::Database(_)) if is_thought_unchanged => return Ok(()),
        Err(unfit) => Err(unfit.problems().collect::<Vec<_>>().join("; ")),
    };
    catalog.adopt(listing, described, timing, is_current);
    Ok(())
}

fn is_suspended(listing: &Listing) -> bool {
    listing.table.as_ref().is_ok_and(|table| table.cache.is_suspended())
}
