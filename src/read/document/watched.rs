//! Writes an answer again from memory, to learn what it depends on and for how long it holds.

use super::compose::{Composer, Entry, Parts, Presence, Stop};
use crate::cache::{Topic, View};
use crate::catalog::BoundForm;
use crate::model::clock::Time;
use crate::model::key::Key;
use crate::model::outcome::Outcome;
use crate::read::Reader;
use crate::read::room::Room;

/// What memory would answer now. An absent row is `null`.
pub struct Held {
    pub json: Vec<u8>,
    pub fresh_until: Time,
}

struct Watched<'a, W> {
    /// One for each of the form's tables.
    views: Vec<View<'a>>,
    watch: W,
    fresh_until: Time,
}

impl Reader {
    /// It counts no read, and gives `watch` the topic of each part. `None` if one is not in memory.
    pub(in crate::read) fn held(
        &self,
        form: &BoundForm,
        key: &Key,
        watch: impl Fn(Topic),
    ) -> Option<Held> {
        form.tables.iter().for_each(|table| watch(table.cache.topic()));
        let views = form.tables.iter().map(|table| table.cache.view()).collect();
        let parts = Watched { views, watch, fresh_until: Time::NEVER };
        let (mut json, mut room) = (Vec::new(), Room::default());
        let mut composer = Composer::new(form, None, parts, &mut room, &self.in_flight.answers);
        composer.document(key, &mut json).ok()?;
        Some(Held { json, fresh_until: composer.parts.fresh_until })
    }
}

impl<W: Fn(Topic)> Parts for Watched<'_, W> {
    fn find(&mut self, source: usize, key: &Key, entry: &mut Entry) -> Result<Presence, Stop> {
        let take = |found: &[u8]| entry.extend_from_slice_copy(found);
        let part = self.views[source].watched_part(key, &self.watch, take).ok_or(Stop::Lacking)?;
        self.fresh_until = self.fresh_until.min(part.fresh_until);
        Ok(match part.outcome {
            Outcome::Hit => Presence::Entry,
            evidence => Presence::Absent(evidence),
        })
    }
}
