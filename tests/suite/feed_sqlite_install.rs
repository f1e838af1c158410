//! What SQLite's triggers do to the application, and what `feed install` and `check` say of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::prelude::*;

/// How many instructions SQLite runs for a statement and its triggers.
fn work_of(db: &Database, sql: &str) -> u64 {
    let mut connection = rusqlite::Connection::open(db.data().join("shop.db")).unwrap();
    connection.execute_batch("select * from goods limit 0").unwrap();
    let steps = Arc::new(AtomicU64::new(0));
    let counter = steps.clone();
    let count = move || counter.fetch_add(1, Relaxed) == u64::MAX;
    connection.progress_handler(1, Some(count)).unwrap();
    connection.execute_batch(sql).unwrap();
    steps.load(Relaxed)
}

/// Makes the triggers as the first release wrote them, which is without their guards.
async fn strip_guards(db: &Database) {
    let guarded = "select name, sql from sqlite_master where sql glob '* LIMIT -EXISTS *'";
    let guard = regex::Regex::new(r" LIMIT -EXISTS .*'\);").unwrap();
    for trigger in db.run(guarded).await {
        db.run(&format!("drop trigger {}; {}", trigger[0], guard.replace_all(&trigger[1], ";")))
            .await;
    }
}

sqlite!(
    async fn a_dropped_log_is_reported_and_install_repairs_it(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::without_feed(&db, "").await;
        let installed = outcome(rig.command(&["feed", "install"])).await.unwrap();
        assert_mentions(
            &installed,
            &["Alembic", "include_name=", "tablesFilter: ['!seawall_log']"],
        );
        rig.serve().await;

        db.run("drop table seawall_log").await;
        assert!(db.connect().await.try_run("delete from goods where id = 2").await.is_err());
        let words = ["writes to goods are failing", "seawall_log is gone", "seawall feed install"];
        assert_mentions(&outcome(rig.command(&["check"])).await.unwrap(), &words);
        rig.wait_for("tables/goods/feed/coverage", "table").await;
        assert_mentions(rig.status("tables/goods/feed/advice").await.as_str().unwrap(), &words);

        rig.install_feed().await.unwrap();
        db.rename(1, "new").await;
        rig.wait_for("tables/goods/feed/coverage", "keys").await;
        rig.assert_current("goods/1", Some("new")).await;
        assert!(!outcome(rig.command(&["check"])).await.unwrap().contains("failing"));
    }

    async fn a_table_of_the_applications_own_named_as_the_log_is_left_alone(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create table seawall_log (id integer primary key, tag, note)").await;
        let rig = Rig::without_feed(&db, "").await;

        let refusal = format!("{:#}", rig.install_feed().await.unwrap_err());
        assert_mentions(&refusal, &["nothing was changed", "seawall_log", "rename"]);
        rig.uninstall_feed().await.unwrap();
        assert_eq!(db.number("select count(*) from sqlite_master").await, 2);
        assert_eq!(db.value("pragma journal_mode").await, "delete");
    }

    async fn writes_never_scan_whatever_becomes_of_a_unique_index(engine: Engine) {
        const ROWS: u64 = 5000;
        let plain = "create unique index by_name on goods (name)";
        let partial =
            "create unique index by_name on goods (name) /* why */ where category = 'hot'";
        for (index, migration) in [
            (plain, "drop index by_name"),
            (plain, "drop index by_name; create index by_name on goods (category)"),
            (partial, "select 1"),
        ] {
            let db = Database::with_goods(engine, ROWS).await;
            db.run(index).await;
            Rig::with_feed(&db, "").await;
            db.run(migration).await;

            for write in [
                "insert into goods (name) values ('a')",
                "update goods set name = 'b' where id = 1",
            ] {
                let work = work_of(&db, write);
                assert!(work < ROWS / 5, "{work} steps for {write} after {index}; {migration}");
            }
        }
    }

    async fn install_replaces_unguarded_triggers_and_removes_useless_ones(engine: Engine) {
        let db = Database::with_goods(engine, 5000).await;
        db.run("create unique index by_name on goods (name)").await;
        let rig = Rig::with_feed(&db, "").await;

        strip_guards(&db).await;
        rig.install_feed().await.unwrap();
        db.run("drop index by_name").await;
        assert!(work_of(&db, "insert into goods (name) values ('a')") < 1000);

        strip_guards(&db).await;
        assert!(work_of(&db, "insert into goods (name) values ('b')") > 5000);
        rig.install_feed().await.unwrap();
        assert!(work_of(&db, "insert into goods (name) values ('c')") < 1000);

        db.run("create unique index folded on goods (lower(name))").await;
        rig.install_feed().await.unwrap();
        let logged = db.number("select count(*) from seawall_log").await;
        db.rename(1, "new").await;
        assert_eq!(db.number("select count(*) from seawall_log").await, logged);
    }
);
