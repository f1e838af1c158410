//! The server behind the address crashes, or is another one.

use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};

use crate::prelude::*;
use crate::support::services::Service;

/// Makes a replica a primary of its own.
async fn promote(replica: &Database) {
    replica
        .run(replica.pick(
            "select pg_promote()",
            "stop replica; reset replica all; set global read_only = 0",
            "",
        ))
        .await;
}

async fn wait_for_replay(replica: &Database, id: u64, name: &str) {
    let query = format!("select name from goods where id = {id}");
    eventually("the replica", async || replica.value(&query).await == name).await;
}

/// Kills one backend, which makes the postmaster end the others and recover as after a crash.
async fn crash_a_backend(db: &Database) {
    let mut victim = db.connect().await;
    let pid = victim.run("select pg_backend_pid()").await[0][0].parse().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    eventually("the recovery", async || {
        db.server().log().matches("ready to accept connections").count() > 1
    })
    .await;
}

every_server_feed!(
    async fn a_switchover_is_noticed_though_every_read_is_a_hit(engine: Engine) {
        let mut old = Database::with_goods(engine, 10).await;
        old.run("create view listed as select * from goods").await;
        let settings = "[tables.goods]\n[tables.listed]\nkey = ['id']\nttl = '1h'";
        let mut rig = Rig::with_feed(&old, settings).await;
        let new = old.replica().await;
        rig.serve().await;
        rig.cache("goods", [1, 11]).await;
        rig.cache("listed", [1]).await;

        promote(&new).await;
        let read_only = "alter system set default_transaction_read_only = on";
        old.run(old.pick(read_only, "set global read_only = 1", "")).await;
        rig.proxy().redirect(new.port());
        let moved = Instant::now();
        new.run("update goods set name = 'new'; insert into goods values (11, 'new', '')").await;

        rig.wait_for_name("goods/1", Some("new")).await;
        assert!(moved.elapsed() < seconds(10), "noticed after {:?}", moved.elapsed());
        for path in ["goods/2", "goods/11", "listed/1", "listed/2"] {
            rig.get(path).await.assert_name("new");
        }
        new.rename(1, "newer").await;
        rig.assert_current("goods/1", Some("newer")).await;
    }

    async fn a_switchover_to_a_server_that_refuses_the_login_is_an_outage(engine: Engine) {
        let mut old = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&old, "").await;
        let new = old.replica().await;
        rig.serve().await;
        rig.cache("goods", [1]).await;

        promote(&new).await;
        let lock = |state: &str| format!("alter {} {READER} {state}", new.pick("role", "user", ""));
        new.run(&lock(new.pick("nologin", "account lock", ""))).await;
        if engine == Engine::Postgres {
            old.run("alter system set default_transaction_read_only = on").await;
        }
        old.run(old.pick("select pg_reload_conf()", "set global read_only = 1", "")).await;
        rig.proxy().redirect(new.port());
        new.rename(1, "new").await;

        eventually("the doubt", async || rig.goods(1).await.source() == Source::Stale).await;
        rig.goods(1).strict().await.assert_unavailable();
        new.run(&lock(new.pick("login", "account unlock", ""))).await;
        rig.wait_for_name("goods/1", Some("new")).await;
    }

    async fn a_load_on_the_old_server_is_not_served_after_a_switchover(engine: Engine) {
        let mut old = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&old, "").await;
        let new = old.replica().await;
        rig.serve().await;
        rig.cache("goods", [1]).await;
        let gate = rig.proxy().hold_next_reply(Traffic::Rows);
        let slow = rig.goods(2).spawn();
        gate.reached().await;

        promote(&new).await;
        new.run("update goods set name = 'new'").await;
        rig.proxy().redirect(new.port());
        rig.wait_for_name("goods/1", Some("new")).await;
        gate.open();
        slow.await.unwrap().assert_name("new");
        for id in 2..=10 {
            rig.goods(id).await.assert_name("new");
        }
    }

    async fn a_commit_that_a_crash_takes_back_is_not_served(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&db, "").await;
        let slow_flush =
            db.pick("--wal_writer_delay=10s", "--innodb-flush-log-at-timeout=2700", "");
        db.options = vec![slow_flush.into()];
        db.restart().await;
        rig.serve().await;

        // On PostgreSQL the lost commit has the older id, so the newest entry of the log survives.
        let mut lost = db.connect().await;
        lost.run(db.pick("set synchronous_commit = off; begin", "begin", "")).await;
        lost.run("update goods set name = 'lost' where id = 1; delete from goods where id = 2")
            .await;
        db.rename(3, "kept").await;
        rig.assert_current("goods/3", Some("kept")).await;
        lost.run("commit").await;
        rig.assert_current("goods/1", Some("lost")).await;
        rig.assert_current("goods/2", None).await;
        let flushes = rig.count("tables/goods/feed/flushes").await;

        db.crash();
        db.resume().await;
        db.rename(4, "after").await;
        rig.wait_for_name("goods/4", Some("after")).await;
        rig.settle().await;
        // Whether this crash lost it is up to the server. That any crash can is what counts.
        let survived = db.value("select name from goods where id = 1").await == "lost";
        rig.assert_current("goods/1", Some(if survived { "lost" } else { "item 1" })).await;
        rig.assert_current("goods/2", (!survived).then_some("item 2")).await;
        assert!(rig.count("tables/goods/feed/flushes").await > flushes);
    }

    async fn a_snapshot_from_before_a_crash_gives_no_fresh_row(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&db, "").await;
        // This puts the rows on disk.
        db.restart().await;
        rig.serve().await;
        rig.cache("goods", [1]).await;
        rig.stop().await;
        db.crash();
        db.resume().await;
        rig.serve().await;
        rig.goods(1).await.assert_row("item 1", Source::Miss);
    }
);

