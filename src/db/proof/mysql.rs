//! What a row depends on in MySQL and MariaDB.

use super::expression::{self, Mentions};
use super::{Dependence, ProofError, WHERE};
use crate::config::Engine;
use crate::db::mysql::MySql;
use crate::db::{Plan, Session, sql};

pub async fn prove(session: &mut Session, plan: &Plan) -> Result<Dependence, ProofError> {
    let mut pending: Vec<_> =
        plan.key.iter().chain(&plan.stored).map(|column| column.name.clone()).collect();
    let mut used = Vec::new();
    if let Some(condition) = &plan.condition {
        let mentions = read(plan, WHERE, condition)?;
        rule_out_stored_functions(session, &mentions).await?;
        pending.extend(mentions.columns);
        used.extend(mentions.operators.into_iter().chain(mentions.functions));
    }

    // MariaDB lets a virtual column read the clock or the session. MySQL refuses to create one.
    let computed = sql!(
        "SELECT column_name, generation_expression FROM information_schema.columns
         WHERE {about} AND extra LIKE '%VIRTUAL%' AND VERSION() LIKE '%MariaDB%'",
        about = MySql.about(&plan.relation.name)
    );
    let mut computed = session.rows(&computed).await?;
    while let Some(name) = pending.pop() {
        let Some(place) = computed.iter().position(|column| column.text(0) == name) else {
            continue;
        };
        let column = computed.swap_remove(place);
        let mentions = read(plan, &format!("the virtual column {name}"), column.text(1))?;
        pending.extend(mentions.columns);
        used.extend(mentions.operators.into_iter().chain(mentions.functions));
    }

    // These follow `div_precision_increment` and `default_regex_flags`. REGEXP is listed as `~`.
    let reads_settings =
        used.iter().any(|name| name == "/" || name == "~" || name.starts_with("regexp_"));
    Ok(if reads_settings { Dependence::RowsAndSettings } else { Dependence::Rows })
}

fn read(plan: &Plan, place: &str, sql: &str) -> Result<Mentions, ProofError> {
    expression::in_row(Engine::MySql, &plan.relation, sql)
        .map_err(|part| ProofError::at(place, part))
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
