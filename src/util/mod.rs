//! Plumbing that knows nothing of Seawall.

pub mod disk;
pub mod varint;
