//! Splits a row event into its columns' bytes, and decodes only those that are wanted.
//!
//! The driver decodes every value of every row, which takes ten times as long, and fails on MariaDB's
//! compressed columns.

use mysql_async::Value;
use mysql_async::binlog::events::RowsEventData;
use mysql_async::binlog::value::BinlogValue;
use mysql_async::consts::ColumnType;
use mysql_common::io::ParseBuf;

use crate::db::{Column, Name};
use crate::feed::Datum;
use crate::model::key::KeyKind;

const BLOB_COMPRESSED: u8 = 140;
const VARCHAR_COMPRESSED: u8 = 141;

/// What a table map event says.
pub(super) struct TableMap {
    pub id: u64,
    pub name: Name,
    /// `None` if some column's type is unknown, so that no row can be read.
    columns: Option<Vec<LoggedColumn>>,
}

struct LoggedColumn {
    /// `None` if it is compressed.
    kind: Option<ColumnType>,
    metadata: Vec<u8>,
    length: Length,
}

#[derive(Clone, Copy)]
enum Length {
    Fixed(usize),
    /// The value begins with its length, in so many bytes.
    Prefixed(usize),
}

impl TableMap {
    /// A table map and a row event both begin with the table's id.
    pub fn id_in(event: &[u8]) -> Option<u64> {
        event.get(..6).map(little_endian)
    }

    pub fn parse(event: &[u8]) -> Option<TableMap> {
        let id = TableMap::id_in(event)?;
        let mut event = ParseBuf(event.get(8..)?);
        let mut name = || {
            let name = String::from_utf8_lossy(event.checked_eat_u8_str()?).into_owned();
            event.checked_eat(1).map(|_| name)
        };
        let name = Name { schema: name()?, table: name()? };
        let types = event.checked_eat_lenenc_str()?;
        let mut metadata = event.checked_eat_lenenc_str()?;
        let columns = types.iter().map(|code| LoggedColumn::take(*code, &mut metadata)).collect();
        Some(TableMap { id, name, columns })
    }

    /// Gives `each` every row as it was before and after. `None` if the event can't be read to its end.
    pub fn read_rows(
        &self,
        event: &RowsEventData<'_>,
        mut each: impl FnMut(Option<&Image<'_>>, Option<&Image<'_>>),
    ) -> Option<()> {
        let columns = self.columns.as_ref().filter(|it| it.len() as u64 == event.num_columns())?;
        let [mut before, mut after] = [event.columns_before_image(), event.columns_after_image()]
            .map(|present| {
                let present = present?.iter_ones().take_while(|at| *at < columns.len()).collect();
                Some(Image { columns, present, cells: vec![Cell::Missing; columns.len()] })
            });
        let is_partial = matches!(event, RowsEventData::PartialUpdateRowsEvent(_));
        let is_json = |column: &&LoggedColumn| column.kind == Some(ColumnType::MYSQL_TYPE_JSON);
        let mut data = ParseBuf(event.rows_data());
        while !data.is_empty() {
            let left = data.len();
            before.iter_mut().try_for_each(|image| image.read(&mut data))?;
            // These bits say which JSON values are only patches. A patch never equals the old value.
            if is_partial && data.checked_eat_lenenc_int()? & 1 == 1 {
                data.checked_eat(columns.iter().filter(is_json).count().div_ceil(8))?;
            }
            after.iter_mut().try_for_each(|image| image.read(&mut data))?;
            (data.len() < left).then(|| each(before.as_ref(), after.as_ref()))?;
        }
        Some(())
    }
}

