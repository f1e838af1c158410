//! Warm-ups as an operator sees them: progress, an end, and a way to cancel.

use std::collections::{BTreeMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::guard::Refusal;

pub const MAX_RUNNING: usize = 16;
const REMEMBERED: usize = 64;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, utoipa::ToSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum JobState {
    Running,
    Done,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct JobReport {
    pub id: u64,
    /// Null for every table.
    pub table: Option<String>,
    pub state: JobState,
    /// Rows stored so far.
    pub rows: u64,
    /// A guess at the rows that there are to read.
    pub total: u64,
    /// For the start-up warm-up, the rows that the snapshot had put in memory before it began.
    #[serde(default)]
    pub restored: u64,
    /// Why it is paused, or ended early.
    pub detail: Option<String>,
}

/// How a job's work ended, from best to worst.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ended {
    Complete,
    MemoryFull,
    Failed(String),
}

#[derive(Default)]
pub(super) struct Progress {
    pub rows: AtomicU64,
    pub total: AtomicU64,
    pub restored: AtomicU64,
}

pub struct Job {
    id: u64,
    table: Option<String>,
    pub(super) progress: Progress,
    end: Mutex<(JobState, Option<String>)>,
    /// The tables that it may not read just now, and why.
    pauses: Mutex<BTreeMap<String, Refusal>>,
    cancel: CancellationToken,
}

impl Job {
    pub fn report(&self) -> JobReport {
        let (state, mut detail) = self.end.lock().clone();
        if state == JobState::Running {
            detail = self.pause().map(|why| format!("paused: {why}"));
        }
        let rows = self.progress.rows.load(Relaxed);
        JobReport {
            id: self.id,
            table: self.table.clone(),
            state,
            rows,
            total: self.progress.total.load(Relaxed).max(rows),
            restored: self.progress.restored.load(Relaxed),
            detail,
        }
    }

    pub(super) fn set_pause(&self, table: &str, why: Option<Refusal>) {
        let mut pauses = self.pauses.lock();
        match why {
            Some(why) => pauses.insert(table.into(), why),
            None => pauses.remove(table),
        };
    }

    fn pause(&self) -> Option<Refusal> {
        self.pauses.lock().values().next().copied()
    }

    pub fn cancel(&self) {
        self.finish(JobState::Cancelled, None);
        self.cancel.cancel();
    }

    pub(super) async fn run(&self, deadline: Duration, work: impl Future<Output = Ended>) {
        let work = async {
            match tokio::time::timeout(deadline, AssertUnwindSafe(work).catch_unwind()).await {
                Ok(Ok(ended)) => ended,
                Ok(Err(_)) => Ended::Failed("it crashed; see the log".into()),
                Err(_) => Ended::Failed(match self.pause() {
                    Some(why) => format!("it was still paused at warm.deadline: {why}"),
                    None => "warm.deadline passed".into(),
                }),
            }
        };
        match self.cancel.run_until_cancelled(work).await {
            None => {}
            Some(Ended::Complete) => self.finish(JobState::Done, None),
            Some(Ended::MemoryFull) => self.finish(JobState::Done, Some("memory is full".into())),
            Some(Ended::Failed(problem)) => self.finish(JobState::Failed, Some(problem)),
        }
    }

    fn finish(&self, state: JobState, detail: Option<String>) {
        let mut end = self.end.lock();
        if end.0 == JobState::Running {
            tracing::info!(job = self.id, %state, rows = self.progress.rows.load(Relaxed), detail, "warm-up ended");
            *end = (state, detail);
        }
    }

    fn is_running(&self) -> bool {
        self.end.lock().0 == JobState::Running
    }
}

#[derive(Default)]
pub struct Jobs(Mutex<VecDeque<Arc<Job>>>);

impl Jobs {
    /// `None` if too many are running.
    pub fn open(&self, table: Option<String>) -> Option<Arc<Job>> {
        let mut jobs = self.0.lock();
        if jobs.iter().filter(|job| job.is_running()).count() >= MAX_RUNNING {
            return None;
        }
        let id = jobs.back().map_or(1, |last| last.id + 1);
        if let Some(oldest) =
            jobs.iter().position(|job| !job.is_running()).filter(|_| jobs.len() >= REMEMBERED)
        {
            jobs.remove(oldest);
        }
        jobs.push_back(Arc::new(Job {
            id,
            table,
            progress: Progress::default(),
            end: Mutex::new((JobState::Running, None)),
            pauses: Mutex::default(),
            cancel: CancellationToken::new(),
        }));
        jobs.back().cloned()
    }

    pub fn get(&self, id: u64) -> Option<Arc<Job>> {
        self.0.lock().iter().find(|job| job.id == id).cloned()
    }

    pub fn reports(&self) -> Vec<JobReport> {
        self.0.lock().iter().map(|job| job.report()).collect()
    }

    pub fn cancel_all(&self) {
        self.0.lock().iter().for_each(|job| job.cancel());
    }
}
