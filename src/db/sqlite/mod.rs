//! SQLite's dialect.

mod connection;
mod disk;
mod link;
mod moment;
mod runner;
mod visits;

use async_trait::async_trait;

pub(super) use self::connection::{Connection, SqliteRow};
pub(super) use self::disk::file_identity;
pub use self::visits::own_the_process;
use super::proof::syntax::{PartialIndex, column_collation, sqlite_pieces};
use super::schema::groups;
use super::{
    Column, DbError, Dialect, ForeignKey, Index, Name, Relation, Session, SourceName, Sql, TextRow,
    UniqueKey, ValueKind, sql,
};
use crate::model::key::{Comparison, KeyKind};
use crate::model::sorting::Sorting;

pub struct Sqlite;

impl Sqlite {
    /// Each unique index's columns as `(index, column, primary, partial, collation, index's SQL)`.
    /// The rowid has no index, so an `INTEGER PRIMARY KEY` is not among them.
    pub async fn unique_indexes(
        &self,
        session: &mut Session,
        name: &Name,
    ) -> Result<Vec<TextRow>, DbError> {
        let sql = sql!(
            "SELECT i.name, c.name, i.origin = 'pk', i.partial, c.coll, m.sql
             FROM pragma_index_list({table}) i JOIN pragma_index_xinfo(i.name) c
             LEFT JOIN sqlite_master m ON m.type = 'index' AND m.name = i.name
             WHERE i.\"unique\" AND c.key ORDER BY i.origin <> 'pk', i.name, c.seqno",
            table = self.text(&name.table)
        );
        session.rows(&sql).await
    }

    fn index(&self, key: UniqueKey, parts: &[TextRow], columns: &[TextRow]) -> UniqueKey {
        let collated = self.collated(parts, columns);
        // With no firm type, the key 7 finds both 7 and '7'. A column that is listed twice is
        // compared by its first collation alone.
        let is_loose = |column: &Column| {
            column.key == Some(KeyKind::Text(Comparison::Database))
                || key.columns.iter().filter(|name| **name == column.name).count() > 1
        };
        UniqueKey {
            condition: PartialIndex::parse(parts[0].text(5)).map(|index| index.condition.into()),
            is_loose: collated.iter().any(is_loose),
            collated,
            ..key
        }
    }

    /// An index's columns, as it compares them.
    fn collated(&self, parts: &[TextRow], columns: &[TextRow]) -> Vec<Column> {
        let collate = |part: &TextRow| {
            let column = columns.iter().find(|column| column.get(0) == part.get(1))?;
            Some(self.column(column, part.get(4)))
        };
        parts.iter().filter_map(collate).collect()
    }

    async fn columns(&self, session: &mut Session, name: &Name) -> Result<Vec<TextRow>, DbError> {
        let sql = sql!(
            "SELECT name, cid, type, pk, \"notnull\" OR (upper(type) = 'INTEGER' AND pk AND max(pk) OVER () = 1)
             FROM pragma_table_xinfo({table}) WHERE hidden <> 1 ORDER BY cid",
            table = self.text(&name.table)
        );
        session.rows(sql).await
    }

    fn column(&self, row: &TextRow, collation: Option<&str>) -> Column {
        let name = row.text(0);
        let declared = row.text(2).to_ascii_uppercase();
        let quoted = self.identifier(name);
        let asked = Column::ASKED;
        let mut column = Column::plain(name, &quoted, row.number(1), row.text(2).into());
        if let Some(collation) = collation {
            column.order = sql!(
                "{quoted} COLLATE {collation}",
                quoted,
                collation = self.identifier(collation)
            );
            column.lookup = sql!("{collated} = {asked}", collated = column.order, asked);
        }
        let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
        let comparison = match collation.map(str::to_ascii_uppercase).as_deref() {
            Some("BINARY") => Comparison::Exact,
            Some("NOCASE") => Comparison::AsciiCaseBlind,
            Some("RTRIM") => Comparison::Padded,
            _ => Comparison::Database,
        };
        // In the order of SQLite's own rules for a column's affinity.
        column.key = Some(if has(&["INT"]) {
            KeyKind::signed(64)
        } else if has(&["CHAR", "CLOB", "TEXT"]) {
            KeyKind::Text(comparison)
        } else if has(&["BLOB"]) {
            KeyKind::Binary
        } else {
            KeyKind::Text(Comparison::Database)
        });
        column.may_be_null = !row.flag(4);
        // Our connections have only SQLite's own three collations, and all are alphabetic.
        let is_text = !has(&["INT"]) && has(&["CHAR", "CLOB", "TEXT"]);
        column.sorting = if is_text { Sorting::Alphabetic } else { Sorting::of(column.key) };
        // Any column can hold anything, but the statement's own limit covers a long value among numbers.
        column.may_be_long = !has(&["INT", "REAL", "FLOA", "DOUB", "BOOL"]);
        if !has(&["INT", "CHAR", "CLOB", "TEXT", "BLOB"]) {
            // Such a column, a UUID say, holds anything, and '7', 7 and x'07' may be three keys.
            let number = sql!("CAST({asked} AS NUMERIC)", asked);
            let if_number =
                sql!("CASE WHEN CAST({number} AS TEXT) = {asked} THEN {number} END", number, asked);
            let if_blob =
                sql!("CASE WHEN {asked} GLOB '\\x*' THEN unhex(substr({asked}, 3)) END", asked);
            column.lookup = sql!(
                "{collated} IN ({asked}, {if_number}, {if_blob})",
                collated = column.order,
                asked,
                if_number,
                if_blob
            );
        }
        column.value = ValueKind::Number { big: has(&["INT", "NUMERIC", "DECIMAL"]) };
        column
    }
}

