//! Has each row read with the keys of the rows whose changes would cascade to it.
//!
//! MySQL's binlog says that order 7 was deleted, and not which lines went with it. So a cached line is
//! found by its order's key, which is kept with it even if it is not served.

use super::{Plan, coarse_format_of, digest, place_of};
use crate::db::{Column, Coverage, ReferenceFields};

impl Plan {
    pub fn tracing_cascades(mut self) -> Plan {
        if self.shape.coverage != Coverage::Keys || self.relation.is_view {
            return self;
        }
        let stored_before = self.stored.len();
        for (cascade, traced_by) in
            self.following.cascades.iter().map(|it| &it.traced_by).enumerate()
        {
            let Some(format) = coarse_format_of(traced_by).filter(|_| !traced_by.is_empty()) else {
                continue;
            };
            let mut place = |column: &Column| {
                place_of(column, &self.stored).unwrap_or_else(|| {
                    self.stored.push(column.clone());
                    self.shape.columns.push(column.name.clone());
                    self.stored.len() - 1
                })
            };
            let places = traced_by.iter().map(&mut place).collect();
            self.shape.references.push(ReferenceFields { cascade, places, format });
        }
        let added = self.stored[stored_before..].iter().map(|column| column.select.as_str());
        if added.len() > 0 {
            self.shape.digest = digest(&(self.shape.digest, added.collect::<Vec<_>>()));
        }
        self
    }
}
