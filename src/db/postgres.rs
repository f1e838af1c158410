//! PostgreSQL's dialect.

use std::sync::LazyLock;

use async_trait::async_trait;
use regex::Regex;

use super::schema::groups;
use super::{
    Column, DbError, Dialect, ForeignKey, Hex, Index, Name, Relation, Session, SourceName, Sql,
    TextRow, UniqueKey, ValueKind, sql,
};
use crate::model::key::{Comparison, Folding, KeyKind};
use crate::model::sorting::Sorting;

pub struct Postgres;

impl Postgres {
    /// An expression for the table's oid, which fails if the table is gone.
    pub fn oid(&self, name: &Name) -> Sql {
        sql!("{table}::regclass::oid", table = self.text(self.table(name).as_str()))
    }

    fn column(&self, row: &TextRow) -> Column {
        let name = row.text(0);
        let base = row.text(3);
        let base_schema = row.text(4);
        let quoted = self.identifier(name);
        let text = if row.flag(6) { Comparison::Database } else { Comparison::Exact };
        let number = |big| ValueKind::Number { big };
        let (value, key) = match base {
            _ if row.flag(5) => (ValueKind::Text, Some(KeyKind::Text(Comparison::Exact))),
            "citext" | "ltree" => (ValueKind::Text, Some(KeyKind::Text(Comparison::Database))),
            _ if base_schema != "pg_catalog" => (ValueKind::Json, None),
            "int2" => (number(false), Some(KeyKind::signed(16))),
            "int4" => (number(false), Some(KeyKind::signed(32))),
            "int8" => (number(true), Some(KeyKind::signed(64))),
            "numeric" => (number(true), Some(KeyKind::Decimal)),
            "float4" | "float8" => (number(false), None),
            "bool" => (ValueKind::Boolean, Some(KeyKind::Boolean)),
            "bpchar" if text == Comparison::Exact => {
                (ValueKind::Text, Some(KeyKind::Text(Comparison::Padded)))
            }
            "text" | "varchar" | "bpchar" => (ValueKind::Text, Some(KeyKind::Text(text))),
            "uuid" => (ValueKind::Text, Some(KeyKind::Uuid)),
            "date" => (ValueKind::Text, Some(KeyKind::Date)),
            "bytea" => (ValueKind::Text, Some(KeyKind::Binary)),
            "timestamp" | "timestamptz" => {
                let instant = base == "timestamptz";
                (ValueKind::Timestamp { instant }, Some(KeyKind::Timestamp { instant }))
            }
            "inet" | "cidr" | "macaddr" | "macaddr8" | "time" | "name" | "oid" => {
                (ValueKind::Text, Some(KeyKind::Text(Comparison::Database)))
            }
            _ => (ValueKind::Json, None),
        };
        // A declared length of four digits at most. A domain doesn't show one.
        let declared = row.text(2).strip_prefix("character").and_then(|rest| rest.split_once('('));
        let is_bounded = declared.is_some_and(|(_, length)| length.len() <= "9999)".len());
        let is_text = matches!(base, "text" | "varchar" | "bpchar" | "citext") && !row.flag(5);
        let may_be_long =
            value == ValueKind::Json || key == Some(KeyKind::Binary) || (is_text && !is_bounded);
        let sorting = match base {
            "text" | "varchar" if is_text && is_alphabetic(row.text(7)) => Sorting::Alphabetic,
            _ if key == Some(KeyKind::Uuid) => Sorting::ByValue(KeyKind::Uuid),
            _ => Sorting::of(key),
        };
        let is_case_blind = base == "citext" && is_text && row.flag(8);
        let folding = (base == "citext" && is_text && row.flag(11)).then_some(Folding::CITEXT);
        let schema = self.identifier(base_schema);
        let asked = Column::ASKED;
        let base = sql!("{schema}.{base}", schema, base = self.identifier(base));
        let mut column = Column {
            value,
            key,
            may_be_long,
            may_be_null: !row.flag(9),
            can_be_logged: !row.flag(10),
            sorting,
            is_case_blind,
            folding,
            ..Column::plain(name, &quoted, row.number(1), row.text(2).into())
        };
        if value == ValueKind::Json {
            column.select = sql!("pg_catalog.to_json({quoted})", quoted);
        }
        column.lookup = if row.flag(5) {
            // A cast would fail on an unknown label, which is merely an absent key.
            sql!(
                "{quoted}::{base} = (SELECT l FROM unnest(enum_range(NULL::{base})) l WHERE l::text = {asked})",
                quoted,
                base,
                asked
            )
        } else {
            // An extension's `=` may lie outside the search path, where text's would be used instead.
            sql!("{quoted} OPERATOR({schema}.=) {asked}::{base}", quoted, schema, asked, base)
        };
        column
    }
}

