//! The application's own work goes as it does with no feed: backups, replicas, subscribers, migrations.

use std::path::Path;
use std::process::Command;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::prelude::*;
use crate::support::client::Client;
use crate::support::database::postgres_program;

#[derive(Clone, Copy, PartialEq)]
enum Feed {
    None,
    Triggers,
    Logical,
}

/// Runs each scenario on a server that can publish: once with no feed, to show that it is sound, and once
/// with each feed.
macro_rules! with_each_feed {
    ($(async fn $name:ident($feed:ident: Feed) $body:block)*) => {$(
        async fn $name($feed: Feed) $body

        mod $name {
            with_each_feed!(@test $name none None);
            with_each_feed!(@test $name triggers Triggers);
            with_each_feed!(@test $name logical Logical);
        }
    )*};
    (@test $name:ident $test:ident $feed:ident) => {
        #[test]
        #[ignore = "needs PostgreSQL"]
        fn $test() {
            crate::support::database::IS_LOGICAL.set(true);
            crate::matrix::run(super::$name(super::Feed::$feed));
        }
    };
}

async fn serve(db: &Database, feed: Feed) -> Rig {
    serve_with(db, feed, "tables.goods.key = ['id']").await
}

async fn serve_with(db: &Database, feed: Feed, settings: &str) -> Rig {
    let account = if feed == Feed::Logical { READER } else { PLAIN_READER };
    let mut rig = Rig::new(db, account, settings).await;
    if feed == Feed::Triggers {
        rig.install_feed().await.unwrap();
    }
    rig.serve().await;
    wait_for_feed(&rig, feed).await;
    rig
}

async fn wait_for_feed(rig: &Rig, feed: Feed) {
    rig.wait_for("tables/goods/feed/coverage", if feed == Feed::None { "none" } else { "keys" })
        .await;
}

/// Runs one of PostgreSQL's own programs, which must succeed and have nothing to complain of.
pub async fn client(name: &str, url: &str, arguments: &[&str]) {
    let mut command = Command::new(postgres_program(name));
    command.arg("--dbname").arg(url).args(arguments);
    assert_eq!(outcome(command).await, Ok(String::new()), "{name} {arguments:?}");
}

async fn run_step(script: &str, db: &Database, step: u32) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut python = Command::new(root.join("target/applications-venv/bin/python"));
    python.arg("-B").arg(root.join("tests/applications").join(script));
    let project = db.folder().join("project");
    std::fs::create_dir_all(&project).unwrap();
    python.arg(db.url(ADMIN)).arg(project).arg(step.to_string());
    outcome(python).await.unwrap();
}

async fn migrate(script: &str, feed: Feed) {
    let db = Database::start(Engine::Postgres).await;
    run_step(script, &db, 0).await;
    let rig = serve(&db, feed).await;
    for step in 1..4 {
        rig.cache("goods", [1, 2]).await;
        run_step(script, &db, step).await;
        let name = format!("step {step} of 1");
        if feed != Feed::None {
            rig.wait_for_name("goods/1", Some(&name)).await;
        }
        rig.assert_current("goods/1", Some(&name)).await;
    }
    wait_for_feed(&rig, feed).await;
}

/// One table, in the three ways in which settings can meet a migration.
const THREE_WAYS: &str = r#"
    tables.goods = { columns = ["id", "name", "note"], ttl = "20ms" }
    tables.excluding = { source = "goods", exclude_columns = ["secret"] }
    [tables.prepared]
    source = "goods"
    columns = ["id", "name"]
    optional_columns = ["note", "remark", "code"]
"#;

/// Reads `table` until told to stop, and gives the number of reads. Each must succeed.
async fn keep_reading(
    client: Client,
    table: &str,
    is_strict: bool,
    stop: CancellationToken,
) -> u64 {
    let mut reads = 0;
    while !stop.is_cancelled() {
        // A key that was never asked for always takes a query.
        let call = client.batch(table, [1, 2, 100 + reads]);
        let answer = if is_strict { call.strict().await } else { call.await };
        assert!(answer.ok()[0]["name"].is_string() && !answer.body.contains("hush"), "{answer:?}");
        reads += 1;
    }
    reads
}

