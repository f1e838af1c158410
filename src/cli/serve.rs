//! `seawall serve`: runs a sidecar until a signal stops it.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::Sidecar;
use crate::clock::Clock;
use crate::config::Sources;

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
    let probes = sidecar.probe_address().map(tracing::field::display);
    tracing::info!(reads = %sidecar.address(), admin = %sidecar.admin_address(), probes, "listening");
    let (ready, mut when_ready) = (sidecar.ready(), Some(when_ready));
    tokio::pin!(ready);
    let mut each_second = tokio::time::interval(std::time::Duration::from_secs(1));
    loop {
        tokio::select! {
            () = &mut ready, if when_ready.is_some() => {
                tracing::info!("ready");
                when_ready.take().map(|announce| announce(&sidecar)).transpose()?;
            }
            _ = hangup.recv() => match async { sidecar.reload(sources.load()?).await }.await {
                Ok(()) => tracing::info!("reloaded the settings"),
                Err(error) => tracing::error!("the old settings stay: {error:#}"),
            },
            // The allocator gives freed pages back only when it is next busy.
            _ = each_second.tick() => mimalloc::collect(true),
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
