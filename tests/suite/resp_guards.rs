//! What keeps the Redis protocol's listener safe: tokens, limits, memory and slow clients.

use crate::prelude::*;
use crate::support::resp::packed;

async fn with_wide_rows(engine: Engine, rows: u64, bytes: u64) -> Database {
    let db = Database::start(engine).await;
    db.run(&format!(
        "create table goods (id integer primary key, name text);
         insert into goods select n, hex(zeroblob({bytes} / 2)) from {}",
        series(1, rows)
    ))
    .await;
    db
}

sqlite!(
    async fn a_token_is_needed_by_auth_or_hello_and_for_as_long_as_it_holds(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let mut rig = Rig::start(&db, "").await;
        let mut early = rig.resp().await;
        early.ok("AUTH first-secret").await;
        rig.configure("token = 'first-secret'");
        rig.reload().await;
        assert!(early.name("goods:1").await.is_some());

        let mut resp = rig.resp().await;
        for command in ["GET goods:1", "PING", "INFO", "HELLO 3", "MULTI", "CLIENT ID"] {
            assert!(resp.call(command).await.error().starts_with("NOAUTH"), "{command}");
        }
        for command in ["AUTH wrong-secret", "HELLO 3 AUTH a wrong-secret", "HELLO 3 wrong-secret"]
        {
            assert!(!resp.call(command).await.error().contains("secret"));
        }
        for command in
            ["AUTH first-secret", "AUTH any first-secret", "HELLO 3 AUTH default first-secret"]
        {
            resp = rig.resp().await;
            resp.send([command, "GET goods:1"]).await;
            resp.reply().await;
            assert!(resp.reply().await.name().is_some(), "{command}");
        }
        rig.configure("token = 'second-secret'");
        rig.reload().await;
        assert!(resp.call("GET goods:1").await.error().starts_with("NOAUTH"));

        resp.send_bytes("*2\r\n$4\r\nAUTH\r\n$1000000\r\n").await;
        assert_mentions(resp.reply().await.error(), &["16 KiB"]);
        assert_eq!(resp.frame().await, None);
    }

    async fn a_listener_that_others_can_reach_needs_a_token(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let mut rig = Rig::without_feed(&db, "resp.listen = '0.0.0.0:0'").await;
        assert_mentions(&rig.refusal().await, &["token", "0.0.0.0:0 is not a loopback"]);
        rig.configure("listen = '127.0.0.1:1'\nresp.listen = '127.0.0.1:1'");
        assert_mentions(&rig.refusal().await, &["resp.listen", "another listener"]);
    }

    async fn a_web_page_runs_nothing(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let rig = Rig::start(&db, "").await;
        let long = format!("POST /{} HTTP/1.1", "a".repeat(20_000));
        for start in
            ["POST / HTTP/1.1", "GET /goods:1 HTTP/1.1", "DEL / HTTP/1.1", &long, "\x16\x03\x01"]
        {
            let mut resp = rig.resp().await;
            let request = format!("{start}\r\nHost: localhost\r\n\r\nGET goods:1\r\n");
            resp.send_bytes([request.into_bytes(), packed("GET goods:1")].concat()).await;
            let said = resp.rest().await;
            assert!(
                said.contains("speaks the Redis") || said.starts_with("-ERR Protocol"),
                "{said}"
            );
            assert!(!said.contains("item"), "{said}");
        }
        assert_eq!(rig.queries().await, 0);
    }

    async fn what_is_past_a_limit_is_refused_by_name(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let rig = Rig::start(&db, "max_client_connections = 3").await;
        let mut resp = rig.resp().await;
        let most = " goods:1".repeat(1000);
        assert_eq!(resp.call(&format!("MGET{most}")).await.items().len(), 1000);
        assert_mentions(resp.call(&format!("MGET{most} goods:1")).await.error(), &["1000 keys"]);
        let long = format!("GET goods:{}", "1".repeat(3000));
        assert_mentions(resp.call(&long).await.error(), &["2048 bytes"]);

        let mut others = Vec::new();
        let refusal = loop {
            others.push(rig.resp().await);
            if let Frame::Error(line) = others.last_mut().unwrap().call("PING").await {
                break line;
            }
        };
        // The rig's own HTTP connections count too.
        assert!(others.len() <= 3 && refusal.contains("max number of clients"), "{refusal}");

        resp.send([format!("SET goods:1 {}", "x".repeat(5 << 20))]).await;
        assert_mentions(resp.reply().await.error(), &["4096 KiB"]);
    }

    /// redis-py reads no reply until it has sent the whole pipeline.
    async fn a_long_pipeline_that_is_sent_whole_before_it_is_read_is_answered(engine: Engine) {
        let db = with_wide_rows(engine, 1, 1000).await;
        let socket = db.folder().join("resp.sock");
        let rig = Rig::start(&db, &format!("resp.listen = 'unix:{}'", socket.display())).await;
        let row = rig.goods(1).await.body;
        let expected = format!("${}\r\n{row}\r\n", row.len()).repeat(50_000);

        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        let mut stream = tokio::net::UnixStream::connect(socket).await.unwrap();
        stream.write_all(&packed("GET goods:1").repeat(50_000)).await.unwrap();
        stream.shutdown().await.unwrap();
        let mut replies = String::new();
        stream.read_to_string(&mut replies).await.unwrap();
        assert!(replies == expected, "{} bytes of {}", replies.len(), expected.len());
    }

    async fn each_command_of_a_pipeline_has_the_limit_on_answers_to_itself(engine: Engine) {
        let db = with_wide_rows(engine, 1, 1 << 20).await;
        let rig = Rig::start(&db, "max_in_flight = '36MiB'").await;
        let mut resp = rig.resp().await;
        resp.send(["GET goods:1"; 40]).await;
        for _ in 0..40 {
            assert_eq!(resp.reply().await.name().unwrap().len(), 1 << 20);
        }
        let too_many = format!("MGET{}", " goods:1".repeat(40));
        assert_mentions(resp.call(&too_many).await.error(), &["MiB at most"]);
    }

    async fn stalled_clients_stay_within_the_budget_while_hits_go_on(engine: Engine) {
        let db = with_wide_rows(engine, 100, 20_000).await;
        let mut rig = Rig::with_feed(&db, "cache.max_memory = '16MiB'").await;
        rig.serve_binary_under("-v 1048576").await;
        rig.cache("goods", 1..=100).await;
        let keys: String = (1..=100).map(|id| format!(" goods:{id}")).collect();
        let unfinished = [&b"*2\r\n$3\r\nGET\r\n$4000000\r\n"[..], &vec![b'x'; 3_000_000]].concat();
        let floods: [std::sync::Arc<[u8]>; 3] = [
            packed(&format!("MGET{keys}")).repeat(20).into(),
            packed("GET goods:1").repeat(100_000).into(),
            unfinished.into(),
        ];
        let mut stalled = tokio::task::JoinSet::new();
        for flood in floods.iter().cycle().take(450).cloned() {
            let mut resp = rig.resp().await;
            stalled.spawn(async move {
                resp.send_bytes(flood).await;
                std::future::pending::<()>().await;
            });
        }
        let mut resp = rig.resp().await;
        retry("most of the stalled clients to be closed", async || {
            assert!(resp.name("goods:1").await.is_some());
            let info = resp.call("INFO clients").await;
            let open = info.text().lines().find_map(|line| line.strip_prefix("connected_clients:"));
            let open: u32 = open.unwrap().parse().unwrap();
            if open < 225 { Ok(()) } else { Err(format!("{open} are open")) }
        })
        .await;
        let peak = rig.binary().peak_resident_bytes() >> 20;
        assert!(peak < 16 + 192, "{peak} MiB");
    }

    async fn a_client_that_reads_no_pushes_is_closed(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table words (word text primary key, name text)").await;
        let rig = Rig::start(&db, "[tables.words]").await;
        let _deaf = rig.tracking("BCAST").await;
        // Each strict answer is taken back, by a push as long as its key.
        let mut reader = rig.resp().await;
        reader.ok("SELECT 1").await;
        let keys: String = (0..10).map(|n| format!(" words:{n}{}", "x".repeat(2000))).collect();
        while reader.call("INFO clients").await.text().contains("connected_clients:2") {
            reader.call(&format!("MGET{keys}")).await.items();
        }
    }
);

