//! What is known about a table, in no dialect's terms.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::ValueKind;
use crate::model::key::{KeyFormat, KeyKind};

/// A `source` setting taken apart.
#[derive(Debug, PartialEq, Eq)]
pub struct Source {
    pub schema: Option<String>,
    pub table: String,
}

impl Source {
    /// `table` or `schema.table`. A part that holds a dot is written in double quotes or backticks.
    pub fn parse(text: &str) -> Source {
        static QUALIFIED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?s)^("(?:[^"]|"")*"|`(?:[^`]|``)*`|[^."`]+)\.(.+)$"#).expect("valid")
        });
        match QUALIFIED.captures(text) {
            Some(parts) => Source { schema: Some(unquote(&parts[1])), table: unquote(&parts[2]) },
            None => Source { schema: None, table: unquote(text) },
        }
    }
}

fn unquote(part: &str) -> String {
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
    let only_alike = alike.next().filter(|_| alike.next().is_none()).map(|(place, _)| place);
    names.into_iter().position(|name| name == wanted).or(only_alike)
}

/// A table's name as the catalog spells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub schema: String,
    pub table: String,
}

impl From<&super::TextRow> for Name {
    fn from(row: &super::TextRow) -> Name {
        Name { schema: row.text(0).into(), table: row.text(1).into() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    pub name: Name,
    /// Views and foreign tables have no index to check a key against.
    pub is_view: bool,
    /// It stores all its rows itself, and shows the same ones to every session that may read it.
    pub is_plain: bool,
    /// Other tables inherit from it, and its indexes don't cover their rows.
    pub has_heirs: bool,
    pub columns: Vec<Column>,
    /// The primary key comes first, if there is one.
    pub unique: Vec<UniqueKey>,
    /// Who is reading which database: other roles may see other rows.
    pub reader: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    /// From 0, among all the table's columns.
    pub position: usize,
    pub type_name: String,
    pub value: ValueKind,
    /// `None` if the type can't be a key.
    pub key: Option<KeyKind>,
    /// SQL that reads the column as `value` expects it.
    pub select: String,
    /// SQL that sorts by the column.
    pub order: String,
    /// SQL that compares the column with whatever replaces [`Column::ASKED`].
    pub lookup: String,
}

impl Column {
    /// No identifier can hold this character.
    pub const ASKED: char = '\0';

    /// A text column that needs no special SQL, for a dialect to adjust.
    pub(super) fn plain(name: &str, quoted: &str, position: usize, type_name: String) -> Column {
        Column {
            name: name.into(),
            position,
            type_name,
            value: ValueKind::Text,
            key: None,
            select: quoted.into(),
            order: quoted.into(),
            lookup: format!("{quoted} = {}", Column::ASKED),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UniqueKey {
    pub columns: Vec<String>,
    pub primary: bool,
    /// Unique only among the rows that meet the index's own condition.
    pub partial: bool,
    /// That condition, if it could be read.
    pub condition: Option<String>,
    /// Two values that the index tells apart may both match one key.
    pub is_loose: bool,
    /// Its columns as this index compares them, where that may differ from the table's way.
    pub collated: Vec<Column>,
}

impl UniqueKey {
    /// Groups `(index, column, primary, partial)` rows, which come sorted by index.
    /// `refine` adds what only the dialect can tell from an index's rows.
    /// An index with an expression in it, which has no column name, is left out.
    pub(super) fn group(
        rows: &[super::TextRow],
        refine: impl Fn(UniqueKey, &[super::TextRow]) -> UniqueKey,
    ) -> Vec<UniqueKey> {
        let indexes = rows.chunk_by(|a, b| a.text(0) == b.text(0));
        let key = |rows: &[super::TextRow]| {
            let columns =
                rows.iter().map(|row| row.get(1).map(String::from)).collect::<Option<_>>()?;
            let key = UniqueKey {
                columns,
                primary: rows[0].flag(2),
                partial: rows[0].flag(3),
                ..UniqueKey::default()
            };
            Some(refine(key, rows))
        };
        let mut keys: Vec<_> = indexes.filter_map(key).collect();
        keys.sort_by_key(|key| !key.primary);
        keys
    }
}

/// What the change feed can tell about a table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Following {
    /// The best that any key of this table can get.
    pub coverage: Coverage,
    /// Why a key may get less than [`Coverage::Keys`], and what to do about it.
    pub advice: String,
    /// The columns whose old and new values a change carries.
    pub logged: Vec<String>,
    /// The feed's own name for the table.
    pub tag: String,
    /// Changes when rows may have changed with nothing logged: DDL, TRUNCATE, a trigger turned off.
    pub version: String,
    pub cascades: Vec<Cascade>,
    pub replica: bool,
}

impl Following {
    pub fn limited(self, coverage: Coverage, advice: impl Into<String>) -> Following {
        Following { coverage, advice: advice.into(), ..self }
    }
}

/// Another table, whose changes reach this one by foreign key and are not logged for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Cascade {
    pub parent: Name,
    pub on_delete: bool,
    /// Positions of the parent's columns whose updates cascade.
    pub on_update: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Coverage {
    /// Changes go unseen, so entries rely on short lifetimes.
    #[default]
    None,
    /// Any change is seen, and drops every entry of the table.
    Table,
    /// A change drops its own keys.
    Keys,
}

/// All that is needed to serve a table's cached rows. Entries outlive nothing that changes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub key_columns: Vec<String>,
    pub key: KeyFormat,
    /// A stored row's fields: the served columns, then any that only TTL rules read.
    pub columns: Vec<String>,
    pub served: usize,
    pub coverage: Coverage,
    pub replica: bool,
    /// Equal only where the same key means the same bytes, read by the same role.
    pub digest: u64,
}

impl Shape {
    pub fn is_followed(&self) -> bool {
        self.coverage != Coverage::None
    }

    /// Why a Bloom filter can't serve this table, if it can't.
    pub fn unfilterable(&self) -> Option<&'static str> {
        match self.coverage {
            _ if !self.key.is_exact() => Some("only the database can compare these keys"),
            Coverage::Table => Some("every change would drop it"),
            _ => None,
        }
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
            let expected = Source { schema: schema.map(String::from), table: table.into() };
            assert_eq!(Source::parse(text), expected);
        }
    }
}
