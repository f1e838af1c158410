//! What each binlog event means for the served tables. What can't be understood flushes them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use mysql_async::binlog::events::{Event, EventData, RowsEventData, TableMapEvent};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::binlog::value::BinlogValue;
use mysql_async::{BinlogStream, Value};

use super::statement::{Effect, Statement};
use crate::cache::Change;
use crate::db::{Cascade, Column, Name, Plan};
use crate::feed::{Logged, Sink, report};
use crate::model::key::KeyKind;

/// MariaDB's annotation, checkpoint, GTID, GTID list and encryption events.
const MARIADB_BOOKKEEPING: std::ops::RangeInclusive<u8> = 160..=164;
const MARIADB_COMPRESSED_ROWS: std::ops::RangeInclusive<u8> = 166..=171;
const MYSQL_HEARTBEAT_AND_TAGGED_GTID: std::ops::RangeInclusive<u8> = 41..=42;

pub(super) struct EventReader<'a> {
    plans: &'a [Arc<Plan>],
    sink: Sink<'a>,
    pub redefined: Vec<bool>,
}

impl<'a> EventReader<'a> {
    pub fn new(plans: &'a [Arc<Plan>], sink: Sink<'a>) -> EventReader<'a> {
        EventReader { plans, sink, redefined: vec![false; plans.len()] }
    }

    /// True if the event ends a transaction.
    pub fn read(&mut self, event: &Event, stream: &BinlogStream) -> bool {
        let kind = event.header().event_type_raw();
        if MARIADB_BOOKKEEPING.contains(&kind) || MYSQL_HEARTBEAT_AND_TAGGED_GTID.contains(&kind) {
            return false;
        }
        if MARIADB_COMPRESSED_ROWS.contains(&kind) {
            let id =
                event.data().iter().take(6).rev().fold(0, |id, byte| id << 8 | u64::from(*byte));
            let table = stream.get_tme(id);
            self.flush(false, |name| table.is_none_or(|table| is(table, name)));
            return false;
        }
        match event.read_data() {
            Ok(Some(EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_))) => return true,
            Ok(Some(EventData::RowsEvent(rows))) => match stream.get_tme(rows.table_id()) {
                Some(table) => self.rows(&rows, table),
                None => self.flush(true, |_| true),
            },
            Ok(Some(EventData::QueryEvent(query))) => {
                let statement = Statement::new(query.query_raw());
                match statement.effect() {
                    Effect::Commit => return true,
                    Effect::Harmless => {}
                    Effect::Definition => self.flush(true, |name| statement.may_name(name)),
                    Effect::Write => self.flush(false, |_| true),
                    Effect::Unknown => self.flush(true, |_| true),
                }
            }
            Ok(Some(data)) if changes_nothing(&data) => {}
            _ => self.flush(true, |_| true),
        }
        false
    }

    /// Flushes each plan whose table, or one that cascades to it, is `affected`.
    fn flush(&mut self, redefined: bool, affected: impl Fn(&Name) -> bool) {
        for (index, plan) in self.plans.iter().enumerate() {
            if affected(&plan.relation.name)
                || plan.following.cascades.iter().any(|cascade| affected(&cascade.parent))
            {
                (self.sink)(index, Change::Everything);
                self.redefined[index] |= redefined;
            }
        }
    }

    fn rows(&mut self, event: &RowsEventData<'_>, table: &TableMapEvent<'_>) {
        let cascades_of = |plan: &'a Plan| {
            plan.following.cascades.iter().filter(|cascade| is(table, &cascade.parent))
        };
        let concerned = |(_, plan): &(usize, &'a Arc<Plan>)| {
            is(table, &plan.relation.name) || cascades_of(plan).next().is_some()
        };
        let plans: Vec<_> = self.plans.iter().enumerate().filter(concerned).collect();
        if plans.is_empty() {
            return;
        }
        let width = event.num_columns() as usize;
        let before_columns: Vec<_> = event
            .columns_before_image()
            .iter()
            .flat_map(|bits| bits.iter_ones().take_while(|at| *at < width))
            .collect();
        let after_columns: Vec<_> = event
            .columns_after_image()
            .iter()
            .flat_map(|bits| bits.iter_ones().take_while(|at| *at < width))
            .collect();
        let mut rows = event.rows(table);
        // The library's arithmetic overflows on some values, such as a negative TIME(1).
        while let Some(images) = catch_unwind(AssertUnwindSafe(|| rows.next())).transpose() {
            let Ok(Ok((before, after))) = images else {
                return self.flush(false, |name| is(table, name));
            };
            let before = before.map(|row| Image { row, columns: &before_columns });
            let after = after.map(|row| Image { row, columns: &after_columns });
            for &(index, plan) in &plans {
                if is(table, &plan.relation.name) {
                    // MariaDB keeps some UUIDs with their groups reversed. Both readings are reported.
                    let readings: &[bool] = if plan.shape.key.0.contains(&KeyKind::Uuid) {
                        &[false, true]
                    } else {
                        &[false]
                    };
                    for &reversed in readings {
                        let old = key(plan, before.as_ref(), None, reversed);
                        report(
                            self.sink,
                            index,
                            plan,
                            old,
                            key(plan, after.as_ref(), before.as_ref(), reversed),
                        );
                    }
                }
                for change in cascades_of(plan)
                    .filter_map(|cascade| cascaded(plan, cascade, before.as_ref()?, after.as_ref()))
                {
                    (self.sink)(index, change);
                }
            }
        }
    }
}

