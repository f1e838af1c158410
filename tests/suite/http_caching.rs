//! What answers say to caches in front, and what requests ask of this one.

use crate::prelude::*;

sqlite!(
    async fn no_answer_may_be_reused_by_a_cache_in_front(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        let etag = rig.goods(1).await.header("etag").to_owned();

        for call in [
            rig.goods(1),
            rig.goods(2),
            rig.get("goods?ids=1,404"),
            rig.goods(1).header("if-none-match", &etag),
        ] {
            assert_eq!(call.await.header("cache-control"), "no-cache");
        }
        let operators =
            ["/admin/status", "/admin/cache/goods/1", "/readyz"].map(|path| rig.admin.get(path));
        for call in operators.into_iter().chain([
            rig.goods(404),
            rig.get("nope/1"),
            rig.reads.get("/readyz"),
        ]) {
            assert_eq!(call.await.header("cache-control"), "no-store");
        }
    }
);

every_server!(
    async fn max_age_bounds_how_old_an_answer_is(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig =
            Rig::start_without_feed(&db, "tables.goods = { ttl = '1h', negative_ttl = '1h' }")
                .await;
        rig.cache("goods", [1, 2, 11]).await;
        db.run("update goods set name = 'new'; insert into goods values (11, 'new', '')").await;
        rig.advance(seconds(100)).await;
        let no_older =
            |id, age: &str| rig.goods(id).header("cache-control", &format!("max-age={age}"));

        no_older(1, "1000").await.assert_row("item 1", Source::Hit);
        no_older(1, "50").await.assert_row("new", Source::Miss);
        no_older(1, "50").await.assert_row("new", Source::Hit);
        no_older(2, "0").await.assert_row("new", Source::Miss);
        no_older(11, "1000").await.assert_absent(Source::Negative);
        no_older(11, "50").await.assert_row("new", Source::Miss);
    }
);
