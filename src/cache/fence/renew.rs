//! A flush that leaves some rows in place, as they were read after the change.

use super::{Fence, Generation, Offer};
use crate::cache::TableCache;
use crate::model::clock::Time;
use crate::model::flush::FlushCause;
use crate::model::key::Key;
use crate::store::Origin;

impl Fence<'_> {
    /// Drops every entry, and puts `rows` in their place in the same instant. They were read from
    /// `began` on, which is after the change was committed. Each comes with its reader's spelling.
    pub fn renew<'r>(&mut self, rows: impl Iterator<Item = (&'r Key, Offer<'r>)>, began: Time) {
        let table = self.table;
        if table.is_retired() {
            return;
        }
        // Readers go on using the old generation until the new one is whole.
        let new = Generation::open(self.store, self.generation.rules.clone());
        let old = std::mem::replace(&mut self.generation, new.into());
        for (spelling, offer) in rows {
            // Readers may have been given a later version meanwhile, and must not go back to this.
            if !table.seen_since(offer.key, began) {
                self.land_row(spelling, offer, began, Origin::Refresh);
            }
        }
        // Noted last, or it would fence out these very rows. Any other change since `began` has.
        table.remember_flush(table.cache.clock.now());
        table.filter.clear();
        table.generation.store(self.generation.clone());
        self.drop_generation(&old, FlushCause::Coverage);
        self.touch_all();
    }
}

impl TableCache {
    /// Whether the key's row has been served since it was stored.
    pub fn was_read(&self, key: &Key, now: Time) -> bool {
        self.cache.store.was_read(self.space(), key, now)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::cache::{Cache, FollowUps, Invalidation, Rules};
    use crate::config::Settings;
    use crate::db::{Coverage, Shape};
    use crate::model::clock::Clock;
    use crate::model::key::{KeyFormat, KeyKind};

    fn table(clock: &Clock) -> Arc<TableCache> {
        let settings = Settings::from_toml("database.url = 'sqlite://x'\n[tables.goods]").unwrap();
        let cache = Cache::new(settings.cache, clock.clone(), Arc::default(), FollowUps::new(0).0);
        let shape = Shape {
            key_columns: vec!["id".into()],
            key: KeyFormat(vec![KeyKind::signed(64)]),
            columns: vec!["id".into()],
            served: 1,
            coverage: Coverage::Table,
            replica: false,
            digest: 0,
            identity: None,
            list: None,
            is_grouped: false,
            ingredients: Vec::new(),
            linking: Vec::new(),
            coarse: None,
            references: Vec::new(),
        };
        let rules = Rules::new(settings.tables["goods"].clone(), &shape);
        Arc::new(TableCache::new(cache.into(), "goods".into(), &shape, rules, Arc::default()))
    }

    #[test]
    fn a_renewal_keeps_no_row_that_something_has_overtaken() {
        let clock = Clock::new();
        let tick = || {
            clock.advance(std::time::Duration::from_millis(1));
            clock.now()
        };
        let table = table(&clock);
        let keys = [b"1", b"2", b"3"].map(|key| Key::from(&key[..]));
        let offer = |n: usize, row: &'static [u8], began| {
            let life = table.rules().life(row, began);
            Offer { key: &keys[n], row, life, as_of: Some(began) }
        };
        let land = |n: usize, row, began| {
            table.lock().land_row(&keys[n], offer(n, row, began), began, Origin::Read);
        };
        let renew = |began| {
            table.lock().renew((0..3).map(|n| (&keys[n], offer(n, b"renewed", began))), began);
        };
        let held = || keys.each_ref().map(|key| table.view().peek(key, |row, _, _| row.to_vec()));

        let before_the_commit = tick();
        let began = tick();
        land(0, b"later", tick());
        table.lock().drop_key(&keys[1]);
        renew(began);
        assert_eq!(held(), [None, None, Some(b"renewed".to_vec())]);

        land(0, b"old", before_the_commit);
        assert_eq!(held()[0], None);

        let began = tick();
        table.lock().invalidate(Invalidation::Everything(FlushCause::Gap));
        renew(began);
        assert_eq!(held(), [None, None, None]);
    }
}
