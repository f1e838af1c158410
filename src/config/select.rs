//! The text of a `select`, as in `title,language(name),cast(*)`.

/// How many links may lie between a document's top and any of its rows.
pub const MAX_DEPTH: usize = 8;
pub const MAX_LINKS: usize = 64;
pub const MAX_SELECT_BYTES: usize = 8 << 10;

/// What is wanted of one table's rows. Its names have not been looked up yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection(pub Vec<Selected>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selected {
    AllColumns,
    Named {
        alias: Option<String>,
        name: String,
        /// What stands in parentheses after a link.
        inner: Option<Selection>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadSelect {
    #[error("{0}")]
    Wrong(String),
    #[error("links may be nested {MAX_DEPTH} deep at most")]
    TooDeep,
    #[error("it may hold {MAX_LINKS} links and {MAX_SELECT_BYTES} bytes at most")]
    TooLong,
}

impl Selection {
    pub fn all() -> Selection {
        Selection(vec![Selected::AllColumns])
    }

    pub fn parse(text: &str) -> Result<Selection, BadSelect> {
        if text.len() > MAX_SELECT_BYTES {
            return Err(BadSelect::TooLong);
        }
        let mut parser = Parser { rest: text.trim_start(), links: 0 };
        let selection = parser.selection(0)?;
        if parser.rest.is_empty() { Ok(selection) } else { Err(parser.expected("a comma")) }
    }
}

struct Parser<'a> {
    /// It never begins with a space.
    rest: &'a str,
    links: usize,
}

impl Parser<'_> {
    fn selection(&mut self, depth: usize) -> Result<Selection, BadSelect> {
        let mut items = vec![self.item(depth)?];
        while self.take(',') {
            items.push(self.item(depth)?);
        }
        Ok(Selection(items))
    }

    fn item(&mut self, depth: usize) -> Result<Selected, BadSelect> {
        if self.take('*') {
            return Ok(Selected::AllColumns);
        }
        let first = self.name()?;
        let (alias, name) =
            if self.take(':') { (Some(first), self.name()?) } else { (None, first) };
        let inner = if self.take('(') { Some(self.link(depth + 1)?) } else { None };
        Ok(Selected::Named { alias, name, inner })
    }

    fn link(&mut self, depth: usize) -> Result<Selection, BadSelect> {
        self.links += 1;
        if depth > MAX_DEPTH {
            return Err(BadSelect::TooDeep);
        }
        if self.links > MAX_LINKS {
            return Err(BadSelect::TooLong);
        }
        let inner = self.selection(depth)?;
        if self.take(')') { Ok(inner) } else { Err(self.expected("a comma or `)`")) }
    }

    /// One that holds punctuation stands in double quotes, and its own quotes are doubled.
    fn name(&mut self) -> Result<String, BadSelect> {
        if !self.rest.starts_with('"') {
            let end = self.rest.find([',', ':', '(', ')', '*', '"']).unwrap_or(self.rest.len());
            if end == 0 {
                return Err(self.expected("a name"));
            }
            let (name, rest) = self.rest.split_at(end);
            self.rest = rest;
            return Ok(name.trim_end().into());
        }
        let mut pieces = Vec::new();
        while let Some(quoted) = self.rest.strip_prefix('"') {
            let unclosed = || BadSelect::Wrong("a quote is not closed".into());
            let (piece, rest) = quoted.split_once('"').ok_or_else(unclosed)?;
            pieces.push(piece);
            self.rest = rest;
        }
        self.rest = self.rest.trim_start();
        Ok(pieces.join("\""))
    }

    fn take(&mut self, mark: char) -> bool {
        let after = self.rest.strip_prefix(mark);
        self.rest = after.map_or(self.rest, str::trim_start);
        after.is_some()
    }

    fn expected(&self, what: &str) -> BadSelect {
        BadSelect::Wrong(match self.rest {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} before `{rest:.40}`"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(alias: Option<&str>, name: &str, inner: Option<Vec<Selected>>) -> Selected {
        Selected::Named {
            alias: alias.map(Into::into),
            name: name.into(),
            inner: inner.map(Selection),
        }
    }

    #[test]
    fn spaces_line_breaks_aliases_and_quotes_are_read() {
        let parsed = Selection::parse(" * , who : cast (\r\n  \"a,\"\"b\" , unit price\r\n)\n");
        let inner = vec![named(None, "a,\"b", None), named(None, "unit price", None)];
        let expected = vec![Selected::AllColumns, named(Some("who"), "cast", Some(inner))];
        assert_eq!(parsed, Ok(Selection(expected)));
    }

    #[test]
    fn a_mistake_is_named_with_its_place() {
        for (text, message) in [
            ("", "expected a name at the end"),
            ("a,,b", "expected a name before `,b`"),
            ("a()", "expected a name before `)`"),
            ("a(b", "expected a comma or `)` at the end"),
            ("a)", "expected a comma before `)`"),
            ("a::text", "expected a name before `:text`"),
            ("\"a", "a quote is not closed"),
        ] {
            assert_eq!(Selection::parse(text).unwrap_err().to_string(), message, "{text}");
        }
    }

    #[test]
    fn depth_and_length_are_bounded() {
        let nested = |depth| "a(".repeat(depth) + "*" + &")".repeat(depth);
        assert!(Selection::parse(&nested(MAX_DEPTH)).is_ok());
        assert_eq!(Selection::parse(&nested(MAX_DEPTH + 1)), Err(BadSelect::TooDeep));
        assert_eq!(Selection::parse(&["a(*)"; MAX_LINKS + 1].join(",")), Err(BadSelect::TooLong));
    }
}
