//! Reads that every contender answers from memory.

use crate::data::{self, ROWS, shuffled, track_path};
use crate::load::{Requests, measure};
use crate::report::{heading, in_turn, row};
use crate::servers::{Seawall, Server, fill_redis, pinned, pinned_redis};
use crate::support::database::Engine;
use crate::support::process::program;
use crate::usual::redis_key;

/// Reads every row, which fills a cache, and compares each with the database's own JSON.
pub async fn check_answers(server: &Server, expected: &[String]) {
    let endpoint = server.endpoint();
    for (id, expected) in (1..).zip(expected) {
        assert_eq!(&endpoint.get(&track_path(&id)).await.body, expected, "from {}", server.name);
    }
}

pub async fn single() {
    let database = data::with_tracks(Engine::Postgres, ROWS).await;
    let expected = data::json_rows(&database, "track", ROWS).await;
    let seawall = Seawall::pinned(&database, "[tables.track]").await;
    let usual = Server::usual(&database, "").await;
    let origin = Server::usual(&database, "").await;
    let nginx = Server::nginx(&origin).await;
    let varnish = Server::varnish(&origin).await;
    let floor = Server::constant(&expected[expected.len() / 2]).await;
    for cache in [&seawall.server, &usual, &nginx, &varnish] {
        check_answers(cache, &expected).await;
    }
    // With their origin gone, anything but a hit would be an error.
    drop(origin);

    let contenders = [&seawall.server, &floor, &nginx, &usual, &varnish];
    let mut requests = Requests::new(shuffled(ROWS).iter().map(track_path));
    for (title, depth) in [("Hits, keep-alive, 64 connections", 1), ("Hits, pipelined 16 deep", 16)]
    {
        requests.depth = depth;
        let medians = in_turn(&contenders, async |server| {
            let load = requests.wrk(server).await;
            [load.cpu_us, load.per_second, load.p99_ms]
        });
        let medians = medians.await;
        heading(
            title,
            &[
                "Server",
                "CPU µs a request",
                "Requests a second",
                "p99 ms",
                "Seawall's lead, by CPU",
            ],
        );
        for (server, [cpu, rate, p99]) in contenders.iter().zip(&medians) {
            // wrk times a pipelined group as one, and its percentiles then mean nothing.
            row(
                server.name,
                &[*cpu, *rate, if depth == 1 { *p99 } else { f64::NAN }, cpu / medians[0][0]],
            );
        }
    }
    for cache in [&seawall.server, &usual, &nginx, &varnish] {
        check_answers(cache, &expected).await;
    }
}

pub async fn batch() {
    const KEYS: usize = 100;
    const CALLS: f64 = 60_000.0;
    heading(
        "Batch get of 100",
        &[
            "Rows held",
            "Seawall, rows a CPU second",
            "Redis MGET",
            "Ratio",
            "hyper, as many constant bytes",
        ],
    );
    for rows in [ROWS, data::MILLION] {
        let database = data::with_tracks(Engine::Postgres, rows).await;
        let expected = data::json_rows(&database, "track", rows).await;
        let seawall = Seawall::pinned(&database, "[tables.track]").await;
        let redis = pinned_redis("").await;
        // redis-benchmark's keys count from 0.
        fill_redis(&redis, (0..).map(redis_key).zip(&expected)).await;

        let mut random = fastrand::Rng::with_seed(2);
        let lists: Vec<Vec<u64>> =
            (0..20_000).map(|_| (0..KEYS).map(|_| random.u64(1..=rows)).collect()).collect();
        let path = |ids: &Vec<u64>| {
            format!(
                "/v1/track?ids={}",
                ids.iter().map(u64::to_string).collect::<Vec<_>>().join(",")
            )
        };
        let asked: Vec<_> = lists[0].iter().map(|id| expected[*id as usize - 1].as_str()).collect();
        assert_eq!(
            seawall.client.reads.get(&path(&lists[0])).await.body,
            format!("[{}]", asked.join(","))
        );

        let requests = Requests::new(lists.iter().map(path));
        let floor = Server::constant(&asked.join(",")).await;
        let contenders = [Some(&seawall.server), None, Some(&floor)];
        let medians = in_turn(&contenders, async |server| {
            if let Some(server) = server {
                return [requests.wrk(server).await.cpu_us];
            }
            let mut client = pinned(1, program("redis-benchmark"));
            client.args([
                "-q",
                "-c",
                "64",
                "-p",
                &redis.port().to_string(),
                "-n",
                &CALLS.to_string(),
                "-r",
                &rows.to_string(),
                "MGET",
            ]);
            client.args(["t:__rand_int__"; KEYS]);
            [measure(&[redis.server().id()], client).await.1 / CALLS]
        });
        let [[ours], [theirs], [least]] = medians.await[..] else { unreachable!() };
        let rate = |cpu_us: f64| KEYS as f64 * 1e6 / cpu_us;
        row(&rows.to_string(), &[rate(ours), rate(theirs), theirs / ours, rate(least)]);
    }
}
