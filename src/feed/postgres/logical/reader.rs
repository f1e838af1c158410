//! Reads the stream for one poll: holds each change until it is visible, and proves how far it has got.
//!
//! A commit is decoded as soon as it is flushed, which is before other sessions can see it. If its keys
//! were dropped then, a load could still read the old rows and keep them. So a transaction's changes are
//! reported only once a snapshot shows that it has ended.
//!
//! The other way round, an asynchronous commit can be seen before it is flushed, and so before the stream
//! can bring it. A snapshot is *proved*, which means that all its transactions have been reported, when:
//!
//! - each transaction that ended since the last proved one has come, or is known to have changed nothing; or
//! - the stream has passed the place where the log ended just after the snapshot was taken.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};

use super::changes::Tables;
use super::message::{self, Message};
use super::slots::Slot;
use super::stream::{Data, Stream};
use crate::db::{DbError, Name, Session, Sql, sql};
use crate::feed::backend::{Followed, Reached, Sink};
use crate::feed::postgres::cursor::Cursor;
use crate::feed::postgres::look::Look;
use crate::feed::postgres::snapshot::Snapshot;
use crate::feed::{Change, Event, Position};
use crate::model::flush::FlushCause;

/// The longest that one poll reads a backlog, or waits for what is known to be flushed.
const POLL_PATIENCE: Duration = Duration::from_millis(250);
/// On a busy server, the next commit soon flushes the rest of the log.
const FLUSH_PATIENCE: Duration = Duration::from_millis(3);
/// The stream is asked where it is, when it has been quiet this long and more is awaited.
const QUIET: Duration = Duration::from_millis(2);
const REPORT_EVERY: Duration = Duration::from_secs(1);
const DEAD_AFTER: Duration = Duration::from_secs(10);
const NUDGE_AFTER: Duration = Duration::from_millis(500);
/// A lasting slot is kept this far back, for a member of the fleet that takes over from a little behind.
const CONFIRM_AFTER: Duration = Duration::from_secs(5);

/// Past this many changes that are not visible yet, a transaction drops whole tables instead.
const MOST_HELD: usize = 20_000;
/// Past this many transactions, they are not counted one by one, and the place in the log has to do.
const MOST_COUNTED: usize = 4096;
const MOST_UNPROVED: usize = 64;
/// The most messages that a poll reads beyond those that it needs.
const MOST_AHEAD: usize = 256;

/// Where a stream can go on from.
#[derive(Serialize, Deserialize)]
pub struct Resume {
    pub lsn: u64,
    /// The slot that was used, if it is a lasting one.
    pub slot: Option<u32>,
}

pub struct Reader {
    stream: Stream,
    slot: Option<u32>,
    proved: Snapshot,
    /// The stream from here on brings every transaction that had not ended in `proved`.
    resume: u64,
    /// Later snapshots, oldest first.
    unproved: VecDeque<Unproved>,
    /// Transactions beyond `proved` that have been reported, or that changed nothing.
    counted: HashSet<u64>,
    /// The transaction that is being read.
    current: Option<Transaction>,
    /// Those that have been read whole, and are not visible yet.
    held: Vec<Transaction>,
    held_changes: usize,
    /// Values of `resume`, with their times, that the server has yet to be told.
    to_confirm: VecDeque<(Instant, u64)>,
    confirmed: u64,
    reported_at: Instant,
    nudged_at: Instant,
}

struct Unproved {
    snapshot: Snapshot,
    /// When it was first taken, and when it was last found to hold.
    first_at: Instant,
    last_at: Instant,
    inserted: u64,
    /// Where the stream stood before the first transaction that had not ended in it.
    resume: Option<u64>,
}

struct Transaction {
    xid: u64,
    /// Where the stream stood before it.
    after: u64,
    came_at: Instant,
    changes: Vec<Change>,
    /// The tables, followed or not, that it has written to while it was not visible.
    written: HashSet<Name>,
}

