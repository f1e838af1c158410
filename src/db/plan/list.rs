//! The key and the order of an entry that is a list of rows.

use super::{Indexes, Keying, Resolver, UNCOMPARABLE, can_group_by, compare_as, place_of};
use crate::config::{ListSettings, TableSettings};
use crate::db::shape::{ListShape, SortField};
use crate::db::{Column, Coverage, Following, Index};
use crate::model::sorting::Sorting;

#[derive(Clone, Debug, PartialEq)]
pub struct ListPlan {
    /// `order_by`, and then the columns that tell rows apart.
    pub order: Vec<SortColumn>,
    pub limit: Option<usize>,
    /// The columns that tell rows apart, if the table has any.
    pub row_key: Vec<Column>,
    /// It has a limit and no key, and no index gives its order. So each load sorts the whole table.
    pub sorts_table: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SortColumn {
    pub column: Column,
    pub descending: bool,
    pub nulls_first: Option<bool>,
}

impl ListPlan {
    /// The columns that decide which rows are in a list, besides its key and `where`.
    pub fn deciding(&self) -> impl Iterator<Item = &Column> {
        self.order.iter().filter(|_| self.limit.is_some()).map(|sort| &sort.column)
    }

    /// The start of the order, as far as it can show that a changed row falls beyond the limit.
    pub fn compared(&self) -> impl Iterator<Item = &SortColumn> {
        let is_useful = |SortColumn { column, .. }: &&SortColumn| {
            self.limit.is_some() && column.can_be_logged && column.sorting != Sorting::Unknown
        };
        self.order.iter().take_while(is_useful)
    }

    pub(super) fn shape(&self, stored: &[Column]) -> ListShape {
        let field = |SortColumn { column, descending, .. }: &SortColumn| {
            let place = place_of(column, stored)?;
            Some(SortField { place, descending: *descending, sorting: column.sorting })
        };
        ListShape { limit: self.limit, order: self.compared().map_while(field).collect() }
    }
}

pub(super) fn keying(
    resolver: &mut Resolver<'_>,
    mut following: Following,
    indexes: &Indexes,
    settings: &TableSettings,
    list: &ListSettings,
) -> Option<Keying> {
    let relation = resolver.relation;
    let key = resolver.key("by", &list.by);
    let row_key = settings.key.as_ref().or(relation.primary_key());
    let row_key = resolver.columns("key", row_key.into_iter().flatten());
    let sorted = resolver.columns("order_by", list.order_by.iter().map(|sort| &sort.column));
    let (mut key, row_key) = (key?, row_key?);

    let mut order: Vec<_> = (sorted?.into_iter().zip(&list.order_by))
        .map(|(column, sort)| SortColumn {
            column,
            descending: sort.descending,
            nulls_first: sort.nulls_first,
        })
        .collect();
    for column in &row_key {
        if !order.iter().any(|sort| sort.column == *column) {
            order.push(SortColumn { column: column.clone(), descending: false, nulls_first: None });
        }
    }
    if order.is_empty() {
        let advice = "has no primary key to sort its rows by: set key = [\"…\"] or order_by";
        resolver.problems.push(advice.into());
    }
    if !key.is_empty() && !relation.is_view {
        match leading_index(&key, indexes) {
            Ok(index) => compare_as(&index.collated, &mut key),
            Err(problem) => resolver.problems.push(problem),
        }
    }

    // A change must say which row it was, to find the list that holds it, and which list it is in now.
    if following.coverage == Coverage::Keys {
        if row_key.is_empty() || row_key.iter().any(|column| column.key.is_none()) {
            let advice = "nothing tells its rows apart: set key = [\"…\"] to columns that do";
            following = following.limited(Coverage::Table, advice);
        } else if !key.iter().all(can_group_by) {
            following = following.limited(Coverage::Table, UNCOMPARABLE);
        } else if !following.has_old_values(&row_key) || !following.has_new_values(&key) {
            following.coverage = Coverage::Table;
        }
    }
    let identity = if following.coverage == Coverage::Keys { row_key.clone() } else { Vec::new() };
    let first: Vec<_> = order.iter().take(1).map(|sort| sort.column.clone()).collect();
    let is_top_of_table = key.is_empty() && list.limit.is_some() && !relation.is_view;
    let sorts_table = is_top_of_table && leading_index(&first, indexes).is_err();
    let list = Some(ListPlan { order, limit: list.limit, row_key, sorts_table });
    Some(Keying { key, is_unique: false, identity, following, list })
}

/// The index that finds a list's rows, or what to do about the lack of one.
fn leading_index<'a>(by: &[Column], indexes: &'a Indexes) -> Result<&'a Index, String> {
    let names: Vec<_> = by.iter().map(|column| column.name.clone()).collect();
    let serves = |index: &&Index| {
        index.leads_with(&names) && indexes.holds_every_row(index.partial, index.condition.as_ref())
    };
    indexes.all.iter().find(serves).ok_or_else(|| {
        format!(
            "by: no index leads with ({}), so each miss could scan the table: create one",
            names.join(", ")
        )
    })
}
