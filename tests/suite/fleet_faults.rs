//! The stress test across three sidecars, while their shared tier fails in each way it can.

use crate::prelude::*;
use crate::support::fleet::{Fleet, ask};
use crate::support::history::{self, Stress};
use crate::support::process::Port;
use crate::support::services::Service;

const BUDGET: usize = 300;

struct Run {
    db: Database,
    fleet: Fleet,
    stress: Stress,
}

impl Run {
    async fn start(engine: Engine, shared_url: &str) -> Run {
        let db = Database::start(engine).await;
        db.run(history::SCHEMA).await;
        // Fewer entries than keys, so that rows keep coming back from the tier.
        let settings = format!(
            "cache.max_entries = 8\nshared.timeout = '200ms'\nshared.max_queries_per_second = {BUDGET}\n{}",
            history::SETTINGS
        );
        let fleet = Fleet::at(&db, shared_url, &settings, 3).await;
        let stress = Stress::start(&db, &fleet.clients());
        let mut run = Run { db, fleet, stress };
        run.until_shared().await;
        run
    }

    async fn a_while(&mut self) {
        self.stress.run_for(history::operations() / 8).await;
    }

    /// Until every member has taken more rows from the tier.
    async fn until_shared(&mut self) {
        for member in &self.fleet.members {
            let before = member.count("tables/ledger/reads/shared").await;
            eventually("rows from the tier", async || {
                member.count("tables/ledger/reads/shared").await > before + 5
            })
            .await;
        }
        self.a_while().await;
    }

    async fn finish(self) {
        let totals = self.stress.finish(&self.db).await;
        let busiest = self.fleet.proxy.busiest_second(Traffic::TABLE_READS);
        println!("{totals:?}, {busiest} queries in the busiest second");
        assert_eq!(totals.refusals, 0);
        assert!(busiest <= BUDGET * 11 / 10, "{busiest}");
    }
}

async fn wait_for_reply(redis: &Service, command: &str, part: &str) {
    retry(command, async || {
        Some(ask(redis, command).await).filter(|reply| !reply.contains(part)).map_or(Ok(()), Err)
    })
    .await;
}

every_server_feed!(
    async fn history_holds_through_a_frozen_and_a_killed_redis(engine: Engine) {
        let mut redis = Service::redis("").await;
        let mut run = Run::start(engine, &format!("redis://127.0.0.1:{}", redis.port())).await;
        ask(&redis, "SAVE").await;
        redis.server().freeze();
        run.a_while().await;
        redis.kill();
        run.a_while().await;
        redis.resume().await;
        run.until_shared().await;
        run.finish().await;
    }

    async fn history_holds_through_the_loss_of_the_leader(engine: Engine) {
        let (db, redis) = (Database::start(engine).await, Service::redis("").await);
        db.run(history::SCHEMA).await;
        let settings = format!("cache.max_entries = 16\n{}", history::SETTINGS);
        // No reads go to the first, so that it can be killed.
        let mut fleet = Fleet::on(&db, &redis, &settings, 4).await;
        assert_eq!(fleet.leader().await, 0);
        let mut stress = Stress::start(&db, &fleet.clients()[1..]);
        let a_while = history::operations() / 4;
        stress.run_for(a_while).await;
        fleet.members.remove(0);
        stress.run_for(a_while).await;

        // The next leader stands still until it has been replaced, and then goes on.
        let mut deposed = fleet.members.remove(fleet.leader().await);
        deposed.binary().freeze();
        fleet.leader().await;
        deposed.binary().thaw();
        stress.run_for(2 * a_while).await;
        println!("{:?}", stress.finish(&db).await);
    }
);

postgres!(
    async fn history_holds_through_a_sentinel_failover(engine: Engine) {
        let mut master = Service::redis("repl-diskless-sync-delay 0").await;
        let replica = Service::redis(&format!("replicaof 127.0.0.1 {}", master.port())).await;
        wait_for_reply(&replica, "INFO replication", "master_link_status:up").await;
        let watch = format!(
            "sentinel monitor rows 127.0.0.1 {} 1\nsentinel down-after-milliseconds rows 1000\nsentinel failover-timeout rows 2000",
            master.port()
        );
        let sentinel = Service::sentinel(&watch).await;
        wait_for_reply(&sentinel, "SENTINEL REPLICAS rows", "\"ok\"").await;

        let mut run =
            Run::start(engine, &format!("redis+sentinel://127.0.0.1:{}/rows", sentinel.port()))
                .await;
        master.kill();
        wait_for_reply(&replica, "INFO replication", "role:master").await;
        run.until_shared().await;
        run.finish().await;
    }

    async fn history_holds_through_the_loss_of_a_cluster_node(engine: Engine) {
        let buses = [(); 3].map(|()| Port::reserve());
        let mut nodes = Vec::<Service>::new();
        for (bus, slots) in buses.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
            let settings = format!(
                "cluster-enabled yes\ncluster-port {}\ncluster-node-timeout 1000\ncluster-require-full-coverage no",
                bus.number
            );
            let node = Service::redis(&settings).await;
            ask(&node, &format!("CLUSTER ADDSLOTSRANGE {slots}")).await;
            if let Some(first) = nodes.first() {
                ask(&node, &format!("CLUSTER MEET 127.0.0.1 {} {}", first.port(), buses[0].number))
                    .await;
            }
            nodes.push(node);
        }
        for node in &nodes {
            wait_for_reply(node, "CLUSTER INFO", "cluster_slots_ok:16384").await;
            wait_for_reply(node, "CLUSTER INFO", "cluster_state:ok").await;
        }

        let hosts: Vec<_> = nodes.iter().map(|node| format!("127.0.0.1:{}", node.port())).collect();
        let mut run = Run::start(engine, &format!("redis://{}", hosts.join(","))).await;
        nodes[0].kill();
        run.a_while().await;
        run.until_shared().await;
        nodes[0].resume().await;
        run.until_shared().await;
        run.finish().await;
    }
);
