//! Writers that keep each invoice's total equal to the sum of its lines, and readers that check it.
//!
//! Every line has a receipt, a level further down, for the same amount. Each transaction also raises
//! a version, in the invoice and in its first line, by which answers are [judged](judge) as rows are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use super::client::Client;
use super::database::{ADMIN, Database};
use super::history::{Bounds, judge, persist, seed};
use super::{PATIENCE, millis, retry};

pub const SETTINGS: &str = r#"
    database.max_queries_per_second = 100000
    [tables.invoice.links]
    lines = { to = "lines", on = ["id"] }
    [lists.lines]
    source = "line"
    by = ["invoice_id"]
    links.receipt = { to = "receipt", on = ["id"] }
    [tables.receipt]
    [documents.page]
    from = "invoice"
    select = "*, lines(amount, version, receipt(amount))"
"#;

const INVOICES: usize = 9;
const WRITERS: usize = 3;
const READERS_PER_SIDECAR: usize = 6;
const MOST_LINES_A_WRITER: usize = 12;

pub async fn create(database: &Database) {
    let mut sql = String::from(
        "create table invoice (id integer primary key, total integer, version integer);
         create table line (id integer primary key, invoice_id integer, amount integer, version integer);
         create index line_invoice on line (invoice_id);
         create table receipt (id integer primary key, amount integer);",
    );
    for id in 0..INVOICES {
        sql += &format!(
            "insert into invoice values ({id}, 0, 0); insert into line values ({id}, {id}, 0, 0);
             insert into receipt values ({id}, 0);"
        );
    }
    database.run(&sql).await;
}

type Versions = [AtomicU64; INVOICES];

#[derive(Default)]
struct History {
    begun: Versions,
    committed: Versions,
    totals: Mutex<Totals>,
    violations: Mutex<Vec<String>>,
    stopping: AtomicBool,
}

/// Reads are those that were answered, and `mixed` those of them that said they may not be one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub writes: u64,
    pub reads: u64,
    pub mixed: u64,
    pub refusals: u64,
}

pub struct Invoices {
    history: Arc<History>,
    workers: JoinSet<()>,
}

impl Invoices {
    pub fn start(database: &Database, sidecars: &[&Client]) -> Invoices {
        let mut random = fastrand::Rng::with_seed(seed());
        let history = Arc::<History>::default();
        let mut workers = JoinSet::new();
        for writer in 0..WRITERS {
            let begin = database.pick("begin", "begin", "begin immediate");
            workers.spawn(history.clone().write(writer, database.url(ADMIN), begin, random.fork()));
        }
        for &sidecar in sidecars {
            let seen = Arc::<Versions>::default();
            for _ in 0..READERS_PER_SIDECAR {
                workers.spawn(history.clone().read(sidecar.clone(), seen.clone(), random.fork()));
            }
        }
        Invoices { history, workers }
    }

    /// Waits for `count` more reads to be answered.
    pub async fn run_for(&self, count: u64) {
        let reads = || self.history.totals.lock().reads;
        let goal = reads() + count;
        while reads() < goal {
            let before = reads();
            retry("reads to be answered", async || {
                self.assert_no_violation();
                if reads() > before { Ok(()) } else { Err("none was".into()) }
            })
            .await;
        }
    }

    pub async fn finish(mut self) -> Totals {
        self.history.stopping.store(true, SeqCst);
        let stopped =
            async { while self.workers.join_next().await.transpose().unwrap().is_some() {} };
        tokio::time::timeout(PATIENCE, stopped).await.expect("the workers to stop");
        self.assert_no_violation();
        *self.history.totals.lock()
    }

    fn assert_no_violation(&self) {
        let violations = self.history.violations.lock();
        assert!(violations.is_empty(), "seed {}:\n{:.3000}", seed(), violations.join("\n"));
    }
}

