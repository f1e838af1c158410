//! Reads a database in WAL mode without its application being able to tell.
//!
//! An ordinary connection creates `-wal` and `-shm` under its own user, and holds locks
//! until it closes. Those keep the application's last connection from moving the
//! WAL's commits into the file and removing the WAL. So a statement, or *visit*, goes by the files:
//!
//! | State | The connection | Its rows count if afterwards |
//! | --- | --- | --- |
//! | Not in WAL mode | Is an ordinary one, which holds nothing between statements | |
//! | No commits in a WAL | Takes the file for immutable, and so locks and creates nothing | The file's stamp is the same |
//! | Commits in a WAL | Is a *guest*, which holds the database's lock only to join, and the index's only during a statement | Nothing that it may have read was written over |
//!
//! A guest can write to none of the files, so the lack of the lock can spoil only its own read,
//! which is then made again. A close that still meets one of the locks leaves its WAL behind, and
//! we finish it in the application's place.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::OpenFlags;

use super::disk::{Disk, FileId, Stamp, State, Wal, file_identity, has_fine_times};
use super::link::{Link, Setback};
use crate::db::{DbError, Fault};

/// A newer WAL is not joined. A script that writes and closes at once then never meets our lock.
const JOIN_AFTER: Duration = Duration::from_millis(10);
/// The application's close ends within this time of finding our lock.
const CLOSE_TAKES: Duration = Duration::from_secs(1);

static OWNS_PROCESS: AtomicBool = AtomicBool::new(false);
static FILES: Mutex<Vec<Arc<SharedFile>>> = Mutex::new(Vec::new());

/// Declares that the process has no SQLite connections but Seawall's. Locks belong to a process, so
/// without this none is given up, and every connection is an ordinary one.
pub fn own_the_process() {
    OWNS_PROCESS.store(true, Relaxed);
}

/// What all of the process's sessions on one database share.
pub struct SharedFile {
    path: PathBuf,
    id: FileId,
    /// How many long results in a row were spoiled after their first rows had been handed on.
    pub spoiled_results: AtomicU32,
    inner: Mutex<Inner>,
}

struct Inner {
    disk: Disk,
    /// What the idle connections are good for, and since when.
    way: Way,
    since: Instant,
    idle: Vec<Link>,
    running_guests: usize,
    /// The [`Hold`]s, and the ordinary statements. The lock is given up only when there are none.
    holds: usize,
    writers: usize,
    /// When a lock was last given up that could have been in a close's way.
    was_in_the_way: Option<(Instant, Stamp)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Ordinary,
    Immutable(Stamp),
    Guest((FileId, Option<FileId>)),
    Wait,
}

/// One statement's stay.
pub struct Visit<'a> {
    file: &'a SharedFile,
    began: State,
    way: Way,
    /// `None` if the session is to use an ordinary connection of its own.
    pub link: Option<Link>,
    _hold: Option<Hold<'a>>,
}

/// Keeps the lock from being given up.
pub struct Hold<'a> {
    file: &'a SharedFile,
    may_be_in_the_way: bool,
}

impl SharedFile {
    /// `None` if only ordinary connections will do.
    pub fn of(path: &Path) -> std::io::Result<Option<Arc<SharedFile>>> {
        if !OWNS_PROCESS.load(Relaxed) || !has_fine_times(&path.metadata()?) {
            return Ok(None);
        }
        let path = path.canonicalize()?;
        let mut files = FILES.lock();
        files.retain(|file| file.is_in_place());
        if let Some(file) = files.iter().find(|file| file.path == path) {
            return Ok(Some(file.clone()));
        }
        let id = file_identity(&path).ok_or(std::io::ErrorKind::NotFound)?;
        let inner = Mutex::new(Inner {
            disk: Disk::open(path.clone())?,
            way: Way::Wait,
            since: Instant::now(),
            idle: Vec::new(),
            running_guests: 0,
            holds: 0,
            writers: 0,
            was_in_the_way: None,
        });
        files.push(Arc::new(SharedFile { path, id, spoiled_results: AtomicU32::new(0), inner }));
        Ok(files.last().cloned())
    }

    /// While a session may write, every connection is an ordinary one.
    pub fn add_writer(&self) {
        self.inner.lock().writers += 1;
    }

    /// Closes a session's own connection. That drops the process's lock, so no guest may be joining.
    pub fn close(&self, link: Option<Link>, was_writer: bool) {
        let mut inner = self.inner.lock();
        drop(link);
        inner.writers -= usize::from(was_writer);
    }

