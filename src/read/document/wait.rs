//! The waiting path for documents.
//!
//! It loads the parts that are lacking, waits for a round of the feed, and writes the documents from
//! memory again. That round has dropped any part that changed meanwhile, so those that are left are of
//! one moment. Documents whose parts keep changing are read in a transaction instead.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::Moment;
use super::compose::{Composer, MAX_DOCUMENT_ROWS, Stop};
use super::gathered::{Gathered, Held};
use super::memory::InMemory;
use super::transactions::Snapshot;
use crate::cache::Barrier;
use crate::catalog::BoundForm;
use crate::load::{Failure, MAX_MISSES};
use crate::model::clock::Time;
use crate::model::key::Key;
use crate::model::outcome::Outcome;
use crate::read::answers::Finished;
use crate::read::ids::KeysOf;
use crate::read::room::{Room, Shortage};
use crate::read::{
    Answer, Answers, Ids, KeyParser, Object, Page, ReadError, ReadOptions, Reader, Subject,
};

/// How often the parts are loaded and confirmed before a transaction is used.
const TRIES: usize = 2;
const ROOM_PAUSE: Duration = Duration::from_millis(10);

/// Why a read starts again, or ends with no answers.
enum Setback {
    /// A table's definition changed, so the form must be made again.
    Retired,
    Short(Shortage),
    Failed(ReadError),
}

/// What the documents that are still open are waiting for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Nothing,
    Confirmation,
    Parts,
}

struct Wait<'a> {
    reader: &'a Reader,
    form: &'a Arc<BoundForm>,
    page: Option<Page>,
    answers: &'a mut Answers,
    deadline: Instant,
    rows_left: usize,
    /// The last parts that were loaded. Their tables have counted them as reads.
    gathered: Option<Gathered>,
    /// Where the worst of them came from.
    loaded_from: Outcome,
}

impl Reader {
    pub(in crate::read) async fn finish_documents(
        &self,
        subject: Subject<'_>,
        ids: &impl Ids,
        mut options: ReadOptions,
    ) -> Result<Answers, ReadError> {
        let deadline = Instant::now() + self.timeout();
        let arrived = self.clock.now();
        let mut room = Room::default();
        let mut has_waited_for_table = false;
        loop {
            let form = match self.form(subject)? {
                Ok(form) => form,
                Err(_) if !std::mem::replace(&mut has_waited_for_table, true) => {
                    self.wait_for_table(deadline).await;
                    continue;
                }
                Err(name) if name == subject.name => {
                    return Ok(self.counted(self.answer_undescribed(&name, ids, options)?));
                }
                Err(_) => return Err(ReadError::Refused(Failure::Undescribed)),
            };
            options.strict |= form.is_strict;
            let top = &form.listings[0];
            let mut answers =
                Answers::new(top.clone(), options, arrived, std::mem::take(&mut room));
            answers.parse(ids, KeyParser::new(&form.tables[0].shape.key, &top.settings))?;
            let mut wait = Wait {
                reader: self,
                form: &form,
                page: subject.page,
                answers: &mut answers,
                deadline,
                rows_left: MAX_DOCUMENT_ROWS,
                gathered: None,
                loaded_from: Outcome::Hit,
            };
            match wait.run().await {
                Ok(()) => {
                    drop(wait);
                    self.latency.observe(answers.conclude(self.clock.now()), 1);
                    return Ok(answers);
                }
                Err(Setback::Failed(error)) => return Err(error),
                Err(Setback::Retired) if Instant::now() < deadline => {
                    tokio::task::yield_now().await
                }
                Err(Setback::Retired) => return Err(ReadError::Refused(Failure::Undescribed)),
                Err(Setback::Short(shortage)) => {
                    drop(wait);
                    // The parts may be what had no room, and the answers' own would then come at once.
                    if shortage == Shortage::ForNow {
                        tokio::time::sleep(ROOM_PAUSE).await;
                    }
                    room = self.wait_for_room(shortage, answers, deadline).await?;
                }
            }
        }
    }
}

