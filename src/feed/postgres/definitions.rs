//! A table's version: a digest of all that can change its rows, or how they are logged, with no change
//! being logged. Neither feed is told of DDL, so both look for it in the catalog.
//!
//! It is made of the `xmin` of catalog rows, so that a change counts even if it was undone again.

use super::family::BY_INDEX;
use crate::db::postgres::Postgres;
use crate::db::{DbError, Dialect, Method, Name, Session, Sql, sql};

pub struct Definition {
    /// Empty if the table is gone.
    pub version: String,
    /// The relations whose own definitions go into it: tables, unique indexes, composite types, logs.
    pub relations: Vec<u32>,
    pub enums: Vec<u32>,
    /// The table itself, if it has row-level security.
    pub secured: Option<u32>,
}

/// What the log says of an old row depends on the replica identity.
const LOGICAL: &str = "
    SELECT concat_ws(' ', (SELECT sum(xmin::text::bigint) FROM pg_index
                                           WHERE indrelid = c.oid AND (indisprimary OR indisreplident))),
           '{}'::oid[]";

pub const TRIGGERS: &str = "
    SELECT concat_ws(' ', sum(t.xmin::text::bigint + p.xmin::text::bigint), sum(log.relfilenode::bigint),
                     min(p.pronamespace::regnamespace::text),
                     EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = c.oid)),
           array_agg(DISTINCT log.oid) FILTER (WHERE log.oid IS NOT NULL)
    FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
    LEFT JOIN LATERAL (SELECT oid, relfilenode FROM pg_class WHERE c.oid = root.oid
                       AND relnamespace = p.pronamespace AND relname IN ('feed_log', 'feed_seed', 'feed_pause') OFFSET 0) log ON true
    WHERE t.tgrelid = c.oid AND starts_with(t.tgname, 'seawall_')";

/// The table `root`, with its partitions and heirs.
pub const FAMILY: &str = "
    WITH RECURSIVE family (oid) AS (
        SELECT root.oid UNION ALL
        SELECT child FROM family, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = family.oid OFFSET 0) i (child))";

/// The users' own types that the columns of `root` are made of.
pub const PARTS: &str = "
    WITH RECURSIVE part (type) AS (
        SELECT atttypid FROM pg_attribute WHERE attrelid = root.oid AND attnum > 0 AND atttypid >= 16384
        UNION
        SELECT inside FROM part, LATERAL (SELECT * FROM pg_type WHERE oid = part.type OFFSET 0) t, LATERAL (
            SELECT t.typbasetype UNION ALL SELECT t.typelem
            UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
        ) nested (inside) WHERE inside >= 16384)";

/// Of a type `t`.
pub const TYPE_DIGEST: &str = "
    coalesce((SELECT sum(xmin::text::bigint) FROM pg_enum WHERE enumtypid = t.oid), 0)
    + coalesce((SELECT sum(xmin::text::bigint) FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0), 0)";

/// One for each name, in order.
pub async fn read<'a>(
    session: &mut Session,
    method: Method,
    names: impl Iterator<Item = &'a Name>,
) -> Result<Vec<Definition>, DbError> {
    let names = Sql::join(names.map(|name| Postgres.text(Postgres.table(name).as_str())), ",");
    let of_feed = if method == Method::Logical { LOGICAL } else { TRIGGERS };
    let sql = sql!(
        "{BY_INDEX} SELECT /* seawall:definitions */
             CASE WHEN root.oid IS NOT NULL THEN concat_ws(' ', tables.digest, types.digest, pg_is_in_recovery(),
                  row_security_active(root.oid), has_any_column_privilege(root.oid, 'SELECT')) END,
             concat_ws(',', tables.relations, types.relations), types.enums,
             (SELECT oid FROM pg_class WHERE oid = root.oid AND relrowsecurity)
         FROM unnest(ARRAY[{names}]::text[]) WITH ORDINALITY asked (name, place),
         LATERAL (SELECT to_regclass(asked.name)::oid OFFSET 0) root (oid),
         LATERAL (
             {FAMILY}
             SELECT sum(hashtextextended(concat_ws(' ', n.nspname, c.relname, n.xmin, c.xmin, c.relfilenode, feed.digest, indexes.oids,
                        (SELECT sum(xmin::text::bigint) FROM pg_inherits WHERE inhrelid = c.oid),
                        (SELECT sum(xmin::text::bigint) FROM pg_rewrite WHERE ev_class = c.oid AND c.relkind = 'v'),
                        (SELECT sum(xmin::text::bigint) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)), 0)),
                    string_agg(array_to_string(c.oid || indexes.oids || feed.relations, ','), ',')
             FROM family, LATERAL (SELECT *, xmin FROM pg_class WHERE oid = family.oid OFFSET 0) c,
             LATERAL (SELECT nspname, xmin FROM pg_namespace WHERE oid = c.relnamespace OFFSET 0) n,
             LATERAL (SELECT array_agg(indexrelid ORDER BY indexrelid) FROM pg_index
                      WHERE indrelid = c.oid AND indisunique AND indisvalid) indexes (oids),
             LATERAL ({of_feed}) feed (digest, relations)
         ) tables (digest, relations),
         LATERAL (
             {PARTS}
             SELECT sum({TYPE_DIGEST}),
                    string_agg(nullif(t.typrelid, 0)::text, ','), string_agg(t.oid::text, ',') FILTER (WHERE t.typtype = 'e')
             FROM part, LATERAL (SELECT * FROM pg_type WHERE oid = part.type OFFSET 0) t
         ) types (digest, relations, enums)
         ORDER BY place",
        BY_INDEX,
        names,
        of_feed,
        FAMILY,
        PARTS,
        TYPE_DIGEST
    );
    let oids = |list: &str| list.split(',').flat_map(str::parse).collect();
    let rows = session.rows(sql).await?;
    let definitions = rows.iter().map(|row| Definition {
        version: row.text(0).into(),
        relations: oids(row.text(1)),
        enums: oids(row.text(2)),
        secured: row.text(3).parse().ok(),
    });
    Ok(definitions.collect())
}

pub async fn version(
    session: &mut Session,
    method: Method,
    name: &Name,
) -> Result<String, DbError> {
    let definition = read(session, method, [name].into_iter()).await?.pop();
    Ok(definition.map(|definition| definition.version).unwrap_or_default())
}
