//! What each of PostgreSQL's feeds costs writers, and how its cost grows with tables and sidecars.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::data::{self, ROWS};
use crate::freshness::commit_to_fresh;
use crate::load::cpu_share;
use crate::report::{heading, ms, percentile, rounds, row};
use crate::servers::{Seawall, keep_awake, redis_url};
use crate::support::database::{ADMIN, Database, Engine, IS_LOGICAL, postgres_program};
use crate::support::process::run;
use crate::support::services::Service;
use crate::support::sql::Connection;
use crate::support::{millis, seconds};

const FEEDS: [(&str, bool); 2] = [("Triggers", false), ("Logical", true)];
const BULK_ROWS: u64 = 90_000;
const TRANSACTIONS: u32 = 3000;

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
        let file = database.folder().join("rows.tsv");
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

    /// The CPU of the writer's backend and of the server's other work for the feed, in µs, for each job.
    async fn write(&self) -> [f64; 8] {
        let mut writer = self.database.connect().await;
        writer.run("truncate goods, pgbench_history").await;
        writer.run("vacuum pgbench_tellers, pgbench_branches").await;
        let file = self.database.folder().join("rows.tsv");
        let jobs = [
            tpc_b(),
            vec![format!("copy goods from '{}'", file.display())],
            vec!["update goods set stock = stock + 1".into()],
            vec!["delete from goods".into()],
        ];
        let mut figures = Vec::new();
        for job in jobs {
            figures.extend(self.cost_of(&mut writer, &job).await);
        }
        figures.try_into().unwrap()
    }

    async fn cost_of(&self, writer: &mut Connection, statements: &[String]) -> [f64; 2] {
        self.catch_up().await;
        let backend = writer.run("select pg_backend_pid()").await.concat();
        let senders = self.database.run("select pid from pg_stat_replication").await.concat();
        let spent = || {
            [&backend, &senders]
                .map(|pids| pids.iter().map(|pid| exact_cpu_time(pid)).sum::<Duration>())
        };
        let before = spent();
        for statement in statements {
            writer.run(statement).await;
        }
        self.catch_up().await;
        let after = spent();
        [0, 1].map(|who| 1e3 * ms(after[who] - before[who]))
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
    let mut contenders = Vec::new();
    for feed in [None, Some(false), Some(true)] {
        contenders.push(Contender::start(feed).await);
    }
    // Other work on the machine only ever adds to a process's CPU time, so each figure is the least.
    let mut least = [[f64::MAX; 8]; 3];
    for _ in 0..2 * rounds() {
        for (contender, least) in contenders.iter().zip(&mut least) {
            let figures = contender.write().await;
            *least = std::array::from_fn(|place| least[place].min(figures[place]));
        }
    }
    heading(
        "What PostgreSQL's feeds cost a writer's backend, in CPU",
        &[
            "Work",
            "No feed",
            "Triggers, ratio",
            "Logical, ratio",
            "Decoding, as a ratio to no feed",
        ],
    );
    let jobs = [
        ("TPC-B, µs a transaction", f64::from(TRANSACTIONS)),
        ("COPY of 90,000 rows, ms", 1e3),
        ("UPDATE of them, ms", 1e3),
        ("DELETE of them, ms", 1e3),
    ];
    for (job, (name, unit)) in jobs.into_iter().enumerate() {
        let [none, triggers, logical] = [0, 1, 2].map(|feed| least[feed][2 * job]);
        row(name, &[none / unit, triggers / none, logical / none, least[2][2 * job + 1] / none]);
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
