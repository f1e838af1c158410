//! What each further sidecar costs the database, and what the shared tier costs a hit.

use crate::data::{self, ENGINES, ROWS, shuffled, track_path};
use crate::load::{Requests, cpu_share};
use crate::report::{heading, in_turn, row};
use crate::servers::{Seawall, keep_awake, redis_url};
use crate::support::database::{Database, Engine};
use crate::support::services::Service;
use crate::support::{millis, seconds};

const SIDECARS: usize = 10;
/// Long enough with no read for a feed to slow down.
const DOZING: std::time::Duration = seconds(4);

pub async fn polling_cost() {
    let columns = [
        "Database",
        "Idle sidecar",
        "Database, for each idle sidecar",
        "For each in use",
        "The same at 500 writes a second",
    ];
    heading("Following a database, in per cent of a core", &columns);
    for (engine, name) in ENGINES {
        let database = data::with_tracks(engine, ROWS).await;
        let mut sidecars = vec![Seawall::unpinned(&database, "[tables.track]").await];
        tokio::time::sleep(DOZING).await;
        let idle = cpu_share(sidecars[0].server.process.id(), seconds(10)).await;
        if engine == Engine::Sqlite {
            row(name, &[idle, f64::NAN, f64::NAN, f64::NAN]);
            continue;
        }
        let with_one = server_shares(&database, &sidecars).await;
        for _ in 0..SIDECARS {
            sidecars.push(Seawall::unpinned(&database, "[tables.track]\nwarm = 'none'").await);
        }
        let with_more = server_shares(&database, &sidecars).await;
        let each = |case: usize| (with_more[case] - with_one[case]) / SIDECARS as f64;
        row(name, &[idle, each(0), each(1), each(2)]);
    }
}

/// The server's CPU with the sidecars idle, in use, and in use under a steady trickle of writes.
async fn server_shares(database: &Database, sidecars: &[Seawall]) -> [f64; 3] {
    let share = || cpu_share(database.server().id(), seconds(5));
    tokio::time::sleep(DOZING).await;
    let idle = share().await;
    let in_use = tokio::select! {
        in_use = share() => in_use,
        never = keep_awake(sidecars) => never,
    };
    let mut connection = database.connect().await;
    let writes = async {
        let mut pace = tokio::time::interval(millis(2));
        loop {
            pace.tick().await;
            connection
                .run(&format!(
                    "update track set bytes = bytes + 1 where track_id = {}",
                    fastrand::u64(1..=ROWS)
                ))
                .await;
        }
    };
    tokio::select! {
        busy = share() => [idle, in_use, busy],
        never = keep_awake(sidecars) => never,
        never = writes => never,
    }
}

pub async fn local_hits() {
    let database = data::with_tracks(Engine::Postgres, ROWS).await;
    let redis = Service::redis("").await;
    let alone = Seawall::pinned(&database, "[tables.track]").await;
    let member = Seawall::pinned(
        &database,
        &format!("shared.url = {:?}\n[tables.track]", redis_url(&redis)),
    )
    .await;
    let mut requests = Requests::new(shuffled(ROWS).iter().map(track_path));
    heading(
        "Local hits with and without the shared tier",
        &["Pipelining", "CPU µs a request, alone", "In a fleet", "Ratio"],
    );
    for depth in [1, 16] {
        requests.depth = depth;
        let medians = in_turn(&[&alone, &member], async |seawall| {
            [requests.wrk(&seawall.server).await.cpu_us]
        })
        .await;
        row(&depth.to_string(), &[medians[0][0], medians[1][0], medians[1][0] / medians[0][0]]);
    }
    heading("The shared tier's server, in per cent of a core", &["Load", "For each member"]);
    row("Heartbeats", &[cpu_share(redis.server().id(), seconds(20)).await]);
}
