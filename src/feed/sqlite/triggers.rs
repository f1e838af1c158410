//! The text of our triggers. It is a released format: an installed trigger is trusted only if it
//! matches what this module would write.

use super::conflicts::{self, Edition};
use super::schema::{TableSchema, Unfollowable};
use super::user_triggers::Definitions;
use crate::db::sqlite::Sqlite;
use crate::db::{DbError, Dialect, Name, Session, Sql, TextRow, sql};
use crate::feed::backend;

/// Stands in each trigger, before the list of logged columns. Triggers of another version don't
/// match what this one would write, and so are not trusted.
pub const HEADER: &str = "-- seawall 1 ";

/// The condition for our triggers on the application's tables, in `sqlite_master`.
pub const OURS: &str = "type = 'trigger' AND name GLOB 'seawall_*' AND tbl_name <> 'seawall_log'";

const EVENTS: [&str; 5] =
    ["AFTER INSERT", "AFTER UPDATE", "AFTER DELETE", "BEFORE INSERT", "BEFORE UPDATE"];

fn trigger_name(name: &Name, event: &str) -> String {
    format!("seawall_{}_{}", name.table, event.to_lowercase().replace(' ', "_"))
}

/// Our triggers on a table, as `(name, SQL)`. A table that is renamed keeps its triggers, so this
/// also lists any on another table that hold the names which this table's would take.
pub async fn installed(session: &mut Session, name: &Name) -> Result<Vec<TextRow>, DbError> {
    let names = Sql::join(EVENTS.map(|event| Sqlite.text(&trigger_name(name, event))), ", ");
    let table = Sqlite.text(&name.table);
    session
        .rows(sql!(
            "SELECT name, sql FROM sqlite_master WHERE {OURS} AND (tbl_name = {table} COLLATE NOCASE OR name IN ({names}))",
            OURS,
            table,
            names
        ))
        .await
}

/// The triggers that log every change to a table, in each [`Edition`].
pub struct Needed {
    pub current: Vec<Sql>,
    pub first: Vec<Sql>,
}

/// Whether each of `triggers` is among those that [`installed`] gave.
pub fn are_among(triggers: &[Sql], installed: &[TextRow]) -> bool {
    triggers.iter().all(|sql| installed.iter().any(|found| found.text(1) == sql.as_str()))
}

/// The triggers that the table needs as it is now, or why no triggers would do.
pub async fn needed(
    session: &mut Session,
    name: &Name,
    columns: &[String],
) -> Result<Result<Needed, Unfollowable>, DbError> {
    let table = TableSchema::read(session, name).await?;
    let definitions = Definitions::read(session).await?;
    let written = |edition| {
        let conflicts = conflicts::conditions(&table, columns, edition)?;
        Ok(trigger_sql(name, columns, &conflicts))
    };
    Ok(written(Edition::Guarded).and_then(|current| {
        definitions.check_logging_is_reached(name)?;
        // With one column to an index, the trigger's own write is searched for as any other is.
        if table.has_compound_index() {
            definitions.check_new_row_is_final(name)?;
        }
        Ok(Needed { current, first: written(Edition::First)? })
    }))
}

fn trigger_sql(name: &Name, columns: &[String], conflicts: &[Sql]) -> Vec<Sql> {
    let tag = backend::tag(name, columns);
    let table = Sqlite.identifier(&name.table);
    let quoted: Vec<_> = columns.iter().map(|column| Sqlite.identifier(column)).collect();
    let values: Sql = (1..=columns.len()).map(|n| sql!(", value_{n}", n)).collect();
    // `present` is 0 for a key that is gone, and 1 for a key that may have a row.
    let log = |present: u32, row: &'static str, rest: Sql| {
        let fields =
            Sql::join(quoted.iter().map(|column| sql!("{row}{column}", row, column)), ", ");
        sql!(
            "  INSERT INTO seawall_log (tag, present{values}) SELECT {tag}, {present}, {fields}{rest};\n",
            values,
            tag,
            present,
            fields,
            rest
        )
    };
    let changed =
        quoted.iter().map(|column| sql!("OLD.{column} IS NOT NEW.{column} COLLATE BINARY", column));
    let if_key_changed = sql!(" WHERE {changed}", changed = Sql::join(changed, " OR "));

    let inserted = log(1, "NEW.", Sql::default());
    let updated = sql!("{moved}{inserted}", moved = log(0, "OLD.", if_key_changed), inserted);
    let deleted = log(0, "OLD.", Sql::default());
    // REPLACE fires no delete trigger for the rows that it displaces, so they are logged before.
    let displaced: Sql = conflicts
        .iter()
        .map(|condition| log(1, "", sql!(" FROM {table} WHERE {condition}", table, condition)))
        .collect();
    let bodies = EVENTS.into_iter().zip([inserted, updated, deleted, displaced.clone(), displaced]);

    // The names come from the catalog. JSON escapes line breaks, so none can end the comment.
    let list = Sql::verbatim(serde_json::Value::from(columns).to_string());
    let create = |(event, body): (&'static str, Sql)| {
        let trigger = Sqlite.identifier(&trigger_name(name, event));
        sql!(
            "CREATE TRIGGER {trigger} {event} ON {table} BEGIN {HEADER}{list}\n{body}END",
            trigger,
            event,
            table,
            HEADER,
            list,
            body
        )
    };
    bodies.filter(|(_, body)| !body.is_empty()).map(create).collect()
}
