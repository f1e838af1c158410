//! Keys as callers write them: in a path, a query string or JSON.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::{Kind, Problem};
use crate::config::TableSettings;
use crate::key::{Key, KeyFormat, KeyKind, MAX_KEY_BYTES};

pub const MAX_IDS: usize = 1000;

type Parts<'a> = SmallVec<[Cow<'a, str>; 2]>;

/// Parses keys for one table.
#[derive(Clone, Copy)]
pub struct Ids<'a> {
    pub format: &'a KeyFormat,
    pub settings: &'a TableSettings,
}

#[inline]
pub fn decode(segment: &str) -> Result<Cow<'_, str>, Problem> {
    if !segment.as_bytes().contains(&b'%') {
        return Ok(segment.into());
    }
    percent_decode_str(segment)
        .decode_utf8()
        .map_err(|_| Problem::new(Kind::BadKey, "it is not UTF-8 once decoded"))
}

/// At commas. For ids of a few bytes, this is several times as fast as `str::split`.
#[inline]
fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    let ends = list.bytes().enumerate().filter(|(_, byte)| *byte == b',').map(|(at, _)| at);
    ends.chain([list.len()]).map(move |end| &list[std::mem::replace(&mut start, end + 1)..end])
}

impl Ids<'_> {
    /// One path segment a column.
    #[inline]
    pub fn in_path(&self, path: &str) -> Result<Key, Problem> {
        if !path.bytes().any(|byte| byte == b'/') {
            return self.key(&[decode(path)?]);
        }
        self.key(&path.split('/').map(decode).collect::<Result<Parts<'_>, _>>()?)
    }

    /// A number, a string, or an array of them for a composite key.
    pub fn in_json(&self, id: &RawValue) -> Result<Key, Problem> {
        fn part(value: &RawValue) -> Result<Cow<'_, str>, Problem> {
            let wrong =
                || Problem::new(Kind::BadKey, "an id is a number or a string, or an array of them");
            match value.get().as_bytes().first() {
                Some(b'"') => {
                    serde_json::from_str::<String>(value.get()).map(Cow::from).map_err(|_| wrong())
                }
                Some(b'-' | b'0'..=b'9' | b't' | b'f') => Ok(value.get().into()),
                _ => Err(wrong()),
            }
        }
        if !id.get().starts_with('[') {
            return self.key(&[part(id)?]);
        }
        let parts: Vec<&RawValue> = serde_json::from_str(id.get()).unwrap_or_default();
        self.key(&parts.into_iter().map(part).collect::<Result<Parts<'_>, _>>()?)
    }

    /// The value of one `ids=`, still encoded. A comma separates ids; in text, `%2C` is part of one.
    pub fn in_query(
        &self,
        list: &str,
        mut each: impl FnMut(Result<Key, Problem>) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let list = if list.contains('+') { Cow::from(list.replace('+', " ")) } else { list.into() };
        match self.format.0.as_slice() {
            _ if list.is_empty() => Ok(()),
            [KeyKind::Text(_)] => {
                split(&list).try_for_each(|id| each(decode(id).and_then(|id| self.key(&[id]))))
            }
            [_] => split(&decode(&list)?).try_for_each(|id| each(self.key(&[id]))),
            _ => {
                let json = format!("[{}]", decode(&list)?);
                let wrong = |_| {
                    Problem::new(
                        Kind::BadKey,
                        "write composite keys as JSON arrays: ids=[1,\"a\"],[2,\"b\"]",
                    )
                };
                serde_json::from_str::<Vec<&RawValue>>(&json)
                    .map_err(wrong)?
                    .into_iter()
                    .try_for_each(|id| each(self.in_json(id)))
            }
        }
    }

    #[inline(always)]
    fn key(&self, parts: &[impl AsRef<str>]) -> Result<Key, Problem> {
        if parts.iter().map(|part| part.as_ref().len()).sum::<usize>() > MAX_KEY_BYTES {
            return Err(too_long());
        }
        let key = self.format.parse(parts)?;
        let Some(pattern) = &self.settings.key_pattern else { return Ok(key) };
        let matches = match parts {
            [only] => pattern.is_match(only.as_ref()),
            _ => pattern.is_match(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>().join("/")),
        };
        matches.then_some(key).ok_or_else(|| {
            Problem::new(Kind::BadKey, "the key doesn't match the table's key_pattern")
        })
    }
}

#[cold]
fn too_long() -> Problem {
    Problem::new(Kind::TooLarge, format!("a key may be {MAX_KEY_BYTES} bytes long at most"))
}
