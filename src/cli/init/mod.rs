//! `seawall init`: a commented settings file for a database's tables.

mod secrets;

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use toml::Value;

use crate::config::{DatabaseUrl, Engine};
use crate::db::{self, Name, Relation, Session};

const PREAMBLE: &str = "\
# Seawall's settings. Lines that are commented out show defaults or examples.
# Next: `seawall check` and `seawall serve`, each with --config and this file.

# listen = \"127.0.0.1:7480\"      # off loopback, a token is required
# token_file = \"/run/secrets/seawall-token\"
# data_dir = \"data\"              # the snapshot, and the degrade switch's position

# [admin]
# listen = \"127.0.0.1:7481\"      # the console is here too

[cache]
max_memory = \"256MiB\"

[database]
max_connections = 8
max_queries_per_second = 2000    # a batch of misses is one query
timeout = \"2s\"
";

const TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(url: &str, tables: Vec<String>, output: Option<PathBuf>) -> anyhow::Result<()> {
    let url: DatabaseUrl = url.parse().map_err(|why| anyhow!("--database-url: {why}"))?;
    let url = url.with_timeout(TIMEOUT);
    let mut session =
        Session::open(&url, TIMEOUT).await.with_context(|| format!("can't connect to {url}"))?;
    let mut names = Vec::new();
    for table in &tables {
        names.push(db::locate(&mut session, table).await?);
    }
    if tables.is_empty() {
        names =
            session.rows(session.dialect().own_tables()).await?.iter().map(Name::from).collect();
    }
    anyhow::ensure!(!names.is_empty(), "{url} has no table that this user can read");

    let mut text = String::from(PREAMBLE);
    let shown = Value::from(url.to_string());
    if url.to_string() == url.secret.expose() {
        writeln!(text, "url = {shown}")?;
    } else {
        writeln!(
            text,
            "# The URL holds a password or options, so it is not written here. Set DATABASE_URL, or:"
        )?;
        writeln!(text, "# url_file = \"/run/secrets/database-url\"    # for {shown}")?;
    }
    for name in &names {
        let needs_no_schema =
            db::locate(&mut session, &quoted(&name.table)).await.is_ok_and(|found| found == *name);
        // The URL's schema may be one tenant's, so the others' tables are not offered.
        if tables.is_empty() && url.server().session.schemas.is_some() && !needs_no_schema {
            continue;
        }
        let relation = session.dialect().describe(&mut session, name).await?;
        let withheld = secrets::table_reason(&relation, url.engine == Engine::Postgres);
        text += &section(&relation, needs_no_schema, withheld.filter(|_| tables.is_empty()));
    }
    let Some(path) = output else { return super::say(text.trim_end()) };
    let file =
        std::fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    file.with_context(|| format!("can't create {}", path.display()))?;
    super::say(format_args!(
        "Wrote {0}. Delete what callers mustn't see, then: seawall check --config {0}",
        path.display()
    ))
}

/// One part of a `source` setting.
fn quoted(part: &str) -> String {
    if part.contains(['.', '"', '`']) {
        format!("\"{}\"", part.replace('"', "\"\""))
    } else {
        part.into()
    }
}

/// `withheld` is the reason to write the table commented out, if there is one.
fn section(relation: &Relation, needs_no_schema: bool, withheld: Option<&str>) -> String {
    let Name { schema, table } = &relation.name;
    let (name, source) = if needs_no_schema {
        (table.clone(), quoted(table))
    } else {
        (format!("{schema}_{table}"), format!("{}.{}", quoted(schema), quoted(table)))
    };
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    let mut lines =
        vec![format!("[tables.{}]", if is_bare { name.clone() } else { string(&name) })];
    if source != name {
        lines.push(format!("source = {}", string(&source)));
    }
    let can_be_key = |name: &String| {
        relation.columns.iter().any(|column| column.name == *name && column.key.is_some())
    };
    let key = relation.unique.iter().find(|key| !key.partial && key.columns.iter().all(can_be_key));
    let key_names = key.iter().flat_map(|key| &key.columns).map(|name| string(name));
    lines.push(format!("key = [{}]", key_names.collect::<Vec<_>>().join(", ")));
    lines.push("columns = [".into());
    for column in &relation.columns {
        let sensitive = secrets::is_secret(column, relation);
        let (hide, note) =
            if sensitive { ("# ", "; left out, as it looks like a secret") } else { ("", "") };
        lines.push(format!(
            "  {hide}{:<28} # {}{note}",
            string(&column.name) + ",",
            column.type_name.replace(char::is_control, " ")
        ));
    }
    lines.push("]".into());
    lines.push("# ttl = \"1h\"                     # 60s with no change feed".into());
    let heading = if let Some(reason) = withheld {
        Some(format!("# This one is left out, as {reason}:"))
    } else if key.is_none() {
        Some("# This one has no unique key to be served by:".into())
    } else if relation.columns.iter().all(|column| secrets::is_secret(column, relation)) {
        Some("# This one is left out, as each of its columns looks like a secret:".into())
    } else {
        None
    };
    if let Some(heading) = heading {
        lines.iter_mut().for_each(|line| line.insert_str(0, "# "));
        lines.insert(0, heading);
    }
    format!("\n{}\n", lines.join("\n"))
}

/// On one line, whatever it holds. JSON's escapes are all TOML's too.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
