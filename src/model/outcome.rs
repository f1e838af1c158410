//! How a read ended. One enum feeds the `Cache-Status` header, the metrics and the console.

use strum::EnumCount;

/// How a read ended, from best to worst: a batch reports its worst member's.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    EnumCount,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    /// A fresh row, from memory.
    #[default]
    Hit,
    /// Absent, by the negative cache.
    Negative,
    /// Absent, by the Bloom filter.
    Filter,
    /// From the shared tier.
    Shared,
    /// From the database, on another request's query.
    Collapsed,
    /// From the database.
    Miss,
    /// From the database, because the switch is on `bypass`.
    Bypass,
    /// Past its time, because the database can't be asked.
    Stale,
    /// The table's static fallback.
    Fallback,
    /// A 503.
    Refused,
}

impl Outcome {
    /// Whether memory alone gave it, as fresh.
    pub fn is_from_memory(self) -> bool {
        matches!(self, Outcome::Hit | Outcome::Negative | Outcome::Filter)
    }
}
