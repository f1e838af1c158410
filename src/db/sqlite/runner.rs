//! Runs one session's statements, and tries again those that met a lock or were spoiled. It blocks.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rusqlite::OpenFlags;

use super::disk::{FileId, Stamp, file_identity};
use super::link::{Link, Setback};
use super::visits::SharedFile;
use crate::db::session::Access;
use crate::db::{DbError, Fault};

/// An application that opens and closes without pause would keep a statement out for good. So one
/// takes the lock after this long, or from its start once so many long results were spoiled.
const HOLD_AFTER: Duration = Duration::from_millis(30);
const HOLD_AFTER_SPOILED: u32 = 3;
/// A count and not a time, since a statement may have waited long for a lock before it meets one.
const MOST_FALSE_JOURNALS: u32 = 8;

pub struct Runner {
    path: PathBuf,
    id: Option<FileId>,
    access: Access,
    timeout: Duration,
    shared: Option<Arc<SharedFile>>,
    /// The session's ordinary connection.
    own: Option<Link>,
    /// The file as that connection last found it.
    stamp: Option<Stamp>,
}

/// Is asked before rows are handed on, and says whether they may be.
pub type MayHandOn<'a> = &'a dyn Fn() -> bool;

impl Runner {
    pub fn new(path: PathBuf, timeout: Duration, access: Access) -> Result<Runner, DbError> {
        let refuse = |why: String| DbError::new(Fault::Login, why);
        let id = file_identity(&path);
        if id.is_none() {
            return Err(refuse(format!("there is no file {}", path.display())));
        }
        let shared = SharedFile::of(&path)
            .map_err(|error| refuse(format!("unable to open {}: {error}", path.display())))?;
        if let (Some(shared), Access::Write) = (&shared, access) {
            shared.add_writer();
        }
        Ok(Runner { path, id, access, timeout, shared, own: None, stamp: None })
    }

    /// A number that differs after another connection's commit.
    pub fn version(&mut self, deadline: Instant) -> Result<u64, DbError> {
        self.persist(deadline, |runner| {
            if let Some(shared) = &runner.shared
                && let Some(version) = shared.version()?
            {
                return Ok(version);
            }
            let count: i64 = runner.attempt(&|connection, _| {
                connection.query_row("PRAGMA data_version", [], |row| row.get(0))
            })?;
            // Each connection has its own count, and one that is closed can't be compared again.
            let base = runner.own.as_ref().map_or_else(|| fastrand::u64(..), |own| own.id);
            Ok(base.wrapping_add_signed(count))
        })
    }

