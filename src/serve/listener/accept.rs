//! Gives each connection a task, within a limit, and has the watchdog look them over.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, MissedTickBehavior, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::budget::Budget;
use super::socket::ListeningSocket;
use super::stream::ClientStream;
use super::watchdog::{self, Conditions, Watch};

/// How long a connection past the limit has to send its request and be told that it is refused.
const REFUSAL: Duration = Duration::from_secs(1);
/// How long it has once no more can be accepted, so that silent connections don't keep a health
/// probe waiting in the backlog.
const HURRIED_REFUSAL: Duration = Duration::from_millis(50);
const LONGEST_DRAIN: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub struct ConnectionLimits {
    pub connections: usize,
    /// Connections past the limit that may be held at once, to be told so.
    pub refusals: usize,
    /// The longest that an answer may take.
    pub working: Duration,
}

/// Returns when `stop` is cancelled and the requests under way are answered.
/// The sockets share the limits. `serve` and `refuse` are told which one their connection came to, and
/// `refuse` the limit that it is past.
pub async fn run<Served, Refused>(
    sockets: Vec<ListeningSocket>,
    budget: Arc<Budget>,
    mut current_limits: impl FnMut() -> ConnectionLimits,
    serve: impl Fn(usize, ClientStream, Arc<Activity>) -> Served,
    refuse: impl Fn(usize, ClientStream, Arc<Activity>, usize) -> Refused,
    stop: CancellationToken,
) where
    Served: Future<Output = ()> + Send + 'static,
    Refused: Future<Output = ()> + Send + 'static,
{
    let mut limits = current_limits();
    let mut tasks = JoinSet::new();
    let mut watches = HashMap::<_, Watch>::new();
    let mut refusals = Refusals::new();
    let mut conditions = Conditions::calm(limits.working);
    let mut tick = tokio::time::interval(watchdog::PERIOD);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let is_full = tasks.len() >= limits.connections;
        let can_accept = !is_full || refusals.tasks.len() < limits.refusals;
        let patience = if can_accept { REFUSAL } else { HURRIED_REFUSAL };
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(ended) = tasks.join_next_with_id() => {
                let id = match ended {
                    Ok((id, ())) => id,
                    Err(error) => error.id(),
                };
                watches.remove(&id);
            }
            _ = tick.tick() => {
                limits = current_limits();
                conditions.update(&budget, limits.working, is_full);
                let now = Instant::now();
                watches.values_mut().for_each(|watch| watch.inspect(now, &conditions));
                // A reload can give descriptors to the database, and so lower the limit.
                let excess = watches.len().saturating_sub(limits.connections);
                watches.values().take(excess).for_each(Watch::close);
            }
            () = refusals.end_one(patience) => {}
            (socket, stream) = accept(&sockets), if can_accept => {
                if is_full {
                    let activity = Activity::new(refusals.budget.clone());
                    refusals.start(refuse(socket, stream, activity, limits.connections));
                } else {
                    let activity = Activity::new(budget.clone());
                    let task = tasks.spawn(serve(socket, stream, activity.clone()));
                    watches.insert(task.id(), Watch::new(activity, task, Instant::now()));
                }
            }
        }
    }
    drop(sockets);
    watches.values().for_each(Watch::close);
    let drained = async { while tasks.join_next().await.is_some() {} };
    _ = timeout(limits.working.min(LONGEST_DRAIN) + Duration::from_secs(1), drained).await;
}

/// It starts with a socket at random, so that a flood on one doesn't shut out another.
async fn accept(sockets: &[ListeningSocket]) -> (usize, ClientStream) {
    let first = fastrand::usize(..sockets.len());
    let accepts = (first..sockets.len())
        .chain(0..first)
        .map(|place| Box::pin(async move { (place, sockets[place].accept().await) }));
    select_all(accepts).await.0
}

/// The connections past the limit.
struct Refusals {
    budget: Arc<Budget>,
    tasks: JoinSet<()>,
    oldest_first: VecDeque<(Instant, AbortHandle)>,
}

impl Refusals {
    fn new() -> Refusals {
        Refusals {
            budget: Budget::set_apart(),
            tasks: JoinSet::new(),
            oldest_first: VecDeque::new(),
        }
    }

    fn start(&mut self, refusal: impl Future<Output = ()> + Send + 'static) {
        self.oldest_first.retain(|(_, task)| !task.is_finished());
        self.oldest_first.push_back((Instant::now(), self.tasks.spawn(refusal)));
    }

    /// Waits until one has ended, or cuts off the oldest once it has had `patience`.
    async fn end_one(&mut self, patience: Duration) {
        let deadline = self.oldest_first.front().map(|(started, _)| *started + patience);
        tokio::select! {
            Some(_) = self.tasks.join_next() => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                if let Some((_, task)) = self.oldest_first.pop_front() {
                    task.abort();
                }
            }
            else => std::future::pending().await,
        }
    }
}
