//! Whether a warm million rows stay warm through everyday writes and DDL, under default settings.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::task::JoinSet;

use crate::data::{self, MILLION};
use crate::misses::zipf_ids;
use crate::report::{heading, ms, row};
use crate::servers::Seawall;
use crate::support::client::Client;
use crate::support::database::{Database, Engine, IS_LOGICAL};
use crate::support::{millis, seconds};

const WINDOW: Duration = Duration::from_secs(5);
const READERS: usize = 8;
/// Keys in each request. A reader sends one every 4 ms at most, which is 20,000 keys a second in all.
const BATCH: usize = 10;
/// Rows past the million, which are not cached.
const COLD: u64 = 120_000;
const COLUMNS: [&str; 4] = ["Input", "Hits, %", "Queries a second", "Flushes"];

const FEEDS: [(&str, Engine, bool); 4] = [
    ("PostgreSQL, logical", Engine::Postgres, true),
    ("PostgreSQL, triggers", Engine::Postgres, false),
    ("MySQL or MariaDB", Engine::Mysql, false),
    ("SQLite, triggers", Engine::Sqlite, false),
];

/// Each runs once a second, with `#` as a number that goes up.
const ON_POSTGRES: [(&str, &str); 5] = [
    ("REINDEX CONCURRENTLY", "reindex table concurrently goods"),
    ("A column's GRANT", "create role r#; grant select (name) on goods to r#"),
    ("SET STATISTICS", "alter table goods alter name set statistics #"),
    (
        "A new empty partition",
        "create table p# partition of goods for values from (#0000000) to (#0000001)",
    ),
    ("ADD COLUMN", "alter table goods add c# integer"),
];
const ON_MYSQL: [(&str, &str); 9] = [
    ("A childless parent deleted", "delete from shops where id = 100000 + #"),
    ("A parent of ten rows deleted", "delete from shops where id = #"),
    (
        "A heartbeat in statement format",
        "set binlog_format = STATEMENT; replace into reports.beat values (1, now())",
    ),
    ("CREATE USER, SET PASSWORD", "create user u#; set password for u# = ''"),
    ("DISABLE KEYS", "/*!40000 ALTER TABLE reports.beat DISABLE KEYS */"),
    ("TRUNCATE reports.goods", "truncate reports.goods"),
    ("CREATE TABLE LIKE goods", "create table t# like goods"),
    (
        "A write to a compressed column",
        "update goods set notes = repeat('#', 200), name = '#' where id = 500000 + #",
    ),
    ("An update of 20,000 rows' unserved column", "update goods set notes = '#' where id <= 20000"),
];

async fn start(engine: Engine, is_logical: bool) -> Database {
    IS_LOGICAL.set(is_logical);
    let database = data::database(engine).await;
    IS_LOGICAL.set(false);
    database
}

async fn with_goods(engine: Engine, is_logical: bool) -> Database {
    let database = start(engine, is_logical).await;
    let values = format!("n, {}, 1 + n % 100000, null", data::text(&database, 20, 60));
    let columns = "id integer primary key, name varchar(200), shop integer, notes text";
    data::create(&database, "goods", columns, &values, MILLION + COLD).await;
    let compressed =
        if engine == Engine::Mysql && database.is_mariadb() { "compressed" } else { "" };
    let rest = match engine {
        Engine::Postgres => format!(
            "alter table goods rename to first; create table goods ({columns}) partition by range (id);
             alter table goods attach partition first for values from (0) to (2000000); analyze goods"
        ),
        Engine::Mysql => {
            data::create(&database, "shops", "id integer primary key", "n", 101_000).await;
            format!(
                "alter table goods modify notes text {compressed}, add foreign key (shop) references shops (id) on delete cascade;
                 analyze table goods; create database reports; create table reports.goods (id integer);
                 create table reports.beat (id integer primary key, at datetime)"
            )
        }
        Engine::Sqlite => "select 1".into(),
    };
    database.run(&rest).await;
    database
}

