//! A table's entries after a flush. Nobody can read them, but their keys say what to load again.

use std::sync::Arc;

use super::TableCache;
use crate::model::flush::FlushCause;
use crate::model::key::{KeyFormat, KeyList};
use crate::store::{Rank, Space};

/// One table's keys may take this fraction of `max_memory` while they wait to be loaded.
const KEYS_DIVISOR: usize = 16;

/// The entries' memory is reclaimed only once this has been dropped, so it must not be kept long.
pub struct Dropped {
    pub(super) table: Arc<TableCache>,
    pub(super) space: Space,
    pub(super) cause: FlushCause,
}

/// The keys that a table held.
pub struct DroppedKeys {
    pub format: KeyFormat,
    /// Hottest first.
    pub keys: KeyList,
    /// How many of them, from the first on, had been read.
    pub used: usize,
}

impl Dropped {
    pub fn name(&self) -> &Arc<str> {
        &self.table.name
    }

    /// It looks at each entry, so it is not for a thread that serves.
    pub fn into_keys(self) -> DroppedKeys {
        let cache = &self.table.cache;
        let room = cache.stats().max_bytes / KEYS_DIVISOR;
        // Where every write drops the table, rows that nobody reads are not worth reading each time.
        let wants_unread = self.cause != FlushCause::Coverage;
        let mut ranks = vec![KeyList::default(); Rank::UNREAD.0 + usize::from(wants_unread)];
        cache.store.hidden_keys(self.space, cache.clock.now(), |Rank(rank), key| {
            let Some(list) = ranks.get_mut(rank) else { return };
            list.push(key);
            if ranks.iter().map(KeyList::bytes).sum::<usize>() > room {
                ranks.pop();
            }
        });
        let used = ranks.iter().take(Rank::UNREAD.0).map(KeyList::len).sum();
        DroppedKeys { format: self.table.shape.key.clone(), keys: KeyList::join(ranks), used }
    }
}

impl Drop for Dropped {
    fn drop(&mut self) {
        self.table.cache.store.close_space(self.space);
    }
}
