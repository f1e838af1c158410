//! Whether a table's triggers are in place, and log every change to it.

use std::collections::HashMap;

use super::{OURS, Schema, Tag};
use crate::db::postgres::Postgres;
use crate::db::{Coverage, DbError, Following, Method, Name, Session, sql};
use crate::feed::backend::INSTALL_ADVICE;
use crate::feed::postgres::family::{self, Kind, Member};
use crate::feed::postgres::outline;

pub async fn following(session: &mut Session, name: &Name) -> Result<Following, DbError> {
    // These are read first. Whatever changes after them then shows at the next poll.
    let (outline, version) = outline::with_version(session, Method::Triggers, name).await?;
    // Only the trigger on the followed table itself has an argument, which lists the logged columns.
    let root = sql!(
        "SELECT pg_is_in_recovery(), root.* FROM (SELECT) one LEFT JOIN (
             SELECT n.nspname || '.' || p.proname, p.oid, p.proowner = (SELECT relowner FROM pg_class WHERE oid = tgrelid),
                    convert_from(btrim(t.tgargs, decode('00', 'hex')), getdatabaseencoding())
             FROM {OURS} WHERE tgrelid = {table} AND tgnargs = 1 AND tgparentid = 0 ORDER BY p.proname DESC LIMIT 1
         ) root ON true",
        OURS,
        table = Postgres.oid(name)
    );
    let root = session.row(root).await?;
    let is_replica = root.flag(0);
    let triggers = sql!(
        "(SELECT min(tgenabled::text) FROM pg_trigger WHERE tgrelid = c.oid AND tgfoid = {function} AND tgtype & 1 = 1),
         (SELECT count(DISTINCT tgtype) = 3 FROM pg_trigger
          WHERE tgrelid = c.oid AND tgfoid = {function} AND tgtype & 1 = 0 AND tgenabled IN ('O', 'A')),
         EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = c.oid)",
        function = root.number::<u32>(2)
    );
    let members = family::members(session, name, &triggers).await?;
    let following = Following {
        method: Method::Triggers,
        logged: serde_json::from_str(root.text(4)).unwrap_or_default(),
        tag: root.text(1).into(),
        version,
        outline,
        replica: is_replica,
        ..Following::default()
    };
    if let Some(why) = family::obstacle(session, &members).await? {
        return Ok(following.limited(Coverage::None, why));
    }
    let Some(tag) = Tag::parse(root.text(1)) else {
        return Ok(following.limited(Coverage::None, INSTALL_ADVICE));
    };

    let log = Log::inspect(session, tag.schema).await?;
    let reach = reach(&members);
    let repair = |problem: &str| format!("{problem}: {INSTALL_ADVICE}");
    let why_not = if !log.is_whole {
        Some(repair("a part of the log is gone, or may not be read, as after a restore"))
    } else if log.is_unlogged && is_replica {
        Some("a replica can't read this log: run `seawall feed install --for-replicas` on the primary".into())
    } else if reach == Reach::Partial {
        Some(repair("its triggers are missing or disabled somewhere"))
    } else {
        None
    };
    if let Some(why) = why_not {
        return Ok(following.limited(Coverage::None, why));
    }
    if !log.has_seed {
        return Ok(
            following.limited(Coverage::Table, repair("a restore left the log with no secret"))
        );
    }
    let warning = if log.is_published {
        Some("a publication includes the log, which stops its subscribers")
    } else if reach == Reach::OrdinarySessions {
        Some(
            "its triggers were enabled anew, and so miss a session whose session_replication_role is replica",
        )
    } else if !root.flag(3) {
        Some(
            "its triggers run a function of its former owner, so the present one can't add partitions",
        )
    } else {
        None
    };
    let following = Following { warning: warning.map(repair), ..following };
    Ok(following.limited(Coverage::Keys, repair("its triggers don't log this key")))
}

/// The state of one schema's log.
pub struct Log {
    /// All its parts exist, and anyone may use those that sidecars and backups need.
    pub is_whole: bool,
    pub has_seed: bool,
    pub is_unlogged: bool,
    pub is_published: bool,
    pub exists: bool,
}

impl Log {
    pub(super) async fn inspect(session: &mut Session, schema: Schema) -> Result<Log, DbError> {
        let sql = sql!(
            "SELECT has_schema_privilege('public', n.oid, 'USAGE')
                    AND count(*) FILTER (WHERE relname = 'feed_seed' OR has_table_privilege('public', c.oid, 'SELECT')) = 4
                    AND (SELECT count(*) = 5 FROM pg_proc p
                         WHERE pronamespace = n.oid AND proname IN ('feed_secret', 'feed_pad', 'feed_trim', 'feed_secrets', 'feed_upkeep')
                           AND has_function_privilege('public', p.oid, 'EXECUTE') = prosecdef),
                    bool_and(relispopulated), bool_or(relkind = 'r' AND relpersistence = 'u'),
                    bool_or(relkind = 'r' AND relpersistence = 'p') AND EXISTS (SELECT FROM pg_publication WHERE puballtables),
                    bool_or(relname = 'feed_log')
             FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
             WHERE nspname = '{schema}' AND relname IN ('feed_log', 'feed_state', 'feed_pause', 'feed_seed') GROUP BY n.oid",
            schema = schema.sql()
        );
        let log = session.row(sql).await?;
        Ok(Log {
            is_whole: log.flag(0),
            has_seed: log.flag(1),
            is_unlogged: log.flag(2),
            is_published: log.flag(3),
            exists: log.flag(4),
        })
    }
}

/// Whose writes the triggers see.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Partial,
    /// `ENABLE TRIGGER ALL` leaves them so. No subscription writes to the table.
    OrdinarySessions,
    Everyone,
}

/// A statement trigger fires only on the table that a statement names, and never for a subscription.
/// A row trigger fires wherever the row lies.
fn reach(members: &[Member]) -> Reach {
    // For each table: whether every statement that can reach its rows fires a statement trigger.
    let mut by_statements = HashMap::new();
    let is_subscribed = members.iter().any(|member| member.extra.flag(2));
    let mut least = Reach::Everyone;
    for member in members {
        let from_above =
            member.parents.iter().all(|parent| by_statements.get(parent) == Some(&true));
        let has_statements = from_above && member.extra.flag(1);
        by_statements.insert(member.oid, has_statements);
        let row_trigger = member.extra.text(0);
        let sees_ordinary = has_statements || matches!(row_trigger, "A" | "O");
        let sees_replica_role = matches!(row_trigger, "A" | "R");
        least = least.min(match member.kind {
            Kind::Partitioned => Reach::Everyone,
            _ if sees_ordinary && sees_replica_role => Reach::Everyone,
            _ if sees_ordinary && row_trigger == "O" && !is_subscribed => Reach::OrdinarySessions,
            _ => Reach::Partial,
        });
    }
    least
}
