//! `seawall demo`: a SQLite shop to try things on.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};

use super::{Given, Places, Tables, say, serve};
use crate::config::{Address, DatabaseUrl};
use crate::db::{Session, sql};
use crate::sidecar::CantListen;
use crate::{Sidecar, feed};

/// Each with a table that it creates.
const MIGRATIONS: [(&str, &str); 2] = [
    ("goods", include_str!("../../migrations/sqlite/0001_shop.sql")),
    ("reviews", include_str!("../../migrations/sqlite/0002_pages.sql")),
];
const SETTINGS: &str = include_str!("../../config/demo.toml");

pub async fn run(mut places: Places) -> anyhow::Result<()> {
    let folder = Path::new(places.data_dir.get_or_insert("data".into())).to_owned();
    let shop = folder.join("shop.db");
    let config = folder.join("demo.toml");
    let escaped = shop.to_string_lossy().replace('%', "%25").replace('?', "%3F");
    let url: DatabaseUrl = format!("sqlite://{escaped}").parse().map_err(|why| anyhow!("{why}"))?;
    let created = std::fs::create_dir_all(&folder)
        .and_then(|()| std::fs::File::options().append(true).create(true).open(&shop));
    created.with_context(|| format!("can't create {}", shop.display()))?;
    // What an earlier run left, and any edits to it, are kept.
    let mut session = Session::open_to_write(&url, Duration::from_secs(60)).await?;
    for (table, migration) in MIGRATIONS {
        let exists = sql!("SELECT count(*) FROM sqlite_master WHERE name = '{table}'", table);
        if !session.row(exists).await?.flag(0) {
            session.run(sql!("BEGIN;\n{migration}\nCOMMIT;", migration), |_, _| {}).await?;
        }
    }
    drop(session);
    if !config.exists() {
        let quoted = |text: &str| toml::Value::from(text).to_string();
        let text = SETTINGS
            .replace("\"sqlite://data/shop.db\"", &quoted(url.secret.expose()))
            .replace("\"data\"", &quoted(&folder.to_string_lossy()));
        std::fs::write(&config, text)
            .with_context(|| format!("can't write {}", config.display()))?;
    }

    // As a flag, so that no variable can point the demo, and its `feed install`, at a real database.
    let database_url = Some(url.secret.expose().into());
    let is_resp_chosen = places.resp_listen.is_some();
    let tables = Tables { config: Some(config.clone()), database_url, names: Vec::new() };
    let mut sources = Given { tables, places }.sources();
    // With triggers the whole shop stays warm through a write, and no migration tool runs here.
    let settings = sources.load()?;
    feed::install(&settings).await?;
    if settings.documents.is_empty() {
        say(format_args!(
            "{} has no pages in it. Delete it to get the demo's own.",
            config.display()
        ))?;
    }
    let invite = |sidecar: &Sidecar| invite(sidecar, &shop, &config);
    let is_resp_port = |error: &anyhow::Error| {
        error.downcast_ref::<CantListen>().is_some_and(|it| it.setting == "resp.listen")
    };
    match serve::run(sources.clone(), invite).await {
        // A second demo, on HTTP ports of its own, need not name a third.
        Err(error) if is_resp_port(&error) && !is_resp_chosen => {
            sources.flags.push(("--resp-listen", "resp.listen", "127.0.0.1:0".into()));
            serve::run(sources, invite).await
        }
        ended => ended,
    }
}

fn invite(sidecar: &Sidecar, shop: &Path, config: &Path) -> anyhow::Result<()> {
    let url = |address: &Address, path: &str| match address {
        Address::Tcp(address) => format!("'http://{address}{path}'"),
        Address::Unix(socket) => {
            format!("--unix-socket {} 'http://localhost{path}'", socket.display())
        }
    };
    let read = |path| url(sidecar.address(), path);
    let row = read("/v1/goods/42");
    let page = read("/v1/goods_page/42");
    let picked = read("/v1/cheapest/books?select=name,price_cents&limit=3");
    let batch = read("/v1/goods?ids=1,2,3");
    let absent = read("/v1/goods/999999");
    let status = url(sidecar.admin_address(), "/admin/status");
    let console = url(sidecar.admin_address(), "/");
    let redis = match sidecar.resp_address() {
        Some(Address::Tcp(at)) => {
            format!("\n  redis-cli -h {} -p {} GET goods_page:42", at.ip(), at.port())
        }
        Some(Address::Unix(at)) => format!("\n  redis-cli -s {} GET goods_page:42", at.display()),
        None => String::new(),
    };
    let shop = shop.display();
    let config = config.display();
    say(format_args!(
        "
The shop has 100,000 goods, and they are warm. Try:

  curl -i {row}
  curl {page}
  curl {picked}
  curl {batch}
  curl -i {absent}
  curl {status}{redis}

Change the shop behind its back, and read the page again:

  sqlite3 {shop} \"UPDATE goods SET name = 'Sou''wester' WHERE id = 42\"
  sqlite3 {shop} \"INSERT INTO reviews (goods_id, stars, remark) VALUES (42, 1, 'It leaks')\"
  curl {page}

The console is at {} and the settings are in {config}. Ctrl-C stops it.",
        console.trim_matches('\''),
    ))
}
