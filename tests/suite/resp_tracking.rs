//! `CLIENT TRACKING`: a client that keeps an answer is told when it stops being fresh.

use std::collections::HashMap;

use crate::documents::{self, music};
use crate::prelude::*;
use crate::support::history;

const NOTHING: [&str; 0] = [];

every_feed!(
    async fn a_commit_invalidates_just_the_keys_that_it_changes(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let rig = Rig::start(&db, "").await;
        let mut resp = rig.tracking("").await;
        resp.call("MGET goods:1 goods:001 goods:2 goods:4 goods:5").await;
        resp.call("EXISTS goods:3").await;
        assert_eq!(resp.told_by_now("goods:9").await, NOTHING);

        db.rename(1, "new").await;
        resp.assert_told(&["goods:1", "goods:001"]).await;
        db.run("delete from goods where id = 3").await;
        db.insert_goods("goods", 4..=4).await;
        resp.assert_told(&["goods:3", "goods:4"]).await;
        // A key is told of once, until it is read again.
        db.rename(1, "newer").await;
        assert_eq!(resp.told_by_now("goods:9").await, NOTHING);
        assert_eq!(rig.count("tracking/keys").await, 2);
    }

    async fn each_part_of_a_document_is_tracked(engine: Engine) {
        let db = music(engine, 2).await;
        db.run("update track set genre = 'folk' where id = 5").await;
        let rig = Rig::start(&db, documents::SETTINGS).await;
        let mut resp = rig.tracking("").await;
        for change in [
            "update album set title = 'new' where id = 1",
            "update artist set name = 'new' where id = 1",
            "update track set name = 'new' where id = 3",
            "insert into genre values ('folk', 'Folk')",
            "insert into track values (99, 'more', 1, null)",
            "delete from track where id = 4",
            "update track set album_id = 7 where id = 3",
        ] {
            read_until_tracked(&mut resp, "page:1", "album:9").await;
            db.run(change).await;
            assert_eq!(resp.told_by_now("album:9").await, ["page:1"], "{change}");
        }
        read_until_tracked(&mut resp, "page:1", "album:9").await;
        db.run("update artist set name = 'other' where id = 2; delete from track where id = 6")
            .await;
        assert_eq!(resp.told_by_now("album:9").await, NOTHING);
    }

    /// The list is evicted, and then the link by which a change to its row would have found it.
    async fn a_list_that_only_a_client_still_keeps_is_invalidated(engine: Engine) {
        let db = music(engine, 3000).await;
        let settings = format!(
            "cache = {{ max_entries = 50, policy = 'allkeys-lru' }}\n{}",
            documents::SETTINGS
        );
        let rig = Rig::start(&db, &settings).await;
        let mut resp = rig.tracking("").await;
        read_until_tracked(&mut resp, "tracks:1", "album:1").await;
        rig.cache("tracks", 2..=3000).await;
        db.run("delete from track where id = 3").await;
        assert_eq!(resp.told_by_now("album:1").await, ["tracks:1"]);
    }

    /// The cache is too small for the tables, so lists are evicted while clients keep them.
    async fn no_client_keeps_an_old_answer_once_writes_stop(engine: Engine) {
        const ALBUMS: u64 = 60;
        let db = music(engine, ALBUMS).await;
        let settings = format!("cache.max_entries = 100\n{}", documents::SETTINGS);
        let rig = Rig::start(&db, &settings).await;
        let mut random = fastrand::Rng::with_seed(history::seed());
        let mut clients = Vec::new();
        for _ in 0..3 {
            clients.push((rig.tracking("").await, HashMap::<String, Frame>::new(), random.fork()));
        }
        let mut connection = db.connect().await;
        for _ in 0..history::operations() / 2000 + 3 {
            let reads = clients.iter_mut().map(async |(resp, kept, random)| {
                for _ in 0..60 {
                    let name = random.choice(["page", "tracks", "albums", "artist"]).unwrap();
                    let key = format!("{name}:{}", random.u64(1..ALBUMS + 3));
                    let answer = resp.call(&format!("GET {key}")).await;
                    drop_told(resp, kept);
                    kept.insert(key, answer);
                }
            });
            let writes = async {
                for _ in 0..25 {
                    let [album, track] = [1..ALBUMS + 3, 3..3 * ALBUMS].map(|ids| random.u64(ids));
                    let sql = match random.u8(..5) {
                        0 => format!("update track set album_id = {album} where id = {track}"),
                        1 => format!("update track set name = '{album}' where id = {track}"),
                        2 => {
                            format!("update album set artist_id = {} where id = {album}", track / 3)
                        }
                        3 => format!("delete from artist where id = {album}"),
                        _ => format!(
                            "delete from artist where id = {album}; insert into artist values ({album}, '{track}', 1)"
                        ),
                    };
                    connection.run(&sql).await;
                }
            };
            tokio::join!(futures_util::future::join_all(reads), writes);
            // All are told before any is checked, since the checks' own loads would tell them.
            for (resp, kept, _) in &mut clients {
                resp.call("DEL album:1").await.integer();
                drop_told(resp, kept);
            }
            let mut strict = rig.resp().await;
            strict.ok("SELECT 1").await;
            for (key, answer) in clients.iter().flat_map(|(_, kept, _)| kept) {
                assert_eq!(*answer, strict.call(&format!("GET {key}")).await, "{key}");
            }
        }
        assert!(clients.iter().all(|(_, kept, _)| !kept.is_empty()));
    }
);

