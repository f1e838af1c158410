//! The most read and the most missed keys.

use crate::prelude::*;

sqlite!(
    async fn top_names_the_hot_keys_of_both_protocols_and_the_missed_ones(engine: Engine) {
        let db = Database::with_goods(engine, 20).await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.configure("tables.more.source = 'goods'");
        rig.serve().await;
        let mut resp = rig.resp().await;
        for round in 0..4 {
            rig.goods(7).await.ok();
            rig.batch("goods", [7, 8]).await.ok();
            resp.name("goods:7").await;
            db.rename(13, &format!("round {round}")).await;
            rig.get("goods/13").strict().await.ok();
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
        let first: Vec<_> = printed.lines().nth(1).unwrap().split_whitespace().collect();
        assert_eq!(first, ["4", "goods", "13"]);
    }
);
