//! The answers to probes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http_body_util::Full;

use super::{Kind, Problem, Response};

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
