//! Puts answers on the wire: the body, `ETag` and `Cache-Status`.

use std::mem;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use http_body_util::Full;
use twox_hash::XxHash3_64;

use super::{Problem, Response};
use crate::clock::Time;
use crate::stats::Outcome;

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// The body of a 200.
pub struct Json {
    pub body: Vec<u8>,
    pub provenance: Provenance,
    pub now: Time,
}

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
    fn header(&self, now: Time) -> HeaderValue {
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
        header([first, ttl, last].concat().into_bytes())
    }
}

/// A 200 with this JSON, or a 304. It takes over the request's header map, to save an allocation.
#[inline]
pub fn json(request: &mut Parts, Json { body, provenance, now }: Json) -> Response {
    let (length, hash) = (body.len(), XxHash3_64::oneshot(&body));
    let mut tag = [b'"'; 18];
    for (place, digit) in tag[1..17].iter_mut().enumerate() {
        *digit = b"0123456789abcdef"[(hash >> (4 * place)) as usize & 15];
    }
    let unchanged = request.method != Method::POST
        && request.headers.get_all(IF_NONE_MATCH).iter().any(|tags| {
            tags == "*" || tags.as_bytes().windows(tag.len()).any(|found| found == tag)
        });

    let mut headers = mem::take(&mut request.headers);
    headers.clear();
    headers.insert(ETAG, header(tag.into()));
    headers.insert(CACHE_STATUS, provenance.header(now));
    if !unchanged {
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    }
    if request.method == Method::HEAD && !unchanged {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    let mut response = Response::new(if unchanged || request.method == Method::HEAD {
        Full::default()
    } else {
        Full::from(body)
    });
    *response.status_mut() = if unchanged { StatusCode::NOT_MODIFIED } else { StatusCode::OK };
    *response.headers_mut() = headers;
    response
}

pub fn either(request: &mut Parts, result: Result<Json, (Problem, Outcome)>) -> Response {
    result.map_or_else(|(cause, outcome)| problem(&cause, outcome), |body| json(request, body))
}

pub fn problem(problem: &Problem, outcome: Outcome) -> Response {
    let (mut response, provenance) =
        (problem.response(), Provenance { outcome, ..Provenance::BEST });
    response.headers_mut().insert(CACHE_STATUS, provenance.header(Time::ZERO));
    response
}

#[inline]
fn header(value: Vec<u8>) -> HeaderValue {
    HeaderValue::from_maybe_shared(Bytes::from(value)).expect("made of fixed text and digits")
}
