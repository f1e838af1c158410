//! Lays the file, the variables and the flags over each other, remembering where each value stood.

use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Problems, Settings, parse};

/// Where settings come from. Kept for the life of the process, so that a reload reads them again.
#[derive(Clone, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub variables: Vec<(String, String)>,
    /// A flag's name, the dotted setting that it stands for, and its value.
    pub flags: Vec<(&'static str, &'static str, String)>,
    pub tables: Vec<String>,
}

pub(super) struct Node {
    pub place: String,
    pub value: Value,
}

pub(super) enum Value {
    Table(Entries),
    Tables(Vec<Node>),
    Typed(toml::Value),
    /// From a variable or a flag: its type is whatever the setting needs.
    Text(String),
}

pub(super) type Entries = Vec<(String, Node)>;

/// Settings outside any section. Other one-word `SEAWALL_` variables are not ours: Kubernetes
/// makes `SEAWALL_PORT` and more for a service of that name.
const TOP_LEVEL: [&str; 9] = [
    "listen",
    "data_dir",
    "token",
    "token_file",
    "allow_anonymous",
    "allowed_hosts",
    "probe_listen",
    "max_client_connections",
    "max_in_flight",
];

impl Sources {
    pub fn load(&self) -> Result<Settings, Problems> {
        parse::settings(self.merge()?)
    }

    /// The admin listener's part alone, for its clients, which need no database or table.
    pub fn load_admin(&self) -> Result<super::Listener, Problems> {
        parse::admin_only(self.merge()?)
    }

    fn merge(&self) -> Result<Entries, Problems> {
        let mut root = match &self.file {
            Some(path) => {
                let name = path.display().to_string();
                let text = std::fs::read_to_string(path).map_err(|error| {
                    Problems(vec![format!("can't read {name} as UTF-8 text: {error}")])
                })?;
                from_toml(&name, &text)?
            }
            None => Entries::new(),
        };
        for table in &self.tables {
            descend(descend(&mut root, "tables", "--table"), table, "--table");
        }
        for (name, value) in &self.variables {
            if name == "DATABASE_URL" {
                let database = descend(&mut root, "database", name);
                if !database.iter().any(|(key, _)| same_setting(key, "url")) {
                    set(database, &["url"], name, value);
                }
            } else if let Some(path) = name.strip_prefix("SEAWALL_") {
                let path = path.to_lowercase();
                let path: Vec<_> = path.split("__").collect();
                if path.len() > 1 || TOP_LEVEL.contains(&path[0]) {
                    set(&mut root, &path, name, value);
                } else if let Some(meant) = misspelled(name) {
                    return Err(Problems(vec![format!(
                        "{name}: unknown variable; did you mean {meant}?"
                    )]));
                }
            }
        }
        for (flag, path, value) in &self.flags {
            set(&mut root, &path.split('.').collect::<Vec<_>>(), flag, value);
        }
        Ok(root)
    }
}

/// The variable that this one would be with two underscores after its section.
fn misspelled(variable: &str) -> Option<String> {
    let sections = ["ADMIN", "DATABASE", "CACHE", "FEED", "WARM", "SNAPSHOT", "SHARED", "DEGRADE"];
    let (section, setting) = variable.strip_prefix("SEAWALL_")?.split_once('_')?;
    let from_kubernetes = setting.starts_with("PORT") || setting.starts_with("SERVICE_");
    (sections.contains(&section) && !from_kubernetes)
        .then(|| format!("SEAWALL_{section}__{setting}"))
}

/// A secret and its `_file` form are one setting: a higher layer's replaces both.
fn same_setting(a: &str, b: &str) -> bool {
    a.trim_end_matches("_file").eq_ignore_ascii_case(b.trim_end_matches("_file"))
}

fn set(mut entries: &mut Entries, path: &[&str], place: &str, text: &str) {
    let Some((name, sections)) = path.split_last() else { return };
    for section in sections {
        entries = descend(entries, section, place);
    }
    entries.retain(|(key, _)| !same_setting(key, name));
    entries.push((name.to_string(), Node { place: place.into(), value: Value::Text(text.into()) }));
}

fn descend<'a>(entries: &'a mut Entries, name: &str, place: &str) -> &'a mut Entries {
    let is_section = |(key, node): &(String, Node)| {
        key.eq_ignore_ascii_case(name) && matches!(node.value, Value::Table(_))
    };
    let index = entries.iter().position(is_section).unwrap_or_else(|| {
        entries.retain(|(key, _)| key != name);
        entries.push((name.into(), Node { place: place.into(), value: Value::Table(Vec::new()) }));
        entries.len() - 1
    });
    match &mut entries[index].1.value {
        Value::Table(inner) => inner,
        _ => unreachable!("the entry was found or made as a section"),
    }
}

pub(super) fn from_toml(name: &str, text: &str) -> Result<Entries, Problems> {
    let file = File { name, line_ends: memchr::memchr_iter(b'\n', text.as_bytes()).collect() };
    let entries = DeTable::parse(text).and_then(|table| file.entries(table.into_inner()));
    // The error's own `Display` quotes the line, which may hold a secret.
    entries.map_err(|error| {
        let place = file.place(error.span().unwrap_or_default().start);
        Problems(vec![format!("{place}: not valid TOML: {}", error.message())])
    })
}

struct File<'a> {
    name: &'a str,
    line_ends: Vec<usize>,
}

impl File<'_> {
    fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.name, self.line_ends.partition_point(|&end| end < offset) + 1)
    }

    fn entries(&self, table: DeTable<'_>) -> Result<Entries, toml::de::Error> {
        let entry = |(key, value): (Spanned<toml::de::DeString<'_>>, _)| {
            Ok((key.get_ref().to_string(), self.node(key.span().start, value)?))
        };
        table.into_iter().map(entry).collect()
    }

    fn node(&self, offset: usize, value: Spanned<DeValue<'_>>) -> Result<Node, toml::de::Error> {
        let span = value.span();
        let value = match value.into_inner() {
            DeValue::Table(table) => Value::Table(self.entries(table)?),
            DeValue::Array(items) if items.iter().any(|item| item.get_ref().is_table()) => {
                let nodes = items.into_iter().map(|item| self.node(item.span().start, item));
                Value::Tables(nodes.collect::<Result<_, _>>()?)
            }
            other => Value::Typed(toml::Value::deserialize(
                Spanned::new(span, other).into_deserializer(),
            )?),
        };
        Ok(Node { place: self.place(offset), value })
    }
}
