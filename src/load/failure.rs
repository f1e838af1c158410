//! Why a key has no answer.

use crate::db::Unreadable;
use crate::guard::Refusal;
use crate::model::key::BadKey;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the database denies the sidecar's user this table")]
    Denied,
    #[error("the query failed")]
    Query,
    #[error("the database did not answer in time")]
    Timeout,
    #[error("too many keys are waiting for the database")]
    Overloaded,
    #[error("this client has used up its share of the query budget")]
    PastShare,
    #[error("a replica can't give a strict read")]
    Replica,
    #[error(
        "the table can't be served until its columns have been read from the database; see /admin/status"
    )]
    Undescribed,
    #[error("the document selects a column that its table no longer has; see /admin/status")]
    BrokenDocument,
    #[error("the document can't be read as one moment of the database just now")]
    NotOneMoment,
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    BadKey(BadKey),
    #[error("a row may come to {mebibytes} MiB at most, which is a ninth of max_in_flight")]
    RowTooLarge { mebibytes: usize },
    #[error("too many large answers or waiting requests are under way")]
    NoRoom,
}

impl Failure {
    /// Whether the database did answer, so that no older answer may stand in.
    pub fn is_about_the_row(&self) -> bool {
        matches!(self, Failure::BadKey(_) | Failure::Unreadable(_) | Failure::RowTooLarge { .. })
    }
}
