//! Connects to MySQL and MariaDB: with sqlx for queries, and with mysql_async for the binlog.

use mysql_async::{ClientIdentity, Conn, OptsBuilder, SslOpts};
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlSslMode};

use super::certificates::{self, Spelling};
use super::hosts;
use crate::config::database_url::{Host, Server, Tls, TlsMode};
use crate::config::{DatabaseUrl, Secret};
use crate::db::DbError;

const SPELLING: Spelling = Spelling {
    authority: "ssl-ca",
    verify_authority: "ssl-mode=verify_ca",
    required: "ssl-mode=required",
};

/// mysql_async 0.37 forgives a wrong name only if the error's text holds "NotValidForName", which
/// rustls no longer writes. But rustls does quote the name that was asked for, and it compares
/// names only once it has accepted the chain.
const FORGIVEN_NAME: &str = "NotValidForName.invalid";

/// Heartbeats let the server notice a sidecar that is gone. The last variable has MariaDB send its
/// own events as they are.
const BINLOG_SET_UP: &str = "SET @master_heartbeat_period = 30000000000, \
    @source_heartbeat_period = 30000000000, @mariadb_slave_capability = 4";

/// The driver holds an event whole, so a larger one is not read, and is a gap in the feed.
const LARGEST_EVENT: usize = 24 << 20;

pub async fn mysql(url: &DatabaseUrl) -> Result<MySqlConnection, DbError> {
    let server = url.server();
    certificates::check_files(&server.tls, &SPELLING).await?;
    hosts::first_that_works(server, |choice| async move {
        let connection = query_options(server, choice.host).connect().await;
        connection.map_err(|error| certificates::explain(error.into(), &SPELLING))
    })
    .await
}

fn query_options(server: &Server, host: &Host) -> MySqlConnectOptions {
    let tls = &server.tls;
    let mut options = MySqlConnectOptions::new().ssl_mode(match tls.mode {
        TlsMode::Disabled => MySqlSslMode::Disabled,
        TlsMode::Preferred => MySqlSslMode::Preferred,
        TlsMode::Required => MySqlSslMode::Required,
        TlsMode::VerifyAuthority => MySqlSslMode::VerifyCa,
        TlsMode::VerifyIdentity => MySqlSslMode::VerifyIdentity,
    });
    if let Some(name) = &host.name {
        options = options.host(name);
    }
    if let Some(port) = host.port {
        options = options.port(port);
    }
    if let Some(socket) = &host.socket {
        options = options.socket(socket);
    }
    if let Some(user) = &server.user {
        options = options.username(user);
    }
    if let Some(password) = &server.password {
        options = options.password(password.expose());
    }
    if let Some(database) = &server.database {
        options = options.database(database);
    }
    if let Some(file) = &tls.authority {
        options = options.ssl_ca(file.expose());
    }
    if let Some((certificate, key)) = tls.certificate.as_ref().zip(tls.key.as_ref()) {
        options = options.ssl_client_cert(certificate.expose()).ssl_client_key(key.expose());
    }
    if let Some(name) = &tls.server_name {
        options = options.tls_sni_servername(name);
    }
    // `set_up` makes these settings, so that nothing in the URL can change what a row's text means.
    options
        .pipes_as_concat(false)
        .no_engine_substitution(false)
        .timezone(None)
        .set_names(false)
        .disable_statement_logging()
}

/// The connection that MySQL's feed streams the binlog on. `uses_tls` says whether the feed's
/// session does. Of several hosts it takes the one that sessions last reached, and no other,
/// because a position in one server's log means nothing in another's.
pub async fn binlog(url: &DatabaseUrl, uses_tls: bool) -> Result<Conn, DbError> {
    let url = url.with_current_password();
    let server = url.server();
    let host = hosts::choices(server)[server.last_choice.get()].host;
    let options = binlog_options(server, host);
    let wants_tls = uses_tls || server.tls.mode >= TlsMode::Required;
    // This driver can't speak TLS on a Unix socket, where there is no network to guard against.
    if !wants_tls || host.socket.is_some() {
        return Ok(Conn::new(options).await?);
    }
    let connect = async |tls| Conn::new(options.clone().ssl_opts(tls)).await.map_err(DbError::from);
    let tls = binlog_tls(&server.tls).await;
    let ignores_name = server.tls.mode == TlsMode::VerifyAuthority;
    // The real name goes first, since a proxy may route by it.
    let connection = match connect(tls.clone()).await {
        Err(error) if ignores_name && certificates::is_wrong_name(&error) => {
            connect(tls.with_danger_tls_hostname_override(Some(FORGIVEN_NAME))).await
        }
        connection => connection,
    };
    connection.map_err(|error| certificates::explain(error, &SPELLING))
}

fn binlog_options(server: &Server, host: &Host) -> OptsBuilder {
    // What the URL leaves out must have the same default for both drivers.
    let queries = query_options(server, host);
    OptsBuilder::default()
        .ip_or_hostname(queries.get_host().trim_matches(['[', ']']))
        .tcp_port(queries.get_port())
        .socket(host.socket.as_deref())
        .prefer_socket(false)
        .user(Some(queries.get_username()))
        .pass(server.password.as_ref().map(Secret::expose))
        .max_allowed_packet(Some(LARGEST_EVENT))
        .init(vec![BINLOG_SET_UP])
}

async fn binlog_tls(tls: &Tls) -> SslOpts {
    let file = |path: &Secret| std::path::PathBuf::from(path.expose()).into();
    let identity = tls.certificate.as_ref().zip(tls.key.as_ref());
    let identity =
        identity.map(|(certificate, key)| ClientIdentity::new(file(certificate), file(key)));
    let options = SslOpts::default()
        .with_client_identity(identity)
        .with_danger_tls_hostname_override(tls.server_name.clone())
        .with_danger_skip_domain_validation(tls.mode < TlsMode::VerifyIdentity);
    if tls.mode < TlsMode::VerifyAuthority {
        return options.with_danger_accept_invalid_certs(true);
    }
    // sqlx trusts the system's authorities, where this driver would trust a list of its own.
    let system = tokio::task::spawn_blocking(system_authorities).await.unwrap_or_default();
    let roots = system.into_iter().map(Into::into).chain(tls.authority.as_ref().map(file));
    options.with_disable_built_in_roots(true).with_root_certs(roots.collect())
}

/// In DER, and without those that rustls can't read, as one of them would fail the connection.
fn system_authorities() -> Vec<Vec<u8>> {
    let mut found = rustls_native_certs::load_native_certs().certs;
    found.retain(|certificate| rustls::RootCertStore::empty().add(certificate.clone()).is_ok());
    found.iter().map(|certificate| certificate.to_vec()).collect()
}
