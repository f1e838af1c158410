//! Reads a snapshot into the cache, before serving begins.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Snapshots;
use super::format::{BlockReader, SavedRow, SavedTable};
use crate::catalog::{Catalog, ServedBefore, Table};
use crate::db::{Coverage, settings_digest};
use crate::load::warm::Selection;
use crate::model::clock::Time;
use crate::model::key::{KeyFormat, KeyList};
use crate::store::{Kept, Life};

/// The snapshot's keys, kept until it is known whether its rows hold.
#[derive(Default)]
pub struct Restored {
    tables: Vec<Remembered>,
}

struct Remembered {
    name: String,
    format: KeyFormat,
    /// The table that took its rows, if any did.
    table: Option<Arc<Table>>,
    all: KeyList,
    expired: KeyList,
}

impl Snapshots {
    /// Empty if there is no readable snapshot.
    pub fn served_before(&self) -> ServedBefore {
        let Ok((_, header)) = File::open(self.path()).and_then(BlockReader::begin) else {
            return ServedBefore::new();
        };
        let entry = |SavedTable { name, settings, shape, .. }| {
            ((name, settings), shape.columns.into_iter().take(shape.served).collect())
        };
        header.tables.into_iter().map(entry).collect()
    }

    /// A missing file is a cold start. So is a bad one, less any blocks that passed, with a log line.
    pub fn restore(&self) -> Restored {
        let path = self.path();
        let began = Instant::now();
        let mut restored = Restored::default();
        match File::open(&path).and_then(|file| restored.read(self, file)) {
            Ok(rows) => tracing::info!(rows, took = ?began.elapsed(), "restored the snapshot"),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                tracing::warn!(path = %path.display(), %error, "the snapshot is unreadable; warming up from the database");
                restored.tables.iter_mut().for_each(|table| table.all = KeyList::default());
            }
        }
        restored
    }
}

impl Restored {
    pub fn has_rows(&self) -> bool {
        self.tables.iter().any(|saved| saved.table.is_some())
    }

    pub(crate) fn read(&mut self, into: &Snapshots, input: impl Read) -> io::Result<usize> {
        let catalog = &into.catalog;
        let (mut reader, header) = BlockReader::begin(input)?;
        // Each table's fence is held throughout, and can't be taken twice.
        let names: HashSet<_> = header.tables.iter().map(|table| &table.name).collect();
        if names.len() < header.tables.len() {
            return Err(io::Error::other("a table is in it twice"));
        }
        let same_database = header.database == into.settings.now().database.url.digest();
        let calendar = into.clock.calendar();
        // Whatever the wall clock did meanwhile, all this happened before the process began.
        let past =
            |unix_ms| calendar.time(unix_ms).min(catalog.started() - Duration::from_millis(1));
        self.tables = header
            .tables
            .into_iter()
            .map(|saved| {
                let scanned_ms = saved.filter.as_ref().and_then(|filter| filter.scanned_ms);
                let scanned = past(scanned_ms.unwrap_or(header.written_ms));
                Remembered::new(catalog, saved, same_database, scanned)
            })
            .collect();
        if self.has_rows() {
            into.progress.set_position(header.position);
            into.barrier.confirm(past(header.confirmed_ms));
            catalog.reserve_step();
        }

        let tables: Vec<_> = self.tables.iter().map(|saved| saved.table.clone()).collect();
        // On `bypass` a table keeps nothing.
        let keeping =
            tables.iter().map(|table| table.as_ref().filter(|table| !table.is_bypassed()));
        let mut fences: Vec<_> = keeping.map(|table| Some(table?.cache.lock())).collect();
        fences.iter_mut().flatten().for_each(|fence| fence.begin_restore(past(header.written_ms)));
        let mut rows = 0;
        loop {
            let mut block = reader.block()?;
            if block.is_empty() {
                return Ok(rows);
            }
            while !block.is_empty() {
                let saved = SavedRow::take(&mut block).filter(|saved| saved.table < tables.len());
                let saved = saved.ok_or_else(|| io::Error::other("a row is malformed"))?;
                let life = Life {
                    loaded: past(saved.loaded_ms),
                    expires: calendar.time(saved.expires_ms),
                    pinned: saved.pinned,
                };
                let remembered = &mut self.tables[saved.table];
                remembered.all.push(saved.key);
                if life.expires <= catalog.started() {
                    remembered.expired.push(saved.key);
                }
                if let Some((fence, table)) =
                    fences[saved.table].as_mut().zip(remembered.table.as_ref())
                    && let Some(key) = table.shape.key.convert(saved.key, &remembered.format)
                {
                    let kept = fence.restore(&key, saved.row, life);
                    rows += usize::from(kept == Some(Kept::Yes));
                }
            }
        }
    }

    /// What each table has yet to load, once the feed has had its say.
    pub fn into_selections(self, catalog: &Catalog) -> HashMap<String, Selection> {
        let selection = |saved: Remembered| {
            let table = catalog.table(&saved.name).filter(|_| !saved.all.is_empty())?;
            let holds = saved.table.is_some_and(|old| {
                !old.cache.is_unproven() && !old.cache.flushed_since(Time::LONG_AGO)
            });
            let keys = if holds {
                saved.expired.convert(&saved.format, &table.shape.key)
            } else {
                Some(saved.all.convert(&saved.format, &table.shape.key))
                    .filter(|keys| !keys.is_empty())?
            };
            Some((saved.name, Selection::Remembered(keys)))
        };
        self.tables.into_iter().filter_map(selection).collect()
    }
}

impl Remembered {
    fn new(
        catalog: &Catalog,
        SavedTable { name, settings, shape, filter }: SavedTable,
        same_database: bool,
        filter_scanned: Time,
    ) -> Remembered {
        let listing = catalog
            .by_name()
            .get(name.as_str())
            .cloned()
            .filter(|listing| !listing.settings.local_only);
        let listing = listing.filter(|listing| settings_digest(&listing.settings) == settings);
        if same_database && listing.as_ref().is_some_and(|listing| listing.table.is_err()) {
            catalog.adopt_shape(&name, shape.clone());
        }
        // A feed's position knows its own database, wherever that has moved to.
        let trusted = listing.is_some() && (same_database || shape.coverage == Coverage::Keys);
        let table =
            catalog.table(&name).filter(|table| trusted && table.shape.has_same_rows(&shape));
        if let Some((table, filter)) = table.as_ref().zip(filter)
            && table.wants_filter()
            && table.shape.coarse == shape.coarse
            && catalog.filter_fits(table, filter.bits.len())
        {
            table.cache.filter.restore(filter, filter_scanned);
        }
        Remembered {
            name,
            format: shape.key,
            table,
            all: KeyList::default(),
            expired: KeyList::default(),
        }
    }
}
