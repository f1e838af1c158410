//! Reads version 1 of the trigger log, so that answers stay fresh until `feed install` has migrated it.
//! Its logic is in the database, in `seawall.poll`.

mod inspect;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use twox_hash::XxHash3_64;

pub use self::inspect::following;
use super::cursor::keeps_commits;
use super::look::Look;
use super::triggers::row_values;
use crate::db::identity::PostgresRun;
use crate::db::postgres::Postgres;
use crate::db::{DbError, Dialect, Fault, Session, Sql, TextRow, sql};
use crate::feed::backend::{Followed, Polled, Sink};
use crate::feed::{Event, Mark, Position};
use crate::model::flush::FlushCause;

/// Which of the log's keys to ask for. Any other drops its whole table.
#[derive(Clone, Copy)]
enum Keys {
    All,
    AsciiOnly,
}

#[derive(Serialize, Deserialize)]
struct LogCursor {
    /// The first release saved neither this nor `lsn`.
    run: Option<PostgresRun>,
    /// The end of the write-ahead log, just after the poll.
    lsn: Option<u64>,
    /// What `seawall.poll` gave, and takes back.
    #[serde(flatten)]
    log: Map<String, Value>,
}

impl LogCursor {
    /// Whether the server is known to hold every commit that it held when this was read.
    fn holds_on(&self, now: &PostgresRun) -> bool {
        let Some(then) = &self.run else {
            let seconds = |time: &str| time.parse::<f64>().ok();
            let never_crashed = seconds(&now.recovered) <= seconds(&now.started);
            return never_crashed && self.log.get("boot").is_some_and(|boot| *boot == now.started);
        };
        keeps_commits(then, self.lsn, now)
    }
}

pub async fn poll(
    session: &mut Session,
    look: &Look,
    from: Option<&Position>,
    relations: &[Followed],
    sink: Sink<'_>,
) -> Result<Polled, DbError> {
    let holds = |from: &&Position| {
        serde_json::from_str::<LogCursor>(&from.cursor).is_ok_and(|it| it.holds_on(&look.run))
    };
    let from = from.filter(holds);
    match read_log(session, &look.run, from, relations, Keys::All, sink).await {
        // Some encodings have characters that Unicode lacks, and one such key fails the statement.
        Err(error) if matches!(error.fault, Fault::Input | Fault::Data) => {
            read_log(session, &look.run, from, relations, Keys::AsciiOnly, sink).await
        }
        polled => polled,
    }
}

async fn read_log(
    session: &mut Session,
    run: &PostgresRun,
    from: Option<&Position>,
    relations: &[Followed],
    keys: Keys,
    sink: Sink<'_>,
) -> Result<Polled, DbError> {
    let mut polled = Polled { position: from.cloned(), ..Polled::default() };
    let mut position = None;
    let mut lsn = None;
    let read = session.run(poll_sql(run, from, relations, keys), |_, row| {
        let row = row.to_text();
        match row.text(0) {
            "change" => report_change(&row, relations, sink),
            "redefined" => sink(
                relations[row.number::<usize>(1)].change(Event::Redefined(FlushCause::Definition)),
            ),
            "replica" => {}
            "position" => position = Some(row),
            "lsn" => lsn = row.text(1).parse().ok(),
            _ => polled.gap = true,
        }
    });
    read.await?;

    if let Some(row) = position {
        let log = serde_json::from_str(row.text(2)).unwrap_or_default();
        let cursor = LogCursor { run: Some(run.clone()), lsn, log };
        let (sequence, installation) = row.text(3).split_once(' ').unwrap_or_default();
        let lineage = format!("{} {installation}", run.name());
        polled.position = Some(Position {
            mark: Mark {
                lineage: XxHash3_64::oneshot(lineage.as_bytes()),
                sequence: sequence.parse().unwrap_or_default(),
            },
            cursor: serde_json::to_string(&cursor).unwrap_or_default(),
        });
    }
    Ok(polled)
}

fn poll_sql(run: &PostgresRun, from: Option<&Position>, relations: &[Followed], keys: Keys) -> Sql {
    let cursor = Postgres.text(from.map_or("{}", |from| &from.cursor));
    let oid = |relation: &Followed| {
        let table = Postgres.text(Postgres.table(&relation.name).as_str());
        sql!("to_regclass({table})", table)
    };
    let version = |relation: &Followed| Postgres.text(&relation.following.version);
    let tables = Sql::join(relations.iter().map(oid), ",");
    let versions = Sql::join(relations.iter().map(version), ",");
    let columns = match keys {
        Keys::All => "*",
        Keys::AsciiOnly => {
            "kind, number, CASE WHEN first COLLATE \"C\" ~ '^[ -~]*$' THEN first END, second"
        }
    };
    // A standby has no insert position, and some hosted servers withhold it. Neither shows a timeline.
    let lsn = if run.timeline.is_some() { "pg_current_wal_insert_lsn() - '0/0'" } else { "NULL" };
    sql!(
        "SELECT /* seawall:feed */ {columns} FROM seawall.poll({cursor}, ARRAY[{tables}]::oid[], ARRAY[{versions}]::text[]);
         SELECT 'lsn', {lsn}",
        columns,
        cursor,
        tables,
        versions,
        lsn
    )
}

/// An entry holds the logged columns of the old row, and then those of the new one.
fn report_change(entry: &TextRow, relations: &[Followed], sink: Sink<'_>) {
    let values = entry.get(2).and_then(|json| serde_json::from_str::<Vec<&RawValue>>(json).ok());
    for relation in relations.iter().filter(|relation| relation.following.tag == entry.text(1)) {
        sink(match &values {
            Some(values) => {
                let (old, new) = values.split_at(values.len() / 2);
                relation.row_change(row_values(relation, old), row_values(relation, new))
            }
            None => relation.change(Event::AnyRows(FlushCause::BulkWrite)),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::super::cursor::tests::run;
    use super::*;

    #[test]
    fn a_cursor_of_the_first_release_holds_on_the_run_that_wrote_it() {
        let cursor: LogCursor = serde_json::from_str(r#"{"boot": "10.5", "next": 7}"#).unwrap();
        assert!(cursor.holds_on(&run("10.5", "9.5", "1", 0)));
        assert!(!cursor.holds_on(&run("10.5", "15", "1", 0)));
        assert!(!cursor.holds_on(&run("20", "9.5", "1", 0)));
    }
}
