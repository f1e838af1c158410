//! Reads up on changes from before this sidecar joined. Until it knows of those, it can't tell whether
//! a row in the tier is still right.

use std::sync::Arc;

use super::Tier;
use crate::catalog::Catalog;
use crate::feed::{self, Backfilled, Position};

/// Backfills from the oldest of the members' `anchors` that the log still reaches.
pub(super) async fn read_up(
    tier: Arc<Tier>,
    catalog: Arc<Catalog>,
    own: Position,
    anchors: Vec<Position>,
) {
    let settings = tier.settings.get();
    let mut rest = anchors.as_slice();
    while let Some(anchor) = rest.first().filter(|anchor| anchor.mark != own.mark) {
        match feed::backfill(&catalog, &tier.progress, &settings, anchor).await {
            // Halving finds how far back the log reaches in a few tries.
            Ok(Backfilled::Gap) => rest = &rest[rest.len().div_ceil(2)..],
            Ok(Backfilled::Whole) | Err(_) => return,
        }
    }
}
