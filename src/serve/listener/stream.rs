//! A client's socket, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// One record. No budget counts what TLS holds, so it gets no more than this to send at a time.
const TLS_BUFFER: usize = 16 << 10;

pub enum ClientStream {
    Tcp(TcpStream),
    Unix(UnixStream),
    Tls(Box<Secured>),
}

/// A write ends only once its bytes have left, as with a bare socket. So the layers above need no
/// flush, and still see a client that is slow.
pub struct Secured {
    stream: TlsStream<TcpStream>,
    /// How much of the write under way TLS has taken. Its caller offers the same bytes until it ends.
    taken: usize,
}

macro_rules! on_socket {
    ($stream:expr, $socket:ident => $work:expr) => {
        match $stream {
            ClientStream::Tcp($socket) => $work,
            ClientStream::Unix($socket) => $work,
            ClientStream::Tls(secured) => {
                let $socket = &mut secured.stream;
                $work
            }
        }
    };
}

impl ClientStream {
    /// With a `config`, a TCP connection must speak TLS. `None` if its handshake fails.
    pub async fn secured(self, config: Option<Arc<ServerConfig>>) -> Option<ClientStream> {
        let (tcp, config) = match (self, config) {
            (ClientStream::Tcp(tcp), Some(config)) => (tcp, config),
            (plain, _) => return Some(plain),
        };
        // Boxed, so that the tasks of plain connections stay small.
        let handshake = Box::pin(tokio::time::timeout(
            HANDSHAKE_PATIENCE,
            TlsAcceptor::from(config).accept(tcp),
        ));
        let stream = handshake.await.ok()?;
        let mut stream =
            stream.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed")).ok()?;
        stream.get_mut().1.set_buffer_limit(Some(TLS_BUFFER));
        Some(ClientStream::Tls(Box::new(Secured { stream, taken: 0 })))
    }

    /// Whether a read may give something. If not, the task is woken when it may.
    #[inline]
    pub fn is_readable(&self, cx: &mut Context<'_>) -> bool {
        match self {
            ClientStream::Tcp(tcp) => tcp.poll_read_ready(cx).is_ready(),
            ClientStream::Unix(unix) => unix.poll_read_ready(cx).is_ready(),
            ClientStream::Tls(secured) => {
                let (tcp, tls) = secured.stream.get_ref();
                !tls.wants_read() || tcp.poll_read_ready(cx).is_ready()
            }
        }
    }
}

impl Secured {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.taken == 0 {
            self.taken = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, parts))?;
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        Poll::Ready(Ok(std::mem::take(&mut self.taken)))
    }
}

impl AsyncRead for ClientStream {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        on_socket!(self.get_mut(), socket => Pin::new(socket).poll_read(cx, buffer))
    }
}

impl AsyncWrite for ClientStream {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            ClientStream::Tls(secured) => secured.poll_write(cx, &[IoSlice::new(bytes)]),
            plain => on_socket!(plain, socket => Pin::new(socket).poll_write(cx, bytes)),
        }
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            ClientStream::Tls(secured) => secured.poll_write(cx, parts),
            plain => on_socket!(plain, socket => Pin::new(socket).poll_write_vectored(cx, parts)),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_socket!(self.get_mut(), socket => Pin::new(socket).poll_shutdown(cx))
    }
}
