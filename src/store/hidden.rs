//! Lists a hidden space's keys by how much they were used, so that they can be loaded again.

use super::Store;
use super::slab::StoredEntry;
use super::types::Space;
use crate::model::clock::Time;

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
    /// An entry that leaves the store meanwhile may have another passed over, or given twice.
    pub fn hidden_keys(&self, space: Space, now: Time, mut visit: impl FnMut(Rank, &[u8])) {
        let at = self.shards.moment(now);
        let heat = |entry: &StoredEntry<'_>| {
            (!entry.header.warm).then(|| self.policy.heat(entry.header.standing, at))
        };
        let is_member = |entry: &StoredEntry<'_>| entry.header.slot == space.slot;
        if !self.ledger().spaces.is_hidden(space) {
            return;
        }
        let mut heats = Vec::new();
        for shard in self.shards.each() {
            let step = shard.members(space.slot).count.div_ceil(SAMPLE / self.shards.len()).max(1);
            let ids = shard.pages_of(space.slot, 0).flat_map(|page| shard.slab.ids_in(page));
            let entries = ids.step_by(step).map(|id| shard.slab.entry(id));
            heats.extend(entries.filter(is_member).filter_map(|entry| heat(&entry)));
        }
        heats.sort_unstable_by(|a, b| b.total_cmp(a));
        let floors = PARTS.map(|part| heats.get(heats.len() / part).copied().unwrap_or(f64::MIN));
        let rank = |heat: f64| Rank(floors.iter().take_while(|floor| heat < **floor).count());

        for number in 0..self.shards.len() {
            let mut next_page = 0;
            // One page for each hold of the lock.
            loop {
                let shard = self.shards.nth(number);
                let Some(page) = shard.pages_of(space.slot, next_page).next() else { break };
                let entries = shard.slab.ids_in(page).map(|id| shard.slab.entry(id));
                for entry in entries.filter(is_member) {
                    visit(heat(&entry).map_or(Rank::UNREAD, rank), entry.key);
                }
                next_page = page + 1;
            }
        }
    }
}
