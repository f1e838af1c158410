//! Finds commands in what a client has sent.
//!
//! A command is a flat array of strings, or a line of words. The crates for RESP parse any nesting, by
//! recursion, and can neither refuse a length before its bytes have come nor go on where they stopped.

/// Enough for the most keys, each of the longest.
pub const MAX_COMMAND_BYTES: usize = 4 << 20;
/// For a line of words, and for any command before the client has logged in.
pub const MAX_SHORT_COMMAND_BYTES: usize = 16 << 10;
const MAX_WORDS: usize = 100_000;
const MAX_DIGITS: usize = 10;

/// After any of these, nothing more of the connection is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a command must be an array of bulk strings, or a line of text")]
    Syntax,
    #[error("a command may be {} KiB and {MAX_WORDS} words at most", .0 >> 10)]
    TooLong(usize),
    #[error("this port speaks the Redis protocol; HTTP is on the one that `listen` names")]
    Http,
}

/// How much of an unfinished command has been checked, so that no byte is looked at again and again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    at: usize,
    words_left: usize,
}

/// Gives the length of the command that `input` begins with, or `None` if it has not all come.
/// `each` gets the words that lie past `progress`.
#[inline]
pub fn scan<'a>(
    input: &'a [u8],
    progress: &mut Progress,
    max_bytes: usize,
    mut each: impl FnMut(&'a [u8]),
) -> Result<Option<usize>, Malformed> {
    if input.first().is_some_and(|first| *first != b'*') {
        return scan_line(input, progress, each);
    }
    if progress.at == 0 {
        let Some((words_left, at)) = length_at(input, 0, b'*')? else { return Ok(None) };
        if words_left > MAX_WORDS {
            return Err(Malformed::TooLong(max_bytes));
        }
        *progress = Progress { at, words_left };
    }
    while progress.words_left > 0 {
        let Some((length, start)) = length_at(input, progress.at, b'$')? else { return Ok(None) };
        let end = start.saturating_add(length);
        if end > max_bytes {
            return Err(Malformed::TooLong(max_bytes));
        }
        match input.get(end..end + 2) {
            Some(b"\r\n") => each(&input[start..end]),
            Some(_) => return Err(Malformed::Syntax),
            None => return Ok(None),
        }
        *progress = Progress { at: end + 2, words_left: progress.words_left - 1 };
    }
    Ok(Some(progress.at))
}

/// How many words the first command says that it has, if it is an array.
#[inline]
pub fn word_count(input: &[u8]) -> Option<usize> {
    length_at(input, 0, b'*').ok()?.map(|(count, _)| count)
}

/// Reads a line such as `$5`. Gives its number, and where the next line starts.
#[inline(always)]
fn length_at(input: &[u8], at: usize, marker: u8) -> Result<Option<(usize, usize)>, Malformed> {
    let Some((first, mut rest)) = input[at..].split_first() else { return Ok(None) };
    let (mut number, mut digits) = (0_usize, 0);
    while let [digit @ b'0'..=b'9', after @ ..] = rest
        && digits < MAX_DIGITS
    {
        number = number.saturating_mul(10).saturating_add(usize::from(digit - b'0'));
        (rest, digits) = (after, digits + 1);
    }
    match rest {
        _ if *first != marker => Err(Malformed::Syntax),
        [b'\r', b'\n', ..] if digits > 0 => Ok(Some((number, at + 1 + digits + 2))),
        [] | [b'\r'] => Ok(None),
        _ => Err(Malformed::Syntax),
    }
}

/// For people, and for health checks that send `PING` as plain text.
///
/// A web page can make a browser connect here, and can choose later lines of what it sends. So whatever
/// a browser begins with must end the connection: an HTTP request line, or the binary start of TLS.
#[cold]
fn scan_line<'a>(
    input: &'a [u8],
    progress: &mut Progress,
    each: impl FnMut(&'a [u8]),
) -> Result<Option<usize>, Malformed> {
    let is_control = |byte: &u8| byte.is_ascii_control() && !matches!(byte, b'\t' | b'\r');
    let allowed = &input[..input.len().min(MAX_SHORT_COMMAND_BYTES)];
    progress.at += allowed[progress.at..].iter().take_while(|byte| !is_control(byte)).count();
    match allowed.get(progress.at) {
        Some(b'\n') => {}
        Some(_) => return Err(Malformed::Syntax),
        None if allowed.len() < MAX_SHORT_COMMAND_BYTES => return Ok(None),
        None => return Err(Malformed::TooLong(MAX_SHORT_COMMAND_BYTES)),
    }
    let words = input[..progress.at].split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    if words.clone().next_back().is_some_and(|last| last.starts_with(b"HTTP/")) {
        return Err(Malformed::Http);
    }
    words.for_each(each);
    Ok(Some(progress.at + 1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{fuzzing, seeded};

    fn words_of(input: &[u8]) -> Result<Option<Vec<&[u8]>>, Malformed> {
        let mut words = Vec::new();
        let length = scan(input, &mut Progress::default(), 100, |word| words.push(word))?;
        Ok(length.map(|_| words))
    }

    #[test]
    fn what_is_no_command_is_refused_as_soon_as_that_shows() {
        for (input, why) in [
            ("*1\r\n*1\r\n", Malformed::Syntax),
            ("*1\r\n:1", Malformed::Syntax),
            ("*-1\r\n", Malformed::Syntax),
            ("*\r\n", Malformed::Syntax),
            ("*1\r\n$1\r\nabc", Malformed::Syntax),
            ("*1\r\n$00000000001", Malformed::Syntax),
            ("*1\r\n$101\r\n", Malformed::TooLong(100)),
            ("*9999999999\r\n", Malformed::TooLong(100)),
            ("\x16\x03\x01", Malformed::Syntax),
            ("POST / HTTP/1.1\r\n", Malformed::Http),
            ("GET /goods:1 HTTP/1.0\n", Malformed::Http),
            ("PRI * HTTP/2.0\r\n", Malformed::Http),
        ] {
            assert_eq!(words_of(input.as_bytes()), Err(why), "{input:?}");
        }
        assert_eq!(words_of(b" get\t a:1 \r\n"), Ok(Some(vec![&b"get"[..], b"a:1"])));
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_command_gives_back_its_words(
            words in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..12), 1..5),
        ) {
            let mut command = redis::Cmd::new();
            words.iter().for_each(|word| _ = command.arg(&word[..]));
            let packed = command.get_packed_command();
            prop_assert_eq!(words_of(&packed), Ok(Some(words.iter().map(Vec::as_slice).collect())));
            fuzzing::commands(&packed);
        }

        #[test]
        fn input_means_the_same_however_it_is_cut(input in r"([*$][0-3]\r\n|[a*$:1 ]{1,3}|\r\n|\n){0,12}") {
            fuzzing::commands(input.as_bytes());
        }
    }
}
