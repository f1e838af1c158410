//! Warm-up jobs.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::LOCATION;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::state::{Admin, AdminState};
use crate::catalog::Table;
use crate::config::Warm;
use crate::load::warm::{self, Job, JobReport, MAX_RUNNING, Selection};
use crate::model::key::KeyList;
use crate::read::{Id, Ids, KeyParser, ReadError};
use crate::serve::http::ids::Asked;
use crate::serve::{Kind, Problem};

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Warmup<'a> {
    /// Left out, every table whose `warm` setting is not `none`.
    table: Option<String>,
    /// Left out, the rows that the table's `warm` setting picks.
    #[schema(value_type = Option<Vec<super::schemas::Id>>)]
    #[serde(borrow)]
    ids: Option<&'a RawValue>,
}

/// Starts a warm-up.
#[utoipa::path(post, path = "/admin/warmup", tag = "admin", operation_id = "start_warmup", request_body = Warmup,
    responses((status = 202, description = "It has begun.", body = JobReport, headers(("Location" = String, description = "The job's address.")))))]
pub async fn start(State(admin): AdminState, body: Body) -> Result<impl IntoResponse, Problem> {
    let body = admin.read_body(body).await?;
    let Warmup { table, ids } = body.json()?;
    let listings = admin.catalog.listings();
    let only = if let [only] = listings.as_slice() { Some(only.name.to_string()) } else { None };
    let selections = match (table.as_ref(), ids) {
        (None, None) => {
            let wanted = listings
                .iter()
                .filter(|listing| listing.settings.warm != Warm::None || only.is_some());
            wanted
                .map(|listing| Ok((admin.table(&listing.name)?, Selection::Settings)))
                .collect::<Result<_, Problem>>()?
        }
        (Some(name), None) => vec![(admin.table(name)?, Selection::Settings)],
        (name, Some(ids)) => {
            let table = admin.table(name.or(only.as_ref()).ok_or_else(|| {
                Problem::new(Kind::BadRequest, "say which table the ids are of")
            })?)?;
            let keys = keys_of(&table, ids)?;
            vec![(table, Selection::Named(keys))]
        }
    };
    let job = admin.warmups.open(table).ok_or_else(|| {
        Problem::new(Kind::Unavailable, format!("{MAX_RUNNING} warm-ups are running already"))
    })?;
    let report = job.report();
    let warming = warm::run(admin.loader.clone(), job, selections);
    // The keys take no more than their text did, so they keep its room.
    let room = body.room;
    tokio::spawn(async move {
        warming.await;
        drop(room);
    });
    Ok((StatusCode::ACCEPTED, [(LOCATION, format!("/admin/warmup/{}", report.id))], Json(report)))
}

fn keys_of(table: &Table, ids: &RawValue) -> Result<KeyList, Problem> {
    if !ids.get().starts_with('[') {
        return Err(Problem::new(Kind::BadRequest, "ids must be an array"));
    }
    let mut keys = KeyList::default();
    let mut index = 0;
    Asked::Body(ids).parse(KeyParser::new(&table.shape.key, &table.settings()), |id| {
        match id {
            Id::Key(key) | Id::Ambiguous { key, .. } => keys.push(&key),
            Id::Null => {}
            Id::Bad(why) => return Err(ReadError::BadId { why, index: Some(index) }),
        }
        index += 1;
        Ok(())
    })?;
    Ok(keys)
}

fn job(admin: &Admin, uri: &Uri) -> Result<Arc<Job>, Problem> {
    let id = uri.path().rsplit('/').next().and_then(|id| id.parse().ok());
    id.and_then(|id| admin.warmups.get(id))
        .ok_or_else(|| Problem::new(Kind::NotFound, "there is no such warm-up, or it is forgotten"))
}

/// A warm-up's progress.
#[utoipa::path(get, path = "/admin/warmup/{job}", tag = "admin", operation_id = "show_warmup", params(("job" = u64, Path)),
    responses((status = 200, description = "Its progress.", body = JobReport)))]
pub async fn show(State(admin): AdminState, uri: Uri) -> Result<Json<JobReport>, Problem> {
    Ok(Json(job(&admin, &uri)?.report()))
}

/// Cancels a warm-up. The rows that it stored stay.
#[utoipa::path(delete, path = "/admin/warmup/{job}", tag = "admin", operation_id = "cancel_warmup", params(("job" = u64, Path)),
    responses((status = 200, description = "How it ended. The job can still be read.", body = JobReport)))]
pub async fn cancel(State(admin): AdminState, uri: Uri) -> Result<Json<JobReport>, Problem> {
    let job = job(&admin, &uri)?;
    job.cancel();
    Ok(Json(job.report()))
}
