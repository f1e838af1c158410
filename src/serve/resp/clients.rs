//! The open connections, as far as one has to reach another.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;
use parking_lot::RwLock;

use crate::cache::Inbox;

#[derive(Default)]
pub struct Clients {
    known: RwLock<Known>,
    /// So that a read needs no lock to learn that there is none.
    has_broadcasts: AtomicBool,
}

#[derive(Default)]
struct Known {
    last_id: u64,
    all: HashMap<u64, Arc<Inbox>>,
    /// Those that some connection's tracking has ever been pointed at, and whether it was another's.
    told: HashMap<u64, bool>,
    /// By the connection that asked for it.
    broadcasts: HashMap<u64, Broadcast>,
}

/// A wish to be told about whatever any connection reads, of the keys with one of these prefixes.
pub struct Broadcast {
    pub prefixes: Vec<Box<[u8]>>,
    pub inbox: Arc<Inbox>,
}

impl Clients {
    pub fn join(&self) -> (u64, Arc<Inbox>) {
        let known = &mut *self.known.write();
        known.last_id += 1;
        (known.last_id, known.all.entry(known.last_id).or_default().clone())
    }

    pub fn leave(&self, id: u64) {
        self.set_broadcast(id, None);
        let known = &mut *self.known.write();
        known.all.remove(&id);
        known.told.remove(&id);
    }

    pub fn count(&self) -> usize {
        self.known.read().all.len()
    }

    pub fn count_told(&self) -> usize {
        self.known.read().told.len()
    }

    /// Gives the inbox of the connection `id`, which is to be told what the connection `by` has read.
    pub fn point_at(&self, id: u64, by: u64) -> Option<Arc<Inbox>> {
        let known = &mut *self.known.write();
        let inbox = known.all.get(&id)?.clone();
        *known.told.entry(id).or_default() |= id != by;
        Some(inbox)
    }

    pub fn is_told_for_others(&self, id: u64) -> bool {
        self.known.read().told.get(&id) == Some(&true)
    }

    /// Waits until the others have sent the pushes that they have by now.
    pub async fn deliveries_but(&self, own: u64) {
        let deliveries: Vec<_> = {
            let known = self.known.read();
            let others = known.told.keys().filter(|id| **id != own);
            others.map(|id| known.all[id].delivery()).collect()
        };
        join_all(deliveries).await;
    }

    pub fn set_broadcast(&self, id: u64, broadcast: Option<Broadcast>) {
        let broadcasts = &mut self.known.write().broadcasts;
        match broadcast {
            Some(broadcast) => broadcasts.insert(id, broadcast),
            None => broadcasts.remove(&id),
        };
        self.has_broadcasts.store(!broadcasts.is_empty(), Relaxed);
    }

    #[inline]
    pub fn has_broadcasts(&self) -> bool {
        self.has_broadcasts.load(Relaxed)
    }

    /// The inboxes of the broadcasts that take in this key.
    pub fn listening_to(&self, key: &[u8]) -> Vec<Arc<Inbox>> {
        let known = self.known.read();
        let takes_in = |broadcast: &&Broadcast| {
            let mut prefixes = broadcast.prefixes.iter();
            broadcast.prefixes.is_empty() || prefixes.any(|prefix| key.starts_with(prefix))
        };
        known.broadcasts.values().filter(takes_in).map(|it| it.inbox.clone()).collect()
    }
}
