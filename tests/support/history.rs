//! Concurrent writers and readers, with every answer checked against the writes' history.
//!
//! Each key has one writer, which takes it through versions 0, 1, 2… The row is absent at every
//! fourth version and otherwise holds its version. An answer therefore names a point in the key's
//! history, and is right if that point lies between two bounds that were true around the request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use super::client::Client;
use super::database::{ADMIN, Database, Engine};
use super::sql::Connection;
use super::workload::Workload;
use super::{PATIENCE, millis, retry};

pub const SCHEMA: &str = "create table ledger (id integer primary key, version bigint not null)";
pub const SETTINGS: &str = "[tables.ledger]";

/// Few keys, so that reads and writes of one key often overlap.
pub(super) const KEYS: usize = 24;
const WRITERS: usize = 3;
const READERS_PER_SIDECAR: usize = 6;
const ABSENT_EVERY: u64 = 4;
/// Written only by transactions that roll back.
const NEVER_COMMITTED: u64 = 1 << 60;

fn from_environment(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a number"))
}

/// The number of operations in a run.
pub fn operations() -> u64 {
    from_environment("SEAWALL_TEST_OPERATIONS").unwrap_or(12_000)
}

pub fn seed() -> u64 {
    from_environment("SEAWALL_TEST_SEED").unwrap_or(1)
}

type Versions = [AtomicU64; KEYS];

#[derive(Default)]
struct History {
    workload: Workload,
    /// The latest version of each key that its writer has begun to write.
    begun: Versions,
    /// The latest version of each key whose commit has been acknowledged.
    committed: Versions,
    writes: AtomicU64,
    reads: AtomicU64,
    refusals: AtomicU64,
    violations: Mutex<Vec<String>>,
    stopping: AtomicBool,
}

/// What a run did. Reads are those that were answered; refusals are 503s.
#[derive(Debug)]
pub struct Totals {
    pub writes: u64,
    pub reads: u64,
    pub refusals: u64,
}

/// A running workload on the table of [`SCHEMA`]. The caller injects faults meanwhile.
pub struct Stress {
    seed: u64,
    history: Arc<History>,
    sidecars: Vec<Client>,
    workers: JoinSet<()>,
}

impl Stress {
    /// The seed fixes each worker's choices; their interleaving is up to the machine.
    pub fn start(database: &Database, sidecars: &[&Client]) -> Stress {
        Stress::of(Workload::Plain, database, sidecars)
    }

    pub fn of(workload: Workload, database: &Database, sidecars: &[&Client]) -> Stress {
        let seed = seed();
        let mut random = fastrand::Rng::with_seed(seed);
        let history = Arc::new(History { workload, ..History::default() });
        let mut workers = JoinSet::new();
        for writer in 0..WRITERS {
            let url = database.url(ADMIN);
            workers.spawn(history.clone().write(writer, url, database.engine, random.fork()));
        }
        for &sidecar in sidecars {
            // Reads go forwards on each sidecar, not between sidecars.
            let seen = Arc::<Versions>::default();
            for _ in 0..READERS_PER_SIDECAR {
                workers.spawn(history.clone().read(sidecar.clone(), seen.clone(), random.fork()));
            }
        }
        let sidecars = sidecars.iter().map(|&sidecar| sidecar.clone()).collect();
        Stress { seed, history, sidecars, workers }
    }

    /// Waits for `count` more operations to succeed.
    pub async fn run_for(&mut self, count: u64) {
        let history = self.history.clone();
        let done = || history.reads.load(SeqCst) + history.writes.load(SeqCst);
        let goal = done() + count;
        while done() < goal {
            let reads = history.reads.load(SeqCst);
            retry("reads to be answered", async || {
                self.assert_no_violation();
                if history.reads.load(SeqCst) > reads { Ok(()) } else { Err("none was".into()) }
            })
            .await;
        }
    }

    /// Stops the workload, and checks that every sidecar comes to agree with the database.
    pub async fn finish(mut self, database: &Database) -> Totals {
        self.history.stopping.store(true, SeqCst);
        let stopped =
            async { while self.workers.join_next().await.transpose().unwrap().is_some() {} };
        tokio::time::timeout(PATIENCE, stopped).await.expect("the workers to stop");
        self.assert_no_violation();

        let mut stored = vec![None; KEYS];
        for row in database.run(&format!("select id, version from ledger where id < {KEYS}")).await
        {
            stored[row[0].parse::<usize>().unwrap()] = row[1].parse::<u64>().ok();
        }
        let mut random = fastrand::Rng::with_seed(self.seed);
        let ids: Vec<_> =
            (0..KEYS).map(|key| self.history.workload.spell(key, &mut random)).collect();
        for sidecar in &self.sidecars {
            retry("the cache to equal the database", async || {
                let answer = sidecar.batch("ledger", ids.clone()).await;
                let agrees = answer.status == 200 && versions(&answer.json()) == stored;
                if agrees { Ok(()) } else { Err(format!("{answer:?} against {stored:?}")) }
            })
            .await;
        }
        let History { writes, reads, refusals, .. } = &*self.history;
        Totals {
            writes: writes.load(SeqCst),
            reads: reads.load(SeqCst),
            refusals: refusals.load(SeqCst),
        }
    }

