//! Single-flight: one table's keys that are waiting for a load, and who waits for each.
//!
//! A key has at most one load whose result counts, so the results of a key arrive in the order in
//! which they were read, and reads can't go backwards. A reader that can't use the running load
//! restarts the flight, taking its waiters along. That is allowed once; after it, latecomers queue
//! for the next load, so that constant change starves nobody.

use std::collections::VecDeque;

use bytes::Bytes;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use smallvec::SmallVec;
use tokio::sync::mpsc::UnboundedSender;

use crate::db::Unreadable;
use crate::guard::Refusal;
use crate::model::clock::Time;
use crate::model::key::{BadKey, Key};

/// The most keys that may wait in one lane of one table.
const MAX_QUEUED: usize = 100_000;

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

/// Why a key has no answer.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the database denies the sidecar's user this table")]
    Denied,
    #[error("the query failed")]
    Query,
    #[error("the database did not answer in time")]
    Timeout,
    #[error("too many keys are waiting for the database")]
    Overloaded,
    #[error("a replica can't give a strict read")]
    Replica,
    #[error("the table can't be described just now; /admin/status says why")]
    Undescribed,
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    BadKey(BadKey),
    #[error("a row may come to {mebibytes} MiB at most, which is a ninth of max_in_flight")]
    RowTooLarge { mebibytes: usize },
    #[error("too many large answers or waiting requests are under way")]
    NoRoom,
}

/// Where a queued key goes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// To the database, on a small share of the budget.
    Doubtful,
    Shared,
    Database,
}

impl Lane {
    pub const ALL: [Lane; 3] = [Lane::Doubtful, Lane::Shared, Lane::Database];
}

pub struct Waiter {
    pub reply: UnboundedSender<(usize, Loaded)>,
    /// Which of the request's keys this is.
    pub index: usize,
}

/// Empty for a refresh.
pub type Waiters = SmallVec<[Waiter; 1]>;

/// Keys that left a lane together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    id: u64,
    lane: Lane,
    pub began: Time,
}

struct Flight {
    waiters: Waiters,
    state: State,
    may_restart: bool,
}

impl Flight {
    /// Whether all its callers have hung up. A refresh never had any.
    fn is_abandoned(&self) -> bool {
        !self.waiters.is_empty() && self.waiters.iter().all(|waiter| waiter.reply.is_closed())
    }

    fn is_running_in(&self, load: Load) -> bool {
        matches!(self.state, State::Running { load: running, .. } if running == load)
    }
}

enum State {
    Queued(Lane),
    Running { load: Load, next: Option<(Lane, Waiters)> },
}

#[derive(Default)]
pub struct Queue {
    /// May hold keys that have since moved to another lane.
    keys: VecDeque<Key>,
    pub has_worker: bool,
    pub running: usize,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }
}

#[derive(Default)]
pub struct Flights {
    by_key: HashMap<Key, Flight>,
    queues: [Queue; Lane::ALL.len()],
    loads: u64,
}

impl Flights {
    pub fn queue(&mut self, lane: Lane) -> &mut Queue {
        &mut self.queues[lane as usize]
    }

    pub fn has(&self, key: &Key) -> bool {
        !self.by_key.is_empty() && self.by_key.contains_key(key)
    }

    /// `usable` says whether a load that began at that time would do; one from the shared tier does
    /// only for those who ask for that lane. Gives whether the key
    /// already had a load coming.
    pub fn join(
        &mut self,
        key: &Key,
        waiter: Option<Waiter>,
        lane: Lane,
        usable: impl FnOnce(Time) -> bool,
    ) -> Result<bool, Failure> {
        let queue = &mut self.queues[lane as usize].keys;
        let flight = match self.by_key.entry(key.clone()) {
            Entry::Occupied(flight) => flight.into_mut(),
            Entry::Vacant(_) if queue.len() >= MAX_QUEUED => return Err(Failure::Overloaded),
            Entry::Vacant(place) => {
                place.insert(Flight {
                    waiters: waiter.into_iter().collect(),
                    state: State::Queued(lane),
                    may_restart: true,
                });
                queue.push_back(key.clone());
                return Ok(false);
            }
        };
        let collapsed = match &mut flight.state {
            State::Queued(queued) if *queued >= lane => true,
            State::Queued(queued) => {
                *queued = lane;
                queue.push_back(key.clone());
                true
            }
            State::Running { load, .. }
                if usable(load.began) && (load.lane != Lane::Shared || lane == Lane::Shared) =>
            {
                true
            }
            State::Running { load, .. } if flight.may_restart => {
                // Those who wait already may need the database itself.
                let lane = if lane == Lane::Shared { lane.max(load.lane) } else { lane };
                let queue = &mut self.queues[lane as usize].keys;
                (flight.state, flight.may_restart) = (State::Queued(lane), false);
                queue.push_back(key.clone());
                false
            }
            State::Running { next, .. } => {
                let collapsed = next.is_some();
                let (next_lane, waiters) = next.get_or_insert((lane, Waiters::new()));
                *next_lane = lane.max(*next_lane);
                waiters.extend(waiter);
                return Ok(collapsed);
            }
        };
        flight.waiters.extend(waiter);
        Ok(collapsed)
    }