both_postgres_feeds!(
    async fn a_commit_that_the_promoted_replica_lacks_is_not_served(engine: Engine) {
        let mut old = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&old, "").await;
        let new = old.replica().await;
        rig.serve().await;

        let mut first = old.connect().await;
        first.run("begin; update goods set name = 'lost' where id = 1; delete from goods where id = 2").await;
        old.rename(3, "replicated").await;
        wait_for_replay(&new, 3, "replicated").await;
        promote(&new).await;
        first.run("commit").await;
        rig.assert_current("goods/1", Some("lost")).await;
        rig.assert_current("goods/2", None).await;

        new.rename(4, "after").await;
        rig.proxy().redirect(new.port());
        old.crash();
        rig.wait_for_name("goods/4", Some("after")).await;
        rig.settle().await;
        rig.assert_current("goods/1", Some("item 1")).await;
        rig.assert_current("goods/2", Some("item 2")).await;
    }

    async fn an_unlogged_table_that_a_crash_empties_is_empty(engine: Engine) {
        for pooled in [false, true] {
            let db = Database::with_goods(engine, 10).await;
            db.run("alter table goods set unlogged").await;
            let mut rig = Rig::with_feed(&db, "feed.poll_interval = '1s'").await;
            // A pooler keeps the sidecar's connections open through the crash.
            let pooler = Service::pgbouncer(&db, 4).await;
            if pooled {
                rig.use_url(&db.url_through(pooler.port(), READER));
            }
            rig.serve().await;
            rig.cache("goods", [1]).await;

            crash_a_backend(&db).await;
            assert_eq!(db.number("select count(*) from goods").await, 0);
            let answer = retry("an answer", async || {
                let answer = rig.goods(1).strict().await;
                if answer.status == 503 { Err(format!("{answer:?}")) } else { Ok(answer) }
            });
            assert_eq!(answer.await.name(), None, "pooled: {pooled}");
        }
    }

    async fn a_snapshot_of_another_tenant_gives_not_even_a_stale_row(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        db.run("create view mine as select id, current_setting('app.tenant') as name from goods")
            .await;
        let mut rig = Rig::new(&db, READER, "tables.mine.key = ['id']").await;
        let url = db.url(READER);
        rig.use_url(&format!("{url}&options=-c%20app.tenant%3Da"));
        rig.serve().await;
        rig.get("mine/1").await.assert_name("a");
        rig.stop().await;

        db.stop().await;
        rig.use_url(&format!("{url}&options=-c%20app.tenant%3Db"));
        rig.launch().await;
        rig.get("mine/1").await.assert_unavailable();
    }

    async fn a_reload_to_another_role_leaves_nothing_of_the_old_one(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create view mine as select id, current_user::text as name from goods").await;
        let mut rig = Rig::start(&db, "tables.mine.key = ['id']").await;
        rig.get("mine/1").await.assert_name(READER);
        let gate = rig.proxy().hold_next_reply(Traffic::Rows);
        let busy = rig.get("mine/2").spawn();
        gate.reached().await;

        rig.use_url(&db.url_through(rig.proxy().port(), PLAIN_READER));
        rig.reload().await;
        gate.open();
        busy.await.unwrap().assert_name(PLAIN_READER);
        for id in 1..=10 {
            rig.get(&format!("mine/{id}")).await.assert_name(PLAIN_READER);
        }
    }
);
