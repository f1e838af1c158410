//! One caller's reads that wait for the feed: exact 404s, and strict reads.

use std::time::Instant;

use crate::data::{self, ROWS};
use crate::postgres_feeds;
use crate::report::{heading, in_turn, ms, row};
use crate::servers::{Cores, Seawall};
use crate::support::database::{Database, Engine, READER};
use crate::support::proxy::{Protocol, Proxy};
use crate::support::resp::{Frame, Resp};
use crate::support::{millis, seconds};

#[derive(Clone, Copy)]
enum Read {
    Hit,
    Absent,
    Strict,
    Miss,
}

#[derive(Clone, Copy)]
enum Over {
    Http,
    Resp,
}

async fn feeds() -> [(&'static str, Database); 4] {
    [
        ("PostgreSQL, logical", postgres_feeds::with_tracks(true, ROWS).await),
        ("PostgreSQL, triggers", data::with_tracks(Engine::Postgres, ROWS).await),
        ("MariaDB", data::with_tracks(Engine::Mysql, ROWS).await),
        ("SQLite, triggers", data::with_tracks(Engine::Sqlite, ROWS).await),
    ]
}

const SETTINGS: &str = "[tables.track]\n[tables.cold]\nsource = 'track'\nwarm = 'none'";

/// The mean time of a read, in ms, in a run of `count`.
async fn run_of(seawall: &Seawall, read: Read, over: Over, count: u64) -> f64 {
    let mut resp = Resp::connect(&seawall.resp_address).await;
    resp.ok(if matches!(read, Read::Strict) { "SELECT 1" } else { "SELECT 0" }).await;
    // A run starts after a pause, as one page's or one job's does.
    tokio::time::sleep(seconds(1)).await;
    let began = Instant::now();
    for _ in 0..count {
        let id = fastrand::u64(1..=ROWS);
        let (table, id) = match read {
            Read::Hit | Read::Strict => ("track", id),
            Read::Absent => ("track", ROWS + id),
            Read::Miss => ("cold", id),
        };
        let call = seawall.client.get(&format!("{table}/{id}"));
        let is_found = match (over, read) {
            (Over::Resp, _) => {
                matches!(resp.call(&format!("GET {table}:{id}")).await, Frame::Bulk(_))
            }
            (Over::Http, Read::Strict) => call.strict().await.status == 200,
            (Over::Http, _) => call.await.status == 200,
        };
        assert_eq!(is_found, id <= ROWS);
    }
    ms(began.elapsed()) / count as f64
}

pub async fn runs() {
    let feeds = feeds().await;
    let columns = ["Feed", "A hit", "A 404", "Strict", "Over RESP: a hit", "A nil", "Strict"];
    heading("One caller's run of 300 reads, in ms each", &columns);
    let reads = [Read::Hit, Read::Absent, Read::Strict];
    let cases = [Over::Http, Over::Resp].map(|over| reads.map(|read| (read, over))).concat();
    for (name, database) in &feeds {
        let seawall = Seawall::unpinned(database, SETTINGS).await;
        let times =
            in_turn(&cases, async |(read, over)| [run_of(&seawall, *read, *over, 300).await]);
        row(name, &times.await.concat());
    }

    let columns = ["Feed", "A miss", "A 404", "Strict", "Under writes: a 404", "Strict"];
    heading("The same with the database 20 ms away", &columns);
    for (name, database) in &feeds[..3] {
        let protocol = database.pick(Protocol::Postgres, Protocol::Mysql, Protocol::Mysql);
        let proxy = Proxy::start(protocol, database.port()).await;
        let url = database.url_through(proxy.port(), READER);
        let seawall = Seawall::start(database, &url, SETTINGS, Cores::Any).await;
        proxy.delay(None, 20..=20);
        let time = async |read: &Read| [run_of(&seawall, *read, Over::Http, 40).await];
        let quiet = in_turn(&[Read::Miss, Read::Absent, Read::Strict], time).await;
        let write = async {
            let mut connection = database.connect().await;
            loop {
                connection.run("update track set bytes = bytes + 1 where track_id = 1").await;
                tokio::time::sleep(millis(5)).await;
            }
        };
        let busy = tokio::select! {
            busy = in_turn(&[Read::Absent, Read::Strict], time) => busy,
            never = write => never,
        };
        row(name, &[quiet, busy].concat().concat());
    }
}
