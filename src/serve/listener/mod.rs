//! The connection layer: serves HTTP/1.1, h2c and RESP within limits on descriptors, memory and time.
//!
//! In this folder, *room* is memory that a connection has reserved. A connection is *at rest* when
//! it has given its room back and keeps only its socket. A *turn* is one poll of its task.
//!
//! These parts know no protocol:
//!
//! - [`socket`], [`accept`]: listen, and give each connection a task or turn it away.
//! - [`stream`]: a client's socket, with or without TLS.
//! - [`descriptors`]: how many connections the process can afford.
//! - [`activity`], [`gauge`]: what a connection is doing and holding.
//! - [`budget`], [`account`]: make a connection reserve the memory that it holds, or wait for it.
//! - [`watchdog`]: closes those that are slow, and sooner when others need their room.
//! - [`outbox`]: gathers small writes into one.
//! - [`bursts`]: has a busy thread answer many connections before it writes to any.
//! - [`conduit`]: the socket, for a protocol that does its own parsing, as RESP does.
//!
//! These are HTTP's:
//!
//! - [`connection`]: drives hyper, and does without it between requests when room is short.
//! - [`wire`], [`frames`]: the socket as hyper sees it.
//! - [`exchange`]: follows each request from its head to the last byte of its answer.
//! - [`streams`]: runs HTTP/2's streams.

mod accept;
mod account;
mod activity;
mod budget;
mod bursts;
mod conduit;
mod connection;
mod descriptors;
mod exchange;
mod frames;
mod gauge;
mod outbox;
mod socket;
mod stream;
mod streams;
mod watchdog;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use self::accept::ConnectionLimits;
use self::budget::Budget;
pub use self::bursts::{end_burst, let_others_answer};
pub use self::conduit::{Closed, Conduit, Received};
use self::descriptors::Descriptors;
use self::exchange::Handler;
pub use self::socket::ListeningSocket;
use self::stream::ClientStream;
use super::resp::Resp;
use super::{Kind, Problem, Response};
use crate::config::{Settings, TlsSettings};
use crate::memory::InFlight;
use crate::util::Live;

impl ListeningSocket {
    /// Serves the read listener, and RESP's within the same limits. Returns when `stop` is cancelled and the requests under way are
    /// answered.
    pub async fn serve_reads(
        self,
        handler: impl Handler,
        resp: Option<(ListeningSocket, Arc<Resp>)>,
        in_flight: Arc<InFlight>,
        settings: Live<Settings>,
        stop: CancellationToken,
    ) {
        let mut descriptors = Descriptors::of_process();
        let limits = || {
            let settings = settings.get();
            ConnectionLimits {
                connections: descriptors.for_reads(&settings),
                refusals: descriptors.for_refusals(),
                working: settings.database.timeout,
            }
        };
        self.serve(handler, resp, Budget::new(in_flight), limits, &settings, stop).await;
    }

    /// Serves the admin or the probe listener, on room that no flood of reads can take.
    /// `working` is the longest that an answer may take.
    pub async fn serve_operators(
        self,
        router: axum::Router,
        working: Duration,
        settings: Live<Settings>,
        stop: CancellationToken,
    ) {
        let descriptors = Descriptors::of_process();
        let limits = ConnectionLimits {
            connections: descriptors.for_operators(),
            refusals: descriptors.for_refusals(),
            working,
        };
        let handler = service_fn(move |request| route(router.clone(), request).boxed());
        self.serve(handler, None, Budget::set_apart(), move || limits, &settings, stop).await;
    }

    async fn serve(
        self,
        handler: impl Handler,
        resp: Option<(ListeningSocket, Arc<Resp>)>,
        budget: Arc<Budget>,
        limits: impl FnMut() -> ConnectionLimits,
        settings: &Live<Settings>,
        stop: CancellationToken,
    ) {
        let (resp_socket, resp) = resp.unzip();
        let sockets = [self].into_iter().chain(resp_socket).collect();
        let resp_at = |socket: usize| resp.clone().filter(|_| socket == 1);
        // `limit` is set if the connection is past it, and is only to be told so.
        let converse = |socket, stream: ClientStream, activity, limit: Option<usize>| {
            let (resp, handler) = (resp_at(socket), handler.clone());
            let config = |tls: &TlsSettings| {
                if resp.is_some() { tls.for_resp.clone() } else { tls.for_http.clone() }
            };
            let tls = settings.now().tls.as_ref().map(config);
            async move {
                let Some(stream) = stream.secured(tls).await else { return };
                // Each is boxed, so that a task has the size of its own protocol alone.
                let served = match (resp, limit) {
                    (None, None) => connection::serve(stream, handler, activity).boxed(),
                    (None, Some(limit)) => {
                        connection::serve(stream, refusing(handler, limit), activity).boxed()
                    }
                    (Some(resp), None) => {
                        async move { resp.serve(Conduit::new(stream, activity).await).await }
                            .boxed()
                    }
                    (Some(_), Some(_)) => {
                        async { Resp::refuse(Conduit::new(stream, activity).await).await }.boxed()
                    }
                };
                served.await
            }
        };
        let serve = |socket, stream, activity| converse(socket, stream, activity, None);
        let refuse =
            |socket, stream, activity, limit| converse(socket, stream, activity, Some(limit));
        accept::run(sockets, budget, limits, serve, refuse, stop).await;
    }
}

async fn route(router: axum::Router, request: Request<Incoming>) -> Result<Response, !> {
    let (head, body) = router.oneshot(request).await?.into_parts();
    let body = body.collect().await.expect("the routers answer from memory");
    Ok(Response::from_parts(head, Full::new(body.to_bytes())))
}

/// Answers a connection past the limit. A full listener is not a dead one, so probes still pass.
fn refusing(handler: impl Handler, limit: usize) -> impl Handler {
    service_fn(move |request: Request<Incoming>| {
        let is_probe = matches!(request.uri().path(), "/healthz" | "/readyz");
        let probe = is_probe.then(|| handler.call(request));
        Box::pin(async move {
            let mut response = match probe {
                Some(answer) => answer.await?,
                None => {
                    let detail = format!("this listener takes {limit} at once");
                    Problem::new(Kind::TooManyConnections, detail).response()
                }
            };
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            Ok::<_, !>(response)
        })
    })
}
