//! One connection: receives commands, runs them in order, and sends replies and pushes.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::coop::{consume_budget, unconstrained};

use super::Resp;
use super::batch::Batch;
use super::command::Command;
use super::pushes::Outgoing;
use super::reading::Reading;
use super::reply::{Refusal, Replies};
use super::request::{self, Malformed, Progress};
use super::session::Session;
use crate::memory::SMALL_ANSWER;
use crate::model::clock::Time;
use crate::read::MAX_IDS;
use crate::serve::listener::{Closed, Conduit, Received, let_others_answer};

/// How long a DEL waits for other connections to pass on their pushes.
const PUSH_PATIENCE: Duration = Duration::from_millis(100);

pub struct Connection<'s> {
    pub(super) server: &'s Resp,
    pub(super) conduit: Conduit,
    pub(super) session: Session<'s>,
    pub(super) replies: Replies,
    pub(super) outgoing: Outgoing,
    /// What the last answers came to, from which the next are judged.
    pub(super) bytes_a_key: usize,
    /// The commands that are being run, which are held for as long as any of them waits.
    input_bytes: usize,
    /// A time by which all of them had come. A pipeline's DELs then share one wait for the feed.
    input_arrived: Option<Time>,
    /// An EXEC's reply is half written, so no push may come.
    pub(super) is_executing: bool,
}

/// Why no more commands are run.
enum End {
    /// The replies so far are still sent.
    Orderly,
    Abrupt,
}

impl From<Closed> for End {
    fn from(_: Closed) -> End {
        End::Abrupt
    }
}

