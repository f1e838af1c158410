//! The cells that entries live in.
//!
//! An entry takes a cell of the smallest class that fits it. A class has no holes: freeing a cell
//! moves the class's last cell into its place. Every page is the same size. So when the sizes of
//! rows drift, the survivors pin no memory, and what one class frees any other can use.

use super::chunks::{CHUNK, Chunks, StoredValue};
use super::header::{EntryHeader, HEADER};
use super::pages::{PAGE, PageAddress, Pages};
use super::prefetch::Hint;

const ALIGN: usize = 4;
/// A cell holds a header, a key, the part of the value that fills no chunk, and, if there are
/// chunks, their chain's number.
const MAX_CELL: usize = PAGE / 2;
const CHAIN: usize = size_of::<u32>();
pub const MAX_KEY: usize = MAX_CELL - HEADER - CHUNK - CHAIN;
const OFFSET_BITS: u32 = (PAGE / ALIGN).ilog2();
/// An entry's share of the index (8 bytes), and of the ghosts (12).
const SHARE: usize = 20;
/// Half of what a [`CellId`] can address, to allow for uneven shards.
pub const MAX_BYTES: u64 = (PAGE as u64) << (31 - OFFSET_BITS);

/// The classes' cell sizes, and for each length in units of `ALIGN` its class.
static CLASSES: ([u16; CLASS_COUNT], [u8; MAX_CELL / ALIGN + 1]) = classes();
const CLASS_COUNT: usize = {
    let mut count = 1;
    let mut size = HEADER;
    while size < MAX_CELL {
        (count, size) = (count + 1, next_size(size));
    }
    count
};

/// Steps of about a sixteenth, each widened to leave no room unused at a page's end.
const fn next_size(size: usize) -> usize {
    let least = (size + size / 16 + 1) / ALIGN * ALIGN;
    let least = if least > size { least } else { size + ALIGN };
    PAGE / (PAGE / least) / ALIGN * ALIGN
}

const fn classes() -> ([u16; CLASS_COUNT], [u8; MAX_CELL / ALIGN + 1]) {
    let mut sizes = [HEADER as u16; CLASS_COUNT];
    let mut by_len = [0; MAX_CELL / ALIGN + 1];
    let mut class = 0;
    let mut units = 0;
    while units < by_len.len() {
        if units * ALIGN > sizes[class] as usize {
            sizes[class + 1] = next_size(sizes[class] as usize) as u16;
            class += 1;
        }
        by_len[units] = class as u8;
        units += 1;
    }
    (sizes, by_len)
}

fn class_of(key_len: usize, value_len: usize) -> usize {
    let chain = if value_len >= CHUNK { CHAIN } else { 0 };
    CLASSES.1[(HEADER + key_len + value_len % CHUNK + chain).div_ceil(ALIGN)].into()
}

fn cell_size(class: usize) -> usize {
    CLASSES.0[class].into()
}

/// The bytes that an entry counts for. Its key is no longer than [`MAX_KEY`].
pub fn cost(key_len: usize, value_len: usize) -> usize {
    let chunks = if value_len >= CHUNK { Chunks::cost(value_len / CHUNK) } else { 0 };
    cell_size(class_of(key_len, value_len)) + chunks + SHARE
}

/// A cell's address: a page and an offset. It holds until the next [`Slab::free`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CellId(u32);

impl CellId {
    /// The end of the last page, where no cell can start.
    pub const NONE: CellId = CellId(u32::MAX);

    #[cfg(test)]
    pub fn numbered(number: u32) -> CellId {
        CellId(number)
    }

    fn at((page, offset): PageAddress) -> CellId {
        CellId(page << OFFSET_BITS | (offset / ALIGN) as u32)
    }

    #[inline]
    pub fn page(self) -> u32 {
        self.0 >> OFFSET_BITS
    }

    #[inline]
    fn address(self) -> PageAddress {
        (self.page(), (self.0 as usize * ALIGN) % PAGE)
    }
}

