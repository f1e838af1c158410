//! The writers' side: what the store holds against its limits, and what leaves to make room.
//!
//! Entries come and go only under the ledger's lock, so the limits and the order of leaving hold
//! over the whole store, not shard by shard. A writer locks the ledger first, then one shard at
//! a time. Readers lock a shard alone.

use super::header::{EntryHeader, Millis};
use super::shard::Shard;
use super::shards::Shards;
use super::slab::{self, CellId, MAX_KEY, cost};
use super::spaces::Spaces;
use super::standing::Standing;
use super::types::{Kept, Life, Limits, Origin, Policy, Space, Stats};
use super::victim::{Chooser, Need, ShortOf};
use crate::model::clock::Time;

/// An entry may take one part in this many of the store.
const LARGEST_PART: usize = 8;
/// How many removed entries' standings are remembered.
const PARKED: usize = 1024;

/// A value on its way in.
pub struct Arrival<'a> {
    pub space: Space,
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub life: Life,
    pub origin: Origin,
}

/// What is known of a shard without locking it. Inserts move these bounds, and they are made
/// exact only when they suggest that the shard has an entry to give up.
#[derive(Clone, Copy)]
struct Bounds {
    /// Nothing in the shard expires before this.
    soonest: Millis,
    /// No unread entry in the shard has a later turn.
    last_unread: Option<u32>,
}

pub struct Ledger {
    pub limits: Limits,
    pub reserved: usize,
    /// How many callers are evicting down to a lowered limit.
    pub shrinking: usize,
    pub spaces: Spaces,
    bounds: Box<[Bounds]>,
    chooser: Chooser,
    /// The hashes and standings of entries lately removed, for the reloads that follow.
    parked: Box<[Option<(u64, Standing)>]>,
    /// Counts warm inserts. An entry's count is its [turn](EntryHeader::turn).
    warmed: u32,
    /// The latest time that a writer gave, for the calls that give none.
    pub now: Time,
    evictions: u64,
    expirations: u64,
}

impl Ledger {
    pub fn new(limits: Limits, shards: usize) -> Ledger {
        Ledger {
            limits,
            reserved: 0,
            shrinking: 0,
            spaces: Spaces::default(),
            bounds: vec![Bounds { soonest: Millis::NEVER, last_unread: None }; shards].into(),
            chooser: Chooser::new(limits.policy),
            parked: vec![None; PARKED].into(),
            warmed: 0,
            now: Time::ZERO,
            evictions: 0,
            expirations: 0,
        }
    }

    pub fn stats(&self) -> Stats {
        Stats {
            entries: self.spaces.open_entries(),
            reserved_bytes: self.reserved,
            used_bytes: self.spaces.total.bytes.saturating_add(self.reserved),
            max_bytes: self.limits.max_bytes,
            evictions: self.evictions,
            expirations: self.expirations,
        }
    }

    /// The bytes that entries may take.
    fn room(&self) -> usize {
        let addressable = usize::try_from(slab::MAX_BYTES * self.bounds.len() as u64);
        self.limits.max_bytes.saturating_sub(self.reserved).min(addressable.unwrap_or(usize::MAX))
    }

    /// Which limit, if any, the store would pass if it gained an entry that costs `adding` bytes
    /// and lost one that costs `replacing`.
    pub fn shortage(&self, adding: Option<usize>, replacing: Option<usize>) -> Option<ShortOf> {
        let total = self.spaces.total;
        let entries = total.entries + adding.iter().len() - replacing.iter().len();
        if total.bytes + adding.unwrap_or(0) - replacing.unwrap_or(0) > self.room() {
            Some(ShortOf::Bytes)
        } else {
            self.limits.max_entries.is_some_and(|max| entries > max).then_some(ShortOf::Entries)
        }
    }

