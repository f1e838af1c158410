//! What comes back after a flush, and what needs no flush or reload at all.

use crate::prelude::*;

const REWARM: &str = "warm.after_flush = true";

async fn drop_goods(rig: &Rig) {
    rig.admin.delete("/admin/cache/goods").await.ok();
}

every_feed!(
    async fn keys_come_back_after_a_flush_with_their_new_rows(engine: Engine) {
        let db = Database::with_goods(engine, 3000).await;
        let rig = Rig::start(&db, REWARM).await;
        rig.cache("goods", 1..=2000).await;

        db.run("alter table goods add column stock integer default 7").await;
        assert_eq!(rig.goods(1).strict().await.ok()["stock"], 7);
        rig.wait_for("tables/goods/entries", 2000).await;
        let answer = rig.goods(2000).await;
        assert_eq!((answer.source(), &answer.ok()["stock"]), (Source::Hit, &json!(7)));
        assert_eq!(rig.status("tables/goods/feed/flush_causes").await, json!({ "definition": 1 }));
    }

    async fn table_that_a_reload_adds_is_warmed(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        db.create_goods("more", 500).await;
        let mut rig = Rig::start(&db, "").await;

        rig.configure("tables.more.warm = 'auto'");
        if !db.is_logical {
            rig.install_feed().await.unwrap();
        }
        rig.reload().await;
        rig.wait_for("tables/more/entries", 500).await;
    }
);

logical!(
    async fn keys_come_back_after_a_truncate_and_a_large_insert(engine: Engine) {
        let db = Database::with_goods(engine, 2000).await;
        let rig = Rig::start(&db, REWARM).await;
        rig.cache("goods", 1..=2000).await;

        // The rows that were cached are the last that the feed hears of.
        db.run(
            "begin; truncate goods;
             insert into goods (id, name) select n, 'new' from generate_series(100000, 1, -1) n; commit",
        )
        .await;
        rig.wait_for_name("goods/100000", Some("new")).await;
        retry("the keys to be back for good", async || {
            let table = rig.status("tables/goods").await;
            let is_caught_up = table["feed"]["lag_ms"].as_u64() < Some(100);
            if is_caught_up && table["entries"].as_u64() >= Some(2000) {
                Ok(())
            } else {
                Err(table.to_string())
            }
        })
        .await;
    }
);

every_server_feed!(
    async fn plain_read_waits_for_a_feed_that_is_behind(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let rig = Rig::start(&db, "").await;
        let mut old = 0;
        for round in 0..10 {
            rig.goods(1).await.ok();
            let gate = rig.proxy().hold_feed();
            gate.reached().await;
            db.rename(1, &format!("new {round}")).await;
            // As if the process had been paused.
            rig.clock.advance(seconds(8));
            gate.open();
            old += usize::from(rig.goods(1).await.name() != Some(format!("new {round}")));
            rig.goods(1).strict().await.ok();
        }
        // The wait is brief, so a busy machine can outlast it now and then.
        assert!(old <= 3, "{old} of 10 reads were old");
    }

    async fn bulk_update_of_other_rows_costs_no_entry(engine: Engine) {
        let db = Database::with_goods(engine, 121_000).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=1000).await;

        db.run("update goods set name = 'bulk' where id > 1000").await;
        rig.wait_for("tables/goods/feed/changes", 120_000).await;
        assert_eq!(rig.flushes("goods").await, 0);
        assert_eq!(rig.count("tables/goods/entries").await, 1000);
        assert_eq!(rig.status("tables/goods/filter/state").await, "ready");
    }
);

