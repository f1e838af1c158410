//! Whether every row that a table serves is in a partial index.
//!
//! That is proved when each conjunct of the index's condition is also one of the `where`'s, once
//! both are spelled in one way.

use std::ops::ControlFlow;

use sqlparser::ast::{BinaryOperator, Expr, Ident, ObjectName, visit_expressions_mut};

use super::syntax;
use crate::config::{Engine, TableSettings};
use crate::db::{DbError, Index, Relation, Session, Sql, find_name, sql};

/// Those of the partial indexes' conditions that hold for every row that a key can find. `others`
/// are looked at besides the relation's unique indexes.
pub async fn implied_conditions(
    session: &mut Session,
    relation: &Relation,
    others: &[Index],
    settings: &TableSettings,
) -> Result<Vec<String>, DbError> {
    let of_unique = relation.unique.iter().map(|index| &index.condition);
    let conditions: Vec<_> =
        of_unique.chain(others.iter().map(|index| &index.condition)).flatten().collect();
    if conditions.is_empty() {
        return Ok(Vec::new());
    }
    let mut known = Vec::new();
    if let Some(condition) = &settings.condition {
        known.extend(conjuncts(session, relation, condition).await?);
    }
    // No key finds a row whose key column is null.
    let key = settings.list.as_ref().map(|list| &list.by).or(settings.key.as_ref());
    for name in key.into_iter().flatten() {
        let names = relation.columns.iter().map(|column| &column.name);
        let Some(place) = find_name(names, name) else { continue };
        let column = session.dialect().identifier(&relation.columns[place].name);
        known.extend(conjuncts(session, relation, &format!("{column} IS NOT NULL")).await?);
    }

    let mut implied = Vec::new();
    for condition in conditions {
        let needed = conjuncts(session, relation, condition).await?;
        if needed.iter().all(|conjunct| known.contains(conjunct)) {
            implied.push(condition.clone());
        }
    }
    Ok(implied)
}

/// SQL that can't be taken apart is one conjunct, which only the very same text will match.
async fn conjuncts(
    session: &mut Session,
    relation: &Relation,
    sql: &str,
) -> Result<Vec<String>, DbError> {
    let engine = session.engine();
    let Ok(mut parsed) = syntax::expression(engine, sql) else {
        return Ok(vec![sql.trim().into()]);
    };
    if engine == Engine::Postgres {
        let planned = as_planned(session, relation, sql).await?;
        parsed = planned.and_then(|sql| syntax::expression(engine, &sql).ok()).unwrap_or(parsed);
    } else {
        respell(&mut parsed, relation);
    }
    Ok(split(&parsed))
}

fn split(expr: &Expr) -> Vec<String> {
    match expr {
        Expr::Nested(inner) => split(inner),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            [split(left), split(right)].concat()
        }
        other => vec![other.to_string()],
    }
}

/// The expression as PostgreSQL's planner prints it, with casts made plain and constants folded.
async fn as_planned(
    session: &mut Session,
    relation: &Relation,
    sql: &str,
) -> Result<Option<String>, DbError> {
    let table = session.dialect().table(&relation.name);
    // The expression is the operator's `where`, or an index's condition from the catalog.
    let expression = Sql::verbatim(sql);
    let explain = sql!(
        "EXPLAIN (VERBOSE, FORMAT JSON) SELECT ({expression}\n) FROM ONLY {table} WHERE false",
        expression,
        table
    );
    let plan = match session.row(&explain).await {
        Ok(plan) => plan,
        Err(error) if error.fault.is_outage() => return Err(error),
        // An index's condition may name a column that this role can't read.
        Err(_) => return Ok(None),
    };
    let plan: serde_json::Value = serde_json::from_str(plan.text(0)).unwrap_or_default();
    Ok(plan[0]["Plan"]["Output"][0].as_str().map(String::from))
}

/// SQLite ignores the case and the quoting of names.
fn respell(expr: &mut Expr, relation: &Relation) {
    let column = |ident: &Ident| {
        let mut columns = relation.columns.iter();
        let found = columns.find(|column| column.name.eq_ignore_ascii_case(&ident.value))?;
        Some(Expr::Identifier(Ident::with_quote('`', &found.name)))
    };
    let _ = visit_expressions_mut(expr, |expr| {
        let respelled = match expr {
            Expr::Identifier(ident) => column(ident),
            Expr::CompoundIdentifier(parts) => parts.last().and_then(column),
            Expr::Function(function) => {
                let name = function.name.to_string().to_ascii_lowercase();
                function.name = ObjectName::from(vec![Ident::new(name)]);
                None
            }
            _ => None,
        };
        if let Some(respelled) = respelled {
            *expr = respelled;
        }
        ControlFlow::<()>::Continue(())
    });
}
