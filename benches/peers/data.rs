//! Generated tables whose rows are shaped like the Chinook sample database's.

use crate::support::database::{Database, Engine};
use crate::support::process::{as_server, program, run};
use crate::support::sql::series;

pub const MILLION: u64 = 1_000_000;
/// The size of the table in the scenarios that don't need a large one.
pub const ROWS: u64 = 10_000;
pub const ENGINES: [(Engine, &str); 3] =
    [(Engine::Postgres, "PostgreSQL"), (Engine::Mysql, "MariaDB"), (Engine::Sqlite, "SQLite")];

/// A server with room to keep its tables in memory.
pub async fn database(engine: Engine) -> Database {
    let mut database = Database::start(engine).await;
    let options = database.pick(
        &["--shared_buffers=2GB", "--min_wal_size=80MB", "--max_wal_size=8GB", "--autovacuum=off"]
            [..],
        &["--innodb-buffer-pool-size=2G", "--innodb-log-file-size=512M"],
        &[],
    );
    database.options.extend(options.iter().map(ToString::to_string));
    database.stop().await;
    if engine == Engine::Postgres {
        // The tests' segments are small, so as to be quick to copy, and each new one stalls writers.
        let reset = program("initdb").canonicalize().unwrap().with_file_name("pg_resetwal");
        run(as_server(reset, database.folder()).args(["--wal-segsize=16", "data"]));
    }
    database.resume().await;
    database
}

/// Text that differs from row to row, `shortest` to `longest` bytes long.
pub fn text(database: &Database, shortest: u32, longest: u32) -> String {
    let digits = database.pick(
        "md5(n::text) || md5((-n)::text)",
        "concat(md5(n), md5(-n))",
        "hex(randomblob(32))",
    );
    format!("substr({digits}, 1, {shortest} + n % {})", longest - shortest + 1)
}

pub async fn create(database: &Database, table: &str, columns: &str, values: &str, rows: u64) {
    let numbers =
        database.pick(format!("generate_series(1, {rows}) n"), series(1, rows), series(1, rows));
    database.run(&format!("create table {table} ({columns}); insert into {table} select {values} from {numbers} order by n")).await;
    database
        .run(&format!("{} {table}", database.pick("vacuum analyze", "analyze table", "analyze")))
        .await;
}

/// About 177 bytes a row as JSON, like the original.
pub async fn with_tracks(engine: Engine, rows: u64) -> Database {
    let database = database(engine).await;
    let columns = "track_id integer primary key, name varchar(200), album_id integer, media_type_id integer, genre_id integer,
                   composer varchar(220), milliseconds integer, bytes integer, unit_price decimal(10, 2)";
    let name = text(&database, 5, 27);
    let composer = text(&database, 8, 42);
    let values = format!(
        "n, {name}, 1 + n % 347, 1 + n % 5, 1 + n % 13, case when n % 18 >= 5 then {composer} end,
         150000 + n % 9973 * 31, 4000000 + n % 7919 * 1013, 0.99"
    );
    create(&database, "track", columns, &values, rows).await;
    database
}

pub async fn add_invoices(database: &Database, rows: u64) {
    let columns = "invoice_id integer primary key, customer_id integer, invoice_date timestamp, billing_address varchar(70),
                   billing_city varchar(40), billing_state varchar(40), billing_country varchar(40),
                   billing_postal_code varchar(10), total decimal(10, 2)";
    let [address, city, state, country, code] = [(10, 26), (4, 12), (2, 3), (3, 10), (4, 8)]
        .map(|(least, most)| text(database, least, most));
    let values = format!(
        "n, 1 + n % 59, timestamp '2021-01-01' + n % 1800 * interval '1 day', {address}, {city},
         case when n % 2 = 0 then {state} end, {country}, {code}, 0.99 * (1 + n % 11)"
    );
    create(database, "invoice", columns, &values, rows).await;
}

/// The ids from 1 to `rows`, in an order that is the same on every run.
pub fn shuffled(rows: u64) -> Vec<u64> {
    let mut ids: Vec<_> = (1..=rows).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    ids
}

pub fn track_path(id: &u64) -> String {
    format!("/v1/track/{id}")
}

/// Each row of a PostgreSQL table as the database itself writes it in JSON, in key order.
pub async fn json_rows(database: &Database, table: &str, limit: u64) -> Vec<String> {
    let rows = database
        .run(&format!("select to_json(t) from {table} t order by {table}_id limit {limit}"))
        .await;
    rows.into_iter().flatten().collect()
}
