//! Lists a hidden space's keys by how much they were used, so that they can be loaded again.

use super::Store;
use super::slab::{CellId, StoredEntry};
use super::types::Space;
use crate::model::clock::Time;

/// How many entries are looked at for one hold of a shard's lock.
const SLICE: usize = 256;
/// About how many entries are sampled to set the ranks' heats.
const SAMPLE: usize = 4096;
/// The hottest rank holds one entry in this many, the first two one in that many, and so on.
const PARTS: [usize; 5] = [256, 64, 16, 4, 2];

/// How hot an entry was. 0 is the hottest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank(pub usize);

impl Rank {
    /// A warm-up loaded it, and nobody read it.
    pub const UNREAD: Rank = Rank(PARTS.len() + 1);
}

impl Store {
    /// Gives `visit` each key with its rank. It runs under a lock, and must not call the store.
    /// An entry that is evicted meanwhile may have another passed over.
    pub fn hidden_keys(&self, space: Space, now: Time, mut visit: impl FnMut(Rank, &[u8])) {
        let at = self.shards.moment(now);
        let heat = |entry: &StoredEntry<'_>| {
            (!entry.header.warm).then(|| self.policy.heat(entry.header.standing, at))
        };
        if !self.ledger().spaces.is_hidden(space) {
            return;
        }
        let mut heats = Vec::new();
        for shard in self.shards.each() {
            for ids in shard.members(space.slot) {
                let step = ids.len().div_ceil(SAMPLE / self.shards.len()).max(1);
                heats
                    .extend(ids.iter().step_by(step).filter_map(|id| heat(&shard.slab.entry(*id))));
            }
        }
        heats.sort_unstable_by(|a, b| b.total_cmp(a));
        let floors = PARTS.map(|part| heats.get(heats.len() / part).copied().unwrap_or(f64::MIN));
        let rank = |heat: f64| Rank(floors.iter().take_while(|floor| heat < **floor).count());

        for (number, part) in (0..self.shards.len()).flat_map(|number| [(number, 0), (number, 1)]) {
            for start in (0..).step_by(SLICE) {
                let shard = self.shards.nth(number);
                let rest = shard.members(space.slot)[part].get(start..).unwrap_or_default();
                let ids: &[CellId] = &rest[..rest.len().min(SLICE)];
                ids.iter().for_each(|id| shard.slab.prefetch_header(*id));
                for entry in ids.iter().map(|id| shard.slab.entry(*id)) {
                    visit(heat(&entry).map_or(Rank::UNREAD, rank), entry.key);
                }
                if ids.len() < SLICE {
                    break;
                }
            }
        }
    }
}
