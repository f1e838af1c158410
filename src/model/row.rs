//! Compact rows: the values alone, already JSON-escaped, with the column names kept once a table.
//!
//! A row is its fields in order. A field is a varint, `length << 1 | quoted`, and that many bytes.
//! An empty unquoted field is `null`.

use std::borrow::Cow;
use std::hint::{cold_path, select_unpredictable};

use crate::util::varint;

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

    /// The most that [`Value::append_to`] adds, less the header.
    pub fn stored_len(&self) -> usize {
        let escaped = |byte: u8| match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
            ..b' ' => 6,
            _ => 1,
        };
        match self {
            Value::Null => 0,
            Value::Json(json) => json.len(),
            Value::Text(text) => text.bytes().map(escaped).sum(),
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

pub fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A stored value: its JSON text, less the quotes if it is a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    pub bytes: &'a [u8],
    pub quoted: bool,
}

impl<'a> Field<'a> {
    pub const NULL: Field<'static> = Field { bytes: NULL, quoted: false };

    #[inline]
    pub fn append_to(&self, json: &mut Vec<u8>) {
        if self.quoted {
            json.push(b'"');
            json.extend_from_slice(self.bytes);
            json.push(b'"');
        } else {
            json.extend_from_slice(self.bytes);
        }
    }

    /// A string's own text, or any other value's JSON. `None` for a null.
    #[inline]
    pub fn text(&self) -> Option<Cow<'a, str>> {
        let json = str::from_utf8(self.bytes).ok()?;
        match self.quoted {
            true if json.contains('\\') => {
                serde_json::from_str::<String>(&format!("\"{json}\"")).ok().map(Cow::from)
            }
            false if self.bytes == NULL => None,
            _ => Some(json.into()),
        }
    }
}

/// The rows of a list, each of which stands behind its length.
#[inline]
pub fn members(mut list: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || varint::take_chunk(&mut list))
}

#[inline]
pub fn fields(mut row: &[u8]) -> impl Iterator<Item = Field<'_>> {
    std::iter::from_fn(move || {
        let (header, from) = next_field(&mut row)?;
        let bytes = if header.is_null() { NULL } else { &from[..header.length()] };
        Some(Field { bytes, quoted: header.is_quoted() })
    })
}

/// Values up to this long are copied as if they were this long, which needs no call or branch.
pub const SLACK: usize = 64;
const JOINT: usize = 32;
const NUMBER: usize = 16;
/// The most that is written to for one short field.
const WINDOW: usize = JOINT + SLACK + NULL.len();
/// To copy a row this short, and so give it slack, costs less than to render it with none.
const SHORT_ROW: usize = 192;
/// To clear the room for a row this long costs more than fixed-size copies into it save.
const LONG_ROW: usize = 2048;
const NULL: &[u8; 4] = b"null";

/// The varint that a field begins with.
#[derive(Clone, Copy)]
struct Header(usize);

impl Header {
    fn length(self) -> usize {
        self.0 >> 1
    }

    fn is_quoted(self) -> bool {
        self.0 & 1 == 1
    }

    fn is_null(self) -> bool {
        self.0 == 0
    }

    /// What follows the stored text in JSON.
    fn ending(self) -> &'static [u8] {
        match self.0 {
            0 => NULL,
            _ if self.is_quoted() => b"\"",
            _ => b"",
        }
    }
}

/// Gives the field's header, and bytes that begin with its stored text.
#[inline(always)]
fn next_field<'a>(row: &mut &'a [u8]) -> Option<(Header, &'a [u8])> {
    let header = Header(match *row.first()? {
        short @ ..0x80 => {
            *row = &row[1..];
            usize::from(short)
        }
        _ => {
            cold_path();
            usize::try_from(varint::take(row)?).ok()?
        }
    });
    Some((header, std::mem::replace(row, row.get(header.length()..)?)))
}

/// What stands before a column's value, as in `,"name":"`.
#[derive(Clone, Debug)]
struct Joint {
    /// Ends in the quote that only a string takes.
    text: Box<[u8]>,
    /// The start of `text`, and its length less that quote. `None` if that is not all of it.
    short: Option<([u8; JOINT], u8)>,
}

impl Joint {
    fn new(text: String) -> Joint {
        let short = (text.len() <= JOINT).then(|| {
            let mut padded = [0; JOINT];
            padded[..text.len()].copy_from_slice(text.as_bytes());
            (padded, text.len() as u8 - 1)
        });
        Joint { short, text: text.into_bytes().into() }
    }

    fn before(&self, header: Header) -> &[u8] {
        &self.text[..self.text.len() - usize::from(!header.is_quoted())]
    }

    /// Writes the row's next field, if it is short and there is slack after it. Gives the numbers of bytes read
    /// and written. Every copy is of a fixed size, and no index can be out of bounds.
    #[inline(always)]
    fn write_short(&self, row: &[u8], out: &mut [u8]) -> Option<(usize, usize)> {
        let (joint, joint_length) = self.short.as_ref()?;
        let [header @ ..0x80, value @ ..] = row.first_chunk::<{ 1 + SLACK }>()? else {
            return None;
        };
        let out = out.first_chunk_mut::<WINDOW>()?;
        let header = Header(usize::from(*header));
        let at = usize::from(*joint_length) % JOINT;
        out[..JOINT].copy_from_slice(joint);
        // A column's values are mostly of one kind, so the processor learns this branch.
        if !header.is_quoted() && (1..=NUMBER).contains(&header.length()) {
            out[at..][..NUMBER].copy_from_slice(&value[..NUMBER]);
            return Some((1 + header.length(), at + header.length()));
        }
        let at = at + usize::from(header.is_quoted());
        out[at..][..SLACK].copy_from_slice(value);
        let at = at + header.length();
        let (end, end_length) = select_unpredictable(
            header.is_null(),
            (*NULL, NULL.len()),
            ([b'"'; _], usize::from(header.is_quoted())),
        );
        out[at..][..end.len()].copy_from_slice(&end);
        Some((1 + header.length(), at + end_length))
    }

