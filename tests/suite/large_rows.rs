//! Memory stays within `max_memory` + 192 MiB whatever the rows and the callers are. Each test runs
//! the real binary in 1 GiB of address space.

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::prelude::*;
use crate::support::fleet::wait_for_rows;
use crate::support::services::Service;

const MB: u64 = 1_000_000;

/// Makes `goods` a view, so that the database stores next to nothing. `lengths` is SQL for how long
/// the name of row `n` is.
async fn names_of(engine: Engine, lengths: &str, rows: u64) -> Database {
    let db = Database::start(engine).await;
    // MySQL's `repeat` makes a copy for each repetition. A byte at a time, a batch nears its timeout.
    let by_blocks =
        "concat(repeat(repeat('x', 1000), length div 1000), repeat('x', length % 1000))";
    let name = db.pick("repeat('x', length)", by_blocks, "printf('%.*c', length, 'x')");
    db.run(&format!(
        "create table lengths (id integer primary key, length integer);
         insert into lengths select n, {lengths} from {};
         create view goods as select id, {name} as name from lengths",
        series(1, rows)
    ))
    .await;
    db
}

async fn serve(db: &Database, settings: &str) -> Rig {
    let mut rig = Rig::with_feed(db, "cache.max_memory = '64MiB'\ntables.goods.key = ['id']").await;
    rig.use_url(&db.url(READER));
    rig.configure(settings);
    rig.serve_binary_under("-v 1048576").await;
    rig
}

fn assert_bounded(rig: &mut Rig) {
    let peak = rig.binary().peak_resident_bytes() >> 20;
    println!("peak resident: {peak} MiB");
    assert!(peak <= 64 + 192, "{peak} MiB were resident");
}

/// Sends a request, and reads none of its answer.
async fn stall(rig: &Rig, request: &[u8]) -> TcpStream {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stream = socket.connect(rig.address.parse().unwrap()).await.unwrap();
    stream.write_all(request).await.unwrap();
    stream
}

/// The status, and the length of the body, which is not kept.
async fn measure(rig: &Rig, path: &str) -> (u16, u64) {
    let request =
        format!("GET /v1/{path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n");
    let mut stream = TcpStream::connect(&rig.address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start).await.unwrap();
    let length = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.unwrap();
    (str::from_utf8(&start[9..]).unwrap().parse().unwrap(), length)
}

fn batch_of(ids: std::ops::RangeInclusive<u64>) -> String {
    format!("goods?ids={}", ids.map(|id| id.to_string()).collect::<Vec<_>>().join(","))
}

