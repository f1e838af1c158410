//! The heartbeat, by which a sidecar joins its fleet and exchanges news with it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::budget::{CAUTIOUS_PART, HEARTBEAT, Headcount, LOAN, Lending, Market, Stance};
use super::drops::{Dropped, MAX_DROPS};
use super::{Tier, history};
use crate::cache::Invalidation;
use crate::catalog::{Catalog, Table};
use crate::guard::{Breaker, Guard, Switch};
use crate::model::clock::Clock;
use crate::model::flush::FlushCause;
use crate::model::key::Key;

const JOIN_PATIENCE: Duration = Duration::from_secs(3);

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
struct Heard {
    headcount: Headcount,
    lending: Lending,
    /// How many queries had been sent by the last heartbeat, and when that was.
    queries: (u64, Instant),
    /// The id of the last entry read from the stream of drops. `None` before the first heartbeat.
    last_drop: Option<String>,
    has_read_up: bool,
}

/// An entry of a stream: its id, and its one field's name and value.
type StreamEntry = (String, (String, String));
/// What `heartbeat.lua` gives: the number of members, the market, the switch if it is newer, and new drops.
type News = (usize, (usize, usize), Option<String>, Vec<StreamEntry>);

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
            heard: tokio::sync::Mutex::new(Heard {
                headcount: Headcount::default(),
                lending: Lending::new(Instant::now()),
                queries: (0, Instant::now()),
                last_drop: None,
                has_read_up: false,
            }),
        }
    }

    /// Before the feed's first round, so that it knows whether to poll or to listen.
    pub async fn join(&self) {
        self.take_share(CAUTIOUS_PART);
        let joined = async {
            self.tier.reconnect().await.unwrap_or_else(warn_of_loss);
            self.beat().await;
        };
        _ = tokio::time::timeout(JOIN_PATIENCE, joined).await;
    }

    /// After that round and before serving, so that the first read already has the history right.
    pub async fn settle_in(&self) {
        let settled = async {
            self.beat().await;
            self.read_up().await;
        };
        if self.members.load(Relaxed) > 0 {
            _ = tokio::time::timeout(JOIN_PATIENCE, settled).await;
        }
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
        let sent = Instant::now();
        let stance = self.take_stance(&mut heard, sent);
        let switch = self.guard.switch();
        let position = self.tier.progress.position();
        let mut commands = redis::pipe();
        commands.cmd("EVAL").arg(include_str!("heartbeat.lua")).arg(6);
        commands.arg(
            &["members", "switch", "drops", "anchors", "lending", "short"]
                .map(|name| self.tier.fleet_key(name))[..],
        );
        commands.arg(self.id).arg(switch.moved_at_ms).arg(json(&switch));
        commands.arg(heard.last_drop.as_deref().unwrap_or("0-0"));
        commands.arg(position.as_ref().map_or(0, |position| position.mark.lineage));
        commands.arg(position.as_ref().map(json).unwrap_or_default());
        commands.arg(stance.to_string()).arg(LOAN.as_millis() as u64);
        let mut call = std::pin::pin!(self.tier.call::<(News,)>(&self.breaker, &commands));
        // A loan runs out however long the call hangs.
        let news = loop {
            match tokio::time::timeout(HEARTBEAT / 2, &mut call).await {
                Ok(news) => break news,
                Err(_) => self.review_share(&heard),
            }
        };
        let Some(((members, (lenders, short), newer_switch, drops),)) = news else {
            heard.lending.note(None, sent, Instant::now());
            return false;
        };

        let now = Instant::now();
        heard.headcount.note(members, now);
        heard.lending.note(Some(Market { lenders, short }), sent, now);
        self.members.store(heard.headcount.members(), Relaxed);
        self.review_share(&heard);
        if let Some(newer) = newer_switch.and_then(|json| serde_json::from_str(&json).ok()) {
            self.take_switch(newer).await;
        }
        self.take_drops(&mut heard, drops);
        true
    }

    /// A lender's share is lowered here, before the others hear of it.
    fn take_stance(&self, heard: &mut Heard, now: Instant) -> Stance {
        let (before, then) =
            std::mem::replace(&mut heard.queries, (self.guard.counters.queries.load(Relaxed), now));
        let rate = (heard.queries.0 - before) as f64 / (now - then).max(HEARTBEAT).as_secs_f64();
        let budget = f64::from(self.tier.own_settings().max_queries_per_second);
        let stance = heard.lending.stance(rate * heard.headcount.members() as f64 / budget, now);
        self.review_share(heard);
        stance
    }

    fn review_share(&self, heard: &Heard) {
        let now = Instant::now();
        if self.members.load(Relaxed) > 0 {
            self.take_share(heard.headcount.share(now) * heard.lending.weight(now));
        }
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
                table.cache.lock().invalidate(Invalidation::Everything(FlushCause::Operator));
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
