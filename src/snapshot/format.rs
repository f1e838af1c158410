//! The snapshot file, version 1.
//!
//! `SEAWALL1`, then blocks: a length and an XXH3 checksum, each 8 bytes little-endian, and the
//! payload. Each checksum is seeded with the one before, so no block passes out of its place.
//! The first block is the [`Header`] as JSON. One follows for each filter that it lists, then
//! blocks of rows, hottest first, and an empty block ends the file.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::cache::absent::SavedFilter;
use crate::db::Shape;
use crate::feed::Position;
use crate::util::varint;

const MAGIC: &[u8; 8] = b"SEAWALL1";

#[derive(Serialize, Deserialize)]
pub struct Header {
    /// A digest of the database's address, and of any options for its session.
    pub database: u64,
    /// Every change up to here is reflected in the rows and the filters.
    pub position: Option<Position>,
    pub confirmed_ms: u64,
    pub written_ms: u64,
    pub tables: Vec<SavedTable>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedTable {
    pub name: String,
    pub settings: u64,
    pub shape: Shape,
    pub filter: Option<SavedFilter>,
}

/// Times are milliseconds since the Unix epoch, and `u64::MAX` is never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavedRow<'a> {
    /// An index into [`Header::tables`].
    pub table: usize,
    pub key: &'a [u8],
    pub row: &'a [u8],
    pub loaded_ms: u64,
    pub expires_ms: u64,
    pub pinned: bool,
}

impl<'a> SavedRow<'a> {
    pub fn append_to(&self, block: &mut Vec<u8>) {
        varint::push(block, (self.table as u128) << 1 | u128::from(self.pinned));
        block.extend_from_slice(&self.loaded_ms.to_le_bytes());
        block.extend_from_slice(&self.expires_ms.to_le_bytes());
        varint::push_chunk(block, self.key);
        varint::push_chunk(block, self.row);
    }

    pub fn take(block: &mut &'a [u8]) -> Option<SavedRow<'a>> {
        let first = usize::try_from(varint::take(block)?).ok()?;
        let mut time = || Some(u64::from_le_bytes(block.split_off(..8)?.try_into().ok()?));
        let loaded_ms = time()?;
        let expires_ms = time()?;
        let key = varint::take_chunk(block)?;
        let row = varint::take_chunk(block)?;
        Some(SavedRow {
            table: first >> 1,
            key,
            row,
            loaded_ms,
            expires_ms,
            pinned: first & 1 == 1,
        })
    }
}

pub struct BlockWriter<W> {
    out: W,
    checksum: u64,
}

impl<W: Write> BlockWriter<W> {
    pub fn new(mut out: W) -> io::Result<BlockWriter<W>> {
        out.write_all(MAGIC).map(|()| BlockWriter { out, checksum: 0 })
    }

    pub fn begin(out: W, header: &Header) -> io::Result<BlockWriter<W>> {
        let mut writer = BlockWriter::new(out)?;
        writer.block(&serde_json::to_vec(header)?)?;
        for filter in header.tables.iter().filter_map(|table| table.filter.as_ref()) {
            writer.block(&filter.bits)?;
        }
        Ok(writer)
    }

    pub fn block(&mut self, payload: &[u8]) -> io::Result<()> {
        self.checksum = XxHash3_64::oneshot_with_seed(self.checksum, payload);
        self.out.write_all(
            [payload.len() as u64, self.checksum].map(u64::to_le_bytes).as_flattened(),
        )?;
        self.out.write_all(payload)
    }

    pub fn end(mut self) -> io::Result<()> {
        self.block(&[])
    }
}

pub struct BlockReader<R> {
    input: R,
    checksum: u64,
    payload: Vec<u8>,
}

impl<R: Read> BlockReader<R> {
    pub fn begin(mut input: R) -> io::Result<(BlockReader<R>, Header)> {
        let mut magic = [0; 8];
        input.read_exact(&mut magic)?;
        if magic != *MAGIC {
            return Err(io::Error::other("not a snapshot of a version that this one reads"));
        }
        let mut reader = BlockReader { input, checksum: 0, payload: Vec::new() };
        let mut header: Header = serde_json::from_slice(reader.block()?)?;
        for table in &mut header.tables {
            if table.shape.served > table.shape.columns.len() {
                return Err(io::Error::other("a table serves more columns than it has"));
            }
            if let Some(filter) = &mut table.filter {
                reader.block()?;
                filter.bits = std::mem::take(&mut reader.payload);
            }
        }
        Ok((reader, header))
    }

    /// Empty at the end of the file.
    pub fn block(&mut self) -> io::Result<&[u8]> {
        let mut head = [[0; 8]; 2];
        self.input.read_exact(head.as_flattened_mut())?;
        let [length, checksum] = head.map(u64::from_le_bytes);
        // The length is unchecked yet, so the buffer grows only with what is really there.
        self.payload.clear();
        self.input.by_ref().take(length.min(u32::MAX.into())).read_to_end(&mut self.payload)?;
        self.checksum = XxHash3_64::oneshot_with_seed(self.checksum, &self.payload);
        if self.checksum != checksum || self.payload.len() as u64 != length {
            return Err(io::Error::other("a block is cut or corrupt"));
        }
        Ok(&self.payload)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// The rows of every block that passes, and whether the file ended as it should.
    fn read(file: &[u8]) -> (Vec<Vec<u8>>, bool) {
        let mut rows = Vec::new();
        let Ok((mut reader, _)) = BlockReader::begin(file) else { return (rows, false) };
        while let Ok(mut block) = reader.block() {
            if block.is_empty() {
                return (rows, true);
            }
            rows.extend(
                std::iter::from_fn(|| SavedRow::take(&mut block)).map(|saved| saved.row.to_vec()),
            );
        }
        (rows, false)
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_damaged_file_yields_only_rows_that_were_written(
            rows in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..40), 1..8),
            at in any::<prop::sample::Index>(),
            flip in 1..=255u8,
        ) {
            let mut file = Vec::new();
            let header = Header { database: 1, position: None, confirmed_ms: 2, written_ms: 2, tables: vec![] };
            let mut writer = BlockWriter::begin(&mut file, &header).unwrap();
            for row in &rows {
                let mut block = Vec::new();
                SavedRow { table: 3, key: b"k", row, loaded_ms: 4, expires_ms: u64::MAX, pinned: true }.append_to(&mut block);
                writer.block(&block).unwrap();
            }
            writer.end().unwrap();
            prop_assert_eq!(read(&file), (rows.clone(), true));

            let at = at.index(file.len());
            let cut = read(&file[..at]);
            file[at] ^= flip;
            for (survivors, whole) in [cut, read(&file)] {
                prop_assert!(!whole && rows.starts_with(&survivors));
            }
        }
    }
}
