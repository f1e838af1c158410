//! Parses what `test_decoding` prints. Each change comes as a message of its own, so no value can pass
//! for another message:
//!
//! ```text
//! table shop."Goods": UPDATE: old-key: id[integer]:1 new-tuple: id[integer]:2 name[text]:'it''s'
//! ```

use std::borrow::Cow;

use memchr::{memchr, memchr2};

use crate::db::Name;

#[derive(Debug, PartialEq)]
pub enum Message<'a> {
    Begin(u32),
    Commit,
    /// `tuples` is parsed only for a table that is followed.
    Row {
        table: Name,
        operation: Operation,
        tuples: &'a [u8],
    },
    Truncate(Vec<Name>),
    /// From `pg_logical_emit_message`.
    Note,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

#[derive(Debug, Default, PartialEq)]
pub struct Tuple<'a> {
    pub columns: Vec<(Cow<'a, [u8]>, Value<'a>)>,
    /// It was read to its end. An old row leaves out its nulls, so only then does a missing column say so.
    pub is_whole: bool,
}

#[derive(Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    /// It is stored apart from the row, and an update left it alone.
    Unchanged,
    /// As it stands between its quotes, where a quote is doubled.
    Text(&'a [u8]),
}

pub fn parse(text: &[u8]) -> Message<'_> {
    if let Some(xid) = text.strip_prefix(b"BEGIN ") {
        let xid = str::from_utf8(xid).ok().and_then(|xid| xid.parse().ok());
        xid.map_or(Message::Unknown, Message::Begin)
    } else if text.starts_with(b"COMMIT ") {
        Message::Commit
    } else if text.starts_with(b"message: ") {
        Message::Note
    } else {
        text.strip_prefix(b"table ").and_then(change).unwrap_or(Message::Unknown)
    }
}

fn change(mut text: &[u8]) -> Option<Message<'_>> {
    let mut tables = vec![table(&mut text)?];
    while skip(&mut text, ", ") {
        tables.push(table(&mut text)?);
    }
    let operation = if skip(&mut text, ": INSERT:") {
        Operation::Insert
    } else if skip(&mut text, ": UPDATE:") {
        Operation::Update
    } else if skip(&mut text, ": DELETE:") {
        Operation::Delete
    } else {
        return skip(&mut text, ": TRUNCATE:").then_some(Message::Truncate(tables));
    };
    Some(Message::Row { table: tables.pop()?, operation, tuples: text })
}

/// Gives the old row, if it is printed apart, and the other one. `is_whole` is false if the text was cut.
pub fn tuples(mut text: &[u8], is_whole: bool) -> (Option<Tuple<'_>>, Tuple<'_>) {
    let old = skip(&mut text, " old-key:").then(|| {
        let columns = columns(&mut text, is_whole);
        Tuple { columns, is_whole: skip(&mut text, " new-tuple:") }
    });
    let columns = columns(&mut text, is_whole);
    (old, Tuple { columns, is_whole: is_whole && text.is_empty() })
}

/// Reads up to the first thing that is no column.
fn columns<'a>(text: &mut &'a [u8], is_whole: bool) -> Vec<(Cow<'a, [u8]>, Value<'a>)> {
    let mut columns = Vec::new();
    let mut rest = *text;
    while let Some(column) = column(&mut rest) {
        // The last value of a text that was cut may look whole and not be.
        if rest.is_empty() && !is_whole {
            break;
        }
        columns.push(column);
        *text = rest;
    }
    columns
}

fn column<'a>(text: &mut &'a [u8]) -> Option<(Cow<'a, [u8]>, Value<'a>)> {
    skip(text, " ").then_some(())?;
    let name = identifier(text)?;
    skip(text, "[").then_some(())?;
    // A type's name may be quoted, and may end in brackets of its own.
    while !skip(text, "]:") {
        if text.starts_with(b"\"") {
            quoted(text, b'"')?;
        } else {
            *text = text.get(1..)?;
            *text = &text[memchr2(b']', b'"', text)?..];
        }
    }
    skip(text, "B");
    if text.starts_with(b"'") {
        return Some((name, Value::Text(quoted(text, b'\'')?)));
    }
    let value = match text.split_off(..memchr(b' ', text).unwrap_or(text.len()))? {
        b"null" => Value::Null,
        b"unchanged-toast-datum" => Value::Unchanged,
        number => Value::Text(number),
    };
    Some((name, value))
}

fn table(text: &mut &[u8]) -> Option<Name> {
    let schema = identifier(text)?;
    skip(text, ".").then_some(())?;
    let table = identifier(text)?;
    let string = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Some(Name { schema: string(&schema), table: string(&table) })
}

