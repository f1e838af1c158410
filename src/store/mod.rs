//! The row store: bytes by key, bounded in memory.

mod types;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use parking_lot::Mutex;

pub use self::types::{Kept, Life, Limits, Origin, Policy, Space, Stats, Usage};
use crate::clock::Time;

#[derive(Clone)]
struct Entry {
    value: Vec<u8>,
    life: Life,
    read: bool,
    claimed: bool,
}
struct Rows {
    grace: Duration,
    rows: HashMap<Vec<u8>, Entry>,
}
struct Inner {
    limits: Limits,
    reserved: usize,
    opened: u64,
    spaces: HashMap<Space, Rows>,
    stats: Stats,
}
pub struct Store(Mutex<Inner>);
pub struct Hit<'a>(&'a mut Entry);

impl Hit<'_> {
    pub fn value(&self) -> &[u8] {
        &self.0.value
    }
    pub fn life(&self) -> Life {
        self.0.life
    }
    pub fn claim_refresh(&mut self) -> bool {
        !std::mem::replace(&mut self.0.claimed, true)
    }
}

impl Inner {
    fn find(&mut self, space: Space, key: &[u8], now: Time) -> Option<&mut Entry> {
        let Rows { grace, rows } = self.spaces.get_mut(&space)?;
        rows.get_mut(key).filter(|entry| now < entry.life.expires + *grace)
    }
    fn remove(&mut self, space: Space, key: &[u8]) -> Option<bool> {
        let entry = self.spaces.get_mut(&space)?.rows.remove(key)?;
        self.stats.entries -= 1;
        self.stats.used_bytes -= key.len() + entry.value.len();
        Some(entry.read)
    }
}

impl Store {
    pub fn new(limits: Limits) -> Store {
        Store(Mutex::new(Inner {
            limits,
            reserved: 0,
            opened: 0,
            spaces: HashMap::new(),
            stats: Stats::default(),
        }))
    }
    pub fn open_space(&self, grace: Duration) -> Space {
        let mut inner = self.0.lock();
        inner.opened += 1;
        let space = Space(inner.opened);
        inner.spaces.insert(space, Rows { grace, rows: HashMap::new() });
        space
    }
    pub fn set_grace(&self, space: Space, grace: Duration) {
        if let Some(rows) = self.0.lock().spaces.get_mut(&space) {
            rows.grace = grace;
        }
    }
    pub fn close_space(&self, space: Space) {
        let usage = self.usage(space);
        let mut inner = self.0.lock();
        inner.spaces.remove(&space);
        inner.stats.entries -= usage.entries;
        inner.stats.used_bytes -= usage.bytes;
    }
    pub fn get<R>(
        &self,
        space: Space,
        key: &[u8],
        now: Time,
        read: impl FnOnce(Hit<'_>) -> R,
    ) -> Option<R> {
        self.0.lock().find(space, key, now).map(|entry| {
            entry.read = true;
            read(Hit(entry))
        })
    }
    pub fn peek<R>(
        &self,
        space: Space,
        key: &[u8],
        now: Time,
        read: impl FnOnce(&[u8], Life) -> R,
    ) -> Option<R> {
        self.0.lock().find(space, key, now).map(|entry| read(&entry.value, entry.life))
    }
    pub fn insert(
        &self,
        space: Space,
        key: &[u8],
        value: &[u8],
        life: Life,
        origin: Origin,
        _now: Time,
    ) -> Kept {
        let inner = &mut *self.0.lock();
        inner.remove(space, key);
        let used = inner.stats.used_bytes + key.len() + value.len();
        let full = used + inner.reserved > inner.limits.max_bytes
            || inner.limits.max_entries.is_some_and(|max| inner.stats.entries >= max);
        let Some(rows) = inner.spaces.get_mut(&space).filter(|_| !full) else { return Kept::Full };
        rows.rows.insert(
            key.to_vec(),
            Entry { value: value.to_vec(), life, read: origin == Origin::Read, claimed: false },
        );
        inner.stats.entries += 1;
        inner.stats.used_bytes = used;
        Kept::Yes
    }
    pub fn remove(&self, space: Space, key: &[u8]) -> Option<bool> {
        self.0.lock().remove(space, key)
    }
    pub fn set_expiry(&self, space: Space, key: &[u8], expires: Time, now: Time) -> bool {
        self.0
            .lock()
            .find(space, key, now)
            .map(|entry| entry.life = Life { expires, pinned: true, ..entry.life })
            .is_some()
    }
    pub fn sweep(&self, _now: Time) -> bool {
        false
    }
    pub fn walk(
        &self,
        _now: Time,
        mut visit: impl FnMut(Space, &[u8], &[u8], Life) -> ControlFlow<()>,
    ) {
        let all: Vec<_> =
            self.0.lock().spaces.iter().map(|(space, rows)| (*space, rows.rows.clone())).collect();
        let _ = all.iter().try_for_each(|(space, rows)| {
            rows.iter().try_for_each(|(key, entry)| visit(*space, key, &entry.value, entry.life))
        });
    }
    pub fn set_reserved(&self, bytes: usize) {
        self.0.lock().reserved = bytes;
    }
    pub fn set_limits(&self, max_bytes: usize, max_entries: Option<usize>) {
        let limits = &mut self.0.lock().limits;
        *limits = Limits { max_bytes, max_entries, ..*limits };
    }
    pub fn stats(&self) -> Stats {
        let inner = self.0.lock();
        Stats {
            used_bytes: inner.stats.used_bytes + inner.reserved,
            max_bytes: inner.limits.max_bytes,
            ..inner.stats
        }
    }
    pub fn usage(&self, space: Space) -> Usage {
        self.0.lock().spaces.get(&space).map_or_else(Usage::default, |Rows { rows, .. }| Usage {
            entries: rows.len(),
            bytes: rows.iter().map(|(key, entry)| key.len() + entry.value.len()).sum(),
        })
    }
}