#[async_trait]
impl Dialect for Sqlite {
    /// A double-quoted name that matches no column would be read as a string.
    fn identifier(&self, name: &str) -> Sql {
        Sql::escaped(format!("`{}`", name.replace('`', "``")))
    }

    fn text(&self, text: &str) -> Sql {
        Sql::escaped(format!("'{}'", text.replace('\'', "''")))
    }

    fn join_asked(&self, columns: &[Sql], rows: &[Vec<Sql>]) -> Sql {
        let columns = Sql::join(columns, ", ");
        let values = super::values(rows);
        sql!(
            "(WITH asked ({columns}) AS ({values}) SELECT * FROM asked) CROSS JOIN",
            columns,
            values
        )
    }

    async fn candidates(
        &self,
        session: &mut Session,
        source: &SourceName,
    ) -> Result<Vec<Name>, DbError> {
        let sql = sql!(
            "SELECT 'main', name FROM sqlite_master
             WHERE type IN ('table', 'view') AND name = {table} COLLATE NOCASE AND 'main' = lower({schema})",
            table = self.text(&source.table),
            schema = self.text(source.schema.as_deref().unwrap_or("main")),
        );
        Ok(session.rows(&sql).await?.iter().map(Name::from).collect())
    }

    fn own_tables(&self) -> &'static str {
        // A virtual table, such as a full-text index, keeps its data in shadow tables.
        "SELECT 'main', name FROM pragma_table_list
         WHERE schema = 'main' AND type <> 'shadow' AND name NOT GLOB 'sqlite_*' AND name <> 'seawall_log' ORDER BY 2"
    }

    async fn describe(&self, session: &mut Session, name: &Name) -> Result<Relation, DbError> {
        let table = self.text(&name.table);
        let kind = sql!(
            "SELECT type <> 'table' FROM pragma_table_list({table}) WHERE schema = 'main'",
            table
        );
        let columns = self.columns(session, name).await?;
        let indexes = self.unique_indexes(session, name).await?;
        let mut unique = UniqueKey::group(&indexes, |key, parts| self.index(key, parts, &columns));
        let rowid = columns.iter().find(|column| column.flag(3));
        if let Some(rowid) = rowid.filter(|_| !unique.iter().any(|key| key.primary)) {
            unique.insert(
                0,
                UniqueKey {
                    columns: vec![rowid.text(0).into()],
                    primary: true,
                    ..UniqueKey::default()
                },
            );
        }
        let is_view = session.row(&kind).await?.flag(0);
        Ok(Relation {
            name: name.clone(),
            is_view,
            is_plain: !is_view,
            has_heirs: false,
            partitions: 0,
            columns: columns.iter().map(|row| self.column(row, None)).collect(),
            unique,
            reader: String::new(),
        })
    }

    async fn indexes(&self, session: &mut Session, name: &Name) -> Result<Vec<Index>, DbError> {
        let sql = sql!(
            "SELECT i.name, c.name, i.partial, m.sql, c.coll
             FROM pragma_index_list({table}) i JOIN pragma_index_xinfo(i.name) c
             LEFT JOIN sqlite_master m ON m.type = 'index' AND m.name = i.name
             WHERE c.key ORDER BY i.name, c.seqno",
            table = self.text(&name.table)
        );
        let columns = self.columns(session, name).await?;
        let definition = sql!(
            "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = {table}",
            table = self.text(&name.table)
        );
        let definition = sqlite_pieces(session.row(definition).await?.text(0)).unwrap_or_default();
        // Under another collation than its own, a column's index finds rows that `=` doesn't.
        let is_own = |part: &&TextRow| {
            let own = column_collation(&definition, part.text(1));
            own.is_some_and(|own| own.eq_ignore_ascii_case(part.text(4)))
        };
        let index = |parts: &[TextRow]| {
            let mut index = Index::of(parts);
            index.columns.truncate(parts.iter().take_while(is_own).count());
            index.condition = PartialIndex::parse(parts[0].text(3)).map(|it| it.condition.into());
            index.collated = self.collated(parts, &columns);
            index
        };
        let mut indexes: Vec<_> = groups(&session.rows(sql).await?).map(index).collect();
        // The rowid needs no index.
        if let [key] = columns.iter().filter(|column| column.text(3) != "0").collect::<Vec<_>>()[..]
        {
            indexes.push(Index { columns: vec![key.text(0).into()], ..Index::default() });
        }
        Ok(indexes)
    }

    async fn foreign_keys(
        &self,
        session: &mut Session,
        name: &Name,
    ) -> Result<Vec<ForeignKey>, DbError> {
        // A key may spell its parent in another case.
        let sql = sql!(
            "SELECT f.id, f.\"from\", 'main', m.name, f.\"to\" FROM pragma_foreign_key_list({table}) f
             JOIN sqlite_master m ON m.type = 'table' AND m.name = f.\"table\" COLLATE NOCASE ORDER BY f.id DESC, f.seq",
            table = self.text(&name.table)
        );
        Ok(groups(&session.rows(sql).await?).map(ForeignKey::of).collect())
    }

    async fn view_definition(
        &self,
        session: &mut Session,
        name: &Name,
    ) -> Result<Option<String>, DbError> {
        let sql = sql!(
            "SELECT sql FROM sqlite_master WHERE type = 'view' AND name = {view}",
            view = self.text(&name.table)
        );
        Ok(session.row(sql).await?.get(0).map(String::from))
    }

    /// SQLite keeps no statistics unless asked to, and counts a table by its pages, not its rows.
    fn estimate(&self, name: &Name) -> Sql {
        sql!("SELECT count(*) FROM {table}", table = self.table(name))
    }
}
