//! What a row depends on in MySQL and MariaDB.

use super::expression::{self, Mentions};
use super::{Dependence, ProofError, ViewReads, WHERE};
use crate::config::Engine;
use crate::db::mysql::MySql;
use crate::db::{Column, Dialect, Name, Plan, Relation, Session, SourceName, ValueKind, sql};

pub async fn prove(session: &mut Session, plan: &Plan) -> Result<Dependence, ProofError> {
    let mut pending: Vec<_> =
        plan.key.iter().chain(&plan.stored).map(|column| column.name.clone()).collect();
    let mut used = Vec::new();
    if let Some(condition) = &plan.condition {
        let mentions = read(&plan.relation, WHERE, condition)?;
        rule_out_stored_functions(session, &mentions).await?;
        pending.extend(mentions.columns);
        used.extend(mentions.operators.into_iter().chain(mentions.functions));
    }

    used.extend(prove_computed(session, &plan.relation, pending).await?);

    // These follow `div_precision_increment` and `default_regex_flags`. REGEXP is listed as `~`.
    let reads_settings =
        used.iter().any(|name| name == "/" || name == "~" || name.starts_with("regexp_"));
    Ok(if reads_settings { Dependence::RowsAndSettings } else { Dependence::Rows })
}

pub async fn view_reads(session: &mut Session, view: &Name) -> Result<ViewReads, ProofError> {
    let mut reads = ViewReads::default();
    let mut columns = Vec::new();
    let mut pending = vec![view.clone()];
    while let Some(name) = pending.pop() {
        if reads.tables.contains(&name) || reads.views.contains(&name) {
            continue;
        }
        let Some(definition) = MySql.view_definition(session, &name).await? else {
            reads.tables.push(name);
            continue;
        };
        let place = format!("the view {name}");
        if definition.is_empty() {
            return Err(ProofError::at(&place, "its hidden definition: grant SHOW VIEW"));
        }
        let mentions = expression::in_view(Engine::MySql, &definition)
            .map_err(|part| ProofError::at(&place, part))?;
        for SourceName { schema, table } in mentions.relations {
            match schema {
                Some(schema) => pending.push(Name { schema, table }),
                None if mentions.local_relations.contains(&table) => {}
                None => return Err(ProofError::at(&place, format!("`{table}`"))),
            }
        }
        columns.extend(mentions.columns);
        reads.views.push(name);
    }

    // Which table a column belongs to is not known, so it counts for each that has one by its name.
    for name in &reads.tables {
        let table = MySql.describe(session, name).await?;
        let is_used =
            |column: &&Column| columns.iter().any(|it| it.eq_ignore_ascii_case(&column.name));
        let used: Vec<_> = table.columns.iter().filter(is_used).collect();
        // MySQL gives a TIME today's date wherever it meets a date.
        if let Some(time) = used.iter().find(|column| column.value == ValueKind::Time) {
            return Err(ProofError::at("the view", format!("the time {}", time.name)));
        }
        prove_computed(session, &table, used.iter().map(|it| it.name.clone()).collect()).await?;
    }
    Ok(reads)
}

/// Gives the operators and functions behind those of the `pending` columns that are virtual. MariaDB
/// lets one read the clock or the session. MySQL refuses to create such a column.
async fn prove_computed(
    session: &mut Session,
    table: &Relation,
    mut pending: Vec<String>,
) -> Result<Vec<String>, ProofError> {
    let mut used = Vec::new();
    let computed = sql!(
        "SELECT column_name, generation_expression FROM information_schema.columns
         WHERE {about} AND extra LIKE '%VIRTUAL%' AND VERSION() LIKE '%MariaDB%'",
        about = MySql.about(&table.name)
    );
    let mut computed = session.rows(&computed).await?;
    while let Some(name) = pending.pop() {
        let Some(place) = computed.iter().position(|column| column.text(0) == name) else {
            continue;
        };
        let column = computed.swap_remove(place);
        let mentions = read(table, &format!("the virtual column {name}"), column.text(1))?;
        pending.extend(mentions.columns);
        used.extend(mentions.operators.into_iter().chain(mentions.functions));
    }
    Ok(used)
}

fn read(table: &Relation, place: &str, sql: &str) -> Result<Mentions, ProofError> {
    expression::in_row(Engine::MySql, table, sql).map_err(|part| ProofError::at(place, part))
}

/// With a space before its parenthesis, a name such as `trim` means the stored function.
async fn rule_out_stored_functions(
    session: &mut Session,
    mentions: &Mentions,
) -> Result<(), ProofError> {
    if mentions.functions.is_empty() {
        return Ok(());
    }
    let stored = "SELECT LOWER(routine_name) FROM information_schema.routines
                  WHERE routine_schema = DATABASE() AND routine_type = 'FUNCTION'";
    let stored = session.rows(stored).await?;
    let is_stored = |name: &&String| stored.iter().any(|function| function.text(0) == *name);
    match mentions.functions.iter().find(is_stored) {
        Some(name) => {
            Err(ProofError::at(WHERE, format!("`{name}`, which names a stored function")))
        }
        None => Ok(()),
    }
}