impl LoggedColumn {
    /// Takes its part off the front of all the columns' `metadata`.
    fn take(code: u8, metadata: &mut &[u8]) -> Option<LoggedColumn> {
        use ColumnType::*;
        use Length::{Fixed, Prefixed};
        let mut kind = match code {
            BLOB_COMPRESSED => MYSQL_TYPE_BLOB,
            VARCHAR_COMPRESSED => MYSQL_TYPE_VARCHAR,
            code => ColumnType::try_from(code).ok()?,
        };
        let by_longest = |bytes: usize| Prefixed(if bytes < 256 { 1 } else { 2 });
        let byte = |at: usize| metadata.get(at).map(|byte| usize::from(*byte));
        let (length, used) = match kind {
            MYSQL_TYPE_TINY | MYSQL_TYPE_YEAR => (Fixed(1), 0),
            MYSQL_TYPE_SHORT => (Fixed(2), 0),
            MYSQL_TYPE_INT24 | MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE | MYSQL_TYPE_TIME => {
                (Fixed(3), 0)
            }
            MYSQL_TYPE_LONG | MYSQL_TYPE_TIMESTAMP => (Fixed(4), 0),
            MYSQL_TYPE_LONGLONG | MYSQL_TYPE_DATETIME => (Fixed(8), 0),
            MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => (Fixed(byte(0)?), 1),
            MYSQL_TYPE_TIME2 => (Fixed(3 + byte(0)?.div_ceil(2)), 1),
            MYSQL_TYPE_TIMESTAMP2 => (Fixed(4 + byte(0)?.div_ceil(2)), 1),
            MYSQL_TYPE_DATETIME2 => (Fixed(5 + byte(0)?.div_ceil(2)), 1),
            MYSQL_TYPE_BIT => (Fixed(byte(1)? + byte(0)?.div_ceil(8)), 2),
            MYSQL_TYPE_NEWDECIMAL => {
                // Each nine digits take four bytes, on either side of the point.
                let bytes = |digits: usize| digits / 9 * 4 + (digits % 9).div_ceil(2);
                (Fixed(bytes(byte(0)?.checked_sub(byte(1)?)?) + bytes(byte(1)?)), 2)
            }
            MYSQL_TYPE_VARCHAR => (by_longest(byte(1)? << 8 | byte(0)?), 2),
            MYSQL_TYPE_BLOB | MYSQL_TYPE_GEOMETRY | MYSQL_TYPE_JSON | MYSQL_TYPE_VECTOR => {
                (Prefixed(byte(0)?), 1)
            }
            // The first byte has the true type, with two high bits of a CHAR's length inverted in it.
            MYSQL_TYPE_STRING => match ColumnType::try_from(*metadata.first()? | 0x30).ok()? {
                MYSQL_TYPE_ENUM | MYSQL_TYPE_SET => (Fixed(byte(1)?), 2),
                _ => (by_longest((!byte(0)? & 0x30) << 4 | byte(1)?), 2),
            },
            _ => return None,
        };
        if kind == MYSQL_TYPE_DATE {
            kind = MYSQL_TYPE_NEWDATE;
        }
        let is_compressed = matches!(code, BLOB_COMPRESSED | VARCHAR_COMPRESSED);
        let metadata = metadata.split_off(..used)?.into();
        Some(LoggedColumn { kind: (!is_compressed).then_some(kind), metadata, length })
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// One side of a row's change.
pub(super) struct Image<'a> {
    columns: &'a [LoggedColumn],
    /// The positions of the columns that it has. With `binlog_row_image` below FULL, it lacks some.
    present: Vec<usize>,
    cells: Vec<Cell<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cell<'a> {
    Missing,
    Null,
    Bytes(&'a [u8]),
}

/// MariaDB keeps some UUIDs with their groups reversed, and the log doesn't say which.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UuidOrder {
    Written,
    Reversed,
}

impl UuidOrder {
    /// The readings of these columns that have to be reported.
    pub fn all_for(columns: &[Column]) -> &'static [UuidOrder] {
        match columns.iter().any(|column| column.key == Some(KeyKind::Uuid)) {
            true => &[UuidOrder::Written, UuidOrder::Reversed],
            false => &[UuidOrder::Written],
        }
    }
}

