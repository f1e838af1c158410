//! The timings that the outage tests leave out: waits, refusals and recovery, under load.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use futures_util::future::join_all;

use crate::data::{self, ROWS, track_path};
use crate::misses::SERVERS;
use crate::report::{heading, ms, percentile, row};
use crate::servers::{Cores, Seawall};
use crate::support::database::{Database, READER};
use crate::support::proxy::{Protocol, Proxy, Traffic};
use crate::support::sql::Connection;
use crate::support::{millis, seconds};

const BUDGET: usize = 200;

#[derive(Default)]
struct Seen {
    slowest: f64,
    refusals: Vec<f64>,
    cached_refused: f64,
}

pub async fn run() {
    let columns = [
        "Fault",
        "Cached rows refused",
        "Slowest, ms",
        "Refusal with the breaker open, p99 ms",
        "Busiest second, queries",
        "Normal after, s",
        "Memory's growth, MiB",
    ];
    heading(
        &format!(
            "Outages of 14 s under 32 callers, with a timeout of 2 s and a budget of {BUDGET}"
        ),
        &columns,
    );
    for (engine, name) in SERVERS {
        let mut database = data::with_tracks(engine, 50 * ROWS).await;
        for fault in ["stopped", "frozen", "slowed", "out of connections"] {
            row(&format!("{name} {fault}"), &rehearse(&mut database, fault).await);
        }
    }
}

async fn rehearse(database: &mut Database, fault: &str) -> [f64; 6] {
    let proxy = Proxy::start(
        database.pick(Protocol::Postgres, Protocol::Mysql, Protocol::Mysql),
        database.port(),
    )
    .await;
    let settings = format!(
        "database.max_queries_per_second = {BUDGET}\n[tables.track]\nwarm = {{ order_by = 'track_id', limit = {ROWS} }}"
    );
    let seawall = Seawall::start(
        database,
        &database.url_through(proxy.port(), READER),
        &settings,
        Cores::Any,
    )
    .await;
    let seen = RefCell::new(Seen::default());
    let over = Cell::new(false);
    let breaker_open = Cell::new(false);
    let next_cold = Cell::new(ROWS);
    let caller = async |cached: bool| {
        while !over.get() {
            let id = if cached {
                fastrand::u64(1..=ROWS)
            } else {
                next_cold.replace(next_cold.get() % (50 * ROWS) + 1).max(ROWS) + 1
            };
            let began = Instant::now();
            let was_open = breaker_open.get();
            let status = seawall.client.reads.get(&track_path(&id)).await.status;
            let took = ms(began.elapsed());
            {
                let mut seen = seen.borrow_mut();
                seen.slowest = seen.slowest.max(took);
                seen.cached_refused += f64::from(u8::from(cached && status != 200));
                seen.refusals.extend((status == 503 && was_open).then_some(took));
            }
            tokio::time::sleep(millis(3)).await;
        }
    };
    let director = async {
        tokio::time::sleep(seconds(2)).await;
        let mut hogs = inflict(database, &proxy, fault).await;
        let began = Instant::now();
        let resident = seawall.server.process.resident_bytes();
        while began.elapsed() < seconds(14) {
            breaker_open.set(seawall.client.status("database/breaker").await == "open");
            tokio::time::sleep(millis(50)).await;
        }
        let growth =
            (seawall.server.process.resident_bytes() as f64 - resident as f64) / f64::from(1 << 20);
        breaker_open.set(false);
        match fault {
            "stopped" => database.resume().await,
            "frozen" => database.server().thaw(),
            "slowed" => proxy.stop_delaying(),
            _ => drop(
                hogs[0]
                    .run(database.pick(
                        "alter role reader connection limit -1",
                        "set global max_connections = 60",
                        "",
                    ))
                    .await,
            ),
        }
        let back = Instant::now();
        seawall.client.wait_for("level", "normal").await;
        seawall.client.wait_for("tables/track/feed/state", "live").await;
        over.set(true);
        (back.elapsed().as_secs_f64(), growth)
    };
    let (_, (recovery, growth)) =
        tokio::join!(join_all((0..32).map(|n| caller(n % 2 == 0))), director);
    let Seen { slowest, refusals, cached_refused } = seen.into_inner();
    [
        cached_refused,
        slowest,
        percentile(refusals, 0.99),
        proxy.busiest_second(Traffic::TABLE_READS) as f64,
        recovery,
        growth,
    ]
}

/// Gives the connections that keep the server full, if that is the fault.
async fn inflict(database: &mut Database, proxy: &Proxy, fault: &str) -> Vec<Connection> {
    let mut hogs = Vec::new();
    match fault {
        "stopped" => database.stop().await,
        "frozen" => database.server().freeze(),
        "slowed" => proxy.delay(None, 2500..=4000),
        _ => {
            // More than the lowest limit that MariaDB takes.
            for _ in 0..12 {
                hogs.push(database.connect().await);
            }
            hogs[0]
                .run(database.pick(
                    "alter role reader connection limit 0",
                    "set global max_connections = 10",
                    "",
                ))
                .await;
            proxy.cut();
        }
    }
    hogs
}
