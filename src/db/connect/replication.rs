//! A replication connection to PostgreSQL, which sqlx can't open. It finds its server, password and
//! certificates as every other connection does, and encrypts by sqlx's own code.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use percent_encoding::percent_decode_str;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx_core::net::tls::{self, CertificateInput, TlsConfig};
use sqlx_core::net::{Socket, SocketIntoBox};
use tokio::net::{TcpStream, UnixStream};

use super::postgres::{SPELLING, login};
use super::{certificates, hosts};
use crate::config::database_url::{Host, Server, TlsMode};
use crate::config::{DatabaseUrl, Secret};
use crate::db::{DbError, Fault, Sql, TextRow};

/// A server never takes a connection of another name for a synchronous standby.
pub const APPLICATION_NAME: &str = "seawall_feed";
/// The rest of a longer message is passed over, so that no row has to be held whole.
const LONGEST_MESSAGE: usize = 8 << 20;
const READ_SIZE: usize = 64 << 10;
/// A message's type and length.
const HEADER: usize = 5;

pub struct Wire {
    socket: Box<dyn Socket>,
    /// What one read from the socket goes into.
    chunk: Vec<u8>,
    inbox: BytesMut,
    /// How much of a message that was cut short is still to come.
    to_skip: usize,
    /// The server's process, as it said at login. A pooler makes one up.
    pub backend: u32,
}

/// One message of a stream.
pub struct Copied {
    pub data: Bytes,
    pub is_whole: bool,
}

impl Wire {
    pub async fn for_replication(url: &DatabaseUrl) -> Result<Wire, DbError> {
        Wire::open(url.with_current_password().server(), Some(("replication", "database"))).await
    }

    /// Whether a connection is a session of the server's own, as it is not behind a pooler.
    pub async fn is_direct(url: &DatabaseUrl) -> Result<bool, DbError> {
        let mut wire = Wire::open(url.with_current_password().server(), None).await?;
        let backend: u32 = wire.row("SELECT pg_backend_pid()").await?.number(0);
        let goodbye = |out: &mut BytesMut| {
            frontend::terminate(out);
            Ok(())
        };
        wire.send(goodbye).await?;
        Ok(backend == wire.backend)
    }

    async fn open(server: &Server, mode: Option<(&str, &str)>) -> Result<Wire, DbError> {
        hosts::first_that_works(server, |choice| async move {
            let options = login(server, choice.host, server.session.options())?;
            let socket = connect(server, choice.host, &options).await;
            let socket = socket.map_err(|error| certificates::explain(error.into(), &SPELLING))?;
            let chunk = vec![0; READ_SIZE];
            let mut wire = Wire { socket, chunk, inbox: BytesMut::new(), to_skip: 0, backend: 0 };
            wire.log_in(&options, mode).await?;
            Ok(wire)
        })
        .await
    }

