//! The read listener's service. It has no router in front, and answers a hit before its future is polled.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::future::{BoxFuture, Either};
use http::request::Parts;
use http::{Method, Request, Uri};
use hyper::body::Incoming;
use serde_json::value::RawValue;

use super::ids::{self, Asked};
use super::options;
use super::respond::{self, Form};
use crate::read::{Answers, Begun, Json, ReadOptions, Reader};
use crate::serve::body::{self, BodyLimits};
use crate::serve::{Kind, Problem, Response, access, health};

/// Enough for the most ids, each of the longest.
const MAX_BODY_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Reads {
    reader: Arc<Reader>,
    ready: Arc<AtomicBool>,
}

enum Routed {
    Hit(Json),
    Answered(Response),
    /// A GET that takes the waiting path, with what the hit path gathered for it.
    Waits(ReadOptions, Option<Box<Answers>>),
    /// A POST, whose ids are yet to be read.
    Posted(ReadOptions),
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct PostedBatch<'a> {
    #[serde(borrow, deserialize_with = "ids::array")]
    ids: &'a RawValue,
    #[serde(default)]
    partial: bool,
}

impl hyper::service::Service<Request<Incoming>> for Reads {
    type Response = Response;
    type Error = Infallible;
    type Future = Either<
        Ready<Result<Response, Infallible>>,
        BoxFuture<'static, Result<Response, Infallible>>,
    >;

    #[inline(always)]
    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let or_problem = |result: Result<Response, Problem>| {
            Ok(result.unwrap_or_else(|problem| problem.response()))
        };
        match self.route(&request) {
            Ok(Routed::Hit(json)) => {
                Either::Left(ready(Ok(respond::json(request.method(), request.headers(), json))))
            }
            Ok(Routed::Answered(response)) => Either::Left(ready(Ok(response))),
            Err(problem) => Either::Left(ready(Ok(problem.response()))),
            Ok(Routed::Waits(options, begun)) => {
                let (request, _) = request.into_parts();
                let reads = self.clone();
                Either::Right(Box::pin(async move {
                    or_problem(reads.wait(request, options, begun).await)
                }))
            }
            Ok(Routed::Posted(options)) => {
                let (request, body) = request.into_parts();
                let reads = self.clone();
                Either::Right(Box::pin(async move {
                    or_problem(reads.post(request, body, options).await)
                }))
            }
        }
    }
}

impl Reads {
    pub fn new(reader: Arc<Reader>, ready: Arc<AtomicBool>) -> Reads {
        Reads { reader, ready }
    }

    #[inline(always)]
    fn route(&self, request: &Request<Incoming>) -> Result<Routed, Problem> {
        let (method, uri, headers) = (request.method(), request.uri(), request.headers());
        let is_get = method == Method::GET || method == Method::HEAD;
        let target = target(uri);
        if is_get
            && target.is_none()
            && let Some(response) = health(uri.path(), &self.ready)
        {
            return Ok(Routed::Answered(response));
        }
        access::check(&self.reader.settings.now().reads, uri, headers)?;
        let (name, asked) = target.ok_or_else(no_target)?;
        match asked {
            Asked::Path(id) if is_get => {
                let options = options::of(uri, headers, &[])?;
                let hit = self.reader.hit(
                    &ids::decode(name)?,
                    |parser| ids::in_path(parser, id),
                    options,
                )?;
                Ok(match hit {
                    Some(json) => Routed::Hit(json),
                    None => Routed::Waits(options, None),
                })
            }
            Asked::Path("batch") if method == Method::POST => {
                Ok(Routed::Posted(options::of(uri, headers, &["partial"])?))
            }
            Asked::Path("batch") => Err(Problem::allow_only("GET, HEAD, POST")),
            _ if is_get => self.begin_batch(request),
            _ => Err(Problem::allow_only("GET, HEAD")),
        }
    }

    #[inline(never)]
    fn begin_batch(&self, request: &Request<Incoming>) -> Result<Routed, Problem> {
        let (method, uri, headers) = (request.method(), request.uri(), request.headers());
        let (name, asked) = target(uri).ok_or_else(no_target)?;
        let options = options::of(uri, headers, &["ids", "partial"])?;
        let begun = self.reader.begin(&ids::decode(name)?, &asked, options)?;
        if !options::parameters(uri.query().unwrap_or_default()).any(|(name, _)| name == "ids") {
            return Err(Problem::new(Kind::BadRequest, "add /ID or ?ids=1,2,3"));
        }
        let form = form(asked, options);
        Ok(match begun {
            Begun::Answered(answers) => {
                Routed::Answered(respond::answers(method, headers, answers, form))
            }
            Begun::Unfinished(begun) => Routed::Waits(options, begun.map(Box::new)),
        })
    }

    async fn wait(
        &self,
        request: Parts,
        options: ReadOptions,
        begun: Option<Box<Answers>>,
    ) -> Result<Response, Problem> {
        let (name, asked) = target(&request.uri).ok_or_else(no_target)?;
        let form = form(asked, options);
        let finished = self
            .reader
            .finish(&ids::decode(name)?, &asked, options, begun.map(|begun| *begun))
            .await;
        Ok(finished.map_or_else(respond::error, |answers| {
            respond::answers(&request.method, &request.headers, answers, form)
        }))
    }

    async fn post(
        &self,
        request: Parts,
        body: Incoming,
        mut options: ReadOptions,
    ) -> Result<Response, Problem> {
        let reader = &self.reader;
        let limits = BodyLimits {
            max_bytes: MAX_BODY_BYTES,
            small: Some(&reader.in_flight.requests),
            large: &reader.in_flight.bodies,
            connections: Some(&reader.in_flight.connections),
            timeout: reader.timeout(),
        };
        let body = body::read(body, limits).await?;
        let batch: PostedBatch<'_> = body.json()?;
        options.partial |= batch.partial;
        let asked = Asked::Body(batch.ids);
        let name = ids::decode(target(&request.uri).ok_or_else(no_target)?.0)?;
        let finished = match reader.begin(&name, &asked, options)? {
            Begun::Answered(answers) => Ok(answers),
            Begun::Unfinished(begun) => reader.finish(&name, &asked, options, begun).await,
        };
        Ok(finished.map_or_else(respond::error, |answers| {
            respond::answers(&request.method, &request.headers, answers, form(asked, options))
        }))
    }
}

/// The table's name, still encoded, and where the URL has its ids.
#[inline(always)]
fn target(uri: &Uri) -> Option<(&str, Asked<'_>)> {
    let rest = uri.path().strip_prefix("/v1/")?;
    Some(match rest.bytes().position(|byte| byte == b'/') {
        Some(slash) => (&rest[..slash], Asked::Path(&rest[slash + 1..])),
        None => (rest, Asked::Query(uri.query().unwrap_or_default())),
    })
}

fn no_target() -> Problem {
    Problem::new(Kind::NotFound, "rows are at /v1/TABLE/ID")
}

fn form(asked: Asked<'_>, options: ReadOptions) -> Form {
    match asked {
        Asked::Path(_) => Form::Single,
        _ if options.partial => Form::Partial,
        _ => Form::Batch,
    }
}
