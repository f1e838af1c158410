//! Whether settings fit a database. `serve`, `check` and a reload all judge by this.

use super::{Link, Unfit};
use crate::config::{DatabaseSettings, Settings, TableSettings, Warm, WarmChoice};
use crate::db::{DbError, Fault, Plan, Purpose, Query, RowSize};

/// Why the tables could not be described.
pub enum Startup {
    Unreachable(DbError),
    Refused(Vec<String>),
}

/// Connects, describes every table and tries its query.
pub async fn examine(settings: &Settings) -> Result<(Link, Vec<(String, Plan)>), Startup> {
    let mut link =
        Link::open(&settings.database).await.map_err(|error| match error.fault.is_outage() {
            true => Startup::Unreachable(error),
            false => Startup::Refused(vec![format!(
                "can't connect to {}: {error}",
                settings.database.url
            )]),
        })?;
    let (mut plans, mut problems) = (Vec::new(), Vec::new());
    for (name, table) in &settings.tables {
        match try_out(&mut link, &settings.database, table).await {
            Ok(plan) => plans.push((name.clone(), plan)),
            Err(Unfit::Database(error)) if error.fault.is_outage() => {
                return Err(Startup::Unreachable(error));
            }
            Err(unfit) => {
                problems.extend(unfit.problems().map(|problem| format!("tables.{name}: {problem}")))
            }
        }
    }
    if problems.is_empty() { Ok((link, plans)) } else { Err(Startup::Refused(problems)) }
}

async fn try_out(
    link: &mut Link,
    database: &DatabaseSettings,
    table: &TableSettings,
) -> Result<Plan, Unfit> {
    let (plan, any_rows) = (link.plan(table).await?, WarmChoice::default());
    let choice = if let Warm::Chosen(choice) = &table.warm { choice } else { &any_rows };
    match Query::chosen(&plan, Purpose::Check, choice, 0, RowSize::default())
        .try_out(&mut link.session)
        .await
    {
        // Its remote may be hanging. If a new connection works, the database itself is well.
        Err(error) if error.fault == Fault::NoAnswer && plan.relation.is_view => {
            *link = Link::open(database).await?;
            Ok(plan)
        }
        // A table that is merely locked, or whose remote is down, is no reason to refuse.
        Err(error) if !matches!(error.fault, Fault::Slow | Fault::Table) => Err(error.into()),
        _ => Ok(plan),
    }
}
