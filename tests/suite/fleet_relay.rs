//! One member of a fleet follows the database, and relays its changes to the others.

use std::time::Instant;

use crate::prelude::*;
use crate::support::fleet::{Fleet, ask, wait_for_rows};
use crate::support::services::Service;

async fn fleet_of(engine: Engine, size: usize) -> (Database, Service, Fleet) {
    let (db, redis) = (Database::with_goods(engine, 10).await, Service::redis("").await);
    let fleet = Fleet::on(&db, &redis, "", size).await;
    for member in &fleet.members {
        member.cache("goods", 1..=10).await;
    }
    (db, redis, fleet)
}

/// Each member sees a write of its own at once: by an exact 404, and by a strict read.
async fn assert_exact(db: &Database, fleet: &Fleet, first_id: u64) {
    for (id, member) in (first_id..).zip(&fleet.members) {
        assert_eq!(member.goods(id).await.name(), None);
        db.run(&format!("insert into goods (id, name) values ({id}, 'new'); update goods set name = 'v{id}' where id = 1")).await;
        member.goods(id).await.assert_name("new");
        member.assert_current("goods/1", Some(&format!("v{id}"))).await;
    }
}

async fn wait_for_strict_hits(fleet: &Fleet) {
    for member in &fleet.members {
        eventually("a strict hit", async || member.goods(5).strict().await.source() == Source::Hit)
            .await;
    }
}

every_server_feed!(
    async fn listeners_get_every_change_and_proof_from_the_leader(engine: Engine) {
        let (db, _redis, mut fleet) = fleet_of(engine, 3).await;
        let leader = fleet.leader().await;
        // A proxy of its own shows that the newcomer never polls.
        let own = crate::support::proxy::Proxy::start(fleet.protocol, db.port()).await;
        let url = db.url_through(own.port(), READER);
        let newcomer = fleet.join(&db, &format!("database.url = {url:?}")).await;
        newcomer.cache("goods", 1..=10).await;
        let polls = own.count(Traffic::Feed);

        assert_exact(&db, &fleet, 11).await;
        newcomer.goods(5).strict().await.assert_row("item 5", Source::Hit);
        newcomer.goods(999).await.assert_absent(Source::Filter);
        db.rename(2, "pushed").await;
        newcomer.wait_for_name("goods/2", Some("pushed")).await;
        assert_eq!((own.count(Traffic::Feed), fleet.leader().await), (polls, leader));

        db.run("alter table goods add stock integer default 7").await;
        for member in &fleet.members {
            assert_eq!(member.goods(3).strict().await.ok()["stock"], 7);
        }
        wait_for_strict_hits(&fleet).await;
        assert_exact(&db, &fleet, 21).await;
    }

    async fn another_member_takes_over_from_a_killed_leader_with_no_gap(engine: Engine) {
        let (db, _redis, mut fleet) = fleet_of(engine, 3).await;
        assert_exact(&db, &fleet, 11).await;
        wait_for_strict_hits(&fleet).await;
        let leader = fleet.leader().await;
        fleet.members.remove(leader);
        let killed = Instant::now();
        db.rename(2, "meanwhile").await;

        fleet.leader().await;
        println!("another member led after {:?}", killed.elapsed());
        assert_exact(&db, &fleet, 21).await;
        wait_for_strict_hits(&fleet).await;
        for member in &fleet.members {
            member.goods(2).await.assert_name("meanwhile");
            member.goods(9).await.assert_row("item 9", Source::Hit);
        }
    }

    async fn a_leader_that_was_frozen_misleads_nobody(engine: Engine) {
        let (db, _redis, mut fleet) = fleet_of(engine, 3).await;
        let leader = fleet.leader().await;
        let mut frozen = fleet.members.remove(leader);
        frozen.binary().freeze();
        assert_exact(&db, &fleet, 11).await;
        fleet.leader().await;
        db.rename(2, "meanwhile").await;

        frozen.binary().thaw();
        fleet.members.push(frozen);
        assert_exact(&db, &fleet, 21).await;
        wait_for_strict_hits(&fleet).await;
        for member in &fleet.members {
            member.goods(2).await.assert_name("meanwhile");
        }
    }

    async fn entries_that_the_tier_loses_hide_no_change(engine: Engine) {
        let (db, redis, mut fleet) = fleet_of(engine, 2).await;
        let leader = fleet.leader().await;
        let listener = &mut fleet.members[1 - leader];
        listener.binary().freeze();
        // The first may be on its way to the listener already.
        for (count, id) in [(1, 3), (2, 2)] {
            db.rename(id, "lost").await;
            fleet.members[leader].wait_for("tables/goods/feed/changes", count).await;
            ask(&redis, "CLIENT KILL TYPE normal").await;
        }
        fleet.members[leader].wait_for("shared/connected", true).await;
        let emptied =
            ask(&redis, "EVAL return(redis.call('DEL',redis.call('KEYS','*:changes')[1])) 0").await;
        assert_eq!(emptied, "Ok(int(1))");

        fleet.members[1 - leader].binary().thaw();
        wait_for_strict_hits(&fleet).await;
        fleet.members[1 - leader].goods(2).await.assert_name("lost");
    }

    async fn a_small_fleet_follows_for_itself_while_the_tier_is_gone(engine: Engine) {
        let (db, mut redis, fleet) = fleet_of(engine, 2).await;
        redis.kill();
        assert_exact(&db, &fleet, 11).await;
        for member in &fleet.members {
            member.wait_for("shared/feed_role", "alone").await;
        }
        wait_for_strict_hits(&fleet).await;

        redis.resume().await;
        fleet.leader().await;
        assert_exact(&db, &fleet, 21).await;
        wait_for_strict_hits(&fleet).await;
    }
);