    /// Starts a load of up to `limit` keys, passing over those whose callers have all hung up.
    pub fn take(&mut self, lane: Lane, limit: usize, now: Time) -> (Load, Vec<Key>) {
        self.loads += 1;
        let load = Load { id: self.loads, lane, began: now };
        let queue = &mut self.queues[lane as usize].keys;
        let mut keys = Vec::with_capacity(limit.min(queue.len()));
        while keys.len() < limit
            && let Some(key) = queue.pop_front()
        {
            let Some(flight) = self.by_key.get_mut(&key) else { continue };
            if !matches!(flight.state, State::Queued(queued) if queued == lane) {
                continue;
            }
            if flight.is_abandoned() {
                self.by_key.remove(&key);
                continue;
            }
            flight.state = State::Running { load, next: None };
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
        match self.by_key.get(key).filter(|flight| flight.is_running_in(load)) {
            Some(flight) if flight.is_abandoned() => {
                self.finish(key, load);
                false
            }
            flight => flight.is_some(),
        }
    }

    /// Ends the key's part in `load`. `None` if the flight was restarted, and the result is void.
    pub fn finish(&mut self, key: &Key, load: Load) -> Option<Waiters> {
        let next = self.leave(key, load)?;
        let finished = self.by_key.remove(key)?.waiters;
        if let Some((lane, waiters)) = next {
            self.by_key.insert(
                key.clone(),
                Flight { waiters, state: State::Queued(lane), may_restart: false },
            );
            self.queue(lane).keys.push_back(key.clone());
        }
        Some(finished)
    }

    /// Sends a key that `load` has no answer for on to `lane`.
    pub fn pass_on(&mut self, key: Key, load: Load, lane: Lane) {
        let Some(next) = self.leave(&key, load) else { return };
        let Some(flight) = self.by_key.get_mut(&key) else { return };
        let (next_lane, waiters) = next.unwrap_or((lane, Waiters::new()));
        let lane = lane.max(next_lane);
        flight.waiters.extend(waiters);
        flight.state = State::Queued(lane);
        self.queue(lane).keys.push_back(key);
    }

    /// If the key is running in `load`, whoever waits for the load after it.
    fn leave(&mut self, key: &Key, load: Load) -> Option<Option<(Lane, Waiters)>> {
        match &mut self.by_key.get_mut(key)?.state {
            State::Running { load: running, next } if *running == load => Some(next.take()),
            _ => None,
        }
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
            let waiter = Waiter { reply: reply.clone(), index };
            flights.join(&key, Some(waiter), Lane::Database, |_| usable).unwrap()
        };
        assert!(!join(&mut flights, 0, true));
        let (first, _) = flights.take(Lane::Database, 10, Time(1));
        assert!(join(&mut flights, 1, true));
        assert!(!join(&mut flights, 2, false));
        let (second, _) = flights.take(Lane::Database, 10, Time(2));
        assert!(!join(&mut flights, 3, false));
        assert!(flights.take(Lane::Database, 10, Time(3)).1.is_empty());

        assert_eq!(indexes(flights.finish(&key, first)), None);
        assert_eq!(indexes(flights.finish(&key, second)), Some(vec![0, 1, 2]));
        let (third, _) = flights.take(Lane::Database, 10, Time(4));
        assert_eq!(indexes(flights.finish(&key, third)), Some(vec![3]));
        assert!(!flights.has(&key));
    }

    #[test]
    fn whoever_needs_the_database_is_never_left_to_the_shared_tier() {
        let (mut flights, key) = (Flights::default(), Key::from(&b"k"[..]));
        flights.join(&key, None, Lane::Shared, |_| true).unwrap();
        let (shared, _) = flights.take(Lane::Shared, 10, Time(1));
        assert_eq!(flights.join(&key, None, Lane::Database, |_| true), Ok(false));
        assert!(flights.finish(&key, shared).is_none());

        let mut flights = Flights::default();
        flights.join(&key, None, Lane::Database, |_| true).unwrap();
        flights.take(Lane::Database, 10, Time(1));
        flights.join(&key, None, Lane::Shared, |_| false).unwrap();
        assert_eq!(flights.take(Lane::Database, 10, Time(2)).1, [key]);
    }

    #[test]
    fn a_key_whose_callers_hung_up_is_not_loaded() {
        let (mut flights, key) = (Flights::default(), Key::from(&b"k"[..]));
        let waiter = Waiter { reply: unbounded_channel().0, index: 0 };
        flights.join(&key, Some(waiter), Lane::Database, |_| true).unwrap();
        assert!(flights.take(Lane::Database, 10, Time(1)).1.is_empty());
        assert!(!flights.has(&key));
    }
}
