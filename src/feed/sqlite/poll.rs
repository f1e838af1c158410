//! Reads the trigger log from a position, and turns its entries into changes.

use std::sync::Arc;

use crate::cache::{Change, Mark, Position};
use crate::db::{Cell, Coverage, DbError, Plan, Row, Session, sql};
use crate::feed::{Logged, Polled, Sink, logged_places, plans_tagged, report};

/// Where the values start in a row of the log.
const FIRST_VALUE: usize = 4;

#[derive(Default)]
pub struct Poller {
    /// SQLite changes this whenever another connection commits.
    data_version: Option<String>,
}

impl Poller {
    pub async fn poll(
        &mut self,
        session: &mut Session,
        from: Option<&Position>,
        plans: &[Arc<Plan>],
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        let data_version = session.row("PRAGMA data_version").await?.text(0).to_owned();
        let previous = self.data_version.replace(data_version);
        if previous == self.data_version {
            return Ok(Polled { position: from.cloned(), ..Polled::default() });
        }
        let mut polled = if plans.iter().any(|plan| plan.shape.coverage == Coverage::Keys) {
            read_log(session, from, plans, sink).await?
        } else {
            // With no log to resume from, commits before this session's first poll are unknown.
            Polled { gap: previous.is_none(), ..Polled::default() }
        };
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
}

/// Reports the entries after `from`. If the entry at `from` is no longer there, the log was trimmed
/// or replaced, and this reports a gap and starts again from the newest entry.
async fn read_log(
    session: &mut Session,
    from: Option<&Position>,
    plans: &[Arc<Plan>],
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
    let position = last.map(|mark| Position { mark, cursor: String::new() });
    Ok(Polled { position, gap: !continuous, ..Polled::default() })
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