every_database!(
    async fn warm_up_meets_large_rows_after_small_ones(engine: Engine) {
        let db = names_of(engine, "case when n <= 50000 then 10 else 1000000 end", 50_300).await;
        let name = db.pick("text", "longtext", "text");
        db.run(&format!("create table stored_goods (id integer primary key, name {name}); insert into stored_goods select * from goods")).await;
        let mut rig = serve(&db, "tables.goods = { source = 'stored_goods', warm = 'auto' }").await;

        assert_eq!(rig.status("warmups/0/detail").await, "memory is full");
        assert!(rig.count("tables/goods/entries").await > 50_000);
        assert_eq!(rig.goods(50_001).await.source(), Source::Hit);
        assert_bounded(&mut rig);
    }

    async fn a_cold_batch_past_the_limit_is_refused_as_too_large(engine: Engine) {
        let db = names_of(engine, "5000000", 500).await;
        let mut rig = serve(&db, "").await;

        rig.batch("goods", 1..=500).await.assert_problem(413, "too-large");
        assert!(rig.count("tables/goods/rows_loaded").await <= 20);
        let (status, length) = measure(&rig, &batch_of(101..=112)).await;
        assert!(status == 200 && length > 60 * MB, "{status} {length}");
        assert_bounded(&mut rig);
    }

    async fn many_readers_of_large_rows_take_turns(engine: Engine) {
        let db = names_of(engine, "5000000", 64).await;
        let mut rig = serve(&db, "").await;

        let paths: Vec<_> = (1..=64).map(|id| format!("goods/{id}")).collect();
        for (status, length) in join_all(paths.iter().map(|path| measure(&rig, path))).await {
            assert!(status == 200 && length > 5 * MB, "{status} {length}");
        }
        assert_bounded(&mut rig);
    }

    async fn a_row_past_the_limit_fails_alone(engine: Engine) {
        let huge = if engine == Engine::Mysql { 60 * MB } else { 300 * MB };
        let db = names_of(
            engine,
            &format!("case n when 2 then {huge} when 3 then 15000000 else 1 end"),
            4,
        )
        .await;
        let mut rig = serve(&db, "").await;

        let refused = rig.goods(2).await;
        refused.assert_problem(413, "too-large");
        assert_mentions(&refused.body, &["16 MiB", "max_in_flight"]);
        let members = rig.get("goods?ids=1,2,4&partial=true").await.ok();
        assert_eq!(
            [&members[0]["status"], &members[1]["status"], &members[2]["status"]],
            [200, 413, 200]
        );
        assert_eq!(rig.goods(3).await.name().unwrap().len(), 15_000_000);
        assert_bounded(&mut rig);
    }

    async fn a_row_of_many_long_values_is_refused_without_being_read(engine: Engine) {
        let db = Database::start(engine).await;
        let value = db.pick(
            "repeat('é', length)::prose",
            "repeat('é', length)",
            "printf('%.*c', length, 'é')",
        );
        let count = if engine == Engine::Mysql { 5 } else { 30 };
        let columns: Vec<_> = (0..count).map(|n| format!("{value} as v{n}")).collect();
        db.run(&format!(
            "{} create table lengths (id integer primary key, length integer);
             insert into lengths values (1, 5000000), (2, 3), (3, 200000);
             create {} goods as select id, {} from lengths",
            db.pick("create domain prose as text;", "", ""),
            // SQLite would compute a view's values inside the sidecar, merely to measure them.
            db.pick("view", "view", "table"),
            columns.join(", ")
        ))
        .await;
        if engine == Engine::Sqlite {
            db.run("create unique index goods_id on goods (id)").await;
        }
        let mut rig = serve(&db, "").await;

        rig.goods(1).await.assert_problem(413, "too-large");
        assert_eq!(rig.goods(2).await.ok()["v4"], "ééé");
        assert!(rig.goods(3).await.ok()["v4"] == "é".repeat(200_000));
        assert_bounded(&mut rig);
    }

    async fn a_row_is_measured_as_it_is_sent_and_not_as_it_is_stored(engine: Engine) {
        let db = Database::start(engine).await;
        let name = db.pick("text", "longtext character set utf32", "text");
        let value =
            db.pick("repeat('x', 4700000)", "repeat('x', 4700000)", "printf('%.*c', 4700000, 'x')");
        db.run(&format!("create table goods (id integer primary key, name {name}); insert into goods values (1, {value})")).await;
        let rig = Rig::start(&db, "").await;
        assert_eq!(rig.goods(1).await.name().unwrap().len(), 4_700_000);
    }

    async fn one_long_row_among_short_ones_costs_few_queries(engine: Engine) {
        let db = names_of(engine, "case n when 1 then 3000000 else 10 end", 1000).await;
        let rig = serve(&db, "").await;

        assert_eq!(rig.batch("goods", 1..=1000).await.ok().as_array().unwrap().len(), 1000);
        let queries = rig.count("tables/goods/queries").await;
        assert!(queries <= 4, "{queries}");
    }

    async fn guarded_values_keep_their_padding_and_any_key_its_name(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(db.pick(
            r#"create table goods ("left" integer primary key, name text, about jsonb, code char(20000));
               insert into goods values (1, 'a ', '1', 'c'), (2, repeat('x', 2000000), '1', 'c')"#,
            "create table goods (`left` integer primary key, name longtext);
             insert into goods values (1, 'a '), (2, repeat('x', 2000000))",
            r#"create table goods ("left" integer primary key, name text);
               insert into goods values (1, 'a '), (2, printf('%.*c', 2000000, 'x'))"#,
        ))
        .await;

        // Warm-up meets the long value and measures the rows. The miss of a short row doesn't.
        for (warm, source) in [("auto", Source::Hit), ("none", Source::Miss)] {
            let rig = Rig::start(&db, &format!("tables.goods.warm = '{warm}'")).await;
            let answer = rig.goods(1).await;
            answer.assert_row("a ", source);
            if engine == Engine::Postgres {
                assert_eq!(answer.ok()["code"].as_str().unwrap().len(), 20_000);
            }
        }
    }

    async fn long_values_of_each_type_are_whole(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(db.pick(
            "create table goods (id integer primary key, name text, image bytea, about jsonb);
             insert into goods values (1, repeat('é', 1500000), '', '1'), (2, '', convert_to(repeat('x', 1500000), 'UTF8'), '1'),
                 (3, '', '', to_jsonb(repeat('x', 3000000)))",
            "create table goods (id integer primary key, name longtext, image longblob, about json);
             insert into goods values (1, repeat('é', 1500000), '', '1'), (2, '', repeat('x', 1500000), '1'),
                 (3, '', '', json_quote(repeat('x', 3000000)))",
            "create table goods (id integer primary key, name text, image blob, about text);
             insert into goods values (1, replace(printf('%.*c', 1500000, 'x'), 'x', 'é'), x'', '1'),
                 (2, '', cast(printf('%.*c', 1500000, 'x') as blob), '1'), (3, '', x'', printf('%.*c', 3000000, 'x'))",
        ))
        .await;

        let expected = [
            ("name", "é".repeat(1_500_000)),
            ("image", format!("\\x{}", "78".repeat(1_500_000))),
            ("about", "x".repeat(3_000_000)),
        ];
        for (id, (column, value)) in (1..).zip(expected) {
            let rig = Rig::start(&db, "").await;
            assert!(rig.goods(id).await.ok()[column] == value, "{column}");
        }
    }
);

