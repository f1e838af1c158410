//! What a PostgreSQL or MySQL URL says.

use std::time::Duration;

use super::hosts::{Host, LastChoice, ServerRole};
use super::session::SessionOptions;
use super::tls::Tls;
use crate::config::values::Secret;

/// How to reach PostgreSQL or MySQL. What is `None` is left to the driver's default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    pub hosts: Vec<Host>,
    pub role: ServerRole,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub database: Option<String>,
    pub tls: Tls,
    pub session: SessionOptions,
    /// The time in which one of several hosts must be found. It is `None` with a single host.
    pub timeout: Option<Duration>,
    pub last_choice: LastChoice,
}
