//! Every client's watches, within one bound on memory.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::Inbox;
use crate::model::clock::Time;

/// What the trees spend on a watch, besides its name, and on each of its topics.
const WATCH_BYTES: usize = 224;
const TOPIC_BYTES: usize = 40;
/// One watch may take this fraction of the memory, so that no document pushes out all the others.
const LARGEST_DIVISOR: usize = 8;

/// A hash. Two things that share one only cost each other needless news.
pub type Topic = u64;
/// Numbers rise, so the lowest is the oldest watch.
type Number = u64;

pub struct Watches {
    all: Mutex<All>,
    hasher: foldhash::quality::RandomState,
    opened: Notify,
}

#[derive(Default)]
struct All {
    by_number: BTreeMap<Number, Record>,
    by_topic: BTreeSet<(Topic, Number)>,
    by_expiry: BTreeSet<(Time, Number)>,
    last_number: Number,
    bytes: usize,
    max_bytes: usize,
    invalidations: u64,
}

struct Record {
    inbox: Arc<Inbox>,
    name: Box<[u8]>,
    topics: SmallVec<[Topic; 6]>,
    expires: Time,
}

/// A watch that is being set up. It may end at any moment, and then these calls do nothing.
pub struct Watch<'a> {
    watches: &'a Watches,
    number: Number,
}

#[derive(Clone, Copy)]
pub struct WatchStats {
    pub watches: usize,
    pub bytes: usize,
    pub invalidations: u64,
}

impl Watches {
    pub fn new(max_bytes: usize) -> Watches {
        let all = Mutex::new(All { max_bytes, ..All::default() });
        Watches { all, hasher: Default::default(), opened: Notify::new() }
    }

    pub fn set_limit(&self, max_bytes: usize) {
        let mut all = self.all.lock();
        all.max_bytes = max_bytes;
        all.shrink();
    }

    /// Gives the inbox's watch of this name, which it may have already. `None` if it is closed.
    pub fn open(&self, inbox: &Arc<Inbox>, name: &[u8]) -> Option<Watch<'_>> {
        let own_topic = self.hasher.hash_one((Arc::as_ptr(inbox), name));
        let mut all = self.all.lock();
        if inbox.is_closed() {
            return None;
        }
        let is_it = |number: &Number| {
            let record = &all.by_number[number];
            Arc::ptr_eq(&record.inbox, inbox) && *record.name == *name
        };
        if let Some(number) = all.watching(own_topic).find(is_it) {
            return Some(Watch { watches: self, number });
        }
        if all.by_number.is_empty() {
            self.opened.notify_one();
        }
        all.last_number += 1;
        let number = all.last_number;
        let (inbox_topic, inbox) = (self.topic_of(inbox), inbox.clone());
        let record =
            Record { inbox, name: name.into(), topics: SmallVec::new(), expires: Time::NEVER };
        all.bytes += record.bytes();
        all.by_number.insert(number, record);
        all.add_topic(number, own_topic);
        all.add_topic(number, inbox_topic);
        Some(Watch { watches: self, number })
    }

    /// Ends each watch that has one of these topics, and tells its client.
    pub fn announce(&self, topics: impl IntoIterator<Item = Topic>) {
        let mut all = self.all.lock();
        if all.by_number.is_empty() {
            return;
        }
        for topic in topics {
            while let Some(number) = all.first_watching(topic) {
                all.tell(number);
            }
        }
    }

    /// The same for each watch that expires by `time`.
    pub fn announce_expiries(&self, time: Time) {
        let mut all = self.all.lock();
        while let Some(&(_, number)) = all.by_expiry.first().filter(|(at, _)| *at <= time) {
            all.tell(number);
        }
    }

    /// Ends the inbox's watches, and tells nobody.
    pub fn forget(&self, inbox: &Arc<Inbox>) {
        let mut all = self.all.lock();
        let numbers: Vec<_> = all.watching(self.topic_of(inbox)).collect();
        for number in numbers {
            if Arc::ptr_eq(&all.by_number[&number].inbox, inbox) {
                all.remove(number);
            }
        }
    }

    /// The same for good. Other connections may still be reading on its behalf.
    pub fn close(&self, inbox: &Arc<Inbox>) {
        inbox.close();
        self.forget(inbox);
    }

    pub fn is_empty(&self) -> bool {
        self.all.lock().by_number.is_empty()
    }

    /// Resolves when there is a watch. Only one task may wait for that.
    pub async fn any(&self) {
        while self.is_empty() {
            self.opened.notified().await;
        }
    }

    pub fn stats(&self) -> WatchStats {
        let all = self.all.lock();
        WatchStats {
            watches: all.by_number.len(),
            bytes: all.bytes,
            invalidations: all.invalidations,
        }
    }

    fn topic_of(&self, inbox: &Arc<Inbox>) -> Topic {
        self.hasher.hash_one(Arc::as_ptr(inbox))
    }
}

