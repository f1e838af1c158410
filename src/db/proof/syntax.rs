//! Reads SQL text, and declines any that the database might read in another way.

use sqlparser::ast::{Expr, ObjectName, Query, Statement};
use sqlparser::dialect::{Dialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace};

use crate::config::Engine;
use crate::db::SourceName;

fn grammar(engine: Engine) -> &'static dyn Dialect {
    match engine {
        Engine::Postgres => &PostgreSqlDialect {},
        Engine::MySql => &MySqlDialect {},
        Engine::Sqlite => &SQLiteDialect {},
    }
}

fn unreadable(error: impl std::fmt::Display) -> String {
    format!("SQL that Seawall can't parse ({error})")
}

fn parser(engine: Engine, sql: &str) -> Result<Parser<'static>, String> {
    // Whether the server runs what these hold depends on its make and version.
    if engine == Engine::MySql && (sql.contains("/*!") || sql.contains("/*M!")) {
        return Err("a version comment".into());
    }
    let mut tokenizer = Tokenizer::new(grammar(engine), sql);
    let tokens = tokenizer.tokenize_with_location().map_err(unreadable)?;
    if tokens.iter().any(|token| is_ambiguous_comment(&token.token)) {
        return Err("a comment whose end is unclear".into());
    }
    Ok(Parser::new(grammar(engine)).with_tokens_with_locations(tokens))
}

/// Databases differ on whether comments nest, and on whether a carriage return ends one.
fn is_ambiguous_comment(token: &Token) -> bool {
    match token {
        Token::Whitespace(Whitespace::MultiLineComment(text)) => text.contains("/*"),
        Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) => {
            comment.trim_end().contains('\r')
        }
        _ => false,
    }
}

/// Exactly one expression, so not text that closes the parenthesis that a query puts around it.
pub(super) fn expression(engine: Engine, sql: &str) -> Result<Expr, String> {
    let mut parser = parser(engine, sql)?;
    let expression = parser.parse_expr().map_err(unreadable)?;
    match parser.next_token().token {
        Token::EOF => Ok(expression),
        token => Err(format!("`{token}` after `{expression}`")),
    }
}

/// A view's query. SQLite keeps it inside its `CREATE VIEW` statement.
pub fn view_query(engine: Engine, sql: &str) -> Result<Box<Query>, String> {
    match parser(engine, sql)?.parse_statements().map_err(unreadable)?.as_slice() {
        [Statement::CreateView(view)] => Ok(view.query.clone()),
        [Statement::Query(query)] => Ok(query.clone()),
        _ => Err(unreadable("it is not one view")),
    }
}

pub fn source_name(name: &ObjectName) -> Option<SourceName> {
    let mut parts = name.0.iter().rev().map(|part| Some(part.as_ident()?.value.clone()));
    Some(SourceName { table: parts.next()??, schema: parts.next().flatten() })
}

/// If the expression is a column: the table or alias that stands before it, if any, and its name.
pub fn column_name(expr: &Expr) -> Option<(Option<&str>, &str)> {
    match expr {
        Expr::Identifier(name) => Some((None, &name.value)),
        Expr::CompoundIdentifier(parts) => match parts.as_slice() {
            [.., owner, name] => Some((Some(&owner.value), &name.value)),
            _ => None,
        },
        Expr::Nested(inner) => column_name(inner),
        _ => None,
    }
}

fn sqlite_tokens(sql: &str) -> Option<Vec<TokenWithSpan>> {
    let mut tokens = Tokenizer::new(&SQLiteDialect {}, sql).tokenize_with_location().ok()?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Some(tokens)
}

/// One token of a definition in SQLite's schema.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// In lower case, and without its quotes.
    pub text: String,
    /// SQLite takes even a string for a name where only a name can stand.
    pub is_quoted: bool,
}

impl Piece {
    /// Whether it is this keyword or symbol.
    pub fn is(&self, bare: &str) -> bool {
        !self.is_quoted && self.text == bare
    }

    pub fn names(&self, name: &str) -> bool {
        self.text.eq_ignore_ascii_case(name)
    }
}

/// A SQLite statement without its comments. This works on more than the parser does.
pub fn sqlite_pieces(sql: &str) -> Option<Vec<Piece>> {
    let piece = |token: TokenWithSpan| match token.token {
        Token::Word(word) => {
            Piece { text: word.value.to_ascii_lowercase(), is_quoted: word.quote_style.is_some() }
        }
        Token::SingleQuotedString(text) => {
            Piece { text: text.to_ascii_lowercase(), is_quoted: true }
        }
        other => Piece { text: other.to_string(), is_quoted: false },
    };
    Some(sqlite_tokens(sql)?.into_iter().map(piece).collect())
}

/// The part of a SQLite `CREATE TABLE` statement that defines this column.
pub fn column_definition<'a>(table: &'a [Piece], column: &str) -> Option<&'a [Piece]> {
    let mut depth = 0;
    let definitions = table.split(|piece| {
        depth += i32::from(piece.is("(")) - i32::from(piece.is(")"));
        depth == 1 && (piece.is("(") || piece.is(","))
    });
    // The first part is what comes before the list of columns.
    definitions.skip(1).find(|own| own.first().is_some_and(|it| it.names(column)))
}

/// The collation that such a statement gives a column. One within parentheses is an expression's.
pub fn column_collation<'a>(table: &'a [Piece], column: &str) -> Option<&'a str> {
    let mut depth = 0;
    let mut collation = "binary";
    for pair in column_definition(table, column)?.windows(2) {
        depth += i32::from(pair[0].is("(")) - i32::from(pair[0].is(")"));
        if depth == 0 && pair[0].is("collate") {
            collation = &pair[1].text;
        }
    }
    Some(collation)
}

/// One of SQLite's `CREATE INDEX` statements, cut at its `WHERE`.
pub struct PartialIndex<'a> {
    pub head: &'a str,
    pub condition: &'a str,
}

impl PartialIndex<'_> {
    pub fn parse(sql: &str) -> Option<PartialIndex<'_>> {
        // An index can't hold a subquery, so the keyword appears only once.
        let is_where = |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if word.keyword == Keyword::WHERE);
        let keyword = sqlite_tokens(sql)?.into_iter().find(is_where)?;
        let start = byte_offset(sql, keyword.span.start)?;
        let condition = sql.get(start + "WHERE".len()..)?;
        Some(PartialIndex { head: sql[..start].trim_end(), condition: condition.trim() })
    }
}

fn byte_offset(sql: &str, location: Location) -> Option<usize> {
    let earlier_lines = sql.split_inclusive('\n').take(location.line as usize - 1);
    let line_start: usize = earlier_lines.map(str::len).sum();
    let in_line = sql[line_start..].char_indices().nth(location.column as usize - 1)?.0;
    Some(line_start + in_line)
}
