//! The steps between normal service and an open breaker, and who hears of them.

use std::future::pending;

use axum::extract::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::outages::Flood;
use crate::prelude::*;

/// A webhook's URL and the bodies posted to it. One that isn't `answering` leaves callers waiting.
pub async fn webhook(answering: bool) -> (String, mpsc::UnboundedReceiver<Value>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/alerts", listener.local_addr().unwrap());
    let (posted, bodies) = mpsc::unbounded_channel();
    let service = service_fn(move |request: Request<Incoming>| {
        let posted = posted.clone();
        async move {
            let body = request.into_body().collect().await?.to_bytes();
            let _ = posted.send(serde_json::from_slice(&body).unwrap());
            if !answering {
                pending::<()>().await;
            }
            hyper::Result::Ok(http::Response::new(String::new()))
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    });
    (url, bodies)
}

every_server!(
    async fn odd_timeout_gets_the_stale_copy_and_trips_nothing(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let rig = Rig::start_without_feed(&db, "database.timeout = '2s'").await;
        rig.goods(1).await.ok();
        rig.clock.advance(seconds(61));

        let _lost = rig.proxy().hold_next_reply(Traffic::Rows);
        rig.goods(1).await.assert_row("item 1", Source::Stale);
        rig.wait_for("level", "jitter").await;
        assert_eq!(rig.status("database/breaker").await, "closed");
        rig.goods(2).await.assert_row("item 2", Source::Miss);
        rig.wait_for("level", "normal").await;
    }

    async fn climbing_latency_sheds_optional_tables_and_pauses_warm_up(engine: Engine) {
        let db = Database::with_goods(engine, 20_000).await;
        let settings = "degrade = { slow_query = '100ms', min_sample = 3 }
            tables = { goods = {}, extras = { source = 'goods', priority = 'optional' } }";
        let rig = Rig::start(&db, settings).await;
        rig.wait_for("level", "normal").await;
        rig.get("extras/1").await.ok();

        rig.proxy().delay(Some(Traffic::Rows), 300..=300);
        let mut flood = Flood::start(&rig, "goods", 4);
        rig.wait_for("level", "warning").await;
        rig.get("extras/1").await.assert_row("item 1", Source::Hit);
        rig.get("extras/2").await.assert_unavailable();
        rig.goods(2).await.assert_row("item 2", Source::Miss);
        let job = json!({"table": "extras"});
        rig.admin.post("/admin/warmup").json(job).await.assert_success();
        flood.run_for(8).await;
        assert_eq!(rig.proxy().count(Traffic::Warm), 0);

        rig.proxy().stop_delaying();
        rig.wait_for("level", "normal").await;
        rig.wait_for_name("extras/2", Some("item 2")).await;
        eventually("the warm-up to go on", async || rig.proxy().count(Traffic::Warm) > 0).await;
    }

    async fn concurrency_falls_as_latency_climbs_and_comes_back(engine: Engine) {
        let db = Database::with_goods(engine, 20_000).await;
        let rig = Rig::start(&db, "degrade.slow_query = '100ms'").await;
        let _flood = Flood::start(&rig, "goods", 30);

        rig.proxy().delay(Some(Traffic::Rows), 300..=300);
        let limit = "database/concurrency_limit";
        eventually("fewer queries at once", async || rig.count(limit).await <= 4).await;
        rig.proxy().stop_delaying();
        rig.wait_for(limit, 8).await;
    }

    async fn success_under_nine_in_ten_leaves_core_tables_only(engine: Engine) {
        let db = Database::with_goods(engine, 1000).await;
        let settings = "database.timeout = '500ms'
            degrade.window = '60s'
            tables = { goods = {}, extras = { source = 'goods', priority = 'optional' } }";
        let rig = Rig::start(&db, settings).await;

        // One query in four is lost, and never two in a row, so the breaker has no cause to open.
        for id in 1..=24 {
            let _lost = (id % 4 == 1).then(|| rig.proxy().hold_next_reply(Traffic::Rows));
            rig.goods(id).await;
        }
        rig.wait_for("level", "error").await;
        rig.get("extras/1").await.assert_unavailable();
        rig.wait_for_name("goods/100", Some("item 100")).await;
        assert_eq!(rig.count("tables/extras/rows_loaded").await, 0);
    }

    async fn flood_on_one_table_does_not_starve_another(engine: Engine) {
        let db = Database::with_goods(engine, 20_000).await;
        let settings =
            "database = { max_queries_per_second = 20, max_connections = 2, timeout = '3s' }
            tables = { goods.filter = 'off', quiet = { source = 'goods', filter = 'off' } }";
        let rig = Rig::start(&db, settings).await;
        let mut flood = Flood::start(&rig, "goods", 100);
        flood.run_for(200).await;

        for id in 1..=10 {
            rig.get(&format!("quiet/{id}")).await.assert_row(&format!("item {id}"), Source::Miss);
        }
    }

    async fn missing_table_or_denied_right_trips_nothing_for_other_tables(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        for table in ["missing", "denied"] {
            db.create_goods(table, 100).await;
        }
        let grant = |table| format!("grant select on {table} to narrow;");
        let grants = ["goods", "missing", "denied"].map(grant).concat();
        let account =
            db.pick("create user narrow password", "create user narrow identified by", "");
        db.run(&format!("{account} '{PASSWORD}'; {grants}")).await;
        let mut rig =
            Rig::new(&db, "narrow", "tables = { goods = {}, missing = {}, denied = {} }").await;
        rig.serve().await;
        db.run("drop table missing; revoke select on denied from narrow").await;

        for id in 1..=30 {
            rig.get(&format!("missing/{id}")).await.assert_unavailable();
            rig.get(&format!("denied/{id}")).await.assert_unavailable();
        }
        assert_eq!(rig.status("level").await, "normal");
        rig.goods(1).await.assert_row("item 1", Source::Miss);
    }

    async fn webhook_hears_of_an_outage_and_of_the_recovery(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        let (url, mut posts) = webhook(true).await;
        let rig =
            Rig::start(&db, &format!("database.timeout = '1s'\ndegrade.webhook = '{url}'")).await;

        db.stop().await;
        eventually("the error level", async || {
            rig.goods(1).await.assert_unavailable();
            rig.status("level").await == "error"
        })
        .await;
        db.resume().await;

        let mut levels = vec![json!("normal")];
        while levels.len() == 1 || levels.last().unwrap() != "normal" {
            let post = posts.recv().await.unwrap();
            assert_eq!(&post["previous"], levels.last().unwrap(), "{post}");
            assert!(post["level"] == "normal" || post["reason"].as_str() > Some(""), "{post}");
            levels.push(post["level"].clone());
        }
        assert!(levels.contains(&json!("error")), "{levels:?}");
        assert!(levels.len() <= 7, "the level flapped: {levels:?}");
    }
);

sqlite!(
    async fn webhook_that_never_answers_holds_up_nothing(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let (url, mut posts) = webhook(false).await;
        let rig = Rig::start(&db, &format!("degrade.webhook = '{url}'")).await;

        rig.degrade(json!({"mode": "bypass"})).await;
        assert_eq!(posts.recv().await.unwrap()["level"], "critical");
        rig.goods(1).await.assert_row("item 1", Source::Bypass);
        rig.degrade(json!({"mode": "auto"})).await;
        assert_eq!(rig.status("level").await, "normal");
        rig.goods(1).await.assert_name("item 1");
    }
);
