//! Ids in JSON, as both protocols take them.

use std::borrow::Cow;

use serde::Deserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde_json::value::RawValue;
use smallvec::SmallVec;

use crate::model::key::BadKey;
use crate::read::{Id, KeyParser, ReadError};

/// More parts than any database allows a key.
const MAX_PARTS: usize = 2000;

pub type KeyParts<'a> = SmallVec<Cow<'a, str>, 2>;

/// `list` is a valid JSON array.
pub fn in_json_list(
    parser: KeyParser<'_>,
    list: &str,
    mut each: impl FnMut(Id) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    for_each_element(list, |id| each(in_json(parser, id)))
}

/// A number, a string, or an array of them for a composite key.
pub fn in_json(parser: KeyParser<'_>, id: &str) -> Id {
    const WRONG: BadKey = BadKey::Syntax("an id is a number or a string, or an array of them");
    let mut parts = KeyParts::new();
    let mut has_null = false;
    let mut add = |part| {
        match str::as_bytes(part).first() {
            _ if parts.len() == MAX_PARTS => return Err(BadKey::TooLong),
            Some(b'"') => {
                parts.push(serde_json::from_str::<String>(part).map_err(|_| WRONG)?.into())
            }
            Some(b'-' | b'0'..=b'9' | b't' | b'f') => parts.push(part.into()),
            Some(b'n') => {
                has_null = true;
                parts.push(part.into());
            }
            _ => return Err(WRONG),
        }
        Ok(())
    };
    let added = if id.starts_with('[') { for_each_element(id, add) } else { add(id) };
    match added {
        Err(why) => Id::Bad(why),
        Ok(()) if id == "null" || (has_null && parts.len() == parser.kinds().len()) => Id::Null,
        Ok(()) => parser.key(&parts).into(),
    }
}

/// Takes a valid JSON array an element at a time. A list of them all could be many times its size.
fn for_each_element<'a, E>(
    array: &'a str,
    each: impl FnMut(&'a str) -> Result<(), E>,
) -> Result<(), E> {
    struct Elements<'r, F, E> {
        each: F,
        result: &'r mut Result<(), E>,
    }

    impl<'a, F: FnMut(&'a str) -> Result<(), E>, E> Visitor<'a> for Elements<'_, F, E> {
        type Value = ();

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'a>>(mut self, mut elements: A) -> Result<(), A::Error> {
            while let Some(element) = elements.next_element::<&RawValue>()? {
                *self.result = (self.each)(element.get());
                if self.result.is_err() {
                    return Err(A::Error::custom("stopped"));
                }
            }
            Ok(())
        }
    }

    let mut result = Ok(());
    _ = serde_json::Deserializer::from_str(array)
        .deserialize_seq(Elements { each, result: &mut result });
    result
}
