//! Reads a snapshot into the cache, before serving begins.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::format::{Reader, SavedRow, SavedTable};
use crate::cache::{Cache, Table};
use crate::db::{Coverage, settings_digest};
use crate::load::warm::Source;
use crate::model::clock::Time;
use crate::model::key::{Key, KeyFormat, KeyList};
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

/// A missing file is a cold start. So is a bad one, less any blocks that passed, with a log line.
pub fn restore(cache: &Cache) -> Restored {
    let (path, began) = (super::path(&cache.guard.settings()), Instant::now());
    let mut restored = Restored::default();
    match File::open(&path).and_then(|file| restored.read(cache, file)) {
        Ok(rows) => tracing::info!(rows, took = ?began.elapsed(), "restored the snapshot"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => {
            tracing::warn!(path = %path.display(), %error, "the snapshot is unreadable; warming up from the database");
            restored.tables.iter_mut().for_each(|table| table.all = KeyList::default());
        }
    }
    restored
}

impl Restored {
    pub fn has_rows(&self) -> bool {
        self.tables.iter().any(|saved| saved.table.is_some())
    }

    pub(crate) fn read(&mut self, cache: &Cache, input: impl Read) -> io::Result<usize> {
        let (mut reader, header) = Reader::begin(input)?;
        let same_database = header.database == cache.guard.settings().database.url.digest();
        let calendar = cache.clock.calendar();
        // Whatever the wall clock did meanwhile, all this happened before the process began.
        let past = |unix_ms| calendar.time(unix_ms).min(cache.started - Duration::from_millis(1));
        self.tables = header
            .tables
            .into_iter()
            .map(|saved| {
                let scanned_ms = saved.filter.as_ref().and_then(|filter| filter.scanned_ms);
                let scanned = past(scanned_ms.unwrap_or(header.written_ms));
                Remembered::new(cache, saved, same_database, scanned)
            })
            .collect();
        if self.has_rows() {
            cache.trail.set_position(header.position);
            cache.barrier.inherit(past(header.confirmed_ms));
            cache.reserve_step();
        }

        let tables: Vec<_> = self.tables.iter().map(|saved| saved.table.clone()).collect();
        let restorers: Vec<_> = tables
            .iter()
            .map(|table| table.as_ref().map(|table| cache.restorer(table, past(header.written_ms))))
            .collect();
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
                if life.expires <= cache.started {
                    remembered.expired.push(saved.key);
                }
                if let Some(restore) = &restorers[saved.table] {
                    rows +=
                        usize::from(restore(&saved.key.into(), saved.row, life) == Some(Kept::Yes));
                }
            }
        }
    }

    /// What each table has yet to load, once the feed has had its say.
    pub fn into_sources(self, cache: &Cache) -> HashMap<String, Source> {
        let source = |saved: Remembered| {
            let table = cache.table(&saved.name).filter(|_| !saved.all.is_empty())?;
            let holds = saved
                .table
                .is_some_and(|old| !old.is_unproven() && !old.flushed_since(Time::LONG_AGO));
            let keys = if holds {
                saved.expired
            } else if saved.format == table.shape.key {
                saved.all
            } else {
                let convert = |key: Key| {
                    table.shape.key.parse(&saved.format.parts(&key).collect::<Vec<_>>()).ok()
                };
                Some(saved.all.iter().filter_map(convert).collect::<KeyList>())
                    .filter(|keys| !keys.is_empty())?
            };
            Some((saved.name, Source::Remembered(keys)))
        };
        self.tables.into_iter().filter_map(source).collect()
    }
}

impl Remembered {
    fn new(
        cache: &Cache,
        SavedTable { name, settings, shape, filter }: SavedTable,
        same_database: bool,
        filter_scanned: Time,
    ) -> Remembered {
        let entry = cache.catalog().get(&name).cloned().filter(|entry| !entry.settings.local_only);
        let entry = entry.filter(|entry| settings_digest(&entry.settings) == settings);
        if same_database && entry.as_ref().is_some_and(|entry| entry.table.is_err()) {
            cache.adopt_shape(&name, shape.clone());
        }
        // A feed's position knows its own database, wherever that has moved to.
        let trusted = entry.is_some() && (same_database || shape.coverage == Coverage::Keys);
        let table = cache.table(&name).filter(|table| trusted && table.shape == shape);
        if let Some((table, filter)) = table.as_ref().zip(filter)
            && table.wants_filter()
            && cache.filter_fits(table, filter.bits.len())
        {
            table.filter.restore(filter, filter_scanned);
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
