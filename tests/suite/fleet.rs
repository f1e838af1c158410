//! Sidecars that share a tier, a budget and a switch.

use futures_util::future::join_all;

use crate::prelude::*;
use crate::support::fleet::{Fleet, ask, wait_for_rows};
use crate::support::services::Service;

const LOADED: &str = "tables/goods/rows_loaded";

every_server_feed!(
    async fn cold_sidecars_load_each_row_about_once_and_a_newcomer_almost_none(engine: Engine) {
        const ROWS: u64 = 20_000;
        let (db, redis) = (Database::with_goods(engine, ROWS).await, Service::redis("").await);
        let mut fleet = Fleet::on(&db, &redis, "", 3).await;
        join_all(fleet.members.iter().map(|member| member.cache("goods", 1..=ROWS))).await;
        let loaded = fleet.total(LOADED).await;
        println!("three cold sidecars loaded {loaded} rows");
        assert!((ROWS..=ROWS * 12 / 10).contains(&loaded), "{loaded}");

        // The feed moves on, so the newcomer has to read up on what it missed.
        wait_for_rows(&redis, ROWS as usize).await;
        fleet.members.clear();
        db.rename(7, "renamed").await;
        db.run("delete from goods where id = 8").await;
        let newcomer = fleet.join(&db, "").await;
        newcomer.goods(6).await.assert_row("item 6", Source::Shared);
        newcomer.goods(7).await.assert_row("renamed", Source::Miss);
        assert_eq!(newcomer.goods(8).await.name(), None);
        newcomer.cache("goods", 1..=ROWS).await;
        println!("a newcomer loaded {} rows", newcomer.count(LOADED).await);
        assert!(newcomer.count(LOADED).await <= ROWS / 100);
    }

    async fn a_slow_writers_old_row_is_never_taken(engine: Engine) {
        let (db, redis) = (Database::with_goods(engine, 3).await, Service::redis("").await);
        let fleet = Fleet::on(&db, &redis, "", 2).await;
        let gate = fleet.proxy.hold_next_reply(Traffic::Rows);
        let slow = fleet.members[0].goods(1).spawn();
        gate.reached().await;
        db.rename(1, "new").await;
        fleet.members[1].wait_for("tables/goods/feed/changes", 1).await;
        gate.open();
        slow.await.unwrap().assert_success();
        wait_for_rows(&redis, 1).await;
        fleet.members[1].goods(1).await.assert_name("new");
    }

    async fn a_tier_that_comes_back_with_old_rows_gives_no_wrong_answer(engine: Engine) {
        let (db, mut redis) = (Database::with_goods(engine, 3).await, Service::redis("").await);
        let mut fleet = Fleet::on(&db, &redis, "", 2).await;
        fleet.members[0].cache("goods", 1..=2).await;
        wait_for_rows(&redis, 2).await;
        ask(&redis, "SAVE").await;
        redis.kill();
        db.rename(1, "new").await;
        // A slot that is made now can't say what came before, so there the member has a gap.
        let news = if db.is_logical { "flushes" } else { "changes" };
        fleet.members[1].wait_for(&format!("tables/goods/feed/{news}"), 1).await;
        fleet.members[1].wait_for("shared/connected", false).await;
        fleet.members[1].goods(3).await.assert_row("item 3", Source::Miss);
        fleet.members.remove(0);

        redis.resume().await;
        fleet.members[0].wait_for("shared/connected", true).await;
        let newcomer = fleet.join(&db, "").await;
        newcomer.goods(1).await.assert_row("new", Source::Miss);
        let unchanged = newcomer.goods(2).await;
        unchanged.assert_name("item 2");
        // With logical decoding, that takes a slot that still reaches back so far.
        assert!(db.is_logical || unchanged.source() == Source::Shared, "{unchanged:?}");
        fleet.members[0].goods(1).await.assert_name("new");
    }
);

