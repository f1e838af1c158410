//! Work that a hit or a change hands off, so that it waits for none of it.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::{Dropped, TableCache};
use crate::model::clock::Time;
use crate::model::key::Key;

pub struct FollowUp {
    pub table: Arc<TableCache>,
    pub key: Key,
    pub asked: Time,
}

impl FollowUp {
    fn new(table: &Arc<TableCache>, key: &Key) -> FollowUp {
        FollowUp { table: table.clone(), key: key.clone(), asked: table.cache.clock.now() }
    }
}

/// When a queue is full, the work is dropped: a later hit will ask again.
pub struct FollowUps {
    refreshes: mpsc::Sender<FollowUp>,
    audits: mpsc::Sender<FollowUp>,
    flushes: mpsc::Sender<Dropped>,
    audit_one_in: u64,
}

pub struct FollowUpQueues {
    /// Keys in use that have changed, or are about to expire.
    pub refreshes: mpsc::Receiver<FollowUp>,
    /// A sample of the keys that were answered from memory.
    pub audits: mpsc::Receiver<FollowUp>,
    pub flushes: mpsc::Receiver<Dropped>,
}

impl FollowUps {
    pub fn new(audit_one_in: u64) -> (FollowUps, FollowUpQueues) {
        let (refreshes, refresh_queue) = mpsc::channel(20_000);
        let (audits, audit_queue) = mpsc::channel(100);
        let (flushes, flush_queue) = mpsc::channel(4096);
        let queues =
            FollowUpQueues { refreshes: refresh_queue, audits: audit_queue, flushes: flush_queue };
        (FollowUps { refreshes, audits, flushes, audit_one_in }, queues)
    }

    pub(super) fn rewarm(&self, dropped: Dropped) {
        _ = self.flushes.try_send(dropped);
    }

    #[cold]
    pub(super) fn refresh(&self, table: &Arc<TableCache>, key: &Key) {
        _ = self.refreshes.try_send(FollowUp::new(table, key));
    }

    #[cold]
    pub(super) fn audit(&self, table: &Arc<TableCache>, key: &Key) {
        _ = self.audits.try_send(FollowUp::new(table, key));
    }

    /// After `answered` answers, how many more go by before the next is audited. `None` if none is.
    #[inline]
    pub(super) fn until_audit(&self, answered: u64) -> Option<usize> {
        let since_last = answered.checked_rem(self.audit_one_in)?;
        Some((self.audit_one_in - 1 - since_last) as usize)
    }
}
