//! Where the change feed stands, and when it stood at earlier places.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::model::clock::Time;

const MAX_MARKS: usize = 4096;

/// A place in a feed. Two compare only within one lineage: one server's run, log or file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    pub lineage: u64,
    pub sequence: u64,
}

/// A place that a feed can resume from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub mark: Mark,
    /// Opaque to all but the feed that wrote it.
    pub cursor: String,
}

#[derive(Default)]
pub struct Trail(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    position: Option<Position>,
    /// The last time at which no change after the mark had been applied.
    marks: BTreeMap<Mark, Time>,
}

impl Trail {
    /// Every change up to here has been applied.
    pub fn position(&self) -> Option<Position> {
        self.0.lock().position.clone()
    }

    pub fn mark(&self) -> Option<Mark> {
        self.0.lock().position.as_ref().map(|position| position.mark)
    }

    pub fn set_position(&self, position: Option<Position>) {
        self.0.lock().position = position;
    }

    pub fn pass(&self, mark: Mark, at: Time) {
        let marks = &mut self.0.lock().marks;
        let last = marks.entry(mark).or_default();
        *last = at.max(*last);
        if marks.len() > MAX_MARKS {
            // Every other one of the older half: an earlier mark stands in safely for a lost one.
            let mut times: Vec<_> = marks.values().copied().collect();
            let median = *times.select_nth_unstable(MAX_MARKS / 2).1;
            let mut keep = false;
            marks.retain(|_, at| {
                keep = !keep;
                keep || *at > median
            });
        }
    }

    /// A time such that every change after `mark` is in the history at or after it.
    pub fn time_of(&self, mark: Mark) -> Option<Time> {
        let first = Mark { sequence: 0, ..mark };
        self.0.lock().marks.range(first..=mark).next_back().map(|(_, at)| *at)
    }

    /// After a gap, the history lacks changes that came after any earlier mark.
    pub fn forget_marks(&self) {
        self.0.lock().marks.clear();
    }
}
