//! A table's columns and unique indexes, in no dialect's terms.

use super::{Name, Sql, TextRow, ValueKind, sql};
use crate::model::key::KeyKind;

#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    pub name: Name,
    /// Views and foreign tables have no index to check a key against.
    pub is_view: bool,
    /// It stores all its rows itself, and shows the same ones to every session that may read it.
    pub is_plain: bool,
    /// Other tables inherit from it, and its indexes don't cover their rows.
    pub has_heirs: bool,
    /// How many partitions hold its rows, where planning a query takes time for each.
    pub partitions: usize,
    pub columns: Vec<Column>,
    /// The primary key comes first, if there is one.
    pub unique: Vec<UniqueKey>,
    /// Names the role that reads, and its database, because other roles may see other rows.
    pub reader: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    /// From 0, among all the table's columns.
    pub position: usize,
    pub type_name: String,
    pub value: ValueKind,
    /// Whether its type allows a value of more than about 64 KiB.
    pub may_be_long: bool,
    /// `None` if the type can't be a key.
    pub key: Option<KeyKind>,
    /// SQL that reads the column as `value` expects it.
    pub select: Sql,
    /// SQL that sorts by the column.
    pub order: Sql,
    /// SQL that compares the column with whatever replaces [`Column::ASKED`].
    pub lookup: Sql,
}

impl Column {
    /// Stands for the asked key in [`Column::lookup`]. No identifier can hold this character.
    pub const ASKED: &str = "\0";

    /// A text column that needs no special SQL, for a dialect to adjust.
    pub(super) fn plain(name: &str, quoted: &Sql, position: usize, type_name: String) -> Column {
        Column {
            name: name.into(),
            position,
            type_name,
            value: ValueKind::Text,
            may_be_long: false,
            key: None,
            select: quoted.into(),
            order: quoted.into(),
            lookup: sql!("{quoted} = {asked}", quoted, asked = Column::ASKED),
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
        rows: &[TextRow],
        refine: impl Fn(UniqueKey, &[TextRow]) -> UniqueKey,
    ) -> Vec<UniqueKey> {
        let indexes = rows.chunk_by(|a, b| a.text(0) == b.text(0));
        let key = |rows: &[TextRow]| {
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
