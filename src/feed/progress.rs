//! Which server the feed follows, where it stands in that server's log, and when it stood at earlier places.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::db::Identity;
use crate::model::clock::Time;

const MAX_MARKS: usize = 4096;

/// A place in a feed. Two compare only within one lineage: one server's run, log or file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    pub lineage: u64,
    pub sequence: u64,
}

impl Mark {
    /// Whether every change up to `other` is known to be up to this one too.
    pub fn covers(self, other: Mark) -> bool {
        self.lineage == other.lineage && self.sequence >= other.sequence
    }
}

/// A place that a feed can resume from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub mark: Mark,
    /// Opaque to all but the feed that wrote it.
    pub cursor: String,
}

#[derive(Default)]
pub struct FeedProgress {
    server: ArcSwapOption<Identity>,
    places: Mutex<Passed>,
    trouble: Mutex<Option<String>>,
}

#[derive(Default)]
struct Passed {
    position: Option<Position>,
    /// The last time at which no change after the mark had been applied.
    marks: BTreeMap<Mark, Time>,
}

impl FeedProgress {
    /// The server that was last followed. `None` until the database has first been reached.
    pub fn server(&self) -> Option<Arc<Identity>> {
        self.server.load_full()
    }

    pub(super) fn set_server(&self, server: Arc<Identity>) {
        self.server.store(Some(server));
    }

    /// Why the last round failed, if it did.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.lock().clone()
    }

    pub(super) fn set_trouble(&self, trouble: Option<String>) {
        *self.trouble.lock() = trouble;
    }

    /// Every change up to here has been applied.
    pub fn position(&self) -> Option<Position> {
        self.places.lock().position.clone()
    }

    pub fn mark(&self) -> Option<Mark> {
        self.places.lock().position.as_ref().map(|position| position.mark)
    }

    pub fn set_position(&self, position: Option<Position>) {
        self.places.lock().position = position;
    }

    /// Notes that every change after `mark` is noted in the cache at `at` or later.
    pub(super) fn pass(&self, mark: Mark, at: Time) {
        let marks = &mut self.places.lock().marks;
        let last = marks.entry(mark).or_default();
        *last = at.max(*last);
        if marks.len() > MAX_MARKS {
            // Every second mark of the older half goes. An earlier one stands in safely for it.
            let mut times: Vec<_> = marks.values().copied().collect();
            let median = *times.select_nth_unstable(MAX_MARKS / 2).1;
            let mut keep = false;
            marks.retain(|_, at| {
                keep = !keep;
                keep || *at > median
            });
        }
    }

    /// A time such that every change after `mark` is noted in the cache at that time or later.
    pub fn time_of(&self, mark: Mark) -> Option<Time> {
        let first = Mark { sequence: 0, ..mark };
        self.places.lock().marks.range(first..=mark).next_back().map(|(_, at)| *at)
    }

    /// After a gap, the cache knows nothing of some changes that came after any earlier mark.
    pub(super) fn forget_marks(&self) {
        self.places.lock().marks.clear();
    }
}
