//! The commands that there are.

use std::ops::RangeInclusive;

use super::reply::{Refusal, quoted};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::EnumIter, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Command {
    Get,
    Mget,
    Exists,
    Ttl,
    Pttl,
    Type,
    Del,
    Unlink,
    Multi,
    Exec,
    Discard,
    Unwatch,
    Hello,
    Auth,
    Select,
    Client,
    Subscribe,
    Unsubscribe,
    Readonly,
    Readwrite,
    Reset,
    Quit,
    Ping,
    Echo,
    Info,
    #[strum(serialize = "command")]
    Commands,
    Config,
    Dbsize,
    Role,
    Time,
}

/// Only for a better message. Whatever is not a [`Command`] is refused.
const WRITES: &str = "set setex psetex setnx mset msetnx getset getdel getex append incr incrby decr \
    decrby expire pexpire expireat pexpireat persist rename hset hmset hdel lpush rpush sadd zadd";

impl Command {
    /// Checks the command's name, and the number of its arguments.
    #[inline]
    pub fn of(name: &[u8], arguments: usize) -> Result<Command, Refusal> {
        let command = match name {
            b"GET" | b"get" => Some(Command::Get),
            _ => str::from_utf8(name).ok().and_then(|name| name.parse::<Command>().ok()),
        };
        match command {
            Some(command) if command.arguments().contains(&arguments) => Ok(command),
            Some(command) => Err(command.wrong_arguments()),
            None => Err(unknown(name)),
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn arguments(self) -> RangeInclusive<usize> {
        use Command::*;
        match self {
            Get | Ttl | Pttl | Type | Select | Echo => 1..=1,
            Mget | Exists | Del | Unlink | Client | Subscribe | Config => 1..=usize::MAX,
            Auth => 1..=2,
            Ping => 0..=1,
            Hello | Unsubscribe | Info | Commands => 0..=usize::MAX,
            Multi | Exec | Discard | Unwatch | Readonly | Readwrite | Reset | Quit | Dbsize
            | Role | Time => 0..=0,
        }
    }

    /// Whether its arguments are keys, whose answers it needs.
    pub fn is_read(self) -> bool {
        use Command::*;
        matches!(self, Get | Mget | Exists | Ttl | Pttl | Type)
    }

    pub fn is_delete(self) -> bool {
        matches!(self, Command::Del | Command::Unlink)
    }

    #[cold]
    pub fn wrong_arguments(self) -> Refusal {
        format!("ERR wrong number of arguments for '{}' command", self.name()).into()
    }

    #[cold]
    pub fn unknown_subcommand(self, name: &[u8]) -> Refusal {
        format!("ERR unknown subcommand {} of '{}'", quoted(name), self.name()).into()
    }
}

#[cold]
fn unknown(name: &[u8]) -> Refusal {
    let is_among =
        |names: &str| names.split(' ').any(|it| name.eq_ignore_ascii_case(it.as_bytes()));
    let name = quoted(name);
    let read_only = "is refused, since Seawall is read-only: write to the database instead, and the \
        change shows here by itself";
    let line = if is_among("cluster") {
        // Clients look for these words, to learn that they are talking to one server.
        "ERR This instance has cluster support disabled".into()
    } else if is_among(WRITES) {
        format!("ERR {name} {read_only}; to be sure that your next read shows it, DEL the key")
    } else if is_among("flushdb flushall") {
        format!("ERR {name} {read_only}; the admin API's DELETE /admin/cache/NAME drops a table")
    } else {
        format!(
            "ERR unknown command {name}: Seawall gives JSON by GET and MGET of NAME:ID, and INFO \
             NAMES lists the names; it is read-only, so to change a row, write to the database"
        )
    };
    line.into()
}
