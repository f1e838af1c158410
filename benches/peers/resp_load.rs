//! A load generator for the Redis protocol, and the floor for it. Every server gets the same bytes.

use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::load::{RUN, measure};
use crate::servers::pinned;
use crate::support::resp::packed;

const CONNECTIONS: usize = 64;

/// What is sent in one write, and what must come back for it.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Exchange {
    request: Vec<u8>,
    reply_bytes: usize,
    /// Only the first few keep it, and are compared byte for byte.
    reply: Option<Vec<u8>>,
}

impl Exchange {
    /// One GET for each row, pipelined.
    pub fn gets(rows: &[(String, &str)]) -> Exchange {
        let request = rows.iter().flat_map(|(key, _)| packed(&format!("GET {key}")));
        Exchange::new(request.collect(), String::new(), rows)
    }

    pub fn mget(rows: &[(String, &str)]) -> Exchange {
        let keys: Vec<_> = rows.iter().map(|(key, _)| key.as_str()).collect();
        let request = packed(&format!("MGET {}", keys.join(" ")));
        Exchange::new(request, format!("*{}\r\n", rows.len()), rows)
    }

    fn new(request: Vec<u8>, mut reply: String, rows: &[(String, &str)]) -> Exchange {
        reply.extend(rows.iter().map(|(_, json)| format!("${}\r\n{json}\r\n", json.len())));
        Exchange { request, reply_bytes: reply.len(), reply: Some(reply.into_bytes()) }
    }
}

pub struct Exchanges {
    file: NamedTempFile,
    /// The same requests, each answered with as many bytes as the first.
    for_floor: NamedTempFile,
    pub usual_reply_bytes: usize,
}

impl Exchanges {
    pub fn new(exchanges: impl Iterator<Item = Exchange>) -> Exchanges {
        let mut all = Vec::new();
        for exchange in exchanges {
            all.push(Exchange { reply: exchange.reply.filter(|_| all.len() < 100), ..exchange });
        }
        let write = |all: &[Exchange]| {
            let file = NamedTempFile::new().unwrap();
            std::fs::write(&file, postcard::to_vec(all).unwrap()).unwrap();
            file
        };
        let file = write(&all);
        let usual_reply_bytes = all[0].reply_bytes;
        all.iter_mut().for_each(|it| (it.reply_bytes, it.reply) = (usual_reply_bytes, None));
        Exchanges { file, for_floor: write(&all), usual_reply_bytes }
    }

    /// Gives the CPU time of the process `pid`, in µs an exchange.
    pub async fn run(&self, address: &str, pid: u32, is_floor: bool) -> f64 {
        let mut client: Command = pinned(1, std::env::current_exe().unwrap());
        let file = if is_floor { &self.for_floor } else { &self.file };
        client.args(["load-resp", address]).arg(file.path());
        let (printed, cpu) = measure(&[pid], client).await;
        cpu / printed.trim().parse::<f64>().expect(&printed)
    }
}

/// The client's process. It prints how many exchanges it made.
pub async fn generate(address: &str, file: &str) {
    let all: Vec<Exchange> = postcard::from_bytes(&std::fs::read(file).unwrap()).unwrap();
    let began = Instant::now();
    let all = Arc::new(all);
    let converse = |first: usize| {
        let (all, address) = (all.clone(), address.to_owned());
        tokio::spawn(async move {
            let mut stream = TcpStream::connect(address).await.unwrap();
            stream.set_nodelay(true).unwrap();
            let (mut reply, mut count) = (Vec::new(), 0);
            while began.elapsed() < RUN {
                let exchange = &all[(first + count * CONNECTIONS) % all.len()];
                stream.write_all(&exchange.request).await.unwrap();
                reply.clear();
                // One byte to spare, so that a read that ends a reply is seen to have drained the socket.
                reply.reserve(exchange.reply_bytes + 1);
                while reply.len() < exchange.reply_bytes {
                    assert!(stream.read_buf(&mut reply).await.unwrap() > 0 && reply[0] != b'-');
                }
                assert_eq!(reply.len(), exchange.reply_bytes);
                assert!(exchange.reply.as_ref().is_none_or(|expected| *expected == reply));
                count += 1;
            }
            count
        })
    };
    let counts = join_all((0..CONNECTIONS).map(converse)).await;
    println!("{}", counts.into_iter().map(Result::unwrap).sum::<usize>());
}

/// The floor's process. It parses nothing, and answers each read with the same bytes.
pub async fn constant(port: &str, bytes: &str) {
    let reply: &[u8] = vec![b'x'; bytes.parse().unwrap()].leak();
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).await.unwrap();
    while let Ok((mut stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        tokio::spawn(async move {
            let mut request = vec![0; 16 << 10];
            while stream.read(&mut request).await.is_ok_and(|count| count > 0) {
                _ = stream.write_all(reply).await;
            }
        });
    }
}
