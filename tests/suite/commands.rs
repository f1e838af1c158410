//! The real binary: its commands, its settings and its signals.

use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::prelude::*;
use crate::support::client::Client;
use crate::support::process::{Port, Process};
use crate::support::rig::seawall;

/// Starts a command that serves, with its listeners set by variables, and waits until it is ready.
async fn serving(mut command: Command) -> (Client, Process, [Port; 2]) {
    let ports = [Port::reserve(), Port::reserve()];
    let [address, admin] = ports.each_ref().map(|port| format!("127.0.0.1:{}", port.number));
    command.env("SEAWALL_LISTEN", &address).env("SEAWALL_ADMIN__LISTEN", &admin);
    let log = command.get_current_dir().unwrap().join("output");
    let mut process = Process::spawn(&mut command, &log, Signal::KILL);
    for port in &ports {
        process.wait_for_port(port.number).await;
    }
    let client = Client::new(address, admin);
    client.wait_for("ready", true).await;
    (client, process, ports)
}

/// The objects that a feed installs.
async fn installed(db: &Database) -> u64 {
    db.number(db.pick(
        "select (select count(*) from pg_namespace where nspname = 'seawall')
              + (select count(*) from pg_trigger where tgname like 'seawall%')",
        "select count(*) from information_schema.triggers where trigger_schema = 'shop'",
        "select count(*) from sqlite_master where name like 'seawall%'",
    ))
    .await
}

every_database!(
    async fn check_describes_each_table_and_fails_on_any_that_is_broken(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&db, "").await;

        let report = outcome(rig.command(&["check"])).await.unwrap();
        assert_mentions(&report, &["goods", "id", "feed"]);
        assert!(!report.contains(PASSWORD), "{report}");

        rig.configure("[tables.first_missing]\n[tables.second_missing]");
        let refusal = outcome(rig.command(&["check"])).await.unwrap_err();
        assert_mentions(&refusal, &["first_missing", "second_missing"]);

        // With no sound table at all, there is nothing to start for.
        db.run("drop table goods").await;
        let refusal = outcome(rig.command(&["serve"])).await.unwrap_err();
        assert_mentions(&refusal, &["goods", "first_missing", "second_missing"]);
    }

    async fn feed_commands_are_safe_to_repeat_and_no_other_changes_the_database(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::new(&db, ADMIN, "").await;
        rig.serve().await;
        rig.stop().await;
        outcome(rig.command(&["check"])).await.unwrap();
        outcome(rig.command(&["feed", "install", "--print"])).await.unwrap();
        assert_eq!(installed(&db).await, 0);

        for (command, present) in [("install", engine != Engine::Mysql), ("uninstall", false)] {
            for _ in 0..2 {
                outcome(rig.command(&["feed", command])).await.unwrap();
                assert_eq!(installed(&db).await > 0, present, "after {command}");
                db.rename(1, command).await;
            }
        }
    }
);

sqlite!(
    async fn init_passes_over_shadow_tables_and_unknown_modules(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        db.run(
            "create virtual table search using fts5 (body);
             pragma writable_schema = on;
             insert into sqlite_master values
                 ('table', 'vectors', 'vectors', 0, 'create virtual table vectors using vec0 (v)')",
        )
        .await;
        let rig = Rig::new(&db, READER, "").await;
        let mut init = crate::support::rig::seawall(rig.folder());
        init.args(["init", "--database-url", &db.url(READER)]);
        let written = outcome(init).await.unwrap();
        assert_mentions(&written, &["[tables.goods]", "vectors\" is left out"]);
        assert!(!written.contains("search_"), "{written}");
    }

    async fn check_has_a_line_for_each_name_and_says_a_shared_note_once(engine: Engine) {
        let db = Database::with_goods(engine, 12).await;
        let names: String = (0..15).map(|n| format!("tables.t{n}.source = 'goods'\n")).collect();
        let rig = Rig::new(&db, READER, &names).await;
        let report = outcome(rig.command(&["check"])).await.unwrap();

        let line = report.lines().find(|line| line.starts_with("t14")).unwrap();
        assert_mentions(line, &["main.goods", " 12 ", "about 15ms"]);
        assert_eq!(report.matches("every name").count(), 2, "{report}");
        assert_mentions(&report, &["Followed as a whole: 15."]);
        assert!(report.lines().count() < 30, "{report}");
    }
);

