//! One member of a fleet, the leader, polls the database. It passes on what it finds as a chain of
//! entries, and the others, the listeners, apply those as if they had polled.
//!
//! A listener learns that it has caught up by asking. It notes the time on its own clock and sends a
//! random number. The leader puts that number in an entry only after a poll that began later has been
//! passed on whole. So no clocks are compared, and nothing that the tier does can make an answer wrong:
//! an entry that is lost breaks the chain, and an old one holds no number that is still awaited.

mod history;
mod leader;
mod listener;

use serde::{Deserialize, Serialize};

pub(super) use self::leader::Leader;
use super::{BatchEnd, Change, Mark};

#[derive(Serialize, Deserialize)]
struct Entry {
    link: Link,
    /// This entry and those after it hold every change after this mark. There is none where the leader
    /// had passed on some later changes already.
    start: Option<Mark>,
    /// Of the relations as the leader read them.
    fingerprints: Vec<u32>,
    changes: Vec<Change>,
    end: BatchEnd,
    answers: Vec<Answer>,
    /// Why the leader can't follow the database.
    trouble: Option<String>,
    /// A digest of the leader's database URL.
    url: u64,
}

impl Entry {
    /// Whether a member that stands at `own` lacks nothing that came before this entry.
    fn can_follow(&self, own: Option<Mark>) -> bool {
        own.zip(self.start).is_some_and(|(own, start)| own.covers(start))
    }
}

/// An entry's place in its chain. Each time that a member takes the lead, it begins a new one.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Link {
    chain: u64,
    number: u64,
}

impl Link {
    fn next(self) -> Link {
        Link { number: self.number + 1, ..self }
    }
}

#[derive(Serialize, Deserialize)]
struct Ask {
    id: u64,
    need: Need,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Need {
    /// Nobody reads from the listener, so the leader may doze.
    Idle,
    InUse,
    /// A read is waiting for the answer.
    Waiting,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    id: u64,
    /// If not, the leader's poll has ended without catching up, and readers need wait no longer.
    is_caught_up: bool,
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(value).unwrap_or_default()
}
