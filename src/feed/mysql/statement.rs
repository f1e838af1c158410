//! Sorts the statements in the binlog by what they could change.
//!
//! A statement comes in its writer's character set and SQL mode. So its kind is judged from its
//! first keywords, which neither can disguise, and its tables from every word in it.

use crate::db::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It changes no rows, and ends a transaction.
    Commit,
    Harmless,
    /// It may change the rows or the definition of the tables that it names.
    Definition,
    /// It may change any table's rows, through a trigger, a view or a function, but no definition.
    Write,
    /// It may change anything.
    Unknown,
}

/// Enough for `CREATE OR REPLACE TEMPORARY TABLE`, with version comments among its words.
const LEADING_TOKENS: usize = 8;
/// Stands among the keywords for a comment that the server may have run.
const VERSION_COMMENT: &str = "/*!";
/// Stands for a quote, a symbol or a byte outside ASCII, past which nothing is read.
const OTHER_TOKEN: &str = "?";

pub struct Statement {
    /// In lower case, with a space for each byte outside ASCII.
    text: String,
    /// Its first tokens.
    lead: Vec<String>,
}

impl Statement {
    pub fn new(sql: &[u8]) -> Statement {
        let lower =
            |byte: &u8| if byte.is_ascii() { byte.to_ascii_lowercase() as char } else { ' ' };
        Statement { text: sql.iter().map(lower).collect(), lead: leading_tokens(sql) }
    }

    pub fn effect(&self) -> Effect {
        let lead: Vec<_> = self.lead.iter().map(String::as_str).collect();
        match lead.as_slice() {
            ["commit"] => Effect::Commit,
            ["begin"]
            | ["rollback" | "savepoint" | "grant" | "revoke" | "flush", ..]
            | ["release", "savepoint", ..]
            | ["xa", "start" | "end" | "prepare" | "commit" | "rollback", ..]
            // MariaDB's `ANALYZE UPDATE` runs the update.
            | ["analyze" | "optimize", "table" | "tables", ..] => Effect::Harmless,
            ["insert" | "update" | "delete" | "replace" | "select" | "do", ..] => Effect::Write,
            ["truncate", ..] => Effect::Definition,
            [verb @ ("create" | "alter" | "drop" | "rename"), rest @ ..] => {
                self.definition_effect(verb, rest)
            }
            _ => Effect::Unknown,
        }
    }

    fn definition_effect(&self, verb: &str, rest: &[&str]) -> Effect {
        const MODIFIERS: &str = "or replace temporary online ignore unique fulltext spatial";
        // Only views, triggers, events and routines start with a definer or an algorithm.
        const OBJECTS: &str = "table tables index database schema view trigger event function \
            procedure sequence user role definer algorithm";
        let lists = |list: &str, word: &str| list.split_whitespace().any(|listed| listed == word);
        let object = rest.iter().find(|word| **word != VERSION_COMMENT && !lists(MODIFIERS, word));
        match object {
            Some(&"table") if verb == "create" && self.holds_query() => Effect::Unknown,
            Some(object) if lists(OBJECTS, object) => Effect::Definition,
            _ => Effect::Unknown,
        }
    }

    /// The query that fills a new table may call a function that writes to another.
    fn holds_query(&self) -> bool {
        let words: Vec<_> = self.words().collect();
        let lists_rows = |pair: &[&str]| pair[0] == "values" && !matches!(pair[1], "less" | "in");
        self.has_word("select")
            || words.windows(2).any(lists_rows)
            || words.iter().filter(|word| **word == "table").count() > 1
    }

    /// A name that the statement's character set or quoting could disguise always counts.
    pub fn may_name(&self, name: &Name) -> bool {
        let may_have = |name: &str| !name.bytes().all(is_word_byte) || self.has_word(name);
        let is_about_database = self.has_word("database") || self.has_word("schema");
        may_have(&name.table) || (is_about_database && may_have(&name.schema))
    }

