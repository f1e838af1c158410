//! A listening socket, on a port or a path.

use std::fs::{Permissions, set_permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, UnixListener};

use super::stream::ClientStream;
use crate::config::Address;

pub struct ListeningSocket {
    socket: Socket,
    address: Address,
}

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl ListeningSocket {
    /// `mode` gives the permissions of a Unix socket, in place of those that the umask leaves.
    pub fn bind(address: &Address, mode: Option<u32>) -> io::Result<ListeningSocket> {
        match address {
            Address::Tcp(address) => {
                let socket =
                    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                socket.set_reuseaddr(true)?;
                socket.bind(*address)?;
                let listener = socket.listen(4096)?;
                Ok(ListeningSocket {
                    address: Address::Tcp(listener.local_addr()?),
                    socket: Socket::Tcp(listener),
                })
            }
            Address::Unix(path) => {
                remove_if_abandoned(path);
                let socket = Socket::Unix(UnixListener::bind(path)?);
                let socket = ListeningSocket { socket, address: address.clone() };
                mode.map(|mode| set_permissions(path, Permissions::from_mode(mode))).transpose()?;
                Ok(socket)
            }
        }
    }

    /// The address that is bound. If port 0 was asked for, this has the port that the system chose.
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub(super) async fn accept(&self) -> ClientStream {
        loop {
            let accepted = match &self.socket {
                Socket::Unix(listener) => {
                    listener.accept().await.map(|(stream, _)| ClientStream::Unix(stream))
                }
                Socket::Tcp(listener) => listener.accept().await.map(|(stream, _)| {
                    // With Nagle's algorithm on, pipelined answers stall for 40 ms.
                    _ = stream.set_nodelay(true);
                    ClientStream::Tcp(stream)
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

impl Drop for ListeningSocket {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            _ = std::fs::remove_file(path);
        }
    }
}

/// Removes a socket's file if nothing listens on it, as happens when a process is killed.
fn remove_if_abandoned(path: &Path) {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
        _ = std::fs::remove_file(path);
    }
}
