//! A sidecar with its settings, data folder, clock, proxy and client.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use seawall::Sidecar;
use seawall::clock::Clock;
use seawall::config::Settings;
use tempfile::TempDir;
use toml::{Table, Value};

use super::client::Client;
use super::database::{ADMIN, Database, Engine, PLAIN_READER, READER};
use super::process::{Port, Process};
use super::proxy::{Gate, Protocol, Proxy, Traffic};
use super::resp::Resp;
use super::retry;
use super::sql::Connection;

/// Audits, and loading again after a flush, would blur query counts. A gate or a busy machine must
/// not pass for a sick database.
const BASE_SETTINGS: &str = r#"
    listen = "127.0.0.1:0"
    resp.listen = "127.0.0.1:0"
    admin.listen = "127.0.0.1:0"
    database.timeout = "30s"
    degrade.slow_query = "1h"
    feed.audit_one_in = 0
    warm.after_flush = false
"#;

/// Dereferences to the [`Client`] of its running sidecar.
pub struct Rig {
    pub clock: Clock,
    client: Option<Client>,
    sidecar: Option<Sidecar>,
    binary: Option<(Process, [Port; 3])>,
    proxy: Option<Proxy>,
    settings: Table,
    admin_url: String,
    queries_at_start: u64,
    folder: TempDir,
}

impl Rig {
    /// Installs the feed, starts a sidecar and waits until it has settled.
    pub async fn start(database: &Database, settings: &str) -> Rig {
        let mut rig = Rig::with_feed(database, settings).await;
        rig.serve().await;
        rig
    }

    /// As [`Rig::start`], but with no triggers, or on MySQL with no right to the binlog.
    pub async fn start_without_feed(database: &Database, settings: &str) -> Rig {
        let mut rig = Rig::without_feed(database, settings).await;
        rig.serve().await;
        rig
    }

    /// Installs the feed if it needs that, and starts no sidecar yet.
    pub async fn with_feed(database: &Database, settings: &str) -> Rig {
        let rig = Rig::new(database, READER, settings).await;
        if !database.is_logical {
            rig.install_feed().await.expect("the feed to install");
        }
        rig
    }

    pub async fn without_feed(database: &Database, settings: &str) -> Rig {
        Rig::new(database, PLAIN_READER, settings).await
    }

    /// `settings` is TOML laid over the base. With no table in it, `goods` is served. A table is
    /// not warmed unless it says so.
    pub async fn new(database: &Database, account: &str, settings: &str) -> Rig {
        let proxy = match database.pick(Some(Protocol::Postgres), Some(Protocol::Mysql), None) {
            Some(protocol) => Some(Proxy::start(protocol, database.port()).await),
            None => None,
        };
        let url = database.url_through(proxy.as_ref().map_or(0, Proxy::port), account);
        let mut rig = Rig {
            clock: Clock::new(),
            client: None,
            sidecar: None,
            binary: None,
            proxy,
            settings: BASE_SETTINGS.parse().unwrap(),
            admin_url: database.url(ADMIN),
            queries_at_start: 0,
            folder: TempDir::with_prefix("seawall-rig-").unwrap(),
        };
        rig.configure(&format!("data_dir = {:?}\ndatabase.url = {url:?}", rig.data_dir()));
        rig.configure(settings);
        if !rig.settings.contains_key("tables") && !rig.settings.contains_key("lists") {
            rig.configure("[tables.goods]");
        }
        rig
    }

    /// Lays more TOML over the settings, for the next start.
    pub fn configure(&mut self, settings: &str) {
        merge(&mut self.settings, settings.parse().expect("valid TOML"));
        for group in ["tables", "lists"] {
            let Some(Value::Table(tables)) = self.settings.get_mut(group) else { continue };
            for table in tables.iter_mut().filter_map(|(_, table)| table.as_table_mut()) {
                table.entry("warm").or_insert("none".into());
            }
        }
    }

    pub fn use_url(&mut self, url: &str) {
        self.configure(&format!("database.url = {url:?}"));
    }

