//! A database that is stopped, frozen, slow or full: what readers get, and what it is sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use tokio::task::JoinSet;

use crate::prelude::*;

const IMPATIENT: &str = "database.timeout = '1s'";

/// Readers that each ask for one uncached row after another, of ids 1,001 to 20,000.
pub struct Flood {
    answered: Arc<AtomicU64>,
    readers: JoinSet<()>,
}

impl Flood {
    pub fn start(rig: &Rig, table: &'static str, readers: u64) -> Flood {
        let answered = Arc::<AtomicU64>::default();
        let readers = (0..readers).map(|reader| {
            let (client, answered) = ((**rig).clone(), answered.clone());
            async move {
                for id in (1001 + reader..=20_000).step_by(readers as usize) {
                    let answer = client.get(&format!("{table}/{id}")).await;
                    if answer.status != 503 {
                        answer.assert_name(&format!("item {id}"));
                    }
                    answered.fetch_add(1, Ordering::Relaxed);
                    // Spread out, so that the misses can't all share a few batches.
                    tokio::time::sleep(millis(fastrand::u64(20..60))).await;
                }
            }
        });
        Flood { readers: readers.collect(), answered }
    }

    /// Waits for `count` more answers, each of which must be the right row or a 503.
    pub async fn run_for(&mut self, count: u64) {
        let goal = self.answered.load(Ordering::Relaxed) + count;
        eventually("answers", async || {
            self.readers.try_join_next().transpose().expect("a reader failed");
            self.answered.load(Ordering::Relaxed) >= goal
        })
        .await;
    }
}

enum Outage {
    Stopped,
    Frozen,
    Slow,
    Full,
}

async fn ride_out(engine: Engine, outage: Outage) {
    let mut db = Database::with_goods(engine, 100).await;
    let rig = Rig::start(&db, IMPATIENT).await;
    rig.cache("goods", 1..=50).await;
    let reload = rig.proxy().hold_requests(Traffic::Rows);
    db.rename(50, "new").await;
    rig.wait_for("tables/goods/feed/changes", 1).await;

    let mut taken = Vec::new();
    match outage {
        Outage::Stopped => db.stop().await,
        Outage::Frozen => db.server().freeze(),
        Outage::Slow => rig.proxy().delay(None, 3000..=3000),
        Outage::Full => {
            // Ten is the lowest limit that MariaDB takes.
            for _ in 0..12 {
                taken.push(db.connect().await);
            }
            let limit = "alter role reader connection limit 0";
            db.run(db.pick(limit, "set global max_connections = 10", "")).await;
            rig.proxy().cut();
        }
    }
    reload.open();
    rig.clock.advance(seconds(60));

    eventually("the breaker to open", async || {
        let started = Instant::now();
        rig.goods(51).await.assert_unavailable();
        // Loose enough for a busy machine. It catches a missing deadline; benchmarks measure it.
        assert!(started.elapsed() < seconds(5), "waited {:?}", started.elapsed());
        rig.status("database/breaker").await == "open"
    })
    .await;
    assert_eq!(rig.status("level").await, "error");
    let queries = rig.queries().await;
    for id in 1..50 {
        let answer = rig.goods(id).await;
        answer.assert_row(&format!("item {id}"), Source::Stale);
        assert!(answer.ttl() < Some(0), "{answer:?}");
    }
    for refused in
        [rig.goods(50), rig.goods(404), rig.goods(1).strict(), rig.batch("goods", [1, 51])]
    {
        refused.await.assert_unavailable();
    }
    assert_eq!(rig.queries().await, queries, "an open breaker lets only probes through");
    assert_eq!(rig.reads.get("/readyz").await.status, 200);

    match outage {
        Outage::Stopped => db.resume().await,
        Outage::Frozen => db.server().thaw(),
        Outage::Slow => rig.proxy().stop_delaying(),
        Outage::Full => {
            let limit = "alter role reader connection limit -1";
            taken[0].run(db.pick(limit, "set global max_connections = 60", "")).await;
        }
    }
    let returned = Instant::now();
    rig.wait_for("level", "normal").await;
    assert!(returned.elapsed() < seconds(15), "normal after {:?}", returned.elapsed());
    rig.wait_for("tables/goods/feed/state", "live").await;
    rig.goods(50).await.assert_name("new");
    rig.goods(51).await.assert_name("item 51");
    rig.goods(1).await.assert_row("item 1", Source::Hit);
}

