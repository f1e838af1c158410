//! Writes replies.

use core::fmt::NumBuffer;
use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;

use crate::read::ReadError;
use crate::serve::Problem;

/// An error's line, which begins with its code.
#[derive(Clone, Debug)]
pub struct Refusal(pub Cow<'static, str>);

impl From<&'static str> for Refusal {
    fn from(line: &'static str) -> Refusal {
        Refusal(line.into())
    }
}

impl From<String> for Refusal {
    fn from(line: String) -> Refusal {
        Refusal(line.into())
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Refusal {
        let code = if problem.is_passing() { "UNAVAILABLE" } else { "ERR" };
        format!("{code} {}", problem.detail()).into()
    }
}

impl From<ReadError> for Refusal {
    fn from(error: ReadError) -> Refusal {
        match error {
            ReadError::UnknownName(why) => {
                format!("ERR {why} (a key is NAME:ID, and INFO NAMES lists the names)").into()
            }
            ReadError::Forbidden { .. } => format!("NOPERM {error}").into(),
            // A place among one name's ids would mean nothing to the caller.
            ReadError::BadId { why, .. } => Problem::from(why).into(),
            _ => Problem::from(error).into(),
        }
    }
}

impl Refusal {
    /// Says which key it is about.
    pub fn about(self, key: &[u8]) -> Refusal {
        let (code, why) = self.0.split_once(' ').unwrap_or_default();
        format!("{code} key {}: {why}", quoted(key)).into()
    }
}

/// A client's word, as an error shows it.
pub fn quoted(word: &[u8]) -> String {
    format!("'{:.100}'", String::from_utf8_lossy(&word[..word.len().min(400)]))
}

#[derive(Default)]
pub struct Replies {
    pub bytes: Vec<u8>,
    pub is_resp3: bool,
    /// How many digits the last [`Replies::bulk_with`] needed for its length.
    digits: usize,
}

impl Replies {
    pub fn ok(&mut self) {
        self.status("OK");
    }

    pub fn status(&mut self, text: &str) {
        self.line(b'+', text.as_bytes());
    }

    pub fn error(&mut self, refusal: &Refusal) {
        // It may quote a client's text, and a line break in that would pass for a further reply.
        self.line(b'-', refusal.0.replace(char::is_control, " ").as_bytes());
    }

    pub fn integer(&mut self, number: impl Display) {
        _ = write!(self.bytes, ":{number}\r\n");
    }

    #[inline]
    pub fn nil(&mut self) {
        self.bytes.extend_from_slice(if self.is_resp3 { b"_\r\n" } else { b"$-1\r\n" });
    }

    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        self.number(b'$', bytes.as_ref().len());
        self.bytes.extend_from_slice(bytes.as_ref());
        self.bytes.extend_from_slice(b"\r\n");
    }

    /// A string, never empty, that `write` appends in place. Its length comes before it, so room is left for as many
    /// digits as the last one had, and it is moved only if that was wrong.
    #[inline(always)]
    pub fn bulk_with<R>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        let head = self.bytes.len();
        let start = head + "$\r\n".len() + self.digits;
        self.bytes.extend_from_slice(&[b'$'; 16]);
        self.bytes.truncate(start);
        let result = write(&mut self.bytes);
        let mut length = self.bytes.len() - start;
        let digits = length.checked_ilog10().unwrap_or(0) as usize + 1;
        if digits != self.digits && length > 0 {
            self.bytes.splice(head + 1..head + 1 + self.digits, std::iter::repeat_n(0, digits));
            self.digits = digits;
        }
        let (number, end) = self.bytes[head + 1..].split_at_mut(self.digits);
        for digit in number.iter_mut().rev() {
            *digit = b'0' + (length % 10) as u8;
            length /= 10;
        }
        end[..2].copy_from_slice(b"\r\n");
        self.bytes.extend_from_slice(b"\r\n");
        result
    }

    #[inline]
    pub fn array(&mut self, length: usize) {
        self.number(b'*', length);
    }

    pub fn strings(&mut self, strings: &[impl AsRef<[u8]>]) {
        self.array(strings.len());
        strings.iter().for_each(|string| self.bulk(string));
    }

    /// RESP2 has a flat array in its place.
    pub fn map(&mut self, pairs: usize) {
        if self.is_resp3 { self.number(b'%', pairs) } else { self.array(2 * pairs) }
    }

    /// Something that answers no command. RESP2 has an array in its place.
    pub fn push(&mut self, length: usize) {
        self.number(if self.is_resp3 { b'>' } else { b'*' }, length);
    }

    #[inline]
    fn number(&mut self, marker: u8, number: usize) {
        self.line(marker, number.format_into(&mut NumBuffer::new()).as_bytes());
    }

    #[inline]
    fn line(&mut self, marker: u8, text: &[u8]) {
        self.bytes.push(marker);
        self.bytes.extend_from_slice(text);
        self.bytes.extend_from_slice(b"\r\n");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn a_string_written_in_place_is_as_any_other(lengths in prop::collection::vec(0..12u32, 1..8)) {
            let (mut in_place, mut plain) = (Replies::default(), Replies::default());
            for text in lengths.into_iter().map(|power| vec![b'x'; 3_usize.pow(power)]) {
                in_place.bulk_with(|bytes| bytes.extend_from_slice(&text));
                plain.bulk(&text);
            }
            prop_assert_eq!(in_place.bytes, plain.bytes);
        }
    }
}
