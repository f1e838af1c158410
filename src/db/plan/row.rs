//! The key of an entry that is one row.

use super::{Indexes, Keying, Resolver, compare_as};
use crate::config::TableSettings;
use crate::db::{Column, Coverage, Following, Relation, UniqueKey};

pub(super) fn keying(
    resolver: &mut Resolver<'_>,
    mut following: Following,
    indexes: &Indexes,
    settings: &TableSettings,
) -> Option<Keying> {
    let relation = resolver.relation;
    let Some(names) = settings.key.as_ref().or(relation.primary_key()) else {
        let advice = "has no primary key: set key = [\"…\"] to columns that have a unique index";
        resolver.problems.push(advice.into());
        return None;
    };
    let mut key = resolver.key("key", names)?;
    let mut is_unique = false;
    match covering_index(relation, &key, indexes) {
        Ok(index) => {
            compare_as(&index.collated, &mut key);
            is_unique = !index.is_loose && !relation.has_heirs;
        }
        Err(_) if relation.is_view => {}
        Err(problem) => resolver.problems.push(problem),
    }

    let mut identity = Vec::new();
    if following.coverage == Coverage::Keys && !following.has_old_values(&key) {
        identity = identifying_columns(relation, &following, &key);
        if identity.is_empty() {
            following.coverage = Coverage::Table;
        }
    }
    Some(Keying { key, is_unique, identity, following, list: None })
}

/// The unique index behind the key, or what to do about the lack of one.
fn covering_index<'a>(
    relation: &'a Relation,
    key: &[Column],
    indexes: &Indexes,
) -> Result<&'a UniqueKey, String> {
    let names: Vec<_> = key.iter().map(|column| column.name.clone()).collect();
    let is_on_key = |index: &&UniqueKey| index.columns.iter().all(|name| names.contains(name));
    let holds_every_row =
        |index: &&UniqueKey| indexes.holds_every_row(index.partial, index.condition.as_ref());
    let mut on_key = relation.unique.iter().filter(is_on_key);
    if let Some(index) = on_key.clone().find(holds_every_row) {
        return Ok(index);
    }
    let names = names.join(", ");
    Err(match on_key.find_map(|index| index.condition.as_ref()) {
        Some(condition) => format!(
            "key: the unique index on ({names}) covers only the rows where `{condition}`: \
             make that a part of `where`, joined by AND, or create another index"
        ),
        None => format!(
            "key: no unique index covers ({names}), so each miss could scan the table: \
             create one that compares values as the columns themselves do, or use [lists.NAME] \
             for rows that share a value"
        ),
    })
}

/// The columns by which a changed row's entry can be found, where the feed doesn't give its old key.
/// There are none if it gives too little.
pub(super) fn identifying_columns(
    relation: &Relation,
    following: &Following,
    key: &[Column],
) -> Vec<Column> {
    if !following.has_new_values(key) {
        return Vec::new();
    }
    let as_key = |name: &String| {
        relation.columns.iter().find(|column| column.name == *name && column.key.is_some()).cloned()
    };
    following.logged.iter().map(as_key).collect::<Option<_>>().unwrap_or_default()
}
