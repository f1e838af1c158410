//! Loads rows before anyone asks for them, and scans keys for the filters.

mod flush_log;
mod job;
mod rewarm;
mod scan;
mod warmer;

pub use self::job::{Job, JobReport, JobState, Jobs, MAX_RUNNING};
pub use self::rewarm::keep_warm;
pub use self::scan::keep_filters;
pub use self::warmer::{Selection, run, run_first};
