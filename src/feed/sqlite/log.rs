//! The table that the triggers write to.

use crate::db::{DbError, Session};

/// The log trims itself, but never deletes its newest entry, so ids only grow. Each entry has a
/// random nonce, which tells this log from a copy that has since had other writes.
pub const CREATE: &str = include_str!("../../../migrations/feed/sqlite/1/log.sql");
/// The most columns that can be logged for one table: the log has this many `value_` columns.
pub const WIDTH: usize = 12;

pub const FOREIGN_LOG: &str = "seawall_log is not the table that Seawall makes";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Log {
    Ours,
    Missing,
    /// Something else has its name.
    Foreign,
}

impl Log {
    pub async fn find(session: &mut Session) -> Result<Log, DbError> {
        let sql = "SELECT type, (SELECT group_concat(name) FROM pragma_table_xinfo('seawall_log'))
                   FROM sqlite_master WHERE name = 'seawall_log' COLLATE NOCASE AND type <> 'trigger'";
        let found = session.row(sql).await?;
        let values: String = (1..=WIDTH).map(|n| format!(",value_{n}")).collect();
        Ok(match found.get(0) {
            None => Log::Missing,
            Some("table") if found.text(1) == format!("id,nonce,tag,present{values}") => Log::Ours,
            Some(_) => Log::Foreign,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_has_a_column_for_each_value() {
        assert_eq!(CREATE.matches(", value_").count(), WIDTH);
    }
}
