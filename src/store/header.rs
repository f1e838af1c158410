//! What the store knows about an entry, packed in front of its key and value.

use super::standing::Standing;
use super::types::Life;
use crate::model::clock::Time;

pub const HEADER: usize = 24;
pub const MAX_SLOTS: usize = 1 << (64 - TIME_BITS);

const LEN_BITS: u32 = 13;
/// Enough for every `Time` in milliseconds, so there is no epoch to outgrow.
const TIME_BITS: u32 = 45;
const NANOS_A_MILLI: u64 = 1_000_000;

/// A [`Time`] rounded down to the millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Millis(u64);

impl Millis {
    pub const NEVER: Millis = Millis((1 << TIME_BITS) - 1);

    #[inline]
    pub fn floor(time: Time) -> Millis {
        if time == Time::NEVER { Millis::NEVER } else { Millis(time.0 / NANOS_A_MILLI) }
    }

    #[inline]
    pub fn time(self) -> Time {
        Time(self.0.saturating_mul(NANOS_A_MILLI))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntryHeader {
    /// The policy's mark, or for a warm entry its [turn](EntryHeader::turn).
    pub standing: Standing,
    pub loaded: Millis,
    pub expires: Millis,
    /// Its space's slot.
    pub slot: u32,
    pub key_len: u16,
    /// How much of its value is in its cell.
    pub tail_len: u16,
    /// The rest of its value is in chunks.
    pub chained: bool,
    pub pinned: bool,
    /// This value has been read.
    pub read: bool,
    /// A refresh of this value has been claimed.
    pub claimed: bool,
    /// Warm-up loaded it, and nobody has read it since.
    pub warm: bool,
    /// Differs from its shard's while a walk has yet to visit it.
    pub lap: bool,
}

#[inline]
fn bits(word: u64, from: u32, count: u32) -> u64 {
    (word >> from) & ((1 << count) - 1)
}

impl EntryHeader {
    #[inline]
    pub fn life(&self) -> Life {
        Life { loaded: self.loaded.time(), expires: self.expires.time(), pinned: self.pinned }
    }

    #[inline]
    pub fn is_volatile(&self) -> bool {
        self.expires != Millis::NEVER
    }

    /// Its place in the order in which the whole store was warmed, while it is warm. Warm-up loads the
    /// hottest rows first, so the latest turn is evicted first.
    #[inline]
    pub fn turn(&self) -> Option<u32> {
        self.warm.then_some(self.standing.0 as u32)
    }

    /// Inlined, so that a caller decodes only the fields that it uses.
    #[inline(always)]
    pub fn unpack(bytes: &[u8; HEADER]) -> EntryHeader {
        let (words, _) = bytes.as_chunks::<8>();
        let [uses, sizes, ends] = [words[0], words[1], words[2]].map(u64::from_le_bytes);
        let flag = |at: u32| bits(uses, Standing::BITS + at, 1) == 1;
        EntryHeader {
            standing: Standing(bits(uses, 0, Standing::BITS)),
            key_len: bits(uses, Standing::BITS + 3, LEN_BITS) as u16,
            read: flag(0),
            claimed: flag(1),
            warm: flag(2),
            loaded: Millis(bits(sizes, 0, TIME_BITS)),
            tail_len: bits(sizes, TIME_BITS, LEN_BITS) as u16,
            chained: bits(sizes, 61, 1) == 1,
            pinned: bits(sizes, 62, 1) == 1,
            lap: bits(sizes, 63, 1) == 1,
            expires: Millis(bits(ends, 0, TIME_BITS)),
            slot: (ends >> TIME_BITS) as u32,
        }
    }

    #[inline(always)]
    pub fn pack(&self, bytes: &mut [u8; HEADER]) {
        let sizes = self.loaded.0
            | u64::from(self.tail_len) << TIME_BITS
            | u64::from(self.chained) << 61
            | u64::from(self.pinned) << 62
            | u64::from(self.lap) << 63;
        let ends = self.expires.0 | u64::from(self.slot) << TIME_BITS;
        self.pack_use(bytes);
        bytes[8..16].copy_from_slice(&sizes.to_le_bytes());
        bytes[16..].copy_from_slice(&ends.to_le_bytes());
    }

    /// Writes the one word that holds all that a hit changes.
    #[inline(always)]
    pub fn pack_use(&self, bytes: &mut [u8; HEADER]) {
        let rest = u64::from(self.read)
            | u64::from(self.claimed) << 1
            | u64::from(self.warm) << 2
            | u64::from(self.key_len) << 3;
        bytes[..8].copy_from_slice(&(self.standing.0 | rest << Standing::BITS).to_le_bytes());
    }
}
