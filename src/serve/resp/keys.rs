//! Keys as Redis clients write them: `film:1`, `film_actor:1:2` or `film_actor:[1,2]`.

use serde_json::value::RawValue;

use crate::model::key::{BadKey, Key, MAX_KEY_BYTES};
use crate::read::{Id, Ids, KeyParser, ReadError};
use crate::serve::json_ids::{KeyParts, in_json};

/// What follows the first colon, if there is one.
#[derive(Clone, Copy)]
pub struct RawId<'a>(Option<&'a [u8]>);

/// Gives the name and the id.
#[inline]
pub fn split(key: &[u8]) -> (&[u8], RawId<'_>) {
    match key.iter().position(|byte| *byte == b':') {
        Some(colon) => (&key[..colon], RawId(Some(&key[colon + 1..]))),
        None => (key, RawId(None)),
    }
}

/// The id, if the key is known to have this name. That is quicker to check than to find the name.
#[inline(always)]
pub fn id_under<'a>(name: &[u8], key: &'a [u8]) -> Option<RawId<'a>> {
    let (start, rest) = key.split_at_checked(name.len())?;
    let is_same = start.iter().zip(name).all(|(one, other)| one == other);
    rest.strip_prefix(b":").filter(|_| is_same).map(|id| RawId(Some(id)))
}

#[inline]
pub fn name(bytes: &[u8]) -> Result<&str, ReadError> {
    str::from_utf8(bytes).map_err(|_| ReadError::UnknownName("a name must be UTF-8".into()))
}

impl RawId<'_> {
    #[inline(always)]
    pub fn parse(self, parser: KeyParser<'_>) -> Result<Key, BadKey> {
        match self.0.and_then(|bytes| parser.id(bytes)) {
            Some(key) => Ok(key),
            None => self.parse_text(parser),
        }
    }

    fn parse_text(self, parser: KeyParser<'_>) -> Result<Key, BadKey> {
        let Some(bytes) = self.0 else {
            return parser.key(&[""; 0]).map_err(|_| BadKey::Syntax("add a colon and an id"));
        };
        let text = str::from_utf8(bytes).map_err(|_| BadKey::Syntax("a key must be UTF-8"))?;
        match parser.kinds().len() {
            1 => parser.key(&[text]),
            _ => composite(parser, text),
        }
    }
}

#[inline(never)]
fn composite(parser: KeyParser<'_>, text: &str) -> Result<Key, BadKey> {
    const HOW: &str = "a key of several columns is written 1:2, or [1,\"a:b\"] if a part has a colon; \
        it has a part for each column, and none is null";
    // Escapes make a key's text up to six times as long, and spaces any length.
    if text.len() > 8 * MAX_KEY_BYTES {
        return Err(BadKey::TooLong);
    }
    let columns = parser.kinds().len();
    if columns == 0 && text.is_empty() {
        return parser.key(&[""; 0]);
    }
    if text.starts_with('[') && serde_json::from_str::<&RawValue>(text).is_ok() {
        return match in_json(parser, text) {
            Id::Key(key) => Ok(key),
            Id::Bad(why) => Err(why),
            _ => Err(BadKey::Syntax(HOW)),
        };
    }
    let parts: KeyParts<'_> = text.split([':']).take(columns + 1).map(Into::into).collect();
    if parts.len() != columns && columns > 0 {
        Err(BadKey::Syntax(HOW))
    } else {
        parser.key(&parts)
    }
}

/// The ids that are asked of one name.
impl Ids for &[RawId<'_>] {
    #[inline]
    fn parse(
        &self,
        parser: KeyParser<'_>,
        mut each: impl FnMut(Id) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        self.iter().try_for_each(|id| each(id.parse(parser).into()))
    }

    fn bytes(&self) -> usize {
        self.iter().map(|id| id.0.map_or(0, <[u8]>::len) + ":".len()).sum()
    }

    #[inline]
    fn parse_plain(&self, parser: KeyParser<'_>) -> Option<Vec<Key>> {
        let mut keys = Vec::with_capacity(self.len());
        for id in *self {
            // Two pushes, since a key that may have come either way is copied through memory, and stalls.
            match id.0.and_then(|bytes| parser.id(bytes)) {
                Some(key) => keys.push(key),
                None => keys.push(id.parse_text(parser).ok()?),
            }
        }
        Some(keys)
    }
}
