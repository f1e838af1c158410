//! Reads that reach the database, beside the hand-written service. The database is not pinned.

use std::time::{Duration, Instant};

use crate::data::{self, MILLION, ROWS, shuffled, track_path};
use crate::hits::check_answers;
use crate::load::{RUN, Requests};
use crate::report::{heading, in_turn, median, ms, rounds, row};
use crate::servers::{Seawall, Server, redis_link};
use crate::support::database::{Database, Engine};
use crate::usual::redis_key;

pub const COLD: &str = "[tables.track]\nwarm = 'none'";
pub const SERVERS: [(Engine, &str); 2] =
    [(Engine::Postgres, "PostgreSQL"), (Engine::Mysql, "MariaDB")];

pub async fn all_misses() {
    let ids = shuffled(MILLION);
    let requests = Requests::new(ids.iter().map(track_path));
    let mut lone = Vec::new();
    heading(
        "All misses, 64 connections",
        &[
            "Database",
            "Seawall, requests a second",
            "Hand-written",
            "Ratio",
            "Seawall, queries a request",
        ],
    );
    for (engine, name) in SERVERS {
        let database = data::with_tracks(engine, MILLION).await;
        let medians = in_turn(&[true, false], async |is_seawall| {
            if !is_seawall {
                let usual = Server::usual(&database, "").await;
                let latency = one_at_a_time(&usual, &ids).await;
                return [requests.wrk(&usual).await.per_second, 1.0, latency];
            }
            let seawall = Seawall::pinned(&database, COLD).await;
            let latency = one_at_a_time(&seawall.server, &ids).await;
            let before = seawall.client.count("database/queries").await;
            let load = requests.wrk(&seawall.server).await;
            assert_eq!(seawall.client.count("tables/track/reads/hit").await, 0);
            [
                load.per_second,
                (seawall.client.count("database/queries").await - before) as f64 / load.requests,
                latency,
            ]
        });
        let [ours, theirs] = medians.await[..] else { unreachable!() };
        row(name, &[ours[0], theirs[0], ours[0] / theirs[0], ours[1]]);
        lone.push((name, [ours[2], theirs[2], ours[2] / theirs[2]]));
    }
    heading(
        "One miss on an idle database",
        &["Database", "Seawall, median µs", "Hand-written", "Ratio"],
    );
    lone.iter().for_each(|(name, figures)| row(name, figures));
}

/// The median latency in µs of misses that come 2 ms apart, on the ids that wrk won't reach.
pub async fn one_at_a_time(server: &Server, ids: &[u64]) -> f64 {
    let endpoint = server.endpoint();
    let mut latencies = Vec::new();
    for id in ids.iter().rev().take(400) {
        tokio::time::sleep(Duration::from_millis(2)).await;
        let began = Instant::now();
        let answer = endpoint.get(&track_path(id)).await;
        latencies.push(ms(began.elapsed()) * 1e3);
        assert_eq!(answer.ok()["track_id"], *id);
    }
    median(latencies)
}

pub async fn strict() {
    heading(
        "Strict reads of cached rows, 64 connections",
        &["Database", "Seawall, requests a second", "Hand-written, from the database", "Ratio"],
    );
    for (engine, name) in SERVERS {
        let database = data::with_tracks(engine, ROWS).await;
        let seawall = Seawall::pinned(&database, "[tables.track]").await;
        let usual = Server::usual(&database, "").await;
        let mut ours = Requests::new(shuffled(ROWS).iter().map(track_path));
        ours.header = Some("Cache-Control: no-cache");
        let theirs = Requests::new(shuffled(ROWS).iter().map(|id| format!("/direct/track/{id}")));
        let contenders = [(&seawall.server, &ours), (&usual, &theirs)];
        let medians = in_turn(&contenders, async |(server, requests)| {
            [requests.wrk(server).await.per_second]
        })
        .await;
        row(name, &[medians[0][0], medians[1][0], medians[0][0] / medians[1][0]]);
    }
}

