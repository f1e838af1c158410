//! The one place where changes reach the cache. Whoever else needs them subscribes here.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::broadcast;

use super::dependent::Dependent;
use super::routes::Routes;
use super::{BatchEnd, ChangeBatch, Event, FeedProgress};
use crate::cache::Invalidation;
use crate::catalog::{Catalog, Table};
use crate::model::clock::Clock;
use crate::model::flush::FlushCause;

/// A subscriber that falls this many batches behind is told so, and must treat that as a gap.
const BACKLOG: usize = 64;

pub struct Applier {
    catalog: Arc<Catalog>,
    progress: Arc<FeedProgress>,
    clock: Clock,
    subscribers: broadcast::Sender<Arc<ChangeBatch>>,
}

/// The names of the tables that one poll has flushed. A flush covers the rest of its poll, all of
/// which was committed before it, up to an [`Event::Later`].
pub(super) type Flushed = HashSet<Arc<str>>;

impl Applier {
    pub fn new(catalog: Arc<Catalog>, progress: Arc<FeedProgress>, clock: Clock) -> Applier {
        Applier { catalog, progress, clock, subscribers: broadcast::Sender::new(BACKLOG) }
    }

    /// Gives each batch from now on that holds news, once it has been applied.
    pub fn subscribe(&self) -> broadcast::Receiver<Arc<ChangeBatch>> {
        self.subscribers.subscribe()
    }

    pub(super) fn apply(&self, batch: ChangeBatch, routes: &Routes, flushed: &mut Flushed) {
        for change in &batch.changes {
            if change.event == Event::Later {
                flushed.clear();
            }
            for dependent in routes.dependents(change) {
                self.apply_to(dependent, &change.event, flushed);
            }
        }
        let is_gap = matches!(batch.end, BatchEnd::Gap(_));
        if is_gap {
            for table in &routes.tables {
                invalidate(table, Invalidation::Everything(FlushCause::Gap), flushed);
            }
            self.progress.forget_marks();
        }
        // The position moves last, so that whoever reads it finds its changes applied.
        if batch.end != BatchEnd::Unfinished {
            let position = batch.end.position();
            // Where later changes have been applied already, they were noted before this time.
            if let Some(position) = position.filter(|_| !matches!(batch.end, BatchEnd::Past(_))) {
                self.progress.pass(position.mark, self.clock.now());
            }
            self.progress.set_position(position.cloned());
        }
        if is_gap || !batch.changes.is_empty() {
            _ = self.subscribers.send(Arc::new(batch));
        }
    }

    fn apply_to(&self, dependent: &Dependent, event: &Event, flushed: &mut Flushed) {
        let Dependent { table, dependency } = dependent;
        match event {
            Event::Redefined(cause) => self.suspend(table, *cause, flushed),
            Event::Revised { has_new_columns: true, .. } if dependency.serves_new_columns => {
                self.suspend(table, FlushCause::Definition, flushed)
            }
            Event::Revised { version, .. } => {
                table.note_revision(dependency, version);
                self.catalog.descriptions.ask(self.clock.now());
            }
            _ => dependent.invalidations(event, |what| invalidate(table, what, flushed)),
        }
    }

    fn suspend(&self, table: &Table, cause: FlushCause, flushed: &mut Flushed) {
        table.suspend(cause, self.clock.now());
        flushed.insert(table.cache.name.clone());
        self.catalog.descriptions.ask(self.clock.now());
    }
}

fn invalidate(table: &Table, invalidation: Invalidation, flushed: &mut Flushed) {
    if flushed.contains(table.name()) {
        return;
    }
    if matches!(invalidation, Invalidation::Everything(_)) {
        flushed.insert(table.cache.name.clone());
    }
    table.cache.lock().invalidate(invalidation);
}