every_server!(
    async fn stopped_database_is_ridden_out(engine: Engine) {
        ride_out(engine, Outage::Stopped).await;
    }

    async fn frozen_database_is_ridden_out(engine: Engine) {
        ride_out(engine, Outage::Frozen).await;
    }

    async fn slow_database_is_ridden_out(engine: Engine) {
        ride_out(engine, Outage::Slow).await;
    }

    async fn database_out_of_connections_is_ridden_out(engine: Engine) {
        ride_out(engine, Outage::Full).await;
    }

    async fn answers_go_from_fresh_to_stale_to_fallback_to_503(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        let settings = r#"database.timeout = '1s'
            tables.bare = { source = 'goods', stale_if_error = '10m' }
            tables.goods = { stale_if_error = '10m', fallback = '{"name": "sold out"}' }"#;
        let rig = Rig::start_without_feed(&db, settings).await;
        rig.cache("goods", [1]).await;
        rig.cache("bare", [1]).await;
        db.stop().await;

        rig.goods(1).await.assert_row("item 1", Source::Hit);
        rig.goods(2).await.assert_row("sold out", Source::Fallback);
        rig.clock.advance(seconds(61));
        rig.goods(1).await.assert_row("item 1", Source::Stale);
        assert_eq!(rig.batch("goods", [1, 2]).await.source(), Source::Fallback);
        rig.clock.advance(seconds(600));
        rig.goods(1).await.assert_row("sold out", Source::Fallback);
        rig.goods(1).strict().await.assert_unavailable();
        rig.get("bare/1").await.assert_unavailable();
    }

    async fn no_second_exceeds_the_budget_through_cold_start_outage_and_recovery(engine: Engine) {
        let mut db = Database::with_goods(engine, 20_000).await;
        let settings = "database = { max_queries_per_second = 50, timeout = '1s' }
            tables.goods.warm = { limit = 1000 }";
        let mut rig = Rig::with_feed(&db, settings).await;
        rig.launch().await;
        let mut flood = Flood::start(&rig, "goods", 20);
        flood.run_for(800).await;

        db.stop().await;
        let (stopped, connections) = (Instant::now(), rig.proxy().connections());
        flood.run_for(800).await;
        let attempts = rig.proxy().connections() - connections;
        assert!(attempts as u64 <= 55 * (stopped.elapsed().as_secs() + 1), "{attempts} attempts");

        db.resume().await;
        let returned = Instant::now();
        rig.wait_for("level", "normal").await;
        flood.run_for(800).await;

        let busiest = rig.proxy().busiest_second(Traffic::TABLE_READS);
        assert!((10..=55).contains(&busiest), "{busiest} queries in one second");
        let mut since = rig.proxy().times(Traffic::TABLE_READS);
        since.retain(|at| *at > returned);
        let first_second = since.iter().filter(|at| **at < since[0] + seconds(1)).count();
        assert!(first_second <= 35, "recovery began with {first_second} queries in a second");
    }

    async fn failing_queries_stay_inside_the_budget(engine: Engine) {
        let db = Database::with_goods(engine, 20_000).await;
        let settings = "database = { max_queries_per_second = 50, timeout = '1s' }";
        let rig = Rig::start_without_feed(&db, settings).await;
        db.run(db.pick("revoke select on goods from plain", "drop table goods", "")).await;

        Flood::start(&rig, "goods", 20).run_for(1000).await;
        assert!(rig.count("tables/goods/reads/refused").await >= 1000);
        assert!(rig.proxy().busiest_second(Traffic::TABLE_READS) <= 55);
    }

    async fn timed_out_query_is_stopped_on_the_server(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create table pause (length integer); insert into pause values (0)").await;
        let sleep = db.pick("pg_sleep(length)::text", "sleep(length)", "");
        db.run(&format!(
            "create view sleepy as select id, (select {sleep} from pause) as nap from goods"
        ))
        .await;
        let rig =
            Rig::start_without_feed(&db, &format!("{IMPATIENT}\ntables.sleepy.key = ['id']")).await;
        db.run("update pause set length = 600").await;

        rig.get("sleepy/1").await.assert_unavailable();
        let running = db.pick(
            "select count(*) from pg_stat_activity where wait_event = 'PgSleep'",
            "select count(*) from information_schema.processlist where state = 'User sleep'",
            "",
        );
        eventually("the query to stop", async || db.number(running).await == 0).await;
        assert!(rig.queries().await >= 1);
    }

    async fn keys_refused_during_an_outage_take_no_memory(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig =
            Rig::with_feed(&db, &format!("{IMPATIENT}\ntables.goods.filter = 'off'")).await;
        rig.serve_binary().await;
        db.server().freeze();

        let mut resident = Vec::new();
        for round in 0..20 {
            let firsts = (0..20).map(|call| (round * 20 + call) * 1000);
            let calls = firsts.map(|first| rig.batch("goods", first..first + 1000).spawn());
            answers(calls.collect()).await.iter().for_each(Answer::assert_unavailable);
            resident.push(rig.binary().resident_bytes());
        }
        assert!(resident[19] < resident[4] + (16 << 20), "{resident:?}");
    }

    async fn sidecar_started_with_the_database_down_recovers_alone(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::with_feed(&db, &format!("{IMPATIENT}\nwarm.deadline = '1s'")).await;
        db.stop().await;

        rig.launch().await;
        rig.wait_for("ready", true).await;
        rig.goods(1).await.assert_unavailable();
        db.resume().await;
        rig.wait_for_name("goods/1", Some("item 1")).await;
        rig.wait_for("tables/goods/feed/state", "live").await;
    }
);

sqlite!(
    async fn locked_file_is_ridden_out(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, IMPATIENT).await;
        rig.goods(1).await.ok();
        let lock = rig.hold_reads(&db).await;
        rig.clock.advance(seconds(1800));

        rig.goods(1).await.assert_row("item 1", Source::Stale);
        rig.goods(2).await.assert_unavailable();
        lock.release().await;
        rig.wait_for_name("goods/2", Some("item 2")).await;
    }
);
