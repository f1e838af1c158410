//! Follows a view through the tables that its `depends_on` names.

use std::collections::BTreeMap;

use super::{FeedConnection, Unfit};
use crate::db::proof::{self, Dependence};
use crate::db::{self, DbError, Fault, Plan, Source};

impl FeedConnection {
    /// Refuses settings that leave out a table which the view reads.
    pub(super) async fn follow_view(
        &mut self,
        plan: Plan,
        depends_on: &BTreeMap<String, Option<Vec<String>>>,
    ) -> Result<Plan, Unfit> {
        let FeedConnection { session, feed } = self;
        let view = plan.relation.name.clone();
        if session.dialect().view_definition(session, &view).await?.is_none() {
            return Err(Unfit::Settings(vec![format!("depends_on: {view} is not a view")]));
        }
        let mut sources = Vec::new();
        let mut problems = Vec::new();
        let mut named = Vec::new();
        for (table, columns) in depends_on {
            let name = db::locate(session, table).await?;
            let following = feed.inspect(session, &name).await?;
            let relation = session.dialect().describe(session, &name).await?;
            let setting = format!("depends_on.{table}");
            if session.dialect().view_definition(session, &name).await?.is_some() {
                problems.push(format!("{setting}: it is a view; name the tables that it reads"));
            }
            match Source::table(&plan, &relation, following, &setting, columns.as_ref()) {
                Ok(source) => sources.push(source),
                Err(found) => problems.extend(found),
            }
            named.push(name);
        }

        let reads = proof::view_reads(session, &view).await?;
        for table in reads.iter().flat_map(|reads| &reads.tables).filter(|it| !named.contains(it)) {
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
