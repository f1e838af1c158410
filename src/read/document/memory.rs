//! The parts of a document that are in the cache, and whether they are of one moment.
//!
//! The moment is the one up to which the feed has confirmed the cache. A part that was stored before
//! it, and is still there, is as the database had it then. So such parts go together, even while a
//! later transaction is half applied: that can only take parts away. A part that was stored since
//! may show a commit whose other changes have yet to drop theirs, so it needs a later moment.

use smallvec::SmallVec;

use super::Moment;
use super::compose::{Entry, Parts, Presence, Stop};
use crate::cache::{Barrier, View};
use crate::catalog::BoundForm;
use crate::model::clock::Time;
use crate::model::key::Key;
use crate::model::outcome::Outcome;
use crate::read::ReadOptions;

pub struct InMemory<'a> {
    form: &'a BoundForm,
    pub moment: Time,
    pub fresh_until: Time,
    /// Whether the document that is being written has a part from after the moment.
    has_later_part: bool,
    fresh_only: bool,
    /// One for each of the form's tables.
    sources: SmallVec<Source<'a>, 8>,
}

struct Source<'a> {
    view: View<'a>,
    hits: usize,
    /// One of those keys, for the audit.
    sampled: Key,
    /// Absences are rare enough to be noted one by one.
    absent: Vec<(Outcome, Key)>,
    /// How many of each belong to documents that were kept. Only those count as reads.
    kept_hits: usize,
    kept_absent: usize,
}

impl<'a> InMemory<'a> {
    #[inline]
    pub fn new(form: &'a BoundForm, barrier: &Barrier, options: ReadOptions) -> InMemory<'a> {
        let ReadOptions { max_age, fresh_only, .. } = options;
        // Before the views, so that all that they show is at least as new.
        let moment = barrier.confirmed();
        let mut sources = SmallVec::new();
        for table in &form.tables {
            let view = table.cache.view().no_older_than(max_age);
            sources.push(Source {
                view,
                hits: 0,
                sampled: Key::default(),
                absent: Vec::new(),
                kept_hits: 0,
                kept_absent: 0,
            });
        }
        InMemory {
            form,
            moment,
            fresh_until: Time::NEVER,
            has_later_part: false,
            fresh_only,
            sources,
        }
    }

    pub fn now(&self) -> Time {
        self.sources[0].view.now
    }

    /// Forgets the last document's parts, unless it was kept.
    pub fn begin_document(&mut self) {
        self.has_later_part = false;
        for source in &mut self.sources {
            source.hits = source.kept_hits;
            source.absent.truncate(source.kept_absent);
        }
    }

    #[inline]
    pub fn keep_document(&mut self) {
        for source in &mut self.sources {
            source.kept_hits = source.hits;
            source.kept_absent = source.absent.len();
        }
    }

    /// `None` if the feed has yet to confirm its parts.
    #[inline]
    pub fn moment_of_document(&self) -> Option<Moment> {
        if !self.form.has_links || (self.form.is_followed && !self.has_later_part) {
            Some(Moment::Confirmed)
        } else if !self.form.is_followed
            || (Barrier::is_silent(self.moment, self.now()) && !self.fresh_only)
        {
            Some(Moment::Mixed)
        } else {
            None
        }
    }

    /// Counts each part as a read of its table. Gives the top table's count of hits before these.
    #[inline]
    pub fn count(&self) -> u64 {
        let count = |Source { view, sampled, absent, kept_hits, kept_absent, .. }: &Source<'_>| {
            for (outcome, key) in &absent[..*kept_absent] {
                view.count(*outcome, 1, |_| Some(key));
            }
            view.count(Outcome::Hit, *kept_hits, |_| Some(sampled))
        };
        self.sources[1..].iter().for_each(|source| _ = count(source));
        count(&self.sources[0])
    }
}

impl Parts for InMemory<'_> {
    #[inline]
    fn find(&mut self, source: usize, key: &Key, entry: &mut Entry) -> Result<Presence, Stop> {
        let source = &mut self.sources[source];
        let part = source.view.part(key, self.moment, |found| entry.extend_from_slice_copy(found));
        let part = part.ok_or(Stop::Lacking)?;
        self.has_later_part |= part.is_later;
        self.fresh_until = self.fresh_until.min(part.fresh_until);
        if part.outcome != Outcome::Hit {
            source.absent.push((part.outcome, key.clone()));
            return Ok(Presence::Absent(part.outcome));
        }
        source.hits += 1;
        // Each of the keys so far is then as likely as any other to be the sampled one.
        if source.hits == 1 || fastrand::usize(..source.hits) == 0 {
            source.sampled = Key::from(&**key);
        }
        Ok(Presence::Entry)
    }
}
