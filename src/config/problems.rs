//! The error that loading settings gives.

use std::fmt::{self, Display};

/// Everything that is wrong with the settings, each with its place.
#[derive(Debug, thiserror::Error)]
pub struct Problems(pub Vec<String>);

impl Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_slice() {
            [one] => f.write_str(one),
            many => write!(f, "{} problems:\n  {}", many.len(), many.join("\n  ")),
        }
    }
}
