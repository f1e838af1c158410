//! The queries that read a user's table.

mod lists;

use super::long_values::cut_short;
use super::{Cell, Column, Dialect, Hex, Plan, RowSize, Sql, ValueKind, dialect, sql};
use crate::config::{Engine, WarmChoice};
use crate::model::key::{Key, KeyKind};
use crate::model::row::Value;

/// About how long an integer key is in a list, with its comma.
const USUAL_LITERAL_BYTES: usize = 8;
const FEW_PARTITIONS: usize = 16;

/// Named in a comment on each query, for whoever reads the database's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Misses, refreshes and audits.
    Rows,
    /// The parts of a document, inside one transaction.
    Moment,
    Warm,
    /// Keys alone.
    Scan,
    /// Keys alone, as one list in the order of a `warm = { … }` setting.
    List,
    /// No rows: it tries the SQL and the rights.
    Check,
}

impl Purpose {
    fn label(self) -> &'static str {
        match self {
            Purpose::Rows | Purpose::Moment => "rows",
            Purpose::Warm => "warm",
            Purpose::Scan | Purpose::List => "scan",
            Purpose::Check => "check",
        }
    }

    pub fn reads_rows(self) -> bool {
        !matches!(self, Purpose::Scan | Purpose::List)
    }
}

/// Where a page ended, as literals. A row can end one even if no caller could ask for its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor(Vec<Sql>);

impl Cursor {
    pub(super) fn at_key(plan: &Plan, key: &Key) -> Cursor {
        Cursor(literals(plan, key).collect())
    }

    pub(super) fn at_cells<'a>(plan: &Plan, cells: impl Iterator<Item = Cell<'a>>) -> Cursor {
        let dialect = dialect(plan.engine);
        let literal =
            |(column, cell): (&Column, Cell<'_>)| match (cell, column.value.read(cell, false)) {
                (Cell::Real(real), _) if real.is_infinite() => {
                    sql!("{sign}9e999", sign = if real < 0.0 { "-" } else { "" })
                }
                (_, Ok(Value::Json(number))) => {
                    Sql::scalar(&number).unwrap_or_else(|| dialect.text(&number))
                }
                (Cell::Blob(bytes), _) => dialect.binary(Hex::of(bytes)),
                (Cell::Text(bytes), _) if column.value == ValueKind::Binary => {
                    dialect.binary(Hex::of(bytes))
                }
                (Cell::Text(bytes) | Cell::Typed(bytes), _) => match str::from_utf8(bytes) {
                    Ok(text) if !text.contains('\0') || plan.engine == Engine::MySql => {
                        dialect.text(text)
                    }
                    _ if plan.engine == Engine::Postgres => {
                        sql!(
                            "convert_from({bytes}, 'SQL_ASCII')",
                            bytes = dialect.binary(Hex::of(bytes))
                        )
                    }
                    _ => sql!("CAST({bytes} AS TEXT)", bytes = dialect.binary(Hex::of(bytes))),
                },
                _ => "NULL".into(),
            };
        Cursor(plan.key.iter().zip(cells).map(literal).collect())
    }
}

pub struct Query<'a> {
    pub(super) plan: &'a Plan,
    pub purpose: Purpose,
    pub(super) select: Sql,
    /// Where each key column stands in a result row.
    pub(super) key_at: Vec<usize>,
    /// Where the index of the asked key stands, if the database has to do the matching.
    pub(super) asked_at: Option<usize>,
    /// Where the row's length stands, if the database measures it.
    pub(super) length_at: Option<usize>,
    /// The longest value that is sure to be whole.
    pub(super) value_limit: usize,
    /// The table, and whatever measures its rows.
    table: Sql,
    /// The number of rows that makes a page full.
    pub(super) limit: Option<usize>,
    /// A result of lists that has this many rows was cut short.
    pub(super) cut_at: Option<usize>,
    /// Or the most lists.
    pub(super) most_rows: usize,
    pub(super) size: RowSize,
}

