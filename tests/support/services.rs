//! Private PgBouncer and Redis servers.

use std::fs;

use rustix::process::Signal;
use tempfile::TempDir;

use super::database::{ADMIN, Database, PASSWORD, READER};
use super::process::{Port, Process, as_server, program};

/// A server that runs from one settings file.
pub struct Service {
    program: &'static str,
    server: Option<Process>,
    port: Port,
    folder: TempDir,
}

impl Service {
    /// A pooler in transaction mode, with `pool_size` server connections for each account.
    pub async fn pgbouncer(database: &Database, pool_size: usize) -> Service {
        let service = Service::stopped("pgbouncer");
        let users = format!("\"{ADMIN}\" \"\"\n\"{READER}\" \"{PASSWORD}\"\n");
        fs::write(service.folder.path().join("users"), users).unwrap();
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = trust\nauth_file = users\n\
             pool_mode = transaction\ndefault_pool_size = {pool_size}\n",
            database.port(),
            service.port()
        );
        service.start(&settings).await
    }

    /// A Redis that saves only when told to. `settings` are more lines of `redis.conf`.
    pub async fn redis(settings: &str) -> Service {
        Service::redis_family("redis-server", &format!("save \"\"\n{settings}")).await
    }

    pub async fn valkey() -> Service {
        Service::redis_family("valkey-server", "save \"\"").await
    }

    /// A Sentinel. `settings` are more lines of `sentinel.conf`.
    pub async fn sentinel(settings: &str) -> Service {
        Service::redis_family("redis-sentinel", settings).await
    }

    async fn redis_family(program: &'static str, settings: &str) -> Service {
        let service = Service::stopped(program);
        let settings = format!("bind 127.0.0.1\nport {}\n{settings}\n", service.port());
        service.start(&settings).await
    }

    fn stopped(program: &'static str) -> Service {
        let folder = TempDir::with_prefix("seawall-service-").unwrap();
        Service { program, server: None, port: Port::reserve(), folder }
    }

    async fn start(mut self, settings: &str) -> Service {
        fs::write(self.folder.path().join("settings"), settings).unwrap();
        self.resume().await;
        self
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn server(&self) -> &Process {
        self.server.as_ref().expect("a running server")
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Starts the server again, on the same port and files.
    pub async fn resume(&mut self) {
        let folder = self.folder.path();
        let mut command = as_server(program(self.program), folder);
        command.arg(folder.join("settings"));
        let mut server = Process::spawn(&mut command, &folder.join("server.log"), Signal::KILL);
        server.wait_for_port(self.port()).await;
        self.server = Some(server);
    }
}
