//! Reads the entries of the transactions that have ended since a cursor.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::str::FromStr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{Schema, Tag, entry};
use crate::db::postgres::Postgres;
use crate::db::{Cell, DbError, Dialect, Session, Sql, TextRow, sql};
use crate::feed::backend::{Followed, Polled, Reached, Sink};
use crate::feed::postgres::cursor::Cursor;
use crate::feed::postgres::family::BY_INDEX;
use crate::feed::postgres::look::Look;
use crate::feed::postgres::snapshot::Snapshot;
use crate::feed::postgres::statements::Statements;
use crate::feed::postgres::watch::Relations;
use crate::feed::{Event, Position};
use crate::model::flush::FlushCause;

/// The log is offered its upkeep once this much has been read, and no more often than this.
const UPKEEP_BYTES: usize = 256 << 10;
const UPKEEP_PACE: Duration = Duration::from_secs(1);
/// What an entry takes in the log, less its keys.
const ENTRY_BYTES: usize = 100;
const NONCE: &str = "encode(int8send(xid) || timestamptz_send(at), 'hex')";
const PAUSED: &str =
    "the trigger log filled up, and writers skip it until their long transactions have ended";

/// What shows, after a restart, that the server is the same and was not restored from a backup.
#[derive(Default, Serialize, Deserialize)]
struct Witnesses {
    /// A digest of the tables' secrets, which are drawn at random when the log is installed.
    installation: u64,
    /// For each log, the transaction and the nonce of its newest entry. A restored server lacks that
    /// entry, or else gives out again the ids that came after it.
    newest: BTreeMap<u32, (u64, String)>,
}

#[derive(Default)]
pub struct LogReader {
    logs: BTreeMap<Schema, Upkeep>,
    tables: HashMap<Tag, Logged>,
    installation: u64,
    is_paused: bool,
}

#[derive(Default)]
struct Logged {
    secret: Vec<u8>,
    /// Places in the list of followed relations.
    relations: Vec<usize>,
}

#[derive(Default)]
struct Upkeep {
    bytes: usize,
    last: Option<Instant>,
}

/// What one log says of itself, after its entries have been read.
struct LogState {
    /// Entries of transactions before this one may be missing, or never have been written.
    whole_from: u64,
    newest: Option<(u64, String)>,
}

impl LogReader {
    pub async fn poll(
        &mut self,
        session: &mut Session,
        statements: &mut Statements,
        look: &Look,
        from: Option<&Position>,
        (relations, which): (&[Followed], Relations),
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        if which == Relations::Other {
            self.learn_tables(session, relations).await?;
        }
        let cursor = Cursor::<Witnesses>::read(from, look);
        let is_same_run = cursor.as_ref().is_some_and(|it| it.run.name() == look.run.name());
        let is_idle = is_same_run && cursor.as_ref().is_some_and(|it| it.snapshot == look.snapshot);
        if is_idle && !self.is_paused && which == Relations::Same {
            return Ok(Polled { position: from.cloned(), ..Polled::default() });
        }

        let restarted = cursor.as_ref().filter(|_| !is_same_run).map(|cursor| &cursor.own);
        let mut gap =
            cursor.is_none() || restarted.is_some_and(|it| it.installation != self.installation);
        let mut witnesses = Witnesses { installation: self.installation, ..Witnesses::default() };
        self.is_paused = false;
        for schema in self.logs.keys().copied().collect::<Vec<_>>() {
            let mut since = cursor.as_ref().map_or(&look.snapshot, |it| &it.snapshot).clone();
            if let Some(witnesses) = restarted {
                let newest = witnesses.newest.get(&schema.0);
                if let Some((xid, nonce)) = newest {
                    gap |= !has_entry(session, schema, *xid, nonce).await?;
                }
                since.next = newest.map_or(0, |(xid, _)| since.next.min(xid + 1));
                since.running.retain(|running| *running < since.next);
            }
            let reading = Reading { schema, since: &since, until: &look.snapshot };
            let state = self.read(session, statements, reading, relations, sink).await?;
            gap |= state.whole_from > since.oldest();
            let is_paused = state.whole_from > look.snapshot.oldest();
            self.is_paused |= is_paused;
            witnesses.newest.extend(state.newest.map(|newest| (schema.0, newest)));
            if !look.is_replica {
                let lacks_secret =
                    |(tag, table): (&Tag, &Logged)| tag.schema == schema && table.secret.is_empty();
                let is_needed = is_paused
                    || (which == Relations::Other && self.tables.iter().any(lacks_secret));
                self.offer_upkeep(session, schema, is_needed).await?;
            }
        }
        if self.is_paused {
            // With no position, the first poll after the pause reports the gap.
            return Ok(Polled { reached: Reached::Stalled(PAUSED.into()), ..Polled::default() });
        }
        let snapshot = look.snapshot.clone();
        let cursor = Cursor { run: look.run.clone(), lsn: look.inserted, snapshot, own: witnesses };
        Ok(Polled { position: Some(cursor.position()), gap, ..Polled::default() })
    }

