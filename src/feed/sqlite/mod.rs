//! SQLite's feed: a trigger log, read when `data_version` moves. A table with no triggers is
//! dropped whole by any commit.

mod conflicts;
mod schema;
mod user_triggers;

use std::sync::Arc;

use async_trait::async_trait;

use self::schema::{Table, Unfollowable};
use self::user_triggers::Definitions;
use super::{
    Feed, INSTALL_ADVICE, Logged, Polled, Sink, Step, Wanted, logged_places, plans_tagged, report,
};
use crate::cache::{Change, Mark, Position};
use crate::db::sqlite::Sqlite;
use crate::db::{
    Cell, Coverage, DbError, Dialect, Fault, Following, Name, Plan, Row, Session, TextRow,
};

/// Stands in each trigger, before the list of logged columns. Triggers of another version don't
/// match what this one would write, and so are not trusted.
const HEADER: &str = "-- seawall 1 ";
/// The most columns that can be logged for one table.
const WIDTH: usize = 12;
const RETAINED: u32 = 100_000;
/// Where the values start in a row of the log.
const FIRST_VALUE: usize = 4;

#[derive(Default)]
pub(super) struct TriggerLog {
    data_version: Option<String>,
}

#[async_trait]
impl Feed for TriggerLog {
    async fn inspect(&mut self, session: &mut Session, name: &Name) -> Result<Following, DbError> {
        let version = session.row("PRAGMA schema_version").await?.text(0).into();
        let following = Following { version, ..Following::default() };
        let table = format!("SELECT type FROM pragma_table_list({})", Sqlite.text(&name.table));
        if session.row(&table).await?.text(0) != "table" {
            return Ok(following
                .limited(Coverage::Table, "views and virtual tables have no triggers to follow"));
        }
        let installed = triggers_on(session, name).await?;
        let header = installed
            .iter()
            .find_map(|trigger| trigger.text(1).split_once(HEADER)?.1.lines().next());
        let logged: Vec<String> =
            header.and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default();
        let expected = triggers(session, name, &logged).await?;
        let has_log = session
            .row("SELECT count(*) FROM sqlite_master WHERE name = 'seawall_log'")
            .await?
            .flag(0);
        let following =
            Following { tag: super::tag(name, &logged).to_string(), logged, ..following };
        Ok(match expected {
            Err(Unfollowable(why)) => following.limited(Coverage::Table, why),
            Ok(expected)
                if has_log
                    && expected
                        .iter()
                        .all(|sql| installed.iter().any(|found| found.text(1) == sql)) =>
            {
                following.limited(
                    Coverage::Keys,
                    format!("its triggers don't log this key: {INSTALL_ADVICE}"),
                )
            }
            Ok(_) => following.limited(Coverage::Table, INSTALL_ADVICE),
        })
    }

    async fn poll(
        &mut self,
        session: &mut Session,
        from: Option<&Position>,
        plans: &[Arc<Plan>],
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        let data_version = session.row("PRAGMA data_version").await?.text(0).to_owned();
        let mut polled = Polled { position: from.cloned(), ..Polled::default() };
        let previous = self.data_version.replace(data_version);
        if previous == self.data_version {
            return Ok(polled);
        }
        if plans.iter().any(|plan| plan.shape.coverage == Coverage::Keys) {
            (polled.position, polled.gap) = read_log(session, from, plans, sink).await?;
        } else {
            (polled.position, polled.gap) = (None, previous.is_none());
        }
        let schema = session.row("PRAGMA schema_version").await?;
        for (index, plan) in plans.iter().enumerate() {
            if plan.following.version != schema.text(0) {
                polled.redefined.push(index);
            } else if plan.shape.coverage == Coverage::Table {
                sink(index, Change::Everything);
            }
        }
        Ok(polled)
    }

