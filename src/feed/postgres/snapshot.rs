//! Which transactions had ended at one moment. Both feeds take one as their place in the database.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// No transaction from this one on had ended.
    pub next: u64,
    /// The earlier ones that hadn't, in order.
    pub running: Vec<u64>,
}

impl Snapshot {
    /// Reads `xmin:xmax:running,running`.
    pub fn parse(text: &str) -> Snapshot {
        let mut parts = text.split(':').skip(1);
        let next = parts.next().and_then(|next| next.parse().ok()).unwrap_or_default();
        let running = parts.flat_map(|list| list.split(',')).flat_map(str::parse).collect();
        Snapshot { next, running }
    }

    pub fn has_ended(&self, xid: u64) -> bool {
        xid < self.next && self.running.binary_search(&xid).is_err()
    }

    /// Every transaction before this one had ended.
    pub fn oldest(&self) -> u64 {
        self.running.first().copied().unwrap_or(self.next)
    }

    /// How many had ended. Of two snapshots of one server, the later has the higher count.
    pub fn count(&self) -> u64 {
        self.next - self.running.len() as u64
    }

    /// Those that have ended since an earlier snapshot.
    pub fn ended_since<'a>(&'a self, earlier: &'a Snapshot) -> impl Iterator<Item = u64> + 'a {
        let candidates = earlier.running.iter().copied().chain(earlier.next..self.next);
        candidates.filter(|xid| self.has_ended(*xid))
    }

    /// The full id of a recent transaction, of which the write-ahead log gives only 32 bits.
    pub fn widen(&self, xid: u32) -> u64 {
        let distance = xid.wrapping_sub(self.next as u32) as i32;
        self.next.wrapping_add_signed(distance.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_tells_what_ended_between_two_moments() {
        let (earlier, later) = (Snapshot::parse("10:14:10,12"), Snapshot::parse("12:17:12,15"));
        assert_eq!(later.ended_since(&earlier).collect::<Vec<_>>(), [10, 14, 16]);
        assert_eq!(later.count() - earlier.count(), 3);
        assert_eq!((later.oldest(), Snapshot::parse("9:9:").oldest()), (12, 9));
    }

    #[test]
    fn ids_are_widened_across_a_wraparound() {
        let snapshot = Snapshot { next: (1 << 32) + 5, running: Vec::new() };
        assert_eq!(snapshot.widen(u32::MAX), (1 << 32) - 1);
        assert_eq!(snapshot.widen(9), (1 << 32) + 9);
    }
}
