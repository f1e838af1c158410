//! Reads the trigger log from a position, and turns its entries into changes.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::value::RawValue;
use twox_hash::XxHash3_64;

use super::cursor::LogCursor;
use crate::db::identity::PostgresRun;
use crate::db::postgres::Postgres;
use crate::db::{Column, DbError, Dialect, Fault, Session, Sql, TextRow, sql};
use crate::feed::backend::{Followed, Polled, Sink};
use crate::feed::{Datum, Event, Mark, Position};
use crate::model::key::KeyKind;

/// A replica that has more to replay, or receives nothing, is stalled once it stands still this long.
const STANDSTILL: Duration = Duration::from_millis(500);

/// The most backends that are remembered, which is far more than a pooler gives one user.
const MAX_BACKENDS: usize = 10_000;

/// Which of the log's keys to ask for. Any other drops its whole table.
#[derive(Clone, Copy)]
enum Keys {
    All,
    AsciiOnly,
}

#[derive(Default)]
pub struct Poller {
    /// How far a replica had replayed at the last poll.
    replayed: String,
    /// When a replica was last seen to be keeping up.
    kept_up_at: Option<Instant>,
    run: Option<PostgresRun>,
    /// The server's processes that are known to belong to `run`.
    backends: HashSet<u32>,
}

impl Poller {
    pub async fn poll(
        &mut self,
        session: &mut Session,
        from: Option<&Position>,
        relations: &[Followed],
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        let run = match &self.run {
            Some(run) => run.clone(),
            None => self.run.insert(PostgresRun::of(session).await?).clone(),
        };
        let holds = |from: &&Position| {
            serde_json::from_str::<LogCursor>(&from.cursor)
                .is_ok_and(|cursor| cursor.holds_on(&run))
        };
        let from = from.filter(holds);
        match self.read_log(session, &run, from, relations, Keys::All, sink).await {
            // Some encodings have characters that Unicode lacks, and one such key fails the statement.
            Err(error) if matches!(error.fault, Fault::Input | Fault::Data) => {
                self.read_log(session, &run, from, relations, Keys::AsciiOnly, sink).await
            }
            polled => polled,
        }
    }

    async fn read_log(
        &mut self,
        session: &mut Session,
        run: &PostgresRun,
        from: Option<&Position>,
        relations: &[Followed],
        keys: Keys,
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        let mut polled = Polled { position: from.cloned(), ..Polled::default() };
        let mut position = None;
        let mut server = TextRow::default();
        let sql = poll_sql(run, from, relations, keys);
        let read = session.run(sql, |_, row| {
            let row = row.to_text();
            match row.text(0) {
                "change" => report_change(&row, relations, sink),
                "redefined" => sink(relations[row.number::<usize>(1)].change(Event::Redefined)),
                "replica" => polled.stalled = self.is_stalled(&row),
                "position" => position = Some(row),
                "server" => server = row,
                _ => polled.gap = true,
            }
        });
        read.await?;
        self.check_run(session, run, server.number(1)).await?;

        if let Some(row) = position {
            let log = serde_json::from_str(row.text(2)).unwrap_or_default();
            let cursor =
                LogCursor { run: Some(run.clone()), lsn: server.text(2).parse().ok(), log };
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

    /// A connection to a pooler outlives a crash of the server. No backend does, so the run needs
    /// another look only when a new one answers.
    async fn check_run(
        &mut self,
        session: &mut Session,
        run: &PostgresRun,
        backend: u32,
    ) -> Result<(), DbError> {
        if self.backends.len() >= MAX_BACKENDS {
            self.backends.clear();
        }
        let is_new = self.backends.insert(backend);
        if is_new && PostgresRun::of(session).await?.name() != run.name() {
            return Err(DbError::moved());
        }
        Ok(())
    }

    fn is_stalled(&mut self, replica: &TextRow) -> bool {
        let is_receiving = replica.flag(1);
        let replayed = replica.text(2);
        let has_backlog = replica.text(3) == "true";
        let is_first_look = self.replayed.is_empty();
        let has_moved = !is_first_look && self.replayed != replayed;
        if has_moved || (is_receiving && (!has_backlog || is_first_look)) {
            self.kept_up_at = Some(Instant::now());
        }
        replayed.clone_into(&mut self.replayed);
        self.kept_up_at.is_none_or(|at| at.elapsed() > STANDSTILL)
    }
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
         SELECT 'server', pg_backend_pid(), {lsn}",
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
                relation.row_change(side(relation, old), side(relation, new))
            }
            None => relation.change(Event::AnyRows),
        });
    }
}

/// The trigger logs nulls for the side that has no row.
fn side(relation: &Followed, logged: &[&RawValue]) -> Option<Vec<Datum>> {
    if logged.iter().all(|value| value.get() == "null") {
        return None;
    }
    let value_of = |column: &Column| {
        let value = relation.logged_place(column).and_then(|place| logged.get(place));
        value.map_or(Datum::Unknown, |value| datum(column, value.get()))
    };
    Some(relation.columns.iter().map(value_of).collect())
}

fn datum(column: &Column, json: &str) -> Datum {
    if json == "null" {
        return Datum::Null;
    }
    // What is not a JSON string is a number or a boolean, and is its own text.
    let text = serde_json::from_str::<String>(json).unwrap_or_else(|_| json.to_owned());
    let is_escaped = column.key == Some(KeyKind::Binary) && !text.starts_with("\\x");
    Datum::Text(if is_escaped { hex::encode(unescape(text.as_bytes())) } else { text })
}

/// Reads binary as a writer on `bytea_output = escape` logs it: a backslash doubled, and any byte
/// that can't be printed as a backslash and three octal digits. So it never begins as hex does.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    loop {
        let (byte, rest) = match text {
            [] => return bytes,
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', high, middle, low, rest @ ..] => {
                ((high & 3) << 6 | (middle & 7) << 3 | (low & 7), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        text = rest;
    }
}
