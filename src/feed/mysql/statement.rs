//! Sorts the statements in the binlog by what they could change. One that doesn't have a known form
//! could change anything.

use super::tokens::{Charset, Escapes, Token, tokens};
use crate::db::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It changes no rows, and ends a transaction.
    Commit,
    Harmless,
    Xa(Xa),
    /// It may change the rows or the definitions of these tables and views, and any trigger.
    Tables(Vec<Name>),
    /// The same, for all that is in this database.
    Database(String),
    /// It changes no definition. With a name, it writes to that alone and calls no stored function, so
    /// it reaches other tables only if that is a view or has triggers.
    Write(Option<Name>),
    Unknown,
}

/// A step of an XA transaction, with that one's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Xa {
    End(Vec<u8>),
    Commit(Vec<u8>),
    Rollback(Vec<u8>),
}

const WRITES: &str = "insert update delete replace select do";
/// Reserved words that may stand before a parenthesis, and so can't be a function's name.
const KEYWORDS: &str =
    "values in and or not xor where set between like case when then else interval";
/// Built-in functions that heartbeats and small jobs use.
const FUNCTIONS: &str = "now sysdate curdate curtime current_timestamp utc_timestamp utc_date utc_time \
    unix_timestamp from_unixtime date_add date_sub date_format concat concat_ws coalesce if ifnull \
    greatest least round floor rand uuid connection_id name_const";

/// `database` is the writer's current one.
pub fn effect(sql: &[u8], charset: Charset, database: &str) -> Effect {
    // The writer's SQL mode says where a string ends. The event has the mode that the statement ran
    // in, which may not be the one that it was prepared in, so every mode has to agree.
    let modes = [Escapes::Both, Escapes::SingleQuotes, Escapes::Neither];
    let modes = if sql.contains(&b'\\') { &modes[..] } else { &modes[..1] };
    let effects = modes.iter().filter_map(|escapes| {
        Some(Statement { sql, database }.effect(&tokens(sql, charset, *escapes)?))
    });
    let agree = |one, other| match (one, other) {
        (one, other) if one == other => one,
        (Effect::Write(_), Effect::Write(_)) => Effect::Write(None),
        _ => Effect::Unknown,
    };
    effects.reduce(agree).unwrap_or(Effect::Unknown)
}

struct Statement<'a> {
    sql: &'a [u8],
    database: &'a str,
}

