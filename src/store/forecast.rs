//! The hit ratio to expect with more or less memory.
//!
//! A sample of the keys is replayed on small stores with the real policy, each as much smaller than the
//! store that it stands for as the sample is than all the keys. The difference between their misses
//! is what the memory would change.

use std::time::Duration;

use super::sampler::Happening;
use super::{Limits, Origin, Space, Store};
use crate::model::clock::Time;

/// The sizes that are forecast, as multiples of the store's own.
pub const FACTORS: [f64; 4] = [0.5, 1.0, 2.0, 4.0];
const SAME: usize = 1;
/// The sample is made sparser or denser when the model of the same size would have more or fewer entries.
const MOST_ENTRIES: usize = 4096;
const LEAST_ENTRIES: usize = MOST_ENTRIES / 4;
const MODEL_BYTES: usize = 16 << 20;
const HALF_LIFE: Duration = Duration::from_secs(600);
const LEAST_READS: f64 = 1000.0;

/// Keys that were answered, and those among them that needed no load.
#[derive(Clone, Copy, Default)]
pub struct Reads {
    pub all: u64,
    pub hits: u64,
}

/// Its counts fade with time.
#[derive(Default)]
pub struct Forecast {
    models: Vec<Model>,
    /// One key in two to this power is sampled.
    sparseness: u32,
    /// The store's limits when the counts began, since they say nothing of other limits.
    size: Option<(usize, Option<usize>)>,
    reads: f64,
    hits: f64,
    last: (Reads, Time),
}

struct Model {
    store: Store,
    space: Space,
    misses: f64,
}

impl Forecast {
    /// Takes in what has happened since the last call. `reads` count from the store's beginning.
    pub fn update(&mut self, store: &Store, reads: Reads, now: Time) {
        let (before, then) = std::mem::replace(&mut self.last, (reads, now));
        let capacity = capacity(store);
        let entries = capacity >> self.sparseness;
        let is_too_sparse = entries < LEAST_ENTRIES && self.sparseness > 0;
        let Limits { max_bytes, max_entries, .. } = store.ledger().limits;
        let size = Some((max_bytes, max_entries));
        if self.size != size || entries > MOST_ENTRIES || is_too_sparse {
            self.begin(store, capacity);
            return self.size = size;
        }
        let (samples, is_complete) = store.sampler.0.take(self.sparseness);
        let fade = 0.5f64.powf(now.since(then).div_duration_f64(HALF_LIFE));
        // With samples missing, the models are kept up, and nothing is counted.
        let counted = |count: u64| if is_complete { count as f64 } else { 0.0 };
        for (model, factor) in self.models.iter_mut().zip(FACTORS) {
            model.store.set_limits(MODEL_BYTES, Some(((entries as f64 * factor) as usize).max(1)));
            let misses = samples.iter().filter(|(key, it)| model.replay(*key, *it, now)).count();
            model.misses = model.misses * fade + counted((misses as u64) << self.sparseness);
        }
        self.reads = self.reads * fade + counted(reads.all.saturating_sub(before.all));
        self.hits = self.hits * fade + counted(reads.hits.saturating_sub(before.hits));
    }

    /// One for each of [`FACTORS`]. `None` while there have been too few reads lately.
    pub fn hit_ratios(&self) -> Option<[f64; FACTORS.len()]> {
        let ratio = |place: usize| {
            let saved = self.models[SAME].misses - self.models[place].misses;
            ((self.hits + saved) / self.reads).clamp(0.0, 1.0)
        };
        (self.reads >= LEAST_READS).then(|| std::array::from_fn(ratio))
    }

    fn begin(&mut self, store: &Store, capacity: usize) {
        let model = |_| {
            let limits = Limits { max_bytes: MODEL_BYTES, max_entries: None, policy: store.policy };
            let store = Store::new(limits);
            Model { space: store.open_space(Duration::ZERO), store, misses: 0.0 }
        };
        // Aiming below the bound leaves room for the capacity to drift.
        let sparseness = capacity.div_ceil(MOST_ENTRIES * 3 / 4).next_power_of_two().ilog2();
        let models = FACTORS.iter().map(model).collect();
        *self = Forecast { models, sparseness, last: self.last, ..Forecast::default() };
        store.sampler.0.take(sparseness);
    }
}

impl Model {
    /// Whether it is a read that would have missed.
    fn replay(&self, key: u64, happening: Happening, now: Time) -> bool {
        let (Model { store, space, .. }, key) = (self, &key.to_le_bytes());
        match happening {
            Happening::Hit(life) | Happening::Inserted(life, Origin::Read) => {
                let is_miss = store.get(*space, key, now, |_| ()).is_none();
                if is_miss {
                    store.insert(*space, key, &[], life, Origin::Read, now);
                }
                return is_miss;
            }
            Happening::Inserted(life, origin) => {
                _ = store.insert(*space, key, &[], life, origin, now)
            }
            Happening::Removed => _ = store.remove(*space, key),
        }
        false
    }
}

/// How many entries like those that it holds would fit.
fn capacity(store: &Store) -> usize {
    const USUAL_COST: usize = 256;
    let stats = store.stats();
    let used = stats.used_bytes.saturating_sub(stats.reserved_bytes);
    let cost = used.checked_div(stats.entries).unwrap_or(USUAL_COST).max(1);
    let fitting = stats.max_bytes.saturating_sub(stats.reserved_bytes) / cost;
    fitting.min(store.ledger().limits.max_entries.unwrap_or(usize::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Life, Policy};

    /// Reads 21,000 keys evenly, so that the hit ratio is the share of them that fits.
    #[test]
    fn it_tells_what_other_sizes_would_hit() {
        let limits = Limits { max_bytes: 64 << 20, max_entries: Some(4200), policy: Policy::Auto };
        let store = Store::new(limits);
        let space = store.open_space(Duration::ZERO);
        let life = Life { loaded: Time::ZERO, expires: Time::NEVER, pinned: false };
        let (mut forecast, mut reads) = (Forecast::default(), Reads::default());
        let mut random = fastrand::Rng::with_seed(7);
        // Each round is three minutes, so that the cold start fades.
        for round in 0..24 {
            forecast.update(&store, reads, Time::ZERO + Duration::from_secs(180 * round));
            for _ in 0..4000 {
                let key = random.u32(..21_000).to_le_bytes();
                reads.all += 1;
                match store.get(space, &key, Time::ZERO, |_| ()) {
                    Some(()) => reads.hits += 1,
                    None => _ = store.insert(space, &key, &[], life, Origin::Read, Time::ZERO),
                }
            }
        }
        let ratios = forecast.hit_ratios().unwrap();
        for (ratio, truth) in ratios.iter().zip([0.1, 0.2, 0.4, 0.8]) {
            assert!((ratio - truth).abs() < 0.05, "{ratios:?}");
        }

        store.set_limits(limits.max_bytes, Some(5000));
        forecast.update(&store, reads, Time::ZERO + Duration::from_secs(180 * 24));
        assert_eq!(forecast.hit_ratios(), None, "the old size's counts were kept");
    }
}
