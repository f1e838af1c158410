//! Reads the trigger log from a position, and turns its entries into changes.

use crate::db::{Cell, Column, DbError, Row, Session, sql};
use crate::feed::backend::{Followed, Polled, Sink};
use crate::feed::{Datum, Event, Mark, Position};
use crate::model::flush::FlushCause;
use crate::model::key::Key;

/// Where the values start in a row of the log.
const FIRST_VALUE: usize = 4;

#[derive(Default)]
pub struct Poller {
    /// As of the last poll. Any commit changes it.
    version: Option<u64>,
}

impl Poller {
    pub async fn poll(
        &mut self,
        session: &mut Session,
        from: Option<&Position>,
        relations: &[Followed],
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        let previous = std::mem::replace(&mut self.version, session.file_version().await?);
        if previous == self.version {
            return Ok(Polled { position: from.cloned(), ..Polled::default() });
        }
        let polled = if relations.iter().any(|relation| !relation.columns.is_empty()) {
            read_log(session, from, relations, sink).await?
        } else {
            // With no log to resume from, commits before this session's first poll are unknown.
            Polled { gap: previous.is_none(), ..Polled::default() }
        };
        let schema = session.row("PRAGMA schema_version").await?;
        for relation in relations {
            let is_as_described = relation.following.version == schema.text(0);
            let redefined = Event::Redefined(FlushCause::Definition);
            sink(relation.change(if is_as_described { Event::Commit } else { redefined }));
        }
        Ok(polled)
    }
}

/// Reports the entries after `from`. If the entry at `from` is no longer there, the log was trimmed
/// or replaced, and this reports a gap and starts again from the newest entry.
async fn read_log(
    session: &mut Session,
    from: Option<&Position>,
    relations: &[Followed],
    sink: Sink<'_>,
) -> Result<Polled, DbError> {
    let mark = |row: &Row<'_>| match (row.cell(0), row.cell(1)) {
        (Cell::Integer(id), Cell::Integer(nonce)) => {
            Some(Mark { lineage: nonce as u64, sequence: id as u64 })
        }
        _ => None,
    };
    let mut last = None;
    let mut continuous = false;
    if let Some(from) = from {
        let sql = sql!(
            "SELECT * FROM seawall_log WHERE id >= {last_seen} ORDER BY id",
            last_seen = from.mark.sequence
        );
        let read = session.run(&sql, |_, row| {
            let first = last.is_none();
            last = mark(&row);
            if first {
                continuous = last == Some(from.mark);
            } else if continuous && let Cell::Integer(tag) = row.cell(2) {
                report_entry(&row, &tag.to_string(), relations, sink);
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
    let position = last.map(|mark| Position { mark, cursor: String::new() });
    Ok(Polled { position, gap: !continuous, ..Polled::default() })
}

/// An entry holds one side of a change. An update that moves a key is two entries.
fn report_entry(entry: &Row<'_>, tag: &str, relations: &[Followed], sink: Sink<'_>) {
    let is_concerned =
        |relation: &&Followed| relation.following.tag == tag && !relation.columns.is_empty();
    for relation in relations.iter().filter(is_concerned) {
        let value_of = |column: &Column| match relation.logged_place(column) {
            Some(place) => datum(column, entry.cell(FIRST_VALUE + place)),
            None => Datum::Unknown,
        };
        let values = relation.columns.iter().map(value_of).collect();
        sink(match entry.cell(3) {
            Cell::Integer(0) => relation.row_change(Some(values), None),
            _ => relation.row_change(None, Some(values)),
        });
    }
}

/// Values are logged as they are stored, so a key that can't be read can't be cached either.
fn datum(column: &Column, cell: Cell<'_>) -> Datum {
    let askable = |text: &str| {
        Key::default().push(&column.key?, text).ok()?;
        Some(text.to_owned())
    };
    column.with_key_text(cell, askable).map_or(Datum::Null, Datum::Text)
}
