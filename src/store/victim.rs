//! Chooses a fresh entry to evict: the lowest ranked of a random sample, and of the best
//! candidates left over from earlier samples.

use super::auto::Auto;
use super::shard::Shard;
use super::shards::Shards;
use super::slab::CellId;
use super::standing::{Moment, Standing};
use super::types::Policy;

/// A store of no more entries than this evicts in exact order.
pub const SAMPLE: usize = 32;
const POOL: usize = 16;
/// How many entries are drawn for each of `auto`'s censuses.
const CENSUS: usize = 8;

struct Candidate {
    rank: f64,
    /// Names the entry, which may since have moved or gone.
    hash: u64,
    standing: Standing,
    cost: usize,
}

#[derive(Clone, Copy)]
pub enum ShortOf {
    Bytes,
    Entries,
}

/// Why and when an entry must go.
#[derive(Clone, Copy)]
pub struct Need {
    pub shortage: ShortOf,
    pub at: Moment,
}

pub struct Chooser {
    policy: Policy,
    pub auto: Option<Auto>,
    /// The lowest rank is last.
    pool: Vec<Candidate>,
    picked: Vec<CellId>,
    /// The hash of the latest miss, until it has been a candidate.
    newest: Option<u64>,
    next_shard: usize,
    rng: fastrand::Rng,
}

impl Chooser {
    pub fn new(policy: Policy) -> Chooser {
        Chooser {
            policy,
            auto: (policy == Policy::Auto).then(Auto::new),
            pool: Vec::new(),
            picked: Vec::new(),
            newest: None,
            next_shard: 0,
            rng: fastrand::Rng::new(),
        }
    }

    /// Tells `auto` that a reader missed the entry with this hash, one of `entries`.
    pub fn miss(&mut self, shards: &Shards, hash: u64, entries: usize) {
        let Some(auto) = &mut self.auto else { return };
        self.newest = Some(hash);
        if let Some(ticks) = auto.census_due() {
            let shard = shards.nth(self.rng.usize(..shards.len()));
            shard.sample(CENSUS, false, &mut self.rng, &mut self.picked);
            let weight = (shard.len() * shards.len()) as f32 / self.picked.len() as f32;
            let headers = self.picked.iter().map(|&id| shard.slab.header(id));
            let used = headers.filter(|header| !header.warm);
            auto.census(used.map(|header| header.standing.into()), weight, ticks, &mut self.rng);
        }
        if auto.tick(entries) {
            shards.each().for_each(|mut shard| auto.collect(&mut shard.reuses));
            auto.learn();
        }
        shards.set_clock(auto.clock());
    }

    /// The hash of the entry to evict, if the policy allows any to go.
    pub fn choose(&mut self, shards: &Shards, need: Need) -> Option<u64> {
        // A reader may use a candidate after it is ranked and before its shard is locked again. Its
        // standing has then changed, and the first round spares it. Readers could do that to every
        // candidate, so the second round evicts one regardless.
        for insist in [false, true] {
            self.rerank(need);
            self.refill(shards, need);
            while let Some(Candidate { hash, standing, .. }) = self.pool.pop() {
                let shard = shards.lock(hash);
                let Some(id) = shard.find_by_hash(hash) else { continue };
                let header = shard.slab.header(id);
                if self.policy.may_evict(header.is_volatile())
                    && (insist || header.standing == standing)
                {
                    if let Some(auto) = &mut self.auto {
                        auto.evicting(header.standing.into());
                    }
                    return Some(hash);
                }
            }
        }
        None
    }

    fn rerank(&mut self, need: Need) {
        if self.is_random() {
            self.pool.clear();
        }
        for place in 0..self.pool.len() {
            let Candidate { standing, cost, .. } = self.pool[place];
            self.pool[place].rank = self.rank(standing, cost, need);
        }
        self.pool.sort_by(|a, b| b.rank.total_cmp(&a.rank));
    }

    fn refill(&mut self, shards: &Shards, need: Need) {
        // The latest miss is always made a candidate. If only sampling found them, rows that are
        // never read again would hold a few percent of the store. A large row is exempt, since its
        // size ranks it so low that it could be evicted on arrival however hot it is.
        if let Some(hash) = self.newest.take() {
            let shard = shards.lock(hash);
            self.picked.clear();
            self.picked
                .extend(shard.find_by_hash(hash).filter(|&id| !shard.slab.header(id).chained));
            self.offer_picked(&shard, need);
        }
        let mut seen = 0;
        for _ in 0..shards.len() {
            self.next_shard = (self.next_shard + 1) % shards.len();
            let shard = shards.nth(self.next_shard);
            shard.sample(SAMPLE, self.policy.spares_lasting(), &mut self.rng, &mut self.picked);
            self.offer_picked(&shard, need);
            seen += self.picked.len();
            if seen >= SAMPLE {
                break;
            }
        }
    }

    /// Puts the picked entries that rank low enough into the pool.
    fn offer_picked(&mut self, shard: &Shard, need: Need) {
        for place in 0..self.picked.len() {
            let id = self.picked[place];
            let entry = shard.slab.entry(id);
            let standing = entry.header.standing;
            let cost = entry.cost();
            let rank = self.rank(standing, cost, need);
            let pool = &mut self.pool;
            if pool.len() == POOL && rank >= pool[0].rank {
                continue;
            }
            let hash = shard.hash_of(id);
            pool.retain(|other| other.hash != hash);
            if pool.len() == POOL {
                pool.remove(0);
            }
            let place = pool.partition_point(|other| other.rank > rank);
            pool.insert(place, Candidate { rank, hash, standing, cost });
        }
    }

    fn is_random(&self) -> bool {
        matches!(self.policy, Policy::AllKeysRandom | Policy::VolatileRandom)
    }

    fn rank(&mut self, standing: Standing, cost: usize, need: Need) -> f64 {
        match (&self.auto, need.shortage) {
            (Some(auto), ShortOf::Entries) => auto.worth(standing.into()),
            (Some(auto), ShortOf::Bytes) => auto.worth(standing.into()) / cost as f64,
            (None, _) if self.is_random() => self.rng.f64(),
            (None, _) => self.policy.heat(standing, need.at),
        }
    }
}
