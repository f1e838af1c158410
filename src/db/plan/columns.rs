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
    let excluded = found("exclude_columns", &settings.exclude_columns);
    let mut columns = match &settings.columns {
        Some(names) => found("columns", names),
        None => relation.columns.iter().filter(|it| !excluded.contains(it)).cloned().collect(),
    };
    let mut flaws = lenient.problems;
    let names = || relation.columns.iter().map(|column| &column.name);
    let optional = settings.optional_columns.iter().filter_map(|name| find_name(names(), name));
    let optional: Vec<_> = optional.map(|place| relation.columns[place].clone()).collect();

    // An excluded column may have been renamed, so no column that was not served until now may be.
    if settings.columns.is_none() && !flaws.is_empty() {
        columns.retain(|column| served_before.is_some_and(|before| before.contains(&column.name)));
    } else if let Some(before) = served_before {
        let has_lost_one = before.iter().any(|name| !names().any(|own| own == name));
        let is_withheld = |column: &mut Column| {
            !before.contains(&column.name)
                && !optional.contains(column)
                && excluded.iter().any(|it| may_be_a_copy(column, it, has_lost_one))
        };
        flaws.extend(columns.extract_if(.., is_withheld).map(|Column { name, .. }| {
            format!("exclude_columns: the new column {name} is not served, as it may hold what is excluded; list it here or in optional_columns")
        }));
    }
    columns.extend(optional.into_iter().filter(|column| !excluded.contains(column)));
    if columns.is_empty() {
        if flaws.is_empty() {
            flaws.push("exclude_columns: no column is left to serve".into());
        }
        resolver.problems.append(&mut flaws);
    }
    Served { columns: distinct(columns), flaws }
}

/// A column's type is often changed by way of a second column, while one of the two has another name.
/// A renamed column keeps its place, and an added one comes after it. If a served column has gone,
/// that is the likelier one to have been renamed.
fn may_be_a_copy(new: &Column, excluded: &Column, has_lost_served_column: bool) -> bool {
    new.name.to_lowercase().contains(&excluded.name.to_lowercase())
        || (new.position < excluded.position && !has_lost_served_column)
}
