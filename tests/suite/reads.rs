//! Single and batch reads, and the HTTP around them.

use crate::prelude::*;

every_database!(
    async fn first_read_asks_the_database_and_the_second_does_not(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;

        let miss = rig.goods(7).await;
        assert_eq!(miss.ok(), json!({"id": 7, "name": "item 7", "category": "cold"}));
        assert_eq!(miss.header("content-type"), "application/json");
        assert_eq!(miss.source(), Source::Miss);
        let hit = rig.goods(7).await;
        assert_eq!((hit.source(), &hit.body), (Source::Hit, &miss.body));
        assert!((2800..=3600).contains(&hit.ttl().unwrap()), "{hit:?}");
        assert_eq!(rig.queries().await, 1);
    }

    async fn batch_keeps_its_order_and_asks_once_for_what_is_missing(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.goods(2).await.ok();

        let first = rig.get("goods?ids=3,404,2,1,3").await;
        let ids: Vec<_> = first.ok().as_array().unwrap().iter().map(|r| r["id"].as_u64()).collect();
        assert_eq!(ids, [Some(3), None, Some(2), Some(1), Some(3)]);
        assert_eq!(first.ok()[1], Value::Null);
        assert_eq!(first.source(), Source::Miss, "a batch reports its worst member");

        assert_eq!(rig.batch("goods", [3, 404, 2, 1, 3]).await.body, first.body);
        assert_eq!(rig.batch("goods", [1, 2, 3]).await.source(), Source::Hit);
        assert_eq!(rig.queries().await, 2);
    }

    async fn only_listed_tables_and_columns_are_served(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.create_goods("secrets", 10).await;
        let rig = Rig::start(&db, "tables.goods.columns = ['id', 'name']").await;

        rig.get("secrets/1").await.assert_problem(404, "unknown-table");
        rig.batch("secrets", [1]).await.assert_problem(404, "unknown-table");
        assert_eq!(rig.queries().await, 0);
        assert_eq!(rig.goods(1).await.ok(), json!({"id": 1, "name": "item 1"}));
    }

    async fn rows_outside_where_are_absent(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let settings = r#"tables.goods = { where = "id = 1 or category = 'hot'", filter = "off" }"#;
        let rig = Rig::start(&db, settings).await;

        rig.goods(3).await.assert_absent(Source::Miss);
        rig.goods(4).await.assert_row("item 4", Source::Miss);
        rig.goods(1).await.assert_row("item 1", Source::Miss);
    }

    async fn batch_takes_a_thousand_ids_and_no_more(engine: Engine) {
        let db = Database::with_goods(engine, 1001).await;
        let rig = Rig::start(&db, "").await;

        rig.batch("goods", 1..=1001).await.assert_problem(413, "too-large");
        assert_eq!(rig.queries().await, 0);
        assert_eq!(rig.batch("goods", 1..=1000).await.ok()[999]["name"], "item 1000");
        assert!(rig.queries().await <= 4);
    }
);

