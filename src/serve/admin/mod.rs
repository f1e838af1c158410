//! The admin listener, and the probe listener's part of it.

mod console;
mod degrade;
mod entries;
mod metrics;
mod openapi;
pub mod status;
mod warmup;
pub mod webhook;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequest, Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderValue, Method, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::degrade::Degrade;
use self::status::Status;
use crate::cache::{Entry, Table};
use crate::read::ReadError;
use crate::serve::body::{self, BodyLimits};
use crate::serve::{self, Kind, Problem, access};
use crate::sidecar::state::Running;
use crate::snapshot::{self, Written};

/// Enough for a warm-up of a million long ids.
const MAX_BODY_BYTES: usize = 64 << 20;

type Shared = State<Arc<Running>>;

/// Whom an operator's order reached.
#[derive(Clone, Copy, Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Sidecar,
    Fleet,
}

impl Scope {
    fn of(reached_fleet: bool) -> Scope {
        if reached_fleet { Scope::Fleet } else { Scope::Sidecar }
    }
}

pub fn router(sidecar: Arc<Running>) -> Router {
    let guarded = Router::new()
        .route("/admin/status", get(status))
        .route("/admin/warmup", post(warmup::start))
        .route("/admin/warmup/{job}", get(warmup::show).delete(warmup::cancel))
        .route("/admin/degrade", get(degrade::show).put(degrade::set))
        .route("/admin/cache/{table}", delete(entries::drop_table))
        .route(
            "/admin/cache/{table}/{*id}",
            get(entries::show).patch(entries::set_expiry).delete(entries::drop_key),
        )
        .route("/admin/snapshot", post(write_snapshot))
        .route("/metrics", get(metrics))
        .route("/openapi.json", get(openapi::serve))
        .route("/", get(console::page))
        .layer(middleware::from_fn_with_state(sidecar.clone(), guard));
    finish(guarded.merge(console::assets()), sidecar)
}

pub fn probe_router(sidecar: Arc<Running>) -> Router {
    finish(Router::new().route("/metrics", get(metrics)), sidecar)
}

fn finish(router: Router<Arc<Running>>, sidecar: Arc<Running>) -> Router {
    router
        .route("/healthz", get(health))
        .route("/readyz", get(health))
        .method_not_allowed_fallback(async || {
            Problem::new(Kind::MethodNotAllowed, "see the Allow header")
        })
        .fallback(async || Problem::new(Kind::NotFound, "see /openapi.json on the admin listener"))
        .with_state(sidecar)
}

async fn guard(State(sidecar): Shared, request: Request, next: Next) -> Response {
    let settings = sidecar.loader.cache.guard.settings();
    // With no token of its own, this listener must not be a way round the one for reads.
    let shows_rows =
        request.uri().path().starts_with("/admin/cache/") && request.method() != Method::DELETE;
    let needs_read_token =
        shows_rows && settings.admin.token.is_none() && settings.reads.token.is_some();
    let checked = access::check(&settings.admin, request.uri(), request.headers());
    let mut response = match checked {
        Ok(())
            if needs_read_token
                && access::check(&settings.reads, request.uri(), request.headers()).is_err() =>
        {
            let why =
                "this shows a row: send the token for reads, or set admin.token and send that";
            Problem::new(Kind::Unauthorized, why).into_response()
        }
        Ok(()) => next.run(request).await,
        // A browser can't send a token with a page. This one holds no data, and asks for it.
        Err(problem) if request.uri().path() == "/" && settings.admin.token.is_some() => {
            console::locked(&problem)
        }
        Err(problem) => problem.into_response(),
    };
    response.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

async fn health(State(sidecar): Shared, uri: Uri) -> Response {
    serve::health(uri.path(), &sidecar.ready).unwrap_or_default().map(Body::new)
}

/// The sidecar's state.
#[utoipa::path(get, path = "/admin/status", tag = "admin", responses((status = 200, description = "The state now.", body = Status)))]
async fn status(State(sidecar): Shared) -> Json<Status> {
    Json(Status::of(&sidecar))
}

/// Prometheus metrics.
#[utoipa::path(get, path = "/metrics", tag = "admin", responses((status = 200, description = "The text format.", body = String, content_type = "text/plain")))]
async fn metrics(State(sidecar): Shared) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        metrics::render(&Status::of(&sidecar)),
    )
}

/// Writes a snapshot, and answers when it is on disk.
#[utoipa::path(post, path = "/admin/snapshot", tag = "admin", responses((status = 200, description = "It is on disk.", body = Written)))]
async fn write_snapshot(State(sidecar): Shared) -> Result<Json<Written>, Problem> {
    let written = snapshot::write(&sidecar.loader.cache).await;
    written.map(Json).map_err(|error| Problem::new(Kind::SnapshotFailed, error.to_string()))
}

impl Running {
    fn entry(&self, name: &str) -> Result<Entry, Problem> {
        self.loader
            .cache
            .catalog()
            .get(name)
            .cloned()
            .ok_or_else(|| ReadError::unknown_name(name, &self.loader.cache.catalog()).into())
    }

    fn table(&self, name: &str) -> Result<Arc<Table>, Problem> {
        self.entry(name)?.table.map_err(|reason| {
            Problem::new(Kind::Unavailable, format!("{name} can't be served: {reason}"))
        })
    }
}

/// A JSON body, whatever its `Content-Type`. An empty one stands for `{}`.
struct JsonBody<T>(T);

impl<T: DeserializeOwned> FromRequest<Arc<Running>> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(
        request: Request,
        sidecar: &Arc<Running>,
    ) -> Result<JsonBody<T>, Problem> {
        read_body(sidecar, request.into_body()).await?.json().map(JsonBody)
    }
}

/// A small body waits for nothing, so that the switch can be moved during a flood. A large one needs
/// more room than callers' bodies have.
async fn read_body(sidecar: &Running, body: Body) -> Result<body::Body, Problem> {
    let cache = &sidecar.loader.cache;
    let large = &cache.in_flight.answers;
    let limits = BodyLimits {
        max_bytes: MAX_BODY_BYTES.min(large.size()),
        small: None,
        large,
        connections: None,
        timeout: cache.guard.timeout(),
    };
    body::read(body, limits).await
}