    pub fn insert(&mut self, shards: &Shards, arrival: &Arrival<'_>) -> Kept {
        let &Arrival { space, key, value, origin, .. } = arrival;
        if !self.spaces.is_open(space) {
            return Kept::Full;
        }
        let hash = shards.hasher.hash(space.slot, key);
        let cost = if key.len() > MAX_KEY { usize::MAX } else { cost(key.len(), value.len()) };
        if cost > self.limits.max_bytes / LARGEST_PART {
            self.remove(shards, space, key);
            return Kept::TooBig;
        }

        // The old value stays until there is room, and is swapped under one hold of the shard's
        // lock. Were it removed first, a reader that came during the evictions would miss.
        loop {
            let mut shard = shards.lock(hash);
            let (old, old_cost) =
                shard.find(hash, space, key).map(|(id, it)| (id, it.cost())).unzip();
            let Some(shortage) = self.shortage(Some(cost), old_cost) else {
                let missed = self.put(shards, &mut shard, hash, old, arrival);
                drop(shard);
                if missed {
                    self.chooser.miss(shards, hash, self.spaces.total.entries);
                }
                return Kept::Yes;
            };
            drop(shard);
            let made_room = match origin {
                // While the store shrinks, this caller would be left to evict the whole excess.
                _ if cost > self.room() || self.shrinking > 0 => false,
                Origin::Warm => self.reclaim(shards, 1),
                Origin::Read | Origin::Refresh => self.make_room(shards, shortage),
            };
            if !made_room {
                self.remove(shards, space, key);
                return Kept::Full;
            }
        }
    }

    /// Stores a value that there is room for. Returns whether a reader missed it.
    fn put(
        &mut self,
        shards: &Shards,
        shard: &mut Shard,
        hash: u64,
        old: Option<CellId>,
        &Arrival { space, key, value, life, origin }: &Arrival<'_>,
    ) -> bool {
        let old = old.map(|id| self.take(shard, hash, id));
        let mut header = EntryHeader {
            loaded: Millis::floor(life.loaded),
            expires: Millis::floor(life.expires),
            pinned: life.pinned,
            slot: space.slot,
            read: origin == Origin::Read,
            lap: old.map_or(shard.lap, |old| old.lap),
            ..EntryHeader::default()
        };
        let policy = self.limits.policy;
        let at = shards.moment(self.now);
        header.warm = policy.may_evict(header.is_volatile())
            && old.map_or(origin == Origin::Warm, |old| old.warm && origin != Origin::Read);

        let number = shards.number(hash);
        header.standing = match old {
            Some(old) if old.warm == header.warm => old.standing,
            None if header.warm => {
                self.warmed = self.warmed.wrapping_add(1);
                let last = &mut self.bounds[number].last_unread;
                *last = Some(self.warmed).max(*last);
                Standing(self.warmed.into())
            }
            _ => match self.recall(hash) {
                Some(standing) if header.read => policy.next_use(standing, at, &mut shard.reuses),
                Some(standing) => standing,
                None => policy.first_use(at),
            },
        };
        self.expires_at(number, header.expires);
        self.spaces.charge(space.slot, cost(key.len(), value.len()));
        shard.add(hash, header, key, value);
        old.is_none() && origin == Origin::Read
    }

    /// The standing that a key had when it left, if that is remembered.
    fn recall(&mut self, hash: u64) -> Option<Standing> {
        let parked = self.parked[hash as usize % PARKED].take_if(|(other, _)| *other == hash);
        let ghost = || self.chooser.auto.as_mut()?.recall(hash).map(Standing::from);
        parked.map(|(_, standing)| standing).or_else(ghost)
    }

    pub fn expires_at(&mut self, shard: usize, expires: Millis) {
        let soonest = &mut self.bounds[shard].soonest;
        *soonest = expires.min(*soonest);
    }

