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

/// Notes each change since `from` as having come long ago, and drops nothing.
pub async fn backfill(
    catalog: &Catalog,
    progress: &FeedProgress,
    settings: &Settings,
    from: &Position,
) -> Result<Backfilled, DbError> {
    let at_from = Time::LONG_AGO;
    let after_from = at_from + Duration::from_nanos(1);
    let routes = Routes::of(catalog);
    let server = progress.server().ok_or_else(DbError::moved)?;
    let mut connection = FeedConnection::open_on(&server, settings).await?;
    let mut remember = |change: Change| {
        for dependent in routes.dependents(&change) {
            dependent.invalidations(&change.event, |what| {
                dependent.table.cache.remember(&what, after_from)
            });
        }
    };
    let polled = connection.poll(Some(from), &routes.relations, &mut remember).await?;
    connection.close().await;
    if polled.gap {
        return Ok(Backfilled::Gap);
    }
    progress.pass(from.mark, at_from);
    // If a new lineage began meanwhile, all of it was read.
    if let Some(Position { mark, .. }) = polled.position
        && mark.lineage != from.mark.lineage
    {
        progress.pass(Mark { sequence: 0, ..mark }, at_from);
    }
    Ok(Backfilled::Whole)
}
