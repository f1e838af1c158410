//! A quarter of an hour of reads, writes, bad requests and snapshots. Nothing may grow or break.

use std::time::Instant;

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;

use crate::data::{self, track_path};
use crate::report::{heading, row};
use crate::servers::Seawall;
use crate::support::client::Client;
use crate::support::database::{Database, Engine};
use crate::support::{millis, seconds};

const ROWS: u64 = 300_000;
const MINUTES: u64 = 15;
const SETTINGS: &str = "cache.max_memory = '16MiB'\nsnapshot.interval = '20s'\nfeed.audit_one_in = 50\n[tables.track]\nttl = '90s'";

pub async fn run() {
    let database = data::with_tracks(Engine::Postgres, ROWS).await;
    let seawall = Seawall::unpinned(&database, SETTINGS).await;
    let client = &seawall.client;
    let process = &seawall.server.process;
    let observer = async {
        heading(
            "Soak",
            &[
                "Minute",
                "Resident, MiB",
                "Descriptors",
                "Keys read",
                "Changes",
                "Audited",
                "Mismatches",
            ],
        );
        let began = Instant::now();
        let mut samples = Vec::new();
        for minute in 1..=MINUTES {
            tokio::time::sleep(seconds(60 * minute).saturating_sub(began.elapsed())).await;
            let table = client.status("tables/track").await;
            let count = |value: &serde_json::Value| value.as_f64().unwrap();
            let reads = table["reads"].as_object().unwrap().values().map(count).sum();
            let resident = process.resident_bytes() as f64 / f64::from(1 << 20);
            let descriptors =
                std::fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().count() as f64;
            let [changes, audited, mismatches] = [
                &table["feed"]["changes"],
                &table["audit"]["checked"],
                &table["audit"]["mismatches"],
            ]
            .map(count);
            row(&minute.to_string(), &[resident, descriptors, reads, changes, audited, mismatches]);
            assert_eq!(mismatches, 0.0);
            samples.push([resident, descriptors]);
        }
        samples
    };
    let samples = tokio::select! {
        samples = observer => samples,
        _ = join_all((0..8).map(|_| read(client))) => unreachable!(),
        _ = write(&database) => unreachable!(),
        _ = misbehave(client) => unreachable!(),
    };
    let peak = |minutes: &[[f64; 2]], figure: usize| {
        minutes.iter().map(|sample| sample[figure]).fold(0.0, f64::max)
    };
    let early = &samples[2..7];
    let late = &samples[10..];
    assert!(peak(late, 0) <= peak(early, 0) * 1.1, "memory grows");
    assert!(peak(late, 1) <= peak(early, 1) + 10.0, "descriptors leak");
    assert!(!process.log().contains("panicked"), "{}", process.log());
}

/// Skewed towards low ids. Those past the table's end are absent.
fn some_id() -> u64 {
    1 + (fastrand::f64().powi(4) * 1.2 * ROWS as f64) as u64
}

async fn read(client: &Client) {
    loop {
        let call = match fastrand::u8(..10) {
            0 => client.batch("track", (0..50).map(|_| some_id())),
            1 => client.reads.get(&track_path(&some_id())).strict(),
            _ => client.reads.get(&track_path(&some_id())),
        };
        let answer = call.await;
        std::assert_matches!(answer.status, 200 | 404, "{answer:?}");
        tokio::time::sleep(millis(10)).await;
    }
}

async fn write(database: &Database) {
    let mut connection = database.connect().await;
    loop {
        let id = some_id();
        let sql = match fastrand::u8(..10) {
            0 => format!("delete from track where track_id = {id}"),
            1 | 2 => format!(
                "insert into track (track_id, name) values ({id}, 'new') on conflict do nothing"
            ),
            _ => format!(
                "update track set bytes = {} where track_id between {id} and {id} + 4",
                fastrand::u16(..)
            ),
        };
        connection.run(&sql).await;
        tokio::time::sleep(millis(10)).await;
    }
}

async fn misbehave(client: &Client) {
    // Half-sent requests, left for the sidecar to close.
    let mut abandoned = std::collections::VecDeque::new();
    loop {
        let calls = [
            client.get("track/not-a-number"),
            client.get("nowhere/1"),
            client.batch("track", 0..2000),
            client.reads.post("/v1/track/batch").json("{\"ids\": [1,"),
            client.get("track/1").header("origin", "http://elsewhere.example"),
        ];
        for call in calls {
            assert!((400..500).contains(&call.await.status));
        }
        let mut stream = tokio::net::TcpStream::connect(&client.address).await.unwrap();
        stream
            .write_all([&b"GET /v1/tr"[..], b"\x16\x03\x01 not HTTP\r\n\r\n"][fastrand::usize(..2)])
            .await
            .unwrap();
        abandoned.push_front(stream);
        abandoned.truncate(200);
        tokio::time::sleep(millis(500)).await;
    }
}
