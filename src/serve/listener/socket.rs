//! A listening socket, on a port or a path.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

use crate::config::Address;

pub type Stream = Either<TcpStream, UnixStream>;

pub struct Server {
    socket: Socket,
    address: Address,
}

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Server {
    pub fn bind(address: &Address) -> io::Result<Server> {
        match address {
            Address::Tcp(address) => {
                let socket =
                    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                socket.set_reuseaddr(true)?;
                socket.bind(*address)?;
                let listener = socket.listen(4096)?;
                Ok(Server {
                    address: Address::Tcp(listener.local_addr()?),
                    socket: Socket::Tcp(listener),
                })
            }
            Address::Unix(path) => {
                remove_if_abandoned(path);
                Ok(Server {
                    socket: Socket::Unix(UnixListener::bind(path)?),
                    address: address.clone(),
                })
            }
        }
    }

    /// With the port that was chosen, if it was given as 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub(super) async fn accept(&self) -> Stream {
        loop {
            let accepted = match &self.socket {
                Socket::Unix(listener) => {
                    listener.accept().await.map(|(stream, _)| Either::Right(stream))
                }
                Socket::Tcp(listener) => listener.accept().await.map(|(stream, _)| {
                    // With Nagle's algorithm on, pipelined answers stall for 40 ms.
                    _ = stream.set_nodelay(true);
                    Either::Left(stream)
                }),
            };
            match accepted {
                Ok(stream) => return stream,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "can't accept a connection");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            _ = std::fs::remove_file(path);
        }
    }
}

/// A killed process leaves its socket's file behind.
fn remove_if_abandoned(path: &Path) {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
        _ = std::fs::remove_file(path);
    }
}
