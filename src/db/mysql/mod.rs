//! The dialect of MySQL and MariaDB.

mod references;
mod visibility;

use async_trait::async_trait;

pub use self::references::{Action, Reference, references};
pub use self::visibility::is_all_visible;
use super::schema::groups;
use super::{
    Column, DbError, Dialect, Fault, ForeignKey, Hex, Index, Name, Relation, Session, SourceName,
    Sql, TextRow, UniqueKey, ValueKind, sql,
};
use crate::model::key::{Comparison, Folding, KeyKind};
use crate::model::sorting::Sorting;

/// The case-blind collations that follow no one language's alphabet within ASCII, less their
/// character sets.
const CASE_BLIND: [&str; 8] = [
    "general_ci",
    "general_nopad_ci",
    "unicode_ci",
    "unicode_520_ci",
    "0900_ai_ci",
    "0900_as_ci",
    "uca1400_ai_ci",
    "uca1400_as_ci",
];

pub struct MySql;

impl MySql {
    /// The condition for this table's rows in an `information_schema` view.
    pub fn about(&self, name: &Name) -> Sql {
        let schema = self.text(&name.schema);
        let table = self.text(&name.table);
        sql!("table_schema = {schema} AND table_name = {table}", schema, table)
    }

    /// The table's `CREATE` statement: unlike the constraint views, it needs only read rights.
    pub async fn definition(&self, session: &mut Session, name: &Name) -> Result<String, DbError> {
        Ok(session
            .row(sql!("SHOW CREATE TABLE {table}", table = self.table(name)))
            .await?
            .text(1)
            .into())
    }

    /// MariaDB's JSON is text with a check. A user who may read only some columns is shown no definition,
    /// but can see whether the server nests the column in JSON or quotes it.
    async fn is_checked_as_json(
        &self,
        session: &mut Session,
        name: &Name,
        column: &TextRow,
        definition: Option<&str>,
    ) -> Result<bool, DbError> {
        let quoted = self.identifier(column.text(0));
        if let Some(definition) = definition {
            return Ok(definition.contains(&format!("json_valid({quoted})")));
        }
        if column.text(2) != "longtext" {
            return Ok(false);
        }
        let is_nested = sql!(
            "SELECT /* seawall:check */ CAST(JSON_ARRAY(COALESCE({quoted}, JSON_OBJECT())) AS CHAR) = '[{{}}]'
             FROM (SELECT 1 AS seawall_one) seawall_one LEFT JOIN {table} ON FALSE",
            quoted,
            table = self.table(name)
        );
        match session.row(is_nested).await {
            Err(error) if error.fault == Fault::Denied => Ok(false),
            row => Ok(row?.flag(0)),
        }
    }

