//! Closes connections that are slow or idle, with no timer for each request.
//!
//! A connection only notes what its socket last did. One task looks them all over each second.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::AbortHandle;

/// For a request to arrive, over and above the time that its answer may take.
const SLOW_REQUEST: Duration = Duration::from_secs(12);
/// For a client to take any more of its answer.
const SLOW_READER: Duration = Duration::from_secs(30);
/// Longer than clients' pools keep a connection, so that they are the ones to close it.
const IDLE: Duration = Duration::from_secs(620);

const QUIET: u32 = 0;
const UNANSWERED: u32 = 1;
const BLOCKED: u32 = 2;
const PHASE: u32 = 3;

#[derive(Default)]
pub struct Activity {
    /// A count of writes, and the phase in the two lowest bits. Only the connection stores to it.
    state: AtomicU32,
    pub closing: AtomicBool,
    pub waker: AtomicWaker,
}

pub struct Watched<T> {
    io: T,
    activity: Arc<Activity>,
    state: u32,
    is_http2: bool,
}

impl<T> Watched<T> {
    pub fn new(io: T, activity: Arc<Activity>) -> Watched<T> {
        Watched { io, activity, state: QUIET, is_http2: false }
    }

    fn enter(&mut self, state: u32) {
        self.state = state;
        self.activity.state.store(state, Relaxed);
    }

    fn wrote(&mut self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.enter(if result.is_ready() {
            (self.state | PHASE).wrapping_add(1)
        } else {
            self.state & !PHASE | BLOCKED
        });
        result
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Watched<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.io).poll_read(cx, buffer))?;
        // HTTP/2 has frames that get no reply, so only its first bytes start the clock.
        if self.state & PHASE == QUIET && !self.is_http2 {
            self.is_http2 = self.state == QUIET && buffer.filled().starts_with(b"PRI ");
            let state = self.state | UNANSWERED;
            self.enter(state);
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Watched<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.io).poll_write(cx, bytes);
        self.wrote(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.io).poll_write_vectored(cx, parts);
        self.wrote(result)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

/// The watchdog's record of one connection.
pub struct Watch {
    activity: Arc<Activity>,
    task: AbortHandle,
    seen: (u32, Instant),
}

impl Watch {
    pub fn new(activity: Arc<Activity>, task: AbortHandle) -> Watch {
        Watch { activity, task, seen: (QUIET, Instant::now()) }
    }

    /// `working` is the longest that an answer may take. `crowded` shortens the time for an idle one.
    pub fn inspect(&mut self, now: Instant, working: Duration, crowded: bool) {
        let state = self.activity.state.load(Relaxed);
        if state != self.seen.0 {
            self.seen = (state, now);
        }
        let limit = match state & PHASE {
            UNANSWERED => SLOW_REQUEST + working,
            BLOCKED => SLOW_READER,
            _ if crowded => SLOW_REQUEST + working,
            _ => IDLE,
        };
        if now > self.seen.1 + limit {
            self.task.abort();
        }
    }

    /// Lets it finish the requests that it has begun, and no more.
    pub fn close(&self) {
        self.activity.closing.store(true, Relaxed);
        self.activity.waker.wake();
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// Whether a connection that has read a request, and perhaps answered it, outlives `wait`.
    async fn survives(answered: bool, wait: Duration) -> bool {
        let (mut client, server) = tokio::io::duplex(64);
        let activity = Arc::<Activity>::default();
        let mut server = Watched::new(server, activity.clone());
        client.write_all(b"G").await.unwrap();
        server.read_u8().await.unwrap();
        if answered {
            server.write_all(b"H").await.unwrap();
        }
        let task = tokio::spawn(async {});
        let (mut watch, now) = (Watch::new(activity, task.abort_handle()), Instant::now());
        watch.inspect(now, Duration::ZERO, false);
        watch.inspect(now + wait, Duration::ZERO, false);
        task.await.is_ok()
    }

    #[tokio::test]
    async fn half_a_request_is_cut_off_long_before_an_idle_connection() {
        assert!(survives(false, SLOW_REQUEST).await);
        assert!(!survives(false, 2 * SLOW_REQUEST).await);
        assert!(survives(true, IDLE).await);
        assert!(!survives(true, 2 * IDLE).await);
    }
}
