//! The read listener: one service with no router in front, which answers a hit before its future
//! is polled.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::future::{BoxFuture, Either};
use http::request::Parts;
use http::{Method, Request};
use hyper::body::Incoming;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::ids::{self, Ids};
use super::lookup::{self, Asked, Lookup};
use super::respond::{self, Json};
use super::{Kind, Problem, Response, access, health, parse_json, read_body};
use crate::batch::Loader;
use crate::cache::{Entry, Table};
use crate::flight::Failure;
use crate::key::{Comparison, KeyFormat, KeyKind};
use crate::read::{self, Answer, Content, Interrupted, Terms};
use crate::row::Layout;
use crate::stats::Outcome;

/// Enough for the most ids, each of the longest.
const MAX_BODY_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Reads(Arc<Inner>);

struct Inner {
    loader: Arc<Loader>,
    ready: Arc<AtomicBool>,
}

/// What is left to do for a request that memory couldn't answer.
enum Rest {
    Load(Arc<Table>, Box<Lookup>),
    /// The table can't be described just now.
    Describe,
}

impl hyper::service::Service<Request<Incoming>> for Reads {
    type Response = Response;
    type Error = Infallible;
    type Future = Either<
        Ready<Result<Response, Infallible>>,
        BoxFuture<'static, Result<Response, Infallible>>,
    >;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let (mut request, body) = request.into_parts();
        let rest = match self.route(&mut request) {
            Ok(Either::Left(response)) => return Either::Left(ready(Ok(response))),
            Err(problem) => return Either::Left(ready(Ok(problem.response()))),
            Ok(Either::Right(rest)) => rest,
        };
        let reads = self.clone();
        Either::Right(Box::pin(async move {
            Ok(reads.wait(request, body, rest).await.unwrap_or_else(|problem| problem.response()))
        }))
    }
}

impl Reads {
    pub fn new(loader: Arc<Loader>, ready: Arc<AtomicBool>) -> Reads {
        Reads(Arc::new(Inner { loader, ready }))
    }

    #[inline]
    fn route(&self, request: &mut Parts) -> Result<Either<Response, Option<Rest>>, Problem> {
        let is_get = request.method == Method::GET || request.method == Method::HEAD;
        let path = request.uri.path();
        if is_get
            && !path.starts_with("/v1/")
            && let Some(response) = health(path, &self.0.ready)
        {
            return Ok(Either::Left(response));
        }
        let cache = &self.0.loader.cache;
        access::check(&cache.guard.settings_now().reads, &request.uri, &request.headers)?;
        let (name, id) = target(path)?;
        if !is_get {
            return match (&request.method, id) {
                (&Method::POST, Some("batch")) => Ok(Either::Right(None)),
                (_, Some("batch")) => Err(Problem::allow_only("GET, HEAD, POST")),
                _ => Err(Problem::allow_only("GET, HEAD")),
            };
        }
        Ok(match self.attempt(request, name, id.map_or(Asked::Query, Asked::Path))? {
            Either::Left(json) => Either::Left(respond::json(request, json)),
            Either::Right(rest) => Either::Right(Some(rest)),
        })
    }

    /// Gives the body if memory answered it all.
    #[inline]
    fn attempt(
        &self,
        request: &Parts,
        name: &str,
        asked: Asked<'_>,
    ) -> Result<Either<Json, Rest>, Problem> {
        let cache = &self.0.loader.cache;
        let (catalog, name) = (cache.catalog(), ids::decode(name)?);
        let Entry { table, settings, .. } =
            catalog.get(&*name).ok_or_else(|| Problem::unknown_table(&name, &cache.catalog()))?;
        let Ok(table) = table else { return Ok(Either::Right(Rest::Describe)) };
        let ids = Ids { format: &table.shape.key, settings };
        let Asked::Path(path) = asked else {
            return self.attempt_batch(request, table, asked, ids);
        };
        let (key, strict) = (ids.in_path(path)?, lookup::is_strict(request, settings));
        if !strict && let Some(json) = lookup::hit(cache, table, &key) {
            return Ok(Either::Left(json));
        }
        Ok(Either::Right(Rest::Load(
            table.clone(),
            Box::new(Lookup::single(key, strict, cache.clock.now())),
        )))
    }

    #[inline(never)]
    fn attempt_batch(
        &self,
        request: &Parts,
        table: &Arc<Table>,
        asked: Asked<'_>,
        ids: Ids<'_>,
    ) -> Result<Either<Json, Rest>, Problem> {
        let cache = &self.0.loader.cache;
        let mut lookup = Lookup::parse(request, asked, ids, cache.clock.now())?;
        lookup.take_hits(cache, table)?;
        if !lookup.keys.is_empty() {
            return Ok(Either::Right(Rest::Load(table.clone(), Box::new(lookup))));
        }
        self.answer(table, lookup, Vec::new()).map(Either::Left).map_err(|(problem, _)| problem)
    }

