//! Single entries, and whole tables' entries.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::state::{Admin, AdminState, JsonBody, Scope};
use crate::cache::Invalidation;
use crate::catalog::Table;
use crate::model::clock::Time;
use crate::model::flush::FlushCause;
use crate::model::key::Key;
use crate::read::{KeyParser, ReadOptions, Subject};
use crate::serve::http::ids;
use crate::serve::{Kind, Problem};

/// What the path names. It is split before it is decoded, so that `%2F` stays within its part.
pub struct Target {
    table: Arc<Table>,
    key: Key,
}

impl FromRequestParts<Arc<Admin>> for Target {
    type Rejection = Problem;

    async fn from_request_parts(
        request: &mut Parts,
        admin: &Arc<Admin>,
    ) -> Result<Target, Problem> {
        let mut segments = request.uri.path().splitn(5, '/').skip(3);
        let table = admin.table(&ids::decode(segments.next().unwrap_or_default())?)?;
        let settings = table.settings();
        let parser = KeyParser::new(&table.shape.key, &settings);
        let key =
            segments.next().map(|id| ids::in_path(parser, id)).transpose()?.unwrap_or_default();
        Ok(Target { table, key })
    }
}

#[derive(Serialize, ToSchema)]
pub struct CacheEntry {
    /// How long it stays fresh. Negative for a stale copy; null if it never expires.
    ttl_ms: Option<i64>,
    /// In milliseconds since the Unix epoch.
    expire_at_ms: Option<u64>,
    age_ms: u64,
    /// An operator set its expiry, so it is not refreshed ahead of it. A change still drops it.
    pinned: bool,
    /// For a list, an array of rows.
    #[schema(value_type = Value)]
    row: Box<RawValue>,
}

/// Exactly one of the three.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expiry {
    TtlMs(f64),
    ExpireAtMs(f64),
    Persist(bool),
}

#[derive(Serialize, ToSchema)]
pub struct Dropped {
    scope: Scope,
    /// How many rows this sidecar held, and dropped.
    entries: usize,
}

fn not_cached() -> Problem {
    Problem::new(Kind::Absent, "no entry with this key is in memory")
}

/// An entry's remaining time and its row. It reads nothing from the database.
#[utoipa::path(get, path = "/admin/cache/{table}/{*id}", tag = "admin", operation_id = "show_entry",
    params(("table" = String, Path), ("id" = String, Path, example = "42")),
    responses((status = 200, description = "It is in memory.", body = CacheEntry)))]
pub async fn show(
    State(admin): AdminState,
    Target { table, key }: Target,
) -> Result<Json<CacheEntry>, Problem> {
    let view = table.cache.view();
    let mut json = Vec::new();
    let found = view.peek(&key, |entry, life, until| {
        table.render(entry, &mut json);
        (life, Some(until).filter(|until| *until != Time::NEVER))
    });
    let (life, until) = found.ok_or_else(not_cached)?;
    let millis = |duration: Duration| duration.as_millis() as i64;
    Ok(Json(CacheEntry {
        ttl_ms: until.map(|until| millis(until.since(view.now)) - millis(view.now.since(until))),
        expire_at_ms: until.map(|until| admin.clock.calendar().unix_ms(until)),
        age_ms: millis(view.now.since(life.loaded)) as u64,
        pinned: life.pinned,
        row: serde_json::from_slice(&json).map_err(|_| not_cached())?,
    }))
}

/// The same for a list of a whole table, which has no key.
#[utoipa::path(get, path = "/admin/cache/{table}", tag = "admin", params(("table" = String, Path)),
    responses((status = 200, description = "It is in memory.", body = CacheEntry)))]
pub async fn show_only_list(
    admin: AdminState,
    target: Target,
) -> Result<Json<CacheEntry>, Problem> {
    show(admin, target).await
}

/// Sets when an entry expires, on this sidecar.
#[utoipa::path(patch, path = "/admin/cache/{table}/{*id}", tag = "admin", request_body = super::schemas::Expiry,
    params(("table" = String, Path), ("id" = String, Path, example = "42")),
    responses((status = 200, description = "The entry as it is now.", body = CacheEntry)))]
