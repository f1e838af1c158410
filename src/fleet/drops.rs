//! Operators' invalidations, which reach every member through a stream in the tier.

use redis::Pipeline;
use serde::{Deserialize, Serialize};

use crate::cache::Invalidation;
use crate::catalog::{Catalog, Table};
use crate::model::clock::{Calendar, Time};
use crate::model::flush::FlushCause;
use crate::model::key::Key;

/// The stream keeps this many.
pub(super) const MAX_DROPS: usize = 10_000;

#[derive(Serialize, Deserialize)]
pub(super) struct Dropped {
    /// The member that it was given to.
    pub by: u64,
    at_ms: u64,
    table: String,
    /// `None` for the whole table.
    key: Option<Vec<String>>,
}

impl Dropped {
    pub fn new(by: u64, at_ms: u64, table: &Table, key: Option<&Key>) -> Dropped {
        // The keys of a `local_only` table stay out of the tier too.
        let key = key.filter(|_| !table.settings().local_only);
        let key = key.map(|key| table.shape.key.parts(key).map(String::from).collect());
        Dropped { by, at_ms, table: table.name().into(), key }
    }

    pub fn append_to(&self, stream: String) -> Pipeline {
        let json = serde_json::to_string(self).unwrap_or_default();
        let mut commands = redis::pipe();
        commands
            .cmd("XADD")
            .arg(stream)
            .arg("MAXLEN")
            .arg(MAX_DROPS)
            .arg("*")
            .arg("drop")
            .arg(json)
            .ignore();
        commands
    }

    pub fn apply(self, catalog: &Catalog, calendar: Calendar) {
        let Some(table) = catalog.table(&self.table) else { return };
        let key = self.key.and_then(|parts| table.shape.key.parse(&parts).ok());
        let everything = Invalidation::Everything(FlushCause::Operator);
        let at = calendar.time(self.at_ms + 1);
        // One from before this process began concerns only what was read before it.
        if at < catalog.started() && !holds_older(&table, key.as_ref(), at) {
            return table.cache.remember(&key.map_or(everything, Invalidation::Removed), at);
        }
        match key {
            Some(key) => table.cache.lock().drop_key(&key),
            None => table.cache.lock().invalidate(everything),
        }
    }
}

/// Whether a snapshot brought back the key, or any of the table, from before `time`.
fn holds_older(table: &Table, key: Option<&Key>, time: Time) -> bool {
    match key {
        Some(key) => table.cache.view().peek(key, |_, life, _| life.loaded < time) == Some(true),
        None => table.cache.was_restored_from_before(time),
    }
}
