//! `seawall warm`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::client::{Client, Refused};
use super::id_list::{self, Id};
use super::say;
use crate::load::warm::{JobReport, JobState};

pub async fn run(
    client: Client,
    mut table: Option<String>,
    ids: Option<PathBuf>,
) -> anyhow::Result<()> {
    let (mut key, mut listed) = (Vec::new(), None);
    if let Some(path) = ids {
        let mut tables = client.status().await?.tables;
        let only = tables.keys().next().filter(|_| tables.len() == 1).cloned();
        let name = table.insert(
            table.clone().or(only).context("say which table the ids are of, with --table")?,
        );
        key = tables
            .remove(name)
            .with_context(|| format!("{name} is not among the sidecar's tables"))?
            .key;
        listed = Some(id_list::read(&path, &key)?);
    }
    let ids = listed.as_deref().unwrap_or_default();
    let form = || {
        format!(
            "a line is one {0}, unless the first is a CSV header that names {0}",
            key.join(" and ")
        )
    };
    let name_the_line = |error: anyhow::Error| match error.downcast_ref::<Refused>() {
        Some(Refused { detail, index: Some(index) }) if *index < ids.len() => {
            let why = detail.split_once(": ").map_or(detail.as_str(), |(_, why)| why);
            anyhow!("{}: {why}; {}", ids[*index], form())
        }
        _ => error,
    };
    let parts =
        listed.as_ref().map(|ids| ids.iter().map(|Id { parts, .. }| parts).collect::<Vec<_>>());
    let started = client
        .call(Method::POST, "/admin/warmup", Some(json!({ "table": table, "ids": parts })))
        .await;
    let JobReport { state, rows, detail, .. } =
        watch(&client, started.map_err(name_the_line)?).await?;

    if let (JobState::Done, 0, None, Some(first)) = (state, rows, &detail, ids.first()) {
        bail!("none of the ids has a row, beginning with {first}; {}", form());
    }
    let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
    ensure!(state == JobState::Done, "the warm-up {state} after {rows} row(s){detail}");
    let of_asked = listed.map(|ids| format!(" for {} id(s)", ids.len())).unwrap_or_default();
    say(format_args!("Warmed {rows} row(s){of_asked}{detail}."))
}

/// Shows progress until the job ends. Ctrl-C cancels it.
async fn watch(client: &Client, mut job: JobReport) -> anyhow::Result<JobReport> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} rows, {elapsed}")?;
    let (bar, path) = (ProgressBar::new(0).with_style(style), format!("/admin/warmup/{}", job.id));
    let (mut interrupt, mut said) = (signal(SignalKind::interrupt())?, None);
    while job.state == JobState::Running {
        bar.set_length(job.total);
        bar.set_position(job.rows);
        if let Some(pause) = job.detail.filter(|pause| said.as_ref() != Some(pause)) {
            bar.suspend(|| eprintln!("{}", said.insert(pause)));
        }
        let interrupted =
            tokio::time::timeout(Duration::from_millis(50), interrupt.recv()).await.is_ok();
        job = client
            .call(if interrupted { Method::DELETE } else { Method::GET }, &path, None)
            .await?;
    }
    bar.finish_and_clear();
    Ok(job)
}
