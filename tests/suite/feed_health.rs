//! Feeds that go silent, resume, or find a gap.

use crate::prelude::*;

const STATE: &str = "tables/goods/feed/state";

every_feed!(
    async fn feed_that_nobody_reads_dozes_until_a_read_rouses_it(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let rig = Rig::start(&db, "feed.poll_interval = '1s'").await;
        rig.cache("goods", [1]).await;
        rig.wait_for("tables/goods/feed/dozing", true).await;
        db.rename(1, "new").await;
        rig.goods(1).await.assert_success();
        rig.wait_for("tables/goods/feed/dozing", false).await;
        rig.wait_for_name("goods/1", Some("new")).await;
    }
);

every_server_feed!(
    async fn silent_feed_keeps_entries_fresh_for_ten_seconds_only(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=2).await;
        let _feed = rig.proxy().hold_feed();
        db.run("update goods set name = 'new'").await;

        rig.clock.advance(seconds(2));
        rig.wait_for(STATE, "silent").await;
        let young = rig.goods(1).await;
        assert!(young.source() == Source::Hit && young.ttl() <= Some(10), "{young:?}");
        rig.clock.advance(seconds(9));
        rig.goods(2).await.assert_row("new", Source::Miss);
        rig.goods(2).await.assert_row("new", Source::Hit);
    }

    async fn silent_feed_vouches_for_no_absence_and_no_strict_read(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1, 11]).await;
        let _feed = rig.proxy().hold_feed();
        db.rename(1, "new").await;
        db.insert_goods("goods", 11..=11).await;
        rig.clock.advance(seconds(3));
        rig.wait_for(STATE, "silent").await;

        rig.goods(11).await.assert_row("item 11", Source::Miss);
        rig.goods(1).strict().await.assert_row("new", Source::Miss);
    }

    async fn feed_that_resumes_with_no_gap_restores_trust(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=10).await;
        let feed = rig.proxy().hold_feed();
        db.rename(1, "new").await;
        rig.clock.advance(seconds(60));
        rig.wait_for(STATE, "silent").await;

        rig.proxy().cut();
        feed.open();
        rig.wait_for(STATE, "live").await;
        rig.wait_for_name("goods/1", Some("new")).await;
        assert_eq!(rig.batch("goods", 2..=10).await.source(), Source::Hit);
    }

    async fn connection_that_goes_quiet_without_closing_is_replaced(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "database.timeout = '2s'\ntables.goods.filter = 'off'").await;
        rig.cache("goods", 1..=2).await;

        rig.proxy().black_hole();
        db.rename(1, "new").await;
        let started = std::time::Instant::now();
        rig.wait_for("tables/goods/feed/changes", 1).await;
        assert!(started.elapsed() < seconds(20), "noticed after {:?}", started.elapsed());
        rig.wait_for_name("goods/1", Some("new")).await;
        rig.wait_for(STATE, "live").await;
        rig.goods(2).await.assert_row("item 2", Source::Hit);
    }

    async fn database_restart_is_not_a_gap(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=10).await;

        db.restart().await;
        db.rename(1, "new").await;
        rig.wait_for_name("goods/1", Some("new")).await;
        rig.wait_for(STATE, "live").await;
        assert_eq!(rig.batch("goods", 2..=10).await.source(), Source::Hit);
    }

    async fn purged_log_drops_the_entries_and_rebuilds_the_filter(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.create_goods("churn", 0).await;
        let rig = Rig::start(&db, "tables = { goods = {}, churn.filter = 'off' }").await;
        rig.cache("goods", [1, 11]).await;
        let feed = rig.proxy().hold_feed();
        rig.proxy().cut();

        db.rename(1, "new").await;
        db.insert_goods("goods", 11..=11).await;
        if engine == Engine::Postgres {
            crate::feed_postgres_log::overrun(&db, "churn").await;
        } else {
            crate::feed_mysql::purge_binlog(&db).await;
        }
        rig.proxy().cut();
        feed.open();

        rig.wait_for(STATE, "live").await;
        rig.wait_for_name("goods/1", Some("new")).await;
        rig.settle().await;
        rig.goods(11).await.assert_name("item 11");
    }

    async fn replica_is_followed_refuses_strict_reads_and_is_silent_when_stalled(engine: Engine) {
        let mut primary = Database::with_goods(engine, 10).await;
        let installer = Rig::with_feed(&primary, "").await;
        if primary.is_logical {
            let url = primary.url(ADMIN);
            let install = ["feed", "install", "--for-replicas", "--database-url", &url];
            outcome(installer.command(&install)).await.unwrap();
        }
        if primary.is_mariadb() {
            primary.run(&format!("grant replica monitor on *.* to {READER}")).await;
        }
        let replica = primary.replica().await;
        let mut rig = Rig::new(&replica, READER, "").await;
        rig.serve().await;
        assert_mentions(&outcome(rig.command(&["check"])).await.unwrap(), &["replica"]);

        rig.goods(1).await.assert_name("item 1");
        rig.goods(1).strict().await.assert_unavailable();
        primary.rename(1, "replayed").await;
        rig.wait_for_name("goods/1", Some("replayed")).await;

        replica
            .run(replica.pick("select pg_wal_replay_pause()", "stop replica sql_thread", ""))
            .await;
        primary.rename(1, "delayed").await;
        rig.wait_for(STATE, "silent").await;
        replica.run(replica.pick("select pg_wal_replay_resume()", "start replica", "")).await;
        rig.wait_for(STATE, "live").await;
        rig.wait_for_name("goods/1", Some("delayed")).await;
    }
);

every_feed!(
    async fn database_restored_from_a_backup_is_a_gap(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&db, "").await;
        let backup = db.backup().await;
        db.run("delete from goods where id = 2").await;
        rig.serve().await;
        for round in 0..20 {
            db.rename(1, &format!("v{round}")).await;
        }
        rig.assert_current("goods/1", Some("v19")).await;
        rig.assert_current("goods/2", None).await;

        db.restore(backup).await;
        rig.wait_for_name("goods/1", Some("item 1")).await;
        rig.wait_for_name("goods/2", Some("item 2")).await;
        rig.settle().await;
        db.rename(1, "after").await;
        rig.assert_current("goods/1", Some("after")).await;
    }
);