    fn column(&self, row: &TextRow, is_json: bool) -> Column {
        let name = row.text(0);
        let base = row.text(2);
        let declared = row.text(3);
        let quoted = self.identifier(name);
        let integer = |bits| {
            let key = if declared.contains("unsigned") {
                KeyKind::unsigned(bits)
            } else {
                KeyKind::signed(bits)
            };
            (ValueKind::Number { big: bits == 64 }, Some(key))
        };
        let comparison = match row.text(5) {
            _ if matches!(base, "enum" | "set") => Comparison::Database,
            name if name.ends_with("_0900_bin") || name.ends_with("_nopad_bin") => {
                // CHAR drops its padding when read, yet a no-pad comparison counts it.
                if base == "char" { Comparison::Database } else { Comparison::Exact }
            }
            name if name.ends_with("_bin") => Comparison::Padded,
            _ => Comparison::Database,
        };
        let (value, key) = match base {
            "tinyint" => integer(8),
            "smallint" | "year" => integer(16),
            "mediumint" => integer(24),
            "int" => integer(32),
            "bigint" => integer(64),
            "decimal" => (ValueKind::Number { big: true }, Some(KeyKind::Decimal)),
            "double" => (ValueKind::Number { big: false }, None),
            "float" => (ValueKind::Float, None),
            "bit" => (ValueKind::Bits, None),
            "date" => (ValueKind::Text, Some(KeyKind::Date)),
            "time" => (ValueKind::Time, None),
            "datetime" | "timestamp" => {
                let instant = base == "timestamp";
                (ValueKind::Timestamp { instant }, Some(KeyKind::Timestamp { instant }))
            }
            "uuid" => (ValueKind::Text, Some(KeyKind::Uuid)),
            "inet4" | "inet6" => (ValueKind::Text, Some(KeyKind::Text(Comparison::Database))),
            "json" => (ValueKind::Json, None),
            _ if is_json => (ValueKind::UncheckedJson, None),
            _ if row.get(4).is_some() => (ValueKind::Text, Some(KeyKind::Text(comparison))),
            _ => (ValueKind::Binary, Some(KeyKind::Binary)),
        };
        let type_name = format!("{declared} {}", row.text(5)).trim_end().into();
        let mut column =
            Column { value, key, ..Column::plain(name, &quoted, row.number(1), type_name) };
        column.may_be_null = row.flag(6);
        column.can_be_logged = !row.flag(7);
        column.may_be_long = match value {
            ValueKind::Binary => !matches!(base, "binary" | "varbinary" | "tinyblob" | "blob"),
            _ => matches!(base, "mediumtext" | "longtext" | "json"),
        };
        let is_text = value == ValueKind::Text && !matches!(base, "enum" | "set");
        let (charset, collation) = row.text(5).split_once('_').unwrap_or_default();
        column.is_case_blind = is_text
            && match charset {
                "utf8" | "utf8mb3" | "utf8mb4" | "ascii" => CASE_BLIND.contains(&collation),
                "latin1" => collation == "swedish_ci",
                _ => false,
            };
        column.folding = Folding::of_collation(row.text(5)).filter(|_| is_text);
        let is_binary = is_text && charset.starts_with("utf8") && collation.ends_with("bin");
        column.sorting =
            if column.is_case_blind || is_binary { Sorting::Alphabetic } else { Sorting::of(key) };
        if value == ValueKind::Float {
            // As a FLOAT it would be printed to six digits.
            column.select = sql!("{quoted} + 0e0", quoted);
        }
        if matches!(base, "enum" | "set") {
            // They sort by number and compare by label, and paging needs one order.
            column.order = sql!("CONCAT({quoted})", quoted);
        }
        if let (Some(charset), Some(collation)) = (row.get(4), row.get(5)) {
            let charset = Sql::verbatim(charset);
            let collation = Sql::verbatim(collation);
            let asked = Column::ASKED;
            let converted = sql!("CONVERT({asked} USING {charset})", asked, charset);
            column.lookup =
                sql!("{quoted} = {converted} COLLATE {collation}", quoted, converted, collation);
            if charset.as_str() != "utf8mb4" {
                // A character that the column can't hold turns into `?`, and must match nothing.
                column.lookup.push(sql!(
                    " AND HEX(CONVERT({converted} USING utf8mb4)) = HEX({asked})",
                    converted,
                    asked
                ));
            }
        }
        column
    }
}

#[async_trait]
impl Dialect for MySql {
    fn identifier(&self, name: &str) -> Sql {
        Sql::escaped(format!("`{}`", name.replace('`', "``")))
    }

    fn text(&self, text: &str) -> Sql {
        if text.contains(['\'', '\\', '\0']) {
            sql!("_utf8mb4 x'{hex}'", hex = Hex::of(text.as_bytes()))
        } else {
            Sql::escaped(format!("'{text}'"))
        }
    }

    fn join_asked(&self, columns: &[Sql], rows: &[Vec<Sql>]) -> Sql {
        let mut join = Sql::from("(");
        for (index, row) in rows.iter().enumerate() {
            if index == 0 {
                // A union takes its columns' names from its first row.
                let named = row
                    .iter()
                    .zip(columns)
                    .map(|(value, name)| sql!("{value} AS {name}", value, name));
                join.push("SELECT ");
                join.push_joined(named, ",");
            } else {
                join.push(" UNION ALL SELECT ");
                join.push_joined(row, ",");
            }
        }
        join.push(") seawall_asked STRAIGHT_JOIN");
        join
    }

    /// Spelled out, because a row comparison gets no index range here.
    fn after(&self, columns: &[&Sql], literals: &[Sql]) -> Sql {
        let pairs = columns.iter().zip(literals).rev();
        pairs.fold(Sql::default(), |rest, (column, literal)| match rest.as_str() {
            "" => sql!("{column} > {literal}", column, literal),
            _ => sql!(
                "({column} > {literal} OR ({column} = {literal} AND {rest}))",
                column,
                literal,
                rest
            ),
        })
    }

    /// A union makes text of an enum, which sorts by its number.
    fn sort_value(&self, column: &Column) -> Sql {
        let is_numbered = ["enum(", "set("].iter().any(|kind| column.type_name.starts_with(kind));
        let as_number = if is_numbered { " + 0" } else { "" };
        sql!("{quoted}{as_number}", quoted = self.identifier(&column.name), as_number)
    }

