//! The three queries that read a user's table.

use super::{Cell, Column, Dialect, Plan, ValueKind, dialect};
use crate::config::{Engine, WarmChoice};
use crate::key::{Key, KeyKind};
use crate::row::Value;

/// Named in a comment on each query, for whoever reads the database's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Purpose {
    /// Misses, refreshes and audits.
    Rows,
    Warm,
    /// Keys alone.
    Scan,
    /// No rows: it tries the SQL and the rights.
    Check,
}

/// Where a page ended, as literals. A row can end one even if no caller could ask for its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor(Vec<String>);

impl Cursor {
    pub(super) fn at_key(plan: &Plan, key: &Key) -> Cursor {
        Cursor(literals(plan, key).collect())
    }

    pub(super) fn at_cells<'a>(plan: &Plan, cells: impl Iterator<Item = Cell<'a>>) -> Cursor {
        let sql = dialect(plan.engine);
        let literal =
            |(column, cell): (&Column, Cell<'_>)| match (cell, column.value.read(cell, false)) {
                (Cell::Real(real), _) if real.is_infinite() => {
                    format!("{}9e999", if real < 0.0 { "-" } else { "" })
                }
                (_, Ok(Value::Json(number))) => number.into(),
                (Cell::Blob(bytes), _) => sql.binary(&hex::encode(bytes)),
                (Cell::Text(bytes), _) if column.value == ValueKind::Binary => {
                    sql.binary(&hex::encode(bytes))
                }
                (Cell::Text(bytes) | Cell::Typed(bytes), _) => match str::from_utf8(bytes) {
                    Ok(text) if !text.contains('\0') || plan.engine == Engine::MySql => {
                        sql.text(text)
                    }
                    _ => format!("CAST({} AS TEXT)", sql.binary(&hex::encode(bytes))),
                },
                _ => "NULL".into(),
            };
        Cursor(plan.key.iter().zip(cells).map(literal).collect())
    }
}

pub struct Query<'a> {
    pub(super) plan: &'a Plan,
    pub purpose: Purpose,
    pub(super) select: String,
    /// Where each key column stands in a result row.
    pub(super) key_at: Vec<usize>,
    /// Where the index of the asked key stands, if the database has to do the matching.
    pub(super) asked_at: Option<usize>,
    pub(super) limit: Option<usize>,
}

impl<'a> Query<'a> {
    pub fn by_keys(plan: &'a Plan, purpose: Purpose, keys: &[Key]) -> Query<'a> {
        let (mut query, mut columns) = Query::start(plan, purpose);
        let (sql, table) = (query.dialect(), query.table());
        let (from, matching) = match plan.key.as_slice() {
            [column] if !matches!(column.key, Some(KeyKind::Text(_))) => {
                let list: Vec<_> = keys.iter().flat_map(|key| literals(plan, key)).collect();
                (table, format!("{} IN ({})", column.order, list.join(",")))
            }
            key_columns => {
                let names: Vec<_> =
                    (0..=key_columns.len()).map(|n| format!("seawall_{n}")).collect();
                let row = |(index, key): (usize, &Key)| {
                    [index.to_string()].into_iter().chain(literals(plan, key)).collect()
                };
                let rows: Vec<_> = keys.iter().enumerate().map(row).collect();
                let lookups = key_columns.iter().zip(&names[1..]);
                let lookups =
                    lookups.map(|(column, name)| column.lookup.replace(Column::ASKED, name));
                if !plan.shape.key.is_exact() {
                    query.asked_at = Some(columns.len());
                    columns.push("seawall_0");
                }
                let from = format!("{} {table}", sql.join_asked(&names, &rows));
                (from, lookups.collect::<Vec<_>>().join(" AND "))
            }
        };
        query.finish(&columns, &from, vec![matching], "")
    }

    /// The next `limit` rows in key order.
    pub fn page(
        plan: &'a Plan,
        purpose: Purpose,
        after: Option<&Cursor>,
        limit: usize,
    ) -> Query<'a> {
        let (mut query, columns) = Query::start(plan, purpose);
        let order: Vec<_> = plan.key.iter().map(|column| column.order.as_str()).collect();
        let mut conditions: Vec<_> = order.iter().map(|key| format!("{key} IS NOT NULL")).collect();
        if let Some(Cursor(literals)) = after {
            conditions.push(query.dialect().after(&order, literals));
        }
        query.limit = Some(limit);
        let table = query.table();
        query.finish(
            &columns,
            &table,
            conditions,
            &format!(" ORDER BY {} LIMIT {limit}", order.join(", ")),
        )
    }

    /// The keys that a `warm = { … }` setting picks.
    pub fn chosen(plan: &'a Plan, purpose: Purpose, choice: &WarmChoice, limit: u64) -> Query<'a> {
        let (query, columns) = Query::start(plan, purpose);
        let conditions = choice.condition.iter().map(|sql| enclosed(sql)).collect();
        let order =
            choice.order_by.as_ref().map(|sql| format!(" ORDER BY {sql}\n")).unwrap_or_default();
        let table = query.table();
        query.finish(&columns, &table, conditions, &format!("{order} LIMIT {limit}"))
    }

    fn start(plan: &'a Plan, purpose: Purpose) -> (Query<'a>, Vec<&'a str>) {
        let stored = if purpose == Purpose::Scan { &[] } else { plan.stored.as_slice() };
        let mut columns: Vec<_> = stored.iter().map(|column| column.select.as_str()).collect();
        let place = |key: &'a Column| {
            stored.iter().position(|column| column.position == key.position).unwrap_or_else(|| {
                columns.push(&key.select);
                columns.len() - 1
            })
        };
        let key_at = plan.key.iter().map(place).collect();
        (
            Query { plan, purpose, select: String::new(), key_at, asked_at: None, limit: None },
            columns,
        )
    }

    fn finish(
        mut self,
        columns: &[&str],
        from: &str,
        mut conditions: Vec<String>,
        tail: &str,
    ) -> Self {
        conditions.extend(self.plan.condition.as_deref().map(enclosed));
        let filter = if conditions.is_empty() { "" } else { " WHERE " };
        let (purpose, columns, conditions) =
            (self.purpose, columns.join(", "), conditions.join(" AND "));
        self.select = format!(
            "SELECT /* seawall:{purpose} */ {columns} FROM {from}{filter}{conditions}{tail}"
        );
        self
    }

    fn dialect(&self) -> &'static dyn Dialect {
        dialect(self.plan.engine)
    }

    fn table(&self) -> String {
        self.dialect().table(&self.plan.relation.name)
    }
}

fn literals<'a>(plan: &'a Plan, key: &'a Key) -> impl Iterator<Item = String> {
    let format = &plan.shape.key;
    format
        .0
        .iter()
        .zip(format.parts(key))
        .map(|(kind, part)| dialect(plan.engine).literal(*kind, &part))
}

/// The line break ends any `--` comment in the operator's SQL.
fn enclosed(condition: &str) -> String {
    format!("({condition}\n)")
}
