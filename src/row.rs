//! Compact rows: the values alone, already JSON-escaped, with the column names kept once a table.
//!
//! A row is its fields in order. A field is a varint, `length << 1 | quoted`, and that many bytes.
//! An empty unquoted field is `null`.

use std::borrow::Cow;

use crate::varint;

/// One column's value on its way into a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Null,
    /// Valid JSON, kept as it is.
    Json(Cow<'a, str>),
    Text(Cow<'a, str>),
}

impl Value<'_> {
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Value::Null => None,
            Value::Json(text) | Value::Text(text) => Some(text),
        }
    }

    pub fn append_to(&self, row: &mut Vec<u8>) {
        let escaped;
        let (bytes, quoted) = match self {
            Value::Null => (&[][..], false),
            Value::Json(json) => (json.as_bytes(), false),
            Value::Text(text) if needs_escaping(text) => {
                escaped = json_string(text);
                (&escaped.as_bytes()[1..escaped.len() - 1], true)
            }
            Value::Text(text) => (text.as_bytes(), true),
        };
        varint::push(row, (bytes.len() as u128) << 1 | u128::from(quoted));
        row.extend_from_slice(bytes);
    }
}

fn needs_escaping(text: &str) -> bool {
    // No early exit, so that the loop vectorises.
    text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\'))
}

fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A stored value: its JSON text, less the quotes if it is a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    pub bytes: &'a [u8],
    pub quoted: bool,
}

#[inline]
pub fn fields(mut row: &[u8]) -> impl Iterator<Item = Field<'_>> {
    std::iter::from_fn(move || {
        let header = match *row.first()? {
            short @ ..0x80 => {
                row = &row[1..];
                usize::from(short)
            }
            _ => usize::try_from(varint::take(&mut row)?).ok()?,
        };
        let bytes = if header == 0 { b"null" } else { row.split_off(..header >> 1)? };
        Some(Field { bytes, quoted: header & 1 == 1 })
    })
}

/// Puts a table's rows together as JSON objects. Fields past its last column stay hidden.
#[derive(Clone, Debug)]
pub struct Layout {
    /// What stands before each value, between the two quotes that its neighbours may need:
    /// `","name":"`.
    joints: Vec<Box<[u8]>>,
    overhead: usize,
}

impl Layout {
    pub fn new(columns: &[String]) -> Layout {
        let joint = |(index, name): (usize, &String)| {
            let opening = if index == 0 { '{' } else { ',' };
            format!("\"{opening}{}:\"", json_string(name)).into_bytes().into_boxed_slice()
        };
        let joints: Vec<_> = columns.iter().enumerate().map(joint).collect();
        let overhead = joints.iter().map(|joint| joint.len() + "null".len()).sum::<usize>() + 2;
        Layout { joints, overhead }
    }

    /// At least the length of `row` as JSON.
    pub fn bound(&self, row: &[u8]) -> usize {
        row.len() + self.overhead
    }

    #[inline]
    pub fn render(&self, row: &[u8], out: &mut Vec<u8>) {
        out.reserve(self.bound(row));
        let mut open = false;
        for (joint, field) in self.joints.iter().zip(fields(row)) {
            out.extend_from_slice(
                &joint[usize::from(!open)..joint.len() - usize::from(!field.quoted)],
            );
            out.extend_from_slice(field.bytes);
            open = field.quoted;
        }
        out.extend_from_slice(if open { b"\"}" } else { b"}" });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value as Json;

    use super::*;
    use crate::testing::seeded;

    fn value() -> impl Strategy<Value = Json> {
        prop_oneof![
            Just(Json::Null),
            any::<i64>().prop_map(Json::from),
            any::<String>().prop_map(Json::from),
            "[\\x00-\\x7f]{0,200}".prop_map(Json::from),
        ]
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_rendered_row_is_its_served_columns_as_json(
            columns in prop::collection::btree_map(".{0,40}", value(), 1..12),
            hidden in value(),
        ) {
            let mut row = Vec::new();
            for value in columns.values().chain([&hidden]) {
                match value {
                    Json::Null => Value::Null,
                    Json::String(text) => Value::Text(text.into()),
                    other => Value::Json(other.to_string().into()),
                }
                .append_to(&mut row);
            }
            let layout = Layout::new(&columns.keys().cloned().collect::<Vec<_>>());
            let mut out = b"before".to_vec();
            layout.render(&row, &mut out);
            let expected = serde_json::to_string(&columns).unwrap();
            prop_assert!(expected.len() <= layout.bound(&row));
            prop_assert_eq!(String::from_utf8(out).unwrap(), format!("before{expected}"));
        }
    }
}
