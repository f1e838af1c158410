//! The names of tables: as a setting gives them, and as the catalog spells them.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use super::TextRow;

/// A `source` setting taken apart.
#[derive(Debug, PartialEq, Eq)]
pub struct SourceName {
    pub schema: Option<String>,
    pub table: String,
}

impl SourceName {
    /// `table` or `schema.table`. A part that holds a dot is written in double quotes or backticks.
    pub fn parse(text: &str) -> SourceName {
        static QUALIFIED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?s)^("(?:[^"]|"")*"|`(?:[^`]|``)*`|[^."`]+)\.(.+)$"#).expect("valid")
        });
        match QUALIFIED.captures(text) {
            Some(parts) => {
                SourceName { schema: Some(unquote(&parts[1])), table: unquote(&parts[2]) }
            }
            None => SourceName { schema: None, table: unquote(text) },
        }
    }
}

/// A name less the double quotes or backticks around it, if it has any.
pub fn unquote(part: &str) -> String {
    let inside = |quote: &str| {
        Some(part.strip_prefix(quote)?.strip_suffix(quote)?.replace(&quote.repeat(2), quote))
    };
    inside("\"").or_else(|| inside("`")).unwrap_or_else(|| part.into())
}

/// The place of the one name that `wanted` means: spelled exactly, or else in any letter case.
pub fn find_name<'a>(
    names: impl Iterator<Item = &'a String> + Clone,
    wanted: &str,
) -> Option<usize> {
    let lower = wanted.to_lowercase();
    let mut alike = names.clone().enumerate().filter(|(_, name)| name.to_lowercase() == lower);
    let first_alike = alike.next().map(|(place, _)| place);
    let is_ambiguous = alike.next().is_some();
    let only_alike = if is_ambiguous { None } else { first_alike };
    names.into_iter().position(|name| name == wanted).or(only_alike)
}

/// A table's name as the catalog spells it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Name {
    pub schema: String,
    pub table: String,
}

impl From<&TextRow> for Name {
    fn from(row: &TextRow) -> Name {
        Name { schema: row.text(0).into(), table: row.text(1).into() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_splits_at_its_first_unquoted_dot() {
        for (text, schema, table) in [
            ("goods", None, "goods"),
            ("shop.Goods", Some("shop"), "Goods"),
            ("\"a.b\"", None, "a.b"),
            ("\"a\"\"b\".`c.d`", Some("a\"b"), "c.d"),
        ] {
            let expected = SourceName { schema: schema.map(String::from), table: table.into() };
            assert_eq!(SourceName::parse(text), expected);
        }
    }
}
