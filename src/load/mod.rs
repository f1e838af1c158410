//! Loads.

pub mod audit;
pub mod by_keys;
pub mod fetcher;
pub mod flights;
pub mod loader;
pub mod warm;
