//! What may be said of a table's keys at one moment.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::table::State;
use super::{Barrier, Cache, Rules, Table};
use crate::clock::Time;
use crate::config::FilterMode;
use crate::key::Key;
use crate::stats::Outcome;
use crate::store::Life;

/// While its feed is silent, an entry is fresh for at most this long after it was last confirmed.
const SILENT_TTL: Duration = Duration::from_secs(10);
/// A hit in the last fifth of an entry's life reloads it in the background.
const REFRESH_AHEAD: u64 = 5;

pub struct View<'a> {
    pub now: Time,
    /// The feed's progress, read before anything else so that all else is at least as new.
    pub confirmed: Time,
    cache: &'a Cache,
    table: &'a Arc<Table>,
    pub(super) state: arc_swap::Guard<Arc<State>>,
    silent: bool,
    unproven: bool,
}

/// Evidence that a key has no row.
#[derive(Clone, Copy, Debug)]
pub struct Absence {
    pub source: Outcome,
    /// Whether it is enough for a 404 on a table with no feed.
    pub recent: bool,
}

impl Cache {
    #[inline]
    pub fn view<'a>(&'a self, table: &'a Arc<Table>) -> View<'a> {
        let followed = table.shape.is_followed();
        let confirmed = if followed { self.barrier.confirmed() } else { Time::ZERO };
        let (unproven, now) = (table.is_unproven(), self.clock.now());
        let silent = followed && Barrier::is_silent(confirmed, now);
        View { now, confirmed, cache: self, table, state: table.state.load(), silent, unproven }
    }
}

impl View<'_> {
    pub fn rules(&self) -> &Rules {
        &self.state.rules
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
            life.expires.min(life.loaded + self.rules().longest)
        };
        if self.silent {
            until = until.min(life.loaded.max(self.confirmed) + SILENT_TTL);
        }
        if self.unproven && life.loaded < self.cache.started {
            until = until.min(self.cache.started);
        }
        until
    }

    /// Speeds up the reads of a batch's keys.
    pub fn prefetch(&self, keys: &[Key]) {
        self.cache.store.prefetch(self.state.rows, keys.iter().map(|key| &**key));
    }

    /// If the row is fresh, uses it and gives the time until which it stays so.
    #[inline]
    pub fn fresh(&self, key: &Key, mut take: impl FnMut(&[u8])) -> Option<Time> {
        let mut attempt = |own: &Key| {
            let found = self.cache.store.get(self.state.rows, own, self.now, |mut hit| {
                let life = hit.life();
                let until = self.fresh_until(life);
                (self.now < until).then(|| {
                    take(hit.value());
                    (until, self.is_due(life, until) && hit.claim_refresh())
                })
            });
            let (until, refresh) = found??;
            if refresh {
                _ = self.cache.refreshes.try_send((self.table.clone(), own.clone()));
            }
            Some(until)
        };
        attempt(key).or_else(|| attempt(&self.own_key(key)?))
    }

    #[inline]
    fn is_due(&self, life: Life, until: Time) -> bool {
        let since = if self.silent { life.loaded.max(self.confirmed) } else { life.loaded };
        until.0 - self.now.0 < until.0.saturating_sub(since.0) / REFRESH_AHEAD && !life.pinned
    }

    /// Looks at an entry, fresh or stale, without using it. Gives `read` its freshness limit.
    pub fn peek<R>(&self, key: &Key, mut read: impl FnMut(&[u8], Life, Time) -> R) -> Option<R> {
        let mut attempt = |own: &Key| {
            let found = self.cache.store.peek(self.state.rows, own, self.now, |row, life| {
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
        if self.table.shape.key.is_exact() {
            return None;
        }
        self.cache.store.get(self.state.aliases, spelling, self.now, |alias| alias.value().into())
    }

    /// With a feed, the evidence holds as of [`View::confirmed`].
    pub fn absence(&self, key: &Key) -> Option<Absence> {
        let rules = self.rules();
        let recent = |as_of: Time| self.now < as_of + rules.negative_ttl;
        let rejected = self.table.filter.rejects(key).map(|scan_began| Absence {
            source: Outcome::Filter,
            recent: rules.settings.filter == FilterMode::Rescan && recent(scan_began),
        });
        if rejected.is_some_and(|absence| absence.recent || self.table.shape.is_followed()) {
            return rejected;
        }
        let negative = self.negative(key).filter(|as_of| recent(*as_of));
        negative.map(|_| Absence { source: Outcome::Negative, recent: true }).or(rejected)
    }

    /// Whether the last that is known of the key, however old, is that it had no row.
    pub fn was_absent(&self, key: &Key) -> bool {
        self.table.filter.rejects(key).or_else(|| self.negative(key)).is_some()
    }

    fn negative(&self, key: &Key) -> Option<Time> {
        if !self.table.has_negatives.load(Relaxed) {
            return None;
        }
        let as_of = self.cache.negative.get(self.state.rows, key)?;
        (!self.cache.may_have_changed(self.table, key, as_of)).then_some(as_of)
    }

    /// Counts fresh hits on `keys`, and now and then has one of them audited.
    /// Gives the table's count of hits before these.
    #[inline]
    pub fn count_hits(&self, keys: &[Key]) -> u64 {
        let before = self.table.stats().count(Outcome::Hit, keys.len() as u64);
        let one_in = self.cache.audit_one_in;
        if let Some(since_audit) = before.checked_rem(one_in)
            && let Some(key) = keys.get((one_in - 1 - since_audit) as usize)
            && self.table.shape.is_followed()
        {
            _ = self.cache.audits.try_send((self.table.clone(), key.clone()));
        }
        before
    }
}
