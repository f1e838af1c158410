//! What a row depends on in SQLite.
//!
//! Our connections define no functions, so a name always means the built-in. Generated columns
//! need no proof, because SQLite itself refuses to let one read the clock or another table.

use super::syntax::{self, Piece};
use super::{Dependence, ProofError, ViewReads, WHERE, expression};
use crate::config::Engine;
use crate::db::sqlite::Sqlite;
use crate::db::{Dialect, Name, Plan, Session, sql};

/// The virtual tables that keep their rows in the database's own file.
const STORED_MODULES: [&str; 5] = ["fts3", "fts4", "fts5", "rtree", "rtree_i32"];
const PURE_TABLE_FUNCTIONS: [&str; 4] = ["json_each", "json_tree", "jsonb_each", "jsonb_tree"];

pub async fn prove(session: &mut Session, plan: &Plan) -> Result<Dependence, ProofError> {
    if let Some(condition) = &plan.condition {
        expression::in_row(Engine::Sqlite, &plan.relation, condition)
            .map_err(|part| ProofError::at(WHERE, part))?;
    }
    if plan.relation.is_view {
        view_reads(session, &plan.relation.name.table).await?;
    }
    Ok(Dependence::Rows)
}

/// A view may read whatever only a commit can change. No view has to be watched, since all of
/// SQLite's definitions have one version.
pub async fn view_reads(session: &mut Session, name: &str) -> Result<ViewReads, ProofError> {
    let mut reads = ViewReads::default();
    let mut pending = vec![name.to_owned()];
    let mut seen = Vec::new();
    let mut local_names: Vec<String> = PURE_TABLE_FUNCTIONS.map(String::from).into();
    while let Some(name) = pending.pop() {
        if seen.contains(&name) {
            continue;
        }
        let lookup = sql!(
            "SELECT l.type, m.sql, m.name FROM pragma_table_list l JOIN sqlite_master m ON m.name = l.name
             WHERE l.schema = 'main' AND m.type IN ('table', 'view') AND l.name = {name} COLLATE NOCASE",
            name = Sqlite.text(&name),
        );
        let found = session.row(&lookup).await?;
        let stored = Name { schema: "main".into(), table: found.text(2).into() };
        if matches!(found.text(0), "table" | "shadow" | "virtual")
            && !reads.tables.contains(&stored)
        {
            reads.tables.push(stored);
        }
        match found.text(0) {
            "table" | "shadow" => {}
            "view" => {
                let mentions = expression::in_view(Engine::Sqlite, found.text(1))
                    .map_err(|part| ProofError::at(&format!("the view {name}"), part))?;
                pending.extend(mentions.relations.into_iter().map(|source| source.table));
                local_names.extend(mentions.local_relations);
            }
            "virtual" => pending.extend(virtual_table_source(&name, found.text(1))?),
            _ if local_names.iter().any(|local| local.eq_ignore_ascii_case(&name)) => {}
            _ => {
                return Err(ProofError::at("it", format!("`{name}`, which is not a stored table")));
            }
        }
        seen.push(name);
    }
    Ok(reads)
}

/// The table or view that a full-text table takes its content from, if it has one.
fn virtual_table_source(name: &str, sql: &str) -> Result<Option<String>, ProofError> {
    let pieces = syntax::sqlite_pieces(sql).unwrap_or_default();
    let module = pieces.iter().skip_while(|piece| !piece.is("using")).nth(1);
    let module = module.map_or("", |module| &module.text);
    if !STORED_MODULES.contains(&module) {
        let place = format!("the virtual table {name}");
        return Err(ProofError::at(&place, format!("its module `{module}`")));
    }
    // FTS5 takes any prefix of an option's name for the option.
    let is_content =
        |option: &&[Piece]| "content".starts_with(&option[0].text) && option[1].is("=");
    let content = pieces.windows(3).find(is_content).map(|option| &option[2]);
    let is_named = |source: &&Piece| !source.text.is_empty() && !source.is(",") && !source.is(")");
    Ok(content.filter(is_named).map(|source| source.text.clone()))
}
