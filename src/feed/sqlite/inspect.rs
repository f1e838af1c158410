//! Whether a table's triggers are in place, and log every change to it.

use super::schema::Unfollowable;
use super::triggers::{self, HEADER};
use crate::db::sqlite::Sqlite;
use crate::db::{Coverage, DbError, Dialect, Following, Name, Session, Sql, sql};
use crate::feed::backend::{self, INSTALL_ADVICE};

pub async fn following(session: &mut Session, name: &Name) -> Result<Following, DbError> {
    let version = session.row("PRAGMA schema_version").await?.text(0).into();
    let following = Following { version, ..Following::default() };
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
    let expected = triggers::needed(session, name, &logged).await?;
    let has_log =
        session.row("SELECT count(*) FROM sqlite_master WHERE name = 'seawall_log'").await?.flag(0);
    let following = Following { tag: backend::tag(name, &logged).to_string(), logged, ..following };
    let is_installed = |sql: &Sql| installed.iter().any(|found| found.text(1) == sql.as_str());
    Ok(match expected {
        Err(Unfollowable(why)) => following.limited(Coverage::Table, why),
        Ok(expected) if has_log && expected.iter().all(is_installed) => following
            .limited(Coverage::Keys, format!("its triggers don't log this key: {INSTALL_ADVICE}")),
        Ok(_) => following.limited(Coverage::Table, INSTALL_ADVICE),
    })
}
