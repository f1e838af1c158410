//! Whether settings fit a database. `serve`, `check` and a reload all judge by this.

use super::{Form, FormError};
use crate::config::select::{Selected, Selection};
use crate::config::{Settings, TableSettings, Warm, WarmChoice};
use crate::db::{DbError, Fault, Plan, Purpose, Query, RowSize, Shape};
use crate::feed::{FeedConnection, Unfit};

pub struct Examined {
    pub connection: FeedConnection,
    /// By the tables' names.
    pub plans: Vec<(String, Plan)>,
}

/// Why the tables could not be described.
pub enum Startup {
    Unreachable(DbError),
    Refused(Vec<String>),
}

/// Connects, describes every table and tries its query.
pub async fn examine(settings: &Settings) -> Result<Examined, Startup> {
    let database = &settings.database;
    let mut connection = match FeedConnection::open(settings).await {
        Ok(connection) => connection,
        Err(error) if error.fault.is_outage() => return Err(Startup::Unreachable(error)),
        Err(error) => {
            return Err(Startup::Refused(vec![format!(
                "can't connect to {}: {error}",
                database.url
            )]));
        }
    };
    let mut plans = Vec::new();
    let mut problems = Vec::new();
    for (name, table) in &settings.tables {
        match try_out(&mut connection, settings, table).await {
            Ok(plan) => plans.push((name.clone(), plan)),
            Err(Unfit::Database(error)) if error.fault.is_outage() => {
                return Err(Startup::Unreachable(error));
            }
            Err(unfit) => {
                let section = table.section();
                problems
                    .extend(unfit.problems().map(|problem| format!("{section}.{name}: {problem}")))
            }
        }
    }
    problems.extend(unfit_links_and_documents(settings, &plans));
    if problems.is_empty() {
        Ok(Examined { connection, plans })
    } else {
        Err(Startup::Refused(problems))
    }
}

/// Finds the described tables by name, for making a [`Form`].
pub fn lookup_in<'a>(
    settings: &'a Settings,
    plans: &'a [(String, Plan)],
) -> impl Fn(&str) -> Option<(&'a Shape, &'a TableSettings)> {
    |wanted| {
        let (name, plan) = plans.iter().find(|(name, _)| name == wanted)?;
        Some((&plan.shape, &*settings.tables[name]))
    }
}

/// It passes over those that lead to a table with problems of its own.
fn unfit_links_and_documents(settings: &Settings, plans: &[(String, Plan)]) -> Vec<String> {
    let lookup = lookup_in(settings, plans);
    let mut problems = Vec::new();
    let mut try_form = |place: String, from: &str, selection: &Selection| {
        if let Err(FormError::Select(problem)) = Form::new(from, selection, &lookup) {
            problems.push(format!("{place}: {problem}"));
        }
    };
    for (name, table) in &settings.tables {
        for link in &table.links {
            let inner = Some(Selection::all());
            let only_link =
                Selection(vec![Selected::Named { alias: None, name: link.name.clone(), inner }]);
            try_form(format!("{}.{name}.links", table.section()), name, &only_link);
        }
    }
    for (name, document) in &settings.documents {
        try_form(format!("documents.{name}.select"), &document.from, &document.select);
    }
    problems
}

async fn try_out(
    connection: &mut FeedConnection,
    settings: &Settings,
    table: &TableSettings,
) -> Result<Plan, Unfit> {
    let plan = connection.plan(table).await?;
    let any_rows = WarmChoice::default();
    let choice = if let Warm::Chosen(choice) = &table.warm { choice } else { &any_rows };
    let query = Query::chosen(&plan, Purpose::Check, choice, 0, RowSize::default());
    match query.try_out(&mut connection.session).await {
        // Its remote may be hanging. If a new connection works, the database itself is well.
        Err(error) if error.fault == Fault::NoAnswer && plan.relation.is_view => {
            *connection = FeedConnection::open(settings).await?;
            Ok(plan)
        }
        // A table that is merely locked, or whose remote is down, is no reason to refuse.
        Err(error) if !matches!(error.fault, Fault::Slow | Fault::Table) => Err(error.into()),
        _ => Ok(plan),
    }
}
