//! Whether a table's triggers are in place, and log every change to it.

use super::VERSION;
use crate::db::postgres::Postgres;
use crate::db::{Coverage, DbError, Following, Name, Session, Sql, TextRow, sql};
use crate::feed::backend::INSTALL_ADVICE;

pub async fn following(session: &mut Session, name: &Name) -> Result<Following, DbError> {
    let oid = Postgres.oid(name);
    let server = "SELECT pg_is_in_recovery(), EXISTS (
            SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
            WHERE nspname = 'seawall' AND proname = 'installation' AND has_schema_privilege(n.oid, 'USAGE'))";
    let server = session.row(server).await?;
    let is_replica = server.flag(0);
    let has_log = server.flag(1);
    let installed = if has_log {
        session.row(sql!("SELECT seawall.installation(), seawall.definition({oid})", oid)).await?
    } else {
        TextRow::default()
    };
    let members = sql!(
        "{family} SELECT c.relkind, c.relrowsecurity, t.tgenabled = 'A', t.tgfoid,
                       convert_from(btrim(t.tgargs, decode('00', 'hex')), getdatabaseencoding())
             FROM family JOIN pg_class c USING (oid)
             LEFT JOIN pg_trigger t ON t.tgrelid = c.oid AND t.tgname = 'seawall_row' ORDER BY c.oid <> {oid}",
        family = family(name),
        oid
    );
    let members = session.rows(members).await?;
    let root = members.first().cloned().unwrap_or_default();
    let logged = serde_json::from_str(root.text(4)).unwrap_or_default();
    let following = Following { replica: is_replica, logged, ..Following::default() };

    let triggered = |member: &TextRow| member.flag(2) && member.get(3) == root.get(3);
    let why_not = if members.iter().any(|member| !matches!(member.text(0), "r" | "p")) {
        "views and foreign tables have no triggers to follow".into()
    } else if members.iter().any(|member| member.flag(1)) {
        "under row-level security, a row can appear or vanish with no change to it".into()
    } else if root.get(3).is_none() || !has_log {
        INSTALL_ADVICE.into()
    } else if installed.text(0).split(' ').next() != Some(VERSION) {
        format!(
            "another version of the feed is installed: run `seawall feed uninstall`, then {INSTALL_ADVICE}"
        )
    } else if !members.iter().all(triggered) {
        format!("its trigger is missing or disabled somewhere: {INSTALL_ADVICE}")
    } else if let Some((tag, _)) = installed.text(1).split_once(' ') {
        let tag = tag.into();
        let version = installed.text(1).into();
        let advice = format!("its trigger doesn't log this key: {INSTALL_ADVICE}");
        return Ok(Following { coverage: Coverage::Keys, tag, version, advice, ..following });
    } else {
        "the user that logs in may not read it".into()
    };
    Ok(following.limited(Coverage::None, why_not))
}

/// A `WITH` clause that lists the table, its partitions and the tables that inherit from it.
pub fn family(name: &Name) -> Sql {
    sql!(
        "WITH RECURSIVE family (oid) AS (
            SELECT {oid} UNION ALL SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)",
        oid = Postgres.oid(name),
    )
}
