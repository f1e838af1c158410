//! A read transaction that spans several statements.
//!
//! One thread runs it from beginning to end, as one [visit](super::visits), and takes each statement
//! as it is sent. The transaction ends when the sender is dropped, or at the session's timeout.

use std::cell::{Cell, RefCell};
use std::sync::mpsc::Receiver;
use std::time::Instant;

use super::connection::{Statement, execute};
use super::runner::{MayHandOn, Runner};

/// It blocks.
pub(super) fn run(runner: &mut Runner, statements: Receiver<Statement>, deadline: Instant) {
    // The runner begins again if the first statement meets a lock, and must then find it here.
    let unanswered = RefCell::new(None);
    let ended = runner.run(deadline, |connection, may_hand_on| {
        connection.execute_batch("BEGIN")?;
        let served =
            serve(connection, &statements, &mut unanswered.borrow_mut(), may_hand_on, deadline);
        if !connection.is_autocommit() {
            connection.execute_batch("ROLLBACK")?;
        }
        served
    });
    if let (Err(error), Some(statement)) = (ended, unanswered.take()) {
        _ = statement.chunks.blocking_send((Err(error), true));
    }
}

fn serve(
    connection: &mut rusqlite::Connection,
    statements: &Receiver<Statement>,
    unanswered: &mut Option<Statement>,
    may_hand_on: MayHandOn<'_>,
    deadline: Instant,
) -> rusqlite::Result<()> {
    loop {
        if unanswered.is_none() {
            *unanswered =
                statements.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
        }
        let Some(statement) = unanswered else { return Ok(()) };
        let has_stopped = Cell::new(false);
        let send = |chunk, is_last| {
            let is_sent = !has_stopped.get()
                && may_hand_on()
                && statement.chunks.blocking_send((Ok(chunk), is_last)).is_ok();
            has_stopped.set(!is_sent);
            is_sent
        };
        let last = execute(connection, statement, deadline, |chunk| send(chunk, false))?;
        if !send(last, true) {
            return Ok(());
        }
        *unanswered = None;
    }
}
