//! Single-flight: one table's keys that are waiting for a load, and who waits for each.
//!
//! A key has at most one load whose result counts, so the results of a key arrive in the order in
//! which they were read, and reads can't go backwards. A reader that can't use the running load
//! restarts the flight, taking its waiters along. That is allowed once; after it, latecomers queue
//! for the next load, so that constant change starves nobody.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use smallvec::SmallVec;
use tokio::sync::mpsc::UnboundedSender;

use super::Failure;
use super::lanes::{Lane, Lanes};
use crate::guard::Allowance;
use crate::model::clock::Time;
use crate::model::key::Key;

/// The most keys that may wait in one lane of one table.
const MAX_QUEUED: usize = 100_000;

/// What a waiter is told.
#[derive(Clone, Debug)]
pub enum Loaded {
    Row {
        row: Bytes,
        shared: bool,
    },
    /// The database had no such row at some moment after `as_of`.
    Absent {
        as_of: Time,
    },
    Failed(Failure),
    /// The result can't be used; look again.
    Again,
}

pub struct Waiter {
    pub reply: UnboundedSender<(usize, Loaded)>,
    /// Which of the request's keys this is.
    pub index: usize,
    /// Its client's, which is charged for the query.
    pub allowance: Option<Arc<Allowance>>,
}

/// Empty for a refresh.
pub type Waiters = SmallVec<Waiter, 1>;

/// Whose load a waiter is going to get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joined {
    New,
    /// One that was coming anyway.
    Existing,
}

/// Keys that left a lane together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    id: u64,
    lane: Lane,
    pub began: Time,
}

struct Flight {
    waiters: Waiters,
    stage: Stage,
    may_restart: bool,
}

enum Stage {
    Queued(Lane),
    Running { load: Load, next: Option<Latecomers> },
}

/// Those who can't use the running load, and wait for the one after it.
struct Latecomers {
    lane: Lane,
    waiters: Waiters,
}

impl Load {
    pub fn is_a_query(self) -> bool {
        self.lane != Lane::Shared
    }
}

impl Flight {
    /// Whether all its callers have hung up. A refresh never had any.
    fn is_abandoned(&self) -> bool {
        !self.waiters.is_empty() && self.waiters.iter().all(|waiter| waiter.reply.is_closed())
    }

    fn is_running_in(&self, load: Load) -> bool {
        matches!(self.stage, Stage::Running { load: running, .. } if running == load)
    }

    fn take_latecomers(&mut self) -> Option<Latecomers> {
        match &mut self.stage {
            Stage::Running { next, .. } => next.take(),
            Stage::Queued(_) => None,
        }
    }
}

#[derive(Default)]
pub struct Flights {
    pub lanes: Lanes,
    by_key: HashMap<Key, Flight>,
    loads: u64,
}

impl Flights {
    pub fn has(&self, key: &Key) -> bool {
        !self.by_key.is_empty() && self.by_key.contains_key(key)
    }

    /// `usable` says whether a load that began at that time would do for this waiter.
    pub fn join(
        &mut self,
        key: &Key,
        waiter: Option<Waiter>,
        lane: Lane,
        usable: impl FnOnce(Time) -> bool,
    ) -> Result<Joined, Failure> {
        let Some(flight) = self.by_key.get_mut(key) else {
            if self.lanes.queue(lane).keys.len() >= MAX_QUEUED {
                return Err(Failure::Overloaded);
            }
            let flight = Flight {
                waiters: waiter.into_iter().collect(),
                stage: Stage::Queued(lane),
                may_restart: true,
            };
            self.by_key.insert(key.clone(), flight);
            self.lanes.push(lane, key.clone());
            return Ok(Joined::New);
        };
        // The shared tier's row may be older than its load, so it does only for those who ask for it.
        let can_use =
            |load: &Load| (load.lane != Lane::Shared || lane == Lane::Shared) && usable(load.began);
        let is_usable = matches!(&flight.stage, Stage::Running { load, .. } if can_use(load));
        let joined = match &mut flight.stage {
            Stage::Queued(queued) => {
                if *queued < lane {
                    *queued = lane;
                    self.lanes.push(lane, key.clone());
                }
                Joined::Existing
            }
            Stage::Running { .. } if is_usable => Joined::Existing,
            Stage::Running { load, .. } if flight.may_restart => {
                // Those who wait already may need the database itself.
                let lane = if lane == Lane::Shared { lane.max(load.lane) } else { lane };
                flight.stage = Stage::Queued(lane);
                flight.may_restart = false;
                self.lanes.push(lane, key.clone());
                Joined::New
            }
            Stage::Running { next, .. } => {
                let joined = if next.is_some() { Joined::Existing } else { Joined::New };
                let next = next.get_or_insert(Latecomers { lane, waiters: Waiters::new() });
                next.lane = next.lane.max(lane);
                next.waiters.extend(waiter);
                return Ok(joined);
            }
        };
        flight.waiters.extend(waiter);
        Ok(joined)
    }

