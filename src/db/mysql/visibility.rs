//! Whether every commit that is in the binlog can be seen.
//!
//! A row that a [paired read](crate::db::fetch) finds in two versions is being changed. If the change
//! is not in the binlog yet, its event will drop the row, and the committed version may be kept until
//! then. This shows that no change is between the two.

use crate::db::{DbError, Session};

/// MySQL counts the commits that are under way. MariaDB gives the place up to which they have ended.
const QUERY: &str = "
    /* seawall:feed */ /*M! SHOW MASTER STATUS */ /*!80000 SELECT '', LENGTH(@@global.gtid_owned) */;
    SHOW GLOBAL STATUS WHERE variable_name IN ('Binlog_snapshot_file', 'Binlog_snapshot_position',
        'Rpl_semi_sync_master_wait_sessions', 'Ongoing_anonymous_transaction_count', 'Com_xa_end', 'Com_xa_commit')";

/// True only if all that was in the binlog before this call can be seen after it.
pub async fn is_all_visible(session: &mut Session) -> Result<bool, DbError> {
    let rows = session.rows(QUERY).await?;
    let Some((first, variables)) = rows.split_first() else { return Ok(false) };
    let value = |name| variables.iter().find(|row| row.text(0) == name).map(|row| row.text(1));
    let is_zero = |name| value(name) == Some("0");
    let has_ended = match value("Binlog_snapshot_position").and_then(|at| at.parse::<u64>().ok()) {
        // A rotation moves that place past a commit which is waiting for a replica.
        Some(position) => {
            value("Binlog_snapshot_file") == first.get(0)
                && position >= first.number(1)
                && is_zero("Rpl_semi_sync_master_wait_sessions")
        }
        None => first.text(1) == "0" && is_zero("Ongoing_anonymous_transaction_count"),
    };
    // An XA transaction is logged when it is prepared, and may stay unseen for any time after.
    Ok(has_ended && is_zero("Com_xa_end") && is_zero("Com_xa_commit"))
}
