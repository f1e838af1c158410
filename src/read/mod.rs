//! The reader: from a name and ids to answers. It knows no protocol.
//!
//! A read takes the hit path first, which uses memory alone and never waits: [`Reader::hit`] for one
//! id, and [`Reader::begin`] for many. Whatever is left takes the waiting path, [`Reader::finish`].

mod answers;
mod ids;
mod room;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub use self::answers::{Answer, Answers, Json, Provenance};
pub use self::ids::{Id, Ids, KeyParser, MAX_IDS};
use self::room::{Room, Shortage};
use self::wait::{Interrupted, Wait};
use crate::cache::{Cache, Catalog, Entry, Table};
use crate::config::Consistency;
use crate::load::flights::Failure;
use crate::load::loader::Loader;
use crate::memory::Reservation;
use crate::model::key::{BadKey, Comparison, Key, KeyFormat, KeyKind};
use crate::model::outcome::Outcome;

/// One single hit in this many is timed.
const TIMED_ONE_IN: u64 = 64;

#[derive(Clone)]
pub struct Reader {
    loader: Arc<Loader>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// Reflect every commit that finished before the request arrived, or fail.
    pub strict: bool,
    /// Give nothing as fresh that may be further behind than this.
    pub max_age: Option<Duration>,
    /// A bad id fails alone, and not the whole read.
    pub partial: bool,
}

/// Why a read has no answers at all.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{name} is not among the tables in the settings{hint}")]
    UnknownName { name: String, hint: String },
    /// `index` says which id it is, if the fault lies in just one of several.
    #[error("{why}")]
    BadId { why: BadKey, index: Option<usize> },
    #[error("a batch may hold {MAX_IDS} ids at most")]
    TooManyIds,
    #[error("a batch's rows may come to {mebibytes} MiB at most")]
    TooLarge { mebibytes: usize },
    #[error(transparent)]
    Refused(Failure),
}

impl ReadError {
    #[cold]
    pub fn unknown_name(name: &str, catalog: &Catalog) -> ReadError {
        let alike = catalog.keys().find(|known| known.eq_ignore_ascii_case(name));
        let hint = alike.map(|known| format!("; did you mean {known}?")).unwrap_or_default();
        ReadError::UnknownName { name: format!("{name:.200}"), hint }
    }
}

impl From<BadKey> for ReadError {
    fn from(why: BadKey) -> ReadError {
        ReadError::BadId { why, index: None }
    }
}

/// How far the hit path got with a batch.
pub enum Begun {
    Answered(Answers),
    /// Give this to [`Reader::finish`].
    Unfinished(Option<Answers>),
}

impl Reader {
    pub fn new(loader: Arc<Loader>) -> Reader {
        Reader { loader }
    }

    fn cache(&self) -> &Cache {
        &self.loader.cache
    }

