//! The fence's part in entries that many rows go into: lists, and the rows of a followed view.

use hashbrown::HashSet;

use super::{Fence, Invalidation};
use crate::model::flush::FlushCause;
use crate::model::key::Key;

const MOST_ODD_KEYS: usize = 1024;

/// The cached keys that a change may concern without naming them: those that are not
/// [plain](crate::model::key::KeyFormat::is_plain), and a view's rows that have too many ingredients to list.
#[derive(Default)]
pub(super) struct OddKeys {
    keys: HashSet<Key>,
    has_overflowed: bool,
}

impl Fence<'_> {
    /// Whether the key's list is cached, is full, and ends before a row that sorts by `order`.
    pub(super) fn is_beyond_list(&self, key: &Key, order: &[String]) -> bool {
        let Some(shape) = &self.table.shape.list else { return false };
        let is_beyond =
            |list: &[u8], _| shape.end_of(list).is_some_and(|end| shape.is_beyond(end, order));
        self.store.peek(self.generation.rows, key, self.now, is_beyond) == Some(true)
    }

    pub(super) fn note_odd(&mut self, key: &Key) {
        if self.guarded.odd_keys.keys.len() < MOST_ODD_KEYS {
            self.guarded.odd_keys.keys.insert(key.clone());
        } else {
            self.guarded.odd_keys.has_overflowed = true;
        }
    }

    pub(super) fn drop_odd_keys(&mut self) {
        let OddKeys { keys, has_overflowed } = std::mem::take(&mut self.guarded.odd_keys);
        if has_overflowed {
            self.invalidate(Invalidation::Rows(FlushCause::UnknownKey));
        } else {
            keys.iter().for_each(|key| self.drop_changed(key));
        }
    }
}
