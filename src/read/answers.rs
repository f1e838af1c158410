//! One read's answers, a place for each id, as they are gathered and as they are handed out.

use std::time::Duration;

use bytes::Bytes;

use super::place::{Answer, Contents, Place};
use super::room::{Room, Shortage};
use super::{Id, Ids, KeyParser, MAX_IDS, ReadError, ReadOptions};
use crate::cache::View;
use crate::catalog::Listing;
use crate::config::Mode;
use crate::load::Failure;
use crate::memory::{self, Reservation, SMALL_ANSWER, Share};
use crate::model::clock::Time;
use crate::model::key::{BadKey, Key};
use crate::model::outcome::Outcome;
use crate::model::row::SLACK;

/// The most that a protocol writes for an id with no row, and for one that failed.
const ABSENT_BYTES: usize = 16;
const FAILURE_BYTES: usize = 320;
/// What a request's task costs while it waits, and what each of its keys costs besides its bytes.
const WAITING_REQUEST_BYTES: usize = 1536;
const WAITING_KEY_BYTES: usize = 320;

/// A finished body.
pub struct Json {
    pub bytes: Bytes,
    pub provenance: Provenance,
}

/// Where an answer came from. For a batch: its worst member, and its nearest expiry.
#[derive(Clone, Copy, Debug)]
pub struct Provenance {
    pub outcome: Outcome,
    pub fresh_until: Time,
    pub now: Time,
    /// A document whose parts may be of different moments.
    pub is_mixed: bool,
}

/// One id's list or document.
pub(super) struct Finished {
    pub json: Vec<u8>,
    pub outcome: Outcome,
    pub fresh_until: Time,
}

struct Ambiguity {
    index: usize,
    other: Option<Key>,
    advice: &'static str,
}

pub struct Answers {
    pub(super) listing: Listing,
    pub(super) options: ReadOptions,
    pub(super) arrived: Time,
    /// An id that is null or bad has an empty key, which no row has.
    pub(super) keys: Vec<Key>,
    places: Vec<Place>,
    open: usize,
    /// Of the hit path. The waiting path's are counted one by one.
    hits: usize,
    contents: Contents,
    ambiguities: Vec<Ambiguity>,
    room: Room,
    provenance: Provenance,
}

impl Answers {
    pub(super) fn new(
        listing: Listing,
        options: ReadOptions,
        arrived: Time,
        room: Room,
    ) -> Answers {
        Answers {
            listing,
            options,
            arrived,
            keys: Vec::new(),
            places: Vec::new(),
            open: 0,
            hits: 0,
            contents: Contents::default(),
            ambiguities: Vec::new(),
            room,
            provenance: Provenance {
                outcome: Outcome::Hit,
                fresh_until: Time::NEVER,
                now: arrived,
                is_mixed: false,
            },
        }
    }

    pub(super) fn parse<I: Ids>(
        &mut self,
        ids: &I,
        parser: KeyParser<'_>,
    ) -> Result<(), ReadError> {
        if let Some(keys) = ids.parse_plain(parser).filter(|keys| keys.len() <= I::MOST) {
            self.places.resize(keys.len(), Place::Open);
            (self.open, self.keys) = (keys.len(), keys);
            return Ok(());
        }
        let likely = MAX_IDS.min(ids.bytes() / 4 + 1);
        self.keys.reserve(likely);
        self.places.reserve(likely);
        ids.parse(parser, |id| {
            let index = self.keys.len();
            match id {
                _ if index == I::MOST => return Err(ReadError::TooManyIds),
                Id::Key(key) => self.ask(key),
                Id::Ambiguous { key, other, advice } => {
                    self.ambiguities.push(Ambiguity { index, other, advice });
                    self.ask(key);
                }
                Id::Null => self.settle_at_once(Place::NullId, ABSENT_BYTES),
                Id::Bad(why) if self.options.partial => {
                    let place = Place::BadId(self.contents.add_failure(Failure::BadKey(why)));
                    self.settle_at_once(place, FAILURE_BYTES)
                }
                Id::Bad(why) => return Err(ReadError::BadId { why, index: Some(index) }),
            }
            Ok(())
        })
    }

    #[inline]
    fn ask(&mut self, key: Key) {
        self.keys.push(key);
        self.places.push(Place::Open);
        self.open += 1;
    }

    fn settle_at_once(&mut self, place: Place, bytes: usize) {
        self.keys.push(Key::default());
        self.places.push(place);
        self.room.bytes += bytes;
    }