    /// The hit path for one id. `None` means that it has to take the waiting path.
    #[inline]
    pub fn hit(
        &self,
        name: &str,
        parse: impl FnOnce(KeyParser<'_>) -> Result<Key, BadKey>,
        options: ReadOptions,
    ) -> Result<Option<Json>, ReadError> {
        let cache = self.cache();
        let catalog = cache.catalog();
        let entry = find(&catalog, name)?;
        let Ok(table) = &entry.table else { return Ok(None) };
        let key = parse(KeyParser::new(&table.shape.key, &entry.settings))?;
        if !self.may_hit(entry, table, options) {
            return Ok(None);
        }
        let view = cache.view(table).no_older_than(options.max_age);
        let mut room = Room::default();
        let mut body = Vec::new();
        let fresh_until = view.fresh(&key, |row, _| {
            if room.take(table.layout.room(row.len()), &cache.in_flight.answers).is_ok() {
                table.layout.render(row, &mut body);
            }
        });
        let Some(fresh_until) = fresh_until.filter(|_| !body.is_empty()) else { return Ok(None) };
        if view.count(Outcome::Hit, 1, |_| Some(&key)).is_multiple_of(TIMED_ONE_IN) {
            cache.latency.observe(cache.clock.now().since(view.now), TIMED_ONE_IN);
        }
        let provenance = Provenance { outcome: Outcome::Hit, fresh_until, now: view.now };
        Ok(Some(Json { bytes: room.cover(body), provenance }))
    }

    /// The hit path for a batch.
    pub fn begin(
        &self,
        name: &str,
        ids: &impl Ids,
        options: ReadOptions,
    ) -> Result<Begun, ReadError> {
        match self.look_in_memory(name, ids, options, Room::default())? {
            Some(answers) if answers.is_complete() => Ok(Begun::Answered(self.counted(answers))),
            unfinished => Ok(Begun::Unfinished(unfinished)),
        }
    }

    /// The waiting path. It goes on from what [`Reader::begin`] gave, or else starts afresh.
    pub async fn finish(
        &self,
        name: &str,
        ids: &impl Ids,
        options: ReadOptions,
        mut begun: Option<Answers>,
    ) -> Result<Answers, ReadError> {
        let cache = self.cache();
        let in_flight = &cache.in_flight;
        let deadline = Instant::now() + cache.guard.timeout();
        let mut room_to_wait: Option<Reservation> = None;
        let mut room = Room::default();
        let mut has_waited_for_table = false;
        // Each turn starts the read again, on the table as it is now and with the room that it lacked.
        loop {
            if begun.is_none() {
                begun = self.look_in_memory(name, ids, options, std::mem::take(&mut room))?;
            }
            let Some(mut answers) = begun.take() else {
                if has_waited_for_table {
                    return self.answer_undescribed(name, ids, options);
                }
                self.wait_for_table(deadline).await;
                has_waited_for_table = true;
                continue;
            };

            if room_to_wait.is_none() {
                let bytes = answers.bytes_while_waiting() + ids.bytes();
                room_to_wait = in_flight.requests.try_reserve(bytes);
                if room_to_wait.is_none() {
                    drop(answers);
                    room_to_wait = Some(by(deadline, in_flight.requests.reserve(bytes)).await?);
                    continue;
                }
            }

            match Wait::run(&self.loader, &mut answers, deadline).await {
                Ok(()) => return Ok(self.counted(answers)),
                Err(Interrupted::Retired) => tokio::task::yield_now().await,
                Err(Interrupted::Short(Shortage::PastTheLimit)) => {
                    return Err(ReadError::TooLarge { mebibytes: in_flight.answers.size() >> 20 });
                }
                Err(Interrupted::Short(Shortage::ForNow)) => {
                    // It waits with nothing in hand, or two half-gathered answers could block each other.
                    let bytes = answers.likely_bytes();
                    drop(answers);
                    room = by(deadline, in_flight.answers.reserve(bytes)).await?.into();
                }
            }
        }
    }

    /// Whether a fresh row may be served without waiting for the feed.
    #[inline]
    fn may_hit(&self, entry: &Entry, table: &Table, options: ReadOptions) -> bool {
        !is_strict(entry, options) && !table.is_bypassed() && !self.cache().needs_rousing(table)
    }

    /// Parses the ids, and copies out the rows that are fresh. `None` if the table is not described.
    fn look_in_memory(
        &self,
        name: &str,
        ids: &impl Ids,
        mut options: ReadOptions,
        room: Room,
    ) -> Result<Option<Answers>, ReadError> {
        let cache = self.cache();
        let catalog = cache.catalog();
        let entry = find(&catalog, name)?;
        let Ok(table) = &entry.table else { return Ok(None) };
        options.strict = is_strict(entry, options);
        let mut answers = Answers::new(entry.clone(), options, cache.clock.now(), room);
        answers.parse(ids, KeyParser::new(&table.shape.key, &entry.settings))?;
        if self.may_hit(entry, table, options) {
            let view = cache.view(table).no_older_than(options.max_age);
            answers.take_hits(&view, &cache.in_flight.answers);
        }
        Ok(Some(answers))
    }

    /// It may be back in a moment, as when a migration drops and creates it.
    async fn wait_for_table(&self, deadline: Instant) {
        let cache = self.cache();
        let patience = cache.guard.timeout() / 4;
        if cache.barrier.is_moving(cache.clock.now(), patience) {
            cache.barrier.wait(cache.clock.now(), patience.min(deadline - Instant::now())).await;
        }
    }

    /// With no description of the table, its ids can only be counted, and given its fallback.
    fn answer_undescribed(
        &self,
        name: &str,
        ids: &impl Ids,
        mut options: ReadOptions,
    ) -> Result<Answers, ReadError> {
        let cache = self.cache();
        let entry = find(&cache.catalog(), name)?.clone();
        let width = ids.width().or(entry.settings.key.as_ref().map(Vec::len)).unwrap_or(1);
        let any_text = KeyFormat(vec![KeyKind::Text(Comparison::Exact); width]);
        options.strict = is_strict(&entry, options);
        let mut answers = Answers::new(entry.clone(), options, cache.clock.now(), Room::default());
        let parsed = answers.parse(ids, KeyParser::new(&any_text, &entry.settings));
        parsed.map_err(|_| ReadError::Refused(Failure::Undescribed))?;
        for index in answers.open_places() {
            let given_up =
                answers.give_up(index, Failure::Undescribed, None, &cache.in_flight.answers);
            given_up.map_err(|_| ReadError::Refused(Failure::NoRoom))?;
        }
        Ok(self.counted(answers))
    }

    fn counted(&self, mut answers: Answers) -> Answers {
        answers.count(self.cache());
        answers
    }
}

#[inline]
fn find<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Entry, ReadError> {
    catalog.get(name).ok_or_else(|| ReadError::unknown_name(name, catalog))
}

#[inline]
fn is_strict(entry: &Entry, options: ReadOptions) -> bool {
    options.strict || entry.settings.consistency == Consistency::Strict
}

async fn by(
    deadline: Instant,
    room: impl Future<Output = Reservation>,
) -> Result<Reservation, ReadError> {
    let in_time = tokio::time::timeout_at(deadline, room).await.ok();
    // Room that is free at once comes even past the deadline, and the read could start again for ever.
    in_time.filter(|_| Instant::now() < deadline).ok_or(ReadError::Refused(Failure::NoRoom))
}
