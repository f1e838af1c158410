//! `seawall feed install` and `uninstall`: the only code that changes a user's database.

use anyhow::{Context, anyhow};

use super::backend::Wanted;
use super::connection::{FeedConnection, LEAST_TIMEOUT, Unfit};
use crate::config::Settings;
use crate::db::{self, Coverage, Fault, Session, Sql};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Action {
    /// Add what the change feed needs to the database.
    Install,
    /// Remove it from the listed tables, and all of it once no table is followed.
    Uninstall,
}

/// SQL that is safe to repeat, and that is applied whole or not at all.
#[derive(Clone, Debug)]
pub struct Step {
    pub about: String,
    pub sql: Sql,
    /// Running it again would change nothing, yet would take locks.
    pub done: bool,
}

impl Step {
    pub(super) fn new(about: impl Into<String>, sql: Sql) -> Step {
        Step { about: about.into(), sql, done: false }
    }
}

pub async fn install(settings: &Settings) -> anyhow::Result<()> {
    apply(settings, &steps(settings, Action::Install).await?).await
}

pub async fn uninstall(settings: &Settings) -> anyhow::Result<()> {
    apply(settings, &steps(settings, Action::Uninstall).await?).await
}

pub async fn apply(settings: &Settings, steps: &[Step]) -> anyhow::Result<()> {
    let mut session = Session::open_to_write(&settings.database.url, LEAST_TIMEOUT).await?;
    for Step { about, sql, .. } in steps.iter().filter(|step| !step.done) {
        session.run(sql, |_, _| {}).await.map_err(|error| match error.fault {
            Fault::Slow => {
                anyhow!("{about}: {error}; it is busy, and was left as it was. Try again")
            }
            Fault::Denied => anyhow!("{about}: {error}; use --database-url to run this as the tables' owner, with the right to create in the database"),
            _ => anyhow!("{about}: {error}"),
        })?;
    }
    Ok(())
}

pub async fn steps(settings: &Settings, action: Action) -> anyhow::Result<Vec<Step>> {
    let url = &settings.database.url;
    let mut connection =
        FeedConnection::open(settings).await.with_context(|| format!("can't connect to {url}"))?;
    Ok(match action {
        Action::Install => {
            let wanted = wanted(&mut connection, settings).await?;
            connection.feed.install(&mut connection.session, &wanted).await?
        }
        Action::Uninstall => {
            let mut names = Vec::new();
            for table in settings.tables.values() {
                match db::locate(&mut connection.session, &table.source).await {
                    Ok(name) if !names.contains(&name) => names.push(name),
                    // A table that is gone took its triggers along.
                    Err(error) if error.fault != Fault::Schema => return Err(error.into()),
                    _ => {}
                }
            }
            connection.feed.uninstall(&mut connection.session, &names).await?
        }
    })
}

/// Each source's key columns, added to those that are logged already for other sidecars.
async fn wanted(
    connection: &mut FeedConnection,
    settings: &Settings,
) -> anyhow::Result<Vec<Wanted>> {
    let mut all = Vec::<Wanted>::new();
    for (name, table) in &settings.tables {
        let refuse = |unfit: Unfit| {
            anyhow!("tables.{name}: {}", unfit.problems().collect::<Vec<_>>().join("; "))
        };
        let plan = connection.plan(table).await.map_err(refuse)?;
        if plan.relation.is_view {
            continue;
        }
        let source = &plan.relation.name;
        let index = all.iter().position(|wanted| wanted.name == *source).unwrap_or_else(|| {
            let exists =
                |name: &&String| plan.relation.columns.iter().any(|column| column.name == **name);
            let columns = plan.following.logged.iter().filter(exists).cloned().collect::<Vec<_>>();
            all.push(Wanted {
                name: source.clone(),
                done: columns == plan.following.logged,
                columns,
            });
            all.len() - 1
        });
        let wanted = &mut all[index];
        wanted.done &= plan.shape.coverage == Coverage::Keys;
        for column in plan.shape.key_columns {
            if !wanted.columns.contains(&column) {
                wanted.columns.push(column);
            }
        }
    }
    Ok(all)
}
