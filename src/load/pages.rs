//! Reads a table in key order, a page at a time, for warm-up and for the filters' scans.

use super::fetcher::{Fetcher, Page, Stopped};
use crate::db::{self, Cursor, Purpose, Query};

const PAGE_BYTES: usize = 1 << 20;
const PAGE_ROWS: usize = 20_000;

impl Fetcher<'_> {
    /// How many rows to ask for at once.
    pub fn page_size(&self, purpose: Purpose) -> usize {
        let bytes = if purpose.reads_rows() {
            PAGE_BYTES.min(self.loader.settings.now().cache.max_bytes / 8)
        } else {
            2 * PAGE_BYTES
        };
        self.size.rows_in(bytes).min(PAGE_ROWS).min(self.loader.guard.rows.burst())
    }

    pub async fn page(
        &mut self,
        purpose: Purpose,
        after: Option<&Cursor>,
    ) -> Result<Page, Stopped> {
        let mut rows = self.page_size(purpose);
        loop {
            match self
                .fetch(rows, |plan, size, rows| Query::page(plan, purpose, after, rows, size))
                .await
            {
                Err(Stopped::Outgrown) => rows = self.page_size(purpose).min(rows.div_ceil(2)),
                page => return page,
            }
        }
    }

    /// The number of rows in the table. Zero if the database has no idea.
    pub async fn estimate(&mut self) -> Result<usize, Stopped> {
        let (permit, plan) = self.admit(0).await?;
        if plan.relation.is_view {
            return Ok(0);
        }
        let sql = db::dialect(plan.engine).estimate(&plan.relation.name);
        let row = self.loader.guard.run(permit, &self.table.gate, self.loader.pool.row(&sql)).await;
        Ok(row.map_or(0, |row| row.number(0)))
    }
}
