//! As much of the PostgreSQL and MySQL protocols as it takes to tell statements apart.

use tokio::io::{self, AsyncRead, AsyncReadExt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Postgres,
    Mysql,
    /// Bytes that the proxy passes on without understanding them.
    Opaque,
}

pub enum Request<'a> {
    Query(&'a [u8]),
    /// It asks for the database's log as a stream, or reports on one.
    Stream,
    Other,
}

impl Protocol {
    /// Reads one whole message from a client.
    pub async fn read_message(
        self,
        client: &mut (impl AsyncRead + Unpin),
        is_first: bool,
    ) -> io::Result<Vec<u8>> {
        // PostgreSQL's start-up message alone has no type byte.
        let header = match self {
            Protocol::Postgres if !is_first => 5,
            Protocol::Postgres | Protocol::Mysql => 4,
            Protocol::Opaque => {
                let mut bytes = Vec::with_capacity(16 * 1024);
                let read = client.read_buf(&mut bytes).await?;
                return if read == 0 {
                    Err(io::ErrorKind::UnexpectedEof.into())
                } else {
                    Ok(bytes)
                };
            }
        };
        let mut message = vec![0; header];
        client.read_exact(&mut message).await?;
        let body = match self {
            Protocol::Mysql => mysql_length(&message),
            _ => u32::from_be_bytes(*message.last_chunk().unwrap()) as usize - 4,
        };
        message.resize(header + body, 0);
        client.read_exact(&mut message[header..]).await?;
        Ok(message)
    }

    pub fn parse(self, message: &[u8]) -> Request<'_> {
        match (self, message) {
            (Protocol::Postgres, [b'Q', _, _, _, _, sql @ ..])
                if sql.starts_with(b"START_REPL") =>
            {
                Request::Stream
            }
            (Protocol::Postgres, [b'd', ..]) => Request::Stream,
            (Protocol::Postgres, [b'Q' | b'P', _, _, _, _, sql @ ..])
            | (Protocol::Mysql, [_, _, _, 0, 0x03 | 0x16, sql @ ..]) => Request::Query(sql),
            (Protocol::Mysql, [_, _, _, 0, 0x12 | 0x1e, ..]) => Request::Stream,
            _ => Request::Other,
        }
    }

    /// Whether `reply` holds the results of every statement in a query.
    pub fn is_whole_reply(self, reply: &[u8]) -> bool {
        match self {
            Protocol::Postgres => matches!(reply, [.., b'Z', 0, 0, 0, 5, _]),
            Protocol::Mysql => is_whole_mysql_reply(reply),
            Protocol::Opaque => true,
        }
    }
}

fn mysql_length(header: &[u8]) -> usize {
    u32::from_le_bytes([header[0], header[1], header[2], 0]) as usize
}

fn is_whole_mysql_reply(mut reply: &[u8]) -> bool {
    const MORE_RESULTS: u8 = 0x08;
    let mut in_rows = false;
    while reply.len() >= 4 {
        let Some((packet, rest)) = reply[4..].split_at_checked(mysql_length(reply)) else { break };
        reply = rest;
        match (in_rows, packet) {
            (_, [0xff, ..]) => return true,
            // An OK packet. Reads affect no rows, so its two counts take a byte each.
            (false, [0x00, _, _, status, ..]) | (true, [0xfe, _, _, status, ..]) => {
                if status & MORE_RESULTS == 0 {
                    return true;
                }
                in_rows = false;
            }
            _ => in_rows = true,
        }
    }
    false
}
