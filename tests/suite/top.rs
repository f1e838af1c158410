//! The most read and the most missed keys, why they miss, and whether more memory would help.

use crate::prelude::*;

sqlite!(
    async fn top_names_the_hot_keys_of_both_protocols_and_the_missed_ones(engine: Engine) {
        let db = Database::with_goods(engine, 20).await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.configure("tables.more.source = 'goods'");
        rig.serve().await;
        let mut resp = rig.resp().await;
        for _ in 0..4 {
            rig.goods(7).await.ok();
            rig.batch("goods", [7, 8]).await.ok();
            resp.name("goods:7").await;
            rig.admin.delete("/admin/cache/goods/13").await.assert_success();
            rig.goods(13).await.assert_row("item 13", Source::Miss);
        }
        rig.get("more/1").await.ok();

        let top = rig.admin.get("/admin/top?table=goods").await.ok();
        assert_eq!(top["keys"][0], json!({"table": "goods", "key": "7", "count": 12}));
        assert_eq!(top["keys"].as_array().unwrap().len(), 3);
        let missed = rig.admin.get("/admin/top?by=misses").await.ok();
        assert_eq!(missed["keys"][0], json!({"table": "goods", "key": "13", "count": 4}));
        assert_eq!(rig.admin.get("/admin/top?by=luck").await.status, 400);
        assert_eq!(rig.admin.get("/admin/top?table=nothing").await.status, 404);

        rig.configure(&format!("admin.listen = {:?}", rig.admin_address));
        let printed = outcome(rig.command(&["top", "--misses"])).await.unwrap();
        let first: Vec<_> = printed.lines().nth(4).unwrap().split_whitespace().collect();
        assert_eq!(first, ["4", "goods", "13"]);
    }

    async fn each_miss_is_counted_by_its_cause(engine: Engine) {
        let db = Database::with_goods(engine, 20).await;
        let rig = Rig::start(&db, "cache = { max_entries = 4, policy = 'allkeys-lru' }").await;
        let read =
            async |id| assert_eq!(rig.goods(id).strict().await.source(), Source::Miss, "{id}");
        let counted =
            async |cause: &str| rig.count(&format!("tables/goods/miss_causes/{cause}")).await;

        for id in 1..=5 {
            read(id).await;
            rig.advance(seconds(1)).await;
        }
        assert_eq!(counted("never_loaded").await, 5);
        read(1).await;
        assert_eq!(counted("evicted").await, 1);
        db.rename(2, "new").await;
        rig.goods(1).strict().await.ok();
        read(2).await;
        assert_eq!(counted("changed").await, 1);
        rig.advance(seconds(3601)).await;
        read(2).await;
        assert_eq!(counted("expired").await, 1);
        rig.admin.delete("/admin/cache/goods").await.ok();
        read(2).await;

        let all =
            json!({"never_loaded": 5, "evicted": 1, "changed": 1, "expired": 1, "flushed": 1});
        assert_eq!(rig.status("tables/goods/miss_causes").await, all);
        let metric = r#"seawall_misses_total{cause="evicted",table="goods"} 1"#;
        assert_mentions(&rig.admin.get("/metrics").await.body, &[metric]);
    }

    async fn the_forecast_says_that_more_memory_would_hold_a_loop(engine: Engine) {
        let db = Database::with_goods(engine, 300).await;
        let mut rig = Rig::start(&db, "cache.max_entries = 160").await;
        assert_eq!(rig.status("forecast").await, Value::Null);
        retry("a forecast", async || {
            for first in [1, 101, 201] {
                rig.batch("goods", first..first + 100).await.ok();
            }
            let forecast = rig.status("forecast").await;
            let ratio = |place: usize| forecast[place]["hit_ratio"].as_f64();
            let helps = ratio(1).is_some_and(|same| same < 0.6) && ratio(2) > Some(0.8);
            if helps { Ok(()) } else { Err(forecast.to_string()) }
        })
        .await;
        rig.configure(&format!("admin.listen = {:?}", rig.admin_address));
        let printed = outcome(rig.command(&["status"])).await.unwrap();
        assert_mentions(&printed, &["300 never loaded", "% with 512.0 MiB"]);
    }
);
