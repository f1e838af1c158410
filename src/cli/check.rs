//! `seawall check`: what `serve` would make of the settings and the database.

use anyhow::{anyhow, bail};

use super::say;
use crate::cache::{Rules, SILENT_TTL};
use crate::catalog::{self, Examined, Form, Misfit, Startup};
use crate::config::{Consistency, FilterMode, Settings, Ttl};
use crate::db::{Coverage, Plan, Source};
use crate::fleet::Tier;

pub async fn run(settings: &Settings, require_feed: bool) -> anyhow::Result<()> {
    let url = &settings.database.url;
    settings.shared.as_ref().map(Tier::check).transpose()?;
    let Examined { mut connection, plans, problems } =
        catalog::examine(settings, None).await.map_err(|startup| match startup {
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
    for (name, plan) in &plans {
        let rules = Rules::new(settings.tables[name].clone(), &plan.shape);
        say(format_args!("\n{name}  ({})", plan.relation.name))?;
        let mut lines = describe(plan, &rules, settings, &health);
        if rules.settings.columns.is_none() {
            lines.extend(wider_than_another(plan, &plans).map(|note| ("warning", note)));
        }
        for (label, text) in lines {
            say(format_args!("  {label:<8}{text}"))?;
        }
    }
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

fn describe(
    plan: &Plan,
    rules: &Rules,
    settings: &Settings,
    health: &Result<(), String>,
) -> Vec<(&'static str, String)> {
    let shape = &plan.shape;
    let advice = &plan.following.advice;
    let key: Vec<_> =
        plan.key.iter().map(|column| format!("{} ({})", column.name, column.type_name)).collect();
    let health =
        health.as_ref().map_or_else(|trouble| format!("silent ({trouble})"), |()| "live".into());
    let feed = match shape.coverage {
        Coverage::Keys => format!("{health}; a change drops its own keys"),
        Coverage::Table => format!("{health}; any change drops the whole table: {advice}"),
        Coverage::None => format!("none: {advice}"),
    };
    let (ttl, poll, negative) =
        (Ttl(rules.longest), Ttl(settings.feed.poll_interval), Ttl(rules.negative_ttl));
    let stale = match shape.is_followed() {
        _ if rules.settings.consistency == Consistency::Strict => {
            "never: every read is strict".into()
        }
        true => format!(
            "about {poll} after a commit, and {} at most if the feed falls silent; a 404 is exact",
            ttl.min(Ttl(SILENT_TTL))
        ),
        false if ttl == Ttl::NEVER => {
            format!("a row without limit, since its ttl is never; a 404 up to {negative}")
        }
        false => format!("a row up to {ttl}; a 404 up to {negative}"),
    };
    let filter = match (rules.settings.filter, shape.unfilterable()) {
        (FilterMode::Off, _) => "off".into(),
        (_, Some(why)) => format!("stands aside: {why}"),
        _ if shape.coverage == Coverage::Keys => "gives 404s".into(),
        (FilterMode::Rescan, _) => "gives 404s while its scan is younger than negative_ttl".into(),
        (FilterMode::Auto, _) => "sends unlikely keys to a tenth of the budget".into(),
    };
    let outage = format!(
        "rows are served, marked stale, for {} past their time",
        Ttl(rules.settings.stale_if_error)
    );
    let mut lines = vec![
        (
            if plan.list.is_some() { "by" } else { "key" },
            if key.is_empty() { "nothing".into() } else { key.join(", ") },
        ),
        ("feed", feed),
        ("stale", stale),
        ("filter", filter),
        ("outage", outage),
    ];
    lines.extend(limit_note(plan).map(|note| ("limit", note)));
    if let Some(list) = plan.list.as_ref().filter(|list| list.sorts_table) {
        let first = &list.order[0].column.name;
        lines.push(("warning", format!("each load sorts the whole table: index {first}")));
    }
    if let Some(warning) = plan.following.warning.as_ref().filter(|warning| *warning != advice) {
        lines.push(("warning", warning.clone()));
    }
    if shape.replica {
        lines.push((
            "replica",
            "all this holds relative to the replica, and strict reads are refused".into(),
        ));
    }
    if plan.relation.is_view {
        lines.push((
            "view",
            "no index can be checked: make sure that a look-up by this key uses one".into(),
        ));
    } else if !plan.key_is_unique && plan.list.is_none() {
        lines.push(("unique", "no index proves that each key has only one row".into()));
    }
    if !plan.sources.is_empty() && shape.is_followed() {
        let tables = plan.sources.iter().filter(|source| !source.is_view);
        let how = |source: &Source| {
            format!(
                "{} ({})",
                source.name,
                if source.holds_key { "by key" } else { "any change drops all" }
            )
        };
        lines.push(("reads", tables.map(how).collect::<Vec<_>>().join(", ")));
    } else if !plan.self_contained {
        lines.push(("rows", "may depend on more than what this table stores".into()));
    }
    lines
}

/// Says so where a change beyond a list's limit can't be told from one within it.
fn limit_note(plan: &Plan) -> Option<String> {
    let list = plan.list.as_ref().filter(|_| plan.shape.identity.is_some())?;
    let first = list.deciding().next()?;
    let cause =
        if first.is_followable() && !plan.following.has_new_values(std::slice::from_ref(first)) {
            format!(
                "the feed doesn't log {}: run `seawall feed install` if it is by triggers",
                first.name
            )
        } else if list.compared().next().is_none() {
            format!("only the database can sort by {}", first.name)
        } else {
            return None;
        };
    Some(format!("a change to a row beyond it may reload the list too, since {cause}"))
}

/// For a name with no `columns`. Whoever hid a column under one name most likely meant it for all.
fn wider_than_another(plan: &Plan, all: &[(String, Plan)]) -> Option<String> {
    let is_its_table = |(name, other): &&(String, Plan)| {
        other.relation.name == plan.relation.name
            && name.eq_ignore_ascii_case(&plan.relation.name.table)
    };
    let (name, other) = all.iter().find(is_its_table)?;
    let mut hidden = plan.shape.columns[..plan.shape.served].to_vec();
    hidden.retain(|column| !other.shape.columns[..other.shape.served].contains(column));
    (!hidden.is_empty()).then(|| {
        format!("it serves {}, which {name} leaves out: set `columns` here too", hidden.join(", "))
    })
}
