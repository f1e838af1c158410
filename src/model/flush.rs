//! Why all of a table's entries were dropped. One enum feeds the log, the status and the metrics.

use serde::{Deserialize, Serialize};
use strum::EnumCount;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    EnumCount,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum FlushCause {
    Definition,
    Statement,
    BulkWrite,
    Cascade,
    UnknownKey,
    Coverage,
    Gap,
    Server,
    Operator,
}

impl FlushCause {
    /// For the log.
    pub fn explanation(self) -> &'static str {
        match self {
            FlushCause::Definition => "it was truncated, or its definition or settings changed",
            FlushCause::Statement => {
                "the binlog has a statement, in place of rows, that may have changed it"
            }
            FlushCause::BulkWrite => "a write changed more rows than the feed lists",
            FlushCause::Cascade => "a foreign key cascaded to rows that can't be named",
            FlushCause::UnknownKey => "the feed could not tell which key a change was to",
            FlushCause::Coverage => {
                "something that it depends on changed, and the feed can't say which rows"
            }
            FlushCause::Gap => "the feed may have missed changes",
            FlushCause::Server => "the database restarted, or is another server than before",
            FlushCause::Operator => "an operator asked for that",
        }
    }
}
