//! The dialect of MySQL and MariaDB.

use async_trait::async_trait;

use super::{
    Column, DbError, Dialect, Fault, Name, Relation, Session, Source, TextRow, UniqueKey, ValueKind,
};
use crate::model::key::{Comparison, KeyKind};

pub struct MySql;

impl MySql {
    /// The condition for this table's rows in an `information_schema` view.
    pub fn about(&self, name: &Name) -> String {
        let (schema, table) = (self.text(&name.schema), self.text(&name.table));
        format!("table_schema = {schema} AND table_name = {table}")
    }

    /// The table's `CREATE` statement: unlike the constraint views, it needs only read rights.
    pub async fn definition(&self, session: &mut Session, name: &Name) -> Result<String, DbError> {
        Ok(session.row(&format!("SHOW CREATE TABLE {}", self.table(name))).await?.text(1).into())
    }

    fn column(&self, row: &TextRow, definition: &str) -> Column {
        let (name, base, declared) = (row.text(0), row.text(2), row.text(3));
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
            // MariaDB's JSON is text with this check.
            _ if definition.contains(&format!("json_valid({quoted})")) => {
                (ValueKind::UncheckedJson, None)
            }
            _ if row.get(4).is_some() => (ValueKind::Text, Some(KeyKind::Text(comparison))),
            _ => (ValueKind::Binary, Some(KeyKind::Binary)),
        };
        let type_name = format!("{declared} {}", row.text(5)).trim_end().into();
        let mut column =
            Column { value, key, ..Column::plain(name, &quoted, row.number(1), type_name) };
        if value == ValueKind::Float {
            // As a FLOAT it would be printed to six digits.
            column.select = format!("{quoted} + 0e0");
        }
        if matches!(base, "enum" | "set") {
            // They sort by number and compare by label, and paging needs one order.
            column.order = format!("CONCAT({quoted})");
        }
        if let (Some(charset), Some(collation)) = (row.get(4), row.get(5)) {
            let asked = Column::ASKED;
            let converted = format!("CONVERT({asked} USING {charset})");
            column.lookup = format!("{quoted} = {converted} COLLATE {collation}");
            if charset != "utf8mb4" {
                // A character that the column can't hold turns into `?`, and must match nothing.
                column.lookup +=
                    &format!(" AND HEX(CONVERT({converted} USING utf8mb4)) = HEX({asked})");
            }
        }
        column
    }
}

#[async_trait]
impl Dialect for MySql {
    fn identifier(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn text(&self, text: &str) -> String {
        if text.contains(['\'', '\\', '\0']) {
            format!("_utf8mb4 x'{}'", hex::encode(text))
        } else {
            format!("'{text}'")
        }
    }

    fn join_asked(&self, columns: &[String], rows: &[Vec<String>]) -> String {
        let select = |(index, row): (usize, &Vec<String>)| {
            let named = row.iter().zip(columns).map(|(value, name)| format!("{value} AS {name}"));
            format!(
                "SELECT {}",
                if index == 0 { named.collect::<Vec<_>>().join(",") } else { row.join(",") }
            )
        };
        let selects: Vec<_> = rows.iter().enumerate().map(select).collect();
        format!("({}) seawall_asked STRAIGHT_JOIN", selects.join(" UNION ALL "))
    }

    /// Spelled out, because a row comparison gets no index range here.
    fn after(&self, columns: &[&str], literals: &[String]) -> String {
        let pairs = columns.iter().zip(literals).rev();
        pairs.fold(String::new(), |rest, (column, literal)| match rest.as_str() {
            "" => format!("{column} > {literal}"),
            _ => format!("({column} > {literal} OR ({column} = {literal} AND {rest}))"),
        })
    }

    async fn candidates(
        &self,
        session: &mut Session,
        source: &Source,
    ) -> Result<Vec<Name>, DbError> {
        let schema =
            source.schema.as_deref().map_or("DATABASE()".into(), |schema| self.text(schema));
        let sql = format!(
            "SELECT table_schema, table_name FROM information_schema.tables
             WHERE LOWER(table_schema) = LOWER({schema}) AND HEX(LOWER(table_name)) = HEX(LOWER({}))",
            self.text(&source.table),
        );
        Ok(session.rows(&sql).await?.iter().map(Name::from).collect())
    }

    fn own_tables(&self) -> &'static str {
        "SELECT table_schema, table_name FROM information_schema.tables
         WHERE table_schema = DATABASE() AND table_type <> 'VIEW' ORDER BY 2"
    }

    async fn describe(&self, session: &mut Session, name: &Name) -> Result<Relation, DbError> {
        let about = self.about(name);
        let table = format!(
            "SELECT table_type = 'VIEW', CURRENT_USER(),
                    table_type = 'BASE TABLE' AND engine IN ('InnoDB', 'MyISAM', 'Aria', 'ROCKSDB', 'MEMORY')
             FROM information_schema.tables WHERE {about}"
        );
        let columns = format!(
            "SELECT column_name, ordinal_position - 1, data_type, column_type, character_set_name, collation_name
             FROM information_schema.columns WHERE {about} ORDER BY ordinal_position"
        );
        let unique = format!(
            "SELECT index_name, column_name, index_name = 'PRIMARY', 0, sub_part FROM information_schema.statistics
             WHERE {about} AND non_unique = 0 ORDER BY index_name, seq_in_index"
        );
        let table = session.row(&table).await?;
        // This also waits out any DDL whose event has arrived ahead of its commit.
        let definition = match self.definition(session, name).await {
            Err(error) if error.fault == Fault::Denied => String::new(),
            definition => definition?,
        };
        let columns = session.rows(&columns).await?;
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
            columns: columns.iter().map(|row| self.column(row, &definition)).collect(),
            unique: UniqueKey::group(&session.rows(&unique).await?, with_prefixes),
            reader: table.text(1).into(),
        })
    }

    fn estimate(&self, name: &Name) -> String {
        format!("SELECT table_rows FROM information_schema.tables WHERE {}", self.about(name))
    }
}