impl<'a> Image<'a> {
    fn read(&mut self, data: &mut ParseBuf<'a>) -> Option<()> {
        let nulls = data.checked_eat(self.present.len().div_ceil(8))?;
        for (nth, &position) in self.present.iter().enumerate() {
            self.cells[position] = match self.columns[position].length {
                _ if nulls[nth / 8] >> (nth % 8) & 1 == 1 => Cell::Null,
                Length::Fixed(length) => Cell::Bytes(data.checked_eat(length)?),
                Length::Prefixed(prefix) => {
                    let length = little_endian(data.0.get(..prefix)?) as usize;
                    Cell::Bytes(data.checked_eat(prefix.checked_add(length)?)?)
                }
            };
        }
        Some(())
    }

    fn cell(&self, position: usize) -> Cell<'a> {
        self.cells.get(position).copied().unwrap_or(Cell::Missing)
    }

    /// Whether the update that this is the outcome of may have changed the column.
    pub fn differs_from(&self, before: &Image<'_>, position: usize) -> bool {
        self.cell(position) != Cell::Missing && self.cell(position) != before.cell(position)
    }

    /// A bit for each of the first columns that both sides have, and have the same.
    pub fn unchanged_since(&self, before: &Image<'_>) -> u128 {
        let is_same =
            |at: &&usize| **at < u128::BITS as usize && self.cells[**at] == before.cells[**at];
        self.present.iter().filter(is_same).map(|at| 1 << at).sum()
    }

    /// A column that it lacks did not change, so `earlier` has it.
    pub fn values(
        &self,
        columns: &[Column],
        earlier: Option<&Image<'_>>,
        order: UuidOrder,
    ) -> Vec<Datum> {
        let value_of = |column: &Column| match (self.cell(column.position), earlier) {
            (Cell::Missing, Some(earlier)) => earlier.datum(column, order),
            _ => self.datum(column, order),
        };
        columns.iter().map(value_of).collect()
    }

    fn datum(&self, column: &Column, order: UuidOrder) -> Datum {
        let decode = |bytes| {
            let logged = &self.columns[column.position];
            // Only the types of keys are decoded. The driver's arithmetic overflows on some others.
            let context = (column.key.and(logged.kind)?, logged.metadata.as_slice(), false, false);
            match ParseBuf(bytes).parse(context).ok()? {
                BinlogValue::Value(value) => text(column, &value, order),
                _ => None,
            }
        };
        match self.cell(column.position) {
            Cell::Missing => Datum::Unknown,
            Cell::Null => Datum::Null,
            Cell::Bytes(bytes) => decode(bytes).map_or(Datum::Unknown, Datum::Text),
        }
    }
}

fn text(column: &Column, value: &Value, order: UuidOrder) -> Option<String> {
    let is_year = column.type_name.starts_with("year");
    Some(match (column.key?, value) {
        // The log has their numbers, not their labels.
        _ if ["enum(", "set("].iter().any(|kind| column.type_name.starts_with(kind)) => {
            return None;
        }
        // The driver takes the year 0000 for 1900, which a YEAR can't hold.
        (KeyKind::Integer { .. }, Value::Bytes(year)) if is_year && year == b"1900" => "0".into(),
        // The binlog doesn't say whether an integer has a sign.
        (KeyKind::Integer { min, max }, &Value::Int(number)) => {
            let span = i128::from(max) - i128::from(min) + 1;
            ((i128::from(number) - i128::from(min)).rem_euclid(span) + i128::from(min)).to_string()
        }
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
        // MySQL's latin1 is what the web calls windows-1252.
        (KeyKind::Text(_), Value::Bytes(bytes)) if column.type_name.contains(" latin1_") => {
            encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0.into()
        }
        (_, Value::Bytes(bytes)) if bytes.is_ascii() || column.type_name.contains(" utf8") => {
            String::from_utf8(bytes.clone()).ok()?
        }
        _ => return None,
    })
}
