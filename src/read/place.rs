//! One id's answer: as a read holds it, and as a protocol is given it.

use std::ops::Range;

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

pub(super) enum Place {
    Open,
    /// Where the row is among its read's packed rows.
    Row(Outcome, Range<usize>),
    LongRow(Outcome, Box<[u8]>),
    Document(Outcome, Vec<u8>),
    Fallback,
    Absent(Outcome),
    Failed(Box<Failure>),
    /// These two are settled by the id alone, and are not counted as reads.
    NullId,
    BadId(Box<Failure>),
}

impl Place {
    #[inline]
    pub fn row(outcome: Outcome, row: &[u8], packed: &mut Vec<u8>) -> Place {
        if row.len() > LONGEST_PACKED {
            return Place::LongRow(outcome, row.into());
        }
        packed.extend_from_slice(row);
        Place::Row(outcome, packed.len() - row.len()..packed.len())
    }

    #[inline(always)]
    pub fn answer<'a>(&'a self, listing: &'a Listing, packed: &'a [u8]) -> Answer<'a> {
        let row = |outcome, bytes, length| match &listing.table {
            Ok(table) => {
                Answer::Found(outcome, Object::Row { layout: &table.layout, bytes, length })
            }
            Err(_) => Answer::Failed(&Failure::Undescribed),
        };
        match self {
            Place::Row(outcome, range) => row(*outcome, &packed[range.start..], range.len()),
            Place::LongRow(outcome, bytes) => row(*outcome, bytes, bytes.len()),
            Place::Document(outcome, json) => Answer::Found(*outcome, Object::Json(json)),
            Place::Fallback => {
                let fallback = listing.settings.fallback.as_deref().unwrap_or("{}");
                Answer::Found(Outcome::Fallback, Object::Json(fallback.as_bytes()))
            }
            Place::Absent(outcome) => Answer::Absent(*outcome),
            Place::NullId => Answer::Absent(Outcome::Hit),
            Place::Failed(failure) | Place::BadId(failure) => Answer::Failed(failure),
            Place::Open => Answer::Failed(&Failure::Timeout),
        }
    }

    /// Leaves only its outcome, if it has memory of its own.
    #[inline]
    pub fn let_go(&mut self) {
        match self {
            Place::LongRow(_, row) => *row = Box::default(),
            Place::Document(_, json) => *json = Vec::new(),
            _ => {}
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        match self {
            Place::Row(outcome, _)
            | Place::LongRow(outcome, _)
            | Place::Document(outcome, _)
            | Place::Absent(outcome) => Some(*outcome),
            Place::Fallback => Some(Outcome::Fallback),
            Place::Failed(_) => Some(Outcome::Refused),
            Place::Open | Place::NullId | Place::BadId(_) => None,
        }
    }
}
