//! Serves one connection, with hyper.
//!
//! hyper's buffers for every idle connection would be past the whole budget. So a connection starts
//! at rest, with only its socket, and an HTTP/1.1 one goes back to rest between requests when room
//! is short. HTTP/2 has state that can't be put down, so the watchdog closes an idle one instead.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, ReadBuf};

use super::account::{MemoryAccount, Overdrawn};
use super::activity::{Activity, Phase};
use super::exchange::{Exchanges, Handler};
use super::frames::PREFACE;
use super::gauge::Gauge;
use super::stream::ClientStream;
use super::streams::Streams;
use super::wire::{MAX_HEAD_BYTES, Protocol, RECEIVE_WINDOW, Wire, WireState};

/// hyper's state and first buffers.
const HTTP1_BYTES: usize = 16 << 10;
const HTTP2_BYTES: usize = 24 << 10;
/// Taken with those, so that an ordinary request need not ask for more.
const SPARE_BYTES: usize = 4 << 10;
/// The h2 crate's tables keep a place for each stream of the most that were ever open at once.
const STREAM_PLACE_BYTES: usize = 640;
/// A connection at rest may keep this much of a request's head.
const KEPT_AT_REST: usize = 256;
const MAX_STREAMS: u32 = 1024;
/// Less than the connection's window, so that one body that isn't being read doesn't stop the rest.
const STREAM_WINDOW: u32 = 64 << 10;

/// What becomes of a connection once hyper lets go of it.
enum Next {
    /// It goes to rest, and keeps these bytes, which have arrived of its next request.
    Rest(Vec<u8>),
    Close,
}

/// Why hyper's HTTP/1.1 is no longer polled.
enum Http1Exit {
    ToRest,
    ToClose,
}

/// What a read at rest came to.
#[derive(PartialEq, Eq)]
enum Received {
    Bytes,
    /// The client has gone, or the connection is to close and has no request under way.
    End,
}

pub async fn serve(mut socket: ClientStream, handler: impl Handler, activity: Arc<Activity>) {
    // A task's waker never changes, so this is done once, not for each request.
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    _ = activity.waker.set(waker);
    let mut unread = Vec::new();
    loop {
        let Some(protocol) = rest(&mut socket, &mut unread, &activity).await else { return };
        // hyper's state is boxed, so that the task of a connection at rest is small.
        let next = match protocol {
            Protocol::Http1 => {
                let account =
                    MemoryAccount::wait_for(HTTP1_BYTES + SPARE_BYTES, activity.clone()).await;
                Box::pin(serve_http1(&mut socket, unread, &handler, &activity, account)).await
            }
            Protocol::Http2 => {
                let account =
                    MemoryAccount::wait_for(HTTP2_BYTES + SPARE_BYTES, activity.clone()).await;
                Box::pin(serve_http2(&mut socket, &unread, &handler, &activity, account)).await;
                Next::Close
            }
        };
        match next {
            Next::Rest(kept) => unread = kept,
            Next::Close => return,
        }
    }
}

/// Waits at rest until more of a request arrives, and enough of it to tell its protocol. It gives
/// `None` if the connection ends first.
async fn rest(
    socket: &mut ClientStream,
    unread: &mut Vec<u8>,
    activity: &Activity,
) -> Option<Protocol> {
    loop {
        activity.half_sent.set(unread.len());
        let received = poll_fn(|cx| poll_more(socket, unread, activity, cx)).await;
        if received == Received::End {
            return None;
        }
        if activity.begun.get() > 0 {
            return Some(Protocol::Http1);
        } else if unread.starts_with(PREFACE) {
            return Some(Protocol::Http2);
        } else if !PREFACE.starts_with(unread) {
            return Some(Protocol::Http1);
        }
    }
}

fn poll_more(
    socket: &mut ClientStream,
    unread: &mut Vec<u8>,
    activity: &Activity,
    cx: &mut Context<'_>,
) -> Poll<Received> {
    let mut bytes = [0; KEPT_AT_REST];
    let mut buffer = ReadBuf::new(&mut bytes);
    let polled = Pin::new(socket).poll_read(cx, &mut buffer);
    if polled.is_pending() && unread.is_empty() && activity.should_close.get() {
        return Poll::Ready(Received::End);
    }
    if ready!(polled).is_err() || buffer.filled().is_empty() {
        return Poll::Ready(Received::End);
    }
    unread.extend_from_slice(buffer.filled());
    Poll::Ready(Received::Bytes)
}

async fn serve_http1(
    socket: &mut ClientStream,
    mut unread: Vec<u8>,
    handler: &impl Handler,
    activity: &Arc<Activity>,
    mut account: MemoryAccount,
) -> Next {
    loop {
        match converse(socket, &unread, handler, activity, &mut account).await {
            // hyper may have read much of the next head along with earlier requests, which shows
            // only when it gives its buffer back. That is too much to keep at rest, so hyper starts
            // again.
            Next::Rest(kept) if kept.len() > KEPT_AT_REST => unread = kept,
            next => return next,
        }
    }
}