/// One side of a row's change. With `binlog_row_image` below FULL, it lacks some columns.
struct Image<'a> {
    row: BinlogRow,
    columns: &'a [usize],
}

impl Image<'_> {
    fn get(&self, position: usize) -> Option<&BinlogValue<'_>> {
        self.row.as_ref(self.columns.binary_search(&position).ok()?)
    }
}

fn cascaded(
    plan: &Plan,
    cascade: &Cascade,
    before: &Image<'_>,
    after: Option<&Image<'_>>,
) -> Option<Change> {
    match after {
        Some(after) => {
            let changed =
                |at: &usize| after.get(*at).is_some_and(|value| before.get(*at) != Some(value));
            cascade.on_update.iter().any(changed).then_some(Change::Everything)
        }
        // SET NULL may bring a row within `where`, and so make a key appear.
        None if plan.condition.is_some() => cascade.on_delete.then_some(Change::Everything),
        None => cascade.on_delete.then_some(Change::Rows),
    }
}

/// A column that `image` lacks did not change, so `fallback` has it.
fn key(
    plan: &Plan,
    image: Option<&Image<'_>>,
    fallback: Option<&Image<'_>>,
    reversed: bool,
) -> Logged {
    let Some(image) = image else { return Logged::Nothing };
    let part = |column: &Column| match image
        .get(column.position)
        .or_else(|| fallback?.get(column.position))?
    {
        BinlogValue::Value(Value::NULL) => Some(None),
        BinlogValue::Value(value) => text(column, value, reversed).map(Some),
        _ => None,
    };
    plan.key
        .iter()
        .map(part)
        .collect::<Option<Vec<_>>>()
        .map_or(Logged::Unknown, |parts| Logged::parse(plan, parts.into_iter()))
}

fn text(column: &Column, value: &Value, reversed: bool) -> Option<String> {
    Some(match (column.key?, value) {
        // The binlog doesn't say whether an integer has a sign.
        (KeyKind::Integer { min, max }, &Value::Int(number)) => {
            let span = i128::from(max) - i128::from(min) + 1;
            ((i128::from(number) - i128::from(min)).rem_euclid(span) + i128::from(min)).to_string()
        }
        (KeyKind::Integer { .. }, Value::UInt(number)) => number.to_string(),
        (KeyKind::Date, Value::Date(year, month, day, ..)) => {
            format!("{year:04}-{month:02}-{day:02}")
        }
        (KeyKind::Timestamp { .. }, Value::Date(year, month, day, hour, minute, second, micro)) => {
            format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{micro:06}")
        }
        (KeyKind::Timestamp { instant: true }, Value::Bytes(epoch)) => {
            let epoch = str::from_utf8(epoch).ok()?;
            let (seconds, micros) = epoch.split_once('.').unwrap_or((epoch, "0"));
            jiff::Timestamp::from_microsecond(
                seconds.parse::<i64>().ok()? * 1_000_000 + micros.parse::<i64>().ok()?,
            )
            .ok()?
            .to_string()
        }
        // Fixed-width binary loses its trailing zeros in the binlog.
        (KeyKind::Binary, Value::Bytes(bytes)) => {
            let width = column
                .type_name
                .strip_prefix("binary(")
                .and_then(|rest| rest.strip_suffix(')')?.parse().ok());
            format!("{:0<1$}", hex::encode(bytes), 2 * width.unwrap_or(0usize))
        }
        (KeyKind::Uuid, Value::Bytes(bytes)) => {
            let hex = format!("{:0<32}", hex::encode(bytes));
            if reversed {
                [&hex[24..], &hex[20..24], &hex[16..20], &hex[12..16], &hex[..12]].concat()
            } else {
                hex
            }
        }
        (_, Value::Bytes(bytes)) if bytes.is_ascii() || column.type_name.contains(" utf8") => {
            String::from_utf8(bytes.clone()).ok()?
        }
        _ => return None,
    })
}

/// Ignoring case costs a needless flush at worst, and suits servers that fold names.
fn is(table: &TableMapEvent<'_>, name: &Name) -> bool {
    table.table_name_raw().eq_ignore_ascii_case(name.table.as_bytes())
        && table.database_name_raw().eq_ignore_ascii_case(name.schema.as_bytes())
}

/// These events mark a place in the log, or set the scene for a later event that is judged itself.
fn changes_nothing(event: &EventData<'_>) -> bool {
    matches!(
        event,
        EventData::TableMapEvent(_)
            | EventData::GtidEvent(_)
            | EventData::AnonymousGtidEvent(_)
            | EventData::PreviousGtidsEvent(_)
            | EventData::RowsQueryEvent(_)
            | EventData::IntvarEvent(_)
            | EventData::RandEvent(_)
            | EventData::UserVarEvent(_)
            | EventData::BeginLoadQueryEvent(_)
            | EventData::AppendBlockEvent(_)
            | EventData::DeleteFileEvent(_)
            | EventData::FormatDescriptionEvent(_)
            | EventData::RotateEvent(_)
            | EventData::StopEvent
            | EventData::HeartbeatEvent
            | EventData::TransactionContextEvent(_)
            | EventData::ViewChangeEvent(_)
    )
}
