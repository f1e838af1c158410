//! What a load found for one key that was asked.

use bytes::Bytes;

use super::Failure;
use crate::model::clock::Time;
use crate::model::key::Key;
use crate::store::Life;

#[derive(Clone, Debug)]
pub enum Found {
    Row {
        /// The row's own spelling of the key, if that is another.
        own: Option<Key>,
        row: Bytes,
        life: Life,
        /// The row reflects every change that was applied before this. `None` if it can't be kept.
        as_of: Option<Time>,
        /// It came from the shared tier.
        shared: bool,
    },
    Absent {
        /// As for a row.
        as_of: Option<Time>,
    },
    Failed(Failure),
}