/// The followed relations, with what it takes to find them in the stream.
pub type Subjects<'a> = (&'a Tables, &'a [Followed]);

impl Reader {
    /// The stream must bring every transaction that had not ended in `proved`.
    pub fn new(stream: Stream, slot: &Slot, proved: Snapshot) -> Reader {
        Reader {
            resume: stream.received,
            stream,
            slot: slot.is_lasting.then_some(slot.number),
            proved,
            unproved: VecDeque::new(),
            counted: HashSet::new(),
            current: None,
            held: Vec::new(),
            held_changes: 0,
            to_confirm: VecDeque::new(),
            confirmed: 0,
            reported_at: Instant::now(),
            nudged_at: Instant::now(),
        }
    }

    pub fn position(&self, look: &Look) -> Position {
        // A slot that has just been made is ahead of the look.
        let lsn = look.inserted.map(|inserted| inserted.max(self.stream.received));
        let own = Resume { lsn: self.resume, slot: self.slot };
        Cursor { run: look.run.clone(), lsn, snapshot: self.proved.clone(), own }.position()
    }

    pub fn was_refused(&self) -> bool {
        self.stream.was_refused
    }

    /// Has more changes reported with each transaction that has been read and is not visible yet.
    /// `changes` is given the tables that it wrote to.
    pub fn add_to_held(&mut self, changes: impl Fn(&HashSet<Name>) -> Vec<Change>) {
        for transaction in self.held.iter_mut().chain(&mut self.current) {
            let changes = changes(&transaction.written);
            self.held_changes += changes.len();
            transaction.changes.extend(changes);
        }
    }

    /// Resolves when a poll is likely to find changes.
    pub async fn news(&mut self) {
        // Nothing tells when a held commit becomes visible, which is usually a moment after it came.
        let Some(held) = self.held.last() else { return self.stream.wait_for_data().await };
        _ = tokio::time::timeout(
            held.came_at.elapsed().min(5 * QUIET),
            self.stream.wait_for_data(),
        )
        .await;
    }

    pub async fn poll(
        &mut self,
        session: &mut Session,
        look: &Look,
        subjects: Subjects<'_>,
        sink: Sink<'_>,
    ) -> Result<Reached, DbError> {
        self.note_snapshot(look);
        self.release(&look.snapshot, sink);
        let is_counted_whole = self.read_what_ended(session, look, subjects, sink).await?;
        // What is there already is read too, or it would pass for news at every poll.
        for _ in 0..MOST_AHEAD {
            let Some(next) = self.stream.next().now_or_never() else { break };
            next?.iter().for_each(|data| _ = self.take(data, &look.snapshot, subjects, sink));
        }
        let reached = self.prove(look, is_counted_whole);
        if self.unproved.front().is_some_and(|oldest| oldest.first_at.elapsed() > NUDGE_AFTER) {
            self.nudge(session, look).await?;
        }
        self.keep_in_touch().await?;
        Ok(reached)
    }

    fn note_snapshot(&mut self, look: &Look) {
        if let Some(last) = self.unproved.back_mut().filter(|it| it.snapshot == look.snapshot) {
            last.last_at = look.at;
            return;
        }
        // The oldest is always kept, so that some snapshot is proved however far behind the stream is.
        self.unproved.truncate(MOST_UNPROVED - 1);
        let mut waiting = self.held.iter().chain(&self.current);
        self.unproved.push_back(Unproved {
            snapshot: look.snapshot.clone(),
            first_at: look.at,
            last_at: look.at,
            inserted: look.inserted.unwrap_or(u64::MAX),
            resume: waiting.find(|it| !look.snapshot.has_ended(it.xid)).map(|it| it.after),
        });
    }

