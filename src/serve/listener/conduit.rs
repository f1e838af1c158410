//! One connection's socket, for a protocol that parses and writes its own bytes.
//!
//! It keeps no buffer between requests, so an idle connection holds no room, and one that is answered
//! within a turn never asks for any. Whenever it has to wait, it pays for what it holds then.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::account::MemoryAccount;
use super::activity::{Activity, Unsent, Working};
use super::stream::ClientStream;
use crate::memory::Reservation;

/// The allocator's fastest blocks are no larger.
const FIRST_READ: usize = 8 << 10;
/// The most that is read before it is answered, unless one request is longer.
const READ_AT_ONCE: usize = 64 << 10;
/// While others wait for room, a connection must queue for this much before it reads.
const ADMISSION: usize = 4 << 10;
/// Some clients send a whole pipeline before they read any of its answers. If nothing were read while
/// an answer is stuck, each side would wait for the other.
const MOST_READ_AHEAD: usize = 4 << 20;
const LINGER: Duration = Duration::from_secs(1);

/// The client has gone, or the connection must close at once.
pub struct Closed;

#[derive(PartialEq, Eq)]
pub enum Received {
    Bytes,
    /// It is to close, and no request is under way.
    NoMore,
}

pub struct Conduit {
    socket: ClientStream,
    activity: Arc<Activity>,
    account: MemoryAccount,
    /// What came while an answer was stuck.
    read_ahead: Vec<u8>,
    has_input_ended: bool,
    /// How much of the output the socket has taken.
    sent: usize,
    /// The room of the large answers in the output.
    rooms: Vec<Reservation>,
}

impl Conduit {
    pub(super) async fn new(socket: ClientStream, activity: Arc<Activity>) -> Conduit {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        _ = activity.waker.set(waker);
        activity.may_stay_idle.set(true);
        let account = MemoryAccount::wait_for(0, activity.clone()).await;
        Conduit {
            socket,
            activity,
            account,
            read_ahead: Vec::new(),
            has_input_ended: false,
            sent: 0,
            rooms: Vec::new(),
        }
    }

    #[inline]
    pub fn count_request(&self) {
        self.activity.begun.add(1);
    }