    /// Copies out the rows that are fresh in memory, as far as there is room.
    pub(super) fn take_hits(&mut self, view: &View<'_>, share: &Share) {
        let Ok(table) = &self.listing.table else { return };
        let open_before = self.open;
        self.contents.packed.reserve(128 * self.keys.len());
        view.all_fresh(
            &self.keys,
            #[inline(always)]
            |index, row, until| {
                let bytes = table.layout.room(row.len());
                if self.room.take(bytes, share).is_err() {
                    // The waiting path will come to it again.
                    self.room.bytes -= bytes;
                    return;
                }
                self.places[index] = self.contents.add_row(Outcome::Hit, row);
                self.provenance.fresh_until = self.provenance.fresh_until.min(until);
                self.open -= 1;
            },
        );
        self.contents.packed.extend_from_slice(&[0; SLACK]);
        self.hits = open_before - self.open;
    }

    pub(super) fn is_complete(&self) -> bool {
        self.open == 0 && self.room.is_enough()
    }

    /// Whether the id has no answer yet.
    #[inline]
    pub fn is_open(&self, index: usize) -> bool {
        matches!(self.places[index], Place::Open)
    }

    pub(super) fn open_places(&self) -> Vec<usize> {
        (0..self.places.len()).filter(|index| self.is_open(*index)).collect()
    }

    pub(super) fn bytes_while_waiting(&self) -> usize {
        // A key is held here, by its flight, in its queue and in its query.
        let keys: usize = self.keys.iter().map(|key| WAITING_KEY_BYTES + 4 * key.len()).sum();
        WAITING_REQUEST_BYTES + keys + self.room.bytes.min(SMALL_ANSWER)
    }

    /// What the whole answer will take, going by the part that there is.
    pub(super) fn likely_bytes(&self) -> usize {
        let settled = (self.places.len() - self.open + 1).min(self.places.len());
        self.room.bytes.div_ceil(settled.max(1)) * self.places.len() + SMALL_ANSWER
    }

    /// Makes sure of room for what has been gathered.
    pub(super) fn confirm_room(&mut self, share: &Share) -> Result<(), Shortage> {
        self.room.take(0, share)
    }

    /// The row is copied, so that no reader holds on to the room of the load that brought it.
    pub(super) fn found(
        &mut self,
        index: usize,
        outcome: Outcome,
        row: &[u8],
        fresh_until: Time,
        share: &Share,
    ) -> Result<(), Shortage> {
        let bytes = self.listing.table.as_ref().map_or(0, |table| table.layout.room(row.len()));
        self.room.take(bytes, share)?;
        self.provenance.fresh_until = self.provenance.fresh_until.min(fresh_until);
        let place = self.contents.add_row(outcome, row);
        self.settle(index, place);
        Ok(())
    }

    pub(super) fn absent(
        &mut self,
        index: usize,
        outcome: Outcome,
        share: &Share,
    ) -> Result<(), Shortage> {
        self.room.take(ABSENT_BYTES, share)?;
        self.settle(index, Place::Absent(outcome));
        Ok(())
    }

    /// Answers with a marked stale copy, else the table's marked fallback, else the failure.
    pub(super) fn give_up(
        &mut self,
        index: usize,
        failure: Failure,
        view: Option<&View<'_>>,
        share: &Share,
    ) -> Result<(), Shortage> {
        if !self.options.strict && !failure.is_about_the_row() {
            let key = self.keys[index].clone();
            let takes_stale = self.options.takes_stale();
            if let Some(view) = view.filter(|_| self.listing.gate.mode() != Mode::Bypass) {
                let copy = view.peek(&key, |row, _, until| {
                    let outcome = if view.now < until { Outcome::Hit } else { Outcome::Stale };
                    let will_do = takes_stale || outcome == Outcome::Hit;
                    will_do.then(|| self.found(index, outcome, row, until, share))
                });
                if let Some(copied) = copy.flatten() {
                    return copied;
                }
            }
            if let Some(fallback) = &self.listing.settings.fallback
                && takes_stale
                && !view.is_some_and(|view| view.was_absent(&key))
            {
                self.room.take(fallback.len() + SLACK, share)?;
                self.settle(index, Place::Fallback);
                return Ok(());
            }
        }
        self.fail(index, failure, share)
    }

    pub(super) fn fail(
        &mut self,
        index: usize,
        failure: Failure,
        share: &Share,
    ) -> Result<(), Shortage> {
        self.room.take(FAILURE_BYTES, share)?;
        let place = Place::Failed(self.contents.add_failure(failure));
        self.settle(index, place);
        Ok(())
    }

    /// For writing that key's document.
    pub(super) fn key_and_room(&mut self, index: usize) -> (&Key, &mut Room) {
        (&self.keys[index], &mut self.room)
    }

