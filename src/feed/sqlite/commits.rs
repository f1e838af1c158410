//! What a commit means for the tables that have no triggers.

use crate::db::Coverage;
use crate::feed::apply::Flushed;
use crate::feed::routes::Routes;
use crate::feed::{Change, Event};
use crate::load::Renewer;

/// Renews the tables that `changes`, the last of a poll, are about to flush. A renewal is a flush,
/// so they are added to `flushed`. The others are flushed when the changes are applied.
pub(in crate::feed) async fn keep_warm(
    renewer: &Renewer,
    changes: &[Change],
    routes: &Routes,
    flushed: &mut Flushed,
) {
    let commits = changes.iter().filter(|change| change.event == Event::Commit);
    let mut tables: Vec<_> = commits
        .flat_map(|change| routes.dependents(change))
        .filter(|dependent| dependent.table.shape.coverage == Coverage::Table)
        .map(|dependent| dependent.table.clone())
        .collect();
    // A view hears of the commit from each table that it reads.
    tables.sort_by(|a, b| a.name().cmp(b.name()));
    tables.dedup_by(|a, b| a.name() == b.name());
    flushed.extend(renewer.renew(tables).await.iter().map(|table| table.cache.name.clone()));
}
