//! How closely the change feed follows a table.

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
    pub cascades: Vec<Cascade>,
    pub replica: bool,
    /// Something that needs mending, though the coverage holds.
    pub warning: Option<String>,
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

    /// Whether a change says what these columns held before it.
    pub fn has_old_values(&self, columns: &[Column]) -> bool {
        columns.iter().all(|column| column.can_be_logged && self.logged.contains(&column.name))
    }

    pub fn has_new_values(&self, columns: &[Column]) -> bool {
        let is_logged = |name| self.logged.contains(name) || self.logged_when_new.contains(name);
        columns.iter().all(|column| column.can_be_logged && is_logged(&column.name))
    }
}

/// Another table, whose changes reach this one by foreign key and are not logged for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Cascade {
    pub parent: Name,
    pub on_delete: bool,
    /// Positions of the parent's columns whose updates cascade.
    pub on_update: Vec<usize>,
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