    async fn wait(
        &self,
        mut request: Parts,
        body: Incoming,
        mut rest: Option<Rest>,
    ) -> Result<Response, Problem> {
        #[derive(serde::Deserialize)]
        struct Batch<'a> {
            #[serde(borrow)]
            ids: Vec<&'a RawValue>,
            #[serde(default)]
            partial: bool,
        }
        let (loader, cache) = (&self.0.loader, &self.0.loader.cache);
        let body = if request.method == Method::POST {
            Some(read_body(body, MAX_BODY_BYTES).await?)
        } else {
            None
        };
        let batch = body.as_deref().map(parse_json::<Batch<'_>>).transpose()?;
        let uri = request.uri.clone();
        let (name, id) = target(uri.path())?;
        let asked = match (&batch, id) {
            (Some(batch), _) => Asked::Body { ids: &batch.ids, partial: batch.partial },
            (None, id) => id.map_or(Asked::Query, Asked::Path),
        };
        let (timeout, mut has_waited) = (cache.guard.timeout(), false);
        let deadline = Instant::now() + timeout;
        loop {
            let next = match rest.take() {
                Some(rest) => Either::Right(rest),
                None => self.attempt(&request, name, asked)?,
            };
            match next {
                Either::Left(json) => return Ok(respond::json(&mut request, json)),
                Either::Right(Rest::Load(table, lookup)) => {
                    let terms = Terms { strict: lookup.strict, arrived: lookup.arrived, deadline };
                    match read::read(loader, &table, &lookup.keys, terms).await {
                        Ok(answers) => {
                            return Ok(respond::either(
                                &mut request,
                                self.answer(&table, *lookup, answers),
                            ));
                        }
                        Err(Interrupted::TooLarge) => return Err(lookup::too_large()),
                        Err(Interrupted::Retired) => tokio::task::yield_now().await,
                    }
                }
                // It may be back in a moment, as when a migration drops and creates it.
                Either::Right(Rest::Describe)
                    if !has_waited && cache.barrier.is_moving(cache.clock.now(), timeout / 4) =>
                {
                    cache
                        .barrier
                        .wait(cache.clock.now(), (timeout / 4).min(deadline - Instant::now()))
                        .await;
                    has_waited = true;
                }
                Either::Right(Rest::Describe) => {
                    return self.without_table(&mut request, name, asked);
                }
            }
        }
    }

    fn answer(
        &self,
        table: &Arc<Table>,
        lookup: Lookup,
        answers: Vec<Answer>,
    ) -> Result<Json, (Problem, Outcome)> {
        let cache = &self.0.loader.cache;
        let view = cache.view(table);
        for (answer, key) in answers.iter().zip(&lookup.keys) {
            match answer.outcome {
                Outcome::Hit => view.count_hits(1, |_| Some(key)),
                outcome => table.stats().count(outcome, 1),
            };
        }
        cache.latency.observe(view.now.since(lookup.arrived), 1);
        lookup.complete(answers, &table.layout, view.rules().settings.fallback.as_deref(), view.now)
    }

    /// With no description, ids can only be counted, and answered with the fallback or a 503.
    fn without_table(
        &self,
        request: &mut Parts,
        name: &str,
        asked: Asked<'_>,
    ) -> Result<Response, Problem> {
        let (cache, name) = (&self.0.loader.cache, ids::decode(name)?);
        let Entry { settings, listing, .. } = cache
            .catalog()
            .get(&*name)
            .cloned()
            .ok_or_else(|| Problem::unknown_table(&name, &cache.catalog()))?;
        let failure = Failure::Undescribed;
        let width = match asked {
            Asked::Path(path) => path.split('/').count(),
            _ => settings.key.as_ref().map_or(1, Vec::len),
        };
        let any_text = KeyFormat(vec![KeyKind::Text(Comparison::Exact); width]);
        let Ok(lookup) = Lookup::parse(
            request,
            asked,
            Ids { format: &any_text, settings: &settings },
            cache.clock.now(),
        ) else {
            return Ok(respond::problem(&Problem::from(&failure), Outcome::Refused));
        };
        let fallback = settings.fallback.as_deref().filter(|_| !lookup.strict);
        let answer = match fallback {
            Some(_) => Answer::new(Outcome::Fallback, Content::Fallback),
            None => Answer::new(Outcome::Refused, Content::Failed(failure)),
        };
        listing.stats.count(answer.outcome, lookup.keys.len() as u64);
        let answers = vec![answer; lookup.keys.len()];
        let now = lookup.arrived;
        Ok(respond::either(request, lookup.complete(answers, &Layout::new(&[]), fallback, now)))
    }
}

/// The table's name and the id, both still encoded.
#[inline]
fn target(path: &str) -> Result<(&str, Option<&str>), Problem> {
    let rest = path
        .strip_prefix("/v1/")
        .ok_or_else(|| Problem::new(Kind::NotFound, "rows are at /v1/TABLE/ID"))?;
    Ok(match rest.bytes().position(|byte| byte == b'/') {
        Some(slash) => (&rest[..slash], Some(&rest[slash + 1..])),
        None => (rest, None),
    })
}
