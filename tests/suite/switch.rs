//! The operator's degrade switch.

use crate::outages::Flood;
use crate::prelude::*;

every_database!(
    async fn cache_only_sends_the_database_no_read(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=2).await;
        let answer = rig.degrade(json!({"mode": "cache_only"})).await;
        assert_eq!([&answer["mode"], &answer["scope"]], ["cache_only", "sidecar"]);
        assert_eq!(rig.status("level").await, "critical");
        rig.reset_queries().await;

        rig.goods(1).await.assert_row("item 1", Source::Hit);
        rig.goods(3).await.assert_unavailable();
        db.rename(2, "new").await;
        rig.goods(2).strict().await.assert_unavailable();
        rig.goods(2).await.assert_unavailable();
        rig.advance(seconds(3601)).await;
        rig.goods(1).await.assert_row("item 1", Source::Stale);
        assert_eq!(rig.queries().await, 0);

        rig.degrade(json!({"mode": "auto"})).await;
        rig.goods(2).await.assert_name("new");
    }

    async fn bypass_answers_nothing_from_memory(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::start(&db, "").await;
        rig.cache("goods", [1, 404]).await;
        rig.degrade(json!({"mode": "bypass"})).await;
        rig.reset_queries().await;

        for _ in 0..2 {
            rig.goods(1).await.assert_row("item 1", Source::Bypass);
            rig.goods(404).await.assert_absent(Source::Bypass);
        }
        assert_eq!(rig.queries().await, 4);
    }
);

every_server!(
    async fn bypass_keeps_to_the_budget_and_limited_to_a_small_share(engine: Engine) {
        let db = Database::with_goods(engine, 20_000).await;
        for (mode, most) in [("bypass", 110), ("limited", 20)] {
            let settings = "database.max_queries_per_second = 100\ntables.goods.filter = 'off'";
            let rig = Rig::start(&db, settings).await;
            rig.degrade(json!({"mode": mode})).await;

            Flood::start(&rig, "goods", 30).run_for(700).await;
            let busiest = rig.proxy().busiest_second(Traffic::TABLE_READS);
            assert!((2..=most).contains(&busiest), "{mode}: {busiest} queries in one second");
        }
    }

    async fn read_after_a_bypass_does_not_go_backwards(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, "").await;
        rig.goods(1).await.ok();
        db.rename(1, "new").await;

        rig.degrade(json!({"mode": "bypass"})).await;
        rig.goods(1).await.assert_row("new", Source::Bypass);
        rig.degrade(json!({"mode": "auto"})).await;
        rig.goods(1).await.assert_name("new");
    }
);

sqlite!(
    async fn switch_for_one_table_leaves_the_others_alone(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "tables = { goods = {}, other.source = 'goods' }").await;

        rig.degrade(json!({"mode": "cache_only", "table": "other"})).await;
        assert_eq!(rig.status("tables/other/mode").await, "cache_only");
        rig.get("other/1").await.assert_unavailable();
        rig.goods(1).await.assert_row("item 1", Source::Miss);
    }

    async fn switch_returns_to_auto_when_it_expires(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.degrade(json!({"mode": "cache_only", "expires_in": "10m"})).await;

        rig.advance(seconds(500)).await;
        rig.goods(1).await.assert_unavailable();
        rig.advance(seconds(101)).await;
        rig.wait_for("mode", "auto").await;
        rig.goods(1).await.assert_row("item 1", Source::Miss);
    }

    async fn switch_survives_a_crash(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&db, "tables = { goods = {}, other.source = 'goods' }").await;
        rig.serve_binary().await;
        rig.degrade(json!({"mode": "limited"})).await;
        rig.degrade(json!({"mode": "bypass", "table": "other"})).await;

        rig.kill();
        rig.launch().await;
        assert_eq!(rig.admin.get("/admin/degrade").await.ok()["mode"], "limited");
        rig.get("other/1").await.assert_row("item 1", Source::Bypass);
    }

    async fn settings_give_the_switch_its_first_position(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig =
            Rig::with_feed(&db, "degrade.mode = 'cache_only'\nwarm.deadline = '1s'").await;
        rig.launch().await;

        rig.wait_for("ready", true).await;
        rig.goods(1).await.assert_unavailable();
        assert_eq!(rig.queries().await, 0);
    }

    async fn fallback_never_stands_in_for_a_key_known_to_be_absent(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, r#"tables.goods.fallback = '{"name": "sold out"}'"#).await;
        rig.degrade(json!({"mode": "cache_only"})).await;

        rig.goods(1).await.assert_row("sold out", Source::Fallback);
        rig.goods(404).await.assert_absent(Source::Filter);
    }

    async fn request_that_makes_no_sense_leaves_the_switch_where_it_is(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        let put = |request: Value| rig.admin.call(Method::PUT, "/admin/degrade").json(request);

        put(json!({"mode": "off"})).await.assert_problem(400, "bad-request");
        put(json!({"mode": "bypass", "expires_in": "soon"}))
            .await
            .assert_problem(400, "bad-request");
        put(json!({"mode": "bypass", "tabel": "goods"})).await.assert_problem(400, "bad-request");
        put(json!({"mode": "bypass", "table": "nope"})).await.assert_problem(404, "unknown-table");
        assert_eq!(rig.status("mode").await, "auto");
    }
);

sqlite!(
    async fn the_first_release_s_file_still_sets_the_switch(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let mut rig = Rig::with_feed(&db, "").await;
        std::fs::create_dir_all(rig.data_dir()).unwrap();
        let released = include_str!("../released/switch.json");
        std::fs::write(rig.data_dir().join("switch.json"), released).unwrap();
        rig.launch().await;
        assert_eq!(rig.status("tables/goods/mode").await, "limited");
    }
);
