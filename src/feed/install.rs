//! `seawall feed install` and `uninstall`: the only code that changes a user's database.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};

use super::backend::Wanted;
use super::connection::{FeedConnection, Unfit};
use crate::config::{Engine, FeedKind, Settings};
use crate::db::{self, Coverage, Fault, Session, Sql};

/// No step waits long for a lock, but one for a thousand partitions has much to do.
const STEP_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Install(InstallOptions),
    /// From the listed tables.
    Uninstall,
    UninstallAll,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InstallOptions {
    /// Sidecars will read PostgreSQL's log on its replicas.
    pub for_replicas: bool,
    /// Somebody else will run the SQL, so this role's rights don't matter.
    pub is_printed: bool,
}

/// SQL that is safe to repeat. If it fails part-way, writes go on and no feed is claimed that isn't there.
#[derive(Clone, Debug)]
pub struct Step {
    pub about: String,
    pub sql: Sql,
    /// Running it again would change nothing, yet would take locks.
    pub done: bool,
    /// It removes whatever it then finds unused, so there is no telling beforehand what that is.
    pub is_tidying: bool,
}

impl Step {
    pub(super) fn new(about: impl Into<String>, sql: Sql) -> Step {
        Step { about: about.into(), sql, done: false, is_tidying: false }
    }
}

pub async fn install(settings: &Settings) -> anyhow::Result<()> {
    apply(settings, &steps(settings, Action::Install(InstallOptions::default())).await?).await
}

pub async fn uninstall(settings: &Settings) -> anyhow::Result<()> {
    apply(settings, &steps(settings, Action::Uninstall).await?).await
}

pub async fn apply(settings: &Settings, steps: &[Step]) -> anyhow::Result<()> {
    let mut session = Session::open_to_write(&settings.database.url, STEP_TIMEOUT).await?;
    for Step { about, sql, .. } in steps.iter().filter(|step| !step.done) {
        session.run(sql, |_, _| {}).await.map_err(|error| match error.fault {
            Fault::Slow => anyhow!("{about}: {error}; it is busy, and no harm was done. Try again"),
            Fault::Denied => anyhow!("{about}: {error}; use --database-url to run this as the tables' owner, with the right to create in the database"),
            _ => anyhow!("{about}: {error}"),
        })?;
    }
    Ok(())
}

pub async fn steps(settings: &Settings, action: Action) -> anyhow::Result<Vec<Step>> {
    let mut connection = connect(settings).await?;
    Ok(match action {
        Action::Install(options) => {
            if settings.feed.kind == FeedKind::Logical
                && settings.database.url.engine == Engine::Postgres
            {
                bail!(
                    "feed.kind is \"logical\", which needs nothing installed; see `seawall check`"
                );
            }
            let wanted = wanted(&mut connection, settings).await?;
            connection.feed.install(&mut connection.session, &wanted, options).await?
        }
        Action::Uninstall => {
            let mut names = Vec::new();
            let tables = settings.tables.values();
            for source in tables.flat_map(|table| table.depends_on.keys().chain([&table.source])) {
                match db::locate(&mut connection.session, source).await {
                    Ok(name) if !names.contains(&name) => names.push(name),
                    // A table that is gone took its triggers along.
                    Err(error) if error.fault != Fault::Schema => return Err(error.into()),
                    _ => {}
                }
            }
            connection.feed.uninstall(&mut connection.session, &names).await?
        }
        Action::UninstallAll => connection.feed.uninstall_all(&mut connection.session).await?,
    })
}

/// Names each thing of ours that the database has.
pub async fn remains(settings: &Settings) -> anyhow::Result<Vec<String>> {
    let mut connection = connect(settings).await?;
    Ok(connection.feed.remains(&mut connection.session).await?)
}

/// Tables are judged by their triggers here, even where logical decoding would follow them.
async fn connect(settings: &Settings) -> anyhow::Result<FeedConnection> {
    let mut settings = settings.clone();
    settings.feed.kind = FeedKind::Triggers;
    let opened = FeedConnection::open(&settings).await;
    opened.with_context(|| format!("can't connect to {}", settings.database.url))
}

/// Each source's key columns, added to those that are logged already for other sidecars.
async fn wanted(
    connection: &mut FeedConnection,
    settings: &Settings,
) -> anyhow::Result<Vec<Wanted>> {
    let mut all = Vec::<Wanted>::new();
    for (name, table) in &settings.tables {
        let refuse = |unfit: Unfit| {
            let problems: Vec<_> = unfit.problems().collect();
            anyhow!("{}.{name}: {}", table.section(), problems.join("; "))
        };
        let plan = connection.plan(table, None).await.map_err(refuse)?;
        for (source, following, columns) in plan.columns_to_log() {
            if !all.iter().any(|wanted| wanted.name == *source) {
                let session = &mut connection.session;
                let present = session.dialect().describe(session, source).await?.columns;
                let exists = |name: &&String| present.iter().any(|column| column.name == **name);
                let columns: Vec<_> = following.logged.iter().filter(exists).cloned().collect();
                all.push(Wanted {
                    name: source.clone(),
                    done: columns == following.logged,
                    columns,
                });
            }
            let wanted = all.iter_mut().find(|wanted| wanted.name == *source).expect("just added");
            wanted.done &= following.coverage == Coverage::Keys && following.warning.is_none();
            for column in columns {
                if !wanted.columns.contains(&column.name) {
                    wanted.columns.push(column.name.clone());
                    wanted.done = false;
                }
            }
        }
    }
    // A list of a whole table that has no key gives a trigger nothing to log.
    all.retain(|wanted| !wanted.columns.is_empty());
    Ok(all)
}
