//! Puts the reader's answers on the wire: the body, `ETag` and `Cache-Status`.

use std::mem;
use std::sync::OnceLock;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use http_body_util::Full;
use twox_hash::XxHash3_64;

use crate::load::Failure;
use crate::model::clock::Time;
use crate::model::outcome::Outcome;
use crate::read::{Answer, Answers, Json, Provenance, ReadError};
use crate::serve::{Kind, Problem, Response};

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");
/// Enough for the default `ttl`, with its jitter.
const KEPT_TTLS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Single,
    Batch,
    /// A batch with a status for each id.
    Partial,
}

/// One id's problem, where that is the whole request's.
struct WholeProblem {
    problem: Problem,
    outcome: Outcome,
}

pub fn answers(request: &mut Parts, answers: Answers, form: Form) -> Response {
    let write = |index, answer: Answer<'_>, body: &mut Vec<u8>| {
        if form != Form::Single {
            body.push(if index == 0 { b'[' } else { b',' });
        }
        match (answer, form) {
            (Answer::Found(_, object), Form::Single | Form::Batch) => object.append_to(body),
            (Answer::Found(outcome, object), Form::Partial) => {
                body.extend_from_slice(match outcome {
                    Outcome::Stale => br#"{"status":200,"stale":true,"row":"#,
                    Outcome::Fallback => br#"{"status":200,"fallback":true,"row":"#,
                    _ => br#"{"status":200,"row":"#,
                });
                object.append_to(body);
                body.push(b'}');
            }
            (Answer::Absent(_), Form::Batch) => body.extend_from_slice(b"null"),
            (Answer::Absent(_), Form::Partial) => body.extend_from_slice(br#"{"status":404}"#),
            (Answer::Absent(outcome), Form::Single) => {
                let problem = Problem::new(Kind::Absent, "the table has no row with this key");
                return Err(WholeProblem { problem, outcome });
            }
            (Answer::Failed(failure), Form::Partial) => Problem::from(failure).append_to(body),
            (
                Answer::Failed(failure @ (Failure::BadKey(_) | Failure::RowTooLarge { .. })),
                Form::Batch,
            ) => {
                return Err(WholeProblem {
                    problem: Problem::from(failure).at(index),
                    outcome: Outcome::Refused,
                });
            }
            (Answer::Failed(failure), _) => {
                return Err(WholeProblem { problem: failure.into(), outcome: Outcome::Refused });
            }
        }
        Ok(())
    };
    let end = |body: &mut Vec<u8>| match form {
        Form::Single => {}
        _ if body.is_empty() => body.extend_from_slice(b"[]"),
        _ => body.push(b']'),
    };
    match answers.render(write, end) {
        Ok(body) => json(request, body),
        Err(refusal) => refusal.response(),
    }
}

pub fn error(error: ReadError) -> Response {
    match error {
        ReadError::Refused(_) => {
            WholeProblem { problem: error.into(), outcome: Outcome::Refused }.response()
        }
        _ => Problem::from(error).response(),
    }
}

impl WholeProblem {
    fn response(self) -> Response {
        let provenance =
            Provenance { outcome: self.outcome, fresh_until: Time::NEVER, now: Time::ZERO };
        let mut response = self.problem.response();
        response.headers_mut().insert(CACHE_STATUS, cache_status(provenance));
        response
    }
}

/// A hit's header differs only in its seconds, so each is made once and kept.
#[inline]
fn cache_status(provenance: Provenance) -> HeaderValue {
    static HITS: [OnceLock<HeaderValue>; KEPT_TTLS] = [const { OnceLock::new() }; KEPT_TTLS];
    let ttl = provenance.fresh_until.since(provenance.now).as_secs();
    match HITS.get(ttl as usize) {
        Some(kept) if provenance.outcome == Outcome::Hit => {
            // Static text is cloned with no count of references for the cores to fight over.
            kept.get_or_init(|| HeaderValue::from_static(status_text(provenance).leak())).clone()
        }
        _ => header(status_text(provenance).into_bytes()),
    }
}

fn status_text(Provenance { outcome, fresh_until, now }: Provenance) -> String {
    let mut digits = itoa::Buffer::new();
    let [first, ttl, last] = match outcome {
        Outcome::Hit if fresh_until == Time::NEVER => ["seawall; hit", "", ""],
        Outcome::Hit => ["seawall; hit; ttl=", digits.format(fresh_until.since(now).as_secs()), ""],
        Outcome::Stale => [
            "seawall; hit; ttl=-",
            digits.format(now.since(fresh_until).as_secs().max(1)),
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
    [first, ttl, last].concat()
}

/// A 200 with this JSON, or a 304. It takes over the request's header map, to save an allocation.
#[inline]
pub fn json(request: &mut Parts, Json { bytes: body, provenance }: Json) -> Response {
    let length = body.len();
    let hash = XxHash3_64::oneshot(&body);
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
    headers.insert(CACHE_STATUS, cache_status(provenance));
    // A cache in front would never hear of a change. It may still keep the body, and ask by its ETag.
    headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("no-cache") });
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

#[inline]
fn header(value: Vec<u8>) -> HeaderValue {
    HeaderValue::from_maybe_shared(Bytes::from(value)).expect("made of fixed text and digits")
}