sqlite!(
    async fn stalled_readers_of_a_large_batch_leave_room_for_others(engine: Engine) {
        let db = names_of(engine, "20000", 100).await;
        let mut rig = serve(&db, "").await;
        let batch = batch_of(1..=100);
        rig.get(&batch).await.ok();

        // Three each, since the kernel's buffers can take one whole.
        let request = format!("GET /v1/{batch} HTTP/1.1\r\nhost: localhost\r\n\r\n").repeat(3);
        let mut stalled = Vec::new();
        for _ in 0..1000 {
            stalled.push(stall(&rig, request.as_bytes()).await);
        }
        eventually("their answers to be made", async || {
            rig.count("tables/goods/reads/hit").await >= 20_000
        })
        .await;
        assert_eq!(rig.goods(1).await.source(), Source::Hit);
        assert_bounded(&mut rig);
        drop(stalled);
        assert_eq!(rig.get(&batch).await.source(), Source::Hit);
    }

    async fn unfinished_bodies_leave_room_for_others(engine: Engine) {
        let db = names_of(engine, "10", 10).await;
        let mut rig = serve(&db, "database.timeout = '2s'").await;

        let head =
            "POST /v1/goods/batch HTTP/1.1\r\nhost: localhost\r\ncontent-length: 4194304\r\n\r\n";
        let most_of_a_body = vec![b' '; (4 << 20) - 1];
        let unfinished = async |_| {
            let mut stream = stall(&rig, head.as_bytes()).await;
            // It may be turned away before it has sent all this.
            if stream.write_all(&most_of_a_body).await.is_ok() {
                _ = stream.read_u8().await;
            }
        };
        let small = async {
            assert_eq!(rig.batch("goods", [1, 2]).await.ok()[1]["id"], 2);
            assert_eq!(rig.goods(1).await.source(), Source::Hit);
        };
        tokio::join!(join_all((0..500).map(unfinished)), small);
        assert_bounded(&mut rig);
    }

    async fn a_body_of_too_many_ids_is_not_taken_apart(engine: Engine) {
        let db = names_of(engine, "10", 10).await;
        let mut rig = serve(&db, "").await;
        let before = rig.binary().peak_resident_bytes();

        let body = format!(r#"{{"ids": [{}1]}}"#, "1,".repeat(2_000_000));
        rig.reads.post("/v1/goods/batch").json(body).await.assert_problem(413, "too-large");
        assert!(rig.binary().peak_resident_bytes() - before < 16 << 20);
    }
);

mysql!(
    async fn a_huge_write_is_not_held_by_the_feed(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        db.run("create table files (content longblob); insert into files values (repeat('x', 60000000))").await;
        let mut rig = serve(&db, "").await;
        rig.goods(1).await.ok();

        db.run("begin; update files set content = repeat('y', 60000000); update goods set name = 'new'; commit").await;
        rig.wait_for_name("goods/1", Some("new")).await;
        rig.settle().await;
        assert!(rig.binary().peak_resident_bytes() < 128 << 20);
    }
);

postgres!(
    async fn large_rows_come_from_the_shared_tier_a_few_at_a_time(engine: Engine) {
        let db = names_of(engine, "1000000", 300).await;
        let redis = Service::redis("").await;
        let settings = format!(
            "shared = {{ url = 'redis://127.0.0.1:{}', timeout = '10s' }}\ntables.goods.ttl = '1h'",
            redis.port()
        );
        let first = serve(&db, &settings).await;
        for id in 1..=300 {
            assert_eq!(measure(&first, &format!("goods/{id}")).await.0, 200);
        }
        wait_for_rows(&redis, 300).await;

        let mut second = serve(&db, &settings).await;
        second.batch("goods", 1..=300).await.assert_problem(413, "too-large");
        assert_eq!(second.count("tables/goods/rows_loaded").await, 0);
        assert_bounded(&mut second);
    }
);
