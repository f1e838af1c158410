//! Finds the rows that REPLACE is about to displace, since it fires no delete trigger for them.
//!
//! The search runs in a BEFORE trigger, where `NEW` is not always the row that will be stored.
//! Installed triggers are trusted by their text, so a condition that is sound must keep its text.

use std::sync::LazyLock;

use regex::Regex;

use super::schema::{ColumnSchema, TableSchema, Unfollowable};
use crate::db::proof::syntax::{PartialIndex, sqlite_pieces};
use crate::db::sqlite::Sqlite;
use crate::db::{Dialect, Sql, TextRow, sql};

/// The two texts that a search has had.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edition {
    /// As sound, but it scans the table once its index is dropped.
    First,
    /// It runs only while the index that it needs is there.
    Guarded,
}

/// Ends a search by a `LIMIT` of 0 if its index is gone, and of -1, which is none, if not. SQLite
/// would test a term of the `WHERE` that has a subquery once for each row.
pub const GUARD: &str = " LIMIT -EXISTS (SELECT 1 FROM sqlite_master WHERE ";

/// For each way that a new row can collide with one that has other logged values, what follows the
/// `WHERE` of the search that finds it.
pub fn conditions(
    table: &TableSchema,
    logged: &[String],
    edition: Edition,
) -> Result<Vec<Sql>, Unfollowable> {
    let mut conditions = Vec::new();
    for index in table.indexes.chunk_by(|a, b| a.text(0) == b.text(0)) {
        let parts = index.iter().map(|part| (part.get(1), part.text(4)));
        // A row that this index displaces has the new row's logged values.
        if parts.eq(logged.iter().map(|name| (Some(name.as_str()), "BINARY"))) {
            continue;
        }
        // The index of a constraint has no SQL, and goes only with its table and our triggers.
        let definition = index[0].get(5).filter(|_| edition == Edition::Guarded);
        let guard =
            definition.map(|sql| sql!("{GUARD}sql = {sql})", GUARD, sql = Sqlite.text(sql)));
        for mut condition in through_index(table, index, edition)? {
            condition.push(guard.clone().unwrap_or_default());
            conditions.push(condition);
        }
    }
    conditions.extend(through_rowid(table, logged));
    Ok(conditions)
}

fn unseen(route: &str) -> Unfollowable {
    Unfollowable(format!("REPLACE can displace its rows unseen, through {route}"))
}

fn through_index(
    table: &TableSchema,
    index: &[TextRow],
    edition: Edition,
) -> Result<Vec<Sql>, Unfollowable> {
    let name = index[0].text(0);
    let columns: Option<Vec<_>> = index.iter().map(|part| table.column(part.get(1)?)).collect();
    let columns = columns.ok_or_else(|| unseen("a unique index on an expression"))?;
    let partial = PartialIndex::parse(index[0].text(5));
    if index[0].flag(3) && partial.is_none() {
        return Err(unseen(&format!("the index {name}, whose condition can't be read")));
    }
    if columns.iter().any(|column| column.is_generated)
        && !is_computed_in_time(table, &columns, partial.as_ref())
    {
        return Err(unseen(&format!("the unique index {name} on a generated column")));
    }

    let mut equal = Vec::new();
    let mut equal_and_known = Vec::new();
    let mut unknown = Vec::new();
    for (column, part) in columns.iter().zip(index) {
        let quoted = Sqlite.identifier(&column.name);
        let default = column.null_becomes.as_deref().filter(|_| !column.is_rowid);
        let value = match default {
            Some(default) if is_literal(default) => {
                sql!("coalesce(NEW.{quoted}, {default})", quoted, default = Sql::verbatim(default))
            }
            _ => sql!("NEW.{quoted}", quoted),
        };
        let test = sql!(
            "{quoted} = {value} COLLATE {collation}",
            quoted,
            value,
            collation = Sqlite.identifier(part.text(4))
        );
        match default {
            Some(default) if !is_literal(default) => unknown.push(sql!("{value} IS NULL", value)),
            _ => equal_and_known.push(test.clone()),
        }
        equal.push(test);
    }
    // Without its own condition, a partial index can't be used for the search. The first edition
    // lacks it where a comment stands before the WHERE, which is slower but as sound.
    let partial =
        partial.filter(|partial| edition == Edition::Guarded || partial.head.ends_with(')'));
    equal.extend(
        partial
            .map(|partial| sql!("({condition}\n)", condition = Sql::verbatim(partial.condition))),
    );

    let mut conditions = vec![Sql::join(equal, " AND ")];
    // A default that is yet to be computed could collide with any row.
    if !unknown.is_empty() {
        equal_and_known.insert(0, sql!("({unknown})", unknown = Sql::join(unknown, " OR ")));
        conditions.push(Sql::join(equal_and_known, " AND "));
    }
    Ok(conditions)
}

fn is_literal(default: &str) -> bool {
    static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)^(-?[0-9]+(\.[0-9]+)?|'([^']|'')*'|x'[0-9a-f]*'|null)$").expect("valid")
    });
    LITERAL.is_match(default)
}

/// A BEFORE trigger gets generated columns that were computed with no new rowid, with no default
/// in place of a null, and with nulls for the columns that an UPDATE leaves alone. That does no
/// harm if the whole index follows from one ordinary column: a new collision must then set it.
fn is_computed_in_time(
    table: &TableSchema,
    columns: &[&ColumnSchema],
    partial: Option<&PartialIndex<'_>>,
) -> bool {
    let condition = partial.and_then(|partial| sqlite_pieces(partial.condition));
    let mut inputs = Vec::new();
    for column in columns.iter().copied().chain(table.named_in(&condition.unwrap_or_default())) {
        if column.is_generated {
            let Some(own) = table.inputs(column) else { return false };
            inputs.extend(own);
        } else {
            inputs.push(column);
        }
    }
    inputs.dedup_by_key(|input| input.name.clone());
    matches!(
        inputs[..],
        [ColumnSchema { is_rowid: false, is_generated: false, null_becomes: None, .. }]
    )
}

fn through_rowid(table: &TableSchema, logged: &[String]) -> Option<Sql> {
    let alias = table.columns.iter().find(|column| column.is_rowid);
    if !table.has_rowid || alias.is_some_and(|alias| logged == [alias.name.as_str()]) {
        return None;
    }
    // A column can take any of the rowid's names. With none left, no statement can set it.
    let means_rowid = |name: &&str| table.column(name).is_none_or(|column| column.is_rowid);
    let free = ["_rowid_", "rowid", "oid"].into_iter().find(means_rowid).map(Sql::from);
    let name = free.or_else(|| alias.map(|alias| Sqlite.identifier(&alias.name)));
    let name = name.unwrap_or("_rowid_".into());
    Some(sql!("{name} = NEW.{name}", name))
}