pub async fn everyday_work() {
    let ids: Arc<[Value]> = zipf_ids(2_000_000).into_iter().map(Value::from).collect();
    let settings = format!(
        "[tables.goods]\ncolumns = ['id', 'name']\nwarm = {{ where = 'id <= {MILLION}', limit = {MILLION} }}"
    );
    let mut recoveries = Vec::new();
    for (name, engine, is_logical) in FEEDS {
        let database = with_goods(engine, is_logical).await;
        let seawall = Seawall::unpinned(&database, &settings).await;
        let watch = Watch { client: &seawall.client, table: "goods" };
        let _readers = read(&seawall.client, "goods", ids.clone());
        heading(&format!("Everyday work: {name}"), &COLUMNS);
        watch.report("None", async {}).await;

        let bulk = format!("update goods set name = 'bulk' where id > {MILLION}");
        watch
            .report("An UPDATE of 120,000 rows that aren't cached", async {
                _ = database.run(&bulk).await
            })
            .await;
        let mut number = 0;
        for (input, sql) in database.pick(&ON_POSTGRES[..], &ON_MYSQL, &[]) {
            let each_second = async {
                let began = Instant::now();
                while began.elapsed() < WINDOW - seconds(1) {
                    number += 1;
                    database.run(&sql.replace('#', &number.to_string())).await;
                    tokio::time::sleep(seconds(1)).await;
                }
            };
            watch.report(input, each_second).await;
        }
        if engine == Engine::Mysql {
            let mut writer = database.connect().await;
            let hottest: Vec<_> = ids[..2000].iter().map(Value::to_string).collect();
            let update = format!(
                "update goods set name = concat(name, '!') where id in ({})",
                hottest.join(",")
            );
            writer.run(&format!("{update}; begin; {update}")).await;
            // Their reloads may have come between the two updates.
            for id in &hottest {
                seawall.client.admin.delete(&format!("/admin/cache/goods/{id}")).await.ok();
            }
            watch.report("1,000 hot rows under an open transaction", async {}).await;
            writer.run("commit").await;
        }

        let ddl = database.pick(
            "alter table goods alter name type varchar(201)",
            "alter table goods comment 'changed'",
            "create table another (id integer)",
        );
        let by_operator = watch
            .recovery(async { _ = seawall.client.admin.delete("/admin/cache/goods").await })
            .await;
        let by_ddl = watch.recovery(async { _ = database.run(ddl).await }).await;
        recoveries.push((name, [by_operator, by_ddl].concat()));
    }
    heading(
        "After a flush",
        &[
            "Feed",
            "Dropped: 95% of hits, ms",
            "All rows, ms",
            "DDL: 95% of hits, ms",
            "All rows, ms",
        ],
    );
    recoveries.iter().for_each(|(name, figures)| row(name, figures));
}

/// Case-blind keys, with a hundred inserts and updates a second.
pub async fn text_keys() {
    let ids: Arc<[Value]> = zipf_ids(500_000).iter().map(|id| format!("clé-{id}").into()).collect();
    heading(
        "Text keys under 100 writes a second",
        &[
            "Key",
            "Hits, %",
            "Queries a second",
            "Flushes",
            "Absent keys that reach the table, %",
            "Repeated, %",
        ],
    );
    for (name, engine, key) in [
        ("citext", Engine::Postgres, "citext"),
        ("The default collation", Engine::Mysql, "varchar(40)"),
        ("latin1", Engine::Mysql, "varchar(40) character set latin1"),
    ] {
        let database = start(engine, true).await;
        if engine == Engine::Postgres {
            database.run("create extension citext").await;
        }
        let values = format!("concat('Clé-', n), {}", data::text(&database, 20, 60));
        data::create(
            &database,
            "words",
            &format!("word {key} primary key, name text"),
            &values,
            MILLION,
        )
        .await;
        let seawall = Seawall::unpinned(&database, "[tables.words]").await;
        let watch = Watch { client: &seawall.client, table: "words" };
        let mut writer = database.connect().await;
        let mut writing = JoinSet::new();
        writing.spawn(async move {
            let mut tick = tokio::time::interval(millis(20));
            for n in 1..MILLION {
                tick.tick().await;
                writer.run(&format!("insert into words values ('Née-{n}', 'new')")).await;
                writer
                    .run(&format!("update words set name = 'changed' where word = 'clé-{n}'"))
                    .await;
            }
        });

        let readers = read(&seawall.client, "words", ids.clone());
        let warm = watch.during(async {}).await;
        drop(readers);
        let mut random = fastrand::Rng::with_seed(5);
        let absent: Vec<_> =
            (0..200_000).map(|_| format!("Clé-{}", random.u64(2 * MILLION..))).collect();
        let mut floods = Vec::new();
        for _ in 0..2 {
            let before = watch.counts().await;
            for keys in absent.chunks(100) {
                seawall.client.batch("words", keys.iter().cloned()).await.ok();
            }
            floods.push(100.0 * (watch.counts().await.loads - before.loads) / absent.len() as f64);
        }
        row(name, &[&warm[..], &floods].concat());
    }
}