    pub fn run<T>(
        &mut self,
        deadline: Instant,
        work: impl Fn(&mut rusqlite::Connection, MayHandOn<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, DbError> {
        self.persist(deadline, |runner| runner.attempt(&work))
    }

    fn persist<T>(
        &mut self,
        deadline: Instant,
        attempt: impl Fn(&mut Runner) -> Result<T, Setback>,
    ) -> Result<T, DbError> {
        let began = Instant::now();
        let shared = self.shared.clone();
        let mut hold = None;
        let mut journals_met = 0;
        loop {
            if let (Some(shared), None) = (&shared, &hold)
                && (began.elapsed() >= HOLD_AFTER
                    || shared.spoiled_results.load(Relaxed) >= HOLD_AFTER_SPOILED)
            {
                hold = shared.hold();
            }
            // An open connection would go on reading the old file for ever.
            let is_in_place = file_identity(&self.path) == self.id;
            match if is_in_place { attempt(self) } else { Err(Setback::replaced()) } {
                Ok(result) => return Ok(result),
                // A journal that goes just as SQLite looks at it passes for a crashed writer's, which
                // a read-only connection may not roll back. A real one is still there a moment later.
                Err(Setback::Failed(error))
                    if error.fault == Fault::Denied
                        && self.access == Access::Read
                        && journals_met < MOST_FALSE_JOURNALS =>
                {
                    journals_met += 1
                }
                Err(Setback::Failed(error)) => return Err(error),
                Err(Setback::Busy) if self.access == Access::Read && Instant::now() < deadline => {}
                Err(Setback::Busy) => return Err(DbError::new(Fault::Slow, "database is locked")),
            }
            let pause = began.elapsed() / 8;
            std::thread::sleep(pause.clamp(Duration::from_micros(250), Duration::from_millis(20)));
        }
    }

    fn attempt<T>(
        &mut self,
        work: &impl Fn(&mut rusqlite::Connection, MayHandOn<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, Setback> {
        let Some(shared) = self.shared.clone() else { return self.attempt_on_own(work) };
        let mut visit = shared.visit()?;
        let Some(mut link) = visit.link.take() else {
            // SQLite knows a change by a counter, which a file that is copied over this one may share.
            let stamp = visit.rollback_stamp();
            if self.access == Access::Read && std::mem::replace(&mut self.stamp, stamp) != stamp {
                shared.close(self.own.take(), false);
            }
            let result = self.attempt_on_own(work);
            if self.access == Access::Read && !visit.leaves_nothing_held() {
                shared.close(self.own.take(), false);
            }
            return result;
        };
        let has_handed_on = Cell::new(false);
        let was_stopped = Cell::new(false);
        let may_hand_on = || {
            let is_sound = visit.is_sound();
            (if is_sound { &has_handed_on } else { &was_stopped }).set(true);
            is_sound
        };
        let result = link.ready().and_then(|connection| work(connection, &may_hand_on));
        visit.link = Some(link);
        // An error, too, may come of reading pages of two states.
        if was_stopped.get() || !visit.is_sound() {
            visit.discard();
            if !has_handed_on.get() {
                return Err(Setback::Busy);
            }
            shared.spoiled_results.fetch_add(1, Relaxed);
            return Err(DbError::new(Fault::Moved, "a checkpoint overtook the read").into());
        }
        if has_handed_on.get() {
            shared.spoiled_results.store(0, Relaxed);
            return Ok(result.map_err(DbError::from)?);
        }
        result.map_err(Setback::of_guest)
    }

    fn attempt_on_own<T>(
        &mut self,
        work: &impl Fn(&mut rusqlite::Connection, MayHandOn<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, Setback> {
        let own = match &mut self.own {
            Some(own) => own,
            none => none.insert(match self.access {
                Access::Write => {
                    Link::open(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE, Some(self.timeout))?
                }
                // It waits in `persist`, since the lock in its way may be that of a change of mode.
                Access::Read => Link::open(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY, None)?,
            }),
        };
        let has_handed_on = Cell::new(false);
        let may_hand_on = || {
            has_handed_on.set(true);
            true
        };
        match own.ready().and_then(|connection| work(connection, &may_hand_on)) {
            Err(error) if has_handed_on.get() => Err(Setback::Failed(error.into())),
            result => Ok(result?),
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if let Some(shared) = &self.shared {
            shared.close(self.own.take(), self.access == Access::Write);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_that_goes_is_waited_out_and_one_that_stays_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("shop.db");
        let journal = folder.path().join("shop.db-journal");
        let shop = "create table goods (id); insert into goods values (7)";
        rusqlite::Connection::open(&path).unwrap().execute_batch(shop).unwrap();
        let timeout = Duration::from_secs(60);
        let mut runner = Runner::new(path, timeout, Access::Read).unwrap();
        // For the first `tries`, there is a journal that no writer holds.
        let mut read_beside_journal = |tries: u32| {
            let left = Cell::new(tries);
            runner.run(Instant::now() + timeout, |connection, _| {
                if left.replace(left.get().saturating_sub(1)) > 0 {
                    std::fs::write(&journal, [1; 512]).unwrap();
                }
                let id =
                    connection.query_row("select id from goods", [], |row| row.get::<_, i64>(0));
                _ = std::fs::remove_file(&journal);
                id
            })
        };

        assert_eq!(read_beside_journal(2).unwrap(), 7);
        assert_eq!(read_beside_journal(u32::MAX).unwrap_err().fault, Fault::Denied);
    }
}
