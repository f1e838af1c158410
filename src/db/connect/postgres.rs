//! Connects to PostgreSQL, and makes sure that the session is the one that the URL asks for.

use sqlx::postgres::{PgConnectOptions, PgConnection, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, Row};

use super::certificates::{self, Spelling};
use super::hosts::{self, Choice};
use crate::config::database_url::{Host, Server, ServerRole, SessionOptions, TlsMode};
use crate::config::{DatabaseUrl, Secret};
use crate::db::postgres::Postgres;
use crate::db::{DbError, Dialect, Fault, Sql, sql};

pub(super) const SPELLING: Spelling = Spelling {
    authority: "sslrootcert",
    verify_authority: "sslmode=verify-ca",
    required: "sslmode=require",
};

pub async fn postgres(url: &DatabaseUrl) -> Result<PgConnection, DbError> {
    let server = url.server();
    certificates::check_files(&server.tls, &SPELLING).await?;
    hosts::first_that_works(server, |choice| connect(server, choice)).await
}

async fn connect(server: &Server, choice: Choice<'_>) -> Result<PgConnection, DbError> {
    let session = &server.session;
    let mut connection = match open(server, choice.host, session.options_with_schemas()).await {
        // A pooler may refuse the option. The role's own search path may be the right one anyway.
        Err(error) if session.schemas.is_some() && is_refused_option(&error) => {
            open(server, choice.host, session.options()).await?
        }
        connection => connection?,
    };
    check_role(&mut connection, choice.role).await?;
    if let Some(schemas) = &session.schemas {
        check_schemas(&mut connection, schemas).await?;
    }
    check_settings(&mut connection, session).await?;
    Ok(connection)
}

fn is_refused_option(error: &DbError) -> bool {
    error.to_string().contains("unsupported startup parameter")
}

async fn open(
    server: &Server,
    host: &Host,
    arguments: Option<Secret>,
) -> Result<PgConnection, DbError> {
    let tls = &server.tls;
    let mut options = login(server, host, arguments)?.ssl_mode(match tls.mode {
        TlsMode::Disabled => PgSslMode::Disable,
        TlsMode::Preferred => PgSslMode::Prefer,
        TlsMode::Required => PgSslMode::Require,
        TlsMode::VerifyAuthority => PgSslMode::VerifyCa,
        TlsMode::VerifyIdentity => PgSslMode::VerifyFull,
    });
    if tls.system_only {
        options = options.ssl_root_cert_from_pem(Vec::new());
    }
    if let Some(file) = &tls.authority {
        options = options.ssl_root_cert(file.expose());
    }
    if let Some(file) = &tls.certificate {
        options = options.ssl_client_cert(file.expose());
    }
    if let Some(file) = &tls.key {
        options = options.ssl_client_key(file.expose());
    }
    let options = options
        .application_name(server.session.application_name.as_deref().unwrap_or("seawall"))
        // PgBouncer refuses `extra_float_digits` at start-up.
        .extra_float_digits(None)
        .disable_statement_logging();
    options.connect().await.map_err(|error| certificates::explain(error.into(), &SPELLING))
}

/// Only by way of a URL does sqlx take `options` as they are, and look in `.pgpass` for this host.
pub(super) fn login(
    server: &Server,
    host: &Host,
    arguments: Option<Secret>,
) -> Result<PgConnectOptions, DbError> {
    let port = host.port.map(|port| port.to_string());
    let address = host.address.map(|address| address.to_string());
    let given = [
        ("host", host.name.as_deref()),
        ("host", host.socket.as_deref()),
        ("port", port.as_deref()),
        ("hostaddr", address.as_deref()),
        ("user", server.user.as_deref()),
        ("password", server.password.as_ref().map(Secret::expose)),
        ("dbname", server.database.as_deref()),
        ("options", arguments.as_ref().map(Secret::expose)),
    ];
    let given = given.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    Ok(format!("postgres://?{query}").parse()?)
}

async fn check_role(connection: &mut PgConnection, role: ServerRole) -> Result<(), DbError> {
    let condition = match role {
        ServerRole::Any | ServerRole::PreferStandby => return Ok(()),
        ServerRole::ReadWrite => "current_setting('transaction_read_only') = 'off'",
        ServerRole::ReadOnly => "current_setting('transaction_read_only') = 'on'",
        ServerRole::Primary => "NOT pg_is_in_recovery()",
        ServerRole::Standby => "pg_is_in_recovery()",
    };
    if holds(connection, condition).await? {
        return Ok(());
    }
    // A failover may be under way, so waiting can cure this.
    let message = format!("the server is not {role}, as target_session_attrs asks");
    Err(DbError::new(Fault::Unreachable, message))
}

/// A pooler may drop the option in silence, and another of its clients may have left the wanted
/// path on this one connection. So the session's default must be right as well as its present path.
async fn check_schemas(connection: &mut PgConnection, schemas: &str) -> Result<(), DbError> {
    let in_effect = "SELECT current_schemas(false)::text";
    let sql = sql!(
        "{in_effect}; SET LOCAL search_path TO DEFAULT; {in_effect};
         SELECT set_config('search_path', {schemas}, true); {in_effect}",
        in_effect,
        schemas = Postgres.text(schemas)
    );
    let message = match &first_column(connection, sql).await?[..] {
        [_, _, _, wanted] if wanted == "{}" => {
            format!("the URL's schema, {schemas}, does not exist, or this role has no USAGE on it")
        }
        [present, default, _, wanted] if present == wanted && default == wanted => return Ok(()),
        _ => format!(
            "the URL's schema did not reach the server, as happens behind a pooler; run ALTER ROLE \
             … SET search_path = {schemas}, or remove the option and put the schema in each \
             table's `source`"
        ),
    };
    Err(DbError::new(Fault::Login, message))
}

/// Makes sure that no pooler dropped a setting that chooses rows: the search path, the role, or
/// one of the application's own, which have a dot in their names.
async fn check_settings(
    connection: &mut PgConnection,
    session: &SessionOptions,
) -> Result<(), DbError> {
    for setting in session.settings() {
        let chooses_rows = match setting.name.as_str() {
            "search_path" => session.schemas.is_none(),
            name => name == "role" || name.contains('.'),
        };
        if !chooses_rows {
            continue;
        }
        let name = Postgres.text(&setting.name);
        let value = Postgres.text(&setting.value);
        // The server may show an extension's setting in other units than it was given in.
        let arrived = sql!(
            "current_setting({name}, true) = {value}
             OR EXISTS (SELECT FROM pg_settings WHERE lower(name) = {name} AND source = 'client')",
            name,
            value
        );
        if !holds(connection, arrived).await? {
            let message = format!(
                "{0} in `options` did not reach the server, as happens behind a pooler; connect \
                 directly, or use ALTER ROLE … SET {0}",
                setting.name
            );
            return Err(DbError::new(Fault::Login, message));
        }
    }
    Ok(())
}

async fn holds(connection: &mut PgConnection, condition: impl Into<Sql>) -> Result<bool, DbError> {
    let sql = sql!("SELECT (({condition}) IS TRUE)::text", condition = condition.into());
    Ok(first_column(connection, sql).await? == ["true"])
}

/// Sends one message and prepares nothing, so that nothing stays on a pooler's connection.
async fn first_column(connection: &mut PgConnection, sql: Sql) -> Result<Vec<String>, DbError> {
    let rows = connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql.as_str()))).await?;
    Ok(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
}
