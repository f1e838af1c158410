//! Which replication slot a sidecar may take, and how slots are kept from harming the server.
//!
//! Slots are named `seawall_0` and so on, up to half of what the server allows. So however many sidecars
//! start at once, the other half is left.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::reader::Resume;
use crate::db::{DbError, Session, Sql, TextRow, sql};
use crate::feed::Step;

/// Slots and senders that are always left free. A base backup takes two senders.
const SPARE: u32 = 2;
const WATCH_EVERY: Duration = Duration::from_secs(1);
/// A lasting slot that nobody has used for this long is taken for an orphan.
const ORPHANED_AFTER: Duration = Duration::from_secs(300);
/// How long the sender of a sidecar that has just gone may take to notice.
const RELEASE_PATIENCE: Duration = Duration::from_millis(500);
const IS_OURS: &str = "slot_name ~ '^seawall_[0-9]+$' AND plugin = 'test_decoding'";

#[derive(Clone)]
pub struct Slot {
    pub number: u32,
    /// It outlives its connection. That is allowed only where the server bounds what a slot holds.
    pub is_lasting: bool,
    /// It is there already, to be resumed.
    pub exists: bool,
    /// The server's process that streams it.
    pub sender: u32,
}

impl Slot {
    pub fn name(&self) -> Sql {
        sql!("seawall_{number}", number = self.number)
    }
}

pub enum Choice {
    Slot(Slot),
    Refused(String),
}

/// One of ours that the server has.
struct Found {
    number: u32,
    sender: Option<u32>,
    is_in_this_database: bool,
    /// Where it can be resumed from. `None` if the server has given it up.
    confirmed: Option<u64>,
    held_bytes: u64,
}

impl Found {
    /// Only such a slot can be resumed or dropped from this database.
    fn is_idle_here(&self) -> bool {
        self.sender.is_none() && self.is_in_this_database
    }
}

struct Room {
    /// How many numbers there are for our slots.
    numbers: u32,
    free_slots: u32,
    /// Less those that the user's idle slots will need when their replicas come back.
    free_senders: i64,
    bounds_wal: bool,
    /// The most that a slot may hold where the server sets no bound.
    most_bytes: u64,
}

#[derive(Default)]
pub struct SlotKeeper {
    /// The sender of a stream that we left. Across a broken network, it may not know yet.
    left: Option<u32>,
    distrusted: Option<u32>,
    watched_at: Option<Instant>,
    idle_since: HashMap<u32, Instant>,
}

impl SlotKeeper {
    pub fn note_left(&mut self, slot: &Slot) {
        self.left = Some(slot.sender);
    }

    /// The next choice won't resume it.
    pub fn distrust(&mut self, slot: &Slot) {
        self.distrusted = Some(slot.number);
    }

    pub async fn choose(
        &mut self,
        session: &mut Session,
        resume: Option<&Resume>,
    ) -> Result<Choice, DbError> {
        let resume = resume.filter(|resume| resume.slot != self.distrusted);
        self.distrusted = None;
        let left = self.left.take();
        if let Some(sender) = left {
            end_sender(session, sender).await?;
        }
        let wanted = resume.and_then(|resume| resume.slot);
        let is_awaited = |slot: &Found| {
            slot.sender.is_some() && (slot.sender == left || Some(slot.number) == wanted)
        };
        let ours = list_when(session, |ours| !ours.iter().any(is_awaited)).await?;

        let idle = ours.iter().filter(|slot| slot.is_idle_here());
        let reaches = |slot: &&Found| {
            resume.zip(slot.confirmed).is_some_and(|(resume, confirmed)| confirmed <= resume.lsn)
        };
        let resumed = idle.clone().filter(reaches).max_by_key(|slot| slot.confirmed);
        let room = Room::of(session).await?;
        if let Some(slot) = resumed.filter(|_| room.bounds_wal) {
            let slot = Slot { number: slot.number, is_lasting: true, exists: true, sender: 0 };
            return Ok(room.lack_of_senders().map_or(Choice::Slot(slot), Choice::Refused));
        }
        // Their sidecars have gone, and the one that starts here most likely replaces them.
        for orphan in idle {
            drop_if_idle(session, orphan.number).await?;
        }
        choose_new(session).await
    }

