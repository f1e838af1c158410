//! Which server a session has reached.

use std::path::Path;

use super::sqlite::file_identity;
use super::{DbError, Fault, Session, TextRow};
use crate::config::Engine;

/// Expressions that together tell one server from another.
pub const SERVER_IDENTITY: &str = "@@server_id, @@hostname, @@datadir /*!50708 , @@server_uuid */";

/// Which database a session has reached, by whatever address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub database: String,
    /// Tells it from a copy of itself, where `database` can't.
    pub instance: String,
}

impl Identity {
    pub async fn of(session: &mut Session) -> Result<Identity, DbError> {
        match session.engine() {
            Engine::Postgres => postgres(session).await,
            Engine::MySql => mysql(session).await,
            Engine::Sqlite => sqlite(session).await,
        }
    }
}

async fn postgres(session: &mut Session) -> Result<Identity, DbError> {
    let cluster = match session.row("SELECT system_identifier FROM pg_control_system()").await {
        Err(error) if matches!(error.fault, Fault::Denied | Fault::Schema) => TextRow::default(),
        cluster => cluster?,
    };
    let about = "SELECT concat_ws(' ', current_setting('port'), current_database()), pg_postmaster_start_time()";
    let about = session.row(about).await?;
    Ok(Identity {
        database: format!("{} {}", cluster.text(0), about.text(0)),
        instance: about.text(1).into(),
    })
}

async fn mysql(session: &mut Session) -> Result<Identity, DbError> {
    let about = format!("SELECT CONCAT_WS(' ', {SERVER_IDENTITY}, @@port, DATABASE())");
    Ok(Identity { database: session.row(&about).await?.text(0).into(), instance: String::new() })
}

async fn sqlite(session: &mut Session) -> Result<Identity, DbError> {
    let file = session.row("SELECT file FROM pragma_database_list").await?;
    let created = Path::new(file.text(0)).metadata().and_then(|file| file.created()).ok();
    Ok(Identity {
        database: format!("{:?} {created:?}", file_identity(file.text(0).as_ref())),
        instance: String::new(),
    })
}