    /// Reports what was held and has become visible.
    fn release(&mut self, snapshot: &Snapshot, sink: Sink<'_>) {
        let is_visible = |transaction: &mut Transaction| snapshot.has_ended(transaction.xid);
        let released: Vec<_> = self.held.extract_if(.., is_visible).collect();
        for mut transaction in released {
            self.report_held(&mut transaction, sink);
            self.count(transaction.xid);
        }
        if let Some(mut current) = self.current.take_if(is_visible) {
            self.report_held(&mut current, sink);
            self.current = Some(current);
        }
    }

    fn report_held(&mut self, transaction: &mut Transaction, sink: Sink<'_>) {
        self.held_changes -= transaction.changes.len();
        transaction.changes.drain(..).for_each(sink);
    }

    /// Whether it is counted for the first time.
    fn count(&mut self, xid: u64) -> bool {
        !self.proved.has_ended(xid) && self.counted.len() < MOST_COUNTED && self.counted.insert(xid)
    }

    /// Reads until the look's snapshot is proved, or there is no hope of that for now. Gives whether
    /// each of its transactions has been counted.
    async fn read_what_ended(
        &mut self,
        session: &mut Session,
        look: &Look,
        subjects: Subjects<'_>,
        sink: Sink<'_>,
    ) -> Result<bool, DbError> {
        let snapshot = &look.snapshot;
        let inserted = self.unproved.back().map_or(u64::MAX, |newest| newest.inserted);
        let counted = self.counted.iter().filter(|xid| snapshot.has_ended(**xid)).count();
        let mut missing = snapshot.count().saturating_sub(self.proved.count() + counted as u64);
        let mut deadline = Instant::now() + POLL_PATIENCE;
        let mut has_all_flushed = false;
        while missing > 0 && self.stream.received < inserted && Instant::now() < deadline {
            if !has_all_flushed && look.flushed.is_none_or(|it| self.stream.received >= it) {
                has_all_flushed = true;
                if !look.has_moved {
                    break;
                }
                missing -= self.count_uncommitted(session, snapshot).await?;
                deadline = Instant::now() + FLUSH_PATIENCE;
                continue;
            }
            // In a backlog the next message is there already, and needs no timer.
            let next = match self.stream.next().now_or_never() {
                Some(next) => Ok(next),
                None => tokio::time::timeout(QUIET, self.stream.next()).await,
            };
            match next {
                Ok(next) => {
                    let is_counted =
                        next?.is_some_and(|data| self.take(&data, snapshot, subjects, sink));
                    missing -= u64::from(is_counted);
                    tokio::task::coop::consume_budget().await;
                }
                Err(_quiet) => self.stream.report(self.confirmed).await?,
            }
        }
        Ok(missing == 0)
    }

    /// Gives whether the message ended a transaction that the snapshot was still missing.
    fn take(
        &mut self,
        data: &Data,
        snapshot: &Snapshot,
        (tables, relations): Subjects<'_>,
        sink: Sink<'_>,
    ) -> bool {
        match (message::parse(&data.text), &mut self.current) {
            (Message::Begin(xid), _) => self.begin(snapshot.widen(xid)),
            (Message::Commit, _) => {
                self.stream.received = self.stream.received.max(data.lsn);
                match self.current.take() {
                    Some(ended) if snapshot.has_ended(ended.xid) => return self.count(ended.xid),
                    Some(invisible) => self.held.push(invisible),
                    None => {}
                }
            }
            // A stream that was resumed may bring again what has been reported.
            (_, Some(current)) if self.proved.has_ended(current.xid) => {}
            (message, Some(current)) if !snapshot.has_ended(current.xid) => {
                let mut hold = |change| current.hold(change, &mut self.held_changes);
                tables.report(&message, data.is_whole, relations, &mut hold);
                if let Message::Row { table, .. } = message {
                    current.written.insert(table);
                }
            }
            (message, _) => tables.report(&message, data.is_whole, relations, sink),
        }
        false
    }

