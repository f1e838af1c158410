//! Writes the documents that a request is still waiting for, and takes those that will do.

use tokio::time::Instant;

use super::Moment;
use super::compose::{Composer, Stop};
use super::gathered::Gathered;
use super::memory::InMemory;
use super::transactions::Snapshot;
use super::wait::{Setback, Wait};
use crate::cache::Barrier;
use crate::load::Failure;
use crate::model::outcome::Outcome;
use crate::read::answers::Finished;

/// What the documents that are still open are waiting for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    Confirmation,
    Parts,
}

/// Which of the documents that some parts make are taken as they are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finality {
    /// Those that no wait for the feed could improve.
    Needed,
    Any,
    /// All, since the parts are of one transaction.
    OneMoment,
}

impl Wait<'_> {
    pub fn take_from_memory(&mut self) -> Result<Need, Setback> {
        let Wait { reader, form, page, .. } = *self;
        let strict = self.answers.options.strict;
        let mut parts = InMemory::new(form, &reader.barrier, self.answers.options);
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
            parts.begin_document();
            let mut composer = Composer::new(form, page, parts, room, share);
            composer.rows_left = self.rows_left;
            let written = composer.document(key, &mut json);
            let rows_left = composer.rows_left;
            parts = composer.parts;
            let (absence, moment) = match (written, parts.moment_of_document()) {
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
            parts.keep_document();
        }
        // Parts that were gathered were counted then.
        if self.gathered.is_none() {
            parts.count();
        }
        Ok(need)
    }

    pub fn take_gathered(&mut self, finality: Finality) -> Result<(), Setback> {
        let gathered = self.gathered.take();
        let taken = gathered.iter().try_for_each(|gathered| self.take_from(gathered, finality));
        self.gathered = gathered;
        taken
    }

    fn take_from(&mut self, gathered: &Gathered, finality: Finality) -> Result<(), Setback> {
        let Wait { reader, form, page, .. } = *self;
        let share = &reader.in_flight.answers;
        let is_silent = Barrier::is_silent(reader.barrier.confirmed(), reader.clock.now());
        let insists_on_one_moment = self.answers.options.fresh_only && form.is_followed;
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
            } else if finality == Finality::Any && insists_on_one_moment {
                self.answers.fail(index, Failure::NotOneMoment, share).map_err(Setback::Short)?;
                continue;
            } else if finality == Finality::Any
                || !form.is_followed
                || (is_silent && !insists_on_one_moment)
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
    pub async fn take_from_transaction(&mut self) -> Result<(), Setback> {
        let Wait { reader, form, page, .. } = *self;
        let patience = self.deadline.saturating_duration_since(Instant::now()) / 2;
        let tops = self.open_keys();
        let snapshot =
            reader.snapshot(form, page, &tops, self.answers.arrived, self.answers.options.client);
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
}
