//! The served tables by name. Only the feed's task changes it, once serving has begun.

use std::sync::Arc;

use hashbrown::HashMap;

use super::table::State;
use super::{Cache, Listing, Rules, Table};
use crate::config::TableSettings;
use crate::db::{Plan, Shape, settings_digest};
use crate::model::stats::TableStats;

pub type Catalog = HashMap<String, Entry>;

#[derive(Clone)]
pub struct Entry {
    pub listing: Arc<Listing>,
    pub settings: Arc<TableSettings>,
    /// Or why it can't be served for now.
    pub table: Result<Arc<Table>, Arc<str>>,
}

impl Cache {
    /// For a moment's use, as on a hit. Not to be held across an `await`.
    #[inline]
    pub fn catalog(&self) -> arc_swap::Guard<Arc<Catalog>> {
        self.catalog.load()
    }

    /// In the order of their names.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries: Vec<_> = self.catalog().values().cloned().collect();
        entries.sort_by(|a, b| a.listing.name.cmp(&b.listing.name));
        entries
    }

    pub fn tables(&self) -> Vec<Arc<Table>> {
        self.entries().into_iter().filter_map(|entry| entry.table.ok()).collect()
    }

    pub fn table(&self, name: &str) -> Option<Arc<Table>> {
        self.catalog().get(name)?.table.clone().ok()
    }

    /// Brings the list in line with the settings. Tables whose rows are still right keep them.
    pub fn list_tables(&self) {
        let before = self.catalog.load_full();
        let mut catalog = Catalog::default();
        for (name, settings) in &self.guard.settings().tables {
            let old = before.get(name);
            let listing = old.map(|entry| entry.listing.clone()).unwrap_or_else(|| {
                Arc::new(Listing {
                    name: name.clone(),
                    gate: self.guard.gate(name),
                    stats: TableStats::default(),
                })
            });
            let same_rows =
                old.filter(|old| settings_digest(&old.settings) == settings_digest(settings));
            let table = same_rows
                .map_or(Err("it has not been described yet".into()), |old| old.table.clone());
            if let Ok(table) = &table {
                self.apply_rules(table, settings.clone());
            }
            catalog.insert(name.clone(), Entry { listing, settings: settings.clone(), table });
        }
        self.publish(catalog);
    }

    /// Serves `name` by this plan, keeping its entries if their shape is the same.
    pub fn adopt(&self, name: &str, plan: Plan) {
        match self.table(name).filter(|table| table.shape == plan.shape) {
            Some(table) => table.plan.store(Some(Arc::new(plan))),
            None => self.replace(name, Ok((plan.shape.clone(), Some(plan)))),
        }
    }

    /// Serves what a snapshot holds of `name` until the database can be asked.
    pub fn adopt_shape(&self, name: &str, shape: Shape) {
        self.replace(name, Ok((shape, None)));
    }

    pub fn withdraw(&self, name: &str, reason: &str) {
        self.replace(name, Err(reason.into()));
    }

    fn replace(&self, name: &str, with: Result<(Shape, Option<Plan>), Arc<str>>) {
        let mut catalog = Catalog::clone(&self.catalog());
        let Some(entry) = catalog.get_mut(name) else { return };
        let had_one = entry.table.is_ok();
        let plan = with.as_ref().ok().and_then(|(_, plan)| plan.as_ref());
        entry.listing.gate.reset(plan.is_some_and(|plan| plan.relation.is_view));
        entry.table = with.map(|(shape, plan)| {
            let table =
                Table::new(&self.store, entry.listing.clone(), shape, entry.settings.clone());
            table.plan.store(plan.map(Arc::new));
            if had_one || self.barrier.confirmed() > self.started {
                // The history holds nothing of the time before, so it can vouch for none of it.
                table.changed.raise(self.clock.now());
                table.flushed.raise(table.changed.get());
            }
            Arc::new(table)
        });
        self.publish(catalog);
    }

    fn publish(&self, catalog: Catalog) {
        let before = self.catalog.swap(Arc::new(catalog));
        for table in before.values().filter_map(|entry| entry.table.as_ref().ok()) {
            if !self.table(table.name()).is_some_and(|current| Arc::ptr_eq(&current, table)) {
                self.retire(table);
            }
        }
    }

    fn apply_rules(&self, table: &Table, settings: Arc<TableSettings>) {
        let _fills = table.flights.lock();
        let state = table.state.load();
        self.store.set_grace(state.rows, settings.stale_if_error);
        let rules = Arc::new(Rules::new(settings, &table.shape));
        table.state.store(Arc::new(State { rules, ..State::clone(&state) }));
        if !table.wants_filter() {
            table.filter.clear();
        }
    }
}