pub async fn set_expiry(
    State(admin): AdminState,
    target: Target,
    JsonBody(expiry): JsonBody<Expiry>,
) -> Result<Json<CacheEntry>, Problem> {
    let Target { table, key } = &target;
    let now = admin.clock.now();
    let expires = match expiry {
        Expiry::TtlMs(ttl) => now + Duration::from_millis(ttl as u64),
        Expiry::ExpireAtMs(at) => admin.clock.calendar().time(at as u64).max(now),
        Expiry::Persist(true) => Time::NEVER,
        Expiry::Persist(false) => {
            return Err(Problem::new(
                Kind::BadRequest,
                "persist can only be true; set ttl_ms to undo it",
            ));
        }
    };
    let was_held = table.cache.lock().set_expiry(key, expires);
    if !was_held {
        return Err(not_cached());
    }
    show(State(admin), target).await
}

/// Drops an entry, or the memory of its absence.
#[utoipa::path(delete, path = "/admin/cache/{table}/{*id}", tag = "admin",
    params(("table" = String, Path), ("id" = String, Path, example = "42")),
    responses((status = 200, description = "`scope` is whom it reached.", body = Dropped)))]
pub async fn drop_key(State(admin): AdminState, Target { table, key }: Target) -> Json<Dropped> {
    let mut dropped = Dropped { scope: Scope::Fleet, entries: 0 };
    let was_held = table.cache.view().peek(&key, |_, _, _| ()).is_some();
    for spelling in spellings(&admin, &table, key).await {
        dropped.entries += usize::from(table.cache.view().peek(&spelling, |_, _, _| ()).is_some());
        table.cache.lock().drop_key(&spelling);
        if !announce(&admin, &table, Some(&spelling)).await {
            dropped.scope = Scope::Sidecar;
        }
    }
    dropped.entries = dropped.entries.max(was_held.into());
    Json(dropped)
}

/// The keys to drop for this one. Where only the database can compare keys, a row is held under its
/// own spelling, which may be another.
async fn spellings(admin: &Admin, table: &Arc<Table>, key: Key) -> Vec<Key> {
    let own = || {
        let view = table.cache.view();
        let is_own = || table.shape.key.is_exact() || view.peek(&key, |_, _, _| ()).is_some();
        view.own_key(&key).or_else(|| is_own().then(|| key.clone()))
    };
    if own().is_none() {
        let strict = ReadOptions { strict: true, ..ReadOptions::default() };
        _ = admin.reader.finish(Subject::whole(table.name()), &key, strict, None).await;
    }
    if let Some(own) = own() {
        return vec![own];
    }
    // The database has no such row, or can't be asked. With no feed, one that it had may still be held.
    if table.shape.is_followed() {
        return vec![key];
    }
    let table = table.clone();
    let spelling = key.clone();
    let alike = tokio::task::spawn_blocking(move || keys_alike(&table, &spelling)).await;
    alike.unwrap_or_default().into_iter().chain([key]).collect()
}

/// The held keys that differ from this one only in letter case or trailing spaces.
fn keys_alike(table: &Table, spelling: &Key) -> Vec<Key> {
    let plain = |key: &[u8]| -> Vec<String> {
        table.shape.key.parts(key).map(|part| part.trim_end().to_lowercase()).collect()
    };
    let wanted = plain(spelling);
    table.cache.find_keys(|key| plain(key) == wanted)
}

/// Drops all of a table's entries, and rebuilds its filter.
#[utoipa::path(delete, path = "/admin/cache/{table}", tag = "admin", params(("table" = String, Path)),
    responses((status = 200, description = "`scope` is whom it reached.", body = Dropped)))]
pub async fn drop_table(State(admin): AdminState, Target { table, .. }: Target) -> Json<Dropped> {
    tracing::info!(table = table.name(), "an operator dropped the table's entries");
    let entries = table.cache.usage().entries;
    table.cache.lock().invalidate(Invalidation::Everything(FlushCause::Operator));
    Json(Dropped { scope: Scope::of(announce(&admin, &table, None).await), entries })
}

/// Whether it reached the fleet.
async fn announce(admin: &Admin, table: &Table, key: Option<&Key>) -> bool {
    match &admin.fleet {
        Some(fleet) => fleet.announce(table, key).await,
        None => false,
    }
}
