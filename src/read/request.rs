//! What a read asks for besides its ids, and why it may get no answers at all.

use std::time::Duration;

use crate::catalog::Listings;
use crate::load::Failure;
use crate::model::key::BadKey;

pub const MAX_IDS: usize = 1000;

#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// Reflect every commit that finished before the request arrived, or fail.
    pub strict: bool,
    /// Give nothing as fresh that may be further behind than this.
    pub max_age: Option<Duration>,
    /// A bad id fails alone, and not the whole read.
    pub partial: bool,
}

/// Why a read has no answers at all.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{name} is not among the tables in the settings{hint}")]
    UnknownName { name: String, hint: String },
    /// `index` says which id it is, if the fault lies in just one of several.
    #[error("{why}")]
    BadId { why: BadKey, index: Option<usize> },
    #[error("a batch may hold {MAX_IDS} ids at most")]
    TooManyIds,
    #[error("a batch's rows may come to {mebibytes} MiB at most")]
    TooLarge { mebibytes: usize },
    #[error(transparent)]
    Refused(Failure),
}

impl ReadError {
    #[cold]
    pub fn unknown_name(name: &str, listings: &Listings) -> ReadError {
        let alike = listings.keys().find(|known| known.eq_ignore_ascii_case(name));
        let hint = alike.map(|known| format!("; did you mean {known}?")).unwrap_or_default();
        ReadError::UnknownName { name: format!("{name:.200}"), hint }
    }
}

impl From<BadKey> for ReadError {
    fn from(why: BadKey) -> ReadError {
        ReadError::BadId { why, index: None }
    }
}
