//! The text of one table's sections.

use super::relations::{Related, Way, WayKind};
use super::secrets;
use super::survey::Surveyed;

pub fn of_table(table: &Surveyed, related: &Related) -> String {
    let mut lines = vec![format!("[tables.{}]", bare(&table.name))];
    if table.source != table.name {
        lines.push(format!("source = {}", string(&table.source)));
    }
    lines.push(format!("key = {}", list(&table.key)));
    lines.push("columns = [".into());
    for column in &table.relation.columns {
        let sensitive = secrets::is_secret(column, &table.relation);
        let (hide, note) =
            if sensitive { ("# ", "; left out, as it looks like a secret") } else { ("", "") };
        lines.push(format!(
            "  {hide}{:<28} # {}{note}",
            string(&column.name) + ",",
            column.type_name.replace(char::is_control, " ")
        ));
    }
    lines.push("]".into());
    lines.extend(depends_on(table));
    if table.relation.is_view {
        lines.push("warm = \"none\"".into());
    }
    lines.push("# ttl = \"1h\"                     # 60s with no change feed".into());
    lines.extend(links("tables", &table.name, related));
    let ways = related.ways.iter().map(|way| of_way(table, way, related));
    [section(table.left_out(), lines)].into_iter().chain(ways).collect()
}

fn of_way(table: &Surveyed, Way { name, columns, kind }: &Way, related: &Related) -> String {
    let (group, setting) =
        if *kind == WayKind::Unique { ("tables", "key") } else { ("lists", "by") };
    let served =
        table.relation.columns.iter().filter(|column| !secrets::is_secret(column, &table.relation));
    let served: Vec<_> = served.map(|column| column.name.clone()).collect();
    let mut lines = vec![
        format!("[{group}.{}]", bare(name)),
        format!("source = {}", string(&table.source)),
        format!("{setting} = {}", list(columns)),
    ];
    if *kind != WayKind::Unique && table.relation.primary_key().is_none() {
        lines.push(format!("key = {}", list(&table.key)));
    }
    lines.push(format!("columns = {}", list(&served)));
    // The table's own section warms these rows, and a second copy would take their memory.
    lines.push("warm = \"none\"".into());
    if *kind == WayKind::Unindexed {
        return section(
            Some(format!("This list needs an index that begins with {}:", list(columns))),
            lines,
        );
    }
    lines.extend(links(group, name, related));
    section(None, lines)
}

fn depends_on(view: &Surveyed) -> Option<String> {
    let entry = |(source, columns): &(String, Option<Vec<String>>)| {
        format!("{} = {}", bare(source), columns.as_deref().map_or_else(|| string("*"), list))
    };
    let entries: Vec<_> = view.depends_on.iter().map(entry).collect();
    (!entries.is_empty()).then(|| format!("depends_on = {{ {} }}", entries.join(", ")))
}

fn links(group: &str, name: &str, related: &Related) -> Vec<String> {
    let heading = (!related.links.is_empty()).then(|| format!("[{group}.{}.links]", bare(name)));
    let lines = related.links.iter().map(|link| {
        format!("{} = {{ to = {}, on = {} }}", bare(&link.name), string(&link.to), list(&link.on))
    });
    heading.into_iter().chain(lines).collect()
}

/// With a reason to leave it out, it is commented out under that.
fn section(left_out: Option<String>, mut lines: Vec<String>) -> String {
    if let Some(reason) = left_out {
        lines.insert(0, reason);
        lines.iter_mut().for_each(|line| line.insert_str(0, "# "));
    }
    format!("\n{}\n", lines.join("\n"))
}

/// A TOML key, with quotes only if it needs them.
fn bare(name: &str) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if is_bare { name.into() } else { string(name) }
}

fn list(names: &[String]) -> String {
    format!("[{}]", names.iter().map(|name| string(name)).collect::<Vec<_>>().join(", "))
}

/// On one line, whatever it holds. JSON's escapes are all TOML's too.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
