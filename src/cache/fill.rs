//! The way into the store, for misses, refreshes, the shared tier, warm-up and snapshots alike.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::{Cache, Table, View};
use crate::load::flights::{Failure, Load, Loaded};
use crate::model::clock::Time;
use crate::model::key::Key;
use crate::store::{Kept, Life, Origin};

/// Fills hold their table's lock for no more than this many rows at a time.
const SLICE: usize = 256;

/// What a load found for one key that was asked.
#[derive(Clone, Debug)]
pub enum Found {
    Row {
        /// The row's own spelling of the key, if that is another.
        own: Option<Key>,
        row: Bytes,
        life: Life,
        /// The row reflects every change that was applied before this. `None` if it can't be kept.
        as_of: Option<Time>,
        shared: bool,
    },
    Absent {
        settled: bool,
    },
    Failed(Failure),
}

/// A row on its way into the store, with its fields as in [`Found::Row`].
pub struct Offer<'a> {
    pub key: &'a Key,
    pub row: &'a [u8],
    pub life: Life,
    pub as_of: Time,
}

/// What came of a page of warm-up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filled {
    pub rows: usize,
    pub full: bool,
}

impl Cache {
    /// The one function that stores a row. Once serving has begun, the caller holds the table's lock.
    /// `None` if fenced.
    fn fill(
        &self,
        view: &View<'_>,
        table: &Table,
        offer: Offer<'_>,
        origin: Origin,
    ) -> Option<Kept> {
        let Offer { key, row, life, as_of } = offer;
        if self.changed_since(table, key, as_of) || table.is_bypassed() {
            return None;
        }
        Some(self.store.insert(view.state.rows, key, row, life, origin, view.now))
    }

    /// Once a row has been seen, older evidence of its absence must not outlive it.
    fn note_presence(&self, view: &View<'_>, table: &Table, key: &Key) {
        if table.has_negatives.load(Relaxed) {
            self.negative.remove(view.state.rows, key);
        }
        if !table.shape.is_followed() {
            table.filter.add(key);
        }
    }

    /// Keeps what may be kept of a load's results, and answers its waiters.
    pub fn land(
        &self,
        table: &Arc<Table>,
        load: Load,
        results: impl IntoIterator<Item = (Key, Found)>,
    ) {
        let mut flights = table.flights.lock();
        let view = self.view(table);
        let mut landed = Vec::new();
        let mut answers = Vec::new();
        for (key, found) in results {
            let Some(waiters) = flights.finish(&key, load) else { continue };
            let origin = if waiters.is_empty() { Origin::Refresh } else { Origin::Read };
            let loaded = match found {
                _ if table.is_retired() => Loaded::Again,
                Found::Failed(failure) => Loaded::Failed(failure),
                Found::Absent { settled } => {
                    landed.extend(self.land_absence(&view, table, key, load.began, settled));
                    Loaded::Absent { as_of: load.began }
                }
                // Another spelling's flight got there first, and may have read a later version.
                Found::Row { own, row, .. }
                    if self.was_overtaken(
                        &view,
                        table,
                        own.as_ref().unwrap_or(&key),
                        &row,
                        load,
                    ) =>
                {
                    Loaded::Again
                }
                Found::Row { own, row, life, as_of, shared } => {
                    self.note_presence(&view, table, &key);
                    if let Some(own) = &own {
                        self.store.insert(view.state.aliases, &key, own, life, origin, view.now);
                    }
                    let own = own.unwrap_or(key);
                    if as_of
                        .and_then(|as_of| {
                            self.fill(
                                &view,
                                table,
                                Offer { key: &own, row: &row, life, as_of },
                                origin,
                            )
                        })
                        .is_none()
                    {
                        // The waiters are about to see this version, so no older one may stay.
                        self.store.remove(view.state.rows, &own);
                    }
                    landed.push(own);
                    Loaded::Row { row, shared }
                }
            };
            answers.push((waiters, loaded));
        }
        let now = self.clock.now();
        landed.iter().for_each(|key| self.note_landing(table, key, now));
        drop(flights);
        for (waiters, loaded) in answers {
            for waiter in waiters {
                _ = waiter.reply.send((waiter.index, loaded.clone()));
            }
        }
    }

