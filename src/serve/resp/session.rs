//! What a connection has set, and the commands that set it.

use std::sync::Arc;

use super::command::Command;
use super::reply::{Refusal, Replies, quoted};
use super::request::{MAX_COMMAND_BYTES, MAX_SHORT_COMMAND_BYTES};
use super::tracking::Tracking;
use super::{Resp, about};
use crate::cache::Inbox;
use crate::read::{Caller, ClientId, ReadOptions};

const MAX_NAME_BYTES: usize = 256;
const MAX_UNASKED_TOKEN_BYTES: usize = 1024;
const NO_AUTH: &str = "NOAUTH Authentication required: give the sidecar's token as the password";

pub struct Session<'s> {
    pub(super) server: &'s Resp,
    pub id: u64,
    pub inbox: Arc<Inbox>,
    pub(super) tracking: Tracking,
    database: Database,
    name: Box<str>,
    token: Option<Box<[u8]>>,
    /// `None` until it has logged in, where it has to.
    pub(super) caller: Option<Caller>,
    transaction: Option<Transaction>,
}

/// What `SELECT` chooses.
#[derive(Clone, Copy, Default, PartialEq, Eq, strum::FromRepr)]
enum Database {
    #[default]
    Fresh,
    Strict,
    StaleIfNeeded,
}

/// The commands between MULTI and EXEC, as they came.
#[derive(Default)]
struct Transaction {
    commands: Vec<u8>,
    count: usize,
    has_failed: bool,
}

