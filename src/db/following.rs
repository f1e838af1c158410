//! How closely the change feed follows a table.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Column, Name};

/// What the change feed can tell about a table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Following {
    pub method: Method,
    /// The best that any key of this table can get.
    pub coverage: Coverage,
    /// Why a key may get less than [`Coverage::Keys`], and what to do about it.
    pub advice: String,
    /// The columns whose old and new values a change carries.
    pub logged: Vec<String>,
    /// Columns whose new values alone a change carries. `logged` then tells one row from another.
    pub logged_when_new: Vec<String>,
    /// The tables under whose names its changes are logged, where partitions have their own.
    pub members: Vec<Name>,
    /// The feed's own name for the table.
    pub tag: String,
    /// Changes when rows may have changed with nothing logged: DDL, TRUNCATE, a trigger turned off.
    pub version: String,
    /// What that version is made of, where the feed can tell harmless DDL from the rest.
    pub outline: Arc<Outline>,
    pub cascades: Vec<Cascade>,
    /// Where it or a table that cascades to it is among these, a delete is logged as an update.
    pub versioned: Vec<Name>,
    pub replica: bool,
    /// Something that needs mending, though the coverage holds.
    pub warning: Option<String>,
}

/// The objects in the catalog that a table's rows rest on, by their kinds and names.
pub type Outline = HashMap<(String, String), CatalogRow>;

#[derive(Clone, Debug, PartialEq)]
pub struct CatalogRow {
    /// What can't change without a change to the rows, or to how they are logged.
    pub meaning: String,
    /// What can, such as rights and statistics targets.
    pub trimmings: String,
    /// The transaction that last wrote it.
    pub written_by: String,
}

/// Where a table's changes are read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
pub enum Method {
    /// MySQL and SQLite each have one feed.
    #[default]
    #[strum(to_string = "the database's only feed")]
    Only,
    #[strum(to_string = "logical decoding")]
    Logical,
    #[strum(to_string = "triggers")]
    Triggers,
    #[strum(to_string = "triggers of version 1")]
    FirstTriggers,
}

impl Following {
    pub fn limited(self, coverage: Coverage, advice: impl Into<String>) -> Following {
        Following { coverage, advice: advice.into(), ..self }
    }

    /// The column's bit in a change's `unchanged`, if the feed can tell that it is.
    pub fn unchanged_bit(&self, column: &Column) -> Option<u128> {
        let place = match self.method {
            _ if !column.can_be_logged => return None,
            Method::Logical => self.logged.iter().position(|name| *name == column.name)?,
            _ => column.position,
        };
        1u128.checked_shl(place.try_into().ok()?)
    }

    /// Whether a change says what these columns held before it.
    pub fn has_old_values(&self, columns: &[Column]) -> bool {
        columns.iter().all(|column| column.can_be_logged && self.logged.contains(&column.name))
    }

    pub fn has_new_values(&self, columns: &[Column]) -> bool {
        let is_logged = |name| self.logged.contains(name) || self.logged_when_new.contains(name);
        columns.iter().all(|column| column.can_be_logged && is_logged(&column.name))
    }
}

/// One chain of foreign keys, by which changes to another table reach this one and are not logged for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Cascade {
    /// The table at the chain's far end.
    pub parent: Name,
    /// The parent's columns that the chain refers to.
    pub referred: Vec<Column>,
    /// What becomes of this table's rows when a parent row is deleted, and when those columns change.
    pub on_delete: Option<CascadeEffect>,
    pub on_update: Option<CascadeEffect>,
    /// This table's columns in the chain's first foreign key.
    pub columns: Vec<String>,
    /// Reads, with a row of this table, the `referred` values of the parent row that it leads to.
    /// There are none if the chain can't be followed so.
    pub traced_by: Vec<Column>,
    /// Positions of the parent's own columns by which longer chains are traced.
    pub onward: Vec<usize>,
}

/// What a change to a parent may do to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CascadeEffect {
    /// It stays as it is, but longer chains lead from it to other rows than before.
    Reroute,
    Delete,
    /// Its foreign key is set to null.
    Clear,
    /// Its foreign key gets another value.
    Rewrite,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Coverage {
    /// Changes go unseen, so entries rely on short lifetimes.
    #[default]
    None,
    /// Any change is seen, and drops every entry of the table.
    Table,
    /// A change drops its own keys.
    Keys,
}
