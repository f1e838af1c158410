//! What the binlog would miss unless it were handled.

use crate::prelude::*;

/// Removes every binlog file that holds a change.
pub async fn purge_binlog(db: &Database) {
    db.run("flush binary logs").await;
    let (file, _) = db.binlog_end().await;
    // A file stays while a reader has it open, or crash recovery could still want it.
    eventually("the old files to go", async || {
        db.kill_sessions().await;
        db.run(&format!("purge binary logs to '{file}'")).await;
        db.run("show binary logs").await.len() == 1
    })
    .await;
}

async fn with_options(engine: Engine, options: &[&str]) -> Database {
    let mut db = Database::with_goods(engine, 10).await;
    db.options = options.iter().map(|option| option.to_string()).collect();
    db.restart().await;
    db
}

mysql!(
    async fn change_that_arrives_before_it_is_visible_leaves_no_old_row(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        // With no replica to acknowledge it, a commit is in the binlog and stays invisible.
        let role = if db.is_mariadb() { "master" } else { "source" };
        if !db.is_mariadb() {
            db.run("install plugin rpl_semi_sync_source soname 'semisync_source.so'").await;
        }
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1, 2, 11]).await;
        let set = |setting: &str| format!("set global rpl_semi_sync_{role}_{setting}");
        for setting in ["wait_point = AFTER_SYNC", "timeout = 600000", "enabled = 1"] {
            db.run(&set(setting)).await;
        }

        let mut writer = db.connect().await;
        let commit = tokio::spawn(async move {
            let changes =
                "update goods set name = 'new' where id = 1; delete from goods where id = 2";
            writer
                .run(&format!("begin; {changes}; insert into goods values (11, 'new', ''); commit"))
                .await
        });
        eventually("the events", async || rig.count("tables/goods/feed/changes").await >= 3).await;
        assert_eq!(db.value("select name from goods where id = 1").await, "item 1");
        rig.goods(1).await.assert_name("item 1");
        rig.goods(2).await.assert_name("item 2");
        assert_eq!(rig.goods(11).await.name(), None);
        let newcomer = Rig::start(&db, "tables.goods.warm = 'auto'").await;
        // Each sidecar asks whether the commit can be seen, and must find that it can't.
        for _ in 0..20 {
            for rig in [&rig, &newcomer] {
                assert_ne!(rig.goods(1).await.source(), Source::Hit);
            }
            tokio::time::sleep(millis(10)).await;
        }

        db.run(&set("enabled = 0")).await;
        commit.await.unwrap();
        for rig in [&rig, &newcomer] {
            rig.goods(11).await.assert_name("new");
            rig.assert_current("goods/1", Some("new")).await;
            rig.assert_current("goods/2", None).await;
        }
    }

    async fn statement_format_writes_are_followed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create view alias as select * from goods").await;
        let rig = Rig::start(&db, "").await;

        for table in ["goods", "alias"] {
            rig.cache("goods", [1, 11]).await;
            let update = format!("update {table} set name = '{table}' where id = 1");
            db.run(&format!("set binlog_format = STATEMENT; {update}")).await;
            rig.assert_current("goods/1", Some(table)).await;
        }
        db.run("set binlog_format = STATEMENT; insert into goods values (11, 'new', '')").await;
        rig.goods(11).await.assert_name("new");
    }

    async fn compressed_events_are_followed(engine: Engine) {
        let options = [
            "--loose-log-bin-compress=ON",
            "--loose-log-bin-compress-min-len=10",
            "--loose-binlog-transaction-compression=ON",
        ];
        let db = with_options(engine, &options).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1, 2, 11]).await;

        let name = "compressible ".repeat(15);
        db.rename(1, &name).await;
        rig.assert_current("goods/1", Some(&name)).await;
        db.run(&format!("insert into goods values (11, '{name}', '')")).await;
        rig.goods(11).await.assert_name(&name);
        rig.goods(2).await.ok();
        db.run("truncate table goods").await;
        rig.assert_current("goods/2", None).await;
    }

    async fn minimal_row_images_reach_every_key(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create unique index by_name on goods (name)").await;
        let settings = "tables = { goods = {}, by_name = { source = 'goods', key = ['name'] } }";
        let rig = Rig::start(&db, settings).await;
        rig.goods(1).await.ok();
        rig.get("by_name/item 1").await.ok();

        db.run("set binlog_row_image = MINIMAL; update goods set name = 'new' where id = 1").await;
        rig.assert_current("goods/1", Some("new")).await;
        rig.assert_current("by_name/item 1", None).await;
        rig.assert_current("by_name/new", Some("new")).await;
    }

    async fn rotation_is_not_a_gap(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=2).await;

        db.run("flush binary logs; flush binary logs").await;
        rig.goods(2).strict().await.assert_row("item 2", Source::Hit);
        db.rename(1, "new").await;
        rig.assert_current("goods/1", Some("new")).await;
        rig.goods(2).await.assert_row("item 2", Source::Hit);
    }

    async fn table_filtered_from_the_binlog_has_no_feed(engine: Engine) {
        for option in ["--binlog-ignore-db=shop", "--binlog-do-db=other", "--skip-log-bin"] {
            let db = with_options(engine, &[option]).await;
            let rig = Rig::start(&db, "").await;

            assert_eq!(rig.status("tables/goods/feed/coverage").await, "none", "{option}");
            rig.goods(1).await.assert_name("item 1");
        }
    }

    async fn table_of_the_same_name_in_another_database_is_ignored(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create database other; create table other.goods (name text, id int primary key)")
            .await;
        let rig = Rig::start(&db, "").await;
        rig.goods(1).await.ok();

        db.run("insert into other.goods values ('other', 1)").await;
        rig.goods(1).strict().await.assert_row("item 1", Source::Hit);
        db.run("use other; truncate shop.goods").await;
        rig.assert_current("goods/1", None).await;
    }

    async fn partition_changes_are_followed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run(
            "alter table goods partition by range (id)
             (partition low values less than (5), partition high values less than maxvalue)",
        )
        .await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=10).await;

        db.run("update goods set id = 20 where id = 1").await;
        rig.assert_current("goods/1", None).await;
        rig.assert_current("goods/20", Some("item 1")).await;
        db.run("alter table goods truncate partition low").await;
        rig.assert_current("goods/2", None).await;
    }

    async fn prepared_transaction_is_seen_when_it_commits(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        let mut writer = db.connect().await;

        writer.run("xa start 'x'; update goods set name = 'new' where id = 1").await;
        writer.run("xa end 'x'; xa prepare 'x'").await;
        rig.assert_current("goods/1", Some("item 1")).await;
        writer.run("xa commit 'x'").await;
        rig.assert_current("goods/1", Some("new")).await;
    }

    async fn key_is_found_behind_columns_of_every_type(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            r#"create table wide (a decimal(40, 10), b json, c datetime(6), d time(3), e bit(9),
                   f enum('x'), g set('y'), h char(100), i mediumblob, j geometry, k year, l float,
                   id mediumint primary key, name text);
               insert into wide values (1.5, '{"a": [1]}', now(6), '-1:2:3.4', 5, 'x', 'y', 'h',
                   'i', point(1, 2), 2006, 0.5, -1, 'old');
               insert into wide (id, name) values (2, 'old')"#,
        )
        .await;
        let rig = Rig::start(&db, "[tables.wide]").await;
        rig.batch("wide", [-1, 2]).await.ok();

        db.run("update wide set name = 'new' where id = -1").await;
        rig.assert_current("wide/-1", Some("new")).await;
        rig.get("wide/2").await.assert_row("old", Source::Hit);
    }

    async fn swapped_table_is_described_again_however_the_statement_is_written(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        db.run(
            "create table spare (category integer default 7, name text, id integer primary key);
             insert into spare (id, name) values (1, 'spare')",
        )
        .await;
        let rig = Rig::start(&db, "").await;
        let swap = r#"RENAME TABLE "goods" TO old, spare TO "goods", old TO spare"#;
        let mut forms = vec![format!("/*migration*/ {swap}"), format!("/**/ {swap} /* done */")];
        if db.is_mariadb() {
            forms.push(format!("SET STATEMENT lock_wait_timeout = 9 FOR {swap}"));
            forms.push(format!("/*M!100100 {swap} */"));
        }

        for (id, form) in (2..).zip(forms) {
            db.run(&form).await;
            rig.goods(1).strict().await.ok();
            rig.settle().await;
            rig.cache("goods", [1, id]).await;
            db.rename(1, &format!("new {id}")).await;
            db.run(&format!("insert into goods (id, name) values ({id}, 'added')")).await;
            rig.assert_current("goods/1", Some(&format!("new {id}"))).await;
            rig.goods(id).await.assert_name("added");
        }
    }

    async fn binlog_filter_on_any_database_leaves_no_feed(engine: Engine) {
        for option in ["--binlog-do-db=shop", "--binlog-ignore-db=other"] {
            let db = with_options(engine, &[option]).await;
            db.run("create database other").await;
            let rig = Rig::start(&db, "").await;
            rig.cache("goods", [1]).await;

            db.run("use other; truncate shop.goods").await;
            rig.assert_current("goods/1", None).await;
            assert_eq!(rig.status("tables/goods/feed/coverage").await, "none", "{option}");
        }
    }

    async fn table_that_a_replica_does_not_replay_has_no_feed(engine: Engine) {
        let mut db = Database::with_goods(engine, 1).await;
        db.create_goods("skipped", 1).await;
        let mut replica = db.replica().await;
        replica.options.push("--replicate-wild-ignore-table=shop.skip%".into());
        replica.restart().await;
        let rig = Rig::start(&replica, "tables = { goods = {}, skipped = {} }").await;

        assert_eq!(rig.status("tables/skipped/feed/coverage").await, "none");
        assert_eq!(rig.status("tables/goods/feed/coverage").await, "keys");
    }

    async fn statement_that_only_starts_like_a_harmless_one_is_followed(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        db.run(
            "create function restock() returns integer deterministic
             begin update goods set name = 'restocked'; return 1; end",
        )
        .await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1]).await;

        if db.is_mariadb() {
            db.run("set binlog_format = STATEMENT; analyze update goods set name = 'new'").await;
            rig.assert_current("goods/1", Some("new")).await;
        }
        let mut writer = db.connect().await;
        let copy = "set binlog_format = STATEMENT; create table copy select restock() as n";
        // MySQL refuses it.
        if writer.try_run(copy).await.is_ok() {
            rig.assert_current("goods/1", Some("restocked")).await;
        }
    }
);