every_trigger_feed!(
    async fn printed_sql_installs_a_working_feed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::new(&db, READER, "").await;
        assert_mentions(&outcome(rig.command(&["check"])).await.unwrap(), &["feed install"]);

        let print = rig.command(&["feed", "install", "--print"]);
        let printed = tokio::process::Command::from(print).output().await.unwrap().stdout;
        db.run(std::str::from_utf8(&printed).unwrap()).await;
        rig.serve().await;
        assert_eq!(rig.status("tables/goods/feed/coverage").await, "keys");
    }
);

postgres!(
    async fn sigterm_lets_requests_in_flight_finish(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.serve_binary().await;
        let gate = rig.proxy().hold_requests(Traffic::Rows);
        let in_flight = rig.goods(1).spawn();
        gate.reached().await;

        rig.binary().signal(Signal::TERM);
        eventually("the sidecar to turn new work away", async || {
            let probe = Endpoint::new(&rig.address).get("/readyz").try_send().await;
            !probe.is_ok_and(|answer| answer.status == 200)
        })
        .await;
        gate.open();

        in_flight.await.unwrap().assert_row("item 1", Source::Miss);
        assert!(rig.binary().exit().await.success());
        assert!(rig.data_dir().join("snapshot").exists());
    }
);

sqlite!(
    async fn demo_serves_a_warm_shop_with_a_feed(_engine: Engine) {
        let folder = TempDir::new().unwrap();
        let mut demo = seawall(folder.path());
        demo.arg("demo");
        let (client, process, _ports) = serving(demo).await;

        for id in [1, 100_000] {
            let answer = client.goods(id).await;
            assert_eq!((&answer.ok()["id"], answer.source()), (&json!(id), Source::Hit));
        }
        assert_eq!(client.goods(100_001).await.name(), None);
        assert_eq!(client.status("tables/goods/feed/coverage").await, "keys");
        eventually("curl lines", async || process.log().contains("curl ")).await;

        // Another demo may have the usual port, so this goes by the one that was printed.
        let line = regex::Regex::new(r"redis-cli -h (\S+) -p (\d+) (GET \S+)").unwrap();
        let log = retry("a redis-cli line", async || {
            Some(process.log()).filter(|log| line.is_match(log)).ok_or_else(String::new)
        });
        let log = log.await;
        let (_, [host, port, command]) = line.captures(&log).unwrap().extract();
        let page = Resp::connect(&format!("{host}:{port}")).await.call(command).await;
        assert_eq!(page.text(), client.get("goods_page/42").await.body);
    }

    async fn serve_needs_no_file_and_flags_override_variables(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let folder = TempDir::new().unwrap();
        let mut serve = seawall(folder.path());
        serve.args(["serve", "--database-url", &db.url(READER), "--table", "goods"]);
        serve.env("SEAWALL_DATABASE__URL", "sqlite://missing.db");
        let (client, _process, _ports) = serving(serve).await;

        client.goods(1).await.assert_name("item 1");
    }

    async fn variables_override_the_file(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::without_feed(&db, "database.url = 'sqlite://missing.db'").await;
        outcome(rig.command(&["check"])).await.unwrap_err();
        assert!(!rig.folder().join("missing.db").exists());

        let mut check = rig.command(&["check"]);
        check.env("SEAWALL_DATABASE__URL", db.url(READER));
        outcome(check).await.unwrap();
    }

    async fn every_wrong_setting_is_reported_with_its_place(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let wrong = "cache.max_memroy = '1MiB'
            database.timeout = 'soon'
            tables.goods = { jitter = 7.0, key_pattern = '(' }";
        let rig = Rig::without_feed(&db, wrong).await;

        let report = outcome(rig.command(&["serve"])).await.unwrap_err();
        assert_mentions(&report, &["seawall.toml", "cache.max_memroy", "database.timeout"]);
        assert_mentions(&report, &["tables.goods.jitter", "tables.goods.key_pattern"]);
    }

    async fn client_commands_reach_a_running_sidecar(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.serve_binary().await;

        assert_mentions(&outcome(rig.command(&["status"])).await.unwrap(), &["goods", "normal"]);
        outcome(rig.command(&["warm"])).await.unwrap();
        rig.wait_for("tables/goods/entries", 10).await;
        outcome(rig.command(&["degrade", "cache_only"])).await.unwrap();
        assert_eq!(rig.status("mode").await, "cache_only");
        assert_mentions(&rig.binary().log(), &["cache_only"]);

        rig.kill();
        outcome(rig.command(&["status"])).await.unwrap_err();
    }
);

