//! Talks to the database: describes tables, and reads their rows by key or by page.
//!
//! Every query is one message in the text protocol, with its keys as escaped literals. That makes
//! it one round trip, lets its timeout travel with it, and leaves nothing on a pooled connection.
//! A session runs only [`Sql`], which a string can become only by being quoted or escaped.

pub mod connect;
mod error;
mod fetch;
mod following;
pub mod identity;
mod long_values;
pub mod mysql;
mod name;
mod plan;
mod pool;
pub mod postgres;
pub mod proof;
mod query;
mod schema;
mod session;
mod set_up;
mod shape;
mod size;
mod sql;
pub mod sqlite;
mod value;

use async_trait::async_trait;

pub use self::error::{DbError, Fault};
pub use self::fetch::{Fetched, Gathering, Record, Unreadable};
pub use self::following::{
    Cascade, CascadeEffect, CatalogRow, Coverage, Following, Method, Outline,
};
pub use self::identity::Identity;
pub use self::name::{Name, SourceName, find_name, unquote};
pub use self::plan::{Indexes, Plan, Source, compares_alike, settings_digest};
pub use self::pool::{Injected, Pool};
pub use self::query::{Cursor, Purpose, Query};
pub use self::schema::{Column, ForeignKey, Index, Relation, UniqueKey};
pub use self::session::{Cell, Row, Session, TextRow};
pub use self::shape::{LinkField, ReferenceFields, RowIdentity, Shape};
pub use self::size::RowSize;
use self::sql::Hex;
pub(crate) use self::sql::sql;
pub use self::sql::{Fragment, Sql};
pub use self::value::ValueKind;
use crate::config::Engine;
use crate::model::key::KeyKind;

/// What differs between databases, other than the driver.
#[async_trait]
pub trait Dialect: Sync {
    fn identifier(&self, name: &str) -> Sql {
        Sql::escaped(format!("\"{}\"", name.replace('"', "\"\"")))
    }

    /// A string literal that holds `text` whatever the session's settings.
    fn text(&self, text: &str) -> Sql;

    /// One part of a key, from its normal form.
    fn literal(&self, kind: KeyKind, part: &str) -> Sql {
        let special = match kind {
            KeyKind::Integer { .. } | KeyKind::Decimal | KeyKind::Boolean => Sql::scalar(part),
            KeyKind::Binary => {
                Hex::parse(part.trim_start_matches("\\x")).map(|hex| self.binary(hex))
            }
            _ => None,
        };
        special.unwrap_or_else(|| self.text(part))
    }

    fn binary(&self, hex: Hex<'_>) -> Sql {
        sql!("x'{hex}'", hex)
    }

    /// A table of the given rows of literals, and the join that looks each one up.
    fn join_asked(&self, columns: &[Sql], rows: &[Vec<Sql>]) -> Sql;

    /// The condition for rows that sort after `literals`.
    fn after(&self, columns: &[&Sql], literals: &[Sql]) -> Sql {
        sql!(
            "({columns}) > ({literals})",
            columns = Sql::join(columns, ", "),
            literals = Sql::join(literals, ", ")
        )
    }

    /// A value that sorts as the column does, even once it has been through a union.
    fn sort_value(&self, column: &Column) -> Sql {
        self.identifier(&column.name)
    }

    /// The tables and views that `source` could mean, the nearest first.
    async fn candidates(
        &self,
        session: &mut Session,
        source: &SourceName,
    ) -> Result<Vec<Name>, DbError>;

    /// A query for the tables and views that the user is likely to want served, as `(schema, table)`.
    fn own_tables(&self) -> &'static str;

    async fn describe(&self, session: &mut Session, name: &Name) -> Result<Relation, DbError>;

    /// Those that can find the rows with a given value.
    async fn indexes(&self, session: &mut Session, name: &Name) -> Result<Vec<Index>, DbError>;

    async fn foreign_keys(
        &self,
        session: &mut Session,
        name: &Name,
    ) -> Result<Vec<ForeignKey>, DbError>;

    /// `None` if it is no view. It is empty if this user may not see it.
    async fn view_definition(
        &self,
        session: &mut Session,
        name: &Name,
    ) -> Result<Option<String>, DbError>;

    /// A query for a cheap guess at the number of rows.
    fn estimate(&self, name: &Name) -> Sql;

    fn table(&self, name: &Name) -> Sql {
        sql!(
            "{schema}.{table}",
            schema = self.identifier(&name.schema),
            table = self.identifier(&name.table)
        )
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
    let wanted = SourceName::parse(source);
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

/// `VALUES (…),(…)`, written into one buffer because a batch can have a thousand rows.
fn values(rows: &[Vec<Sql>]) -> Sql {
    let mut values = Sql::from("VALUES ");
    for (index, row) in rows.iter().enumerate() {
        values.push(if index == 0 { "(" } else { ",(" });
        values.push_joined(row, ",");
        values.push(")");
    }
    values
}
