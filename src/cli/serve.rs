//! `seawall serve`: runs a sidecar until a signal stops it.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::Sidecar;
use crate::config::Sources;
use crate::model::clock::Clock;

/// For how long `serve` has run, which is cheaper to read than a clock.
static SECONDS: AtomicU32 = AtomicU32::new(0);

/// Gives this thread's free pages back to the system, at most once a second. The allocator keeps
/// pages for each thread, and left alone gives them back only when that thread is next busy.
pub fn give_back_pages() {
    thread_local!(static LAST: Cell<u32> = const { Cell::new(0) });
    let now = SECONDS.load(Relaxed);
    if LAST.get() != now {
        LAST.set(now);
        mimalloc::collect(true);
    }
}

/// Calls `when_ready` once start-up warm-up has ended.
pub async fn run(
    sources: Sources,
    when_ready: impl FnOnce(&Sidecar) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let settings = sources.load()?;
    let [mut hangup, mut terminate, mut interrupt] = [
        signal(SignalKind::hangup())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    ];
    // The usual soft limit of 1,024 files is far below the limit on connections.
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let mut sidecar = Sidecar::start(settings, Clock::new()).await?;
    sidecar.set_sources(sources);
    let probes = sidecar.probe_address().map(tracing::field::display);
    let resp = sidecar.resp_address().map(tracing::field::display);
    tracing::info!(reads = %sidecar.address(), resp, admin = %sidecar.admin_address(), probes, "listening");
    let ready = sidecar.ready();
    let mut when_ready = Some(when_ready);
    tokio::pin!(ready);
    let mut each_second = tokio::time::interval(std::time::Duration::from_secs(1));
    loop {
        tokio::select! {
            () = &mut ready, if when_ready.is_some() => {
                tracing::info!("ready");
                when_ready.take().map(|announce| announce(&sidecar)).transpose()?;
            }
            _ = hangup.recv() => {
                // A refusal is in the log, and a signal has nobody to answer.
                _ = sidecar.reload_from_sources().await;
            }
            _ = each_second.tick() => {
                SECONDS.fetch_add(1, Relaxed);
                give_back_pages();
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            () = sidecar.broken() => anyhow::bail!("a background task crashed, so answers could no longer be trusted"),
        }
    }
    tracing::info!("draining");
    tokio::select! {
        () = sidecar.stop() => Ok(()),
        _ = interrupt.recv() => anyhow::bail!("interrupted while draining"),
    }
}
