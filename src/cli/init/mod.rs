//! `seawall init`: a commented settings file for a database's tables.
//!
//! | File | Job |
//! | --- | --- |
//! | `survey` | Reads each table, with a view's key and dependencies |
//! | `secrets` | Guesses what to leave out |
//! | `relations` | Makes links and lists of foreign keys |
//! | `sections` | Writes it all as TOML |

mod relations;
mod secrets;
mod sections;
mod survey;

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use toml::Value;

use self::survey::{Surveyed, quoted};
use crate::config::DatabaseUrl;
use crate::db::{self, Fault, Name, Session};

const PREAMBLE: &str = "\
# Seawall's settings. Lines that are commented out show defaults or examples.
# Next: `seawall check` and `seawall serve`, each with --config and this file.
# Every table and list serves just the columns that it names. To hide one, delete it from each.

# listen = \"127.0.0.1:7480\"      # off loopback, a token is required
# token_file = \"/run/secrets/seawall-token\"
# data_dir = \"data\"              # the snapshot, and the degrade switch's position

# [resp]
# listen = \"127.0.0.1:7479\"      # reads for Redis clients; off unless set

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
    let mut surveyed = Vec::new();
    for name in &names {
        let mut table = match Surveyed::read(&mut session, name).await {
            // A view that has outlived its tables is no reason to write nothing.
            Err(error)
                if tables.is_empty() && matches!(error.fault, Fault::Schema | Fault::Denied) =>
            {
                writeln!(text, "\n# {:?} is left out, as it can't be read.", name.to_string())?;
                continue;
            }
            table => table?,
        };
        // The URL's schema may be one tenant's, so the others' tables are not offered.
        let needs_schema = table.source != quoted(&name.table);
        if tables.is_empty() && url.server().session.schemas.is_some() && needs_schema {
            continue;
        }
        // A view may have given a secret column a name that says nothing.
        table.withheld.take_if(|_| !tables.is_empty() && !table.relation.is_view);
        surveyed.push(table);
    }
    for (table, related) in surveyed.iter().zip(relations::relate(&surveyed)) {
        text += &sections::of_table(table, &related);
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
