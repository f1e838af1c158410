//! The sections that say what is served: `[tables.…]`, `[lists.…]` and `[documents.…]`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use regex::Regex;

use super::parse::{ANY_AGE, lifetime};
use super::section::Section;
use super::select::Selection;
use super::settings::{
    DocumentSettings, LinkSettings, ListSettings, SortKey, TableSettings, TtlRule, Warm, WarmChoice,
};

/// The most rows in a list.
pub const MAX_LIST_ROWS: usize = 10_000;

pub(super) struct Served {
    /// The lists too.
    pub tables: BTreeMap<String, Arc<TableSettings>>,
    pub documents: BTreeMap<String, DocumentSettings>,
}

pub(super) fn served(root: &mut Section<'_>) -> Served {
    let [tables, lists, documents] =
        ["tables", "lists", "documents"].map(|name| root.section(name).named_sections());
    if tables.is_empty() && lists.is_empty() {
        root.complain("tables", "list at least one, as [tables.NAME] in the file that --config names, or as --table NAME");
    }
    let mut names = Vec::new();
    for (name, _) in tables.iter().chain(&lists).chain(&documents) {
        if names.contains(name) {
            root.complain(name, "is the name of more than one table, list or document");
        }
        names.push(name.clone());
    }
    names.truncate(tables.len() + lists.len());

    let tables = tables.into_iter().map(|(name, section)| (name, section, None));
    let lists = lists.into_iter().map(|(name, mut section)| {
        let list = list(&mut section);
        (name, section, Some(list))
    });
    let tables = tables
        .chain(lists)
        .map(|(name, section, list)| (name.clone(), Arc::new(table(name, section, list, &names))));
    let documents = documents
        .into_iter()
        .filter_map(|(name, section)| Some((name, document(section, &names)?)));
    Served { tables: tables.collect(), documents: documents.collect() }
}

/// `names` are those of all the tables and lists.
fn table(
    name: String,
    mut section: Section<'_>,
    list: Option<ListSettings>,
    names: &[String],
) -> TableSettings {
    if list.is_none() && section.has("by") {
        section.complain("by", "is for [lists.NAME]; a table has a unique `key`");
    }
    if section.has("columns") && section.has("exclude_columns") {
        section.complain("exclude_columns", "can't go with `columns`; keep one");
    }
    if section.has("optional_columns") && !section.has("columns") && !section.has("exclude_columns")
    {
        section.complain("optional_columns", "goes with `columns` or `exclude_columns`");
    }
    let links = section.section("links").named_sections().into_iter();
    TableSettings {
        place: section.place(),
        source: section.text("source").unwrap_or(name),
        key: column_names(&mut section, "key"),
        condition: section.text("where"),
        columns: column_names(&mut section, "columns"),
        optional_columns: section.names("optional_columns").unwrap_or_default(),
        exclude_columns: section.names("exclude_columns").unwrap_or_default(),
        big_numbers: section.choice("big_numbers"),
        key_pattern: section.parse_with("key_pattern", |pattern| {
            // It is compiled alone first, so that `a)(b` can't pass by pairing with the wrapping.
            let whole_key = Regex::new(pattern).and(Regex::new(&format!("^(?:{pattern})$")));
            whole_key.map_err(|error| error.to_string())
        }),
        ttl: lifetime(&mut section, "ttl"),
        jitter: section.number("jitter", 0.0..=1.0).unwrap_or(0.2),
        negative_ttl: section.duration("negative_ttl", ANY_AGE),
        filter: section.choice("filter"),
        stale_if_error: section
            .duration("stale_if_error", ANY_AGE)
            .unwrap_or(Duration::from_secs(3600)),
        consistency: section.choice("consistency"),
        warm: warm(&mut section),
        priority: section.choice("priority"),
        fallback: section.parse_with("fallback", |text| fallback(text, list.is_some())),
        local_only: section.flag("local_only"),
        ttl_rules: section.section_list("ttl_rules").into_iter().filter_map(ttl_rule).collect(),
        links: links.filter_map(|(name, section)| link(name, section, names)).collect(),
        depends_on: depends_on(section.section("depends_on")),
        list,
    }
}