impl Wait<'_> {
    async fn run(&mut self) -> Result<(), Setback> {
        self.settle_all().await?;
        let ids = self.answers.ask_other_meanings();
        self.settle_all().await?;
        self.answers.resolve_ambiguities(ids);
        self.answers.confirm_room(&self.reader.in_flight.answers).map_err(Setback::Short)
    }

    async fn settle_all(&mut self) -> Result<(), Setback> {
        let Wait { reader, form, .. } = *self;
        let arrived = self.answers.arrived;
        if self.answers.open_places().is_empty() {
            return Ok(());
        }
        if form.tables.iter().any(|table| table.cache.needs_rousing()) {
            reader.barrier.rouse(arrived).await;
        }
        if self.answers.options.strict && form.is_followed {
            self.wait_for_feed(arrived).await;
        }
        let mut need = self.take_from_memory()?;
        for _ in 0..TRIES {
            if need == Need::Parts {
                self.gather().await?;
                self.take_gathered(Finality::Needed)?;
            }
            if self.answers.open_places().is_empty() {
                return Ok(());
            }
            if self.is_bypassed() || !self.wait_for_feed(reader.clock.now()).await {
                break;
            }
            need = self.take_from_memory()?;
        }
        if !self.answers.open_places().is_empty() {
            self.take_from_transaction().await?;
        }
        // Half a transaction may show, but the answer says so, and is better than none.
        if !self.answers.open_places().is_empty() {
            self.gather().await?;
            self.take_gathered(Finality::Any)?;
        }
        Ok(())
    }

    fn is_bypassed(&self) -> bool {
        self.form.tables.iter().any(|table| table.is_bypassed())
    }

    /// Whether the feed has now confirmed the cache up to `time`.
    async fn wait_for_feed(&self, time: Time) -> bool {
        let Reader { barrier, clock, .. } = self.reader;
        let patience = self.reader.feed_patience();
        if barrier.confirmed() < time && barrier.rounds.is_moving(clock.now(), patience) {
            let time_left = self.deadline.saturating_duration_since(Instant::now());
            barrier.wait(time, patience.min(time_left / 2)).await;
        }
        barrier.confirmed() >= time
    }

    fn take_from_memory(&mut self) -> Result<Need, Setback> {
        let Wait { reader, form, page, .. } = *self;
        let ReadOptions { strict, max_age, .. } = self.answers.options;
        let mut parts = InMemory::new(form, &reader.barrier, max_age);
        let is_caught_up = parts.moment >= self.answers.arrived;
        let is_replica = || form.tables.iter().any(|table| table.shape.replica);
        if self.is_bypassed() || (strict && (!form.is_followed || !is_caught_up || is_replica())) {
            return Ok(Need::Parts);
        }
        let share = &reader.in_flight.answers;
        let mut need = Need::Nothing;
        for index in self.answers.open_places() {
            let mut json = Vec::new();
            let (key, room) = self.answers.key_and_room(index);
            let mut composer = Composer::new(form, page, parts, room, share);
            composer.rows_left = self.rows_left;
            let written = composer.document(key, &mut json);
            let rows_left = composer.rows_left;
            parts = composer.parts;
            let (absence, moment) = match (written, parts.finish_document()) {
                (Ok(None), Some(moment)) => (None, moment),
                // A 404 is never a guess, and nor is an empty list.
                (Ok(Some(evidence)), _) if is_caught_up || !form.tables[0].shape.is_followed() => {
                    (Some(evidence), Moment::Confirmed)
                }
                (Ok(None), None) => {
                    need = need.max(Need::Confirmation);
                    continue;
                }
                (Ok(Some(_)) | Err(Stop::Lacking), _) => {
                    need = Need::Parts;
                    continue;
                }
                (Err(stop), _) => return Err(stop.into()),
            };
            let outcome = absence.unwrap_or_default().max(self.loaded_from);
            let finished = Finished { json, outcome, fresh_until: parts.fresh_until };
            self.settle(index, finished, absence.is_some(), moment)?;
            self.rows_left = rows_left;
        }
        // Parts that are gathered are counted then.
        if need == Need::Nothing && self.gathered.is_none() {
            parts.count();
        }
        Ok(need)
    }

    /// Waits for every part of the open documents, with one batch a table a level.
    async fn gather(&mut self) -> Result<(), Setback> {
        let Wait { reader, form, page, .. } = *self;
        let share = &reader.in_flight.answers;
        let tops = self.open_keys();
        self.gathered = None;
        let mut gathered = Gathered::new(form);
        loop {
            let mut lacking = gathered.lacking(form, page, &tops, share)?;
            if lacking.iter().all(Vec::is_empty) {
                self.gathered = Some(gathered);
                return Ok(());
            }
            // The rest is asked for next, unless the documents are past their limit by then.
            lacking.iter_mut().for_each(|keys| keys.truncate(MAX_MISSES));
            let loads = lacking.iter().enumerate().filter(|(_, keys)| !keys.is_empty());
            let loads = loads.map(|(source, keys)| self.load(source, keys));
            for loaded in join_all(loads).await {
                let (source, answers) = loaded?;
                gathered.fresh_until = gathered.fresh_until.min(answers.fresh_until());
                for (key, answer) in answers.by_key() {
                    gathered
                        .add(source, key.clone(), self.hold(source, key, answer), share)
                        .map_err(Setback::Short)?;
                }
            }
        }
    }

    /// Reads parts as any batch of rows is read.
    async fn load(&self, source: usize, keys: &[Key]) -> Result<(usize, Answers), Setback> {
        let table = &self.form.tables[source];
        let ids = KeysOf { format: &table.shape.key, keys };
        let Answers { options, arrived, .. } = *self.answers;
        let options = ReadOptions { partial: false, ..options };
        let settled =
            self.reader.settle(table.name(), &ids, options, None, arrived, self.deadline).await;
        // The name may have stood for another table by the time that it was looked up.
        let is_same = |answers: &Answers| {
            answers.listing.table.as_ref().is_ok_and(|it| Arc::ptr_eq(it, table))
        };
        match settled {
            Ok(mut answers) if is_same(&answers) => {
                answers.count();
                Ok((source, answers))
            }
            Err(error) if self.reader.catalog.owner_of(&table.cache).is_some() => {
                Err(Setback::Failed(error))
            }
            _ => Err(Setback::Retired),
        }
    }

    fn hold(&self, source: usize, key: &Key, answer: Answer<'_>) -> Held {
        let table = &self.form.tables[source];
        let may_be_stale = !self.answers.options.strict && !table.is_bypassed();
        match answer {
            Answer::Found(outcome, Object::Row { bytes, length, .. }) => {
                Held::Entry(outcome, bytes[..length].into())
            }
            Answer::Found(_, Object::Json(_)) => Held::Fallback,
            Answer::Absent(outcome) => Held::Absent(outcome),
            Answer::Failed(failure)
                if may_be_stale
                    && !failure.is_about_the_row()
                    && table.cache.view().was_lately_absent(key) =>
            {
                Held::LatelyAbsent(failure.clone())
            }
            Answer::Failed(failure) => Held::Failed(failure.clone()),
        }
    }

    fn take_gathered(&mut self, finality: Finality) -> Result<(), Setback> {
        let gathered = self.gathered.take();
        let taken = gathered.iter().try_for_each(|gathered| self.take_from(gathered, finality));
        self.gathered = gathered;
        taken
    }

    fn take_from(&mut self, gathered: &Gathered, finality: Finality) -> Result<(), Setback> {
        let Wait { reader, form, page, .. } = *self;
        let share = &reader.in_flight.answers;
        let is_silent = Barrier::is_silent(reader.barrier.confirmed(), reader.clock.now());
        for index in self.answers.open_places() {
            let mut json = Vec::new();
            let (key, room) = self.answers.key_and_room(index);
            let mut composer = Composer::new(form, page, gathered.as_parts(), room, share);
            composer.rows_left = self.rows_left;
            let written = composer.document(key, &mut json);
            let (worst, rows_left) = (composer.parts.worst, composer.rows_left);
            let absence = match written {
                Err(Stop::Failed(failure)) => {
                    self.answers.fail(index, *failure, share).map_err(Setback::Short)?;
                    continue;
                }
                written => written?,
            };
            // One entry is of one moment by itself.
            let moment = if absence.is_some() || !form.has_links {
                Moment::Confirmed
            } else if finality == Finality::OneMoment {
                Moment::Transaction
            } else if finality == Finality::Any
                || !form.is_followed
                || is_silent
                || worst >= Outcome::Stale
            {
                Moment::Mixed
            } else {
                self.loaded_from = self.loaded_from.max(worst);
                continue;
            };
            let outcome = absence.unwrap_or(worst);
            let finished = Finished { json, outcome, fresh_until: gathered.fresh_until };
            self.settle(index, finished, absence.is_some(), moment)?;
            self.rows_left = rows_left;
        }
        Ok(())
    }

    /// It leaves the documents open if no transaction can be had in time.
    async fn take_from_transaction(&mut self) -> Result<(), Setback> {
        let Wait { reader, form, page, .. } = *self;
        let patience = self.deadline.saturating_duration_since(Instant::now()) / 2;
        let tops = self.open_keys();
        let snapshot = reader.snapshot(form, page, &tops, self.answers.arrived);
        let Ok(Some(snapshot)) = tokio::time::timeout(patience, snapshot).await else {
            return Ok(());
        };
        let Snapshot { parts, began, ended } = &*snapshot;

        // The cache may hold older versions than these, and no later read may go back to them.
        if !self.wait_for_feed(*ended).await {
            for (source, table) in form.tables.iter().enumerate() {
                let mut fence = table.cache.lock();
                parts.keys(source).for_each(|key| fence.drop_key(key));
            }
        }
        // A transaction finds a table empty that was truncated or rewritten after it began.
        if form.tables.iter().any(|table| table.cache.is_retired() || table.redefined_since(*began))
        {
            return Err(Setback::Retired);
        }
        self.take_from(parts, Finality::OneMoment)
    }

    fn settle(
        &mut self,
        index: usize,
        finished: Finished,
        is_absent: bool,
        moment: Moment,
    ) -> Result<(), Setback> {
        let share = &self.reader.in_flight.answers;
        let settled = if is_absent {
            self.answers.absent(index, finished.outcome, share)
        } else {
            self.reader.documents.note(self.form, moment);
            self.answers.composed(index, finished, moment == Moment::Mixed, share)
        };
        settled.map_err(Setback::Short)
    }

    fn open_keys(&self) -> Vec<Key> {
        self.answers
            .open_places()
            .into_iter()
            .map(|index| self.answers.keys[index].clone())
            .collect()
    }
}

/// Which of the documents that some parts make are taken as they are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Finality {
    /// Those that no wait for the feed could improve.
    Needed,
    Any,
    /// All, since the parts are of one transaction.
    OneMoment,
}

impl From<Stop> for Setback {
    fn from(stop: Stop) -> Setback {
        match stop {
            Stop::Short(shortage) => Setback::Short(shortage),
            Stop::TooManyRows => Setback::Failed(ReadError::TooManyRows),
            Stop::Failed(failure) => Setback::Failed(ReadError::Refused(*failure)),
            Stop::Lacking => Setback::Retired,
        }
    }
}
