//! A private PostgreSQL, MariaDB, MySQL or SQLite database called `shop`.

use std::cell::Cell;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use rustix::process::Signal;
use tempfile::TempDir;

use super::process::{Port, Process, as_server, copy_folder, program, run};
use super::sql::{Connection, series};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    /// MariaDB, or the server that `SEAWALL_TEST_MYSQLD` names.
    Mysql,
    Sqlite,
}

/// The account that may do anything.
pub const ADMIN: &str = "root";
/// The account that sidecars serve with: read rights, and the replication rights on MySQL.
pub const READER: &str = "reader";
/// An account with read rights alone, and so with no feed on MySQL.
pub const PLAIN_READER: &str = "plain";
/// The password of every account but [`ADMIN`], which has none.
pub const PASSWORD: &str = "correct-horse";

const POSTGRES_OPTIONS: &str = "--listen_addresses=127.0.0.1 --unix_socket_directories= \
    --fsync=off --full_page_writes=off --shared_buffers=32MB --max_connections=60 --jit=off \
    --dynamic_shared_memory_type=mmap --timezone=Asia/Kathmandu --datestyle=German";

const MYSQL_OPTIONS: &str = "--bind-address=127.0.0.1 --socket=socket --skip-name-resolve \
    --log-bin=binlog --relay-log=relay --binlog-format=ROW --sync-binlog=0 --server-id=1 \
    --default-time-zone=+05:45 --character-set-server=utf8mb4 --max-connections=60 \
    --max-allowed-packet=64M --performance-schema=OFF --innodb-flush-log-at-trx-commit=0 \
    --loose-mysqlx=OFF --secure-file-priv=";

/// Small files, so that a template is quick to copy.
const INNODB_OPTIONS: &str = "--innodb-buffer-pool-size=64M --innodb-log-file-size=8M \
    --innodb-doublewrite=0 --innodb-use-native-aio=0 --innodb-flush-method=nosync";

/// What a PostgreSQL server needs for logical decoding, with slots that outlive a sidecar.
pub const LOGICAL_OPTIONS: [&str; 2] = ["--wal_level=logical", "--max_slot_wal_keep_size=1GB"];

thread_local! {
    /// Whether this thread's PostgreSQL databases are followed by logical decoding, and not by triggers.
    pub static IS_LOGICAL: Cell<bool> =
        Cell::new(std::env::var("SEAWALL_TEST_FEED").is_ok_and(|feed| feed == "logical"));
}

pub struct Database {
    pub engine: Engine,
    pub is_logical: bool,
    /// More command-line options for the server's next start.
    pub options: Vec<String>,
    server: Option<Process>,
    port: Port,
    folder: TempDir,
}

impl Database {
    /// Starts an empty database. Servers are not in UTC, and trade durability for speed.
    pub async fn start(engine: Engine) -> Database {
        let mut database = Database::stopped(engine);
        match engine {
            Engine::Sqlite => fs::create_dir(database.data()).unwrap(),
            _ => copy_folder(&template(engine), &database.data()),
        }
        database.forget_identity();
        database.resume().await;
        database.create_shop().await;
        database
    }

    /// Starts a database whose table `goods` has ids 1 to `rows`.
    pub async fn with_goods(engine: Engine, rows: u64) -> Database {
        let database = Database::start(engine).await;
        database.create_goods("goods", rows).await;
        database
    }

    fn stopped(engine: Engine) -> Database {
        let folder = TempDir::with_prefix("seawall-db-").unwrap();
        let is_logical = engine == Engine::Postgres && IS_LOGICAL.get();
        Database {
            engine,
            is_logical,
            options: Vec::new(),
            server: None,
            port: Port::reserve(),
            folder,
        }
    }

    /// Has a copy of MySQL's files take a `server_uuid` of its own.
    pub fn forget_identity(&self) {
        let _ = fs::remove_file(self.data().join("auto.cnf"));
    }

    async fn create_shop(&self) {
        let replication = if self.is_logical { "replication" } else { "" };
        let accounts = match self.engine {
            Engine::Postgres => format!(
                "create role {READER} login {replication} password '{PASSWORD}';
                 create role {PLAIN_READER} login password '{PASSWORD}';
                 alter default privileges in schema public
                     grant select on tables to {READER}, {PLAIN_READER}"
            ),
            Engine::Mysql => format!(
                "create database shop;
                 create user {READER} identified by '{PASSWORD}';
                 create user {PLAIN_READER} identified by '{PASSWORD}';
                 grant select on shop.* to {READER}, {PLAIN_READER};
                 grant replication slave, replication client on *.* to {READER}"
            ),
            Engine::Sqlite => "pragma user_version = 1".into(),
        };
        let mut connection = Connection::open(&self.bootstrap_url()).await.unwrap();
        connection.run(&accounts).await;
        connection.close().await;
    }

