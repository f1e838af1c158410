//! Turns what a driver gives into the JSON value that PostgreSQL's `to_json` would.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::{Cell, Unreadable};
use crate::model::row::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Text,
    /// `big` ones can lose digits in a JavaScript number.
    Number {
        big: bool,
    },
    /// A 32-bit float that was widened so as to be printed in full.
    Float,
    /// Big-endian bits.
    Bits,
    Boolean,
    /// JSON that the database wrote itself.
    Json,
    /// JSON by declaration only.
    UncheckedJson,
    Time,
    Timestamp {
        instant: bool,
    },
    Binary,
}

impl ValueKind {
    #[inline]
    pub fn read<'a>(self, cell: Cell<'a>, big_as_text: bool) -> Result<Value<'a>, Unreadable> {
        let as_text = big_as_text && self == ValueKind::Number { big: true };
        let bytes = match cell {
            Cell::Null => return Ok(Value::Null),
            Cell::Integer(integer) => {
                return Ok(match integer.to_string().into() {
                    digits if as_text => Value::Text(digits),
                    digits => Value::Json(digits),
                });
            }
            Cell::Real(real) => return Ok(number(float(real).into(), as_text)),
            Cell::Blob(bytes) => return Ok(binary(bytes)),
            Cell::Text(bytes) => bytes,
            // SQLite's types belong to values, and its text stays text.
            Cell::Typed(bytes) => return Ok(Value::Text(utf8(bytes)?.into())),
        };
        Ok(match self {
            ValueKind::Text => Value::Text(utf8(bytes)?.into()),
            ValueKind::Number { .. } => number(without_zero_fill(utf8(bytes)?).into(), as_text),
            ValueKind::Float => {
                let wide: f64 = utf8(bytes)?.parse().map_err(|_| Unreadable::Value)?;
                number(serde_json::to_string(&(wide as f32)).unwrap_or_default().into(), false)
            }
            ValueKind::Bits => {
                let bits = bytes.iter().fold(0, |bits: u64, byte| bits << 8 | u64::from(*byte));
                number(bits.to_string().into(), false)
            }
            ValueKind::Boolean => Value::Json(if bytes == b"t" { "true" } else { "false" }.into()),
            ValueKind::UncheckedJson if serde_json::from_slice::<IgnoredAny>(bytes).is_err() => {
                Value::Text(utf8(bytes)?.into())
            }
            ValueKind::Json | ValueKind::UncheckedJson => Value::Json(utf8(bytes)?.into()),
            ValueKind::Time => Value::Text(without_trailing_zeros(utf8(bytes)?).into()),
            ValueKind::Timestamp { instant } => Value::Text(timestamp(utf8(bytes)?, instant)),
            ValueKind::Binary => binary(bytes),
        })
    }
}

#[inline]
fn utf8(bytes: &[u8]) -> Result<&str, Unreadable> {
    str::from_utf8(bytes).map_err(|_| Unreadable::Value)
}

fn binary(bytes: &[u8]) -> Value<'static> {
    let mut text = hex::encode(bytes);
    text.insert_str(0, "\\x");
    Value::Text(text.into())
}

fn float(real: f64) -> String {
    match real {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ => serde_json::Value::from(real).to_string(),
    }
}

/// What JSON has no number for (NaN, Infinity, a column retyped a moment ago) becomes a string.
#[inline]
fn number(text: Cow<'_, str>, as_text: bool) -> Value<'_> {
    let digits = text.strip_prefix('-').unwrap_or(&text).as_bytes();
    let is_number = match digits {
        [b'1'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_digit) => true,
        [b'0'..=b'9', ..] => serde_json::from_slice::<IgnoredAny>(digits).is_ok(),
        _ => false,
    };
    if is_number && !as_text { Value::Json(text) } else { Value::Text(text) }
}

fn without_zero_fill(mut text: &str) -> &str {
    while let [b'0', b'0'..=b'9', ..] = text.as_bytes() {
        text = &text[1..];
    }
    text
}

fn without_trailing_zeros(time: &str) -> &str {
    if time.contains('.') { time.trim_end_matches('0').trim_end_matches('.') } else { time }
}

/// From `2006-02-15 04:34:33.500`, with PostgreSQL's `+00` and ` BC` where they apply.
fn timestamp(text: &str, instant: bool) -> Cow<'_, str> {
    let Some((date, rest)) = text.split_once(' ') else { return text.into() };
    let (time, era) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
    let time = without_trailing_zeros(time.strip_suffix("+00").unwrap_or(time));
    [date, "T", time, if instant { "+00:00" } else { "" }, era].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn driver_text_becomes_what_to_json_gives() {
        let json = |text: &'static str| Value::Json(text.into());
        let text = |text: &'static str| Value::Text(text.into());
        let (number, instant) =
            (ValueKind::Number { big: false }, ValueKind::Timestamp { instant: true });
        for (kind, given, expected) in [
            (number, "00042", json("42")),
            (number, "000.50", json("0.50")),
            (number, "-1e+300", json("-1e+300")),
            (number, "NaN", text("NaN")),
            (number, "12 Main St", text("12 Main St")),
            (ValueKind::Float, "3.1415927410125732", json("3.1415927")),
            (ValueKind::UncheckedJson, "{broken", text("{broken")),
            (ValueKind::Time, "-838:59:50.000", text("-838:59:50")),
            (instant, "2006-02-15 04:34:30.500000", text("2006-02-15T04:34:30.5+00:00")),
            (instant, "0044-03-15 12:00:00+00 BC", text("0044-03-15T12:00:00+00:00 BC")),
            (instant, "infinity", text("infinity")),
        ] {
            assert_eq!(kind.read(Cell::Text(given.as_bytes()), false), Ok(expected));
        }
    }
}
