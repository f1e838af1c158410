//! What `init` reads of each table and view.

use super::secrets;
use crate::config::Engine;
use crate::db::{self, Column, DbError, Fault, ForeignKey, Index, Name, Relation, Session, proof};

pub struct Surveyed {
    /// Its name in the settings, and its `source` there.
    pub name: String,
    pub source: String,
    pub relation: Relation,
    /// Empty if it has none.
    pub key: Vec<String>,
    /// The reason to write it commented out, if there is one.
    pub withheld: Option<&'static str>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    /// For a view: each table's `source`, with its columns that hold the key.
    pub depends_on: Vec<(String, Option<Vec<String>>)>,
}

impl Surveyed {
    pub async fn read(session: &mut Session, name: &Name) -> Result<Surveyed, DbError> {
        let dialect = session.dialect();
        let relation = dialect.describe(session, name).await?;
        let source = source_of(session, name).await;
        let needs_schema = source != quoted(&name.table);
        let mut surveyed = Surveyed {
            name: if needs_schema {
                format!("{}_{}", name.schema, name.table)
            } else {
                name.table.clone()
            },
            source,
            key: Vec::new(),
            withheld: secrets::table_reason(&relation, session.engine() == Engine::Postgres),
            indexes: Vec::new(),
            foreign_keys: Vec::new(),
            depends_on: Vec::new(),
            relation,
        };
        if let Some(definition) = dialect.view_definition(session, name).await? {
            surveyed.read_view(session, &definition).await?;
            return Ok(surveyed);
        }
        surveyed.key = surveyed.unique_keys().first().map(|key| key.to_vec()).unwrap_or_default();
        surveyed.indexes = dialect.indexes(session, name).await?;
        surveyed.foreign_keys = match dialect.foreign_keys(session, name).await {
            // MySQL shows no definition to a user who may read only some of the columns.
            Err(error) if error.fault == Fault::Denied => Vec::new(),
            keys => keys?,
        };
        Ok(surveyed)
    }

    async fn read_view(&mut self, session: &mut Session, definition: &str) -> Result<(), DbError> {
        let Ok(reads) = proof::view_reads(session, &self.relation.name).await? else {
            return Ok(());
        };
        let mut tables = Vec::new();
        for name in &reads.tables {
            tables.push(session.dialect().describe(session, name).await?);
        }
        // A view can give a secret any name.
        let has_secrets = |table: &Relation| {
            let is_named =
                |column: &Column| definition.to_lowercase().contains(&column.name.to_lowercase());
            secrets::table_reason(table, session.engine() == Engine::Postgres).is_some()
                || table
                    .columns
                    .iter()
                    .any(|column| secrets::is_secret(column, table) && is_named(column))
        };
        if tables.iter().any(has_secrets) {
            self.withheld = Some("it reads what looks like a secret");
        }
        let found =
            proof::view_keys::key_of(session.engine(), &self.relation, definition, &tables, None);
        let (key, mut held_in) = found.map(|it| (it.key, it.held_in)).unwrap_or_default();
        held_in.resize(tables.len(), None);
        self.key = key;
        for (name, columns) in reads.tables.iter().zip(held_in) {
            let first_of_each =
                |parts: Vec<Vec<String>>| parts.iter().map(|all| all[0].clone()).collect();
            self.depends_on.push((source_of(session, name).await, columns.map(first_of_each)));
        }
        Ok(())
    }

    /// Those that it can be served by, the primary key first.
    pub fn unique_keys(&self) -> Vec<&[String]> {
        let usable =
            self.relation.unique.iter().filter(|key| !key.partial && self.can_be_key(&key.columns));
        usable.map(|key| key.columns.as_slice()).collect()
    }

    pub fn can_be_key(&self, names: &[String]) -> bool {
        self.columns(names).filter(|column| column.key.is_some()).count() == names.len()
    }

    pub fn has_secret(&self, names: &[String]) -> bool {
        self.columns(names).any(|column| secrets::is_secret(column, &self.relation))
    }

    /// Why it is written commented out, if it is.
    pub fn left_out(&self) -> Option<String> {
        let relation = &self.relation;
        if let Some(reason) = self.withheld {
            Some(format!("This one is left out, as {reason}:"))
        } else if self.key.is_empty() {
            Some("This one has no unique key to be served by:".into())
        } else if relation.columns.iter().all(|column| secrets::is_secret(column, relation)) {
            Some("This one is left out, as each of its columns looks like a secret:".into())
        } else {
            None
        }
    }

    fn columns(&self, names: &[String]) -> impl Iterator<Item = &Column> {
        self.relation.columns.iter().filter(|column| names.contains(&column.name))
    }
}

/// It has a schema only where it needs one.
async fn source_of(session: &mut Session, name: &Name) -> String {
    let bare = quoted(&name.table);
    let needs_no_schema = db::locate(session, &bare).await.is_ok_and(|found| found == *name);
    if needs_no_schema { bare } else { format!("{}.{bare}", quoted(&name.schema)) }
}

/// One part of a `source` setting.
pub fn quoted(part: &str) -> String {
    if part.contains(['.', '"', '`']) {
        format!("\"{}\"", part.replace('"', "\"\""))
    } else {
        part.into()
    }
}