/// Many languages move letters, or take two for one, as Czech does `ch`. These are known not to.
fn is_alphabetic(locale: &str) -> bool {
    static KNOWN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(C|POSIX|PG_UNICODE_FAST|und|(de|en|fr|it|pt)([_-][A-Z]{2})?)(\.[\w-]+)?$")
            .expect("valid")
    });
    KNOWN.is_match(locale)
}

#[async_trait]
impl Dialect for Postgres {
    fn text(&self, text: &str) -> Sql {
        Sql::escaped(format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''")))
    }

    fn binary(&self, hex: Hex<'_>) -> Sql {
        sql!("E'\\\\x{hex}'::bytea", hex)
    }

    fn join_asked(&self, columns: &[Sql], rows: &[Vec<Sql>]) -> Sql {
        sql!(
            "({values}) seawall_asked ({columns}) CROSS JOIN",
            values = super::values(rows),
            columns = Sql::join(columns, ", ")
        )
    }

    async fn candidates(
        &self,
        session: &mut Session,
        source: &SourceName,
    ) -> Result<Vec<Name>, DbError> {
        let schema = match &source.schema {
            Some(schema) => sql!("lower(n.nspname) = lower({schema})", schema = self.text(schema)),
            None => "pg_table_is_visible(c.oid)".into(),
        };
        let sql = sql!(
            "SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND lower(c.relname::text) = lower({table} COLLATE \"C\") AND {schema}",
            table = self.text(&source.table),
            schema
        );
        Ok(session.rows(&sql).await?.iter().map(Name::from).collect())
    }

    fn own_tables(&self) -> &'static str {
        "SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
         WHERE c.relkind IN ('r', 'p', 'v') AND NOT c.relispartition AND has_any_column_privilege(c.oid, 'SELECT')
           AND n.nspname !~ '^(pg_|information_schema$|seawall(_[0-9]+)?$)' ORDER BY 1, 2"
    }

