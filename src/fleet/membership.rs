//! The heartbeat, by which a sidecar joins its fleet and exchanges news with it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::budget::{CAUTIOUS_PART, HEARTBEAT, Headcount};
use super::drops::{Dropped, MAX_DROPS};
use super::{Tier, history};
use crate::cache::Invalidation;
use crate::catalog::{Catalog, Table};
use crate::guard::{Breaker, Guard, Switch};
use crate::model::clock::Clock;
use crate::model::key::Key;

pub struct Membership {
    pub tier: Arc<Tier>,
    pub members: AtomicUsize,
    catalog: Arc<Catalog>,
    guard: Arc<Guard>,
    clock: Clock,
    id: u64,
    breaker: Breaker,
    /// Its lock keeps heartbeats from overlapping.
    heard: tokio::sync::Mutex<Heard>,
}

/// What earlier heartbeats have brought.
#[derive(Default)]
struct Heard {
    headcount: Headcount,
    /// The id of the last entry read from the stream of drops. `None` before the first heartbeat.
    last_drop: Option<String>,
    has_read_up: bool,
}

/// An entry of a stream: its id, and its one field's name and value.
type StreamEntry = (String, (String, String));
/// What `heartbeat.lua` gives: the number of members, the switch if it is newer, and new drops.
type News = (usize, Option<String>, Vec<StreamEntry>);

impl Membership {
    pub fn new(
        tier: Arc<Tier>,
        catalog: Arc<Catalog>,
        guard: Arc<Guard>,
        clock: Clock,
    ) -> Membership {
        Membership {
            tier,
            members: AtomicUsize::new(0),
            catalog,
            guard,
            clock,
            id: fastrand::u64(..),
            breaker: Breaker::default(),
            heard: Default::default(),
        }
    }

    /// Before serving, so that the first read already has the budget and the history right.
    pub async fn join(&self) {
        self.take_share(CAUTIOUS_PART);
        let joined = async {
            self.tier.reconnect().await.unwrap_or_else(warn_of_loss);
            self.beat().await;
            self.read_up().await;
        };
        _ = tokio::time::timeout(Duration::from_secs(3), joined).await;
    }

    pub async fn keep_in_touch(self: Arc<Self>) {
        let mut was_in_touch = self.tier.is_connected();
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            let in_touch = self.beat().await;
            if in_touch {
                self.read_up().await;
            } else if self.tier.progress.server().is_some() {
                // The master may have moved, and a connection doesn't follow it by itself.
                let reconnected = self.tier.reconnect().await;
                if was_in_touch {
                    reconnected.unwrap_or_else(warn_of_loss);
                }
            }
            if in_touch && !was_in_touch {
                tracing::info!("in touch with the shared tier");
            }
            was_in_touch = in_touch;
        }
    }

    pub async fn leave(&self) {
        let mut commands = redis::pipe();
        commands.cmd("ZREM").arg(self.tier.fleet_key("members")).arg(self.id);
        self.tier.call::<()>(&self.breaker, &commands).await;
    }

    /// Tells the fleet of an operator's invalidation. False if it couldn't be reached.
    pub async fn announce(&self, table: &Table, key: Option<&Key>) -> bool {
        let dropped = Dropped::new(self.id, self.clock.calendar().now_ms(), table, key);
        let commands = dropped.append_to(self.tier.fleet_key("drops"));
        self.tier.call::<()>(&self.breaker, &commands).await.is_some()
    }

    /// Exchanges news with the fleet. False if it couldn't be reached.
    pub async fn beat(&self) -> bool {
        let mut heard = self.heard.lock().await;
        let switch = self.guard.switch();
        let position = self.tier.progress.position();
        let mut commands = redis::pipe();
        commands.cmd("EVAL").arg(include_str!("heartbeat.lua")).arg(4);
        commands.arg(
            &["members", "switch", "drops", "anchors"].map(|name| self.tier.fleet_key(name))[..],
        );
        commands.arg(self.id).arg(switch.moved_at_ms).arg(json(&switch));
        commands.arg(heard.last_drop.as_deref().unwrap_or("0-0"));
        commands.arg(position.as_ref().map_or(0, |position| position.mark.lineage));
        commands.arg(position.as_ref().map(json).unwrap_or_default());
        let Some((news,)) = self.tier.call::<(News,)>(&self.breaker, &commands).await else {
            return false;
        };
        let (members, newer_switch, drops) = news;

        let now = Instant::now();
        heard.headcount.note(members, now);
        self.members.store(heard.headcount.members(), Relaxed);
        self.take_share(heard.headcount.share(now));
        if let Some(newer) = newer_switch.and_then(|json| serde_json::from_str(&json).ok()) {
            self.take_switch(newer).await;
        }
        self.take_drops(&mut heard, drops);
        true
    }

    fn take_share(&self, share: f64) {
        self.guard
            .set_fleet_share(share * f64::from(self.tier.own_settings().max_queries_per_second));
    }

    async fn take_switch(&self, newer: Switch) {
        // An operator may have moved this sidecar's own while the heartbeat was under way.
        let take_if_newer = |switch: &mut Switch| {
            if newer.moved_at_ms > switch.moved_at_ms {
                *switch = newer;
            }
        };
        self.guard.move_switch(take_if_newer).await;
    }

    fn take_drops(&self, heard: &mut Heard, drops: Vec<StreamEntry>) {
        // Older ones may have been trimmed away unread.
        if drops.len() >= MAX_DROPS && heard.last_drop.is_some() {
            for table in self.catalog.tables() {
                table.cache.lock().invalidate(Invalidation::Everything);
            }
        }
        heard.last_drop.get_or_insert("0-0".into());
        for (id, (_, json)) in drops {
            heard.last_drop = Some(id);
            if let Ok(dropped) = serde_json::from_str::<Dropped>(&json)
                && dropped.by != self.id
            {
                dropped.apply(&self.catalog, self.clock.calendar());
            }
        }
    }

    /// Does so once, as soon as the feed has a position and the tier answers.
    async fn read_up(&self) {
        let mut heard = self.heard.lock().await;
        let Some(own) = self.tier.progress.position().filter(|_| !heard.has_read_up) else {
            return;
        };
        let mut commands = redis::pipe();
        commands.cmd("ZRANGE").arg(self.tier.fleet_key("anchors")).arg(0).arg(-1);
        let Some((anchors,)) = self.tier.call::<(Vec<String>,)>(&self.breaker, &commands).await
        else {
            return;
        };
        heard.has_read_up = true;
        drop(heard);
        let anchors = anchors.iter().filter_map(|json| serde_json::from_str(json).ok()).collect();
        // It is a task of its own, so that a long replay holds up neither start-up nor heartbeats.
        let replay =
            tokio::spawn(history::read_up(self.tier.clone(), self.catalog.clone(), own, anchors));
        _ = tokio::time::timeout(Duration::from_secs(1), replay).await;
    }
}

fn warn_of_loss(error: anyhow::Error) {
    tracing::warn!(%error, "can't reach the shared tier; going on without it");
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
