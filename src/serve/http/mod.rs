//! Reads over HTTP. It only translates between HTTP and the [`Reader`](crate::read::Reader).

pub mod directory;
pub mod ids;
mod options;
mod respond;
mod service;

pub use self::service::Reads;
