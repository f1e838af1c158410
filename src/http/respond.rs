//! Puts answers on the wire: the body, `ETag` and `Cache-Status`.

use std::mem;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use http_body_util::Full;
use xxhash_rust::xxh3::xxh3_64;

use super::{Problem, Response};
use crate::clock::Time;
use crate::stats::Outcome;

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");
/// Room to leave after a body for its two computed headers, which share its allocation.
pub const HEADER_ROOM: usize = 80;

/// Where an answer came from. For a batch: its worst member, and its nearest expiry.
#[derive(Clone, Copy, Debug)]
pub struct Provenance {
    pub outcome: Outcome,
    pub fresh_until: Time,
}

impl Provenance {
    pub const BEST: Provenance = Provenance { outcome: Outcome::Hit, fresh_until: Time::NEVER };

    #[inline]
    pub fn include(&mut self, outcome: Outcome, fresh_until: Time) {
        *self = Provenance {
            outcome: self.outcome.max(outcome),
            fresh_until: self.fresh_until.min(fresh_until),
        };
    }

    #[inline]
    fn append_to(&self, now: Time, out: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        let [first, ttl, last] = match self.outcome {
            Outcome::Hit if self.fresh_until == Time::NEVER => ["seawall; hit", "", ""],
            Outcome::Hit => {
                ["seawall; hit; ttl=", digits.format(self.fresh_until.since(now).as_secs()), ""]
            }
            Outcome::Stale => [
                "seawall; hit; ttl=-",
                digits.format(now.since(self.fresh_until).as_secs().max(1)),
                "; detail=stale",
            ],
            Outcome::Negative => ["seawall; hit; detail=negative", "", ""],
            Outcome::Filter => ["seawall; hit; detail=filter", "", ""],
            Outcome::Fallback => ["seawall; hit; detail=fallback", "", ""],
            Outcome::Shared => ["seawall; fwd=miss; detail=shared", "", ""],
            Outcome::Collapsed => ["seawall; fwd=miss; collapsed", "", ""],
            Outcome::Miss => ["seawall; fwd=miss", "", ""],
            Outcome::Bypass => ["seawall; fwd=bypass", "", ""],
            Outcome::Refused => ["seawall; detail=refused", "", ""],
        };
        [first, ttl, last].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    }
}

/// A 200 with this JSON, or a 304. It takes over the request's header map, to save an allocation.
#[inline]
pub fn json(
    request: &mut Parts,
    mut buffer: Vec<u8>,
    provenance: Provenance,
    now: Time,
) -> Response {
    let length = buffer.len();
    let mut tag = [b'"'; 18];
    hex::encode_to_slice(xxh3_64(&buffer).to_be_bytes(), &mut tag[1..17])
        .expect("16 digits for 8 bytes");
    let unchanged = request.method != Method::POST
        && request.headers.get_all(IF_NONE_MATCH).iter().any(|tags| {
            tags == "*" || tags.as_bytes().windows(tag.len()).any(|found| found == tag)
        });
    buffer.extend_from_slice(&tag);
    provenance.append_to(now, &mut buffer);
    let mut body = Bytes::from(buffer);
    let mut status = body.split_off(length);

    let mut headers = mem::take(&mut request.headers);
    headers.clear();
    headers.insert(ETAG, header(status.split_to(tag.len())));
    headers.insert(CACHE_STATUS, header(status));
    if !unchanged {
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    }
    if request.method == Method::HEAD && !unchanged {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    let mut response = Response::new(if unchanged || request.method == Method::HEAD {
        Full::default()
    } else {
        Full::new(body)
    });
    *response.status_mut() = if unchanged { StatusCode::NOT_MODIFIED } else { StatusCode::OK };
    *response.headers_mut() = headers;
    response
}

pub fn problem(problem: &Problem, outcome: Outcome) -> Response {
    let (mut response, mut status) = (problem.response(), Vec::with_capacity(HEADER_ROOM));
    Provenance { outcome, fresh_until: Time::NEVER }.append_to(Time::ZERO, &mut status);
    response.headers_mut().insert(CACHE_STATUS, header(status.into()));
    response
}

#[inline]
fn header(value: Bytes) -> HeaderValue {
    HeaderValue::from_maybe_shared(value).expect("made of fixed text and digits")
}
