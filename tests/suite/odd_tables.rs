//! Tables and servers that are unusual, yet real.

use crate::prelude::*;
use crate::support::database::postgres_program;

every_feed!(
    async fn pages_go_on_past_keys_that_nobody_can_ask_for(engine: Engine) {
        let db = Database::start(engine).await;
        let (kind, odd) =
            db.pick(("date", "'-infinity'"), ("date", "'0000-00-00'"), ("integer", "-0.5"));
        let real = db.pick("2024-01-01", "2024-01-01", "7");
        db.run(&format!(
            "create table goods (since {kind}, n integer, name varchar(20), primary key (since, n));
             insert into goods select {odd}, n, 'odd' from {};
             insert into goods values ('{real}', 1, 'real')",
            series(1, 1000),
        ))
        .await;
        let rig = Rig::start(&db, "tables.goods.warm = 'auto'").await;
        assert_eq!(rig.count("tables/goods/filter/keys").await, 1);
        rig.get(&format!("goods/{real}/1")).await.assert_row("real", Source::Hit);
    }

    async fn warm_up_serves_neither_of_a_views_two_rows_for_one_key(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        db.run("create view twice as select * from goods union all select 2, 'twin', ''").await;
        let rig = Rig::start(&db, "tables.twice = { key = ['id'], warm = 'auto' }").await;

        rig.get("twice/1").await.assert_row("item 1", Source::Hit);
        rig.get("twice/2").await.assert_problem(503, "unreadable-row");
    }

    async fn a_condition_on_the_clock_has_no_feed_and_one_on_columns_has(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table goods (id integer primary key, current_version integer, due date)")
            .await;
        let clock = db.pick("due > now()", "due > curdate()", "due > datetime()");
        let settings = format!(
            "[tables.timed]\nsource = 'goods'\nwhere = '{clock}'\n[tables.goods]\nwhere = 'current_version = 1 and date(due) is not null'"
        );
        let rig = Rig::start(&db, &settings).await;
        assert_eq!(rig.status("tables/timed/feed/coverage").await, "none");
        assert_eq!(rig.status("tables/goods/feed/coverage").await, "keys");
    }
);

postgres!(
    async fn writes_work_and_are_followed_after_a_restore_of_the_schema_alone(engine: Engine) {
        let (source, copy) = (Database::with_goods(engine, 1).await, Database::start(engine).await);
        Rig::with_feed(&source, "").await;
        let dump = copy.folder().join("schema.sql");
        let client = |name| std::process::Command::new(postgres_program(name));
        crate::support::process::run(
            client("pg_dump").args(["--schema-only", &source.url(ADMIN), "-f"]).arg(&dump),
        );
        crate::support::process::run(client("psql").args([&copy.url(ADMIN), "-f"]).arg(&dump));
        copy.insert_goods("goods", 1..=5000).await;

        let mut rig = Rig::new(&copy, READER, "").await;
        rig.serve().await;
        rig.wait_for("tables/goods/feed/coverage", "keys").await;
        rig.cache("goods", [1]).await;
        copy.rename(1, "new").await;
        rig.assert_current("goods/1", Some("new")).await;
        assert_eq!(rig.count("tables/goods/feed/changes").await, 1);
    }

    async fn a_change_inside_a_columns_type_is_seen(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create type mood as enum ('sad'); create domain feeling as mood; create type day as (felt feeling[]);
                create table goods (id integer primary key, name day); insert into goods values (1, row('{sad}'))").await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1]).await;
        db.run("alter type mood rename value 'sad' to 'glad'").await;
        assert_eq!(rig.goods(1).strict().await.ok()["name"], json!({ "felt": ["glad"] }));
        db.run("alter type day rename attribute felt to had").await;
        assert_eq!(rig.goods(1).strict().await.ok()["name"], json!({ "had": ["glad"] }));
    }

    async fn a_key_that_only_the_server_can_refuse_fails_alone(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create extension ltree; create table goods (path ltree primary key); insert into goods values ('a.b')").await;
        let rig = Rig::start(&db, "").await;
        for _ in 0..4 {
            let answer = rig.get("goods?ids=a..b,a.b&partial=true").strict().await.ok();
            assert_eq!(
                (&answer[0]["status"], &answer[1]["row"]),
                (&json!(400), &json!({ "path": "a.b" }))
            );
        }
    }
);

