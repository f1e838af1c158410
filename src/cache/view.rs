//! What may be said of a table's keys at one moment.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::table::Generation;
use super::{Barrier, Cache, Rules, TableCache, Topic};
use crate::config::FilterMode;
use crate::model::clock::Time;
use crate::model::key::Key;
use crate::model::outcome::Outcome;
use crate::store::{Hit, Life, StoredValue};

/// While its feed is silent, an entry is fresh for at most this long after it was last confirmed.
pub const SILENT_TTL: Duration = Duration::from_secs(10);
/// A hit in the last fifth of an entry's life reloads it in the background.
const REFRESH_AHEAD: u64 = 5;

pub struct View<'a> {
    pub now: Time,
    /// The feed's progress, read before anything else so that all else is at least as new.
    pub confirmed: Time,
    cache: &'a Cache,
    table: &'a Arc<TableCache>,
    generation: arc_swap::Guard<Arc<Generation>>,
    /// The longest TTL, in the unit of times.
    longest: Time,
    silent: bool,
    unproven_before: Time,
    /// How long a row is fresh with no word from the feed, where that is limited.
    max_age: Option<Duration>,
}

/// Evidence that a key has no row.
#[derive(Clone, Copy, Debug)]
pub struct Absence {
    pub source: Outcome,
    /// Whether it is enough for a 404 on a table with no feed.
    pub recent: bool,
    /// When the read or the scan that gave it began.
    as_of: Time,
}

/// What memory holds for one part of a document.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// [`Outcome::Hit`] for an entry, or the evidence that there is none.
    pub outcome: Outcome,
    pub fresh_until: Time,
    /// It was read after the moment that was asked about, and so may be of a later one.
    pub is_later: bool,
}

impl TableCache {
    #[inline]
    pub fn view<'a>(self: &'a Arc<Self>) -> View<'a> {
        let cache = &*self.cache;
        let confirmed = if self.is_followed { cache.barrier.confirmed() } else { Time::ZERO };
        let unproven_before = self.unproven_before();
        let now = cache.clock.now();
        let silent = self.is_followed && Barrier::is_silent(confirmed, now);
        let generation = self.generation.load();
        View {
            now,
            confirmed,
            cache,
            table: self,
            longest: Time::ZERO + generation.rules.longest,
            generation,
            silent,
            unproven_before,
            max_age: silent.then_some(SILENT_TTL),
        }
    }
}

