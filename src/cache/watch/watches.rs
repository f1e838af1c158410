//! Every client's watches, within one bound on memory.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

use crate::model::clock::Time;

/// What the trees spend on a watch, besides its name, and on each of its topics.
const WATCH_BYTES: usize = 224;
const TOPIC_BYTES: usize = 40;
/// One watch may take this fraction of the memory, so that no document pushes out all the others.
const LARGEST_DIVISOR: usize = 8;

/// A hash. Two things that share one only cost each other needless news.
pub type Topic = u64;
/// WatchNumbers rise, so the lowest is the oldest watch.
pub type WatchNumber = u64;

/// Whoever is told when a watch ends. It is called under the watches' lock.
pub trait Recipient: Send + Sync {
    fn post(&self, name: &[u8]);

    /// Whether it takes no more watches.
    fn is_closed(&self) -> bool;
}

fn address(recipient: &Arc<dyn Recipient>) -> usize {
    Arc::as_ptr(recipient).addr()
}

pub struct Watches {
    all: Mutex<All>,
    hasher: foldhash::quality::RandomState,
    opened: Notify,
}

#[derive(Default)]
struct All {
    by_number: BTreeMap<WatchNumber, Record>,
    by_topic: BTreeSet<(Topic, WatchNumber)>,
    by_expiry: BTreeSet<(Time, WatchNumber)>,
    last_number: WatchNumber,
    bytes: usize,
    max_bytes: usize,
    invalidations: u64,
}

struct Record {
    recipient: Arc<dyn Recipient>,
    name: Box<[u8]>,
    topics: SmallVec<Topic, 6>,
    expires: Time,
}

/// A watch that is being set up. It may end at any moment, and then these calls do nothing.
pub struct Watch<'a> {
    watches: &'a Watches,
    pub number: WatchNumber,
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

    /// Gives the recipient's watch of this name, which it may have already. `None` if it is closed.
    pub fn open(&self, recipient: &Arc<dyn Recipient>, name: &[u8]) -> Option<Watch<'_>> {
        let own_topic = self.hasher.hash_one((address(recipient), name));
        let mut all = self.all.lock();
        if recipient.is_closed() {
            return None;
        }
        let is_it = |number: &WatchNumber| {
            let record = &all.by_number[number];
            address(&record.recipient) == address(recipient) && *record.name == *name
        };
        if let Some(number) = all.watching(own_topic).find(is_it) {
            return Some(Watch { watches: self, number });
        }
        if all.by_number.is_empty() {
            self.opened.notify_one();
        }
        all.last_number += 1;
        let number = all.last_number;
        let (recipient_topic, recipient) = (self.topic_of(recipient), recipient.clone());
        let record =
            Record { recipient, name: name.into(), topics: SmallVec::new(), expires: Time::NEVER };
        all.bytes += record.bytes();
        all.by_number.insert(number, record);
        all.add_topic(number, own_topic);
        all.add_topic(number, recipient_topic);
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

    /// Ends the recipient's watches, and tells nobody.
    pub fn forget(&self, recipient: &Arc<dyn Recipient>) {
        self.all.lock().forget(recipient, self.topic_of(recipient));
    }

    /// The same for one that may open again. It is asked under the lock, so no new watch is lost.
    pub fn forget_if_closed(&self, recipient: &Arc<dyn Recipient>) {
        let mut all = self.all.lock();
        if recipient.is_closed() {
            all.forget(recipient, self.topic_of(recipient));
        }
    }

    pub fn has_ended(&self, number: WatchNumber) -> bool {
        !self.all.lock().by_number.contains_key(&number)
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

    fn topic_of(&self, recipient: &Arc<dyn Recipient>) -> Topic {
        self.hasher.hash_one(address(recipient))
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

    /// Tells the client now, and again when the watch ends at `time`.
    pub fn tell_twice(self, time: Time) {
        if let Some(record) = self.watches.all.lock().by_number.get(&self.number) {
            record.recipient.post(&record.name);
        }
        self.keep_until(time);
    }
}

impl Record {
    fn bytes(&self) -> usize {
        WATCH_BYTES + self.name.len() + self.topics.len() * TOPIC_BYTES
    }
}

impl All {
    fn watching(&self, topic: Topic) -> impl Iterator<Item = WatchNumber> {
        self.by_topic.range((topic, 0)..=(topic, WatchNumber::MAX)).map(|(_, number)| *number)
    }

    fn first_watching(&self, topic: Topic) -> Option<WatchNumber> {
        self.watching(topic).next()
    }

    fn add_topic(&mut self, number: WatchNumber, topic: Topic) {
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

    fn forget(&mut self, recipient: &Arc<dyn Recipient>, its_topic: Topic) {
        for number in self.watching(its_topic).collect::<Vec<_>>() {
            if address(&self.by_number[&number].recipient) == address(recipient) {
                self.remove(number);
            }
        }
    }

    fn shrink(&mut self) {
        while self.bytes > self.max_bytes
            && let Some((&oldest, _)) = self.by_number.first_key_value()
        {
            self.tell(oldest);
        }
    }

    fn tell(&mut self, number: WatchNumber) {
        if let Some(record) = self.remove(number) {
            record.recipient.post(&record.name);
            self.invalidations += 1;
        }
    }

    fn remove(&mut self, number: WatchNumber) -> Option<Record> {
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
    use crate::cache::{Inbox, News};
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
            let recipient: Arc<dyn Recipient> = inbox.clone();
            let mut kept = HashMap::<u8, Vec<Topic>>::new();
            for (name, topic) in steps {
                match name {
                    Some(name) => {
                        watches.open(&recipient, &[name]).unwrap().add(topic);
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
            inbox.close();
            watches.forget(&recipient);
            prop_assert_eq!(watches.stats().bytes, 0);
            prop_assert!(watches.open(&recipient, b"late").is_none());
        }
    }
}
