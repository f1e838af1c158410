//! A form of a whole key that is the same for all keys that the database takes for equal.

use serde::{Deserialize, Serialize};

use super::{Folding, Key, KeyFormat, KeyKind};

/// Unequal keys may share a coarse form, so it can show only that two keys differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CoarseFormat {
    pub exact: KeyFormat,
    /// One for each part of the key. `None` where equal parts have equal bytes anyway.
    foldings: Vec<Option<Folding>>,
}

impl CoarseFormat {
    /// `None` if only the database can compare some part, and it has no folding.
    pub fn new(parts: impl Iterator<Item = (KeyKind, Option<Folding>)>) -> Option<CoarseFormat> {
        let needed = |(kind, folding): (KeyKind, Option<Folding>)| match kind.is_exact() {
            true => Some((kind, None)),
            false => Some((kind, Some(folding?))),
        };
        let (kinds, foldings) = parts.map(needed).collect::<Option<(_, _)>>()?;
        Some(CoarseFormat { exact: KeyFormat(kinds), foldings })
    }

    pub fn of(&self, key: &[u8]) -> Key {
        if self.exact.is_exact() {
            return key.into();
        }
        let mut coarse = Vec::with_capacity(key.len());
        for (part, folding) in self.exact.parts(key).zip(&self.foldings) {
            match folding {
                Some(folding) => folding.append(&part, &mut coarse),
                None => coarse.extend_from_slice(part.as_bytes()),
            }
            coarse.push(0);
        }
        Key::from(coarse.as_slice())
    }
}
