//! A run of commands whose reads are answered together, and whose replies still come in order.

use std::ops::Range;

use super::command::Command;
use super::connection::Connection;
use super::keys;
use super::reading::Reading;
use super::reply::{Refusal, Replies};
use crate::memory::SMALL_ANSWER;
use crate::read::{Answer, Digest, MAX_IDS};
use crate::serve::listener::Closed;

/// A pipeline of large rows is answered about this much at a time, so that it leaves room for others.
const BYTES_AT_ONCE: usize = 1 << 20;

pub struct Batch<'a> {
    steps: Vec<Step>,
    keys: Vec<&'a [u8]>,
    said: Vec<u8>,
}

/// One command. `keys` is a range of the batch's, and is empty unless it is a read.
struct Step {
    keys: Range<usize>,
    kind: Kind,
}

enum Kind {
    Read {
        command: Command,
        is_tracked: bool,
    },
    /// Its reply is ready, in this range of the batch's `said`, and only waits its turn.
    Said(Range<usize>),
}

impl<'a> Batch<'a> {
    pub fn for_keys(likely: usize) -> Batch<'a> {
        let steps = Vec::with_capacity(likely.min(64));
        Batch { steps, keys: Vec::with_capacity(likely), said: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn has_room_for(&self, keys: usize) -> bool {
        self.keys.len() + keys <= MAX_IDS && self.said.len() < SMALL_ANSWER
    }

    #[inline]
    pub fn add_read(&mut self, command: Command, keys: &[&'a [u8]], is_tracked: bool) {
        let start = self.keys.len();
        self.keys.extend_from_slice(keys);
        let kind = Kind::Read { command, is_tracked };
        self.steps.push(Step { keys: start..self.keys.len(), kind });
    }

    /// Moves what `replies` has past `start` behind the batch's reads.
    pub fn hold_back(&mut self, replies: &mut Replies, start: usize) {
        if self.is_empty() {
            return;
        }
        let kind = Kind::Said(self.said.len()..self.said.len() + replies.bytes.len() - start);
        self.said.extend(replies.bytes.drain(start..));
        self.steps.push(Step { keys: self.keys.len()..self.keys.len(), kind });
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.steps[..]) + size_of_val(&self.keys[..]) + self.said.capacity()
    }
}

impl Connection<'_> {
    /// Writes the batch's replies, and empties it.
    pub(super) async fn answer(&mut self, batch: &mut Batch<'_>) -> Result<(), Closed> {
        let (reader, options) = (&*self.server.reader, self.session.options());
        let mut steps = &batch.steps[..];
        while let Some(first) = steps.first() {
            let start = first.keys.start;
            let most_keys = BYTES_AT_ONCE / self.bytes_a_key.max(1);
            let count = steps.partition_point(|step| step.keys.end - start <= most_keys).max(1);
            let part = Part { batch, start, steps: &steps[..count] };
            let keys = &batch.keys[start..steps[count - 1].keys.end];

            let mut reading = Reading::of(keys);
            reading.begin(reader, options);
            let mut written = 0;
            if !reading.is_finished() {
                // Hits need not wait for a miss that comes after them.
                if reading.most_bytes() <= SMALL_ANSWER {
                    written = self.write(part, &mut reading);
                }
                let held = batch.bytes() + reading.own_bytes();
                self.wait(held, Box::pin(reading.finish(reader, options))).await?;
            }
            if reading.is_too_large() && count > 1 {
                // Each command has the limits to itself.
                self.bytes_a_key = BYTES_AT_ONCE / (keys.len() / 2).max(1) + 1;
            } else {
                self.bytes_a_key = reading.most_bytes() / keys.len().max(1);
                self.write(Part { steps: &part.steps[written..], ..part }, &mut reading);
                written = count;
            }
            reading.into_rooms().for_each(|room| self.conduit.cover(room));
            steps = &steps[written..];
            if self.replies.bytes.len() > SMALL_ANSWER {
                self.send(batch.bytes()).await?;
            }
        }
        batch.steps.clear();
        batch.keys.clear();
        batch.said.clear();
        Ok(())
    }

    /// Writes replies until one has to be waited for, and gives how many that was.
    fn write(&mut self, part: Part<'_, '_>, reading: &mut Reading<'_>) -> usize {
        self.replies.bytes.reserve(reading.most_bytes());
        for (written, step) in part.steps.iter().enumerate() {
            let start = self.replies.bytes.len();
            let result = match &step.kind {
                Kind::Said(range) => {
                    self.replies.bytes.extend_from_slice(&part.batch.said[range.clone()]);
                    continue;
                }
                Kind::Read { command, is_tracked } => {
                    let keys = &part.batch.keys[step.keys.clone()];
                    let first = step.keys.start - part.start;
                    self.write_read(*command, keys, *is_tracked, reading, first)
                }
            };
            match result {
                Some(Ok(())) => {}
                // As in an HTTP batch, one key's failure is the command's. Clients hide a nested error.
                Some(Err(refusal)) => {
                    self.replies.bytes.truncate(start);
                    self.replies.error(&refusal);
                }
                None => {
                    self.replies.bytes.truncate(start);
                    return written;
                }
            }
        }
        part.steps.len()
    }

    /// `first` is the first key's place in the reading. `None` if a key has no answer yet.
    #[inline]
    fn write_read(
        &mut self,
        command: Command,
        keys: &[&[u8]],
        is_tracked: bool,
        reading: &mut Reading<'_>,
        first: usize,
    ) -> Option<Result<(), Refusal>> {
        let is_finished = reading.is_finished();
        if !is_finished && (first..first + keys.len()).any(|place| reading.get(place).is_none()) {
            return None;
        }
        if command == Command::Mget {
            self.replies.array(keys.len());
        }
        let is_watched = is_tracked || self.server.broadcasts.is_any();
        let mut found = 0;
        for (place, key) in (first..).zip(keys) {
            let answer = match reading.get(place)? {
                Ok(answer) => answer,
                Err(refusal) => return Some(Err(refusal.about(key))),
            };
            match (command, &answer) {
                (Command::Get | Command::Mget, Answer::Found(_, object)) => {
                    self.replies.bulk_with(|json| object.append_to(json))
                }
                (Command::Get | Command::Mget, _) => self.replies.nil(),
                (_, Answer::Found(..)) => found += 1,
                _ => {}
            }
            if is_watched && let Some(digest) = Digest::of(&answer) {
                self.note_given(key, digest, is_tracked);
            }
            reading.let_go(place);
        }
        match command {
            Command::Exists => self.replies.integer(found),
            Command::Type => self.replies.status(if found > 0 { "string" } else { "none" }),
            Command::Ttl | Command::Pttl if found == 0 => self.replies.integer(-2),
            Command::Ttl | Command::Pttl => self.write_time_to_live(command, keys[0]),
            _ => {}
        }
        Some(Ok(()))
    }

    fn write_time_to_live(&mut self, command: Command, key: &[u8]) {
        let (name, id) = keys::split(key);
        let name = keys::name(name).unwrap_or_default();
        match self.server.reader.time_to_live(name, |parser| id.parse(parser)) {
            Some(left) if command == Command::Ttl => self.replies.integer(left.as_secs()),
            Some(left) => self.replies.integer(left.as_millis()),
            None => self.replies.integer(-1),
        }
    }
}

/// The steps that are read together. `start` is the place of their first key in the batch.
#[derive(Clone, Copy)]
struct Part<'b, 'a> {
    batch: &'b Batch<'a>,
    start: usize,
    steps: &'b [Step],
}
