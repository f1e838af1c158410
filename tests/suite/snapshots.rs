//! Restarts that are warm and right.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::prelude::*;

const ENTRIES: &str = "tables/goods/entries";
const WARM: &str = "tables.goods.warm = 'auto'";

async fn snapshot(rig: &Rig) {
    rig.admin.post("/admin/snapshot").await.assert_success();
}

/// Serves, caches rows 1 to 50 and stops, leaving a snapshot for the next start to use.
async fn leave_snapshot(rig: &mut Rig) {
    rig.serve().await;
    rig.cache("goods", 1..=50).await;
    rig.stop().await;
    rig.configure(WARM);
}

every_feed!(
    async fn restart_after_kill_9_is_warm_and_right(engine: Engine) {
        let db = Database::with_goods(engine, 2000).await;
        let mut rig = Rig::with_feed(&db, WARM).await;
        rig.serve_binary().await;
        snapshot(&rig).await;
        db.rename(1, "before the kill").await;
        rig.assert_current("goods/1", Some("before the kill")).await;
        rig.kill();

        db.run("update goods set name = 'new' where id = 2; delete from goods where id = 3").await;
        db.insert_goods("goods", 2001..=2001).await;
        rig.serve_binary().await;

        assert!(rig.count("tables/goods/rows_loaded").await <= 20, "the table was read again");
        for first in [4, 1001] {
            assert_eq!(rig.batch("goods", first..first + 997).await.source(), Source::Hit);
        }
        rig.goods(1).await.assert_name("before the kill");
        rig.goods(2).await.assert_name("new");
        assert_eq!(rig.goods(3).await.name(), None);
        rig.goods(2001).await.assert_name("item 2001");
    }

    async fn truncate_while_stopped_voids_the_snapshot(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let mut rig = Rig::with_feed(&db, "").await;
        leave_snapshot(&mut rig).await;

        db.run(db.pick("truncate goods", "truncate goods", "delete from goods")).await;
        rig.launch().await;
        assert_eq!(rig.batch("goods", 1..=50).await.ok(), json!(vec![Value::Null; 50]));
    }

    async fn with_no_feed_the_snapshot_is_only_a_warm_up_list(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let mut rig = Rig::without_feed(&db, "").await;
        leave_snapshot(&mut rig).await;
        db.run("update goods set name = 'new'").await;

        rig.launch().await;
        rig.goods(50).await.assert_name("new");
        rig.settle().await;
        assert_eq!(rig.count(ENTRIES).await, 50);
        rig.goods(1).await.assert_row("new", Source::Hit);
    }

    async fn snapshot_of_another_database_never_passes_as_fresh(engine: Engine) {
        let mut db = Database::with_goods(engine, 100).await;
        let second = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let created = second();
        db.run("update goods set name = 'first'").await;
        let mut rig = Rig::with_feed(&db, "").await;
        leave_snapshot(&mut rig).await;

        // The same address, accounts, schema and length of history. MariaDB has no identity of
        // its own, so two servers made in the same second could not be told apart.
        eventually("the next second", async || second() > created).await;
        let mut other = Database::with_goods(engine, 100).await;
        other.run("update goods set name = 'other'").await;
        Rig::with_feed(&other, "").await;
        db.restore(other.backup().await).await;

        rig.launch().await;
        rig.goods(1).await.assert_name("other");
        rig.settle().await;
        rig.goods(2).await.assert_row("other", Source::Hit);
    }

    async fn snapshot_of_other_columns_never_passes_as_fresh(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let mut rig = Rig::with_feed(&db, "").await;
        leave_snapshot(&mut rig).await;

        db.run("alter table goods add stock integer default 5").await;
        rig.launch().await;
        assert_eq!(rig.goods(1).await.ok()["stock"], 5);
        rig.settle().await;
        rig.stop().await;

        rig.configure("tables.goods.columns = ['id', 'stock']");
        rig.launch().await;
        assert_eq!(rig.goods(1).await.ok(), json!({"id": 1, "stock": 5}));
        rig.settle().await;
        rig.stop().await;

        rig.configure("tables.goods.where = 'id > 1'");
        rig.launch().await;
        assert_eq!(rig.goods(1).await.status, 404);
    }
);

