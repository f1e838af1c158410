//! Rows in the shared tier, and the leases that let one sidecar load a key for all.
//!
//! Nothing is ever invalidated there. A value says where the feed stood and what time it was when
//! it was read, and each reader asks its own cache whether the key has changed since. So a slow
//! writer, or a server that comes back with old data, causes only a miss.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::tier::{BUCKETS, Tier};
use crate::catalog::Table;
use crate::db::{Coverage, Identity};
use crate::feed::Mark;
use crate::load::{BATCH_BYTES, Found};
use crate::memory::{InFlight, Reservation};
use crate::model::clock::{Calendar, Clock, Time};
use crate::model::key::Key;
use crate::store::Life;

/// Part of every key, so that sidecars that write values differently never meet.
const FORMAT: u64 = 1;
const LONGEST_LEASE: Duration = Duration::from_millis(500);
/// Even rows that never expire leave the tier some day, or their keys would pile up.
const LONGEST_STAY: Duration = Duration::from_secs(24 * 3600);
const LARGEST_ROW: usize = 1 << 20;
const LEAST_ROOM: usize = 16 << 10;

#[derive(Default)]
pub struct Claim {
    pub found: Vec<(Key, Found)>,
    /// To be read from the database.
    pub ours: Vec<Key>,
    /// To be asked for again in a moment: another sidecar is reading them, or there was no room.
    pub theirs: Vec<Key>,
    /// What the rows take, until they are stored.
    pub room: Option<Reservation>,
}

#[derive(Serialize, Deserialize)]
struct SharedRow<'a> {
    mark: Option<Mark>,
    loaded_ms: u64,
    expires_ms: u64,
    own: Option<&'a [u8]>,
    row: &'a [u8],
}

/// How long to wait before looking again for a key that another sidecar is loading.
pub const LEASE_POLL: Duration = Duration::from_millis(4);

pub struct SharedRows {
    pub tier: Arc<Tier>,
    pub in_flight: Arc<InFlight>,
    pub clock: Clock,
}

impl SharedRows {
    pub fn serves(&self, table: &Table) -> bool {
        // With whole-table coverage, a feed's marks need not move when the table changes.
        table.shape.coverage != Coverage::Table
            && !table.settings().local_only
            && !table.is_bypassed()
            && !table.cache.is_suspended()
            && self.tier.has_connection()
    }

    /// Where the feed stands, for [`SharedRows::publish`].
    pub fn mark(&self) -> Option<Mark> {
        self.tier.progress.mark()
    }

    pub async fn claim(&self, table: &Arc<Table>, keys: Vec<Key>, take_leases: bool) -> Claim {
        let groups: Vec<_> = self.group(keys, |key| key).collect();
        // Twice what is expected, so that rows of uneven size come in one call.
        let size = table.loads.row_size();
        let room_for = |keys: &[Key]| 2 * size.bytes_of(keys.len()).min(BATCH_BYTES) + LEAST_ROOM;
        let bytes: usize = groups.iter().map(|(_, keys)| room_for(keys)).sum();
        // The client's buffer holds a reply while it is taken apart.
        let room = self.in_flight.loads.reserve(2 * bytes).await;
        let claims = groups.into_iter().map(|(group, keys)| {
            let bytes = room_for(&keys);
            self.claim_group(table, group, keys, bytes, take_leases)
        });
        let mut all = Claim { room: Some(room), ..Claim::default() };
        for claim in join_all(claims).await {
            all.found.extend(claim.found);
            all.ours.extend(claim.ours);
            all.theirs.extend(claim.theirs);
        }
        all
    }

    async fn claim_group(
        &self,
        table: &Arc<Table>,
        group: usize,
        mut keys: Vec<Key>,
        room: usize,
        take_leases: bool,
    ) -> Claim {
        let lease_ms =
            LONGEST_LEASE.min(self.tier.settings.now().database.timeout / 4).as_millis() as u64;
        let name = self.names(table);
        let names = |kind, keys: &[Key]| keys.iter().map(|key| name(kind, key)).collect::<Vec<_>>();
        let mut claim = Claim::default();
        // The second look comes after the leases: a holder may have finished in between.
        for leasing in [false, true] {
            if keys.is_empty() || (leasing && !take_leases) {
                break;
            }
            let mut commands = redis::pipe();
            for lease in if leasing { names("lease", &keys) } else { Vec::new() } {
                commands.cmd("SET").arg(lease).arg(1).arg("NX").arg("PX").arg(lease_ms);
            }
            commands.cmd("EVAL").arg(include_str!("get_rows.lua")).arg(keys.len());
            commands.arg(names("row", &keys)).arg(room);
            let Some(mut replies) =
                self.tier.call::<Vec<redis::Value>>(&self.tier.breakers[group], &commands).await
            else {
                break;
            };
            let Some(Ok(mut values)) = replies.pop().map(redis::Value::into_sequence) else {
                break;
            };
            if let Some(redis::Value::Int(length)) =
                values.pop_if(|last| matches!(last, redis::Value::Int(_)))
            {
                table.loads.set_row_size(table.loads.row_size().after_rows_of(length as usize));
                claim.theirs.extend(keys.drain(values.len()..));
            }
            let calendar = self.clock.calendar();
            let mut values = values.into_iter();
            for (index, key) in std::mem::take(&mut keys).into_iter().enumerate() {
                let found = match values.next() {
                    Some(redis::Value::BulkString(value)) => {
                        self.accept(table, value.into(), &key, calendar)
                    }
                    _ => None,
                };
                match found {
                    Some(found) => claim.found.push((key, found)),
                    None if replies.get(index) == Some(&redis::Value::Nil) => {
                        claim.theirs.push(key)
                    }
                    None => keys.push(key),
                }
            }
        }
        Claim { ours: keys, ..claim }
    }

