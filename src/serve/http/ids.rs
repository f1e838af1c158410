//! Ids as callers write them: in a path, a query string or JSON.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde::Deserializer;
use serde::de::Error;
use serde_json::value::RawValue;

use super::options::parameters;
use crate::model::key::{BadKey, Key, KeyKind};
use crate::read::{Id, Ids, KeyParser, ReadError};
use crate::serve::json_ids::{KeyParts, in_json_list};

const ONE_ID_OR_A_LIST: &str = "no row has this key, and its %2C may have been meant to separate ids: \
    separate them with plain commas, give ids= once for each, or POST to /batch";
const SPACE_OR_PLUS: &str = "a + in a query string is a space, and a row has this key with a plus \
    sign: write %2B for a plus sign, or %20 for a space";

/// Where a request's ids are. The first two are still percent-encoded.
#[derive(Clone, Copy)]
pub enum Asked<'a> {
    Path(&'a str),
    Query(&'a str),
    /// A JSON array.
    Body(&'a RawValue),
    /// The one list of a table that is listed by no columns.
    Nothing,
}

impl Ids for Asked<'_> {
    #[inline]
    fn parse(
        &self,
        parser: KeyParser<'_>,
        mut each: impl FnMut(Id) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        match *self {
            Asked::Path(path) => each(Id::Key(in_path(parser, path)?)),
            Asked::Nothing => each(Id::Key(no_key(parser)?)),
            Asked::Body(list) => in_json_list(parser, list.get(), each),
            Asked::Query(query) => {
                let lists =
                    || parameters(query).filter(|(name, _)| *name == "ids").map(|(_, list)| list);
                let is_alone = lists().nth(1).is_none();
                lists().try_for_each(|list| in_query(parser, list, is_alone, &mut each))
            }
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Asked::Path(text) | Asked::Query(text) => text.len(),
            Asked::Body(list) => list.get().len(),
            Asked::Nothing => 0,
        }
    }

    fn width(&self) -> Option<usize> {
        match self {
            Asked::Path(path) => Some(path.split('/').count()),
            Asked::Nothing => Some(0),
            _ => None,
        }
    }
}

pub fn no_key(parser: KeyParser<'_>) -> Result<Key, BadKey> {
    parser.key(&[""; 0])
}

#[inline]
pub fn decode(segment: &str) -> Result<Cow<'_, str>, BadKey> {
    if !segment.bytes().any(|byte| byte == b'%') {
        return Ok(segment.into());
    }
    percent_decode_str(segment)
        .decode_utf8()
        .map_err(|_| BadKey::Syntax("it is not UTF-8 once decoded"))
}

/// One path segment a column.
#[inline]
pub fn in_path(parser: KeyParser<'_>, path: &str) -> Result<Key, BadKey> {
    // Text that parses as a number has no slash or escape, so it need not be searched for them.
    let is_number = matches!(parser.kinds(), [KeyKind::Integer { .. }]);
    if (is_number || !path.bytes().any(|byte| matches!(byte, b'/' | b'%')))
        && let Ok(key) = parser.key(&[path])
    {
        return Ok(key);
    }
    in_segments(parser, path)
}

#[inline(never)]
fn in_segments(parser: KeyParser<'_>, path: &str) -> Result<Key, BadKey> {
    parser.key(&path.split('/').map(decode).collect::<Result<KeyParts<'_>, _>>()?)
}

/// The value of one `ids=`. A comma separates ids; in text, `%2C` is part of one.
fn in_query(
    parser: KeyParser<'_>,
    list: &str,
    is_alone: bool,
    mut each: impl FnMut(Id) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    let has_text = parser.kinds().iter().any(|kind| matches!(kind, KeyKind::Text(_)));
    let may_be_one_id = has_text && parser.kinds().len() == 1 && is_alone && !list.contains(',');
    let has_encoded_comma = || list.contains("%2C") || list.contains("%2c");
    let is_spaced = list.contains('+');
    let spaced = if is_spaced { Cow::from(list.replace('+', " ")) } else { list.into() };

    // HTTP libraries encode the commas of a list too. Where there is a plain one, they have not.
    if may_be_one_id && has_encoded_comma() {
        return in_list(parser, &spaced, |id| match id {
            Id::Key(key) => each(Id::Ambiguous { key, other: None, advice: ONE_ID_OR_A_LIST }),
            other => each(other),
        });
    }
    if !(is_spaced && has_text) {
        return in_list(parser, &spaced, each);
    }
    // Libraries write a space as a plus sign, and people write a plus sign as itself.
    let mut as_written = Vec::new();
    _ = in_list(parser, list, |id| {
        as_written.push(id);
        Ok(())
    });
    let mut as_written = as_written.into_iter();
    in_list(parser, &spaced, |id| match (id, as_written.next()) {
        (Id::Key(key), Some(Id::Key(other))) if key != other => {
            each(Id::Ambiguous { key, other: Some(other), advice: SPACE_OR_PLUS })
        }
        (id, _) => each(id),
    })
}

#[inline]
fn in_list(
    parser: KeyParser<'_>,
    list: &str,
    mut each: impl FnMut(Id) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    match parser.kinds() {
        _ if list.is_empty() => Ok(()),
        [KeyKind::Text(_)] => {
            split(list).try_for_each(|id| each(decode(id).and_then(|id| parser.key(&[id])).into()))
        }
        [_] => split(&decode(list)?).try_for_each(|id| match parser.key(&[id]) {
            Err(_) if id == "null" => each(Id::Null),
            parsed => each(parsed.into()),
        }),
        _ => {
            let json = format!("[{}]", decode(list)?);
            let wrong =
                |_| BadKey::Syntax("write composite keys as JSON arrays: ids=[1,\"a\"],[2,\"b\"]");
            serde_json::from_str::<&RawValue>(&json).map_err(wrong)?;
            in_json_list(parser, &json, each)
        }
    }
}

/// At commas. For ids of a few bytes, this is several times as fast as `str::split`.
#[inline]
fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    let ends = list.bytes().enumerate().filter(|(_, byte)| *byte == b',').map(|(at, _)| at);
    ends.chain([list.len()]).map(move |end| &list[std::mem::replace(&mut start, end + 1)..end])
}

/// Checks that a body's `ids` is an array.
pub fn array<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'de RawValue, D::Error> {
    let ids: &RawValue = serde::Deserialize::deserialize(deserializer)?;
    if ids.get().starts_with('[') { Ok(ids) } else { Err(D::Error::custom("ids must be an array")) }
}
