//! Whether a server, a role and a table can be followed by logical decoding, and the steps if not.

use super::changes::IS_UTF8;
use super::slots::{self, Choice};
use super::stream;
use crate::config::{DatabaseUrl, FeedKind};
use crate::db::connect::APPLICATION_NAME;
use crate::db::identity::PostgresRun;
use crate::db::postgres::Postgres;
use crate::db::{Coverage, DbError, Following, Method, Name, Session, TextRow, sql};
use crate::feed::backend::{INSTALL_ADVICE, Reached};
use crate::feed::postgres::family::{self, Kind, Member};
use crate::feed::postgres::outline;

/// The columns whose old values the log holds. A deferrable primary key is no replica identity.
const IDENTITY: &str = "
    (SELECT json_agg(attname ORDER BY attnum) FROM pg_attribute
     WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v'
       AND (c.relreplident = 'f' OR EXISTS (
           SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate
             AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
             AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)))";

pub async fn following(
    session: &mut Session,
    name: &Name,
    kind: FeedKind,
) -> Result<Following, DbError> {
    // These are read first. Whatever changes after them then shows at the next poll.
    let (outline, version) = outline::with_version(session, Method::Logical, name).await?;
    let server = Server::inspect(session).await?;
    let following = Following {
        method: Method::Logical,
        version,
        outline,
        replica: server.is_replica,
        ..Following::default()
    };
    let members = family::members(session, name, &IDENTITY.into()).await?;
    if let Some(why) = family::obstacle(session, &members).await? {
        return Ok(following.limited(Coverage::None, why));
    }
    let has_ascii_name = |member: &Member| member.name.to_string().is_ascii();
    let why_not = if !server.steps.is_empty() {
        Some(format!("for logical decoding, {}", server.steps.join("; ")))
    } else if members.iter().any(|member| member.is_unlogged) {
        Some("logical decoding can't see an unlogged table".into())
    } else if !server.is_utf8 && !members.iter().all(has_ascii_name) {
        Some("logical decoding can follow only tables with ASCII names in this encoding".into())
    } else {
        None
    };
    if let Some(why) = why_not {
        let setting = if kind == FeedKind::Logical { "set feed.kind to \"auto\" and " } else { "" };
        let advice = format!("{why}. Or, for triggers, {setting}{INSTALL_ADVICE}");
        return Ok(following.limited(Coverage::None, advice));
    }

    let stored = sql!(
        "SELECT attname, has_column_privilege(attrelid, attnum, 'SELECT') FROM pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped
         AND attgenerated <> 'v' ORDER BY attnum",
        table = Postgres.oid(name)
    );
    let stored = session.rows(stored).await?;
    let columns = stored.iter().map(|row| row.text(0).to_owned());
    let holders: Vec<_> = members.iter().filter(|member| member.kind == Kind::Table).collect();
    let identity = |member: &&Member| -> Vec<String> {
        serde_json::from_str(member.extra.text(0)).unwrap_or_default()
    };
    let identities: Vec<_> = holders.iter().map(identity).collect();
    let (logged, mut logged_when_new): (Vec<_>, Vec<_>) =
        columns.partition(|column| identities.iter().all(|identity| identity.contains(column)));
    let mut advice = format!(
        "the log doesn't say which row changed: give {name} a primary key, or run \
         `ALTER TABLE … REPLICA IDENTITY FULL` on it and on any partitions"
    );
    // To follow another key, each row has to be read with its identity.
    let is_withheld = |row: &&TextRow| !row.flag(1) && logged.iter().any(|it| it == row.text(0));
    if let Some(column) = stored.iter().find(is_withheld) {
        logged_when_new.clear();
        advice =
            format!("changes name a row by its column {}: grant SELECT on that", column.text(0));
    }
    Ok(Following {
        coverage: Coverage::Keys,
        advice,
        logged,
        logged_when_new,
        members: holders.iter().map(|member| member.name.clone()).collect(),
        ..following
    })
}

struct Server {
    /// What has to be done before logical decoding can be used.
    steps: Vec<String>,
    is_replica: bool,
    is_utf8: bool,
    bounds_wal: bool,
}

impl Server {
    async fn inspect(session: &mut Session) -> Result<Server, DbError> {
        // Amazon's servers grant the right by a role.
        let sql = sql!(
            "SELECT pg_is_in_recovery(), current_setting('wal_level') = 'logical', current_setting('synchronous_standby_names'),
                    (SELECT min(quote_ident(rolname)) FROM pg_roles r WHERE rolname IN (session_user, current_user)
                       AND NOT (rolsuper OR rolreplication OR coalesce(pg_has_role(r.oid, to_regrole('rds_replication'), 'USAGE'), false))),
                    {IS_UTF8}, current_setting('max_slot_wal_keep_size') <> '-1'",
            IS_UTF8
        );
        let server = session.row(sql).await?;
        let is_replica = server.flag(0);
        let steps = [
            is_replica.then(|| "connect to the primary".into()),
            (!server.flag(1)).then(|| {
                "run `ALTER SYSTEM SET wal_level = logical` and restart the server".into()
            }),
            server.get(3).map(|role| format!("run `ALTER ROLE {role} REPLICATION`")),
            would_pass_for_a_standby(server.text(2)),
        ];
        let steps = steps.into_iter().flatten().collect();
        Ok(Server { steps, is_replica, is_utf8: server.flag(4), bounds_wal: server.flag(5) })
    }
}

/// Commits would then wait for us in place of a real standby, and be taken for safe once we have them.
pub fn would_pass_for_a_standby(names: &str) -> Option<String> {
    (names.contains('*') || names.to_lowercase().contains(APPLICATION_NAME)).then(|| {
        "list the standbys by name in synchronous_standby_names, or Seawall would count as one"
            .into()
    })
}

pub fn login_advice(error: &DbError) -> String {
    format!("can't open a replication connection, which most poolers don't pass on: {error}")
}

/// For `check`: whether `serve` would get a stream. It makes no slot.
pub async fn try_out(session: &mut Session, url: &DatabaseUrl) -> Result<Reached, DbError> {
    if let Choice::Refused(why) = slots::choose_new(session).await?
        && !slots::has_idle_slot(session).await?
    {
        return Ok(Reached::Stalled(why));
    }
    let login = stream::log_in(url, &PostgresRun::of(session).await?).await;
    Ok(login.map_or_else(|error| Reached::Stalled(login_advice(&error)), |_| Reached::Now))
}

/// For `check`: which feed is in use, and then the steps to a better one.
pub async fn summary(
    session: &mut Session,
    method: Method,
    kind: FeedKind,
) -> Result<Vec<String>, DbError> {
    let Server { mut steps, bounds_wal, .. } = Server::inspect(session).await?;
    if method == Method::Logical && steps.is_empty() {
        let mut lines = vec![method.to_string()];
        lines.extend((!bounds_wal).then(|| {
            "its slot ends with the sidecar, so a restart reads the cached rows again. To keep them, run \
             `ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'` and `SELECT pg_reload_conf()`"
                .into()
        }));
        return Ok(lines);
    }
    if method != Method::Logical {
        steps.push("run `seawall feed uninstall --all`".into());
    }
    if kind == FeedKind::Triggers {
        steps.push("remove feed.kind from the settings".into());
    }
    let in_use = if method == Method::Logical { "none".into() } else { method.to_string() };
    let mut lines = vec![
        in_use,
        "for logical decoding, which installs nothing and costs writers least:".into(),
    ];
    lines.extend((1..).zip(steps).map(|(number, step)| format!("{number}. {step}")));
    Ok(lines)
}
