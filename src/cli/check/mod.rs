//! `seawall check`: what `serve` would make of the settings and the database.

mod notes;

use std::collections::BTreeMap;

use anyhow::{anyhow, bail};
use bytesize::ByteSize;

use super::{say, table};
use crate::cache::{Rules, SILENT_TTL};
use crate::catalog::{self, Examined, Form, Misfit, Startup};
use crate::config::{Consistency, Settings, Ttl};
use crate::db::{Coverage, Plan, Session};
use crate::fleet::Tier;

pub async fn run(settings: &Settings, require_feed: bool) -> anyhow::Result<()> {
    let url = &settings.database.url;
    settings.shared.as_ref().map(Tier::check).transpose()?;
    let Examined { mut connection, plans, problems } =
        catalog::examine(settings, &Default::default()).await.map_err(|startup| match startup {
            Startup::Unreachable(error) => anyhow!("can't reach {url}: {error}"),
            Startup::Refused(problem) => anyhow!(problem),
        })?;
    if !problems.is_empty() {
        bail!(Misfit::texts(&problems));
    }
    let health = connection.try_feed(plans.iter().map(|(_, plan)| plan)).await;

    say(format_args!("database  {url} ({})", url.engine))?;
    for (place, line) in connection.summary().await?.iter().enumerate() {
        say(format_args!("{:<10}{line}", if place == 0 { "feed" } else { "" }))?;
    }
    if let Some(shared) = &settings.shared {
        match Tier::try_out(shared).await {
            Ok(()) => say("shared    reached")?,
            Err(error) => say(format_args!(
                "shared    not reached, so `serve` would go on without it: {error:#}"
            ))?,
        }
    }
    if let Err(trouble) = &health {
        say(format_args!("feed      silent ({trouble})"))?;
    }
    let mut lines = Vec::new();
    for (name, plan) in &plans {
        lines.push(line(name, plan, estimate_rows(&mut connection.session, plan).await, settings));
    }
    let heads =
        ["name", "source", "est. rows", "key", "a change drops", "stale for", "404 stale for"];
    say(format_args!("\n{}", table::render(&heads, lines.into_iter())))?;
    say_notes(settings, &plans)?;
    for (name, document) in &settings.documents {
        say(format_args!("\n{name}  (a document from {})", document.from))?;
        let form =
            Form::new(&document.from, &document.select, &catalog::lookup_in(settings, &plans))?;
        let has_no_feed = |name: &&String| {
            plans.iter().any(|(it, plan)| it == *name && !plan.shape.is_followed())
        };
        let unfollowed: Vec<_> =
            form.names.iter().filter(has_no_feed).map(String::as_str).collect();
        say(format_args!("  {:<8}{}", "parts", form.names.join(", ")))?;
        match unfollowed.is_empty() || !form.top.has_links() {
            true => say("  moment  each answer is one moment of the database")?,
            false => say(format_args!(
                "  moment  answers are marked as mixed, since no feed follows {}",
                unfollowed.join(", ")
            ))?,
        }
    }
    say(format_args!("\n{}", summary(settings, &plans)))?;
    if require_feed {
        let unfollowed = plans.iter().filter(|(_, plan)| plan.shape.coverage != Coverage::Keys);
        let names: Vec<_> = unfollowed.map(|(name, _)| name.as_str()).collect();
        if !names.is_empty() {
            bail!("not followed by key: {}", names.join(", "));
        }
        health.map_err(|trouble| anyhow!("the feed would be silent: {trouble}"))?;
    }
    Ok(())
}

/// From the database's statistics. A view has none.
async fn estimate_rows(session: &mut Session, plan: &Plan) -> Option<u64> {
    if plan.relation.is_view {
        return None;
    }
    let row = session.row(session.dialect().estimate(&plan.relation.name)).await.ok()?;
    Some(row.number(0))
}

fn line(name: &str, plan: &Plan, rows: Option<u64>, settings: &Settings) -> Vec<String> {
    let rules = Rules::new(settings.tables[name].clone(), &plan.shape);
    let key: Vec<_> =
        plan.key.iter().map(|column| format!("{} ({})", column.name, column.type_name)).collect();
    let key = match plan.list {
        Some(_) if key.is_empty() => "one list".into(),
        Some(_) => format!("list by {}", key.join(", ")),
        None => key.join(", "),
    };
    let dropped = match plan.shape.coverage {
        Coverage::Keys => "its own keys",
        Coverage::Table => "all keys",
        Coverage::None => "nothing",
    };
    let (row, absence) = match Ttl(rules.longest) {
        _ if rules.settings.consistency == Consistency::Strict => ("0s".into(), "0s".into()),
        _ if plan.shape.is_followed() => {
            (format!("about {}", Ttl(settings.feed.poll_interval)), "0s".into())
        }
        Ttl::NEVER => ("ever".into(), Ttl(rules.negative_ttl).to_string()),
        ttl => (format!("up to {ttl}"), Ttl(rules.negative_ttl).to_string()),
    };
    let rows = rows.map_or("?".into(), |rows| rows.to_string());
    vec![name.into(), plan.relation.name.to_string(), rows, key, dropped.into(), row, absence]
}

/// A note that holds for several names is said once.
fn say_notes(settings: &Settings, plans: &[(String, Plan)]) -> anyhow::Result<()> {
    let mut names_by_note = BTreeMap::<_, Vec<&str>>::new();
    for (name, plan) in plans {
        for note in notes::of(plan, &settings.tables[name], plans) {
            names_by_note.entry(note).or_default().push(name);
        }
    }
    for ((label, text), names) in names_by_note {
        let is_of_all = names.len() == plans.len() && names.len() > 1;
        let names = if is_of_all { "every name".into() } else { names.join(", ") };
        say(format_args!("\n{label:<10}{names}: {text}"))?;
    }
    Ok(())
}

fn summary(settings: &Settings, plans: &[(String, Plan)]) -> String {
    let count = |coverage| plans.iter().filter(|(_, plan)| plan.shape.coverage == coverage).count();
    let [by_key, as_a_whole, not] = [Coverage::Keys, Coverage::Table, Coverage::None].map(count);
    let mut text = format!(
        "All can be served, in {} of memory. Followed by key: {by_key}. Followed as a whole: {as_a_whole}. With no feed: {not}.",
        ByteSize(settings.cache.max_bytes as u64)
    );
    if by_key + as_a_whole > 0 {
        text += &format!("\nIf the feed stops, a row can be stale for up to {}.", Ttl(SILENT_TTL));
    }
    text
}