fn drop_told(resp: &mut Resp, kept: &mut HashMap<String, Frame>) {
    for key in resp.told.drain(..) {
        kept.retain(|kept, _| key != "*" && *kept != key);
    }
}

/// A reload in the background may end the first watch, which is safe, but is not what is being tested.
async fn read_until_tracked(resp: &mut Resp, key: &str, any_key: &str) {
    retry("the key to be tracked", async || {
        // An earlier turn's watch may be about to tell a second time.
        resp.ok("CLIENT TRACKING OFF").await;
        resp.ok("CLIENT TRACKING ON").await;
        resp.told.clear();
        resp.call(&format!("GET {key}")).await;
        let told = resp.told_by_now(any_key).await;
        if told.is_empty() { Ok(()) } else { Err(format!("{told:?}")) }
    })
    .await;
}

every_server_feed!(
    async fn a_silent_feed_invalidates_and_nothing_is_kept_while_it_lasts(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let rig = Rig::start(&db, "").await;
        let mut resp = rig.tracking("").await;
        resp.call("MGET goods:1 goods:2").await;
        let _feed = rig.proxy().hold_feed();
        rig.clock.advance(seconds(3));
        resp.assert_told(&["goods:1", "goods:2"]).await;
        resp.call("GET goods:1").await;
        resp.assert_told(&["goods:1", "goods:1"]).await;
    }

    async fn a_redirected_push_that_came_before_its_reply_comes_again(engine: Engine) {
        let db = Database::with_goods(engine, 2).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1]).await;
        let [mut listener, mut reader] = [rig.tracking("").await, rig.resp().await];
        let id = listener.call("CLIENT ID").await.integer();
        reader.ok(&format!("CLIENT TRACKING ON REDIRECT {id}")).await;
        let gate = rig.proxy().hold_requests(Traffic::Rows);
        reader.send(["MULTI", "GET goods:1", "GET goods:2", "EXEC"]).await;
        gate.reached().await;
        db.rename(1, "new").await;
        listener.assert_told(&["goods:1"]).await;
        gate.open();
        listener.assert_told(&["goods:1"]).await;
    }

    async fn pushes_come_while_a_miss_waits_and_never_before_their_reply(engine: Engine) {
        let db = Database::with_goods(engine, 2).await;
        let rig = Rig::start(&db, "").await;
        let mut resp = rig.tracking("").await;
        resp.call("GET goods:1").await;
        let gate = rig.proxy().hold_next_reply(Traffic::Rows);
        resp.send(["MGET goods:1 goods:2"]).await;
        gate.reached().await;
        db.run("update goods set name = 'new'").await;
        resp.assert_told(&["goods:1"]).await;

        gate.open();
        let reply = resp.frame().await.unwrap();
        assert_eq!(reply.items()[0].name().as_deref(), Some("item 1"));
        let told = resp.told_by_now("goods:9").await;
        let is_new = reply.items()[1].name().as_deref() == Some("new");
        assert!(told.contains(&"goods:1".into()) && (is_new || told.contains(&"goods:2".into())));
    }

    async fn a_stale_answer_is_taken_back_at_once(engine: Engine) {
        let mut db = Database::with_goods(engine, 1).await;
        let rig = Rig::start_without_feed(&db, "").await;
        rig.cache("goods", [1]).await;
        db.crash();
        rig.clock.advance(seconds(70));
        let mut resp = rig.tracking("").await;
        resp.send(["SELECT 2", "GET goods:1", "PING"]).await;
        resp.reply().await;
        assert_eq!(resp.frame().await.unwrap().name().as_deref(), Some("item 1"));
        resp.reply().await;
        resp.assert_told(&["goods:1", "goods:1"]).await;
    }
);