    fn accept(
        &self,
        table: &Arc<Table>,
        bytes: Bytes,
        key: &Key,
        calendar: Calendar,
    ) -> Option<Found> {
        let view = table.cache.view();
        let value: SharedRow<'_> = postcard::from_bytes(&bytes).ok()?;
        let own = value.own.map(Key::from);
        let row_key = own.as_ref().unwrap_or(key);
        let life = Life {
            loaded: calendar.time(value.loaded_ms).min(view.now),
            expires: calendar.time(value.expires_ms),
            pinned: false,
        };
        // The mark vouches for the feed's changes, and the time for those that operators report.
        let mut as_of = life.loaded;
        let mut unreported_since = life.loaded;
        if table.shape.is_followed() {
            as_of = as_of.min(self.tier.progress.time_of(value.mark?)?);
            unreported_since = unreported_since.max(view.confirmed);
        }
        let no_newer =
            |_: &[u8], kept: Life, _: Time| life.loaded <= kept.loaded + Duration::from_millis(2);
        let usable = view.now < view.fresh_until(life)
            && !table.cache.entry_changed_since(row_key, value.row, as_of)
            // Readers here may have seen a later version, which the feed has yet to report.
            && !table.cache.seen_since(row_key, unreported_since)
            // A refresh must gain something.
            && view.peek(row_key, no_newer) != Some(true);
        usable.then(|| Found::Row {
            own,
            row: bytes.slice_ref(value.row),
            life,
            as_of: Some(as_of),
            shared: true,
        })
    }

    /// Stores a load's rows and gives up its leases, in the background. `mark` is from before it began.
    pub fn publish(
        &self,
        table: &Table,
        mark: Option<Mark>,
        began: Time,
        results: &[(Key, Found)],
    ) {
        let calendar = self.clock.calendar();
        let now = self.clock.now();
        let name = self.names(table);
        // The follower flushes or retires a table before it names another server or role. So if this
        // holds after the names were made, they are those of the server that the rows came from.
        let is_current = !table.cache.flushed_since(began);
        for (group, results) in self.group(results, |(key, _)| key) {
            let mut commands = redis::pipe();
            let length = |found: &Found| match found {
                Found::Row { row, .. } if row.len() <= LARGEST_ROW => row.len(),
                _ => 0,
            };
            // The commands hold one copy and the client's buffer another. With no room, the rows stay local.
            let bytes: usize = results.iter().map(|(_, found)| length(found)).sum();
            let room = self.in_flight.loads.try_reserve(2 * bytes).filter(|_| is_current);
            for (key, found) in &results {
                if let Found::Row { own, row, life, as_of, .. } = found
                    // Only this sidecar knows when a row under an open transaction may be kept.
                    && *as_of == Some(began)
                    && row.len() <= LARGEST_ROW
                    && room.is_some()
                {
                    let [loaded_ms, expires_ms] =
                        [life.loaded, life.expires].map(|time| calendar.unix_ms(time));
                    let value = SharedRow { mark, loaded_ms, expires_ms, own: own.as_deref(), row };
                    let stay = life.expires.since(now).min(LONGEST_STAY).as_millis().max(1) as u64;
                    let value = postcard::to_vec(&value).unwrap_or_default();
                    commands
                        .cmd("SET")
                        .arg(name("row", key))
                        .arg(value)
                        .arg("PX")
                        .arg(stay)
                        .ignore();
                }
            }
            let leases: Vec<_> = results.iter().map(|(key, _)| name("lease", key)).collect();
            commands.cmd("DEL").arg(leases).ignore();
            let tier = self.tier.clone();
            tokio::spawn(async move {
                tier.call::<()>(&tier.breakers[group], &commands).await;
                drop(room);
            });
        }
    }

    /// Splits items into those that one call can take.
    fn group<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> &Key,
    ) -> impl Iterator<Item = (usize, Vec<T>)> {
        let clustered = self.tier.is_cluster();
        let mut groups: [Vec<T>; BUCKETS] = Default::default();
        for item in items {
            groups[if clustered { bucket(key(&item)) } else { 0 }].push(item);
        }
        groups.into_iter().enumerate().filter(|(_, items)| !items.is_empty())
    }

    fn names(&self, table: &Table) -> impl Fn(&str, &Key) -> Vec<u8> + use<> {
        // A release that kept the case of case-blind keys must not meet these rows.
        let rows = table.shape.digest ^ u64::from(!table.shape.key.is_exact());
        let self_contained = table.is_self_contained();
        let space = self.tier.digest(|Identity { database, run, role, url }| {
            // Other rows may depend on the session, so they are shared only where that is the same.
            let session = if self_contained { String::new() } else { format!("{role} {url}") };
            format!("{FORMAT} {database} {run} {rows} {session}")
        });
        move |kind, key| {
            [format!("seawall:{{{}}}:{kind}:{space:x}:", bucket(key)).as_bytes(), key].concat()
        }
    }
}

fn bucket(key: &Key) -> usize {
    XxHash3_64::oneshot(key) as usize % BUCKETS
}
