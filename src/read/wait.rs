//! The waiting path: for each key that memory can't answer at once, waits for the feed or a load.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::room::Shortage;
use super::{Answers, Reader};
use crate::cache::View;
use crate::catalog::Table;
use crate::guard::{Allowance, Demand};
use crate::load::{Failure, Joined, Lane, Loaded, Waiter};
use crate::memory::Share;
use crate::model::clock::Time;
use crate::model::key::Key;
use crate::model::outcome::Outcome;
use crate::model::stats::Counted;

/// How long a reader with a stale copy waits for a database that is known to be sick.
const STALE_PATIENCE: Duration = Duration::from_millis(25);
/// A round of descriptions may take long over other tables, so a strict read looks again this often.
const DESCRIPTION_LOOK: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Interrupted {
    /// The table's definition changed, so its keys must be parsed again.
    Retired,
    Short(Shortage),
}

impl From<Shortage> for Interrupted {
    fn from(shortage: Shortage) -> Interrupted {
        Interrupted::Short(shortage)
    }
}

/// What has happened to one key so far.
#[derive(Clone, Copy, Default)]
struct KeyProgress {
    loading: bool,
    collapsed: bool,
    /// A load that began before the request found no row, which proves nothing yet.
    heard_absent: bool,
}

/// What to do about one key.
enum Decision {
    Answered,
    WaitForFeed,
    Load(Lane),
}

/// How the feed stands to this request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Vouching {
    /// Every commit that finished before the request has been applied.
    CaughtUp,
    /// It is likely to catch up if it is waited for.
    Behind,
    /// It is silent, or has been waited for in vain.
    NoHelp,
    NoFeed,
}

/// What memory holds for a key that this read may use.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Held {
    Nothing,
    Stale,
    Fresh,
}

#[derive(Default)]
struct Needs {
    description: bool,
    feed: bool,
    loads: Vec<(usize, Lane)>,
}

struct Loads {
    replies: mpsc::UnboundedReceiver<(usize, Loaded)>,
    deadline: Instant,
    /// Keys that are most likely absent are meant to be shed, so that says nothing of the database.
    likely_absent: bool,
}

pub(super) struct Wait<'a> {
    reader: &'a Reader,
    table: &'a Arc<Table>,
    share: &'a Share,
    answers: &'a mut Answers,
    allowance: Option<Arc<Allowance>>,
    deadline: Instant,
    bypass: bool,
    feed_tried: bool,
    description_tried: bool,
    progress: Vec<KeyProgress>,
}

impl<'a> Wait<'a> {
    /// Settles every open place.
    pub async fn run(
        reader: &Reader,
        answers: &mut Answers,
        deadline: Instant,
    ) -> Result<(), Interrupted> {
        let table = &answers.listing.table.clone().map_err(|_| Interrupted::Retired)?;
        let mut wait = Wait {
            reader,
            table,
            share: &reader.in_flight.answers,
            allowance: answers.options.client.map(|client| reader.clients.allowance(client)),
            answers,
            deadline,
            bypass: table.is_bypassed(),
            feed_tried: false,
            description_tried: false,
            progress: Vec::new(),
        };
        wait.settle_all().await?;
        let ids = wait.answers.ask_other_meanings();
        wait.settle_all().await?;
        wait.answers.resolve_ambiguities(ids);
        Ok(wait.answers.confirm_room(wait.share)?)
    }