    pub fn use_url_file(&mut self, file: &Path) {
        self.settings["database"].as_table_mut().unwrap().remove("url");
        self.configure(&format!("database.url_file = {file:?}"));
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder().join("data")
    }

    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("SQLite has no wire to put a proxy on")
    }

    /// The settings, with `url` as the database's.
    pub fn settings_for(&self, url: &str) -> Settings {
        let mut settings = self.settings.clone();
        settings["database"]["url"] = url.into();
        parse(&settings).unwrap()
    }

    pub async fn install_feed(&self) -> anyhow::Result<()> {
        seawall::feed::install(&self.settings_for(&self.admin_url)).await
    }

    pub async fn uninstall_feed(&self) -> anyhow::Result<()> {
        seawall::feed::uninstall(&self.settings_for(&self.admin_url)).await
    }

    /// Starts the sidecar in this process, and returns as soon as it listens.
    pub async fn try_launch(&mut self) -> anyhow::Result<()> {
        let sidecar = Sidecar::start(parse(&self.settings)?, self.clock.clone()).await?;
        let (address, admin) = (sidecar.address().to_string(), sidecar.admin_address().to_string());
        self.client = Some(Client::new(address, admin));
        self.sidecar = Some(sidecar);
        Ok(())
    }

    pub async fn launch(&mut self) {
        self.try_launch().await.expect("the sidecar to start");
    }

    /// Why the sidecar refuses to start.
    pub async fn refusal(&mut self) -> String {
        format!("{:#}", self.try_launch().await.expect_err("the sidecar should refuse to start"))
    }

    /// Starts the sidecar in this process, and waits until it has settled.
    pub async fn serve(&mut self) {
        self.launch().await;
        self.settle().await;
        self.reset_queries().await;
    }

    /// Starts the real binary, which [`Rig::clock`] doesn't reach, and waits until it has settled.
    pub async fn serve_binary(&mut self) {
        self.serve_binary_under("").await;
    }

    /// As [`Rig::serve_binary`], under the limits that these arguments of `ulimit` set.
    pub async fn serve_binary_under(&mut self, limits: &str) {
        let ports = [(); 3].map(|()| Port::reserve());
        let [address, admin, resp] =
            ports.each_ref().map(|port| format!("127.0.0.1:{}", port.number));
        self.configure(&format!("listen = {address:?}\nadmin.listen = {admin:?}"));
        self.configure(&format!("resp.listen = {resp:?}"));
        let log = self.folder().join("sidecar.log");
        let mut command = self.command(&["serve"]);
        if !limits.is_empty() {
            let mut shell = Command::new("/bin/sh");
            shell.current_dir(self.folder()).env_clear();
            shell.args(["-c", &format!("ulimit {limits} && exec \"$@\""), "sh"]);
            shell.arg(command.get_program()).args(command.get_args());
            command = shell;
        }
        let mut process = Process::spawn(&mut command, &log, Signal::KILL);
        for port in &ports {
            process.wait_for_port(port.number).await;
        }
        self.client = Some(Client::new(address, admin));
        self.binary = Some((process, ports));
        self.settle().await;
        self.reset_queries().await;
    }

    pub fn sidecar(&self) -> &Sidecar {
        self.sidecar.as_ref().expect("a sidecar in this process")
    }

    pub fn resp_address(&self) -> String {
        match &self.sidecar {
            Some(sidecar) => sidecar.resp_address().unwrap().to_string(),
            None => self.settings["resp"]["listen"].as_str().unwrap().into(),
        }
    }

    /// A new connection, which speaks RESP2.
    pub async fn resp(&self) -> Resp {
        Resp::connect(&self.resp_address()).await
    }

    /// A new connection, with `CLIENT TRACKING ON` and these options.
    pub async fn tracking(&self, options: &str) -> Resp {
        let mut resp = self.resp().await;
        resp.call("HELLO 3").await;
        resp.ok(&format!("CLIENT TRACKING ON {options}")).await;
        resp
    }

    pub fn binary(&mut self) -> &mut Process {
        &mut self.binary.as_mut().expect("a running binary").0
    }

    /// `seawall ARGUMENTS… --config FILE`, on these settings.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let file = self.folder().join("seawall.toml");
        std::fs::write(&file, self.settings.to_string()).unwrap();
        let mut command = seawall(self.folder());
        command.args(arguments).arg("--config").arg(file);
        command
    }

    /// Has the sidecar in this process take on the settings as they are now.
    pub async fn reload(&self) {
        let sidecar = self.sidecar.as_ref().expect("a running sidecar");
        sidecar.reload(parse(&self.settings).unwrap()).await.expect("the reload to work");
    }

    /// Stops the sidecar in this process as SIGTERM would.
    pub async fn stop(&mut self) {
        self.client = None;
        self.sidecar.take().expect("a running sidecar").stop().await;
    }

    /// Ends the sidecar with no chance to save anything. The binary gets SIGKILL.
    pub fn kill(&mut self) {
        (self.client, self.sidecar, self.binary) = (None, None, None);
    }

    /// Waits until the sidecar is ready, with no feed silent and no filter being built.
    pub async fn settle(&self) {
        retry("the sidecar to settle", async || {
            let status = self.admin.get("/admin/status").await.ok();
            let settled = status["tables"].as_object().unwrap().values().all(|table| {
                table["feed"]["state"] != "silent" && table["filter"]["state"] != "building"
            });
            if settled && status["ready"] == true { Ok(()) } else { Err(status.to_string()) }
        })
        .await;
    }

    /// Ages every entry, and waits for the feed to confirm the new time.
    pub async fn advance(&self, by: Duration) {
        self.clock.advance(by);
        self.settle().await;
    }

    /// Queries for rows since the start or the last reset: counted on the wire, or for SQLite by
    /// the sidecar itself.
    pub async fn queries(&self) -> u64 {
        let total = match &self.proxy {
            Some(proxy) => proxy.count(Traffic::Rows) as u64,
            None => {
                let tables = self.status("tables").await;
                tables.as_object().unwrap().values().map(|t| t["queries"].as_u64().unwrap()).sum()
            }
        };
        total - self.queries_at_start
    }

    pub async fn reset_queries(&mut self) {
        self.queries_at_start = 0;
        self.queries_at_start = self.queries().await;
    }

    /// Keeps queries for rows from finishing. SQLite must be outside WAL mode, so without a feed.
    pub async fn hold_reads(&self, database: &Database) -> Hold {
        if database.engine != Engine::Sqlite {
            return Hold::Gate(self.proxy().hold_requests(Traffic::Rows));
        }
        let mut connection = database.connect().await;
        assert_eq!(connection.run("pragma journal_mode").await[0][0], "delete");
        connection.run("begin exclusive").await;
        Hold::Lock(Box::new(connection))
    }
}

impl Deref for Rig {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.client.as_ref().expect("a running sidecar")
    }
}

pub enum Hold {
    Gate(Gate),
    Lock(Box<Connection>),
}

impl Hold {
    pub async fn release(self) {
        match self {
            Hold::Gate(gate) => gate.open(),
            Hold::Lock(connection) => connection.close().await,
        }
    }
}

/// The real binary, in `folder`, with no settings from the caller's environment.
pub fn seawall(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_seawall"));
    command.current_dir(folder).env_clear();
    command
}

/// Runs a command to its end. Gives all that it printed, as an error if it failed.
pub async fn outcome(command: Command) -> Result<String, String> {
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await.unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(printed) } else { Err(printed) }
}

fn parse(settings: &Table) -> anyhow::Result<Settings> {
    Settings::from_toml(&settings.to_string()).map_err(|problems| anyhow::anyhow!("{problems}"))
}

fn merge(base: &mut Table, overlay: Table) {
    for (key, value) in overlay {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(overlay)) => merge(base, overlay),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
