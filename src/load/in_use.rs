//! Which of a table's keys are read most, for a table whose entries don't outlive a commit.

use std::time::Duration;

use hashbrown::HashMap;

use crate::model::clock::Time;
use crate::model::key::Key;

/// The most keys that are ranked, and their most bytes. Past that, new ones wait for a place.
const MOST_KEYS: usize = 16_384;
const MOST_BYTES: usize = 1 << 20;
/// A read counts for half after this long.
const HALF_LIFE: Duration = Duration::from_secs(5);
/// A key that was read once sinks to this score in three half-lives, and is then forgotten.
const LEAST_SCORE: f32 = 0.125;

#[derive(Default)]
pub struct InUse {
    by_key: HashMap<Key, Use>,
    bytes: usize,
    ranked: Time,
}

#[derive(Default)]
struct Use {
    /// How many of the spans between two rankings had a read, with the older ones counting less.
    score: f32,
    has_missed: bool,
    /// The key under which the last ranking expects its row to be stored.
    chosen: Option<Key>,
}

impl InUse {
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub fn note_miss(&mut self, key: &Key) {
        if let Some(known) = self.by_key.get_mut(key) {
            known.has_missed = true;
        } else if self.by_key.len() < MOST_KEYS && self.bytes + key.len() <= MOST_BYTES {
            self.bytes += key.len();
            self.by_key.insert(key.clone(), Use { has_missed: true, ..Use::default() });
        }
    }

    /// Notes that a chosen key's row spells it otherwise, so that its hits are found.
    pub fn note_own_key(&mut self, spelling: &Key, own: &Key) {
        if let Some(known) = self.by_key.get_mut(spelling) {
            known.chosen = Some(own.clone());
        }
    }

    /// Gives up to `count` keys, the most read first. Hits leave no trace here, so that they stay
    /// as fast: `was_read` says whether a key that was chosen last time has had one.
    pub fn rank(&mut self, count: usize, now: Time, was_read: impl Fn(&Key) -> bool) -> Vec<Key> {
        let age = now.since(std::mem::replace(&mut self.ranked, now));
        let decay = 0.5f32.powf(age.div_duration_f32(HALF_LIFE));
        // When it is nearly full, keys that were read only once give way sooner.
        let is_crowded = self.by_key.len() > MOST_KEYS / 8 * 7 || self.bytes > MOST_BYTES / 8 * 7;
        let least = if is_crowded { 1.0 } else { LEAST_SCORE };
        let bytes = &mut self.bytes;
        self.by_key.retain(|key, known| {
            let has_hit = known.chosen.take().is_some_and(|own| was_read(&own));
            let is_read = std::mem::take(&mut known.has_missed) || has_hit;
            known.score = known.score * decay + f32::from(u8::from(is_read));
            let stays = known.score >= least;
            *bytes -= if stays { 0 } else { key.len() };
            stays
        });

        let mut best: Vec<_> = self.by_key.iter_mut().collect();
        let by_score = |a: &(_, &mut Use), b: &(_, &mut Use)| b.1.score.total_cmp(&a.1.score);
        if count < best.len() {
            best.select_nth_unstable_by(count, by_score);
            best.truncate(count);
        }
        best.sort_unstable_by(by_score);
        best.into_iter().map(|(key, known)| known.chosen.insert(key.clone()).clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(n: usize) -> Key {
        Key::from(n.to_string().as_bytes())
    }

    fn at(seconds: u64) -> Time {
        Time::ZERO + Duration::from_secs(seconds)
    }

    #[test]
    fn keys_that_keep_being_read_come_first_and_the_rest_are_forgotten() {
        let mut in_use = InUse::default();
        (0..10).for_each(|n| in_use.note_miss(&key(n)));
        assert_eq!(in_use.rank(100, at(1), |_| false).len(), 10);
        assert_eq!(in_use.rank(1, at(2), |read| *read == key(7)), [key(7)]);
        // Hits count however long ago the last commit was.
        assert_eq!(in_use.rank(100, at(3600), |read| *read == key(7)), [key(7)]);
        assert_eq!(in_use.rank(100, at(7200), |_| false), []);
        assert_eq!(in_use.bytes, 0);
    }

    #[test]
    fn a_scan_neither_grows_it_past_its_bound_nor_keeps_new_keys_out() {
        let mut in_use = InUse::default();
        (0..2 * MOST_KEYS).for_each(|n| in_use.note_miss(&key(n)));
        assert_eq!(in_use.rank(usize::MAX, at(1), |_| false).len(), MOST_KEYS);
        assert_eq!(in_use.rank(usize::MAX, at(2), |read| *read == key(1)), [key(1)]);
    }
}