    fn begin(&mut self, xid: u64) {
        let after = self.stream.received;
        for earlier in self.unproved.iter_mut().take_while(|it| !it.snapshot.has_ended(xid)) {
            earlier.resume.get_or_insert(after);
        }
        self.current = Some(Transaction {
            xid,
            after,
            came_at: Instant::now(),
            changes: Vec::new(),
            written: HashSet::new(),
        });
    }

    /// The stream brings nothing for a transaction that was rolled back, nor for a savepoint, whose id
    /// a snapshot takes for ended while its transaction runs. Gives how many were counted.
    async fn count_uncommitted(
        &mut self,
        session: &mut Session,
        snapshot: &Snapshot,
    ) -> Result<u64, DbError> {
        if snapshot.count() - self.proved.count() > MOST_COUNTED as u64 {
            return Ok(0);
        }
        let missing = snapshot.ended_since(&self.proved).filter(|xid| !self.counted.contains(xid));
        let sql = sql!(
            "SELECT /* seawall:feed */ x FROM unnest('{{{missing}}}'::xid8[]) x WHERE pg_xact_status(x) <> 'committed'",
            missing = Sql::join(missing, ",")
        );
        let rows = session.rows(sql).await?;
        Ok(rows.iter().filter(|row| self.count(row.number(0))).count() as u64)
    }

    /// Moves on to the newest snapshot that is proved.
    fn prove(&mut self, look: &Look, is_counted_whole: bool) -> Reached {
        let received = self.stream.received;
        let proved = match is_counted_whole {
            true => self.unproved.len(),
            false => self.unproved.partition_point(|it| it.inserted <= received),
        };
        let Some(newest) = self.unproved.drain(..proved).next_back() else {
            return Reached::NoFurther;
        };
        self.counted.retain(|xid| !newest.snapshot.has_ended(*xid));
        self.resume = newest.resume.unwrap_or(received);
        self.proved = newest.snapshot;
        match self.unproved.is_empty() {
            true => Reached::Now,
            false => Reached::Earlier(look.at - newest.last_at),
        }
    }

    /// The end of the log may be an open transaction's, which nothing flushes for many seconds. An empty
    /// transaction of our own has the server flush it soon, as after any asynchronous commit.
    async fn nudge(&mut self, session: &mut Session, look: &Look) -> Result<(), DbError> {
        let has_all_flushed = look.flushed.is_some_and(|it| self.stream.received + 8192 >= it);
        if has_all_flushed && self.nudged_at.elapsed() > NUDGE_AFTER {
            self.nudged_at = Instant::now();
            let own = session.row("SELECT /* seawall:feed */ txid_current()").await?.number(0);
            self.count(own);
        }
        Ok(())
    }

    /// Tells the server that we are alive, and how much of the log it may forget.
    async fn keep_in_touch(&mut self) -> Result<(), DbError> {
        if self.reported_at.elapsed() < REPORT_EVERY {
            return Ok(());
        }
        if self.reported_at.saturating_duration_since(self.stream.heard_at) > DEAD_AFTER {
            return Err(DbError::no_answer());
        }
        self.reported_at = Instant::now();
        self.to_confirm.push_back((self.reported_at, self.resume));
        let delay = if self.slot.is_some() { CONFIRM_AFTER } else { Duration::ZERO };
        while let Some((_, lsn)) = self.to_confirm.pop_front_if(|(at, _)| at.elapsed() >= delay) {
            self.confirmed = lsn;
        }
        self.stream.report(self.confirmed).await
    }
}

impl Transaction {
    /// `held` counts the changes that all transactions hold.
    fn hold(&mut self, mut change: Change, held: &mut usize) {
        if *held >= MOST_HELD {
            change.event = Event::AnyRows(FlushCause::BulkWrite);
            let flushes = self.changes.iter().rev().take_while(|it| it.event == change.event);
            if flushes.clone().any(|flush| *flush == change) {
                return;
            }
        }
        self.changes.push(change);
        *held += 1;
    }
}
