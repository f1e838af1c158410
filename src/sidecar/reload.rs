//! Takes on new settings and keeps the cache, or changes nothing and says why.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail};

use super::Parts;
use crate::catalog::{self, Examined, Misfit, Startup};
use crate::config::{Settings, TableSettings};
use crate::fleet::Tier;
use crate::serve::admin::Reloaded;

const PATIENCE: Duration = Duration::from_secs(10);

pub async fn from_sources(parts: &Parts) -> anyhow::Result<Reloaded> {
    let reloaded = async {
        let sources =
            parts.sources.get().context("this sidecar was given its settings by a program")?;
        reload(parts, sources.load()?).await
    };
    let reloaded = reloaded.await;
    match &reloaded {
        Ok(_) => tracing::info!("reloaded the settings"),
        Err(error) => tracing::error!("the old settings stay: {error:#}"),
    }
    reloaded
}

pub async fn reload(parts: &Parts, settings: Settings) -> anyhow::Result<Reloaded> {
    let _alone = parts.reloading.lock().await;
    let old = parts.settings.get();
    let fixed = needing_restart(&old, &settings);
    if !fixed.is_empty() {
        bail!("{} can't change without a restart", fixed.join(", "));
    }
    settings.shared.as_ref().map(Tier::check).transpose()?;
    let mut reloaded = differences(&old, &settings);
    match catalog::examine(&settings, &parts.catalog.served_before()).await {
        Ok(Examined { connection, problems, .. }) => {
            connection.close().await;
            // What was broken before, as by a migration, must not hold up the rest.
            let is_same_role = old.database.url.digest() == settings.database.url.digest();
            let (new, known): (Vec<_>, Vec<_>) =
                problems.into_iter().partition(|Misfit { name, .. }| {
                    let is_changed =
                        reloaded.added.contains(name) || reloaded.changed.contains(name);
                    is_changed || (!is_same_role && parts.catalog.table(name).is_some())
                });
            if !new.is_empty() {
                bail!(Misfit::texts(&new));
            }
            reloaded.problems = Misfit::texts(&known).0;
        }
        Err(Startup::Refused(problem)) => bail!(problem),
        // An outage must not hold up a rotated token or a lowered budget.
        Err(Startup::Unreachable(error)) => {
            reloaded.problems.push(format!("the tables could not be checked: {error}"))
        }
    }
    let cache = parts.cache.clone();
    tokio::task::spawn_blocking(move || cache.set_limits(settings.cache)).await?;

    parts.pool.reconfigure(settings.database.clone());
    parts.catalog.list(&settings, &parts.guard);
    parts.reader.clients.update(&settings);
    parts.settings.set(settings);
    parts.guard.reconfigure();
    // The follower connects by the new URL, and then the describer takes up any new tables.
    parts.barrier.wait(parts.clock.now(), PATIENCE).await;
    parts.catalog.descriptions.wait(parts.clock.now(), PATIENCE).await;
    Ok(reloaded)
}

fn differences(old: &Settings, new: &Settings) -> Reloaded {
    let [old, new] = [old, new].map(|settings| {
        let tables = settings.tables.iter().map(|(name, table)| {
            let unplaced = TableSettings { place: None, ..TableSettings::clone(table) };
            (name.clone(), format!("{unplaced:?}"))
        });
        let documents =
            settings.documents.iter().map(|(name, it)| (name.clone(), format!("{it:?}")));
        tables.chain(documents).collect::<BTreeMap<_, _>>()
    });
    let is_changed = |name: &&String| old.get(*name).is_some_and(|old| *old != new[*name]);
    Reloaded {
        added: new.keys().filter(|name| !old.contains_key(*name)).cloned().collect(),
        changed: new.keys().filter(is_changed).cloned().collect(),
        removed: old.keys().filter(|name| !new.contains_key(*name)).cloned().collect(),
        problems: Vec::new(),
    }
}

fn needing_restart(old: &Settings, new: &Settings) -> Vec<&'static str> {
    let same = [
        ("listen", old.reads.listen == new.reads.listen),
        ("resp.listen", old.resp_listen == new.resp_listen),
        ("admin.listen", old.admin.listen == new.admin.listen),
        ("socket_mode", old.reads.socket_mode == new.reads.socket_mode),
        ("admin.socket_mode", old.admin.socket_mode == new.admin.socket_mode),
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