    /// A number that differs after any commit. `None` if an ordinary connection has to be asked.
    pub fn version(&self) -> Result<Option<u64>, Setback> {
        let mut inner = self.inner.lock();
        let mut hasher = DefaultHasher::new();
        match self.survey(&mut inner)? {
            _ if inner.way == Way::Ordinary => return Ok(None),
            State::Whole(stamp) => stamp.hash(&mut hasher),
            State::Logged(wal) => wal.version().hash(&mut hasher),
            _ => return Err(Setback::Busy),
        }
        Ok(Some(hasher.finish()))
    }

    /// Takes the lock, for a statement that can't get through between the application's closes.
    pub fn hold(&self) -> Option<Hold<'_>> {
        let mut inner = self.inner.lock();
        let may_be_in_the_way = match inner.disk.state().ok()? {
            State::Rollback(_) => return None,
            State::Logged(wal) => !wal.is_abandoned,
            _ => true,
        };
        inner.disk.lock().then(|| self.add_hold(&mut inner, may_be_in_the_way))
    }

    pub fn visit(&self) -> Result<Visit<'_>, Setback> {
        // Declared first, so that on an early return it is dropped after the mutex is released.
        let mut hold = None;
        let mut inner = self.inner.lock();
        let mut began = self.survey(&mut inner)?;
        let way = inner.way;
        let link = match (way, began) {
            (Way::Ordinary, _) => {
                hold = Some(self.add_hold(&mut inner, false));
                // An ordinary connection that found the database in WAL mode would create its files.
                if inner.writers == 0 {
                    let is_pinned = inner.disk.pin_mode()?;
                    began = inner.disk.state()?;
                    if !is_pinned || !matches!(began, State::Rollback(_)) {
                        return Err(Setback::Busy);
                    }
                }
                None
            }
            (Way::Immutable(_), _) => {
                Some(inner.idle.pop().map_or_else(|| self.open("immutable=1"), Ok)?)
            }
            (Way::Guest(_), State::Logged(wal)) => {
                let link = self.guest(&mut inner, &wal, &mut hold);
                if link.is_err() && inner.running_guests == 0 {
                    inner.disk.unlock_index();
                }
                let link = link?;
                inner.running_guests += 1;
                Some(link)
            }
            _ => return Err(Setback::Busy),
        };
        drop(inner);
        Ok(Visit { file: self, began, way, link, _hold: hold.filter(|_| way == Way::Ordinary) })
    }

    fn guest<'a>(
        &'a self,
        inner: &mut Inner,
        wal: &Wal,
        hold: &mut Option<Hold<'a>>,
    ) -> Result<Link, Setback> {
        let is_urgent = inner.holds > 0;
        let may_enter = if wal.is_abandoned {
            // A close is finished only once the guests have left.
            is_urgent || inner.running_guests == 0 || inner.was_in_the_way.is_none()
        } else {
            (is_urgent || inner.since.elapsed() >= JOIN_AFTER) && inner.disk.lock_index()?
        };
        if may_enter && let Some(link) = inner.idle.pop() {
            return Ok(link);
        }
        if !may_enter || !inner.disk.lock() {
            return Err(Setback::Busy);
        }
        *hold = Some(self.add_hold(inner, !wal.is_abandoned));
        self.join(inner)
    }

    /// Under the lock, so that the WAL can't go before SQLite opens it, and be created anew by us.
    fn join(&self, inner: &mut Inner) -> Result<Link, Setback> {
        let link = match inner.disk.state()? {
            State::Logged(wal) if Way::Guest(wal.files) != inner.way => return Err(Setback::Busy),
            State::Logged(wal) if wal.files.1.is_some() => self.open("readonly_shm=1")?,
            State::Logged(_) if inner.disk.is_ours() => self.open("mode=ro")?,
            State::Logged(_) => {
                let why = "its -wal file has no -shm file, and the application could not write to \
                           one that this user creates: open the database once as its owner";
                return Err(DbError::new(Fault::Unreachable, why).into());
            }
            _ => return Err(Setback::Busy),
        };
        link.touch().map_err(Setback::of_guest)?;
        Ok(link)
    }

    /// Looks at the files, and closes the connections that no longer suit them.
    fn survey(&self, inner: &mut Inner) -> Result<State, Setback> {
        if !self.is_in_place() {
            inner.idle.clear();
            return Err(Setback::replaced());
        }
        let mut state = inner.disk.state()?;
        if matches!(state, State::Logged(wal) if wal.is_abandoned) {
            // Nobody vouches for the index that they have mapped.
            inner.idle.clear();
            self.finish_close(inner);
            state = inner.disk.state()?;
        }
        let way = match state {
            _ if inner.writers > 0 => Way::Ordinary,
            State::Rollback(_) => Way::Ordinary,
            State::Whole(stamp) => Way::Immutable(stamp),
            State::Logged(wal) => Way::Guest(wal.files),
            State::Exclusive | State::JustWritten => Way::Wait,
        };
        if way != inner.way {
            inner.idle.clear();
            // SQLite would give a new connection the index of their WAL, and count on their lock.
            let is_blocked = inner.running_guests > 0 && !matches!(way, Way::Immutable(_));
            inner.way = if is_blocked { Way::Wait } else { way };
            inner.since = Instant::now();
        }
        Ok(state)
    }

    /// If the application closed just as we held the lock, it left the checkpoint to us. Any other
    /// abandoned WAL is left alone: it may belong to a file that is being restored over.
    fn finish_close(&self, inner: &mut Inner) {
        if inner.holds + inner.running_guests + inner.writers > 0 {
            return;
        }
        let Some((when, stamp)) = inner.was_in_the_way.take() else { return };
        if when.elapsed() < CLOSE_TAKES
            && inner.disk.stamp().is_ok_and(|now| now == stamp)
            && inner.disk.is_ours()
            && let Ok(last) = Link::open(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE, None)
        {
            _ = last.touch();
        }
    }

    fn open(&self, option: &str) -> Result<Link, Setback> {
        let path = percent_encode(self.path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let link = Link::open(format!("file:{path}?{option}").as_ref(), flags, None)?;
        if self.is_in_place() { Ok(link) } else { Err(Setback::replaced()) }
    }

    fn add_hold(&self, inner: &mut Inner, may_be_in_the_way: bool) -> Hold<'_> {
        inner.holds += 1;
        Hold { file: self, may_be_in_the_way }
    }

    fn is_in_place(&self) -> bool {
        file_identity(&self.path) == Some(self.id)
    }
}

