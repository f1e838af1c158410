//! Membership: the shared budget, the shared switch, and operators' invalidations.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Shared;
use crate::cache::{Change, Position, Table};
use crate::feed;
use crate::guard::{Breaker, Switch};
use crate::model::key::Key;

const HEARTBEAT: Duration = Duration::from_millis(250);
/// A server that comes back empty knows too few members, so the highest recent count stands.
const COUNT_HOLDS: Duration = Duration::from_secs(5);
/// The fleet's size is taken to be this until the tier has been reached.
const UNKNOWN_MEMBERS: f64 = 10.0;
const MAX_DROPS: usize = 10_000;

pub(super) struct Membership {
    id: u64,
    breaker: Breaker,
    joined: Option<Instant>,
    counts: VecDeque<(Instant, usize)>,
    last_drop: Option<String>,
    last_beat: Instant,
    read_up: bool,
}

impl Default for Membership {
    fn default() -> Membership {
        let (breaker, counts) = Default::default();
        Membership {
            id: fastrand::u64(..),
            breaker,
            joined: None,
            counts,
            last_drop: None,
            last_beat: Instant::now(),
            read_up: false,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Invalidation {
    by: u64,
    at_ms: u64,
    table: String,
    /// `None` for the whole table.
    key: Option<Vec<String>>,
}

type Drops = Vec<(String, (String, String))>;

impl Shared {
    /// Before serving, so that the first read already has the budget and the history right.
    pub async fn join(&self) {
        self.cache
            .guard
            .set_fleet_share(f64::from(self.settings().max_queries_per_second) / UNKNOWN_MEMBERS);
        let joined = async {
            self.reconnect(true).await;
            self.beat().await;
            self.read_up().await;
        };
        _ = tokio::time::timeout(Duration::from_secs(3), joined).await;
    }

    pub async fn keep_in_touch(self: Arc<Self>) {
        let mut was_in_touch = self.is_connected();
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            let in_touch = self.beat().await;
            if in_touch {
                self.read_up().await;
            } else if self.cache.identity.load().is_some() {
                // The master may have moved, and a connection doesn't follow it by itself.
                self.reconnect(was_in_touch).await;
            }
            if in_touch && !was_in_touch {
                tracing::info!("in touch with the shared tier");
            }
            was_in_touch = in_touch;
        }
    }

    pub async fn leave(&self) {
        let membership = self.membership.lock().await;
        self.call::<()>(
            &membership.breaker,
            redis::pipe().cmd("ZREM").arg(self.key("members")).arg(membership.id),
        )
        .await;
    }

    async fn reconnect(&self, report: bool) {
        match super::connect(&self.settings()).await {
            Ok(link) => self.link.store(Some(Arc::new(link))),
            Err(error) => {
                if report {
                    tracing::warn!(
                        %error,
                        "can't reach the shared tier; going on without it"
                    );
                }
                self.link.store(None);
            }
        }
    }

    /// Exchanges news with the fleet. False if it couldn't be reached.
    pub async fn beat(&self) -> bool {
        let (cache, mut membership) = (&self.cache, self.membership.lock().await);
        let (switch, position) = (cache.guard.switch(), cache.trail.position());
        let mut commands = redis::pipe();
        commands.cmd("EVAL").arg(include_str!("heartbeat.lua")).arg(4);
        commands.arg(&["members", "switch", "drops", "anchors"].map(|name| self.key(name))[..]);
        commands.arg(membership.id).arg(switch.moved_at_ms).arg(json(&switch));
        commands.arg(membership.last_drop.as_deref().unwrap_or("0-0"));
        commands.arg(position.as_ref().map_or(0, |position| position.mark.lineage));
        commands.arg(position.as_ref().map(json).unwrap_or_default());
        let reply =
            self.call::<((usize, Option<String>, Drops),)>(&membership.breaker, &commands).await;
        let Some(((members, newer, drops),)) = reply else { return false };

        self.share_budget(&mut membership, members);
        if let Some(newer) = newer.and_then(|json| serde_json::from_str::<Switch>(&json).ok()) {
            cache
                .guard
                .move_switch(|switch| {
                    if newer.moved_at_ms > switch.moved_at_ms {
                        *switch = newer
                    }
                })
                .await;
        }
        // Older ones may have been trimmed away unread.
        if drops.len() >= MAX_DROPS && membership.last_drop.is_some() {
            cache.tables().iter().for_each(|table| cache.apply(table, Change::Everything));
        }
        membership.last_drop.get_or_insert("0-0".into());
        for (id, (_, json)) in drops {
            membership.last_drop = Some(id);
            if let Some(drop) = serde_json::from_str::<Invalidation>(&json)
                .ok()
                .filter(|drop| drop.by != membership.id)
            {
                self.obey(drop);
            }
        }
        true
    }

    /// Equal shares need no call to the tier for each query, and go on without it.
    fn share_budget(&self, membership: &mut Membership, members: usize) {
        let (now, counts) = (Instant::now(), &mut membership.counts);
        // Time out of touch doesn't age the counts.
        let away =
            (now - std::mem::replace(&mut membership.last_beat, now)).saturating_sub(2 * HEARTBEAT);
        counts.iter_mut().for_each(|(at, _)| *at += away);
        counts.retain(|(at, count)| now < *at + COUNT_HOLDS && *count > members);
        counts.push_back((now, members));
        let members = counts.front().map_or(members, |(_, highest)| *highest).max(1);
        self.members.store(members, Relaxed);
        // A newcomer holds back until the others have heard of it and made room.
        let is_new =
            now < *membership.joined.get_or_insert(now) + HEARTBEAT + HEARTBEAT / 2 && members > 1;
        let share = f64::from(self.settings().max_queries_per_second) / members as f64;
        self.cache.guard.set_fleet_share(if is_new { share / 10.0 } else { share });
    }

    fn obey(&self, Invalidation { at_ms, table, key, .. }: Invalidation) {
        let cache = &self.cache;
        let Some(table) = cache.table(&table) else { return };
        let key = key.and_then(|parts| table.shape.key.parse(&parts).ok());
        let at = cache.clock.calendar().time(at_ms + 1);
        // One from before this process began concerns only what was read before it.
        if at < cache.started && !cache.holds_older(&table, key.as_ref(), at) {
            return cache.remember(&table, &key.map_or(Change::Everything, Change::Removed), at);
        }
        match key {
            Some(key) => cache.drop_key(&table, &key),
            None => cache.apply(&table, Change::Everything),
        }
    }

    /// Tells the fleet of an operator's invalidation. False if it couldn't be reached.
    pub async fn announce(&self, table: &Table, key: Option<&Key>) -> bool {
        let membership = self.membership.lock().await;
        // The keys of a `local_only` table stay out of the tier too.
        let key = key.filter(|_| !table.rules().settings.local_only);
        let drop = Invalidation {
            by: membership.id,
            at_ms: self.cache.clock.calendar().now_ms(),
            table: table.name().into(),
            key: key.map(|key| table.shape.key.parts(key).map(String::from).collect()),
        };
        let mut commands = redis::pipe();
        commands
            .cmd("XADD")
            .arg(self.key("drops"))
            .arg("MAXLEN")
            .arg(MAX_DROPS)
            .arg("*")
            .arg("drop")
            .arg(json(&drop));
        self.call::<()>(&membership.breaker, commands.ignore()).await.is_some()
    }

    /// Backfills the history, once, from the oldest position that the feed can still replay.
    async fn read_up(&self) {
        let mut membership = self.membership.lock().await;
        let Some(own) = self.cache.trail.position().filter(|_| !membership.read_up) else { return };
        let mut commands = redis::pipe();
        commands.cmd("ZRANGE").arg(self.key("anchors")).arg(0).arg(-1);
        let Some((anchors,)) = self.call::<(Vec<String>,)>(&membership.breaker, &commands).await
        else {
            return;
        };
        membership.read_up = true;
        drop(membership);
        let anchors: Vec<Position> =
            anchors.iter().filter_map(|json| serde_json::from_str(json).ok()).collect();
        let cache = self.cache.clone();
        // A task of its own: a long replay holds up neither start-up nor heartbeats.
        let replay = tokio::spawn(async move {
            let mut rest = anchors.as_slice();
            while let Some(anchor) = rest.first().filter(|anchor| anchor.mark != own.mark) {
                if !matches!(feed::backfill(&cache, anchor).await, Ok(false)) {
                    break;
                }
                rest = &rest[rest.len().div_ceil(2)..];
            }
        });
        _ = tokio::time::timeout(Duration::from_secs(1), replay).await;
    }

    fn key(&self, name: &str) -> String {
        let fleet = self.digest(|identity| identity.database.clone()).unwrap_or_default();
        format!("seawall:{{{fleet:x}}}:{name}")
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
