//! Saves the cache to a file and reads it back, for restarts that are warm and right.
//!
//! A restored row is only a stale copy until the feed has replayed all that came after the
//! snapshot's position. Where it can't, the snapshot's keys are loaded afresh instead.

pub mod format;
mod restore;

use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use self::format::{Header, SavedRow, SavedTable, Writer};
pub use self::restore::{Restored, restore};
use crate::cache::{Cache, Table};
use crate::config::Settings;
use crate::db::{Coverage, settings_digest};
use crate::util::disk;

const BLOCK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Serialize, utoipa::ToSchema)]
pub struct Written {
    pub rows: u64,
    pub bytes: u64,
}

fn path(settings: &Settings) -> PathBuf {
    settings.data_dir.join("snapshot")
}

/// Logs how it went.
pub async fn write(cache: &Arc<Cache>) -> io::Result<Written> {
    let (path, cache) = (path(&cache.guard.settings()), cache.clone());
    let target = path.clone();
    let written = disk::in_background(move || {
        if cache.tables().is_empty() {
            return Err(io::Error::other(
                "no table has been described yet; any earlier snapshot is kept",
            ));
        }
        let mut rows = 0;
        disk::replace(&target, |file| write_to(&cache, file).map(|count| rows = count))?;
        Ok(Written { rows, bytes: target.metadata()?.len() })
    });
    let path = path.display();
    written
        .await
        .inspect(|Written { rows, bytes }| tracing::info!(%path, rows, bytes, "wrote the snapshot"))
        .inspect_err(|error| tracing::warn!(%path, %error, "could not write the snapshot"))
}

fn write_to(cache: &Cache, out: impl io::Write) -> io::Result<u64> {
    // The position first: whatever is copied after it is at least as new.
    let (confirmed, position) = (cache.barrier.confirmed(), cache.trail.position());
    let mut tables = cache.tables();
    tables.retain(|table| !table.rules().settings.local_only);
    let spaces: Vec<_> = tables.iter().map(|table| table.space()).collect();
    let calendar = cache.clock.calendar();
    let describe = |table: &Arc<Table>| SavedTable {
        name: table.name().into(),
        settings: settings_digest(&table.rules().settings),
        shape: table.shape.clone(),
        filter: (table.shape.coverage == Coverage::Keys)
            .then(|| table.filter.save(calendar))
            .flatten(),
    };
    let header = Header {
        database: cache.guard.settings().database.url.digest(),
        position,
        confirmed_ms: calendar.unix_ms(confirmed),
        written_ms: calendar.now_ms(),
        tables: tables.iter().map(describe).collect(),
    };
    let mut writer = Writer::begin(out, &header)?;
    drop(header);

    let (mut block, mut rows, mut result) = (Vec::new(), 0, Ok(()));
    cache.store.walk(cache.clock.now(), |space, key, row, life| {
        if let Some(table) = spaces.iter().position(|known| *known == space) {
            if block.len() >= BLOCK_BYTES {
                result = writer.block(&block);
                block.clear();
            }
            let [loaded_ms, expires_ms] =
                [life.loaded, life.expires].map(|time| calendar.unix_ms(time));
            SavedRow { table, key, row, loaded_ms, expires_ms, pinned: life.pinned }
                .append_to(&mut block);
            rows += 1;
        }
        if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    result?;
    if !block.is_empty() {
        writer.block(&block)?;
    }
    writer.end().map(|()| rows)
}
