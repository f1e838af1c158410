//! Streams of messages in the tier: writing without waiting, and reading as they come.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::Tier;
use super::connection::RedisConnection;
use crate::guard::Breaker;

/// A stream keeps about this many messages, and goes once nobody has written to it for a while.
const MOST_KEPT: usize = 2000;
const EXPIRY_SECONDS: u64 = 120;
/// The most that waits to be sent.
const MOST_BYTES: usize = 8 << 20;
/// The most that is read of a stream's past. It takes several times that once it is decoded.
const MOST_PAST_BYTES: usize = 1 << 20;
const MESSAGES_A_CALL: usize = 32;
const BLOCK: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(100);

pub type StreamId = String;
/// A message's id, and its one field's name and value.
type Stored = (StreamId, (String, bytes::Bytes));
/// A stream's name, and what was read of it.
type Read = (String, Vec<Stored>);

#[derive(Default)]
pub(super) struct Outbox {
    queue: Mutex<Queue>,
    bell: Notify,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<(String, Vec<u8>)>,
    bytes: usize,
}

impl Outbox {
    /// Past its limit, the oldest messages are lost.
    pub fn push(&self, stream: String, message: Vec<u8>) {
        let mut queue = self.queue.lock();
        queue.bytes += message.len();
        queue.messages.push_back((stream, message));
        while queue.bytes > MOST_BYTES {
            queue.pop_if(|_| true);
        }
        self.bell.notify_one();
    }

    /// It never ends. What a call fails to send is lost.
    pub async fn deliver(&self, tier: &Tier) {
        let breaker = Breaker::default();
        loop {
            match self.next_call() {
                Some(commands) => _ = tier.call::<()>(&breaker, &commands).await,
                None => self.bell.notified().await,
            }
        }
    }

    /// On a Cluster, one call can write only one stream.
    fn next_call(&self) -> Option<redis::Pipeline> {
        let mut queue = self.queue.lock();
        let stream = queue.messages.front()?.0.clone();
        let mut commands = redis::pipe();
        let messages = std::iter::from_fn(|| queue.pop_if(|next| next == stream));
        for message in messages.take(MESSAGES_A_CALL) {
            commands.cmd("XADD").arg(&stream).arg("MAXLEN").arg("~").arg(MOST_KEPT);
            commands.arg("*").arg("m").arg(message).ignore();
        }
        commands.cmd("EXPIRE").arg(&stream).arg(EXPIRY_SECONDS).ignore();
        Some(commands)
    }
}

impl Queue {
    fn pop_if(&mut self, is_wanted: impl Fn(&str) -> bool) -> Option<Vec<u8>> {
        let (_, message) = self.messages.pop_front_if(|(stream, _)| is_wanted(stream))?;
        self.bytes -= message.len();
        Some(message)
    }
}

/// The latest messages, oldest first, and the id of the last.
pub(super) async fn recent(
    tier: &Tier,
    breaker: &Breaker,
    stream: &str,
) -> Option<(Vec<Vec<u8>>, Option<StreamId>)> {
    let mut found = Vec::<Stored>::new();
    let mut bytes = 0;
    while bytes < MOST_PAST_BYTES {
        let before = found.last().map_or("+".into(), |(id, _)| format!("({id}"));
        let mut commands = redis::pipe();
        commands
            .cmd("XREVRANGE")
            .arg(stream)
            .arg(before)
            .arg("-")
            .arg("COUNT")
            .arg(2 * MESSAGES_A_CALL);
        let (page,): (Vec<Stored>,) = tier.call(breaker, &commands).await?;
        if page.is_empty() {
            break;
        }
        bytes += page.iter().map(|(_, (_, message))| message.len()).sum::<usize>();
        found.extend(page);
    }
    let last = found.first().map_or("0".into(), |(id, _)| id.clone());
    Some((found.into_iter().rev().map(|(_, (_, message))| message.into()).collect(), Some(last)))
}

/// Reads a stream on a connection of its own, since each read blocks it.
pub struct Tail {
    messages: mpsc::Receiver<Vec<u8>>,
    _task: AbortOnDropHandle<()>,
}

impl Tail {
    pub(super) fn start(tier: Arc<Tier>, stream: String, last: Option<StreamId>) -> Tail {
        let (sender, messages) = mpsc::channel(MESSAGES_A_CALL);
        let task = tokio::spawn(async move {
            let mut last = last.unwrap_or("$".into());
            loop {
                if let Err(error) = follow(&tier, &stream, &mut last, &sender).await {
                    tracing::debug!(%error, "can't read the fleet's relay");
                }
                tokio::time::sleep(RETRY).await;
            }
        });
        Tail { messages, _task: AbortOnDropHandle::new(task) }
    }

    pub async fn next(&mut self) -> Vec<u8> {
        self.messages.recv().await.expect("its task lasts as long as it does")
    }

    pub fn try_next(&mut self) -> Option<Vec<u8>> {
        self.messages.try_recv().ok()
    }
}

async fn follow(
    tier: &Tier,
    stream: &str,
    last: &mut StreamId,
    sender: &mpsc::Sender<Vec<u8>>,
) -> anyhow::Result<()> {
    let connection: RedisConnection = tier.connect_again().await?;
    while tier.is_connected() {
        let mut commands = redis::pipe();
        commands
            .cmd("XREAD")
            .arg("COUNT")
            .arg(MESSAGES_A_CALL)
            .arg("BLOCK")
            .arg(BLOCK.as_millis() as u64);
        commands.arg("STREAMS").arg(stream).arg(&*last);
        let reply = tokio::time::timeout(3 * BLOCK, connection.clone().run(&commands)).await??;
        let (streams,): (Option<Vec<Read>>,) = reply;
        for (id, (_, message)) in streams.into_iter().flatten().flat_map(|(_, stored)| stored) {
            *last = id;
            sender.send(message.into()).await?;
        }
    }
    Ok(())
}
