//! Many rows: how fast they come in, what they take, and how fast they come back.

use std::process::{Command, Stdio};
use std::time::Instant;

use crate::data::{self, MILLION, track_path};
use crate::load::{Requests, cpu_share};
use crate::report::{heading, in_turn, median, ms, rounds, row};
use crate::servers::{Seawall, fill_redis, redis_link};
use crate::support::database::{ADMIN, Engine};
use crate::support::process::program;
use crate::support::services::Service;
use crate::support::{millis, seconds};

pub async fn warm_up() {
    let database = data::with_tracks(Engine::Postgres, MILLION).await;
    let medians = in_turn(&[true, false], async |is_seawall| {
        if *is_seawall {
            let seawall = Seawall::unpinned(&database, "[tables.track]").await;
            assert_eq!(seawall.client.count("tables/track/entries").await, MILLION);
            return [ms(seawall.start_up)];
        }
        let began = Instant::now();
        let mut psql = Command::new(program("psql"));
        psql.args([&database.url(ADMIN), "-c", "copy (select to_json(t) from track t) to stdout"]);
        assert!(psql.stdout(Stdio::null()).status().unwrap().success());
        [ms(began.elapsed())]
    });
    let [[ours], [copy]] = medians.await[..] else { unreachable!() };
    heading(
        "Warm-up of a million rows, from launch to ready, filter included",
        &["Database", "Seawall, ms", "psql COPY as JSON", "Ratio"],
    );
    row("PostgreSQL", &[ours, copy, ours / copy]);
    for (engine, name) in [(Engine::Mysql, "MariaDB"), (Engine::Sqlite, "SQLite")] {
        let database = data::with_tracks(engine, MILLION).await;
        let medians = in_turn(&[()], async |()| {
            [ms(Seawall::unpinned(&database, "[tables.track]").await.start_up)]
        })
        .await;
        row(name, &[medians[0][0], f64::NAN, f64::NAN]);
    }
}

pub async fn memory_and_restart() {
    let database = data::with_tracks(Engine::Postgres, MILLION).await;
    data::add_invoices(&database, MILLION).await;
    let columns = [
        "Table",
        "JSON, B",
        "Seawall, B a row",
        "Redis",
        "Ratio",
        "Ratio with the idle processes",
        "Restart, ms",
        "Redis from RDB",
        "Ratio",
    ];
    heading("A million rows, by resident memory over the idle process", &columns);
    for table in ["track", "invoice"] {
        let folder = tempfile::tempdir().unwrap();
        let settings = format!("data_dir = {:?}\n[tables.{table}]\n", folder.path());
        let idle =
            Seawall::unpinned(&database, &format!("{settings}warm = 'none'\nfilter = 'off'"))
                .await
                .server
                .process
                .resident_bytes();
        let seawall = Seawall::unpinned(&database, &settings).await;
        assert_eq!(seawall.client.count(&format!("tables/{table}/entries")).await, MILLION);
        // Both allocators hand freed pages back after a delay.
        tokio::time::sleep(seconds(3)).await;
        let ours = seawall.server.process.resident_bytes();
        seawall.client.admin.post("/admin/snapshot").await.ok();
        drop(seawall);

        let rows = data::json_rows(&database, table, MILLION).await;
        let mut redis = Service::redis("").await;
        let redis_idle = redis.server().resident_bytes();
        fill_redis(&redis, (1..).map(|id| format!("{table}:{id}")).zip(&rows)).await;
        tokio::time::sleep(seconds(3)).await;
        let theirs = redis.server().resident_bytes();
        redis::cmd("SAVE").exec_async(&mut redis_link(&redis).await).await.unwrap();

        let mut restarts = [Vec::new(), Vec::new()];
        for _ in 0..rounds() {
            let seawall = Seawall::unpinned(&database, &settings).await;
            let loaded = |part| format!("tables/{table}/{part}");
            assert_eq!(
                (
                    seawall.client.count(&loaded("entries")).await,
                    seawall.client.count(&loaded("queries")).await
                ),
                (MILLION, 0)
            );
            restarts[0].push(ms(seawall.start_up));
            redis.kill();
            let began = Instant::now();
            redis.resume().await;
            let mut link = redis_link(&redis).await;
            while redis::cmd("DBSIZE").query_async::<u64>(&mut link).await.ok() != Some(MILLION) {
                tokio::time::sleep(millis(5)).await;
            }
            restarts[1].push(ms(began.elapsed()));
        }
        let [restart, reload] = restarts.map(median);
        let [json, a_row, redis_row] =
            [rows.iter().map(|row| row.len() as u64).sum(), ours - idle, theirs - redis_idle]
                .map(|bytes| bytes as f64 / 1e6);
        row(
            table,
            &[
                json,
                a_row,
                redis_row,
                redis_row / a_row,
                theirs as f64 / ours as f64,
                restart,
                reload,
                reload / restart,
            ],
        );
    }
}

pub async fn ten_million() {
    let database = data::with_tracks(Engine::Postgres, 10 * MILLION).await;
    heading(
        "A table of ten million rows",
        &[
            "max_memory",
            "Ready after, ms",
            "Rows held",
            "Filter, MiB",
            "Resident, MiB",
            "CPU µs a hit",
            "Idle CPU, %",
        ],
    );
    for memory in ["256MiB", "2GiB"] {
        let seawall =
            Seawall::pinned(&database, &format!("cache.max_memory = '{memory}'\n[tables.track]"))
                .await;
        let held = seawall.client.count("tables/track/entries").await;
        let filter = seawall.client.count("tables/track/filter/bytes").await;
        let mut random = fastrand::Rng::with_seed(4);
        let requests =
            Requests::new((0..MILLION).map(|_| track_path(&random.u64(1..held * 9 / 10))));
        let [cpu] =
            in_turn(&[()], async |()| [requests.wrk(&seawall.server).await.cpu_us]).await[0];
        tokio::time::sleep(seconds(4)).await;
        let process = &seawall.server.process;
        let mib = |bytes| bytes as f64 / f64::from(1 << 20);
        row(
            memory,
            &[
                ms(seawall.start_up),
                held as f64,
                mib(filter),
                mib(process.resident_bytes()),
                cpu,
                cpu_share(process.id(), seconds(10)).await,
            ],
        );
    }
}
