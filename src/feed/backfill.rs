//! Reads changes from before this process began, so that rows which other sidecars read back then can
//! be judged.

use std::time::Duration;

use super::routes::Routes;
use super::{Change, FeedConnection, FeedProgress, Mark, Position};
use crate::catalog::Catalog;
use crate::config::Settings;
use crate::db::DbError;
use crate::model::clock::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backfilled {
    Whole,
    /// The log no longer reaches back that far.
    Gap,
}

/// Reads the database's log from a past position.
pub async fn backfill(
    catalog: &Catalog,
    progress: &FeedProgress,
    settings: &Settings,
    from: &Position,
) -> Result<Backfilled, DbError> {
    let routes = Routes::of(catalog);
    if !routes.can_read_the_past() {
        return Ok(Backfilled::Gap);
    }
    let server = progress.server().ok_or_else(DbError::moved)?;
    let mut connection = FeedConnection::open_on(&server, settings).await?;
    let mut remember = |change: Change| remember(&routes, &change);
    let polled = connection.poll(Some(from), &routes.relations, &mut remember).await?;
    connection.close().await;
    match polled.position {
        Some(end) if !polled.gap => vouch_for(progress, from.mark, end.mark),
        _ => return Ok(Backfilled::Gap),
    }
    Ok(Backfilled::Whole)
}

/// Notes a change as having come long ago, and drops nothing.
pub(super) fn remember(routes: &Routes, change: &Change) {
    let long_ago = Time::LONG_AGO + Duration::from_nanos(1);
    for dependent in routes.dependents(change) {
        dependent
            .invalidations(&change.event, |what| dependent.table.cache.remember(&what, long_ago));
    }
}

/// Notes that every change between two marks has been remembered.
pub(super) fn vouch_for(progress: &FeedProgress, from: Mark, to: Mark) {
    progress.pass(from, Time::LONG_AGO);
    // If a new lineage began meanwhile, all of it was read.
    if to.lineage != from.lineage {
        progress.pass(Mark { sequence: 0, ..to }, Time::LONG_AGO);
    }
}
