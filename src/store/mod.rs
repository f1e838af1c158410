//! The row store: bytes by key, within a bound on memory. `docs/store.md` is its manual.
//!
//! | Module | Job |
//! | --- | --- |
//! | `shards`, `shard` | What readers lock: an `index` over a `slab` of entries, each with a `header` |
//! | `pages`, `chunks` | A shard's memory, and the bulk of long values in it |
//! | `prefetch` | Asking for that memory ahead of its use |
//! | `summaries`, `search` | Finding a shard's entries by expiry, by warm-up's order or by space, page by page |
//! | `ledger`, `spaces` | What writers lock: the accounts, and the order in which entries leave |
//! | `standing`, `victim`, `auto` | The policies: what a hit records, and how a victim is chosen |
//! | `walk` | Copying entries out for a snapshot |
//! | `sampler`, `forecast` | The hit ratio to expect with more or less memory |
//! | `hidden` | Listing the keys of a space that has been dropped |

mod auto;
mod chunks;
mod forecast;
mod header;
mod hidden;
mod index;
mod ledger;
mod pages;
mod prefetch;
mod sampler;
mod search;
mod shard;
mod shards;
mod slab;
mod spaces;
mod standing;
mod summaries;
#[cfg(test)]
mod tests;
mod types;
mod victim;
mod walk;

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

pub use self::chunks::StoredValue;
pub use self::forecast::{FACTORS, Forecast, Reads};
use self::header::{EntryHeader, Millis};
pub use self::hidden::Rank;
use self::ledger::{Arrival, Ledger};
use self::prefetch::Hint;
use self::sampler::{Happening, Sampler};
use self::shard::Shard;
use self::shards::{Apart, Shards};
use self::slab::CellId;
pub use self::types::{Kept, Life, Limits, Origin, Policy, Space, Stats, Usage};
use crate::model::clock::Time;

/// The most keys that [`Store::get_few`] takes. More are read shard by shard, which takes fewer locks.
pub const FEW_KEYS: usize = 32;
/// How many entries are dropped for one hold of a lock.
const SLICE: usize = 64;
/// With more closed spaces than this waiting for the sweep, opening one reclaims some.
const MAX_CLOSED: usize = 1024;

pub struct Store {
    shards: Shards,
    policy: Policy,
    ledger: Apart<Mutex<Ledger>>,
    /// Held for a whole walk. A second walk would flip the `lap` bits that the first goes by.
    walking: Mutex<()>,
    sampler: Apart<Sampler>,
}

/// An entry being read. Its shard is locked meanwhile.
pub struct Hit<'a> {
    value: StoredValue<'a>,
    header: &'a mut EntryHeader,
}

impl Hit<'_> {
    #[inline]
    pub fn value(&self) -> StoredValue<'_> {
        self.value
    }

    #[inline]
    pub fn life(&self) -> Life {
        self.header.life()
    }

    /// Claims the job of refreshing this value. Only the first caller since the value was inserted
    /// gets `true`, so readers that all see it near its expiry start one refresh between them.
    #[inline]
    pub fn claim_refresh(&mut self) -> bool {
        !std::mem::replace(&mut self.header.claimed, true)
    }
}

impl Store {
    pub fn new(limits: Limits) -> Store {
        let shards = Shards::new(limits.max_bytes);
        let ledger = Apart(Mutex::new(Ledger::new(limits, shards.len())));
        Store {
            shards,
            policy: limits.policy,
            ledger,
            walking: Mutex::new(()),
            sampler: Apart(Sampler::default()),
        }
    }

    /// Opens a space whose entries are returned for `grace` past their expiry.
    pub fn open_space(&self, grace: Duration) -> Space {
        let mut ledger = self.ledger();
        while ledger.spaces.closed().len() > MAX_CLOSED {
            ledger.reclaim(&self.shards, SLICE);
        }
        let space = ledger.spaces.open();
        self.shards.each().for_each(|mut shard| shard.open(space, grace));
        space
    }

    pub fn set_grace(&self, space: Space, grace: Duration) {
        let ledger = self.ledger();
        if ledger.spaces.is_open(space) {
            self.shards.each().for_each(|mut shard| shard.open(space, grace));
        }
    }

    /// Hides a space's entries at once, and answers later inserts into it with [`Kept::Full`].
    /// Until it is closed, its keys can still be [listed](Store::hidden_keys).
    pub fn hide_space(&self, space: Space) {
        let mut ledger = self.ledger();
        if ledger.spaces.is_open(space) {
            ledger.spaces.hide(space);
            self.shards.each().for_each(|mut shard| shard.close(space));
        }
    }

    /// Hides a space, and has its memory reclaimed by the sweep, or before anything is evicted.
    pub fn close_space(&self, space: Space) {
        self.hide_space(space);
        let mut ledger = self.ledger();
        if ledger.spaces.is_hidden(space) {
            ledger.spaces.close(space);
        }
    }

