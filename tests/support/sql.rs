//! One connection type over the three drivers, with every value as text.

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Connection as _, Executor, Row};

pub enum Connection {
    Postgres(sqlx::PgConnection),
    Mysql(sqlx::MySqlConnection),
    Sqlite(sqlx::SqliteConnection),
}

macro_rules! with_driver {
    ($connection:expr, $driver:ident => $body:expr) => {
        match $connection {
            Connection::Postgres($driver) => $body,
            Connection::Mysql($driver) => $body,
            Connection::Sqlite($driver) => $body,
        }
    };
}

impl Connection {
    /// Connects, and sets the session up so that standard SQL means the same everywhere.
    pub async fn open(url: &str) -> sqlx::Result<Connection> {
        let (mut connection, setup) = if url.starts_with("postgres") {
            // PgBouncer refuses the parameter.
            let options = url.parse::<PgConnectOptions>()?.extra_float_digits(None);
            (Connection::Postgres(sqlx::PgConnection::connect_with(&options).await?), "")
        } else if url.starts_with("mysql") {
            let modes = "set sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES'";
            (Connection::Mysql(sqlx::MySqlConnection::connect(url).await?), modes)
        } else {
            let pragmas = "pragma busy_timeout = 30000; pragma synchronous = off";
            (Connection::Sqlite(sqlx::SqliteConnection::connect(url).await?), pragmas)
        };
        if !setup.is_empty() {
            connection.try_run(setup).await?;
        }
        Ok(connection)
    }

    /// Runs one or more statements and gives their rows. NULL reads as `"NULL"`.
    pub async fn try_run(&mut self, sql: &str) -> sqlx::Result<Vec<Vec<String>>> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql.to_owned()));
        with_driver!(self, driver => {
            let rows = driver.fetch_all(sql).await?;
            rows.iter()
                .map(|row| {
                    (0..row.len())
                        .map(|column| row.try_get_unchecked::<Option<String>, _>(column))
                        .map(|text| Ok(text?.unwrap_or_else(|| "NULL".into())))
                        .collect()
                })
                .collect()
        })
    }

    pub async fn run(&mut self, sql: &str) -> Vec<Vec<String>> {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql:.400}: {error}"))
    }

    pub async fn close(self) {
        let _ = with_driver!(self, driver => driver.close().await);
    }
}

/// A subquery, in every dialect, whose column `n` counts from `first` to `last`.
pub fn series(first: u64, last: u64) -> String {
    let digits = (0..10).map(|digit| format!("select {digit} as d")).collect::<Vec<_>>();
    let digits = digits.join(" union all ");
    let places = 0..=(last - first).max(1).ilog10();
    let sum: String = places.clone().map(|p| format!(" + {} * p{p}.d", 10u64.pow(p))).collect();
    let sources: Vec<_> = places.map(|place| format!("({digits}) p{place}")).collect();
    let sources = sources.join(", ");
    format!("(select {first}{sum} as n from {sources} where {first}{sum} <= {last}) series")
}
