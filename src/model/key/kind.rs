//! The normal form of each type of key column.

use std::borrow::Cow;

use jiff::civil::{Date, DateTime};
use jiff::fmt::temporal::Pieces;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyKind {
    Integer {
        min: i64,
        max: u64,
    },
    Uuid,
    Text(Comparison),
    Decimal,
    Boolean,
    Date,
    /// A date and time. An instant is normalised to UTC.
    Timestamp {
        instant: bool,
    },
    /// Written as rows show it: `\x` and hex digits.
    Binary,
}

/// How the database compares a text column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Exact,
    /// Trailing spaces don't count.
    Padded,
    AsciiCaseBlind,
    /// Blind to case where both values are [plain](super::KeyFormat::is_plain), and by the database's
    /// own rules where one is not.
    CaseBlindIfPlain,
    /// By rules that the sidecar can't reproduce.
    Database,
}

impl KeyKind {
    pub fn signed(bits: u32) -> KeyKind {
        KeyKind::Integer { min: i64::MIN >> (64 - bits), max: u64::MAX >> (65 - bits) }
    }

    pub fn unsigned(bits: u32) -> KeyKind {
        KeyKind::Integer { min: 0, max: u64::MAX >> (64 - bits) }
    }

    /// Whether equal values always have the same normal form.
    pub fn is_exact(self) -> bool {
        !matches!(self, KeyKind::Text(Comparison::Database | Comparison::CaseBlindIfPlain))
    }

    pub(super) fn expectation(&self) -> Cow<'static, str> {
        match self {
            KeyKind::Integer { min, max } => format!("an integer from {min} to {max}").into(),
            KeyKind::Uuid => "a UUID".into(),
            KeyKind::Text(_) => "text with no NUL character".into(),
            KeyKind::Decimal => "a decimal number".into(),
            KeyKind::Boolean => "true or false".into(),
            KeyKind::Date => "a date such as 2006-02-15".into(),
            KeyKind::Timestamp { .. } => "a time such as 2006-02-15T04:34:33".into(),
            KeyKind::Binary => "pairs of hex digits, or a UUID".into(),
        }
    }

    /// Whether a value of this kind finds, as a key of kind `to`, the row that a join would.
    pub fn can_link_to(self, to: KeyKind) -> bool {
        use KeyKind::{Decimal, Integer, Text, Uuid};
        match (self, to) {
            (Integer { .. } | Decimal | Text(_), Integer { .. } | Decimal) => true,
            (Integer { .. } | Text(_) | Uuid, Text(_)) | (Text(_), Uuid) => true,
            _ => self == to,
        }
    }

    /// Takes from a value what only its own type put there: a `char(n)`'s padding, or the zeros of `5.00`.
    #[inline]
    pub fn linked_as<'a>(self, to: &KeyKind, text: &'a str) -> Option<Cow<'a, str>> {
        match (self, to) {
            (KeyKind::Integer { .. }, _) => Some(text.into()),
            (_, KeyKind::Integer { .. }) => decimal(text.trim_end_matches(' ')).map(Cow::from),
            (KeyKind::Text(Comparison::Padded), _) => self.normalise(text),
            _ => Some(text.into()),
        }
    }

    /// The one spelling that a key keeps of this value, or `None` if it is not of this kind.
    /// Integers and UUIDs are packed as bytes instead, and pass through unchanged.
    #[inline]
    pub fn normalise<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        match self {
            KeyKind::Text(_) if text.contains('\0') => None,
            KeyKind::Text(Comparison::Padded) => Some(text.trim_end_matches(' ').into()),
            KeyKind::Text(Comparison::AsciiCaseBlind | Comparison::CaseBlindIfPlain) => {
                Some(text.to_ascii_lowercase().into())
            }
            KeyKind::Text(_) | KeyKind::Integer { .. } | KeyKind::Uuid => Some(text.into()),
            KeyKind::Decimal => decimal(text).map(Cow::from),
            KeyKind::Boolean => match text.to_ascii_lowercase().as_str() {
                "true" | "t" | "1" => Some("true".into()),
                "false" | "f" | "0" => Some("false".into()),
                _ => None,
            },
            KeyKind::Date => {
                let date: Date = text.parse().ok().filter(|_| text.len() <= "2006-02-15".len())?;
                (date.year() >= 1).then(|| date.to_string().into())
            }
            KeyKind::Timestamp { instant } => timestamp(text, *instant).map(Cow::from),
            KeyKind::Binary => {
                let is_uuid = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
                let bytes = match is_uuid {
                    true => hex::decode(text.replace('-', "")).ok()?,
                    false => hex::decode(text.strip_prefix("\\x").unwrap_or(text)).ok()?,
                };
                Some(format!("\\x{}", hex::encode(bytes)).into())
            }
        }
    }
}

fn decimal(text: &str) -> Option<String> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let is_empty = whole.is_empty() && fraction.is_empty();
    let is_all_digits = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    if is_empty || !is_all_digits {
        return None;
    }
    let whole = whole.trim_start_matches('0');
    let fraction = fraction.trim_end_matches('0');
    let is_zero = whole.is_empty() && fraction.is_empty();
    let sign = if text.starts_with('-') && !is_zero { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    Some(format!("{sign}{whole:0>1}{point}{fraction}"))
}

fn timestamp(text: &str, instant: bool) -> Option<String> {
    let pieces = Pieces::parse(text).ok()?;
    let local = DateTime::from_parts(pieces.date(), pieces.time().unwrap_or_default());
    let time = match pieces.to_numeric_offset() {
        Some(offset) if instant => {
            local.checked_sub(offset.duration_since(jiff::tz::Offset::UTC)).ok()?
        }
        Some(_) => return None,
        None => local,
    };
    // Databases keep microseconds, and would round a finer key onto another key's row.
    (time.year() >= 1 && time.subsec_nanosecond() % 1000 == 0).then(|| time.to_string())
}