/// Runs hyper's HTTP/1.1 until the connection ends or should rest.
async fn converse(
    socket: &mut ClientStream,
    unread: &[u8],
    handler: &impl Handler,
    activity: &Arc<Activity>,
    account: &mut MemoryAccount,
) -> Next {
    let protocol = Protocol::Http1;
    let state = WireState::default();
    let wire = Wire::new(socket, unread, protocol, activity, &state);
    let service = Exchanges { handler, activity, protocol, most_streams: &Gauge::default() };
    // With vectored writes hyper copies no body, and answers a request only once the wire has
    // taken the answer before. Its own `pipeline_flush` would buffer without a limit.
    let mut connection = http1::Builder::new()
        .writev(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .header_read_timeout(None)
        .serve_connection(TokioIo::new(wire), service);
    let mut is_closing = false;
    activity.should_rest.set(false);
    let exit = poll_fn(|cx| {
        let was_between_requests = activity.open_requests() == 0;
        let begun = activity.begun.get();
        state.begin_turn();
        if connection.poll_unpin(cx).is_ready() {
            return Poll::Ready(Http1Exit::ToClose);
        }
        // This comes after the poll, since hyper drops a request that it has not begun to read.
        if activity.should_close.get() && !is_closing {
            is_closing = true;
            Pin::new(&mut connection).graceful_shutdown();
            cx.waker().wake_by_ref();
        }
        let should_rest = activity.should_rest.get() || activity.budget().is_short();
        if should_rest && !is_closing && is_quiet(activity, &state) {
            // hyper deals with a body that the handler left unread only in the poll after the
            // answer. To rest before that would be to take the body for the next request.
            if was_between_requests && begun == activity.begun.get() {
                return Poll::Ready(Http1Exit::ToRest);
            }
            cx.waker().wake_by_ref();
        }
        let held = HTTP1_BYTES + unread.len() + state.bytes(activity) + activity.request_bytes();
        end_turn(account, held, &state, cx).map(|Overdrawn| Http1Exit::ToClose)
    })
    .await;
    match exit {
        Http1Exit::ToClose => Next::Close,
        Http1Exit::ToRest => {
            let parts = connection.into_parts();
            Next::Rest([&parts.read_buf, parts.io.inner().unread()].concat())
        }
    }
}

/// Whether every answer has left, and hyper waits for a head of which it has little or nothing.
fn is_quiet(activity: &Activity, state: &WireState) -> bool {
    matches!(activity.phase(), Phase::Idle | Phase::Receiving)
        && activity.half_sent.get() <= KEPT_AT_REST
        && state.wants_input.get()
        && !state.needs_turn()
}

async fn serve_http2(
    socket: &mut ClientStream,
    unread: &[u8],
    handler: &impl Handler,
    activity: &Arc<Activity>,
    mut account: MemoryAccount,
) {
    let protocol = Protocol::Http2;
    let state = WireState::default();
    let most_streams = Gauge::default();
    let mut streams = Streams::default();
    let wire = Wire::new(socket, unread, protocol, activity, &state);
    let service = Exchanges { handler, activity, protocol, most_streams: &most_streams };
    let mut connection = http2::Builder::new(streams.arrivals.clone())
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_connection_window_size(RECEIVE_WINDOW as u32)
        .initial_stream_window_size(STREAM_WINDOW)
        .serve_connection(TokioIo::new(wire), service);
    let mut is_closing = false;
    activity.is_stateful.set(true);
    poll_fn(|cx| {
        if activity.should_close.get() && !is_closing {
            is_closing = true;
            Pin::new(&mut connection).graceful_shutdown();
        }
        state.begin_turn();
        streams.resume(cx);
        loop {
            if connection.poll_unpin(cx).is_ready() {
                return Poll::Ready(());
            }
            let started_any = streams.start(cx);
            if !started_any {
                break;
            }
        }
        let places = most_streams.get() * STREAM_PLACE_BYTES;
        let held = HTTP2_BYTES + places + state.bytes(activity) + activity.request_bytes();
        end_turn(&mut account, held, &state, cx).map(|Overdrawn| ())
    })
    .await;
}

/// Ends a turn by matching the reservation to the `held` bytes. The result is `Ready` only if the
/// connection is overdrawn and must close.
#[inline]
fn end_turn(
    account: &mut MemoryAccount,
    held: usize,
    state: &WireState,
    cx: &mut Context<'_>,
) -> Poll<Overdrawn> {
    if state.needs_turn() {
        cx.waker().wake_by_ref();
    }
    match account.settle(held, cx) {
        Ok(()) => Poll::Pending,
        Err(overdrawn) => Poll::Ready(overdrawn),
    }
}