    fn has_word(&self, wanted: &str) -> bool {
        // A version number can run into the word after it, as in `/*!40000goods*/`.
        let is_version = |digits: &str| {
            matches!(digits.len(), 0 | 5 | 6) && digits.bytes().all(|byte| byte.is_ascii_digit())
        };
        let wanted = wanted.to_ascii_lowercase();
        self.words().any(|word| word.strip_suffix(&wanted).is_some_and(is_version))
    }

    /// With those in strings and comments, since where they end depends on the writer's settings.
    fn words(&self) -> impl Iterator<Item = &str> {
        self.text.split(|c: char| !is_word_byte(c as u8)).filter(|word| !word.is_empty())
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn leading_tokens(mut rest: &[u8]) -> Vec<String> {
    let mut tokens = Vec::new();
    while tokens.len() < LEADING_TOKENS {
        rest = match rest {
            [] => break,
            [first, after @ ..] if first.is_ascii_whitespace() => after,
            [b'#', ..] | [b'-', b'-', 0..=b' ', ..] => past(rest, b"\n"),
            [b'/', b'*', b'!', after @ ..] | [b'/', b'*', b'M', b'!', after @ ..] => {
                tokens.push(VERSION_COMMENT.into());
                past(after, b"*/")
            }
            [b'/', b'*', after @ ..] => past(after, b"*/"),
            [first, ..] if is_word_byte(*first) => {
                let length = rest.iter().take_while(|byte| is_word_byte(**byte)).count();
                tokens.push(String::from_utf8_lossy(&rest[..length]).to_ascii_lowercase());
                &rest[length..]
            }
            _ => {
                tokens.push(OTHER_TOKEN.into());
                break;
            }
        };
    }
    tokens
}

fn past<'a>(text: &'a [u8], end: &[u8]) -> &'a [u8] {
    memchr::memmem::find(text, end).map_or(&[], |at| &text[at + end.len()..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_are_sorted_by_what_they_could_change() {
        for (sql, expected) in [
            ("begin", Effect::Harmless),
            ("COMMIT", Effect::Commit),
            ("XA COMMIT X'78',X'',1", Effect::Harmless),
            ("analyze table goods", Effect::Harmless),
            ("/* migration 7 */ -- why\n alter table goods add x int", Effect::Definition),
            ("/*migration*/ RENAME TABLE t TO o", Effect::Definition),
            ("/**/ truncate t /* begin */", Effect::Definition),
            ("DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `t`", Effect::Definition),
            (
                "create table t (n int) partition by list (n) (partition p values in (1))",
                Effect::Definition,
            ),
            ("update goods set x = 1", Effect::Write),
            ("/*!40000 alter table goods disable keys */", Effect::Unknown),
            ("/*M!100100 rename table t to o */", Effect::Unknown),
            ("set statement lock_wait_timeout = 1 for rename table t to o", Effect::Unknown),
            ("analyze update goods set x = 1", Effect::Unknown),
            ("create table t select restock()", Effect::Unknown),
            ("create table t as values (restock())", Effect::Unknown),
            ("begin not atomic truncate t; end", Effect::Unknown),
            ("drop tablespace old", Effect::Unknown),
            ("", Effect::Unknown),
        ] {
            assert_eq!(Statement::new(sql.as_bytes()).effect(), expected, "{sql}");
        }
    }

    #[test]
    fn a_name_is_found_however_it_is_quoted_or_encoded() {
        let goods = Name { schema: "shop".into(), table: "Goods".into() };
        let names = |sql: &[u8]| Statement::new(sql).may_name(&goods);
        assert!(names(b"truncate `shop`.`goods`") && names(b"drop database shop"));
        assert!(names(b"truncate \"goods\"") && names(b"truncate /*!40000goods*/"));
        assert!(names(b"truncate\xa0goods"));
        assert!(!names(b"create table shop.goods_archive (id int)"));
    }
}
