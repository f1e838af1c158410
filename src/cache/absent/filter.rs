//! A table's Bloom filter, and its successor while a scan builds that beside it.
//!
//! A key that appears during a scan is added to both, so neither ever lacks a key that exists.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bloomfilter::Bloom;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::model::clock::{Calendar, Time};
use crate::model::key::CoarseFormat;

/// Sizes the filter. It is built with room to grow, and does about this well until it is full.
const FALSE_POSITIVES: f64 = 0.004;
/// Fewer wasted bits than this are not worth a scan.
const LEAST_WEAR: usize = 1000;
/// So many absent keys, with no filter to stop them, show that one is needed.
const MISSED_AFTER: usize = 50;

#[derive(Default)]
pub struct Filter {
    /// Set where it holds the keys' coarse forms, since only the database can compare the keys.
    coarse: Option<CoarseFormat>,
    inner: RwLock<Inner>,
    /// Deletes and false positives since the last scan.
    wear: AtomicUsize,
}

#[derive(Default)]
struct Inner {
    live: Option<Bits>,
    next: Option<Bits>,
}

struct Bits {
    bloom: Bloom<[u8]>,
    capacity: usize,
    keys: usize,
    scan_began: Time,
}

impl Bits {
    fn add(&mut self, key: &[u8]) {
        self.keys += usize::from(!self.bloom.check_and_set(key));
    }
}

#[derive(Clone, Copy, Debug)]
pub struct FilterState {
    pub keys: usize,
    pub scan_began: Time,
    /// The table has outgrown it, or has lost many of its keys.
    pub worn_out: bool,
}

#[derive(Serialize, Deserialize)]
pub struct SavedFilter {
    capacity: usize,
    keys: usize,
    /// In milliseconds since the Unix epoch. The first release didn't save it.
    #[serde(default)]
    pub scanned_ms: Option<u64>,
    #[serde(skip)]
    pub bits: Vec<u8>,
}

pub fn filter_bytes(capacity: usize) -> usize {
    Bloom::<[u8]>::compute_bitmap_size(capacity.max(1), FALSE_POSITIVES)
}

impl Filter {
    pub fn new(coarse: Option<CoarseFormat>) -> Filter {
        Filter { coarse, ..Filter::default() }
    }

    #[inline]
    fn with_form<R>(&self, key: &[u8], take: impl FnOnce(&[u8]) -> R) -> R {
        match &self.coarse {
            Some(coarse) => take(&coarse.of(key)),
            None => take(key),
        }
    }

    /// If the key is certainly not among those added, when the scan behind that began.
    pub fn rejects(&self, key: &[u8]) -> Option<Time> {
        let inner = self.inner.read();
        let live = inner.live.as_ref()?;
        (!self.with_form(key, |form| live.bloom.check(form))).then_some(live.scan_began)
    }

    pub fn add(&self, key: &[u8]) {
        let Inner { live, next } = &mut *self.inner.write();
        self.with_form(key, |form| live.iter_mut().chain(next).for_each(|bits| bits.add(form)));
    }

    /// Notes that a load found no row for this key.
    pub fn note_absence(&self, key: &[u8]) {
        // A key may share its coarse form with a row's, which no new scan would mend.
        let is_live_and_coarse = self.coarse.is_some() && self.inner.read().live.is_some();
        if !is_live_and_coarse && self.rejects(key).is_none() {
            self.wear();
        }
    }

    /// Notes a key that the filter lets through and the table lacks.
    pub fn wear(&self) {
        self.wear.fetch_add(1, Relaxed);
    }

    /// Has it rebuilt. It lacked a key that exists, so it may lack more.
    pub fn wear_out(&self) {
        self.wear.store(usize::MAX / 2, Relaxed);
    }

    /// Whether there is none, and absent keys are getting through.
    pub fn is_missed(&self) -> bool {
        self.inner.read().live.is_none() && self.wear.load(Relaxed) >= MISSED_AFTER
    }

    /// Drops the filter, and abandons a scan that is under way.
    pub fn clear(&self) {
        let dropped = std::mem::take(&mut *self.inner.write());
        if dropped.live.is_some() {
            self.wear.store(0, Relaxed);
        }
    }