    /// Appends to `input`, which holds the start of a request or nothing. The protocol keeps `kept`
    /// bytes besides, for requests that it has yet to answer.
    #[inline]
    pub fn poll_receive(
        &mut self,
        input: &mut Vec<u8>,
        kept: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Received, Closed>> {
        if !self.read_ahead.is_empty() {
            input.append(&mut std::mem::take(&mut self.read_ahead));
            return Poll::Ready(Ok(Received::Bytes));
        }
        let is_readable = self.socket.is_readable(cx);
        let is_crowded = is_readable && self.activity.budget().is_short();
        let admission = if is_crowded { ADMISSION } else { 0 };
        self.settle(input.capacity() + kept + admission, cx)?;
        let is_queued = is_readable && self.activity.is_in_debt.get();
        self.activity.is_queued.set(is_queued && input.is_empty());
        if is_readable && !is_queued {
            if self.poll_read(input, if is_crowded { ADMISSION } else { READ_AT_ONCE }, cx)? > 0 {
                self.activity.half_sent.set(0);
                return Poll::Ready(Ok(Received::Bytes));
            }
            self.settle(input.capacity() + kept, cx)?;
        }
        self.activity.half_sent.set(input.len() + kept);
        if self.activity.should_close.get() && input.is_empty() && !is_queued {
            return Poll::Ready(Ok(Received::NoMore));
        }
        Poll::Pending
    }

    /// Reads what has come, up to about `most` bytes, and gives how many that was.
    #[inline]
    fn poll_read(
        &mut self,
        input: &mut Vec<u8>,
        most: usize,
        cx: &mut Context<'_>,
    ) -> Result<usize, Closed> {
        let before = input.len();
        while input.len() == before
            || (input.len() == input.capacity() && input.len() - before < most)
        {
            if input.len() == input.capacity() {
                input.reserve(FIRST_READ.min(most));
            }
            match pin!(self.socket.read_buf(input)).poll(cx) {
                Poll::Ready(Ok(0) | Err(_)) if input.len() == before => return Err(Closed),
                Poll::Ready(Ok(1..)) => {}
                _ => break,
            }
        }
        if input.is_empty() {
            *input = Vec::new();
        }
        Ok(input.len() - before)
    }

    /// Whether it is to answer what it has read, and then close.
    pub fn should_close(&self) -> bool {
        self.activity.should_close.get()
    }

    /// Holds a large answer's room until the output has been sent.
    #[inline]
    pub fn cover(&mut self, room: Option<Reservation>) {
        self.rooms.extend(room);
    }

    /// Sends and frees `output`, if the socket takes all of it at once.
    #[inline]
    pub fn poll_send(
        &mut self,
        output: &mut Vec<u8>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Closed>> {
        while self.sent < output.len() {
            let written = ready!(Pin::new(&mut self.socket).poll_write(cx, &output[self.sent..]));
            let taken = written.ok().filter(|taken| *taken > 0).ok_or(Closed)?;
            self.sent += taken;
            self.activity.written.add(taken);
        }
        (*output, self.sent) = (Vec::new(), 0);
        self.rooms.clear();
        Poll::Ready(Ok(()))
    }

    /// The same, for as long as the watchdog lets the client take. The protocol holds `held` bytes
    /// besides. If this is dropped, more may be appended, and the next call goes on where it was.
    pub async fn send(&mut self, output: &mut Vec<u8>, held: usize) -> Result<(), Closed> {
        output.shrink_to_fit();
        let covered: usize = self.rooms.iter().map(Reservation::bytes).sum();
        let held = held + output.len().saturating_sub(covered);
        let mut unsent = Unsent::new(self.activity.clone(), covered, 0);
        poll_fn(|cx| {
            let written = self.activity.written.get();
            if let Poll::Ready(result) = self.poll_send(output, cx) {
                return Poll::Ready(result);
            }
            unsent.advance(self.activity.written.get().wrapping_sub(written));
            loop {
                self.settle(held, cx)?;
                if !self.read_more_ahead(cx) {
                    return Poll::Pending;
                }
            }
        })
        .await
    }

    fn read_more_ahead(&mut self, cx: &mut Context<'_>) -> bool {
        let has_room =
            self.read_ahead.len() < MOST_READ_AHEAD && !self.activity.budget().is_short();
        if !has_room || self.has_input_ended {
            return false;
        }
        let mut ahead = std::mem::take(&mut self.read_ahead);
        let read = self.poll_read(&mut ahead, FIRST_READ, cx);
        self.read_ahead = ahead;
        // A client that has shut its own side may still be reading.
        self.has_input_ended = read.is_err();
        read.is_ok_and(|bytes| bytes > 0)
    }

    /// Marks the connection as waiting for an answer, for as long as the result lives.
    pub fn begin_work(&self) -> Working {
        Working::new(self.activity.clone(), 0)
    }

    /// Pays for `held` bytes. It must be called on each turn of a wait.
    #[inline]
    pub fn settle(&mut self, held: usize, cx: &mut Context<'_>) -> Result<(), Closed> {
        self.account.settle(held + self.read_ahead.capacity(), cx).map_err(|_| Closed)
    }

    /// To close with input unread would reset the connection, and the client could lose its last answer.
    pub async fn close(self) {
        let Conduit { mut socket, account, .. } = self;
        drop(account);
        _ = socket.shutdown().await;
        let discard = async {
            let mut discarded = vec![0; 1024];
            while socket.read(&mut discarded).await.is_ok_and(|bytes| bytes > 0) {}
        };
        _ = tokio::time::timeout(LINGER, discard).await;
    }
}