impl Watch<'_> {
    pub fn add(&self, topic: Topic) {
        self.watches.all.lock().add_topic(self.number, topic);
    }

    /// Leaves it to go on until `time`, or its earlier expiry.
    pub fn keep_until(self, time: Time) {
        let all = &mut *self.watches.all.lock();
        let Some(record) = all.by_number.get_mut(&self.number) else { return };
        if time < record.expires {
            all.by_expiry.remove(&(record.expires, self.number));
            all.by_expiry.insert((time, self.number));
            record.expires = time;
        }
    }

    /// Ends it, and tells the client.
    pub fn end(self) {
        self.watches.all.lock().tell(self.number);
    }
}

impl Record {
    fn bytes(&self) -> usize {
        WATCH_BYTES + self.name.len() + self.topics.len() * TOPIC_BYTES
    }
}

impl All {
    fn watching(&self, topic: Topic) -> impl Iterator<Item = Number> {
        self.by_topic.range((topic, 0)..=(topic, Number::MAX)).map(|(_, number)| *number)
    }

    fn first_watching(&self, topic: Topic) -> Option<Number> {
        self.watching(topic).next()
    }

    fn add_topic(&mut self, number: Number, topic: Topic) {
        let Some(record) = self.by_number.get_mut(&number) else { return };
        if !self.by_topic.insert((topic, number)) {
            return;
        }
        record.topics.push(topic);
        self.bytes += TOPIC_BYTES;
        if record.bytes() > self.max_bytes / LARGEST_DIVISOR {
            self.tell(number);
        }
        self.shrink();
    }

    fn shrink(&mut self) {
        while self.bytes > self.max_bytes
            && let Some((&oldest, _)) = self.by_number.first_key_value()
        {
            self.tell(oldest);
        }
    }

    fn tell(&mut self, number: Number) {
        if let Some(record) = self.remove(number) {
            record.inbox.post(&record.name);
            self.invalidations += 1;
        }
    }

    fn remove(&mut self, number: Number) -> Option<Record> {
        let record = self.by_number.remove(&number)?;
        for topic in &record.topics {
            self.by_topic.remove(&(*topic, number));
        }
        self.by_expiry.remove(&(record.expires, number));
        self.bytes -= record.bytes();
        Some(record)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;
    use crate::cache::News;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(200))]

        /// A step watches a name for a topic, or with no name announces the topic.
        #[test]
        fn a_client_is_told_of_each_watch_that_ends_and_memory_stays_bounded(
            steps in prop::collection::vec((prop::option::weighted(0.8, 0..40u8), 0..30u64), 1..200),
        ) {
            const LIMIT: usize = 6000;
            let watches = Watches::new(LIMIT);
            let inbox = Arc::<Inbox>::default();
            let mut kept = HashMap::<u8, Vec<Topic>>::new();
            for (name, topic) in steps {
                match name {
                    Some(name) => {
                        watches.open(&inbox, &[name]).unwrap().add(topic);
                        kept.entry(name).or_default().push(topic);
                    }
                    None => watches.announce([topic]),
                }
                if let Some((News::Names(names), _)) = inbox.take() {
                    names.iter().for_each(|name| _ = kept.remove(&name[0]));
                }
                prop_assert!(name.is_some() || kept.values().all(|topics| !topics.contains(&topic)));
                prop_assert_eq!(watches.stats().watches, kept.len());
                prop_assert!(watches.stats().bytes <= LIMIT);
            }
            watches.close(&inbox);
            prop_assert_eq!(watches.stats().bytes, 0);
            prop_assert!(watches.open(&inbox, b"late").is_none());
        }
    }
}
