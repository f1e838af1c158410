//! The read listener, and what all the listeners share: the server, access rules and problems.

pub mod access;
pub mod body;
pub mod ids;
mod problem;
mod query;
mod reads;
mod respond;
mod server;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http_body_util::Full;

pub use self::problem::{Kind, Problem};
pub use self::reads::Reads;
pub use self::server::Server;

pub type Response = http::Response<Full<Bytes>>;

/// `/healthz` and `/readyz`, which every listener answers for anyone.
pub fn health(path: &str, ready: &AtomicBool) -> Option<Response> {
    match path {
        "/readyz" if !ready.load(Relaxed) => {
            Some(Problem::new(Kind::Unavailable, "warming up, or shutting down").response())
        }
        "/healthz" | "/readyz" => {
            let response = http::Response::builder()
                .header(CONTENT_TYPE, "text/plain")
                .header(CACHE_CONTROL, "no-store");
            response.body(Full::from("ok\n")).ok()
        }
        _ => None,
    }
}
