//! Concurrent misses: one load for a key, one query for many keys, and nobody stranded.

use crate::prelude::*;

const WAITING: &str = "tables/goods/waiting";

every_database!(
    async fn thousand_requests_for_one_cold_key_make_one_query(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, "").await;
        let hold = rig.hold_reads(&db).await;

        let calls = (0..1000).map(|_| rig.goods(1).spawn()).collect();
        rig.wait_for(WAITING, 1000).await;
        hold.release().await;

        let answers = answers(calls).await;
        answers.iter().for_each(|answer| answer.assert_name("item 1"));
        let count = |source| answers.iter().filter(|answer| answer.source() == source).count();
        assert_eq!((count(Source::Miss), count(Source::Collapsed)), (1, 999));
        assert_eq!(rig.queries().await, 1);
    }

    async fn thousand_requests_for_different_cold_keys_make_few_queries(engine: Engine) {
        let db = Database::with_goods(engine, 1000).await;
        let rig = Rig::start_without_feed(&db, "").await;
        let hold = rig.hold_reads(&db).await;

        let calls = (1..=1000).map(|id| rig.goods(id).spawn()).collect();
        rig.wait_for(WAITING, 1000).await;
        hold.release().await;

        for (answer, id) in answers(calls).await.iter().zip(1..) {
            answer.assert_name(&format!("item {id}"));
        }
        let queries = rig.queries().await;
        assert!(queries <= 50, "{queries} queries");
    }

    async fn cancelled_leader_does_not_strand_waiters(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, "").await;
        let hold = rig.hold_reads(&db).await;
        let leader = rig.goods(1).spawn();
        rig.wait_for(WAITING, 1).await;
        let waiters = (0..5).map(|_| rig.goods(1).spawn()).collect();
        rig.wait_for(WAITING, 6).await;

        leader.abort();
        rig.wait_for(WAITING, 5).await;
        hold.release().await;

        for answer in answers(waiters).await {
            answer.assert_row("item 1", Source::Collapsed);
        }
        assert_eq!(rig.queries().await, 1);
    }

    async fn hits_are_served_while_the_database_is_busy(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, "database.max_connections = 1").await;
        rig.goods(1).await.ok();
        let hold = rig.hold_reads(&db).await;
        let miss = rig.goods(2).spawn();
        rig.wait_for(WAITING, 1).await;

        rig.goods(1).await.assert_row("item 1", Source::Hit);
        hold.release().await;
        miss.await.unwrap().assert_row("item 2", Source::Miss);
    }
);

every_server!(
    async fn failed_load_is_neither_retried_by_each_waiter_nor_cached(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, "").await;
        let gate = rig.proxy().hold_requests(Traffic::Rows);
        let calls = (0..200).map(|_| rig.goods(1).spawn()).collect();
        rig.wait_for(WAITING, 200).await;

        db.run("alter table goods rename to away").await;
        gate.open();
        answers(calls).await.iter().for_each(Answer::assert_unavailable);
        assert!(rig.queries().await <= 2);

        db.run("alter table away rename to goods").await;
        let answer = retry("an answer", async || match rig.goods(1).await {
            answer if answer.status == 503 => Err(format!("{answer:?}")),
            answer => Ok(answer),
        });
        answer.await.assert_name("item 1");
    }

    async fn queries_in_flight_never_outnumber_max_connections(engine: Engine) {
        let db = Database::start(engine).await;
        let mut settings = "database.max_connections = 2\n".to_owned();
        for table in 0..6 {
            db.create_goods(&format!("t{table}"), 1).await;
            settings += &format!("[tables.t{table}]\n");
        }
        let rig = Rig::start_without_feed(&db, &settings).await;
        let gate = rig.proxy().hold_requests(Traffic::Rows);

        let calls = (0..6).map(|table| rig.get(&format!("t{table}/1")).spawn()).collect();
        for table in 0..6 {
            rig.wait_for(&format!("tables/t{table}/waiting"), 1).await;
        }
        gate.reached().await;
        assert!(gate.held() <= 2, "{} queries at once", gate.held());
        gate.open();
        answers(calls).await.iter().for_each(|answer| answer.assert_name("item 1"));
    }
);

postgres!(
    async fn row_that_cannot_be_read_does_not_fail_its_batch(engine: Engine) {
        let db = Database::with_goods(engine, 20).await;
        db.run("create view ratios as select id, name, 100 / (id - 13) as ratio from goods").await;
        let rig = Rig::start_without_feed(&db, "tables.ratios.key = ['id']").await;

        let call = rig.reads.post("/v1/ratios/batch?partial=true");
        let members = call.json(json!({"ids": (1..=20).collect::<Vec<_>>()})).await.ok();
        for (member, id) in members.as_array().unwrap().iter().zip(1..) {
            assert_eq!(member["status"], if id == 13 { 503 } else { 200 }, "{id}: {member}");
        }
        rig.get("ratios/13").await.assert_problem(503, "unreadable-row");
        assert_eq!(rig.status("level").await, "normal");
    }
);

sqlite!(
    async fn text_that_is_not_utf8_does_not_fail_its_batch(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        db.run("update goods set name = cast(x'ff' as text) where id = 2").await;
        let rig = Rig::start(&db, "").await;

        let members = rig.get("goods?ids=1,2,3&partial=true").await.ok();
        assert_eq!(members[0]["row"]["name"], "item 1");
        assert_ne!(members[1]["status"], 404);
        assert_eq!(members[2]["row"]["name"], "item 3");
    }
);