/// A place in a pass over all the cells.
#[derive(Clone, Copy, Default)]
pub struct CellCursor {
    class: usize,
    nth: usize,
}

pub struct StoredEntry<'a> {
    pub header: EntryHeader,
    pub key: &'a [u8],
    /// Runs on past the cell's end.
    after_key: &'a [u8],
    slab: &'a Slab,
}

impl<'a> StoredEntry<'a> {
    #[inline(always)]
    fn chain(&self) -> Option<u32> {
        self.header.chained.then(|| {
            let number = self.after_key[self.header.tail_len.into()..].first_chunk();
            u32::from_le_bytes(*number.expect("a chained cell holds a number"))
        })
    }

    #[inline(always)]
    pub fn value(&self) -> StoredValue<'a> {
        let tail = &self.after_key[..self.header.tail_len.into()];
        match self.chain() {
            None => StoredValue::Short { bytes: self.after_key, length: tail.len() },
            Some(chain) => StoredValue::Long(self.slab.chunks.value(&self.slab.pages, chain, tail)),
        }
    }

    pub fn cost(&self) -> usize {
        cost(self.key.len(), self.value().bytes())
    }
}

#[derive(Clone, Default)]
struct Class {
    pages: Vec<u32>,
    len: usize,
}

/// How a page is divided. One that holds chunks, or nothing, has no cells.
#[derive(Clone, Copy, Default)]
struct Cells {
    size: u16,
    count: u16,
}

pub struct Slab {
    pages: Pages,
    classes: Box<[Class]>,
    /// By page number.
    cells: Vec<Cells>,
    chunks: Chunks,
}

impl Slab {
    pub fn new() -> Slab {
        let classes = vec![Class::default(); CLASS_COUNT].into();
        Slab { pages: Pages::default(), classes, cells: Vec::new(), chunks: Chunks::default() }
    }

    #[inline(always)]
    fn cell(&self, id: CellId) -> (&[u8; HEADER], &[u8]) {
        self.pages.at(id.address()).split_first_chunk().expect("a cell holds a header")
    }

    #[inline(always)]
    fn cell_mut(&mut self, id: CellId) -> (&mut [u8; HEADER], &mut [u8]) {
        self.pages.at_mut(id.address()).split_first_chunk_mut().expect("a cell holds a header")
    }

    #[inline(always)]
    pub fn header(&self, id: CellId) -> EntryHeader {
        EntryHeader::unpack(self.cell(id).0)
    }

