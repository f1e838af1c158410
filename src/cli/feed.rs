//! `seawall feed`.

use anyhow::bail;

use super::say;
use crate::catalog::{self, Examined};
use crate::config::Settings;
use crate::db::Coverage;
use crate::feed::{self, Action, InstallOptions};

#[derive(clap::Args)]
pub struct Request {
    verb: Verb,
    /// Print the SQL, and change nothing.
    #[arg(long)]
    print: bool,
    /// With `uninstall`: from every table, listed or not, with any idle replication slots.
    #[arg(long)]
    all: bool,
    /// With `install` on PostgreSQL: sidecars will read the log on replicas.
    #[arg(long)]
    for_replicas: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Verb {
    /// Add triggers to the listed tables, and repair or migrate those that are there.
    Install,
    /// Remove them from the listed tables, and the log once no table has any.
    Uninstall,
}

pub async fn run(settings: &Settings, request: Request) -> anyhow::Result<()> {
    let Request { verb, print, all, for_replicas } = request;
    let action = match verb {
        Verb::Install if all => bail!("--all goes with `feed uninstall`"),
        Verb::Install => Action::Install(InstallOptions { for_replicas, is_printed: print }),
        Verb::Uninstall if for_replicas => bail!("--for-replicas goes with `feed install`"),
        Verb::Uninstall if all => Action::UninstallAll,
        Verb::Uninstall => Action::Uninstall,
    };
    let steps = feed::steps(settings, action).await?;
    if steps.is_empty() {
        let comment = if print { "-- " } else { "" };
        say(format_args!("{comment}There is nothing to add to this database, or to remove."))?;
    }
    if print {
        return steps.iter().try_for_each(|step| {
            say(format_args!("-- {}\n{}", step.about.escape_debug(), step.sql))
        });
    }
    if verb == Verb::Uninstall {
        let before = feed::remains(settings).await?;
        feed::apply(settings, &steps).await?;
        return report_removal(&before, &feed::remains(settings).await?, all);
    }
    feed::apply(settings, &steps).await?;
    for step in steps.iter().filter(|step| !step.is_tidying) {
        say(format_args!("{}: {}", if step.done { "in place" } else { "installed" }, step.about))?;
    }
    let Ok(Examined { plans, .. }) = catalog::examine(settings, &Default::default()).await else {
        return Ok(());
    };
    for (name, plan) in &plans {
        if plan.shape.coverage != Coverage::Keys {
            say(format_args!("{name} is still not followed by key: {}", plan.following.advice))?;
        }
        let advice = &plan.following.advice;
        if let Some(warning) = plan.following.warning.as_ref().filter(|it| *it != advice) {
            say(format_args!("{name}: {warning}"))?;
        }
    }
    if !plans.is_empty() && plans.iter().all(|(_, plan)| !plan.shape.is_followed()) {
        bail!("no table has a change feed");
    }
    Ok(())
}

/// It goes by what the database holds, and not by what the steps were meant to do.
fn report_removal(before: &[String], after: &[String], all: bool) -> anyhow::Result<()> {
    for gone in before.iter().filter(|thing| !after.contains(thing)) {
        say(format_args!("removed: {gone}"))?;
    }
    for left in after {
        say(format_args!("left: {left}"))?;
    }
    if after.is_empty() && !before.is_empty() {
        say("Nothing of Seawall's is left in this database.")?;
    }
    if all && !after.is_empty() {
        bail!(
            "not everything could be removed: stop the sidecars, and run this as the owner of what is left"
        );
    }
    Ok(())
}
