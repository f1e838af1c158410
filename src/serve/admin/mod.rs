//! The admin listener, and the probe listener's part of it.

mod console;
mod degrade;
mod entries;
mod history;
mod metrics;
mod openapi;
mod overview;
mod router;
mod schemas;
mod state;
pub mod status;
pub mod top;
mod typed_reads;
mod warmup;

pub use self::degrade::Degrade;
pub use self::history::record_history;
pub use self::overview::Reloaded;
pub use self::router::{probe_router, router};
pub use self::state::{Admin, Scope};
