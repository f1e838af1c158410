//! The connection layer: serves HTTP/1.1 and h2c within limits on descriptors, memory and time.
//!
//! In this folder, *room* is memory that a connection has reserved. A connection is *at rest* when
//! it has given its room back and keeps only its socket. A *turn* is one poll of its task.
//!
//! These parts know no protocol:
//!
//! - [`socket`], [`accept`]: listen, and give each connection a task or turn it away.
//! - [`descriptors`]: how many connections the process can afford.
//! - [`activity`], [`gauge`]: what a connection is doing and holding.
//! - [`budget`], [`account`]: make a connection reserve the memory that it holds, or wait for it.
//! - [`watchdog`]: closes those that are slow, and sooner when others need their room.
//! - [`outbox`]: gathers small writes into one.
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
mod connection;
mod descriptors;
mod exchange;
mod frames;
mod gauge;
mod outbox;
mod socket;
mod streams;
mod watchdog;
mod wire;

use std::convert::Infallible;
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
use self::descriptors::Descriptors;
use self::exchange::Handler;
pub use self::socket::ListeningSocket;
use super::{Kind, Problem, Response};
use crate::config::Settings;
use crate::memory::InFlight;

impl ListeningSocket {
    /// Serves the read listener. Returns when `stop` is cancelled and the requests under way are
    /// answered. `settings` gives the current ones.
    pub async fn serve_reads(
        self,
        handler: impl Handler,
        in_flight: Arc<InFlight>,
        settings: impl Fn() -> Arc<Settings>,
        stop: CancellationToken,
    ) {
        let mut descriptors = Descriptors::of_process();
        let limits = move || {
            let settings = settings();
            ConnectionLimits {
                connections: descriptors.for_reads(&settings),
                refusals: descriptors.for_refusals(),
                working: settings.database.timeout,
            }
        };
        self.serve_http(handler, Budget::new(in_flight), limits, stop).await;
    }

    /// Serves the admin or the probe listener, on room that no flood of reads can take.
    /// `working` is the longest that an answer may take.
    pub async fn serve_operators(
        self,
        router: axum::Router,
        working: Duration,
        stop: CancellationToken,
    ) {
        let descriptors = Descriptors::of_process();
        let limits = ConnectionLimits {
            connections: descriptors.for_operators(),
            refusals: descriptors.for_refusals(),
            working,
        };
        let handler = service_fn(move |request| route(router.clone(), request).boxed());
        self.serve_http(handler, Budget::set_apart(), move || limits, stop).await;
    }

    async fn serve_http(
        self,
        handler: impl Handler,
        budget: Arc<Budget>,
        limits: impl FnMut() -> ConnectionLimits,
        stop: CancellationToken,
    ) {
        let serve = |stream, activity| connection::serve(stream, handler.clone(), activity);
        let refuse = |stream, activity, limit| {
            connection::serve(stream, refusing(handler.clone(), limit), activity)
        };
        accept::run(self, budget, limits, serve, refuse, stop).await;
    }
}

async fn route(router: axum::Router, request: Request<Incoming>) -> Result<Response, Infallible> {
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
            Ok::<_, Infallible>(response)
        })
    })
}
