//! How closely the change feed follows a table.

use serde::{Deserialize, Serialize};

use super::Name;

/// What the change feed can tell about a table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Following {
    /// The best that any key of this table can get.
    pub coverage: Coverage,
    /// Why a key may get less than [`Coverage::Keys`], and what to do about it.
    pub advice: String,
    /// The columns whose old and new values a change carries.
    pub logged: Vec<String>,
    /// The feed's own name for the table.
    pub tag: String,
    /// Changes when rows may have changed with nothing logged: DDL, TRUNCATE, a trigger turned off.
    pub version: String,
    pub cascades: Vec<Cascade>,
    pub replica: bool,
    /// What the operator should know or do, whatever the coverage.
    pub warning: Option<String>,
}

impl Following {
    pub fn limited(self, coverage: Coverage, advice: impl Into<String>) -> Following {
        Following { coverage, advice: advice.into(), ..self }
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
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
