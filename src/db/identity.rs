//! Which server a session has reached, and as whom.
//!
//! An address proves nothing: a replica can be promoted behind it, and a server that crashed comes
//! back without its last commits.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::sqlite::file_identity;
use super::{DbError, Fault, Session, TextRow, sql};
use crate::config::Engine;

/// Expressions that together tell one MySQL server from another, though not from a copy of itself.
pub const MYSQL_SERVER: &str = "@@server_id, @@hostname, @@datadir /*!50708 , @@server_uuid */";

/// Names one run of a MySQL server: the second in which it began, and the end of a `UUID()`, which
/// is drawn at random then. Two containers of one image may differ in nothing else.
pub const MYSQL_RUN: &str = "CONCAT((UUID_SHORT() >> 24) & 4294967295, RIGHT(UUID(), 18))";

/// Two sessions with equal identities read the same rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The same across restarts, and for copies of one database.
    pub database: String,
    /// Changes when the server starts, recovers from a crash or is promoted.
    pub run: String,
    /// The role that reads.
    pub role: String,
    /// A digest of the URL. A view can read the settings that it asks for, such as a tenant's id.
    pub url: u64,
}

impl Identity {
    pub async fn of(session: &mut Session) -> Result<Identity, DbError> {
        match session.engine() {
            Engine::Postgres => Ok(postgres(session).await?.0),
            Engine::MySql => mysql(session).await,
            Engine::Sqlite => sqlite(session).await,
        }
    }
}

/// Whether the server refuses writes, as a replica does, and a primary that was switched away from.
pub async fn is_read_only(session: &mut Session) -> Result<bool, DbError> {
    let sql = match session.engine() {
        Engine::Postgres => "SELECT current_setting('transaction_read_only') = 'on'",
        Engine::MySql => "SELECT @@global.read_only NOT IN ('0', 'OFF')",
        Engine::Sqlite => return Ok(false),
    };
    Ok(session.row(sql).await?.flag(0))
}

async fn postgres(session: &mut Session) -> Result<(Identity, PostgresRun), DbError> {
    const CLUSTER: &str = "(SELECT system_identifier FROM pg_control_system())";
    const LOG: &str = "
        CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_insert_lsn()), 8) END,
        (SELECT checkpoint_lsn - '0/0' FROM pg_control_checkpoint() WHERE checkpoint_time <= pg_postmaster_start_time())";
    let mut about = Ok(TextRow::default());
    // Hosted servers withhold some of these functions.
    for (cluster, log) in [(CLUSTER, LOG), (CLUSTER, "NULL"), ("NULL", "NULL")] {
        let sql = sql!(
            "SELECT {cluster}, concat_ws(' ', current_setting('port'), current_database()),
                    concat_ws(' ', current_user, session_user), extract(epoch FROM pg_postmaster_start_time()),
                    (SELECT extract(epoch FROM stats_reset) FROM pg_stat_archiver), {log}",
            cluster,
            log
        );
        about = session.row(&sql).await;
        let is_withheld =
            |error: &DbError| matches!(error.fault, Fault::Denied | Fault::Schema | Fault::Table);
        if !about.as_ref().is_err_and(is_withheld) {
            break;
        }
    }
    let about = about?;
    let run = PostgresRun {
        started: about.text(3).into(),
        recovered: about.text(4).into(),
        timeline: about.get(5).map(String::from),
        began_at_lsn: about.text(6).parse().ok(),
    };
    let identity = Identity {
        database: format!("{} {}", about.text(0), about.text(1)),
        run: run.name(),
        role: about.text(2).into(),
        url: session.url_digest,
    };
    Ok((identity, run))
}

/// One unbroken run of a PostgreSQL server, in which no commit that was seen is ever taken back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PostgresRun {
    /// When the postmaster started, in seconds since the Unix epoch.
    pub started: String,
    /// When the statistics were last reset. A crash resets them, also one that the postmaster
    /// outlives, and a clean restart doesn't.
    pub recovered: String,
    /// A promotion starts a new one. It is unknown on a standby.
    pub timeline: Option<String>,
    /// Where the log ended when this run began, if its first checkpoint is still to come.
    #[serde(skip)]
    pub began_at_lsn: Option<u64>,
}

impl PostgresRun {
    pub async fn of(session: &mut Session) -> Result<PostgresRun, DbError> {
        Ok(postgres(session).await?.1)
    }

    pub fn name(&self) -> String {
        let timeline = self.timeline.as_deref().unwrap_or_default();
        format!("{} {} {timeline}", self.started, self.recovered)
    }
}

async fn mysql(session: &mut Session) -> Result<Identity, DbError> {
    let database = sql!("CONCAT_WS(' ', {MYSQL_SERVER}, @@port, DATABASE())", MYSQL_SERVER);
    let about = session
        .row(sql!("SELECT {database}, {MYSQL_RUN}, CURRENT_USER()", database, MYSQL_RUN))
        .await?;
    Ok(Identity {
        database: about.text(0).into(),
        run: about.text(1).into(),
        role: about.text(2).into(),
        url: session.url_digest,
    })
}

async fn sqlite(session: &mut Session) -> Result<Identity, DbError> {
    let file = session.row("SELECT file FROM pragma_database_list").await?;
    let created = Path::new(file.text(0)).metadata().and_then(|file| file.created()).ok();
    Ok(Identity {
        database: format!("{:?} {created:?}", file_identity(file.text(0).as_ref())),
        run: String::new(),
        role: String::new(),
        url: session.url_digest,
    })
}
