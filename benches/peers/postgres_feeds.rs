//! What each of PostgreSQL's feeds costs writers, and how its cost grows with tables and sidecars.

use std::process::Command;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::data::{self, ROWS};
use crate::freshness::commit_to_fresh;
use crate::load::cpu_share;
use crate::report::{heading, median, ms, percentile, rounds, row};
use crate::servers::{Seawall, keep_awake, redis_url};
use crate::support::database::{ADMIN, Database, Engine, IS_LOGICAL, postgres_program};
use crate::support::process::run;
use crate::support::services::Service;
use crate::support::sql::Connection;
use crate::support::{millis, seconds};

const FEEDS: [(&str, bool); 2] = [("Triggers", false), ("Logical", true)];
const BULK_ROWS: u64 = 90_000;
const TRANSACTIONS: u32 = 1000;
const WRITERS_CORE: &str = "0";
const OTHERS_CORE: &str = "1";

pub async fn with_tracks(is_logical: bool, rows: u64) -> Database {
    IS_LOGICAL.set(is_logical);
    let database = data::with_tracks(Engine::Postgres, rows).await;
    IS_LOGICAL.set(false);
    database
}

/// One process's CPU time, to the nanosecond.
fn exact_cpu_time(pid: &str) -> Duration {
    let times = std::fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
    Duration::from_nanos(times.split(' ').next().unwrap().parse().unwrap())
}

fn pin(pid: &str, cores: &str) {
    run(Command::new("taskset").args(["-apc", cores, pid]));
}

fn allowed_cores() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim().into()
}

struct Contender {
    database: Database,
    sidecar: Option<Seawall>,
}

impl Contender {
    /// `feed` is `None` for a server with no feed and the default `wal_level`.
    async fn start(feed: Option<bool>) -> Contender {
        let database = with_tracks(feed == Some(true), 10).await;
        run(Command::new(postgres_program("pgbench")).args([
            "-i",
            "-s",
            "2",
            &database.url(ADMIN),
        ]));
        let file = database.data().join("rows.tsv");
        database
            .run(&format!(
                "create table goods (id integer primary key, name text, stock integer);
                 copy (select n, 'item ' || n, 0 from generate_series(1, {BULK_ROWS}) n) to '{}'",
                file.display()
            ))
            .await;
        let tables = ["track", "goods", "pgbench_accounts", "pgbench_tellers", "pgbench_branches"];
        let settings: String =
            tables.map(|table| format!("tables.{table}.warm = 'none'\n")).concat();
        let sidecar = match feed {
            Some(_) => Some(Seawall::unpinned(&database, &settings).await),
            None => None,
        };
        Contender { database, sidecar }
    }

    /// Empties the tables that grow, and gives a connection whose backend runs on the writers' core.
    async fn writer(&self) -> Writer<'_> {
        let mut connection = self.database.connect().await;
        connection.run("truncate goods, pgbench_history").await;
        connection.run("vacuum pgbench_tellers, pgbench_branches").await;
        let backend = connection.run("select pg_backend_pid()").await.concat().concat();
        let senders = self.database.run("select pid from pg_stat_replication").await.concat();
        pin(&backend, WRITERS_CORE);
        Writer { contender: self, connection, backend, senders }
    }

    async fn catch_up(&self) {
        let Some(sidecar) = &self.sidecar else { return };
        let began = Instant::now();
        loop {
            sidecar.client.get("track/1").strict().await.ok();
            let lag = sidecar.client.count("tables/track/feed/lag_ms").await;
            if u128::from(lag) < began.elapsed().as_millis() {
                return;
            }
        }
    }
}

struct Writer<'a> {
    contender: &'a Contender,
    connection: Connection,
    backend: String,
    senders: Vec<String>,
}

#[derive(Clone, Copy)]
struct Spent {
    writing: Duration,
    decoding: Duration,
}

impl Writer<'_> {
    async fn spent(&self) -> Spent {
        self.contender.catch_up().await;
        let decoding = self.senders.iter().map(|pid| exact_cpu_time(pid)).sum();
        Spent { writing: exact_cpu_time(&self.backend), decoding }
    }
}