    /// Drops orphans now and then, and says if our own slot has to be given up.
    pub async fn watch(
        &mut self,
        session: &mut Session,
        own: &Slot,
    ) -> Result<Option<String>, DbError> {
        if self.watched_at.is_some_and(|at| at.elapsed() < WATCH_EVERY) {
            return Ok(None);
        }
        self.watched_at = Some(Instant::now());
        let ours = list(session).await?;
        let is_idle = |slot: &&Found| slot.is_idle_here();
        self.idle_since
            .retain(|number, _| ours.iter().filter(is_idle).any(|it| it.number == *number));
        for slot in ours.iter().filter(is_idle) {
            let since = self.idle_since.entry(slot.number).or_insert_with(Instant::now);
            if slot.confirmed.is_none() || since.elapsed() > ORPHANED_AFTER {
                drop_if_idle(session, slot.number).await?;
            }
        }

        let room = Room::of(session).await?;
        let held = ours.iter().find(|slot| slot.number == own.number).map_or(0, |it| it.held_bytes);
        Ok(if room.bounds_wal {
            None
        } else if own.is_lasting {
            Some("max_slot_wal_keep_size was turned off, so the lasting slot was given up".into())
        } else {
            // A transaction that stays open holds it back, and so does a sidecar that can't keep up.
            (held > room.most_bytes).then(|| {
                format!("the replication slot held {} MiB of the log, and was given up", held >> 20)
            })
        })
    }
}

/// A slot that is not there yet, if the server can spare one.
pub async fn choose_new(session: &mut Session) -> Result<Choice, DbError> {
    let room = Room::of(session).await?;
    let ours = list(session).await?;
    let is_free = |number: &u32| ours.iter().all(|slot| slot.number != *number);
    // Sidecars that start together seldom pick the same one.
    let free: Vec<_> = (0..room.numbers).filter(is_free).collect();
    let number = fastrand::choice(free).filter(|_| room.free_slots > SPARE);
    Ok(match (number, room.lack_of_senders()) {
        (Some(number), None) => {
            Choice::Slot(Slot { number, is_lasting: room.bounds_wal, exists: false, sender: 0 })
        }
        (_, lack) => Choice::Refused(lack.unwrap_or_else(|| no_room("max_replication_slots"))),
    })
}

fn no_room(setting: &str) -> String {
    format!(
        "Seawall takes at most half of the server's replication slots and senders, and leaves \
         {SPARE} of each free: raise {setting}, or give the sidecars a [shared] tier, so that one \
         follows for all"
    )
}

impl Room {
    async fn of(session: &mut Session) -> Result<Room, DbError> {
        let sql = sql!(
            "SELECT least(slots, senders) / 2, slots - (SELECT count(*) FROM pg_replication_slots),
                    senders - (SELECT count(*) FROM pg_stat_get_wal_senders())
                            - (SELECT count(*) FROM pg_replication_slots WHERE NOT active AND ({IS_OURS}) IS NOT TRUE),
                    current_setting('max_slot_wal_keep_size') <> '-1', 2 * pg_size_bytes(current_setting('max_wal_size'))
             FROM (VALUES (current_setting('max_replication_slots')::int, current_setting('max_wal_senders')::int)) most (slots, senders)",
            IS_OURS
        );
        let room = session.row(sql).await?;
        Ok(Room {
            numbers: room.number(0),
            free_slots: room.number(1),
            free_senders: room.number(2),
            bounds_wal: room.flag(3),
            most_bytes: room.number(4),
        })
    }

    fn lack_of_senders(&self) -> Option<String> {
        (self.free_senders <= SPARE.into()).then(|| no_room("max_wal_senders"))
    }
}

