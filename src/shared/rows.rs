//! Rows in the shared tier, and the leases that let one sidecar load a key for all.
//!
//! Nothing is ever invalidated there. A value says where the feed stood and what time it was when
//! it was read, and each reader asks its own history whether the key has changed since. So a slow
//! writer, or a server that comes back with old data, causes only a miss.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::link::Link;
use super::{BUCKETS, Shared};
use crate::cache::{Found, Mark, Table};
use crate::clock::{Calendar, Time};
use crate::db::Identity;
use crate::key::Key;
use crate::store::Life;

/// Part of every key, so that sidecars that write values differently never meet.
const FORMAT: u64 = 1;
const LONGEST_LEASE: Duration = Duration::from_millis(500);
/// Even rows that never expire leave the tier some day, or their keys would pile up.
const LONGEST_STAY: Duration = Duration::from_secs(24 * 3600);
const LARGEST_ROW: usize = 1 << 20;

#[derive(Default)]
pub struct Claim {
    pub found: Vec<(Key, Found)>,
    /// To be read from the database.
    pub ours: Vec<Key>,
    /// Another sidecar is reading these.
    pub theirs: Vec<Key>,
}

#[derive(Serialize, Deserialize)]
struct Value<'a> {
    mark: Option<Mark>,
    loaded_ms: u64,
    expires_ms: u64,
    own: Option<&'a [u8]>,
    row: &'a [u8],
}

impl Shared {
    pub async fn claim(&self, table: &Arc<Table>, keys: Vec<Key>, take_leases: bool) -> Claim {
        let groups = self.group(keys, |key| key);
        let claims =
            join_all(groups.map(|(group, keys)| self.claim_group(table, group, keys, take_leases)))
                .await;
        claims.into_iter().fold(Claim::default(), |mut all, Claim { found, ours, theirs }| {
            all.found.extend(found);
            all.ours.extend(ours);
            all.theirs.extend(theirs);
            all
        })
    }

    async fn claim_group(
        &self,
        table: &Arc<Table>,
        group: usize,
        mut keys: Vec<Key>,
        take_leases: bool,
    ) -> Claim {
        let lease_ms = LONGEST_LEASE.min(self.cache.guard.timeout() / 4).as_millis() as u64;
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
            commands.cmd("MGET").arg(names("row", &keys));
            let Some(mut replies) =
                self.call::<Vec<redis::Value>>(&self.breakers[group], &commands).await
            else {
                break;
            };
            let values = replies
                .pop()
                .and_then(|values| redis::from_redis_value::<Vec<Option<Vec<u8>>>>(values).ok());
            let (mut values, calendar) =
                (values.unwrap_or_default().into_iter(), self.cache.clock.calendar());
            for (index, key) in std::mem::take(&mut keys).into_iter().enumerate() {
                match values
                    .next()
                    .flatten()
                    .and_then(|value| self.accept(table, value.into(), &key, calendar))
                {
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
        let (cache, view) = (&self.cache, self.cache.view(table));
        let value: Value<'_> = postcard::from_bytes(&bytes).ok()?;
        let own = value.own.map(Key::from);
        let row_key = own.as_ref().unwrap_or(key);
        let life = Life {
            loaded: calendar.time(value.loaded_ms).min(view.now),
            expires: calendar.time(value.expires_ms),
            pinned: false,
        };
        // The mark vouches for the feed's changes, and the time for those that operators report.
        let (as_of, unreported_since) = match table.shape.is_followed() {
            true => (
                cache.trail.time_of(value.mark?)?.min(life.loaded),
                view.confirmed.max(life.loaded),
            ),
            false => (life.loaded, life.loaded),
        };
        let no_newer =
            |_: &[u8], kept: Life, _: Time| life.loaded <= kept.loaded + Duration::from_millis(2);
        let usable = view.now < view.fresh_until(life)
            && !cache.changed_since(table, row_key, as_of)
            // Readers here may have seen a later version, which the feed has yet to report.
            && !cache.seen_since(table, row_key, unreported_since)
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
    pub fn publish(self: &Arc<Self>, table: &Table, mark: Option<Mark>, results: &[(Key, Found)]) {
        let (calendar, now, name) =
            (self.cache.clock.calendar(), self.cache.clock.now(), self.names(table));
        for (group, results) in self.group(results, |(key, _)| key) {
            let mut commands = redis::pipe();
            for (key, found) in &results {
                if let Found::Row { own, row, life, as_of: Some(_), .. } = found
                    && row.len() <= LARGEST_ROW
                {
                    let [loaded_ms, expires_ms] =
                        [life.loaded, life.expires].map(|time| calendar.unix_ms(time));
                    let value = Value { mark, loaded_ms, expires_ms, own: own.as_deref(), row };
                    let stay = life.expires.since(now).min(LONGEST_STAY).as_millis().max(1) as u64;
                    let value = postcard::to_stdvec(&value).unwrap_or_default();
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
            let shared = self.clone();
            tokio::spawn(
                async move { shared.call::<()>(&shared.breakers[group], &commands).await },
            );
        }
    }

    /// Splits items into those that one call can take.
    fn group<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> &Key,
    ) -> impl Iterator<Item = (usize, Vec<T>)> {
        let clustered =
            self.link.load().as_deref().is_some_and(|link| matches!(link, Link::Cluster(_)));
        let mut groups: [Vec<T>; BUCKETS] = Default::default();
        for item in items {
            groups[if clustered { bucket(key(&item)) } else { 0 }].push(item);
        }
        groups.into_iter().enumerate().filter(|(_, items)| !items.is_empty())
    }

    fn names(&self, table: &Table) -> impl Fn(&str, &Key) -> Vec<u8> + use<> {
        let rows = table.shape.digest;
        let space = self.digest(|Identity { database, instance }| {
            format!("{FORMAT} {database} {instance} {rows}")
        });
        let space = space.unwrap_or_default();
        move |kind, key| {
            [format!("seawall:{{{}}}:{kind}:{space:x}:", bucket(key)).as_bytes(), key].concat()
        }
    }
}

fn bucket(key: &Key) -> usize {
    XxHash3_64::oneshot(key) as usize % BUCKETS
}
