//! The form of a table's cached keys and rows.

use serde::{Deserialize, Serialize};

use super::Coverage;
use crate::model::key::KeyFormat;

/// All that is needed to serve a table's cached rows. When it changes, the entries are dropped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub key_columns: Vec<String>,
    pub key: KeyFormat,
    /// A stored row's fields: the served columns, then any that only TTL rules read.
    pub columns: Vec<String>,
    pub served: usize,
    pub coverage: Coverage,
    pub replica: bool,
    /// Equal only where the same key means the same bytes, read by the same role.
    pub digest: u64,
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
