//! How the stress test takes a key to its next version.

use fastrand::Rng;

use super::database::{Database, Engine};
use super::history::KEYS;
use super::sql::series;

/// Each key has so many rows beside it that nobody reads.
const FILLERS: usize = 700;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Workload {
    /// One statement for each version, on an integer key.
    #[default]
    Plain,
    /// A case-blind key, rows that go by cascades over two levels, bulk updates, transactions that
    /// stay open a while, and updates that change nothing that is served.
    Everyday,
}

pub const EVERYDAY_SETTINGS: &str = "tables.ledger = { key = ['code'], columns = ['version'] }";

/// The row of key `k` belongs to account `k`, which belongs to one of the owners `2k` and `2k + 1`.
pub async fn create_everyday(database: &Database) {
    if database.engine == Engine::Postgres {
        database.run("create extension citext").await;
    }
    let code = database.pick("citext", "varchar(40)", "text collate nocase");
    let filler = database.pick("'filler ' || n", "concat('filler ', n)", "'filler ' || n");
    database
        .run(&format!(
            "create table owners (id integer primary key);
             create table accounts (id integer primary key, owner integer,
                 foreign key (owner) references owners (id) on delete cascade);
             create table ledger (id integer primary key, code {code} not null unique, account integer,
                 version bigint not null, views integer not null default 0,
                 foreign key (account) references accounts (id) on delete cascade);
             insert into ledger (id, code, version) select n, {filler}, 0 from {}",
            series(1000, 999 + (KEYS * FILLERS) as u64)
        ))
        .await;
}

impl Workload {
    pub fn spell(self, key: usize, random: &mut Rng) -> String {
        match self {
            Workload::Plain => key.to_string(),
            Workload::Everyday => {
                format!("{}-{key}", ["clé", "Clé", "cLé", "CLé"][random.usize(..4)])
            }
        }
    }

    /// Statements that are safe to repeat.
    pub fn put(self, engine: Engine, key: usize, version: u64, random: &mut Rng) -> Vec<String> {
        let upsert = match engine {
            Engine::Mysql => "on duplicate key update",
            _ => "on conflict (id) do update set",
        };
        if self == Workload::Plain {
            return vec![format!(
                "insert into ledger values ({key}, {version}) {upsert} version = {version}"
            )];
        }
        let owner = 2 * key + random.usize(..2);
        let code = self.spell(key, random);
        let mut statements = vec![
            format!("insert into owners values ({owner}) {upsert} id = {owner}"),
            format!("insert into accounts values ({key}, {owner}) {upsert} owner = {owner}"),
            format!(
                "insert into ledger (id, code, account, version) values ({key}, '{code}', {key}, {version})
                 {upsert} version = {version}, code = '{code}'"
            ),
        ];
        let first = 1000 + key * FILLERS;
        statements.extend(match random.u8(..12) {
            0 => Some(format!(
                "update ledger set version = {version} where id = {key} or id between {first} and {}",
                first + FILLERS - 2
            )),
            1 | 2 => Some(format!("update ledger set views = views + 1 where id = {key}")),
            // The account moves after its row may have been cached.
            3 | 4 => Some(format!(
                "insert into owners values ({other}) {upsert} id = {other};
                 update accounts set owner = {other} where id = {key}",
                other = owner ^ 1
            )),
            _ => None,
        });
        if engine == Engine::Mysql && version < u64::from(u32::MAX) && random.u8(..10) == 0 {
            statements.insert(0, "begin".into());
            statements.extend(["do sleep(0.06)".into(), "commit".into()]);
        }
        statements
    }

    pub fn remove(self, key: usize, random: &mut Rng) -> Vec<String> {
        vec![match (self, random.u8(..3)) {
            (Workload::Plain, _) | (_, 0) => format!("delete from ledger where id = {key}"),
            (_, 1) => format!("delete from accounts where id = {key}"),
            _ => format!("delete from owners where id in ({}, {})", 2 * key, 2 * key + 1),
        }]
    }
}
