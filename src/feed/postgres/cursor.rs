//! A place in the trigger log, with the run of the server that it was read on.
//!
//! The log's own checks can't show that a commit was taken back: transactions commit out of the
//! order of their ids, so a server can hold the newest entry that was seen and lack an older one.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::db::identity::PostgresRun;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct LogCursor {
    /// The first release saved neither this nor `lsn`.
    pub run: Option<PostgresRun>,
    /// The end of the write-ahead log, just after the poll.
    pub lsn: Option<u64>,
    /// What `seawall.poll` gave, and takes back.
    #[serde(flatten)]
    pub log: Map<String, Value>,
}

impl LogCursor {
    /// Whether the server is known to hold every commit that it held when this was read.
    pub fn holds_on(&self, now: &PostgresRun) -> bool {
        let Some(then) = &self.run else {
            let seconds = |time: &str| time.parse::<f64>().ok();
            let never_crashed = seconds(&now.recovered) <= seconds(&now.started);
            return never_crashed && self.log.get("boot").is_some_and(|boot| *boot == now.started);
        };
        // It neither crashed nor was promoted, and it started from a log at least as long as ours.
        let restarted_cleanly = then.recovered == now.recovered
            && then.timeline == now.timeline
            && self.lsn.zip(now.began_at_lsn).is_some_and(|(seen, began)| began >= seen);
        then.name() == now.name() || restarted_cleanly
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(started: &str, recovered: &str, timeline: &str, began_at_lsn: u64) -> PostgresRun {
        PostgresRun {
            started: started.into(),
            recovered: recovered.into(),
            timeline: Some(timeline.into()),
            began_at_lsn: Some(began_at_lsn),
        }
    }

    #[test]
    fn only_the_same_run_or_a_clean_restart_holds() {
        let cursor =
            LogCursor { run: Some(run("10", "5", "1", 0)), lsn: Some(100), log: Map::new() };
        assert!(cursor.holds_on(&run("10", "5", "1", 0)));
        assert!(cursor.holds_on(&run("20", "5", "1", 100)));
        assert!(!cursor.holds_on(&run("20", "5", "1", 99)), "restored from a copy");
        assert!(!cursor.holds_on(&run("10", "15", "1", 100)), "a backend crashed");
        assert!(!cursor.holds_on(&run("20", "5", "2", 100)), "promoted");
    }

    #[test]
    fn a_cursor_of_the_first_release_holds_on_the_run_that_wrote_it() {
        let cursor: LogCursor = serde_json::from_str(r#"{"boot": "10.5", "next": 7}"#).unwrap();
        assert!(cursor.holds_on(&run("10.5", "9.5", "1", 0)));
        assert!(!cursor.holds_on(&run("10.5", "15", "1", 0)));
        assert!(!cursor.holds_on(&run("20", "9.5", "1", 0)));
    }
}