    /// Any scan under way is abandoned. `now` names this one.
    pub fn begin_scan(&self, capacity: usize, now: Time) {
        // Overstating the keys gives five probes each, not the eight that would be best for space:
        // a probe is a cache miss.
        let bloom = Bloom::new(filter_bytes(capacity), capacity.max(1) * 8 / 5).ok();
        self.inner.write().next =
            bloom.map(|bloom| Bits { bloom, capacity, keys: 0, scan_began: now });
    }

    pub fn is_scanning(&self) -> bool {
        self.inner.read().next.is_some()
    }

    /// False if the scan was abandoned.
    pub fn add_scanned<'a>(&self, scan: Time, keys: impl Iterator<Item = &'a [u8]>) -> bool {
        let mut inner = self.inner.write();
        let next = inner.next.as_mut().filter(|next| next.scan_began == scan);
        next.map(|next| keys.for_each(|key| self.with_form(key, |form| next.add(form)))).is_some()
    }

    /// Puts the scan's filter to use if `complete`, and drops it otherwise.
    pub fn end_scan(&self, scan: Time, complete: bool) {
        let mut inner = self.inner.write();
        if let Some(next) = inner.next.take_if(|next| next.scan_began == scan).filter(|_| complete)
        {
            inner.live = Some(next);
            self.wear.store(0, Relaxed);
        }
    }

    pub fn state(&self) -> Option<FilterState> {
        let inner = self.inner.read();
        let Bits { capacity, keys, scan_began, .. } = *inner.live.as_ref()?;
        let worn_out = keys > capacity || self.wear.load(Relaxed) > LEAST_WEAR.max(keys / 4);
        Some(FilterState { keys, scan_began, worn_out })
    }

    pub fn bytes(&self) -> usize {
        let inner = self.inner.read();
        inner.live.iter().chain(&inner.next).map(|bits| bits.bloom.as_slice().len()).sum()
    }

    pub fn save(&self, calendar: Calendar) -> Option<SavedFilter> {
        let inner = self.inner.read();
        let Bits { bloom, capacity, keys, scan_began } = inner.live.as_ref()?;
        let scanned_ms = Some(calendar.unix_ms(*scan_began));
        Some(SavedFilter { capacity: *capacity, keys: *keys, scanned_ms, bits: bloom.to_bytes() })
    }

    pub fn restore(&self, SavedFilter { capacity, keys, bits, .. }: SavedFilter, scan_began: Time) {
        let is_sane =
            |bloom: &Bloom<[u8]>| bloom.len() >= 8 && bloom.number_of_hash_functions() <= 64;
        let bloom = Bloom::from_bytes(bits).ok().filter(is_sane);
        self.inner.write().live = bloom.map(|bloom| Bits { bloom, capacity, keys, scan_began });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scanned(capacity: usize, keys: &[&str]) -> Filter {
        let filter = Filter::default();
        filter.begin_scan(capacity, Time(1));
        assert!(filter.add_scanned(Time(1), keys.iter().map(|key| key.as_bytes())));
        filter
    }

    #[test]
    fn a_key_added_during_a_scan_is_in_the_new_filter() {
        let filter = scanned(1000, &["scanned"]);
        filter.add(b"inserted");
        assert_eq!(filter.rejects(b"other"), None, "half a scan proves nothing");
        filter.end_scan(Time(1), true);
        assert_eq!([filter.rejects(b"scanned"), filter.rejects(b"inserted")], [None, None]);
        assert_eq!(filter.rejects(b"other"), Some(Time(1)));
    }

    #[test]
    fn a_scan_that_a_flush_abandoned_cannot_complete_its_successor() {
        let filter = scanned(1000, &["a"]);
        filter.clear();
        filter.begin_scan(1000, Time(2));
        assert!(!filter.add_scanned(Time(1), std::iter::empty()));
        filter.end_scan(Time(1), true);
        assert!(filter.state().is_none());
    }

    #[test]
    fn growth_past_its_capacity_wears_it_out() {
        let filter = scanned(100, &[]);
        filter.end_scan(Time(1), true);
        assert!(!filter.state().unwrap().worn_out);
        (0..200u32).for_each(|key| filter.add(&key.to_le_bytes()));
        assert!(filter.state().unwrap().worn_out);
    }
}