impl History {
    /// Each writer has its own invoices. Its statements set values outright, and so are safe to repeat.
    async fn write(
        self: Arc<Self>,
        writer: usize,
        url: String,
        begin: &str,
        mut random: fastrand::Rng,
    ) {
        let mut connection = None;
        // Each line's invoice and amount.
        let mut lines = BTreeMap::<usize, (usize, u64)>::new();
        let mut next_line = INVOICES + writer;
        while !self.stopping.load(SeqCst) {
            let Totals { writes, reads, .. } = *self.totals.lock();
            if writes * 4 > reads {
                tokio::time::sleep(millis(1)).await;
                continue;
            }
            let invoice = random.usize(..INVOICES / WRITERS) * WRITERS + writer;
            let amount = random.u64(1..1000);
            let known = random.choice(lines.keys().copied());
            let is_insert = lines.len() < MOST_LINES_A_WRITER && random.u8(..3) == 0;
            let mut statements = vec![begin.to_owned()];
            let id = known.filter(|_| !is_insert).unwrap_or(next_line);
            let before = lines.remove(&id);
            if before.is_none() || random.u8(..5) == 0 {
                statements.extend(
                    ["line", "receipt"].map(|it| format!("delete from {it} where id = {id}")),
                );
            }
            if before.is_none() {
                next_line += WRITERS;
                lines.insert(id, (invoice, amount));
                statements.push(format!("insert into line values ({id}, {invoice}, {amount}, 0)"));
                statements.push(format!("insert into receipt values ({id}, {amount})"));
            } else if statements.len() == 1 {
                lines.insert(id, (invoice, amount));
                statements.push(format!(
                    "update line set invoice_id = {invoice}, amount = {amount} where id = {id}"
                ));
                statements.push(format!("update receipt set amount = {amount} where id = {id}"));
            }

            let mut touched: Vec<_> = before.map(|it| it.0).into_iter().chain([invoice]).collect();
            touched.dedup();
            for &invoice in &touched {
                let version = self.begun[invoice].fetch_add(1, SeqCst) + 1;
                let total: u64 = lines.values().filter(|it| it.0 == invoice).map(|it| it.1).sum();
                statements
                    .push(format!("update line set version = {version} where id = {invoice}"));
                statements.push(format!(
                    "update invoice set total = {total}, version = {version} where id = {invoice}"
                ));
            }
            statements.push("commit".into());
            persist(&mut connection, &url, &statements).await;
            for invoice in touched {
                self.committed[invoice].store(self.begun[invoice].load(SeqCst), SeqCst);
            }
            self.totals.lock().writes += 1;
        }
    }

    async fn read(
        self: Arc<Self>,
        sidecar: Client,
        seen: Arc<Versions>,
        mut random: fastrand::Rng,
    ) {
        // A list may be behind a document that another entry of the invoice was read for, but no
        // document may be behind another.
        let mut lists_seen = [0; INVOICES];
        while !self.stopping.load(SeqCst) {
            let strict = random.u8(..8) == 0;
            let name = if random.u8(..8) == 0 { "lines" } else { "page" };
            let ids = random.choose_multiple(0..INVOICES, 3);
            let ids = if random.u8(..8) == 0 { &ids[..] } else { &ids[..1] };
            let bounds = |&id: &usize| {
                let earlier = if name == "lines" { lists_seen[id] } else { 0 };
                (self.committed[id].load(SeqCst), seen[id].load(SeqCst).max(earlier))
            };
            let before: Vec<_> = ids.iter().map(bounds).collect();
            let call = match ids {
                [id] => sidecar.get(&format!("{name}/{id}")),
                _ => sidecar.batch(name, ids.to_vec()),
            };
            let answer = if strict { call.strict().await } else { call.await };
            if answer.status == 503 {
                self.totals.lock().refusals += 1;
                tokio::time::sleep(millis(10)).await;
                continue;
            }
            let body = answer.ok();
            let all = if ids.len() == 1 { vec![body] } else { body.as_array().unwrap().clone() };
            for ((&id, (committed, earlier)), found) in ids.iter().zip(before).zip(all) {
                let version =
                    if name == "lines" { &found[0]["version"] } else { &found["version"] };
                let bounds = Bounds { committed, earlier, begun: self.begun[id].load(SeqCst) };
                match judge(version.as_u64(), strict, bounds) {
                    Ok(version) if name == "lines" => lists_seen[id] = version,
                    Ok(_) if answer.is_mixed() => {}
                    Ok(version) if is_whole(&found) => drop(seen[id].fetch_max(version, SeqCst)),
                    fault => self.violations.lock().push(format!(
                        "{}: {name}/{id}, strict {strict}, committed {committed}, read earlier {earlier}: {answer:?}",
                        fault.err().unwrap_or("half a transaction shows")
                    )),
                }
            }
            let totals = &mut *self.totals.lock();
            totals.reads += 1;
            totals.mixed += u64::from(answer.is_mixed());
        }
    }
}

fn is_whole(invoice: &Value) -> bool {
    let lines = invoice["lines"].as_array().unwrap();
    invoice["total"] == lines.iter().map(|line| line["amount"].as_u64().unwrap()).sum::<u64>()
        && invoice["version"] == lines[0]["version"]
        && lines.iter().all(|line| line["receipt"]["amount"] == line["amount"])
}
