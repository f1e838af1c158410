//! Hits through every interface and on every shape of input, beside the plain case.

use crate::data::{self, ROWS, shuffled, track_path};
use crate::load::{Load, Requests};
use crate::report::{heading, in_turn, row};
use crate::servers::{Seawall, Server};
use crate::support::database::{Database, Engine};

const TABLES: &str =
    "[tables.track]\n[tables.named]\n[tables.paired]\n[tables.tiny]\n[tables.large]";

enum Client {
    Wrk,
    H2load { http2: bool },
}

pub async fn tables() -> Database {
    let database = data::with_tracks(Engine::Postgres, ROWS).await;
    let filler = "repeat('x', 140)";
    data::create(
        &database,
        "named",
        "email text primary key, about text",
        &format!("'someone-' || n || '@example.org', {filler}"),
        ROWS,
    )
    .await;
    data::create(
        &database,
        "paired",
        "shop integer, code text, about text, primary key (shop, code)",
        &format!("n % 100, 'code-' || n, {filler}"),
        ROWS,
    )
    .await;
    data::create(
        &database,
        "tiny",
        "id integer primary key, name text",
        "n, repeat('x', 29)",
        ROWS,
    )
    .await;
    data::create(
        &database,
        "large",
        "id integer primary key, body text",
        "n, repeat(md5(n::text), 3125)",
        500,
    )
    .await;
    database
}

pub async fn run() {
    let database = tables().await;
    let folder = tempfile::tempdir().unwrap();
    let tcp = Seawall::pinned(&database, TABLES).await;
    let two_threads = Seawall::unpinned(&database, TABLES).await;
    let unix = Seawall::pinned(
        &database,
        &format!("listen = 'unix:{}/socket'\n{TABLES}", folder.path().display()),
    )
    .await;
    let large_floor = Server::constant(&"x".repeat(100_000)).await;

    let over = |rows, path: fn(&u64) -> String| Requests::new(shuffled(rows).iter().map(path));
    let tracks = |connections, depth| {
        let mut requests = over(ROWS, track_path);
        (requests.connections, requests.depth) = (connections, depth);
        requests
    };
    let hot_key = |depth| {
        let mut requests = over(16, |_| track_path(&1));
        requests.depth = depth;
        requests
    };
    let large = || over(500, |id| format!("/v1/large/{id}"));
    let cases = [
        ("The plain case", &tcp.server, tracks(64, 1), Client::Wrk),
        ("h2c, 1 stream a connection", &tcp.server, tracks(64, 1), Client::H2load { http2: true }),
        ("h2c, 16 streams", &tcp.server, tracks(64, 16), Client::H2load { http2: true }),
        ("Unix socket", &unix.server, tracks(64, 1), Client::H2load { http2: false }),
        (
            "Text key",
            &tcp.server,
            over(ROWS, |id| format!("/v1/named/someone-{id}%40example.org")),
            Client::Wrk,
        ),
        (
            "Composite key",
            &tcp.server,
            over(ROWS, |id| format!("/v1/paired/{}/code-{id}", id % 100)),
            Client::Wrk,
        ),
        ("50 B rows", &tcp.server, over(ROWS, |id| format!("/v1/tiny/{id}")), Client::Wrk),
        ("100 KB rows", &tcp.server, large(), Client::Wrk),
        ("100 KB of constant bytes, from hyper", &large_floor, large(), Client::Wrk),
        ("1 connection", &tcp.server, tracks(1, 1), Client::Wrk),
        ("2,000 connections", &tcp.server, tracks(2000, 1), Client::Wrk),
        ("One hot key, two threads", &two_threads.server, hot_key(1), Client::Wrk),
        ("One hot key, two threads, pipelined", &two_threads.server, hot_key(16), Client::Wrk),
    ];
    let medians = in_turn(&cases, async |(_, server, requests, client)| {
        let Load { cpu_us, per_second, .. } = match client {
            Client::Wrk => requests.wrk(server).await,
            Client::H2load { http2 } => requests.h2load(server, *http2).await,
        };
        [cpu_us, per_second]
    });
    let medians = medians.await;
    heading("Hits of other shapes", &["Case", "CPU µs a request", "Requests a second"]);
    cases.iter().zip(&medians).for_each(|((name, ..), figures)| row(name, figures));
}