/// Has all the writers do a job at once on their one core, each step beginning together. The scheduler
/// then gives them turns of a few milliseconds, so whatever slows the machine slows them alike.
async fn side_by_side(writers: &mut [Writer<'_>], statements: &[String]) -> Vec<Spent> {
    let before = join_all(writers.iter().map(Writer::spent)).await;
    for statement in statements {
        let mut order: Vec<_> = writers.iter_mut().collect();
        fastrand::shuffle(&mut order);
        join_all(order.into_iter().map(|writer| writer.connection.run(statement))).await;
    }
    let after = join_all(writers.iter().map(Writer::spent)).await;
    let difference = |(before, after): (Spent, Spent)| Spent {
        writing: after.writing - before.writing,
        decoding: after.decoding - before.decoding,
    };
    before.into_iter().zip(after).map(difference).collect()
}

/// pgbench's own transaction, a statement at a time.
fn tpc_b() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let transaction = |_| {
        let (account, teller, branch) =
            (random.u32(1..=200_000), random.u32(1..=20), random.u32(1..=2));
        [
            "begin".into(),
            format!("update pgbench_accounts set abalance = abalance + 7 where aid = {account}"),
            format!("select abalance from pgbench_accounts where aid = {account}"),
            format!("update pgbench_tellers set tbalance = tbalance + 7 where tid = {teller}"),
            format!("update pgbench_branches set bbalance = bbalance + 7 where bid = {branch}"),
            format!(
                "insert into pgbench_history values ({teller}, {branch}, {account}, 7, current_timestamp)"
            ),
            "commit".into(),
        ]
    };
    (0..TRANSACTIONS).flat_map(transaction).collect()
}

pub async fn writers() {
    // The servers and the sidecars inherit this, so the writers' backends have their core to themselves.
    let (own, cores) = (std::process::id().to_string(), allowed_cores());
    pin(&own, OTHERS_CORE);
    // The second is a control: how far its ratio lies from 1 shows what the benchmark can resolve.
    let mut contenders = Vec::new();
    for feed in [None, None, Some(false), Some(true)] {
        contenders.push(Contender::start(feed).await);
    }
    let jobs = [
        ("TPC-B, µs a transaction", 1e3 / f64::from(TRANSACTIONS), tpc_b()),
        ("COPY of 90,000 rows, ms", 1.0, vec!["copy goods from 'rows.tsv'".into()]),
        ("UPDATE of them, ms", 1.0, vec!["update goods set stock = stock + 1".into()]),
        ("DELETE of them, ms", 1.0, vec!["delete from goods".into()]),
    ];
    let mut turns = vec![Vec::new(); jobs.len()];
    for _ in 0..3 * rounds() {
        let mut writers = join_all(contenders.iter().map(Contender::writer)).await;
        for ((_, _, statements), turns) in jobs.iter().zip(&mut turns) {
            turns.push(side_by_side(&mut writers, statements).await);
        }
    }
    pin(&own, &cores);

    heading(
        "What PostgreSQL's feeds cost a writer's backend, in CPU",
        &[
            "Work",
            "No feed",
            "Control, ratio",
            "Triggers, ratio",
            "Logical, ratio",
            "Decoding, as a ratio to no feed",
        ],
    );
    for ((name, scale, _), turns) in jobs.iter().zip(turns) {
        let ratio = |of: fn(&[Spent]) -> Duration| {
            median(turns.iter().map(|turn| of(turn).div_duration_f64(turn[0].writing)))
        };
        let figures = [
            scale * median(turns.iter().map(|turn| ms(turn[0].writing))),
            ratio(|turn| turn[1].writing),
            ratio(|turn| turn[2].writing),
            ratio(|turn| turn[3].writing),
            ratio(|turn| turn[3].decoding),
        ];
        row(name, &figures);
    }
}

