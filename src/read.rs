//! A read that memory can't answer at once: waits for the feed or a load, and falls back in order.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::batch::Loader;
use crate::cache::{Cache, Table, View};
use crate::clock::Time;
use crate::flight::{Failure, Lane, Loaded, Waiter};
use crate::guard::Demand;
use crate::key::Key;
use crate::stats::{Counted, Outcome};

/// The most row data that one request may gather.
pub const MAX_ANSWER_BYTES: usize = 64 << 20;
/// How long a reader with a stale copy waits for a database that is known to be sick.
const STALE_PATIENCE: Duration = Duration::from_millis(25);
/// The longest wait for the feed before the database is asked instead.
const FEED_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Answer {
    pub outcome: Outcome,
    pub content: Content,
    /// For rows from memory.
    pub fresh_until: Option<Time>,
}

#[derive(Clone, Debug)]
pub enum Content {
    Row(Bytes),
    Absent,
    Fallback,
    Failed(Failure),
}

impl Answer {
    pub fn new(outcome: Outcome, content: Content) -> Answer {
        Answer { outcome, content, fresh_until: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupted {
    /// The table's definition changed, so its keys must be parsed again.
    Retired,
    TooLarge,
}

#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// Reflect every commit that finished before `arrived`, or fail.
    pub strict: bool,
    pub arrived: Time,
    pub deadline: Instant,
}

/// Gives an answer for each key, in order.
pub async fn read(
    loader: &Arc<Loader>,
    table: &Arc<Table>,
    keys: &[Key],
    terms: Terms,
) -> Result<Vec<Answer>, Interrupted> {
    let mut read = Read {
        cache: &loader.cache,
        loader,
        table,
        keys,
        terms,
        bypass: table.is_bypassed(),
        feed_tried: false,
        slots: vec![Slot::default(); keys.len()],
        bytes: 0,
    };
    if terms.strict && table.shape.replica {
        return Ok(vec![
            Answer::new(Outcome::Refused, Content::Failed(Failure::Replica));
            keys.len()
        ]);
    }
    if loader.cache.needs_rousing(table) {
        loader.cache.barrier.rouse(terms.arrived).await;
    }
    while read.slots.iter().any(|slot| slot.answer.is_none()) {
        let needs = read.look()?;
        let loads = read.start(needs.loads);
        if needs.feed {
            read.wait_for_feed().await;
        }
        if let Some(loads) = loads {
            read.collect(loads).await?;
        }
    }
    Ok(read.slots.into_iter().filter_map(|slot| slot.answer).collect())
}

#[derive(Clone, Default)]
struct Slot {
    answer: Option<Answer>,
    loading: bool,
    collapsed: bool,
    /// A load that began before the request found no row, which proves nothing yet.
    heard_absent: bool,
}

#[derive(Default)]
struct Needs {
    feed: bool,
    loads: Vec<(usize, Lane)>,
}

struct Loads {
    replies: mpsc::UnboundedReceiver<(usize, Loaded)>,
    deadline: Instant,
    doubtful: bool,
}

struct Read<'a> {
    cache: &'a Cache,
    loader: &'a Arc<Loader>,
    table: &'a Arc<Table>,
    keys: &'a [Key],
    terms: Terms,
    bypass: bool,
    feed_tried: bool,
    slots: Vec<Slot>,
    bytes: usize,
}

impl Read<'_> {
    /// Answers what memory can, and says what the rest needs.
    fn look(&mut self) -> Result<Needs, Interrupted> {
        let (cache, table, strict) = (self.cache, self.table, self.terms.strict);
        let view = cache.view(table);
        if table.is_retired() {
            return Err(Interrupted::Retired);
        }
        let followed = table.shape.is_followed();
        let caught_up = followed && view.confirmed >= self.terms.arrived;
        let feed_can_help =
            followed && !self.feed_tried && cache.barrier.is_moving(view.now, self.feed_patience());
        let mut needs = Needs::default();
        for (index, key) in self.keys.iter().enumerate() {
            if self.slots[index].answer.is_some() {
                continue;
            }
            if self.bypass {
                needs.loads.push((index, Lane::Database));
                continue;
            }
            if !strict || caught_up {
                let mut row = Bytes::new();
                if let Some(until) = view.fresh(key, |bytes| row = Bytes::copy_from_slice(bytes)) {
                    self.answer(
                        index,
                        Answer {
                            outcome: Outcome::Hit,
                            content: Content::Row(row),
                            fresh_until: Some(until),
                        },
                    )?;
                    continue;
                }
            } else if feed_can_help {
                // Even for a miss: the table's definition may just have changed.
                needs.feed = true;
                continue;
            }
            match view.absence(key) {
                Some(absence) if caught_up || (!followed && !strict && absence.recent) => {
                    let outcome = if self.slots[index].heard_absent {
                        self.load_outcome(index)
                    } else {
                        absence.source
                    };
                    self.answer(index, Answer::new(outcome, Content::Absent))?;
                }
                Some(_) if feed_can_help => needs.feed = true,
                Some(absence) if absence.source == Outcome::Filter && !strict => {
                    needs.loads.push((index, Lane::Doubtful))
                }
                None if !strict => needs.loads.push((index, self.loader.first_lane(table))),
                _ => needs.loads.push((index, Lane::Database)),
            }
        }
        Ok(needs)
    }

