//! `seawall status`.

use std::time::Duration;

use bytesize::ByteSize;

use super::client::Client;
use super::{misses, say, table};
use crate::model::outcome::Outcome;
use crate::serve::admin::status::{BreakerState, DatabaseStatus, Status, TableStatus};

pub async fn run(client: Client, as_json: bool) -> anyhow::Result<()> {
    let status = client.status().await?;
    if as_json {
        return say(serde_json::to_string_pretty(&status)?);
    }
    let Status { version, level, reason, switch, memory, .. } = &status;
    let state = if status.ready { "ready" } else { "warming up" };
    let uptime = humantime::format_duration(Duration::from_secs(status.uptime_seconds as u64));
    say(format_args!(
        "seawall {version}, {state}, up {uptime}\nlevel     {level}: {reason}\nswitch    {switch}"
    ))?;
    for trouble in &status.troubles {
        say(format_args!("trouble   {trouble}"))?;
    }
    let DatabaseStatus { url, breaker, queries, failures, budget, .. } = &status.database;
    say(format_args!(
        "database  {url}: breaker {breaker}, {queries} queries, {failures} failed, budget {budget:.0} a second"
    ))?;
    let [used, max] = [memory.used_bytes, memory.max_bytes].map(|bytes| ByteSize(bytes as u64));
    say(format_args!("memory    {used} of {max}, {} entries", memory.entries))?;
    misses::explain(&status, None)?;
    if let Some(shared) = &status.shared {
        let state = if shared.connected { "connected" } else { "out of touch" };
        say(format_args!("shared    {state}, in a fleet of {}", shared.members))?;
    }
    let heads = ["table", "entries", "reads", "hit %", "mode", "feed", "filter", "note"];
    say(format_args!("\n{}", table::render(&heads, status.tables.iter().map(row))))
}

fn row((name, table): (&String, &TableStatus)) -> Vec<String> {
    let reads: u64 = table.reads.values().sum();
    let from_memory = [Outcome::Hit, Outcome::Negative, Outcome::Filter];
    let hits: u64 =
        from_memory.iter().filter_map(|outcome| table.reads.get(<&str>::from(outcome))).sum();
    let lag = table.feed.lag_ms.map(|lag| format!(", {lag} ms")).unwrap_or_default();
    let failing =
        (table.breaker == BreakerState::Open).then_some("its queries keep failing; see the log");
    let note = table
        .problem
        .as_deref()
        .or(failing)
        .or(table.feed.warning.as_deref())
        .or(table.feed.advice.as_deref());
    vec![
        name.clone(),
        table.entries.to_string(),
        reads.to_string(),
        format!("{:.1}", 100.0 * hits as f64 / reads.max(1) as f64),
        table.mode.to_string(),
        format!("{}{lag}", table.feed.state),
        table.filter.state.to_string(),
        note.unwrap_or_default().into(),
    ]
}