    #[inline(always)]
    pub fn entry(&self, id: CellId) -> StoredEntry<'_> {
        let (header, body) = self.cell(id);
        let header = EntryHeader::unpack(header);
        let (key, after_key) = body.split_at(header.key_len.into());
        StoredEntry { header, key, after_key, slab: self }
    }

    #[inline(always)]
    pub fn update(&mut self, id: CellId, change: impl FnOnce(&mut EntryHeader)) {
        let bytes = self.cell_mut(id).0;
        let mut header = EntryHeader::unpack(bytes);
        change(&mut header);
        header.pack(bytes);
    }

    #[inline(always)]
    pub fn hint(&self, id: CellId) -> Hint {
        let size = self.cells[id.page() as usize].size;
        Hint::of(&self.pages.at(id.address())[..size.into()])
    }

    /// Stores the part of `header` that a hit changes.
    #[inline(always)]
    pub fn record_use(&mut self, id: CellId, header: &EntryHeader) {
        header.pack_use(self.cell_mut(id).0);
    }

    pub fn alloc(&mut self, mut header: EntryHeader, key: &[u8], value: &[u8]) -> CellId {
        let class = class_of(key.len(), value.len());
        let Class { pages, len } = &mut self.classes[class];
        if *len == pages.len() * (PAGE / cell_size(class)) {
            let page = self.pages.add();
            pages.push(page);
            self.cells.resize(self.cells.len().max(page as usize + 1), Cells::default());
            self.cells[page as usize].size = cell_size(class) as u16;
        }
        *len += 1;
        let id = self.last(class);
        self.cells[id.page() as usize].count += 1;

        let (chunks, tail) = value.as_chunks();
        let chain = (!chunks.is_empty()).then(|| self.chunks.add(&mut self.pages, chunks));
        (header.key_len, header.tail_len) = (key.len() as u16, tail.len() as u16);
        header.chained = chain.is_some();
        let (head, body) = self.cell_mut(id);
        header.pack(head);
        let (for_key, after_key) = body.split_at_mut(key.len());
        for_key.copy_from_slice(key);
        after_key[..tail.len()].copy_from_slice(tail);
        if let Some(chain) = chain {
            after_key[tail.len()..][..CHAIN].copy_from_slice(&chain.to_le_bytes());
        }
        id
    }

    /// Frees a cell. If another entry moved into it, returns the id that that entry had.
    pub fn free(&mut self, id: CellId) -> Option<CellId> {
        let entry = self.entry(id);
        let class = class_of(entry.key.len(), entry.value().bytes());
        if let Some(chain) = entry.chain() {
            self.chunks.remove(&mut self.pages, chain);
        }

        let last = self.last(class);
        self.pages.copy(last.address(), id.address(), cell_size(class));
        self.classes[class].len -= 1;
        self.cells[last.page() as usize].count -= 1;
        if let (page, 0) = last.address() {
            self.classes[class].pages.pop();
            self.pages.remove(page);
        }
        (last != id).then_some(last)
    }

    /// The cell at `cursor`, which then moves on. A pass may miss the entries that move during it.
    pub fn next(&self, cursor: &mut CellCursor) -> Option<CellId> {
        while cursor.nth >= self.classes.get(cursor.class)?.len {
            *cursor = CellCursor { class: cursor.class + 1, nth: 0 };
        }
        cursor.nth += 1;
        Some(self.nth(cursor.class, cursor.nth - 1))
    }

    /// Every cell, page by page.
    pub fn ids(&self) -> impl Iterator<Item = CellId> {
        let mut cursor = CellCursor::default();
        std::iter::from_fn(move || self.next(&mut cursor))
    }

    pub fn ids_in(&self, page: u32) -> impl Iterator<Item = CellId> + use<> {
        let Cells { size, count } = self.cells.get(page as usize).copied().unwrap_or_default();
        (0..usize::from(count)).map(move |nth| CellId::at((page, nth * usize::from(size))))
    }

    pub fn headers_in(&self, page: u32) -> impl Iterator<Item = (CellId, EntryHeader)> {
        self.ids_in(page).map(|id| (id, self.header(id)))
    }

    /// Picks `count` distinct cells of the `total` evenly at random, and asks for their memory.
    pub fn sample(
        &self,
        count: usize,
        total: usize,
        rng: &mut fastrand::Rng,
    ) -> impl Iterator<Item = CellId> {
        let count = count.min(total);
        let (mut class, mut passed) = (0, 0);
        // One from each of `count` equal stretches, so the picks come in order.
        (0..count).map(move |nth| {
            let pick = rng.usize(nth * total / count..(nth + 1) * total / count);
            while pick >= passed + self.classes[class].len {
                passed += self.classes[class].len;
                class += 1;
            }
            let id = self.nth(class, pick - passed);
            self.hint(id).fetch_first_line();
            id
        })
    }

    fn nth(&self, class: usize, nth: usize) -> CellId {
        let size = cell_size(class) as u32;
        let nth = nth as u32;
        let per_page = PAGE as u32 / size;
        let page = self.classes[class].pages[(nth / per_page) as usize];
        CellId::at((page, (nth % per_page * size) as usize))
    }

    fn last(&self, class: usize) -> CellId {
        self.nth(class, self.classes[class].len - 1)
    }
}
