//! Seawall.

pub mod clock;
