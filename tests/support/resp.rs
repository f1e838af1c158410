//! A client of the Redis protocol that shows each frame, pushes too, in the order of the wire.

use std::collections::VecDeque;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::PATIENCE;

#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    Status(String),
    Error(String),
    Integer(i64),
    Bulk(String),
    Nil,
    /// A map too, as its keys and values in turn.
    Array(Vec<Frame>),
    Push(Vec<Frame>),
}

impl Frame {
    #[track_caller]
    pub fn text(&self) -> &str {
        match self {
            Frame::Status(text) | Frame::Bulk(text) => text,
            _ => panic!("no text: {self:?}"),
        }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.text()).unwrap()
    }

    /// The row's `name`, or `None` if the row is absent.
    #[track_caller]
    pub fn name(&self) -> Option<String> {
        (*self != Frame::Nil).then(|| self.json()["name"].as_str().expect("a name").to_owned())
    }

    #[track_caller]
    pub fn error(&self) -> &str {
        let Frame::Error(line) = self else { panic!("no error: {self:?}") };
        line
    }

    #[track_caller]
    pub fn integer(&self) -> i64 {
        let Frame::Integer(number) = self else { panic!("no integer: {self:?}") };
        *number
    }

    #[track_caller]
    pub fn items(&self) -> &[Frame] {
        let (Frame::Array(items) | Frame::Push(items)) = self else { panic!("{self:?}") };
        items
    }

    /// The keys that an invalidation names, or `*` if it is of everything.
    #[track_caller]
    pub fn invalidated(&self) -> Vec<String> {
        let [what @ .., keys] = self.items() else { panic!("{self:?}") };
        let what: Vec<_> = what.iter().map(Frame::text).collect();
        assert!(what == ["invalidate"] || what == ["message", "__redis__:invalidate"], "{self:?}");
        match keys {
            Frame::Nil => vec!["*".into()],
            keys => keys.items().iter().map(|key| key.text().into()).collect(),
        }
    }
}

/// A command, whose words are separated by spaces, as a client library sends it.
pub fn packed(command: &str) -> Vec<u8> {
    let mut packed = redis::Cmd::new();
    command.split_whitespace().for_each(|word| _ = packed.arg(word));
    packed.get_packed_command()
}

pub struct Resp {
    stream: BufReader<TcpStream>,
    /// What pushes have named that came before a reply.
    pub told: VecDeque<String>,
}

impl Resp {
    pub async fn connect(address: &str) -> Resp {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Resp { stream: BufReader::new(stream), told: VecDeque::new() }
    }

    /// False if the sidecar has closed the connection.
    pub async fn send_bytes(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.stream.write_all(bytes.as_ref()).await.is_ok()
    }

    /// Sends the commands in one write.
    pub async fn send(&mut self, commands: impl IntoIterator<Item = impl AsRef<str>>) {
        let bytes: Vec<_> = commands.into_iter().flat_map(|it| packed(it.as_ref())).collect();
        assert!(self.send_bytes(bytes).await);
    }

    /// `None` if the connection is closed.
    pub async fn frame(&mut self) -> Option<Frame> {
        tokio::time::timeout(PATIENCE, self.read_frame()).await.expect("a frame in time")
    }

    async fn read_frame(&mut self) -> Option<Frame> {
        let mut line = String::new();
        self.stream.read_line(&mut line).await.ok().filter(|&count| count > 0)?;
        let (marker, text) = line.strip_suffix("\r\n")?.split_at(1);
        let count = || text.parse::<usize>().unwrap();
        Some(match marker {
            "+" => Frame::Status(text.into()),
            "-" => Frame::Error(text.into()),
            ":" => Frame::Integer(text.parse().unwrap()),
            "_" => Frame::Nil,
            "$" if text == "-1" => Frame::Nil,
            "$" => {
                let mut bytes = vec![0; count() + 2];
                self.stream.read_exact(&mut bytes).await.ok()?;
                assert_eq!(bytes.split_off(count()), b"\r\n");
                Frame::Bulk(String::from_utf8(bytes).unwrap())
            }
            "*" | "%" | ">" => {
                let mut items = Vec::new();
                for _ in 0..count() * if marker == "%" { 2 } else { 1 } {
                    items.push(Box::pin(self.read_frame()).await?);
                }
                assert!(!items.iter().any(|item| matches!(item, Frame::Push(_))), "{items:?}");
                if marker == ">" { Frame::Push(items) } else { Frame::Array(items) }
            }
            _ => panic!("not RESP: {line:?}"),
        })
    }

    /// All that comes until the connection is closed.
    pub async fn rest(&mut self) -> String {
        let mut text = String::new();
        self.stream.read_to_string(&mut text).await.unwrap();
        text
    }

    /// The next frame that is no invalidation.
    pub async fn reply(&mut self) -> Frame {
        loop {
            match self.frame().await.expect("an open connection") {
                push @ Frame::Push(_) => self.told.extend(push.invalidated()),
                reply => return reply,
            }
        }
    }

    pub async fn call(&mut self, command: &str) -> Frame {
        self.send([command]).await;
        self.reply().await
    }

    pub async fn ok(&mut self, command: &str) {
        assert_eq!(self.call(command).await, Frame::Status("OK".into()), "{command}");
    }

    /// The name in the row of this key.
    pub async fn name(&mut self, key: &str) -> Option<String> {
        self.call(&format!("GET {key}")).await.name()
    }

    /// Waits until it has been told to drop these keys, and no others.
    pub async fn assert_told(&mut self, keys: &[&str]) {
        while self.told.len() < keys.len() {
            let push = self.frame().await.expect("an open connection");
            self.told.extend(push.invalidated());
        }
        let (mut told, mut keys) = (Vec::from_iter(self.told.drain(..)), keys.to_vec());
        told.sort();
        keys.sort();
        assert_eq!(told, keys);
    }

    /// What it has been told by the time that every finished commit has reached it.
    pub async fn told_by_now(&mut self, any_key: &str) -> Vec<String> {
        assert_eq!(self.call(&format!("DEL {any_key}")).await, Frame::Integer(1));
        let mut told = Vec::from_iter(self.told.drain(..));
        told.sort();
        told
    }
}
