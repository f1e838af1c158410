//! The admin listener's routes. Each is declared once, and both the router and the API's
//! description come from that.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderMap, HeaderValue, Method, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::state::{Admin, AdminState};
use super::{console, degrade, entries, history, openapi, overview, top, warmup};
use crate::config::Settings;
use crate::read::is_among;
use crate::serve::http::directory::Directory;
use crate::serve::{Kind, Problem, access, health};

pub fn router(admin: Arc<Admin>) -> Router {
    let (routes, description) = OpenApiRouter::with_openapi(openapi::base())
        .routes(routes!(overview::status))
        .routes(routes!(overview::metrics))
        .routes(routes!(overview::write_snapshot))
        .routes(routes!(overview::reload))
        .routes(routes!(history::show))
        .routes(routes!(top::show))
        .routes(routes!(warmup::start))
        .routes(routes!(warmup::show, warmup::cancel))
        .routes(routes!(degrade::show, degrade::set))
        .routes(routes!(entries::show, entries::set_expiry, entries::drop_key))
        .routes(routes!(entries::show_only_list, entries::drop_table))
        .split_for_parts();
    let describe = async move |State(admin): AdminState, headers: HeaderMap| {
        let settings = admin.settings.get();
        let describes_tables = !lacks_read_token(&settings, &headers);
        let directory = Directory::of(&admin.catalog, |_| describes_tables);
        Json(openapi::complete(description, &settings, &directory))
    };
    let guarded = routes
        .route("/openapi.json", get(describe))
        .route("/", get(console::page))
        .layer(middleware::from_fn_with_state(admin.clone(), check_access));
    finish(guarded.merge(console::assets()), admin)
}

pub fn probe_router(admin: Arc<Admin>) -> Router {
    finish(Router::new().route("/metrics", get(overview::metrics)), admin)
}

fn finish(router: Router<Arc<Admin>>, admin: Arc<Admin>) -> Router {
    router
        .route("/healthz", get(probe))
        .route("/readyz", get(probe))
        .method_not_allowed_fallback(async || {
            Problem::new(Kind::MethodNotAllowed, "see the Allow header")
        })
        .fallback(async || Problem::new(Kind::NotFound, "see /openapi.json on the admin listener"))
        .with_state(admin)
}

async fn check_access(State(admin): AdminState, request: Request, next: Next) -> Response {
    let settings = admin.settings.get();
    let (uri, headers) = (request.uri(), request.headers());
    let shows_data = uri.path() == "/admin/top"
        || (uri.path().starts_with("/admin/cache/") && request.method() != Method::DELETE);
    let mut response = match access::check(&settings.admin, uri, headers) {
        Ok(()) if shows_data && lacks_read_token(&settings, headers) => {
            let why = "this shows keys or a row: send the token that reads everything, or set admin.token and send that";
            Problem::new(Kind::Unauthorized, why).into_response()
        }
        Ok(()) => next.run(request).await,
        // A browser can't send a token with a page. This one holds no data, and asks for it.
        Err(problem) if request.uri().path() == "/" && !settings.admin.tokens.is_empty() => {
            console::locked(&problem)
        }
        Err(problem) => problem.into_response(),
    };
    response.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

/// With no token of its own, this listener must not be a way round the one for reads.
fn lacks_read_token(settings: &Settings, headers: &HeaderMap) -> bool {
    settings.admin.tokens.is_empty()
        && settings.reads_need_token()
        && !access::bearer(headers).is_some_and(|given| is_among(&settings.reads.tokens, given))
}

async fn probe(State(admin): AdminState, uri: Uri) -> Response {
    health(uri.path(), &admin.ready).unwrap_or_default().map(Body::new)
}