    async fn learn_tables(
        &mut self,
        session: &mut Session,
        relations: &[Followed],
    ) -> Result<(), DbError> {
        self.tables.clear();
        for (place, relation) in relations.iter().enumerate() {
            if let Some(tag) = Tag::parse(&relation.following.tag) {
                self.tables.entry(tag).or_default().relations.push(place);
            }
        }
        let schemas: BTreeSet<_> = self.tables.keys().map(|tag| tag.schema).collect();
        self.logs = schemas.iter().map(|schema| (*schema, Upkeep::default())).collect();
        for schema in schemas {
            let sql = sql!(
                "SELECT /* seawall:feed */ tag, encode(secret, 'hex') FROM {schema}.feed_secrets()",
                schema = schema.sql()
            );
            for row in session.rows(sql).await? {
                if let Some(table) = self.tables.get_mut(&Tag { schema, number: row.number(0) }) {
                    table.secret = hex::decode(row.text(1)).unwrap_or_default();
                }
            }
        }
        let digests = self.tables.values().map(|table| XxHash3_64::oneshot(&table.secret));
        self.installation = digests.fold(0, u64::wrapping_add);
        Ok(())
    }

    async fn read(
        &mut self,
        session: &mut Session,
        statements: &mut Statements,
        reading: Reading<'_>,
        relations: &[Followed],
        sink: Sink<'_>,
    ) -> Result<LogState, DbError> {
        let mut state = TextRow::default();
        let mut bytes = 0;
        let read = session.run(reading.sql(statements), |_, row| {
            // Only the row about the log itself has no transaction.
            let Some(xid) = number(row.cell(0)) else { return state = row.to_text() };
            let mut keys = binary(row.cell(3));
            bytes += ENTRY_BYTES + keys.as_ref().map_or(0, Vec::len);
            let tag = number(row.cell(1)).map(|number| Tag { schema: reading.schema, number });
            if let Some(table) = tag.and_then(|tag| self.tables.get(&tag))
                && reading.until.has_ended(xid)
            {
                let nonce = binary(row.cell(2)).unwrap_or_default();
                keys.iter_mut().for_each(|keys| entry::decrypt(&table.secret, &nonce, keys));
                table.report(keys.as_deref(), relations, sink);
            }
        });
        read.await?;
        if bytes > UPKEEP_BYTES {
            session.shrink_buffers();
        }
        self.logs.entry(reading.schema).or_default().bytes += bytes;

        let skipped_before = match state.number(2) {
            1 | 2 => u64::MAX,
            xid => xid,
        };
        let newest = state.text(3).split_once(' ');
        Ok(LogState {
            whole_from: skipped_before.max(state.number(1)),
            newest: newest.and_then(|(xid, nonce)| Some((xid.parse().ok()?, nonce.into()))),
        })
    }

