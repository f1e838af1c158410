//! The SQL that removes triggers, and each log once nothing writes to it.

use super::{OURS, Schema, transaction};
use crate::db::postgres::Postgres;
use crate::db::{DbError, Dialect, Name, Session, Sql, TextRow, sql};
use crate::feed::Step;

const REMOVE: &str = include_str!("../../../../migrations/feed/postgres/2/remove.sql");
const REMOVE_FIRST: &str = include_str!("../../../../migrations/feed/postgres/1/remove.sql");

pub async fn uninstall(session: &mut Session, names: &[Name]) -> Result<Vec<Step>, DbError> {
    let mut steps = Vec::new();
    for name in names {
        let sql = drop_triggers(session, name).await?;
        if !sql.is_empty() {
            steps.push(Step::new(format!("the triggers on {name}"), transaction(&sql)));
        }
    }
    steps.extend(remove_unused(session, false).await?);
    Ok(steps)
}

/// Takes every trigger of ours off every table that this role may alter.
pub async fn uninstall_all(session: &mut Session) -> Result<Vec<Step>, DbError> {
    let triggers = triggers(session, &"pg_has_role(c.relowner, 'USAGE')".into()).await?;
    let tables = triggers.chunk_by(|one, other| Name::from(one) == Name::from(other));
    let step = |triggers: &[TextRow]| {
        let sql = transaction(&triggers.iter().map(drop_trigger).collect());
        Step::new(format!("the triggers on {}", Name::from(&triggers[0])), sql)
    };
    let mut steps: Vec<_> = tables.map(step).collect();
    steps.extend(remove_unused(session, false).await?);
    Ok(steps)
}

/// Drops the triggers that log for this table, also on partitions that it has since let go.
pub async fn drop_triggers(session: &mut Session, name: &Name) -> Result<Sql, DbError> {
    // A table that was renamed under version 1 shares its function with one that took its name.
    let condition = sql!(
        "t.tgfoid IN (SELECT tgfoid FROM pg_trigger WHERE tgrelid = {table} AND tgnargs = 1 AND tgparentid = 0)
         AND (t.tgname <> 'seawall_row' OR t.tgrelid = {table} OR t.tgrelid IN (SELECT inhrelid FROM pg_inherits))",
        table = Postgres.oid(name)
    );
    Ok(triggers(session, &condition).await?.iter().map(drop_trigger).collect())
}

/// As `(schema, table, trigger)`. A partition's copy of a trigger is left out, and goes with the original.
async fn triggers(session: &mut Session, condition: &Sql) -> Result<Vec<TextRow>, DbError> {
    let sql = sql!(
        "SELECT s.nspname, c.relname, t.tgname FROM {OURS}
         JOIN pg_class c ON c.oid = t.tgrelid JOIN pg_namespace s ON s.oid = c.relnamespace
         WHERE t.tgparentid = 0 AND {condition} ORDER BY c.relispartition, c.oid, 3",
        OURS,
        condition
    );
    session.rows(sql).await
}

fn drop_trigger(trigger: &TextRow) -> Sql {
    sql!(
        "DROP TRIGGER IF EXISTS {name} ON {table};\n",
        name = Postgres.identifier(trigger.text(2)),
        table = Postgres.table(&trigger.into())
    )
}

/// Removes the functions that no trigger calls, and the logs that no function writes, where this role
/// may, or else `whoever_owns` them.
pub async fn remove_unused(
    session: &mut Session,
    whoever_owns: bool,
) -> Result<Option<Step>, DbError> {
    let sql = sql!(
        "SELECT nspname, proname = 'installation' FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace
         WHERE proname IN ('installation', 'feed_secret')
           AND ({whoever_owns} OR pg_has_role(proowner, 'USAGE') AND has_schema_privilege(n.oid, 'USAGE'))
         ORDER BY 2 DESC, 1",
        whoever_owns
    );
    let mut removal = Sql::default();
    for row in session.rows(sql).await? {
        match Schema::parse(row.text(0)) {
            Some(Schema(1)) if row.flag(1) => removal.push(REMOVE_FIRST),
            Some(schema) if !row.flag(1) => {
                removal.push(Sql::fill(REMOVE, &[("schema", schema.sql())]))
            }
            _ => {}
        }
    }
    let step = Step::new("whatever of the feed no table uses", transaction(&removal));
    Ok((!removal.is_empty()).then_some(Step { is_tidying: true, ..step }))
}

/// The triggers and logs that the database has.
pub async fn remains(session: &mut Session) -> Result<Vec<String>, DbError> {
    let mut tables: Vec<_> =
        triggers(session, &"true".into()).await?.iter().map(Name::from).collect();
    tables.dedup();
    let logs = "SELECT nspname, pg_get_userbyid(relowner) FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                WHERE nspname ~ '^seawall(_[0-9]+)?$' AND relname IN ('feed_log', 'log_0') ORDER BY 1";
    let log = |row: &TextRow| {
        format!("the log in schema {}, which belongs to {}", row.text(0), row.text(1))
    };
    let mut remains: Vec<_> =
        tables.iter().map(|table| format!("the triggers on {table}")).collect();
    remains.extend(session.rows(logs).await?.iter().map(log));
    Ok(remains)
}
