//! Keys, normalised so that two spellings are equal exactly where the database finds them equal.

mod coarse;
mod folding;
mod kind;

use std::borrow::Cow;
use std::ops::Deref;

use smallvec::SmallVec;

pub use self::coarse::CoarseFormat;
pub use self::folding::Folding;
pub use self::kind::{Comparison, KeyKind};
use crate::util::varint;

/// The longest key that a caller may ask for, in bytes, over all its columns.
pub const MAX_KEY_BYTES: usize = 2048;
/// Enough for a UUID as text, and for most email addresses.
const INLINE_BYTES: usize = 40;

/// A key's columns in their normal form, packed. It means nothing without its [`KeyFormat`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key(SmallVec<u8, INLINE_BYTES>);

impl Deref for Key {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl From<&[u8]> for Key {
    fn from(bytes: &[u8]) -> Key {
        Key(bytes.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadKey {
    #[error("the table's key has {expected} part(s), not {given}")]
    Parts { given: usize, expected: usize },
    #[error("the key must be {0}")]
    Type(Cow<'static, str>),
    #[error("a key may be {MAX_KEY_BYTES} bytes long at most")]
    TooLong,
    #[error("the key doesn't match the table's key_pattern")]
    Pattern,
    /// It is not written as its protocol writes ids.
    #[error("{0}")]
    Syntax(&'static str),
    #[error("the database rejects this key as a value of its column's type")]
    Rejected,
}

/// The kinds of a key's columns, in order.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct KeyFormat(pub Vec<KeyKind>);

impl KeyFormat {
    /// Whether equal keys always have equal bytes. If not, only the database can match them.
    pub fn is_exact(&self) -> bool {
        self.0.iter().all(|kind| kind.is_exact())
    }

    /// Two plain keys are equal only if their bytes are. Any other may equal any key at all: a
    /// collation can take `é` for `e`, pass over control characters, and ignore trailing spaces.
    pub fn is_plain(&self, key: &[u8]) -> bool {
        self.0.iter().zip(self.parts(key)).all(|(kind, part)| match kind {
            KeyKind::Text(Comparison::Database) => false,
            KeyKind::Text(Comparison::CaseBlindIfPlain) => {
                part.bytes().all(|byte| matches!(byte, b' '..=b'~')) && !part.ends_with(' ')
            }
            _ => true,
        })
    }

    #[inline(always)]
    pub fn parse(&self, parts: &[impl AsRef<str>]) -> Result<Key, BadKey> {
        if let [only] = parts
            && let Some(key) = self.parse_id(only.as_ref().as_bytes())
        {
            return Ok(key);
        }
        self.parse_any(parts)
    }

    /// The commonest key by far is one integer of plain digits. `None` for anything else.
    ///
    /// It is packed in a register. A key that is stored a byte at a time stalls whoever copies it next.
    #[inline(always)]
    pub fn parse_id(&self, digits: &[u8]) -> Option<Key> {
        // Each number of so many digits packs into eight bytes.
        const MOST_DIGITS: usize = 16;
        let ([KeyKind::Integer { min: ..=0, max }], 1..=MOST_DIGITS) = (&self.0[..], digits.len())
        else {
            return None;
        };
        let number = digits.iter().try_fold(0, |number: u64, digit| {
            digit.is_ascii_digit().then(|| 10 * number + u64::from(digit - b'0'))
        })?;
        let (mut packed, mut length) = (0, 0);
        varint::emit(u128::from(number << 1), |byte| {
            packed |= u64::from(byte) << (8 * length);
            length += 1;
        });
        let mut bytes = [0; INLINE_BYTES];
        bytes[..8].copy_from_slice(&packed.to_le_bytes());
        let mut key = SmallVec::from(bytes);
        key.truncate(length);
        (number <= *max).then_some(Key(key))
    }

    fn parse_any(&self, parts: &[impl AsRef<str>]) -> Result<Key, BadKey> {
        if parts.len() != self.0.len() {
            return Err(BadKey::Parts { given: parts.len(), expected: self.0.len() });
        }
        let mut key = Key::default();
        for (kind, part) in self.0.iter().zip(parts) {
            key.push(kind, part.as_ref())?;
        }
        Ok(key)
    }

    /// `None` if the key has no form in this format.
    pub fn convert(&self, key: &[u8], from: &KeyFormat) -> Option<Key> {
        if self == from {
            return Some(key.into());
        }
        self.parse(&from.parts(key).collect::<Vec<_>>()).ok()
    }

    /// The normal form of each part, as text that [`KeyFormat::parse`] reads back.
    pub fn parts<'a>(&'a self, mut key: &'a [u8]) -> impl Iterator<Item = Cow<'a, str>> {
        self.0.iter().map_while(move |kind| match kind {
            KeyKind::Integer { .. } => {
                let zigzag = varint::take(&mut key)?;
                let number = (zigzag >> 1) as i128 ^ -((zigzag & 1) as i128);
                Some(number.to_string().into())
            }
            KeyKind::Uuid => {
                Some(uuid::Uuid::from_slice(key.split_off(..16)?).ok()?.to_string().into())
            }
            _ => Some(String::from_utf8_lossy(varint::take_chunk(&mut key)?)),
        })
    }
}

impl Key {
    /// What it takes on the heap, if it is too long to be held in place.
    pub fn spilled_bytes(&self) -> usize {
        if self.0.spilled() { self.0.capacity() } else { 0 }
    }

    /// Appends the next column.
    #[inline(always)]
    pub fn push(&mut self, kind: &KeyKind, text: &str) -> Result<(), BadKey> {
        self.try_push(kind, text).ok_or_else(|| BadKey::Type(kind.expectation()))
    }

    /// Gives `None` if the text is not a value of this kind.
    #[inline(always)]
    fn try_push(&mut self, kind: &KeyKind, text: &str) -> Option<()> {
        let KeyKind::Integer { min, max } = *kind else { return self.push_text(kind, text) };
        // Nearly every key fits an `i64`, which parses faster than an `i128`.
        let number = text.parse::<i64>().map(i128::from).or_else(|_| text.parse()).ok()?;
        if !(i128::from(min)..=i128::from(max)).contains(&number) {
            return None;
        }
        // Zigzag encoding moves the sign to the lowest bit, so small negative numbers stay short.
        let zigzag = ((number << 1) ^ (number >> 127)) as u128;
        varint::emit(zigzag, |byte| self.0.push(byte));
        Some(())
    }

    fn push_text(&mut self, kind: &KeyKind, text: &str) -> Option<()> {
        match kind {
            KeyKind::Uuid => {
                let uuid = uuid::Uuid::try_parse(text).ok()?;
                self.0.extend_from_slice_copy(uuid.as_bytes());
            }
            _ => {
                let normal = kind.normalise(text)?;
                // A long key then spills to the heap in one step.
                self.0.reserve(1 + normal.len());
                varint::emit(normal.len() as u128, |byte| self.0.push(byte));
                self.0.extend_from_slice_copy(normal.as_bytes());
            }
        }
        Some(())
    }
}

/// Many keys in one allocation, a few bytes each.
#[derive(Clone, Debug, Default)]
pub struct KeyList {
    bytes: Vec<u8>,
    len: usize,
}

impl KeyList {
    pub fn push(&mut self, key: &[u8]) {
        varint::push_chunk(&mut self.bytes, key);
        self.len += 1;
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn join(lists: Vec<KeyList>) -> KeyList {
        let len = lists.iter().map(KeyList::len).sum();
        let parts: Vec<_> = lists.into_iter().map(|list| list.bytes).collect();
        KeyList { bytes: parts.concat(), len }
    }

    /// The same keys in another format, less those that have no form there.
    pub fn convert(self, from: &KeyFormat, to: &KeyFormat) -> KeyList {
        if from == to {
            return self;
        }
        self.iter().filter_map(|key| to.convert(&key, from)).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = Key> {
        let mut bytes = self.bytes.as_slice();
        std::iter::from_fn(move || varint::take_chunk(&mut bytes).map(Key::from))
    }
}

impl FromIterator<Key> for KeyList {
    fn from_iter<I: IntoIterator<Item = Key>>(keys: I) -> KeyList {
        let mut list = KeyList::default();
        keys.into_iter().for_each(|key| list.push(&key));
        list
    }
}

#[cfg(test)]
mod tests;
