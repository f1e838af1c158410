//! A table with its partitions and the tables that inherit from it.

use crate::db::postgres::Postgres;
use crate::db::{DbError, Name, Session, Sql, TextRow, sql};

pub struct Member {
    pub name: Name,
    pub oid: u32,
    pub kind: Kind,
    pub is_partition: bool,
    pub is_unlogged: bool,
    /// The tables whose statements reach its rows directly. They may be outside the family.
    pub parents: Vec<u32>,
    /// The values of the expressions that were asked for.
    pub extra: TextRow,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Table,
    /// It has no rows of its own.
    Partitioned,
    /// A view or a foreign table.
    Other,
}

/// Gives parents before their children. `extra` lists expressions over `c`, a row of `pg_class`.
pub async fn members(
    session: &mut Session,
    root: &Name,
    extra: &Sql,
) -> Result<Vec<Member>, DbError> {
    let sql = sql!(
        "{BY_INDEX} WITH RECURSIVE family (oid, depth) AS (
             SELECT {root}, 0 UNION SELECT inhrelid, depth + 1 FROM pg_inherits JOIN family ON inhparent = family.oid)
         SELECT n.nspname, c.relname, c.oid, c.relkind, c.relispartition, c.relpersistence <> 'p',
                (SELECT string_agg(inhparent::text, ',') FROM pg_inherits WHERE inhrelid = c.oid), {extra}
         FROM (SELECT oid, max(depth) AS depth FROM family GROUP BY oid) f
         JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace ORDER BY depth, c.oid",
        BY_INDEX,
        root = Postgres.oid(root),
        extra
    );
    let member = |mut row: TextRow| Member {
        name: Name::from(&row),
        oid: row.number(2),
        kind: match row.text(3) {
            "r" => Kind::Table,
            "p" => Kind::Partitioned,
            _ => Kind::Other,
        },
        is_partition: row.flag(4),
        is_unlogged: row.flag(5),
        parents: row.text(6).split(',').flat_map(str::parse).collect(),
        extra: TextRow(row.0.split_off(7)),
    };
    Ok(session.rows(sql).await?.into_iter().map(member).collect())
}

/// Just after many tables were made, the catalog's statistics would have it scanned once for each.
pub const BY_INDEX: &str = "SET LOCAL enable_seqscan = off;";

/// Why no feed can follow the table, whichever is used.
pub async fn obstacle(
    session: &mut Session,
    members: &[Member],
) -> Result<Option<&'static str>, DbError> {
    let Some(root) = members.first().filter(|_| members.iter().all(|it| it.kind != Kind::Other))
    else {
        return Ok(Some("views and foreign tables have no changes of their own to follow"));
    };
    let rights = sql!(
        "SELECT row_security_active({root}::oid), has_any_column_privilege({root}::oid, 'SELECT')",
        root = root.oid
    );
    let rights = session.row(rights).await?;
    Ok(if rights.flag(0) {
        Some(
            "under row-level security, a row can appear or vanish with no change to it; \
             read as a role that has BYPASSRLS, if callers may see every row",
        )
    } else if !rights.flag(1) {
        Some("the user that logs in may not read it")
    } else {
        None
    })
}
