//! Opens each driver's connection to the database that a URL names.

use std::path::PathBuf;
use std::str::FromStr;

use mysql_async::{ClientIdentity, Conn, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlSslMode};
use sqlx::postgres::{PgConnectOptions, PgConnection};

use super::{DbError, Fault};
use crate::config::DatabaseUrl;

pub(super) async fn postgres(url: &DatabaseUrl) -> Result<PgConnection, DbError> {
    // PgBouncer refuses `extra_float_digits` at start-up.
    let mut options = PgConnectOptions::from_str(url.secret.expose())?.extra_float_digits(None);
    if options.get_application_name().is_none() {
        options = options.application_name("seawall");
    }
    Ok(options.disable_statement_logging().connect().await?)
}

pub(super) async fn mysql(url: &DatabaseUrl) -> Result<MySqlConnection, DbError> {
    // `set_up` makes these settings, so that nothing in the URL can change what a row's text means.
    let options = MySqlConnectOptions::from_str(url.secret.expose())?
        .pipes_as_concat(false)
        .no_engine_substitution(false)
        .timezone(None)
        .set_names(false);
    Ok(options.disable_statement_logging().connect().await?)
}

/// The connection that MySQL's feed streams the binlog on.
pub async fn binlog(url: &DatabaseUrl, uses_tls: bool) -> Result<Conn, DbError> {
    Ok(Conn::new(options(url.secret.expose(), uses_tls)?).await?)
}

/// The same server, user and TLS as the other connections, for this other driver.
fn options(text: &str, uses_tls: bool) -> Result<OptsBuilder, DbError> {
    let given = MySqlConnectOptions::from_str(text)?;
    let url =
        url::Url::parse(text).map_err(|error| DbError::new(Fault::Login, error.to_string()))?;
    let file = |names: [&str; 2]| {
        let (_, path) = url.query_pairs().find(|(name, _)| names.contains(&name.as_ref()))?;
        Some(PathBuf::from(path.as_ref()).into())
    };
    let mode = given.get_ssl_mode();
    let identity = file(["sslcert", "ssl-cert"]).zip(file(["sslkey", "ssl-key"]));
    let tls = SslOpts::default()
        .with_root_certs(file(["sslca", "ssl-ca"]).into_iter().collect())
        .with_client_identity(
            identity.map(|(certificate, key)| ClientIdentity::new(certificate, key)),
        )
        .with_danger_accept_invalid_certs(!matches!(
            mode,
            MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity
        ))
        .with_danger_skip_domain_validation(!matches!(mode, MySqlSslMode::VerifyIdentity));
    let required = !matches!(mode, MySqlSslMode::Disabled | MySqlSslMode::Preferred);
    Ok(OptsBuilder::default()
        .ip_or_hostname(given.get_host().trim_matches(['[', ']']))
        .tcp_port(given.get_port())
        .socket(given.get_socket().map(|path| path.to_string_lossy()))
        .prefer_socket(false)
        .user(Some(given.get_username()))
        .pass(url.password().map(|password| percent_decode_str(password).decode_utf8_lossy()))
        .ssl_opts((uses_tls || required).then_some(tls))
        .max_allowed_packet(Some(1 << 30))
        // Heartbeats let the server notice a sidecar that is gone. The other has MariaDB send its own events as they are.
        .init(vec!["SET @master_heartbeat_period = 30000000000, @source_heartbeat_period = 30000000000, @mariadb_slave_capability = 4"]))
}