    /// Creates a table whose row `n` is named `item n`, and is `hot` if `n` is even, else `cold`.
    pub async fn create_goods(&self, table: &str, rows: u64) {
        let columns = "id integer primary key, name varchar(200), category varchar(20)";
        self.run(&format!("create table {table} ({columns})")).await;
        if rows > 0 {
            self.insert_goods(table, 1..=rows).await;
        }
    }

    pub async fn insert_goods(&self, table: &str, ids: RangeInclusive<u64>) {
        let name = self.pick("'item ' || n", "concat('item ', n)", "'item ' || n");
        self.run(&format!(
            "insert into {table} (id, name, category)
             select n, {name}, case when n % 2 = 0 then 'hot' else 'cold' end from {} order by n",
            series(*ids.start(), *ids.end())
        ))
        .await;
    }

    /// Changes the name of one of `goods`.
    pub async fn rename(&self, id: u64, name: &str) {
        self.run(&format!("update goods set name = '{name}' where id = {id}")).await;
    }

    /// Chooses by engine.
    pub fn pick<T>(&self, postgres: T, mysql: T, sqlite: T) -> T {
        match self.engine {
            Engine::Postgres => postgres,
            Engine::Mysql => mysql,
            Engine::Sqlite => sqlite,
        }
    }

    pub fn is_mariadb(&self) -> bool {
        self.engine == Engine::Mysql && is_mariadb()
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// A folder that the server can read.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data(&self) -> PathBuf {
        self.folder().join("data")
    }

    pub fn url(&self, account: &str) -> String {
        self.url_through(self.port(), account)
    }

    /// The URL, without TLS, by way of a proxy or a pooler on `port`.
    pub fn url_through(&self, port: u16, account: &str) -> String {
        let password = if account == ADMIN { String::new() } else { format!(":{PASSWORD}") };
        let place = format!("{account}{password}@127.0.0.1:{port}");
        match self.engine {
            // PostgreSQL's own first database saves copying one for each test.
            Engine::Postgres => format!("postgres://{place}/postgres?sslmode=disable"),
            Engine::Mysql => format!("mysql://{place}/shop?ssl-mode=disabled"),
            Engine::Sqlite => format!("sqlite://{}", self.data().join("shop.db").display()),
        }
    }

    /// A URL that works before `shop` exists.
    fn bootstrap_url(&self) -> String {
        match self.engine {
            Engine::Sqlite => format!("{}?mode=rwc", self.url(ADMIN)),
            _ => self.url(ADMIN).replace("/shop?", "?"),
        }
    }

    pub async fn connect(&self) -> Connection {
        self.connect_as(ADMIN).await
    }

    pub async fn connect_as(&self, account: &str) -> Connection {
        Connection::open(&self.url(account)).await.expect("a connection to the database")
    }

    /// Runs statements on a connection of their own, and gives their rows.
    pub async fn run(&self, sql: &str) -> Vec<Vec<String>> {
        let mut connection = self.connect().await;
        let rows = connection.run(sql).await;
        connection.close().await;
        rows
    }

    pub async fn value(&self, sql: &str) -> String {
        self.run(sql).await.remove(0).remove(0)
    }

    pub async fn number(&self, sql: &str) -> u64 {
        self.value(sql).await.parse().unwrap()
    }

    /// Starts the server on its folder and port, and waits until it answers.
    pub async fn resume(&mut self) {
        let (mut command, abort) = match self.engine {
            Engine::Sqlite => return,
            Engine::Postgres => {
                let mut command = as_server(postgres_program("postgres"), self.folder());
                command.arg("-D").arg(self.data()).args(POSTGRES_OPTIONS.split_whitespace());
                command.args(LOGICAL_OPTIONS.iter().filter(|_| self.is_logical));
                (command, Signal::QUIT)
            }
            Engine::Mysql => {
                let mut command = mysql_command(mysqld(), self.folder());
                command.args(MYSQL_OPTIONS.split_whitespace());
                (command, Signal::KILL)
            }
        };
        command.arg(format!("--port={}", self.port())).args(&self.options);
        let mut server = Process::spawn(&mut command, &self.folder().join("server.log"), abort);
        let url = self.bootstrap_url();
        server
            .wait_until(async || {
                Connection::open(&url).await.map_err(|error| error.to_string())?.close().await;
                Ok(())
            })
            .await;
        self.server = Some(server);
    }

