//! `seawall feed`.

use super::say;
use crate::catalog::{self, Examined};
use crate::config::Settings;
use crate::db::Coverage;
use crate::feed::{self, Action};

pub async fn run(settings: &Settings, action: Action, print: bool) -> anyhow::Result<()> {
    let steps = feed::steps(settings, action).await?;
    if steps.is_empty() {
        say(format_args!(
            "{}There is nothing to add to this database, or to remove.",
            if print { "-- " } else { "" }
        ))?;
    }
    if print {
        return steps.iter().try_for_each(|step| {
            say(format_args!("-- {}\n{}", step.about.escape_debug(), step.sql))
        });
    }
    feed::apply(settings, &steps).await?;
    let verb = if action == Action::Install { "installed" } else { "removed" };
    for step in &steps {
        say(format_args!("{}: {}", if step.done { "in place" } else { verb }, step.about))?;
    }
    if action == Action::Install
        && let Ok(Examined { plans, .. }) = catalog::examine(settings).await
    {
        for (name, plan) in plans.iter().filter(|(_, plan)| plan.shape.coverage != Coverage::Keys) {
            say(format_args!("{name} is still not followed by key: {}", plan.following.advice))?;
        }
    }
    Ok(())
}
