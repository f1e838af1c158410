//! The fence's part in cascades that the feed reports only by the parent row.

use std::sync::atomic::Ordering::Relaxed;

use super::{Fence, Invalidation, Offer};
use crate::cache::referrers::Record;
use crate::model::key::Key;

impl Fence<'_> {
    /// Lets a change to any of the entry's parents find it. `None` if they are not all known.
    pub(super) fn note_parents(&mut self, offer: Offer<'_>) -> Option<()> {
        let Fence { table, store, now, .. } = *self;
        if table.shape.references.is_empty() {
            return Some(());
        }
        let rows = self.generation.rows;
        let referrers = &mut self.guarded.referrers;
        for parent in table.shape.parents(offer.row)? {
            let parent = table.parent_hash(&parent);
            // While few records can be dead, as in a warm-up, looking them over would be wasted.
            let most_live = || store.usage(rows).entries * table.shape.references.len();
            if referrers.add(parent, offer.key, offer.life) && referrers.len() > most_live() * 5 / 4
            {
                referrers.prune(parent, |record: Record<'_>| {
                    match store.life(rows, record.key, now) {
                        // The entry itself is stored only once its parents have been noted.
                        _ if record.key == &**offer.key => record.is_of(offer.life),
                        Some(life) => record.is_of(life),
                        None => {
                            // A client may still keep the evicted entry, and no cascade could find it now.
                            self.touched.push(table.hash(record.key));
                            false
                        }
                    }
                });
            }
        }
        table.referrer_bytes.store(referrers.bytes(), Relaxed);
        Some(())
    }

    pub(super) fn drop_referrers(&mut self, parent: &Key) {
        let table = self.table;
        for key in self.guarded.referrers.take(table.parent_hash(parent)) {
            table.remember(&Invalidation::Removed(key.clone()), self.now);
            self.drop_changed(&key);
        }
        table.referrer_bytes.store(self.guarded.referrers.bytes(), Relaxed);
    }
}
