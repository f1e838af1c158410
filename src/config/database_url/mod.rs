//! A database's URL, parsed once for every driver.
//!
//! Each option is honoured, or is known to concern only another client's pool or driver, or is
//! refused by name. No message quotes a value, since any value may be a secret.

mod hosts;
mod options;
mod parsed;
mod parts;
mod scheme;
mod server;
mod session;
mod sqlite;
#[cfg(test)]
mod tests;
mod tls;
mod unused;
mod words;

pub use self::hosts::{Host, LastChoice, ServerRole};
pub use self::parsed::DatabaseUrl;
pub use self::server::Server;
pub use self::session::SessionOptions;
pub use self::tls::{Tls, TlsMode};
