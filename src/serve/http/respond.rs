//! Puts the reader's answers on the wire: the body, `ETag` and `Cache-Status`.

use std::sync::{LazyLock, OnceLock};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, ETAG, GetAll, IF_NONE_MATCH};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, response};
use http_body_util::Full;
use twox_hash::XxHash3_64;

use super::options::rare_header;
use crate::db::Unreadable;
use crate::load::Failure;
use crate::model::clock::Time;
use crate::model::outcome::Outcome;
use crate::read::{Answer, Answers, Json, Provenance, ReadError};
use crate::serve::{Kind, Problem, Response};

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");
/// Enough for the default `ttl`, with its jitter.
const KEPT_TTLS: usize = 4096;

type EntityTag = [u8; 18];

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

pub fn answers(method: &Method, headers: &HeaderMap, answers: Answers, form: Form) -> Response {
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
                Answer::Failed(
                    failure @ (Failure::BadKey(_)
                    | Failure::RowTooLarge { .. }
                    | Failure::Unreadable(Unreadable::LongList)),
                ),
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
        Ok(body) => json(method, headers, body),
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
        let provenance = Provenance {
            outcome: self.outcome,
            fresh_until: Time::NEVER,
            now: Time::ZERO,
            is_mixed: false,
        };
        let mut response = self.problem.response();
        response.headers_mut().insert(CACHE_STATUS, cache_status(provenance));
        response
    }
}

/// A hit's header differs only in its seconds, so each is made once and kept.
#[inline(always)]
fn cache_status(provenance: Provenance) -> HeaderValue {
    static HITS: [OnceLock<HeaderValue>; KEPT_TTLS] = [const { OnceLock::new() }; KEPT_TTLS];
    let ttl = provenance.fresh_until.since(provenance.now).as_secs();
    match HITS.get(ttl as usize) {
        Some(kept) if provenance.outcome == Outcome::Hit && !provenance.is_mixed => {
            // Static text is cloned with no count of references for the cores to fight over.
            kept.get_or_init(|| HeaderValue::from_static(status_text(provenance).leak())).clone()
        }
        _ => header(status_text(provenance).into_bytes().into()),
    }
}

fn status_text(Provenance { outcome, fresh_until, now, is_mixed }: Provenance) -> String {
    let mut digits = core::fmt::NumBuffer::new();
    let [first, ttl, last] = match outcome {
        Outcome::Hit if fresh_until == Time::NEVER => ["seawall; hit", "", ""],
        Outcome::Hit => {
            ["seawall; hit; ttl=", fresh_until.since(now).as_secs().format_into(&mut digits), ""]
        }
        Outcome::Stale => [
            "seawall; hit; ttl=-",
            now.since(fresh_until).as_secs().max(1).format_into(&mut digits),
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
    let text = [first, ttl, last].concat();
    // There can be only one `detail`. A stale document or a fallback is never taken for one moment.
    if is_mixed && outcome < Outcome::Stale {
        return format!("{}; detail=mixed", text.split("; detail").next().unwrap_or_default());
    }
    text
}

/// A 200 with this JSON, or a 304.
#[inline(always)]
pub fn json(
    method: &Method,
    headers: &HeaderMap,
    Json { bytes: body, provenance }: Json,
) -> Response {
    let length = body.len();
    let tag = entity_tag(&body);
    let is_unchanged = method != Method::POST
        && rare_header(headers, IF_NONE_MATCH).is_some_and(|lists| names_tag(lists, &tag));
    let mut response = with_head(body, header(Box::new(tag)), cache_status(provenance));
    if is_unchanged {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        response.headers_mut().remove(CONTENT_TYPE);
        *response.body_mut() = Full::default();
    } else if method == Method::HEAD {
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        *response.body_mut() = Full::default();
    }
    response
}

/// Copies a head and fills in its blanks, which costs less than inserting each header.
#[inline(always)]
fn with_head(body: Bytes, tag: HeaderValue, cache_status: HeaderValue) -> Response {
    static TEMPLATE: LazyLock<response::Parts> = LazyLock::new(|| {
        let headers = [
            (ETAG, ""),
            (CACHE_STATUS, ""),
            // A cache in front would never hear of a change. It may still keep the body, and ask by
            // its ETag.
            (CACHE_CONTROL, "no-cache"),
            (CONTENT_TYPE, "application/json"),
        ];
        let (mut head, _) = Response::default().into_parts();
        head.headers.extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        head
    });
    let mut response = Response::from_parts(TEMPLATE.clone(), Full::new(body));
    // They come in the order of insertion. `http` doesn't promise that, so a test holds it to it.
    let mut values = response.headers_mut().values_mut();
    let mut fill = |value| *values.next().expect("the template has two blanks") = value;
    fill(tag);
    fill(cache_status);
    response
}

/// The body's hash in quotes, as hex digits from the lowest to the highest.
#[inline(always)]
fn entity_tag(body: &[u8]) -> EntityTag {
    const PAIRS: [[u8; 2]; 256] = {
        let digits = b"0123456789abcdef";
        let mut pairs = [[0; 2]; 256];
        let mut byte = 0;
        while byte < pairs.len() {
            pairs[byte] = [digits[byte & 15], digits[byte >> 4]];
            byte += 1;
        }
        pairs
    };
    let mut tag = [b'"'; _];
    let (places, _) = tag[1..].as_chunks_mut();
    for (place, byte) in places.iter_mut().zip(XxHash3_64::oneshot(body).to_le_bytes()) {
        *place = PAIRS[usize::from(byte)];
    }
    tag
}

fn names_tag(lists: GetAll<'_, HeaderValue>, tag: &EntityTag) -> bool {
    lists
        .iter()
        .any(|list| list == "*" || list.as_bytes().windows(tag.len()).any(|found| found == tag))
}

#[inline(always)]
fn header(value: Box<[u8]>) -> HeaderValue {
    HeaderValue::from_maybe_shared(Bytes::from(value)).expect("made of fixed text and digits")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_blank_of_the_template_gets_its_own_value() {
        let [tag, status] = ["tag", "status"].map(HeaderValue::from_static);
        let response = with_head(Bytes::new(), tag, status);
        let names = [ETAG, CACHE_STATUS, CACHE_CONTROL, CONTENT_TYPE];
        assert_eq!(
            names.map(|name| &response.headers()[name]),
            ["tag", "status", "no-cache", "application/json"]
        );
    }

    /// Clients keep tags across an upgrade. The hash of no bytes is `0x2d06800538d394c2`.
    #[test]
    fn a_tag_is_spelt_as_in_earlier_releases() {
        assert_eq!(&entity_tag(b""), br#""2c493d83500860d2""#);
    }
}
