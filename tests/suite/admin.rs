//! Status, metrics and invalidation.

use crate::prelude::*;

/// A write that the feed never sees.
fn hidden(db: &Database, write: &str) -> String {
    // The log's only trace of the change goes before anyone can see it.
    let erase = "delete from seawall.feed_log where xid = pg_current_xact_id()::text::bigint";
    db.pick(format!("{write}; {erase}"), format!("set sql_log_bin = 0; {write}"), String::new())
}

sqlite!(
    async fn admin_drops_one_key_or_one_table(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.create_goods("other", 10).await;
        let rig = Rig::start(&db, "[tables.goods]\n[tables.other]").await;
        rig.cache("goods", 1..=3).await;
        rig.cache("other", 1..=3).await;

        rig.admin.delete("/admin/cache/goods/001").await.assert_success();
        assert_eq!(rig.admin.get("/admin/cache/goods/1").await.status, 404);
        rig.goods(1).await.assert_row("item 1", Source::Miss);
        rig.goods(2).await.assert_row("item 2", Source::Hit);

        rig.admin.delete("/admin/cache/goods").await.assert_success();
        rig.goods(2).await.assert_row("item 2", Source::Miss);
        rig.get("other/2").await.assert_row("item 2", Source::Hit);
        rig.admin.delete("/admin/cache/nope").await.assert_problem(404, "unknown-table");
    }

    async fn status_counts_each_read_by_its_source(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "tables.goods.filter = 'off'").await;
        for id in [1, 1, 1, 1, 404, 404] {
            rig.goods(id).await;
        }

        let reads = rig.status("tables/goods/reads").await;
        assert_eq!([&reads["hit"], &reads["miss"], &reads["negative"]], [3, 2, 1], "{reads}");
        assert_eq!(rig.count("tables/goods/rows_loaded").await, 1);
        assert_eq!(rig.count("memory/entries").await, 1);
        assert_eq!(rig.status("level").await, "normal");
        assert_eq!(rig.status("mode").await, "auto");
        assert_mentions(&rig.admin.get("/metrics").await.body, &["seawall_", "table=\"goods\""]);
        assert!(rig.admin.get("/openapi.json").await.ok()["paths"].is_object());
    }
);

every_server!(
    async fn invalidation_drops_a_remembered_absence(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, "tables.goods.negative_ttl = '1h'").await;

        for (id, path) in [(11, "/admin/cache/goods/11"), (12, "/admin/cache/goods")] {
            assert_eq!(rig.goods(id).await.name(), None);
            db.insert_goods("goods", id..=id).await;
            rig.goods(id).await.assert_absent(Source::Negative);
            rig.admin.delete(path).await.assert_success();
            rig.goods(id).await.assert_row(&format!("item {id}"), Source::Miss);
        }
    }

    async fn audit_repairs_a_row_that_changed_behind_the_feeds_back(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "feed.audit_one_in = 1").await;
        rig.cache("goods", 1..=2).await;
        rig.goods(2).await.ok();
        eventually("an audit", async || rig.count("tables/goods/audit/checked").await > 0).await;
        assert_eq!(rig.count("tables/goods/audit/mismatches").await, 0);

        db.run(&hidden(&db, "update goods set name = 'hidden' where id = 1")).await;
        rig.wait_for_name("goods/1", Some("hidden")).await;
        rig.wait_for("tables/goods/audit/mismatches", 1).await;
    }

    async fn audit_finds_rows_that_were_inserted_behind_the_feeds_back(engine: Engine) {
        for filter in ["auto", "off"] {
            let db = Database::with_goods(engine, 10).await;
            let settings = format!(
                "feed.audit_one_in = 1\ntables.goods = {{ filter = '{filter}', negative_ttl = '1h' }}"
            );
            let rig = Rig::start(&db, &settings).await;
            assert_eq!(rig.goods(11).await.name(), None);

            db.run(&hidden(&db, "insert into goods values (11, 'hidden', ''), (12, 'hidden', '')"))
                .await;
            rig.wait_for_name("goods/11", Some("hidden")).await;
            rig.wait_for("tables/goods/audit/mismatches", 1).await;
            if filter == "auto" {
                rig.wait_for("tables/goods/filter/keys", 12).await;
            }
        }
    }

    async fn a_filter_ages_across_restarts(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::start(&db, "").await;
        db.run(&hidden(&db, "insert into goods values (11, 'hidden', '')")).await;
        rig.advance(seconds(40 * 60)).await;
        rig.stop().await;
        rig.serve().await;
        rig.goods(11).await.assert_absent(Source::Filter);

        rig.advance(seconds(30 * 60)).await;
        rig.wait_for_name("goods/11", Some("hidden")).await;
    }

    async fn audit_does_not_blame_a_change_that_the_feed_is_about_to_bring(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "feed = { audit_one_in = 1, poll_interval = '1s' }").await;
        rig.cache("goods", 1..=2).await;
        let audit = rig.proxy().hold_requests(Traffic::Rows);
        rig.goods(1).await.ok();
        audit.reached().await;

        db.rename(1, "new").await;
        audit.open();
        rig.assert_current("goods/1", Some("new")).await;
        let checked = rig.count("tables/goods/audit/checked").await;
        eventually("a later audit", async || {
            rig.goods(2).await.ok();
            rig.count("tables/goods/audit/checked").await > checked + 1
        })
        .await;
        assert_eq!(rig.count("tables/goods/audit/mismatches").await, 0);
    }
);
