//! The SQL that adds the log and the triggers, and the SQL that removes them.

use super::log::{self, FOREIGN_LOG, Log, WIDTH};
use super::triggers::{self, Needed, OURS};
use crate::db::sqlite::Sqlite;
use crate::db::{DbError, Dialect, Fault, Name, Session, Sql, TextRow, sql};
use crate::feed::Step;
use crate::feed::backend::Wanted;

const ABOUT_THE_LOG: &str = "the table seawall_log. Writes fail if it is dropped, so hide it from \
    tools that drop the tables they don't know. In Alembic's env.py, give context.configure \
    `include_name=lambda name, type_, parents: name != 'seawall_log'`. In drizzle.config.ts, set \
    `tablesFilter: ['!seawall_log']`";

pub async fn install(session: &mut Session, wanted: &[Wanted]) -> Result<Vec<Step>, DbError> {
    let refuse = |why: String| Err(DbError::new(Fault::Schema, why));
    if Log::find(session).await? == Log::Foreign {
        return refuse(format!(
            "nothing was changed, since {FOREIGN_LOG}, and triggers that wrote to it would fail \
             the application's writes: rename or drop it, or serve with nothing installed"
        ));
    }
    let wal = Step::new(
        "WAL mode, so that readers don't block writers",
        "PRAGMA journal_mode = WAL;\n".into(),
    );
    let mut steps = vec![wal, step(ABOUT_THE_LOG, &log::CREATE.into())];
    for Wanted { name, columns, done } in wanted {
        if columns.len() > WIDTH {
            return refuse(format!("the keys of {name} have over {WIDTH} columns"));
        }
        let installed = triggers::installed(session, name).await?;
        let mut sql = drop_triggers(session, name).await?;
        match triggers::needed(session, name, columns).await? {
            Ok(Needed { current, .. }) => {
                let done = *done
                    && installed.len() == current.len()
                    && triggers::are_among(&current, &installed);
                sql.push_joined(current, ";\n");
                sql.push(";\n");
                steps.push(Step { done, ..step(format!("the triggers on {}", name.table), &sql) });
            }
            Err(_) if installed.is_empty() => {}
            // They would cost its writers, and not be trusted.
            Err(_) => steps.push(step(
                format!("no triggers on {}, in place of its old ones", name.table),
                &sql,
            )),
        }
    }
    Ok(steps)
}

pub async fn uninstall(session: &mut Session, names: &[Name]) -> Result<Vec<Step>, DbError> {
    let mut sql = Sql::default();
    for name in names {
        sql.push(drop_triggers(session, name).await?);
    }
    let is_listed =
        |table: &Name| names.iter().any(|name| name.table.eq_ignore_ascii_case(&table.table));
    let is_last = triggered_tables(session).await?.iter().all(is_listed);
    if is_last && Log::find(session).await? != Log::Foreign {
        sql.push("DROP TABLE IF EXISTS seawall_log;\n");
    }
    Ok(vec![step("the triggers, and seawall_log once no table is followed", &sql)])
}

pub async fn triggered_tables(session: &mut Session) -> Result<Vec<Name>, DbError> {
    let sql =
        sql!("SELECT DISTINCT 'main', tbl_name FROM sqlite_master WHERE {OURS} ORDER BY 2", OURS);
    Ok(session.rows(sql).await?.iter().map(Name::from).collect())
}

pub async fn remains(session: &mut Session) -> Result<Vec<String>, DbError> {
    let tables = triggered_tables(session).await?;
    let mut remains: Vec<_> =
        tables.iter().map(|name| format!("the triggers on {}", name.table)).collect();
    if Log::find(session).await? == Log::Ours {
        remains.push("the table seawall_log".into());
    }
    Ok(remains)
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
