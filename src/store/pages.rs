//! A shard's memory: pages of one size, packed with no holes into large blocks.
//!
//! Freeing a page moves the last one into its place, so whole blocks go back to the kernel.
//! They are mapped directly: an allocator would keep freed ones, and fit others between them.

use memmap2::MmapMut;

pub const PAGE: usize = 16 << 10;
const PAGES_A_BLOCK: usize = 16;
/// An empty block is kept until this many more pages are free, so that a store on the boundary
/// doesn't map and unmap it over and over.
const SLACK_PAGES: usize = 4;
pub const BLOCK: usize = PAGES_A_BLOCK * PAGE;

/// A list that gives each item a number, and reuses the numbers of removed items.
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

    pub fn remove(&mut self, number: u32) -> T {
        self.vacant.push(number);
        std::mem::take(&mut self.items[number as usize])
    }
}

/// A page's number, and an offset in it.
pub type PageAddress = (u32, usize);

#[derive(Default)]
pub struct Pages {
    blocks: Vec<MmapMut>,
    /// Each page's frame: its place in the blocks, taken end to end.
    frames: Numbered<u32>,
    /// Each frame's page.
    tenants: Vec<u32>,
}

/// A block, and an offset in it.
#[inline(always)]
fn locate(frame: u32, offset: usize) -> (usize, usize) {
    (frame as usize / PAGES_A_BLOCK, frame as usize % PAGES_A_BLOCK * PAGE + offset)
}

impl Pages {
    /// Adds a page, and returns its number. The page is not zeroed.
    pub fn add(&mut self) -> u32 {
        if self.tenants.len() == self.blocks.len() * PAGES_A_BLOCK {
            self.blocks.push(MmapMut::map_anon(BLOCK).expect("memory for a block"));
        }
        let page = self.frames.add(self.tenants.len() as u32);
        self.tenants.push(page);
        page
    }

    pub fn remove(&mut self, page: u32) {
        let hole = self.frames.remove(page);
        self.tenants.swap_remove(hole as usize);
        if let Some(&moved) = self.tenants.get(hole as usize) {
            let was = std::mem::replace(&mut self.frames.items[moved as usize], hole);
            self.copy_bytes(locate(was, 0), locate(hole, 0), PAGE);
        }
        self.blocks.truncate((self.tenants.len() + SLACK_PAGES).div_ceil(PAGES_A_BLOCK));
    }

    #[inline(always)]
    fn find(&self, (page, offset): PageAddress) -> (usize, usize) {
        locate(self.frames.items[page as usize], offset)
    }

    /// The bytes from `address` to its page's end, and perhaps beyond.
    #[inline(always)]
    pub fn at(&self, address: PageAddress) -> &[u8] {
        let (block, offset) = self.find(address);
        &self.blocks[block][offset..]
    }

    #[inline(always)]
    pub fn at_mut(&mut self, address: PageAddress) -> &mut [u8] {
        let (block, offset) = self.find(address);
        &mut self.blocks[block][offset..]
    }

    pub fn copy(&mut self, from: PageAddress, to: PageAddress, len: usize) {
        self.copy_bytes(self.find(from), self.find(to), len);
    }

    fn copy_bytes(&mut self, from: (usize, usize), to: (usize, usize), len: usize) {
        match self.blocks.get_disjoint_mut([from.0, to.0]) {
            Ok([source, target]) => target[to.1..][..len].copy_from_slice(&source[from.1..][..len]),
            Err(_) => self.blocks[to.0].copy_within(from.1..from.1 + len, to.1),
        }
    }
}
