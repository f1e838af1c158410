//! The budget for memory outside the store: all that is on its way in or out.
//!
//! It is split into shares, because a request holds some of one while it waits for the next: its
//! connection, then its body, then its keys, then its answer, then the load that brings its rows. Nothing waits for
//! an earlier share while it holds a later one, so the waits can't form a circle.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::stats::Counted;

/// An answer up to this long takes nothing from [`InFlight::answers`], so that small hits go on
/// while that share is spent. Its connection accounts for it.
pub const SMALL_ANSWER: usize = 32 << 10;

/// Shares are counted in these, so that any size fits a semaphore's 32 bits.
const UNIT: usize = 1024;

pub struct InFlight {
    /// The buffers of clients' connections, with the small answers that wait in them.
    pub connections: Share,
    /// Requests' large bodies.
    pub bodies: Share,
    /// Small bodies, and the keys of requests that wait.
    pub requests: Share,
    /// Large answers, from when their rows are gathered until the client has taken them.
    pub answers: Share,
    /// Results on their way from the database or the shared tier.
    pub loads: Share,
}

impl InFlight {
    pub fn new(bytes: usize) -> InFlight {
        let eighteenths = |count: usize| Share::new(bytes / 18 * count);
        InFlight {
            connections: eighteenths(4),
            bodies: eighteenths(1),
            requests: eighteenths(1),
            answers: eighteenths(8),
            loads: eighteenths(4),
        }
    }

    pub fn used(&self) -> usize {
        [&self.connections, &self.bodies, &self.requests, &self.answers, &self.loads]
            .map(Share::used)
            .iter()
            .sum()
    }
}

/// Bytes that are handed out first come, first served.
pub struct Share {
    free: Arc<Semaphore>,
    units: u32,
    waiters: AtomicU64,
}

impl Share {
    fn new(bytes: usize) -> Share {
        let units = u32::try_from(bytes / UNIT).unwrap_or(u32::MAX);
        Share { free: Arc::new(Semaphore::new(units as usize)), units, waiters: AtomicU64::new(0) }
    }

    pub fn size(&self) -> usize {
        self.units as usize * UNIT
    }

    pub fn used(&self) -> usize {
        self.size() - self.free.available_permits() * UNIT
    }

    /// Whether anyone is waiting for room.
    pub fn is_wanted(&self) -> bool {
        self.waiters.load(Relaxed) > 0
    }

    /// `None` if there is no room now.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        self.free.clone().try_acquire_many_owned(units(bytes)).ok().map(Reservation)
    }

    /// Waits for room. Asked for more than its size, it gives all of itself. Callers bound the wait.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let bytes = bytes.min(self.size());
        if let Some(reservation) = self.try_reserve(bytes) {
            return reservation;
        }
        let _waiting = Counted::by(&self.waiters);
        let permit = self.free.clone().acquire_many_owned(units(bytes)).await;
        Reservation(permit.expect("a share is never closed"))
    }
}

fn units(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(UNIT)).unwrap_or(u32::MAX)
}

/// Room in a share, which is given back when this is dropped.
#[derive(Debug)]
pub struct Reservation(OwnedSemaphorePermit);

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.0.num_permits() * UNIT
    }

    /// False if there is no room now. It never waits: two holders could be waiting for each other.
    pub fn try_grow_to(&mut self, bytes: usize) -> bool {
        if bytes <= self.bytes() {
            return true;
        }
        let more = self.0.semaphore().clone().try_acquire_many_owned(units(bytes - self.bytes()));
        more.map(|more| self.0.merge(more)).is_ok()
    }

    /// Both must be of one share.
    pub fn merge(&mut self, other: Reservation) {
        self.0.merge(other.0);
    }

    /// Takes this many bytes out into a reservation of their own, or all if there are fewer.
    pub fn split(&mut self, bytes: usize) -> Reservation {
        let units = self.0.num_permits().min(units(bytes) as usize);
        Reservation(self.0.split(units).expect("no more than it holds"))
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let spare = self.0.num_permits().saturating_sub(units(bytes) as usize);
        drop(self.0.split(spare));
    }

    /// Keeps the room that `buffer` takes until the last part of it is dropped.
    pub fn cover(mut self, mut buffer: Vec<u8>) -> Bytes {
        struct Covered {
            buffer: Vec<u8>,
            _room: Reservation,
        }
        impl AsRef<[u8]> for Covered {
            fn as_ref(&self) -> &[u8] {
                &self.buffer
            }
        }
        buffer.shrink_to(self.bytes());
        self.shrink_to(buffer.capacity());
        Bytes::from_owner(Covered { buffer, _room: self })
    }
}

/// As [`Reservation::cover`], for a buffer that may be small enough to need no room.
#[inline]
pub fn cover(buffer: Vec<u8>, room: Option<Reservation>) -> Bytes {
    match room {
        Some(room) => room.cover(buffer),
        // This costs less than `Bytes::from` does for a buffer that isn't full.
        None => Bytes::from_owner(buffer),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn room_comes_back_with_the_last_part_of_what_it_covers() {
        let share = Share::new(100 * UNIT);
        let mut room = share.try_reserve(10 * UNIT).unwrap();
        assert!(room.try_grow_to(100 * UNIT) && !room.try_grow_to(101 * UNIT));
        let part = room.cover(vec![0; 40 * UNIT]).slice(..1);
        assert_eq!(share.used(), 40 * UNIT);
        drop(part);
        assert_eq!(share.used(), 0);
    }

    #[test]
    fn a_waiter_is_not_overtaken_by_smaller_requests() {
        let share = Share::new(100 * UNIT);
        let held = share.try_reserve(60 * UNIT).unwrap();
        let mut waiter = Box::pin(share.reserve(usize::MAX));
        assert!((&mut waiter).now_or_never().is_none() && share.is_wanted());
        assert!(share.try_reserve(UNIT).is_none());
        drop(held);
        assert_eq!(waiter.now_or_never().unwrap().bytes(), share.size());
    }
}
