//! Whether every change to a table reaches the binlog.

use regex::Regex;

use super::BinlogServer;
use super::cascades::cascades;
use crate::db::mysql::MySql;
use crate::db::{Cell, Coverage, DbError, Fault, Following, Name, Session, Sql, TextRow, sql};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Replication {
    None,
    Running,
    Stalled,
}

pub(super) async fn replication(
    server: &BinlogServer,
    session: &mut Session,
) -> Result<Replication, DbError> {
    // MariaDB's form has two more columns in front of the threads' states.
    let first = if server.is_mariadb { 12 } else { 10 };
    let mut state = Replication::None;
    let sql = replica_status(server);
    let shown = session.run(&sql, |_, channel| {
        let running =
            [first, first + 1].iter().all(|at| matches!(channel.cell(*at), Cell::Text(b"Yes")));
        state = if running && state != Replication::Stalled {
            Replication::Running
        } else {
            Replication::Stalled
        };
    });
    match shown.await {
        // MariaDB wants a further right for that, and shows this much to anyone.
        Err(error) if error.fault == Fault::Denied && server.is_mariadb => {
            let sql =
                "SELECT /* seawall:feed */ variable_value, @@gtid_slave_pos <> '' AND @@read_only
                       FROM information_schema.global_status WHERE variable_name = 'SLAVE_RUNNING'";
            let row = session.row(sql).await?;
            Ok(match (row.flag(0), row.flag(1)) {
                (true, _) => Replication::Running,
                (false, true) => Replication::Stalled,
                (false, false) => Replication::None,
            })
        }
        Err(error) if error.fault == Fault::Denied => Ok(Replication::None),
        shown => shown.map(|()| state),
    }
}

fn replica_status(server: &BinlogServer) -> Sql {
    let subject = match (server.is_mariadb, server.says_binary_log) {
        (true, _) => "ALL SLAVES",
        (false, true) => "REPLICA",
        (false, false) => "SLAVE",
    };
    sql!("SHOW /* seawall:feed */ {subject} STATUS", subject)
}

/// For a table that its filters leave out, a replica has as good as stopped replaying.
async fn may_skip_changes(
    server: &BinlogServer,
    session: &mut Session,
    name: &Name,
) -> Result<bool, DbError> {
    // MariaDB shows these to anyone. MySQL has them in its status, in the same order.
    let variables = "SELECT @@replicate_do_db, @@replicate_ignore_db, @@replicate_do_table,
        @@replicate_ignore_table, @@replicate_wild_do_table, @@replicate_wild_ignore_table";
    let sql = if server.is_mariadb { variables.into() } else { replica_status(server) };
    let first = if server.is_mariadb { 0 } else { 12 };
    let table = name.to_string();
    let skips = |channel: &TextRow| {
        let [do_db, ignore_db, do_table, ignore_table, wild_do, wild_ignore] =
            std::array::from_fn(|place| channel.text(first + place));
        let lists = |list: &str| list.split(',').any(|listed| listed.eq_ignore_ascii_case(&table));
        let fits = |list: &str| list.split(',').any(|pattern| is_like(&table, pattern));
        let is_wanted =
            (do_table.is_empty() && wild_do.is_empty()) || lists(do_table) || fits(wild_do);
        // The filters by database go by a statement's current database, as the binlog's do.
        let by_database = !do_db.is_empty() || !ignore_db.is_empty();
        by_database || !is_wanted || lists(ignore_table) || fits(wild_ignore)
    };
    Ok(session.rows(&sql).await?.iter().any(skips))
}

/// As SQL's `LIKE` judges it.
fn is_like(text: &str, pattern: &str) -> bool {
    let mut regex = String::from("(?is)^");
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        regex += &match character {
            '%' => ".*".into(),
            '_' => ".".into(),
            '\\' => regex::escape(&characters.next().unwrap_or('\\').to_string()),
            other => regex::escape(&other.to_string()),
        };
    }
    Regex::new(&(regex + "$")).is_ok_and(|regex| regex.is_match(text))
}

pub(super) async fn following(
    server: &BinlogServer,
    session: &mut Session,
    name: &Name,
) -> Result<Following, DbError> {
    const MERGE_TABLES: &str =
        "SELECT 1 FROM information_schema.tables WHERE engine = 'MRG_MyISAM' LIMIT 1";
    const RIGHTS: &str = "grant this user REPLICATION SLAVE and REPLICATION CLIENT";
    let following = Following {
        replica: replication(server, session).await? != Replication::None,
        ..Following::default()
    };
    let none = |why: &str| Ok(following.clone().limited(Coverage::None, why));

    let table = sql!(
        "SELECT @@log_bin, @@global.binlog_format, @@log_slave_updates, engine FROM information_schema.tables WHERE {about}",
        about = MySql.about(name)
    );
    let table = session.row(&table).await?;
    if table.text(3) == "ROCKSDB" {
        return none(
            "MyRocks has no READ UNCOMMITTED, so a row can't be checked for a commit under way",
        );
    }
    if table.text(3) == "MyISAM" && session.row(MERGE_TABLES).await?.get(0).is_some() {
        return none("a MERGE table may write to it, and the binlog would name only that one");
    }
    if !matches!(table.text(3), "InnoDB" | "MyISAM" | "Aria") {
        return none("views, and tables that live in memory or elsewhere, are not in the binlog");
    }
    if !table.flag(0) {
        return none(&format!(
            "start the server with log_bin and binlog_format = ROW, and {RIGHTS}"
        ));
    }
    if following.replica && !table.flag(2) {
        return none("this replica doesn't log what it replays: turn on log_replica_updates");
    }
    let may_stream = |grant: &str| {
        ["REPLICATION SLAVE", "REPLICATION REPLICA", "ALL PRIVILEGES ON *.*"]
            .iter()
            .any(|right| grant.contains(right))
    };
    if !session.rows("SHOW GRANTS").await?.iter().any(|grant| may_stream(grant.text(0))) {
        return none(RIGHTS);
    }
    let status = match server.status(session).await {
        Err(error) if error.fault == Fault::Denied => return none(RIGHTS),
        status => status?,
    };
    let (cascades, versioned) = match cascades(session, name).await {
        Err(error) if matches!(error.fault, Fault::Denied | Fault::Schema) => {
            return none(&format!(
                "cascading foreign keys can't be traced ({error}): grant SELECT on the table and those it refers to"
            ));
        }
        cascades => cascades?,
    };
    // These judge a TRUNCATE or an ALTER by its writer's current database, whichever table it names.
    if !status.text(2).is_empty() || !status.text(3).is_empty() {
        return none(
            "binlog_do_db or binlog_ignore_db can keep a change to any table out of the binlog",
        );
    }
    if following.replica && may_skip_changes(server, session, name).await? {
        return none("this replica's replicate_* filters may skip changes to it");
    }

    let columns = sql!(
        "SELECT column_name FROM information_schema.columns WHERE {about} AND data_type NOT IN ('enum', 'set', 'inet4', 'inet6')
         AND COALESCE(character_set_name, '') NOT IN ('ucs2', 'utf16', 'utf16le', 'utf32', 'swe7') AND extra NOT LIKE '%VIRTUAL%'",
        about = MySql.about(name),
    );
    let logged = session.rows(&columns).await?.iter().map(|column| column.text(0).into()).collect();
    let following = Following { logged, cascades, versioned, ..following };
    Ok(match table.text(1) {
        "ROW" => {
            following.limited(Coverage::Keys, "the binlog doesn't carry keys of this type as text")
        }
        _ => following.limited(Coverage::Table, "set binlog_format = ROW"),
    })
}