/// Ids whose popularity falls as 1 / rank^0.99.
pub fn zipf_ids(count: usize) -> Vec<u64> {
    let ids = shuffled(MILLION);
    let mut random = fastrand::Rng::with_seed(3);
    let weights = (1..=MILLION).map(|rank| (rank as f64).powf(-0.99));
    let sums: Vec<f64> = weights
        .scan(0.0, |sum, weight| Some(*sum + weight).inspect(|total| *sum = *total))
        .collect();
    let draw = |_| {
        let point = random.f64() * sums[sums.len() - 1];
        ids[sums.partition_point(|sum| *sum < point)]
    };
    (0..count).map(draw).collect()
}

pub async fn zipf() {
    const MEMORY_MIB: usize = 24;
    let database = data::with_tracks(Engine::Postgres, MILLION).await;
    let seawall =
        Seawall::pinned(&database, &format!("cache.max_memory = '{MEMORY_MIB}MiB'\n{COLD}")).await;
    let usual = Server::usual(
        &database,
        &format!("maxmemory {MEMORY_MIB}mb\nmaxmemory-policy allkeys-lfu"),
    )
    .await;
    // Each run has a stretch of its own, so that no cache meets the same cold keys twice.
    let stretch = 600_000;
    let warming = 4;
    let ids = zipf_ids(stretch * (warming + rounds()));
    let stretches: Vec<_> =
        ids.chunks(stretch).map(|ids| Requests::new(ids.iter().map(track_path))).collect();

    let contenders = [(0, &seawall.server), (1, &usual)];
    let mut rates = [0.0; 2];
    let mut turns = [warming; 2];
    for (index, server) in contenders {
        for requests in &stretches[..warming] {
            rates[index] = requests.wrk(server).await.per_second;
        }
    }
    let medians = in_turn(&contenders, async |&(index, server)| {
        let requests = &stretches[turns[index]];
        let writing =
            write_at(&database, server, &ids[turns[index] * stretch / 2..], rates[index] / 100.0);
        let (load, writes) = tokio::join!(requests.wrk(server), writing);
        (rates[index], turns[index]) = (load.per_second, turns[index] + 1);
        [load.per_second, 100.0 * writes / load.requests]
    });
    let medians = medians.await;
    heading(
        &format!("Zipf reads of a million rows with 1% writes, in {MEMORY_MIB} MiB"),
        &["Server", "Requests a second", "Writes, %", "Seawall's lead"],
    );
    for ((_, server), [rate, writes]) in contenders.iter().zip(&medians) {
        row(server.name, &[*rate, *writes, medians[0][0] / rate]);
    }
    tokio::time::sleep(Duration::from_millis(100)).await;
    check_answers(&seawall.server, &data::json_rows(&database, "track", 2000).await).await;
}

/// Updates rows for the length of a run, and drops them from Redis as its application would.
async fn write_at(database: &Database, server: &Server, ids: &[u64], per_second: f64) -> f64 {
    // wrk first reads its paths.
    tokio::time::sleep(Duration::from_millis(200)).await;
    let mut connection = database.connect().await;
    let began = Instant::now();
    let mut written = 0;
    let mut redis = match &server.redis {
        Some(redis) => Some(redis_link(redis).await),
        None => None,
    };
    while began.elapsed() < RUN {
        let due = &ids[written..(began.elapsed().as_secs_f64() * per_second) as usize];
        if !due.is_empty() {
            let update = |id| {
                format!("begin; update track set bytes = bytes + 1 where track_id = {id}; commit;")
            };
            connection.run(&due.iter().map(update).collect::<String>()).await;
            if let Some(redis) = &mut redis {
                redis::cmd("DEL")
                    .arg(due.iter().copied().map(redis_key).collect::<Vec<_>>())
                    .exec_async(redis)
                    .await
                    .unwrap();
            }
        }
        written += due.len();
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    written as f64
}
