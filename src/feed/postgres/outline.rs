//! Tells DDL that leaves a table's rows alone, such as a GRANT or a new column, from all other DDL.
//!
//! A table's version says only that something changed. Its outline has a line for each object behind
//! that version, and two outlines show what the change was.

use std::sync::Arc;

use super::definitions::{self, FAMILY, PARTS, TRIGGERS, TYPE_DIGEST};
use super::family::BY_INDEX;
use crate::db::postgres::Postgres;
use crate::db::{CatalogRow, DbError, Dialect, Method, Name, Outline, Session, Sql, TextRow, sql};

/// REINDEX CONCURRENTLY gives a primary key a new index, and keeps its constraint.
const LOGICAL: &str = "
    SELECT concat_ws(' ', (SELECT min(oid) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'),
                     (SELECT min(indexrelid) FROM pg_index WHERE indrelid = c.oid AND indisreplident)),
           NULL";

/// DDL that changed no row.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Revision {
    pub has_new_columns: bool,
    /// It is harmless only while these are empty, since the feed doesn't know them yet.
    pub new_partitions: Vec<u32>,
}

/// The outline must not be newer than the version. DDL between the two would then be in the outline
/// that later ones are compared with, and pass for harmless.
pub async fn with_version(
    session: &mut Session,
    method: Method,
    name: &Name,
) -> Result<(Arc<Outline>, String), DbError> {
    let outline = read(session, method, name).await?;
    Ok((outline.into(), definitions::version(session, method, name).await?))
}

/// Empty if the table is gone.
async fn read(session: &mut Session, method: Method, name: &Name) -> Result<Outline, DbError> {
    // A table's row type is written again whenever the table is renamed or moved, even back.
    let sql = sql!(
        "{BY_INDEX} SELECT /* seawall:definitions */ line.* FROM (SELECT to_regclass({name})::oid OFFSET 0) root (oid), LATERAL (
             SELECT 'root', root.oid::text, concat_ws(' ', pg_is_in_recovery(), row_security_active(root.oid)), '', ''
             UNION ALL ({FAMILY}
                 SELECT line.* FROM family, LATERAL (SELECT *, xmin FROM pg_class WHERE oid = family.oid OFFSET 0) c,
                 LATERAL ({of_feed}) feed (digest, relations), LATERAL (
                     SELECT CASE WHEN c.relispartition AND c.relkind IN ('r', 'p') AND c.relpersistence = 'p'
                                 THEN 'partition' ELSE 'table' END, c.oid::text,
                            (c.relname, c.relnamespace, c.relfilenode, c.relreplident, c.relrowsecurity, c.relforcerowsecurity,
                             feed.digest, (SELECT xmin FROM pg_type WHERE oid = c.reltype),
                             (SELECT sum(xmin::text::bigint) FROM pg_inherits WHERE inhrelid = c.oid),
                             (SELECT sum(xmin::text::bigint) FROM pg_rewrite WHERE ev_class = c.oid))::text,
                            (c.relnatts, c.relacl, c.reloptions, c.relchecks, c.relhastriggers, c.relhassubclass)::text,
                            c.xmin::text
                     UNION ALL
                     SELECT 'schema', n.oid::text, (nspname, has_schema_privilege(n.oid, 'USAGE'))::text, nspacl::text, n.xmin::text
                     FROM pg_namespace n WHERE n.oid = c.relnamespace
                     UNION ALL
                     SELECT 'index', (indrelid, indkey, indclass, indcollation, indimmediate, indexprs::text, indpred::text)::text, '', '', ''
                     FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid) line)
             UNION ALL
             SELECT 'column', attnum::text,
                    (attname, atttypid, atttypmod, attcollation, attnotnull, attmissingval::text, has_column_privilege(attrelid, attnum, 'SELECT'),
                     (SELECT oid FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum AND attgenerated <> ''))::text,
                    (attstattarget, attacl, attoptions, attstorage,
                     (SELECT oid FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum))::text, xmin::text
             FROM pg_attribute WHERE attrelid = root.oid AND attnum > 0
             UNION ALL ({PARTS}
                 SELECT 'type', t.oid::text, ({TYPE_DIGEST})::text, '', ''
                 FROM part, LATERAL (SELECT * FROM pg_type WHERE oid = part.type OFFSET 0) t)
         ) line WHERE root.oid IS NOT NULL",
        BY_INDEX,
        name = Postgres.text(Postgres.table(name).as_str()),
        of_feed = if method == Method::Logical { LOGICAL } else { TRIGGERS },
        FAMILY,
        PARTS,
        TYPE_DIGEST
    );
    let line = |row: &TextRow| {
        let [kind, name, meaning, trimmings, written_by] =
            std::array::from_fn(|at| row.text(at).to_owned());
        ((kind, name), CatalogRow { meaning, trimmings, written_by })
    };
    Ok(session.rows(sql).await?.iter().map(line).collect())
}

/// What has happened to a table since `old` was read, if that is known to have changed no row.
pub async fn revision(
    session: &mut Session,
    method: Method,
    name: &Name,
    old: &Outline,
) -> Result<Option<Revision>, DbError> {
    let Some(revision) = compare(old, &read(session, method, name).await?) else { return Ok(None) };
    if revision.new_partitions.is_empty() {
        return Ok(Some(revision));
    }
    // A file grows with the first row that is written to it, committed or not.
    let sizes = sql!(
        "SET LOCAL lock_timeout = 20;
         SELECT /* seawall:definitions */ sum(pg_relation_size(oid)) = 0 FROM unnest('{{{oids}}}'::oid[]) oid",
        oids = Sql::join(&revision.new_partitions, ",")
    );
    match session.row(sizes).await {
        Err(error) if !session.survives(&error) => Err(error),
        sizes => Ok(sizes.is_ok_and(|row| row.flag(0)).then_some(revision)),
    }
}

fn compare(old: &Outline, new: &Outline) -> Option<Revision> {
    // A row that was written again with nothing to show for it was changed and changed back.
    let is_kept = |(name, old): (_, &CatalogRow)| {
        new.get(name).is_some_and(|new| {
            new.meaning == old.meaning
                && (new.written_by == old.written_by || new.trimmings != old.trimmings)
        })
    };
    if old.is_empty() || !old.iter().all(is_kept) {
        return None;
    }
    let mut revision = Revision::default();
    for (kind, name) in new.keys().filter(|name| !old.contains_key(*name)) {
        match kind.as_str() {
            "column" => revision.has_new_columns = true,
            "partition" => revision.new_partitions.push(name.parse().ok()?),
            "index" | "type" | "schema" => {}
            _ => return None,
        }
    }
    Some(revision)
}
