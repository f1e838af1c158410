//! The parts that a request has waited for. It holds them itself, since the cache may not have kept them.

use hashbrown::{HashMap, HashSet};

use super::compose::{Composer, Entry, Parts, Presence, Stop};
use crate::catalog::BoundForm;
use crate::load::Failure;
use crate::memory::Share;
use crate::model::clock::Time;
use crate::model::key::Key;
use crate::model::outcome::Outcome;
use crate::read::Page;
use crate::read::room::{Room, Shortage};

/// What a part costs here, besides its entry's and its key's own bytes.
const PART_BYTES: usize = 128;

pub struct Gathered {
    /// One for each of the form's tables.
    parts: Vec<HashMap<Key, Held>>,
    room: Room,
    pub fresh_until: Time,
}

pub enum Held {
    Entry(Outcome, Box<[u8]>),
    Absent(Outcome),
    Fallback,
    Failed(Failure),
    /// It had no row when that was last known. A link may go by that, and is then stale, as it would be
    /// by an old row. A document's top may not, since a 404 is never a guess.
    LatelyAbsent(Failure),
}

/// Gives a composer the gathered parts.
pub struct FromGathered<'a> {
    gathered: &'a Gathered,
    /// Of the parts that have been found.
    pub worst: Outcome,
    is_at_top: bool,
}

/// Stands in for each part that is not there, and notes its key.
struct Noting<'a> {
    gathered: &'a Gathered,
    lacking: Vec<HashSet<Key>>,
}

impl Gathered {
    pub fn new(form: &BoundForm) -> Gathered {
        let parts = form.tables.iter().map(|_| HashMap::new()).collect();
        Gathered { parts, room: Room::default(), fresh_until: Time::NEVER }
    }

    pub fn add(
        &mut self,
        source: usize,
        key: Key,
        held: Held,
        share: &Share,
    ) -> Result<(), Shortage> {
        let entry_bytes = if let Held::Entry(_, entry) = &held { entry.len() } else { 0 };
        self.room.take(PART_BYTES + key.len() + entry_bytes, share)?;
        self.parts[source].insert(key, held);
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.room.bytes
    }

    pub fn keys(&self, source: usize) -> impl Iterator<Item = &Key> {
        self.parts[source].keys()
    }

    /// For one document.
    pub fn as_parts(&self) -> FromGathered<'_> {
        FromGathered { gathered: self, worst: Outcome::Hit, is_at_top: true }
    }

    /// For each table, the keys of the next level. It writes the documents as far as they go, so one
    /// that is past a limit is refused before that level is loaded.
    pub fn lacking(
        &self,
        form: &BoundForm,
        page: Option<Page>,
        tops: &[Key],
        share: &Share,
    ) -> Result<Vec<Vec<Key>>, Stop> {
        let noting = Noting { gathered: self, lacking: vec![HashSet::new(); self.parts.len()] };
        let mut room = Room::default();
        let mut composer = Composer::new(form, page, noting, &mut room, share);
        let mut json = Vec::new();
        for key in tops {
            json.clear();
            composer.document(key, &mut json)?;
        }
        Ok(composer.parts.lacking.into_iter().map(Vec::from_iter).collect())
    }
}

impl Parts for FromGathered<'_> {
    fn find(&mut self, source: usize, key: &Key, entry: &mut Entry) -> Result<Presence, Stop> {
        let (outcome, presence) = match self.gathered.parts[source].get(key).ok_or(Stop::Lacking)? {
            Held::Entry(outcome, found) => {
                entry.extend_from_slice_copy(found);
                (*outcome, Presence::Entry)
            }
            // "Absent, by the filter" would be a strange thing to say of a document that is there.
            Held::Absent(evidence) if evidence.is_from_memory() => {
                (Outcome::Hit, Presence::Absent(*evidence))
            }
            Held::Absent(evidence) => (*evidence, Presence::Absent(*evidence)),
            Held::Fallback => (Outcome::Fallback, Presence::Fallback),
            Held::LatelyAbsent(_) if !self.is_at_top => {
                (Outcome::Stale, Presence::Absent(Outcome::Stale))
            }
            Held::Failed(failure) | Held::LatelyAbsent(failure) => {
                return Err(Stop::Failed(failure.clone().into()));
            }
        };
        self.worst = self.worst.max(outcome);
        self.is_at_top = false;
        Ok(presence)
    }
}

impl Parts for Noting<'_> {
    fn find(&mut self, source: usize, key: &Key, entry: &mut Entry) -> Result<Presence, Stop> {
        match self.gathered.as_parts().find(source, key, entry) {
            Err(Stop::Lacking) => {
                self.lacking[source].insert(key.clone());
                Ok(Presence::Absent(Outcome::Hit))
            }
            Err(Stop::Failed(_)) => Ok(Presence::Absent(Outcome::Hit)),
            found => found,
        }
    }
}
