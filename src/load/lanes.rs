//! The queues in which a table's keys wait for a load, one for each place that they can go next.

use std::collections::VecDeque;

use crate::model::key::Key;

/// Each is surer to give the current row than the one before, and a key only ever moves up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// To the database, on a small share of the budget.
    LikelyAbsent,
    Shared,
    Database,
}

impl Lane {
    pub const ALL: [Lane; 3] = [Lane::LikelyAbsent, Lane::Shared, Lane::Database];
}

#[derive(Default)]
pub struct Queue {
    /// May hold keys that have since moved to another lane.
    pub keys: VecDeque<Key>,
    /// Whether a task is about to take the next batch.
    pub has_worker: bool,
    /// Loads that have taken their keys, and have not ended.
    pub running: usize,
}

#[derive(Default)]
pub struct Lanes([Queue; Lane::ALL.len()]);

impl Lanes {
    pub fn queue(&mut self, lane: Lane) -> &mut Queue {
        &mut self.0[lane as usize]
    }

    pub fn push(&mut self, lane: Lane, key: Key) {
        self.queue(lane).keys.push_back(key);
    }

    /// Whether the lane has keys and no worker. If so, the caller must start one.
    pub fn claim_work(&mut self, lane: Lane) -> bool {
        let queue = self.queue(lane);
        let needs_worker = !queue.keys.is_empty() && !queue.has_worker;
        queue.has_worker |= needs_worker;
        needs_worker
    }
}
