//! An answer's part of the budget of bytes in flight.

use crate::memory::{Reservation, SMALL_ANSWER, Share};

/// The bytes that an answer will take, and its reservation once it is too large to go without.
#[derive(Default)]
pub struct Room {
    pub(super) bytes: usize,
    reservation: Option<Reservation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shortage {
    ForNow,
    PastTheLimit,
}

impl From<Reservation> for Room {
    fn from(reservation: Reservation) -> Room {
        Room { bytes: 0, reservation: Some(reservation) }
    }
}

impl Room {
    /// The bytes are counted even if there is no room for them.
    #[inline]
    pub(super) fn take(&mut self, bytes: usize, share: &Share) -> Result<(), Shortage> {
        self.bytes += bytes;
        if self.is_enough() { Ok(()) } else { self.grow(share) }
    }

    #[inline]
    pub(super) fn is_enough(&self) -> bool {
        self.bytes <= SMALL_ANSWER
            || self.reservation.as_ref().is_some_and(|room| self.bytes <= room.bytes())
    }

    #[inline(never)]
    fn grow(&mut self, share: &Share) -> Result<(), Shortage> {
        if self.bytes > share.size() {
            return Err(Shortage::PastTheLimit);
        }
        // A little ahead, so that not each row has to ask.
        let wanted = (self.bytes + SMALL_ANSWER).min(share.size());
        let has_grown = match &mut self.reservation {
            Some(reservation) => reservation.try_grow_to(wanted),
            None => {
                self.reservation = share.try_reserve(wanted);
                self.reservation.is_some()
            }
        };
        if has_grown { Ok(()) } else { Err(Shortage::ForNow) }
    }

    pub fn into_reservation(self) -> Option<Reservation> {
        self.reservation
    }
}
