//! What each database's feed has to provide.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Change, Datum, Event, Position, Step};
use crate::db::{Column, DbError, Following, Name, Session};

pub(super) const INSTALL_ADVICE: &str = "run `seawall feed install`";

#[async_trait]
pub(super) trait Feed: Send {
    /// What this feed can tell about a relation now.
    async fn inspect(&mut self, session: &mut Session, name: &Name) -> Result<Following, DbError>;

    /// Reports every change to `relations` that came after `from` and was committed before this call.
    /// With no `from` it reports a gap. A feed lives no longer than the session it is used on.
    async fn poll(
        &mut self,
        session: &mut Session,
        from: Option<&Position>,
        relations: &[Followed],
        sink: Sink<'_>,
    ) -> Result<Polled, DbError>;

    /// What makes the feed log the given columns of the given tables.
    async fn install(&mut self, _: &mut Session, _: &[Wanted]) -> Result<Vec<Step>, DbError> {
        Ok(Vec::new())
    }

    async fn uninstall(&mut self, _: &mut Session, _: &[Name]) -> Result<Vec<Step>, DbError> {
        Ok(Vec::new())
    }
}

pub(super) type Sink<'a> = &'a mut (dyn FnMut(Change) + Send);

#[derive(Debug, Default)]
pub(super) struct Polled {
    /// Where the next poll starts.
    pub position: Option<Position>,
    /// Changes may have been missed.
    pub gap: bool,
    /// A replica has stopped replaying, so "no change" means nothing.
    pub stalled: bool,
}

/// A relation that a poll reports on.
pub(super) struct Followed {
    pub name: Arc<Name>,
    /// As [`Feed::inspect`] found it.
    pub following: Following,
    /// The columns whose values are wanted. There are none if nothing follows it by key.
    pub columns: Vec<Column>,
    pub column_names: Arc<[String]>,
}

impl Followed {
    pub fn change(&self, event: Event) -> Change {
        Change { relation: self.name.clone(), event }
    }

    /// Each side has a value for each of `columns`.
    pub fn row_change(&self, old: Option<Vec<Datum>>, new: Option<Vec<Datum>>) -> Change {
        self.change(Event::Row { columns: self.column_names.clone(), old, new })
    }

    /// Where a column stands among those that a trigger logs.
    pub fn logged_place(&self, column: &Column) -> Option<usize> {
        self.following.logged.iter().position(|name| *name == column.name)
    }
}

/// A table that `feed install` is to have followed.
pub(super) struct Wanted {
    pub name: Name,
    pub columns: Vec<String>,
    /// It already is, by all these columns.
    pub done: bool,
}

/// Names a table and its logged columns in a trigger log.
pub(super) fn tag(name: &Name, columns: &[String]) -> u32 {
    twox_hash::XxHash3_64::oneshot(format!("{name}\0{}", columns.join("\0")).as_bytes()) as u32 >> 1
}
