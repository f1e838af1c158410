//! Learns, on MySQL, a time by which every commit that was in the binlog could be seen.
//!
//! A row under an open transaction may be kept as of that time. If its key has had no event since,
//! then that transaction's event is still to come, and will drop it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::Loader;
use crate::db::mysql::is_all_visible;
use crate::model::clock::{Time, Watermark};

const PAUSE: Duration = Duration::from_millis(50);
/// A server that is never found quiet is asked ever more seldom, down to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Visibility {
    known: Watermark,
    wanted: Notify,
}

impl Visibility {
    /// It holds for a query that is sent after this call.
    pub(super) fn known(&self) -> Option<Time> {
        Some(self.known.get()).filter(|time| *time != Time::ZERO)
    }

    /// Asks for a later time, for the loads to come.
    pub(super) fn want_later(&self) {
        self.wanted.notify_one();
    }
}

/// Runs for ever, and asks only while loads meet such rows.
pub async fn run(loader: Arc<Loader>) {
    let Loader { visibility, pool, guard, clock, .. } = &*loader;
    let mut pause = PAUSE;
    loop {
        visibility.wanted.notified().await;
        let permit = guard.admit_probe().await;
        let asked = clock.now();
        let mut nothing = ();
        let answer = pool.with(&mut nothing, |session, ()| Box::pin(is_all_visible(session)));
        if let Ok(Ok(true)) = tokio::time::timeout(loader.timeout(), answer).await {
            visibility.known.raise(asked);
            pause = PAUSE;
        } else {
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        drop(permit);
        tokio::time::sleep(pause).await;
    }
}
