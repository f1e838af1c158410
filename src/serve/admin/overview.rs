//! The routes that are about the sidecar as a whole.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::metrics;
use super::state::AdminState;
use super::status::Status;
use crate::serve::{Kind, Problem};
use crate::snapshot::Written;

/// The sidecar's state.
#[utoipa::path(get, path = "/admin/status", tag = "admin", responses((status = 200, description = "The state now.", body = Status)))]
pub async fn status(State(admin): AdminState) -> Json<Status> {
    Json(Status::of(&admin))
}

/// Prometheus metrics.
#[utoipa::path(get, path = "/metrics", tag = "admin", responses((status = 200, description = "The text format.", body = String, content_type = "text/plain")))]
pub async fn metrics(State(admin): AdminState) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        metrics::render(&Status::of(&admin)),
    )
}

/// Writes a snapshot, and answers when it is on disk.
#[utoipa::path(post, path = "/admin/snapshot", tag = "admin", responses((status = 200, description = "It is on disk.", body = Written)))]
pub async fn write_snapshot(State(admin): AdminState) -> Result<Json<Written>, Problem> {
    let written = admin.snapshots.write().await;
    written.map(Json).map_err(|error| Problem::new(Kind::SnapshotFailed, error.to_string()))
}

/// What a reload came to. Each list has names of tables, lists and documents.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Reloaded {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub removed: Vec<String>,
    /// What was wrong before, and still is.
    pub problems: Vec<String>,
}

/// Reads the settings again, as SIGHUP does. If they are wrong, the old ones stay and a 409 says why.
#[utoipa::path(post, path = "/admin/reload", tag = "admin", responses(
    (status = 200, description = "The new settings are in use.", body = Reloaded),
    (status = 409, description = "The old settings stay.", body = Problem, content_type = "application/problem+json"),
))]
pub async fn reload(State(admin): AdminState) -> Result<Json<Reloaded>, Problem> {
    // As a task of its own, so that a caller who hangs up doesn't leave it half done.
    let reloaded = tokio::spawn((admin.reload)()).await.unwrap_or_else(|crash| Err(crash.into()));
    let refused =
        |error| Problem::new(Kind::ReloadRefused, format!("the old settings stay: {error:#}"));
    reloaded.map(Json).map_err(refused)
}
