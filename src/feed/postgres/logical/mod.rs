//! The feed by logical decoding, with the `test_decoding` plug-in that comes with PostgreSQL. Unlike
//! `pgoutput` it needs no publication, which would refuse writes to a table that has lost its key.
//!
//! | File | Job |
//! | --- | --- |
//! | `inspect` | Whether a server, a role and a table can be followed so, and the steps if not |
//! | `slots` | Which slot may be taken, and keeping slots from harming the server |
//! | `stream` | Opens a slot's stream, and speaks its protocol |
//! | `message` | Parses what the plug-in prints |
//! | `changes` | Turns that into the followed relations' changes |
//! | `reader` | Holds changes until they are visible, and proves how far the feed has got |

mod changes;
mod inspect;
mod message;
mod reader;
mod slots;
mod stream;

use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

use self::changes::Tables;
pub use self::inspect::{following, summary, try_out};
use self::reader::{Reader, Resume};
use self::slots::{Choice, Slot, SlotKeeper};
pub use self::slots::{drop_idle_slots, remains};
use self::stream::Stream;
use super::cursor::Cursor;
use super::look::Look;
use super::snapshot::Snapshot;
use super::watch::Relations;
use crate::config::DatabaseUrl;
use crate::db::{DbError, Fault, Session};
use crate::feed::Position;
use crate::feed::backend::{Followed, Polled, Reached, Sink};

/// Most slots are ready within this. For one that isn't, the feed is silent meanwhile.
const CREATION_PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(1);
const WAITING: &str = "the replication slot is waiting for long transactions to end";

pub struct Decoding {
    url: DatabaseUrl,
    state: State,
    tables: Tables,
    keeper: SlotKeeper,
}

enum State {
    Closed,
    /// It could not be opened, for this reason, and is not tried again before this time.
    Refused(Reached, Instant),
    Creating(Slot, AbortOnDropHandle<Result<(Stream, Snapshot), DbError>>),
    Open(Slot, Box<Reader>),
}

impl Decoding {
    pub fn new(url: DatabaseUrl) -> Decoding {
        let (tables, keeper) = Default::default();
        Decoding { url, state: State::Closed, tables, keeper }
    }

    pub fn set_url(&mut self, url: DatabaseUrl) {
        self.url = url;
    }

    /// A lasting slot stays, for the next stream to go on from.
    pub fn close(&mut self) -> Option<Slot> {
        let (State::Creating(slot, _) | State::Open(slot, _)) =
            std::mem::replace(&mut self.state, State::Closed)
        else {
            return None;
        };
        self.keeper.note_left(&slot);
        Some(slot)
    }

    /// Closes the stream, and drops its slot.
    pub async fn let_go(&mut self, session: &mut Session) {
        if let Some(slot) = self.close()
            && let Err(error) = slots::drop_own(session, &slot).await
        {
            tracing::warn!(%error, slot = slot.number, "can't drop the replication slot");
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open(..))
    }

    pub async fn news(&mut self) {
        match &mut self.state {
            State::Open(_, reader) => reader.news().await,
            _ => std::future::pending().await,
        }
    }

