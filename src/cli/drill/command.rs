//! `seawall drill`.

use crate::cli::{say, table};
use crate::config::Settings;

pub async fn run(settings: Settings, json: bool) -> anyhow::Result<()> {
    let progress = indicatif::ProgressBar::new_spinner();
    progress.enable_steady_tick(std::time::Duration::from_millis(100));
    let announce = |name: &str| match progress.is_hidden() {
        true => eprintln!("rehearsing: {name}"),
        false => progress.set_message(format!("rehearsing: {name}")),
    };
    let report = crate::cli::drill::run(settings, announce).await;
    progress.finish_and_clear();
    let report = report?;
    if json {
        say(serde_json::to_string_pretty(&report)?)?;
    } else {
        let heads = [
            "rehearsal",
            "requests",
            "fresh",
            "stale",
            "refused",
            "p99 ms",
            "peak queries/s",
            "unprotected",
            "promises",
        ];
        let rows = report.rehearsals.iter().map(|result| {
            let counts = [result.requests, result.fresh, result.stale, result.refused]
                .map(|count| count.to_string());
            let load = [
                format!("{:.1}", result.p99_ms),
                result.peak_queries_per_second.to_string(),
                result.unprotected_queries_per_second.to_string(),
            ];
            let verdict =
                if result.broken.is_empty() { "kept".into() } else { result.broken.join("; ") };
            [result.name.into()].into_iter().chain(counts).chain(load).chain([verdict]).collect()
        });
        say(table::render(&heads, rows))?;
        say(format_args!(
            "\nThe budget is {} queries a second. \"fresh\" counts 404s too. \"unprotected\" is one query for\neach read that found no fresh row.",
            report.budget
        ))?;
    }
    anyhow::ensure!(report.passed, "a promise was broken");
    Ok(())
}
