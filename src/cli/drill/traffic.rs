//! Sends a rehearsal's requests over loopback, and tallies what came back and what it cost.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::Serialize;

use crate::guard::Guard;

const SAMPLE_EVERY: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Rehearsal {
    pub name: &'static str,
    pub requests: usize,
    /// A row or a 404, within its freshness bound.
    pub fresh: usize,
    /// A stale copy or the fallback, marked as such.
    pub stale: usize,
    pub refused: usize,
    pub p99_ms: f64,
    pub slowest_ms: f64,
    pub queries: u64,
    pub peak_queries_per_second: u64,
    /// One query for each read that found no fresh row in memory, in the busiest second.
    pub unprotected_queries_per_second: u64,
    /// The promises that broke.
    pub broken: Vec<String>,
    /// Places in the list of URLs that got a 404, and that got no row at all.
    #[serde(skip)]
    pub absent: Vec<usize>,
    #[serde(skip)]
    pub unanswered: Vec<usize>,
}

struct Reply {
    url: usize,
    at: Instant,
    took: Duration,
    status: u16,
    source: String,
}

pub struct Traffic<'a> {
    pub client: &'a reqwest::Client,
    pub guard: &'a Guard,
}

/// How hard and how long: each URL once, or until `limit`; with `repeat`, round and round until then.
#[derive(Clone, Copy)]
pub struct Pace {
    pub callers: usize,
    pub limit: Duration,
    pub repeat: bool,
}

impl Traffic<'_> {
    pub async fn send(&self, name: &'static str, urls: &[String], pace: Pace) -> Rehearsal {
        let next = AtomicUsize::new(0);
        let began = Instant::now();
        let caller = async || {
            let mut replies = Vec::new();
            while began.elapsed() < pace.limit && !urls.is_empty() {
                let turn = next.fetch_add(1, Relaxed);
                if turn >= urls.len() && !pace.repeat {
                    break;
                }
                replies.push(self.get(urls, turn % urls.len()).await);
            }
            replies
        };
        let queries = || (Instant::now(), self.guard.counters.queries.load(Relaxed));
        let mut counts = vec![queries()];
        let sampler = async {
            loop {
                tokio::time::sleep(SAMPLE_EVERY).await;
                counts.push(queries());
            }
        };
        let replies = tokio::select! {
            replies = join_all((0..pace.callers).map(|_| caller())) => replies,
            never = sampler => never,
        };
        counts.push(queries());
        tally(name, replies.into_iter().flatten().collect(), &counts)
    }

    async fn get(&self, urls: &[String], url: usize) -> Reply {
        let at = Instant::now();
        let answered = async {
            let response = self.client.get(&urls[url]).send().await.ok()?;
            let source = response
                .headers()
                .get("cache-status")
                .and_then(|value| value.to_str().ok())
                .unwrap_or_default()
                .to_owned();
            let status = response.status().as_u16();
            response.bytes().await.ok().map(|_| (status, source))
        };
        let (status, source) = answered.await.unwrap_or_default();
        Reply { url, at, took: at.elapsed(), status, source }
    }
}

fn tally(name: &'static str, mut replies: Vec<Reply>, queries: &[(Instant, u64)]) -> Rehearsal {
    let is_marked =
        |reply: &&Reply| reply.source.ends_with("stale") || reply.source.ends_with("fallback");
    let is_answer = |reply: &&Reply| matches!(reply.status, 200 | 400 | 404);
    let urls_where = |test: fn(u16) -> bool| {
        replies.iter().filter(|reply| test(reply.status)).map(|reply| reply.url).collect()
    };
    let (absent, unanswered) =
        (urls_where(|status| status == 404), urls_where(|status| status != 200));
    let (stale, answered) =
        (replies.iter().filter(is_marked).count(), replies.iter().filter(is_answer).count());

    replies.sort_by_key(|reply| reply.at);
    let missed = replies.iter().filter(|reply| {
        !reply.source.starts_with("seawall; hit") || reply.source.contains("detail")
    });
    let unprotected: Vec<_> = missed.map(|reply| reply.at).zip(1..).collect();
    let unprotected: Vec<_> =
        unprotected.first().map(|(at, _)| (*at, 0)).into_iter().chain(unprotected).collect();

    replies.sort_by_key(|reply| reply.took);
    let millis =
        |rank: usize| replies.get(rank).map_or(0.0, |reply| reply.took.as_secs_f64() * 1e3);
    Rehearsal {
        name,
        requests: replies.len(),
        fresh: answered - stale,
        stale,
        refused: replies.len() - answered,
        p99_ms: millis(replies.len() * 99 / 100),
        slowest_ms: millis(replies.len().saturating_sub(1)),
        queries: queries.last().zip(queries.first()).map_or(0, |(last, first)| last.1 - first.1),
        peak_queries_per_second: busiest_second(queries),
        unprotected_queries_per_second: busiest_second(&unprotected),
        broken: Vec::new(),
        absent,
        unanswered,
    }
}

/// The most that a running count rose within any one second.
fn busiest_second(counts: &[(Instant, u64)]) -> u64 {
    let rise = |&(at, count): &(Instant, u64)| {
        let start = counts.partition_point(|(earlier, _)| *earlier + Duration::from_secs(1) < at);
        count - counts[start].1
    };
    counts.iter().map(rise).max().unwrap_or(0)
}
