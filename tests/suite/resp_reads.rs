//! Reads over the Redis protocol.

use crate::documents::{self, music};
use crate::prelude::*;

fn names(reply: &Frame) -> Vec<Option<String>> {
    reply.items().iter().map(Frame::name).collect()
}

fn item(id: u64) -> Option<String> {
    Some(format!("item {id}"))
}

every_database!(
    async fn a_key_gives_the_bytes_that_http_does(engine: Engine) {
        let db = music(engine, 3).await;
        let rig = Rig::start(&db, documents::SETTINGS).await;
        let paths = ["album/1", "tracks/2", "page/3", "tracks/9", "genre/jazz"];
        let keys = paths.map(|path| path.replace('/', ":"));

        for hello in ["HELLO 2", "HELLO 3"] {
            let mut resp = rig.resp().await;
            resp.call(hello).await;
            let all = resp.call(&format!("MGET {} page:9 album:9", keys.join(" "))).await;
            assert_eq!(all.items()[paths.len()..], [Frame::Nil, Frame::Nil]);
            for ((path, key), among_all) in paths.iter().zip(&keys).zip(all.items()) {
                let expected = Frame::Bulk(rig.get(path).await.body);
                assert_eq!(resp.call(&format!("get {key}")).await, expected);
                assert_eq!(*among_all, expected);
            }
            assert_eq!(resp.call("GET album:9").await, Frame::Nil);
            assert_eq!(resp.call("EXISTS album:1 album:9 page:1 album:1").await.integer(), 3);
        }
    }

    async fn pipelined_misses_share_queries_and_replies_keep_their_order(engine: Engine) {
        let db = Database::with_goods(engine, 300).await;
        let mut rig = Rig::start(&db, "").await;
        rig.cache("goods", (1..=300).step_by(3)).await;
        rig.reset_queries().await;

        let mut resp = rig.resp().await;
        resp.send((1..=300).flat_map(|id| [format!("GET goods:{id}"), format!("ECHO {id}")])).await;
        for id in 1..=300 {
            assert_eq!(resp.reply().await.name(), item(id));
            assert_eq!(resp.reply().await.text(), id.to_string());
        }
        assert!(rig.queries().await <= 2);
    }

    async fn del_makes_a_write_show_with_or_without_a_feed(engine: Engine) {
        for has_feed in [false, true] {
            let db = music(engine, 2).await;
            let settings = format!("feed.poll_interval = '1s'\n{}", documents::SETTINGS);
            let rig = match has_feed {
                true => Rig::start(&db, &settings).await,
                false => Rig::start_without_feed(&db, &settings).await,
            };
            let mut resp = rig.resp().await;
            for turn in 0..5 {
                resp.call("MGET artist:1 artist:2 page:2").await;
                db.run(&format!("update artist set name = 'turn {turn}'")).await;
                assert_eq!(resp.call("UNLINK artist:1 page:2").await.integer(), 2);
                assert_eq!(resp.name("artist:1").await, Some(format!("turn {turn}")));
                let page = resp.call("GET page:2").await.json();
                assert_eq!(page["artist"]["name"], format!("turn {turn}"));
            }
        }
    }
);

every_server!(
    async fn a_hit_does_not_wait_for_a_miss_that_follows_it(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1, 3]).await;
        let held = rig.hold_reads(&db).await;
        let mut resp = rig.resp().await;
        resp.send(["GET goods:1", "GET goods:2", "GET goods:3"]).await;
        assert_eq!(resp.reply().await.name(), item(1));
        held.release().await;
        assert_eq!([resp.reply().await.name(), resp.reply().await.name()], [item(2), item(3)]);
    }

    async fn only_database_two_gives_a_stale_copy_or_the_fallback(engine: Engine) {
        let mut db = Database::with_goods(engine, 3).await;
        let settings = "[tables.goods]\nttl = '1m'\nfallback = '{\"name\": \"spare\"}'";
        let rig = Rig::start(&db, settings).await;
        rig.cache("goods", [1]).await;
        db.crash();
        rig.clock.advance(seconds(70));

        let mut resp = rig.resp().await;
        for select in ["SELECT 0", "SELECT 1"] {
            resp.ok(select).await;
            for command in ["GET goods:1", "GET goods:2", "MGET goods:1", "EXISTS goods:2"] {
                assert_mentions(resp.call(command).await.error(), &["UNAVAILABLE ", "goods:"]);
            }
        }
        resp.ok("SELECT 2").await;
        let both = resp.call("MGET goods:1 goods:2").await;
        assert_eq!(names(&both), [item(1), Some("spare".into())]);
        assert!(resp.call("DEL goods:1").await.error().starts_with("UNAVAILABLE "));
        assert_mentions(resp.call("SELECT 3").await.error(), &["0 is fresh"]);
    }

    /// HTTP would say `detail=mixed`, which RESP can't.
    async fn a_document_is_one_moment_though_the_feed_is_silent(engine: Engine) {
        let db = music(engine, 1).await;
        let rig = Rig::start(&db, documents::SETTINGS).await;
        rig.get("album/1").await.ok();
        let _feed = rig.proxy().hold_feed();
        db.run("begin; update album set title = 'new'; update artist set name = 'new'; commit")
            .await;
        rig.clock.advance(seconds(3));
        assert!(rig.get("page/1").await.is_mixed());

        let page = rig.resp().await.call("GET page:1").await.json();
        assert_eq!([&page["title"], &page["artist"]["name"]], ["new", "new"]);
    }
);

