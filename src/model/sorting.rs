//! Which of two values a database sorts first, as far as that is certain.
//!
//! It lets a change be judged without a query: a row that sorts after the end of a full list is no
//! news to that list.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::key::KeyKind;

/// MySQL sorts by the start of a long value alone.
const MOST_COMPARED: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sorting {
    #[default]
    Unknown,
    /// A number, a boolean, a time or PostgreSQL's UUID.
    ByValue(KeyKind),
    /// Text under a collation that keeps the order of `0` to `9` and `a` to `z`, a character at a time.
    Alphabetic,
}

impl Sorting {
    /// For the kinds that every database sorts alike.
    pub fn of(kind: Option<KeyKind>) -> Sorting {
        match kind {
            Some(KeyKind::Text(_) | KeyKind::Uuid | KeyKind::Binary) | None => Sorting::Unknown,
            Some(kind) => Sorting::ByValue(kind),
        }
    }

    /// `None` if only the database could say.
    pub fn compare(self, one: &str, other: &str) -> Option<Ordering> {
        match self {
            Sorting::Unknown => None,
            Sorting::Alphabetic => alphabetically(one.as_bytes(), other.as_bytes()),
            Sorting::ByValue(KeyKind::Integer { .. }) => {
                Some(one.parse::<i128>().ok()?.cmp(&other.parse().ok()?))
            }
            Sorting::ByValue(kind) => {
                let (one, other) = (kind.normalise(one)?, kind.normalise(other)?);
                if kind != KeyKind::Decimal || one == other {
                    return Some(one.cmp(&other));
                }
                // Rounding keeps two numbers' order, unless it makes them equal.
                let rounded = one.parse::<f64>().ok()?.partial_cmp(&other.parse().ok()?);
                rounded.filter(|order| order.is_ne())
            }
        }
    }
}

/// Answers only where byte order and dictionary order agree, since the same locale's name means one
/// on some systems and the other on the rest.
fn alphabetically(one: &[u8], other: &[u8]) -> Option<Ordering> {
    let shared = one.iter().zip(other).take_while(|(a, b)| a == b).count();
    // SQLite's blobs are stored as text that begins with a backslash, and sort after all text.
    let is_ordinary = |byte: &u8| matches!(byte, b' '..=b'~') && *byte != b'\\';
    if shared > MOST_COMPARED || !one[..shared].iter().all(is_ordinary) {
        return None;
    }
    let (one, other) = (one.get(shared), other.get(shared));
    if ![one, other].into_iter().flatten().all(u8::is_ascii_alphanumeric) {
        return None;
    }
    let by_letter = one.map(u8::to_ascii_lowercase).cmp(&other.map(u8::to_ascii_lowercase));
    (by_letter == one.cmp(&other)).then_some(by_letter)
}

#[cfg(test)]
mod tests {
    use std::cmp::Ordering::{Equal, Greater, Less};

    use super::*;

    #[test]
    fn text_is_ordered_only_where_every_known_collation_agrees() {
        for (one, other, expected) in [
            ("Item 10", "Item 2", Some(Less)),
            ("Item 10", "Item 1", Some(Greater)),
            ("Zeal", "Apple", Some(Greater)),
            ("Apple", "zeal", Some(Less)),
            ("9 lives", "Apple", Some(Less)),
            ("same", "same", Some(Equal)),
            ("Zeal", "apple", None),
            ("apple", "Apple", None),
            ("a b", "ab", None),
            ("a ", "a", None),
            ("Zoë", "Zoe", None),
            ("éa", "éb", None),
        ] {
            assert_eq!(Sorting::Alphabetic.compare(one, other), expected, "{one} and {other}");
        }
    }

    #[test]
    fn values_are_ordered_however_they_are_spelled() {
        let instant = KeyKind::Timestamp { instant: true };
        for (kind, one, other, expected) in [
            (KeyKind::signed(64), "9", "10", Some(Less)),
            (KeyKind::Decimal, "-1.50", "-1.5", Some(Equal)),
            (KeyKind::Decimal, "10", "9.99", Some(Greater)),
            (KeyKind::Decimal, "1.00000000000000000001", "1", None),
            (KeyKind::Decimal, "NaN", "1", None),
            (KeyKind::Boolean, "t", "false", Some(Greater)),
            (instant, "2020-01-01 02:00:00+03", "2020-01-01T00:00:00+00:00", Some(Less)),
            (instant, "2020-01-01T00:00:00.5", "2020-01-01T00:00:00", Some(Greater)),
            (instant, "infinity", "2020-01-01T00:00:00", None),
        ] {
            assert_eq!(Sorting::ByValue(kind).compare(one, other), expected, "{one} and {other}");
        }
    }
}
