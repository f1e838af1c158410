//! TTLs, their jitter and rules, and refresh ahead of expiry.

use crate::prelude::*;

every_database!(
    async fn entry_is_loaded_again_after_its_ttl(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "tables.goods = { ttl = '1000s', jitter = 0.0 }").await;
        rig.goods(1).await.ok();

        rig.advance(seconds(400)).await;
        let aged = rig.goods(1).await;
        assert!((550..=600).contains(&aged.ttl().unwrap()), "{aged:?}");
        rig.advance(seconds(601)).await;
        rig.goods(1).await.assert_row("item 1", Source::Miss);
        assert_eq!(rig.queries().await, 2);
    }

    async fn first_matching_rule_sets_the_ttl(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let settings = "[tables.goods]
            ttl = '100s'
            jitter = 0.0
            ttl_rules = [
                { column = 'id', equals = 4, ttl = '1000s' },
                { column = 'category', equals = 'hot', ttl = '2h' },
            ]";
        let rig = Rig::start(&db, settings).await;
        rig.cache("goods", 1..=4).await;

        for (id, ttl) in [(1, 100), (2, 7200), (4, 1000)] {
            let answer = rig.goods(id).await;
            assert!((ttl - 30..=ttl).contains(&answer.ttl().unwrap()), "{answer:?}");
        }
    }

    async fn key_in_use_is_refreshed_before_it_expires(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "tables.goods = { ttl = '1h', jitter = 0.0 }").await;
        rig.cache("goods", 1..=2).await;

        for lifetime in 1..=3 {
            for _ in 0..4 {
                rig.goods(1).await.assert_row("item 1", Source::Hit);
                rig.advance(seconds(885)).await;
            }
            rig.goods(1).await.assert_row("item 1", Source::Hit);
            eventually("a refresh", async || rig.ttl_ms("goods/1").await > Some(120_000)).await;
            assert!(rig.queries().await <= 1 + 2 * lifetime);
        }
        rig.goods(2).await.assert_row("item 2", Source::Miss);
    }

    async fn rows_warmed_together_expire_across_the_jitter_window(engine: Engine) {
        let db = Database::with_goods(engine, 100_000).await;
        let rig = Rig::start(&db, "tables.goods = { warm = 'auto', ttl = '100h' }").await;
        assert_eq!(rig.count("tables/goods/entries").await, 100_000);

        let mut tenths = [0; 10];
        for id in (1..=100_000).step_by(100) {
            let hours = rig.ttl_ms(&format!("goods/{id}")).await.unwrap() as f64 / 3_600_000.0;
            assert!((79.9..=100.0).contains(&hours), "{hours} hours left");
            tenths[(((hours - 80.0) / 2.0) as usize).min(9)] += 1;
        }
        assert!(tenths.iter().all(|count| (50..=160).contains(count)), "{tenths:?}");
    }
);

every_server!(
    async fn without_a_feed_a_change_shows_within_a_minute(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, "").await;
        assert_eq!(rig.status("tables/goods/feed/coverage").await, "none");
        rig.cache("goods", 1..=2).await;
        db.run("update goods set name = 'new'").await;

        rig.goods(1).await.assert_row("item 1", Source::Hit);
        rig.goods(2).strict().await.assert_row("new", Source::Miss);
        rig.goods(2).await.assert_row("new", Source::Hit);
        rig.advance(seconds(60)).await;
        rig.goods(1).await.assert_row("new", Source::Miss);
        assert_eq!(rig.queries().await, 3);
    }
);

sqlite!(
    async fn ttl_of_never_keeps_an_entry_for_good(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "tables.goods.ttl = 'never'").await;
        rig.goods(1).await.ok();

        rig.advance(seconds(365 * 86_400)).await;
        rig.goods(1).await.assert_row("item 1", Source::Hit);
        assert_eq!(rig.ttl_ms("goods/1").await, None);
    }

    async fn expired_entries_are_swept_without_being_read(engine: Engine) {
        let db = Database::with_goods(engine, 5000).await;
        let rig = Rig::start(&db, "tables.goods = { warm = 'auto', stale_if_error = '0s' }").await;
        assert_eq!(rig.count("memory/entries").await, 5000);

        rig.advance(seconds(3601)).await;
        rig.wait_for("memory/entries", 0).await;
    }

    async fn admin_sets_an_entrys_expiry(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=4).await;
        let patch = |id: u64, body: Value| {
            rig.admin.call(Method::PATCH, &format!("/admin/cache/goods/{id}")).json(body)
        };
        let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;

        patch(1, json!({"ttl_ms": 100_000})).await.assert_success();
        patch(2, json!({"expire_at_ms": now_ms + 9_000_000})).await.assert_success();
        patch(3, json!({"persist": true})).await.assert_success();
        patch(4, json!({"expire_at_ms": 1})).await.assert_success();
        assert_eq!(patch(5, json!({"ttl_ms": 1000})).await.status, 404);
        for body in [json!({}), json!({"ttl_ms": "soon"}), json!({"ttl_ms": 1, "persist": true})] {
            patch(1, body).await.assert_problem(400, "bad-request");
        }

        assert!((70_000..=100_000).contains(&rig.ttl_ms("goods/1").await.unwrap()));
        assert!((8_970_000..=9_001_000).contains(&rig.ttl_ms("goods/2").await.unwrap()));
        assert_eq!(rig.ttl_ms("goods/3").await, None);
        rig.goods(4).await.assert_row("item 4", Source::Miss);
        rig.advance(seconds(101)).await;
        rig.goods(1).await.assert_row("item 1", Source::Miss);
        rig.advance(seconds(3600)).await;
        rig.goods(2).await.assert_row("item 2", Source::Hit);
        rig.goods(3).await.assert_row("item 3", Source::Hit);
    }
);