fn identifier<'a>(text: &mut &'a [u8]) -> Option<Cow<'a, [u8]>> {
    if text.starts_with(b"\"") {
        return Some(undouble(quoted(text, b'"')?, b'"'));
    }
    let is_plain = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
    let length = text.iter().take_while(is_plain).count();
    text.split_off(..length).filter(|name| !name.is_empty()).map(Cow::Borrowed)
}

/// Takes what stands between two quotes, and leaves the text alone if it doesn't begin so.
fn quoted<'a>(text: &mut &'a [u8], quote: u8) -> Option<&'a [u8]> {
    let inside = text.strip_prefix(&[quote])?;
    let mut end = memchr(quote, inside)?;
    while inside.get(end + 1) == Some(&quote) {
        end += 2 + memchr(quote, &inside[end + 2..])?;
    }
    *text = &inside[end + 1..];
    Some(&inside[..end])
}

pub fn undouble(text: &[u8], quote: u8) -> Cow<'_, [u8]> {
    if !text.contains(&quote) {
        return Cow::Borrowed(text);
    }
    let mut is_second = false;
    let is_kept = |byte: &u8| {
        is_second = *byte == quote && !is_second;
        *byte != quote || is_second
    };
    Cow::Owned(text.iter().copied().filter(is_kept).collect())
}

fn skip(text: &mut &[u8], prefix: &str) -> bool {
    text.strip_prefix(prefix.as_bytes()).map(|rest| *text = rest).is_some()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    type Columns = Vec<(String, Option<String>)>;

    /// Text that is full of what the format gives a meaning to.
    fn tricky() -> impl Strategy<Value = String> {
        "([\"' :.,a]|\\[|\\]|\\]:|null| new-tuple:|é){1,6}"
    }

    fn any_columns() -> impl Strategy<Value = Columns> {
        prop::collection::vec((tricky(), prop::option::of(tricky())), 1..4)
    }

    fn print(columns: &Columns, type_name: &str) -> String {
        let name = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
        let column = |(column, value): &(String, Option<String>)| {
            let value =
                value.as_ref().map_or("null".into(), |it| format!("'{}'", it.replace('\'', "''")));
            format!(" {}[{}[]]:{value}", name(column), name(type_name))
        };
        columns.iter().map(column).collect()
    }

    fn read(tuple: &Tuple<'_>) -> Columns {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let column = |(name, value): &(Cow<'_, [u8]>, Value<'_>)| match value {
            Value::Text(value) => (text(name), Some(text(&undouble(value, b'\'')))),
            _ => (text(name), None),
        };
        tuple.columns.iter().map(column).collect()
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn an_update_is_read_back_and_a_cut_one_gives_no_wrong_value(
            old in any_columns(), new in any_columns(), type_name in tricky(), cut in any::<prop::sample::Index>(),
        ) {
            let text = format!(" old-key:{} new-tuple:{}", print(&old, &type_name), print(&new, &type_name));
            let (before, after) = tuples(text.as_bytes(), true);
            prop_assert!(after.is_whole);
            prop_assert_eq!((before.as_ref().map(read), read(&after)), (Some(old.clone()), new.clone()));

            let (before, after) = tuples(&text.as_bytes()[..cut.index(text.len())], false);
            prop_assert!(before.is_none_or(|it| old.starts_with(&read(&it)) && (!it.is_whole || read(&it) == old)));
            prop_assert!(new.starts_with(&read(&after)) && !after.is_whole);
        }
    }

    #[test]
    fn each_kind_of_message_is_told_apart() {
        let name = |table: &str| Name { schema: "s".into(), table: table.into() };
        assert_eq!(parse(b"BEGIN 731"), Message::Begin(731));
        assert_eq!(
            parse(b"message: transactional: 1 prefix: p, sz: 8 content:COMMIT 1"),
            Message::Note
        );
        assert_eq!(
            parse(br#"table s.a, s."b: ""c": TRUNCATE: (no-flags)"#),
            Message::Truncate(vec![name("a"), name("b: \"c")])
        );
        let tuples = b" (no-tuple-data)";
        let deleted = Message::Row { table: name("a"), operation: Operation::Delete, tuples };
        assert_eq!(parse(b"table s.a: DELETE: (no-tuple-data)"), deleted);
        assert_eq!(super::tuples(tuples, true), (None, Tuple::default()));
        assert_eq!(parse(b"PREPARE TRANSACTION 'x'"), Message::Unknown);
    }
}
