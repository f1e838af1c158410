//! Interleavings of loads and changes, each staged with a gate.

use crate::prelude::*;

/// Waits until the feed has brought every commit so far. Row 10 must be cached.
async fn catch_up(rig: &Rig) {
    rig.goods(10).strict().await.assert_row("item 10", Source::Hit);
}

async fn start(engine: Engine, settings: &str) -> (Database, Rig) {
    let db = Database::with_goods(engine, 10).await;
    let rig = Rig::start(&db, settings).await;
    rig.goods(10).await.ok();
    (db, rig)
}

every_server_feed!(
    async fn delete_during_a_paused_fill_is_not_undone(engine: Engine) {
        let (db, rig) = start(engine, "").await;
        let fill = rig.proxy().hold_next_reply(Traffic::Rows);
        let early = rig.goods(1).spawn();
        fill.reached().await;

        db.run("delete from goods where id = 1").await;
        catch_up(&rig).await;
        fill.open();
        assert_ne!(early.await.unwrap().status, 503);

        assert_eq!(rig.goods(1).await.name(), None);
    }

    async fn insert_during_a_paused_fill_leaves_no_absence_behind(engine: Engine) {
        let (db, rig) = start(engine, "tables.goods.filter = 'off'").await;
        let fill = rig.proxy().hold_next_reply(Traffic::Rows);
        let early = rig.goods(11).spawn();
        fill.reached().await;

        db.insert_goods("goods", 11..=11).await;
        catch_up(&rig).await;
        fill.open();
        assert_ne!(early.await.unwrap().status, 503);

        rig.goods(11).await.assert_name("item 11");
    }

    async fn request_after_an_insert_does_not_share_an_older_loads_404(engine: Engine) {
        let (db, rig) =
            start(engine, "feed.poll_interval = '1s'\ntables.goods.filter = 'off'").await;
        let fill = rig.proxy().hold_next_reply(Traffic::Rows);
        let _early = rig.goods(11).spawn();
        fill.reached().await;

        let feed = rig.proxy().hold_feed();
        db.insert_goods("goods", 11..=11).await;
        let late = rig.goods(11).spawn();
        eventually("the late request to arrive", async || {
            late.is_finished() || rig.count("tables/goods/waiting").await == 2
        })
        .await;
        fill.open();
        feed.open();

        late.await.unwrap().assert_name("item 11");
    }

    async fn request_after_an_invalidation_does_not_join_the_old_load(engine: Engine) {
        let (db, rig) = start(engine, "").await;
        let old_load = rig.proxy().hold_next_reply(Traffic::Rows);
        let early = rig.goods(1).spawn();
        old_load.reached().await;
        db.rename(1, "new").await;
        catch_up(&rig).await;

        let late = rig.goods(1).spawn();
        eventually("the late request to arrive", async || {
            late.is_finished() || rig.count("tables/goods/waiting").await == 2
        })
        .await;
        old_load.open();

        late.await.unwrap().assert_name("new");
        early.await.unwrap().ok();
        rig.goods(1).await.assert_row("new", Source::Hit);
    }

    async fn without_a_feed_an_old_load_does_not_replace_a_newer_one(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, "").await;
        let old_load = rig.proxy().hold_next_reply(Traffic::Rows);
        let early = rig.goods(1).spawn();
        old_load.reached().await;
        db.rename(1, "new").await;

        let strict = rig.goods(1).strict().spawn();
        eventually("the strict request to arrive", async || {
            strict.is_finished() || rig.count("tables/goods/waiting").await == 2
        })
        .await;
        old_load.open();

        strict.await.unwrap().assert_name("new");
        early.await.unwrap().ok();
        rig.goods(1).await.assert_name("new");
    }

    async fn admin_invalidation_fences_a_load_in_flight(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, "").await;

        for (id, path) in [(1, "/admin/cache/goods/1"), (2, "/admin/cache/goods")] {
            let fill = rig.proxy().hold_next_reply(Traffic::Rows);
            let early = rig.goods(id).spawn();
            fill.reached().await;
            db.rename(id, "new").await;
            rig.admin.delete(path).await.assert_success();
            fill.open();
            early.await.unwrap().ok();

            rig.goods(id).await.assert_name("new");
        }
    }

    async fn truncate_during_a_paused_fill_is_not_undone(engine: Engine) {
        let (db, rig) = start(engine, "").await;
        let fill = rig.proxy().hold_next_reply(Traffic::Rows);
        let early = rig.goods(1).spawn();
        fill.reached().await;

        db.run("truncate goods").await;
        rig.wait_for("tables/goods/entries", 0).await;
        fill.open();
        early.await.unwrap();

        assert_eq!(rig.goods(1).await.name(), None);
    }

    async fn change_during_a_warm_up_page_is_not_undone(engine: Engine) {
        let (db, rig) = start(engine, "").await;
        let page = rig.proxy().hold_next_reply(Traffic::Warm);
        rig.admin.post("/admin/warmup").json("{}").await.assert_success();
        page.reached().await;

        db.run("update goods set name = 'new' where id = 1; delete from goods where id = 2").await;
        catch_up(&rig).await;
        page.open();
        eventually("the page to land", async || rig.count("tables/goods/entries").await >= 8).await;

        rig.goods(1).await.assert_name("new");
        assert_eq!(rig.goods(2).await.name(), None);
    }

    async fn insert_during_the_filters_scan_is_found(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&db, "").await;
        let mut scan = rig.proxy().hold_next_reply(Traffic::Scan);
        rig.launch().await;

        // A key that sorts first goes in behind each of the scan's queries, however many it makes.
        let mut inserted = Vec::new();
        loop {
            let built = async || rig.status("tables/goods/filter/state").await == "ready";
            eventually("the scan", async || scan.held() > 0 || built().await).await;
            if scan.held() == 0 {
                break;
            }
            let id = -(inserted.len() as i64);
            db.run(&format!("insert into goods values ({id}, 'new', '')")).await;
            inserted.push(id);
            rig.wait_for("tables/goods/feed/changes", inserted.len()).await;
            scan = rig.proxy().hold_next_reply(Traffic::Scan);
        }

        assert!(!inserted.is_empty());
        for id in inserted {
            rig.get(&format!("goods/{id}")).await.assert_name("new");
        }
    }

    async fn transactions_may_commit_in_the_opposite_order_to_their_start(engine: Engine) {
        let (db, rig) = start(engine, "").await;
        rig.cache("goods", 1..=2).await;
        let mut first = db.connect().await;
        first.run("begin; update goods set name = 'first' where id = 1").await;

        db.rename(2, "second").await;
        rig.assert_current("goods/2", Some("second")).await;
        rig.assert_current("goods/1", Some("item 1")).await;
        first.run("commit").await;
        rig.assert_current("goods/1", Some("first")).await;
    }

    async fn transaction_older_than_the_sidecar_is_seen_when_it_commits(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&db, "tables.goods.warm = 'auto'").await;
        let mut writer = db.connect().await;
        writer.run("begin; update goods set id = 11 where id = 1").await;
        // A replication slot waits for it.
        if db.is_logical {
            rig.launch().await
        } else {
            rig.serve().await
        }
        rig.assert_current("goods/1", Some("item 1")).await;

        writer.run("commit").await;
        rig.goods(11).await.assert_name("item 1");
        rig.assert_current("goods/1", None).await;
    }

    async fn strict_read_does_not_trust_a_poll_that_began_before_it(engine: Engine) {
        let (db, rig) = start(engine, "").await;
        rig.goods(1).await.ok();
        let old_poll = rig.proxy().hold_feed();
        let earlier = rig.goods(10).strict().spawn();
        old_poll.reached().await;

        db.rename(1, "new").await;
        let strict = rig.goods(1).strict().spawn();
        // A round trip through the same listener gives the strict read time to arrive.
        rig.goods(10).await.ok();
        old_poll.open();

        strict.await.unwrap().assert_name("new");
        earlier.await.unwrap().assert_name("item 10");
    }
);
