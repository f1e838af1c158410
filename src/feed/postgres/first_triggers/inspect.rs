//! Whether a table's triggers of version 1 are in place, and log every change to it.

use crate::db::postgres::Postgres;
use crate::db::{Coverage, DbError, Following, Method, Name, Session, TextRow, sql};
use crate::feed::backend::INSTALL_ADVICE;
use crate::feed::postgres::family::{self, Member};

const TRIGGER: &str = "
    (SELECT tgfoid FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'seawall_row' AND tgenabled = 'A'),
    (SELECT convert_from(btrim(tgargs, decode('00', 'hex')), getdatabaseencoding())
     FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'seawall_row')";

pub async fn following(session: &mut Session, name: &Name) -> Result<Following, DbError> {
    // The version is read first. Whatever changes after it then shows at the next poll.
    let server =
        "SELECT pg_is_in_recovery(), has_schema_privilege(to_regnamespace('seawall'), 'USAGE')";
    let server = session.row(server).await?;
    let mut version = TextRow::default();
    if server.flag(1) {
        let table = Postgres.oid(name);
        version = session.row(sql!("SELECT seawall.definition({table})", table)).await?;
    }
    let members = family::members(session, name, &TRIGGER.into()).await?;
    let root = members.first().map(|root| root.extra.clone()).unwrap_or_default();
    let following = Following {
        method: Method::FirstTriggers,
        logged: serde_json::from_str(root.text(1)).unwrap_or_default(),
        replica: server.flag(0),
        ..Following::default()
    };
    if let Some(why) = family::obstacle(session, &members).await? {
        return Ok(following.limited(Coverage::None, why));
    }
    let has_trigger = |member: &Member| root.get(0).is_some() && member.extra.get(0) == root.get(0);
    let tagged = version.text(0).split_once(' ');
    let Some((tag, _)) = tagged.filter(|_| members.iter().all(has_trigger)) else {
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
