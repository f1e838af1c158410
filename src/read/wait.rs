//! The waiting path: for each key that memory can't answer at once, waits for the feed or a load.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Answers;
use super::room::Shortage;
use crate::cache::{Cache, Table, View};
use crate::guard::Demand;
use crate::load::flights::{Failure, Lane, Loaded, Waiter};
use crate::load::loader::Loader;
use crate::memory::Share;
use crate::model::clock::Time;
use crate::model::outcome::Outcome;
use crate::model::stats::Counted;

/// How long a reader with a stale copy waits for a database that is known to be sick.
const STALE_PATIENCE: Duration = Duration::from_millis(25);
/// The longest wait for the feed before the database is asked instead.
const FEED_PATIENCE: Duration = Duration::from_millis(500);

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
struct Progress {
    loading: bool,
    collapsed: bool,
    /// A load that began before the request found no row, which proves nothing yet.
    heard_absent: bool,
}

/// What to do about one key.
enum Step {
    Answered,
    WaitForFeed,
    Load(Lane),
}

/// How the feed stands to this request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Feed {
    /// Every commit that finished before the request has been applied.
    CaughtUp,
    /// It is likely to catch up if it is waited for.
    Behind,
    /// It is silent, or has been waited for in vain.
    NoHelp,
    None,
}

struct Loads {
    replies: mpsc::UnboundedReceiver<(usize, Loaded)>,
    deadline: Instant,
    /// Keys that are most likely absent are meant to be shed, so that says nothing of the database.
    doubtful: bool,
}

pub(super) struct Wait<'a> {
    cache: &'a Cache,
    loader: &'a Arc<Loader>,
    table: &'a Arc<Table>,
    share: &'a Share,
    answers: &'a mut Answers,
    deadline: Instant,
    bypass: bool,
    feed_tried: bool,
    progress: Vec<Progress>,
}

impl<'a> Wait<'a> {
    /// Settles every open place.
    pub async fn run(
        loader: &Arc<Loader>,
        answers: &mut Answers,
        deadline: Instant,
    ) -> Result<(), Interrupted> {
        let cache = &loader.cache;
        let table = &answers.entry.table.clone().map_err(|_| Interrupted::Retired)?;
        let mut wait = Wait {
            cache,
            loader,
            table,
            share: &cache.in_flight.answers,
            answers,
            deadline,
            bypass: table.is_bypassed(),
            feed_tried: false,
            progress: Vec::new(),
        };
        wait.settle_all().await?;
        let ids = wait.answers.ask_other_meanings();
        wait.settle_all().await?;
        wait.answers.resolve_doubts(ids);
        Ok(wait.answers.confirm_room(wait.share)?)
    }

    async fn settle_all(&mut self) -> Result<(), Interrupted> {
        self.progress.resize(self.answers.keys.len(), Progress::default());
        let mut open = self.answers.open_places();
        if self.answers.options.strict && self.table.shape.replica {
            return open.into_iter().try_for_each(|index| self.give_up(index, Failure::Replica));
        }
        if !open.is_empty() && self.cache.needs_rousing(self.table) {
            self.cache.barrier.rouse(self.answers.arrived).await;
        }
        while !open.is_empty() {
            let (wanted, needs_feed) = self.look(&open)?;
            let loads = self.start(wanted);
            if needs_feed {
                self.wait_for_feed().await;
            }
            if let Some(loads) = loads {
                self.collect(loads).await?;
            }
            open.retain(|index| self.answers.is_open(*index));
        }
        Ok(())
    }

