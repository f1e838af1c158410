//! One definition of a served name.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use super::{Dependency, Listing};
use crate::cache::{Cache, Invalidation, Rules, TableCache};
use crate::config::{FilterMode, Mode, Priority, TableSettings};
use crate::db::{Name, Plan, Shape};
use crate::guard::Gate;
use crate::load::TableLoads;
use crate::model::clock::{Time, Watermark};
use crate::model::flush::FlushCause;
use crate::model::row::Layout;
use crate::model::stats::TableStats;

const MOST_VERSIONS: usize = 32;

/// A change of [`Shape`] retires the table, and a new one takes its place.
pub struct Table {
    pub shape: Shape,
    pub layout: Layout,
    pub gate: Arc<Gate>,
    pub stats: Arc<TableStats>,
    pub cache: Arc<TableCache>,
    pub loads: TableLoads,
    /// Empty while the shape is known only from a snapshot.
    pub(super) plan: ArcSwapOption<Plan>,
    /// When it got that plan.
    pub(super) planned: Watermark,
    /// When the last description began that gave that plan while the table was suspended.
    pub(super) described: Watermark,
    /// When the feed last said that its definition may have changed.
    pub(super) redefined: Watermark,
    /// Set when a query suggests that the table is no longer as described.
    pub(super) needs_description: AtomicBool,
    /// The last few versions of its relations that the feed has found to hold the same rows.
    alike_versions: Mutex<VecDeque<(Name, String)>>,
}

pub(super) enum Succession {
    /// It differs by DDL that the feed has found harmless, or by nothing that its rows rest on.
    SameRows,
    /// It differs by DDL that the feed has yet to look at.
    Unjudged,
    Other,
}

impl Table {
    pub(super) fn new(cache: Arc<Cache>, listing: &Listing, shape: Shape) -> Table {
        let rules = Rules::new(listing.settings.clone(), &shape);
        let cache =
            TableCache::new(cache, listing.name.clone(), &shape, rules, listing.stats.clone());
        Table {
            layout: Layout::new(&shape.columns[..shape.served]),
            shape,
            gate: listing.gate.clone(),
            stats: listing.stats.clone(),
            cache: Arc::new(cache),
            loads: TableLoads::default(),
            plan: ArcSwapOption::empty(),
            planned: Watermark::default(),
            described: Watermark::default(),
            redefined: Watermark::default(),
            needs_description: AtomicBool::new(false),
            alike_versions: Mutex::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.cache.name
    }

    pub fn served(&self) -> &[String] {
        &self.shape.columns[..self.shape.served]
    }

    /// An entry as JSON: one row, or an array of them.
    pub fn render(&self, entry: &[u8], json: &mut Vec<u8>) {
        if self.shape.list.is_none() {
            return self.layout.render(entry, json);
        }
        json.push(b'[');
        for row in self.shape.rows(entry) {
            self.layout.render(row, json);
            json.push(b',');
        }
        json.pop_if(|last| *last == b',');
        json.push(b']');
    }

    pub fn plan(&self) -> Option<Arc<Plan>> {
        self.plan.load_full()
    }

    pub fn dependencies(&self) -> Vec<Dependency> {
        self.plan().map(|plan| Dependency::of(&plan)).unwrap_or_default()
    }

    pub fn settings(&self) -> Arc<TableSettings> {
        self.cache.rules().settings.clone()
    }

    pub fn priority(&self) -> Priority {
        self.settings().priority
    }

    #[inline]
    pub fn is_bypassed(&self) -> bool {
        self.gate.mode() == Mode::Bypass
    }

    /// Whether its rows are proved to be the same in every session of one role.
    pub fn is_self_contained(&self) -> bool {
        self.plan.load().as_ref().is_some_and(|plan| plan.self_contained)
    }

    /// Whether its plan may lack a change to its definition that was committed before `time`.
    pub fn may_be_outdated_at(&self, time: Time) -> bool {
        self.cache.is_suspended() && self.described.get() < time
    }

    /// Whether the feed has reported DDL on it since `time`, as it does for a TRUNCATE.
    pub fn redefined_since(&self, time: Time) -> bool {
        self.redefined.get() >= time
    }

    pub fn wants_filter(&self) -> bool {
        self.shape.unfilterable().is_none() && self.settings().filter != FilterMode::Off
    }

    /// Has it described again, and goes on serving meanwhile.
    pub fn mark_for_description(&self) {
        self.needs_description.store(true, Relaxed);
    }

    /// Notes that a relation has a new version with the same rows, and has it described again.
    pub fn note_revision(&self, dependency: &Dependency, version: &str) {
        let mut versions = self.alike_versions.lock();
        for version in [&dependency.following.version, version] {
            let version = (dependency.relation.clone(), version.to_owned());
            versions.retain(|known| *known != version);
            versions.push_front(version);
        }
        versions.truncate(MOST_VERSIONS);
        self.mark_for_description();
    }

    pub fn alike_versions(&self, relation: &Name) -> Vec<String> {
        let versions = self.alike_versions.lock();
        versions.iter().filter(|(name, _)| name == relation).map(|(_, it)| it.clone()).collect()
    }

    /// Its shape, with the digest of the latest version.
    pub fn current_shape(&self) -> Shape {
        self.plan().map_or_else(|| self.shape.clone(), |plan| plan.shape.clone())
    }

    /// How a new plan stands to the table's own.
    pub(super) fn succession(&self, plan: &Plan) -> Succession {
        let Some(known) = self.plan().filter(|known| known.reads_alike(plan)) else {
            return Succession::Other;
        };
        let [old, new] = [&*known, plan].map(Dependency::of);
        let is_same_relation = |(old, new): (&Dependency, &Dependency)| {
            old.relation == new.relation
                && old.following.method == new.following.method
                && !old.following.outline.is_empty()
        };
        if self.cache.is_suspended()
            || old.len() != new.len()
            || !old.iter().zip(&new).all(is_same_relation)
        {
            return Succession::Other;
        }
        let is_revised = |(old, new): &(&Dependency, &Dependency)| {
            old.following.version != new.following.version
        };
        let revised: Vec<_> = old.iter().zip(&new).filter(is_revised).map(|(_, new)| new).collect();
        if revised.is_empty() {
            // A description takes several queries, and DDL can commit between them. So two plans of
            // one version can differ in details. Such DDL changes the version, which is read before
            // all that the feed goes by, and so the next poll judges it. An equal plan needs no adopting.
            let differs_in_details = known.shape == plan.shape && *known != *plan;
            return if differs_in_details { Succession::SameRows } else { Succession::Other };
        }
        let is_alike =
            |new: &&Dependency| self.alike_versions(&new.relation).contains(&new.following.version);
        if revised.iter().all(is_alike) { Succession::SameRows } else { Succession::Unjudged }
    }

    /// Drops its entries, and keeps no more until it has been described again. The feed finds keys
    /// in changes by the old definition, and could miss some.
    pub fn suspend(&self, cause: FlushCause, now: Time) {
        let mut fence = self.cache.lock();
        self.redefined.raise(now);
        if !self.cache.is_suspended() {
            fence.suspend();
            fence.invalidate(Invalidation::Everything(cause));
        }
    }
}