impl<'a> Query<'a> {
    pub fn by_keys(plan: &'a Plan, purpose: Purpose, keys: &[Key], size: RowSize) -> Query<'a> {
        if let Some(list) = &plan.list {
            return Query::lists(plan, list, purpose, keys, size);
        }
        let (mut query, mut columns) = Query::start(plan, purpose, keys.len(), size);
        if !plan.shape.key.is_exact() {
            query.asked_at = Some(columns.len());
            columns.push("seawall_0".into());
        }
        let listed = match plan.key.as_slice() {
            [column] if !matches!(column.key, Some(KeyKind::Text(_))) => Some(column),
            _ => None,
        };
        // PostgreSQL looks for every key of a list in each partition that any of them is in, and plans
        // a join for all the partitions. So a table with many gets a branch for every few keys.
        let partitions = plan.relation.partitions;
        let per_branch = match listed {
            Some(_) if partitions > FEW_PARTITIONS => FEW_PARTITIONS,
            None if partitions > FEW_PARTITIONS.max(keys.len()) => 1,
            _ => keys.len().max(1),
        };
        let branch = |(number, keys): (usize, &[Key])| {
            let (from, matching) = match listed {
                Some(column) => (query.table.clone(), vec![listed_keys(plan, column, keys)]),
                None => {
                    let (asked, matching) = query.asked_keys(keys, number * per_branch);
                    (sql!("{asked} {table}", asked, table = query.table), matching)
                }
            };
            query.select_from(&columns, &from, matching, &Sql::default())
        };
        let select = Sql::join(keys.chunks(per_branch).enumerate().map(branch), " UNION ALL ");
        Query { select, ..query }
    }

    /// Makes a table of keys. Its first column numbers them from `first`, and the rest hold their parts.
    /// Gives that table with the word that joins it, and the conditions of the join.
    fn asked_keys(&self, keys: &[Key], first: usize) -> (Sql, Vec<Sql>) {
        let plan = self.plan;
        let names: Vec<_> = (0..=plan.key.len()).map(|n| sql!("seawall_{n}", n)).collect();
        let row = |(index, key): (usize, &Key)| {
            [sql!("{index}", index)].into_iter().chain(literals(plan, key)).collect()
        };
        let rows: Vec<_> = (first..).zip(keys).map(row).collect();
        let asked = self.dialect().join_asked(&names, &rows);
        let lookups = plan.key.iter().zip(&names[1..]);
        let lookups = lookups.map(|(column, name)| column.lookup.replace(Column::ASKED, name));
        (asked, lookups.collect())
    }

    /// The next `limit` rows in key order.
    pub fn page(
        plan: &'a Plan,
        purpose: Purpose,
        after: Option<&Cursor>,
        limit: usize,
        size: RowSize,
    ) -> Query<'a> {
        let (mut query, columns) = Query::start(plan, purpose, limit, size);
        let order: Vec<_> = plan.key.iter().map(|column| &column.order).collect();
        let mut conditions: Vec<_> =
            order.iter().map(|key| sql!("{key} IS NOT NULL", key)).collect();
        if let Some(Cursor(literals)) = after {
            conditions.push(query.dialect().after(&order, literals));
        }
        query.limit = Some(limit);
        query.finish(
            &columns,
            conditions,
            &sql!(" ORDER BY {order} LIMIT {limit}", order = Sql::join(&order, ", "), limit),
        )
    }