fn fallback(text: &str, is_list: bool) -> Result<String, String> {
    type Object = serde_json::Map<String, serde_json::Value>;
    let checked = if is_list {
        let array = serde_json::from_str::<Vec<Object>>(text);
        array.map(drop).map_err(|error| format!("must be a JSON array of objects: {error}"))
    } else {
        let object = serde_json::from_str::<Object>(text);
        object.map(drop).map_err(|error| format!("must be a JSON object: {error}"))
    };
    checked.map(|()| text.into())
}

fn list(section: &mut Section<'_>) -> ListSettings {
    section.require("by", ": the columns that pick a list, or [] for one list of the whole table");
    ListSettings {
        by: section.names("by").unwrap_or_default(),
        order_by: section.parse_with("order_by", sort_keys).unwrap_or_default(),
        limit: section.number("limit", 1..=MAX_LIST_ROWS),
    }
}

/// Only columns are taken, because a change says what a column holds and not what SQL makes of it.
fn sort_keys(mut text: &str) -> Result<Vec<SortKey>, String> {
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        let name = r#""(?:[^"]|"")+"|`(?:[^`]|``)+`|[\w$]+"#;
        Regex::new(&format!(
            r"(?i)^\s*({name})(?:\s+(asc|desc))?(?:\s+nulls\s+(first|last))?\s*(,|$)"
        ))
        .expect("valid")
    });
    let mut keys = Vec::new();
    loop {
        let Some(key) = KEY.captures(text) else {
            return Err(format!(
                "takes columns, as in \"added desc, name\", and not `{:.40}`; \
                 to sort by an expression, make a generated column of it",
                text.trim()
            ));
        };
        let is = |group, word| key.get(group).map(|it| it.as_str().eq_ignore_ascii_case(word));
        keys.push(SortKey {
            column: crate::db::unquote(&key[1]),
            descending: is(2, "desc") == Some(true),
            nulls_first: is(3, "first"),
        });
        if key[4].is_empty() {
            return Ok(keys);
        }
        text = &text[key[0].len()..];
    }
}

fn link(name: String, mut section: Section<'_>, names: &[String]) -> Option<LinkSettings> {
    section.require("to", ": the table or list that it leads to");
    section.require("on", ": the columns that hold that one's key");
    let to = section.parse_with("to", |to| table_or_list(to, names));
    let on = section.names("on");
    Some(LinkSettings { name, to: to?, on: on? })
}

fn document(mut section: Section<'_>, names: &[String]) -> Option<DocumentSettings> {
    section.require("from", ": the table or list that it starts from");
    section.require("select", "");
    let from = section.parse_with("from", |from| table_or_list(from, names));
    let select =
        section.parse_with("select", |text| Selection::parse(text).map_err(|why| why.to_string()));
    Some(DocumentSettings { from: from?, select: select? })
}

fn table_or_list(name: &str, names: &[String]) -> Result<String, String> {
    match crate::db::find_name(names.iter(), name) {
        Some(place) => Ok(names[place].clone()),
        None => Err(format!("{name} is not among the tables and lists in the settings")),
    }
}

fn depends_on(mut section: Section<'_>) -> BTreeMap<String, Option<Vec<String>>> {
    let tables = section.entry_names();
    let read = |table: String| {
        let columns = column_names(&mut section, &table)?;
        Some((table, Some(columns).filter(|columns| columns != &["*"])))
    };
    tables.into_iter().filter_map(read).collect()
}

fn column_names(section: &mut Section<'_>, name: &str) -> Option<Vec<String>> {
    let names = section.names(name)?;
    if names.is_empty() {
        section.complain(name, "must name at least one column");
    }
    Some(names)
}

fn warm(table: &mut Section<'_>) -> Warm {
    if !table.has_section("warm") {
        return table.choice("warm");
    }
    let mut section = table.section("warm");
    Warm::Chosen(WarmChoice {
        order_by: section.text("order_by"),
        condition: section.text("where"),
        limit: section.number("limit", 1..=2_000_000),
    })
}

fn ttl_rule(mut section: Section<'_>) -> Option<TtlRule> {
    for name in ["column", "equals", "ttl"] {
        section.require(name, "");
    }
    let column = section.text("column");
    let expected = "text, a number, true or false";
    let equals = section.convert("equals", expected, |value: serde_json::Value| {
        let scalar = !value.is_array() && !value.is_object();
        scalar.then_some(value).ok_or_else(|| format!("must be {expected}"))
    });
    let ttl = lifetime(&mut section, "ttl");
    Some(TtlRule { column: column?, equals: equals?, ttl: ttl? })
}
