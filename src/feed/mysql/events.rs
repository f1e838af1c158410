//! What each binlog event means for the followed relations. One that can't be understood is taken
//! to have changed them all.

use std::panic::{AssertUnwindSafe, catch_unwind};

use mysql_async::binlog::events::{Event as BinlogEvent, EventData, RowsEventData, TableMapEvent};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::binlog::value::BinlogValue;
use mysql_async::{BinlogStream, Value};

use super::statement::{Effect, Statement};
use crate::db::{Cascade, Column, Name};
use crate::feed::backend::{Followed, Sink};
use crate::feed::{Datum, Event};
use crate::model::flush::FlushCause;
use crate::model::key::KeyKind;

/// MariaDB's annotation, checkpoint, GTID, GTID list and encryption events.
const MARIADB_BOOKKEEPING: std::ops::RangeInclusive<u8> = 160..=164;
const MARIADB_COMPRESSED_ROWS: std::ops::RangeInclusive<u8> = 166..=171;
const MYSQL_HEARTBEAT_AND_TAGGED_GTID: std::ops::RangeInclusive<u8> = 41..=42;

pub(super) struct EventReader<'a> {
    relations: &'a [Followed],
    sink: Sink<'a>,
}

impl<'a> EventReader<'a> {
    pub fn new(relations: &'a [Followed], sink: Sink<'a>) -> EventReader<'a> {
        EventReader { relations, sink }
    }

    /// True if the event ends a transaction.
    pub fn read(&mut self, event: &BinlogEvent, stream: &BinlogStream) -> bool {
        let kind = event.header().event_type_raw();
        if MARIADB_BOOKKEEPING.contains(&kind) || MYSQL_HEARTBEAT_AND_TAGGED_GTID.contains(&kind) {
            return false;
        }
        if MARIADB_COMPRESSED_ROWS.contains(&kind) {
            let id =
                event.data().iter().take(6).rev().fold(0, |id, byte| id << 8 | u64::from(*byte));
            let table = stream.get_tme(id);
            self.report(Event::AnyRows(FlushCause::Statement), |name| {
                table.is_none_or(|table| is(table, name))
            });
            return false;
        }
        match event.read_data() {
            Ok(Some(EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_))) => return true,
            Ok(Some(EventData::RowsEvent(rows))) => match stream.get_tme(rows.table_id()) {
                Some(table) => self.rows(&rows, table),
                None => self.report(Event::Redefined(FlushCause::Statement), |_| true),
            },
            Ok(Some(EventData::QueryEvent(query))) => {
                let statement = Statement::new(query.query_raw());
                match statement.effect() {
                    Effect::Commit => return true,
                    Effect::Harmless => {}
                    Effect::Definition => self
                        .report(Event::Redefined(FlushCause::Statement), |name| {
                            statement.may_name(name)
                        }),
                    Effect::Write => self.report(Event::AnyRows(FlushCause::Statement), |_| true),
                    Effect::Unknown => {
                        self.report(Event::Redefined(FlushCause::Statement), |_| true)
                    }
                }
            }
            Ok(Some(data)) if changes_nothing(&data) => {}
            _ => self.report(Event::Redefined(FlushCause::Statement), |_| true),
        }
        false
    }

    /// Reports `event` of each relation that is `affected`, or that an affected one cascades to.
    fn report(&mut self, event: Event, affected: impl Fn(&Name) -> bool) {
        for relation in self.relations {
            if is_reached(relation, &affected) {
                (self.sink)(relation.change(event.clone()));
            }
        }
    }

    fn rows(&mut self, event: &RowsEventData<'_>, table: &TableMapEvent<'_>) {
        let is_concerned = |relation: &&Followed| is_reached(relation, |name| is(table, name));
        let relations: Vec<_> = self.relations.iter().filter(is_concerned).collect();
        if relations.is_empty() {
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
                return self.report(Event::AnyRows(FlushCause::Statement), |name| is(table, name));
            };
            let before = before.map(|row| Image { row, columns: &before_columns });
            let after = after.map(|row| Image { row, columns: &after_columns });
            for relation in &relations {
                if is(table, &relation.name) {
                    self.row(relation, before.as_ref(), after.as_ref());
                }
                for cascade in &relation.following.cascades {
                    if is(table, &cascade.parent)
                        && let Some(before) = &before
                        && let Some(event) = cascaded(cascade, before, after.as_ref())
                    {
                        (self.sink)(relation.change(event));
                    }
                }
            }
        }
    }

    fn row(&mut self, relation: &Followed, before: Option<&Image<'_>>, after: Option<&Image<'_>>) {
        // MariaDB keeps some UUIDs with their groups reversed, so both readings are reported.
        let has_uuid = relation.columns.iter().any(|column| column.key == Some(KeyKind::Uuid));
        let orders: &[UuidOrder] = if has_uuid {
            &[UuidOrder::Written, UuidOrder::Reversed]
        } else {
            &[UuidOrder::Written]
        };
        for &order in orders {
            let old = before.map(|before| values(relation, before, None, order));
            let new = after.map(|after| values(relation, after, before, order));
            (self.sink)(relation.row_change(old, new));
        }
    }
}

/// Whether a change to an `affected` table can reach this relation.
fn is_reached(relation: &Followed, affected: impl Fn(&Name) -> bool) -> bool {
    affected(&relation.name)
        || relation.following.cascades.iter().any(|cascade| affected(&cascade.parent))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum UuidOrder {
    Written,
    Reversed,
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

/// What a change to a parent row does to the rows that refer to it.
fn cascaded(cascade: &Cascade, before: &Image<'_>, after: Option<&Image<'_>>) -> Option<Event> {
    let Some(after) = after else {
        return cascade.on_delete.then_some(Event::ExistingRows(FlushCause::Cascade));
    };
    let changed = |at: &usize| after.get(*at).is_some_and(|value| before.get(*at) != Some(value));
    cascade.on_update.iter().any(changed).then_some(Event::AnyRows(FlushCause::Statement))
}

/// A column that `image` lacks did not change, so `earlier` has it.
fn values(
    relation: &Followed,
    image: &Image<'_>,
    earlier: Option<&Image<'_>>,
    order: UuidOrder,
) -> Vec<Datum> {
    let value_of = |column: &Column| match image
        .get(column.position)
        .or_else(|| earlier?.get(column.position))
    {
        Some(BinlogValue::Value(Value::NULL)) => Datum::Null,
        Some(BinlogValue::Value(value)) => {
            text(column, value, order).map_or(Datum::Unknown, Datum::Text)
        }
        _ => Datum::Unknown,
    };
    relation.columns.iter().map(value_of).collect()
}

fn text(column: &Column, value: &Value, order: UuidOrder) -> Option<String> {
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
            if order == UuidOrder::Reversed {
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
