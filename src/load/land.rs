//! Puts what loads found through their table's fence, and answers those who wait.

use std::sync::Arc;

use super::Found;
use super::flights::{Load, Loaded};
use crate::cache::{Fence, Landing, Offer};
use crate::catalog::Table;
use crate::model::clock::Time;
use crate::model::key::Key;
use crate::store::{Kept, Origin};

/// A warm-up holds the table's locks for no more than this many rows at a time.
const SLICE: usize = 256;

/// What came of some rows of a warm-up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Warmed {
    pub rows: usize,
    pub is_full: bool,
}

/// Keeps what may be kept of a load's results, and answers its waiters.
pub fn answer(table: &Table, load: Load, results: impl IntoIterator<Item = (Key, Found)>) {
    let mut replies = Vec::new();
    {
        // A flight ends and its row is stored under one lock. Otherwise a reader could come between,
        // find neither, and load the key again.
        let mut flights = table.loads.flights.lock();
        let mut fence = table.cache.lock();
        for (key, found) in results {
            let Some(waiters) = flights.finish(&key, load) else { continue };
            let origin = if waiters.is_empty() { Origin::Refresh } else { Origin::Read };
            if origin == Origin::Read && matches!(found, Found::Row { .. }) {
                super::renew::note_miss(table, &key);
            }
            match &found {
                _ if origin != Origin::Read => {}
                Found::Row { own: Some(own), .. } => fence.count_miss(own),
                Found::Row { .. } | Found::Absent { .. } => fence.count_miss(&key),
                _ => {}
            }
            replies.push((waiters, land(table, &mut fence, &key, found, load.began, origin)));
        }
    }
    if load.is_a_query() {
        let waiters = replies.iter().flat_map(|(waiters, _)| waiters);
        let mut clients: Vec<_> = waiters.filter_map(|waiter| waiter.allowance.as_ref()).collect();
        clients.sort_unstable_by_key(|client| Arc::as_ptr(client));
        clients.dedup_by_key(|client| Arc::as_ptr(client));
        clients.iter().for_each(|client| client.charge());
    }
    for (waiters, loaded) in replies {
        for waiter in waiters {
            _ = waiter.reply.send((waiter.index, loaded.clone()));
        }
    }
}

fn land(
    table: &Table,
    fence: &mut Fence<'_>,
    key: &Key,
    found: Found,
    began: Time,
    origin: Origin,
) -> Loaded {
    let may_keep = !table.is_bypassed();
    match found {
        _ if table.cache.is_retired() => Loaded::Again,
        Found::Failed(failure) => Loaded::Failed(failure),
        Found::Absent { as_of } => {
            fence.land_absence(key, as_of.filter(|_| may_keep));
            Loaded::Absent { as_of: began }
        }
        Found::Row { own, row, life, as_of, shared } => {
            let as_of = as_of.filter(|_| may_keep);
            let offer = Offer { key: own.as_ref().unwrap_or(key), row: &row, life, as_of };
            match fence.land_row(key, offer, began, origin) {
                Landing::Usable => Loaded::Row { row, shared },
                Landing::Overtaken => Loaded::Again,
            }
        }
    }
}

pub fn warm_page<'a>(
    table: &Table,
    offers: impl Iterator<Item = Offer<'a>>,
    began: Time,
) -> Warmed {
    warm(table, offers, began, |fence, offer| fence.warm_paged(offer))
}

/// Stores rows that were asked for by key, and drops stale copies of those that are gone.
pub fn warm_keys(table: &Table, results: &[(Key, Found)], began: Time, origin: Origin) -> Warmed {
    for (key, _) in results.iter().filter(|(_, found)| matches!(found, Found::Absent { .. })) {
        let mut fence = table.cache.lock();
        if !fence.landed_since(key, began) {
            fence.warm_absence(key);
        }
    }
    let offers = results.iter().filter_map(|(key, found)| match found {
        Found::Row { own, row, life, as_of: as_of @ Some(_), .. } => {
            Some(Offer { key: own.as_ref().unwrap_or(key), row, life: *life, as_of: *as_of })
        }
        _ => None,
    });
    warm(table, offers, began, |fence, offer| fence.warm_key(offer, origin))
}

fn warm<'a>(
    table: &Table,
    offers: impl Iterator<Item = Offer<'a>>,
    began: Time,
    store: impl Fn(&mut Fence<'_>, Offer<'a>) -> Option<Kept>,
) -> Warmed {
    let mut warmed = Warmed::default();
    let mut offers = offers.peekable();
    while offers.peek().is_some() && !table.is_bypassed() {
        let flights = table.loads.flights.lock();
        let mut fence = table.cache.lock();
        for offer in offers.by_ref().take(SLICE) {
            // A reader's own load may have read a later version than this one. If this took its place,
            // the key's reads would go backwards.
            if flights.has(offer.key) || fence.landed_since(offer.key, began) {
                warmed.rows += usize::from(table.cache.view().is_fresh(offer.key));
                continue;
            }
            match store(&mut fence, offer) {
                Some(Kept::Yes) => warmed.rows += 1,
                Some(Kept::Full) => return Warmed { is_full: true, ..warmed },
                Some(Kept::TooBig) | None => {}
            }
        }
    }
    warmed
}
