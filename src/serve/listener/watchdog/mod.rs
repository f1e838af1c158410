//! Closes connections that are slow or idle, and sooner when others wait for what they hold.
//!
//! A connection only counts what it does. One task looks them all over, so a request needs no timer.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::activity::{Activity, Phase};
use super::budget::Budget;

pub const PERIOD: Duration = Duration::from_millis(200);
/// How long a request may take to arrive, over and above the time that its answer may take.
const SLOW_REQUEST: Duration = Duration::from_secs(12);
/// How long a client has to take another stride of each of its answers.
const SLOW_READER: Duration = Duration::from_secs(30);
/// How long a connection may be idle. Clients' pools keep one for less, so they close it first.
const IDLE: Duration = Duration::from_secs(620);
/// How long a connection has to make progress while others wait for its room.
const HURRIED: Duration = Duration::from_secs(1);
/// In that time a client must take this fraction of what is held for it, and at least this much.
const HURRIED_DIVISOR: usize = 8;
const HURRIED_BYTES: usize = 32 << 10;
/// Once room has been short for this long, even busy stateful connections must queue again.
const TURN: Duration = Duration::from_secs(5);

/// How things stand on the listener.
#[derive(Clone, Copy)]
pub struct Conditions {
    /// The longest that an answer may take.
    working: Duration,
    is_at_connection_limit: bool,
    is_half_spent: bool,
    is_short_of_answers: bool,
    /// For how long connections have been waiting for room, without a break.
    short_for: Option<Duration>,
}

impl Conditions {
    pub fn calm(working: Duration) -> Conditions {
        Conditions {
            working,
            is_at_connection_limit: false,
            is_half_spent: false,
            is_short_of_answers: false,
            short_for: None,
        }
    }

    /// To be called once a [`PERIOD`].
    pub fn update(&mut self, budget: &Budget, working: Duration, is_at_connection_limit: bool) {
        *self = Conditions {
            working,
            is_at_connection_limit,
            is_half_spent: budget.is_half_spent(),
            is_short_of_answers: budget.is_short_of_answers(),
            short_for: budget.is_short().then(|| self.short_for.unwrap_or_default() + PERIOD),
        };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ruling {
    Leave,
    /// It is to give up its room, and stay open.
    Rest,
    /// It is to answer what it has begun, and close.
    Close,
    Abort,
}

/// A value, and since when it has been so.
struct Seen<T> {
    value: T,
    since: Instant,
}

impl<T: PartialEq> Seen<T> {
    fn unchanged_for(&mut self, value: T, now: Instant) -> Duration {
        if value != self.value {
            *self = Seen { value, since: now };
        }
        now - self.since
    }
}

/// The last moment at which a client had kept up with its answers, and its counts then.
struct Checkpoint {
    at: Instant,
    written: usize,
    held: usize,
}

/// The watchdog's record of one connection.
pub struct Watch {
    activity: Arc<Activity>,
    task: AbortHandle,
    request: Seen<(usize, Phase)>,
    written: Seen<usize>,
    generation_began: Instant,
    checkpoint: Option<Checkpoint>,
    /// When it was last seen with no room, which is about when it was given what it has.
    admitted: Instant,
}

impl Watch {
    pub fn new(activity: Arc<Activity>, task: AbortHandle, now: Instant) -> Watch {
        Watch {
            activity,
            task,
            request: Seen { value: (0, Phase::Idle), since: now },
            written: Seen { value: 0, since: now },
            generation_began: now,
            checkpoint: None,
            admitted: now,
        }
    }

    pub fn inspect(&mut self, now: Instant, conditions: &Conditions) {
        match self.judge(now, conditions) {
            Ruling::Leave => {}
            Ruling::Rest => {
                self.activity.should_rest.set(true);
                self.activity.wake();
            }
            Ruling::Close => self.close(),
            Ruling::Abort => self.task.abort(),
        }
    }

    /// Lets it finish the requests that it has begun, and no more.
    pub fn close(&self) {
        self.activity.should_close.set(true);
        self.activity.wake();
    }

    fn judge(&mut self, now: Instant, conditions: &Conditions) -> Ruling {
        let phase = self.activity.phase();
        let in_phase = self.request.unchanged_for((self.activity.begun.get(), phase), now);
        let silent = self.written.unchanged_for(self.activity.written.get(), now).min(in_phase);
        let stalled = self.stalled_for(now);
        let lagging = self.lagging_for(phase, now);

        let has_room = self.activity.room.get() > 0;
        if !has_room {
            self.admitted = now;
        }
        let blocks_connections = has_room && conditions.short_for.is_some();
        let blocks_answers = conditions.is_short_of_answers && self.activity.large_bytes() > 0;
        let is_stateful = self.activity.is_stateful.get();
        let slow_request = SLOW_REQUEST + conditions.working;

        let is_overdue = match phase {
            Phase::Sending if blocks_connections || blocks_answers => {
                lagging >= HURRIED || stalled > SLOW_READER
            }
            Phase::Sending => stalled > SLOW_READER,
            // It may wait for room first, and then for its rows.
            Phase::Working => silent > slow_request + conditions.working,
            Phase::Queued => in_phase > SLOW_READER,
            Phase::Receiving if blocks_connections => in_phase >= HURRIED,
            Phase::Receiving => in_phase > slow_request,
            // It was asked to close and hasn't. This goes by its time in the phase, not by its
            // silence, so that answering pings can't keep it open.
            Phase::Idle if blocks_connections && self.activity.should_close.get() => {
                in_phase >= HURRIED
            }
            Phase::Idle if conditions.is_at_connection_limit => silent > slow_request,
            Phase::Idle => silent > IDLE && !self.activity.may_stay_idle.get(),
        };
        if is_overdue {
            return Ruling::Abort;
        }
        if is_stateful {
            let is_unused = phase == Phase::Idle && in_phase >= HURRIED / 2;
            let has_had_turn = conditions.short_for >= Some(TURN) && now - self.admitted >= TURN;
            let should_close = blocks_connections && (is_unused || has_had_turn);
            return if should_close { Ruling::Close } else { Ruling::Leave };
        }
        // Resting begins early, so that a newcomer seldom has to wait for the next inspection.
        let is_unused = conditions.is_half_spent && !in_phase.is_zero();
        let can_rest = has_room && matches!(phase, Phase::Idle | Phase::Receiving);
        if can_rest && (blocks_connections || is_unused) { Ruling::Rest } else { Ruling::Leave }
    }

    /// For how long, at least, one of its answers has made no progress.
    fn stalled_for(&mut self, now: Instant) -> Duration {
        let all_have_moved = self.activity.try_next_generation();
        if all_have_moved {
            self.generation_began = now;
        }
        now - self.generation_began
    }

    /// For how long the client has taken next to nothing of all that is held for it.
    fn lagging_for(&mut self, phase: Phase, now: Instant) -> Duration {
        if phase != Phase::Sending {
            self.checkpoint = None;
            return Duration::ZERO;
        }
        let written = self.activity.written.get();
        let held = self.activity.room.get() + self.activity.large_bytes();
        if let Some(checkpoint) = &self.checkpoint {
            let due = (checkpoint.held.min(held) / HURRIED_DIVISOR).max(HURRIED_BYTES);
            if written.wrapping_sub(checkpoint.written) < due {
                return now - checkpoint.at;
            }
        }
        self.checkpoint = Some(Checkpoint { at: now, written, held });
        Duration::ZERO
    }
}

#[cfg(test)]
mod tests;
