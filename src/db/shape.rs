//! The form of a table's cached keys and rows.

use serde::{Deserialize, Serialize};

use super::Coverage;
use crate::model::key::{Key, KeyFormat};
use crate::model::row;

/// All that is needed to serve a table's cached rows. When it changes, the entries are dropped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub key_columns: Vec<String>,
    pub key: KeyFormat,
    /// A stored row's fields: the served columns, then any that only TTL rules or `identity` read.
    pub columns: Vec<String>,
    pub served: usize,
    pub coverage: Coverage,
    pub replica: bool,
    /// Equal only where the same key means the same bytes, read by the same role.
    pub digest: u64,
    /// Set where the feed doesn't give a changed row's old key, but only these columns of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<RowIdentity>,
}

/// The columns that tell a table's rows apart in its feed, where those are not its key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowIdentity {
    /// Where they stand in [`Shape::columns`].
    pub places: Vec<usize>,
    pub format: KeyFormat,
}

impl RowIdentity {
    /// `None` if a value has no form as a key, as a date of `infinity` hasn't.
    pub fn of_row(&self, row: &[u8]) -> Option<Key> {
        let text = |place: &usize| row::fields(row).nth(*place)?.text();
        let parts: Vec<_> = self.places.iter().map(text).collect::<Option<_>>()?;
        self.format.parse(&parts).ok()
    }
}

impl Shape {
    pub fn is_followed(&self) -> bool {
        self.coverage != Coverage::None
    }

    /// Why a Bloom filter can't serve this table, if it can't.
    pub fn unfilterable(&self) -> Option<&'static str> {
        match self.coverage {
            _ if !self.key.is_exact() => Some("only the database can compare these keys"),
            Coverage::Table => Some("every change would drop it"),
            _ => None,
        }
    }
}
