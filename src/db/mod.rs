//! Talks to the database: describes tables, and reads their rows by key or by page.
//!
//! Every query is one message in the text protocol, with its keys as escaped literals. That makes
//! it one round trip, lets its timeout travel with it, and leaves nothing on a pooled connection.

pub mod connect;
mod error;
mod fetch;
pub mod identity;
pub mod mysql;
mod plan;
mod pool;
pub mod postgres;
pub mod proof;
mod query;
mod schema;
mod session;
mod set_up;
mod size;
pub mod sqlite;
mod value;

use async_trait::async_trait;

pub use self::error::{DbError, Fault};
pub use self::fetch::{Fetched, Gathering, Record, Unreadable};
pub use self::identity::Identity;
pub use self::plan::{Plan, settings_digest};
pub use self::pool::{Injected, Pool};
pub use self::query::{Cursor, Purpose, Query};
pub use self::schema::{
    Cascade, Column, Coverage, Following, Name, Relation, Shape, Source, UniqueKey, find_name,
};
pub use self::session::{Cell, Row, Session, TextRow};
pub use self::size::RowSize;
pub use self::value::ValueKind;
use crate::config::Engine;
use crate::model::key::KeyKind;

/// What differs between databases, other than the driver.
#[async_trait]
pub trait Dialect: Sync {
    fn identifier(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// A string literal that holds `text` whatever the session's settings.
    fn text(&self, text: &str) -> String;

    /// One part of a key, from its normal form.
    fn literal(&self, kind: KeyKind, part: &str) -> String {
        match kind {
            KeyKind::Integer { .. } | KeyKind::Decimal | KeyKind::Boolean => part.into(),
            KeyKind::Binary => self.binary(part.trim_start_matches("\\x")),
            _ => self.text(part),
        }
    }

    fn binary(&self, hex: &str) -> String {
        format!("x'{hex}'")
    }

    /// A table of the given rows of literals, and the join that looks each one up.
    fn join_asked(&self, columns: &[String], rows: &[Vec<String>]) -> String;

    /// The condition for rows that sort after `literals`.
    fn after(&self, columns: &[&str], literals: &[String]) -> String {
        format!("({}) > ({})", columns.join(", "), literals.join(", "))
    }

    /// The tables and views that `source` could mean, the nearest first.
    async fn candidates(
        &self,
        session: &mut Session,
        source: &Source,
    ) -> Result<Vec<Name>, DbError>;

    /// A query for the tables that the user is likely to want served, as `(schema, table)`.
    fn own_tables(&self) -> &'static str;

    async fn describe(&self, session: &mut Session, name: &Name) -> Result<Relation, DbError>;

    /// A query for a cheap guess at the number of rows.
    fn estimate(&self, name: &Name) -> String;

    fn table(&self, name: &Name) -> String {
        format!("{}.{}", self.identifier(&name.schema), self.identifier(&name.table))
    }
}

pub fn dialect(engine: Engine) -> &'static dyn Dialect {
    match engine {
        Engine::Postgres => &postgres::Postgres,
        Engine::MySql => &mysql::MySql,
        Engine::Sqlite => &sqlite::Sqlite,
    }
}

/// Finds the table that a `source` setting means: by its exact name, else in any letter case.
pub async fn locate(session: &mut Session, source: &str) -> Result<Name, DbError> {
    let wanted = Source::parse(source);
    let found = session.dialect().candidates(session, &wanted).await?;
    let exact = |name: &&Name| {
        name.table == wanted.table && wanted.schema.as_ref().is_none_or(|s| *s == name.schema)
    };
    let problem = match (found.iter().find(exact), found.as_slice()) {
        (Some(name), _) | (None, [name]) => return Ok(name.clone()),
        (None, []) if session.engine() == Engine::MySql && wanted.schema.is_none() => {
            format!(
                "there is no table or view {source} that this user can see in the database that the URL names"
            )
        }
        (None, []) => format!("there is no table or view {source} that this user can see"),
        (None, [one, other, ..]) => format!("{source} could be {one} or {other}; spell it exactly"),
    };
    Err(DbError::new(Fault::Schema, problem))
}

fn values(rows: &[Vec<String>]) -> String {
    let rows: Vec<_> = rows.iter().map(|row| format!("({})", row.join(","))).collect();
    format!("VALUES {}", rows.join(","))
}
