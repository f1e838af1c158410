//! What a database's files say of it, read from outside SQLite and with no lock.
//!
//! The layouts are those of <https://sqlite.org/fileformat2.html> and
//! <https://sqlite.org/walformat.html>.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, fcntl_getlk, geteuid};

/// The byte of the database's header that is 2 in WAL mode.
const READ_VERSION: usize = 19;
const HEADER_SIZE: u64 = 100;
/// Outside WAL mode, a writer locks this byte while it waits for the readers to leave.
const PENDING: u64 = 0x4000_0000;
/// A connection in WAL mode holds a read lock on these bytes for as long as it is open.
const SHARED_FIRST: u64 = 0x4000_0002;
const SHARED_SIZE: u64 = 510;
/// It holds one on this byte of `-shm` too. A process that finds none there rebuilds the index, and
/// since SQLite 3.51 one that finds another's doesn't take itself for the last to close.
const INDEX_IN_USE: u8 = 128;
/// The byte of `-shm` that is 1 once the index is built.
const INDEX_IS_BUILT: usize = 12;
const NANOS: i128 = 1_000_000_000;

/// A device and an inode.
pub type FileId = (u64, u64);

pub fn file_identity(path: &Path) -> Option<FileId> {
    path.metadata().ok().as_ref().map(identity)
}

fn identity(file: &Metadata) -> FileId {
    (file.dev(), file.ino())
}