impl<'s> Session<'s> {
    pub fn new(server: &'s Resp) -> Session<'s> {
        let (id, inbox) = server.clients.join();
        Session {
            server,
            id,
            inbox,
            tracking: Tracking::default(),
            database: Database::default(),
            name: Box::default(),
            token: None,
            caller: None,
            transaction: None,
        }
    }

    /// A reload may have changed the token since the client logged in.
    #[inline]
    pub fn check_token(&mut self) {
        self.caller = self.identify(self.token.as_deref());
    }

    #[inline]
    fn identify(&self, token: Option<&[u8]>) -> Option<Caller> {
        let reader = &self.server.reader;
        reader.identify(&reader.settings.now(), token)
    }

    #[inline]
    pub fn client_id(&self) -> Option<ClientId> {
        self.caller?.client()
    }

    #[inline]
    pub fn max_command_bytes(&self) -> usize {
        if self.caller.is_some() { MAX_COMMAND_BYTES } else { MAX_SHORT_COMMAND_BYTES }
    }

    #[inline]
    pub fn options(&self) -> ReadOptions {
        ReadOptions {
            strict: self.database == Database::Strict,
            fresh_only: self.database != Database::StaleIfNeeded,
            partial: true,
            client: self.client_id(),
            ..ReadOptions::default()
        }
    }

    /// Whether a read needs nothing but its answer.
    #[inline]
    pub fn reads_plainly(&self) -> bool {
        self.caller.is_some()
            && self.transaction.is_none()
            && self.tracking.is_unused()
            && !self.server.broadcasts.is_any()
    }

    /// Whether the command may be given now.
    #[inline]
    pub fn permit(&self, command: Command, is_resp3: bool) -> Result<(), Refusal> {
        use Command::*;
        if self.caller.is_none() && !matches!(command, Hello | Auth | Quit | Reset) {
            return Err(NO_AUTH.into());
        }
        if self.transaction.is_some() && matches!(command, Hello | Auth | Subscribe | Unsubscribe) {
            return Err("ERR Command not allowed inside a transaction".into());
        }
        self.tracking.permit(command, is_resp3)
    }

    /// `CLIENT CACHING` holds for one command other than `CLIENT`, or for one transaction.
    #[inline]
    pub fn end_command(&mut self) {
        if self.transaction.is_none() {
            self.tracking.choice = None;
        }
    }

    /// Runs a command that needs no waiting. It writes nothing if it refuses.
    pub fn run(
        &mut self,
        command: Command,
        arguments: &[&[u8]],
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        match command {
            Command::Hello => return self.hello(arguments, replies),
            Command::Client => return self.client(arguments[0], &arguments[1..], replies),
            Command::Subscribe => return self.subscribe(arguments, replies),
            Command::Unsubscribe => return self.unsubscribe(arguments, replies),
            Command::Ping if self.tracking.is_subscribed && !replies.is_resp3 => {
                replies.strings(&[b"pong", arguments.first().copied().unwrap_or_default()]);
                return Ok(());
            }
            Command::Reset => {
                self.reset(replies);
                return Ok(());
            }
            Command::Auth => self.log_in(arguments[arguments.len() - 1])?,
            Command::Select => self.select(arguments[0])?,
            Command::Multi if self.transaction.is_some() => {
                return Err("ERR MULTI calls can not be nested".into());
            }
            Command::Multi => self.transaction = Some(Transaction::default()),
            Command::Discard => _ = self.transaction.take().ok_or("ERR DISCARD without MULTI")?,
            Command::Unwatch | Command::Readonly | Command::Readwrite => {}
            _ => return about::answer(self.server, self.client_id(), command, arguments, replies),
        }
        replies.ok();
        Ok(())
    }

    /// Any user's name will do, and with no token set, any password.
    fn log_in(&mut self, token: &[u8]) -> Result<(), Refusal> {
        let caller = self.identify(Some(token)).filter(|_| token.len() <= MAX_SHORT_COMMAND_BYTES);
        if caller.is_none() {
            return Err(
                "WRONGPASS invalid username-password pair: the password is the token".into()
            );
        }
        // It is kept even if no token is set, since a reload may set this one.
        let is_worth_keeping =
            token.len() <= MAX_UNASKED_TOKEN_BYTES || self.identify(None).is_none();
        self.token = is_worth_keeping.then(|| token.into());
        self.caller = caller;
        Ok(())
    }

    fn hello(&mut self, arguments: &[&[u8]], replies: &mut Replies) -> Result<(), Refusal> {
        let (is_resp3, mut options) = match arguments {
            [] => (replies.is_resp3, arguments),
            [b"2", options @ ..] => (false, options),
            [b"3", options @ ..] => (true, options),
            _ => return Err("NOPROTO unsupported protocol version".into()),
        };
        while !options.is_empty() {
            options = match options {
                [word, _, token, rest @ ..] if word.eq_ignore_ascii_case(b"auth") => {
                    self.log_in(token).map(|()| rest)?
                }
                [word, name, rest @ ..] if word.eq_ignore_ascii_case(b"setname") => {
                    self.set_name(name).map(|()| rest)?
                }
                // It may be a token in the wrong place, so it is not quoted.
                _ => return Err("ERR HELLO takes AUTH user token, and SETNAME name".into()),
            };
        }
        if self.caller.is_none() {
            return Err(NO_AUTH.into());
        }
        if !is_resp3 && self.tracking.is_told_directly(&self.inbox) {
            return Err("ERR RESP2 has no pushes, so turn CLIENT TRACKING off first".into());
        }
        replies.is_resp3 = is_resp3;
        about::hello(self.id, replies);
        Ok(())
    }

    fn select(&mut self, number: &[u8]) -> Result<(), Refusal> {
        let number = str::from_utf8(number).ok().and_then(|number| number.parse().ok());
        let database = number.and_then(Database::from_repr).ok_or(
            "ERR DB index is out of range: 0 is fresh, 1 is strict, and 2 is stale rather than an error",
        )?;
        // A client's cache knows no databases, and would give a plain answer to a strict read.
        if database == Database::Strict && self.database != database {
            self.tell_to_drop_everything();
        }
        self.database = database;
        Ok(())
    }

    fn set_name(&mut self, name: &[u8]) -> Result<(), Refusal> {
        if name.len() > MAX_NAME_BYTES || !name.iter().all(u8::is_ascii_graphic) {
            let why = format!("ERR a name is one word of ASCII, {MAX_NAME_BYTES} bytes at most");
            return Err(why.into());
        }
        self.name = String::from_utf8_lossy(name).into();
        Ok(())
    }

    fn client(
        &mut self,
        subcommand: &[u8],
        arguments: &[&[u8]],
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        match (&subcommand.to_ascii_lowercase()[..], arguments) {
            (b"id", []) => replies.integer(self.id),
            (b"getname", []) if self.name.is_empty() => replies.nil(),
            (b"getname", []) => replies.bulk(&*self.name),
            (b"setname", [name]) => self.set_name(name).map(|()| replies.ok())?,
            (b"setinfo", [_, _]) | (b"no-evict" | b"no-touch", [_]) => replies.ok(),
            // Other connections are not shown.
            (b"info" | b"list", _) => {
                let Session { id, name, .. } = self;
                let (database, version) = (self.database as u8, 2 + u8::from(replies.is_resp3));
                replies.bulk(format!("id={id} name={name} db={database} resp={version}\n"));
            }
            (b"tracking", [switch, options @ ..]) => self.set_tracking(switch, options, replies)?,
            (b"caching", [choice]) => self.tracking.choose(choice).map(|()| replies.ok())?,
            (b"getredir", []) => replies.integer(self.tracking.redirection()),
            (b"trackinginfo", []) => self.tracking.describe(replies),
            _ => {
                let name = quoted(subcommand);
                return Err(format!("ERR unknown subcommand or wrong arguments for {name}").into());
            }
        }
        Ok(())
    }

    fn reset(&mut self, replies: &mut Replies) {
        self.stop_tracking();
        self.tracking = Tracking::default();
        (self.database, self.name) = Default::default();
        (self.token, self.transaction) = (None, None);
        self.check_token();
        replies.is_resp3 = false;
        replies.status("RESET");
    }
}

/// MULTI and EXEC.
impl Session<'_> {
    #[inline]
    pub fn queues(&self, command: Command) -> bool {
        use Command::*;
        self.transaction.is_some() && !matches!(command, Multi | Exec | Discard | Quit | Reset)
    }

    pub fn queue(&mut self, command: &[u8]) -> Result<(), Refusal> {
        let transaction = self.transaction.get_or_insert_default();
        if transaction.commands.len() + command.len() > MAX_COMMAND_BYTES {
            let why = format!("ERR a transaction may be {} MiB at most", MAX_COMMAND_BYTES >> 20);
            return Err(self.note_refusal(why.into()));
        }
        transaction.commands.extend_from_slice(command);
        transaction.count += 1;
        Ok(())
    }

    /// A transaction with a command that was refused runs none.
    pub fn note_refusal(&mut self, refusal: Refusal) -> Refusal {
        self.transaction.iter_mut().for_each(|transaction| transaction.has_failed = true);
        refusal
    }

    /// Ends the transaction, and gives the number of its commands, and their text.
    pub fn take_queued(&mut self) -> Result<(usize, Vec<u8>), Refusal> {
        match self.transaction.take().ok_or("ERR EXEC without MULTI")? {
            Transaction { has_failed: true, .. } => {
                Err("EXECABORT Transaction discarded because of previous errors.".into())
            }
            Transaction { count, commands, .. } => Ok((count, commands)),
        }
    }

    #[inline]
    pub fn queued_bytes(&self) -> usize {
        self.transaction.as_ref().map_or(0, |transaction| transaction.commands.capacity())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.inbox.close();
        self.server.clients.leave(self.id);
        self.stop_tracking();
    }
}