    pub fn remove(&mut self, shards: &Shards, space: Space, key: &[u8]) -> Option<EntryHeader> {
        let hash = shards.hasher.hash(space.slot, key);
        let mut shard = shards.lock(hash);
        let (id, _) = shard.find(hash, space, key)?;
        let header = self.take(&mut shard, hash, id);
        if !header.warm {
            self.parked[hash as usize % PARKED] = Some((hash, header.standing));
        }
        Some(header)
    }

    fn take(&mut self, shard: &mut Shard, hash: u64, id: CellId) -> EntryHeader {
        let header = shard.slab.header(id);
        self.spaces.refund(header.slot, shard.slab.entry(id).cost());
        shard.remove(hash, id);
        header
    }

    /// Drops an entry that has expired or is being evicted.
    pub fn discard(&mut self, shard: &mut Shard, id: CellId) {
        let hash = shard.hash_of(id);
        let header = self.take(shard, hash, id);
        let evicted = header.expires.time() > self.now;
        *if evicted { &mut self.evictions } else { &mut self.expirations } += 1;
        if let Some(auto) = self.chooser.auto.as_mut().filter(|_| !header.warm) {
            auto.remember(hash, header.standing.into());
        }
    }

    /// Drops up to `count` entries of a closed space from one shard. False if there are none.
    pub fn reclaim(&mut self, shards: &Shards, count: usize) -> bool {
        let Some(&slot) = self.spaces.closed().last() else { return false };
        // Shards drain evenly, so that a search seldom meets an empty one.
        let first = self.spaces.total.entries / count;
        let mut shard = (0..shards.len())
            .map(|nth| shards.nth((first + nth) % shards.len()))
            .find(|shard| shard.members(slot).count > 0)
            .expect("a closed slot has entries");
        for _ in 0..count {
            let Some(id) = shard.any_in(slot) else { break };
            let hash = shard.hash_of(id);
            self.take(&mut shard, hash, id);
        }
        true
    }

    /// Drops one entry: one of a closed space, or else an expired one, or else one that was warmed
    /// and never read, or else the policy's choice. Returns false if none may be dropped.
    pub fn make_room(&mut self, shards: &Shards, shortage: ShortOf) -> bool {
        self.reclaim(shards, 1)
            || self.discard_soonest(shards, self.now)
            || self.discard_unread(shards)
            || match self.limits.policy {
                Policy::NoEviction => false,
                Policy::VolatileTtl => self.discard_soonest(shards, Time::NEVER),
                _ => self.discard_chosen(shards, shortage),
            }
    }

    /// Drops the entry that expires first, if it does so by `until`.
    fn discard_soonest(&mut self, shards: &Shards, until: Time) -> bool {
        while let Some((bound, number)) = self.bounds.iter().map(|b| b.soonest).zip(0..).min()
            && bound != Millis::NEVER
            && bound.time() <= until
        {
            let mut shard = shards.nth(number);
            match shard.soonest() {
                Some((soonest, id)) if soonest == bound => {
                    self.discard(&mut shard, id);
                    return true;
                }
                other => self.bounds[number].soonest = other.map_or(Millis::NEVER, |(at, _)| at),
            }
        }
        false
    }

    /// Drops the unread entry that was warmed last.
    fn discard_unread(&mut self, shards: &Shards) -> bool {
        while let Some((Some(bound), number)) =
            self.bounds.iter().map(|b| b.last_unread).zip(0..).max()
        {
            let mut shard = shards.nth(number);
            match shard.last_unread() {
                Some((turn, id)) if turn == bound => {
                    self.discard(&mut shard, id);
                    return true;
                }
                other => self.bounds[number].last_unread = other.map(|(turn, _)| turn),
            }
        }
        false
    }

    fn discard_chosen(&mut self, shards: &Shards, shortage: ShortOf) -> bool {
        let need = Need { shortage, at: shards.moment(self.now) };
        let Some(hash) = self.chooser.choose(shards, need) else { return false };
        let mut shard = shards.lock(hash);
        let id = shard.find_by_hash(hash).expect("only the ledger removes entries");
        self.discard(&mut shard, id);
        true
    }
}
