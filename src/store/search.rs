//! Finds a shard's entries by expiry, by turn, by space or at random, with the help of the pages' summaries.

use super::header::{EntryHeader, Millis};
use super::shard::Shard;
use super::slab::CellId;
use super::summaries::Summary;
use crate::model::clock::Time;

/// To sample the volatile entries, at most this many times as many of all entries are drawn.
const MOST_DRAWS: usize = 16;

impl Shard {
    /// The entry that expires first.
    pub fn soonest(&self) -> Option<(Millis, CellId)> {
        let soonest = Some(self.summaries.of_all().expires).filter(|at| *at != Millis::NEVER)?;
        let page = self.summaries.pages_where(0, |page| page.expires == soonest).next()?;
        Some((soonest, self.first_in(page, |header| header.expires == soonest)?))
    }

    /// The entry that was warmed last, of those that nobody has read, with its turn.
    pub fn last_unread(&self) -> Option<(u32, CellId)> {
        let turn = self.summaries.of_all().last_turn?;
        let page = self.summaries.pages_where(0, |page| page.last_turn == Some(turn)).next()?;
        Some((turn, self.first_in(page, |header| header.turn() == Some(turn))?))
    }

    pub fn any_dead(&mut self, now: Time) -> Option<CellId> {
        loop {
            let page = self.summaries.pages_where(0, |page| page.dies <= now).next()?;
            match self.first_in(page, |header| self.is_dead(header, now)) {
                Some(id) => return Some(id),
                None => self.summarise(page),
            }
        }
    }

    /// Any entry of a space. Each search goes on from the page where the last one ended, since a page
    /// that [may hold](Summary::may_hold) the space and doesn't would be read again and again.
    pub fn any_in(&mut self, slot: u32) -> Option<CellId> {
        while self.members(slot).count > 0 {
            let Some(page) = self.pages_of(slot, self.members(slot).next_page).next() else {
                self.members_mut(slot).next_page = 0;
                continue;
            };
            let found = self.first_in(page, |header| header.slot == slot);
            self.members_mut(slot).next_page = page + u32::from(found.is_none());
            match found {
                Some(id) => return Some(id),
                None => self.summarise(page),
            }
        }
        None
    }

    /// The pages from `first` on that may hold a space's entries.
    pub fn pages_of(&self, slot: u32, first: u32) -> impl Iterator<Item = u32> {
        self.summaries.pages_where(first, move |page| page.may_hold(slot))
    }

    pub fn first_in(&self, page: u32, test: impl Fn(&EntryHeader) -> bool) -> Option<CellId> {
        self.slab.headers_in(page).find(|(_, header)| test(header)).map(|(id, _)| id)
    }

    /// Makes a page's summary anew.
    pub fn summarise(&mut self, page: u32) {
        let each = self.slab.headers_in(page).map(|(_, it)| Summary::of(&it, self.dies(&it)));
        self.summaries.replace(page, each.fold(Summary::EMPTY, Summary::merge));
    }

    /// Picks about `count` distinct entries at random, or all if there are no more than that.
    pub fn sample(
        &self,
        count: usize,
        volatile_only: bool,
        rng: &mut fastrand::Rng,
        picked: &mut Vec<CellId>,
    ) {
        picked.clear();
        if !volatile_only || self.volatile == self.len() {
            return picked.extend(self.slab.sample(count, self.len(), rng));
        }
        if self.volatile == 0 {
            return;
        }
        let draws = count * (self.len() / self.volatile).min(MOST_DRAWS);
        picked.extend(self.slab.sample(draws, self.len(), rng));
        picked.retain(|id| self.slab.header(*id).is_volatile());

        // Where they are rare, the rest come from the pages that hold some, from a random one on.
        let wanted = count.min(self.volatile);
        let first = rng.u32(..self.summaries.page_count());
        let pages = |first| self.summaries.pages_where(first, |it| it.expires != Millis::NEVER);
        let cells = pages(first).chain(pages(0)).flat_map(|page| self.slab.headers_in(page));
        for (id, header) in cells {
            if picked.len() >= wanted {
                break;
            }
            if header.is_volatile() && !picked.contains(&id) {
                picked.push(id);
            }
        }
    }
}
