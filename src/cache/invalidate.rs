//! Drops what has changed.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::table::State;
use super::{Cache, Table};
use crate::model::clock::Time;
use crate::model::key::Key;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// A row has this key now, and is new or different.
    Written(Key),
    /// A row had this key, and has been deleted or has another.
    Removed(Key),
    /// Any row may be different or gone, but no key is new.
    Rows,
    Everything,
}

impl Cache {
    pub fn apply(&self, table: &Arc<Table>, change: Change) {
        let _fills = table.flights.lock();
        self.remember(table, &change, self.clock.now());
        let key = match change {
            Change::Written(key) => {
                table.filter.add(&key);
                key
            }
            Change::Removed(key) => {
                table.filter.wear();
                key
            }
            Change::Rows => return self.flush(table),
            Change::Everything => {
                table.filter.clear();
                return self.flush(table);
            }
        };
        table.stats().changes.fetch_add(1, Relaxed);
        if self.store.remove(table.space(), &key) == Some(true) {
            _ = self.refreshes.try_send((table.clone(), key));
        }
    }

    /// An operator's invalidation of one key, however it is spelled.
    pub fn drop_key(&self, table: &Arc<Table>, spelling: &Key) {
        let own = self.view(table).own_key(spelling);
        let _fills = table.flights.lock();
        for key in [spelling].into_iter().chain(&own) {
            self.remember(table, &Change::Removed(key.clone()), self.clock.now());
            // It may be dropped because it was just inserted, with no feed to say so.
            table.filter.add(key);
            self.store.remove(table.space(), key);
        }
    }

    /// The held keys that differ from this one only in letter case or trailing spaces. It looks at
    /// every entry, so it is not for a thread that serves.
    pub fn keys_alike(&self, table: &Table, spelling: &Key) -> Vec<Key> {
        let plain = |key: &[u8]| -> Vec<String> {
            table.shape.key.parts(key).map(|part| part.trim_end().to_lowercase()).collect()
        };
        let wanted = plain(spelling);
        let rows = table.space();
        let mut alike = Vec::new();
        self.store.walk(self.clock.now(), |space, key, _, _| {
            if space == rows && plain(key) == wanted {
                alike.push(key.into());
            }
            ControlFlow::Continue(())
        });
        alike
    }

    /// An operator's expiry for one entry. False if there is none.
    pub fn set_expiry(&self, table: &Arc<Table>, spelling: &Key, expires: Time) -> bool {
        let view = self.view(table);
        let own = view.own_key(spelling);
        [spelling]
            .into_iter()
            .chain(&own)
            .any(|key| self.store.set_expiry(table.space(), key, expires, view.now))
    }

    /// Whether a snapshot brought back the key, or any of the table, from before `time`.
    pub fn holds_older(&self, table: &Arc<Table>, key: Option<&Key>, time: Time) -> bool {
        match key {
            Some(key) => self.view(table).peek(key, |_, life, _| life.loaded < time) == Some(true),
            None => (Time::LONG_AGO..time).contains(&table.restored.get()),
        }
    }

    /// Writes a change into the history alone.
    pub fn remember(&self, table: &Table, change: &Change, at: Time) {
        match change {
            Change::Written(key) | Change::Removed(key) => {
                self.changes.record(self.hash(table, key), at)
            }
            Change::Rows | Change::Everything => table.flushed.raise(at),
        }
        table.changed.raise(at);
    }

    pub(super) fn retire(&self, table: &Table) {
        let _fills = table.flights.lock();
        table.retired.store(true, Release);
        self.remember(table, &Change::Everything, Time::NEVER);
        table.filter.clear();
        table.state.load().close(&self.store);
        table.stats().flushes.fetch_add(1, Relaxed);
    }

    fn flush(&self, table: &Table) {
        if !table.is_retired() {
            let fresh = State::open(&self.store, table.rules());
            table.state.swap(Arc::new(fresh)).close(&self.store);
            table.stats().flushes.fetch_add(1, Relaxed);
        }
    }
}
