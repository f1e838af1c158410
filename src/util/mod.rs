//! Plumbing that is not particular to Seawall.

pub mod disk;
mod live;
mod rounds;
pub mod varint;

pub use self::live::Live;
pub use self::rounds::Rounds;
