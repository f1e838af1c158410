//! Splits a statement in the binlog into tokens, as the server that ran it did.

use std::borrow::Cow;

/// The writer's character set, as far as it matters here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    Utf8,
    /// Each byte is a character.
    SingleByte,
    /// A character's second byte may look like a quote or a backslash.
    Other,
}

impl Charset {
    /// From the number of one of its collations. Clients name the default one.
    pub fn of(collation: u16) -> Charset {
        match collation {
            33 | 45 | 46 | 83 | 192 | 224 | 246 | 255 | 2048 | 2304 => Charset::Utf8,
            8 | 11 | 47 | 63 => Charset::SingleByte,
            _ => Charset::Other,
        }
    }
}

/// Which quotes a backslash escapes in. It depends on the writer's SQL mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Escapes {
    Both,
    SingleQuotes,
    Neither,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A keyword, a number or a name with no quotes.
    Word(&'a str),
    /// A name in backticks, or a name or a string in double quotes.
    Quoted(Cow<'a, str>),
    Text,
    /// An opening parenthesis with no space before it.
    Call,
    Symbol(u8),
    /// From here on, it is not certain how the server read the statement.
    Unreadable,
}

impl Token<'_> {
    /// `words` are in lower case, with spaces between them.
    pub fn is(&self, words: &str) -> bool {
        matches!(self, Token::Word(own) if words.split_whitespace().any(|it| it.eq_ignore_ascii_case(own)))
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Token::Word(name) => Some(name),
            Token::Quoted(name) => Some(name),
            _ => None,
        }
    }

    pub fn is_opening(&self) -> bool {
        matches!(self, Token::Call | Token::Symbol(b'('))
    }
}

/// Past this many tokens, the rest of a statement is not read.
const MOST_TOKENS: usize = 50_000;

/// `None` if a quote or a comment is left open, so that the server can't have read it this way.
pub fn tokens(sql: &[u8], charset: Charset, escapes: Escapes) -> Option<Vec<Token<'_>>> {
    let readable = match charset {
        Charset::Other => sql.iter().take_while(|byte| byte.is_ascii()).count(),
        _ => sql.len(),
    };
    let name =
        |bytes| str::from_utf8(bytes).ok().filter(|it| it.is_ascii() || charset == Charset::Utf8);
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..);
    let mut tokens = Vec::new();
    let mut rest = sql;
    let mut follows_token = false;
    let mut is_in_version_comment = false;
    while tokens.last() != Some(&Token::Unreadable) {
        let (token, after) = match rest {
            [] => break,
            [b' ' | b'\t'..=b'\r', after @ ..] => (None, after),
            [b'#', ..] | [b'-', b'-', 0..=b' ' | 0x7f, ..] => {
                (None, memchr::memchr(b'\n', rest).map_or(&[][..], |end| &rest[end..]))
            }
            // The server blanks the `!` of a comment that it passed over, so it ran this one.
            [b'/', b'*', b'!', after @ ..] => {
                is_in_version_comment = true;
                let digits = after.iter().take_while(|byte| byte.is_ascii_digit()).count();
                ((!matches!(digits, 0 | 5 | 6)).then_some(Token::Unreadable), &after[digits..])
            }
            // MariaDB runs this kind, and MySQL doesn't.
            [b'/', b'*', b'M', b'!', after @ ..] => (Some(Token::Unreadable), after),
            [b'*', b'/', after @ ..] if is_in_version_comment => {
                is_in_version_comment = false;
                (None, after)
            }
            [b'/', b'*', after @ ..] => {
                let end = memchr::memmem::find(after, b"*/")?;
                // A comment that was passed over may hold another, and then ends later.
                let is_nested = memchr::memmem::find(&after[..=end], b"/*").is_some();
                (is_nested.then_some(Token::Unreadable), &after[end + 2..])
            }
            [b'\'', after @ ..] => {
                (Some(Token::Text), split_quoted(after, b'\'', escapes != Escapes::Neither)?.1)
            }
            [quote @ (b'`' | b'"'), after @ ..] => {
                let (inside, after) =
                    split_quoted(after, *quote, *quote == b'"' && escapes == Escapes::Both)?;
                let (one, two) = if *quote == b'`' { ("`", "``") } else { ("\"", "\"\"") };
                let token = match name(inside) {
                    Some(name) if name.contains(two) => {
                        Token::Quoted(name.replace(two, one).into())
                    }
                    Some(name) => Token::Quoted(name.into()),
                    None => Token::Unreadable,
                };
                (Some(token), after)
            }
            [b'(', after @ ..] if follows_token => (Some(Token::Call), after),
            // In one of MariaDB's modes, brackets are quotes.
            [b'[', after @ ..] => (Some(Token::Unreadable), after),
            [first, ..] if is_word(first) => {
                let (word, after) =
                    rest.split_at(rest.iter().take_while(|byte| is_word(byte)).count());
                (Some(name(word).map_or(Token::Unreadable, Token::Word)), after)
            }
            [symbol, after @ ..] => (Some(Token::Symbol(*symbol)), after),
        };
        rest = after;
        follows_token = token.is_some();
        let is_readable = sql.len() - rest.len() <= readable && tokens.len() < MOST_TOKENS;
        tokens.extend(if is_readable { token } else { Some(Token::Unreadable) });
    }
    Some(tokens)
}

/// Gives what comes before the closing quote, and what comes after it.
fn split_quoted(text: &[u8], quote: u8, has_escapes: bool) -> Option<(&[u8], &[u8])> {
    let mut at = 0;
    loop {
        at += match text.get(at..)? {
            [] => return None,
            [b'\\', ..] if has_escapes => 2,
            [first, second, ..] if *first == quote && *second == quote => 2,
            [first, after @ ..] if *first == quote => return Some((&text[..at], after)),
            _ => 1,
        };
    }
}
