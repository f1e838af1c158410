//! Saves the cache to a file and reads it back, for restarts that are warm and right.
//!
//! A restored row is only a stale copy until the feed has replayed all that came after the
//! snapshot's position. Where it can't, the snapshot's keys are loaded afresh instead.

pub mod format;
mod restore;
mod write;

pub use self::restore::Restored;
pub use self::write::{Snapshots, Written};