    /// Starts a load of up to `limit` keys, passing over those whose callers have all hung up.
    pub fn take(&mut self, lane: Lane, limit: usize, now: Time) -> (Load, Vec<Key>) {
        self.loads += 1;
        let load = Load { id: self.loads, lane, began: now };
        let queue = &mut self.lanes.queue(lane).keys;
        let mut keys = Vec::with_capacity(limit.min(queue.len()));
        while keys.len() < limit {
            let Some(key) = queue.pop_front() else { break };
            let Some(flight) = self.by_key.get_mut(&key) else { continue };
            if !matches!(flight.stage, Stage::Queued(queued) if queued == lane) {
                continue;
            }
            if flight.is_abandoned() {
                self.by_key.remove(&key);
                continue;
            }
            flight.stage = Stage::Running { load, next: None };
            keys.push(key);
        }
        (load, keys)
    }

    /// The keys that `load` has yet to finish.
    pub fn keys_of(&self, load: Load) -> Vec<Key> {
        let running = self.by_key.iter().filter(|(_, flight)| flight.is_running_in(load));
        running.map(|(key, _)| key.clone()).collect()
    }

    /// Whether `load` should still read the key. If its callers have hung up, its flight ends.
    pub fn keep_if_wanted(&mut self, key: &Key, load: Load) -> bool {
        let Some(flight) = self.running_in(key, load) else { return false };
        let is_wanted = !flight.is_abandoned();
        if !is_wanted {
            self.finish(key, load);
        }
        is_wanted
    }

    /// Ends the key's part in `load`. `None` if the flight was restarted, and the result is void.
    pub fn finish(&mut self, key: &Key, load: Load) -> Option<Waiters> {
        let latecomers = self.running_in(key, load)?.take_latecomers();
        let finished = self.by_key.remove(key)?.waiters;
        if let Some(Latecomers { lane, waiters }) = latecomers {
            self.by_key.insert(
                key.clone(),
                Flight { waiters, stage: Stage::Queued(lane), may_restart: false },
            );
            self.lanes.push(lane, key.clone());
        }
        Some(finished)
    }

    /// Sends a key that `load` has no answer for on to `lane`, with any latecomers.
    pub fn pass_on(&mut self, key: Key, load: Load, mut lane: Lane) {
        let Some(flight) = self.running_in(&key, load) else { return };
        if let Some(latecomers) = flight.take_latecomers() {
            lane = lane.max(latecomers.lane);
            flight.waiters.extend(latecomers.waiters);
        }
        flight.stage = Stage::Queued(lane);
        self.lanes.push(lane, key);
    }

    fn running_in(&mut self, key: &Key, load: Load) -> Option<&mut Flight> {
        self.by_key.get_mut(key).filter(|flight| flight.is_running_in(load))
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    fn indexes(waiters: Option<Waiters>) -> Option<Vec<usize>> {
        waiters.map(|waiters| waiters.iter().map(|waiter| waiter.index).collect())
    }

    #[test]
    fn a_flight_restarts_once_and_then_queues_latecomers() {
        let (mut flights, key, (reply, _open)) =
            (Flights::default(), Key::from(&b"k"[..]), unbounded_channel());
        let join = |flights: &mut Flights, index, usable: bool| {
            let waiter = Waiter { reply: reply.clone(), index, allowance: None };
            flights.join(&key, Some(waiter), Lane::Database, |_| usable).unwrap()
        };
        assert_eq!(join(&mut flights, 0, true), Joined::New);
        let (first, _) = flights.take(Lane::Database, 10, Time(1));
        assert_eq!(join(&mut flights, 1, true), Joined::Existing);
        assert_eq!(join(&mut flights, 2, false), Joined::New);
        let (second, _) = flights.take(Lane::Database, 10, Time(2));
        assert_eq!(join(&mut flights, 3, false), Joined::New);
        assert!(flights.take(Lane::Database, 10, Time(3)).1.is_empty());

        assert_eq!(indexes(flights.finish(&key, first)), None);
        assert_eq!(indexes(flights.finish(&key, second)), Some(vec![0, 1, 2]));
        let (third, _) = flights.take(Lane::Database, 10, Time(4));
        assert_eq!(indexes(flights.finish(&key, third)), Some(vec![3]));
        assert!(!flights.has(&key));
    }

    #[test]
    fn whoever_needs_the_database_is_never_left_to_the_shared_tier() {
        let mut flights = Flights::default();
        let key = Key::from(&b"k"[..]);
        flights.join(&key, None, Lane::Shared, |_| true).unwrap();
        let (shared, _) = flights.take(Lane::Shared, 10, Time(1));
        assert_eq!(flights.join(&key, None, Lane::Database, |_| true), Ok(Joined::New));
        assert!(flights.finish(&key, shared).is_none());

        let mut flights = Flights::default();
        flights.join(&key, None, Lane::Database, |_| true).unwrap();
        flights.take(Lane::Database, 10, Time(1));
        flights.join(&key, None, Lane::Shared, |_| false).unwrap();
        assert_eq!(flights.take(Lane::Database, 10, Time(2)).1, [key]);
    }

    #[test]
    fn a_key_whose_callers_hung_up_is_not_loaded() {
        let mut flights = Flights::default();
        let key = Key::from(&b"k"[..]);
        let waiter = Waiter { reply: unbounded_channel().0, index: 0, allowance: None };
        flights.join(&key, Some(waiter), Lane::Database, |_| true).unwrap();
        assert!(flights.take(Lane::Database, 10, Time(1)).1.is_empty());
        assert!(!flights.has(&key));
    }
}
