//! Opens each driver's connection to the database that a URL names.

mod certificates;
mod hosts;
mod mysql;
mod postgres;
mod replication;

pub use self::mysql::binlog;
pub(super) use self::mysql::mysql;
pub(super) use self::postgres::postgres;
pub use self::replication::{APPLICATION_NAME, Wire};