with_each_feed!(
    async fn django_adds_renames_and_drops_a_column_with_no_failed_read(feed: Feed) {
        let db = Database::start(Engine::Postgres).await;
        run_step("django_step.py", &db, 4).await;
        let mut rig = serve_with(&db, feed, THREE_WAYS).await;
        let (stop, mut readers) = (CancellationToken::new(), JoinSet::new());
        for table in ["goods", "excluding", "prepared"] {
            for is_strict in [false, true] {
                readers.spawn(keep_reading(Client::clone(&rig), table, is_strict, stop.clone()));
            }
        }

        let steps = [
            (5, "id name note", "code id name note"),
            (6, "id name", "code id name remark"),
            (7, "id name", "code id name"),
        ];
        for (step, listed, others) in steps {
            run_step("django_step.py", &db, step).await;
            for (table, expected) in
                [("goods", listed), ("excluding", others), ("prepared", others)]
            {
                retry(table, async || {
                    let row = rig.get(&format!("{table}/1")).strict().await.ok();
                    let mut columns: Vec<_> = row.as_object().unwrap().keys().cloned().collect();
                    columns.sort();
                    if columns.join(" ") == expected { Ok(()) } else { Err(row.to_string()) }
                })
                .await;
            }
        }
        rig.configure("tables.goods.columns = ['id', 'name', 'code']");
        rig.reload().await;
        rig.configure("tables.prepared.optional_columns = []");
        rig.reload().await;
        assert_eq!(rig.get("prepared/1").await.ok(), json!({"id": 1, "name": "step 7 of 1"}));
        stop.cancel();
        let reads = readers.join_all().await;
        assert!(reads.iter().all(|reads| *reads > 10), "{reads:?}");
    }

    async fn a_backup_role_dumps_and_the_dump_restores(feed: Feed) {
        let db = Database::with_goods(Engine::Postgres, 10).await;
        let rig = serve(&db, feed).await;
        db.rename(1, "dumped").await;
        db.run("create role backup login; grant select on all tables in schema public to backup")
            .await;
        let dump = rig.folder().join("dump").display().to_string();
        client("pg_dump", &db.url("backup"), &["--format=custom", "--file", &dump]).await;

        for options in [&[][..], &["--no-owner", "--no-acl"], &["--schema-only"]] {
            let copy = Database::start(Engine::Postgres).await;
            copy.run("create role backup").await;
            client(
                "pg_restore",
                &copy.url(ADMIN),
                &[options, &["--exit-on-error", &dump]].concat(),
            )
            .await;
            copy.run("delete from goods where id = 1; insert into goods values (1, 'restored')")
                .await;
            let rig = serve(&copy, feed).await;
            rig.goods(1).await.assert_name("restored");
            copy.rename(1, "new").await;
            rig.assert_current("goods/1", Some("new")).await;
        }
    }

    async fn a_bulk_job_and_a_dump_take_turns(feed: Feed) {
        let db = Database::with_goods(Engine::Postgres, 100_000).await;
        db.run("create table staging (id integer)").await;
        let rig = serve(&db, feed).await;
        let file = rig.folder().join("dump").display().to_string();
        let mut job = db.connect().await;
        for round in 0..3 {
            // The dump can lock every table while the job's transaction is open.
            job.run(&format!("begin; update goods set name = 'v{round}'")).await;
            client("pg_dump", &db.url(ADMIN), &["--lock-wait-timeout=5s", "--file", &file]).await;
            job.run("truncate staging; commit").await;
            rig.assert_current("goods/100000", Some(&format!("v{round}"))).await;
        }
    }

    async fn a_standby_replays_on_while_it_is_dumped(feed: Feed) {
        let mut db = Database::with_goods(Engine::Postgres, 20_000).await;
        let rig = serve(&db, feed).await;
        let standby = db.replica().await;
        let file = rig.folder().join("dump").display().to_string();
        client("pg_dump", &standby.url(ADMIN), &["--file", &file]).await;

        let tables = "select string_agg(oid::regclass::text, ',') from pg_class
                      where relkind = 'r' and oid >= 16384 and relnamespace <> 'information_schema'::regnamespace";
        let mut dump = standby.connect().await;
        dump.run(&format!("begin; lock {} in access share mode", standby.value(tables).await))
            .await;
        for round in 0..10 {
            db.run(&format!("update goods set name = 'v{round}'")).await;
        }
        let replayed = "select name from goods where id = 1";
        eventually("the replay", async || standby.value(replayed).await == "v9").await;
        dump.run("commit").await;
        rig.assert_current("goods/1", Some("v9")).await;
    }

    async fn a_subscriber_of_all_tables_keeps_up_and_is_followed_itself(feed: Feed) {
        let publisher = Database::with_goods(Engine::Postgres, 10).await;
        let rig = serve(&publisher, feed).await;
        publisher.run("create publication everything for all tables").await;
        let subscriber = Database::with_goods(Engine::Postgres, 0).await;
        let downstream = serve(&subscriber, feed).await;
        let subscribe = format!(
            "create subscription everything connection 'host=127.0.0.1 port={} user={ADMIN} dbname=postgres'
             publication everything",
            publisher.port()
        );
        subscriber.run(&subscribe).await;

        for name in ["first", "second", "after uninstalling"] {
            if name == "after uninstalling" {
                rig.uninstall_feed().await.unwrap();
            }
            publisher.rename(1, name).await;
            let query = format!("select count(*) from goods where name = '{name}'");
            eventually("the subscriber", async || subscriber.number(&query).await == 1).await;
            downstream.assert_current("goods/1", Some(name)).await;
            wait_for_feed(&downstream, feed).await;
        }
    }

    async fn writes_go_on_when_the_primary_key_is_dropped(feed: Feed) {
        let db = Database::with_goods(Engine::Postgres, 10).await;
        db.run("create unique index on goods (id)").await;
        let rig = serve(&db, feed).await;
        rig.cache("goods", 1..=3).await;

        db.run("alter table goods drop constraint goods_pkey").await;
        for round in 0..3 {
            db.run(&format!("update goods set id = id + 100 where id = {round} + 1")).await;
            rig.assert_current(&format!("goods/{}", round + 1), None).await;
            rig.cache("goods", 1..=3).await;
        }
    }

    async fn django_migrates(feed: Feed) {
        migrate("django_step.py", feed).await;
    }

    async fn alembic_migrates(feed: Feed) {
        migrate("alembic_step.py", feed).await;
    }
);
