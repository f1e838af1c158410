//! The hit path, and the way into the waiting path.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::document::Documents;
use super::room::{Room, Shortage};
use super::wait::{Interrupted, Wait};
use super::{
    Answers, Clients, HitTimer, Ids, Json, KeyParser, Provenance, ReadError, ReadOptions, Subject,
};
use crate::cache::Barrier;
use crate::catalog::{Catalog, Listing, Table};
use crate::config::{Consistency, Settings};
use crate::load::{Failure, Loader};
use crate::memory::{self, InFlight, Reservation};
use crate::model::clock::{Clock, Time};
use crate::model::key::{BadKey, Comparison, Key, KeyFormat, KeyKind};
use crate::model::outcome::Outcome;
use crate::model::row::{Layout, SLACK};
use crate::model::stats::Histogram;
use crate::store::StoredValue;
use crate::util::Live;

/// The longest wait for the feed before the database is asked instead.
const FEED_PATIENCE: Duration = Duration::from_millis(500);

pub struct Reader {
    pub catalog: Arc<Catalog>,
    pub barrier: Arc<Barrier>,
    pub loader: Arc<Loader>,
    pub in_flight: Arc<InFlight>,
    pub settings: Live<Settings>,
    pub clock: Clock,
    /// From a read's arrival to its answer.
    pub latency: Histogram,
    pub hit_timer: HitTimer,
    pub documents: Documents,
    pub clients: Clients,
}

pub struct Hit {
    pub provenance: Provenance,
    /// A large answer's room, which must be held until the client has taken it.
    pub room: Option<Reservation>,
}

/// A row where it lies in the store, whose shard is locked meanwhile.
pub struct StoredRow<'a> {
    layout: &'a Layout,
    value: StoredValue<'a>,
}

impl StoredRow<'_> {
    /// The most that it comes to as JSON.
    #[inline(always)]
    fn most_bytes(&self) -> usize {
        self.layout.room(self.value.bytes())
    }

    #[inline(always)]
    pub fn append_to(&self, json: &mut Vec<u8>) {
        json.reserve(self.most_bytes());
        match self.value {
            StoredValue::Short { bytes, length } => {
                let with_slack = &bytes[..bytes.len().min(length + SLACK)];
                self.layout.render_first(with_slack, length, json)
            }
            StoredValue::Long(row) => self.layout.render_pieces(row.pieces(), json),
        }
    }
}

/// How far the hit path got with a batch.
pub enum Begun {
    Answered(Answers),
    /// Give this to [`Reader::finish`].
    Unfinished(Option<Answers>),
}

