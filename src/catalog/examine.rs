//! Whether settings fit a database. `serve`, `check` and a reload all judge by this.

use std::collections::HashMap;

use super::{Form, FormError};
use crate::config::select::{Selected, Selection};
use crate::config::{Problems, Settings, TableSettings, Warm, WarmChoice};
use crate::db::{DbError, Fault, Plan, Purpose, Query, RowSize, Shape, settings_digest};
use crate::feed::{FeedConnection, Unfit};

pub struct Examined {
    pub connection: FeedConnection,
    /// By the tables' names.
    pub plans: Vec<(String, Plan)>,
    /// All that is wrong. A table that has a plan in spite of a problem can be served for now.
    pub problems: Vec<Misfit>,
}

/// A way in which the settings of one table, list or document don't fit the database.
pub struct Misfit {
    pub name: String,
    pub text: String,
}

impl Misfit {
    pub fn texts(all: &[Misfit]) -> Problems {
        Problems(all.iter().map(|misfit| misfit.text.clone()).collect())
    }
}

/// Why the tables could not be described.
pub enum Startup {
    Unreachable(DbError),
    Refused(String),
}

/// The columns that have been served until now, by a name and the digest of its settings.
pub type ServedBefore = HashMap<(String, u64), Vec<String>>;

/// Connects, describes every table and tries its query.
pub async fn examine(settings: &Settings, before: &ServedBefore) -> Result<Examined, Startup> {
    let database = &settings.database;
    let mut connection = match FeedConnection::open(settings).await {
        Ok(connection) => connection,
        Err(error) if error.fault.is_outage() => return Err(Startup::Unreachable(error)),
        Err(error) => {
            return Err(Startup::Refused(format!("can't connect to {}: {error}", database.url)));
        }
    };
    let mut plans = Vec::new();
    let mut problems = Vec::new();
    for (name, table) in &settings.tables {
        let served_before = before.get(&(name.clone(), settings_digest(table))).map(Vec::as_slice);
        let found = match try_out(&mut connection, settings, table, served_before).await {
            Ok(plan) => plans.push_mut((name.clone(), plan)).1.flaws.clone(),
            Err(Unfit::Database(error)) if error.fault.is_outage() => {
                return Err(Startup::Unreachable(error));
            }
            Err(unfit) => unfit.problems().collect(),
        };
        let place = table.place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
        problems.extend(found.iter().map(|problem| Misfit {
            name: name.clone(),
            text: format!("{place}{}.{name}: {problem}", table.section()),
        }));
    }
    problems.extend(unfit_links_and_documents(settings, &plans));
    Ok(Examined { connection, plans, problems })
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
fn unfit_links_and_documents(settings: &Settings, plans: &[(String, Plan)]) -> Vec<Misfit> {
    let lookup = lookup_in(settings, plans);
    let mut problems = Vec::new();
    let mut try_form = |name: &str, place: String, from: &str, selection: &Selection| {
        if let Err(FormError::Select(problem)) = Form::new(from, selection, &lookup) {
            problems.push(Misfit { name: name.into(), text: format!("{place}: {problem}") });
        }
    };
    for (name, table) in &settings.tables {
        for link in &table.links {
            let inner = Some(Selection::all());
            let only_link =
                Selection(vec![Selected::Named { alias: None, name: link.name.clone(), inner }]);
            try_form(name, format!("{}.{name}.links", table.section()), name, &only_link);
        }
    }
    for (name, document) in &settings.documents {
        try_form(name, format!("documents.{name}.select"), &document.from, &document.select);
    }
    problems
}

async fn try_out(
    connection: &mut FeedConnection,
    settings: &Settings,
    table: &TableSettings,
    served_before: Option<&[String]>,
) -> Result<Plan, Unfit> {
    let plan = connection.plan(table, served_before).await?;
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
