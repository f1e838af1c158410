//! The SQL that adds the log and the triggers, and the SQL that removes them.

use super::triggers::{self, OURS};
use crate::db::sqlite::Sqlite;
use crate::db::{DbError, Dialect, Fault, Name, Session, Sql, TextRow, sql};
use crate::feed::Step;
use crate::feed::backend::Wanted;

/// The log trims itself, but never deletes its newest entry, so ids only grow. Each entry has a
/// random nonce, which tells this log from a copy that has since had other writes.
const LOG: &str = include_str!("../../../migrations/feed/sqlite/1/log.sql");
/// The most columns that can be logged for one table: the log has this many `value_` columns.
const WIDTH: usize = 12;

pub async fn install(session: &mut Session, wanted: &[Wanted]) -> Result<Vec<Step>, DbError> {
    let wal = Step::new(
        "WAL mode, so that readers don't block writers",
        "PRAGMA journal_mode = WAL;\n".into(),
    );
    let mut steps = vec![wal, step("the table seawall_log", &LOG.into())];
    for Wanted { name, columns, done } in wanted {
        if columns.len() > WIDTH {
            return Err(DbError::new(
                Fault::Schema,
                format!("the keys of {name} have over {WIDTH} columns"),
            ));
        }
        let Ok(created) = triggers::needed(session, name, columns).await? else { continue };
        let mut sql = drop_triggers(session, name).await?;
        sql.push_joined(created, ";\n");
        sql.push(";\n");
        steps.push(Step { done: *done, ..step(format!("the triggers on {}", name.table), &sql) });
    }
    Ok(steps)
}

pub async fn uninstall(session: &mut Session, names: &[Name]) -> Result<Vec<Step>, DbError> {
    let mut sql = Sql::default();
    for name in names {
        sql.push(drop_triggers(session, name).await?);
    }
    let followed =
        session.rows(sql!("SELECT tbl_name FROM sqlite_master WHERE {OURS}", OURS)).await?;
    if followed
        .iter()
        .all(|row| names.iter().any(|name| name.table.eq_ignore_ascii_case(row.text(0))))
    {
        sql.push("DROP TABLE IF EXISTS seawall_log;\n");
    }
    Ok(vec![step("the triggers, and seawall_log once no table is followed", &sql)])
}

async fn drop_triggers(session: &mut Session, name: &Name) -> Result<Sql, DbError> {
    let drop = |trigger: &TextRow| {
        sql!("DROP TRIGGER IF EXISTS {trigger};\n", trigger = Sqlite.identifier(trigger.text(0)))
    };
    Ok(triggers::installed(session, name).await?.iter().map(drop).collect())
}

fn step(about: impl Into<String>, sql: &Sql) -> Step {
    Step::new(about, sql!("BEGIN IMMEDIATE;\n{sql}COMMIT;\n", sql))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_has_a_column_for_each_value() {
        assert_eq!(LOG.matches(", value_").count(), WIDTH);
    }
}