/// The server's CPU for the sidecars, in per cent of a core, while `statement` runs so often a second.
async fn share_beside(
    database: &Database,
    sidecars: &[Seawall],
    statement: &str,
    rate: u64,
) -> f64 {
    let mut writer = database.connect().await;
    let backend = writer.run("select pg_backend_pid()").await[0][0].parse().unwrap();
    let writes = async {
        let mut pace = tokio::time::interval(millis(1000 / rate));
        loop {
            pace.tick().await;
            writer.run(statement).await;
        }
    };
    let shares = async {
        tokio::time::sleep(seconds(1)).await;
        tokio::join!(
            cpu_share(database.server().id(), seconds(10)),
            cpu_share(backend, seconds(10))
        )
    };
    tokio::select! {
        (whole, writers_own) = shares => whole - writers_own,
        never = keep_awake(sidecars) => never,
        never = writes => never,
    }
}

pub async fn many_tables() {
    heading(
        "One sidecar beside 50 unrelated writes a second",
        &[
            "Feed and tables",
            "Database, % of a core",
            "Commit to fresh, p99 ms",
            "A cold batch of 1,000, ms",
        ],
    );
    let tables = "select format('create table t%s (id integer primary key, name text)', n) from generate_series(1, 500) n";
    let partitions = "select 'create table t1 (id integer primary key, name text) partition by hash (id)' union all
        select format('create table p%s partition of t1 for values with (modulus 1000, remainder %1$s)', n) from generate_series(0, 999) n";
    for (feed, is_logical) in FEEDS {
        for (shape, creation, served) in
            [("500 tables", tables, 500), ("1,000 partitions", partitions, 1)]
        {
            let mut database = with_tracks(is_logical, ROWS).await;
            database.options.push("--jit=on".into());
            database.restart().await;
            let mut connection = database.connect().await;
            for statement in database.run(creation).await.concat() {
                connection.run(&statement).await;
            }
            connection.run("create table unrelated (n integer); insert into t1 select generate_series(1, 100000)").await;
            let mut settings: String =
                (1..=served).map(|n| format!("tables.t{n}.warm = 'none'\n")).collect();
            settings.push_str("[tables.track]");
            let sidecar = [Seawall::unpinned(&database, &settings).await];

            let share =
                share_beside(&database, &sidecar, "insert into unrelated values (1)", 50).await;
            let lag = percentile(commit_to_fresh(&database, &sidecar[0]).await, 0.99);
            let began = Instant::now();
            sidecar[0].client.cache("t1", 1..=1000).await;
            row(&format!("{feed}, {shape}"), &[share, lag, ms(began.elapsed())]);
        }
    }
}

pub async fn relayed_fleet() {
    heading(
        "A fleet beside 500 writes a second",
        &[
            "Feed",
            "Database for one sidecar, % of a core",
            "For twenty",
            "Ratio",
            "Commit to fresh on a listener, p99 ms",
            "A new leader after, ms",
        ],
    );
    for (feed, is_logical) in FEEDS {
        let (database, redis) = (with_tracks(is_logical, ROWS).await, Service::redis("").await);
        let settings = format!("shared.url = {:?}\n[tables.track]", redis_url(&redis));
        let write = format!(
            "update track set milliseconds = 0 where track_id = (select {ROWS} - (random() * 5000)::int)"
        );
        let background = share_beside(&database, &[], &write, 500).await;
        let mut sidecars = Vec::new();
        let mut shares = Vec::new();
        for size in [1, 20] {
            while sidecars.len() < size {
                sidecars.push(Seawall::unpinned(&database, &settings).await);
            }
            shares.push(share_beside(&database, &sidecars, &write, 500).await - background);
        }
        let lag = percentile(commit_to_fresh(&database, &sidecars[19]).await, 0.99);

        assert_eq!(sidecars[0].client.status("shared/feed_role").await, "leader");
        sidecars.remove(0);
        let killed = Instant::now();
        let listener = &sidecars[18].client;
        while u128::from(listener.count("tables/track/feed/lag_ms").await) + 10
            >= killed.elapsed().as_millis()
        {
            tokio::time::sleep(millis(10)).await;
        }
        row(feed, &[shares[0], shares[1], shares[1] / shares[0], lag, ms(killed.elapsed())]);
    }
}
