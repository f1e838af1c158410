//! SQLite's trigger log, and its fallback with no triggers.

use crate::prelude::*;

sqlite!(
    async fn with_no_triggers_any_commit_drops_everything(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, "").await;
        assert_eq!(rig.status("tables/goods/feed/coverage").await, "table");
        rig.cache("goods", [1, 2, 11]).await;

        db.rename(1, "new").await;
        rig.wait_for_name("goods/1", Some("new")).await;
        rig.goods(2).await.assert_row("item 2", Source::Miss);
        db.insert_goods("goods", 11..=11).await;
        rig.goods(11).await.assert_name("item 11");
    }

    async fn install_turns_wal_on(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        assert_eq!(db.value("pragma journal_mode").await, "delete");

        Rig::with_feed(&db, "").await;
        assert_eq!(db.value("pragma journal_mode").await, "wal");
    }

    async fn writers_conflict_clause_loses_no_change(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create unique index by_name on goods (name)").await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=11).await;

        db.run("insert or ignore into goods values (1, 'ignored', ''), (11, 'new', '')").await;
        rig.goods(11).await.assert_name("new");
        rig.assert_current("goods/1", Some("item 1")).await;
        db.run("update or replace goods set name = 'item 3' where id = 2").await;
        rig.assert_current("goods/2", Some("item 3")).await;
        rig.assert_current("goods/3", None).await;
    }

    async fn replace_is_followed_through_an_index_made_after_the_triggers(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        db.run("create unique index by_name on goods (lower(name))").await;
        rig.assert_current("goods/1", Some("item 1")).await;

        db.run("replace into goods values (11, 'ITEM 1', '')").await;
        rig.assert_current("goods/1", None).await;
    }

    async fn table_without_rowid_is_followed(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table goods (id integer primary key, name, category) without rowid").await;
        db.insert_goods("goods", 1..=10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=2).await;

        db.rename(1, "new").await;
        rig.assert_current("goods/1", Some("new")).await;
        rig.goods(2).await.assert_row("item 2", Source::Hit);
    }

    async fn log_is_bounded_and_a_reader_behind_its_start_knows_it(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.create_goods("churn", 0).await;
        let rig = Rig::start(&db, "tables = { goods = {}, churn.filter = 'off' }").await;
        rig.cache("goods", [1, 11]).await;

        // One transaction, so that the first changes have left the log before anyone can poll.
        db.run(&format!(
            "begin;
             update goods set name = 'new' where id = 1;
             insert into goods values (11, 'new', '');
             insert or ignore into churn (id) select n from {};
             commit",
            series(1, 250_000)
        ))
        .await;

        assert!(db.number("select count(*) from seawall_log").await <= 150_000);
        rig.goods(11).await.assert_name("new");
        rig.assert_current("goods/1", Some("new")).await;
    }

    async fn triggers_leave_the_writers_own_counters_alone(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        Rig::with_feed(&db, "").await;

        let insert =
            "insert into goods (name) values ('new'); select last_insert_rowid(), changes()";
        assert_eq!(db.run(insert).await, [["11", "1"]]);
    }
);
