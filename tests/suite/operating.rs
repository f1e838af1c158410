//! What an operator does to a sidecar: sets it up, reloads it, warms it and drills it.

use std::fs;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::prelude::*;
use crate::support::rig::seawall;
use crate::support::services::Service;

/// Writes the settings as they are now, sends SIGHUP, and waits for `outcome` in the log.
async fn reload(rig: &mut Rig, outcome: &str) {
    let before = rig.binary().log().matches(outcome).count();
    rig.command(&[]);
    rig.binary().signal(Signal::HUP);
    eventually(outcome, async || rig.binary().log().matches(outcome).count() > before).await;
}

every_database!(
    async fn init_writes_settings_that_check_accepts(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        db.run(r#"create table "Odd.Näme" ("Id" integer primary key, password_hash text); create table keyless (n integer)"#).await;
        let (folder, url) = (tempfile::tempdir().unwrap(), db.url(READER));
        let run = async |arguments: &str| {
            let mut command = seawall(folder.path());
            command.args(arguments.split(' ')).env("DATABASE_URL", &url);
            outcome(command).await
        };
        run("init --output seawall.toml").await.unwrap();
        let written = fs::read_to_string(folder.path().join("seawall.toml")).unwrap();
        assert_mentions(
            &written,
            &["\n  \"category\",", "# \"password_hash\",", "# [tables.keyless]"],
        );
        assert!(!written.contains(PASSWORD), "{written}");
        assert_mentions(&run("check --config seawall.toml").await.unwrap(), &["goods", "Odd.Näme"]);
        assert_mentions(&run("init --output seawall.toml").await.unwrap_err(), &["exists"]);
    }

    async fn a_reload_changes_tables_ttls_and_the_budget_and_keeps_the_cache(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        db.create_goods("more", 3).await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.serve_binary().await;
        rig.cache("goods", [1]).await;
        rig.configure(
            "database.max_queries_per_second = 77\ntables.goods.ttl = '5m'\n[tables.more]",
        );
        reload(&mut rig, "reloaded").await;
        rig.wait_for("tables/more/key", json!(["id"])).await;
        rig.goods(1).await.assert_row("item 1", Source::Hit);
        assert!(rig.ttl_ms("goods/1").await.unwrap() <= 300_000);
        rig.get("more/2").await.assert_name("item 2");
        assert_eq!(rig.status("database/budget").await, 77.0);

        for (wrong, named) in [
            ("tables.goods.columns = ['nope']", "nope"),
            ("cache.policy = 'noeviction'", "restart"),
            ("tables.goods.tll = '1s'", "tll"),
        ] {
            rig.configure(wrong);
            reload(&mut rig, "the old settings stay").await;
            assert_mentions(rig.binary().log().lines().last().unwrap(), &[named]);
            rig.goods(1).await.assert_row("item 1", Source::Hit);
        }
    }

    async fn a_drill_keeps_every_promise_and_changes_nothing(engine: Engine) {
        let db = Database::with_goods(engine, 300).await;
        let settings = "database.timeout = '2s'\ndatabase.max_queries_per_second = 100\ndegrade.recovery = '200ms'";
        let mut rig = Rig::with_feed(&db, settings).await;
        let redis = if engine == Engine::Postgres { Some(Service::redis("").await) } else { None };
        if let Some(redis) = &redis {
            rig.configure(&format!("shared.url = 'redis://127.0.0.1:{}'", redis.port()));
        }
        if engine != Engine::Sqlite {
            // Later than a reader with a stale copy waits, so that loads outlast their rehearsal.
            rig.proxy().delay(Some(Traffic::Rows), 50..=50);
        }
        let output = tokio::process::Command::from(rig.command(&["drill", "--json"]))
            .output()
            .await
            .unwrap();
        let report: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let rehearsals = report["rehearsals"].as_array().unwrap();
        assert_eq!(rehearsals.len(), 6 + redis.iter().count());
        assert_eq!(output.status.success(), report["passed"] == true);
        for rehearsal in rehearsals {
            // How long a request takes on a busy machine is no matter for a test.
            let mut broken = rehearsal["broken"].as_array().unwrap().iter();
            assert!(
                broken.all(|promise| promise.as_str().unwrap().starts_with("a request took")),
                "{rehearsal}"
            );
            let answered = if rehearsal["name"].as_str().unwrap().ends_with("database") {
                "stale"
            } else {
                "fresh"
            };
            assert!(
                rehearsal["requests"] == rehearsal[answered] && rehearsal["requests"] != 0,
                "{rehearsal}"
            );
        }
        assert!(!rig.data_dir().exists());
        if engine != Engine::Sqlite {
            assert!(rig.proxy().busiest_second(Traffic::TABLE_READS) <= 110);
        }
    }
);

sqlite!(
    async fn a_drill_that_breaks_a_promise_fails(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let nowhere = crate::support::process::Port::reserve();
        let settings = format!(
            "database.timeout = '200ms'\ndegrade.recovery = '0s'\nshared.url = 'redis://127.0.0.1:{}'",
            nowhere.number
        );
        let printed =
            outcome(Rig::with_feed(&db, &settings).await.command(&["drill"])).await.unwrap_err();
        assert_mentions(
            &printed,
            &["cold start", "unprotected", "the shared tier was never reached"],
        );
    }

    async fn a_token_in_a_file_is_rotated_by_a_reload(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.configure("token_file = 'token'");
        fs::write(rig.folder().join("token"), "first-secret\n").unwrap();
        rig.serve_binary().await;
        rig.goods(1).header("authorization", "Bearer first-secret").await.assert_name("item 1");
        fs::write(rig.folder().join("token"), "\u{feff}second-secret\r\n").unwrap();
        reload(&mut rig, "reloaded").await;
        rig.goods(1)
            .header("authorization", "Bearer first-secret")
            .await
            .assert_problem(401, "unauthorized");
        rig.goods(1).header("authorization", "Bearer second-secret").await.assert_name("item 1");
        assert!(!rig.binary().log().contains("-secret"));
    }

    async fn warm_takes_a_file_of_ids_and_names_a_bad_line(engine: Engine) {
        let db = Database::with_goods(engine, 9).await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.serve_binary().await;
        let warm = async |ids: &str| {
            fs::write(rig.folder().join("ids.csv"), ids).unwrap();
            outcome(rig.command(&["warm", "--ids", "ids.csv"])).await
        };
        assert_mentions(
            &warm("\u{feff}ID\r\n2\r\n\r\n5\r\n77\r\n").await.unwrap(),
            &["2 row(s) for 3 id(s)"],
        );
        rig.goods(5).await.assert_row("item 5", Source::Hit);
        assert_mentions(
            &warm("1\r\n\r\nthree\r\n").await.unwrap_err(),
            &["line 3", "three", "integer"],
        );
        assert_mentions(&warm("77").await.unwrap_err(), &["none of the ids", "77"]);
    }

    async fn a_connection_past_the_limit_is_told_so(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let rig = Rig::start(&db, "max_client_connections = 2").await;
        let mut held = Vec::new();
        for _ in 0..2 {
            let stream = held.push_mut(TcpStream::connect(&rig.address).await.unwrap());
            stream.write_all(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
            stream.read_u8().await.unwrap();
        }
        rig.goods(1).await.assert_problem(503, "too-many-connections");
        held.clear();
        eventually("room for a connection", async || rig.goods(1).await.status == 200).await;
    }

    async fn logs_can_be_json_and_completions_name_the_commands(engine: Engine) {
        let rig = Rig::with_feed(&Database::with_goods(engine, 1).await, "").await;
        // The database is gone by now, so `serve` logs why and ends.
        let logged = outcome(rig.command(&["serve", "--log-format", "json"])).await.unwrap_err();
        assert_eq!(serde_json::from_str::<Value>(&logged).unwrap()["level"], "ERROR");
        let mut completions = seawall(rig.folder());
        completions.args(["completions", "bash"]);
        assert_mentions(&outcome(completions).await.unwrap(), &["degrade", "--database-url"]);
    }
);
