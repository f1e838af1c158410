//! Options that Seawall does nothing with: those that it is safe to pass over, and those that ask
//! for something that it can't do. Names are written as [`folded`] gives them.

use super::words::{OptionName, folded};
use crate::config::values::Engine::{self, MySql, Postgres};

/// These size another client's pool, or time and keep alive its connections. Seawall has settings
/// of its own for that.
const POOLS_AND_TIMEOUTS: &str = "connectionlimit pooltimeout poolsize pool maxconnections \
    maxconnectionlifetime maxidleconnectionlifetime poolmaxconns poolminconns checkouttimeout \
    reapingfrequency idletimeout connmaxage connhealthchecks timeout connecttimeout logintimeout \
    sockettimeout readtimeout writetimeout tcpusertimeout tcpkeepalive keepalives keepalivesidle \
    keepalivesinterval keepalivescount reconnect autoreconnect";

/// These say how a driver prepares statements. Seawall prepares none.
const STATEMENTS: &str = "statementcachecapacity statementcachesize preparedstatementcachesize \
    preparedstatements preparethreshold statementlimit cacheprepstmts prepstmtcachesize \
    prepstmtcachesqllimit useserverprepstmts rewritebatchedinserts rewritebatchedstatements";

/// Seawall always speaks UTF-8, is always safe behind PgBouncer, and always has a name. `supa` is
/// a tag that Supabase adds.
const POSTGRES_DRIVERS: &str = "clientencoding encoding charset pgbouncer supa uselibpqcompat \
    fallbackapplicationname sslcompression serverversion";

/// These say how a driver decodes values and sends statements. Seawall's sessions are always in
/// utf8mb4 and UTC, so that a row's text means the same under every URL.
const MYSQL_DRIVERS: &str = "charset collation encoding characterencoding useunicode timezone \
    servertimezone connectiontimezone parsetime loc zerodatetimebehavior uselegacydatetimecode \
    tinyint1isbit supportbignumbers bignumberstrings datestrings binaryprefix multiplestatements \
    multistatements allowmultiqueries interpolateparams compress usecompression prefersocket \
    serverversion";

/// These tune another client's connection to the file, or its writes.
const SQLITE_DRIVERS: &str = "busytimeout journalmode journal synchronous sync foreignkeys fk \
    txlock cachesize checksamethread detecttypes cachedstatements cache";

pub fn judge(engine: Engine, name: &str, value: &str) -> Result<OptionName, String> {
    let drivers = match engine {
        Postgres => POSTGRES_DRIVERS,
        MySql => MYSQL_DRIVERS,
        Engine::Sqlite => SQLITE_DRIVERS,
    };
    let lists = [POOLS_AND_TIMEOUTS, STATEMENTS, drivers];
    if lists.iter().flat_map(|list| list.split(' ')).any(|known| known == name) {
        return Ok(OptionName::Known);
    }
    // Some options are harmless only with a value that describes what Seawall does anyway.
    let only = |harmless: &[&str], advice: &str| {
        let is_harmless = harmless.contains(&folded(value).as_str());
        if is_harmless { Ok(OptionName::Known) } else { refuse(advice) }
    };
    let verify = "write sslmode=verify-full in its place, which checks the server's certificate";
    match (engine, name) {
        (Engine::Sqlite, "mode") => only(&["ro", "rw", "rwc"], "name a file on disk"),
        (Engine::Sqlite, "immutable" | "nolock") => {
            only(&["0", "false"], "remove it, since changes to the file would be missed")
        }
        (Engine::Sqlite, _) => Ok(OptionName::Unknown),
        (Postgres, "channelbinding" | "gssencmode") => only(&["disable", "prefer"], verify),
        (Postgres, "requireauth" | "requirepeer" | "sslfactory") => refuse(verify),
        (Postgres, "sslsni") => only(&["1"], "remove it, since the host's name is always sent"),
        (Postgres, "sslnegotiation") => only(&["postgres"], "remove it, and keep sslmode"),
        (Postgres, "sslminprotocolversion") => {
            only(&["tlsv1", "tlsv1.1", "tlsv1.2"], "set it on the server instead")
        }
        (Postgres, "loadbalancehosts") => {
            only(&["disable", "false"], "remove it, since a sidecar follows one server")
        }
        (Postgres, "service") => refuse("write the service's host, database and user in the URL"),
        (Postgres, "passfile") => refuse("set the variable PGPASSFILE instead"),
        (MySql, "allowpublickeyretrieval") => {
            only(&["true"], "write ssl-mode=verify_identity in its place")
        }
        (MySql, "schema" | "currentschema") => refuse("name the database as mysql://HOST/NAME"),
        (_, "sslidentity" | "sslpassword") => {
            refuse("give sslcert and sslkey as PEM files, the key with no passphrase")
        }
        (_, "sslcrl" | "sslcrldir" | "sslcrlpath") => {
            refuse("revocation lists are not read, so remove it if you can do without")
        }
        (_, "sslcapath") => {
            refuse("join the certificates into one PEM file, and give it as ssl-ca")
        }
        _ => Ok(OptionName::Unknown),
    }
}

fn refuse(advice: &str) -> Result<OptionName, String> {
    Err(format!("can't be honoured; {advice}"))
}
