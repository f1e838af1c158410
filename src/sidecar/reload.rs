//! Takes on new settings and keeps the cache, or changes nothing and says why.

use std::time::Duration;

use anyhow::bail;

use super::Parts;
use crate::catalog::{self, Startup};
use crate::config::{Problems, Settings};
use crate::fleet::Tier;

const PATIENCE: Duration = Duration::from_secs(10);

pub async fn reload(parts: &Parts, settings: Settings) -> anyhow::Result<()> {
    let fixed = needing_restart(&parts.settings.get(), &settings);
    if !fixed.is_empty() {
        bail!("{} can't change without a restart", fixed.join(", "));
    }
    settings.shared.as_ref().map(Tier::check).transpose()?;
    match catalog::examine(&settings).await {
        Ok(examined) => examined.connection.close().await,
        Err(Startup::Refused(problems)) => bail!(Problems(problems)),
        // An outage must not hold up a rotated token or a lowered budget.
        Err(Startup::Unreachable(_)) => {}
    }
    let cache = parts.cache.clone();
    tokio::task::spawn_blocking(move || cache.set_limits(settings.cache)).await?;

    parts.pool.reconfigure(settings.database.clone());
    parts.catalog.list(&settings, &parts.guard);
    parts.settings.set(settings);
    parts.guard.reconfigure();
    // The follower connects by the new URL, and then the describer takes up any new tables.
    parts.barrier.wait(parts.clock.now(), PATIENCE).await;
    parts.catalog.descriptions.wait(parts.clock.now(), PATIENCE).await;
    Ok(())
}

fn needing_restart(old: &Settings, new: &Settings) -> Vec<&'static str> {
    let same = [
        ("listen", old.reads.listen == new.reads.listen),
        ("resp.listen", old.resp_listen == new.resp_listen),
        ("admin.listen", old.admin.listen == new.admin.listen),
        ("probe_listen", old.probe_listen == new.probe_listen),
        ("max_client_connections", old.max_client_connections == new.max_client_connections),
        ("max_in_flight", old.max_in_flight == new.max_in_flight),
        ("data_dir", old.data_dir == new.data_dir),
        ("the database in database.url", old.database.url.place() == new.database.url.place()),
        ("cache.policy", old.cache.policy == new.cache.policy),
        ("feed.audit_one_in", old.feed.audit_one_in == new.feed.audit_one_in),
        ("whether there is a [shared] tier", old.shared.is_some() == new.shared.is_some()),
    ];
    same.into_iter().filter(|(_, same)| !same).map(|(name, _)| name).collect()
}