every_server_feed!(
    async fn with_the_database_down_the_snapshot_is_served_stale(engine: Engine) {
        let mut db = Database::with_goods(engine, 100).await;
        let mut rig = Rig::with_feed(&db, "database.timeout = '2s'\nwarm.deadline = '2s'").await;
        leave_snapshot(&mut rig).await;
        db.rename(1, "new").await;
        db.stop().await;

        rig.launch().await;
        rig.wait_for("ready", true).await;
        rig.goods(1).await.assert_row("item 1", Source::Stale);
        rig.goods(1).strict().await.assert_unavailable();
        rig.goods(51).await.assert_unavailable();

        db.resume().await;
        rig.wait_for_name("goods/1", Some("new")).await;
        rig.wait_for("tables/goods/feed/state", "live").await;
        eventually("a fresh hit", async || rig.goods(2).await.source() == Source::Hit).await;
    }

    async fn snapshot_rows_obey_stale_if_error(engine: Engine) {
        let mut db = Database::with_goods(engine, 100).await;
        let mut rig = Rig::with_feed(&db, "database.timeout = '2s'").await;
        leave_snapshot(&mut rig).await;
        db.stop().await;

        rig.clock.advance(seconds(2 * 3600 + 60));
        rig.launch().await;
        rig.goods(1).await.assert_unavailable();
    }

    async fn snapshot_row_is_not_fresh_until_the_feed_has_replayed(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let mut rig = Rig::with_feed(&db, "").await;
        leave_snapshot(&mut rig).await;
        db.rename(1, "new").await;

        rig.proxy().delay(Some(Traffic::Feed), 300..=300);
        rig.launch().await;
        rig.goods(1).await.assert_name("new");
    }
);

mysql!(
    async fn gap_while_stopped_makes_the_snapshot_a_warm_up_list(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let mut rig = Rig::with_feed(&db, "").await;
        leave_snapshot(&mut rig).await;
        db.rename(1, "new").await;
        crate::feed_mysql::purge_binlog(&db).await;

        rig.serve().await;
        rig.goods(1).await.assert_row("new", Source::Hit);
        assert_eq!(rig.count(ENTRIES).await, 50);
    }
);

every_trigger_feed!(
    async fn feed_reinstalled_while_stopped_is_a_gap(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let mut rig = Rig::with_feed(&db, "").await;
        leave_snapshot(&mut rig).await;
        rig.uninstall_feed().await.unwrap();
        db.rename(1, "new").await;
        rig.install_feed().await.unwrap();

        rig.serve().await;
        rig.goods(1).await.assert_row("new", Source::Hit);
    }
);

sqlite!(
    async fn cut_or_corrupt_snapshot_gives_no_wrong_answer(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.serve().await;
        let expected = rig.batch("goods", 1..=100).await.ok();
        rig.stop().await;
        rig.configure(WARM);
        let file = rig.data_dir().join("snapshot");
        let whole = fs::read(&file).unwrap();

        for at in (0..whole.len()).step_by(whole.len() / 12).chain([8, 12, whole.len() - 1]) {
            let mut flipped = whole.clone();
            flipped[at] ^= 0x41;
            for damaged in [&whole[..at], &flipped] {
                fs::write(&file, damaged).unwrap();
                rig.serve().await;
                assert_eq!(rig.batch("goods", 1..=100).await.ok(), expected, "damage at {at}");
                rig.stop().await;
            }
        }
    }

    async fn restart_does_not_extend_a_ttl(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let mut rig = Rig::with_feed(&db, "tables.goods = { ttl = '1000s', jitter = 0.0 }").await;
        leave_snapshot(&mut rig).await;

        rig.clock.advance(seconds(400));
        rig.serve().await;
        assert!((500_000..=600_000).contains(&rig.ttl_ms("goods/1").await.unwrap()));
    }

    async fn smaller_cache_restores_the_hottest_rows(engine: Engine) {
        let db = Database::with_goods(engine, 2000).await;
        let mut rig = Rig::start(&db, WARM).await;
        let hot = || (1..=2000).step_by(100);
        for _ in 0..5 {
            rig.cache("goods", hot()).await;
        }
        rig.stop().await;

        rig.configure("cache.max_entries = 200");
        rig.serve().await;
        assert_eq!(rig.batch("goods", hot()).await.source(), Source::Hit);
    }

    async fn periodic_snapshot_is_private_and_leaves_out_local_only_rows(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        db.create_goods("private", 100).await;
        db.run("update private set name = 'not for the disk'").await;
        let settings = "snapshot.interval = '100ms'
            tables = { goods.warm = 'auto', private = { warm = 'auto', local_only = true } }";
        let rig = Rig::start(&db, settings).await;
        let file = rig.data_dir().join("snapshot");
        let holds =
            |text| String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).contains(text);

        eventually("a snapshot", async || holds("item 100")).await;
        snapshot(&rig).await;
        assert!(!holds("not for the disk"));
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o077, 0);
    }

    async fn unwritable_data_folder_fails_only_the_snapshot(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let mut rig = Rig::with_feed(&db, WARM).await;
        // A file in the folder's place stops root too.
        fs::write(rig.data_dir(), "").unwrap();
        rig.serve().await;

        assert!(rig.admin.post("/admin/snapshot").await.status >= 500);
        rig.degrade(json!({"mode": "cache_only"})).await;
        rig.goods(1).await.assert_row("item 1", Source::Hit);
        rig.stop().await;
    }
);