    /// The keys that a `warm = { … }` setting picks.
    pub fn chosen(
        plan: &'a Plan,
        purpose: Purpose,
        choice: &WarmChoice,
        limit: usize,
        size: RowSize,
    ) -> Query<'a> {
        let (query, columns) = Query::start(plan, purpose, limit, size);
        let conditions = choice.condition.iter().map(|sql| enclosed(sql)).collect();
        // A check tries a list's own order too, since some types can't be sorted.
        let of_list = plan.list.as_ref().filter(|_| purpose == Purpose::Check);
        let of_list = of_list.map(|list| lists::order(plan, list));
        let order: Vec<_> =
            of_list.into_iter().chain(choice.order_by.as_deref().map(Sql::verbatim)).collect();
        let order = match order.is_empty() {
            true => Sql::default(),
            false => sql!(" ORDER BY {order}\n", order = Sql::join(order, ", ")),
        };
        query.finish(&columns, conditions, &sql!("{order} LIMIT {limit}", order, limit))
    }

    fn start(
        plan: &'a Plan,
        purpose: Purpose,
        most_rows: usize,
        size: RowSize,
    ) -> (Query<'a>, Vec<Sql>) {
        let stored = if purpose.reads_rows() { plan.stored.as_slice() } else { &[] };
        let measure = size.longest.filter(|_| purpose.reads_rows()).map(|_| plan.measure());
        let value_limit = size.longest.unwrap_or_else(|| plan.cut());
        let select = |column: &Column| {
            if !plan.is_guarded(column) {
                return column.select.clone();
            }
            let guarded = match &measure {
                Some(measure) => measure.withhold(column, value_limit),
                None => cut_short(plan.engine, column, value_limit),
            };
            // PostgreSQL would name it after its function, and ORDER BY might take it for the key.
            // A list's query names every value itself.
            let needs_name = plan.engine == Engine::Postgres && plan.list.is_none();
            let name = if needs_name { " AS seawall_value" } else { "" };
            sql!("{guarded}{name}", guarded, name)
        };
        let mut columns: Vec<_> = stored.iter().map(select).collect();
        let place = |key: &Column| {
            stored.iter().position(|column| column.position == key.position).unwrap_or_else(|| {
                columns.push(key.select.clone());
                columns.len() - 1
            })
        };
        // A list's rows are matched to their keys by the database.
        let is_of_lists = plan.list.is_some() && purpose.reads_rows();
        let key_at = if is_of_lists { Vec::new() } else { plan.key.iter().map(place).collect() };
        let mut table = dialect(plan.engine).table(&plan.relation.name);
        let mut length_at = None;
        if let Some(measure) = measure {
            length_at = Some(columns.len());
            columns.push(measure.length);
            table.push(measure.join);
        }
        let query = Query {
            plan,
            purpose,
            select: Sql::default(),
            key_at,
            asked_at: None,
            length_at,
            value_limit,
            table,
            limit: None,
            cut_at: None,
            most_rows,
            size,
        };
        (query, columns)
    }

    fn finish(self, columns: &[Sql], conditions: Vec<Sql>, tail: &Sql) -> Self {
        Query { select: self.select_from(columns, &self.table, conditions, tail), ..self }
    }

    fn select_from(
        &self,
        columns: &[Sql],
        from: &Sql,
        mut conditions: Vec<Sql>,
        tail: &Sql,
    ) -> Sql {
        conditions.extend(self.plan.condition.as_deref().map(enclosed));
        let filter = filter(conditions);
        let purpose = self.purpose.label();
        let columns = Sql::join(columns, ", ");
        sql!(
            "SELECT /* seawall:{purpose} */ {columns} FROM {from}{filter}{tail}",
            purpose,
            columns,
            from,
            filter,
            tail
        )
    }

    fn dialect(&self) -> &'static dyn Dialect {
        dialect(self.plan.engine)
    }
}

fn filter(conditions: Vec<Sql>) -> Sql {
    let keyword = if conditions.is_empty() { "" } else { " WHERE " };
    sql!("{keyword}{conditions}", keyword, conditions = Sql::join(conditions, " AND "))
}

fn listed_keys(plan: &Plan, column: &Column, keys: &[Key]) -> Sql {
    let mut list = Sql::with_capacity(keys.len() * USUAL_LITERAL_BYTES);
    list.push_joined(keys.iter().flat_map(|key| literals(plan, key)), ",");
    sql!("{column} IN ({list})", column = column.order, list)
}

fn literals<'a>(plan: &'a Plan, key: &'a Key) -> impl Iterator<Item = Sql> {
    let format = &plan.shape.key;
    format
        .0
        .iter()
        .zip(format.parts(key))
        .map(|(kind, part)| dialect(plan.engine).literal(*kind, &part))
}

/// The line break ends any `--` comment in the operator's SQL.
fn enclosed(condition: &str) -> Sql {
    sql!("({condition}\n)", condition = Sql::verbatim(condition))
}
