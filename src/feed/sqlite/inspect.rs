//! Whether a table's triggers are in place, log every change to it, and do its writers no harm.

use super::conflicts::GUARD;
use super::log::{FOREIGN_LOG, Log};
use super::schema::Unfollowable;
use super::triggers::{self, HEADER, Needed, OURS};
use crate::db::sqlite::Sqlite;
use crate::db::{Coverage, DbError, Dialect, Following, Name, Session, TextRow, sql};
use crate::feed::backend::{self, INSTALL_ADVICE};

pub async fn following(session: &mut Session, name: &Name) -> Result<Following, DbError> {
    let version = session.row("PRAGMA schema_version").await?.text(0).into();
    let following =
        by_triggers(session, name, Following { version, ..Following::default() }).await?;
    // As the advice too, which is what the status and the log show.
    Ok(match failing_writes(session).await? {
        Some(why) => {
            Following { warning: Some(why.clone()), ..following.limited(Coverage::Table, why) }
        }
        None => following,
    })
}

/// As far as the triggers go, if the log is there.
async fn by_triggers(
    session: &mut Session,
    name: &Name,
    following: Following,
) -> Result<Following, DbError> {
    let table =
        sql!("SELECT type FROM pragma_table_list({table})", table = Sqlite.text(&name.table));
    if session.row(&table).await?.text(0) != "table" {
        return Ok(following
            .limited(Coverage::Table, "views and virtual tables have no triggers to follow"));
    }
    let installed = triggers::installed(session, name).await?;
    let header =
        installed.iter().find_map(|trigger| trigger.text(1).split_once(HEADER)?.1.lines().next());
    let logged: Vec<String> =
        header.and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default();
    let needed = triggers::needed(session, name, &logged).await?;
    let warning = may_scan(&installed, needed.as_ref().ok()).then(|| {
        format!("its triggers scan the table on each write once a unique index is dropped: {INSTALL_ADVICE}")
    });
    let tag = backend::tag(name, &logged).to_string();
    let following = Following { tag, logged, warning, ..following };
    let are_installed = |triggers| triggers::are_among(triggers, &installed);
    Ok(match &needed {
        Err(Unfollowable(why)) => following.limited(Coverage::Table, why),
        Ok(Needed { current, first }) if are_installed(current) || are_installed(first) => following
            .limited(Coverage::Keys, format!("its triggers don't log this key: {INSTALL_ADVICE}")),
        Ok(_) if installed.is_empty() => following.limited(
            Coverage::Table,
            format!("after each commit, the rows in use are read again. To keep the others too, {INSTALL_ADVICE}, which adds triggers"),
        ),
        Ok(_) => following
            .limited(Coverage::Table, format!("its triggers no longer fit it: {INSTALL_ADVICE}")),
    })
}

/// Whether one of the triggers searches for displaced rows with no guard, and may need one.
fn may_scan(installed: &[TextRow], needed: Option<&Needed>) -> bool {
    let is_current = |sql: &str| {
        needed.is_some_and(|needed| needed.current.iter().any(|current| current.as_str() == sql))
    };
    let searches = installed.iter().filter(|trigger| {
        ["_before_insert", "_before_update"].iter().any(|end| trigger.text(0).ends_with(end))
    });
    searches.map(|trigger| trigger.text(1)).any(|sql| !sql.contains(GUARD) && !is_current(sql))
}

/// What to tell the operator if triggers, on any table, have lost their log.
async fn failing_writes(session: &mut Session) -> Result<Option<String>, DbError> {
    let (cause, first) = match Log::find(session).await? {
        Log::Ours => return Ok(None),
        Log::Missing => ("seawall_log is gone", ""),
        Log::Foreign => (FOREIGN_LOG, "rename or drop it, and "),
    };
    let tables = sql!(
        "SELECT group_concat(tbl_name, ', ') FROM (SELECT DISTINCT tbl_name FROM sqlite_master WHERE {OURS})",
        OURS
    );
    Ok(session.row(&tables).await?.get(0).map(|tables| {
        format!(
            "the application's writes to {tables} are failing, because {cause} and the triggers \
             remain: {first}{INSTALL_ADVICE} to repair it, or `seawall feed uninstall` to remove them"
        )
    }))
}