mysql!(
    async fn a_failed_query_leaves_no_dirty_read_to_the_next(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        db.create_goods("other", 1).await;
        db.run("create view listed as select * from other").await;
        let settings = "database.max_connections = 1\ndatabase.timeout = '1s'\n[tables.goods]\n[tables.listed]\nkey = ['id']";
        let rig = Rig::start(&db, settings).await;
        let (mut locker, mut writer) = (db.connect().await, db.connect().await);
        writer.run("begin; update other set name = 'uncommitted'").await;
        locker.run("lock tables goods write").await;
        rig.goods(1).await.assert_unavailable();
        let answer = retry("an answer", async || {
            Some(rig.get("listed/1").await)
                .filter(|answer| answer.status == 200)
                .ok_or_else(String::new)
        });
        answer.await.assert_name("item 1");
    }

    async fn a_read_of_a_myisam_table_leaves_no_dirty_read_to_the_next(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        db.create_goods("other", 1).await;
        db.run("alter table goods engine = MyISAM; create view listed as select * from other")
            .await;
        let settings =
            "database.max_connections = 1\n[tables.goods]\n[tables.listed]\nkey = ['id']";
        let rig = Rig::start(&db, settings).await;
        let mut writer = db.connect().await;
        writer.run("begin; update other set name = 'uncommitted'").await;

        rig.goods(1).await.assert_row("item 1", Source::Miss);
        rig.get("listed/1").await.assert_row("item 1", Source::Miss);
    }

    async fn a_table_that_the_binlog_cannot_vouch_for_is_served_with_no_feed(engine: Engine) {
        let mut db = Database::with_goods(engine, 1).await;
        db.run("alter table goods engine = MyISAM; create table merged like goods; alter table merged engine = MERGE union = (goods)").await;
        let mut tables = vec!["goods"];
        // MySQL has no MyRocks.
        if db.is_mariadb() {
            db.options = vec!["--plugin-load-add=ha_rocksdb".into()];
            db.restart().await;
            db.run("create table rocks like goods; alter table rocks engine = RocksDB").await;
            db.insert_goods("rocks", 1..=1).await;
            tables.push("rocks");
        }
        for table in tables {
            let rig = Rig::start(&db, &format!("[tables.{table}]")).await;
            rig.get(&format!("{table}/1")).await.assert_row("item 1", Source::Miss);
            assert_eq!(rig.status(&format!("tables/{table}/feed/coverage")).await, "none");
        }
    }

    async fn a_value_that_the_binlog_library_cannot_read_still_drops_its_row(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        db.run("alter table goods add took time(1)").await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1]).await;
        db.run("update goods set name = 'new', took = '-00:00:01.5'").await;
        rig.assert_current("goods/1", Some("new")).await;
    }

    async fn a_promoted_replica_is_a_primary(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        if db.is_mariadb() {
            db.run("set global gtid_slave_pos = '7-7-7'").await;
        }
        Rig::start(&db, "").await.assert_current("goods/1", Some("item 1")).await;
    }
);

sqlite!(
    async fn a_key_is_compared_as_its_own_index_compares_it(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table goods (shop integer, name text, unique (shop, name collate nocase), unique (name));
                insert into goods values (1, 'a'), (2, 'A')").await;
        let rig = Rig::start(&db, "[tables.goods]\nkey = ['name']\n[tables.by_shop]\nsource = 'goods'\nkey = ['shop', 'name']").await;
        rig.get("goods/a").await.assert_name("a");
        rig.get("goods/A").await.assert_name("A");
        rig.get("by_shop/1/A").await.assert_name("a");
    }

    async fn blobs_in_a_key_column_are_paged_once_and_served_alike_by_miss(engine: Engine) {
        let db = Database::start(engine).await;
        for (table, kind) in [("texts", "text"), ("uuids", "uuid")] {
            let rows =
                format!("select cast(printf('%04d', n) as blob), 'blob' from {}", series(1, 600));
            db.run(&format!("create table {table} (id {kind} primary key, name text); insert into {table} {rows}")).await;
        }
        let rig =
            Rig::start(&db, "[tables.texts]\nwarm = 'auto'\n[tables.uuids]\nwarm = 'auto'").await;
        assert_eq!(
            (rig.count("tables/texts/entries").await, rig.count("tables/uuids/rows_loaded").await),
            (0, 600)
        );
        rig.get("uuids/%5Cx30303037").await.assert_row("blob", Source::Hit);
        rig.admin.delete("/admin/cache/uuids").await.ok();
        rig.get("uuids/%5Cx30303037").await.assert_row("blob", Source::Miss);
    }

    async fn dropping_a_spelling_that_is_not_held_still_drops_its_row(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table people (name text collate nocase); insert into people values ('alice'); create view goods as select * from people").await;
        let rig = Rig::start(&db, "tables.goods.key = ['name']").await;
        rig.get("goods/alice").await.assert_row("alice", Source::Miss);
        rig.admin.delete("/admin/cache/goods/ALICE").await.ok();
        rig.get("goods/alice").await.assert_row("alice", Source::Miss);
    }

    async fn the_feed_installs_on_a_table_that_took_a_followed_ones_name(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let rig = Rig::start(&db, "").await;
        db.run("alter table goods rename to old_goods").await;
        db.create_goods("goods", 1).await;
        rig.wait_for("tables/goods/feed/coverage", "table").await;
        rig.install_feed().await.unwrap();
        rig.wait_for("tables/goods/feed/coverage", "keys").await;
    }
);
