//! The Redis protocol, beside Redis and Valkey holding the finished JSON.

use crate::data::{self, MILLION, ROWS};
use crate::report::{heading, in_turn, row};
use crate::resp_load::{Exchange, Exchanges};
use crate::servers::{Seawall, Server, fill_redis, pin};
use crate::support::database::{Database, Engine};
use crate::support::seconds;
use crate::support::services::Service;

pub const COLUMNS: [&str; 6] =
    ["Work", "Seawall", "Redis", "Valkey", "Constant bytes", "Lead over the better peer"];

/// A sidecar and its two peers, all on the first core and all holding the same rows.
pub struct Contest {
    seawall: Seawall,
    peers: [Service; 2],
    /// Each key with its JSON.
    rows: Vec<(String, String)>,
}

impl Contest {
    pub async fn new(seawall: Seawall, rows: Vec<(String, String)>) -> Contest {
        let peers = [Service::redis("").await, Service::valkey().await];
        for peer in &peers {
            pin(peer);
            fill_redis(peer, rows.iter().map(|(key, json)| (key.clone(), json))).await;
        }
        Contest { seawall, peers, rows }
    }

    /// `key` is the SQL for what follows the table's name in a key.
    async fn of_table(database: &Database, table: &str, key: &str) -> Contest {
        let sql = format!("select '{table}:' || {key}, to_json(t) from {table} t");
        let rows = database.run(&sql).await.into_iter();
        let rows = rows.map(|mut row| (row.remove(0), row.remove(0))).collect();
        Contest::new(Seawall::pinned(database, &format!("[tables.{table}]")).await, rows).await
    }

    /// Prints the CPU that each spends on an exchange of `keys` random keys.
    pub async fn race(
        &self,
        title: &str,
        keys: usize,
        exchange: fn(&[(String, &str)]) -> Exchange,
    ) {
        let mut random = fastrand::Rng::with_seed(2);
        let mut any_row = || {
            let (key, json) = &self.rows[random.usize(..self.rows.len())];
            (key.clone(), json.as_str())
        };
        let count = (2 * self.rows.len() / keys).clamp(2000, 500_000);
        let exchanges = Exchanges::new(
            (0..count).map(|_| exchange(&Vec::from_iter((0..keys).map(|_| any_row())))),
        );
        let floor = Server::constant_resp(exchanges.usual_reply_bytes).await;
        let of_peer = |peer: &Service| (format!("127.0.0.1:{}", peer.port()), peer.server().id());
        let contenders = [
            (self.seawall.resp_address.clone(), self.seawall.server.process.id()),
            of_peer(&self.peers[0]),
            of_peer(&self.peers[1]),
            (floor.address.clone(), floor.process.id()),
        ];
        let medians = in_turn(&contenders, async |(address, pid)| {
            [exchanges.run(address, *pid, *address == floor.address).await]
        });
        let [[ours], [redis], [valkey], [least]] = medians.await[..] else { unreachable!() };
        row(title, &[ours, redis, valkey, least, redis.min(valkey) / ours]);
    }
}

pub async fn rows() {
    heading("Over RESP, in µs of the server's CPU", &COLUMNS);
    let database = data::with_tracks(Engine::Postgres, ROWS).await;
    let few = Contest::of_table(&database, "track", "track_id").await;
    few.race("100 of 10,000", 100, Exchange::mget).await;
    drop((few, database));

    let database = data::with_tracks(Engine::Postgres, MILLION).await;
    let many = Contest::of_table(&database, "track", "track_id").await;
    many.race("1 row of a million", 1, Exchange::gets).await;
    many.race("16 of those, pipelined", 16, Exchange::gets).await;
    many.race("10 of a million", 10, Exchange::mget).await;
    many.race("100 of a million", 100, Exchange::mget).await;

    // The allocators hand freed pages back after a delay.
    tokio::time::sleep(seconds(3)).await;
    let processes = [&many.seawall.server.process, many.peers[0].server(), many.peers[1].server()];
    let [ours, redis, valkey] = processes.map(|it| it.resident_bytes() as f64 / MILLION as f64);
    let figures = [ours, redis, valkey, f64::NAN, redis.min(valkey) / ours];
    row("Resident bytes a row, whole process", &figures);
}

pub async fn shapes() {
    heading("Other shapes over RESP, in µs of the server's CPU", &COLUMNS);
    let database = crate::shapes::tables().await;
    for (title, table, key, keys) in [
        ("20 rows by text keys", "named", "email", 20),
        ("20 rows by composite keys", "paired", "shop || ':' || code", 20),
        ("1,000 rows of 50 B", "tiny", "id", 1000),
        ("1 row of 100 KB", "large", "id", 1),
    ] {
        let exchange = if keys == 1 { Exchange::gets } else { Exchange::mget };
        Contest::of_table(&database, table, key).await.race(title, keys, exchange).await;
    }
}