/// Closing any descriptor of a file drops all the process's locks on it, SQLite's too. So there is
/// one of these for each database, and its descriptors stay open until their files are replaced.
pub struct Disk {
    path: PathBuf,
    database: File,
    index: Option<(FileId, File)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// It is not in WAL mode.
    Rollback(Stamp),
    /// Another process has it to itself, as the last connection does while it closes.
    Exclusive,
    /// There is no WAL, or an empty one, so the database's own file holds every commit.
    Whole(Stamp),
    /// The same, but it was written so lately that another write could leave the same stamp.
    JustWritten,
    Logged(Wal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    size: u64,
    nanos: i128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wal {
    /// The `-wal` file, and the `-shm` file if there is one.
    pub files: (FileId, Option<FileId>),
    /// No other process has the database open.
    pub is_abandoned: bool,
    stamp: Stamp,
    /// The start of the `-shm` file: two copies of a header that each commit rewrites, and then
    /// the state of checkpoints.
    index: [u8; 132],
}

impl Wal {
    /// Differs after any commit.
    pub fn version(&self) -> impl std::hash::Hash {
        (self.files, self.stamp, &self.index[..96])
    }

    /// Whether all that a read which began at `self` may have used was still in place at `later`.
    /// A checkpoint notes how far it will go before it writes, and the WAL gets a new salt before
    /// it is written over.
    pub fn is_intact_at(&self, later: &Wal) -> bool {
        let number = |wal: &Wal, at: usize| {
            u32::from_ne_bytes(std::array::from_fn(|byte| wal.index[at + byte]))
        };
        let last_frame = |wal| number(wal, 16);
        let salt = |wal| (number(wal, 32), number(wal, 36));
        let checkpointed = |wal| number(wal, 128);
        self.files == later.files
            && salt(self) == salt(later)
            && checkpointed(later) <= last_frame(self).max(checkpointed(self))
    }
}

impl Disk {
    /// `path` has no symbolic links, since SQLite names the WAL after the file that they lead to.
    pub fn open(path: PathBuf) -> io::Result<Disk> {
        Ok(Disk { database: File::open(&path)?, path, index: None })
    }

    /// Whether SQLite would give the files that it creates to the database's owner.
    pub fn is_ours(&self) -> bool {
        let us = geteuid();
        us.is_root() || self.database.metadata().is_ok_and(|file| file.uid() == us.as_raw())
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        let file = self.database.metadata()?;
        // Unlike the time of modification, no program can set this one back.
        Ok(Stamp { size: file.len(), nanos: nanos(file.ctime(), file.ctime_nsec()) })
    }

    /// The order matters. A checkpoint that ends before the WAL is looked for has changed the
    /// stamp, and one that ends before the lock is looked for has removed the WAL.
    pub fn state(&mut self) -> io::Result<State> {
        let now = file_clock();
        let stamp = self.stamp()?;
        let is_wal_mode = start_of::<20>(&self.database)?[READ_VERSION] == 2;
        let is_exclusive = self.would_block(FlockType::ReadLock)?;
        let wal = if_found(self.beside("-wal").metadata())?.filter(|wal| wal.len() > 0);
        Ok(match wal {
            // It is being copied over, and its header may yet say anything.
            None if stamp.size < HEADER_SIZE
                && (now - NANOS..now + NANOS).contains(&stamp.nanos) =>
            {
                State::JustWritten
            }
            None if !is_wal_mode => State::Rollback(stamp),
            _ if is_exclusive => State::Exclusive,
            // A stamp far ahead is from before the clock was set back.
            None if (now..now + NANOS).contains(&stamp.nanos) => State::JustWritten,
            None => State::Whole(stamp),
            Some(wal) => {
                let index = self.index()?;
                State::Logged(Wal {
                    files: (identity(&wal), index.map(|(id, _)| *id)),
                    index: index.map_or(Ok([0; _]), |(_, file)| start_of(file))?,
                    stamp: Stamp { size: wal.len(), nanos: nanos(wal.mtime(), wal.mtime_nsec()) },
                    is_abandoned: !self.would_block(FlockType::WriteLock)?,
                })
            }
        })
    }

    /// Keeps other processes from removing the WAL. False if one has the database to itself.
    pub fn lock(&self) -> bool {
        fcntl_lock(&self.database, FlockOperation::NonBlockingLockShared).is_ok()
    }

    /// Also lets go of the lock that SQLite took for this process's connections.
    pub fn unlock(&self) {
        _ = fcntl_lock(&self.database, FlockOperation::NonBlockingUnlock);
    }

    /// Keeps the database from going over to a WAL, as any reader's lock does. False if a writer is at
    /// work or waiting. SQLite's own unlocking leaves this lock alone.
    pub fn pin_mode(&self) -> io::Result<bool> {
        let pending = Flock { start: PENDING, length: 1, ..FlockType::ReadLock.into() };
        Ok(fcntl_getlk(&self.database, &pending)?.is_none() && self.set_pin(FlockType::ReadLock))
    }

    pub fn unpin_mode(&self) {
        self.set_pin(FlockType::Unlocked);
    }

    fn set_pin(&self, lock: FlockType) -> bool {
        let lock = range(lock, SHARED_FIRST, SHARED_SIZE);
        // Elsewhere a lock can't belong to one descriptor, and another statement's end may drop it.
        #[cfg(target_os = "linux")]
        let command = FcntlArg::F_OFD_SETLK(&lock);
        #[cfg(not(target_os = "linux"))]
        let command = FcntlArg::F_SETLK(&lock);
        fcntl(&self.database, command).is_ok()
    }

    /// Keeps other processes from rebuilding the WAL's index, which would cut short the memory that
    /// SQLite has mapped. False unless another process vouches for the index, as SQLite requires.
    pub fn lock_index(&self) -> io::Result<bool> {
        let Some((_, index)) = &self.index else { return Ok(false) };
        let in_use = Flock { start: INDEX_IN_USE.into(), length: 1, ..FlockType::WriteLock.into() };
        Ok(fcntl_getlk(index, &in_use)?.is_some_and(|lock| lock.typ == FlockType::ReadLock)
            && set_index_lock(index, FlockType::ReadLock)
            && start_of::<16>(index)?[INDEX_IS_BUILT] == 1)
    }

    pub fn unlock_index(&self) {
        if let Some((_, index)) = &self.index {
            set_index_lock(index, FlockType::Unlocked);
        }
    }

    fn would_block(&self, lock: FlockType) -> io::Result<bool> {
        let lock = Flock { start: SHARED_FIRST, length: SHARED_SIZE, ..lock.into() };
        Ok(fcntl_getlk(&self.database, &lock)?.is_some())
    }

    fn index(&mut self) -> io::Result<Option<&(FileId, File)>> {
        let path = self.beside("-shm");
        if file_identity(&path) != self.index.as_ref().map(|(id, _)| *id) {
            self.index = match if_found(File::open(path))? {
                Some(file) => Some((identity(&file.metadata()?), file)),
                None => None,
            };
        }
        Ok(self.index.as_ref())
    }

    fn beside(&self, suffix: &str) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push(suffix);
        path.into()
    }
}

/// rustix locks only whole files, and the bytes before this one are the writers'.
fn set_index_lock(index: &File, lock: FlockType) -> bool {
    fcntl(index, FcntlArg::F_SETLK(&range(lock, INDEX_IN_USE.into(), 1))).is_ok()
}

fn range(lock: FlockType, start: u64, length: u64) -> libc::flock {
    libc::flock {
        l_type: lock as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start as _,
        l_len: length as _,
        l_pid: 0,
    }
}

/// Whether its file system's times can tell one write from the next.
pub fn has_fine_times(file: &Metadata) -> bool {
    file.ctime_nsec() != 0 || file.mtime_nsec() != 0
}

/// Zeros stand for what a short file lacks.
fn start_of<const BYTES: usize>(file: &File) -> io::Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    file.read_at(&mut bytes, 0).map(|_| bytes)
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn nanos(seconds: i64, nanos: i64) -> i128 {
    i128::from(seconds) * NANOS + i128::from(nanos)
}

/// No later write gets an earlier stamp than this. Files go by a clock that moves once a tick.
fn file_clock() -> i128 {
    use nix::time::{ClockId, clock_gettime};
    #[cfg(target_os = "linux")]
    let (now, longest_tick) = (clock_gettime(ClockId::CLOCK_REALTIME_COARSE), 0);
    #[cfg(not(target_os = "linux"))]
    let (now, longest_tick) = (clock_gettime(ClockId::CLOCK_REALTIME), NANOS / 100);
    let now = now.expect("every system has this clock");
    nanos(now.tv_sec(), now.tv_nsec()) - longest_tick
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_is_spoiled_by_a_checkpoint_past_its_start_and_by_a_new_wal() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("shop.db");
        let application = rusqlite::Connection::open(&path).unwrap();
        let mut disk = Disk::open(path).unwrap();
        let mut after = |sql: &str| {
            application.execute_batch(sql).unwrap();
            match disk.state().unwrap() {
                State::Logged(wal) => wal,
                other => panic!("{other:?}"),
            }
        };
        let first = after("pragma journal_mode = wal; create table goods (id)");
        let committed = after("insert into goods values (1)");
        let checkpointed = after("pragma wal_checkpoint");
        let restarted = after("insert into goods values (2)");

        assert!(first.is_intact_at(&committed));
        assert!(!first.is_intact_at(&checkpointed));
        assert!(committed.is_intact_at(&checkpointed));
        assert!(!checkpointed.is_intact_at(&restarted));
    }
}
