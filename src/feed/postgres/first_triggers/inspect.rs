//! Whether a table's triggers of version 1 are in place, and log every change to it.

use crate::db::postgres::Postgres;
use crate::db::{Coverage, DbError, Following, Method, Name, Session, sql};
use crate::feed::backend::INSTALL_ADVICE;
use crate::feed::postgres::family::{self, Member};

const TRIGGER: &str = "
    (SELECT tgfoid FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'seawall_row' AND tgenabled = 'A'),
    (SELECT convert_from(btrim(tgargs, decode('00', 'hex')), getdatabaseencoding())
     FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'seawall_row'),
    pg_is_in_recovery(), has_schema_privilege('seawall', 'USAGE')";

pub async fn following(session: &mut Session, name: &Name) -> Result<Following, DbError> {
    let members = family::members(session, name, &TRIGGER.into()).await?;
    let root = members.first().map(|root| root.extra.clone()).unwrap_or_default();
    let following = Following {
        method: Method::FirstTriggers,
        logged: serde_json::from_str(root.text(1)).unwrap_or_default(),
        replica: root.flag(2),
        ..Following::default()
    };
    if let Some(why) = family::obstacle(session, &members).await? {
        return Ok(following.limited(Coverage::None, why));
    }
    let has_trigger = |member: &Member| root.get(0).is_some() && member.extra.get(0) == root.get(0);
    if !root.flag(3) || !members.iter().all(has_trigger) {
        return Ok(following.limited(Coverage::None, INSTALL_ADVICE));
    }
    // The version covers the triggers, so a change to them since the query above shows at the next poll
    // only if they are looked at again after it is read.
    let version =
        session.row(sql!("SELECT seawall.definition({oid})", oid = Postgres.oid(name))).await?;
    let is_unchanged =
        family::members(session, name, &TRIGGER.into()).await?.iter().all(has_trigger);
    let Some((tag, _)) = version.text(0).split_once(' ').filter(|_| is_unchanged) else {
        return Ok(following.limited(Coverage::None, INSTALL_ADVICE));
    };
    Ok(Following {
        coverage: Coverage::Keys,
        tag: tag.into(),
        version: version.text(0).into(),
        advice: format!("its trigger doesn't log this key: {INSTALL_ADVICE}"),
        warning: Some(format!(
            "these triggers can fail writes, backups and replicas: {INSTALL_ADVICE}, which \
             migrates them under live writes"
        )),
        ..following
    })
}
