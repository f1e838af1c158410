//! The store's vocabulary.

use serde::{Deserialize, Serialize};

use crate::model::clock::Time;

/// What leaves when the store is full. All but `Auto` are Redis's, with its meanings.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
pub enum Policy {
    /// Scan-resistant, and adapts between recency and frequency.
    #[default]
    #[serde(rename = "auto")]
    #[strum(to_string = "auto")]
    Auto,
    #[serde(rename = "noeviction")]
    #[strum(to_string = "noeviction")]
    NoEviction,
    #[serde(rename = "allkeys-lru")]
    #[strum(to_string = "allkeys-lru")]
    AllKeysLru,
    #[serde(rename = "allkeys-lfu")]
    #[strum(to_string = "allkeys-lfu")]
    AllKeysLfu,
    #[serde(rename = "allkeys-random")]
    #[strum(to_string = "allkeys-random")]
    AllKeysRandom,
    #[serde(rename = "volatile-lru")]
    #[strum(to_string = "volatile-lru")]
    VolatileLru,
    #[serde(rename = "volatile-lfu")]
    #[strum(to_string = "volatile-lfu")]
    VolatileLfu,
    #[serde(rename = "volatile-random")]
    #[strum(to_string = "volatile-random")]
    VolatileRandom,
    #[serde(rename = "volatile-ttl")]
    #[strum(to_string = "volatile-ttl")]
    VolatileTtl,
}

/// How much the store may hold, and what it gives up to stay within that.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_bytes: usize,
    pub max_entries: Option<usize>,
    pub policy: Policy,
}

/// A namespace of keys: one generation of one table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Space {
    /// The number that marks its entries. A later space reuses it once they are all gone.
    pub(super) slot: u32,
    /// Tells apart the spaces that have had this slot.
    pub(super) generation: u64,
}

/// An entry's times. The store keeps them to the millisecond, rounded down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    pub loaded: Time,
    /// [`Time::NEVER`] for an entry that isn't volatile.
    pub expires: Time,
    /// An operator set the expiry.
    pub pinned: bool,
}

/// Why a value is being inserted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A reader asked for it.
    Read,
    /// It replaces or restores an entry in use, and keeps that entry's standing. Not a read.
    Refresh,
    /// Warm-up loaded it. Nothing is evicted to make room for it, and until it is read it is
    /// evicted ahead of other entries.
    Warm,
}

/// Whether an insert kept its value. An older value of the key is gone in every case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    Yes,
    /// It is too large a part of the store ever to be kept.
    TooBig,
    /// There is no room, and nothing may be evicted for it.
    Full,
}

/// The whole store's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Entries of open spaces.
    pub entries: usize,
    /// The reserved bytes, and the cost of every entry that is not yet reclaimed.
    pub used_bytes: usize,
    pub reserved_bytes: usize,
    pub max_bytes: usize,
    /// Fresh entries dropped to make room.
    pub evictions: u64,
    /// Entries dropped after their expiry.
    pub expirations: u64,
}

/// What one space holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub entries: usize,
    pub bytes: usize,
}