impl View<'_> {
    /// For a caller who takes nothing that may be older than this.
    pub fn no_older_than(mut self, max_age: Option<Duration>) -> Self {
        self.max_age = self.max_age.into_iter().chain(max_age).min();
        self
    }

    pub fn rules(&self) -> &Rules {
        &self.generation.rules
    }

    pub fn is_silent(&self) -> bool {
        self.silent
    }

    #[inline]
    pub fn fresh_until(&self, life: Life) -> Time {
        // A reload or another sidecar may have given it longer than the settings now allow.
        let mut until = if life.pinned {
            life.expires
        } else {
            life.expires.min(Time(life.loaded.0.saturating_add(self.longest.0)))
        };
        if let Some(max_age) = self.max_age {
            until = until.min(life.loaded.max(self.confirmed) + max_age);
        }
        if life.loaded < self.unproven_before {
            until = until.min(self.unproven_before);
        }
        until
    }

    /// If the row is fresh, uses it and gives the time until which it stays so.
    #[inline]
    pub fn fresh(&self, key: &Key, mut take: impl FnMut(StoredValue<'_>, Time)) -> Option<Time> {
        let mut attempt = |own: &Key| {
            self.cache.store.get(self.generation.rows, own, self.now, |mut hit| {
                self.accept(own, &mut hit).inspect(|until| take(hit.value(), *until))
            })?
        };
        attempt(key).or_else(|| attempt(&self.own_key(key)?))
    }

    /// Gives `take` the key's entry, if it is fresh. An absence is given with no wait for the feed, and so
    /// is no more than fresh. `moment` must have been read from the barrier before this view was taken.
    ///
    /// What was stored before `moment` is as the database had it then: any commit between its read and
    /// that moment has been applied, and would have dropped it.
    #[inline]
    pub fn part(&self, key: &Key, moment: Time, mut take: impl FnMut(&[u8])) -> Option<Part> {
        let table = self.table;
        let mut attempt = |own: &Key| {
            let fresh_until =
                self.cache.store.get(self.generation.rows, own, self.now, |mut hit| {
                    self.accept(own, &mut hit).inspect(|_| hit.value().whole(&mut take))
                })??;
            let is_later = table.stored_since(own, moment) || table.stored_since(key, moment);
            Some(Part { outcome: Outcome::Hit, fresh_until, is_later })
        };
        attempt(key)
            .or_else(|| attempt(&self.own_key(key)?))
            .or_else(|| self.absent_part(key, moment))
    }

    fn absent_part(&self, key: &Key, moment: Time) -> Option<Part> {
        let table = self.table;
        let absence = self.absence(key)?;
        let is_fresh = match table.is_followed {
            true => !self.silent && self.max_age.is_none_or(|age| self.now < self.confirmed + age),
            false => absence.recent,
        };
        let is_later = match absence.source {
            Outcome::Filter => table.scanned.get() >= moment,
            _ => table.stored_since(key, moment),
        };
        let part = Part { outcome: absence.source, fresh_until: Time::NEVER, is_later };
        (is_fresh && self.unproven_before == Time::ZERO).then_some(part)
    }

    /// As [`View::part`], but not as a use, and for someone who will keep what they find. `watch` is given
    /// each topic before what it stands for is looked at. The table's own topic must come before the view.
    pub fn watched_part(
        &self,
        key: &Key,
        watch: impl Fn(Topic),
        mut take: impl FnMut(&[u8]),
    ) -> Option<Part> {
        let table = self.table;
        watch(table.hash(key));
        self.own_key(key).inspect(|own| watch(table.hash(own)));
        let held = self.peek(key, |entry, _, fresh_until| {
            take(entry);
            Part { outcome: Outcome::Hit, fresh_until, is_later: false }
        });
        held.or_else(|| {
            if !table.is_named_by_changes(key) {
                watch(table.any_change_topic());
            }
            let absence = self.absence(key)?;
            // A feed keeps the evidence current. Even so it is asked for now and then, and so audited.
            let as_of = if table.is_followed { self.now } else { absence.as_of };
            let fresh_until = as_of + self.rules().negative_ttl;
            Some(Part { fresh_until, ..self.absent_part(key, Time::NEVER)? })
        })
    }

    /// Gives `take` the rows of a few keys in order, for as long as they are fresh and it takes them.
    /// It follows no aliases.
    #[inline(always)]
    pub fn few_fresh(
        &self,
        keys: &[Key],
        mut take: impl FnMut(StoredValue<'_>) -> Option<()>,
    ) -> Option<()> {
        self.cache.store.get_few(
            self.generation.rows,
            keys,
            self.now,
            #[inline(always)]
            |key, mut hit| {
                self.accept(key, &mut hit)?;
                take(hit.value())
            },
        )
    }

    /// Gives `take` each fresh row with its key's index, in any order. It follows no aliases.
    #[inline]
    pub fn all_fresh(&self, keys: &[Key], mut take: impl FnMut(usize, &[u8], Time)) {
        self.cache.store.get_many(
            self.generation.rows,
            keys,
            self.now,
            #[inline(always)]
            |index, mut hit| {
                if let Some(until) = self.accept(&keys[index], &mut hit) {
                    hit.value().whole(
                        #[inline(always)]
                        |row| take(index, row, until),
                    );
                }
            },
        );
    }

    #[inline(always)]
    fn accept(&self, key: &Key, hit: &mut Hit<'_>) -> Option<Time> {
        let life = hit.life();
        let until = Some(self.fresh_until(life)).filter(|until| self.now < *until)?;
        if self.is_due(life, until) && hit.claim_refresh() {
            self.cache.follow_ups.refresh(self.table, key);
        }
        Some(until)
    }

    #[inline]
    fn is_due(&self, life: Life, until: Time) -> bool {
        let since =
            if self.max_age.is_some() { life.loaded.max(self.confirmed) } else { life.loaded };
        until.0 - self.now.0 < until.0.saturating_sub(since.0) / REFRESH_AHEAD && !life.pinned
    }

    /// Looks at an entry, fresh or stale, without using it. Gives `read` its freshness limit.
    pub fn peek<R>(&self, key: &Key, mut read: impl FnMut(&[u8], Life, Time) -> R) -> Option<R> {
        let mut attempt = |own: &Key| {
            let found = self.cache.store.peek(self.generation.rows, own, self.now, |row, life| {
                let until = self.fresh_until(life);
                (self.now < until + self.rules().settings.stale_if_error)
                    .then(|| read(row, life, until))
            });
            found?
        };
        attempt(key).or_else(|| attempt(&self.own_key(key)?))
    }

    pub fn is_fresh(&self, key: &Key) -> bool {
        self.peek(key, |_, _, until| self.now < until) == Some(true)
    }

    /// The key of the row that the database once matched to this other spelling.
    pub fn own_key(&self, spelling: &Key) -> Option<Key> {
        if self.table.has_exact_keys {
            return None;
        }
        self.cache.store.get(self.generation.aliases, spelling, self.now, |alias| {
            alias.value().whole(|own| own.into())
        })
    }

    /// With a feed, the evidence holds as of [`View::confirmed`].
    pub fn absence(&self, key: &Key) -> Option<Absence> {
        let rules = self.rules();
        let lasts = match self.max_age {
            Some(max_age) if !self.table.is_followed => max_age.min(rules.negative_ttl),
            _ => rules.negative_ttl,
        };
        let is_recent = |as_of: Time| self.now < as_of + lasts;
        let by_filter = self.table.filter.rejects(key).map(|scan_began| Absence {
            source: Outcome::Filter,
            recent: rules.settings.filter == FilterMode::Rescan && is_recent(scan_began),
            as_of: scan_began,
        });
        if by_filter.is_some_and(|absence| absence.recent || self.table.is_followed) {
            return by_filter;
        }
        // With no feed to add new keys to it, a filter is weaker evidence than a recent look-up.
        match self.negative(key) {
            Some(as_of) if is_recent(as_of) => {
                Some(Absence { source: Outcome::Negative, recent: true, as_of })
            }
            _ => by_filter,
        }
    }

    /// Whether the last that is known of the key, however old, is that it had no row.
    pub fn was_absent(&self, key: &Key) -> bool {
        self.table.filter.rejects(key).or_else(|| self.negative(key)).is_some()
    }

    /// The same, if that is no older than a stale copy may be.
    pub fn was_lately_absent(&self, key: &Key) -> bool {
        let known = self.table.filter.rejects(key).into_iter().chain(self.negative(key)).max();
        let grace = self.rules().settings.stale_if_error;
        known.is_some_and(|as_of| self.now < as_of.max(self.confirmed) + grace)
    }

    fn negative(&self, key: &Key) -> Option<Time> {
        if !self.table.has_negatives.load(Relaxed) {
            return None;
        }
        let as_of = self.cache.negative.get(self.generation.rows, key)?;
        (!self.table.may_have_changed(key, as_of)).then_some(as_of)
    }

    /// Counts answers, and now and then has the `nth` of their keys audited, if they are from memory.
    /// Gives the table's count of such answers before these.
    #[inline]
    pub fn count<'k>(
        &self,
        outcome: Outcome,
        keys: usize,
        nth: impl Fn(usize) -> Option<&'k Key>,
    ) -> u64 {
        let before = self.table.stats.count(outcome, keys as u64);
        self.table.top.note_reads(before, keys, &nth);
        let due = self.cache.follow_ups.until_audit(before).filter(|due| *due < keys);
        if self.table.is_followed
            && outcome.is_from_memory()
            && let Some(key) = due.and_then(nth)
        {
            self.cache.follow_ups.audit(self.table, key);
        }
        before
    }
}