    pub(super) fn composed(
        &mut self,
        index: usize,
        Finished { json, outcome, fresh_until }: Finished,
        is_mixed: bool,
        share: &Share,
    ) -> Result<(), Shortage> {
        self.room.take(json.len() + SLACK, share)?;
        self.provenance.fresh_until = self.provenance.fresh_until.min(fresh_until);
        self.provenance.is_mixed |= is_mixed;
        let place = Place::Document(outcome, self.contents.add_apart(json));
        self.settle(index, place);
        Ok(())
    }

    fn settle(&mut self, index: usize, place: Place) {
        self.places[index] = place;
        self.open -= 1;
    }

    /// Adds a place, past the ids' own, for the other meaning of each ambiguous id that has no row.
    /// Gives the number of ids, for [`Answers::resolve_ambiguities`].
    pub(super) fn ask_other_meanings(&mut self) -> usize {
        let ids = self.places.len();
        self.ambiguities
            .retain(|ambiguity| matches!(self.places[ambiguity.index], Place::Absent(_)));
        let others: Vec<_> =
            self.ambiguities.iter().filter_map(|ambiguity| ambiguity.other.clone()).collect();
        others.into_iter().for_each(|key| self.ask(key));
        ids
    }

    pub(super) fn resolve_ambiguities(&mut self, ids: usize) {
        self.keys.truncate(ids);
        let mut others = self.places.split_off(ids).into_iter();
        for ambiguity in std::mem::take(&mut self.ambiguities) {
            self.places[ambiguity.index] = match ambiguity.other.and_then(|_| others.next()) {
                Some(Place::Absent(_)) => continue,
                Some(failed @ Place::Failed(_)) => failed,
                _ => {
                    let failure = Failure::BadKey(BadKey::Syntax(ambiguity.advice));
                    Place::BadId(self.contents.add_failure(failure))
                }
            };
            self.room.bytes += FAILURE_BYTES;
        }
    }

    /// Counts each key by its outcome, which also picks some for the audit. Gives how long the read took.
    pub(super) fn count(&mut self) -> Duration {
        let view = self.listing.table.as_ref().ok().map(|table| table.cache.view());
        match &view {
            Some(view) if self.hits == self.keys.len() => {
                view.count(Outcome::Hit, self.hits, |nth| self.keys.get(nth));
            }
            _ => {
                for (place, key) in self.places.iter().zip(&self.keys) {
                    let Some(outcome) = place.outcome() else { continue };
                    self.provenance.outcome = self.provenance.outcome.max(outcome);
                    match &view {
                        Some(view) => view.count(outcome, 1, |_| Some(key)),
                        None => self.listing.stats.count(outcome, 1),
                    };
                }
            }
        }
        self.provenance.now = view.map_or(self.arrived, |view| view.now);
        self.provenance.now.since(self.arrived)
    }

    /// As [`Answers::count`], for documents, whose parts have been counted already.
    pub(super) fn conclude(&mut self, now: Time) -> Duration {
        self.provenance.outcome =
            self.places.iter().filter_map(|place| place.outcome()).max().unwrap_or_default();
        self.provenance.now = now;
        now.since(self.arrived)
    }

    pub(super) fn fresh_until(&self) -> Time {
        self.provenance.fresh_until
    }

    /// Each key with its entry as it is stored.
    pub(super) fn by_key(&self) -> impl Iterator<Item = (&Key, Answer<'_>)> {
        let answers = self.places.iter().map(|place| self.contents.answer(*place, &self.listing));
        self.keys.iter().zip(answers)
    }

    /// One id's answer, for a protocol that writes several reads' answers among each other.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Answer<'_> {
        self.contents.answer(self.places[index], &self.listing).served_by(&self.listing)
    }

    /// Frees the bulk of an answer that has been written, so that it isn't held twice.
    #[inline]
    pub fn let_go(&mut self, index: usize) {
        self.contents.let_go(self.places[index]);
    }

    /// The most that the answers come to once they are written.
    pub fn most_bytes(&self) -> usize {
        self.room.bytes
    }

    /// The room that they have, which must be held until the client has taken them.
    pub fn into_room(self) -> Option<Reservation> {
        self.room.into_reservation()
    }

    /// Has `write` append each id's answer to one body, in order. It gets the id's index.
    #[inline]
    pub fn render<E>(
        mut self,
        mut write: impl FnMut(usize, Answer<'_>, &mut Vec<u8>) -> Result<(), E>,
        end: impl FnOnce(&mut Vec<u8>),
    ) -> Result<Json, E> {
        let mut body = Vec::with_capacity(self.room.bytes);
        for index in 0..self.places.len() {
            write(index, self.get(index), &mut body)?;
            self.let_go(index);
        }
        end(&mut body);
        let bytes = memory::cover(body, self.room.into_reservation());
        Ok(Json { bytes, provenance: self.provenance })
    }
}
