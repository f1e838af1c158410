//! The values that every other part speaks of. Nothing here does any I/O.

pub mod clock;
pub mod flush;
pub mod key;
pub mod outcome;
pub mod row;
pub mod sorting;
pub mod stats;
