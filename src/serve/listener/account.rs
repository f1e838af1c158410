//! Makes each connection pay for what it holds, out of the connections' share.
//!
//! A connection waits for the least that it needs before it reads a request. What more it needs is
//! known only afterwards, and is mostly gone again by the time that the connection next waits. So
//! it settles up then. If there is no room it is in debt, which holds back its further requests.
//! The debts of a listener have a limit, and a connection that would pass it is closed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::activity::Activity;
use crate::memory::Reservation;

/// Debts may come to this fraction of the share.
const OVERDRAFT_DIVISOR: usize = 8;
/// A connection is never closed for a debt this small, since it is others that have used up the
/// overdraft.
const PETTY_DEBT: usize = 4 << 10;

/// The connection holds more than the listener can lend it.
pub struct Overdrawn;

/// What one connection has reserved of the share, and what it owes beyond that.
pub struct MemoryAccount {
    activity: Arc<Activity>,
    reservation: Reservation,
    least: usize,
    debt: usize,
    /// Its place in the queue, while it is in debt.
    waiting: Option<BoxFuture<'static, Reservation>>,
}

impl MemoryAccount {
    /// Waits until `least` bytes are reserved. The account never shrinks below that.
    pub async fn wait_for(least: usize, activity: Arc<Activity>) -> MemoryAccount {
        activity.is_queued.set(true);
        let reservation = activity.budget().share().reserve(least).await;
        activity.is_queued.set(false);
        activity.room.set(reservation.bytes());
        MemoryAccount { activity, reservation, least, debt: 0, waiting: None }
    }

    /// Takes or gives back room to match `held`. In debt, the task is woken when room comes.
    #[inline]
    pub fn settle(&mut self, held: usize, cx: &mut Context<'_>) -> Result<(), Overdrawn> {
        let needed = held.max(self.least).next_multiple_of(1024);
        if needed == self.reservation.bytes() && self.debt == 0 {
            return Ok(());
        }
        self.resize(needed, cx);
        self.activity.room.set(self.reservation.bytes());
        self.owe(needed.saturating_sub(self.reservation.bytes()), cx)
    }

    fn resize(&mut self, needed: usize, cx: &mut Context<'_>) {
        while needed > self.reservation.bytes() {
            let missing = needed - self.reservation.bytes();
            let waiting = self.waiting.get_or_insert_with(|| {
                let in_flight = self.activity.budget().in_flight.clone();
                async move { in_flight.connections.reserve(missing).await }.boxed()
            });
            let Poll::Ready(more) = waiting.poll_unpin(cx) else { return };
            self.waiting = None;
            self.reservation.merge(more);
        }
        self.waiting = None;
        self.reservation.shrink_to(needed);
    }

    fn owe(&mut self, debt: usize, cx: &mut Context<'_>) -> Result<(), Overdrawn> {
        let before = std::mem::replace(&mut self.debt, debt);
        let budget = self.activity.budget();
        self.activity.is_in_debt.set(debt > 0);
        if debt <= before {
            budget.debts.fetch_sub(before - debt, Relaxed);
            if debt == 0 && before > 0 {
                // It may have put off a read, which nothing else would wake it for.
                cx.waker().wake_by_ref();
            }
            return Ok(());
        }
        let others = budget.debts.fetch_add(debt - before, Relaxed) - before;
        let overdraft = budget.share().size() / OVERDRAFT_DIVISOR;
        if debt > PETTY_DEBT && others + debt > overdraft { Err(Overdrawn) } else { Ok(()) }
    }
}

impl Drop for MemoryAccount {
    fn drop(&mut self) {
        self.activity.budget().debts.fetch_sub(self.debt, Relaxed);
        self.activity.is_in_debt.set(false);
        self.activity.room.set(0);
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;
    use crate::serve::listener::budget::Budget;

    #[tokio::test]
    async fn a_debt_is_paid_when_room_comes_and_has_a_limit() {
        let budget = Budget::set_apart();
        let cx = &mut Context::from_waker(Waker::noop());
        let debtor = Activity::new(budget.clone());
        let mut account = MemoryAccount::wait_for(1 << 20, debtor.clone()).await;
        let other = MemoryAccount::wait_for(1 << 20, Activity::new(budget.clone())).await;

        assert!(account.settle(1100 << 10, cx).is_ok());
        assert!(debtor.is_in_debt.get() && budget.is_short());
        drop(other);
        assert!(account.settle(1100 << 10, cx).is_ok());
        assert!(!debtor.is_in_debt.get() && !budget.is_short());
        assert_eq!(budget.share().used(), 1100 << 10);

        assert!(account.settle(3 << 20, cx).is_err());
        drop(account);
        assert_eq!((budget.share().used(), budget.debts.load(Relaxed)), (0, 0));
    }
}