/// Reads until it is dropped.
fn read(client: &Client, table: &'static str, ids: Arc<[Value]>) -> JoinSet<()> {
    let mut readers = JoinSet::new();
    for reader in 0..READERS {
        let (client, ids) = (client.clone(), ids.clone());
        readers.spawn(async move {
            let mut tick = tokio::time::interval(millis(4));
            tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            for batch in ids.chunks(BATCH).skip(reader).step_by(READERS).cycle() {
                tick.tick().await;
                client.batch(table, batch.iter().cloned()).await;
            }
        });
    }
    readers
}

struct Watch<'a> {
    client: &'a Client,
    table: &'a str,
}

struct Counts {
    reads: f64,
    hits: f64,
    /// Keys that were looked up in the database.
    loads: f64,
    queries: f64,
    flushes: f64,
    entries: f64,
}

impl Counts {
    fn hits_since(&self, before: &Counts) -> f64 {
        100.0 * (self.hits - before.hits) / (self.reads - before.reads)
    }
}

impl Watch<'_> {
    async fn counts(&self) -> Counts {
        let status = self.client.admin.get("/admin/status").await.ok();
        let table = &status["tables"][self.table];
        let number = |value: &Value| value.as_f64().unwrap();
        Counts {
            reads: table["reads"].as_object().unwrap().values().map(number).sum(),
            hits: number(&table["reads"]["hit"]),
            loads: number(&table["reads"]["miss"]) + number(&table["reads"]["collapsed"]),
            queries: number(&status["database"]["queries"]),
            flushes: number(&table["feed"]["flushes"]),
            entries: number(&table["entries"]),
        }
    }

    /// Over the work and a second more, and [`WINDOW`] at least.
    async fn during(&self, work: impl Future<Output = ()>) -> [f64; 3] {
        let (before, began) = (self.counts().await, Instant::now());
        work.await;
        tokio::time::sleep(WINDOW.saturating_sub(began.elapsed()).max(seconds(1))).await;
        let after = self.counts().await;
        let queries = (after.queries - before.queries) / began.elapsed().as_secs_f64();
        [after.hits_since(&before), queries.round(), after.flushes - before.flushes]
    }

    async fn report(&self, input: &str, work: impl Future<Output = ()>) {
        row(input, &self.during(work).await);
    }

    /// The milliseconds until hits stay at 95% of their level, and until nearly all the rows are back.
    async fn recovery(&self, flush: impl Future<Output = ()>) -> [f64; 2] {
        let level = self.during(async {}).await[0];
        let before = self.counts().await;
        flush.await;
        let began = Instant::now();
        let mut last = self.counts().await;
        let mut low_until = Duration::ZERO;
        loop {
            tokio::time::sleep(millis(100)).await;
            let now = self.counts().await;
            let is_back = now.hits_since(&last) >= 0.95 * level;
            if !is_back {
                low_until = began.elapsed();
            }
            if now.flushes > before.flushes && now.entries >= 0.99 * before.entries {
                return [ms(low_until), ms(began.elapsed())];
            }
            assert!(began.elapsed() < seconds(60), "the rows never came back");
            last = now;
        }
    }
}
