//! The rows that lately came into a list's key, with where they sort.
//!
//! A list that was being read while they came may still be kept, if they all fall beyond its end. That
//! can't be judged until it has been read. Without this, a busy category's top twenty would never be kept.

use std::collections::VecDeque;

use crate::model::clock::Time;

const MOST: usize = 4096;

#[derive(Default)]
pub(super) struct Entrants {
    /// In the order in which they were noted.
    recent: VecDeque<Entrant>,
    forgotten: Time,
}

struct Entrant {
    at: Time,
    key_hash: u64,
    order: Vec<String>,
}

impl Entrants {
    pub fn record(&mut self, key_hash: u64, order: &[String], at: Time) {
        if self.recent.len() == MOST
            && let Some(oldest) = self.recent.pop_front()
        {
            self.forgotten = self.forgotten.max(oldest.at);
        }
        self.recent.push_back(Entrant { at, key_hash, order: order.into() });
    }

    /// Whether `is_beyond` is known to hold for every row that came into the key since `time`.
    pub fn all_since(
        &self,
        key_hash: u64,
        time: Time,
        is_beyond: impl Fn(&[String]) -> bool,
    ) -> bool {
        let mut of_key = self.recent.iter().filter(|it| it.at >= time && it.key_hash == key_hash);
        self.forgotten < time && of_key.all(|entrant| is_beyond(&entrant.order))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_vouches_for_no_time_that_it_has_forgotten() {
        let mut entrants = Entrants::default();
        let is_late = |order: &[String]| order[0] == "late";
        entrants.record(1, &["early".into()], Time(1));
        entrants.record(1, &["late".into()], Time(2));
        assert!(!entrants.all_since(1, Time(1), is_late));
        assert!(entrants.all_since(1, Time(2), is_late) && entrants.all_since(2, Time(1), is_late));

        (0..MOST).for_each(|_| entrants.record(2, &["late".into()], Time(3)));
        assert!(!entrants.all_since(1, Time(2), is_late));
        assert!(entrants.all_since(2, Time(3), is_late));
    }
}