every_server!(
    async fn a_stop_answers_the_commands_under_way(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let mut rig = Rig::start(&db, "").await;
        let gate = rig.proxy().hold_requests(Traffic::Rows);
        let [mut busy, mut idle] = [rig.resp().await, rig.resp().await];
        idle.call("PING").await;
        busy.send(["GET goods:1"]).await;
        gate.reached().await;
        tokio::join!(rig.stop(), async {
            assert_eq!(idle.frame().await, None);
            gate.open();
            assert!(busy.reply().await.name().is_some());
            assert_eq!(busy.frame().await, None);
        });
    }
);

postgres!(
    async fn a_hit_that_waits_for_the_feed_does_not_queue_behind_misses(engine: Engine) {
        let db = Database::with_goods(engine, 1001).await;
        let rig = Rig::start(&db, "database.timeout = '60s'").await;
        rig.cache("goods", [1001]).await;
        let _rows = rig.hold_reads(&db).await;
        let keys: String = (1..=1000).map(|id| format!(" goods:{id}")).collect();
        // Together they want more than all the room for requests that wait.
        let mut waiting = Vec::new();
        for _ in 0..60 {
            let client = waiting.push_mut(rig.resp().await);
            client.send(["PING".into(), format!("MGET{keys}")]).await;
            client.reply().await;
        }

        let mut resp = rig.resp().await;
        let feed = rig.proxy().hold_feed();
        feed.reached().await;
        rig.clock.advance(seconds(2));
        resp.send(["PING", "GET goods:1001"]).await;
        resp.reply().await;
        feed.open();
        let hit = tokio::time::timeout(seconds(10), resp.reply()).await;
        assert_eq!(hit.expect("not to wait for the misses").name().as_deref(), Some("item 1001"));
    }
);