sqlite!(
    async fn database_one_is_strict(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let rig = Rig::start(&db, "feed.poll_interval = '1s'").await;
        let mut resp = rig.resp().await;
        resp.ok("SELECT 1").await;
        for turn in 0..10 {
            db.rename(1, &turn.to_string()).await;
            assert_eq!(resp.name("goods:1").await, Some(turn.to_string()));
        }
    }

    async fn a_batch_of_any_size_gives_and_counts_each_key_once_wherever_one_misses(
        engine: Engine,
    ) {
        let db = Database::with_goods(engine, 100).await;
        let name_of = |id: u64| format!("{id} {}", "x".repeat(id.pow(3) as usize % 30_000));
        for id in 1..=100 {
            db.rename(id, &name_of(id)).await;
        }
        let mut rig = Rig::start(&db, "").await;
        let mut resp = rig.resp().await;
        let mut uncached = 41..=100;
        rig.cache("goods", 1..=40).await;

        for size in [1, 2, 31, 32, 33, 40] {
            for missing in [None, Some(0), Some(size / 2), Some(size - 1)] {
                let mut ids: Vec<u64> = (1..=size as u64).rev().collect();
                if let Some(place) = missing {
                    ids[place] = uncached.next().unwrap();
                }
                let keys: Vec<_> = ids.iter().map(|id| format!("goods:{id}")).collect();
                let hits = rig.count("tables/goods/reads/hit").await;
                let reply = resp.call(&format!("MGET {}", keys.join(" "))).await;

                assert!(names(&reply).into_iter().eq(ids.iter().map(|id| Some(name_of(*id)))));
                let new_hits = rig.count("tables/goods/reads/hit").await - hits;
                assert_eq!(new_hits as usize, size - missing.iter().len());
            }
        }
        rig.clock.advance(seconds(86_400));
        rig.reset_queries().await;
        assert_eq!(resp.call("MGET goods:1 goods:2").await.items().len(), 2);
        assert_eq!(rig.queries().await, 1, "expired rows were served");
    }

    async fn keys_are_taken_as_they_are_written(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            "create table words (word text primary key, name text);
             create table pairs (a integer, b text, name text, primary key (a, b));
             insert into words values ('a:b%20/é', 'odd'), ('', 'empty'), ('[1]', 'brackets');
             insert into pairs values (1, 'x', 'plain'), (1, 'x:y', 'colon')",
        )
        .await;
        let settings = "[tables.words]\n[tables.pairs]\n[lists.all]\nsource = 'pairs'\nby = []";
        let rig = Rig::start(&db, settings).await;
        let mut resp = rig.resp().await;
        for (key, name) in [
            ("words:a:b%20/é", "odd"),
            ("words:", "empty"),
            ("words:[1]", "brackets"),
            ("pairs:01:x", "plain"),
            (r#"pairs:[1,"x"]"#, "plain"),
            (r#"pairs:[1,"x:y"]"#, "colon"),
        ] {
            assert_eq!(resp.name(key).await.as_deref(), Some(name), "{key}");
        }
        assert_eq!(resp.call("GET all").await, Frame::Bulk(rig.get("all").await.body));

        for (key, words) in [
            ("pairs:1:x:y", "if a part has a colon"),
            ("pairs:1", "a part for each column"),
            ("pairs:[1,null]", "none is null"),
            ("pairs:x:x", "must be an integer"),
            ("words", "add a colon"),
            ("all:1", "0 part(s), not 1"),
            ("Words:a", "did you mean words?"),
            ("session:7", "not among the tables"),
        ] {
            for command in ["GET", "MGET words:", "EXISTS", "TTL", "DEL"] {
                let reply = resp.call(&format!("{command} {key}")).await;
                assert_mentions(reply.error(), &["ERR key ", key, words]);
            }
        }
        resp.send_bytes(
            b"*2\r\n$3\r\nGET\r\n$7\r\nwords:\xff\r\n*2\r\n$3\r\nGET\r\n$7\r\na\r\n+OK:\r\n",
        )
        .await;
        assert_mentions(resp.reply().await.error(), &["UTF-8"]);
        assert_mentions(resp.reply().await.error(), &["a  +OK is not among"]);
        assert_eq!(resp.call("PING").await.text(), "PONG");
    }

    async fn random_pipelines_get_the_right_replies_and_count_each_key_once(engine: Engine) {
        let db = Database::with_goods(engine, 300).await;
        db.run("update goods set name = name || hex(zeroblob(id * id / 8)) where id % 7 = 0").await;
        let rig = Rig::start(&db, "[tables.goods]\n[tables.other]\nsource = 'goods'").await;
        let mut rows = vec![Frame::Nil];
        for id in 1..=300 {
            rows.push(Frame::Bulk(rig.goods(id).await.body));
        }
        let counted = async || {
            let tables = rig.status("tables").await;
            let of = |name: &str| tables[name]["reads"].as_object().unwrap().values();
            of("goods").chain(of("other")).map(|count| count.as_u64().unwrap()).sum::<u64>()
        };
        let (mut resp, mut keys) = (rig.resp().await, counted().await);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (mut commands, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..random.usize(1..12) {
                let count = random.choice([0, 0, 0, 1, 3, 70]).unwrap();
                let ids = Vec::from_iter((0..count.max(1)).map(|_| random.usize(..rows.len())));
                let mut name = || if random.u8(..100) == 0 { "other" } else { "goods" };
                let words: String = ids.iter().map(|id| format!(" {}:{id}", name())).collect();
                let mut replies: Vec<_> = ids.iter().map(|id| rows[*id].clone()).collect();
                commands.push(format!("{}{words}", if count == 0 { "GET" } else { "MGET" }));
                expected.push(if count == 0 { replies.remove(0) } else { Frame::Array(replies) });
                keys += ids.len() as u64;
            }
            resp.send(&commands).await;
            for (command, expected) in commands.iter().zip(expected) {
                assert!(resp.reply().await == expected, "{command}");
            }
        }
        assert_eq!(counted().await, keys);
    }

    async fn ttl_is_how_long_an_answer_stays_fresh(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let settings = "tables.goods = { ttl = '100s', jitter = 0 }
                        tables.lasting = { source = 'goods', ttl = 'never' }";
        let rig = Rig::start(&db, settings).await;
        let mut resp = rig.resp().await;
        assert!((60..100).contains(&resp.call("TTL goods:1").await.integer()));
        rig.advance(seconds(40)).await;
        assert!((20_000..60_000).contains(&resp.call("PTTL goods:1").await.integer()));
        assert_eq!(resp.call("TTL lasting:1").await.integer(), -1);
        assert_eq!(resp.call("TTL goods:2").await.integer(), -2);
        assert_eq!(resp.call("TYPE goods:1").await.text(), "string");
    }

    async fn a_transaction_runs_as_a_pipeline_or_not_at_all(engine: Engine) {
        let db = Database::with_goods(engine, 2).await;
        let rig = Rig::start(&db, "").await;
        let mut resp = rig.resp().await;
        let commands = ["GET goods:1", "GET goods:x", "DEL goods:1", "MGET goods:2 goods:3"];
        resp.ok("MULTI").await;
        for command in commands {
            assert_eq!(resp.call(command).await.text(), "QUEUED");
        }
        let executed = resp.call("EXEC").await;
        for (command, reply) in commands.iter().zip(executed.items()) {
            assert_eq!(*reply, resp.call(command).await);
        }
        assert_eq!(executed.items().len(), commands.len());

        resp.ok("MULTI").await;
        resp.call("GET goods:1").await;
        resp.call("SET goods:1 x").await.error();
        assert!(resp.call("EXEC").await.error().starts_with("EXECABORT"));
        resp.ok("MULTI").await;
        resp.ok("DISCARD").await;
        assert_mentions(resp.call("EXEC").await.error(), &["without MULTI"]);
    }

    async fn a_write_is_told_what_to_do_and_health_checks_pass(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let rig = Rig::start(&db, "").await;
        let mut resp = rig.resp().await;
        for write in ["SET goods:1 x", "setex goods:1 9 x", "FLUSHALL", "EVAL return 0"] {
            assert_mentions(
                resp.call(write).await.error(),
                &["read-only", "write to the database"],
            );
        }
        assert_mentions(resp.call("GET").await.error(), &["wrong number of arguments"]);
        assert!(resp.call("HELLO 4").await.error().starts_with("NOPROTO"));
        assert_mentions(resp.call("INFO").await.text(), &["loading:0", "role:master", "seawall"]);
        assert_eq!(resp.call("INFO cluster").await.text(), "# Cluster\r\ncluster_enabled:0\r\n");
        assert_mentions(resp.call("INFO NAMES").await.text(), &["tables:goods\r\n"]);
        let count = resp.call("COMMAND COUNT").await.integer();
        assert_eq!(resp.call("COMMAND").await.items().len() as i64, count);
        resp.ok("CLIENT SETNAME shop").await;
        resp.ok("CLIENT SETINFO LIB-NAME jedis").await;
        assert_eq!(resp.call("CLIENT GETNAME").await.text(), "shop");
        assert_eq!(resp.call("RESET").await.text(), "RESET");
        assert_eq!(resp.call("CLIENT GETNAME").await, Frame::Nil);
        resp.send_bytes("\r\nping\r\nget goods:1\nQUIT\r\nPING\r\n").await;
        assert_eq!(resp.reply().await.text(), "PONG");
        assert_eq!(resp.reply().await.name(), item(1));
        assert_eq!(
            [resp.frame().await, resp.frame().await],
            [Some(Frame::Status("OK".into())), None]
        );
    }
);
