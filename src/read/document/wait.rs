//! The waiting path for documents.
//!
//! It loads the parts that are lacking, waits for a round of the feed, and writes the documents from
//! memory again. That round has dropped any part that changed meanwhile, so those that are left are of
//! one moment. Documents whose parts keep changing are read in a transaction instead.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::compose::{MAX_DOCUMENT_ROWS, Stop};
use super::gathered::Gathered;
use super::take::{Finality, Need};
use crate::catalog::BoundForm;
use crate::load::Failure;
use crate::memory::{Reservation, SMALL_ANSWER};
use crate::model::clock::Time;
use crate::model::key::Key;
use crate::model::outcome::Outcome;
use crate::read::room::{Room, Shortage};
use crate::read::{Answers, Ids, KeyParser, Page, ReadError, ReadOptions, Reader, Subject};

/// How often the parts are loaded and confirmed before a transaction is used.
const TRIES: usize = 2;
const ROOM_PAUSE: Duration = Duration::from_millis(10);

/// Why a read starts again, or ends with no answers.
pub enum Setback {
    /// A table's definition changed, so the form must be made again.
    Retired,
    Short(Shortage),
    Failed(ReadError),
}

pub struct Wait<'a> {
    pub reader: &'a Reader,
    pub form: &'a Arc<BoundForm>,
    pub page: Option<Page>,
    pub answers: &'a mut Answers,
    pub deadline: Instant,
    pub rows_left: usize,
    /// The last parts that were loaded. Their tables have counted them as reads.
    pub gathered: Option<Gathered>,
    /// Where the worst of them came from.
    pub loaded_from: Outcome,
    /// For what is too small to have room of its own. Thousands of requests may be waiting with that.
    room_to_wait: Option<Reservation>,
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
            let form = match self.form(subject, options.client)? {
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
                room_to_wait: None,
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
        if form.tables.iter().any(|table| table.cache.needs_rousing(arrived)) {
            reader.barrier.rouse(arrived).await;
        }
        if self.answers.options.strict && form.is_followed {
            self.hold_room(0)?;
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
            self.hold_room(0)?;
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

    /// It never waits, since the parts' own reads wait for room in the same share.
    pub fn hold_room(&mut self, gathered: usize) -> Result<(), Setback> {
        let bytes = self.answers.bytes_while_waiting() + gathered.min(SMALL_ANSWER);
        if self.room_to_wait.is_none() {
            self.room_to_wait = self.reader.in_flight.requests.try_reserve(bytes);
        }
        let has_room = self.room_to_wait.as_mut().is_some_and(|room| room.try_grow_to(bytes));
        if has_room { Ok(()) } else { Err(Setback::Short(Shortage::ForNow)) }
    }

    pub fn is_bypassed(&self) -> bool {
        self.form.tables.iter().any(|table| table.is_bypassed())
    }

    pub async fn wait_for_feed(&self, time: Time) -> bool {
        self.reader.wait_for_feed(time, self.deadline).await
    }

    pub fn open_keys(&self) -> Vec<Key> {
        let Answers { keys, .. } = &*self.answers;
        self.answers.open_places().into_iter().map(|index| keys[index].clone()).collect()
    }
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