    /// Shuts the server down cleanly, without waiting for its clients.
    pub async fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.signal(self.pick(Signal::INT, Signal::TERM, Signal::TERM));
            server.exit().await;
        }
    }

    /// Ends the server at once, so that it loses what it has not written.
    pub fn crash(&mut self) {
        self.server = None;
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.resume().await;
    }

    pub fn server(&self) -> &Process {
        self.server.as_ref().expect("a running server")
    }

    /// Has the server end every session of [`READER`].
    pub async fn kill_sessions(&self) {
        let statements = match self.engine {
            Engine::Postgres => format!(
                "select concat('select pg_terminate_backend(', pid, ')')
                 from pg_stat_activity where usename = '{READER}'"
            ),
            Engine::Mysql => format!(
                "select concat('kill ', id)
                 from information_schema.processlist where user = '{READER}'"
            ),
            Engine::Sqlite => return,
        };
        let mut connection = self.connect().await;
        for kill in connection.run(&statements).await {
            // The session may have ended since it was listed.
            let _ = connection.try_run(&kill[0]).await;
        }
    }

    /// A stopped copy of the database's files, taken with the server down.
    pub async fn backup(&mut self) -> Database {
        if self.engine == Engine::Sqlite {
            self.run("pragma wal_checkpoint(truncate)").await;
        }
        self.stop().await;
        let copy = Database::stopped(self.engine);
        copy_folder(&self.data(), &copy.data());
        self.resume().await;
        copy
    }

    /// Puts a backup's files in place of the database's own.
    pub async fn restore(&mut self, backup: Database) {
        self.stop().await;
        fs::rename(self.data(), backup.folder().join("replaced")).unwrap();
        fs::rename(backup.data(), self.data()).unwrap();
        self.resume().await;
    }

    /// Starts a read-only server that replicates this one.
    pub async fn replica(&mut self) -> Database {
        let mut replica = self.backup().await;
        let port = self.port();
        if self.engine == Engine::Postgres {
            fs::write(replica.data().join("standby.signal"), "").unwrap();
            let primary = format!("--primary_conninfo=host=127.0.0.1 port={port} user={ADMIN}");
            replica.options.push(primary);
            replica.resume().await;
            return replica;
        }
        replica.forget_identity();
        replica.options =
            ["--server-id=2", "--log-slave-updates", "--read-only"].map(String::from).into();
        replica.resume().await;
        let (file, position) = self.binlog_end().await;
        let (change, source) =
            if is_mariadb() { ("master", "master") } else { ("replication source", "source") };
        replica
            .run(&format!(
                "change {change} to {source}_host = '127.0.0.1', {source}_port = {port},
                     {source}_user = '{ADMIN}', {source}_log_file = '{file}',
                     {source}_log_pos = {position};
                 start replica"
            ))
            .await;
        replica
    }

    /// The binlog's current file and position.
    pub async fn binlog_end(&self) -> (String, String) {
        let show = if is_mariadb() { "show master status" } else { "show binary log status" };
        let row = self.run(show).await.remove(0);
        (row[0].clone(), row[1].clone())
    }
}

pub fn postgres_program(name: &str) -> PathBuf {
    match std::env::var_os("SEAWALL_TEST_POSTGRES_BIN") {
        Some(folder) => Path::new(&folder).join(name),
        None => program("initdb").canonicalize().unwrap().with_file_name(name),
    }
}

fn mysqld() -> PathBuf {
    std::env::var_os("SEAWALL_TEST_MYSQLD").map_or_else(|| program("mariadbd"), PathBuf::from)
}

fn is_mariadb() -> bool {
    mysqld().canonicalize().expect("the path of mysqld").ends_with("mariadbd")
}

fn mysql_command(program: PathBuf, folder: &Path) -> Command {
    let mut command = as_server(program, folder);
    command.arg("--no-defaults").arg(format!("--datadir={}", folder.join("data").display()));
    // Servers that share a temporary folder delete each other's files as they start.
    command.env("TMPDIR", folder).args(INNODB_OPTIONS.split_whitespace());
    command
}

/// An initialised data folder, made once for each build of a server and kept under `target/`.
fn template(engine: Engine) -> PathBuf {
    static MAKING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = MAKING.lock();

    let server = if engine == Engine::Postgres { postgres_program("initdb") } else { mysqld() };
    let mut build = DefaultHasher::new();
    (&server, server.metadata().and_then(|file| file.modified()).ok()).hash(&mut build);
    let shelf = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let template = shelf.join(format!("{engine:?}-{:x}", build.finish()));
    if template.exists() {
        return template;
    }

    let folder = TempDir::with_prefix("seawall-db-").unwrap();
    if engine == Engine::Postgres {
        let options = "-D data --auth=trust --encoding=UTF8 --locale=C --no-sync --wal-segsize=1";
        run(as_server(server, folder.path()).args(options.split(' ')).args(["-U", ADMIN]));
    } else if is_mariadb() {
        let options = ["--auth-root-authentication-method=normal", "--skip-test-db"];
        run(mysql_command(program("mariadb-install-db"), folder.path()).args(options));
    } else {
        // MySQL's own root account can't connect by address.
        let script = folder.path().join("root.sql");
        let account = "root@'127.0.0.1'";
        let sql =
            format!("create user {account};\ngrant all on *.* to {account} with grant option;");
        fs::write(&script, sql).unwrap();
        let options = ["--initialize-insecure".into(), format!("--init-file={}", script.display())];
        run(mysql_command(server, folder.path()).args(options));
    }
    fs::create_dir_all(shelf).unwrap();
    let staging = TempDir::new_in(shelf).unwrap();
    copy_folder(&folder.path().join("data"), &staging.path().join("data"));
    // This fails only if another process has finished first.
    let _ = fs::rename(staging.path().join("data"), &template);
    template
}
