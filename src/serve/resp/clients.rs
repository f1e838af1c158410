//! The open connections, as far as one has to reach another.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::RwLock;

use crate::cache::Inbox;

#[derive(Default)]
pub struct Clients(RwLock<Known>);

#[derive(Default)]
struct Known {
    last_id: u64,
    all: HashMap<u64, Arc<Inbox>>,
    /// Those that some connection's tracking has ever been pointed at, and whether it was another's.
    told: HashMap<u64, bool>,
    /// Where each connection's tracking was last pointed.
    targets: HashMap<u64, u64>,
}

impl Clients {
    pub fn join(&self) -> (u64, Arc<Inbox>) {
        let known = &mut *self.0.write();
        known.last_id += 1;
        (known.last_id, known.all.entry(known.last_id).or_default().clone())
    }

    /// Those who had redirected their tracking to it are given news, so that they notice.
    pub fn leave(&self, id: u64) {
        let known = &mut *self.0.write();
        known.all.remove(&id);
        known.targets.remove(&id);
        if known.told.remove(&id) == Some(true) {
            let sources = known.targets.iter().filter(|(_, target)| **target == id);
            sources.for_each(|(source, _)| known.all[source].post_everything());
        }
    }

    pub fn count(&self) -> usize {
        self.0.read().all.len()
    }

    pub fn count_told(&self) -> usize {
        self.0.read().told.len()
    }

    /// Gives the inbox of the connection `id`, which is to be told what the connection `by` has read.
    pub fn point_at(&self, id: u64, by: u64) -> Option<Arc<Inbox>> {
        let known = &mut *self.0.write();
        let inbox = known.all.get(&id)?.clone();
        *known.told.entry(id).or_default() |= id != by;
        known.targets.insert(by, id);
        Some(inbox)
    }

    pub fn is_told_for_others(&self, id: u64) -> bool {
        self.0.read().told.get(&id) == Some(&true)
    }

    /// Waits until the others have sent the pushes that they have by now.
    pub async fn deliveries_but(&self, own: u64) {
        let deliveries: Vec<_> = {
            let known = self.0.read();
            let others = known.told.keys().filter(|id| **id != own);
            others.map(|id| known.all[id].delivery()).collect()
        };
        join_all(deliveries).await;
    }
}
