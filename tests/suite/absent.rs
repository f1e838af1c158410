//! Keys with no row: the negative cache, the filter, and 404s that are never guesses.

use crate::prelude::*;

every_feed!(
    async fn absence_is_remembered_for_negative_ttl(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "tables.goods.filter = 'off'").await;

        rig.goods(404).await.assert_absent(Source::Miss);
        rig.goods(404).await.assert_absent(Source::Negative);
        assert_eq!(rig.queries().await, 1);
        rig.advance(seconds(61)).await;
        rig.goods(404).await.assert_absent(Source::Miss);
    }

    async fn filter_keeps_a_flood_of_absent_keys_from_the_table(engine: Engine) {
        let db = Database::with_goods(engine, 5000).await;
        let rig = Rig::start(&db, "tables.goods.warm = 'auto'").await;

        for first in (1_000_000..1_020_000).step_by(1000) {
            let rows = rig.batch("goods", first..first + 1000).await.ok();
            assert_eq!(rows, json!(vec![Value::Null; 1000]));
        }
        assert!(rig.count("tables/goods/reads/filter").await >= 19_800);
        assert!(rig.queries().await <= 200);
        assert_eq!(rig.count("tables/goods/entries").await, 5000);
    }

    async fn get_of_the_next_id_then_insert_then_get_finds_the_row(engine: Engine) {
        for filter in ["auto", "off"] {
            let db = Database::with_goods(engine, 10).await;
            // Slow polls leave the barrier as the only way to be right.
            let settings = format!("feed.poll_interval = '1s'\ntables.goods.filter = '{filter}'");
            let rig = Rig::start(&db, &settings).await;
            let mut writer = db.connect().await;

            for id in 11..=40 {
                assert_eq!(rig.goods(id).await.name(), None);
                writer.run(&format!("insert into goods values ({id}, 'new', 'hot')")).await;
                rig.goods(id).await.assert_name("new");
            }
        }
    }

    async fn filter_keeps_working_after_the_table_outgrows_it(engine: Engine) {
        let db = Database::with_goods(engine, 0).await;
        let rig = Rig::start(&db, "").await;
        rig.goods(1).await.assert_absent(Source::Filter);

        for first in (1..60_000).step_by(10_000) {
            db.insert_goods("goods", first..=first + 9999).await;
            let rows = rig.batch("goods", (first..first + 10_000).step_by(10)).await.ok();
            assert!(!rows.as_array().unwrap().contains(&Value::Null));
        }
        let mut first = 1_000_000;
        eventually("the filter to reject absent keys again", async || {
            let before = rig.count("tables/goods/reads/filter").await;
            first += 1000;
            rig.cache("goods", first..first + 1000).await;
            rig.count("tables/goods/reads/filter").await - before >= 980
        })
        .await;
    }

    async fn filter_is_rebuilt_after_the_table_shrinks(engine: Engine) {
        let db = Database::with_goods(engine, 20_000).await;
        let rig = Rig::start(&db, "").await;

        db.run("delete from goods where id > 10").await;
        let mut deleted = (11..=20_000).cycle();
        eventually("the filter to forget deleted keys", async || {
            rig.goods(deleted.next().unwrap()).strict().await.source() == Source::Filter
        })
        .await;
        rig.goods(10).await.assert_name("item 10");
    }

    async fn without_a_feed_a_404_is_at_most_negative_ttl_old(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        for (id, filter) in [(11, "auto"), (12, "off"), (13, "rescan")] {
            let rig =
                Rig::start_without_feed(&db, &format!("tables.goods.filter = '{filter}'")).await;

            assert_eq!(rig.goods(id).await.name(), None);
            db.insert_goods("goods", id..=id).await;
            rig.advance(millis(1001)).await;
            rig.goods(id).await.assert_name(&format!("item {id}"));
        }
    }
);

every_server_feed!(
    async fn without_a_feed_the_filter_only_sorts(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, "").await;
        db.insert_goods("goods", 11..=11).await;

        rig.goods(11).await.assert_row("item 11", Source::Miss);
        rig.goods(404).await.assert_absent(Source::Miss);
    }

    async fn without_a_feed_absent_keys_get_a_small_share_of_the_budget(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let settings = "database = { max_queries_per_second = 40, timeout = '2s' }";
        let rig = Rig::start_without_feed(&db, settings).await;

        for id in 1000..1030 {
            let answer = rig.goods(id).await;
            assert!(answer.status == 503 || answer.source() == Source::Miss, "{answer:?}");
        }
        assert!(rig.proxy().busiest_second(&[Traffic::Rows]) <= 20);
        rig.goods(1).await.assert_row("item 1", Source::Miss);
    }

    async fn rescan_gives_404s_while_its_scan_is_young(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let settings = "tables.goods = { filter = 'rescan', negative_ttl = '10m' }";
        let rig = Rig::start_without_feed(&db, settings).await;
        rig.goods(11).await.assert_absent(Source::Filter);
        assert_eq!(rig.queries().await, 0);

        let _rescan = rig.proxy().hold_requests(Traffic::Scan);
        db.insert_goods("goods", 11..=11).await;
        rig.clock.advance(seconds(601));
        rig.goods(11).await.assert_row("item 11", Source::Miss);
    }

    async fn waiting_404s_share_their_round_trips_to_the_feed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "feed.poll_interval = '1s'").await;
        rig.proxy().delay(Some(Traffic::Feed), 50..=50);
        let before = rig.proxy().count(Traffic::Feed);

        for answer in answers((1000..1500).map(|id| rig.goods(id).spawn()).collect()).await {
            assert_eq!(answer.name(), None);
        }
        assert!(rig.proxy().count(Traffic::Feed) - before <= 100);
    }
);

sqlite!(
    async fn absent_keys_do_not_push_out_rows(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let rig = Rig::start(&db, "cache.max_memory = '256KiB'\ntables.goods.filter = 'off'").await;
        rig.cache("goods", 1..=100).await;

        rig.cache("goods", 1000..31_000).await;
        assert_eq!(rig.batch("goods", 1..=100).await.source(), Source::Hit);
        assert!(rig.count("memory/used_bytes").await <= 256 << 10);
    }

    async fn filter_that_would_not_fit_stands_aside(engine: Engine) {
        let db = Database::with_goods(engine, 100_000).await;
        let rig = Rig::start(&db, "cache.max_memory = '64KiB'").await;

        assert_eq!(rig.status("tables/goods/filter/state").await, "aside");
        rig.goods(100_001).await.assert_absent(Source::Miss);
        rig.goods(100_000).await.assert_name("item 100000");
    }
);