    fn assert_no_violation(&mut self) {
        if let Some(ended) = self.workers.try_join_next() {
            ended.expect("a worker failed");
        }
        let violations = self.history.violations.lock();
        assert!(violations.is_empty(), "seed {}:\n{:.3000}", self.seed, violations.join("\n"));
    }
}

fn versions(rows: &Value) -> Vec<Option<u64>> {
    rows.as_array().unwrap().iter().map(|row| row["version"].as_u64()).collect()
}

impl History {
    async fn write(
        self: Arc<Self>,
        writer: usize,
        url: String,
        engine: Engine,
        mut random: fastrand::Rng,
    ) {
        let mut connection = None;
        while !self.stopping.load(SeqCst) {
            // Writes are cheaper than reads, and would otherwise crowd them out.
            if self.writes.load(SeqCst) * 4 > self.reads.load(SeqCst) {
                tokio::time::sleep(millis(1)).await;
                continue;
            }
            let key = random.usize(..KEYS / WRITERS) * WRITERS + writer;
            if random.u8(..10) == 0 {
                let put = self.workload.put(engine, key, NEVER_COMMITTED, &mut random);
                let doomed = [vec!["begin".into()], put, vec!["rollback".into()]].concat();
                persist(&mut connection, &url, &doomed).await;
            }
            let version = self.begun[key].fetch_add(1, SeqCst) + 1;
            let change = match version % ABSENT_EVERY {
                0 => self.workload.remove(key, &mut random),
                _ => self.workload.put(engine, key, version, &mut random),
            };
            persist(&mut connection, &url, &change).await;
            self.committed[key].store(version, SeqCst);
            self.writes.fetch_add(1, SeqCst);
        }
    }

    async fn read(
        self: Arc<Self>,
        sidecar: Client,
        seen: Arc<Versions>,
        mut random: fastrand::Rng,
    ) {
        while !self.stopping.load(SeqCst) {
            let (strict, batch) = (random.u8(..4) == 0, random.u8(..5) == 0);
            let keys = random.choose_multiple(0..KEYS, if batch { 4 } else { 1 });
            let bounds = |&key: &usize| (self.committed[key].load(SeqCst), seen[key].load(SeqCst));
            let before: Vec<_> = keys.iter().map(bounds).collect();
            let ids: Vec<_> =
                keys.iter().map(|key| self.workload.spell(*key, &mut random)).collect();
            let call = match batch {
                true => sidecar.batch("ledger", ids),
                false => sidecar.get(&format!("ledger/{}", ids[0])),
            };
            let answer = if strict { call.strict().await } else { call.await };
            let found = match answer.status {
                503 => {
                    self.refusals.fetch_add(1, SeqCst);
                    tokio::time::sleep(millis(10)).await;
                    continue;
                }
                404 => vec![None],
                _ if batch => versions(&answer.ok()),
                _ => vec![answer.ok()["version"].as_u64()],
            };
            for ((&key, (committed, earlier)), found) in keys.iter().zip(before).zip(found) {
                let begun = self.begun[key].load(SeqCst);
                match judge(found, strict, Bounds { committed, earlier, begun }) {
                    Ok(version) => drop(seen[key].fetch_max(version, SeqCst)),
                    Err(fault) => self.violations.lock().push(format!(
                        "{fault}: key {key}, strict {strict}, found {found:?}, committed \
                         {committed}, read earlier {earlier}, begun {begun}: {answer:?}"
                    )),
                }
            }
            self.reads.fetch_add(1, SeqCst);
        }
    }
}

/// Runs statements that are safe to repeat until they succeed, across restarts of the server.
pub(super) async fn persist(connection: &mut Option<Connection>, url: &str, statements: &[String]) {
    loop {
        let attempt = async {
            let mut open = match connection.take() {
                Some(open) => open,
                None => Connection::open(url).await?,
            };
            for statement in statements {
                open.try_run(statement).await?;
            }
            Ok::<_, sqlx::Error>(open)
        };
        *connection = attempt.await.ok();
        if connection.is_some() {
            return;
        }
        tokio::time::sleep(millis(20)).await;
    }
}

/// What was known of a key around one request.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The version committed before the request was sent.
    pub committed: u64,
    /// The version that this sidecar had answered with before the request was sent.
    pub earlier: u64,
    /// The version whose write had begun when the answer arrived.
    pub begun: u64,
}

/// The earliest version that explains an answer, or the promise that the answer breaks.
pub fn judge(found: Option<u64>, strict: bool, bounds: Bounds) -> Result<u64, &'static str> {
    let Bounds { committed, earlier, begun } = bounds;
    match found {
        Some(version) if version > begun => Err("a row that was never committed"),
        Some(version) if version < earlier => Err("a read went backwards"),
        Some(version) if strict && version < committed => Err("a strict read missed a commit"),
        Some(version) => Ok(version),
        None => match committed.max(earlier).next_multiple_of(ABSENT_EVERY) {
            deletion if deletion <= begun => Ok(deletion),
            _ => Err("a 404 followed a finished INSERT"),
        },
    }
}
