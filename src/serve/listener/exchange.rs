//! Follows each request from its head to the last byte of its answer.

use std::future::{Ready, ready};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use http::header::CONTENT_LENGTH;
use http::{Method, Request};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::service::Service;

use super::activity::{Activity, Unsent, Working};
use super::gauge::Gauge;
use super::wire::{Protocol, TINY_ANSWER};
use crate::serve::Response;

/// What a request takes while it waits, besides its head: its futures.
const WAITING_BYTES: usize = 2 << 10;
/// What a request takes while it is held back, before the handler has been given it.
const DEFERRED_BYTES: usize = 512;
/// What an answer takes besides its body, on HTTP/2: its headers, and its place among the streams.
const STREAM_BYTES: usize = 1 << 10;
/// A header's place in a map that has room to grow.
const HEADER_BYTES: usize = 128;

/// What answers a listener's requests.
pub trait Handler:
    Service<Request<Incoming>, Response = Response, Error = !, Future: Send + Unpin + 'static>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> Handler for S where
    S: Service<Request<Incoming>, Response = Response, Error = !, Future: Send + Unpin + 'static>
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// The service that hyper calls, for one connection.
pub struct Exchanges<'a, H> {
    pub handler: &'a H,
    pub activity: &'a Arc<Activity>,
    pub protocol: Protocol,
    /// The most HTTP/2 streams that have been open at once.
    pub most_streams: &'a Gauge,
}

type ResponseResult = Result<http::Response<ResponseBody>, !>;

impl<H: Handler> Service<Request<Incoming>> for Exchanges<'_, H> {
    type Response = http::Response<ResponseBody>;
    type Error = !;
    type Future = Either<Ready<ResponseResult>, BoxFuture<'static, ResponseResult>>;

    #[inline]
    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let activity = self.activity;
        let mut info = RequestInfo {
            is_head: request.method() == Method::HEAD,
            ends_with_answer: self.protocol == Protocol::Http1 && request.body().is_end_stream(),
            overhead: 0,
        };
        activity.begun.add(1);
        match self.protocol {
            // The head stays in the read buffer, which the wire accounts for.
            Protocol::Http1 => activity.half_sent.set(0),
            Protocol::Http2 => {
                info.overhead = STREAM_BYTES + head_bytes(&request);
                self.most_streams.raise_to(activity.open_requests() + 1);
                if !activity.may_answer() {
                    return Either::Right(self.defer(request, info));
                }
            }
        }
        // hyper calls this for every stream that has arrived before it polls any of their futures.
        // So the handler is polled here, and a hit's bytes are counted before the next stream's
        // `may_answer`. Otherwise a whole burst of streams would pass that check.
        let mut answer = self.handler.call(request);
        match answer.poll_unpin(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(response)) => Either::Left(ready(Ok(info.respond(response, activity)))),
            Poll::Pending => Either::Right(self.wait(answer, info)),
        }
    }
}

impl<H: Handler> Exchanges<'_, H> {
    #[inline(never)]
    fn wait(&self, answer: H::Future, info: RequestInfo) -> BoxFuture<'static, ResponseResult> {
        let working = Working::new(self.activity.clone(), WAITING_BYTES + info.overhead);
        Box::pin(async move { Ok(info.respond(answer.await?, working.activity())) })
    }

    #[cold]
    fn defer(
        &self,
        request: Request<Incoming>,
        info: RequestInfo,
    ) -> BoxFuture<'static, ResponseResult> {
        let working = Working::new(self.activity.clone(), DEFERRED_BYTES + info.overhead);
        let handler = self.handler.clone();
        Box::pin(async move {
            working.activity().wait_to_answer().await;
            Ok(info.respond(handler.call(request).await?, working.activity()))
        })
    }
}

#[inline]
fn head_bytes(request: &Request<Incoming>) -> usize {
    let uri = request.uri();
    let target = uri.path_and_query().map_or(0, |target| target.as_str().len());
    let host = uri.authority().map_or(0, |host| host.as_str().len());
    let headers = request.headers().iter();
    let headers = headers.map(|(name, value)| HEADER_BYTES + name.as_str().len() + value.len());
    target + host + headers.sum::<usize>()
}

/// What must be remembered of a request until it is answered.
#[derive(Clone, Copy)]
struct RequestInfo {
    is_head: bool,
    /// It came by HTTP/1.1 with no body, so any bytes that follow belong to the next request.
    ends_with_answer: bool,
    /// The bytes that its HTTP/2 stream and head take. It is zero on HTTP/1.1.
    overhead: usize,
}

impl RequestInfo {
    #[inline(always)]
    fn respond(self, response: Response, activity: &Arc<Activity>) -> http::Response<ResponseBody> {
        let (mut head, body) = response.into_parts();
        let mut bytes = body.into_inner().unwrap_or_default();
        // hyper leaves out the body of an answer to HEAD only on HTTP/1.1.
        if self.is_head && !bytes.is_empty() {
            head.headers.insert(CONTENT_LENGTH, bytes.len().into());
            bytes = Bytes::new();
        }
        // hyper offers an answer to the wire in the turn in which it gets it. The wire copies a tiny
        // one at once, or else is blocked, and then stands for it with an `Unsent` of its own.
        let is_left_to_wire = self.ends_with_answer && bytes.len() <= TINY_ANSWER;
        let unsent = (!is_left_to_wire)
            .then(|| Box::new(Unsent::new(activity.clone(), bytes.len(), self.overhead)));
        http::Response::from_parts(head, ResponseBody(Some(Payload { bytes, unsent })))
    }
}

/// A body in one piece.
pub struct ResponseBody(Option<Payload>);

impl ResponseBody {
    #[inline]
    fn len(&self) -> usize {
        self.0.as_ref().map_or(0, Payload::remaining)
    }
}

impl Body for ResponseBody {
    type Data = Payload;
    type Error = !;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Payload>, !>>> {
        Poll::Ready(self.0.take().map(|payload| Ok(Frame::data(payload))))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.len() as u64)
    }
}

/// hyper advances this as the socket takes it, and drops it when the socket has taken it all.
pub struct Payload {
    bytes: Bytes,
    /// Boxed, since hyper moves each answer several times, and most have none.
    unsent: Option<Box<Unsent>>,
}

impl Buf for Payload {
    #[inline]
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if let Some(unsent) = &mut self.unsent {
            unsent.advance(count);
        }
    }
}