postgres!(
    async fn start_up_warm_up_takes_its_rows_from_the_tier(engine: Engine) {
        let (db, redis) = (Database::with_goods(engine, 3000).await, Service::redis("").await);
        let mut fleet = Fleet::on(&db, &redis, "tables.goods.warm = 'auto'", 1).await;
        wait_for_rows(&redis, 3000).await;
        let newcomer = fleet.join(&db, "").await;
        assert_eq!(
            (newcomer.count("tables/goods/entries").await, newcomer.count(LOADED).await),
            (3000, 0)
        );
    }

    async fn a_dead_lease_holder_delays_the_others_only_briefly(engine: Engine) {
        let (db, redis) = (Database::with_goods(engine, 3).await, Service::redis("").await);
        let mut fleet = Fleet::on(&db, &redis, "", 2).await;
        let gate = fleet.proxy.hold_next_reply(Traffic::Rows);
        let _doomed = tokio::spawn(fleet.members[0].goods(1).try_send());
        gate.reached().await;
        fleet.members[0].kill();
        fleet.members[1].goods(1).await.assert_row("item 1", Source::Miss);
    }

    async fn passing_through_the_tier_never_extends_a_ttl(engine: Engine) {
        let (db, redis) = (Database::with_goods(engine, 3).await, Service::redis("").await);
        let mut fleet = Fleet::on(&db, &redis, "tables.goods.ttl = '10m'", 1).await;
        fleet.members[0].cache("goods", 1..=2).await;
        wait_for_rows(&redis, 2).await;
        let first = fleet.members[0].ttl_ms("goods/1").await.unwrap();
        for (settings, most) in
            [("tables.goods.ttl = '5h'", first), ("tables.goods.ttl = '5m'", 300_000)]
        {
            let other = fleet.join(&db, settings).await;
            other.goods(1).await.assert_row("item 1", Source::Shared);
            assert!(other.ttl_ms("goods/1").await.unwrap() <= most, "{settings}");
        }
    }

    async fn sidecars_of_different_tenants_share_only_what_is_the_same_for_both(engine: Engine) {
        let (db, redis) = (Database::with_goods(engine, 3).await, Service::redis("").await);
        db.run("create view mine as select id, current_setting('app.tenant') as name from goods")
            .await;
        let mut fleet =
            Fleet::on(&db, &redis, "[tables.goods]\n[tables.mine]\nkey = ['id']", 0).await;
        let url = db.url_through(fleet.proxy.port(), READER);
        let of = |tenant| format!("database.url = '{url}&options=-c%20app.tenant%3D{tenant}'");

        let first = fleet.join(&db, &of("a")).await;
        first.get("mine/1").await.assert_row("a", Source::Miss);
        first.goods(1).await.ok();
        wait_for_rows(&redis, 2).await;
        let other = fleet.join(&db, &of("b")).await;
        other.get("mine/1").await.assert_row("b", Source::Miss);
        other.goods(1).await.assert_row("item 1", Source::Shared);
        fleet.join(&db, &of("a")).await.get("mine/1").await.assert_row("a", Source::Shared);
    }

    async fn only_sidecars_that_would_read_the_same_bytes_share_them(engine: Engine) {
        let (db, redis) = (Database::with_goods(engine, 3).await, Service::redis("").await);
        let mut fleet = Fleet::on(&db, &redis, "", 1).await;
        fleet.members[0].cache("goods", [2]).await;
        wait_for_rows(&redis, 1).await;
        let other_db = Database::with_goods(engine, 3).await;
        for (db, settings) in [
            (&db, "tables.goods.columns = ['id', 'name']".into()),
            (&db, "tables.goods.where = 'id > 1'".into()),
            (&db, "tables.goods.local_only = true".into()),
            (&db, format!("database.url = {:?}", db.url(ADMIN))),
            (&other_db, format!("database.url = {:?}", other_db.url(READER))),
        ] {
            fleet.join(db, &settings).await.goods(2).await.assert_row("item 2", Source::Miss);
        }
        // Each wrote a value of its own, but for the one that keeps its rows local.
        wait_for_rows(&redis, 5).await;
        let by_another_address =
            fleet.join(&db, &format!("database.url = {:?}", db.url(READER))).await;
        by_another_address.goods(2).await.assert_row("item 2", Source::Shared);
    }

    async fn the_switch_and_invalidations_reach_every_member(engine: Engine) {
        let (db, redis) = (Database::with_goods(engine, 3).await, Service::redis("").await);
        // A view has no feed, so only the operator's word drops its rows.
        db.run("create view listed as select * from goods").await;
        let mut fleet = Fleet::on(
            &db,
            &redis,
            "[tables.goods]\nsource = 'listed'\nkey = ['id']\nttl = '1h'\nfilter = 'off'",
            2,
        )
        .await;
        for member in &fleet.members {
            member.cache("goods", 1..=3).await;
        }
        wait_for_rows(&redis, 3).await;
        db.run("update goods set name = 'new'").await;

        assert_eq!(
            fleet.members[0].admin.delete("/admin/cache/goods/1").await.ok()["scope"],
            "fleet"
        );
        let newcomer = fleet.join(&db, "").await;
        newcomer.goods(1).await.assert_row("new", Source::Miss);
        newcomer.goods(2).await.assert_row("item 2", Source::Shared);
        fleet.members[1].wait_for_name("goods/1", Some("new")).await;
        fleet.members[1].admin.delete("/admin/cache/goods").await.ok();
        for member in &fleet.members {
            member.wait_for_name("goods/3", Some("new")).await;
        }

        assert_eq!(
            fleet.members[0].degrade(json!({ "mode": "cache_only" })).await["scope"],
            "fleet"
        );
        fleet.join(&db, "").await;
        for member in &fleet.members {
            member.wait_for("mode", "cache_only").await;
        }
    }

    async fn a_password_and_tls_reach_the_tier_and_no_output(engine: Engine) {
        let mut db = Database::with_goods(engine, 3).await;
        let authority = crate::tls::certify(&db);
        let (port, data) = (crate::support::process::Port::reserve(), db.data());
        let tls = format!(
            "tls-port {}\ntls-cert-file {1}/tls.pem\ntls-key-file {1}/tls.key\ntls-auth-clients no",
            port.number,
            data.display()
        );
        // A restart hands the new key to the servers' account.
        db.restart().await;
        let _redis = Service::redis(&format!("requirepass open/sesame\n{tls}")).await;
        let url =
            format!("rediss://:open%2Fsesame@127.0.0.1:{}?ca={}", port.number, authority.display());
        let mut fleet = Fleet::at(&db, &url, "", 2).await;
        fleet.members[0].cache("goods", [1]).await;
        fleet.members[1].goods(1).await.assert_row("item 1", Source::Shared);

        let member = &mut fleet.members[0];
        member.configure(&format!("shared.url = {:?}", url.replace("open%2F", "shut")));
        let checked = outcome(member.command(&["check"])).await.unwrap();
        assert_mentions(&checked, &["not reached"]);
        for output in [checked, member.admin.get("/admin/status").await.body, member.binary().log()]
        {
            assert!(!output.contains("sesame"), "{output}");
        }
    }
);

mysql!(
    /// Two containers of one image have the same host name, port and data folder. One after the other
    /// in one folder, these two do too.
    async fn servers_that_look_alike_share_no_rows(engine: Engine) {
        let (mut db, redis) = (Database::with_goods(engine, 3).await, Service::redis("").await);
        db.run("create view listed as select * from goods").await;
        let twin = db.backup().await;
        db.rename(1, "of the first").await;
        let mut fleet =
            Fleet::on(&db, &redis, "[tables.listed]\nkey = ['id']\nttl = '1h'", 1).await;
        fleet.members[0].get("listed/1").await.assert_name("of the first");
        wait_for_rows(&redis, 1).await;
        fleet.members.clear();

        db.restore(twin).await;
        fleet.join(&db, "").await.get("listed/1").await.assert_row("item 1", Source::Miss);
    }
);