    fn view(&self) -> View<'a> {
        self.cache.view(self.table).no_older_than(self.answers.options.max_age)
    }

    /// Answers what memory can. Gives the loads that the rest needs, and whether any needs the feed.
    fn look(&mut self, open: &[usize]) -> Result<(Vec<(usize, Lane)>, bool), Interrupted> {
        let view = self.view();
        // After the view is taken: the round that it vouches for may have retired the table.
        if self.table.is_retired() {
            return Err(Interrupted::Retired);
        }
        let feed = if !self.table.shape.is_followed() {
            Feed::None
        } else if view.confirmed >= self.answers.arrived {
            Feed::CaughtUp
        } else if !self.feed_tried && self.cache.barrier.is_moving(view.now, self.feed_patience()) {
            Feed::Behind
        } else {
            Feed::NoHelp
        };
        let mut loads = Vec::new();
        let mut needs_feed = false;
        for &index in open {
            match self.decide(index, &view, feed)? {
                Step::Answered => {}
                Step::WaitForFeed => needs_feed = true,
                Step::Load(lane) => loads.push((index, lane)),
            }
        }
        Ok((loads, needs_feed))
    }

    fn decide(&mut self, index: usize, view: &View<'_>, feed: Feed) -> Result<Step, Shortage> {
        let strict = self.answers.options.strict;
        if self.bypass {
            return Ok(Step::Load(Lane::Database));
        }
        // Even a strict miss waits for the feed, since the table's definition may just have changed.
        if strict && feed == Feed::Behind {
            return Ok(Step::WaitForFeed);
        }
        let key = self.answers.keys[index].clone();
        if !strict || feed == Feed::CaughtUp {
            let mut copied = None;
            view.fresh(&key, |row, until| {
                copied = Some(self.answers.found(index, Outcome::Hit, row, until, self.share))
            });
            if let Some(copied) = copied {
                return copied.map(|()| Step::Answered);
            }
        }

        let Some(absence) = view.absence(&key) else {
            let lane = if strict { Lane::Database } else { self.loader.first_lane(self.table) };
            return Ok(Step::Load(lane));
        };
        // A 404 is never a guess. The application may have committed an INSERT just before this
        // request, and the evidence knows nothing of it until the feed has caught up. With no feed,
        // a plain read is promised no more than evidence younger than `negative_ttl`.
        let is_proved = feed == Feed::CaughtUp || (feed == Feed::None && !strict && absence.recent);
        if is_proved {
            let outcome = if self.progress[index].heard_absent {
                self.load_outcome(index)
            } else {
                absence.source
            };
            self.answers.absent(index, outcome, self.share)?;
            Ok(Step::Answered)
        } else if feed == Feed::Behind {
            Ok(Step::WaitForFeed)
        } else if absence.source == Outcome::Filter && !strict {
            Ok(Step::Load(Lane::Doubtful))
        } else {
            Ok(Step::Load(Lane::Database))
        }
    }

    fn start(&mut self, wanted: Vec<(usize, Lane)>) -> Option<Loads> {
        if wanted.is_empty() {
            return None;
        }
        let Wait { cache, table, deadline, .. } = *self;
        let (reply, replies) = mpsc::unbounded_channel();
        let refusal = cache.guard.check(&table.listing.gate, table.priority(), Demand::Miss).err();
        let may_use_memory = !self.answers.options.strict && !self.bypass;
        let mut all_have_copies = true;
        let mut doubtful = false;

        let mut flights = table.flights.lock();
        let view = self.view();
        // A plain read takes any load that began within the row's lifetime.
        let lifetime =
            view.rules().shortest.min(self.answers.options.max_age.unwrap_or(Duration::MAX));
        for (index, lane) in wanted {
            let key = &self.answers.keys[index];
            let progress = &mut self.progress[index];
            let copy_is_fresh =
                view.peek(key, |_, _, until| view.now < until).filter(|_| may_use_memory);
            // A load may have landed since `look`, and is no longer there to be joined.
            if copy_is_fresh == Some(true) && Instant::now() < deadline {
                continue;
            }
            let not_before = if may_use_memory && !progress.heard_absent {
                self.answers.arrived - lifetime
            } else {
                self.answers.arrived
            };
            let usable = |began| began >= not_before && !cache.may_have_changed(table, key, began);
            let joined = match refusal {
                Some(refusal) if lane != Lane::Shared => Err(refusal.into()),
                _ if Instant::now() >= deadline => Err(Failure::Timeout),
                _ => flights.join(key, Some(Waiter { reply: reply.clone(), index }), lane, usable),
            };
            progress.loading = true;
            match joined {
                Ok(collapsed) => progress.collapsed = collapsed,
                Err(failure) => _ = reply.send((index, Loaded::Failed(failure))),
            }
            all_have_copies &= copy_is_fresh.is_some();
            doubtful |= lane == Lane::Doubtful;
        }
        self.loader.dispatch(table, flights);

        let is_sick = || view.is_silent() || cache.guard.is_sick(&table.listing.gate);
        let deadline = if all_have_copies && is_sick() {
            deadline.min(Instant::now() + STALE_PATIENCE)
        } else {
            deadline
        };
        Some(Loads { replies, deadline, doubtful })
    }

    fn feed_patience(&self) -> Duration {
        FEED_PATIENCE.min(self.cache.guard.timeout() / 2)
    }

    async fn wait_for_feed(&mut self) {
        self.feed_tried = true;
        let left = self.deadline.saturating_duration_since(Instant::now());
        self.cache.barrier.wait(self.answers.arrived, self.feed_patience().min(left)).await;
    }

    async fn collect(&mut self, mut loads: Loads) -> Result<(), Interrupted> {
        let _waiting = Counted::by(&self.table.stats().waiting);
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
                shed |= loads.deadline == self.deadline;
                self.give_up(index, Failure::Timeout)?;
            }
        }
        if !loads.doubtful {
            self.cache.guard.note_wait(&self.table.listing.gate, shed);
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
                    self.table.rules().negative_ttl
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
        Ok(self.answers.give_up(index, failure, Some(&view), self.share)?)
    }
}
