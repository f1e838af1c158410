//! The three queries that read a user's table.

use super::{Cell, Column, Dialect, Plan, RowSize, ValueKind, dialect};
use crate::config::{Engine, WarmChoice};
use crate::model::key::{Key, KeyKind};
use crate::model::row::Value;

/// Named in a comment on each query, for whoever reads the database's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Purpose {
    /// Misses, refreshes and audits.
    Rows,
    Warm,
    /// Keys alone.
    Scan,
    /// Keys alone, as one list in the order of a `warm = { … }` setting.
    #[strum(to_string = "scan")]
    List,
    /// No rows: it tries the SQL and the rights.
    Check,
}

impl Purpose {
    pub fn reads_rows(self) -> bool {
        !matches!(self, Purpose::Scan | Purpose::List)
    }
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
                    _ if plan.engine == Engine::Postgres => {
                        format!("convert_from({}, 'SQL_ASCII')", sql.binary(&hex::encode(bytes)))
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
    /// The number of rows that makes a page full.
    pub(super) limit: Option<usize>,
    pub(super) most_rows: usize,
    pub(super) size: RowSize,
}

impl<'a> Query<'a> {
    pub fn by_keys(plan: &'a Plan, purpose: Purpose, keys: &[Key], size: RowSize) -> Query<'a> {
        let (mut query, mut columns) = Query::start(plan, purpose, keys.len(), size);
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
                    columns.push("seawall_0".into());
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
        size: RowSize,
    ) -> Query<'a> {
        let (mut query, columns) = Query::start(plan, purpose, limit, size);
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
    pub fn chosen(
        plan: &'a Plan,
        purpose: Purpose,
        choice: &WarmChoice,
        limit: usize,
        size: RowSize,
    ) -> Query<'a> {
        let (query, columns) = Query::start(plan, purpose, limit, size);
        let conditions = choice.condition.iter().map(|sql| enclosed(sql)).collect();
        let order =
            choice.order_by.as_ref().map(|sql| format!(" ORDER BY {sql}\n")).unwrap_or_default();
        let table = query.table();
        query.finish(&columns, &table, conditions, &format!("{order} LIMIT {limit}"))
    }

    fn start(
        plan: &'a Plan,
        purpose: Purpose,
        most_rows: usize,
        size: RowSize,
    ) -> (Query<'a>, Vec<String>) {
        let stored = if purpose.reads_rows() { plan.stored.as_slice() } else { &[] };
        let is_key = |column: &Column| plan.key.iter().any(|key| key.position == column.position);
        let select = |column: &Column| match is_key(column) {
            true => column.select.clone(),
            false => cut_short(plan.engine, column, size.value_limit),
        };
        let mut columns: Vec<_> = stored.iter().map(select).collect();
        let place = |key: &Column| {
            stored.iter().position(|column| column.position == key.position).unwrap_or_else(|| {
                columns.push(key.select.clone());
                columns.len() - 1
            })
        };
        let key_at = plan.key.iter().map(place).collect();
        let select = String::new();
        (
            Query { plan, purpose, select, key_at, asked_at: None, limit: None, most_rows, size },
            columns,
        )
    }

    fn finish(
        mut self,
        columns: &[String],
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

/// Reads a column so that a value past `limit` bytes comes only a little past it. The driver holds
/// a whole row before it shows any, and one value can be a gigabyte.
fn cut_short(engine: Engine, column: &Column, limit: usize) -> String {
    let value = &column.select;
    let past = limit + 1;
    // Binary takes two digits a byte.
    let half_past = limit / 2 + 1;
    let is = |prefixes: &[&str]| prefixes.iter().any(|prefix| column.type_name.starts_with(prefix));
    match (engine, column.value, column.key) {
        (Engine::Postgres, ValueKind::Json, _) => format!("left({value}::text, {past})"),
        (Engine::Postgres, _, Some(KeyKind::Binary)) => format!("substr({value}, 1, {half_past})"),
        // Only the length of a short value is looked at, which costs less than counting its characters.
        (Engine::Postgres, _, _)
            if ["text", "character varying", "citext"].contains(&column.type_name.as_str()) =>
        {
            format!(
                "CASE WHEN octet_length({value}) > {limit} THEN left({value}, {past}) ELSE {value} END"
            )
        }
        (Engine::MySql, ValueKind::Binary, _) if !is(&["binary", "varbinary"]) => {
            format!("LEFT({value}, {half_past})")
        }
        (Engine::MySql, _, _) if is(&["mediumtext", "longtext", "json"]) => {
            format!("LEFT({value}, {past})")
        }
        _ => value.clone(),
    }
}

/// The line break ends any `--` comment in the operator's SQL.
fn enclosed(condition: &str) -> String {
    format!("({condition}\n)")
}
