//! What each page of a shard holds, in brief, so that a search can pass over most pages.
//!
//! Lists of the entries by expiry and by turn would take sixteen bytes for each. This takes less than one.

use super::header::{EntryHeader, Millis};
use crate::model::clock::Time;

/// So many pages also have one summary between them.
const GROUP: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The earliest expiry, exactly.
    pub expires: Millis,
    /// The latest [turn](EntryHeader::turn) of a warm entry, exactly.
    pub last_turn: Option<u32>,
    /// No entry outlives its grace before this.
    pub dies: Time,
    /// A bit for each space that may have entries. Past 128 of them, spaces share bits.
    spaces: u128,
}

impl Summary {
    pub const EMPTY: Summary =
        Summary { expires: Millis::NEVER, last_turn: None, dies: Time::NEVER, spaces: 0 };

    #[inline]
    pub fn of(header: &EntryHeader, dies: Time) -> Summary {
        Summary {
            expires: header.expires,
            last_turn: header.turn(),
            dies,
            spaces: bit(header.slot),
        }
    }

    #[inline]
    pub fn merge(self, other: Summary) -> Summary {
        Summary {
            expires: self.expires.min(other.expires),
            last_turn: self.last_turn.max(other.last_turn),
            dies: self.dies.min(other.dies),
            spaces: self.spaces | other.spaces,
        }
    }

    /// It can be wrong only by saying yes: the entries may have left, or be another space's.
    pub fn may_hold(&self, slot: u32) -> bool {
        self.spaces & bit(slot) != 0
    }
}

#[inline]
fn bit(slot: u32) -> u128 {
    1 << (slot % u128::BITS)
}

#[derive(Default)]
pub struct Summaries {
    /// By page number. There are always whole groups.
    pages: Vec<Summary>,
    groups: Vec<Summary>,
}

impl Summaries {
    pub fn page_count(&self) -> u32 {
        self.pages.len() as u32
    }

    pub fn of_page(&self, page: u32) -> Summary {
        self.pages[page as usize]
    }

    pub fn of_all(&self) -> Summary {
        merge_all(&self.groups)
    }

    /// Notes that a page has gained entries.
    pub fn add(&mut self, page: u32, gained: Summary) {
        let (page, group) = (page as usize, page as usize / GROUP);
        if group >= self.groups.len() {
            self.groups.resize(group + 1, Summary::EMPTY);
            self.pages.resize(self.groups.len() * GROUP, Summary::EMPTY);
        }
        self.pages[page] = self.pages[page].merge(gained);
        self.groups[group] = self.groups[group].merge(gained);
    }

    pub fn replace(&mut self, page: u32, summary: Summary) {
        let group = page as usize / GROUP;
        self.pages[page as usize] = summary;
        self.groups[group] = merge_all(&self.pages[group * GROUP..][..GROUP]);
    }

    /// The pages from `first` on that pass a test. Whatever a page passes, its group must pass too.
    pub fn pages_where(
        &self,
        first: u32,
        test: impl Fn(&Summary) -> bool + Copy,
    ) -> impl Iterator<Item = u32> {
        let first = first as usize;
        (first / GROUP..self.groups.len())
            .filter(move |group| test(&self.groups[*group]))
            .flat_map(move |group| first.max(group * GROUP)..(group + 1) * GROUP)
            .filter(move |page| test(&self.pages[*page]))
            .map(|page| page as u32)
    }

    #[cfg(test)]
    pub fn check(&self) {
        assert!(self.pages.chunks(GROUP).map(merge_all).eq(self.groups.iter().copied()));
    }
}

fn merge_all(summaries: &[Summary]) -> Summary {
    summaries.iter().copied().fold(Summary::EMPTY, Summary::merge)
}