    async fn settle_all(&mut self) -> Result<(), Interrupted> {
        self.progress.resize(self.answers.keys.len(), KeyProgress::default());
        let mut open = self.answers.open_places();
        if self.answers.options.strict && self.table.shape.replica {
            return open.into_iter().try_for_each(|index| self.give_up(index, Failure::Replica));
        }
        if !open.is_empty() && self.table.cache.needs_rousing(self.answers.arrived) {
            self.reader.barrier.rouse(self.answers.arrived).await;
        }
        while !open.is_empty() {
            let is_plain = !self.answers.options.strict;
            if is_plain && self.table.cache.is_suspended() && !self.description_tried {
                self.wait_for_description().await;
            }
            let needs = self.look(&open)?;
            if !needs.loads.is_empty() && self.wait_for_allowance().await {
                open.retain(|index| self.answers.is_open(*index));
                continue;
            }
            let loads = self.start(needs.loads);
            if needs.description {
                self.insist_on_description(&open).await?;
            }
            if needs.feed {
                self.wait_for_feed().await;
            }
            if let Some(loads) = loads {
                self.collect(loads).await?;
            }
            open.retain(|index| self.answers.is_open(*index));
        }
        Ok(())
    }

    /// Whether it had to wait for its client's share of the budget. Memory may have more answers then.
    async fn wait_for_allowance(&self) -> bool {
        let turn = self.allowance.as_ref().and_then(|allowance| allowance.next_turn());
        let Some(turn) = turn.filter(|turn| self.is_in_time(*turn)) else { return false };
        tokio::time::sleep_until(turn).await;
        true
    }

    /// A load that began any later could time out, and the database would be blamed for that.
    fn is_in_time(&self, turn: Instant) -> bool {
        turn + self.reader.timeout() / 4 < self.deadline
    }

