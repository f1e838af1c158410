//! This build beside other builds of Seawall, which `SEAWALL_BENCH_BUILDS` lists with colons between.

use crate::data::{self, MILLION, ROWS, shuffled, track_path};
use crate::load::Requests;
use crate::misses::{COLD, SERVERS, one_at_a_time};
use crate::report::{heading, in_turn, row};
use crate::servers::{Cores, Seawall, THIS_BUILD};
use crate::support::database::{Database, Engine, READER};

async fn start(build: &str, database: &Database, settings: &str) -> Seawall {
    Seawall::of_build(build, database, &database.url(READER), settings, Cores::First).await
}

pub async fn run() {
    let others = std::env::var("SEAWALL_BENCH_BUILDS").expect("SEAWALL_BENCH_BUILDS");
    let builds: Vec<_> = [THIS_BUILD].into_iter().chain(others.split(':')).collect();
    let columns: Vec<_> = ["µs", "This build"].into_iter().chain(others.split(':')).collect();
    heading("Builds", &columns);
    hits(&builds).await;
    misses(&builds).await;
}

async fn hits(builds: &[&str]) {
    let database = data::with_tracks(Engine::Postgres, ROWS).await;
    let mut sidecars = Vec::new();
    for build in builds {
        sidecars.push(start(build, &database, "[tables.track]").await);
    }
    let ids = shuffled(ROWS);
    let single = || Requests::new(ids.iter().map(track_path));
    let mut pipelined = single();
    pipelined.depth = 16;
    let batch_path = |ids: &[u64]| {
        let ids: Vec<_> = ids.iter().map(u64::to_string).collect();
        format!("/v1/track?ids={}", ids.join(","))
    };
    for (name, requests) in [
        ("A hit, CPU", single()),
        ("A hit pipelined 16 deep, CPU", pipelined),
        ("A batch of 100, CPU", Requests::new(ids.chunks(100).map(batch_path))),
    ] {
        let cpu =
            in_turn(&sidecars, async |sidecar| [requests.wrk(&sidecar.server).await.cpu_us]).await;
        row(name, cpu.as_flattened());
    }
}

async fn misses(builds: &[&str]) {
    let ids = shuffled(MILLION);
    let requests = Requests::new(ids.iter().map(track_path));
    for (engine, name) in SERVERS {
        let database = data::with_tracks(engine, MILLION).await;
        let medians = in_turn(builds, async |build| {
            let sidecar = start(build, &database, COLD).await;
            let latency = one_at_a_time(&sidecar.server, &ids).await;
            let load = requests.wrk(&sidecar.server).await;
            [load.cpu_us, 1e6 / load.per_second, latency]
        });
        let medians = medians.await;
        for (place, figure) in
            ["all misses, CPU", "all misses, elapsed", "a lone miss, elapsed"].iter().enumerate()
        {
            let figures: Vec<_> = medians.iter().map(|build| build[place]).collect();
            row(&format!("{name}: {figure}"), &figures);
        }
    }
}
