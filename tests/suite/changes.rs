//! Ordinary writes, by anyone, reach the cache.

use crate::prelude::*;

every_feed!(
    async fn change_reaches_plain_reads_and_drops_only_its_row(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        assert_eq!(rig.status("tables/goods/feed/coverage").await, "keys");
        rig.cache("goods", 1..=10).await;

        db.rename(1, "new").await;
        db.run("delete from goods where id = 2").await;
        rig.wait_for_name("goods/1", Some("new")).await;
        rig.wait_for_name("goods/2", None).await;
        assert_eq!(rig.batch("goods", 3..=10).await.source(), Source::Hit);
    }

    async fn strict_read_sees_each_commit_and_otherwise_comes_from_memory(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let settings = "feed.poll_interval = '1s'
            tables.goods = {}
            tables.strict = { source = 'goods', consistency = 'strict' }";
        let rig = Rig::start(&db, settings).await;
        rig.goods(2).await.ok();
        rig.goods(2).strict().await.assert_row("item 2", Source::Hit);
        assert_eq!(rig.queries().await, 1);
        let mut writer = db.connect().await;

        for round in 0..45 {
            writer.run(&format!("update goods set name = 'v{round}' where id = 1")).await;
            let row = match round % 3 {
                0 => rig.goods(1).strict().await.ok(),
                1 => rig.batch("goods", [1]).strict().await.ok()[0].take(),
                _ => rig.get("strict/1").await.ok(),
            };
            assert_eq!(row["name"], format!("v{round}"));
        }
    }

    async fn changed_keys_in_use_are_reloaded_in_batches(engine: Engine) {
        let db = Database::with_goods(engine, 200).await;
        let mut rig = Rig::start(&db, "").await;
        for _ in 0..5 {
            rig.cache("goods", 1..=200).await;
        }
        rig.reset_queries().await;

        db.run("update goods set name = 'new'").await;
        rig.wait_for("tables/goods/rows_loaded", 400).await;
        rig.wait_for("tables/goods/entries", 200).await;
        rig.goods(200).await.assert_row("new", Source::Hit);
        assert!(rig.queries().await <= 20);
    }

    async fn rollback_changes_nothing(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "tables.goods.filter = 'off'").await;
        rig.goods(1).await.ok();
        let mut writer = db.connect().await;

        writer.run("begin").await;
        writer
            .run("update goods set name = 'doomed'; insert into goods values (11, 'doomed', '')")
            .await;
        rig.assert_current("goods/2", Some("item 2")).await;
        rig.assert_current("goods/11", None).await;
        writer.run("rollback").await;

        rig.goods(1).strict().await.assert_row("item 1", Source::Hit);
        rig.assert_current("goods/2", Some("item 2")).await;
        rig.assert_current("goods/11", None).await;
    }

    async fn changed_primary_key_moves_the_row(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1, 99]).await;

        db.run("update goods set id = 99 where id = 1").await;
        rig.goods(99).await.assert_name("item 1");
        rig.assert_current("goods/1", None).await;
    }

    async fn changed_email_shows_under_both_keys(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            "create table users (id integer primary key, email varchar(50) unique, name text);
             insert into users values (1, 'old@example.com', 'Ada'), (2, null, 'Nobody')",
        )
        .await;
        let settings = "tables = { users = {}, by_email = { source = 'users', key = ['email'] } }";
        let rig = Rig::start(&db, settings).await;
        assert_eq!(rig.get("users/1").await.ok(), rig.get("by_email/old@example.com").await.ok());
        assert_eq!(rig.get("by_email/new@example.com").await.name(), None);

        db.run("update users set email = 'new@example.com' where id = 1").await;
        rig.get("by_email/new@example.com").await.assert_name("Ada");
        rig.assert_current("by_email/old@example.com", None).await;
        assert_eq!(rig.get("users/1").strict().await.ok()["email"], "new@example.com");

        db.run("update users set name = 'Grace'").await;
        rig.assert_current("by_email/new@example.com", Some("Grace")).await;
        db.run("update users set email = null").await;
        rig.assert_current("by_email/new@example.com", None).await;
    }

    async fn soft_delete_and_its_undoing_are_followed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("alter table goods add deleted integer").await;
        db.run("update goods set deleted = 1 where id = 2").await;
        let settings = "tables.goods = { where = 'deleted is null', columns = ['id', 'name'] }";
        let rig = Rig::start(&db, settings).await;
        rig.cache("goods", 1..=2).await;

        db.run("update goods set deleted = 1 where id = 1").await;
        rig.assert_current("goods/1", None).await;
        db.run("update goods set deleted = null").await;
        rig.goods(1).await.assert_name("item 1");
        rig.goods(2).await.assert_name("item 2");
    }

    async fn truncate_empties_the_cache(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=10).await;

        db.run(db.pick("truncate goods", "/* nightly */ TRUNCATE `goods`", "delete from goods"))
            .await;
        rig.assert_current("goods/1", None).await;
        db.insert_goods("goods", 2..=2).await;
        rig.goods(2).await.assert_name("item 2");
    }

    async fn cascades_reach_children_and_grandchildren(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        db.run(
            "create table parts (id integer primary key, goods integer, name text,
                 foreign key (goods) references goods (id) on delete cascade on update cascade);
             create table screws (id integer primary key, part integer, name text,
                 foreign key (part) references parts (id) on delete cascade);
             insert into parts values (1, 1, 'part'), (2, 2, 'part');
             insert into screws values (1, 1, 'screw')",
        )
        .await;
        // The parent is not served.
        let rig = Rig::start(&db, "[tables.parts]\n[tables.screws]").await;
        rig.cache("parts", 1..=2).await;
        rig.cache("screws", [1]).await;

        db.run("delete from goods where id = 1").await;
        rig.assert_current("parts/1", None).await;
        rig.assert_current("screws/1", None).await;
        assert_eq!(rig.get("parts/2").await.ok()["goods"], 2);
        db.run("update goods set id = 20 where id = 2").await;
        assert_eq!(rig.get("parts/2").strict().await.ok()["goods"], 20);
    }

    async fn upsert_is_followed_whether_it_inserts_or_updates(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1, 11]).await;

        let standard = "on conflict (id) do update set";
        let upsert = db.pick(standard, "on duplicate key update", standard);
        db.run(&format!(
            "insert into goods values (1, '', ''), (11, 'inserted', '') {upsert} name = 'updated'"
        ))
        .await;
        rig.assert_current("goods/1", Some("updated")).await;
        rig.assert_current("goods/11", Some("inserted")).await;
    }

    async fn small_column_is_updated_beside_a_large_one(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let large: String = std::iter::repeat_with(fastrand::alphanumeric).take(100_000).collect();
        db.run(&format!("alter table goods add notes {}", db.pick("text", "longtext", "text")))
            .await;
        db.run(&format!("update goods set notes = '{large}'")).await;
        let rig = Rig::start(&db, "").await;
        rig.goods(1).await.ok();

        db.rename(1, "new").await;
        let answer = rig.goods(1).strict().await;
        answer.assert_name("new");
        assert!(answer.ok()["notes"] == large);
    }

    async fn million_row_update_is_followed_in_bounded_memory(engine: Engine) {
        let db = Database::with_goods(engine, 1_000_000).await;
        let mut rig = Rig::with_feed(&db, "tables.goods.filter = 'off'").await;
        rig.serve_binary().await;
        let sample = || (1..=1_000_000).step_by(1001);
        rig.cache("goods", sample()).await;
        let before = rig.binary().resident_bytes();

        let mut writer = db.connect().await;
        let update = tokio::spawn(async move { writer.run("update goods set name = 'new'").await });
        let mut peak = before;
        while !update.is_finished() {
            peak = peak.max(rig.binary().resident_bytes());
            tokio::time::sleep(millis(200)).await;
        }
        update.await.unwrap();
        let all_new = |rows: Value| rows.as_array().unwrap().iter().all(|row| row["name"] == "new");
        assert!(all_new(rig.batch("goods", sample().step_by(2)).strict().await.ok()));
        eventually("plain reads to follow", async || {
            peak = peak.max(rig.binary().resident_bytes());
            all_new(rig.batch("goods", sample()).await.ok())
        })
        .await;

        eventually("the feed to catch up", async || {
            peak = peak.max(rig.binary().resident_bytes());
            rig.goods(1).strict().await.source() == Source::Hit
        })
        .await;
        assert!(peak - before < 48 << 20, "grew from {before} to {peak} bytes");
    }

    async fn sidecars_with_different_tables_follow_one_database(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.create_goods("other", 10).await;
        db.run("create unique index by_name on goods (name)").await;
        let first = Rig::start(&db, "").await;
        let second = Rig::start(&db, "tables = { other = {}, goods.key = ['name'] }").await;
        first.settle().await;
        first.goods(1).await.ok();
        second.get("goods/item 1").await.ok();
        second.get("other/1").await.ok();

        db.run("delete from goods where id = 1; delete from other where id = 1").await;
        for (rig, table, key) in
            [(&first, "goods", "1"), (&second, "goods", "item 1"), (&second, "other", "1")]
        {
            rig.assert_current(&format!("{table}/{key}"), None).await;
            assert_eq!(rig.status(&format!("tables/{table}/feed/coverage")).await, "keys");
        }
    }
);

matrix!([mysql sqlite]
    async fn replace_drops_the_row_that_it_displaces(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create unique index by_name on goods (name)").await;
        let settings = "tables = { goods = {}, by_name = { source = 'goods', key = ['name'] } }";
        let rig = Rig::start(&db, settings).await;
        rig.cache("goods", 1..=2).await;
        rig.get("by_name/item 2").await.ok();

        db.run("replace into goods values (11, 'item 1', '')").await;
        rig.assert_current("goods/1", None).await;
        rig.assert_current("goods/11", Some("item 1")).await;
        db.run("replace into goods values (2, 'new', '')").await;
        rig.assert_current("goods/2", Some("new")).await;
        rig.assert_current("by_name/item 2", None).await;
    }
);
