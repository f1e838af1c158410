//! A table's columns and unique indexes, in no dialect's terms.

use super::{Name, Sql, TextRow, ValueKind, sql};
use crate::model::key::{Folding, KeyKind};
use crate::model::sorting::Sorting;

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

impl Relation {
    pub fn primary_key(&self) -> Option<&Vec<String>> {
        self.unique.first().filter(|key| key.primary).map(|key| &key.columns)
    }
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
    pub may_be_null: bool,
    /// False for virtual columns, which are null to a trigger and may be lacking from a log.
    pub can_be_logged: bool,
    /// `None` if the type can't be a key.
    pub key: Option<KeyKind>,
    /// Its collation takes two texts of printable ASCII for equal just when they differ only in case,
    /// or in trailing spaces.
    pub is_case_blind: bool,
    /// Set where its collation is one whose equal texts are known to have one coarse form.
    pub folding: Option<Folding>,
    pub sorting: Sorting,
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

    /// Whether a feed can give its values in a form that the sidecar reads.
    pub fn is_followable(&self) -> bool {
        self.key.is_some() && self.can_be_logged
    }

    /// A text column that needs no special SQL, for a dialect to adjust.
    pub(super) fn plain(name: &str, quoted: &Sql, position: usize, type_name: String) -> Column {
        Column {
            name: name.into(),
            position,
            type_name,
            value: ValueKind::Text,
            may_be_long: false,
            may_be_null: true,
            can_be_logged: true,
            key: None,
            is_case_blind: false,
            folding: None,
            sorting: Sorting::Unknown,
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
        let mut keys: Vec<_> = groups(rows).filter_map(key).collect();
        keys.sort_by_key(|key| !key.primary);
        keys
    }
}

/// Any index, unique or not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Index {
    /// Up to its first expression, or column under another collation than its own.
    pub columns: Vec<String>,
    /// These three are as for a [`UniqueKey`].
    pub partial: bool,
    pub condition: Option<String>,
    pub collated: Vec<Column>,
}

impl Index {
    /// From one index's `(index, column, partial, condition)` rows.
    pub(super) fn of(rows: &[TextRow]) -> Index {
        Index {
            columns: rows.iter().map_while(|row| row.get(1).map(String::from)).collect(),
            partial: rows[0].flag(2),
            condition: rows[0].get(3).map(String::from),
            collated: Vec::new(),
        }
    }

    /// Whether its first columns are these, in any order.
    pub fn leads_with(&self, names: &[String]) -> bool {
        let first = self.columns.get(..names.len());
        first.is_some_and(|first| names.iter().all(|name| first.contains(name)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: Name,
    /// Empty where it means the parent's primary key.
    pub parent_columns: Vec<String>,
}

impl ForeignKey {
    /// From one key's `(key, column, parent's schema, parent, parent's column)` rows.
    pub(super) fn of(rows: &[TextRow]) -> ForeignKey {
        let names = |at| rows.iter().filter_map(|row| row.get(at).map(String::from)).collect();
        let parent = Name { schema: rows[0].text(2).into(), table: rows[0].text(3).into() };
        ForeignKey { columns: names(1), parent, parent_columns: names(4) }
    }
}

/// Splits rows that come sorted by their first value, such as an index's name.
pub(super) fn groups(rows: &[TextRow]) -> impl Iterator<Item = &[TextRow]> {
    rows.chunk_by(|a, b| a.text(0) == b.text(0))
}
