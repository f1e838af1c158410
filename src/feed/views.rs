//! Follows a view through the tables that its `depends_on` names.

use std::collections::BTreeMap;

use super::{FeedConnection, Unfit};
use crate::db::proof::{self, Dependence};
use crate::db::{self, DbError, Fault, Name, Plan, Relation, Session, Source, Sql, sql};

impl FeedConnection {
    /// Refuses settings that leave out a table which the view reads.
    pub(super) async fn follow_view(
        &mut self,
        plan: Plan,
        depends_on: &BTreeMap<String, Option<Vec<String>>>,
    ) -> Result<Plan, Unfit> {
        let FeedConnection { session, feed } = self;
        let view = plan.relation.name.clone();
        let Some(definition) = session.dialect().view_definition(session, &view).await? else {
            return Err(Unfit::Settings(vec![format!("depends_on: {view} is not a view")]));
        };
        let mut sources = Vec::new();
        let mut problems = Vec::new();
        let mut tables = Vec::new();
        for (table, columns) in depends_on {
            let name = db::locate(session, table).await.map_err(|error| match error.fault {
                Fault::Schema => Unfit::Settings(vec![format!("depends_on: {error}")]),
                _ => error.into(),
            })?;
            let following = feed.inspect(session, &name).await?;
            let relation = session.dialect().describe(session, &name).await?;
            let setting = format!("depends_on.{table}");
            if session.dialect().view_definition(session, &name).await?.is_some() {
                problems.push(format!("{setting}: it is a view; name the tables that it reads"));
            }
            match Source::table(&plan, &relation, following, &setting, columns.as_ref()) {
                Ok(mut source) => {
                    // A list would hold the same ingredients again in each of its rows.
                    if source.lacks_old_keys()
                        && plan.list.is_none()
                        && may_read(session, &source).await?
                    {
                        source.identify_rows(
                            &relation,
                            &session.dialect().indexes(session, &name).await?,
                        );
                    }
                    sources.push(source)
                }
                Err(found) => problems.extend(found),
            }
            tables.push(relation);
        }

        if problems.is_empty() {
            problems.extend(wrong_columns(&plan, &definition, &tables, &sources));
        }
        let reads = proof::view_reads(session, &view).await?;
        let is_left_out = |name: &&Name| tables.iter().all(|table| table.name != **name);
        for table in reads.iter().flat_map(|reads| &reads.tables).filter(is_left_out) {
            problems.push(format!(
                "depends_on: the view also reads {table}; add it, with its columns that hold the view's key or with \"*\""
            ));
        }
        if !problems.is_empty() {
            return Err(Unfit::Settings(problems));
        }
        for name in reads.iter().flat_map(|reads| &reads.views) {
            sources.push(Source::view(name.clone(), feed.inspect(session, name).await?));
        }
        // A version vouches only for a definition that was read after it.
        if proof::view_reads(session, &view).await? != reads {
            return Err(DbError::new(Fault::Slow, "the view is being redefined").into());
        }
        let plan = plan.followed_through(sources);
        Ok(match reads {
            Ok(_) => plan,
            Err(why) => plan.depending_on(Dependence::Unproved(why)),
        })
    }
}

/// Where the definition shows which of a table's columns hold the view's key, no others may be named.
fn wrong_columns(
    plan: &Plan,
    definition: &str,
    tables: &[Relation],
    sources: &[Source],
) -> Vec<String> {
    let shown =
        proof::view_keys::key_of(plan.engine, &plan.relation, definition, tables, Some(&plan.key));
    let wrong = |(source, held_in): (&Source, Option<Vec<Vec<String>>>)| {
        let mut parts = source.columns.iter().zip(held_in.filter(|_| source.holds_key)?);
        let (named, right) = parts.find(|(named, right)| !right.contains(&named.name))?;
        Some(format!(
            "depends_on: the view's definition shows that {} holds its key in {}, and not in {}",
            source.name, right[0], named.name
        ))
    };
    sources
        .iter()
        .zip(shown.into_iter().flat_map(|shown| shown.held_in))
        .filter_map(wrong)
        .collect()
}

/// A role may be granted a view so as to keep it from the columns beneath.
async fn may_read(session: &mut Session, source: &Source) -> Result<bool, DbError> {
    let columns = Sql::join(source.columns.iter().map(|column| &column.order), ", ");
    let table = session.dialect().table(&source.name);
    let sql = sql!("SELECT /* seawall:check */ {columns} FROM {table} LIMIT 0", columns, table);
    match session.rows(sql).await {
        Err(error) if error.fault == Fault::Denied => Ok(false),
        tried => tried.map(|_| true),
    }
}
