//! Puts the parts together, and starts, reloads and stops one sidecar.

mod lifecycle;
mod parts;
mod reload;
mod troubles;
mod upkeep;
mod webhook;

pub use self::lifecycle::{CantListen, Sidecar};
pub use self::parts::Parts;
