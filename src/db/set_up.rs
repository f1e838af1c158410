//! The settings that our queries rely on, whatever the server's defaults are.

use std::time::Duration;

use super::postgres::Postgres;
use super::{DbError, Dialect, Session, Sql, sql};
use crate::config::DatabaseUrl;

/// The settings that our queries rely on, where this server's defaults differ, in two forms. The first
/// is a prelude. Its settings are local to the message's transaction, so none stays on a pooler's
/// connection, and it gives one row, which says when the server started. The second is for a whole session.
///
/// A SQL_ASCII database holds any bytes, and would fail a whole statement for one value that isn't
/// UTF-8. So it is asked to check nothing, and each value is checked here, where it fails alone.
pub(super) async fn postgres(
    session: &mut Session,
    url: &DatabaseUrl,
    timeout: Duration,
) -> Result<(Sql, Sql), DbError> {
    let differing = "SELECT fix FROM (VALUES
        (current_setting('default_transaction_isolation') = 'read committed',
            'SET TRANSACTION ISOLATION LEVEL READ COMMITTED'),
        (current_setting('TimeZone') = 'UTC', 'SET LOCAL TimeZone = UTC'),
        (current_setting('DateStyle') LIKE 'ISO%', 'SET LOCAL DateStyle = ISO'),
        (current_setting('IntervalStyle') = 'postgres', 'SET LOCAL IntervalStyle = postgres'),
        (current_setting('server_encoding') <> 'SQL_ASCII', 'SET LOCAL client_encoding = SQL_ASCII'),
        (current_setting('bytea_output') = 'hex', 'SET LOCAL bytea_output = hex'),
        (current_setting('jit') = 'off', 'SET LOCAL jit = off'),
        (current_setting('extra_float_digits')::int > 0, 'SET LOCAL extra_float_digits = 1')
        ) setting (fine, fix) WHERE NOT fine";
    let fixes: String =
        session.rows(differing).await?.iter().flat_map(|row| [row.text(0), ";"]).collect();
    // Each fix is one of the statements above, as the server sent it back.
    let lasting = fixes
        .replace("SET LOCAL", "SET")
        .replace("SET TRANSACTION", "SET SESSION CHARACTERISTICS AS TRANSACTION");
    let timeout = timeout.as_millis();
    let lasting =
        sql!("{fixes}SET statement_timeout = {timeout}", fixes = Sql::verbatim(lasting), timeout);
    let fixes = Sql::verbatim(fixes);
    // Another of a pooler's clients may have left its own search path on the connection.
    let schemas = url.server().session.schemas.as_deref().map(|schemas| Postgres.text(schemas));
    let path = schemas.map(|schemas| sql!(", set_config('search_path', {schemas}, true)", schemas));
    let path = path.unwrap_or_default();
    let prelude = sql!(
        "{fixes}SET LOCAL statement_timeout = {timeout};SELECT pg_postmaster_start_time(){path};",
        fixes,
        timeout,
        path
    );
    Ok((prelude, lasting))
}

pub(super) async fn mysql(session: &mut Session, timeout: Duration) -> Result<(), DbError> {
    // Each server skips the other's version comment: MariaDB ignores those for MySQL 5.7 and later.
    let sql = sql!(
        "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = '', autocommit = 1,
             sql_quote_show_create = 1, sql_select_limit = 18446744073709551615, lock_wait_timeout = {whole_seconds}
             /*!50708 , max_execution_time = {milliseconds} */ /*M! , max_statement_time = {seconds:.3} */;
         SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        whole_seconds = timeout.as_secs() + 1,
        milliseconds = timeout.as_millis(),
        seconds = timeout.as_secs_f64(),
    );
    session.run(&sql, |_, _| {}).await
}

/// What takes the prelude's place in the first message of a transaction.
///
/// The transaction holds one table's lock while it asks for the next, and so can deadlock with a
/// migration. It gives up long before the server would look for a victim, and so is always the loser.
/// If the sidecar freezes, the server ends it.
pub(super) fn postgres_moment(prelude: &Sql, timeout: Duration) -> Sql {
    sql!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = 100; \
         SET LOCAL idle_in_transaction_session_timeout = {milliseconds};{prelude}",
        milliseconds = timeout.as_millis(),
        prelude =
            prelude.replace("SET TRANSACTION ISOLATION LEVEL READ COMMITTED;", &Sql::default())
    )
}

/// If the sidecar freezes, the server ends the session, and its locks with it.
pub(super) fn mysql_moment(timeout: Duration) -> Sql {
    sql!(
        "SET wait_timeout = {whole_seconds}; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY",
        whole_seconds = timeout.as_secs() + 1
    )
}

pub(super) const END_MYSQL_MOMENT: &str =
    "COMMIT AND NO CHAIN NO RELEASE; SET wait_timeout = DEFAULT";