    pub async fn poll(
        &mut self,
        session: &mut Session,
        look: &Look,
        from: Option<&Position>,
        relations: &[Followed],
        which: Relations,
        sink: Sink<'_>,
    ) -> Result<Polled, DbError> {
        if which == Relations::Other {
            let before = std::mem::replace(&mut self.tables, Tables::of(session, relations).await?);
            if let State::Open(_, reader) = &mut self.state {
                reader.add_to_held(|written| before.missed(relations, written));
            }
        }
        if let Some(harm) = self.harm(session, look).await? {
            self.let_go(session).await;
            self.state = State::Refused(Reached::Stalled(harm), Instant::now() + RETRY);
        }
        // With no position, the follower has given up on what the stream still holds.
        if from.is_none() && matches!(self.state, State::Open(..)) {
            self.let_go(session).await;
        }
        let cursor = Cursor::<Resume>::read(from, look);
        let mut patience = Duration::ZERO;
        if matches!(self.state, State::Refused(_, retry_at) if retry_at <= Instant::now())
            || matches!(self.state, State::Closed)
        {
            patience = CREATION_PATIENCE;
            self.state = self.open(session, look, cursor.as_ref()).await?;
        }

        let in_place = |reached| Ok(Polled { position: from.cloned(), gap: false, reached });
        match &mut self.state {
            State::Closed => unreachable!("it was opened above"),
            State::Refused(why, _) => in_place(why.clone()),
            State::Creating(slot, creation) => {
                let slot = slot.clone();
                let Ok(created) = tokio::time::timeout(patience, creation).await else {
                    return in_place(Reached::Stalled(WAITING.into()));
                };
                match created.unwrap_or_else(|_| Err(DbError::no_answer())) {
                    Ok((stream, snapshot)) => {
                        // If no transaction has ended since the cursor, no slot was needed meanwhile.
                        let gap = cursor.is_none_or(|cursor| {
                            cursor.snapshot != snapshot || cursor.run.name() != look.run.name()
                        });
                        let reader = Reader::new(stream, &slot, snapshot);
                        let position = Some(reader.position(look));
                        self.state = State::Open(slot, Box::new(reader));
                        Ok(Polled { position, gap, reached: Reached::Now })
                    }
                    Err(error) => {
                        self.let_go(session).await;
                        let why = match error.fault {
                            Fault::Slow | Fault::NoAnswer => WAITING.into(),
                            _ => format!("can't make a replication slot: {error}"),
                        };
                        self.state =
                            State::Refused(Reached::Stalled(why.clone()), Instant::now() + RETRY);
                        in_place(Reached::Stalled(why))
                    }
                }
            }
            State::Open(slot, reader) => {
                let read = reader.poll(session, look, (&self.tables, relations), sink).await;
                match read {
                    Ok(Reached::NoFurther) => in_place(Reached::NoFurther),
                    Ok(reached) => {
                        Ok(Polled { position: Some(reader.position(look)), gap: false, reached })
                    }
                    Err(error) => {
                        // It would fail at the same place again, as on a row too long to be printed.
                        if reader.was_refused() {
                            tracing::warn!(%error, "the server can't decode its log, so a part is skipped");
                            self.keeper.distrust(slot);
                        }
                        self.close();
                        Err(error)
                    }
                }
            }
        }
    }

    /// What going on would do to the server, if anything.
    async fn harm(
        &mut self,
        session: &mut Session,
        look: &Look,
    ) -> Result<Option<String>, DbError> {
        if let Some(harm) = inspect::would_pass_for_a_standby(&look.synchronous_standbys) {
            return Ok(Some(harm));
        }
        match &self.state {
            State::Creating(slot, _) | State::Open(slot, _) => {
                self.keeper.watch(session, slot).await
            }
            _ => Ok(None),
        }
    }

    /// Only the loss of the session is an error. Whatever else goes wrong leaves the feed silent.
    async fn open(
        &mut self,
        session: &mut Session,
        look: &Look,
        cursor: Option<&Cursor<Resume>>,
    ) -> Result<State, DbError> {
        let refused = |why| Ok(State::Refused(why, Instant::now() + RETRY));
        let resume = cursor.map(|cursor| &cursor.own);
        let choice = match self.keeper.choose(session, resume).await? {
            Choice::Refused(why) => return refused(Reached::Stalled(why)),
            Choice::Slot(choice) => choice,
        };
        let login = match stream::log_in(&self.url, &look.run).await {
            Ok(wire) => wire,
            Err(error) => return refused(Reached::ShutOut(inspect::login_advice(&error))),
        };
        let slot = Slot { sender: login.backend, ..choice };
        if let Some(cursor) = cursor.filter(|_| slot.exists) {
            let stream = Stream::start(login, &slot, cursor.own.lsn).await;
            // Another sidecar may have moved the slot on, and the server would skip ahead in silence.
            return match stream {
                Ok(stream) if slots::reaches_back_to(session, &slot, cursor.own.lsn).await? => {
                    let reader = Reader::new(stream, &slot, cursor.snapshot.clone());
                    Ok(State::Open(slot, Box::new(reader)))
                }
                _ => {
                    self.keeper.distrust(&slot);
                    Ok(State::Refused(
                        Reached::Stalled("the replication slot can't be resumed".into()),
                        Instant::now(),
                    ))
                }
            };
        }
        let creation = tokio::spawn(Stream::create(login, slot.clone()));
        Ok(State::Creating(slot, AbortOnDropHandle::new(creation)))
    }
}
