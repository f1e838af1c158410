//! An entry of the log: how it is decrypted, and what changes it stands for.

use serde_json::value::RawValue;
use sha2::{Digest, Sha512};

use crate::db::Column;
use crate::feed::backend::{Followed, Sink};
use crate::feed::{Datum, Event};
use crate::model::flush::FlushCause;
use crate::model::key::KeyKind;

/// For each logged column, its value in each row.
type Side<'a> = Vec<Vec<&'a RawValue>>;

/// Undoes what the trigger did: XOR with SHA-512 of the secret, the entry's nonce and a counter.
pub fn decrypt(secret: &[u8], nonce: &[u8], keys: &mut [u8]) {
    let start = Sha512::new().chain_update(secret).chain_update(nonce);
    for (counter, block) in (0u32..).zip(keys.chunks_mut(64)) {
        let pad = start.clone().chain_update(counter.to_be_bytes()).finalize();
        block.iter_mut().zip(pad).for_each(|(byte, pad)| *byte ^= pad);
    }
}

/// `table.sql` gives the format. Whatever is not in it may stand for any change.
pub fn report(json: &[u8], relation: &Followed, sink: Sink<'_>) {
    if json == b"[false]" {
        return sink(relation.change(Event::ExistingRows(FlushCause::BulkWrite)));
    }
    let Some((old, new)) = sides(json) else {
        return sink(relation.change(Event::AnyRows(FlushCause::UnknownKey)));
    };
    let rows = old.iter().chain(&new).map(Vec::len).max().unwrap_or(0);
    for row in 0..rows {
        let values = |side: &Side<'_>| {
            let logged: Vec<_> =
                side.iter().filter_map(|column| column.get(row).copied()).collect();
            row_values(relation, &logged)
        };
        sink(relation.row_change(values(&old), values(&new)));
    }
}

fn sides(json: &[u8]) -> Option<(Side<'_>, Side<'_>)> {
    let (old, new): (&RawValue, Option<Side<'_>>) = serde_json::from_slice(json).ok()?;
    let old = match old.get() {
        "true" => new.clone(),
        old => serde_json::from_str(old).ok()?,
    };
    Some((old.unwrap_or_default(), new.unwrap_or_default()))
}

/// Picks the wanted columns out of the logged ones. A row trigger logs nulls where there is no row.
pub fn row_values(relation: &Followed, logged: &[&RawValue]) -> Option<Vec<Datum>> {
    if logged.iter().all(|value| value.get() == "null") {
        return None;
    }
    let value_of = |column: &Column| {
        let value = relation.logged_place(column).and_then(|place| logged.get(place));
        value.map_or(Datum::Unknown, |value| datum(column, value.get()))
    };
    Some(relation.columns.iter().map(value_of).collect())
}

fn datum(column: &Column, json: &str) -> Datum {
    if json == "null" {
        return Datum::Null;
    }
    // What is not a JSON string is a number or a boolean, and is its own text.
    let text = serde_json::from_str::<String>(json).unwrap_or_else(|_| json.to_owned());
    let is_escaped = column.key == Some(KeyKind::Binary) && !text.starts_with("\\x");
    Datum::Text(if is_escaped { hex::encode(unescape(text.as_bytes())) } else { text })
}

/// Reads binary as a writer on `bytea_output = escape` logs it: a backslash doubled, and any byte
/// that can't be printed as a backslash and three octal digits. So it never begins as hex does.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    loop {
        let (byte, rest) = match text {
            [] => return bytes,
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', high, middle, low, rest @ ..] => {
                ((high & 3) << 6 | (middle & 7) << 3 | (low & 7), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        text = rest;
    }
}
