//! What every load goes through.

use std::sync::Arc;
use std::time::Duration;

use super::Lane;
use super::visibility::Visibility;
use crate::cache::Barrier;
use crate::catalog::{Catalog, Table};
use crate::config::Settings;
use crate::db::Pool;
use crate::fleet::SharedRows;
use crate::guard::{Demand, Guard, Refusal};
use crate::memory::InFlight;
use crate::model::clock::Clock;
use crate::util::Live;

pub struct Loader {
    pub guard: Arc<Guard>,
    pub pool: Arc<Pool>,
    pub in_flight: Arc<InFlight>,
    pub shared: Option<SharedRows>,
    /// A query that fails may have to wait for one of these two to catch up with the database.
    pub catalog: Arc<Catalog>,
    pub barrier: Arc<Barrier>,
    pub settings: Live<Settings>,
    pub clock: Clock,
    /// Turns at reading a document in a transaction.
    pub moments: tokio::sync::Semaphore,
    pub visibility: Visibility,
}

impl Loader {
    /// Where a key goes first when any source will do.
    pub fn first_lane(&self, table: &Table) -> Lane {
        if self.shared_for(table).is_some() { Lane::Shared } else { Lane::Database }
    }

    /// Whether a query would be refused, without waiting or using anything up.
    pub fn check(&self, table: &Table, demand: Demand) -> Result<(), Refusal> {
        self.guard.check(&table.gate, table.priority(), demand)
    }

    /// Whether a reader that holds a stale copy should rather not wait.
    pub fn is_sick(&self, table: &Table) -> bool {
        self.guard.is_sick(&table.gate)
    }

    /// Counts a read that waited for the database, and whether it had to give up.
    pub fn note_wait(&self, table: &Table, shed: bool) {
        self.guard.note_wait(&table.gate, shed);
    }

    pub(super) fn shared_for(&self, table: &Table) -> Option<&SharedRows> {
        self.shared.as_ref().filter(|shared| shared.serves(table))
    }

    pub(super) fn timeout(&self) -> Duration {
        self.settings.now().database.timeout
    }
}