    async fn install(
        &mut self,
        session: &mut Session,
        wanted: &[Wanted],
    ) -> Result<Vec<Step>, DbError> {
        let values: String = (1..=WIDTH).map(|n| format!(", value_{n}")).collect();
        // The newest entry is never deleted, so ids only grow. The nonce tells this log from a copy
        // that has gone its own way.
        let log = format!(
            "CREATE TABLE IF NOT EXISTS seawall_log (id INTEGER PRIMARY KEY, nonce INTEGER DEFAULT (random()), tag INTEGER, present INTEGER{values});\n\
             CREATE TRIGGER IF NOT EXISTS seawall_log_trim AFTER INSERT ON seawall_log WHEN NEW.id % 256 = 0\n\
             BEGIN DELETE FROM seawall_log WHERE id <= NEW.id - {RETAINED}; END;\n\
             INSERT INTO seawall_log (tag) SELECT -1 WHERE NOT EXISTS (SELECT 1 FROM seawall_log);\n"
        );
        let wal = Step::new(
            "WAL mode, so that readers don't block writers",
            "PRAGMA journal_mode = WAL;\n".into(),
        );
        let mut steps = vec![wal, step("the table seawall_log", &log)];
        for Wanted { name, columns, done } in wanted {
            if columns.len() > WIDTH {
                return Err(DbError::new(
                    Fault::Schema,
                    format!("the keys of {name} have over {WIDTH} columns"),
                ));
            }
            let Ok(created) = triggers(session, name, columns).await? else { continue };
            let sql = drop_triggers(session, name).await? + &created.join(";\n") + ";\n";
            steps.push(Step {
                done: *done,
                ..step(format!("the triggers on {}", name.table), &sql)
            });
        }
        Ok(steps)
    }

    async fn uninstall(
        &mut self,
        session: &mut Session,
        names: &[Name],
    ) -> Result<Vec<Step>, DbError> {
        let mut sql = String::new();
        for name in names {
            sql += &drop_triggers(session, name).await?;
        }
        let followed =
            session.rows(&format!("SELECT tbl_name FROM sqlite_master WHERE {OURS}")).await?;
        if followed
            .iter()
            .all(|row| names.iter().any(|name| name.table.eq_ignore_ascii_case(row.text(0))))
        {
            sql += "DROP TABLE IF EXISTS seawall_log;\n";
        }
        Ok(vec![step("the triggers, and seawall_log once no table is followed", &sql)])
    }
}

/// Gives the new position, and whether there was a gap: the last entry seen must still be there.
async fn read_log(
    session: &mut Session,
    from: Option<&Position>,
    plans: &[Arc<Plan>],
    sink: Sink<'_>,
) -> Result<(Option<Position>, bool), DbError> {
    let mark = |row: &Row<'_>| match (row.cell(0), row.cell(1)) {
        (Cell::Integer(id), Cell::Integer(nonce)) => {
            Some(Mark { lineage: nonce as u64, sequence: id as u64 })
        }
        _ => None,
    };
    let (mut last, mut continuous) = (None, false);
    if let Some(from) = from {
        let sql =
            format!("SELECT * FROM seawall_log WHERE id >= {} ORDER BY id", from.mark.sequence);
        let read = session.run(&sql, |_, row| {
            let first = last.is_none();
            last = mark(&row);
            if first {
                continuous = last == Some(from.mark);
            } else if let (true, Cell::Integer(tag)) = (continuous, row.cell(2)) {
                apply(&row, &tag.to_string(), plans, sink);
            }
        });
        read.await?;
    }
    if !continuous {
        last = None;
        session
            .run("SELECT * FROM seawall_log ORDER BY id DESC LIMIT 1", |_, row| last = mark(&row))
            .await?;
    }
    Ok((last.map(|mark| Position { mark, cursor: String::new() }), !continuous))
}

fn apply(entry: &Row<'_>, tag: &str, plans: &[Arc<Plan>], sink: Sink<'_>) {
    for (index, plan) in
        plans_tagged(plans, tag).filter(|(_, plan)| plan.shape.coverage == Coverage::Keys)
    {
        let cells: Vec<_> =
            logged_places(plan).map(|place| entry.cell(FIRST_VALUE + place)).collect();
        // Values are logged as they are stored, so a key that can't be read can't be cached either.
        let key = plan.key_of(|part| cells[part]).map_or(Logged::Nothing, Logged::Key);
        match entry.cell(3) {
            Cell::Integer(0) => report(sink, index, plan, key, Logged::Nothing),
            _ => report(sink, index, plan, Logged::Nothing, key),
        }
    }
}