    /// Reads an entry, as a use of it. `read` runs under a lock and must not call the store.
    #[inline]
    pub fn get<R>(
        &self,
        space: Space,
        key: &[u8],
        now: Time,
        read: impl FnOnce(Hit<'_>) -> R,
    ) -> Option<R> {
        let hash = self.shards.hasher.hash(space.slot, key);
        let mut shard = self.shards.lock(hash);
        shard.likely_cell(hash)?.fetch();
        self.use_entry(&mut shard, hash, space, key, now, read)
    }

    /// As a [`get`](Self::get) of each of a few keys in turn, with their waits for memory overlapped.
    /// It gives up if one has no entry, or if `read` gives `None`.
    ///
    /// A key that isn't in the index stops it before any entry is read. If it stops later, as at an
    /// expired entry, the keys before that count as used, and a caller who starts over uses them twice.
    #[inline(always)]
    pub fn get_few<K: std::ops::Deref<Target = [u8]>>(
        &self,
        space: Space,
        keys: &[K],
        now: Time,
        mut read: impl FnMut(&K, Hit<'_>) -> Option<()>,
    ) -> Option<()> {
        let mut hashes = [0; FEW_KEYS];
        let hashes = hashes.get_mut(..keys.len())?;
        for (hash, key) in hashes.iter_mut().zip(keys) {
            *hash = self.shards.hasher.hash(space.slot, key);
            self.shards.fetch_bucket(*hash);
        }
        // All the cells are found before any is asked for, so that no lock is taken between the requests.
        let mut cells = [Hint::none(); FEW_KEYS];
        for (cell, hash) in cells.iter_mut().zip(&*hashes) {
            *cell = self.shards.lock(*hash).likely_cell(*hash)?;
        }
        cells[..keys.len()].iter().for_each(|cell| cell.fetch());
        for (hash, key) in hashes.iter().zip(keys) {
            self.use_entry(
                &mut self.shards.lock(*hash),
                *hash,
                space,
                key,
                now,
                #[inline(always)]
                |hit| read(key, hit),
            )??;
        }
        Some(())
    }

    /// As a [`get`](Self::get) of each key, but faster, and in any order. `read` gets the key's index.
    #[inline]
    pub fn get_many<K: std::ops::Deref<Target = [u8]>>(
        &self,
        space: Space,
        keys: &[K],
        now: Time,
        mut read: impl FnMut(usize, Hit<'_>),
    ) {
        let hashes = keys.iter().map(|key| self.shards.hasher.hash(space.slot, key));
        self.shards.visit(
            hashes,
            #[inline(always)]
            |shard, index, hash| {
                self.use_entry(
                    shard,
                    hash,
                    space,
                    &keys[index],
                    now,
                    #[inline(always)]
                    |hit| read(index, hit),
                );
            },
        );
    }

    #[inline(always)]
    fn use_entry<R>(
        &self,
        shard: &mut Shard,
        hash: u64,
        space: Space,
        key: &[u8],
        now: Time,
        read: impl FnOnce(Hit<'_>) -> R,
    ) -> Option<R> {
        let (id, entry) = shard.find(hash, space, key)?;
        let mut header = entry.header;
        if shard.is_dead(&header, now) {
            self.try_discard(shard, id, now);
            return None;
        }
        // An expired entry is no hit. The load that it leads to is what counts.
        let hit = || Some(header.life()).filter(|life| life.expires > now);
        self.sampler.0.note(hash, space, || hit().map(Happening::Hit));
        let result = read(Hit { value: entry.value(), header: &mut header });

        let (at, turn) = (self.shards.moment(now), header.turn());
        header.standing = if header.warm {
            self.policy.first_use(at)
        } else {
            self.policy.next_use(header.standing, at, &mut shard.reuses)
        };
        shard.slab.record_use(id, &EntryHeader { read: true, warm: false, ..header });
        shard.note_turn_over(id, turn);
        Some(result)
    }

    /// Reads an entry like [`get`](Self::get), but not as a use.
    pub fn peek<R>(
        &self,
        space: Space,
        key: &[u8],
        now: Time,
        read: impl FnOnce(&[u8], Life) -> R,
    ) -> Option<R> {
        let (shard, id) = self.find(space, key, now)?;
        let entry = shard.slab.entry(id);
        Some(entry.value().whole(|value| read(value, entry.header.life())))
    }

    /// As [`peek`](Self::peek), without the cost of putting a long value together.
    pub fn life(&self, space: Space, key: &[u8], now: Time) -> Option<Life> {
        self.find(space, key, now).map(|(shard, id)| shard.slab.header(id).life())
    }

    /// Whether an entry's value has been read since it was inserted. This is not a use.
    pub fn was_read(&self, space: Space, key: &[u8], now: Time) -> bool {
        self.find(space, key, now).is_some_and(|(shard, id)| shard.slab.header(id).read)
    }

    pub fn insert(
        &self,
        space: Space,
        key: &[u8],
        value: &[u8],
        life: Life,
        origin: Origin,
        now: Time,
    ) -> Kept {
        let hash = self.shards.hasher.hash(space.slot, key);
        self.sampler.0.note(hash, space, || Some(Happening::Inserted(life, origin)));
        let mut ledger = self.ledger();
        ledger.now = now;
        ledger.insert(&self.shards, &Arrival { space, key, value, life, origin })
    }

    /// Removes an entry, and tells whether its value had been read, or gives `None` if there was no
    /// entry. If the key is inserted again soon, the policy ranks it as it did before.
    pub fn remove(&self, space: Space, key: &[u8]) -> Option<bool> {
        let hash = self.shards.hasher.hash(space.slot, key);
        self.sampler.0.note(hash, space, || Some(Happening::Removed));
        self.ledger().remove(&self.shards, space, key).map(|header| header.read)
    }

    /// Sets and pins an entry's expiry. False if there is no such entry.
    pub fn set_expiry(&self, space: Space, key: &[u8], expires: Time, now: Time) -> bool {
        let mut ledger = self.ledger();
        let Some((mut shard, id)) = self.find(space, key, now) else { return false };
        let expires = Millis::floor(expires);
        shard.set_expiry(id, expires);
        ledger.expires_at(self.shards.number(shard.hash_of(id)), expires);

        // Only what may be evicted is marked as warm. Under a `volatile-` policy, an entry that now
        // never expires may not be.
        let header = shard.slab.header(id);
        if header.warm && !self.policy.may_evict(header.is_volatile()) {
            let standing = self.policy.first_use(self.shards.moment(now));
            shard.slab.record_use(id, &EntryHeader { standing, warm: false, ..header });
            shard.note_turn_over(id, header.turn());
        }
        true
    }

    /// Drops a few of the entries whose space is closed or whose grace is over. Returns whether
    /// there may be more to drop.
    pub fn sweep(&self, now: Time) -> bool {
        let mut more = self.ledger().reclaim(&self.shards, SLICE);
        for number in 0..self.shards.len() {
            let mut ledger = self.ledger();
            ledger.now = now;
            let shard = &mut *self.shards.nth(number);
            for _ in 0..SLICE.div_ceil(self.shards.len()) {
                let Some(id) = shard.any_dead(now) else { break };
                ledger.discard(shard, id);
            }
            more |= shard.any_dead(now).is_some();
        }
        more
    }

    /// Sets aside part of `max_bytes` for others, and evicts down as far as the policy allows.
    pub fn set_reserved(&self, bytes: usize) {
        self.shrink(|ledger| ledger.reserved = bytes);
    }

    /// Changes the limits, and evicts down as far as the policy allows. That takes a few
    /// microseconds an entry. Reads go on meanwhile, and inserts get [`Kept::Full`].
    pub fn set_limits(&self, max_bytes: usize, max_entries: Option<usize>) {
        self.shrink(|ledger| ledger.limits = Limits { max_bytes, max_entries, ..ledger.limits });
    }

    pub fn stats(&self) -> Stats {
        self.ledger().stats()
    }

    pub fn usage(&self, space: Space) -> Usage {
        self.ledger().spaces.usage(space).unwrap_or_default()
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.0.lock()
    }

    /// Finds an entry that is within its grace, and leaves its shard locked.
    fn find(&self, space: Space, key: &[u8], now: Time) -> Option<(MutexGuard<'_, Shard>, CellId)> {
        let hash = self.shards.hasher.hash(space.slot, key);
        let mut shard = self.shards.lock(hash);
        let (id, entry) = shard.find(hash, space, key)?;
        if shard.is_dead(&entry.header, now) {
            self.try_discard(&mut shard, id, now);
            return None;
        }
        Some((shard, id))
    }

    /// Drops a dead entry that a reader has come across, or leaves it to the sweep if the ledger is
    /// busy. Waiting could deadlock: this reader holds the shard and would wait for the ledger,
    /// while a writer holds the ledger and waits for the shard.
    #[cold]
    fn try_discard(&self, shard: &mut Shard, id: CellId, now: Time) {
        if let Some(mut ledger) = self.ledger.0.try_lock() {
            ledger.now = now;
            ledger.discard(shard, id);
        }
    }

    /// Changes the room for entries, then evicts down to it, letting other writers in between.
    fn shrink(&self, change: impl FnOnce(&mut Ledger)) {
        let mut ledger = self.ledger();
        change(&mut ledger);
        ledger.shrinking += 1;
        while let Some(shortage) = ledger.shortage(None, None)
            && ledger.make_room(&self.shards, shortage)
        {
            MutexGuard::bump(&mut ledger);
        }
        ledger.shrinking -= 1;
    }
}
