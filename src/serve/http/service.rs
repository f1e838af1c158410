//! The read listener's service. It has no router in front, and answers a hit before its future is polled.

use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::future::{BoxFuture, Either};
use http::request::Parts;
use http::{Method, Request, Uri};
use hyper::body::Incoming;
use serde_json::value::RawValue;

use super::directory::Directory;
use super::ids::{self, Asked};
use super::respond::{self, Form};
use super::{directory, options};
use crate::read::{Answers, Begun, ClientId, Json, ReadError, ReadOptions, Reader};
use crate::serve::body::{self, BodyLimits};
use crate::serve::{Kind, Problem, Response, access, health};

/// Enough for the most ids, each of the longest.
const MAX_BODY_BYTES: usize = 4 << 20;
/// The parameters that only a batch takes.
const BATCH: &[&str] = &["ids", "partial"];

#[derive(Clone)]
pub struct Reads {
    reader: Arc<Reader>,
    ready: Arc<AtomicBool>,
}

enum Routed {
    Hit(Json),
    Answered(Response),
    /// A GET that takes the waiting path, with what the hit path gathered for it.
    Waits(Option<ClientId>, Option<Box<Answers>>),
    /// A POST, whose ids are yet to be read.
    Posted(Option<ClientId>),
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
    type Error = !;
    type Future = Either<Ready<Result<Response, !>>, BoxFuture<'static, Result<Response, !>>>;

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
            Ok(Routed::Waits(client, begun)) => {
                let (request, _) = request.into_parts();
                let reads = self.clone();
                Either::Right(Box::pin(async move {
                    or_problem(reads.wait(request, client, begun).await)
                }))
            }
            Ok(Routed::Posted(client)) => {
                let (request, body) = request.into_parts();
                let reads = self.clone();
                Either::Right(Box::pin(async move {
                    or_problem(reads.post(request, client, body).await)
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
        let client = access::identify(&self.reader, uri, headers)?.client();
        self.reader.count_request(client);
        let Some((name, asked)) = target else { return self.directory(request, client) };
        match asked {
            Asked::Path(id) if is_get => {
                let (named, options) = options::of(name, uri, headers, &[], client)?;
                let hit =
                    self.reader.hit(named.subject(), |parser| ids::in_path(parser, id), options)?;
                Ok(hit.map_or(Routed::Waits(client, None), Routed::Hit))
            }
            Asked::Path("batch") if method == Method::POST => Ok(Routed::Posted(client)),
            Asked::Path("batch") => Err(Problem::allow_only("GET, HEAD, POST")),
            Asked::Nothing if is_get => self.begin_only_list(name, request, client),
            _ if is_get => self.begin_batch(name, asked, request, client),
            _ => Err(Problem::allow_only("GET, HEAD")),
        }
    }

    #[cold]
    fn directory(
        &self,
        request: &Request<Incoming>,
        client: Option<ClientId>,
    ) -> Result<Routed, Problem> {
        match (request.uri().path(), request.method()) {
            ("/v1" | "/v1/", &Method::GET | &Method::HEAD) => {
                let Reader { catalog, clients, .. } = &*self.reader;
                let directory = Directory::of(catalog, |name| clients.may_read(client, name));
                Ok(Routed::Answered(directory::response(&directory, request.method())))
            }
            ("/v1" | "/v1/", _) => Err(Problem::allow_only("GET, HEAD")),
            _ => Err(no_target()),
        }
    }

    #[inline(never)]
    fn begin_only_list(
        &self,
        name: &str,
        request: &Request<Incoming>,
        client: Option<ClientId>,
    ) -> Result<Routed, Problem> {
        let (named, options) = options::of(name, request.uri(), request.headers(), BATCH, client)?;
        match self.reader.hit(named.subject(), ids::no_key, options) {
            Err(ReadError::BadId { .. }) => {
                Err(Problem::new(Kind::BadRequest, "add /ID or ?ids=1,2,3"))
            }
            hit => Ok(hit?.map_or(Routed::Waits(client, None), Routed::Hit)),
        }
    }

    #[inline(never)]
    fn begin_batch(
        &self,
        name: &str,
        asked: Asked<'_>,
        request: &Request<Incoming>,
        client: Option<ClientId>,
    ) -> Result<Routed, Problem> {
        let (method, headers) = (request.method(), request.headers());
        let (named, options) = options::of(name, request.uri(), headers, BATCH, client)?;
        Ok(match self.reader.begin(named.subject(), &asked, options)? {
            Begun::Answered(answers) => {
                Routed::Answered(respond::answers(method, headers, answers, form(asked, options)))
            }
            Begun::Unfinished(begun) => Routed::Waits(client, begun.map(Box::new)),
        })
    }

    async fn wait(
        &self,
        request: Parts,
        client: Option<ClientId>,
        begun: Option<Box<Answers>>,
    ) -> Result<Response, Problem> {
        let (name, asked) = target(&request.uri).ok_or_else(no_target)?;
        let (named, options) = options::of(name, &request.uri, &request.headers, BATCH, client)?;
        let begun = begun.map(|begun| *begun);
        let finished = self.reader.finish(named.subject(), &asked, options, begun).await;
        Ok(finished.map_or_else(respond::error, |answers| {
            respond::answers(&request.method, &request.headers, answers, form(asked, options))
        }))
    }

    async fn post(
        &self,
        request: Parts,
        client: Option<ClientId>,
        body: Incoming,
    ) -> Result<Response, Problem> {
        let (name, _) = target(&request.uri).ok_or_else(no_target)?;
        let (named, mut options) =
            options::of(name, &request.uri, &request.headers, &["partial"], client)?;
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
        let finished = match reader.begin(named.subject(), &asked, options)? {
            Begun::Answered(answers) => Ok(answers),
            Begun::Unfinished(begun) => {
                reader.finish(named.subject(), &asked, options, begun).await
            }
        };
        Ok(finished.map_or_else(respond::error, |answers| {
            respond::answers(&request.method, &request.headers, answers, form(asked, options))
        }))
    }
}

/// The table's name, still encoded, and where the URL has its ids.
#[inline(always)]
fn target(uri: &Uri) -> Option<(&str, Asked<'_>)> {
    let rest = uri.path().strip_prefix("/v1/").filter(|rest| !rest.is_empty())?;
    let has_ids = |query: &&str| options::parameters(query).any(|(name, _)| name == "ids");
    Some(match rest.bytes().position(|byte| byte == b'/') {
        Some(slash) => (&rest[..slash], Asked::Path(&rest[slash + 1..])),
        None => (rest, uri.query().filter(has_ids).map_or(Asked::Nothing, Asked::Query)),
    })
}

fn no_target() -> Problem {
    Problem::new(Kind::NotFound, "rows are at /v1/TABLE/ID, and /v1 lists the tables")
}

fn form(asked: Asked<'_>, options: ReadOptions) -> Form {
    match asked {
        Asked::Path(_) | Asked::Nothing => Form::Single,
        _ if options.partial => Form::Partial,
        _ => Form::Batch,
    }
}
