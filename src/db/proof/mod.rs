//! Proves what a served row depends on, and which partial indexes hold for a `where`.
//!
//! A feed reports changes to rows. It can vouch for an answer only if nothing else goes into that
//! answer, so everything here accepts what it recognises and leaves the rest unproved.

mod calls;
mod expression;
mod implication;
mod mysql;
mod postgres;
mod postgres_view;
mod sqlite;
pub mod syntax;
pub mod view_keys;
mod vocabulary;

pub use self::implication::implied_conditions;
use super::{DbError, Name, Plan, Session};
use crate::config::Engine;

/// What decides which rows a key finds, and their values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dependence {
    /// The stored rows alone.
    Rows,
    /// Also a setting that holds still for one sidecar but may differ for another.
    RowsAndSettings,
    /// Perhaps something that no feed follows. The text names the part that is in doubt.
    Unproved(String),
}

/// Why a proof stopped short.
enum ProofError {
    Unproved(String),
    Database(DbError),
}

impl From<DbError> for ProofError {
    fn from(error: DbError) -> ProofError {
        ProofError::Database(error)
    }
}

impl ProofError {
    /// `part` is the SQL or the type that is in doubt, and `place` is where it was found.
    fn at(place: &str, part: impl std::fmt::Display) -> ProofError {
        ProofError::Unproved(format!(
            "{place} is not proved to depend on stored rows alone, because of {part}"
        ))
    }
}

const WHERE: &str = "`where`";

pub async fn dependence(session: &mut Session, plan: &Plan) -> Result<Dependence, DbError> {
    let proved = match plan.engine {
        Engine::Postgres => postgres::prove(session, plan).await,
        Engine::MySql => mysql::prove(session, plan).await,
        Engine::Sqlite => sqlite::prove(session, plan).await,
    };
    match proved {
        Ok(dependence) => Ok(dependence),
        Err(ProofError::Unproved(why)) => Ok(Dependence::Unproved(why)),
        Err(ProofError::Database(error)) => Err(error),
    }
}

/// All that a view's rows are made from, through any number of other views.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ViewReads {
    pub tables: Vec<Name>,
    /// The views whose definitions have to be watched, itself among them.
    pub views: Vec<Name>,
}

/// Gives the part that is in doubt, unless it is proved that the view reads nothing else.
pub async fn view_reads(
    session: &mut Session,
    view: &Name,
) -> Result<Result<ViewReads, String>, DbError> {
    let proved = match session.engine() {
        Engine::Postgres => postgres_view::reads(session, view).await,
        Engine::MySql => mysql::view_reads(session, view).await,
        Engine::Sqlite => sqlite::view_reads(session, &view.table).await,
    };
    match proved {
        Ok(reads) => Ok(Ok(reads)),
        Err(ProofError::Unproved(why)) => Ok(Err(why)),
        Err(ProofError::Database(error)) => Err(error),
    }
}