impl Reader {
    /// The hit path for one id. `None` means that it has to take the waiting path.
    #[inline]
    pub fn hit(
        &self,
        subject: Subject<'_>,
        parse: impl FnOnce(KeyParser<'_>) -> Result<Key, BadKey>,
        options: ReadOptions,
    ) -> Result<Option<Json>, ReadError> {
        let mut body = Vec::new();
        let hit = self.hit_into(subject, parse, options, &mut body)?;
        Ok(hit
            .map(|Hit { provenance, room }| Json { bytes: memory::cover(body, room), provenance }))
    }

    /// The same, with the JSON appended to `json`. Unless it hits, the caller must cut off what is there.
    #[inline(always)]
    pub fn hit_into(
        &self,
        subject: Subject<'_>,
        parse: impl FnOnce(KeyParser<'_>) -> Result<Key, BadKey>,
        options: ReadOptions,
        json: &mut Vec<u8>,
    ) -> Result<Option<Hit>, ReadError> {
        options.client.map(|client| self.permit(client, subject)).transpose()?;
        let listings = self.catalog.by_name();
        let Some(listing) = listings.get(subject.name).filter(|it| is_of_rows(it, subject)) else {
            return self.hit_document(subject, parse, options, json);
        };
        let Ok(table) = &listing.table else { return Ok(None) };
        let key = parse(KeyParser::new(&table.shape.key, &listing.settings))?;
        let view = table.cache.view().no_older_than(options.max_age);
        if !may_hit(listing, table, options, view.now) {
            return Ok(None);
        }
        let mut room = Room::default();
        let fresh_until = view.fresh(&key, |value, _| {
            let row = StoredRow { layout: &table.layout, value };
            if room.take(row.most_bytes(), &self.in_flight.answers).is_ok() {
                row.append_to(json);
            }
        });
        let Some(fresh_until) = fresh_until.filter(|_| room.is_enough()) else { return Ok(None) };
        self.time_some(view.count(Outcome::Hit, 1, |_| Some(&key)), view.now);
        let provenance =
            Provenance { outcome: Outcome::Hit, fresh_until, now: view.now, is_mixed: false };
        Ok(Some(Hit { provenance, room: room.into_reservation() }))
    }

    /// The hit path for up to [`FEW_KEYS`](super::FEW_KEYS) rows, which `write` gets in order,
    /// straight from the store. Gives their room, which must be held until the client has taken them.
    ///
    /// Unless all hit, the caller must cut off what it has written, and go to [`Reader::begin`]. That
    /// also gives any error.
    #[inline(always)]
    pub fn hit_few(
        &self,
        name: &str,
        ids: &impl Ids,
        options: ReadOptions,
        mut write: impl FnMut(StoredRow<'_>),
    ) -> Option<Room> {
        if !self.clients.may_read(options.client, name) {
            return None;
        }
        let listings = self.catalog.by_name();
        let listing = listings.get(name).filter(|it| is_of_rows(it, Subject::whole(name)))?;
        let table = listing.table.as_ref().ok()?;
        let keys = ids.parse_plain(KeyParser::new(&table.shape.key, &listing.settings))?;
        let view = table.cache.view().no_older_than(options.max_age);
        if !may_hit(listing, table, options, view.now) {
            return None;
        }
        let mut room = Room::default();
        view.few_fresh(
            &keys,
            #[inline(always)]
            |value| {
                let row = StoredRow { layout: &table.layout, value };
                room.take(row.most_bytes(), &self.in_flight.answers).ok().map(|()| write(row))
            },
        )?;
        view.count(Outcome::Hit, keys.len(), |nth| keys.get(nth));
        self.latency.observe(self.clock.now().since(view.now), 1);
        Some(room)
    }

    /// `earlier_hits` is its table's count.
    #[inline]
    pub(super) fn time_some(&self, earlier_hits: u64, arrived: Time) {
        if let Some(weight) = self.hit_timer.weight(earlier_hits, arrived) {
            self.latency.observe(self.clock.now().since(arrived), weight);
        }
    }

    /// The hit path for a batch of rows. A batch of documents is left whole to the waiting path.
    pub fn begin(
        &self,
        subject: Subject<'_>,
        ids: &impl Ids,
        options: ReadOptions,
    ) -> Result<Begun, ReadError> {
        options.client.map(|client| self.permit(client, subject)).transpose()?;
        let listings = self.catalog.by_name();
        let Some(listing) = listings.get(subject.name).filter(|it| is_of_rows(it, subject)) else {
            return Ok(Begun::Unfinished(None));
        };
        match self.look_in_memory(listing, ids, options, self.clock.now(), Room::default())? {
            Some(answers) if answers.is_complete() => Ok(Begun::Answered(self.counted(answers))),
            unfinished => Ok(Begun::Unfinished(unfinished)),
        }
    }

    /// The waiting path. It goes on from what [`Reader::begin`] gave, or else starts afresh.
    pub async fn finish(
        &self,
        subject: Subject<'_>,
        ids: &impl Ids,
        options: ReadOptions,
        begun: Option<Answers>,
    ) -> Result<Answers, ReadError> {
        options.client.map(|client| self.permit(client, subject)).transpose()?;
        if begun.is_none() && !self.is_of_rows(subject) {
            // Boxed, so that the many requests that wait for a row don't each take its size.
            return Box::pin(self.finish_documents(subject, ids, options)).await;
        }
        let deadline = Instant::now() + self.timeout();
        let answers =
            self.settle(subject.name, ids, options, begun, self.clock.now(), deadline).await?;
        // A reload may have given the name to a list meanwhile, whose entry is no row.
        if answers.listing.settings.list.is_some() {
            return Err(ReadError::Refused(Failure::Undescribed));
        }
        Ok(self.counted(answers))
    }

    pub fn listing(&self, name: &str) -> Result<Listing, ReadError> {
        let listing = self.catalog.by_name().get(name).cloned();
        listing.ok_or_else(|| ReadError::unknown_name(name, &self.catalog))
    }

    fn is_of_rows(&self, subject: Subject<'_>) -> bool {
        self.catalog.by_name().get(subject.name).is_some_and(|listing| is_of_rows(listing, subject))
    }

    /// Finds each id's entry, for a request that came at `arrived`. The answers are not yet counted.
    pub(super) async fn settle(
        &self,
        name: &str,
        ids: &impl Ids,
        options: ReadOptions,
        mut begun: Option<Answers>,
        arrived: Time,
        deadline: Instant,
    ) -> Result<Answers, ReadError> {
        let in_flight = &self.in_flight;
        let mut room_to_wait: Option<Reservation> = None;
        let mut room = Room::default();
        let mut has_waited_for_table = false;
        let mut has_looked_again = false;
        // Each turn starts the read again, on the table as it is now and with the room that it lacked.
        loop {
            if begun.is_none() {
                let listing = self.listing(name)?;
                begun = self.look_in_memory(
                    &listing,
                    ids,
                    options,
                    arrived,
                    std::mem::take(&mut room),
                )?;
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
                    if answers.is_complete() {
                        return Ok(answers);
                    }
                    let may_yet_hit = !answers.options.strict && !has_looked_again;
                    drop(answers);
                    // Perhaps only a feed that is behind kept it from hitting. A hit needs no room, and
                    // must not queue behind the requests that do.
                    if may_yet_hit {
                        has_looked_again = true;
                        if self.barrier.needs_rousing(arrived) {
                            self.barrier.rouse(arrived).await;
                        }
                        continue;
                    }
                    room_to_wait = Some(by(deadline, in_flight.requests.reserve(bytes)).await?);
                    continue;
                }
            }

            match Wait::run(self, &mut answers, deadline).await {
                Ok(()) => return Ok(answers),
                Err(Interrupted::Retired) => tokio::task::yield_now().await,
                Err(Interrupted::Short(shortage)) => {
                    room = self.wait_for_room(shortage, answers, deadline).await?
                }
            }
        }
    }

    /// It waits with nothing in hand, or two half-gathered answers could block each other.
    pub(super) async fn wait_for_room(
        &self,
        shortage: Shortage,
        unfinished: Answers,
        deadline: Instant,
    ) -> Result<Room, ReadError> {
        let share = &self.in_flight.answers;
        if shortage == Shortage::PastTheLimit {
            return Err(ReadError::TooLarge { mebibytes: share.size() >> 20 });
        }
        let bytes = unfinished.likely_bytes();
        drop(unfinished);
        Ok(by(deadline, share.reserve(bytes)).await?.into())
    }

    /// Parses the ids, and copies out the rows that are fresh. `None` if the table is not described.
    fn look_in_memory(
        &self,
        listing: &Listing,
        ids: &impl Ids,
        mut options: ReadOptions,
        arrived: Time,
        room: Room,
    ) -> Result<Option<Answers>, ReadError> {
        let Ok(table) = &listing.table else { return Ok(None) };
        options.strict = is_strict(listing, options);
        let mut answers = Answers::new(listing.clone(), options, arrived, room);
        answers.parse(ids, KeyParser::new(&table.shape.key, &listing.settings))?;
        if may_hit(listing, table, options, arrived) {
            let view = table.cache.view().no_older_than(options.max_age);
            answers.take_hits(&view, &self.in_flight.answers);
        }
        Ok(Some(answers))
    }

    /// It may be back in a moment, as when a migration drops and creates it.
    pub(super) async fn wait_for_table(&self, deadline: Instant) {
        let patience = self.timeout() / 4;
        if self.catalog.descriptions.is_moving(self.clock.now(), patience) {
            self.catalog
                .descriptions
                .wait(self.clock.now(), patience.min(deadline - Instant::now()))
                .await;
        }
    }

    /// With no description of the table, its ids can only be counted, and given its fallback.
    pub(super) fn answer_undescribed(
        &self,
        name: &str,
        ids: &impl Ids,
        mut options: ReadOptions,
    ) -> Result<Answers, ReadError> {
        let listing = self.listing(name)?;
        let key =
            listing.settings.list.as_ref().map(|list| &list.by).or(listing.settings.key.as_ref());
        let width = ids.width().or(key.map(Vec::len)).unwrap_or(1);
        let any_text = KeyFormat(vec![KeyKind::Text(Comparison::Exact); width]);
        options.strict = is_strict(&listing, options);
        let mut answers = Answers::new(listing.clone(), options, self.clock.now(), Room::default());
        let parsed = answers.parse(ids, KeyParser::new(&any_text, &listing.settings));
        parsed.map_err(|_| ReadError::Refused(Failure::Undescribed))?;
        for index in answers.open_places() {
            let given_up =
                answers.give_up(index, Failure::Undescribed, None, &self.in_flight.answers);
            given_up.map_err(|_| ReadError::Refused(Failure::NoRoom))?;
        }
        Ok(answers)
    }

    /// Whether the feed has now confirmed the cache up to `time`.
    pub(super) async fn wait_for_feed(&self, time: Time, deadline: Instant) -> bool {
        let Reader { barrier, clock, .. } = self;
        let patience = self.feed_patience();
        if barrier.confirmed() < time && barrier.rounds.is_moving(clock.now(), patience) {
            let time_left = deadline.saturating_duration_since(Instant::now());
            barrier.wait(time, patience.min(time_left / 2)).await;
        }
        barrier.confirmed() >= time
    }

    pub(super) fn feed_patience(&self) -> Duration {
        FEED_PATIENCE.min(self.timeout() / 2)
    }

    pub fn timeout(&self) -> Duration {
        self.settings.now().database.timeout
    }

    pub(super) fn counted(&self, mut answers: Answers) -> Answers {
        self.latency.observe(answers.count(), 1);
        answers
    }
}

/// Whether each answer is one stored row, as it is.
#[inline]
fn is_of_rows(listing: &Listing, subject: Subject<'_>) -> bool {
    subject.is_whole() && listing.settings.list.is_none()
}

#[inline]
fn is_strict(listing: &Listing, options: ReadOptions) -> bool {
    options.strict || listing.settings.consistency == Consistency::Strict
}

async fn by(
    deadline: Instant,
    room: impl Future<Output = Reservation>,
) -> Result<Reservation, ReadError> {
    let in_time = tokio::time::timeout_at(deadline, room).await.ok();
    // Room that is free at once comes even past the deadline, and the read could start again for ever.
    in_time.filter(|_| Instant::now() < deadline).ok_or(ReadError::Refused(Failure::NoRoom))
}

/// Whether a fresh row may be served without waiting for the feed.
#[inline]
fn may_hit(listing: &Listing, table: &Table, options: ReadOptions, now: Time) -> bool {
    !is_strict(listing, options) && !table.is_bypassed() && !table.cache.needs_rousing(now)
}
