//! `GET /admin/top`: the keys that are read most, or missed most.

use std::cmp::Reverse;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::state::AdminState;
use crate::serve::{Kind, Problem};

const MOST_KEYS: usize = 100;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Asked {
    /// A table or a list. By default, all.
    #[param(nullable = false)]
    table: Option<String>,
    #[serde(default)]
    #[param(inline)]
    by: Measure,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Measure {
    #[default]
    Reads,
    Misses,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Top {
    /// Highest first.
    pub keys: Vec<CountedKey>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct CountedKey {
    pub table: String,
    /// Its parts, joined by `/`.
    pub key: String,
    /// An estimate, which halves each minute.
    pub count: u64,
}

/// The keys that have lately been read most, or have most often had to be loaded.
#[utoipa::path(get, path = "/admin/top", tag = "admin", operation_id = "top", params(Asked), responses((status = 200, description = "A hundred keys at most.", body = Top)))]
pub async fn show(
    State(admin): AdminState,
    asked: Result<Query<Asked>, QueryRejection>,
) -> Result<Json<Top>, Problem> {
    let Query(asked) = asked.map_err(|why| Problem::new(Kind::BadRequest, why.body_text()))?;
    let tables = match &asked.table {
        Some(name) => vec![admin.table(name)?],
        None => admin.catalog.tables(),
    };
    let mut keys = Vec::new();
    for table in tables {
        let counted = match asked.by {
            Measure::Reads => table.cache.top.most_read(),
            Measure::Misses => table.cache.top.most_missed(),
        };
        keys.extend(counted.into_iter().map(|(key, count)| CountedKey {
            table: table.name().into(),
            key: table.shape.key.parts(&key).collect::<Vec<_>>().join("/"),
            count,
        }));
        keys.sort_by_key(|key| Reverse(key.count));
        keys.truncate(MOST_KEYS);
    }
    Ok(Json(Top { keys }))
}