matrix!([logical mysql]
    async fn update_of_a_column_that_nothing_reads_reloads_nothing(engine: Engine) {
        let db = Database::with_goods(engine, 4).await;
        db.run("alter table goods add views integer; create index by_category on goods (category)").await;
        if engine == Engine::Postgres {
            db.run("alter table goods replica identity full").await;
        }
        let settings = "
            tables.goods = { columns = ['name'], where = \"category = 'cold'\" }
            tables.counted = { source = 'goods', columns = ['name', 'views'] }
            lists.popular = { source = 'goods', by = ['category'], columns = ['name'], order_by = 'views desc' }";
        let rig = Rig::start(&db, settings).await;
        for path in ["goods/1", "counted/1", "popular/cold"] {
            rig.get(path).await.ok();
        }

        db.run("update goods set views = id, name = name").await;
        assert_eq!(rig.get("counted/1").strict().await.ok()["views"], 1);
        assert_eq!(rig.get("popular/cold").await.ok()[0]["name"], "item 3");
        assert_eq!(rig.count("tables/goods/feed/changes").await, 0);

        db.run("update goods set category = 'hot' where id = 1").await;
        rig.assert_current("goods/1", None).await;
        db.run("update goods set name = null where id = 3").await;
        assert_eq!(rig.get("counted/3").strict().await.ok()["name"], Value::Null);
    }
);

postgres!(
    async fn hottest_keys_come_back_first_and_in_large_batches(engine: Engine) {
        let db = Database::with_goods(engine, 30_000).await;
        let rig = Rig::start(&db, REWARM).await;
        rig.cache("goods", 1..=20_000).await;
        for _ in 0..5 {
            rig.cache("goods", 10_001..=10_050).await;
        }

        // Two queries go at a time, and each is let through alone.
        let first = rig.proxy().hold_next_reply(Traffic::Warm);
        drop_goods(&rig).await;
        first.reached().await;
        let later = rig.proxy().hold_requests(Traffic::Warm);
        first.open();
        eventually("the hottest keys", async || {
            rig.admin.get("/admin/cache/goods/10050").await.status == 200
        })
        .await;
        assert!(rig.count("tables/goods/entries").await < 20_000);

        later.open();
        rig.wait_for("tables/goods/entries", 20_000).await;
        assert!(rig.proxy().count(Traffic::Warm) <= 10, "{}", rig.proxy().count(Traffic::Warm));
    }

    async fn flushes_in_a_row_are_made_good_once(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let rig = Rig::start(&db, REWARM).await;
        rig.cache("goods", 1..=100).await;

        let gate = rig.proxy().hold_requests(Traffic::Warm);
        drop_goods(&rig).await;
        gate.reached().await;
        for _ in 0..20 {
            drop_goods(&rig).await;
        }
        gate.open();
        rig.wait_for("tables/goods/entries", 100).await;
        assert!(rig.proxy().count(Traffic::Warm) < 10);
        let metrics = rig.admin.get("/metrics").await.body;
        assert_mentions(&metrics, &[r#"seawall_flushes_total{cause="operator",table="goods"} 21"#]);
    }

    async fn feed_that_hangs_holds_up_hits_only_once(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let rig = Rig::start(&db, "").await;
        rig.goods(1).await.ok();
        let gate = rig.proxy().hold_feed();
        gate.reached().await;
        rig.clock.advance(seconds(1));
        rig.goods(1).await.assert_row("item 1", Source::Hit);

        // Each wait would take a tenth of a second.
        let mut resp = rig.resp().await;
        let began = std::time::Instant::now();
        for _ in 0..100 {
            resp.call("GET goods:1").await;
        }
        assert!(began.elapsed() < seconds(9), "each hit waited for the feed");
    }
);

sqlite!(
    async fn flush_is_logged_with_its_cause(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.serve_binary().await;
        drop_goods(&rig).await;

        retry("the log's line", async || {
            let log = std::fs::read_to_string(rig.folder().join("sidecar.log")).unwrap();
            let line = log.lines().find(|line| line.contains("dropped all")).ok_or(log.clone())?;
            assert_mentions(line, &["goods", "operator"]);
            Ok(())
        })
        .await;
    }

    async fn table_that_was_cached_whole_comes_back_whole(engine: Engine) {
        let db = Database::with_goods(engine, 60_000).await;
        let rig = Rig::start(&db, &format!("{REWARM}\ntables.goods.warm = 'auto'")).await;
        rig.cache("goods", [59_999]).await;

        drop_goods(&rig).await;
        rig.wait_for("tables/goods/entries", 60_000).await;
        assert!(rig.queries().await < 30);
    }
);

mysql!(
    async fn rows_under_an_open_transaction_are_kept_until_it_commits(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let mut writer = db.connect().await;
        writer
            .run(
                "begin; update goods set name = 'new' where id = 1; delete from goods where id = 2",
            )
            .await;
        writer.run("insert into goods values (4, 'added', '')").await;
        let rig = Rig::start(&db, "").await;

        eventually("the rows to be kept", async || {
            rig.batch("goods", [1, 2]).await.source() == Source::Hit
        })
        .await;
        rig.goods(1).strict().await.assert_row("item 1", Source::Hit);
        rig.goods(4).await.assert_absent(Source::Miss);
        rig.goods(4).await.assert_absent(Source::Negative);

        writer.run("commit").await;
        rig.goods(4).await.assert_name("added");
        rig.assert_current("goods/1", Some("new")).await;
        rig.assert_current("goods/2", None).await;
    }

    async fn row_under_a_prepared_transaction_is_not_kept_past_its_commit(engine: Engine) {
        let mut db = Database::with_goods(engine, 2).await;
        let prepare = |id| {
            format!(
                "xa start '{id}'; update goods set name = 'new' where id = {id}; xa end '{id}'; xa prepare '{id}'"
            )
        };
        // The first is from before the server's start, so that no counter shows it.
        db.run(&prepare(1)).await;
        db.restart().await;
        let rig = Rig::start(&db, "").await;

        for id in [1, 2] {
            if id == 2 {
                db.run(&prepare(2)).await;
            }
            for _ in 0..20 {
                rig.goods(id).strict().await.assert_name(&format!("item {id}"));
                tokio::time::sleep(millis(10)).await;
            }
            db.run(&format!("xa commit '{id}'")).await;
            rig.assert_current(&format!("goods/{id}"), Some("new")).await;
        }
    }
);
