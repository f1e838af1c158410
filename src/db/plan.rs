//! Fits a table's settings to its description: which key, which columns, how fresh.

use std::sync::LazyLock;

use regex::Regex;
use twox_hash::XxHash3_64;

use super::{Column, Coverage, Following, Relation, Shape, UniqueKey};
use crate::config::{BigNumbers, Consistency, Engine, TableSettings};
use crate::key::KeyFormat;

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub engine: Engine,
    pub relation: Relation,
    pub following: Following,
    pub shape: Shape,
    pub key: Vec<Column>,
    /// The columns behind [`Shape::columns`].
    pub stored: Vec<Column>,
    pub condition: Option<String>,
    pub big_as_text: bool,
}

impl Plan {
    /// Gives every reason why the table can't be served, if there is any.
    pub fn new(
        engine: Engine,
        relation: Relation,
        following: Following,
        settings: &TableSettings,
    ) -> Result<Plan, Vec<String>> {
        let mut problems = Vec::new();
        let mut resolve = |setting, names: &mut dyn Iterator<Item = &String>| -> Vec<Column> {
            let found =
                names.map(|name| find(&relation, name).map_err(|why| format!("{setting}: {why}")));
            found.filter_map(|column| column.map_err(|why| problems.push(why)).ok()).collect()
        };
        let primary = relation.unique.first().filter(|key| key.primary).map(|key| &key.columns);
        let key_names = settings.key.as_ref().or(primary);
        let mut key = resolve("key", &mut key_names.into_iter().flatten());
        let served = match &settings.columns {
            Some(names) => resolve("columns", &mut names.iter()),
            None => relation.columns.clone(),
        };
        let ruled = resolve("ttl_rules", &mut settings.ttl_rules.iter().map(|rule| &rule.column));
        let mut stored = distinct(served);
        let served = stored.len();
        stored = distinct(stored.into_iter().chain(ruled));

        match key_names {
            None => problems.push(
                "has no primary key: set key = [\"…\"] to columns that have a unique index".into(),
            ),
            Some(names) if names.len() == key.len() => {
                problems.extend(fit_key(&relation, &mut key, settings));
            }
            Some(_) => {}
        }
        if following.replica && settings.consistency == Consistency::Strict {
            problems.push("consistency = \"strict\" can't be kept on a replica".into());
        }
        if !problems.is_empty() {
            return Err(problems);
        }

        let following = narrow(following, &key, settings);
        let names = |columns: &[Column]| columns.iter().map(|column| column.name.clone()).collect();
        let typed = key.iter().chain(&stored).map(|column| (&column.name, &column.type_name));
        let identity = (
            (&relation.reader, relation.name.to_string(), &following.version),
            (typed.collect::<Vec<_>>(), served, settings_digest(settings)),
        );
        let shape = Shape {
            key_columns: names(&key),
            key: KeyFormat(key.iter().filter_map(|column| column.key).collect()),
            columns: names(&stored),
            served,
            coverage: following.coverage,
            replica: following.replica,
            digest: digest(&identity),
        };
        let (condition, big_as_text) =
            (settings.condition.clone(), settings.big_numbers == BigNumbers::String);
        Ok(Plan { engine, relation, following, shape, key, stored, condition, big_as_text })
    }
}

/// Of the settings that decide what a key means and what its row holds.
pub fn settings_digest(settings: &TableSettings) -> u64 {
    let TableSettings { source, key, condition, columns, .. } = settings;
    let listed = |name: &&String| columns.as_ref().is_none_or(|columns| columns.contains(name));
    let ruled = settings.ttl_rules.iter().map(|rule| &rule.column);
    let hidden: Vec<_> = ruled.filter(|name| !listed(name)).collect();
    digest(&(source, key, condition, columns, hidden, settings.big_numbers == BigNumbers::String))
}

fn digest(value: &impl serde::Serialize) -> u64 {
    XxHash3_64::oneshot(&serde_json::to_vec(value).expect("tuples of strings serialise"))
}

fn distinct(columns: impl IntoIterator<Item = Column>) -> Vec<Column> {
    let mut seen = std::collections::HashSet::new();
    columns.into_iter().filter(|column| seen.insert(column.position)).collect()
}

fn find(relation: &Relation, name: &str) -> Result<Column, String> {
    let names = relation.columns.iter().map(|column| &column.name);
    let found = super::find_name(names.clone(), name).map(|place| relation.columns[place].clone());
    let all = || names.map(String::as_str).collect::<Vec<_>>().join(", ");
    found.ok_or_else(|| format!("{} has no column {name}; it has {}", relation.name, all()))
}

/// Finds the unique index behind the key, and takes on its way of comparing. Gives any problems.
fn fit_key(relation: &Relation, key: &mut [Column], settings: &TableSettings) -> Vec<String> {
    let unfit = key.iter().filter(|column| column.key.is_none());
    let mut problems: Vec<_> = unfit
        .map(|column| {
            format!("key: {} is of type {}, which can't be a key", column.name, column.type_name)
        })
        .collect();
    let names: Vec<_> = key.iter().map(|column| column.name.clone()).collect();
    let covers = |unique: &&UniqueKey| {
        unique.columns.iter().all(|column| names.contains(column))
            && (!unique.partial || settings.condition.is_some())
    };
    match relation.unique.iter().find(covers) {
        Some(index) => {
            for column in key {
                if let Some(collated) =
                    index.collated.iter().find(|collated| collated.name == column.name)
                {
                    column.clone_from(collated);
                }
            }
        }
        None if relation.is_view => {}
        None => problems.push(format!(
            "key: no unique index covers ({}), so each miss could scan the table: create one, \
             or set `where` to a partial index's condition",
            names.join(", "),
        )),
    }
    problems
}

/// Lowers the table's coverage to what this key and this condition can have.
fn narrow(following: Following, key: &[Column], settings: &TableSettings) -> Following {
    static OUTSIDE_THE_ROW: LazyLock<Regex> = LazyLock::new(|| {
        let words = "select|exists|(current|utc)_(date|time|timestamp)|localtime(stamp)?";
        let calls =
            r"now|sysdate|cur(date|time)|\w+_timestamp|timeofday|age|current_setting|rand(om)?";
        // SQLite's date functions read the clock when they are given no time.
        let bare =
            r"(date|time|datetime|julianday|unixepoch)\s*\(\s*\)|strftime\s*\(\s*'[^']*'\s*\)";
        Regex::new(&format!(r"(?i)\b({words})\b|\b({calls})\s*\(|\b({bare})|'(now|today|yesterday|tomorrow|subsec(ond)?)'"))
            .expect("valid")
    });
    if following.coverage == Coverage::None {
        following
    } else if settings.condition.as_deref().is_some_and(|sql| OUTSIDE_THE_ROW.is_match(sql)) {
        following.limited(
            Coverage::None,
            "`where` reads the clock or another table, which no feed follows",
        )
    } else if key.iter().all(|column| following.logged.contains(&column.name)) {
        following
    } else {
        Following { coverage: Coverage::Table, ..following }
    }
}
