//! What is known not to exist: single keys that the database lacked, and all that a filter rejects.
//!
//! Both only give evidence, with its age. Whether it is enough for a 404 is the reader's question.

mod filter;
mod negative;

pub use self::filter::{Filter, SavedFilter, filter_bytes};
pub use self::negative::NegativeCache;
