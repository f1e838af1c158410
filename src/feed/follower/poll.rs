//! One poll, whose changes are applied, and passed on to the fleet, a batch at a time.

use super::{Follower, FollowerTask};
use crate::db::{DbError, Fault};
use crate::feed::apply::Flushed;
use crate::feed::backend::Reached;
use crate::feed::{BatchEnd, Change, ChangeBatch, FeedConnection, sqlite};

/// A backlog is applied this many changes at a time, so that it is never held whole.
const CHANGES_A_BATCH: usize = 512;
/// After so many polls that couldn't read the backlog, or not in time, it is given up as a gap.
const TRIES_AT_A_BACKLOG: u32 = 3;

impl FollowerTask {
    pub(super) async fn poll(
        &mut self,
        connection: &mut FeedConnection,
    ) -> Result<Reached, DbError> {
        let Follower { applier, barrier, progress, renewer, .. } = &self.follower;
        let routes = &self.routes;
        if routes.tables.is_empty() {
            connection.feed.let_go(&mut connection.session).await;
            progress.set_position(None);
            return Ok(Reached::Now);
        }
        let from = progress.position().filter(|_| self.failed_polls < TRIES_AT_A_BACKLOG);
        let mut flushed = Flushed::new();
        let mut apply = |changes, end, flushed: &mut Flushed| {
            let mut batch = ChangeBatch { from: from.clone(), changes, end };
            if let Some(leader) = &mut self.leader {
                leader.pass_on(&batch, routes);
            }
            match &mut batch.end {
                // A position that was taken from the fleet vouches for shared rows, so its gap counts.
                BatchEnd::Gap(position) if self.is_first_round && from.is_none() => {
                    batch.end = BatchEnd::At(position.take())
                }
                BatchEnd::Gap(_) if from.is_some() => {
                    tracing::warn!(
                        "the change feed has a gap; dropping the entries of followed tables"
                    )
                }
                _ => {}
            }
            applier.apply(batch, routes, flushed)
        };
        let mut changes = Vec::new();
        let mut gather = |change: Change| {
            changes.push(change);
            if changes.len() == CHANGES_A_BATCH {
                apply(std::mem::take(&mut changes), BatchEnd::Unfinished, &mut flushed);
                barrier.note_step();
            }
        };
        let polled = match connection.poll(from.as_ref(), &routes.relations, &mut gather).await {
            Ok(polled) => polled,
            Err(error) => {
                // These rows are known to have changed, whatever came after them.
                apply(changes, BatchEnd::Unfinished, &mut flushed);
                return Err(error);
            }
        };
        let end = match polled.reached {
            _ if polled.gap => BatchEnd::Gap(polled.position),
            Reached::Now => BatchEnd::At(polled.position),
            _ => BatchEnd::Past(polled.position),
        };
        if !polled.gap {
            sqlite::keep_warm(renewer, &changes, routes, &mut flushed).await;
        }
        apply(changes, end, &mut flushed);
        Ok(polled.reached)
    }

    pub(super) fn note_failure(&mut self, error: &DbError) {
        match error.fault {
            Fault::Slow | Fault::NoAnswer | Fault::Input | Fault::Data => self.failed_polls += 1,
            // The feed may have been removed, and a description will then say so.
            Fault::Schema | Fault::Denied => {
                self.routes.tables.iter().for_each(|table| table.mark_for_description());
                self.follower.catalog.descriptions.ask(self.follower.clock.now());
            }
            _ => {}
        }
    }
}