impl<'s> Connection<'s> {
    pub fn new(server: &'s Resp, conduit: Conduit) -> Connection<'s> {
        Connection {
            server,
            conduit,
            session: Session::new(server),
            replies: Replies::default(),
            outgoing: Outgoing::default(),
            bytes_a_key: 0,
            input_bytes: 0,
            input_arrived: None,
            is_executing: false,
        }
    }

    pub async fn serve(mut self) {
        let Err(End::Orderly) = self.converse().await else { return };
        self.input_bytes = 0;
        // Nothing will tell the client of a change from here on.
        if self.conduit.should_close() {
            self.session.inbox.post_everything();
        }
        let is_sent = self.send(0).await.is_ok();
        let Connection { conduit, session, .. } = self;
        drop(session);
        if is_sent && !conduit.should_close() {
            Box::pin(conduit.close()).await;
        }
    }

    async fn converse(&mut self) -> Result<!, End> {
        let mut input = Vec::new();
        let mut progress = Progress::default();
        loop {
            let received = poll_fn(|cx| {
                let kept = self.session.queued_bytes();
                match self.conduit.poll_receive(&mut input, kept, cx) {
                    Poll::Pending => self.session.inbox.poll_news(cx).map(|()| Ok(None)),
                    received => received.map_ok(Some),
                }
            });
            match received.await? {
                Some(Received::NoMore) => return Err(End::Orderly),
                Some(Received::Bytes) => {
                    (self.input_bytes, self.input_arrived) = (input.capacity(), None);
                    self.session.check_token();
                    if self.has_whole_command(&input, &mut progress)? {
                        let used = match self.answer_directly(&input) {
                            Some(used) => used,
                            None => self.run(&input).await?,
                        };
                        input = input[used..].to_vec();
                        progress = Progress::default();
                    }
                }
                None => {}
            }
            self.input_bytes = input.capacity();
            if !self.replies.bytes.is_empty() {
                let_others_answer(self.replies.bytes.capacity() + self.input_bytes).await;
            }
            self.send(0).await?;
            // A client that never pauses would otherwise never be closed.
            if self.conduit.should_close() && input.is_empty() {
                return Err(End::Orderly);
            }
        }
    }

    /// A short input is taken to have one. A long one is not parsed from its start for each new byte.
    #[inline]
    fn has_whole_command(&mut self, input: &[u8], progress: &mut Progress) -> Result<bool, End> {
        if input.len() < 4096 {
            return Ok(true);
        }
        let scanned = request::scan(input, progress, self.session.max_command_bytes(), |_| {});
        Ok(scanned.map_err(|why| self.refuse_malformed(why))?.is_some())
    }

    /// Runs every whole command, and gives their length. It is boxed, so that an idle connection is small.
    fn run<'a>(&'a mut self, input: &'a [u8]) -> BoxFuture<'a, Result<usize, End>> {
        Box::pin(async move {
            let likely_keys = (input.len() / 12).min(MAX_IDS);
            let mut batch = Batch::for_keys(likely_keys);
            let mut words = Vec::with_capacity(likely_keys + 1);
            let mut used = 0;
            loop {
                words.clear();
                let (rest, max_bytes) = (&input[used..], self.session.max_command_bytes());
                let scanned =
                    request::scan(rest, &mut Progress::default(), max_bytes, |it| words.push(it));
                let Ok(Some(length)) = scanned else {
                    drop(words);
                    self.answer(&mut batch).await?;
                    return scanned.map(|_| used).map_err(|why| self.refuse_malformed(why));
                };
                used += length;
                let Some((name, arguments)) = words.split_first() else { continue };
                self.count_request();
                if !batch.has_room_for(arguments.len()) || self.replies.bytes.len() > SMALL_ANSWER {
                    self.make_way(&mut batch).await?;
                }
                match self.admit(name, arguments) {
                    Ok(command) if command.is_read() && !self.session.queues(command) => {
                        batch.add_read(command, arguments, self.session.tracks_next_read());
                    }
                    command => {
                        self.run_other(command, arguments, &rest[..length], &mut batch).await?
                    }
                }
                if !self.is_executing && !name.eq_ignore_ascii_case(b"client") {
                    self.session.end_command();
                }
            }
        })
    }

    #[inline]
    pub(super) fn count_request(&self) {
        self.conduit.count_request();
        self.server.reader.count_request(self.session.client_id());
    }

    async fn make_way(&mut self, batch: &mut Batch<'_>) -> Result<(), Closed> {
        self.answer(batch).await?;
        self.send(0).await?;
        consume_budget().await;
        Ok(())
    }

    #[inline]
    fn admit(&self, name: &[u8], arguments: &[&[u8]]) -> Result<Command, Refusal> {
        let command = Command::of(name, arguments.len())?;
        self.session.permit(command, self.replies.is_resp3)?;
        if arguments.len() > MAX_IDS {
            return Err(format!("ERR a command may name {MAX_IDS} keys at most").into());
        }
        Ok(command)
    }

    /// Runs anything but a read. `text` is the command as it came.
    async fn run_other(
        &mut self,
        command: Result<Command, Refusal>,
        arguments: &[&[u8]],
        text: &[u8],
        batch: &mut Batch<'_>,
    ) -> Result<(), End> {
        let is_queued = command.as_ref().is_ok_and(|command| self.session.queues(*command));
        if !is_queued && command.as_ref().is_ok_and(|command| ends_batch(*command, arguments)) {
            self.answer(batch).await?;
        }
        let start = self.replies.bytes.len();
        let result = match command {
            Err(refusal) => Err(self.session.note_refusal(refusal)),
            Ok(_) if is_queued => self.session.queue(text).map(|()| self.replies.status("QUEUED")),
            Ok(command) if command.is_delete() => Box::pin(self.delete(arguments)).await?,
            Ok(Command::Exec) => self.execute_queued().await?,
            Ok(Command::Quit) => {
                self.replies.ok();
                return Err(End::Orderly);
            }
            Ok(command) => self.session.run(command, arguments, &mut self.replies),
        };
        if let Err(refusal) = result {
            self.replies.error(&refusal);
        }
        batch.hold_back(&mut self.replies, start);
        Ok(())
    }

    async fn delete(&mut self, keys: &[&[u8]]) -> Result<Result<(), Refusal>, Closed> {
        let Resp { reader, clients, .. } = self.server;
        let (reading, own, client) = (Reading::of(keys), self.session.id, self.session.client_id());
        let arrived = *self.input_arrived.get_or_insert_with(|| reader.clock.now());
        let caught_up = self.wait(reading.own_bytes(), async {
            reading.catch_up(reader, keys, arrived, client).await?;
            // The caller's next read may come from its own cache, which any connection of its pool feeds.
            _ = tokio::time::timeout(PUSH_PATIENCE, clients.deliveries_but(own)).await;
            Ok(())
        });
        let caught_up = caught_up.await?;
        self.write_news();
        Ok(caught_up.map(|()| self.replies.integer(keys.len())))
    }

    /// The commands run as a pipeline would.
    async fn execute_queued(&mut self) -> Result<Result<(), Refusal>, End> {
        let (count, commands) = match self.session.take_queued() {
            Ok(queued) => queued,
            Err(refusal) => return Ok(Err(refusal)),
        };
        self.replies.array(count);
        self.is_executing = true;
        self.input_bytes += commands.capacity();
        self.run(&commands).await?;
        self.input_bytes -= commands.capacity();
        self.is_executing = false;
        Ok(Ok(()))
    }

    #[cold]
    fn refuse_malformed(&mut self, why: Malformed) -> End {
        if why == Malformed::Http {
            let head = "HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-type: text/plain";
            self.replies.bytes.extend_from_slice(format!("{head}\r\n\r\n{why}\n").as_bytes());
        } else {
            self.replies.error(&format!("ERR Protocol error: {why}").into());
        }
        End::Orderly
    }

    /// Waits for `work`, and meanwhile sends the replies that are ready and any pushes. The caller
    /// holds `held` bytes.
    pub(super) async fn wait<T>(
        &mut self,
        held: usize,
        work: impl Future<Output = T>,
    ) -> Result<T, Closed> {
        let _working = self.conduit.begin_work();
        let meanwhile = async {
            loop {
                self.send(held).await?;
                let news = poll_fn(|cx| {
                    self.conduit.settle(held + self.held_bytes(), cx)?;
                    match self.is_executing {
                        true => Poll::Pending,
                        false => self.session.inbox.poll_news(cx).map(Ok),
                    }
                });
                news.await?;
            }
        };
        // The work goes on while the client is slow, or it would sit on the rows that are loaded for it.
        tokio::select! {
            biased;
            done = work => Ok(done),
            closed = meanwhile => closed,
        }
    }

    fn held_bytes(&self) -> usize {
        self.input_bytes + self.session.queued_bytes() + self.outgoing.bytes()
    }

    /// Sends the replies so far, and in the same write any pushes about them.
    #[inline]
    pub(super) async fn send(&mut self, held: usize) -> Result<(), Closed> {
        self.write_news();
        // Unconstrained, so that it is pending only if the socket is full.
        let Connection { conduit, replies, .. } = self;
        let at_once = pin!(unconstrained(poll_fn(|cx| conduit.poll_send(&mut replies.bytes, cx))));
        let at_once = at_once.now_or_never();
        match at_once {
            Some(result) => result?,
            None => {
                self.note_stalled();
                let held = held + self.held_bytes();
                Box::pin(self.conduit.send(&mut self.replies.bytes, held)).await?;
            }
        }
        self.note_delivered();
        Ok(())
    }
}

/// Whether the reads before it must be answered first, as when it changes how reads are answered.
fn ends_batch(command: Command, arguments: &[&[u8]]) -> bool {
    match command {
        Command::Ping | Command::Echo | Command::Multi => false,
        Command::Client => !arguments[0].eq_ignore_ascii_case(b"caching"),
        _ => true,
    }
}
