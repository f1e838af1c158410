//! What a read asks for besides its ids, and why it may get no answers at all.

use std::time::Duration;

use super::{ClientId, MAX_DOCUMENT_ROWS};
use crate::catalog::Catalog;
use crate::config::select::BadSelect;
use crate::load::Failure;
use crate::model::key::BadKey;

pub const MAX_IDS: usize = 1000;

/// What is read.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    /// A table's, a list's or a document's.
    pub name: &'a str,
    pub select: Option<&'a str>,
    pub page: Option<Page>,
}

/// A part of a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Page {
    pub offset: usize,
    pub limit: Option<usize>,
}

impl<'a> Subject<'a> {
    #[inline]
    pub fn whole(name: &'a str) -> Subject<'a> {
        Subject { name, select: None, page: None }
    }

    #[inline]
    pub(super) fn is_whole(&self) -> bool {
        self.select.is_none() && self.page.is_none()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// Reflect every commit that finished before the request arrived, or fail.
    pub strict: bool,
    /// Give nothing as fresh that may be further behind than this.
    pub max_age: Option<Duration>,
    /// A bad id fails alone, and not the whole read.
    pub partial: bool,
    /// The answer can't be marked, so a stale copy, a fallback or a document that should have been one
    /// moment and isn't fails instead.
    pub fresh_only: bool,
    /// The keys are those of a document's links, to which an old absence is a stale copy.
    pub is_linked: bool,
    /// Whose rights and share of the budget apply. With none, everything may be read.
    pub client: Option<ClientId>,
}

impl ReadOptions {
    pub(super) fn takes_stale(self) -> bool {
        !self.strict && !self.fresh_only
    }
}

/// Why a read has no answers at all.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    UnknownName(String),
    #[error("the client {client} may not read {name:.200}")]
    Forbidden { client: String, name: String },
    /// `index` says which id it is, if the fault lies in just one of several.
    #[error("{why}")]
    BadId { why: BadKey, index: Option<usize> },
    #[error("select: {0}")]
    BadSelect(BadSelect),
    #[error("limit and offset are for lists")]
    NotAList,
    #[error("a batch may hold {MAX_IDS} ids at most")]
    TooManyIds,
    #[error(
        "an answer may hold {MAX_DOCUMENT_ROWS} rows at most, with those of its links; each 16 KiB \
         of the rows and lists that it is made from counts as one more"
    )]
    TooManyRows,
    #[error("an answer's rows may come to {mebibytes} MiB at most")]
    TooLarge { mebibytes: usize },
    #[error(transparent)]
    Refused(Failure),
}

impl ReadError {
    #[cold]
    pub fn unknown_name(name: &str, catalog: &Catalog) -> ReadError {
        let (listings, documents) = (catalog.by_name(), catalog.documents());
        let mut known =
            listings.keys().map(|name| &**name).chain(documents.keys().map(String::as_str));
        let alike = known.find(|known| known.eq_ignore_ascii_case(name));
        let unknown =
            format!("{name:.200} is not among the tables, lists and documents in the settings");
        ReadError::UnknownName(match alike {
            Some(known) if known == name => {
                format!(
                    "{name} is a document, which has no entries of its own: name its tables and lists"
                )
            }
            Some(known) => format!("{unknown}; did you mean {known}?"),
            None => unknown,
        })
    }
}

impl From<BadKey> for ReadError {
    fn from(why: BadKey) -> ReadError {
        ReadError::BadId { why, index: None }
    }
}