    async fn candidates(
        &self,
        session: &mut Session,
        source: &SourceName,
    ) -> Result<Vec<Name>, DbError> {
        let schema =
            source.schema.as_deref().map_or("DATABASE()".into(), |schema| self.text(schema));
        let sql = sql!(
            "SELECT table_schema, table_name FROM information_schema.tables
             WHERE LOWER(table_schema) = LOWER({schema}) AND HEX(LOWER(table_name)) = HEX(LOWER({table}))",
            schema,
            table = self.text(&source.table),
        );
        Ok(session.rows(&sql).await?.iter().map(Name::from).collect())
    }

    fn own_tables(&self) -> &'static str {
        "SELECT table_schema, table_name FROM information_schema.tables
         WHERE table_schema = DATABASE() ORDER BY 2"
    }

    async fn describe(&self, session: &mut Session, name: &Name) -> Result<Relation, DbError> {
        let about = self.about(name);
        let table = sql!(
            "SELECT table_type = 'VIEW', CURRENT_USER(),
                    table_type = 'BASE TABLE' AND engine IN ('InnoDB', 'MyISAM', 'Aria', 'ROCKSDB', 'MEMORY')
             FROM information_schema.tables WHERE {about}",
            about
        );
        let columns = sql!(
            "SELECT column_name, ordinal_position - 1, data_type, column_type, character_set_name, collation_name,
                    is_nullable = 'YES', extra LIKE '%VIRTUAL%'
             FROM information_schema.columns WHERE {about} ORDER BY ordinal_position",
            about
        );
        // A system-versioned table's keys end in `ROW END`, which is the same for all its current rows.
        let unique = sql!(
            "SELECT index_name, column_name, index_name = 'PRIMARY', 0, sub_part FROM information_schema.statistics
             WHERE {about} AND non_unique = 0 AND COALESCE(column_name, '') NOT IN (
                 SELECT column_name FROM information_schema.columns WHERE {about} AND generation_expression = 'ROW END')
             ORDER BY index_name, seq_in_index",
            about
        );
        let table = session.row(&table).await?;
        // This also waits out any DDL whose event has arrived ahead of its commit.
        let definition = match self.definition(session, name).await {
            Err(error) if error.fault == Fault::Denied => None,
            definition => Some(definition?),
        };
        let columns = session.rows(&columns).await?;
        let mut described = Vec::new();
        for row in &columns {
            let is_json =
                self.is_checked_as_json(session, name, row, definition.as_deref()).await?;
            described.push(self.column(row, is_json));
        }
        // Where a collation takes `ß` for `ss`, equal values can have prefixes that differ.
        let is_loose = |part: &TextRow| {
            let column = columns.iter().find(|column| column.get(0) == part.get(1));
            let collation = column.and_then(|column| column.get(5));
            part.get(4).is_some() && collation.is_some_and(|name| !name.ends_with("_bin"))
        };
        let with_prefixes =
            |key, parts: &[TextRow]| UniqueKey { is_loose: parts.iter().any(is_loose), ..key };
        Ok(Relation {
            name: name.clone(),
            is_view: table.flag(0),
            is_plain: table.flag(2),
            has_heirs: false,
            partitions: 0,
            columns: described,
            unique: UniqueKey::group(&session.rows(&unique).await?, with_prefixes),
            reader: table.text(1).into(),
        })
    }

    async fn indexes(&self, session: &mut Session, name: &Name) -> Result<Vec<Index>, DbError> {
        // Each server has its own word for an index that the planner may not use.
        let sql = sql!(
            "SELECT index_name, column_name FROM information_schema.statistics
             WHERE {about} AND index_type IN ('BTREE', 'HASH', 'LSMTREE')
             /*!80000 AND is_visible = 'YES' */ /*M!100600 AND ignored = 'NO' */ ORDER BY index_name, seq_in_index",
            about = self.about(name)
        );
        Ok(groups(&session.rows(sql).await?).map(Index::of).collect())
    }

    async fn foreign_keys(
        &self,
        session: &mut Session,
        name: &Name,
    ) -> Result<Vec<ForeignKey>, DbError> {
        let definition = self.definition(session, name).await?;
        Ok(references(&definition, &name.schema).into_iter().map(|it| it.key).collect())
    }

    async fn view_definition(
        &self,
        session: &mut Session,
        name: &Name,
    ) -> Result<Option<String>, DbError> {
        let sql = sql!(
            "SELECT view_definition FROM information_schema.views WHERE {about}",
            about = self.about(name)
        );
        Ok(session.row(sql).await?.get(0).map(String::from))
    }

    fn estimate(&self, name: &Name) -> Sql {
        sql!(
            "SELECT table_rows FROM information_schema.tables WHERE {about}",
            about = self.about(name)
        )
    }
}
