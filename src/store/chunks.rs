//! The bulk of long values, cut into chunks of one size and packed into pages with no holes.
//!
//! Given an allocation each, long values left the process at up to 2.5 times `max_bytes`: the few
//! that stayed in use pinned the allocator's pages. The price of chunks is a copy on each read.

use std::cell::Cell;
use std::ops::Deref;

use super::slab::PAGE;

pub const CHUNK: usize = 2 << 10;
const CHUNKS_A_PAGE: usize = PAGE / CHUNK;
/// A thread keeps its buffer between reads unless it has grown past this.
const MAX_BUFFER: usize = 2 << 20;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Things by number. The numbers are reused.
#[derive(Default)]
pub struct Numbered<T> {
    pub items: Vec<T>,
    vacant: Vec<u32>,
}

impl<T: Default> Numbered<T> {
    pub fn add(&mut self, item: T) -> u32 {
        let number = self.vacant.pop().unwrap_or_else(|| {
            self.items.push(T::default());
            self.items.len() as u32 - 1
        });
        self.items[number as usize] = item;
        number
    }

    pub fn remove(&mut self, number: u32) {
        self.items[number as usize] = T::default();
        self.vacant.push(number);
    }
}

/// Copies `len` bytes from one page and offset to another.
pub fn copy(pages: &mut [Box<[u8]>], from: (usize, usize), to: (usize, usize), len: usize) {
    match pages.get_disjoint_mut([from.0, to.0]) {
        Ok([source, target]) => target[to.1..][..len].copy_from_slice(&source[from.1..][..len]),
        Err(_) => pages[to.0].copy_within(from.1..from.1 + len, to.1),
    }
}

#[derive(Default)]
pub struct Chunks {
    pages: Vec<Box<[u8]>>,
    /// For each chunk, its chain and its place in that.
    owners: Vec<(u32, u32)>,
    /// Each value's chunks, in order.
    chains: Numbered<Box<[u32]>>,
}

fn locate(chunk: usize) -> (usize, usize) {
    (chunk / CHUNKS_A_PAGE, chunk % CHUNKS_A_PAGE * CHUNK)
}

impl Chunks {
    /// What a chain of `count` chunks costs, with its owners and its list as they are allocated.
    pub fn cost(count: usize) -> usize {
        count * (CHUNK + 16) + 32
    }

    /// Stores the chunks, and returns their chain's number.
    pub fn add(&mut self, chunks: &[[u8; CHUNK]]) -> u32 {
        let first = self.owners.len() as u32;
        let chain = self.chains.add((first..first + chunks.len() as u32).collect());
        for (place, chunk) in (0..).zip(chunks) {
            let (page, offset) = locate(self.owners.len());
            if offset == 0 {
                self.pages.push(vec![0; PAGE].into());
            }
            self.pages[page][offset..][..CHUNK].copy_from_slice(chunk);
            self.owners.push((chain, place));
        }
        chain
    }

    /// Frees a chain, filling each of its holes with the last chunk of all.
    pub fn remove(&mut self, chain: u32) {
        for place in (0..self.count(chain)).rev() {
            let hole = self.chains.items[chain as usize][place];
            self.owners.swap_remove(hole as usize);
            if let Some(&(owner, place)) = self.owners.get(hole as usize) {
                self.chains.items[owner as usize][place as usize] = hole;
                copy(&mut self.pages, locate(self.owners.len()), locate(hole as usize), CHUNK);
            }
        }
        self.pages.truncate(self.owners.len().div_ceil(CHUNKS_A_PAGE));
        self.chains.remove(chain);
    }

    pub fn count(&self, chain: u32) -> usize {
        self.chains.items[chain as usize].len()
    }

    /// A chain's bytes followed by `tail`.
    #[cold]
    pub fn join(&self, chain: u32, tail: &[u8]) -> Joined {
        let mut bytes = BUFFER.take();
        bytes.clear();
        bytes.reserve(self.count(chain) * CHUNK + tail.len());
        for &chunk in &self.chains.items[chain as usize] {
            let (page, offset) = locate(chunk as usize);
            bytes.extend_from_slice(&self.pages[page][offset..][..CHUNK]);
        }
        bytes.extend_from_slice(tail);
        Joined(bytes)
    }
}

/// A long value in one piece, in its thread's buffer.
pub struct Joined(Vec<u8>);

impl Deref for Joined {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        if self.0.capacity() <= MAX_BUFFER {
            BUFFER.set(std::mem::take(&mut self.0));
        }
    }
}