type Tokens<'a> = &'a [Token<'a>];

impl Statement<'_> {
    fn effect(&self, tokens: Tokens<'_>) -> Effect {
        let Some((verb, rest)) = tokens.split_first() else { return Effect::Unknown };
        let goes_on = |words| rest.first().is_some_and(|next| next.is(words));
        if verb.is("commit") && rest.is_empty() {
            Effect::Commit
        } else if (verb.is("begin") && rest.is_empty())
            || verb.is("rollback savepoint grant revoke flush")
            || (verb.is("release") && goes_on("savepoint"))
            // MariaDB's `ANALYZE UPDATE` runs the update.
            || (verb.is("analyze optimize") && goes_on("table tables"))
            || (verb.is("xa") && goes_on("start prepare"))
        {
            Effect::Harmless
        } else if verb.is("xa") {
            self.xa().map_or(Effect::Unknown, Effect::Xa)
        } else if verb.is(WRITES) {
            Effect::Write(self.written_table(verb, rest))
        } else if verb.is("set")
            && goes_on("password default")
            && !rest.iter().any(Token::is_opening)
        {
            Effect::Database("mysql".into())
        } else if verb.is("truncate repair") {
            self.all_names(skip(rest, "table"))
        } else if verb.is("create alter drop rename") {
            self.definition(verb, rest).unwrap_or(Effect::Unknown)
        } else {
            Effect::Unknown
        }
    }

    /// The server writes these itself, always in one way.
    fn xa(&self) -> Option<Xa> {
        let name = |start: &str| Some(self.sql.strip_prefix(start.as_bytes())?.to_vec());
        (name("XA END ").map(Xa::End))
            .or_else(|| name("XA COMMIT ").map(Xa::Commit))
            .or_else(|| name("XA ROLLBACK ").map(Xa::Rollback))
    }

    fn definition(&self, verb: &Token<'_>, rest: Tokens<'_>) -> Option<Effect> {
        let after_modifiers =
            skip(rest, "or replace temporary online ignore unique fulltext spatial");
        let has = |word| rest[..rest.len() - after_modifiers.len()].iter().any(|it| it.is(word));
        let (object, rest) = skip_view_options(after_modifiers)?.split_first()?;
        let rest = skip(rest, "if not exists");
        let only_adds = verb.is("create") && !has("replace");
        Some(if object.is("user role") {
            Effect::Database("mysql".into())
        } else if object.is("trigger event function procedure aggregate package") {
            Effect::Tables(Vec::new())
        } else if object.is("database schema") {
            match only_adds || verb.is("alter") {
                true => Effect::Harmless,
                false => Effect::Database(rest.first()?.name()?.into()),
            }
        } else if object.is("index") {
            let table = &rest[rest.iter().position(|token| token.is("on"))? + 1..];
            match only_adds && !has("unique") {
                true => Effect::Harmless,
                false => Effect::Tables(vec![self.name(table)?.0]),
            }
        } else if !object.is("table tables view sequence") {
            Effect::Unknown
        } else if verb.is("drop rename") {
            self.all_names(rest)
        } else if object.is("view sequence") {
            Effect::Tables(vec![self.name(rest)?.0])
        } else {
            self.table_definition(verb, rest)?
        })
    }

    /// For CREATE TABLE and ALTER TABLE, from the table's name on.
    fn table_definition(&self, verb: &Token<'_>, tokens: Tokens<'_>) -> Option<Effect> {
        let (table, rest) = self.name(tokens)?;
        if rest.contains(&Token::Unreadable) || (verb.is("create") && holds_query(rest)) {
            return None;
        }
        // A MERGE table can write to those that it lists.
        if rest.iter().any(|token| token.is("union")) {
            return Some(self.all_names(tokens));
        }
        if verb.is("alter") && clauses(rest).all(leaves_rows_alone) {
            return Some(Effect::Harmless);
        }
        // A table can take another's name, or trade rows with one.
        let mut tables = vec![table.clone()];
        for (at, token) in rest.iter().enumerate() {
            let after = &rest[at + 1..];
            if token.is("rename table") && !after.first()?.is("column index key") {
                let after = skip(after, "to as");
                let (other, _) =
                    self.name(after.strip_prefix(&[Token::Symbol(b'=')]).unwrap_or(after))?;
                tables.push(Name { schema: table.schema.clone(), ..other.clone() });
                tables.push(other);
            }
        }
        tables.dedup();
        Some(Effect::Tables(tables))
    }

    /// The one table of an INSERT, REPLACE, UPDATE or DELETE that reads no other and calls nothing unknown.
    fn written_table(&self, verb: &Token<'_>, rest: Tokens<'_>) -> Option<Name> {
        let (table, rest) =
            self.name(skip(rest, "low_priority delayed high_priority ignore into from"))?;
        let is_alone = match rest.first() {
            _ if verb.is("select do") => false,
            _ if verb.is("insert replace") => true,
            Some(next) if verb.is("update") => next.is("set"),
            next => next.is_none_or(|next| next.is("where order limit")),
        };
        let is_known = |at: usize| match &rest[..=at] {
            [.., Token::Symbol(b'.'), _, last] if last.is_opening() => false,
            [.., name, last] if last.is_opening() && name.name().is_some() => {
                // With a space before its parenthesis, the name may be a stored function's.
                name.is(KEYWORDS) || (name.is(FUNCTIONS) && *last == Token::Call)
            }
            [.., last] => *last != Token::Unreadable && !last.is("select table with"),
            [] => true,
        };
        (is_alone && (0..rest.len()).all(is_known)).then_some(table)
    }

    /// Takes each word for a table's name, since a few too many do no harm.
    fn all_names(&self, mut tokens: Tokens<'_>) -> Effect {
        let mut names = Vec::new();
        while let Some((first, after)) = tokens.split_first() {
            tokens = match self.name(tokens) {
                Some((name, after)) => {
                    names.push(name);
                    after
                }
                None if matches!(first, Token::Unreadable | Token::Symbol(b'.')) => {
                    return Effect::Unknown;
                }
                None => after,
            };
        }
        Effect::Tables(names)
    }

    /// The table's name that the tokens begin with, and what follows it.
    fn name<'t>(&self, tokens: Tokens<'t>) -> Option<(Name, Tokens<'t>)> {
        let (schema, table, rest) = match tokens {
            [schema, Token::Symbol(b'.'), rest @ ..] => (schema.name()?, rest.first()?, &rest[1..]),
            [table, rest @ ..] => (self.database, table, rest),
            [] => return None,
        };
        Some((Name { schema: schema.into(), table: table.name()?.into() }, rest))
    }
}

fn skip<'t>(tokens: Tokens<'t>, words: &str) -> Tokens<'t> {
    &tokens[tokens.iter().take_while(|token| token.is(words)).count()..]
}

/// Passes over the algorithm, the definer and the security that a view or a routine may begin with.
fn skip_view_options(mut tokens: Tokens<'_>) -> Option<Tokens<'_>> {
    loop {
        tokens = match tokens {
            [option, Token::Symbol(b'='), _, Token::Symbol(b'@'), _, rest @ ..]
                if option.is("definer") =>
            {
                rest
            }
            [option, Token::Symbol(b'='), _, rest @ ..] if option.is("algorithm definer") => rest,
            [sql, security, _, rest @ ..] if sql.is("sql") && security.is("security") => rest,
            [] => return None,
            rest => return Some(rest),
        };
    }
}

/// Splits at the commas that are outside parentheses.
fn clauses(tokens: Tokens<'_>) -> impl Iterator<Item = Tokens<'_>> {
    let mut depth = 0;
    tokens.split(move |token| {
        depth += i32::from(token.is_opening()) - i32::from(*token == Token::Symbol(b')'));
        depth == 0 && *token == Token::Symbol(b',')
    })
}

/// For one clause of an ALTER TABLE.
fn leaves_rows_alone(clause: Tokens<'_>) -> bool {
    match clause {
        // A change to the partitions follows the last clause with no comma.
        [add, index, rest @ ..] if add.is("add") && index.is("index key") => {
            !rest.iter().any(|token| token.is("partition partitioning"))
        }
        [switch, keys] if switch.is("disable enable") => keys.is("keys"),
        [option, _] | [option, Token::Symbol(b'='), _] => option.is("algorithm lock comment"),
        _ => false,
    }
}

/// The query that fills a new table may call a function that writes to another.
fn holds_query(tokens: Tokens<'_>) -> bool {
    let lists_rows = |pair: &[Token<'_>]| pair[0].is("values") && !pair[1].is("less in");
    tokens.iter().any(|token| token.is("select table")) || tokens.windows(2).any(lists_rows)
}

#[cfg(test)]
mod tests;