const OURS: &str = "type = 'trigger' AND name GLOB 'seawall_*' AND tbl_name <> 'seawall_log'";

const EVENTS: [&str; 5] =
    ["AFTER INSERT", "AFTER UPDATE", "AFTER DELETE", "BEFORE INSERT", "BEFORE UPDATE"];

fn trigger_name(name: &Name, event: &str) -> String {
    format!("seawall_{}_{}", name.table, event.to_lowercase().replace(' ', "_"))
}

/// With any that took its names along when an earlier table of this name was renamed.
async fn triggers_on(session: &mut Session, name: &Name) -> Result<Vec<TextRow>, DbError> {
    let names = EVENTS.map(|event| Sqlite.text(&trigger_name(name, event))).join(", ");
    let table = Sqlite.text(&name.table);
    session
        .rows(&format!(
            "SELECT name, sql FROM sqlite_master WHERE {OURS} AND (tbl_name = {table} COLLATE NOCASE OR name IN ({names}))"
        ))
        .await
}

async fn drop_triggers(session: &mut Session, name: &Name) -> Result<String, DbError> {
    let drop = |trigger: &TextRow| {
        format!("DROP TRIGGER IF EXISTS {};\n", Sqlite.identifier(trigger.text(0)))
    };
    Ok(triggers_on(session, name).await?.iter().map(drop).collect())
}

/// The triggers that the table needs as it is now, or why no triggers would do.
async fn triggers(
    session: &mut Session,
    name: &Name,
    columns: &[String],
) -> Result<Result<Vec<String>, Unfollowable>, DbError> {
    let table = Table::read(session, name).await?;
    let definitions = Definitions::read(session).await?;
    Ok(conflicts::conditions(&table, columns).and_then(|conflicts| {
        definitions.check_logging_is_reached(name)?;
        // With one column to an index, the trigger's own write is searched for as any other is.
        if table.has_compound_index() {
            definitions.check_new_row_is_final(name)?;
        }
        Ok(trigger_sql(name, columns, &conflicts))
    }))
}

fn trigger_sql(name: &Name, columns: &[String], conflicts: &[String]) -> Vec<String> {
    let (tag, table) = (super::tag(name, columns), Sqlite.identifier(&name.table));
    let of = |row: &str| {
        columns
            .iter()
            .map(|column| format!("{row}{}", Sqlite.identifier(column)))
            .collect::<Vec<_>>()
    };
    let values: String = (1..=columns.len()).map(|n| format!(", value_{n}")).collect();
    let log = |present: u8, row: &str, rest: &str| {
        format!(
            "  INSERT INTO seawall_log (tag, present{values}) SELECT {tag}, {present}, {}{rest};\n",
            of(row).join(", ")
        )
    };
    let moved = of("OLD.")
        .into_iter()
        .zip(of("NEW."))
        .map(|(old, new)| format!("{old} IS NOT {new} COLLATE BINARY"));
    let moved = format!(" WHERE {}", moved.collect::<Vec<_>>().join(" OR "));
    let displaced: String = conflicts
        .iter()
        .map(|condition| log(1, "", &format!(" FROM {table} WHERE {condition}")))
        .collect();
    let after =
        [log(1, "NEW.", ""), log(0, "OLD.", &moved) + &log(1, "NEW.", ""), log(0, "OLD.", "")];
    // REPLACE fires no delete trigger for the rows that it displaces, so they are logged before.
    let bodies = EVENTS.into_iter().zip(after.into_iter().chain([displaced.clone(), displaced]));
    let list = serde_json::Value::from(columns);
    let create = |(event, body): (&str, String)| {
        let trigger = Sqlite.identifier(&trigger_name(name, event));
        format!("CREATE TRIGGER {trigger} {event} ON {table} BEGIN {HEADER}{list}\n{body}END")
    };
    bodies.filter(|(_, body)| !body.is_empty()).map(create).collect()
}

fn step(about: impl Into<String>, sql: &str) -> Step {
    Step::new(about, format!("BEGIN IMMEDIATE;\n{sql}COMMIT;\n"))
}
