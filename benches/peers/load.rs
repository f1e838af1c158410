//! Load generators on the second core, and what the servers on the first spent meanwhile.

use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::servers::{Server, pinned};
use crate::support::process::program;

pub const RUN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub requests: f64,
    pub per_second: f64,
    /// Of all the server's processes, the kernel's share included.
    pub cpu_us: f64,
    pub p99_ms: f64,
    /// Answers other than 2xx and 3xx.
    pub unsuccessful: f64,
}

/// The paths to ask for, and how.
pub struct Requests {
    file: NamedTempFile,
    pub connections: usize,
    pub depth: usize,
    pub header: Option<&'static str>,
}

/// Of a process and its descendants, living or reaped.
pub fn cpu_time(pid: u32) -> Duration {
    // Its own, and its reaped children's.
    let ticks = || -> [u64; 2] {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        let fields: Vec<_> = stat.rsplit(')').next().unwrap().split_whitespace().collect();
        let sum = |at| fields.iter().skip(at).take(2).map(|it| it.parse::<u64>().unwrap()).sum();
        [11, 13].map(sum)
    };
    let [own, reaped] = ticks();
    let children = Command::new("pgrep").args(["-P", &pid.to_string()]).output().unwrap().stdout;
    let children: Duration = String::from_utf8_lossy(&children)
        .lines()
        .map(|child| cpu_time(child.parse().unwrap()))
        .sum();
    // A child that was reaped meanwhile may have been counted neither way.
    if ticks()[1] != reaped {
        return cpu_time(pid);
    }
    let seconds = (own + reaped) as f64 / rustix::param::clock_ticks_per_second() as f64;
    Duration::from_secs_f64(seconds) + children
}

/// Runs a client to its end. Gives what it printed, and the CPU time of `pids` meanwhile in µs.
pub async fn measure(pids: &[u32], client: Command) -> (String, f64) {
    let spent = || pids.iter().map(|pid| cpu_time(*pid)).sum::<Duration>();
    let before = spent();
    let output = tokio::process::Command::from(client).output().await.unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{printed}");
    (printed, (spent() - before).as_secs_f64() * 1e6)
}

/// The share of a core, in per cent, that a process takes over some seconds.
pub async fn cpu_share(pid: u32, over: Duration) -> f64 {
    let before = cpu_time(pid);
    let began = Instant::now();
    tokio::time::sleep(over).await;
    100.0 * (cpu_time(pid) - before).div_duration_f64(began.elapsed())
}

impl Requests {
    pub fn new(paths: impl IntoIterator<Item = String>) -> Requests {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(paths.into_iter().map(|path| path + "\n").collect::<String>().as_bytes())
            .unwrap();
        Requests { file, connections: 64, depth: 1, header: None }
    }

    /// For when every answer must be a success.
    pub async fn wrk(&self, server: &Server) -> Load {
        let load = self.wrk_for(server, RUN).await;
        assert_eq!(load.unsuccessful, 0.0, "{} failed requests", server.name);
        load
    }

    pub async fn wrk_for(&self, server: &Server, time: Duration) -> Load {
        let mut wrk = pinned(1, program("wrk"));
        wrk.args([
            "-t1",
            "--timeout=10s",
            &format!("-c{}", self.connections),
            &format!("-d{}s", time.as_secs()),
        ]);
        wrk.args(self.header.iter().flat_map(|header| ["-H", header]));
        wrk.arg("-s").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/paths.lua"));
        wrk.args([&format!("http://{}", server.address), "--"])
            .arg(self.file.path())
            .arg(self.depth.to_string());
        let (printed, cpu) = measure(&server.pids(), wrk).await;
        let result = printed.lines().find_map(|line| line.strip_prefix("result")).expect(&printed);
        let figures: Vec<f64> =
            result.split_whitespace().map(|figure| figure.parse().unwrap()).collect();
        let [requests, micros, unsuccessful, broken, p99] = figures[..] else {
            panic!("{printed}")
        };
        assert_eq!(broken, 0.0, "{}: {printed}", server.name);
        Load {
            requests,
            per_second: requests / micros * 1e6,
            cpu_us: cpu / requests,
            p99_ms: p99 / 1e3,
            unsuccessful,
        }
    }

    /// For what wrk can't do: HTTP/2, with `depth` streams a connection, and Unix sockets.
    pub async fn h2load(&self, server: &Server, http2: bool) -> Load {
        let mut h2load = pinned(1, program("h2load"));
        let base = if server.address.starts_with("unix:") {
            server.address.clone()
        } else {
            format!("http://{}", server.address)
        };
        let urls = NamedTempFile::new().unwrap();
        let paths = std::fs::read_to_string(self.file.path()).unwrap();
        std::fs::write(
            &urls,
            paths.lines().flat_map(|path| ["http://localhost", path, "\n"]).collect::<String>(),
        )
        .unwrap();
        h2load.args([
            format!("-c{}", self.connections),
            format!("-m{}", self.depth),
            format!("-D{}", RUN.as_secs()),
        ]);
        h2load.args((!http2).then_some("--h1")).args(["-B", &base, "-i"]).arg(urls.path());
        let (printed, cpu) = measure(&server.pids(), h2load).await;
        let codes =
            printed.lines().find_map(|line| line.strip_prefix("status codes: ")).expect(&printed);
        assert!(codes.ends_with(" 0 3xx, 0 4xx, 0 5xx"), "{printed}");
        let requests: f64 = codes.split(' ').next().unwrap().parse().unwrap();
        Load {
            requests,
            per_second: requests / RUN.as_secs_f64(),
            cpu_us: cpu / requests,
            p99_ms: f64::NAN,
            unsuccessful: 0.0,
        }
    }
}
