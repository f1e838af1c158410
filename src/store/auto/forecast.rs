//! Learns what keeping an entry is worth, from how keys of its class were reused at each age.

use super::history::{CLASSES, History, MissClock, SPANS, span, width};

const CELLS: usize = CLASSES * SPANS;
/// How many spans past an instant are forecast: a hundred times the store's size, or more.
const HORIZON: usize = 26;
/// Where a class has little evidence, it leans on that of all classes, weighted as so many hits.
const PRIOR_HITS: f32 = 0.5;

/// Hits by class and age, counted in each shard until they are collected.
pub struct Reuses(Box<[u32; CELLS]>);

impl Reuses {
    pub fn new() -> Reuses {
        Reuses(Box::new([0; CELLS]))
    }

    /// Counts a use, and returns the key's history after it.
    #[inline]
    pub fn record(&mut self, history: History, clock: MissClock) -> History {
        let count = &mut self.0[history.cell(clock) % CELLS];
        *count = count.saturating_add(1);
        history.after_use(clock)
    }
}

#[derive(Clone, Copy, Default)]
struct Evidence {
    hits: f32,
    /// The ticks that keys have spent here, summed over the keys.
    waited: f32,
}

/// What to expect from keeping an entry through some spans, or until it is hit.
#[derive(Clone, Copy)]
struct Stay {
    hits: f32,
    ticks: f32,
}

impl Stay {
    fn new(hits_a_tick: f32, ticks: f32) -> Stay {
        let hits = -(-hits_a_tick * ticks).exp_m1();
        Stay { hits, ticks: hits / hits_a_tick }
    }

    fn then(self, next: Stay) -> Stay {
        let unhit = 1.0 - self.hits;
        Stay { hits: self.hits + unhit * next.hits, ticks: self.ticks + unhit * next.ticks }
    }

    fn rate(self) -> f32 {
        self.hits / self.ticks
    }
}

pub struct Forecast {
    evidence: Vec<Evidence>,
    worth: Vec<f32>,
}

impl Forecast {
    pub fn new() -> Forecast {
        Forecast { evidence: vec![Evidence::default(); CELLS], worth: vec![0.0; CELLS + 1] }
    }

    /// Notes that keys like this one have waited so many `ticks` between them.
    pub fn observe(&mut self, history: History, clock: MissClock, ticks: f32) {
        self.evidence[history.cell(clock)].waited += ticks;
    }

    /// Takes in a shard's hits, and returns how many were of unproven keys.
    pub fn collect(&mut self, reuses: &mut Reuses) -> f32 {
        let unproven = reuses.0[..SPANS].iter().map(|&hits| hits as f32).sum();
        for (evidence, hits) in self.evidence.iter_mut().zip(reuses.0.iter_mut()) {
            evidence.hits += std::mem::take(hits) as f32;
        }
        unproven
    }

    /// Works out each cell's worth, then keeps only the part `keep` of the evidence.
    ///
    /// The worth is the most hits a tick that any length of stay can be expected to yield (a
    /// Gittins index). Looking ahead so is what keeps a loop's keys until their turn comes round.
    pub fn learn(&mut self, clock: MissClock, keep: f32) {
        let first = span(clock.instant);
        let spans = first..(first + HORIZON).min(SPANS);
        let priors: Vec<f32> = spans.clone().map(|span| self.prior(span)).collect();
        // The best stays from here on, end to end. Each yields less than the one above it.
        let mut ahead: Vec<Stay> = Vec::with_capacity(HORIZON);
        for class in 0..CLASSES {
            ahead.clear();
            for (span, prior) in spans.clone().zip(&priors).rev() {
                let Evidence { hits, waited } = self.evidence[class * SPANS + span];
                let hits_a_tick = (hits + PRIOR_HITS) / (waited + PRIOR_HITS / prior);
                let mut stay = Stay::new(hits_a_tick, width(span) as f32);
                while let Some(next) = ahead.pop_if(|next| next.rate() > stay.rate()) {
                    stay = stay.then(next);
                }
                ahead.push(stay);
                self.worth[class * SPANS + span] = stay.rate();
            }
        }
        // Cut off well above the subnormal floats, which are slow.
        let fade = |amount: f32| if amount < 1e-6 { 0.0 } else { amount * keep };
        for evidence in &mut self.evidence {
            *evidence = Evidence { hits: fade(evidence.hits), waited: fade(evidence.waited) };
        }
    }

    /// The proven classes' hits a tick in a span. With no evidence, one key in forty is hit there.
    fn prior(&self, span: usize) -> f32 {
        let proven = self.evidence[SPANS + span..].iter().step_by(SPANS);
        let hits: f32 = proven.clone().map(|evidence| evidence.hits).sum();
        let waited: f32 = proven.map(|evidence| evidence.waited).sum();
        (hits + 0.1) / (waited + 4.0 * width(span) as f32)
    }

    /// Hits a tick, above zero. It is interpolated, so entries within a span are in order too.
    pub fn worth(&self, history: History, clock: MissClock) -> f64 {
        let cell = history.cell(clock);
        let age = history.coarse_age(clock);
        let width = width(span(age));
        let part = (age & (width - 1)) as f32 / width as f32;
        let learnt = self.worth[cell] + (self.worth[cell + 1] - self.worth[cell]) * part;
        // Where nothing is learnt, the oldest goes first.
        f64::from(learnt) + 1e-6 / f64::from(age)
    }
}