    fn start(&mut self, wanted: Vec<(usize, Lane)>) -> Option<Loads> {
        if wanted.is_empty() {
            return None;
        }
        let (cache, table, Terms { strict, arrived, deadline }) =
            (self.cache, self.table, self.terms);
        let (reply, replies) = mpsc::unbounded_channel();
        let refusal = cache.guard.check(&table.listing.gate, table.priority(), Demand::Miss).err();
        let (mut all_have_copies, mut doubtful) = (true, false);

        let mut flights = table.flights.lock();
        let view = cache.view(table);
        let may_use_memory = !strict && !self.bypass;
        for (index, lane) in wanted {
            let (key, slot) = (&self.keys[index], &mut self.slots[index]);
            // A load may have landed since `look`, and is no longer there to be joined.
            let copy = view.peek(key, |_, _, until| view.now < until).filter(|_| may_use_memory);
            if copy == Some(true) && Instant::now() < deadline {
                continue;
            }
            let not_before = if may_use_memory && !slot.heard_absent {
                arrived - view.rules().shortest
            } else {
                arrived
            };
            let usable = |began| began >= not_before && !cache.may_have_changed(table, key, began);
            let joined = match refusal {
                Some(refusal) if lane != Lane::Shared => Err(refusal.into()),
                _ if Instant::now() >= deadline => Err(Failure::Timeout),
                _ => flights.join(key, Some(Waiter { reply: reply.clone(), index }), lane, usable),
            };
            slot.loading = true;
            match joined {
                Ok(collapsed) => slot.collapsed = collapsed,
                Err(failure) => _ = reply.send((index, Loaded::Failed(failure))),
            }
            all_have_copies &= copy.is_some();
            doubtful |= lane == Lane::Doubtful;
        }
        self.loader.dispatch(table, flights);

        let impatient =
            all_have_copies && (view.is_silent() || cache.guard.is_sick(&table.listing.gate));
        let deadline =
            if impatient { deadline.min(Instant::now() + STALE_PATIENCE) } else { deadline };
        Some(Loads { replies, deadline, doubtful })
    }

    fn feed_patience(&self) -> Duration {
        FEED_PATIENCE.min(self.cache.guard.timeout() / 2)
    }

    async fn wait_for_feed(&mut self) {
        self.feed_tried = true;
        let left = self.terms.deadline.saturating_duration_since(Instant::now());
        self.cache.barrier.wait(self.terms.arrived, self.feed_patience().min(left)).await;
    }

    async fn collect(&mut self, mut loads: Loads) -> Result<(), Interrupted> {
        let _waiting = Counted::by(&self.table.stats().waiting);
        let mut shed = false;
        // The channel closes when the last waiter has been answered.
        while let Ok(Some((index, loaded))) =
            tokio::time::timeout_at(loads.deadline, loads.replies.recv()).await
        {
            self.slots[index].loading = false;
            shed |= matches!(loaded, Loaded::Failed(Failure::Overloaded));
            if let Some(answer) = self.judge(index, loaded) {
                self.answer(index, answer)?;
            }
        }
        for index in 0..self.slots.len() {
            if std::mem::take(&mut self.slots[index].loading) {
                shed |= loads.deadline == self.terms.deadline;
                self.answer(
                    index,
                    self.last_resort(&self.cache.view(self.table), index, Failure::Timeout),
                )?;
            }
        }
        if !loads.doubtful {
            self.cache.guard.note_wait(shed);
        }
        Ok(())
    }

    fn judge(&mut self, index: usize, loaded: Loaded) -> Option<Answer> {
        let outcome = self.load_outcome(index);
        match loaded {
            Loaded::Row { row, shared } => {
                Some(Answer::new(if shared { Outcome::Shared } else { outcome }, Content::Row(row)))
            }
            Loaded::Absent { as_of } => {
                // An INSERT may have finished between the start of that load and this request.
                let allowed = if self.table.shape.is_followed() {
                    Duration::ZERO
                } else {
                    self.table.rules().negative_ttl
                };
                self.slots[index].heard_absent = true;
                (as_of + allowed >= self.terms.arrived)
                    .then(|| Answer::new(outcome, Content::Absent))
            }
            Loaded::Failed(failure) => {
                Some(self.last_resort(&self.cache.view(self.table), index, failure))
            }
            Loaded::Again => None,
        }
    }

    fn load_outcome(&self, index: usize) -> Outcome {
        match self.slots[index].collapsed {
            _ if self.bypass => Outcome::Bypass,
            true => Outcome::Collapsed,
            false => Outcome::Miss,
        }
    }

    /// A marked stale copy, else the table's marked fallback, else the failure.
    fn last_resort(&self, view: &View<'_>, index: usize, failure: Failure) -> Answer {
        let key = &self.keys[index];
        if !self.terms.strict && !matches!(failure, Failure::BadKey | Failure::Unreadable(_)) {
            let copy = view.peek(key, |row, _, until| Answer {
                outcome: if view.now < until { Outcome::Hit } else { Outcome::Stale },
                content: Content::Row(Bytes::copy_from_slice(row)),
                fresh_until: Some(until),
            });
            if let Some(copy) = copy.filter(|_| !self.bypass) {
                return copy;
            }
            if view.rules().settings.fallback.is_some() && !view.was_absent(key) {
                return Answer::new(Outcome::Fallback, Content::Fallback);
            }
        }
        Answer::new(Outcome::Refused, Content::Failed(failure))
    }

    fn answer(&mut self, index: usize, answer: Answer) -> Result<(), Interrupted> {
        if let Content::Row(row) = &answer.content {
            self.bytes += row.len();
        }
        self.slots[index].answer = Some(answer);
        if self.bytes > MAX_ANSWER_BYTES && self.keys.len() > 1 {
            Err(Interrupted::TooLarge)
        } else {
            Ok(())
        }
    }
}