    async fn log_in(
        &mut self,
        options: &PgConnectOptions,
        mode: Option<(&str, &str)>,
    ) -> Result<(), DbError> {
        let user = options.get_username();
        let parameters = [
            Some(("user", user)),
            Some(("application_name", APPLICATION_NAME)),
            Some(("client_encoding", "UTF8")),
            options.get_database().map(|database| ("database", database)),
            options.get_options().map(|arguments| ("options", arguments)),
            mode,
        ];
        self.send(|out| frontend::startup_message(parameters.into_iter().flatten(), out)).await?;

        // Only its URL shows a password that sqlx found in the environment or in `.pgpass`.
        let url = options.clone().username("user").to_url_lossy();
        let password: Vec<u8> = percent_decode_str(url.password().unwrap_or_default()).collect();
        let mut scram = ScramSha256::new(&password, ChannelBinding::unsupported());
        let mut awaits_proof = false;
        let refused = |error: io::Error| DbError::new(Fault::Login, error.to_string());
        loop {
            match self.message().await? {
                Message::AuthenticationCleartextPassword => {
                    self.send(|out| frontend::password_message(&password, out)).await?
                }
                Message::AuthenticationMd5Password(body) => {
                    let hash = md5_hash(user.as_bytes(), &password, body.salt());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?
                }
                Message::AuthenticationSasl(_) => {
                    awaits_proof = true;
                    let first = scram.message();
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, first, out))
                        .await?
                }
                Message::AuthenticationSaslContinue(body) => {
                    scram.update(body.data()).map_err(refused)?;
                    self.send(|out| frontend::sasl_response(scram.message(), out)).await?
                }
                Message::AuthenticationSaslFinal(body) => {
                    scram.finish(body.data()).map_err(refused)?;
                    awaits_proof = false;
                }
                Message::BackendKeyData(body) => self.backend = body.process_id() as u32,
                Message::ReadyForQuery(_) if !awaits_proof => return Ok(()),
                Message::AuthenticationOk
                | Message::ParameterStatus(_)
                | Message::NoticeResponse(_) => {}
                _ => return Err(DbError::new(Fault::Login, "this way to log in is not supported")),
            }
        }
    }

    /// Runs SQL or a replication command, and gives its last row. After a failure it is of no more use.
    pub async fn row(&mut self, sql: impl Into<Sql>) -> Result<TextRow, DbError> {
        let sql = sql.into();
        self.send(|out| frontend::query(sql.as_str(), out)).await?;
        let mut last = TextRow::default();
        loop {
            match self.message().await? {
                Message::DataRow(row) => {
                    let text = |at| String::from_utf8_lossy(&row.buffer()[at]).into_owned();
                    last = TextRow(row.ranges().map(|at| Ok(at.map(text))).collect()?);
                }
                Message::ReadyForQuery(_) => return Ok(last),
                _ => {}
            }
        }
    }

    /// Runs a command that turns the connection into a stream.
    pub async fn start_stream(&mut self, command: &Sql) -> Result<(), DbError> {
        self.send(|out| frontend::query(command.as_str(), out)).await?;
        loop {
            match self.frame().await? {
                (frame, _) if frame[0] == b'W' => return Ok(()),
                (frame, _) => _ = parse(frame)?,
            }
        }
    }

    /// The stream's next message. Nothing is lost if the wait is given up.
    pub async fn receive(&mut self) -> Result<Copied, DbError> {
        loop {
            let (mut frame, is_whole) = self.frame().await?;
            if frame[0] == b'd' {
                frame.advance(HEADER);
                return Ok(Copied { data: frame.freeze(), is_whole });
            }
            if !matches!(parse(frame)?, Message::NoticeResponse(_) | Message::ParameterStatus(_)) {
                return Err(DbError::new(Fault::Unreachable, "the server ended the stream"));
            }
        }
    }

    pub async fn send_to_stream(&mut self, data: &[u8]) -> Result<(), DbError> {
        self.send(|out| frontend::CopyData::new(data).map(|message| message.write(out))).await
    }

    async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<(), DbError> {
        let mut out = BytesMut::new();
        write(&mut out)?;
        while out.has_remaining() {
            let written = self.socket.write(&out).await?;
            out.advance(written);
        }
        Ok(self.socket.flush().await?)
    }

    async fn message(&mut self) -> Result<Message, DbError> {
        parse(self.frame().await?.0)
    }

    /// The next message with its header, and whether it is whole.
    async fn frame(&mut self) -> Result<(BytesMut, bool), DbError> {
        loop {
            let skipped = self.to_skip.min(self.inbox.len());
            self.inbox.advance(skipped);
            self.to_skip -= skipped;
            if let [_, a, b, c, d, ..] = self.inbox[..] {
                let length = (1 + u32::from_be_bytes([a, b, c, d]) as usize).max(HEADER);
                let kept = length.min(LONGEST_MESSAGE);
                if self.inbox.len() >= kept {
                    self.to_skip = length - kept;
                    let frame = self.inbox.split_to(kept);
                    if kept > READ_SIZE {
                        // Or the buffer would stay as large as the longest row made it.
                        self.inbox = BytesMut::from(&self.inbox[..]);
                    }
                    return Ok((frame, kept == length));
                }
            }
            // By way of a slice, since sqlx's sockets differ in what they do to a buffer that grows.
            let read = self.socket.read(&mut &mut self.chunk[..]).await?;
            if read == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            self.inbox.extend_from_slice(&self.chunk[..read]);
        }
    }
}

fn parse(mut frame: BytesMut) -> Result<Message, DbError> {
    match Message::parse(&mut frame)? {
        Some(Message::ErrorResponse(body)) => Err(server_error(&body)),
        Some(message) => Ok(message),
        None => Err(DbError::too_large()),
    }
}

fn server_error(body: &ErrorResponseBody) -> DbError {
    let field = |wanted| {
        let found = body.fields().find(|field| Ok(field.type_() == wanted)).ok().flatten();
        found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned())
    };
    let [code, message, severity] = b"CMV".map(|name| field(name).unwrap_or_default());
    DbError::from_postgres(&code, &message, severity != "ERROR")
}

async fn connect(
    server: &Server,
    host: &Host,
    options: &PgConnectOptions,
) -> sqlx::Result<Box<dyn Socket>> {
    let name = options.get_host().trim_matches(['[', ']']);
    let port = options.get_port();
    let folder = options.get_socket().cloned().or(name.starts_with('/').then(|| name.into()));
    if let Some(folder) = folder {
        return Ok(Box::new(UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).await?));
    }
    let mut socket = match host.address {
        Some(address) => TcpStream::connect((address, port)).await?,
        None => TcpStream::connect((name, port)).await?,
    };
    socket.set_nodelay(true)?;
    let wanted = &server.tls;
    if wanted.mode == TlsMode::Disabled {
        return Ok(Box::new(socket));
    }
    if !agrees_to_tls(&mut socket).await? {
        return match wanted.mode {
            TlsMode::Preferred => Ok(Box::new(socket)),
            _ => Err(sqlx::Error::Tls("server does not support TLS".into())),
        };
    }
    let file = |given: &Option<Secret>, variable| {
        let given = given.as_ref().map(|file| file.expose().to_owned());
        given.or_else(|| std::env::var(variable).ok()).map(CertificateInput::from)
    };
    let authority = file(&wanted.authority, "PGSSLROOTCERT");
    let connector = tls::connector(TlsConfig {
        accept_invalid_certs: wanted.mode < TlsMode::VerifyAuthority,
        accept_invalid_hostnames: wanted.mode < TlsMode::VerifyIdentity,
        root_cert_path: authority
            .as_ref()
            .filter(|_| wanted.authority.is_some() || !wanted.system_only),
        client_cert_path: file(&wanted.certificate, "PGSSLCERT").as_ref(),
        client_key_path: file(&wanted.key, "PGSSLKEY").as_ref(),
    })
    .await?;
    tls::handshake(socket, name, &connector, SocketIntoBox).await
}

async fn agrees_to_tls(socket: &mut TcpStream) -> io::Result<bool> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    Ok(socket.read_u8().await? == b'S')
}
