//! `seawall warm`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::client::{Client, Refused};
use super::id_list::{self, ListedId};
use super::say;
use crate::load::warm::{JobReport, JobState};

pub async fn run(
    client: Client,
    table: Option<String>,
    ids: Option<PathBuf>,
) -> anyhow::Result<()> {
    let Some(path) = ids else {
        let job = start(&client, json!({ "table": table, "ids": null })).await?;
        return report(watch(&client, job).await?, "");
    };
    let list = IdList::read(&client, table, &path).await?;
    let parts: Vec<_> = list.ids.iter().map(|id| &id.parts).collect();
    let job = start(&client, json!({ "table": list.table, "ids": parts }))
        .await
        .map_err(|error| list.name_the_line(error))?;
    let job = watch(&client, job).await?;

    let found_nothing = job.state == JobState::Done && job.rows == 0 && job.detail.is_none();
    if found_nothing && let Some(first) = list.ids.first() {
        bail!("none of the ids has a row, beginning with {first}; {}", list.expected_form());
    }
    report(job, &format!(" for {} id(s)", list.ids.len()))
}

/// The ids of a file, and the table that they are of.
struct IdList {
    table: String,
    key_columns: Vec<String>,
    ids: Vec<ListedId>,
}

impl IdList {
    /// The table need not be named if the sidecar serves only one.
    async fn read(client: &Client, table: Option<String>, path: &Path) -> anyhow::Result<IdList> {
        let mut tables = client.status().await?.tables;
        let only_table = if tables.len() == 1 { tables.keys().next().cloned() } else { None };
        let table = table.or(only_table).context("say which table the ids are of, with --table")?;
        let status = tables
            .remove(&table)
            .with_context(|| format!("{table} is not among the sidecar's tables"))?;
        let ids = id_list::read(path, &status.key)?;
        Ok(IdList { table, key_columns: status.key, ids })
    }

    fn expected_form(&self) -> String {
        let key = self.key_columns.join(" and ");
        format!("a line is one {key}, unless the first is a CSV header that names {key}")
    }

    /// The sidecar refuses an id by its index in the request. This names its line in the file.
    fn name_the_line(&self, error: anyhow::Error) -> anyhow::Error {
        match error.downcast_ref::<Refused>() {
            Some(Refused { detail, index: Some(index) }) if *index < self.ids.len() => {
                let why = detail.split_once(": ").map_or(detail.as_str(), |(_, why)| why);
                anyhow!("{}: {why}; {}", self.ids[*index], self.expected_form())
            }
            _ => error,
        }
    }
}

async fn start(client: &Client, order: serde_json::Value) -> anyhow::Result<JobReport> {
    client.call(Method::POST, "/admin/warmup", Some(order)).await
}

/// Shows progress until the job ends. Ctrl-C cancels it.
async fn watch(client: &Client, mut job: JobReport) -> anyhow::Result<JobReport> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} rows, {elapsed}")?;
    let bar = ProgressBar::new(0).with_style(style);
    let path = format!("/admin/warmup/{}", job.id);
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut last_shown = None;
    while job.state == JobState::Running {
        bar.set_length(job.total);
        bar.set_position(job.rows);
        // A running job's detail says why it is paused. It is shown only when it changes.
        if let Some(pause) = job.detail
            && last_shown.as_ref() != Some(&pause)
        {
            bar.suspend(|| eprintln!("{pause}"));
            last_shown = Some(pause);
        }
        let interrupted = tokio::time::timeout(Duration::from_millis(50), interrupt.recv()).await;
        let method = if interrupted.is_ok() { Method::DELETE } else { Method::GET };
        job = client.call(method, &path, None).await?;
    }
    bar.finish_and_clear();
    Ok(job)
}

/// Says how a job ended, and fails unless it is done. `for_ids` follows the count of rows.
fn report(job: JobReport, for_ids: &str) -> anyhow::Result<()> {
    let JobReport { state, rows, detail, .. } = job;
    let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
    ensure!(state == JobState::Done, "the warm-up {state} after {rows} row(s){detail}");
    say(format_args!("Warmed {rows} row(s){for_ids}{detail}."))
}