    /// Writers at a stricter level than READ COMMITTED don't trim the log, and none ends a pause.
    async fn offer_upkeep(
        &mut self,
        session: &mut Session,
        schema: Schema,
        is_needed: bool,
    ) -> Result<(), DbError> {
        let upkeep = self.logs.entry(schema).or_default();
        let has_rested = upkeep.last.is_none_or(|last| last.elapsed() > UPKEEP_PACE);
        if !has_rested || (!is_needed && upkeep.bytes < UPKEEP_BYTES) {
            return Ok(());
        }
        let sql = sql!(
            "SET LOCAL synchronous_commit = off; SELECT {schema}.feed_upkeep({bytes})",
            schema = schema.sql(),
            bytes = upkeep.bytes
        );
        *upkeep = Upkeep { bytes: 0, last: Some(Instant::now()) };
        match session.row(sql).await {
            Err(error) if error.fault.is_lost() => return Err(error),
            // A role whose transactions are read-only can't help, and can still follow.
            Err(error) => tracing::debug!(%error, "can't trim the trigger log"),
            Ok(_) => {}
        }
        Ok(())
    }
}

impl Logged {
    fn report(&self, keys: Option<&[u8]>, relations: &[Followed], sink: Sink<'_>) {
        for relation in self.relations.iter().map(|place| &relations[*place]) {
            match keys {
                Some(keys) if !relation.columns.is_empty() => entry::report(keys, relation, sink),
                Some(_) => sink(relation.change(Event::AnyRows(FlushCause::Coverage))),
                None => sink(relation.change(Event::AnyRows(FlushCause::BulkWrite))),
            }
        }
    }
}

fn number<T: FromStr>(cell: Cell<'_>) -> Option<T> {
    let Cell::Text(digits) = cell else { return None };
    str::from_utf8(digits).ok()?.parse().ok()
}

fn binary(cell: Cell<'_>) -> Option<Vec<u8>> {
    let Cell::Text(digits) = cell else { return None };
    hex::decode(digits).ok()
}

#[derive(Clone, Copy)]
struct Reading<'a> {
    schema: Schema,
    since: &'a Snapshot,
    until: &'a Snapshot,
}

impl Reading<'_> {
    /// One statement, so that the horizon shows any trimming that the entries do.
    fn sql(&self, statements: &mut Statements) -> Sql {
        let Reading { schema, since, until } = *self;
        let schema = schema.sql();
        let late = Sql::join(since.running.iter().filter(|xid| until.has_ended(**xid)), ",");
        let [low, high] = [since.next, until.next].map(|xid| sql!("{xid}", xid));
        let text = |[low, high, late]: [Sql; 3]| {
            let entries = sql!(
                "SELECT /* seawall:feed */ xid, tag::bigint, {NONCE}, encode(substr(varbit_send(keys), 5), 'hex') FROM {schema}.feed_log",
                NONCE,
                schema
            );
            sql!(
                "{entries} WHERE xid >= {low}::bigint AND xid < {high}::bigint
                 UNION ALL {entries} WHERE xid = ANY ({late}::bigint[])
                 UNION ALL SELECT NULL,
                     (SELECT max(horizon) FROM {schema}.feed_state WHERE next_horizon <= txid_snapshot_xmax(txid_current_snapshot())),
                     pg_sequence_last_value('{schema}.feed_pause')::text,
                     (SELECT xid || ' ' || {NONCE} FROM {schema}.feed_log WHERE xid < {high}::bigint ORDER BY xid DESC LIMIT 1)",
                entries,
                low,
                high,
                late,
                NONCE,
                schema
            )
        };
        let arguments = [low, high, sql!("'{{{late}}}'", late)];
        let call = statements.call(&sql!("{schema}_read", schema), arguments, text);
        sql!("{BY_INDEX} {call}", BY_INDEX, call)
    }
}

async fn has_entry(
    session: &mut Session,
    schema: Schema,
    xid: u64,
    nonce: &str,
) -> Result<bool, DbError> {
    let sql = sql!(
        "SELECT true FROM {schema}.feed_log WHERE xid = {xid} AND {NONCE} = {nonce}",
        schema = schema.sql(),
        xid,
        NONCE,
        nonce = Postgres.text(nonce)
    );
    Ok(session.row(sql).await?.flag(0))
}
