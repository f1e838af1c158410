//! Random calls against a plain list of rows. The model doesn't guess a victim: it sees which
//! rows went, and checks that the policy allowed no other to go ahead of them.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use strum::IntoEnumIterator;

use super::*;

/// A space's number, and a key. There are few enough for eviction to be in exact order.
type EntryName = (usize, u8);
const SPACES: usize = 2;
const KEYS: u8 = (victim::SAMPLE / SPACES) as u8;

#[derive(Clone, Debug)]
enum Call {
    Get(EntryName),
    Insert { name: EntryName, len: usize, ttl: Option<u64>, origin: Origin },
    Remove(EntryName),
    SetExpiry(EntryName, Option<u64>),
    SetGrace(usize, u64),
    Reopen(usize),
    Wait(u64),
    Sweep,
    Limit { bytes: usize, entries: Option<usize> },
    Reserve(usize),
}

fn call() -> impl Strategy<Value = Call> {
    let name = || (0..SPACES, 0..KEYS);
    let ttl = || prop::option::weighted(0.7, 0..600u64);
    let len = prop_oneof![6 => 0..12usize, 2 => 0..4200usize, 2 => 4000..9000usize];
    let origin =
        prop::sample::select(&[Origin::Read, Origin::Read, Origin::Refresh, Origin::Warm][..]);
    let limit = (20_000..64_000usize, prop::option::of(0..16usize));
    prop_oneof![
        30 => name().prop_map(Call::Get),
        50 => (name(), len, ttl(), origin)
            .prop_map(|(name, len, ttl, origin)| Call::Insert { name, len, ttl, origin }),
        4 => name().prop_map(Call::Remove),
        4 => (name(), ttl()).prop_map(|(name, ttl)| Call::SetExpiry(name, ttl)),
        1 => (0..SPACES, 0..200u64).prop_map(|(space, grace)| Call::SetGrace(space, grace)),
        1 => (0..SPACES).prop_map(Call::Reopen),
        2 => (0..200u64).prop_map(Call::Wait),
        2 => Just(Call::Sweep),
        1 => limit.prop_map(|(bytes, entries)| Call::Limit { bytes, entries }),
        1 => (0..30_000usize).prop_map(Call::Reserve),
    ]
}

#[derive(Clone, Debug)]
struct ModelRow {
    name: EntryName,
    value: Vec<u8>,
    life: Life,
    read: bool,
    claimed: bool,
    /// When it was warmed, if it is still unread.
    warmed: Option<Time>,
    /// Its last use and its count of uses, unless it may have had an earlier standing back.
    uses: Option<(Time, u64)>,
}

struct Model {
    store: Store,
    limits: Limits,
    reserved: usize,
    spaces: [(Space, Duration); SPACES],
    rows: Vec<ModelRow>,
    removed: Vec<EntryName>,
    now: Time,
}

impl Model {
    fn new(policy: Policy) -> Model {
        fastrand::seed(1);
        // Made large and then shrunk, so that it has several shards.
        let store = Store::new(Limits { max_bytes: 64 * MIB, max_entries: None, policy });
        let limits = Limits { max_bytes: 48_000, max_entries: Some(10), policy };
        store.set_limits(limits.max_bytes, limits.max_entries);
        let spaces = [0, 100].map(Duration::from_millis).map(|g| (store.open_space(g), g));
        Model { store, limits, reserved: 0, spaces, rows: vec![], removed: vec![], now: START }
    }

    fn after(&self, millis: Option<u64>) -> Time {
        millis.map_or(Time::NEVER, |millis| self.now + Duration::from_millis(millis))
    }

    fn is_dead(&self, row: &ModelRow) -> bool {
        self.now >= row.life.expires + self.spaces[row.name.0].1
    }

    fn may_evict(&self, life: Life) -> bool {
        match self.limits.policy.to_string().as_str() {
            "noeviction" => false,
            name => life.expires != Time::NEVER || !name.starts_with("volatile"),
        }
    }

    /// Lower goes first. `None` may not go at all.
    fn order(&self, row: &ModelRow) -> Option<(u8, Option<u64>)> {
        if row.life.expires <= self.now {
            return Some((0, Some(row.life.expires.0)));
        }
        let within = match self.limits.policy {
            Policy::AllKeysLru | Policy::VolatileLru => row.uses.map(|(last, _)| last.0),
            Policy::AllKeysLfu | Policy::VolatileLfu => row.uses.map(|(_, count)| count),
            Policy::VolatileTtl => Some(row.life.expires.0),
            _ => None,
        };
        self.may_evict(row.life).then_some(row.warmed.map_or((2, within), |at| (1, Some(!at.0))))
    }

