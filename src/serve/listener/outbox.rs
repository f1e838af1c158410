//! Gathers small writes, so that the answers to pipelined requests leave in one.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    sent: usize,
}

impl Outbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// `length` is that of all the parts.
    #[inline]
    pub fn push(&mut self, parts: &[IoSlice<'_>], length: usize) {
        let needed = self.bytes.len() + length;
        if needed > self.bytes.capacity() {
            // A power of two, so that a limit that is one also bounds the capacity.
            self.bytes.reserve_exact(needed.next_power_of_two() - self.bytes.len());
        }
        for part in parts {
            self.bytes.extend_from_slice(part);
        }
    }

    /// Writes once, and gives how much the socket took.
    #[inline]
    pub fn poll_send(
        &mut self,
        socket: &mut (impl AsyncWrite + Unpin),
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let taken = ready!(Pin::new(socket).poll_write(cx, &self.bytes[self.sent..]))?;
        if taken == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        self.sent += taken;
        if self.sent == self.bytes.len() {
            self.sent = 0;
            self.bytes.clear();
        }
        Poll::Ready(Ok(taken))
    }
}
