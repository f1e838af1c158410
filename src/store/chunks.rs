//! The bulk of long values, cut into chunks of one size and packed into pages with no holes.
//!
//! Given an allocation each, long values left the process at up to 2.5 times `max_bytes`: the few
//! that stayed in use pinned the allocator's pages. The price of chunks is a copy for a reader who
//! needs the value in one piece.

use std::cell::Cell;
use std::ops::Deref;

use super::pages::{Numbered, PAGE, PageAddress, Pages};

pub const CHUNK: usize = 2 << 10;
const CHUNKS_A_PAGE: usize = PAGE / CHUNK;
/// A thread keeps its buffer between reads unless it has grown past this.
const MAX_BUFFER: usize = 2 << 20;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[derive(Default)]
pub struct Chunks {
    pages: Vec<u32>,
    /// For each chunk, its chain and its place in that.
    owners: Vec<(u32, u32)>,
    /// Each value's chunks, in order.
    chains: Numbered<Box<[u32]>>,
}

impl Chunks {
    /// What a chain of `count` chunks costs, with its owners and its list as they are allocated.
    pub fn cost(count: usize) -> usize {
        count * (CHUNK + 16) + 32
    }

    fn locate(&self, chunk: usize) -> PageAddress {
        (self.pages[chunk / CHUNKS_A_PAGE], chunk % CHUNKS_A_PAGE * CHUNK)
    }

    /// Stores the chunks, and returns their chain's number.
    pub fn add(&mut self, pages: &mut Pages, chunks: &[[u8; CHUNK]]) -> u32 {
        let first = self.owners.len() as u32;
        let chain = self.chains.add((first..first + chunks.len() as u32).collect());
        for (place, chunk) in (0..).zip(chunks) {
            if self.owners.len().is_multiple_of(CHUNKS_A_PAGE) {
                self.pages.push(pages.add());
            }
            pages.at_mut(self.locate(self.owners.len()))[..CHUNK].copy_from_slice(chunk);
            self.owners.push((chain, place));
        }
        chain
    }

    /// Frees a chain, filling each of its holes with the last chunk of all.
    pub fn remove(&mut self, pages: &mut Pages, chain: u32) {
        for place in (0..self.count(chain)).rev() {
            let hole = self.chains.items[chain as usize][place];
            self.owners.swap_remove(hole as usize);
            if let Some(&(owner, place)) = self.owners.get(hole as usize) {
                self.chains.items[owner as usize][place as usize] = hole;
                pages.copy(self.locate(self.owners.len()), self.locate(hole as usize), CHUNK);
            }
        }
        let emptied = self.pages.drain(self.owners.len().div_ceil(CHUNKS_A_PAGE)..);
        emptied.rev().for_each(|page| pages.remove(page));
        self.chains.remove(chain);
    }

    pub fn count(&self, chain: u32) -> usize {
        self.chains.items[chain as usize].len()
    }

    pub fn value<'a>(&'a self, pages: &'a Pages, chain: u32, tail: &'a [u8]) -> LongValue<'a> {
        LongValue { chunks: self, pages, chain: &self.chains.items[chain as usize], tail }
    }
}

/// A chain's bytes followed by a tail.
#[derive(Clone, Copy)]
pub struct LongValue<'a> {
    chunks: &'a Chunks,
    pages: &'a Pages,
    chain: &'a [u32],
    tail: &'a [u8],
}

impl<'a> LongValue<'a> {
    pub fn bytes(self) -> usize {
        self.chain.len() * CHUNK + self.tail.len()
    }

    pub fn pieces(self) -> impl Iterator<Item = &'a [u8]> {
        let bytes_of =
            move |chunk: &u32| &self.pages.at(self.chunks.locate(*chunk as usize))[..CHUNK];
        self.chain.iter().map(bytes_of).chain([self.tail])
    }

    #[cold]
    pub fn join(self) -> JoinedValue {
        let mut bytes = BUFFER.take();
        bytes.clear();
        bytes.reserve(self.bytes());
        self.pieces().for_each(|piece| bytes.extend_from_slice(piece));
        JoinedValue(bytes)
    }
}

/// An entry's value, where it lies.
#[derive(Clone, Copy)]
pub enum StoredValue<'a> {
    /// It is the first `length` of `bytes`.
    Short {
        bytes: &'a [u8],
        length: usize,
    },
    Long(LongValue<'a>),
}

impl StoredValue<'_> {
    #[inline(always)]
    pub fn bytes(self) -> usize {
        match self {
            StoredValue::Short { length, .. } => length,
            StoredValue::Long(long) => long.bytes(),
        }
    }

    /// Gives `read` the value in one piece, which costs a copy if it is long.
    #[inline(always)]
    pub fn whole<R>(self, read: impl FnOnce(&[u8]) -> R) -> R {
        let joined;
        read(match self {
            StoredValue::Short { bytes, length } => &bytes[..length],
            StoredValue::Long(long) => {
                joined = long.join();
                &joined
            }
        })
    }
}

/// A long value in one piece, in its thread's buffer.
pub struct JoinedValue(Vec<u8>);

impl Deref for JoinedValue {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for JoinedValue {
    fn drop(&mut self) {
        if self.0.capacity() <= MAX_BUFFER {
            BUFFER.set(std::mem::take(&mut self.0));
        }
    }
}
