//! The contenders, each tuned as its own manual advises: no access log, keep-alive, all in memory.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::client::{Client, Endpoint};
use crate::support::database::{ADMIN, Database, READER};
use crate::support::process::{Port, Process, program, run};
use crate::support::rig::seawall;
use crate::support::seconds;
use crate::support::services::Service;

pub const THIS_BUILD: &str = env!("CARGO_BIN_EXE_seawall");

pub struct Server {
    pub name: &'static str,
    pub address: String,
    pub process: Process,
    pub redis: Option<Service>,
    _port: Port,
    _folder: TempDir,
}

/// In memory, and open to the unprivileged workers of nginx and Varnish.
fn folder() -> TempDir {
    let folder = TempDir::with_prefix_in("seawall-bench-", "/dev/shm").unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    folder
}

pub fn pinned(core: usize, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &core.to_string()]).arg(program);
    command
}

pub async fn pinned_redis(settings: &str) -> Service {
    let redis = Service::redis(settings).await;
    pin(&redis);
    redis
}

pub fn pin(service: &Service) {
    run(Command::new("taskset").args(["-apc", "0", &service.server().id().to_string()]));
}

pub fn redis_url(redis: &Service) -> String {
    format!("redis://127.0.0.1:{}", redis.port())
}

pub async fn redis_link(redis: &Service) -> MultiplexedConnection {
    let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    redis::Client::open(redis_url(redis))
        .unwrap()
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .unwrap()
}

pub async fn fill_redis(redis: &Service, rows: impl Iterator<Item = (String, &String)>) {
    let mut link = redis_link(redis).await;
    let mut rows = rows.peekable();
    while rows.peek().is_some() {
        let mut commands = redis::pipe();
        for (key, json) in rows.by_ref().take(1000) {
            commands.cmd("SET").arg(key).arg(json).arg("EX").arg(3600).ignore();
        }
        commands.exec_async(&mut link).await.unwrap();
    }
}

impl Server {
    async fn start(
        name: &'static str,
        port: Port,
        folder: TempDir,
        command: &mut Command,
    ) -> Server {
        let mut process = Process::spawn(command, &folder.path().join("log"), Signal::TERM);
        process.wait_for_port(port.number).await;
        Server {
            name,
            address: format!("127.0.0.1:{}", port.number),
            process,
            redis: None,
            _port: port,
            _folder: folder,
        }
    }

    pub fn pids(&self) -> Vec<u32> {
        [self.process.id()]
            .into_iter()
            .chain(self.redis.iter().map(|redis| redis.server().id()))
            .collect()
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint::new(&self.address)
    }

    pub async fn constant(body: &str) -> Server {
        let port = Port::reserve();
        let mut command = pinned(0, std::env::current_exe().unwrap());
        command.args(["serve-constant", &port.number.to_string(), body]);
        Server::start("hyper, constant bytes", port, folder(), &mut command).await
    }

    pub async fn constant_resp(bytes: usize) -> Server {
        let port = Port::reserve();
        let mut command = pinned(0, std::env::current_exe().unwrap());
        command.args(["serve-constant-resp", &port.number.to_string(), &bytes.to_string()]);
        Server::start("Constant bytes", port, folder(), &mut command).await
    }

    pub async fn usual(database: &Database, redis_settings: &str) -> Server {
        let port = Port::reserve();
        let redis = pinned_redis(redis_settings).await;
        let mut command = pinned(0, std::env::current_exe().unwrap());
        command.args([
            "serve-usual",
            &port.number.to_string(),
            &database.url(READER),
            &redis_url(&redis),
        ]);
        let mut server = Server::start("axum + Redis + sqlx", port, folder(), &mut command).await;
        server.redis = Some(redis);
        server
    }

    pub async fn nginx(origin: &Server) -> Server {
        let port = Port::reserve();
        let folder = folder();
        let root = folder.path().display();
        let number = port.number;
        let origin = &origin.address;
        let temporary: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {root}/{kind};"))
            .concat();
        let settings = format!(
            "daemon off; worker_processes 1; worker_rlimit_nofile 65536; pid {root}/pid; error_log stderr;
             events {{ worker_connections 8192; multi_accept on; }}
             http {{
               {temporary} access_log off; server_tokens off; tcp_nodelay on; keepalive_requests 1000000000;
               open_file_cache max=30000 inactive=1h; open_file_cache_valid 1h;
               proxy_cache_path {root}/cache keys_zone=rows:32m inactive=1h use_temp_path=off;
               upstream origin {{ server {origin}; keepalive 16; }}
               server {{
                 listen 127.0.0.1:{number};
                 location / {{
                   proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection '';
                   proxy_cache rows; proxy_cache_key $uri; proxy_cache_valid 200 1h;
                 }}
               }}
             }}"
        );
        let file = folder.path().join("nginx.conf");
        fs::write(&file, settings).unwrap();
        Server::start(
            "nginx proxy_cache",
            port,
            folder,
            pinned(0, program("nginx")).args(["-e", "stderr", "-c"]).arg(file),
        )
        .await
    }