async fn list(session: &mut Session) -> Result<Vec<Found>, DbError> {
    let sql = sql!(
        "SELECT substr(slot_name, 9), active_pid, database = current_database(),
                CASE WHEN wal_status <> 'lost' THEN confirmed_flush_lsn - '0/0' END, pg_current_wal_lsn() - restart_lsn
         FROM pg_replication_slots WHERE {IS_OURS} AND NOT pg_is_in_recovery() ORDER BY slot_name",
        IS_OURS
    );
    let found = |row: &TextRow| Found {
        number: row.number(0),
        sender: row.text(1).parse().ok(),
        is_in_this_database: row.flag(2),
        confirmed: row.text(3).parse().ok(),
        held_bytes: row.number(4),
    };
    Ok(session.rows(sql).await?.iter().map(found).collect())
}

/// Lists our slots once they are as wanted, or after a short wait as they are.
async fn list_when(
    session: &mut Session,
    is_wanted: impl Fn(&[Found]) -> bool,
) -> Result<Vec<Found>, DbError> {
    let began = Instant::now();
    loop {
        let ours = list(session).await?;
        if is_wanted(&ours) || began.elapsed() > RELEASE_PATIENCE {
            return Ok(ours);
        }
        tokio::time::sleep(RELEASE_PATIENCE / 25).await;
    }
}

/// Whether an idle slot of this database could be taken over.
pub async fn has_idle_slot(session: &mut Session) -> Result<bool, DbError> {
    Ok(list(session).await?.iter().any(Found::is_idle_here))
}

pub async fn reaches_back_to(
    session: &mut Session,
    slot: &Slot,
    lsn: u64,
) -> Result<bool, DbError> {
    let is_it = |found: &&Found| found.number == slot.number && found.sender == Some(slot.sender);
    let ours = list_when(session, |ours| ours.iter().any(|found| is_it(&found))).await?;
    Ok(ours.iter().find(is_it).and_then(|found| found.confirmed).is_some_and(|at| at <= lsn))
}

pub async fn drop_own(session: &mut Session, slot: &Slot) -> Result<(), DbError> {
    end_sender(session, slot.sender).await?;
    list_when(session, |ours| ours.iter().all(|found| found.sender != Some(slot.sender))).await?;
    drop_if_idle(session, slot.number).await
}

/// A sender that is waiting for a transaction doesn't notice that its connection was closed.
async fn end_sender(session: &mut Session, sender: u32) -> Result<(), DbError> {
    let sql = sql!(
        "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE {IS_OURS} AND active_pid = {sender}",
        IS_OURS,
        sender
    );
    unless_beaten_to_it(session.row(sql).await)
}

fn drop_sql(number: u32) -> Sql {
    sql!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots\n\
         WHERE slot_name = 'seawall_{number}' AND database = current_database() AND NOT active;\n",
        number
    )
}

async fn drop_if_idle(session: &mut Session, number: u32) -> Result<(), DbError> {
    unless_beaten_to_it(session.row(drop_sql(number)).await)
}

/// Another sidecar may take or drop the slot at the same moment, which is no fault.
fn unless_beaten_to_it(result: Result<TextRow, DbError>) -> Result<(), DbError> {
    match result {
        Err(error) if error.fault.is_lost() => Err(error),
        _ => Ok(()),
    }
}

pub async fn drop_idle_slots(session: &mut Session) -> Result<Vec<Step>, DbError> {
    let may = "SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user";
    let may_drop = session.row(may).await?.flag(0);
    let ours = list(session).await?;
    let idle = ours.iter().filter(|slot| may_drop && slot.is_idle_here());
    let step = |slot: &Found| {
        Step::new(format!("the replication slot seawall_{}", slot.number), drop_sql(slot.number))
    };
    Ok(idle.map(step).collect())
}

pub async fn remains(session: &mut Session) -> Result<Vec<String>, DbError> {
    let describe = |slot: &Found| {
        let state = match slot.sender {
            Some(_) => "a sidecar is using",
            None => "`seawall feed uninstall --all` drops, if its role has REPLICATION",
        };
        format!("the replication slot seawall_{}, which {state}", slot.number)
    };
    Ok(list(session).await?.iter().filter(|slot| slot.is_in_this_database).map(describe).collect())
}
