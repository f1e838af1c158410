//! What a feed says has changed, in the database's own terms: relations, columns and values.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Position;
use crate::db::{CascadeEffect, Name};
use crate::model::flush::FlushCause;

/// Changes in the order of the log. One poll gives one batch, or several if it finds many changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeBatch {
    /// Where the poll began.
    pub from: Option<Position>,
    pub changes: Vec<Change>,
    pub end: BatchEnd,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BatchEnd {
    /// More follows. If the poll fails instead, the next one reports these changes again.
    Unfinished,
    /// Every change up to here has been reported.
    At(Option<Position>),
    /// So have some later ones.
    Past(Option<Position>),
    /// Changes may have been missed. The feed goes on from here.
    Gap(Option<Position>),
}

impl BatchEnd {
    pub fn position(&self) -> Option<&Position> {
        match self {
            BatchEnd::Unfinished => None,
            BatchEnd::At(position) | BatchEnd::Past(position) | BatchEnd::Gap(position) => {
                position.as_ref()
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub relation: Arc<Name>,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// One row was inserted, updated or deleted. A side has a value for each of `columns`, and is
    /// `None` where there was no row. `unchanged` has a bit for each of the relation's columns that an
    /// update is known to have left alone.
    Row {
        columns: Arc<[String]>,
        old: Option<Vec<Datum>>,
        new: Option<Vec<Datum>>,
        unchanged: u128,
    },
    /// A row of another table changed, and with it any rows that lead to it by this one of the
    /// relation's cascades. `parent` has the values by which they refer to it.
    Cascade { cascade: usize, parent: Vec<Datum>, effect: CascadeEffect },
    /// Rows may be different or gone, but none is new, as after a bulk delete.
    ExistingRows(FlushCause),
    /// Any row may be new, different or gone.
    AnyRows(FlushCause),
    /// Its definition may have changed, and with it any row.
    Redefined(FlushCause),
    /// Its definition has this version now, and its rows are as they were.
    Revised { version: String, has_new_columns: bool },
    /// The changes that follow, to any relation, may have been committed since the poll began.
    Later,
    /// Something was committed somewhere. It is news only to those who can't follow the relation by key.
    Commit,
}

/// One column's value in a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Datum {
    /// Also a value that no caller could ask for as a key.
    Null,
    /// As a caller would write it in a key.
    Text(String),
    /// The log doesn't say.
    Unknown,
}

impl Datum {
    pub fn text(&self) -> Option<&str> {
        if let Datum::Text(text) = self { Some(text) } else { None }
    }
}
