//! Warm-up, at start and through the admin API.

use std::time::Instant;

use crate::prelude::*;

const ENTRIES: &str = "tables/goods/entries";

/// Starts a job and gives its address.
async fn start_job(rig: &Rig, request: Value) -> String {
    let accepted = rig.admin.post("/admin/warmup").json(request).await;
    assert_eq!(accepted.status, 202, "{accepted:?}");
    accepted.header("location").to_owned()
}

async fn job_ends(rig: &Rig, job: &str, state: &str) -> Value {
    let ended = retry("the job to end", async || match rig.admin.get(job).await.ok() {
        job if job["state"] == "running" => Err(job.to_string()),
        job => Ok(job),
    });
    let job = ended.await;
    assert_eq!(job["state"], state, "{job}");
    job
}

every_database!(
    async fn start_up_warms_every_row_in_pages(engine: Engine) {
        let db = Database::with_goods(engine, 12_345).await;
        let rig = Rig::start(&db, "tables.goods.warm = 'auto'").await;

        assert_eq!(rig.count(ENTRIES).await, 12_345);
        assert_eq!(rig.batch("goods", [1, 5000, 12_345]).await.source(), Source::Hit);
        assert_eq!(rig.queries().await, 0);
        if engine != Engine::Sqlite {
            assert!((2..=100).contains(&rig.proxy().count(Traffic::Warm)));
        }
    }

    async fn pages_and_scans_skip_no_row_of_a_composite_key(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(&format!(
            "create table cells (x integer, y integer, primary key (x, y));
             insert into cells select n % 7, n from {}",
            series(1, 25_000)
        ))
        .await;
        let rig = Rig::start(&db, "tables.cells.warm = 'auto'").await;
        assert_eq!(rig.count("tables/cells/entries").await, 25_000);

        rig.admin.delete("/admin/cache/cells").await.assert_success();
        let keys = (1..=25_000).step_by(101).map(|n| json!([n % 7, n]));
        assert!(!rig.batch("cells", keys).await.ok().as_array().unwrap().contains(&Value::Null));
    }

    async fn warm_up_takes_the_rows_that_the_settings_choose(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let choice = r#"{ order_by = "id desc", where = "category = 'hot'", limit = 3 }"#;
        let rig = Rig::start(&db, &format!("tables.goods.warm = {choice}")).await;

        assert_eq!(rig.count(ENTRIES).await, 3);
        assert_eq!(rig.batch("goods", [100, 98, 96]).await.source(), Source::Hit);
        rig.goods(99).await.assert_row("item 99", Source::Miss);
    }

    async fn warm_up_stops_when_memory_is_full(engine: Engine) {
        let db = Database::with_goods(engine, 60_000).await;
        let settings =
            "cache.max_memory = '256KiB'\ntables.goods = { warm = 'auto', filter = 'off' }";
        let rig = Rig::start(&db, settings).await;

        assert!(rig.count(ENTRIES).await > 500);
        assert!(rig.count("tables/goods/rows_loaded").await < 30_000);
        assert!(rig.count("memory/used_bytes").await <= 256 << 10);
    }

    async fn admin_warms_chosen_ids_or_everything(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let rig = Rig::start(&db, "").await;

        let job = start_job(&rig, json!({"table": "goods", "ids": [3, 5, 404]})).await;
        assert_eq!(job_ends(&rig, &job, "done").await["rows"], 2);
        assert_eq!(rig.count(ENTRIES).await, 2);
        rig.goods(5).await.assert_row("item 5", Source::Hit);

        job_ends(&rig, &start_job(&rig, json!({})).await, "done").await;
        assert_eq!(rig.count(ENTRIES).await, 100);
    }
);

every_server!(
    async fn reads_are_served_before_the_sidecar_is_ready(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let mut rig = Rig::with_feed(&db, "tables.goods.warm = 'auto'").await;
        let gate = rig.proxy().hold_requests(Traffic::Warm);
        rig.launch().await;
        gate.reached().await;

        for listener in [&rig.reads, &rig.admin] {
            assert_eq!(listener.get("/healthz").await.status, 200);
            assert_eq!(listener.get("/readyz").await.status, 503);
        }
        rig.goods(50).await.assert_row("item 50", Source::Miss);
        gate.open();
        rig.wait_for("ready", true).await;
        assert_eq!(rig.reads.get("/readyz").await.status, 200);
    }

    async fn sidecar_is_ready_once_the_deadline_passes(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let mut rig =
            Rig::with_feed(&db, "warm.deadline = '300ms'\ntables.goods.warm = 'auto'").await;
        let _gate = rig.proxy().hold_requests(Traffic::Warm);
        rig.launch().await;

        rig.wait_for("ready", true).await;
        assert_eq!(rig.count(ENTRIES).await, 0);
        assert_eq!(rig.count("database/failures").await, 0, "ready only after a query timed out");
    }

    async fn job_on_a_table_that_has_gone_fails(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let rig = Rig::start_without_feed(&db, "").await;
        db.run("drop table goods").await;

        job_ends(&rig, &start_job(&rig, json!({"table": "goods"})).await, "failed").await;
    }
);

sqlite!(
    async fn warm_up_keeps_to_its_rate_in_rows(engine: Engine) {
        let db = Database::with_goods(engine, 6000).await;
        let rig =
            Rig::start(&db, "database.max_rows_per_second = 2000\ntables.goods.filter = 'off'")
                .await;

        let started = Instant::now();
        job_ends(&rig, &start_job(&rig, json!({})).await, "done").await;
        assert!(started.elapsed() > millis(1500), "6,000 rows took {:?}", started.elapsed());
    }

    async fn job_shows_its_progress_and_can_be_cancelled(engine: Engine) {
        let db = Database::with_goods(engine, 50_000).await;
        let rig =
            Rig::start(&db, "database.max_rows_per_second = 1000\ntables.goods.filter = 'off'")
                .await;
        let job = start_job(&rig, json!({"table": "goods"})).await;

        eventually("progress", async || rig.admin.get(&job).await.ok()["rows"] != 0).await;
        rig.goods(50_000).await.assert_row("item 50000", Source::Miss);
        rig.admin.delete(&job).await.assert_success();
        assert!(job_ends(&rig, &job, "cancelled").await["rows"].as_u64().unwrap() < 50_000);
    }

    async fn job_that_makes_no_sense_is_refused(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        let post = |request: Value| rig.admin.post("/admin/warmup").json(request);

        post(json!({"table": "nope"})).await.assert_problem(404, "unknown-table");
        post(json!({"table": "goods", "ids": ["x"]})).await.assert_problem(400, "bad-key");
        post(json!({"tabel": "goods"})).await.assert_problem(400, "bad-request");
        assert_eq!(rig.queries().await, 0);
    }
);
