//! The query that reads many lists at once.
//!
//! An inner query picks each key's rows, and is bounded, so that no key has the database read a whole
//! table. The outer one sorts them by key and then by the list's order, which no union or join promises.

use super::{Purpose, Query, enclosed, literals};
use crate::config::{Engine, MAX_LIST_ROWS};
use crate::db::plan::{ListPlan, SortColumn};
use crate::db::{Column, Plan, RowSize, Sql, sql};
use crate::model::key::Key;

/// The most rows in one query's lists together.
const MOST_ROWS: usize = 10 * MAX_LIST_ROWS;
/// SQLite allows a union 500 branches, and MySQL opens the table again for each.
const MOST_BRANCHES: usize = 250;

impl Plan {
    /// The most keys that one query can take.
    pub fn most_keys(&self) -> usize {
        let Some(limit) = self.list.as_ref().and_then(|list| list.limit) else { return usize::MAX };
        let branches = if self.engine == Engine::Postgres { usize::MAX } else { MOST_BRANCHES };
        branches.min(MOST_ROWS / limit)
    }
}

impl<'a> Query<'a> {
    pub(super) fn lists(
        plan: &'a Plan,
        list: &ListPlan,
        purpose: Purpose,
        keys: &[Key],
        size: RowSize,
    ) -> Query<'a> {
        let (mut query, values) = Query::start(plan, purpose, keys.len(), size);
        let value_names: Vec<_> = (0..values.len()).map(|n| sql!("seawall_value_{n}", n)).collect();
        let sort_names = (0..list.order.len()).map(|n| sql!("seawall_sort_{n}", n));
        let sorted = list.order.iter().map(|sort| query.dialect().sort_value(&sort.column));
        let named = (values.into_iter().chain(sorted))
            .zip(value_names.iter().cloned().chain(sort_names.clone()))
            .map(|(value, name)| sql!("{value} AS {name}", value, name));
        let named = Sql::join(named, ", ");

        // A list with no limit is read whole or refused, so it needs no order to be cut short by.
        let tail = match list.limit {
            Some(limit) => {
                sql!(" ORDER BY {order} LIMIT {limit}", order = order(plan, list), limit)
            }
            None => sql!(" LIMIT {past}", past = MAX_LIST_ROWS + 1),
        };
        let past = MOST_ROWS + 1;
        let rows = if keys.len() == 1 {
            query.branch(0, &keys[0], &named, &tail)
        } else if plan.engine == Engine::Postgres {
            let (asked, matching) = query.asked_keys(keys, 0);
            let of_one = query.rows_where(&named, &query.table, matching, &tail);
            sql!(
                "SELECT * FROM {asked} LATERAL ({of_one}) seawall_rows LIMIT {past}",
                asked,
                of_one,
                past
            )
        } else if list.limit.is_some() {
            let branch = |(index, key)| {
                let branch = query.branch(index, key, &named, &tail);
                sql!("SELECT * FROM ({branch}) seawall_rows", branch)
            };
            Sql::join(keys.iter().enumerate().map(branch), " UNION ALL ")
        } else {
            let (asked, matching) = query.asked_keys(keys, 0);
            let from = sql!("{asked} {table}", asked, table = query.table);
            let columns = sql!("{named}, seawall_0", named);
            query.rows_where(&columns, &from, matching, &sql!(" LIMIT {past}", past))
        };

        let order = list.order.iter().zip(sort_names).map(|(sort, name)| term(plan, sort, &name));
        query.select = sql!(
            "SELECT /* seawall:{purpose} */ {values}, seawall_0 FROM ({rows}) seawall_lists ORDER BY seawall_0, {order}",
            purpose = purpose.label(),
            values = Sql::join(&value_names, ", "),
            rows,
            order = Sql::join(order, ", ")
        );
        Query { asked_at: Some(value_names.len()), cut_at: Some(past), ..query }
    }

    /// The rows of the key that is asked for at `index`.
    fn branch(&self, index: usize, key: &Key, named: &Sql, tail: &Sql) -> Sql {
        let lookup = |(column, literal): (&Column, Sql)| {
            column.lookup.replace(Column::ASKED, &sql!("({literal})", literal))
        };
        let matching = self.plan.key.iter().zip(literals(self.plan, key)).map(lookup).collect();
        let columns = sql!("{named}, {index} AS seawall_0", named, index);
        self.rows_where(&columns, &self.table, matching, tail)
    }

    fn rows_where(&self, columns: &Sql, from: &Sql, mut conditions: Vec<Sql>, tail: &Sql) -> Sql {
        conditions.extend(self.plan.condition.as_deref().map(enclosed));
        let filter = super::filter(conditions);
        sql!("SELECT {columns} FROM {from}{filter}{tail}", columns, from, filter, tail)
    }
}

/// The list's order, by the table's own columns.
pub(super) fn order(plan: &Plan, list: &ListPlan) -> Sql {
    let dialect = crate::db::dialect(plan.engine);
    let by_column = |sort: &SortColumn| term(plan, sort, &dialect.identifier(&sort.column.name));
    Sql::join(list.order.iter().map(by_column), ", ")
}

fn term(plan: &Plan, sort: &SortColumn, value: &Sql) -> Sql {
    let direction = if sort.descending { " DESC" } else { "" };
    match (sort.nulls_first, plan.engine) {
        (None, _) => sql!("{value}{direction}", value, direction),
        // MySQL has no `NULLS FIRST`.
        (Some(first), Engine::MySql) => {
            let test = if first { "IS NOT NULL" } else { "IS NULL" };
            sql!("{value} {test}, {value}{direction}", value, test, direction)
        }
        (Some(first), _) => {
            let place = if first { "FIRST" } else { "LAST" };
            sql!("{value}{direction} NULLS {place}", value, direction, place)
        }
    }
}