impl Inner {
    fn note_being_in_the_way(&mut self) {
        self.was_in_the_way = self.disk.stamp().ok().map(|stamp| (Instant::now(), stamp));
    }
}

impl Visit<'_> {
    /// Whether all that has been read so far is of one state that the database really had.
    pub fn is_sound(&self) -> bool {
        let disk = &mut self.file.inner.lock().disk;
        match (self.way, self.began) {
            (Way::Ordinary, _) => true,
            (Way::Immutable(stamp), _) => disk.stamp().is_ok_and(|now| now == stamp),
            (_, State::Logged(wal)) => {
                matches!(disk.state(), Ok(State::Logged(now)) if wal.is_intact_at(&now))
            }
            _ => false,
        }
    }

    /// The file's stamp, if it is not in WAL mode.
    pub fn rollback_stamp(&self) -> Option<Stamp> {
        if let State::Rollback(stamp) = self.began { Some(stamp) } else { None }
    }

    /// Whether an ordinary connection may stay open: the database may just have gone over to a WAL.
    pub fn leaves_nothing_held(&self) -> bool {
        matches!(self.file.inner.lock().disk.state(), Ok(State::Rollback(_)))
    }

    /// Closes the connection, whose cache may hold pages of two states.
    pub fn discard(&mut self) {
        let _inner = self.file.inner.lock();
        self.link = None;
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let mut inner = self.file.inner.lock();
        let link = self.link.take().filter(|_| self.way == inner.way);
        inner.idle.extend(link);
        if let (Way::Guest(_), State::Logged(wal)) = (self.way, self.began) {
            inner.running_guests -= 1;
            if inner.running_guests == 0 {
                inner.disk.unlock_index();
            }
            if !wal.is_abandoned {
                inner.note_being_in_the_way();
            }
            _ = self.file.survey(&mut inner);
        }
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut inner = self.file.inner.lock();
        inner.holds -= 1;
        if self.may_be_in_the_way {
            inner.note_being_in_the_way();
        }
        if inner.holds == 0 {
            inner.disk.unpin_mode();
        }
        if inner.holds + inner.writers == 0 {
            inner.disk.unlock();
        }
    }
}
