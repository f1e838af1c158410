//! SQL that keeps the database from sending a row that is too long. The driver holds a whole row
//! before it shows any of it, and one value can be a gigabyte.
//!
//! Most queries cut each long value short, which costs next to nothing. Once a value has been cut,
//! the query is sent again with its rows *measured*: the database adds up each row's values, and
//! withholds them if the sum is past a limit.

use super::{Column, Plan, Sql, ValueKind, sql};
use crate::config::Engine;
use crate::model::key::KeyKind;

/// A row's long values may come to this much together before any is cut.
const ALL_VALUES: usize = 2 << 20;
const LEAST_CUT: usize = 64 << 10;
pub(super) const MOST_CUT: usize = 1 << 20;

/// What a measured query adds to the usual one.
pub(super) struct Measure {
    /// The length of the row's long values.
    pub length: Sql,
    /// Follows the table in the `FROM` clause.
    pub join: Sql,
}

impl Plan {
    /// Keys are never cut, since an index bounds their length.
    pub(super) fn is_guarded(&self, column: &Column) -> bool {
        column.may_be_long && !self.key.iter().any(|key| key.position == column.position)
    }

    /// The longest value that a query lets through without measuring its row.
    pub(super) fn cut(&self) -> usize {
        let long_columns = self.stored.iter().filter(|column| self.is_guarded(column)).count();
        (ALL_VALUES / long_columns.max(1)).clamp(LEAST_CUT, MOST_CUT)
    }

    pub(super) fn measure(&self) -> Measure {
        let mut length = Sql::from(if self.engine == Engine::Postgres { "0::bigint" } else { "0" });
        for column in self.stored.iter().filter(|column| self.is_guarded(column)) {
            length.push(sql!(" + coalesce({bytes}, 0)", bytes = bytes_of(self.engine, column)));
        }
        if self.engine != Engine::Postgres {
            return Measure { length, join: Sql::default() };
        }
        // JSON has to be printed to be measured. `OFFSET 0` has that done once, and not for each column.
        let join = sql!(
            " CROSS JOIN LATERAL (SELECT {length} AS seawall_length OFFSET 0) seawall_row",
            length
        );
        Measure { length: "seawall_length".into(), join }
    }
}

impl Measure {
    /// Reads a column as null in a row that is longer than `limit`.
    pub fn withhold(&self, column: &Column, limit: usize) -> Sql {
        sql!(
            "CASE WHEN {length} <= {limit} THEN {value} END",
            length = self.length,
            limit,
            value = column.select
        )
    }
}

fn bytes_of(engine: Engine, column: &Column) -> Sql {
    let value = &column.select;
    match (engine, column.value, column.key) {
        // Binary takes two digits a byte.
        (_, _, Some(KeyKind::Binary)) => sql!("2 * octet_length({value})", value),
        (Engine::Postgres, ValueKind::Json, _) => sql!("octet_length({value}::text)", value),
        // It is sent as UTF-8, however it is stored.
        (Engine::MySql, ValueKind::Text, _) if !column.type_name.contains(" utf8") => {
            sql!("octet_length(CONVERT({value} USING utf8mb4))", value)
        }
        _ => sql!("octet_length({value})", value),
    }
}

/// Reads a column so that a value past `cut` bytes comes only a little past it.
pub(super) fn cut_short(engine: Engine, column: &Column, cut: usize) -> Sql {
    let value = &column.select;
    let past = cut + 1;
    let half_past = cut / 2 + 1;
    match (engine, column.value, column.key) {
        // SQLite is given the limit with the statement.
        (Engine::Sqlite, _, _) => value.clone(),
        (_, _, Some(KeyKind::Binary)) => sql!("substr({value}, 1, {half_past})", value, half_past),
        (Engine::MySql, _, _) => sql!("LEFT({value}, {past})", value, past),
        (Engine::Postgres, ValueKind::Json, _) => sql!("left({value}::text, {past})", value, past),
        // A short value's length costs less than counting its characters. Only `bpchar` keeps the
        // padding of a `char(n)`, and it leaves other text as it is.
        (Engine::Postgres, _, _) => sql!(
            "CASE WHEN octet_length({value}) > {cut} THEN rpad({value}, {past}, 'x')::bpchar ELSE {value}::bpchar END",
            value,
            cut,
            past
        ),
    }
}
