//! Clients that are many, slow or stalled.

mod raw;

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use self::raw::{HEADERS, PING, Raw, frame, get, h2_gets};
use crate::prelude::*;
use crate::support::process::Port;

const SMALL: &str = "/v1/goods/1";
/// Nearly the longest answer that its connection accounts for.
const WIDE: &str = "/v1/goods/2";
const MIB: u64 = 1 << 20;
/// The connections' share, and what they may owe.
const SHARE: u64 = 36 * MIB;
/// Well short of the time-outs that apply while no one is waiting for room.
const SOON: Duration = seconds(10);

/// The real binary in 1 GiB of addresses, with both rows cached.
struct Scene {
    rig: Rig,
    resident_at_start: u64,
    _db: Database,
}

impl Scene {
    async fn start(engine: Engine) -> Scene {
        let db = Database::with_goods(engine, 2).await;
        db.rename(2, &"x".repeat(30_000)).await;
        let mut rig = Rig::with_feed(&db, "max_client_connections = 11_000").await;
        rig.serve_binary_under("-v 1048576").await;
        rig.cache("goods", 1..=2).await;
        Scene { resident_at_start: rig.binary().peak_resident_bytes(), rig, _db: db }
    }

    async fn connect(&self) -> Raw {
        Raw::connect(&self.rig.address).await
    }

    async fn assert_others_are_served(&self) {
        let admin = timeout(SOON, self.rig.admin.get("/admin/status").into_future()).await;
        admin.expect("the admin listener to answer").ok();
        let hit = timeout(SOON, self.connect().await.status_of(SMALL)).await;
        assert_eq!(hit, Ok(Some(200)));
    }

    #[track_caller]
    fn assert_grew_less_than(&mut self, bytes: u64) {
        // The kernel's figure is a little behind, so it can seem to have fallen.
        let growth = self.rig.binary().peak_resident_bytes().saturating_sub(self.resident_at_start);
        println!("it grew by {} KiB", growth >> 10);
        assert!(growth < bytes, "it grew by {} MiB", growth / MIB);
    }
}

/// Pings until one of these HTTP/2 connections turns out to be closed.
async fn wait_for_a_closing(clients: &mut [Raw]) {
    let closing = async {
        loop {
            for client in &mut *clients {
                let is_open = client.send(frame(PING, 0, 0, &[0; 8])).await;
                if !is_open {
                    return;
                }
            }
            sleep(millis(100)).await;
        }
    };
    timeout(SOON, closing).await.expect("a stalled connection to be closed");
}

