//! Reads documents in one transaction. Requests for the same ones share it, as misses share a flight.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::gathered::{Gathered, Held};
use crate::catalog::BoundForm;
use crate::guard::Allowance;
use crate::load::{Found, Levels};
use crate::memory::Share;
use crate::model::clock::Time;
use crate::model::key::Key;
use crate::model::outcome::Outcome;
use crate::read::ClientId;
use crate::read::{Page, Reader};

/// The form's address, which is its own for as long as anybody is reading by it, and what is asked of it.
type Asked = (usize, Option<Page>, Vec<Key>);
/// Whoever holds it runs the next transaction, or finds that the last one will do.
type Turn = Arc<tokio::sync::Mutex<Option<Arc<Snapshot>>>>;

#[derive(Default)]
pub struct Transactions(Mutex<HashMap<Asked, Turn>>);

/// What one transaction saw.
pub struct Snapshot {
    pub parts: Gathered,
    pub began: Time,
    pub ended: Time,
}

/// A request's place in the queue. The last one to leave takes the queue away.
struct Place<'a> {
    transactions: &'a Transactions,
    asked: Asked,
    turn: Option<Turn>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut queues = self.transactions.0.lock();
        self.turn = None;
        if queues.get(&self.asked).is_some_and(|turn| Arc::strong_count(turn) == 1) {
            queues.remove(&self.asked);
        }
    }
}

impl Reader {
    /// Gives what a transaction saw that began after `arrived`, or `None` if there could be none.
    pub(super) async fn snapshot(
        &self,
        form: &Arc<BoundForm>,
        page: Option<Page>,
        tops: &[Key],
        arrived: Time,
        client: Option<ClientId>,
    ) -> Option<Arc<Snapshot>> {
        let allowance = client.map(|client| self.clients.allowance(client));
        while let Some(turn) = allowance.as_ref().and_then(|allowance| allowance.next_turn()) {
            tokio::time::sleep_until(turn).await;
        }
        let transactions = &self.documents.transactions;
        let asked = (Arc::as_ptr(form).addr(), page, tops.to_vec());
        let turn = Some(transactions.0.lock().entry(asked.clone()).or_default().clone());
        let place = Place { transactions, asked, turn };
        let mut last = place.turn.as_ref()?.lock().await;
        if last.as_ref().is_none_or(|last| last.began < arrived) {
            *last = None;
            let began = self.clock.now();
            let share = &self.in_flight.answers;
            let mut reading = Reading { form, page, tops, share, allowance, parts: None };
            self.loader.read_moment(&form.tables, &mut reading).await.ok()?;
            *last =
                Some(Arc::new(Snapshot { parts: reading.parts?, began, ended: self.clock.now() }));
        }
        last.clone()
    }
}

struct Reading<'a> {
    form: &'a BoundForm,
    page: Option<Page>,
    tops: &'a [Key],
    share: &'a Share,
    allowance: Option<Arc<Allowance>>,
    /// `None` once the documents have passed a limit.
    parts: Option<Gathered>,
}

impl Levels for Reading<'_> {
    fn restart(&mut self) {
        self.parts = Some(Gathered::new(self.form));
    }

    fn lacking(&mut self) -> Vec<Vec<Key>> {
        let Reading { form, page, tops, share, .. } = *self;
        let lacking =
            self.parts.as_ref().and_then(|parts| parts.lacking(form, page, tops, share).ok());
        self.parts.take_if(|_| lacking.is_none());
        lacking.unwrap_or_default()
    }

    fn take(&mut self, table: usize, results: Vec<(Key, Found)>) {
        self.allowance.iter().for_each(|allowance| allowance.charge());
        let outcome =
            if self.form.tables[table].is_bypassed() { Outcome::Bypass } else { Outcome::Miss };
        for (key, found) in results {
            let held = match found {
                Found::Row { row, .. } => Held::Entry(outcome, (*row).into()),
                Found::Absent { .. } => Held::Absent(outcome),
                Found::Failed(failure) => Held::Failed(failure),
            };
            self.parts.take_if(|parts| parts.add(table, key, held, self.share).is_err());
        }
    }
}
