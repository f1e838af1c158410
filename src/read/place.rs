//! One id's answer: as a read holds it, and as a protocol is given it.

use crate::catalog::Listing;
use crate::load::Failure;
use crate::model::outcome::Outcome;
use crate::model::row::Layout;

/// A longer row is kept by itself, so that it can be freed as soon as it is rendered.
const LONGEST_PACKED: usize = 8 << 10;

/// What is said of one id.
pub enum Answer<'a> {
    Found(Outcome, Object<'a>),
    Absent(Outcome),
    Failed(&'a Failure),
}

pub enum Object<'a> {
    /// The row is the first `length` of `bytes`.
    Row { layout: &'a Layout, bytes: &'a [u8], length: usize },
    /// A document, or a table's fallback.
    Json(&'a [u8]),
}

impl Answer<'_> {
    /// A list with no entry is an empty one.
    #[inline(always)]
    pub(super) fn served_by(self, listing: &Listing) -> Self {
        match self {
            Answer::Absent(outcome) if listing.settings.list.is_some() => {
                Answer::Found(outcome, Object::Json(b"[]"))
            }
            answer => answer,
        }
    }
}

impl Object<'_> {
    #[inline]
    pub fn append_to(&self, json: &mut Vec<u8>) {
        match *self {
            Object::Row { layout, bytes, length } => layout.render_first(bytes, length, json),
            Object::Json(text) => json.extend_from_slice(text),
        }
    }
}

/// It owns nothing, so that a batch's places cost nothing to overwrite or to drop. Its numbers point
/// into the read's [`Contents`].
#[derive(Clone, Copy)]
pub(super) enum Place {
    Open,
    Row {
        outcome: Outcome,
        length: u16,
        start: usize,
    },
    LongRow(Outcome, usize),
    Document(Outcome, usize),
    Fallback,
    Absent(Outcome),
    Failed(usize),
    /// These two are settled by the id alone, and are not counted as reads.
    NullId,
    BadId(usize),
}

impl Place {
    pub fn outcome(self) -> Option<Outcome> {
        match self {
            Place::Row { outcome, .. }
            | Place::LongRow(outcome, _)
            | Place::Document(outcome, _)
            | Place::Absent(outcome) => Some(outcome),
            Place::Fallback => Some(Outcome::Fallback),
            Place::Failed(_) => Some(Outcome::Refused),
            Place::Open | Place::NullId | Place::BadId(_) => None,
        }
    }
}

/// What one read's places stand for.
#[derive(Default)]
pub(super) struct Contents {
    /// The short rows, end to end.
    pub packed: Vec<u8>,
    /// The long rows and the documents.
    apart: Vec<Vec<u8>>,
    failures: Vec<Failure>,
}

impl Contents {
    #[inline(always)]
    pub fn add_row(&mut self, outcome: Outcome, row: &[u8]) -> Place {
        if row.len() > LONGEST_PACKED {
            return Place::LongRow(outcome, self.add_apart(row.into()));
        }
        let start = self.packed.len();
        self.packed.extend_from_slice(row);
        Place::Row { outcome, length: row.len() as u16, start }
    }

    pub fn add_apart(&mut self, bytes: Vec<u8>) -> usize {
        self.apart.push(bytes);
        self.apart.len() - 1
    }

    pub fn add_failure(&mut self, failure: Failure) -> usize {
        self.failures.push(failure);
        self.failures.len() - 1
    }

    #[inline(always)]
    pub fn answer<'a>(&'a self, place: Place, listing: &'a Listing) -> Answer<'a> {
        let row = |outcome, bytes, length| match &listing.table {
            Ok(table) => {
                Answer::Found(outcome, Object::Row { layout: &table.layout, bytes, length })
            }
            Err(_) => Answer::Failed(&Failure::Undescribed),
        };
        match place {
            Place::Row { outcome, length, start } => {
                row(outcome, &self.packed[start..], length.into())
            }
            Place::LongRow(outcome, at) => row(outcome, &self.apart[at], self.apart[at].len()),
            Place::Document(outcome, at) => Answer::Found(outcome, Object::Json(&self.apart[at])),
            Place::Fallback => {
                let fallback = listing.settings.fallback.as_deref().unwrap_or("{}");
                Answer::Found(Outcome::Fallback, Object::Json(fallback.as_bytes()))
            }
            Place::Absent(outcome) => Answer::Absent(outcome),
            Place::NullId => Answer::Absent(Outcome::Hit),
            Place::Failed(at) | Place::BadId(at) => Answer::Failed(&self.failures[at]),
            Place::Open => Answer::Failed(&Failure::Timeout),
        }
    }

    /// Frees what the place stands for, if that has memory of its own.
    #[inline]
    pub fn let_go(&mut self, place: Place) {
        if let Place::LongRow(_, at) | Place::Document(_, at) = place {
            self.apart[at] = Vec::new();
        }
    }
}