sqlite!(
    async fn a_client_that_pipelines_and_does_not_read_holds_little(engine: Engine) {
        // Enough answers are read to pass the point at which the socket took no more.
        for (path, answers) in [(WIDE, 500), (SMALL, 40_000)] {
            let mut scene = Scene::start(engine).await;
            let mut client = scene.connect().await;
            _ = timeout(seconds(2), client.send(get(path).repeat(100_000))).await;
            sleep(seconds(1)).await;
            scene.assert_others_are_served().await;
            scene.assert_grew_less_than(8 * MIB);
            for _ in 0..answers {
                assert_eq!(client.answer().await.unwrap().0, 200);
            }
        }
    }

    async fn pipelined_answers_come_in_order_without_waiting_for_the_rest(engine: Engine) {
        let db = Database::with_goods(engine, 300).await;
        db.rename(7, &"x".repeat(100_000)).await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.serve_binary().await;
        rig.cache("goods", (1..=300).filter(|id| id % 50 != 0)).await;
        let mut client = Raw::connect(&rig.address).await;
        let requests: String = (1..=300).map(|id| get(&format!("/v1/goods/{id}"))).collect();
        client.send(requests + "GET /v1/go").await;
        for id in 1..=300 {
            let (_, body) = timeout(SOON, client.answer()).await.unwrap().unwrap();
            assert_eq!(serde_json::from_str::<Value>(&body).unwrap()["id"], id);
        }
    }

    async fn stalled_streams_hold_little_and_resume(engine: Engine) {
        let mut scene = Scene::start(engine).await;
        let length = scene.rig.goods(2).await.body.len();
        let mut client = Raw::connect_h2(&scene.rig.address, 0).await;
        client.send(h2_gets(WIDE, 0..1000)).await;
        sleep(seconds(2)).await;
        scene.assert_others_are_served().await;
        // This widens every stream's window.
        client.send(frame(raw::SETTINGS, 0, 0, &[0, 4, 0, 1, 0, 0])).await;
        assert_eq!(client.bodies(1000).await, Some(1000 * length));
        scene.assert_grew_less_than(12 * MIB);
    }

    async fn stalled_streams_are_closed_when_others_need_their_room(engine: Engine) {
        let mut scene = Scene::start(engine).await;
        let mut clients = Vec::new();
        for _ in 0..100 {
            let client = clients.push_mut(Raw::connect_h2(&scene.rig.address, 0).await);
            client.send(h2_gets(WIDE, 0..100)).await;
        }
        wait_for_a_closing(&mut clients).await;
        scene.assert_others_are_served().await;
        scene.assert_grew_less_than(SHARE + 16 * MIB);
    }

    async fn unfinished_heads_are_closed_when_others_need_their_room(engine: Engine) {
        let mut scene = Scene::start(engine).await;
        let head = format!("GET {SMALL} HTTP/1.1\r\nx: {}", "x".repeat(120_000));
        let mut clients = Vec::new();
        for _ in 0..1000 {
            clients.push_mut(scene.connect().await).send(&head).await;
        }
        let closings = clients.iter_mut().map(|client| Box::pin(client.answer()));
        let first = timeout(SOON, futures_util::future::select_all(closings)).await;
        assert_eq!(first.expect("one to be closed").0, None);
        scene.assert_others_are_served().await;
        scene.assert_grew_less_than(SHARE + 16 * MIB);
    }

    async fn unfinished_compressed_heads_count_as_what_they_expand_to(engine: Engine) {
        let mut scene = Scene::start(engine).await;
        let mut clients = Vec::new();
        for _ in 0..500 {
            let client = clients.push_mut(Raw::connect_h2(&scene.rig.address, 0).await);
            // Each byte is the static table's `accept-encoding: gzip, deflate`.
            client.send(frame(HEADERS, 0, 1, &[0x90; 2000])).await;
        }
        sleep(seconds(2)).await;
        scene.assert_others_are_served().await;
        scene.assert_grew_less_than(SHARE + 16 * MIB);
    }

    async fn ten_thousand_idle_or_half_sent_connections_keep_working(engine: Engine) {
        let mut scene = Scene::start(engine).await;
        let mut clients = Vec::new();
        for _ in 0..10_000 {
            let client = clients.push_mut(scene.connect().await);
            assert_eq!(client.status_of(SMALL).await, Some(200));
        }
        let request = get(SMALL);
        let (first_half, second_half) = request.split_at(20);
        for half in [first_half, second_half] {
            for client in &mut clients {
                client.send(half).await;
            }
            scene.assert_others_are_served().await;
        }
        for client in &mut clients {
            assert_eq!(client.answer().await.unwrap().0, 200);
        }
        scene.assert_grew_less_than(SHARE + 24 * MIB);
    }

    async fn more_busy_connections_than_there_is_room_for_are_all_served(engine: Engine) {
        let mut scene = Scene::start(engine).await;
        let body = r#"{"ids": [1]}"#;
        let post = |path| {
            let length = body.len();
            format!(
                "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n{body}"
            )
        };
        // The body of the second is never read, and must not be taken for a request.
        let requests = [(post("/v1/goods/batch"), 200), (post(SMALL), 405), (get(WIDE), 200)];
        join_all((0..3000).map(async |_| {
            let mut client = scene.connect().await;
            for (request, status) in requests.iter().cycle().take(6) {
                client.send(request).await;
                assert_eq!(client.answer().await.expect("an answer").0, *status);
            }
            client
        }))
        .await;
        scene.assert_grew_less_than(SHARE + 16 * MIB);
    }

    async fn a_thousand_busy_http2_connections_are_all_served(engine: Engine) {
        let mut scene = Scene::start(engine).await;
        join_all((0..1000).map(async |_| {
            let mut client = Raw::connect_h2(&scene.rig.address, 65_535).await;
            for round in 0..3 {
                client.send(h2_gets(SMALL, 4 * round..4 * (round + 1))).await;
                client.bodies(4).await.expect("the answers");
            }
            client
        }))
        .await;
        scene.assert_grew_less_than(SHARE + 16 * MIB);
    }

    async fn a_reload_moves_descriptors_from_clients_to_the_database(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.serve_binary_under("-n 1024").await;
        let mut clients = Vec::new();
        for _ in 0..700 {
            let client = clients.push_mut(Raw::connect(&rig.address).await);
            assert_eq!(client.status_of(SMALL).await, Some(200));
        }
        rig.configure("database.max_connections = 200");
        rig.command(&[]);
        rig.binary().signal(Signal::HUP);
        eventually("600 descriptors to be free", async || {
            let mut open = 0;
            for client in &mut clients {
                open += usize::from(client.status_of(SMALL).await == Some(200));
            }
            (100..400).contains(&open)
        })
        .await;
    }

    async fn clients_cannot_take_the_descriptors_of_the_database_or_probes(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let port = Port::reserve();
        let probes = format!("127.0.0.1:{}", port.number);
        let mut rig = Rig::with_feed(&db, &format!("probe_listen = {probes:?}")).await;
        rig.serve_binary_under("-n 1024").await;
        let mut clients = Vec::new();
        for _ in 0..1100 {
            clients.push(Raw::connect(&rig.address).await);
        }
        for address in [&rig.address, &rig.admin_address, &probes] {
            let health = timeout(SOON, Raw::connect(address).await.status_of("/healthz")).await;
            assert_eq!(health, Ok(Some(200)), "on {address}");
        }
        assert_eq!(Raw::connect(&rig.address).await.status_of(SMALL).await, Some(503));
        let misses = clients.iter_mut().zip(1..=100).map(async |(client, id)| {
            assert_eq!(client.status_of(&format!("/v1/goods/{id}")).await, Some(200));
        });
        join_all(misses).await;
        rig.admin.post("/admin/snapshot").await.ok();
        let log = rig.binary().log();
        assert_eq!(log.matches("max_client_connections is lowered to").count(), 1, "{log}");
    }

    async fn a_full_admin_listener_still_answers_a_probe(engine: Engine) {
        let scene = Scene::start(engine).await;
        let mut silent = Vec::new();
        for _ in 0..500 {
            silent.push(Raw::connect(&scene.rig.admin_address).await);
        }
        let started = Instant::now();
        let mut probe = Raw::connect(&scene.rig.admin_address).await;
        assert_eq!(probe.status_of("/healthz").await, Some(200));
        assert!(started.elapsed() < SOON);
    }

    async fn an_answer_to_head_has_a_length_and_no_body(engine: Engine) {
        let scene = Scene::start(engine).await;
        let reads = ["/v1/goods/1", "/v1/goods/9", "/v1/goods/x", "/v1/none/1", "/", "/healthz"];
        let admin = ["/healthz", "/openapi.json", "/none", "/admin/snapshot"];
        for (address, paths) in
            [(&scene.rig.address, &reads[..]), (&scene.rig.admin_address, &admin[..])]
        {
            let h2c = Endpoint::with(address, |client| client.http2_prior_knowledge());
            for endpoint in [Endpoint::new(address), h2c] {
                for path in paths {
                    let whole = endpoint.get(path).await;
                    let head = endpoint.call(Method::HEAD, path).await;
                    assert_eq!((head.status, &*head.body), (whole.status, ""), "{path}");
                    assert_eq!(
                        head.header("content-length"),
                        whole.body.len().to_string(),
                        "{path}"
                    );
                }
            }
        }
    }

    async fn the_allocators_reserve_few_addresses(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.serve_binary().await;
        rig.goods(1).await.ok();
        let addresses = rig.binary().peak_address_space();
        assert!(addresses < 400 * MIB, "{} MiB", addresses / MIB);
    }
);

postgres!(
    async fn streams_that_all_stop_waiting_at_once_stay_within_the_budget(engine: Engine) {
        let db = Database::with_goods(engine, 2).await;
        db.run("alter table goods alter name type text").await;
        db.rename(2, &"x".repeat(30_000)).await;
        let mut rig = Rig::with_feed(&db, "database.timeout = '60s'").await;
        rig.serve_binary().await;
        let held = rig.hold_reads(&db).await;
        let mut clients = Vec::new();
        for _ in 0..10 {
            let client = clients.push_mut(Raw::connect_h2(&rig.address, 0).await);
            client.send(h2_gets(WIDE, 0..500)).await;
            client.ping().await.expect("room for the streams to wait");
        }

        let resident_at_start = rig.binary().peak_resident_bytes();
        let mut scene = Scene { rig, resident_at_start, _db: db };
        held.release().await;
        wait_for_a_closing(&mut clients).await;
        scene.assert_others_are_served().await;
        scene.assert_grew_less_than(SHARE + 16 * MIB);
    }
);
