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
    async fn check_describes_each_table_and_fails_where_serve_would(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&db, "").await;

        let report = outcome(rig.command(&["check"])).await.unwrap();
        assert_mentions(&report, &["goods", "id", "feed"]);
        assert!(!report.contains(PASSWORD), "{report}");

        rig.configure("[tables.first_missing]\n[tables.second_missing]");
        for command in ["check", "serve"] {
            let refusal = outcome(rig.command(&[command])).await.unwrap_err();
            assert_mentions(&refusal, &["first_missing", "second_missing"]);
        }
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
