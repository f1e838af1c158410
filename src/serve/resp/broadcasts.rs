//! `CLIENT TRACKING … BCAST`: connections that are told about whatever any connection has read.
//!
//! They share one watch for each key, so a read costs the same however many of them there are.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;

use crate::cache::{Inbox, Recipient};

#[derive(Default)]
pub struct Broadcasts {
    /// By the connection that asked for each.
    all: RwLock<HashMap<u64, Broadcast>>,
    /// So that a read needs no lock to learn that there is none.
    is_any: AtomicBool,
}

pub struct Broadcast {
    /// With none, it takes in every key.
    pub prefixes: Vec<Box<[u8]>>,
    pub inbox: Arc<Inbox>,
}

impl Broadcast {
    fn takes_in(&self, key: &[u8]) -> bool {
        self.prefixes.is_empty() || self.prefixes.iter().any(|prefix| key.starts_with(prefix))
    }
}

impl Broadcasts {
    pub fn set(&self, id: u64, broadcast: Option<Broadcast>) {
        let all = &mut *self.all.write();
        match broadcast {
            Some(broadcast) => all.insert(id, broadcast),
            None => all.remove(&id),
        };
        self.is_any.store(!all.is_empty(), Relaxed);
    }

    #[inline]
    pub fn is_any(&self) -> bool {
        self.is_any.load(Relaxed)
    }

    pub fn take_in(&self, key: &[u8]) -> bool {
        self.is_any() && self.all.read().values().any(|broadcast| broadcast.takes_in(key))
    }
}

impl Recipient for Broadcasts {
    fn post(&self, key: &[u8]) {
        let all = self.all.read();
        all.values().filter(|it| it.takes_in(key)).for_each(|it| it.inbox.post(key));
    }

    fn is_closed(&self) -> bool {
        !self.is_any()
    }
}
