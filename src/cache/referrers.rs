//! From a parent row to the cached entries that refer to it, for cascades that the feed leaves out.
//!
//! There is a record for each entry and parent, of about ten bytes. They are packed in a few thousand
//! lists by the parent's hash. Nothing removes an entry's records when it leaves, so the oldest are
//! looked over as new ones come.

use std::collections::VecDeque;

use crate::model::key::Key;
use crate::store::Life;
use crate::util::varint;

const PARTS: usize = 2048;
/// A list is pruned a segment at a time, so that each pause is short.
const SEGMENT_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Referrers {
    /// Empty until the first record comes.
    parts: Vec<VecDeque<Vec<u8>>>,
    records: usize,
    segment_bytes: usize,
}

/// Says that one load's entry refers to a parent.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    /// The bits of the parent's hash that don't choose its part.
    parent: [u8; 4],
    loaded: [u8; 2],
    pub key: &'a [u8],
}

impl<'a> Record<'a> {
    /// It is now and then true of another load, which only keeps the record for longer.
    pub fn is_of(self, life: Life) -> bool {
        self.loaded == loaded(life)
    }

    fn all(mut segment: &'a [u8]) -> impl Iterator<Item = Record<'a>> {
        std::iter::from_fn(move || {
            let (&[a, b, c, d, e, f], rest) = segment.split_first_chunk()?;
            segment = rest;
            Some(Record {
                parent: [a, b, c, d],
                loaded: [e, f],
                key: varint::take_chunk(&mut segment)?,
            })
        })
    }

    fn append_to(self, segment: &mut Vec<u8>) {
        segment.extend(self.parent.into_iter().chain(self.loaded));
        varint::push_chunk(segment, self.key);
    }
}

/// The low bits of the millisecond, which is as fine as the store keeps it.
fn loaded(life: Life) -> [u8; 2] {
    ((life.loaded.0 / 1_000_000) as u16).to_le_bytes()
}

fn locate(parent_hash: u64) -> (usize, [u8; 4]) {
    (parent_hash as usize % PARTS, ((parent_hash >> 32) as u32).to_le_bytes())
}

impl Referrers {
    pub fn len(&self) -> usize {
        self.records
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.parts.as_slice()) + self.segment_bytes
    }

    /// Gives whether a segment has filled up, which is the time to [prune](Referrers::prune).
    pub fn add(&mut self, parent_hash: u64, key: &[u8], life: Life) -> bool {
        let (part, parent) = locate(parent_hash);
        self.parts.resize_with(PARTS, VecDeque::new);
        self.push(part, Record { parent, loaded: loaded(life), key })
    }

    /// Takes the dead records out of the two oldest segments beside this parent's.
    pub fn prune(&mut self, parent_hash: u64, mut is_live: impl FnMut(Record<'_>) -> bool) {
        let (part, _) = locate(parent_hash);
        for _ in 0..2 {
            self.sift_oldest(part, &mut is_live);
        }
    }

    /// Takes out a parent's records, and gives their keys. An entry may since have got another parent.
    pub fn take(&mut self, parent_hash: u64) -> Vec<Key> {
        let (part, parent) = locate(parent_hash);
        let Some(segments) = self.parts.get(part) else { return Vec::new() };
        let records = segments.iter().flat_map(|segment| Record::all(segment));
        let keys: Vec<_> =
            records.filter(|it| it.parent == parent).map(|it| it.key.into()).collect();
        if !keys.is_empty() {
            for segment in std::mem::take(&mut self.parts[part]) {
                self.sift(part, segment, |record| record.parent != parent);
            }
        }
        keys
    }

    fn sift_oldest(&mut self, part: usize, keep: impl FnMut(Record<'_>) -> bool) {
        if let Some(segment) = self.parts[part].pop_front() {
            self.sift(part, segment, keep);
        }
    }

    /// Puts back the records to keep of a segment that has been taken out.
    fn sift(&mut self, part: usize, segment: Vec<u8>, mut keep: impl FnMut(Record<'_>) -> bool) {
        self.segment_bytes -= cost(&segment);
        for record in Record::all(&segment) {
            self.records -= 1;
            if keep(record) {
                self.push(part, record);
            }
        }
    }

    fn push(&mut self, part: usize, record: Record<'_>) -> bool {
        let segments = &mut self.parts[part];
        let length = size_of_val(&(record.parent, record.loaded)) + 3 + record.key.len();
        let has_room = |last: &Vec<u8>| last.len() + length <= last.capacity();
        let is_full = segments.back().is_some_and(|last| !has_room(last));
        if is_full || segments.is_empty() {
            // Many parts of a small table hold only a record or two.
            let segment =
                Vec::with_capacity(length.max(SEGMENT_BYTES.min(32 << segments.len().min(3))));
            self.segment_bytes += cost(&segment);
            segments.push_back(segment);
        }
        record.append_to(segments.back_mut().expect("one was added if there was none"));
        self.records += 1;
        is_full
    }
}

fn cost(segment: &Vec<u8>) -> usize {
    size_of_val(segment) + segment.capacity()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::model::clock::Time;

    #[test]
    fn it_finds_each_live_entry_and_keeps_few_records_of_the_others() {
        let mut random = fastrand::Rng::with_seed(1);
        let parents: Vec<_> = (0..500).map(|_| random.u64(..)).collect();
        let mut referrers = Referrers::default();
        let mut live = HashMap::<Vec<u8>, (u64, Life)>::new();
        for ms in 0..300_000 {
            let key = random.u32(..20_000).to_string().into_bytes();
            let parent = parents[random.usize(..parents.len())];
            let life = Life { loaded: Time(ms * 1_000_000), expires: Time::NEVER, pinned: false };
            live.insert(key.clone(), (parent, life));
            if referrers.add(parent, &key, life) {
                referrers.prune(parent, |record| record.is_of(live[record.key].1));
            }
        }
        assert!(referrers.len() < 3 * live.len(), "{}", referrers.len());

        let taken: HashMap<_, _> = parents.iter().map(|it| (*it, referrers.take(*it))).collect();
        assert!(live.iter().all(|(key, (parent, _))| taken[parent].contains(&key[..].into())));
        assert_eq!((referrers.len(), referrers.segment_bytes), (0, 0));
    }
}
