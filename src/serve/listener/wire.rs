//! The socket as hyper sees it. It meters what hyper reads, works out from that what hyper's
//! buffers hold, and decides when gathered answers are sent.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::activity::{Activity, Phase, Unsent};
use super::frames::Frames;
use super::gauge::{Flag, Gauge};
use super::outbox::Outbox;
use crate::memory::SMALL_ANSWER;

/// A request's line and headers. hyper allows 64 KiB of it for the URL.
pub const MAX_HEAD_BYTES: usize = 128 << 10;
/// How much of its requests' bodies an HTTP/2 client may send before they are read.
pub const RECEIVE_WINDOW: usize = 256 << 10;
/// An HTTP/1.1 answer with a body this small needs no [`Unsent`] of its own.
pub const TINY_ANSWER: usize = GATHERED_AT_LEAST;

/// The most that is read before the connection settles up. hyper doubles its buffer whenever a read
/// fills it, which this stops at 16 KiB.
const READ_A_TURN: usize = (16 << 10) - 1;
/// The most that is gathered while more requests are at hand.
const GATHERED: usize = 64 << 10;
/// This much is gathered even when no more requests are at hand, or room is short. A copy of so
/// little costs less than a vectored write does.
const GATHERED_AT_LEAST: usize = 2 << 10;
/// One byte of a compressed head can stand for a whole header, which takes about this much.
const HEAD_EXPANSION: usize = 72;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
}

/// What the wire and the connection's task tell each other, since hyper owns the wire.
/// A turn is one poll of that task.
#[derive(Default)]
pub struct WireState {
    may_read: Gauge,
    /// What the read buffers have grown by.
    inbound: Gauge,
    outbound: Gauge,
    /// The bodies that may be waiting in HTTP/2's receive window.
    window: Gauge,
    /// hyper has used all that it was given, and there is no more for it in this turn.
    pub wants_input: Flag,
    is_read_due: Flag,
    is_flush_due: Flag,
}

impl WireState {
    #[inline]
    pub fn begin_turn(&self) {
        self.may_read.set(READ_A_TURN);
        self.wants_input.set(false);
        self.is_read_due.set(false);
    }

    /// Whether a read or a write was put off, which the socket won't wake the task for.
    #[inline]
    pub fn needs_turn(&self) -> bool {
        self.is_read_due.get() || self.is_flush_due.get()
    }

    /// What the buffers hold beyond what they start with.
    #[inline]
    pub fn bytes(&self, activity: &Activity) -> usize {
        let window = self.window.get();
        let window = if window > 0 && activity.open_requests() > 0 { window } else { 0 };
        self.inbound.get() + self.outbound.get() + window
    }
}

pub struct Wire<'a, T> {
    socket: &'a mut T,
    /// What was read before hyper was given the socket.
    unread: &'a [u8],
    activity: &'a Arc<Activity>,
    state: &'a WireState,
    /// This is `Some` on HTTP/2, where the h2 crate gathers writes itself and `outbox` is unused.
    frames: Option<Frames>,
    outbox: Outbox,
    /// hyper's last read gave it nothing, so it has no further request to answer.
    is_starved: bool,
    has_gathered_since_flush: bool,
    /// It is held while the socket takes no more, and keeps the connection in [`Phase::Sending`], so
    /// that the watchdog times the client. On HTTP/1.1 it also counts the one tiny answer that hyper
    /// may be holding.
    blocked: Option<Unsent>,
}

