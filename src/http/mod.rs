//! The read listener, and what all the listeners share: the server, access rules and problems.

pub mod access;
pub mod ids;
mod lookup;
mod problem;
mod reads;
mod respond;
mod server;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};

pub use self::problem::{Kind, Problem};
pub use self::reads::Reads;
pub use self::server::Server;

pub type Response = http::Response<Full<Bytes>>;

const BODY_PATIENCE: Duration = Duration::from_secs(10);

/// `/healthz` and `/readyz`, which every listener answers for anyone.
pub fn health(path: &str, ready: &AtomicBool) -> Option<Response> {
    match path {
        "/readyz" if !ready.load(Relaxed) => {
            Some(Problem::new(Kind::Unavailable, "warming up, or shutting down").response())
        }
        "/healthz" | "/readyz" => {
            let response =
                http::Response::builder().header(http::header::CONTENT_TYPE, "text/plain");
            response.body(Full::from("ok\n")).ok()
        }
        _ => None,
    }
}

pub async fn read_body<B>(body: B, limit: usize) -> Result<Bytes, Problem>
where
    B: http_body::Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>>,
{
    let too_large =
        || Problem::new(Kind::TooLarge, format!("a body may be {} MiB at most", limit >> 20));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_PATIENCE, Limited::new(body, limit).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err(Problem::new(Kind::BadRequest, "the body broke off")),
        Err(_) => Err(Problem::new(
            Kind::SlowClient,
            format!("the body must arrive within {BODY_PATIENCE:?}"),
        )),
    }
}

/// Editors on Windows put a byte order mark before a saved body.
pub fn parse_json<'a, T: serde::Deserialize<'a>>(body: &'a [u8]) -> Result<T, Problem> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Problem::new(Kind::BadRequest, "the body must be a JSON object, in UTF-8"));
    }
    serde_json::from_slice(body).map_err(|error| {
        Problem::new(Kind::BadRequest, format!("the body is not as expected: {error}"))
    })
}
