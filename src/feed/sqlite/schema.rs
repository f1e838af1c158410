//! What the triggers need to know of a table, and why they may not be enough.

use crate::db::proof::syntax::{Piece, column_definition, sqlite_pieces};
use crate::db::sqlite::Sqlite;
use crate::db::{DbError, Dialect, Name, Session, TextRow, sql};

/// Why no triggers of ours would log every change to a table.
pub struct Unfollowable(pub String);

pub struct TableSchema {
    pub columns: Vec<ColumnSchema>,
    /// As [`Sqlite::unique_indexes`] gives them.
    pub indexes: Vec<TextRow>,
    pub has_rowid: bool,
    /// Its `CREATE TABLE` statement.
    definition: Vec<Piece>,
}

pub struct ColumnSchema {
    pub name: String,
    /// It is an `INTEGER PRIMARY KEY`.
    pub is_rowid: bool,
    pub is_generated: bool,
    /// The default of a `NOT NULL` column, which REPLACE stores when it is given a null.
    pub null_becomes: Option<String>,
}

impl TableSchema {
    pub async fn read(session: &mut Session, name: &Name) -> Result<TableSchema, DbError> {
        let table = Sqlite.text(&name.table);
        let indexes = Sqlite.unique_indexes(session, name).await?;
        let about = sql!(
            "SELECT NOT wr, (SELECT sql FROM sqlite_master WHERE type = 'table' AND name = {table})
             FROM pragma_table_list({table})",
            table
        );
        let about = session.row(&about).await?;
        let columns = sql!(
            "SELECT name, pk, hidden > 1, CASE WHEN \"notnull\" THEN dflt_value END
             FROM pragma_table_xinfo({table})",
            table
        );
        // Any primary key other than the rowid has an index.
        let key_is_rowid = !indexes.iter().any(|index| index.flag(2));
        let column = |row: &TextRow| ColumnSchema {
            name: row.text(0).into(),
            is_rowid: row.flag(1) && key_is_rowid,
            is_generated: row.flag(2),
            null_becomes: row.get(3).map(String::from),
        };
        let columns = session.rows(&columns).await?.iter().map(column).collect();
        let definition = sqlite_pieces(about.text(1)).unwrap_or_default();
        Ok(TableSchema { columns, indexes, has_rowid: about.flag(0), definition })
    }

    pub fn column(&self, name: &str) -> Option<&ColumnSchema> {
        self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))
    }

    /// Whether a collision can depend on more than one column.
    pub fn has_compound_index(&self) -> bool {
        let mut indexes = self.indexes.chunk_by(|a, b| a.text(0) == b.text(0));
        indexes.any(|parts| parts.len() > 1)
    }

    /// The columns whose names appear in some SQL.
    pub fn named_in(&self, sql: &[Piece]) -> Vec<&ColumnSchema> {
        let is_named = |column: &&ColumnSchema| sql.iter().any(|piece| piece.names(&column.name));
        self.columns.iter().filter(is_named).collect()
    }

    /// The other columns that a generated one's definition names.
    pub fn inputs(&self, generated: &ColumnSchema) -> Option<Vec<&ColumnSchema>> {
        let own = column_definition(&self.definition, &generated.name)?;
        let expression = own.iter().position(|piece| piece.is("as"))?;
        let mut inputs = self.named_in(&own[expression..]);
        inputs.retain(|input| input.name != generated.name);
        Some(inputs)
    }
}
