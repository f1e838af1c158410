//! Child processes, with the ports and folders that they run on.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};

use super::retry;

/// PostgreSQL and PgBouncer refuse to run as root, so root runs servers as `nobody`.
const NOBODY: u32 = 65534;

/// A loopback port that stays free while its server is down.
pub struct Port {
    pub number: u16,
    /// Other harnesses on this machine skip a number whose UDP twin is taken.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Port {
        // Below the ephemeral range, where an outgoing connection could take it during a restart.
        std::iter::repeat_with(|| fastrand::u16(20_000..32_000))
            .take(1000)
            .find_map(|number| {
                let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                Some(Port { number, _claim: claim })
            })
            .expect("no free port")
    }
}

/// Finds a program on `PATH`, or where Debian keeps servers.
pub fn program(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let postgres = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    std::env::split_paths(&path)
        .chain([PathBuf::from("/usr/sbin")])
        .chain(postgres.map(|version| version.path().join("bin")).max())
        .map(|folder| folder.join(name))
        .find(|candidate| candidate.is_file())
        .unwrap_or_else(|| panic!("{name} is not installed; tests/run installs it"))
}

/// A command that runs in `folder` as the account of servers, which is given the folder.
pub fn as_server(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder);
    if geteuid().is_root() {
        run(Command::new("chown").arg("-R").arg(format!("{NOBODY}:{NOBODY}")).arg(folder));
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// Runs a command that must succeed.
pub fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&said));
}

pub fn copy_folder(from: &Path, to: &Path) {
    run(Command::new("cp").arg("-Rp").arg(from).arg(to));
}

/// A child that doesn't outlive this handle, or this process.
pub struct Process {
    child: Child,
    /// Ends the child if we die without unwinding, which closes the watchdog's input.
    watchdog: Child,
    abort: Signal,
    log: PathBuf,
}

impl Process {
    /// Starts `command`. `abort` is the signal that ends it, and its own children, at once.
    pub fn spawn(command: &mut Command, log: &Path, abort: Signal) -> Process {
        let output = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (pid, signal) = (child.id(), abort.as_raw());
        let watchdog = Command::new("sh")
            .args(["-c", &format!("read _; kill -{signal} {pid}; kill -CONT {pid}")])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Process { child, watchdog, abort, log: log.to_owned() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Polls until `ready` succeeds, and fails at once if the process has died instead.
    pub async fn wait_until(&mut self, mut ready: impl AsyncFnMut() -> Result<(), String>) {
        retry("a server to start", async || {
            if let Some(status) = self.child.try_wait().unwrap() {
                panic!("a server ended with {status}:\n{}", self.log());
            }
            ready().await
        })
        .await;
    }

    pub async fn wait_for_port(&mut self, port: u16) {
        self.wait_until(async || {
            let connected = tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await;
            connected.map(drop).map_err(|error| error.to_string())
        })
        .await;
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process(Pid::from_child(&self.child), signal);
    }

    pub async fn exit(&mut self) -> ExitStatus {
        retry("a process to end", async || self.child.try_wait().unwrap().ok_or("running".into()))
            .await
    }

    pub fn freeze(&self) {
        self.signal_family(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal_family(Signal::CONT);
    }

    /// PostgreSQL's backends each leave its process group, so they are found by their parent.
    fn signal_family(&self, signal: Signal) {
        self.signal(signal);
        let Ok(children) = Command::new("pgrep").args(["-P", &self.id().to_string()]).output()
        else {
            return;
        };
        for child in String::from_utf8_lossy(&children.stdout).lines() {
            if let Some(pid) = child.parse().ok().and_then(Pid::from_raw) {
                let _ = kill_process(pid, signal);
            }
        }
    }

    /// The most that has been resident since it started. Only Linux keeps this figure.
    pub fn peak_resident_bytes(&self) -> u64 {
        self.status_bytes("VmHWM:")
    }

    /// The most address space that it has had, which is what `ulimit -v` limits.
    pub fn peak_address_space(&self) -> u64 {
        self.status_bytes("VmPeak:")
    }

    fn status_bytes(&self, name: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix(name));
        let peak = peak.unwrap_or_else(|| panic!("the process has died:\n{}", self.log()));
        peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }

    pub fn resident_bytes(&self) -> u64 {
        let ps = Command::new("ps").args(["-o", "rss=", "-p", &self.id().to_string()]).output();
        String::from_utf8_lossy(&ps.unwrap().stdout).trim().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.watchdog.kill();
        let _ = self.watchdog.wait();
        if let Ok(None) = self.child.try_wait() {
            self.thaw();
            self.signal(self.abort);
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            let log = self.log();
            let mut tail: Vec<_> = log.lines().rev().take(12).collect();
            tail.reverse();
            eprintln!("--- end of {}\n{:.3000}", self.log.display(), tail.join("\n"));
        }
    }
}
