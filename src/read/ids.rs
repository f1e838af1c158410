//! From the ids that a caller wrote to a table's keys. A protocol only takes its text apart.

use super::{MAX_IDS, ReadError};
use crate::config::TableSettings;
use crate::load::Failure;
use crate::model::key::{BadKey, Key, KeyFormat, KeyKind, MAX_KEY_BYTES};

/// A request's ids, as its protocol has them. They are parsed again if the table's definition changes.
pub trait Ids: Sync {
    const MOST: usize = MAX_IDS;

    /// Gives each id to `each`, in order.
    fn parse(
        &self,
        parser: KeyParser<'_>,
        each: impl FnMut(Id) -> Result<(), ReadError>,
    ) -> Result<(), ReadError>;

    /// The length of their text, which stays in memory while the request waits.
    fn bytes(&self) -> usize;

    /// A shorter way than [`Ids::parse`], which gives `None` unless each of them is simply a key.
    fn parse_plain(&self, _: KeyParser<'_>) -> Option<Vec<Key>> {
        None
    }

    /// How many parts each has, if the text itself shows it.
    fn width(&self) -> Option<usize> {
        None
    }
}

pub enum Id {
    Key(Key),
    /// The text could also mean something else. If `key` has no row, the id is absent only if the
    /// `other` meaning is a key with no row too. If not, it is refused with the `advice`.
    Ambiguous {
        key: Key,
        other: Option<Key>,
        advice: &'static str,
    },
    /// No row has it, as with a foreign key that is NULL.
    Null,
    Bad(BadKey),
}

impl From<Result<Key, BadKey>> for Id {
    #[inline]
    fn from(parsed: Result<Key, BadKey>) -> Id {
        parsed.map_or_else(Id::Bad, Id::Key)
    }
}

/// One key that has been parsed already.
impl Ids for Key {
    fn parse(
        &self,
        _: KeyParser<'_>,
        mut each: impl FnMut(Id) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        each(Id::Key(self.clone()))
    }

    fn bytes(&self) -> usize {
        self.len()
    }
}

/// Keys that the reader has made itself, of one table's rows for another table.
pub(super) struct KeysOf<'a> {
    pub format: &'a KeyFormat,
    pub keys: &'a [Key],
}

impl Ids for KeysOf<'_> {
    const MOST: usize = usize::MAX;

    fn parse(
        &self,
        parser: KeyParser<'_>,
        each: impl FnMut(Id) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        if parser.format != self.format {
            return Err(ReadError::Refused(Failure::Undescribed));
        }
        self.keys.iter().cloned().map(Id::Key).try_for_each(each)
    }

    fn bytes(&self) -> usize {
        self.keys.iter().map(|key| key.len()).sum()
    }
}

/// Parses keys for one table.
#[derive(Clone, Copy)]
pub struct KeyParser<'a> {
    format: &'a KeyFormat,
    pattern: Option<&'a regex::Regex>,
}

impl<'a> KeyParser<'a> {
    #[inline]
    pub fn new(format: &'a KeyFormat, settings: &'a TableSettings) -> KeyParser<'a> {
        KeyParser { format, pattern: settings.key_pattern.as_ref() }
    }

    pub fn kinds(&self) -> &'a [KeyKind] {
        &self.format.0
    }

    /// From one column's bytes, if they are plain digits and need no more checking.
    #[inline(always)]
    pub fn id(&self, digits: &[u8]) -> Option<Key> {
        self.format.parse_id(digits).filter(|_| self.pattern.is_none())
    }

    /// From the text of each of the key's columns.
    #[inline(always)]
    pub fn key(&self, parts: &[impl AsRef<str>]) -> Result<Key, BadKey> {
        if parts.iter().map(|part| part.as_ref().len()).sum::<usize>() > MAX_KEY_BYTES {
            return Err(BadKey::TooLong);
        }
        let key = self.format.parse(parts)?;
        let Some(pattern) = self.pattern else { return Ok(key) };
        let matches = match parts {
            [] => true,
            [only] => pattern.is_match(only.as_ref()),
            _ => pattern.is_match(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>().join("/")),
        };
        if matches { Ok(key) } else { Err(BadKey::Pattern) }
    }
}