mysql!(
    async fn a_key_is_tracked_in_whatever_case_it_was_asked_for(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table users (mail varchar(20) primary key, name text); insert into users values ('Ann', 'old')").await;
        let rig = Rig::start(&db, "[tables.users]").await;
        let mut resp = rig.tracking("").await;
        resp.call("GET users:ANN").await;
        db.run("update users set name = 'new'").await;
        resp.assert_told(&["users:ANN"]).await;
        read_until_tracked(&mut resp, "users:BOB", "users:x").await;
        db.run("insert into users values ('bób', 'new')").await;
        resp.assert_told(&["users:BOB"]).await;
    }
);

sqlite!(
    async fn a_strict_answer_is_taken_back_after_its_reply_and_again_later(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let settings = "[tables.goods]\n[tables.exact]\nsource = 'goods'\nconsistency = 'strict'";
        let rig = Rig::start(&db, settings).await;
        let mut resp = rig.tracking("").await;
        resp.call("MGET goods:1 exact:1").await;
        resp.assert_told(&["exact:1", "exact:1"]).await;
        resp.ok("SELECT 1").await;
        resp.assert_told(&["*"]).await;
        resp.send(["MULTI", "GET goods:1", "DEL goods:2", "PING", "EXEC"]).await;
        for _ in 0..5 {
            assert!(!matches!(resp.frame().await.unwrap(), Frame::Push(_)));
        }
        resp.assert_told(&["goods:1", "goods:1"]).await;
    }

    async fn whatever_ends_freshness_invalidates(engine: Engine) {
        let db = Database::with_goods(engine, 2).await;
        let mut rig = Rig::start(&db, "[tables.goods]\nttl = '3s'\nnegative_ttl = '3s'").await;
        let mut resp = rig.tracking("").await;
        resp.call("MGET goods:1 goods:9").await;
        resp.assert_told(&["goods:1", "goods:9"]).await;
        rig.configure("[tables.goods]\nttl = '1h'");
        rig.reload().await;

        for cause in ["drop", "flush", "expiry", "bypass", "ddl", "reload"] {
            read_until_tracked(&mut resp, "goods:2", "goods:7").await;
            match cause {
                "drop" => _ = rig.admin.delete("/admin/cache/goods/2").await.ok(),
                "flush" => _ = rig.admin.delete("/admin/cache/goods").await.ok(),
                "expiry" => {
                    let call = rig.admin.call(Method::PATCH, "/admin/cache/goods/2");
                    call.json(json!({ "ttl_ms": 60_000 })).await.ok();
                }
                "bypass" => _ = rig.degrade(json!({ "mode": "bypass" })).await,
                "ddl" => _ = db.run("alter table goods add column more text").await,
                _ => rig.reload().await,
            }
            resp.assert_told(&["goods:2"]).await;
            rig.degrade(json!({ "mode": "auto" })).await;
        }
        read_until_tracked(&mut resp, "goods:2", "goods:7").await;
        rig.stop().await;
        resp.assert_told(&["*"]).await;
        assert_eq!(resp.frame().await, None);
    }

    async fn a_tracking_client_keeps_the_feed_awake(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let (rig, control) = (Rig::start(&db, "").await, Rig::start(&db, "").await);
        let mut resp = rig.tracking("").await;
        resp.call("GET goods:1").await;
        // The control shows when the first would have dozed, and then again.
        for _ in 0..2 {
            control.goods(1).await.ok();
            control.wait_for("tables/goods/feed/dozing", true).await;
        }
        assert_eq!(rig.status("tables/goods/feed/dozing").await, false);
        drop(resp);
        rig.wait_for("tables/goods/feed/dozing", true).await;
    }

    async fn optin_and_optout_choose_the_reads(engine: Engine) {
        let db = Database::with_goods(engine, 4).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=4).await;
        for (mode, choice, tracked) in [
            ("OPTIN", "YES", &["goods:1", "goods:3", "goods:4"][..]),
            ("OPTOUT NOLOOP", "NO", &["goods:2"]),
        ] {
            let mut resp = rig.tracking(mode).await;
            let caching = &format!("CLIENT CACHING {choice}");
            let commands = [
                caching,
                "CLIENT ID",
                "GET goods:1",
                "GET goods:2",
                caching,
                "MULTI",
                "GET goods:3",
                "GET goods:4",
                "EXEC",
            ];
            resp.send(commands).await;
            for _ in commands {
                resp.reply().await;
            }
            db.run("update goods set name = name || '+'").await;
            assert_eq!(resp.told_by_now("goods:9").await, tracked);
        }
    }

    async fn invalidations_can_be_redirected_and_broadcast(engine: Engine) {
        let db = Database::with_goods(engine, 20).await;
        let rig = Rig::start(&db, "").await;
        let [mut listener, mut reader] = [rig.resp().await, rig.resp().await];
        let id = listener.call("CLIENT ID").await.integer();
        listener.call("SUBSCRIBE __redis__:invalidate").await;
        assert_mentions(reader.call("CLIENT TRACKING ON").await.error(), &["HELLO 3", "REDIRECT"]);
        assert_mentions(
            reader.call("CLIENT TRACKING ON REDIRECT 999").await.error(),
            &["not exist"],
        );
        reader.ok(&format!("CLIENT TRACKING ON REDIRECT {id}")).await;
        let mut broadcast = rig.tracking("BCAST PREFIX goods:1").await;

        reader.call("MGET goods:1 goods:2").await;
        rig.resp().await.call("GET goods:12").await;
        db.run("update goods set name = 'new'").await;
        listener.assert_told(&["goods:1", "goods:2"]).await;
        broadcast.assert_told(&["goods:1", "goods:12"]).await;
        let second = rig.tracking("BCAST").await;
        assert_eq!(broadcast.told_by_now("goods:1").await, NOTHING);
        broadcast.call("GET goods:19").await;
        assert!(rig.count("tracking/keys").await <= 1, "broadcasts share a watch");
        drop((broadcast, second));
        rig.wait_for("tracking/keys", 0).await;

        let mut moved = rig.tracking("").await;
        moved.ok(&format!("CLIENT TRACKING ON REDIRECT {id}")).await;
        listener.assert_told(&["*"]).await;
        drop(listener);
        assert_eq!(moved.frame().await.unwrap().items()[0].text(), "tracking-redir-broken");
        eventually("reads to fail", async || {
            matches!(reader.call("GET goods:1").await, Frame::Error(why) if why.contains("has closed"))
        })
        .await;
        reader.ok("CLIENT TRACKING OFF").await;
        assert_eq!(reader.name("goods:1").await.as_deref(), Some("new"));
    }

    async fn tracking_takes_bounded_memory_and_tells_of_what_it_gives_up(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let rig = Rig::start(&db, "cache.max_memory = '1MiB'").await;
        let mut resp = rig.tracking("").await;
        for id in 0..20 {
            let keys: String = (0..100).map(|n| format!(" goods:{}", 100 * id + n + 2)).collect();
            resp.call(&format!("MGET{keys}")).await;
        }
        let told = resp.told_by_now("goods:1").await;
        assert!(rig.count("tracking/bytes").await <= 128 << 10);
        assert_eq!(rig.count("tracking/keys").await + told.len() as u64, 2000);
        drop(resp);
        rig.wait_for("tracking/bytes", 0).await;
    }
);