logical!(
    async fn shared_rows_from_before_a_lost_slot_are_not_taken(engine: Engine) {
        let (mut db, redis) = (Database::with_goods(engine, 10).await, Service::redis("").await);
        db.options = vec!["--max_slot_wal_keep_size=-1".into()];
        db.restart().await;
        let mut fleet = Fleet::on(&db, &redis, "", 1).await;
        fleet.members[0].cache("goods", 1..=10).await;
        wait_for_rows(&redis, 10).await;
        fleet.members[0].binary().signal(rustix::process::Signal::TERM);
        fleet.members[0].binary().exit().await;

        db.rename(1, "new").await;
        fleet.join(&db, "").await.assert_current("goods/1", Some("new")).await;
    }

    async fn a_clean_restart_of_the_database_is_no_gap_for_any_member(engine: Engine) {
        let (mut db, _redis, fleet) = fleet_of(engine, 3).await;
        db.run("create table unrelated ()").await;
        db.restart().await;
        db.rename(2, "new").await;
        for member in &fleet.members {
            member.wait_for_name("goods/2", Some("new")).await;
        }
        wait_for_strict_hits(&fleet).await;
        assert_eq!(fleet.total("tables/goods/feed/flushes").await, 0);
    }
);

both_postgres_feeds!(
    async fn a_leader_whose_polls_hang_gives_up_the_lead(engine: Engine) {
        let (db, _redis, mut fleet) = fleet_of(engine, 1).await;
        let other = fleet.join(&db, &format!("database.url = {:?}", db.url(READER))).await;
        assert_eq!(fleet.leader().await, 0);
        let _polls = fleet.proxy.hold_feed();
        other.wait_for("shared/feed_role", "leader").await;
        db.rename(1, "new").await;
        fleet.members[1].assert_current("goods/1", Some("new")).await;
    }
);

postgres!(
    async fn a_large_fleet_stays_right_and_off_the_database_while_the_tier_is_gone(engine: Engine) {
        let (db, mut redis, fleet) = fleet_of(engine, 2).await;
        let listener = &fleet.members[1 - fleet.leader().await];
        let enlarge = "EVAL for\ti=1,20\tdo\tredis.call('ZADD',redis.call('KEYS','*:members')[1],redis.call('TIME')[1],i)end 0";
        ask(&redis, enlarge).await;
        listener.wait_for("shared/members", 22).await;

        redis.kill();
        listener.wait_for("shared/feed_role", "cut off").await;
        listener.wait_for("tables/goods/feed/state", "silent").await;
        assert_exact(&db, &fleet, 11).await;
        assert!(listener.goods(5).await.ttl() <= Some(10));
        redis.resume().await;
        wait_for_strict_hits(&fleet).await;
    }

    async fn idle_members_lend_their_budget_and_get_it_back(engine: Engine) {
        let (db, redis) = (Database::with_goods(engine, 10).await, Service::redis("").await);
        let settings = "shared.max_queries_per_second = 90\ntables.goods = { filter = 'off', local_only = true }";
        let fleet = Fleet::on(&db, &redis, settings, 3).await;
        let flood = async |member: &Rig| loop {
            member.goods(fastrand::u64(100..1 << 30)).await;
        };
        let budget = async |member: &Rig| member.status("database/budget").await.as_f64().unwrap();
        let [busy, other, _] = &fleet.members[..] else { unreachable!() };

        tokio::select! {
            () = eventually("the loans", async || budget(busy).await > 75.0) => {}
            never = flood(busy) => never,
        }
        tokio::select! {
            () = eventually("a fair split", async || (budget(other).await - 42.0).abs() < 1.0) => {}
            (never, ()) = async { tokio::join!(flood(busy), flood(other)) } => never,
        }
        assert!(fleet.proxy.busiest_second(Traffic::TABLE_READS) <= 99);
    }
);
