//! The degrade switch.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state::{Admin, AdminState, JsonBody, Scope};
use crate::config::{Mode, Ttl};
use crate::guard::{Level, Setting, Switch};
use crate::serve::{Kind, Problem};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    mode: Mode,
    /// Left out, it sets every table.
    table: Option<String>,
    /// How long until it lapses.
    #[schema(example = "10m", pattern = "^(never|[0-9]{1,9}(ms|s|m|h|d))$")]
    expires_in: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Degrade {
    /// Of the table that was set, or else of all.
    mode: Mode,
    table: Option<String>,
    level: Level,
    pub scope: Scope,
    /// False if the position couldn't be written to `data_dir`, and so won't survive a restart.
    pub saved: bool,
    pub switch: Switch,
}

fn describe(admin: &Admin, table: Option<String>, scope: Scope, saved: bool) -> Json<Degrade> {
    let guard = &admin.guard;
    let switch = guard.switch();
    let mode = table.as_deref().map_or(switch.all.mode, |table| switch.mode(table));
    Json(Degrade { mode, table, level: guard.level_and_reason().0, scope, saved, switch })
}

/// The switch's position.
#[utoipa::path(get, path = "/admin/degrade", tag = "admin", operation_id = "show_switch",
    responses((status = 200, description = "`scope` is whom a move would reach.", body = Degrade)))]
pub async fn show(State(admin): AdminState) -> Json<Degrade> {
    let in_fleet = admin.fleet.as_ref().is_some_and(|fleet| fleet.tier.is_connected());
    describe(&admin, None, Scope::of(in_fleet), true)
}

/// Moves the switch, for every table or for one.
#[utoipa::path(put, path = "/admin/degrade", tag = "admin", operation_id = "move_switch", request_body = Move,
    responses((status = 200, description = "`scope` is whom it reached.", body = Degrade)))]
pub async fn set(
    State(admin): AdminState,
    JsonBody(order): JsonBody<Move>,
) -> Result<Json<Degrade>, Problem> {
    order.table.as_deref().map(|table| admin.listing(table)).transpose()?;
    let lasts = order.expires_in.as_deref().map_or(Ok(Ttl::NEVER), str::parse);
    let lasts =
        lasts.map_err(|why| Problem::new(Kind::BadRequest, format!("expires_in: {why}")))?;
    let calendar = admin.clock.calendar();
    let expires_at_ms =
        Some(calendar.unix_ms(admin.clock.now() + lasts.0)).filter(|at| *at != u64::MAX);
    let setting = Setting { mode: order.mode, expires_at_ms };

    // Before, so as not to undo another member's latest move; after, to tell the others of this one.
    let beat = async || match &admin.fleet {
        Some(fleet) => fleet.beat().await,
        None => false,
    };
    if order.table.is_some() {
        beat().await;
    }
    let saved = admin
        .guard
        .move_switch(|switch| switch.set(order.table.as_deref(), setting, calendar.now_ms()))
        .await;
    Ok(describe(&admin, order.table.clone(), Scope::of(beat().await), saved))
}
