//! Which member polls the database for the others, and the streams between them. What they say to each
//! other is in `feed/relay`. No answer's freshness rests on there being only one leader.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::streams::{self, Outbox, StreamId, Tail};
use super::{Membership, Tier};
use crate::config::{Engine, Settings};
use crate::db::{Identity, settings_digest};
use crate::guard::Breaker;

/// Part of every key, so that sidecars that write entries differently never meet.
const FORMAT: u64 = 1;
const RENEW_EVERY: Duration = Duration::from_millis(250);
const LEASE: Duration = Duration::from_millis(1500);
const CALL_PATIENCE: Duration = Duration::from_millis(750);
/// A member whose polls have hung or failed for this long lets another lead, for a while.
const FAILING_PATIENCE: Duration = Duration::from_millis(1500);
const STAND_ASIDE: Duration = Duration::from_secs(5);
/// In a fleet of up to this many, each member polls for itself while the tier is gone.
const MOST_ALONE: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Leader,
    Listener,
    /// It polls for itself, as do this many in all.
    Alone {
        members: u32,
    },
    /// It has no leader, and the fleet is too large for each to poll. The feed is silent.
    #[strum(serialize = "cut off")]
    CutOff,
}

/// The members that read the same tables of one run of one server, as one role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group(u64);

#[derive(Clone, Copy)]
pub enum Channel {
    /// From the leader to the listeners.
    Entries,
    Asks,
}

pub struct Relay {
    tier: Arc<Tier>,
    membership: Arc<Membership>,
    id: u64,
    breaker: Breaker,
    outbox: Outbox,
    state: Mutex<State>,
    leader_has_same_url: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The group, with the settings and the server that it was worked out for.
    group: Option<(Arc<Settings>, Arc<Identity>, Option<Group>)>,
    /// The group that the last election was held in.
    voted_in: Option<Group>,
    /// What came of the last one that the tier answered, and when.
    outcome: Option<(Role, Instant)>,
    failing_since: Option<Instant>,
}

impl Relay {
    pub fn new(membership: Arc<Membership>) -> Relay {
        Relay {
            tier: membership.tier.clone(),
            membership,
            id: fastrand::u64(..),
            breaker: Breaker::default(),
            outbox: Outbox::default(),
            state: Mutex::default(),
            leader_has_same_url: AtomicBool::new(false),
        }
    }

