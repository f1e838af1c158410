//! The tree of unchecked values that the file, the variables and the flags are merged into.

use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::problems::Problems;

pub(super) struct Node {
    /// Where the value was written, for messages: `file:line`, or a variable's or flag's name.
    pub place: String,
    pub value: NodeValue,
}

pub(super) enum NodeValue {
    /// A `[section]`.
    Table(Entries),
    /// A `[[list]]` of sections.
    Tables(Vec<Node>),
    /// From the file, with the type that TOML gave it.
    Typed(toml::Value),
    /// From a variable or a flag: its type is whatever the setting needs.
    Text(String),
}

pub(super) type Entries = Vec<(String, Node)>;

/// A secret and its `_file` form are one setting, so a later source that sets either replaces both.
pub(super) fn same_setting(a: &str, b: &str) -> bool {
    a.trim_end_matches("_file").eq_ignore_ascii_case(b.trim_end_matches("_file"))
}

/// Sets the value at `path`, in place of any that an earlier source gave.
pub(super) fn set(mut entries: &mut Entries, path: &[&str], place: &str, text: &str) {
    let Some((name, sections)) = path.split_last() else { return };
    for section in sections {
        entries = descend(entries, section, place);
    }
    entries.retain(|(key, _)| !same_setting(key, name));
    entries.push((
        name.to_string(),
        Node { place: place.into(), value: NodeValue::Text(text.into()) },
    ));
}

/// The entries of the section `name`, which is made if there is none.
pub(super) fn descend<'a>(entries: &'a mut Entries, name: &str, place: &str) -> &'a mut Entries {
    let is_section = |(key, node): &(String, Node)| {
        key.eq_ignore_ascii_case(name) && matches!(node.value, NodeValue::Table(_))
    };
    let index = entries.iter().position(is_section).unwrap_or_else(|| {
        entries.retain(|(key, _)| key != name);
        entries
            .push((name.into(), Node { place: place.into(), value: NodeValue::Table(Vec::new()) }));
        entries.len() - 1
    });
    match &mut entries[index].1.value {
        NodeValue::Table(inner) => inner,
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
            DeValue::Table(table) => NodeValue::Table(self.entries(table)?),
            DeValue::Array(items) if items.iter().any(|item| item.get_ref().is_table()) => {
                let nodes = items.into_iter().map(|item| self.node(item.span().start, item));
                NodeValue::Tables(nodes.collect::<Result<_, _>>()?)
            }
            other => NodeValue::Typed(toml::Value::deserialize(
                Spanned::new(span, other).into_deserializer(),
            )?),
        };
        Ok(Node { place: self.place(offset), value })
    }
}