impl<'a, T: AsyncRead + AsyncWrite + Unpin> Wire<'a, T> {
    pub fn new(
        socket: &'a mut T,
        unread: &'a [u8],
        protocol: Protocol,
        activity: &'a Arc<Activity>,
        state: &'a WireState,
    ) -> Wire<'a, T> {
        activity.half_sent.set(0);
        Wire {
            socket,
            unread,
            activity,
            state,
            frames: (protocol == Protocol::Http2).then(Frames::new),
            outbox: Outbox::default(),
            is_starved: false,
            has_gathered_since_flush: false,
            blocked: None,
        }
    }

    /// What hyper has not been given of the bytes that were read before.
    pub fn unread(&self) -> &[u8] {
        self.unread
    }

    #[inline]
    fn must_hold_back(&self) -> bool {
        let is_in_debt = self.activity.is_in_debt.get();
        match self.frames {
            None => is_in_debt,
            // Unsent answers may need a window update, so a debt stops reading only without them.
            Some(_) => {
                self.blocked.is_some() || (is_in_debt && self.activity.phase() == Phase::Working)
            }
        }
    }

    #[inline]
    fn note_read(&mut self, bytes: &[u8]) {
        let is_between_requests = self.activity.open_requests() == 0;
        let Some(frames) = &mut self.frames else {
            if is_between_requests {
                self.activity.half_sent.add(bytes.len());
            }
            // The buffer grows by doubling, and never shrinks.
            self.state.inbound.raise_to(2 * bytes.len().max(self.activity.half_sent.get()));
            return;
        };
        if is_between_requests {
            frames.data = 0;
        }
        frames.follow(bytes);
        let head = frames.unfinished_head.saturating_mul(HEAD_EXPANSION).min(4 * MAX_HEAD_BYTES);
        self.activity.half_sent.set(frames.unfinished_head);
        self.state.inbound.set(head + 2 * frames.longest);
        self.state.window.set(2 * frames.data.min(RECEIVE_WINDOW));
    }

    #[inline]
    fn note_write(&mut self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        match result {
            Poll::Ready(Ok(taken)) => {
                self.activity.written.add(taken);
                if self.blocked.is_some() && self.outbox.is_empty() {
                    self.blocked = None;
                    self.state.is_read_due.set(true);
                }
            }
            Poll::Pending if self.blocked.is_none() => {
                let held_by_hyper = if self.frames.is_none() { TINY_ANSWER } else { 0 };
                self.blocked = Some(Unsent::new(self.activity.clone(), held_by_hyper, 0));
            }
            _ => {}
        }
        result
    }

    #[inline(always)]
    fn poll_send_gathered(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.outbox.is_empty() {
            let result = self.outbox.poll_send(self.socket, cx);
            ready!(self.note_write(result))?;
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn should_gather(&self, length: usize) -> bool {
        if self.blocked.is_some() {
            return false;
        }
        let total = self.outbox.len() + length;
        if total <= GATHERED_AT_LEAST {
            return true;
        }
        let is_pipelined = !self.is_starved || !self.outbox.is_empty();
        let fits = total <= self.outbox.capacity()
            || (total <= GATHERED && !self.activity.budget().is_short());
        is_pipelined && fits && length <= SMALL_ANSWER
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for Wire<'_, T> {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let wire = self.get_mut();
        let before = buffer.filled().len();
        let allowance = wire.state.may_read.get();
        wire.is_starved = true;
        if allowance == 0 {
            wire.state.is_read_due.set(true);
            return Poll::Pending;
        }
        if wire.must_hold_back() {
            wire.state.wants_input.set(true);
            return Poll::Pending;
        }
        let polled = if !wire.unread.is_empty() {
            Pin::new(&mut wire.unread).poll_read(cx, buffer)
        } else if buffer.remaining() <= allowance {
            Pin::new(&mut *wire.socket).poll_read(cx, buffer)
        } else {
            Pin::new(&mut (&mut *wire.socket).take(allowance as u64)).poll_read(cx, buffer)
        };
        wire.state.wants_input.set(polled.is_pending());
        ready!(polled)?;
        let bytes = &buffer.filled()[before..];
        wire.is_starved = bytes.is_empty();
        wire.state.may_read.set(allowance.saturating_sub(bytes.len()));
        wire.note_read(bytes);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Wire<'_, T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let wire = self.get_mut();
        if wire.frames.is_none() {
            let length = parts.iter().map(|part| part.len()).sum();
            let mut should_gather = wire.should_gather(length);
            if !should_gather {
                ready!(wire.poll_send_gathered(cx))?;
                should_gather = wire.should_gather(length);
            }
            if should_gather {
                wire.outbox.push(parts, length);
                wire.state.outbound.set(wire.outbox.capacity());
                wire.has_gathered_since_flush = true;
                return Poll::Ready(Ok(length));
            }
        }
        let result = Pin::new(&mut *wire.socket).poll_write_vectored(cx, parts);
        wire.note_write(result)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes after each answer, and again whenever it finds nothing to do. The first kind
    /// is put off while it has more requests at hand.
    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let wire = self.get_mut();
        let follows_answer = std::mem::take(&mut wire.has_gathered_since_flush);
        let is_put_off = follows_answer && !wire.is_starved;
        wire.state.is_flush_due.set(is_put_off);
        if is_put_off {
            return Poll::Ready(Ok(()));
        }
        wire.poll_send_gathered(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let wire = self.get_mut();
        ready!(wire.poll_send_gathered(cx))?;
        Pin::new(&mut *wire.socket).poll_shutdown(cx)
    }
}