/// Tables as frameworks make them, by name and columns.
const SECRET_TABLES: &[(&str, &str)] = &[
    ("django_session", "session_key varchar(40) primary key, session_data text, expire_date date"),
    ("authtoken_token", "`key` varchar(40) primary key, created date, user_id integer"),
    ("sessions", "id varchar(40) primary key, user_id integer, ip_address text, payload text"),
    ("rails_sessions", "id integer primary key, session_id varchar(40), data text"),
    ("Session", "id varchar(40) primary key, `sessionToken` text, `userId` text"),
    ("Account", "id varchar(40) primary key, access_token text, refresh_token text"),
    ("SPRING_SESSION", "`PRIMARY_ID` char(36) primary key, `SESSION_ID` char(36)"),
    ("personal_access_tokens", "id integer primary key, name text, token text"),
    ("invitations", "`inviteToken` varchar(40) primary key, email text"),
    ("api_keys", "`key` varchar(40) primary key"),
];

const ORDINARY_TABLES: &[(&str, &str)] = &[
    ("talk_sessions", "id integer primary key, title text, starts_at date, user_id integer"),
    ("tokens", "id integer primary key, symbol text"),
    ("chats", "id integer primary key, token_count integer, total_tokens integer, secretary text"),
    (
        "users",
        "id integer primary key, `passwordHash` text, `ApiKey` text, hashed_pw text, \
         totp_seed text, password_changed_at date",
    ),
];

/// Runs `init`, and gives the file that it wrote.
async fn init(db: &Database, arguments: &[&str]) -> String {
    let folder = TempDir::new().unwrap();
    let mut init = seawall(folder.path());
    init.env("DATABASE_URL", db.url(READER)).args(["init", "-o", "seawall.toml"]).args(arguments);
    outcome(init).await.unwrap();
    let mut check = seawall(folder.path());
    check.env("DATABASE_URL", db.url(READER)).args(["check", "--config", "seawall.toml"]);
    outcome(check).await.unwrap();
    std::fs::read_to_string(folder.path().join("seawall.toml")).unwrap()
}

/// The columns of each table that a file serves.
fn offered(file: &str) -> Value {
    let settings: Value = toml::from_str(file).unwrap();
    let tables = settings["tables"].as_object().unwrap();
    tables.iter().map(|(name, table)| (name.clone(), table["columns"].clone())).collect()
}

every_database!(
    async fn init_leaves_out_secrets_and_keeps_what_only_sounds_like_one(engine: Engine) {
        let db = Database::start(engine).await;
        for (name, columns) in SECRET_TABLES.iter().chain(ORDINARY_TABLES) {
            let sql = format!("create table `{name}` ({columns})");
            db.run(&sql.replace('`', db.pick("\"", "`", "\""))).await;
        }
        let mut secret_tables = SECRET_TABLES.len();
        if engine == Engine::Postgres {
            db.run(&format!(
                "create schema auth; create table auth.identities (id int primary key, email text);
                 grant usage on schema auth to {READER}; grant select on auth.identities to {READER}"
            ))
            .await;
            secret_tables += 1;
        }

        let file = init(&db, &[]).await;
        let ordinary = json!({
            "talk_sessions": ["id", "title", "starts_at", "user_id"],
            "tokens": ["id", "symbol"],
            "chats": ["id", "token_count", "total_tokens", "secretary"],
            "users": ["id", "password_changed_at"],
        });
        assert_eq!(offered(&file), ordinary);
        assert_eq!(file.matches("# This one is left out, as").count(), secret_tables);

        let named = ["--table", "django_session", "authtoken_token", "sessions", "api_keys"];
        let file = init(&db, &named).await;
        let without_secrets = json!({
            "django_session": ["expire_date"],
            "authtoken_token": ["created", "user_id"],
            "sessions": ["user_id", "ip_address"],
        });
        assert_eq!(offered(&file), without_secrets);
        assert_mentions(&file, &["each of its columns looks like a secret"]);
    }
);
