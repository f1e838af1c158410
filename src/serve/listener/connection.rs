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

use super::activity::{Activity, Phase};
use super::exchange::{Exchanges, Handler};
use super::frames::PREFACE;
use super::gauge::Gauge;
use super::room::{Overdrawn, Room};
use super::socket::Stream;
use super::streams::Streams;
use super::wire::{MAX_HEAD_BYTES, Protocol, RECEIVE_WINDOW, Usage, Wire};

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

enum Next {
    /// With what has arrived of the next request.
    Rest(Vec<u8>),
    Close,
}

pub async fn serve(mut socket: Stream, handler: impl Handler, activity: Arc<Activity>) {
    // A task's waker never changes, so this is done once, not for each request.
    poll_fn(|cx| Poll::Ready(_ = activity.waker.set(cx.waker().clone()))).await;
    let mut unread = Vec::new();
    loop {
        let Some(protocol) = rest(&mut socket, &mut unread, &activity).await else { return };
        // hyper's state is boxed, so that the task of a connection at rest is small.
        let next = match protocol {
            Protocol::Http1 => {
                let room = Room::wait_for(HTTP1_BYTES + SPARE_BYTES, activity.clone()).await;
                Box::pin(serve_http1(&mut socket, unread, &handler, &activity, room)).await
            }
            Protocol::Http2 => {
                let room = Room::wait_for(HTTP2_BYTES + SPARE_BYTES, activity.clone()).await;
                Box::pin(serve_http2(&mut socket, &unread, &handler, &activity, room)).await;
                Next::Close
            }
        };
        match next {
            Next::Rest(kept) => unread = kept,
            Next::Close => return,
        }
    }
}

/// Waits for more of a request, and for enough to tell its protocol. `None` if there will be none.
async fn rest(socket: &mut Stream, unread: &mut Vec<u8>, activity: &Activity) -> Option<Protocol> {
    loop {
        activity.half_sent.set(unread.len());
        poll_fn(|cx| poll_more(socket, unread, activity, cx)).await?;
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
    socket: &mut Stream,
    unread: &mut Vec<u8>,
    activity: &Activity,
    cx: &mut Context<'_>,
) -> Poll<Option<()>> {
    let mut bytes = [0; KEPT_AT_REST];
    let mut buffer = ReadBuf::new(&mut bytes);
    let polled = Pin::new(socket).poll_read(cx, &mut buffer);
    if polled.is_pending() && unread.is_empty() && activity.should_close.get() {
        return Poll::Ready(None);
    }
    if ready!(polled).is_err() || buffer.filled().is_empty() {
        return Poll::Ready(None);
    }
    unread.extend_from_slice(buffer.filled());
    Poll::Ready(Some(()))
}

async fn serve_http1(
    socket: &mut Stream,
    mut unread: Vec<u8>,
    handler: &impl Handler,
    activity: &Arc<Activity>,
    mut room: Room,
) -> Next {
    loop {
        match converse(socket, &unread, handler, activity, &mut room).await {
            // How much of a head came with the requests before it is known only now.
            Next::Rest(kept) if kept.len() > KEPT_AT_REST => unread = kept,
            next => return next,
        }
    }
}

/// Runs hyper's HTTP/1.1 until the connection ends or should rest.
async fn converse(
    socket: &mut Stream,
    unread: &[u8],
    handler: &impl Handler,
    activity: &Arc<Activity>,
    room: &mut Room,
) -> Next {
    let protocol = Protocol::Http1;
    let usage = Usage::default();
    let wire = Wire::new(socket, unread, protocol, activity, &usage);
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
    let next = poll_fn(|cx| {
        let was_between_requests = activity.open_requests() == 0;
        let begun = activity.begun.get();
        usage.begin_turn();
        if connection.poll_unpin(cx).is_ready() {
            return Poll::Ready(Next::Close);
        }
        // This comes after the poll, since hyper drops a request that it has not begun to read.
        if activity.should_close.get() && !is_closing {
            is_closing = true;
            Pin::new(&mut connection).graceful_shutdown();
            cx.waker().wake_by_ref();
        }
        let should_rest = activity.should_rest.get() || activity.budget().is_short();
        if should_rest && !is_closing && is_quiet(activity, &usage) {
            // hyper deals with a body that the handler left unread only in the poll after the
            // answer. To rest before that would be to take the body for the next request.
            if was_between_requests && begun == activity.begun.get() {
                return Poll::Ready(Next::Rest(Vec::new()));
            }
            cx.waker().wake_by_ref();
        }
        let held = HTTP1_BYTES + unread.len() + usage.bytes(activity) + activity.request_bytes();
        end_turn(room, held, &usage, cx).map(|Overdrawn| Next::Close)
    })
    .await;
    match next {
        Next::Close => Next::Close,
        Next::Rest(_) => {
            let parts = connection.into_parts();
            Next::Rest([&parts.read_buf, parts.io.inner().unread()].concat())
        }
    }
}

/// Whether every answer has left, and hyper waits for a head of which it has little or nothing.
fn is_quiet(activity: &Activity, usage: &Usage) -> bool {
    matches!(activity.phase(), Phase::Idle | Phase::Receiving)
        && activity.half_sent.get() <= KEPT_AT_REST
        && usage.wants_input.get()
        && !usage.needs_turn()
}

async fn serve_http2(
    socket: &mut Stream,
    unread: &[u8],
    handler: &impl Handler,
    activity: &Arc<Activity>,
    mut room: Room,
) {
    let protocol = Protocol::Http2;
    let usage = Usage::default();
    let most_streams = Gauge::default();
    let streams = Streams::default();
    let wire = Wire::new(socket, unread, protocol, activity, &usage);
    let service = Exchanges { handler, activity, protocol, most_streams: &most_streams };
    let mut connection = http2::Builder::new(streams.clone())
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
        usage.begin_turn();
        loop {
            if connection.poll_unpin(cx).is_ready() {
                return Poll::Ready(());
            }
            let ran_any = streams.run();
            if !ran_any {
                break;
            }
        }
        let places = most_streams.get() * STREAM_PLACE_BYTES;
        let held = HTTP2_BYTES + places + usage.bytes(activity) + activity.request_bytes();
        end_turn(&mut room, held, &usage, cx).map(|Overdrawn| ())
    })
    .await;
}

/// Settles up for `held` bytes. It is ready only if the connection must close.
#[inline]
fn end_turn(room: &mut Room, held: usize, usage: &Usage, cx: &mut Context<'_>) -> Poll<Overdrawn> {
    if usage.needs_turn() {
        cx.waker().wake_by_ref();
    }
    room.settle(held, cx).err().map_or(Poll::Pending, Poll::Ready)
}