    fn take(&mut self, name: EntryName) -> Option<ModelRow> {
        Some(self.rows.swap_remove(self.rows.iter().position(|row| row.name == name)?))
    }

    fn take_live(&mut self, name: EntryName) -> Option<ModelRow> {
        let row = self.take(name)?;
        if self.is_dead(&row) {
            // The store may or may not have dropped it on access.
            self.store.remove(self.spaces[name.0].0, &[name.1]);
            self.removed.push(name);
            return None;
        }
        Some(row)
    }

    /// Looks at the start of time, when nothing is dead, so that looking drops nothing.
    fn stored(&self, (space, key): EntryName) -> Option<(Vec<u8>, Life)> {
        self.store.peek(self.spaces[space].0, &[key], Time::ZERO, |value, l| (value.to_vec(), l))
    }

    fn bytes<'a>(rows: impl IntoIterator<Item = &'a ModelRow>) -> usize {
        rows.into_iter().map(|row| slab::cost(1, row.value.len())).sum()
    }

    fn fits<'a>(&'a self, more: impl IntoIterator<Item = &'a ModelRow>) -> bool {
        let rows: Vec<_> = self.rows.iter().chain(more).collect();
        rows.len() <= self.limits.max_entries.unwrap_or(usize::MAX)
            && Model::bytes(rows) <= self.limits.max_bytes.saturating_sub(self.reserved)
    }

    /// Drops the rows that the store evicted, having checked their order, and returns them.
    fn evicted(&mut self) -> Vec<ModelRow> {
        let rows = std::mem::take(&mut self.rows).into_iter();
        let gone: Vec<ModelRow>;
        (self.rows, gone) = rows.partition(|row| self.stored(row.name).is_some());
        for row in &gone {
            let (tier, rank) = self.order(row).expect("it may be evicted");
            for (other_tier, other_rank) in self.rows.iter().filter_map(|row| self.order(row)) {
                let behind = rank.zip(other_rank).is_some_and(|(rank, other)| rank > other);
                assert!(tier < other_tier || tier == other_tier && !behind, "{:?}", row.name);
            }
        }
        gone
    }

    fn nothing_may_go(&self) -> bool {
        self.rows.iter().all(|row| self.order(row).is_none())
    }

    fn evicted_down(&mut self) {
        let gone = self.evicted();
        assert!(gone.is_empty() || !self.fits(&gone));
        assert!(self.fits([]) || self.nothing_may_go());
    }

    fn insert(&mut self, name: EntryName, len: usize, ttl: Option<u64>, origin: Origin) {
        let now = self.now;
        let value = [(now.0 / 1_000_000) as u8, name.1, 0].repeat(len)[..len].to_vec();
        let life = Life { loaded: now, expires: self.after(ttl), pinned: len.is_multiple_of(2) };
        let old = self.take(name);
        let before = self.store.stats();
        let kept = self.store.insert(self.spaces[name.0].0, &[name.1], &value, life, origin, now);
        let gone = self.evicted();

        let after = self.store.stats();
        let left = after.evictions + after.expirations - before.evictions - before.expirations;
        let old_left = left as usize > gone.len();
        let old = old.filter(|_| !old_left);
        let warmed = match (&old, origin) {
            (_, Origin::Read) | (None, Origin::Refresh) => None,
            (Some(old), _) => old.warmed,
            (None, Origin::Warm) => Some(now),
        };
        let uses = match old {
            Some(old) if old.warmed.is_none() => old.uses,
            _ => Some((now, 1)),
        };
        let read = origin == Origin::Read;
        let warmed = warmed.filter(|_| self.may_evict(life));
        let uses = uses.filter(|_| !self.removed.contains(&name));
        let row = ModelRow { name, value, life, read, claimed: false, warmed, uses };

        assert!(left == 0 || origin != Origin::Warm && !self.fits(gone.iter().chain([&row])));
        let cost = Model::bytes([&row]);
        assert_eq!(kept == Kept::TooBig, cost > self.limits.max_bytes / 8);
        if kept == Kept::Yes {
            assert!(self.fits([&row]));
            return self.rows.push(row);
        }
        self.removed.push(name);
        let hopeless = cost + self.reserved > self.limits.max_bytes || origin == Origin::Warm;
        assert!(kept == Kept::TooBig || !self.fits([&row]) && (hopeless || self.nothing_may_go()));
    }

    fn get(&mut self, name: EntryName) {
        let see =
            |mut hit: Hit<'_>| (hit.value().whole(<[u8]>::to_vec), hit.life(), hit.claim_refresh());
        let space = self.spaces[name.0].0;
        let mut got = None;
        if name.1.is_multiple_of(3) {
            got = self.store.get(space, &[name.1], self.now, see);
        } else if name.1 % 3 == 1 {
            let is_whole = self.store.get_few(space, &[vec![name.1]], self.now, |_, hit| {
                got = Some(see(hit));
                Some(())
            });
            assert_eq!(is_whole.is_some(), got.is_some());
        } else {
            // Far enough down the list to be in its second group. No entry has the others.
            let keys: Vec<Vec<u8>> =
                (0..=130).map(|n| if n == 130 { vec![name.1] } else { vec![n; 2] }).collect();
            self.store.get_many(space, &keys, self.now, |index, hit| {
                got = (index == 130).then(|| see(hit))
            });
        }
        let row = self.take_live(name);
        assert_eq!(got, row.clone().map(|row| (row.value, row.life, !row.claimed)));
        self.rows.extend(row.map(|row| {
            let before = row.warmed.map_or(row.uses.map(|(_, count)| count), |_| Some(0));
            let uses = before.map(|count| (self.now, count + 1));
            ModelRow { read: true, claimed: true, warmed: None, uses, ..row }
        }));
    }

    fn set_expiry(&mut self, name: EntryName, expires: Time) {
        let found = self.store.set_expiry(self.spaces[name.0].0, &[name.1], expires, self.now);
        let row = self.take_live(name);
        assert_eq!(found, row.is_some());
        let Some(mut row) = row else { return };
        row.life = Life { expires, pinned: true, ..row.life };
        if !self.may_evict(row.life) && row.warmed.take().is_some() {
            row.uses = Some((self.now, 1));
        }
        self.rows.push(row);
    }

    fn apply(&mut self, call: Call) {
        self.now = self.after(Some(1));
        match call {
            Call::Get(name) => self.get(name),
            Call::Insert { name, len, ttl, origin } => self.insert(name, len, ttl, origin),
            Call::Remove(name) => {
                let read = self.store.remove(self.spaces[name.0].0, &[name.1]);
                assert_eq!(read, self.take(name).map(|row| row.read));
                self.removed.push(name);
            }
            Call::SetExpiry(name, ttl) => self.set_expiry(name, self.after(ttl)),
            Call::SetGrace(space, grace) => {
                self.spaces[space].1 = Duration::from_millis(grace);
                self.store.set_grace(self.spaces[space].0, self.spaces[space].1);
            }
            Call::Reopen(space) => {
                let (old, grace) = self.spaces[space];
                self.store.close_space(old);
                self.spaces[space].0 = self.store.open_space(grace);
                self.rows.retain(|row| row.name.0 != space);
                // A new space may have the slot, and so the parked standings, of any old one.
                self.removed.extend((0..KEYS).map(|key| (space, key)));
            }
            Call::Wait(millis) => self.now = self.after(Some(millis)),
            Call::Sweep => self.sweep(),
            Call::Limit { bytes, entries } => {
                self.sweep();
                (self.limits.max_bytes, self.limits.max_entries) = (bytes, entries);
                self.store.set_limits(bytes, entries);
                self.evicted_down();
            }
            Call::Reserve(bytes) => {
                self.sweep();
                self.reserved = bytes;
                self.store.set_reserved(bytes);
                self.evicted_down();
            }
        }
    }

    fn sweep(&mut self) {
        self.store.sweep_all(self.now);
        self.rows = self.rows.iter().filter(|row| !self.is_dead(row)).cloned().collect();
        assert_eq!(self.store.stats().used_bytes, Model::bytes(&self.rows) + self.reserved);
    }

    fn check(&self) {
        self.store.check();
        assert_eq!(self.store.stats().entries, self.rows.len());
        for row in &self.rows {
            assert_eq!(self.stored(row.name), Some((row.value.clone(), row.life)));
        }
        for (number, (space, _)) in self.spaces.iter().enumerate() {
            let rows = || self.rows.iter().filter(|row| row.name.0 == number);
            let usage = Usage { entries: rows().count(), bytes: Model::bytes(rows()) };
            assert_eq!(self.store.usage(*space), usage);
        }
    }
}

#[test]
fn every_policy_agrees_with_the_model() {
    for policy in Policy::iter() {
        let rng_seed = RngSeed::Fixed(policy as u64);
        let config = Config { cases: 16, rng_seed, failure_persistence: None, ..Config::default() };
        let outcome =
            TestRunner::new(config).run(&prop::collection::vec(call(), 0..300), |calls| {
                let mut model = Model::new(policy);
                for call in calls {
                    model.apply(call);
                    model.check();
                }
                Ok(())
            });
        outcome.unwrap_or_else(|error| panic!("{policy}: {error}"));
    }
}