    /// The same for any field. `None` if the row has ended.
    #[inline(never)]
    fn write_any(&self, row: &[u8], out: &mut [u8]) -> Option<(usize, usize)> {
        let mut rest = row;
        let (header, from) = next_field(&mut rest)?;
        let mut written = 0;
        for part in [self.before(header), &from[..header.length()], header.ending()] {
            out[written..][..part.len()].copy_from_slice(part);
            written += part.len();
        }
        Some((row.len() - rest.len(), written))
    }
}

/// Puts a table's rows together as JSON objects. Fields past its last column stay hidden.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    joints: Vec<Joint>,
    overhead: usize,
}

impl Layout {
    pub fn new(columns: &[String]) -> Layout {
        let joint = |(index, name): (usize, &String)| {
            let opening = if index == 0 { '{' } else { ',' };
            Joint::new(format!("{opening}{}:\"", json_string(name)))
        };
        let joints: Vec<_> = columns.iter().enumerate().map(joint).collect();
        // A field's header takes a byte at least, and makes way for `null` or a closing quote.
        let most_added = |joint: &Joint| joint.text.len() + NULL.len() - 1;
        let overhead = joints.iter().map(most_added).sum::<usize>() + "}".len();
        Layout { joints, overhead }
    }

    /// The room that rendering a row of this length needs.
    #[inline]
    pub fn room(&self, length: usize) -> usize {
        length + self.overhead + WINDOW
    }

    #[inline]
    pub fn render(&self, row: &[u8], out: &mut Vec<u8>) {
        if row.len() > SHORT_ROW {
            return self.render_first(row, row.len(), out);
        }
        let mut padded = [0; SHORT_ROW + SLACK];
        padded[..row.len()].copy_from_slice(row);
        // With more than this to read, a damaged row could outgrow its room.
        self.render_first(&padded[..row.len() + SLACK], row.len(), out);
    }

    /// The row is the first `length` of `bytes`. It is fastest with [`SLACK`] more after it.
    pub fn render_first(&self, mut bytes: &[u8], length: usize, json: &mut Vec<u8>) {
        if length > LONG_ROW {
            return self.render_pieces([&bytes[..length]].into_iter(), json);
        }
        let start = json.len();
        json.resize(start + self.room(length), 0);
        let mut out = &mut json[start..];
        for joint in &self.joints {
            let lengths = joint.write_short(bytes, out).or_else(|| joint.write_any(bytes, out));
            let Some((read, written)) = lengths else { break };
            (bytes, out) = (&bytes[read..], &mut out[written..]);
        }
        out[0] = b'}';
        let unused = out.len() - 1;
        json.truncate(json.len() - unused);
    }

    /// For a long row, which may be cut anywhere. Each byte is written once, and nothing is cleared first.
    #[inline(never)]
    pub fn render_pieces<'a>(&self, pieces: impl Iterator<Item = &'a [u8]>, json: &mut Vec<u8>) {
        let mut row = Pieces { current: &[], rest: pieces };
        for joint in &self.joints {
            let header = varint::take_from(|| row.take(1).map(|byte| byte[0]));
            let Some(header) = header.and_then(|it| it.try_into().ok()).map(Header) else { break };
            json.extend_from_slice(joint.before(header));
            let mut left = header.length();
            while left > 0
                && let Some(text) = row.take(left)
            {
                json.extend_from_slice(text);
                left -= text.len();
            }
            json.extend_from_slice(header.ending());
        }
        json.push(b'}');
    }
}

struct Pieces<'a, I> {
    current: &'a [u8],
    rest: I,
}

impl<'a, I: Iterator<Item = &'a [u8]>> Pieces<'a, I> {
    /// The next bytes, from one up to `most` of them. `None` at the end.
    fn take(&mut self, most: usize) -> Option<&'a [u8]> {
        while self.current.is_empty() {
            self.current = self.rest.next()?;
        }
        self.current.split_off(..most.min(self.current.len()))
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
            prop::collection::vec(any::<u16>(), 0..16).prop_map(Json::from),
        ]
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_rendered_row_is_its_served_columns_as_json(
            columns in prop::collection::btree_map(".{0,40}", value(), 1..12),
            hidden in value(),
            piece in 1..300_usize,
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
            layout.render_first(&[&row[..], &[7; SLACK]].concat(), row.len(), &mut out);
            layout.render_pieces(row.chunks(piece), &mut out);
            prop_assert_eq!(String::from_utf8(out).unwrap(), format!("before{}", expected.repeat(3)));
        }

        #[test]
        fn a_damaged_row_stays_within_its_room(
            row in prop::collection::vec(any::<u8>(), 0..300),
            columns in 1..12_usize,
        ) {
            let layout = Layout::new(&vec!["name".to_owned(); columns]);
            let mut out = Vec::new();
            layout.render(&row, &mut out);
            prop_assert!(out.len() <= layout.room(row.len()));
            out.clear();
            layout.render_pieces(row.chunks(7), &mut out);
            prop_assert!(out.len() <= layout.room(row.len()));
        }
    }
}