    fn was_overtaken(
        &self,
        view: &View<'_>,
        table: &Table,
        own: &Key,
        row: &[u8],
        load: Load,
    ) -> bool {
        !table.shape.key.is_exact()
            && self.seen_since(table, own, load.began)
            && view.peek(own, |kept, _, _| kept == row) != Some(true)
    }

    /// Gives the keys whose rows are now known to be gone.
    fn land_absence(
        &self,
        view: &View<'_>,
        table: &Table,
        key: Key,
        began: Time,
        settled: bool,
    ) -> impl Iterator<Item = Key> + use<> {
        let own = view.own_key(&key);
        for key in [&key].into_iter().chain(&own) {
            self.store.remove(view.state.rows, key);
        }
        if table.filter.rejects(&key).is_none() {
            table.filter.wear();
        }
        if settled && !self.may_have_changed(table, &key, began) && !table.is_bypassed() {
            table.has_negatives.store(true, Relaxed);
            self.negative.insert(view.state.rows, key.clone(), began);
        }
        [key].into_iter().chain(own)
    }

    /// Stores a page of rows. They are too many for the history, so the table notes one time for all.
    pub fn warm_page<'a>(
        &self,
        table: &Arc<Table>,
        offers: impl Iterator<Item = Offer<'a>>,
        began: Time,
    ) -> Filled {
        self.warm(table, offers, began, Origin::Warm, |_, now| table.warmed.raise(now))
    }

    /// Stores rows that were asked for by key, and drops stale copies of those that are gone.
    pub fn warm_keys(
        &self,
        table: &Arc<Table>,
        results: &[(Key, Found)],
        began: Time,
        origin: Origin,
    ) -> Filled {
        for (key, _) in results.iter().filter(|(_, found)| matches!(found, Found::Absent { .. })) {
            let _fills = table.flights.lock();
            if !self.landed_since(table, key, began) {
                self.store.remove(table.space(), key);
            }
        }
        let offers = results.iter().filter_map(|(key, found)| match found {
            Found::Row { own, row, life, as_of, .. } => {
                Some(Offer { key: own.as_ref().unwrap_or(key), row, life: *life, as_of: (*as_of)? })
            }
            _ => None,
        });
        self.warm(table, offers, began, origin, |key, now| self.note_landing(table, key, now))
    }

    fn note_landing(&self, table: &Table, key: &Key, now: Time) {
        table.landed.raise(now);
        self.landings.record(self.hash(table, key), now);
    }

    /// Stores rows that nobody is waiting for. Keys that a reader has in hand are left to it.
    fn warm<'a>(
        &self,
        table: &Arc<Table>,
        offers: impl Iterator<Item = Offer<'a>>,
        began: Time,
        origin: Origin,
        note: impl Fn(&Key, Time),
    ) -> Filled {
        let (mut filled, mut offers) = (Filled::default(), offers.peekable());
        while offers.peek().is_some() {
            let flights = table.flights.lock();
            let view = self.view(table);
            for offer in offers.by_ref().take(SLICE) {
                let key = offer.key;
                if flights.has(key) || self.landed_since(table, key, began) {
                    filled.rows += usize::from(view.is_fresh(key));
                    continue;
                }
                note(key, view.now);
                self.note_presence(&view, table, key);
                match self.fill(&view, table, offer, origin) {
                    Some(Kept::Yes) => filled.rows += 1,
                    Some(Kept::Full) => return Filled { full: true, ..filled },
                    Some(Kept::TooBig) | None => {}
                }
            }
        }
        filled
    }

    /// Stores a snapshot's rows, before serving begins.
    pub fn restorer<'a>(
        &'a self,
        table: &'a Arc<Table>,
        written: Time,
    ) -> impl Fn(&Key, &[u8], Life) -> Option<Kept> + 'a {
        table.restored.raise(written);
        table.doubt_rows_before(self.started);
        let view = self.view(table);
        move |key, row, life| {
            self.fill(&view, table, Offer { key, row, life, as_of: view.now }, Origin::Warm)
        }
    }
}