    async fn describe(&self, session: &mut Session, name: &Name) -> Result<Relation, DbError> {
        let oid = self.oid(name);
        let base_types = sql!(
            "WITH RECURSIVE base (attnum, type) AS (
                 SELECT attnum, atttypid FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped
                 UNION ALL
                 SELECT attnum, typbasetype FROM base JOIN pg_type ON pg_type.oid = type AND typtype = 'd')",
            oid
        );
        // The columns that name a locale differ between releases, so they are read by way of JSON.
        // In a Turkish database, citext doesn't take `I` for `i`.
        let columns = sql!(
            "{base_types}
             SELECT a.attname, a.attnum - 1, format_type(a.atttypid, a.atttypmod),
                    t.typname, n.nspname, t.typtype = 'e', NOT coalesce(c.collisdeterministic, true),
                    (SELECT concat(coalesce(j ->> 'datlocale', j ->> 'daticulocale', j ->> 'datcollate', j ->> 'colllocale',
                                            j ->> 'colliculocale', j ->> 'collcollate'),
                                   ' ' || coalesce(j ->> 'daticurules', j ->> 'collicurules'))
                     FROM pg_database d, LATERAL (SELECT CASE c.collprovider WHEN 'd' THEN to_jsonb(d) ELSE to_jsonb(c) END) l (j)
                     WHERE datname = current_database() AND c.oid IS NOT NULL),
                    lower('I') = 'i', a.attnotnull, a.attgenerated = 'v', getdatabaseencoding() = 'UTF8'
             FROM base JOIN pg_type t ON t.oid = base.type AND t.typtype <> 'd'
             JOIN pg_namespace n ON n.oid = t.typnamespace
             JOIN pg_attribute a ON a.attrelid = {oid} AND a.attnum = base.attnum
             LEFT JOIN pg_collation c ON c.oid = a.attcollation ORDER BY a.attnum",
            base_types,
            oid
        );
        // A column counts only if the index has the same idea of "equal" as a look-up has. All
        // deterministic collations agree on that. A type with no operator class of its own, such
        // as varchar, borrows another type's.
        let unique = sql!(
            "{base_types},
             equality AS (
                 SELECT c.oid AS class, opcintype, opcdefault, amopopr
                 FROM pg_opclass c JOIN pg_am m ON m.oid = opcmethod AND amname = 'btree'
                 JOIN pg_amop ON amopfamily = opcfamily AND amopstrategy = 3
                     AND amoplefttype = opcintype AND amoprighttype = opcintype)
             SELECT i.indexrelid,
                    CASE WHEN (c.collisdeterministic IS NOT FALSE OR c.oid = i.indcollation[k.place - 1])
                          AND EXISTS (
                              SELECT FROM equality used JOIN equality usual USING (amopopr)
                              WHERE used.class = i.indclass[k.place - 1] AND usual.opcdefault
                                AND (usual.opcintype = b.type OR NOT EXISTS (
                                    SELECT FROM equality WHERE opcdefault AND opcintype = b.type)))
                         THEN a.attname END,
                    i.indisprimary, i.indpred IS NOT NULL, pg_get_expr(i.indpred, i.indrelid, true)
             FROM pg_index i CROSS JOIN unnest(i.indkey) WITH ORDINALITY k (attnum, place)
             LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
             LEFT JOIN (base JOIN pg_type t ON t.oid = base.type AND typtype <> 'd') b ON b.attnum = k.attnum
             LEFT JOIN pg_collation c ON c.oid = a.attcollation
             WHERE i.indrelid = {oid} AND i.indisunique AND i.indisvalid AND k.place <= i.indnkeyatts
             ORDER BY i.indexrelid, k.place",
            base_types,
            oid
        );
        let about = sql!(
            "WITH RECURSIVE family (oid) AS (
                 SELECT {oid} UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
             SELECT relkind IN ('v', 'f'), concat_ws(' ', current_database(), current_user),
                    relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = {oid}),
                    (SELECT bool_and(relkind IN ('r', 'p') AND NOT relrowsecurity)
                     FROM family JOIN pg_class USING (oid)),
                    CASE relkind WHEN 'p' THEN (SELECT count(*) - 1 FROM family) END
             FROM pg_class WHERE oid = {oid}",
            oid
        );
        let with_condition = |key, rows: &[TextRow]| UniqueKey {
            condition: rows[0].get(4).map(String::from),
            ..key
        };
        let about = session.row(&about).await?;
        Ok(Relation {
            name: name.clone(),
            is_view: about.flag(0),
            is_plain: about.flag(3) && !about.flag(2),
            has_heirs: about.flag(2),
            partitions: about.number(4),
            columns: session.rows(&columns).await?.iter().map(|row| self.column(row)).collect(),
            unique: UniqueKey::group(&session.rows(&unique).await?, with_condition),
            reader: about.text(1).into(),
        })
    }

    async fn indexes(&self, session: &mut Session, name: &Name) -> Result<Vec<Index>, DbError> {
        // The planner passes over an index whose collation is not the column's own.
        let sql = sql!(
            "SELECT i.indexrelid, CASE WHEN a.attcollation = i.indcollation[k.place - 1] THEN a.attname END,
                    i.indpred IS NOT NULL, pg_get_expr(i.indpred, i.indrelid, true)
             FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am m ON m.oid = c.relam
             CROSS JOIN unnest(i.indkey) WITH ORDINALITY k (attnum, place)
             LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
             WHERE i.indrelid = {oid} AND i.indisvalid AND m.amname IN ('btree', 'hash') AND k.place <= i.indnkeyatts
             ORDER BY i.indexrelid, k.place",
            oid = self.oid(name)
        );
        Ok(groups(&session.rows(sql).await?).map(Index::of).collect())
    }

    async fn foreign_keys(
        &self,
        session: &mut Session,
        name: &Name,
    ) -> Result<Vec<ForeignKey>, DbError> {
        let sql = sql!(
            "SELECT f.oid, own.attname, n.nspname, p.relname, other.attname
             FROM pg_constraint f CROSS JOIN unnest(f.conkey, f.confkey) WITH ORDINALITY k (own, other, place)
             JOIN pg_class p ON p.oid = f.confrelid JOIN pg_namespace n ON n.oid = p.relnamespace
             JOIN pg_attribute own ON own.attrelid = f.conrelid AND own.attnum = k.own
             JOIN pg_attribute other ON other.attrelid = f.confrelid AND other.attnum = k.other
             WHERE f.conrelid = {oid} AND f.contype = 'f' ORDER BY f.oid, k.place",
            oid = self.oid(name)
        );
        Ok(groups(&session.rows(sql).await?).map(ForeignKey::of).collect())
    }

    async fn view_definition(
        &self,
        session: &mut Session,
        name: &Name,
    ) -> Result<Option<String>, DbError> {
        let sql = sql!(
            "SELECT pg_get_viewdef(oid) FROM pg_class WHERE oid = {oid} AND relkind = 'v'",
            oid = self.oid(name)
        );
        Ok(session.row(sql).await?.get(0).map(String::from))
    }

    fn estimate(&self, name: &Name) -> Sql {
        // Until a table is analysed, its size is all there is to go by.
        let rows = "CASE WHEN reltuples > 0 THEN reltuples ELSE pg_relation_size(oid) / 60 END";
        sql!("SELECT ({rows})::bigint FROM pg_class WHERE oid = {oid}", rows, oid = self.oid(name))
    }
}
