//! Seawall from the outside: real HTTP on one side and a real, private database on the other.
//!
//! `cargo test` runs what needs no server, and `tests/run` runs everything.

#[macro_use]
mod matrix;
#[path = "../support/mod.rs"]
mod support;

// The read path.
mod absent;
mod access;
mod admin;
mod collations;
mod commands;
mod connections;
mod expiry;
mod flights;
mod http_caching;
mod id_lists;
mod keys;
mod large_rows;
mod odd_tables;
mod reads;
mod tls;
mod urls;
mod values;
mod warm;

// Lists, documents and views.
mod document_moments;
mod document_selects;
mod documents;
mod init_pages;
mod list_changes;
mod lists;
mod views;

// The Redis protocol.
mod resp_clients;
mod resp_guards;
mod resp_reads;
mod resp_tracking;

// Following the database.
mod application;
mod changes;
mod feed_health;
mod feed_logical;
mod feed_mysql;
mod feed_mysql_cascades;
mod feed_mysql_statements;
mod feed_postgres;
mod feed_postgres_ddl;
mod feed_postgres_install;
mod feed_postgres_log;
mod feed_sqlite;
mod feed_sqlite_commits;
mod feed_sqlite_files;
mod feed_sqlite_install;
mod proofs;
mod races;
mod schema;
mod server_changes;
mod staying_warm;
mod stress;
mod subscribers;

// Restarts and failures.
mod isolation;
mod levels;
mod outages;
mod snapshots;
mod switch;

// Fleets and operators.
mod clients;
mod fleet;
mod fleet_faults;
mod fleet_relay;
mod listeners;
mod migrations;
mod operating;
mod top;
mod troubles;
mod tutorial;

mod prelude {
    pub use reqwest::Method;
    pub use serde_json::{Value, json};

    pub use crate::support::client::{Answer, Endpoint, Source, answers};
    pub use crate::support::database::{ADMIN, Database, Engine, PASSWORD, PLAIN_READER, READER};
    pub use crate::support::proxy::Traffic;
    pub use crate::support::resp::{Frame, Resp};
    pub use crate::support::rig::{Rig, outcome};
    pub use crate::support::sql::series;
    pub use crate::support::{eventually, millis, retry, seconds};

    #[track_caller]
    pub fn assert_mentions(text: &str, words: &[&str]) {
        for word in words {
            assert!(text.contains(word), "no {word:?} in:\n{text:.3000}");
        }
    }
}