    pub async fn run(self: Arc<Self>) {
        let elections = async {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                self.elect().await;
            }
        };
        tokio::join!(elections, self.outbox.deliver(&self.tier));
    }

    /// `None` if this sidecar follows the database for itself.
    pub fn group(&self) -> Option<Group> {
        let (settings, server) = (self.tier.settings.get(), self.tier.progress.server()?);
        let known = &mut self.state.lock().group;
        known.take_if(|(of, on, _)| !Arc::ptr_eq(of, &settings) || !Arc::ptr_eq(on, &server));
        known.get_or_insert_with(|| (settings.clone(), server, self.group_for(&settings))).2
    }

    fn group_for(&self, settings: &Settings) -> Option<Group> {
        // A SQLite file has no server to spare, and a `local_only` table's keys stay out of the tier.
        if settings.database.url.engine == Engine::Sqlite
            || settings.tables.values().any(|table| table.local_only)
        {
            return None;
        }
        let tables: Vec<_> = settings.tables.values().map(|table| settings_digest(table)).collect();
        let kind = settings.feed.kind;
        // By another search path, the same names may be other tables.
        let schemas = settings.database.url.server().session.search_path();
        Some(Group(self.tier.digest(|Identity { database, run, role, .. }| {
            format!("{FORMAT} {database} {run} {role} {kind:?} {tables:?} {schemas:?}")
        })))
    }

    pub async fn role(&self) -> Role {
        let group = self.group();
        if self.state.lock().voted_in != group {
            self.elect().await;
        }
        self.last_role()
    }

    pub fn last_role(&self) -> Role {
        let state = self.state.lock();
        match state.outcome {
            _ if state.voted_in.is_none() => Role::Alone { members: 1 },
            Some((role, at)) if at.elapsed() < LEASE => role,
            Some((Role::Leader, _)) if self.role_with_no_leader() == Role::CutOff => {
                Role::Alone { members: 1 }
            }
            _ => self.role_with_no_leader(),
        }
    }

    fn role_with_no_leader(&self) -> Role {
        match self.membership.members.load(Relaxed).max(1) {
            members @ ..=MOST_ALONE => Role::Alone { members: members as u32 },
            _ => Role::CutOff,
        }
    }

    async fn elect(&self) {
        let group = self.group();
        let is_failing = {
            let since = &mut self.state.lock().failing_since;
            since.take_if(|since| since.elapsed() > FAILING_PATIENCE + STAND_ASIDE);
            since.is_some_and(|since| since.elapsed() > FAILING_PATIENCE)
        };
        let asked = Instant::now();
        let leader = self.lead(group, if is_failing { Duration::ZERO } else { LEASE }).await;
        if group != self.group() {
            return;
        }
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.voted_in, group) != group {
            state.outcome = None;
        }
        let role = match leader {
            None => return,
            Some(None) => self.role_with_no_leader(),
            Some(Some(leader)) if leader == self.id => Role::Leader,
            Some(Some(_)) => Role::Listener,
        };
        state.outcome = Some((role, asked));
    }

    /// Gives the leader's id, if there is one. `None` if the tier doesn't answer.
    async fn lead(&self, group: Option<Group>, lease: Duration) -> Option<Option<u64>> {
        let mut commands = redis::pipe();
        commands.cmd("EVAL").arg(include_str!("lead.lua")).arg(1).arg(group?.key("leader"));
        commands.arg(self.id).arg(lease.as_millis() as u64);
        let call = self.tier.call::<(Option<u64>,)>(&self.breaker, &commands);
        Some(tokio::time::timeout(CALL_PATIENCE, call).await.ok()??.0)
    }

    /// Lets another member take the lead at once.
    pub async fn leave(&self) {
        self.lead(self.group(), Duration::ZERO).await;
    }

    /// A poll counts as failing from its start, so that one which hangs counts too.
    pub fn note_poll(&self) {
        self.state.lock().failing_since.get_or_insert_with(Instant::now);
    }

    pub fn note_success(&self) {
        self.state.lock().failing_since = None;
    }

    pub fn url(&self) -> u64 {
        self.tier.progress.server().map_or(0, |server| server.url)
    }

    pub fn note_leaders_url(&self, url: u64) {
        self.leader_has_same_url.store(url == self.url(), Relaxed);
    }

    /// If so, the leader notices for both when the address leads to another server.
    pub fn leader_has_same_url(&self) -> bool {
        self.leader_has_same_url.load(Relaxed)
    }

    /// Messages are sent in order, in the background. Some may be lost.
    pub fn send(&self, group: Option<Group>, channel: Channel, message: Vec<u8>) {
        if let Some(group) = group {
            self.outbox.push(group.channel(channel), message);
        }
    }

    /// The latest messages, oldest first, and the id of the last.
    pub async fn recent(&self, channel: Channel) -> (Vec<Vec<u8>>, Option<StreamId>) {
        let Some(group) = self.group() else { return Default::default() };
        let key = group.channel(channel);
        let recent = streams::recent(&self.tier, &self.breaker, &key);
        tokio::time::timeout(2 * CALL_PATIENCE, recent).await.ok().flatten().unwrap_or_default()
    }

    /// The messages after `last`, or else from now on.
    pub fn tail(&self, group: Option<Group>, channel: Channel, last: Option<StreamId>) -> Tail {
        Tail::start(self.tier.clone(), group.unwrap_or(Group(0)).channel(channel), last)
    }
}

impl Group {
    fn key(self, name: &str) -> String {
        format!("seawall:{{{:x}}}:{name}", self.0)
    }

    fn channel(self, channel: Channel) -> String {
        self.key(match channel {
            Channel::Entries => "changes",
            Channel::Asks => "asks",
        })
    }
}
