//! A place in a PostgreSQL feed, with the run of the server that it was read on.
//!
//! Transaction ids can't show that a commit was taken back: transactions commit out of the order of
//! their ids, so a server can hold the newest that was seen and lack an older one.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::look::Look;
use super::snapshot::Snapshot;
use crate::db::identity::PostgresRun;
use crate::feed::{Mark, Position};

/// `Own` is what one feed needs besides. No feed can read another's.
#[derive(Serialize, Deserialize)]
pub struct Cursor<Own> {
    pub run: PostgresRun,
    /// The end of the write-ahead log, just after the snapshot was taken.
    pub lsn: Option<u64>,
    /// The changes of these transactions have been reported.
    pub snapshot: Snapshot,
    pub own: Own,
}

impl<Own: Serialize + DeserializeOwned> Cursor<Own> {
    /// `None` if it is another feed's, or the server may have lost something since.
    pub fn read(position: Option<&Position>, look: &Look) -> Option<Cursor<Own>> {
        let cursor: Cursor<Own> = serde_json::from_str(&position?.cursor).ok()?;
        let holds = keeps_commits(&cursor.run, cursor.lsn, &look.run);
        (holds && cursor.snapshot.next <= look.snapshot.next).then_some(cursor)
    }

    pub fn position(&self) -> Position {
        let lineage = XxHash3_64::oneshot(self.run.name().as_bytes());
        Position {
            mark: Mark { lineage, sequence: self.snapshot.count() },
            cursor: serde_json::to_string(self).unwrap_or_default(),
        }
    }
}

/// Whether the server is known to hold every commit that it held then, when its log ended at `lsn`.
pub fn keeps_commits(then: &PostgresRun, lsn: Option<u64>, now: &PostgresRun) -> bool {
    // It neither crashed nor was promoted, and it started from a log at least as long as ours.
    let restarted_cleanly = then.recovered == now.recovered
        && then.timeline == now.timeline
        && lsn.zip(now.began_at_lsn).is_some_and(|(seen, began)| began >= seen);
    then.name() == now.name() || restarted_cleanly
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn run(started: &str, recovered: &str, timeline: &str, began_at_lsn: u64) -> PostgresRun {
        PostgresRun {
            started: started.into(),
            recovered: recovered.into(),
            timeline: Some(timeline.into()),
            began_at_lsn: Some(began_at_lsn),
        }
    }

    #[test]
    fn only_the_same_run_or_a_clean_restart_holds() {
        let holds_on = |now| keeps_commits(&run("10", "5", "1", 0), Some(100), &now);
        assert!(holds_on(run("10", "5", "1", 0)));
        assert!(holds_on(run("20", "5", "1", 100)));
        assert!(!holds_on(run("20", "5", "1", 99)), "restored from a copy");
        assert!(!holds_on(run("10", "15", "1", 100)), "a backend crashed");
        assert!(!holds_on(run("20", "5", "2", 100)), "promoted");
    }
}