sqlite!(
    async fn etag_follows_the_row_and_saves_the_body(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        let etag = rig.goods(1).await.header("etag").to_owned();

        for header in [etag.clone(), format!("\"other\", {etag}"), format!("W/{etag}"), "*".into()]
        {
            let answer = rig.goods(1).header("if-none-match", &header).await;
            assert_eq!((answer.status, &*answer.body), (304, ""), "{header}");
            assert_eq!(answer.header("etag"), etag);
        }
        db.rename(1, "new").await;
        let changed = rig.goods(1).strict().header("if-none-match", &etag).await;
        changed.assert_name("new");
        assert_ne!(changed.header("etag"), etag);
    }

    async fn head_has_the_headers_of_get(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;

        let miss = rig.reads.call(Method::HEAD, "/v1/goods/1").await;
        let get = rig.goods(1).await;
        let hit = rig.reads.call(Method::HEAD, "/v1/goods/1").await;
        for head in [miss, hit] {
            assert_eq!((head.status, head.header("etag")), (200, get.header("etag")));
            assert_eq!(head.header("content-length"), get.body.len().to_string());
        }
        assert_eq!(rig.reads.call(Method::HEAD, "/v1/goods/404").await.status, 404);
    }

    async fn malformed_requests_never_reach_the_database(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;

        for body in ["", "[1]", "{", r#"{"ids": 1}"#, r#"{"keys": [1]}"#] {
            rig.reads.post("/v1/goods/batch").json(body).await.assert_problem(400, "bad-request");
        }
        rig.get("goods").await.assert_problem(400, "bad-request");
        rig.get("goods?ids=1,x").await.assert_problem(400, "bad-key");
        for id in [json!(1.5), json!([null, null]), json!({}), json!([1, 2])] {
            rig.batch("goods", [id]).await.assert_problem(400, "bad-key");
        }
        assert_eq!(rig.reads.delete("/v1/goods/1").await.status, 405);
        assert_eq!(rig.batch("goods", 0..0).await.ok(), json!([]));
        assert_eq!(rig.queries().await, 0);
    }

    async fn partial_batch_gives_a_status_for_each_id(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        let row = rig.goods(1).await.ok();
        rig.degrade(json!({"mode": "cache_only"})).await;

        rig.get("goods?ids=1,404,2").await.assert_unavailable();
        let posted = rig.reads.post("/v1/goods/batch?partial=true").json(r#"{"ids": [1, 404, 2]}"#);
        for call in [rig.get("goods?ids=1,404,2&partial=true"), posted] {
            let members = call.await.ok();
            assert_eq!(members[0], json!({"status": 200, "row": row}));
            assert_eq!((&members[1]["status"], &members[2]["status"]), (&json!(404), &json!(503)));
        }
    }

    async fn both_http_versions_work_on_tcp_and_on_a_unix_socket(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&db, "").await;

        for listen in ["127.0.0.1:0".into(), format!("unix:{}/socket", rig.folder().display())] {
            rig.configure(&format!("listen = {listen:?}"));
            rig.serve().await;
            let h2c = Endpoint::with(&rig.address, |client| client.http2_prior_knowledge());
            h2c.get("/v1/goods/1").await.assert_name("item 1");
            h2c.get("/v1/goods/1").await.assert_row("item 1", Source::Hit);
            rig.goods(1).await.assert_row("item 1", Source::Hit);
            rig.stop().await;
        }
    }

    async fn memory_stays_bounded_while_every_row_is_served(engine: Engine) {
        let db = Database::with_goods(engine, 20_000).await;
        let rig = Rig::start(&db, "cache.max_memory = '256KiB'").await;

        for first in (1..20_000).step_by(1000) {
            let rows = rig.batch("goods", first..first + 1000).await.ok();
            assert_eq!(rows[999]["id"], first + 999);
            assert!(rig.count("memory/used_bytes").await <= 256 << 10);
        }
        assert!(rig.count("memory/evictions").await > 0);
    }

    async fn row_larger_than_memory_is_served_and_not_kept(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let name: String = std::iter::repeat_with(fastrand::alphanumeric).take(500_000).collect();
        db.rename(1, &name).await;
        let rig = Rig::start(&db, "cache.max_memory = '256KiB'").await;
        rig.goods(2).await.ok();

        rig.goods(1).await.assert_row(&name, Source::Miss);
        rig.goods(1).await.assert_row(&name, Source::Miss);
        rig.goods(2).await.assert_row("item 2", Source::Hit);
    }

    async fn noeviction_serves_the_rows_that_it_has_no_room_for(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let rig = Rig::start(&db, "cache = { policy = 'noeviction', max_entries = 10 }").await;

        for id in 1..=100 {
            rig.goods(id).await.assert_row(&format!("item {id}"), Source::Miss);
        }
        rig.goods(1).await.assert_row("item 1", Source::Hit);
        assert!(rig.count("memory/entries").await <= 10);
    }
);
