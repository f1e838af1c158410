//! Loads rows before anyone asks for them, and scans keys for the filters.

mod job;
mod scan;
mod warmer;

pub use self::job::{Job, JobReport, JobState, Jobs, MAX_RUNNING};
pub use self::scan::keep_filters;
pub use self::warmer::{Selection, run, run_first};
