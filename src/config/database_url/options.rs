//! Gives each option of a server's URL its meaning, or refuses it.

use std::str::FromStr;

use super::hosts::{HostOptions, ServerRole};
use super::parts::{ENCODING_HINT, UrlParts};
use super::server::Server;
use super::tls::TlsOptions;
use super::unused;
use super::words::{Environment, OptionName, folded};
use crate::config::values::Engine::{self, MySql, Postgres};
use crate::config::values::Secret;

/// libpq's variables that stand in for options which matter here. The driver reads those for the
/// host, the login and the certificates' files itself.
const VARIABLES: [(&str, &str); 7] = [
    ("PGSSLMODE", "sslmode"),
    ("PGAPPNAME", "application_name"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGSSLCRL", "sslcrl"),
];

/// What a misspelt name is compared with.
const POSTGRES_NAMES: &str = "sslmode, sslrootcert, sslcert, sslkey, schema, options, \
    application_name, target_session_attrs, host, hostaddr, port, dbname, user, password";
const MYSQL_NAMES: &str = "ssl-mode, ssl-ca, ssl-cert, ssl-key, socket, host, port, user, password";

struct OptionReader {
    engine: Engine,
    server: Server,
    hosts: HostOptions,
    tls: TlsOptions,
}

pub fn server(
    engine: Engine,
    parts: &UrlParts,
    environment: Environment<'_>,
) -> Result<Server, String> {
    let server = Server {
        user: parts.user()?,
        password: parts.password()?.map(Secret::new),
        database: parts.database()?,
        ..Server::default()
    };
    let mut reader =
        OptionReader { engine, server, hosts: HostOptions::default(), tls: TlsOptions::default() };
    let options = parts.options();
    if engine == Postgres {
        reader.inherit(environment, &options)?;
    }
    for (place, (name, value)) in options.iter().enumerate() {
        let outcome = reader.read(name, value).map_err(|why| format!("option {name} {why}"))?;
        if outcome == OptionName::Unknown {
            return Err(unknown(engine, name, parts.may_be_password(place)));
        }
    }
    reader.server.session.check()?;
    Ok(Server {
        hosts: reader.hosts.apply(parts.hosts())?,
        tls: reader.tls.settle()?,
        ..reader.server
    })
}

impl OptionReader {
    /// Takes from the environment what the URL doesn't say.
    fn inherit(
        &mut self,
        environment: Environment<'_>,
        options: &[(String, String)],
    ) -> Result<(), String> {
        for (variable, option) in VARIABLES {
            let is_overridden = options.iter().any(|(name, _)| folded(name) == folded(option));
            if let Some(value) = environment(variable).filter(|_| !is_overridden) {
                self.read(option, &value).map_err(|why| format!("variable {variable} {why}"))?;
            }
        }
        self.server.session.inherited = environment("PGOPTIONS").map(Secret::new);
        self.tls.inherit(environment);
        Ok(())
    }

    fn read(&mut self, name: &str, value: &str) -> Result<OptionName, String> {
        let session = &mut self.server.session;
        let setting = name.strip_prefix("options[").and_then(|rest| rest.strip_suffix(']'));
        if let Some(setting) = setting.filter(|_| self.engine == Postgres) {
            session.add_setting(setting, value);
            return Ok(OptionName::Known);
        }
        let name = folded(name);
        match (self.engine, name.as_str()) {
            (_, "user") => self.server.user = Some(value.into()),
            (_, "password") => self.server.password = Some(Secret::new(value)),
            (_, "dbname") => self.server.database = Some(value.into()),
            (_, "host") => self.hosts.names.push(value.into()),
            (_, "port") => self.hosts.ports = list(value).ok_or("must be a port's number")?,
            (Postgres, "hostaddr") => {
                self.hosts.addresses = list(value).ok_or("must be an IP address")?
            }
            (Postgres, "targetsessionattrs" | "targetservertype") => {
                self.server.role = ServerRole::parse(value)?
            }
            (Postgres, "options") => session.add_options(value),
            (Postgres, "applicationname") => session.application_name = Some(value.into()),
            (Postgres, "schema") => session.set_schema(value)?,
            (Postgres, "currentschema" | "searchpath") => session.set_schemas(value)?,
            (MySql, "socket" | "unixsocket" | "socketpath") => {
                // Prisma allows parentheses around the path.
                let bare = value.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
                self.hosts.socket = Some(bare.unwrap_or(value).into());
            }
            _ => {
                return match self.tls.read(self.engine, &name, value)? {
                    OptionName::Known => Ok(OptionName::Known),
                    OptionName::Unknown => unused::judge(self.engine, &name, value),
                };
            }
        }
        Ok(OptionName::Known)
    }
}

fn list<T: FromStr>(text: &str) -> Option<Vec<T>> {
    text.split(',').map(|item| item.parse().ok()).collect()
}

fn unknown(engine: Engine, name: &str, may_be_secret: bool) -> String {
    let names = if engine == Postgres { POSTGRES_NAMES } else { MYSQL_NAMES };
    let is_close = |known: &&str| strsim::damerau_levenshtein(&folded(known), &folded(name)) <= 2;
    let advice = match names.split(", ").find(is_close) {
        Some(known) => format!("did you mean {known}?"),
        None => format!("remove it, or use one of {names}"),
    };
    if may_be_secret {
        format!("an unknown option may be part of a password ({ENCODING_HINT}); if not, {advice}")
    } else {
        format!("unknown option {name:?}; {advice}")
    }
}