    fn view(&self) -> View<'a> {
        self.table.cache.view().no_older_than(self.answers.options.max_age)
    }

    /// Answers what memory can. Gives what the rest needs.
    fn look(&mut self, open: &[usize]) -> Result<Needs, Interrupted> {
        let view = self.view();
        // After the view is taken: the round that it vouches for may have retired the table.
        if self.table.cache.is_retired() {
            return Err(Interrupted::Retired);
        }
        // It may also have suspended it. A load by the old plan would then leave out a new column.
        if self.answers.options.strict && self.table.may_be_outdated_at(self.answers.arrived) {
            return Ok(Needs { description: true, ..Needs::default() });
        }
        let feed = if !self.table.shape.is_followed() {
            Vouching::NoFeed
        } else if view.confirmed >= self.answers.arrived {
            Vouching::CaughtUp
        } else if !self.feed_tried
            && self.reader.barrier.rounds.is_moving(view.now, self.reader.feed_patience())
        {
            Vouching::Behind
        } else {
            Vouching::NoHelp
        };
        let mut needs = Needs::default();
        for &index in open {
            match self.decide(index, &view, feed)? {
                Decision::Answered => {}
                Decision::WaitForFeed => needs.feed = true,
                Decision::Load(lane) => needs.loads.push((index, lane)),
            }
        }
        Ok(needs)
    }

    fn decide(
        &mut self,
        index: usize,
        view: &View<'_>,
        feed: Vouching,
    ) -> Result<Decision, Shortage> {
        let strict = self.answers.options.strict;
        if self.bypass {
            return Ok(Decision::Load(Lane::Database));
        }
        // Even a strict miss waits for the feed, since the table's definition may just have changed.
        if strict && feed == Vouching::Behind {
            return Ok(Decision::WaitForFeed);
        }
        let key = self.answers.keys[index].clone();
        if !strict || feed == Vouching::CaughtUp {
            let mut copied = None;
            view.fresh(&key, |row, until| {
                let copy =
                    |row: &[u8]| self.answers.found(index, Outcome::Hit, row, until, self.share);
                copied = Some(row.whole(copy))
            });
            if let Some(copied) = copied {
                return copied.map(|()| Decision::Answered);
            }
        }

        let Some(absence) = view.absence(&key) else {
            let lane =
                if strict { Lane::Database } else { self.reader.loader.first_lane(self.table) };
            return Ok(Decision::Load(lane));
        };
        // A 404 is never a guess. The application may have committed an INSERT just before this
        // request, and the evidence knows nothing of it until the feed has caught up. With no feed,
        // a plain read is promised no more than evidence younger than `negative_ttl`.
        let is_proved =
            feed == Vouching::CaughtUp || (feed == Vouching::NoFeed && !strict && absence.recent);
        if is_proved {
            let outcome = if self.progress[index].heard_absent {
                self.load_outcome(index)
            } else {
                absence.source
            };
            self.answers.absent(index, outcome, self.share)?;
            Ok(Decision::Answered)
        } else if feed == Vouching::Behind {
            Ok(Decision::WaitForFeed)
        } else if absence.source == Outcome::Filter && !strict {
            Ok(Decision::Load(Lane::LikelyAbsent))
        } else {
            Ok(Decision::Load(Lane::Database))
        }
    }

    /// Joins each key's flight, or starts one. Every key that it tries for gets one reply.
    fn start(&mut self, wanted: Vec<(usize, Lane)>) -> Option<Loads> {
        if wanted.is_empty() {
            return None;
        }
        let Wait { reader, table, deadline, .. } = *self;
        let (reply, replies) = mpsc::unbounded_channel();
        let refusal = reader.loader.check(table, Demand::Miss).err();
        let is_past_share = self
            .allowance
            .as_ref()
            .and_then(|it| it.next_turn())
            .is_some_and(|turn| !self.is_in_time(turn));
        let mut all_have_copies = true;
        let mut likely_absent = false;

        let mut flights = table.loads.flights.lock();
        let view = self.view();
        for (index, lane) in wanted {
            let key = &self.answers.keys[index];
            let held = self.held(&view, key);
            // A load may have landed since `look`, and is no longer there to be joined.
            if held == Held::Fresh && Instant::now() < deadline {
                continue;
            }
            let not_before = self.earliest_load(index, &view);
            let usable =
                |began| began >= not_before && !table.cache.load_may_be_outdated(key, began);
            let joined = match refusal {
                Some(refusal) if lane != Lane::Shared => Err(refusal.into()),
                _ if is_past_share => Err(Failure::PastShare),
                _ if Instant::now() >= deadline => Err(Failure::Timeout),
                _ => {
                    let allowance = self.allowance.clone();
                    flights.join(
                        key,
                        Some(Waiter { reply: reply.clone(), index, allowance }),
                        lane,
                        usable,
                    )
                }
            };
            table.cache.top.note_miss(key);
            self.progress[index].loading = true;
            match joined {
                Ok(joined) => self.progress[index].collapsed = joined == Joined::Existing,
                Err(failure) => _ = reply.send((index, Loaded::Failed(failure))),
            }
            all_have_copies &= held != Held::Nothing;
            likely_absent |= lane == Lane::LikelyAbsent;
        }
        self.reader.loader.dispatch(table, flights);

        let is_sick = || view.is_silent() || reader.loader.is_sick(table);
        let deadline = if all_have_copies && is_sick() {
            deadline.min(Instant::now() + STALE_PATIENCE)
        } else {
            deadline
        };
        Some(Loads { replies, deadline, likely_absent })
    }

    fn may_use_memory(&self) -> bool {
        !self.answers.options.strict && !self.bypass
    }

    fn held(&self, view: &View<'_>, key: &Key) -> Held {
        if !self.may_use_memory() {
            return Held::Nothing;
        }
        let judge = |fresh_until| if view.now < fresh_until { Held::Fresh } else { Held::Stale };
        match view.peek(key, |_, _, fresh_until| judge(fresh_until)) {
            Some(Held::Stale) | None if self.answers.options.fresh_only => Held::Nothing,
            Some(held) => held,
            None if self.answers.options.is_linked && view.was_lately_absent(key) => Held::Stale,
            None => Held::Nothing,
        }
    }

    /// A load that began before this time can't answer the key. A plain read takes any load that
    /// began within the row's lifetime.
    fn earliest_load(&self, index: usize, view: &View<'_>) -> Time {
        if !self.may_use_memory() || self.progress[index].heard_absent {
            return self.answers.arrived;
        }
        let max_age = self.answers.options.max_age.unwrap_or(Duration::MAX);
        self.answers.arrived - view.rules().shortest.min(max_age)
    }

    /// The table's definition has just changed, and the new one may have other columns or keys.
    async fn wait_for_description(&mut self) {
        self.description_tried = true;
        let descriptions = &self.reader.catalog.descriptions;
        let now = self.reader.clock.now();
        if descriptions.is_moving(now, self.reader.feed_patience()) {
            descriptions.wait(now, self.reader.feed_patience().min(self.time_left())).await;
        }
    }

    /// A strict read waits for as long as there is hope of a description, and then fails.
    async fn insist_on_description(&mut self, open: &[usize]) -> Result<(), Interrupted> {
        if self.time_left().is_zero() || self.view().is_silent() {
            return open.iter().try_for_each(|index| self.give_up(*index, Failure::Undescribed));
        }
        let patience = DESCRIPTION_LOOK.min(self.time_left());
        self.reader.catalog.descriptions.wait(self.reader.clock.now(), patience).await;
        Ok(())
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    async fn wait_for_feed(&mut self) {
        self.feed_tried = true;
        self.reader
            .barrier
            .wait(self.answers.arrived, self.reader.feed_patience().min(self.time_left()))
            .await;
    }

    async fn collect(&mut self, mut loads: Loads) -> Result<(), Interrupted> {
        let _waiting = Counted::by(&self.table.stats.waiting);
        let mut shed = false;
        // The channel closes when the last waiter has been answered.
        while let Ok(Some((index, loaded))) =
            tokio::time::timeout_at(loads.deadline, loads.replies.recv()).await
        {
            self.progress[index].loading = false;
            shed |= matches!(loaded, Loaded::Failed(Failure::Overloaded));
            self.take(index, loaded)?;
        }
        for index in 0..self.progress.len() {
            if self.progress[index].loading {
                self.progress[index].loading = false;
                // The wait may have been cut short for a stale copy that has been dropped since.
                let has_time_left = loads.deadline < self.deadline;
                if !has_time_left
                    || self.held(&self.view(), &self.answers.keys[index]) != Held::Nothing
                {
                    shed |= !has_time_left;
                    self.give_up(index, Failure::Timeout)?;
                }
            }
        }
        if !loads.likely_absent {
            self.reader.loader.note_wait(self.table, shed);
        }
        Ok(())
    }

    fn take(&mut self, index: usize, loaded: Loaded) -> Result<(), Interrupted> {
        let outcome = self.load_outcome(index);
        match loaded {
            Loaded::Row { row, shared } => {
                let outcome = if shared { Outcome::Shared } else { outcome };
                self.answers.found(index, outcome, &row, Time::NEVER, self.share)?;
            }
            Loaded::Absent { as_of } => {
                // An INSERT may have finished between the start of that load and this request. If
                // so old a result won't do, the place stays open, and the next look asks the feed.
                let allowed = if self.table.shape.is_followed() {
                    Duration::ZERO
                } else {
                    self.table.cache.rules().negative_ttl
                };
                self.progress[index].heard_absent = true;
                if as_of + allowed >= self.answers.arrived {
                    self.answers.absent(index, outcome, self.share)?;
                }
            }
            Loaded::Failed(failure) => self.give_up(index, failure)?,
            Loaded::Again => {}
        }
        Ok(())
    }

    fn load_outcome(&self, index: usize) -> Outcome {
        if self.bypass {
            Outcome::Bypass
        } else if self.progress[index].collapsed {
            Outcome::Collapsed
        } else {
            Outcome::Miss
        }
    }

    fn give_up(&mut self, index: usize, failure: Failure) -> Result<(), Interrupted> {
        let view = self.view();
        if matches!(failure, Failure::PastShare)
            && self.held(&view, &self.answers.keys[index]) == Held::Nothing
        {
            self.table.stats.past_share.fetch_add(1, Relaxed);
        }
        Ok(self.answers.give_up(index, failure, Some(&view), self.share)?)
    }
}
