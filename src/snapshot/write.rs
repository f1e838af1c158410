//! Writes a snapshot while the cache is in use.

use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::format::{BlockWriter, Header, SavedRow, SavedTable};
use crate::cache::{Barrier, Cache};
use crate::catalog::{Catalog, Table};
use crate::config::Settings;
use crate::db::{Coverage, settings_digest};
use crate::feed::FeedProgress;
use crate::model::clock::Clock;
use crate::util::{Live, disk};

const BLOCK_BYTES: usize = 256 << 10;

/// All that a snapshot is taken of, and restored to.
#[derive(Clone)]
pub struct Snapshots {
    pub cache: Arc<Cache>,
    pub catalog: Arc<Catalog>,
    pub barrier: Arc<Barrier>,
    pub progress: Arc<FeedProgress>,
    pub settings: Live<Settings>,
    pub clock: Clock,
}

#[derive(Clone, Copy, Debug, Serialize, utoipa::ToSchema)]
pub struct Written {
    pub rows: u64,
    pub bytes: u64,
}

impl Snapshots {
    pub(super) fn path(&self) -> PathBuf {
        self.settings.now().data_dir.join("snapshot")
    }

    pub fn exists(&self) -> bool {
        self.path().exists()
    }

    /// Logs how it went.
    pub async fn write(&self) -> io::Result<Written> {
        let snapshots = self.clone();
        let written = disk::in_background(move || snapshots.write_file()).await;
        let path = self.path();
        let path = path.display();
        match &written {
            Ok(Written { rows, bytes }) => tracing::info!(%path, rows, bytes, "wrote the snapshot"),
            Err(error) => tracing::warn!(%path, %error, "could not write the snapshot"),
        }
        written
    }

    fn write_file(&self) -> io::Result<Written> {
        if self.catalog.tables().is_empty() {
            return Err(io::Error::other(
                "no table has been described yet; any earlier snapshot is kept",
            ));
        }
        let mut rows = 0;
        disk::replace(&self.path(), |file| self.write_to(file).map(|count| rows = count))?;
        Ok(Written { rows, bytes: self.path().metadata()?.len() })
    }

    fn write_to(&self, out: impl io::Write) -> io::Result<u64> {
        // The position is read first, so that whatever is copied after it is at least as new.
        let confirmed = self.barrier.confirmed();
        let position = self.progress.position();
        let mut tables = self.catalog.tables();
        tables.retain(|table| !table.settings().local_only);
        let spaces: Vec<_> = tables.iter().map(|table| table.cache.space()).collect();
        let calendar = self.clock.calendar();
        let describe = |table: &Arc<Table>| SavedTable {
            name: table.name().into(),
            settings: settings_digest(&table.settings()),
            shape: table.current_shape(),
            filter: (table.shape.coverage == Coverage::Keys)
                .then(|| table.cache.filter.save(calendar))
                .flatten(),
        };
        let header = Header {
            database: self.settings.now().database.url.digest(),
            position,
            confirmed_ms: calendar.unix_ms(confirmed),
            written_ms: calendar.now_ms(),
            tables: tables.iter().map(describe).collect(),
        };
        let mut writer = BlockWriter::begin(out, &header)?;
        drop(header);

        let mut block = Vec::new();
        let mut rows = 0;
        let mut result = Ok(());
        self.cache.walk(self.clock.now(), |space, key, row, life| {
            let Some(table) = spaces.iter().position(|known| *known == space) else {
                return ControlFlow::Continue(());
            };
            if block.len() >= BLOCK_BYTES {
                result = writer.block(&block);
                block.clear();
            }
            let loaded_ms = calendar.unix_ms(life.loaded);
            let expires_ms = calendar.unix_ms(life.expires);
            SavedRow { table, key, row, loaded_ms, expires_ms, pinned: life.pinned }
                .append_to(&mut block);
            rows += 1;
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        result?;
        if !block.is_empty() {
            writer.block(&block)?;
        }
        writer.end().map(|()| rows)
    }
}
