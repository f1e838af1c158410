//! What `status` and `top` say of why reads miss, and of whether more memory would help.

use bytesize::ByteSize;
use strum::IntoEnumIterator;

use super::say;
use crate::model::stats::MissCause;
use crate::serve::admin::status::{Prospect, Status};

/// The causes are those of `only` that table, if one is named.
pub fn explain(status: &Status, only: Option<&str>) -> anyhow::Result<()> {
    let tables = || status.tables.iter().filter(|(name, _)| only.is_none_or(|only| only == *name));
    let count = |cause: MissCause| {
        let cause: &str = cause.into();
        let count: u64 = tables().filter_map(|(_, table)| table.miss_causes.get(cause)).sum();
        format!("{count} {}", cause.replace('_', " "))
    };
    say(format_args!("misses    {}", MissCause::iter().map(count).collect::<Vec<_>>().join(", ")))?;

    let Some(forecast) = &status.forecast else {
        return say("hits      too few reads lately to tell whether more memory would help");
    };
    let prospect = |Prospect { memory_bytes, hit_ratio }: &Prospect| {
        format!("{:.1}% with {}", 100.0 * hit_ratio, ByteSize(*memory_bytes as u64))
    };
    say(format_args!("hits      {}", forecast.iter().map(prospect).collect::<Vec<_>>().join(", ")))
}