    pub async fn varnish(origin: &Server) -> Server {
        let port = Port::reserve();
        let folder = folder();
        let mut command = pinned(0, program("varnishd"));
        command.args([
            "-F",
            "-j",
            "none",
            "-T",
            "none",
            "-t",
            "3600",
            "-s",
            "malloc,256m",
            "-p",
            "thread_pools=1",
            "-p",
            "timeout_idle=60",
        ]);
        // Its shared-memory log is its access log.
        let records = "Begin End Link Timestamp ReqStart ReqMethod ReqURL ReqProtocol ReqHeader ReqUnset ReqAcct VCL_call VCL_return VCL_use Hit RespProtocol RespStatus RespReason RespHeader RespUnset Filters";
        command.arg("-p").arg(format!("vsl_mask=-{}", records.replace(' ', ",-")));
        command
            .args(["-a", &format!("127.0.0.1:{}", port.number), "-b", &origin.address, "-n"])
            .arg(folder.path().join("work"));
        Server::start("Varnish", port, folder, &mut command).await
    }
}

/// Where a sidecar may run.
#[derive(Clone, Copy)]
pub enum Cores {
    /// It is pinned to core 0, as the other contenders are.
    First,
    Any,
}

/// A release build with the feed installed, and default settings but for those given.
pub struct Seawall {
    pub server: Server,
    pub client: Client,
    /// From its launch to its first 200 on `/readyz`.
    pub start_up: Duration,
    pub resp_address: String,
    _ports: [Port; 2],
}

impl Seawall {
    pub async fn pinned(database: &Database, settings: &str) -> Seawall {
        Seawall::start(database, &database.url(READER), settings, Cores::First).await
    }

    pub async fn unpinned(database: &Database, settings: &str) -> Seawall {
        Seawall::start(database, &database.url(READER), settings, Cores::Any).await
    }

    pub async fn start(database: &Database, url: &str, settings: &str, cores: Cores) -> Seawall {
        Seawall::of_build(THIS_BUILD, database, url, settings, cores).await
    }

    pub async fn of_build(
        binary: &str,
        database: &Database,
        url: &str,
        settings: &str,
        cores: Cores,
    ) -> Seawall {
        let port = Port::reserve();
        let (admin_port, resp_port) = (Port::reserve(), Port::reserve());
        let folder = folder();
        let file = folder.path().join("seawall.toml");
        fs::write(&file, settings).unwrap();
        if !database.is_logical {
            run(seawall(folder.path())
                .args(["feed", "install", "--database-url", &database.url(ADMIN), "--config"])
                .arg(&file));
        }

        let given = settings
            .parse::<toml::Table>()
            .unwrap()
            .get("listen")
            .and_then(|listen| listen.as_str().map(String::from));
        let address = given.unwrap_or(format!("127.0.0.1:{}", port.number));
        let admin = format!("127.0.0.1:{}", admin_port.number);
        let mut command = match cores {
            Cores::First => pinned(0, binary),
            Cores::Any => Command::new(binary),
        };
        command
            .current_dir(folder.path())
            .args([
                "serve",
                "--database-url",
                url,
                "--listen",
                &address,
                "--admin-listen",
                &admin,
                "--config",
            ])
            .arg(file);
        let resp_address = format!("127.0.0.1:{}", resp_port.number);
        // Another build may be from before there was such a flag.
        if binary == THIS_BUILD {
            command.args(["--resp-listen", &resp_address]);
        }
        let client = Client::new(address.clone(), admin);

        let launched = Instant::now();
        let process = Process::spawn(&mut command, &folder.path().join("log"), Signal::KILL);
        while !client.admin.get("/readyz").try_send().await.is_ok_and(|answer| answer.status == 200)
        {
            assert!(launched.elapsed() < Duration::from_secs(120), "{}", process.log());
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let server =
            Server { name: "Seawall", address, process, redis: None, _port: port, _folder: folder };
        Seawall {
            server,
            client,
            start_up: launched.elapsed(),
            resp_address,
            _ports: [admin_port, resp_port],
        }
    }
}

/// Reads a row from each now and then, so that their feeds poll at the full rate.
pub async fn keep_awake<Never>(sidecars: &[Seawall]) -> Never {
    loop {
        for sidecar in sidecars {
            sidecar.client.get("track/1").await.assert_success();
        }
        tokio::time::sleep(seconds(1)).await;
    }
}
