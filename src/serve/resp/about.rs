//! What clients and health checks ask about the server.

use strum::IntoEnumIterator;

use super::Resp;
use super::command::Command;
use super::reply::{Refusal, Replies};
use crate::read::ClientId;

/// Clients choose features by the server's name and version. redis-py keeps no cache below this one.
const REDIS_VERSION: &str = "7.4.0";
const OWN_VERSION: &str = env!("CARGO_PKG_VERSION");
/// What tools ask for as they start.
const CONFIG: [(&str, &str); 4] =
    [("appendonly", "no"), ("databases", "3"), ("save", ""), ("timeout", "0")];

type Field<'a> = (&'a str, &'a dyn std::fmt::Display);

pub fn hello(id: u64, replies: &mut Replies) {
    replies.map(8);
    for word in ["server", "redis", "version", REDIS_VERSION, "proto"] {
        replies.bulk(word);
    }
    replies.integer(2 + u8::from(replies.is_resp3));
    replies.bulk("id");
    replies.integer(id);
    for word in ["mode", "standalone", "role", "master", "modules"] {
        replies.bulk(word);
    }
    replies.array(0);
    replies.bulk("seawall_version");
    replies.bulk(OWN_VERSION);
}

pub fn answer(
    server: &Resp,
    client: Option<ClientId>,
    command: Command,
    arguments: &[&[u8]],
    replies: &mut Replies,
) -> Result<(), Refusal> {
    match (command, arguments) {
        (Command::Ping, []) => replies.status("PONG"),
        (Command::Ping | Command::Echo, [text]) => replies.bulk(text),
        (Command::Info, sections) => replies.bulk(info(server, client, sections)),
        (Command::Dbsize, _) => replies.integer(entries(server, client)),
        (Command::Time, _) => {
            let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            replies.strings(&[now.as_secs().to_string(), now.subsec_micros().to_string()]);
        }
        (Command::Role, _) => {
            replies.array(3);
            replies.bulk("master");
            replies.integer(0);
            replies.array(0);
        }
        (Command::Config, [word, names @ ..]) if word.eq_ignore_ascii_case(b"get") => {
            let is_asked = |(name, _): &&(&str, &str)| {
                names.iter().any(|asked| *asked == b"*" || is(asked, name))
            };
            replies.map(CONFIG.iter().filter(is_asked).count());
            for (name, value) in CONFIG.iter().filter(is_asked) {
                replies.bulk(name);
                replies.bulk(value);
            }
        }
        (Command::Commands, _) => return commands(arguments, replies),
        _ => return Err(command.unknown_subcommand(arguments.first().unwrap_or(&&[][..]))),
    }
    Ok(())
}

fn is(word: &[u8], name: &str) -> bool {
    word.eq_ignore_ascii_case(name.as_bytes())
}

/// Only of the names that the client may read. The size of any other is no business of its.
fn entries(Resp { reader, .. }: &Resp, client: Option<ClientId>) -> usize {
    let tables = reader.catalog.tables().into_iter();
    let readable = tables.filter(|table| reader.clients.may_read(client, table.name()));
    readable.map(|table| table.cache.usage().entries).sum()
}

fn info(server: &Resp, client: Option<ClientId>, asked: &[&[u8]]) -> String {
    let Resp { reader, clients, .. } = server;
    let (memory, watches) = (reader.catalog.memory(), reader.catalog.watches().stats());
    let uptime = reader.clock.now().since(reader.catalog.started()).as_secs();
    let (listings, documents) = (reader.catalog.listings(), reader.catalog.documents());
    let may_read = |name: &&str| reader.clients.may_read(client, name);
    let names_in = |section: &str| {
        let listed = listings.iter().filter(|listing| listing.settings.section() == section);
        one_line(listed.map(|listing| &*listing.name).filter(may_read))
    };
    // It takes the store's lock for each table, so it is counted only if it is shown.
    let keyspace = std::fmt::from_fn(|text| {
        write!(text, "keys={0},expires={0},avg_ttl=0", entries(server, client))
    });
    let sections: [(&str, &[Field<'_>]); 9] = [
        (
            "Server",
            &[
                ("redis_version", &REDIS_VERSION),
                ("redis_mode", &"standalone"),
                ("server_name", &"seawall"),
                ("seawall_version", &OWN_VERSION),
                ("uptime_in_seconds", &uptime),
            ],
        ),
        (
            "Clients",
            &[("connected_clients", &clients.count()), ("tracking_clients", &clients.count_told())],
        ),
        ("Memory", &[("used_memory", &memory.used_bytes), ("maxmemory", &memory.max_bytes)]),
        ("Persistence", &[("loading", &0)]),
        (
            "Stats",
            &[
                ("expired_keys", &memory.expirations),
                ("evicted_keys", &memory.evictions),
                ("tracking_total_keys", &watches.watches),
            ],
        ),
        ("Replication", &[("role", &"master"), ("connected_slaves", &0)]),
        ("Cluster", &[("cluster_enabled", &0)]),
        ("Keyspace", &[("db0", &keyspace)]),
        (
            "Names",
            &[
                ("tables", &names_in("tables")),
                ("lists", &names_in("lists")),
                ("documents", &one_line(documents.keys().map(String::as_str).filter(may_read))),
            ],
        ),
    ];
    let is_asked = |title: &str| {
        let names = [title, "all", "default", "everything"];
        asked.is_empty() || asked.iter().any(|word| names.iter().any(|name| is(word, name)))
    };
    let texts = sections.iter().filter(|(title, _)| is_asked(title)).map(|(title, fields)| {
        let lines: String =
            fields.iter().map(|(name, value)| format!("{name}:{value}\r\n")).collect();
        format!("# {title}\r\n{lines}")
    });
    texts.collect::<Vec<_>>().join("\r\n")
}

fn one_line<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.collect::<Vec<_>>().join(" ").replace(char::is_control, " ")
}

fn commands(arguments: &[&[u8]], replies: &mut Replies) -> Result<(), Refusal> {
    let (subcommand, names) = match arguments {
        [] => (&b"info"[..], arguments),
        [subcommand, names @ ..] => (*subcommand, names),
    };
    match &subcommand.to_ascii_lowercase()[..] {
        b"count" => replies.integer(Command::iter().count()),
        b"list" => replies.strings(&Command::iter().map(Command::name).collect::<Vec<_>>()),
        b"docs" => replies.map(0),
        b"info" if names.is_empty() => {
            replies.array(Command::iter().count());
            Command::iter().for_each(|command| describe(command, replies));
        }
        b"info" => {
            replies.array(names.len());
            for name in names {
                match Command::iter().find(|command| is(name, command.name())) {
                    Some(command) => describe(command, replies),
                    None => replies.nil(),
                }
            }
        }
        _ => return Err(Command::Commands.unknown_subcommand(subcommand)),
    }
    Ok(())
}

/// Its name, arity, flags, first key, last key and step, and four lists that are left empty.
fn describe(command: Command, replies: &mut Replies) {
    let arguments = command.arguments();
    let is_fixed = arguments.start() == arguments.end();
    let least_words = *arguments.start() as i64 + 1;
    replies.array(10);
    replies.bulk(command.name());
    replies.integer(if is_fixed { least_words } else { -least_words });
    replies.array(1);
    replies.status(if command.is_read() { "readonly" } else { "fast" });
    let keys = match command.is_read() || command.is_delete() {
        true if is_fixed => [1, 1, 1],
        true => [1, -1, 1],
        false => [0; 3],
    };
    keys.into_iter().for_each(|number| replies.integer(number));
    (0..4).for_each(|_| replies.array(0));
}
