//! The SQL that adds the log and the triggers, and the SQL that removes them.

use super::VERSION;
use super::inspect::family;
use crate::db::postgres::Postgres;
use crate::db::{DbError, Dialect, Name, Session, Sql, sql};
use crate::feed::Step;
use crate::feed::backend::{self, Wanted};

const LOG: &str = include_str!("../../../migrations/feed/postgres/1/log.sql");
const TABLE: &str = include_str!("../../../migrations/feed/postgres/1/table.sql");
const REMOVE: &str = include_str!("../../../migrations/feed/postgres/1/remove.sql");
/// The log is this many tables, which writers fill and empty in turn.
const SEGMENTS: usize = 4;

pub async fn install(session: &mut Session, wanted: &[Wanted]) -> Result<Vec<Step>, DbError> {
    let mut steps = Vec::new();
    for Wanted { name, columns, done } in wanted {
        let targets = trigger_targets(session, name).await?;
        if targets.is_empty() {
            continue;
        }
        let tag = backend::tag(name, columns);
        let of = |row: &'static str| {
            let fields = columns
                .iter()
                .map(|column| sql!("{row}.{column}", row, column = Postgres.identifier(column)));
            Sql::join(fields, ", ")
        };
        let again = sql!(
            "SELECT pg_catalog.json_build_array({old}, {new})",
            old = of("($1)"),
            new = of("($2)")
        );
        let mut sql = fill(
            TABLE,
            &[
                ("tag", sql!("{tag}", tag)),
                ("old", of("OLD")),
                ("new", of("NEW")),
                ("again", Postgres.text(again.as_str())),
            ],
        );
        let argument = Postgres.text(&serde_json::Value::from(columns.clone()).to_string());
        for table in targets {
            // ALWAYS, so that it fires for writers in replica role too.
            sql.push(sql!(
                "DROP TRIGGER IF EXISTS seawall_row ON {table};\n\
                 CREATE TRIGGER seawall_row AFTER INSERT OR UPDATE OR DELETE ON {table}\n  \
                 FOR EACH ROW EXECUTE FUNCTION seawall.changed_{tag}({argument});\n\
                 ALTER TABLE {table} ENABLE ALWAYS TRIGGER seawall_row;\n",
                table,
                tag,
                argument
            ));
        }
        steps.push(Step { done: *done, ..step(format!("the trigger on {name}"), &sql) });
    }
    if !steps.is_empty() {
        let log = step("the log in schema seawall", &fill(LOG, &[("version", VERSION.into())]));
        steps.insert(0, Step { done: steps.iter().all(|step| step.done), ..log });
    }
    Ok(steps)
}

pub async fn uninstall(session: &mut Session, names: &[Name]) -> Result<Vec<Step>, DbError> {
    let mut steps = Vec::new();
    for name in names {
        let drop = |table: Sql| sql!("DROP TRIGGER IF EXISTS seawall_row ON {table};\n", table);
        let sql: Sql = trigger_targets(session, name).await?.into_iter().map(drop).collect();
        steps.push(step(format!("the trigger on {name}"), &sql));
    }
    steps.push(step("the log in schema seawall, once no table is followed", &fill(REMOVE, &[])));
    Ok(steps)
}

/// The tables that need a trigger of their own. A partition gets its parent's by itself, but a
/// table that inherits does not.
async fn trigger_targets(session: &mut Session, name: &Name) -> Result<Vec<Sql>, DbError> {
    let sql = sql!(
        "{family} SELECT n.nspname, c.relname FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
         WHERE c.relkind IN ('r', 'p') AND (c.oid = {oid} OR NOT c.relispartition)",
        family = family(name),
        oid = Postgres.oid(name),
    );
    Ok(session.rows(&sql).await?.iter().map(|row| Postgres.table(&row.into())).collect())
}

fn step(about: impl Into<String>, sql: &Sql) -> Step {
    // While this waits for a table's lock, the application's writers queue behind it, so it gives
    // up soon.
    Step::new(about, sql!("BEGIN;\nSET LOCAL lock_timeout = '500ms';\n{sql}COMMIT;\n", sql))
}

/// Fills in a template's `{names}`, and repeats each line that has `{n}` for every segment.
fn fill(template: &'static str, values: &[(&str, Sql)]) -> Sql {
    let mut filled = Sql::default();
    for line in template.split_inclusive('\n') {
        let copies = if line.contains("{n}") { SEGMENTS } else { 1 };
        for n in 0..copies {
            filled.push(Sql::fill(line, &[values, &[("n", sql!("{n}", n))]].concat()));
        }
    }
    filled
}
