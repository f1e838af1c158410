//! What `check` has to say of one table or list, where its line in the table doesn't say it all.

use crate::config::{FilterMode, TableSettings};
use crate::db::{Coverage, Plan, Source};

/// Each has a label.
pub fn of(
    plan: &Plan,
    settings: &TableSettings,
    all: &[(String, Plan)],
) -> Vec<(&'static str, String)> {
    let shape = &plan.shape;
    let advice = &plan.following.advice;
    let mut lines = Vec::new();
    if shape.coverage != Coverage::Keys {
        lines.push(("feed", advice.clone()));
    }
    if let Some(why) = shape.unfilterable().filter(|_| settings.filter != FilterMode::Off) {
        lines.push(("filter", format!("absent keys can't be answered from a filter, since {why}")));
    }
    if settings.columns.is_none() {
        lines.extend(wider_than_another(plan, all).map(|note| ("warning", note)));
    }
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
