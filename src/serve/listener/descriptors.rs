//! Divides the process's file descriptors, so that clients can't take those that the database needs.

use rustix::process::{Resource, getrlimit};

use crate::config::Settings;

/// For the runtime, the listening sockets, the snapshot, the webhook and name look-ups.
const FOR_THE_PROCESS: usize = 48;
/// A cluster takes some for each node.
const FOR_THE_SHARED_TIER: usize = 64;
/// The feed, the health check and a reload's examination connect outside `max_connections`.
const OTHER_DATABASE_CONNECTIONS: usize = 4;
/// SQLite opens the database, its log and its shared memory.
const FOR_A_DATABASE_CONNECTION: usize = 3;

pub struct Descriptors {
    total: usize,
    /// The lowered limit that the log has last been told of.
    logged: Option<usize>,
}

impl Descriptors {
    pub fn of_process() -> Descriptors {
        let limit = getrlimit(Resource::Nofile).current;
        let total = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
        Descriptors { total, logged: None }
    }

    /// Connections for each of the admin and probe listeners.
    pub fn for_operators(&self) -> usize {
        (self.total / 16).clamp(4, 256)
    }

    /// Connections past its limit that each listener may hold.
    pub fn for_refusals(&self) -> usize {
        (self.total / 32).clamp(2, 64)
    }

    /// Connections for the read listener: `max_client_connections`, or all that is left.
    pub fn for_reads(&mut self, settings: &Settings) -> usize {
        let kept = self.kept(settings);
        let limit = self.total.saturating_sub(kept).max(self.for_operators());
        if limit >= settings.max_client_connections {
            return settings.max_client_connections;
        }
        if self.logged != Some(limit) {
            self.logged = Some(limit);
            tracing::warn!(
                "max_client_connections is lowered to {limit}, because the process may open only {} \
                 files; raise `ulimit -n`",
                self.total
            );
        }
        limit
    }

    fn kept(&self, settings: &Settings) -> usize {
        let database = settings.database.max_connections + OTHER_DATABASE_CONNECTIONS;
        let shared_tier = if settings.shared.is_some() { FOR_THE_SHARED_TIER } else { 0 };
        let operators = if settings.probe_listen.is_some() { 2 } else { 1 };
        FOR_THE_PROCESS
            + database * FOR_A_DATABASE_CONNECTION
            + shared_tier
            + operators * self.for_operators()
            + (operators + 1) * self.for_refusals()
    }
}
