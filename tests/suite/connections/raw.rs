//! Clients that write HTTP by hand, so that they can stop at any point.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const WINDOW_UPDATE: u8 = 8;
pub const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

pub struct Raw(BufReader<TcpStream>);

impl Raw {
    pub async fn connect(address: &str) -> Raw {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Raw(BufReader::with_capacity(1024, stream))
    }

    /// With `window` as each stream's window, and the connection's wide open.
    pub async fn connect_h2(address: &str, window: u32) -> Raw {
        let mut raw = Raw::connect(address).await;
        let settings = frame(SETTINGS, 0, 0, &[&[0, 4], &window.to_be_bytes()[..]].concat());
        let update = frame(WINDOW_UPDATE, 0, 0, &(1u32 << 30).to_be_bytes());
        raw.send([&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &settings, &update].concat()).await;
        raw
    }

    /// False if the sidecar has closed the connection.
    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.0.write_all(bytes.as_ref()).await.is_ok()
    }

    /// The status and body of an HTTP/1.1 answer, or `None` if the connection is closed.
    pub async fn answer(&mut self) -> Option<(u16, String)> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            self.0.read_line(&mut head).await.ok().filter(|&count| count > 0)?;
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        self.0.read_exact(&mut body).await.ok()?;
        Some((head[9..12].parse().unwrap(), String::from_utf8(body).unwrap()))
    }

    pub async fn status_of(&mut self, path: &str) -> Option<u16> {
        self.send(get(path)).await;
        self.answer().await.map(|(status, _)| status)
    }

    /// Reads HTTP/2 frames until `count` bodies have ended, and gives their total length.
    pub async fn bodies(&mut self, mut count: usize) -> Option<usize> {
        let mut total = 0;
        while count > 0 {
            let (kind, flags, length) = self.next_frame().await?;
            if kind == DATA {
                total += length;
                count -= usize::from(flags & END_STREAM);
            }
        }
        Some(total)
    }

    /// Waits until the sidecar has read all the HTTP/2 frames so far. `None` if it has closed instead.
    pub async fn ping(&mut self) -> Option<()> {
        self.send(frame(PING, 0, 0, &[0; 8])).await;
        while self.next_frame().await?.0 != PING {}
        Some(())
    }

    /// Its kind, flags and length.
    async fn next_frame(&mut self) -> Option<(u8, u8, usize)> {
        let mut header = [0; 9];
        self.0.read_exact(&mut header).await.ok()?;
        let length = u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize;
        self.0.read_exact(&mut vec![0; length]).await.ok()?;
        Some((header[3], header[4], length))
    }
}

pub fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n")
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The frames that ask for a short `path` on each of these streams, counted from 0.
pub fn h2_gets(path: &str, streams: std::ops::Range<u32>) -> Vec<u8> {
    // From the static table: GET, http, and the names of the path and the authority.
    let head =
        [&[0x82, 0x86, 4, path.len() as u8], path.as_bytes(), &[1, 9], b"localhost"].concat();
    streams.flat_map(|n| frame(HEADERS, END_STREAM | END_HEADERS, 2 * n + 1, &head)).collect()
}
