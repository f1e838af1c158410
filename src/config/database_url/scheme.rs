//! The schemes that name each engine.

use crate::config::values::Engine;

/// SQLAlchemy's drivers. Other suffixes, such as `+srv` or `+pysqlcipher`, change what a URL means.
const POSTGRES_DRIVERS: &[&str] =
    &["psycopg", "psycopg2", "psycopg2cffi", "psycopg_async", "asyncpg", "pg8000"];
const MYSQL_DRIVERS: &[&str] =
    &["pymysql", "mysqldb", "mysqlconnector", "mariadbconnector", "aiomysql", "asyncmy", "cymysql"];
const SQLITE_DRIVERS: &[&str] = &["pysqlite", "aiosqlite"];

pub struct Scheme {
    pub engine: Engine,
    /// In lower case, with any `jdbc:` and driver.
    pub text: String,
    pub names_driver: bool,
}

/// Gives the scheme, and what follows its colon.
pub fn split(url: &str) -> Result<(Scheme, &str), String> {
    let is_jdbc = url.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("jdbc:"));
    let prefix = if is_jdbc { "jdbc:" } else { "" };
    let (scheme, rest) = url[prefix.len()..].split_once(':').unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    let base = scheme.split('+').next().unwrap_or_default();
    let engine = match base {
        "postgres" | "postgresql" | "postgis" => Engine::Postgres,
        "mysql" | "mariadb" | "mysql2" | "trilogy" => Engine::MySql,
        "sqlite" | "sqlite3" | "file" => Engine::Sqlite,
        _ => return Err("must begin with postgres://, mysql:// or sqlite://".into()),
    };
    let known_drivers = match engine {
        Engine::Postgres => POSTGRES_DRIVERS,
        Engine::MySql => MYSQL_DRIVERS,
        Engine::Sqlite => SQLITE_DRIVERS,
    };
    let driver = scheme.split_once('+').map(|(_, driver)| driver);
    if driver.is_some_and(|driver| !known_drivers.contains(&driver)) {
        return Err(format!("the driver after \"{base}+\" is not known; begin with {base}://"));
    }
    let text = format!("{prefix}{scheme}");
    Ok((Scheme { engine, text, names_driver: driver.is_some() }, rest))
}
