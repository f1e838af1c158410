//! Which columns are served.
//!
//! A migration may take away a column that the settings name. The others are then still served, and
//! that is a *flaw*, which `check` fails on and the status shows. No column is ever served because
//! another has gone.

use super::{Resolver, distinct};
use crate::config::TableSettings;
use crate::db::{Column, find_name};

pub(super) struct Served {
    pub columns: Vec<Column>,
    pub flaws: Vec<String>,
}

pub(super) fn served(
    resolver: &mut Resolver<'_>,
    settings: &TableSettings,
    served_before: Option<&[String]>,
) -> Served {
    let relation = resolver.relation;
    let mut lenient = Resolver { relation, problems: Vec::new() };
    let mut found = |setting, names: &[String]| -> Vec<Column> {
        names.iter().filter_map(|name| lenient.column(setting, name)).collect()
    };
    let mut columns = match &settings.columns {
        Some(names) => found("columns", names),
        None => {
            let excluded = found("exclude_columns", &settings.exclude_columns);
            relation.columns.iter().filter(|column| !excluded.contains(column)).cloned().collect()
        }
    };
    let mut flaws = lenient.problems;
    let names = || relation.columns.iter().map(|column| &column.name);
    let optional = settings.optional_columns.iter().filter_map(|name| find_name(names(), name));
    columns.extend(optional.map(|place| relation.columns[place].clone()));

    // An excluded column may have been renamed, so no column that was not served until now may be.
    if settings.columns.is_none() && !flaws.is_empty() {
        columns.retain(|column| served_before.is_some_and(|before| before.contains(&column.name)));
    }
    if columns.is_empty() {
        if flaws.is_empty() {
            flaws.push("exclude_columns: no column is left to serve".into());
        }
        resolver.problems.append(&mut flaws);
    }
    Served { columns: distinct(columns), flaws }
}
