//! Reads keys of many names at once, with one batch a name.

use futures_util::future::join_all;

use super::keys::{self, RawId};
use super::reply::Refusal;
use crate::memory::Reservation;
use crate::model::clock::Time;
use crate::read::{Answer, Answers, Begun, ClientId, ReadError, ReadOptions, Reader, Subject};
use crate::serve::Problem;

pub struct Reading<'a> {
    groups: Vec<Group<'a>>,
    /// For each key, its group and its place in that.
    places: Vec<(u16, u16)>,
}

/// The keys of one name.
struct Group<'a> {
    name: &'a [u8],
    ids: Vec<RawId<'a>>,
    state: State,
}

enum State {
    /// With what the hit path has gathered, if it could try.
    Unfinished(Option<Answers>),
    Answered(Answers),
    Failed {
        refusal: Refusal,
        is_too_large: bool,
    },
}

impl<'a> Reading<'a> {
    /// Sorts the keys by name. There are no more than a batch may have.
    pub fn of(keys: &[&'a [u8]]) -> Reading<'a> {
        let mut groups = Vec::<Group<'_>>::with_capacity(1);
        let mut places = Vec::with_capacity(keys.len());
        let mut current = 0;
        for key in keys {
            let under_last = groups.get(current).and_then(|last| keys::id_under(last.name, key));
            let id = under_last.unwrap_or_else(|| {
                let (name, id) = keys::split(key);
                current = groups.iter().position(|group| group.name == name).unwrap_or_else(|| {
                    // Most batches have one name, which then has room for all.
                    let ids = Vec::with_capacity(if groups.is_empty() { keys.len() } else { 0 });
                    groups.push(Group { name, ids, state: State::Unfinished(None) });
                    groups.len() - 1
                });
                id
            });
            places.push((current as u16, groups[current].ids.len() as u16));
            groups[current].ids.push(id);
        }
        Reading { groups, places }
    }

    /// Takes the hit path.
    pub fn begin(&mut self, reader: &Reader, options: ReadOptions) {
        for group in &mut self.groups {
            let begun = keys::name(group.name).and_then(|name| {
                reader.begin(Subject::whole(name), &group.ids.as_slice(), options)
            });
            group.state = match begun {
                Ok(Begun::Answered(answers)) => State::Answered(answers),
                Ok(Begun::Unfinished(begun)) => State::Unfinished(begun),
                Err(error) => error.into(),
            };
        }
    }

    pub fn is_finished(&self) -> bool {
        !self.groups.iter().any(|group| matches!(group.state, State::Unfinished(_)))
    }

    /// Takes the waiting path, for all names at once.
    pub async fn finish(&mut self, reader: &Reader, options: ReadOptions) {
        let finish = async |group: &mut Group<'_>| {
            let (State::Unfinished(begun), Ok(name)) = (&mut group.state, keys::name(group.name))
            else {
                return;
            };
            let finished = reader
                .finish(Subject::whole(name), &group.ids.as_slice(), options, begun.take())
                .await;
            group.state = finished.map_or_else(State::from, State::Answered);
        };
        join_all(self.groups.iter_mut().map(finish)).await;
    }

    /// See [`Reader::catch_up`]. `keys` are those that the reading was made of.
    pub async fn catch_up(
        &self,
        reader: &Reader,
        keys: &[&[u8]],
        arrived: Time,
        client: Option<ClientId>,
    ) -> Result<(), Refusal> {
        let each = self.groups.iter().map(|group| async {
            reader.catch_up(keys::name(group.name)?, &group.ids.as_slice(), arrived, client).await
        });
        let mut results = (0..).zip(join_all(each).await);
        let Some((group, Err(error))) = results.find(|(_, result)| result.is_err()) else {
            return Ok(());
        };
        let index = if let ReadError::BadId { index: Some(at), .. } = error { at } else { 0 };
        let place = self.places.iter().position(|place| *place == (group, index as u16));
        Err(Refusal::from(error).about(keys[place.unwrap_or(0)]))
    }

    /// Whether fewer keys at a time might be answered.
    pub fn is_too_large(&self) -> bool {
        self.groups.iter().any(|it| matches!(it.state, State::Failed { is_too_large: true, .. }))
    }

    /// The most that the answers so far come to.
    pub fn most_bytes(&self) -> usize {
        self.groups.iter().filter_map(|group| group.state.answers()).map(Answers::most_bytes).sum()
    }

    /// What it takes besides its answers, which the reader accounts for.
    pub fn own_bytes(&self) -> usize {
        // A group that waits has a future too.
        self.groups.len() * (size_of::<Group<'_>>() + 1024) + self.places.len() * 24
    }

    /// The answer for the `key`th key, or `None` while that is waited for.
    #[inline(always)]
    pub fn get(&self, key: usize) -> Option<Result<Answer<'_>, Refusal>> {
        let (group, index) = self.places[key];
        let answers = match &self.groups[usize::from(group)].state {
            State::Answered(answers) => answers,
            State::Unfinished(Some(answers)) if !answers.is_open(index.into()) => answers,
            State::Unfinished(_) => return None,
            State::Failed { refusal, .. } => return Some(Err(refusal.clone())),
        };
        Some(match answers.get(index.into()) {
            Answer::Failed(failure) => Err(Problem::from(failure).into()),
            answer => Ok(answer),
        })
    }

    /// Frees the bulk of an answer that has been written.
    #[inline]
    pub fn let_go(&mut self, key: usize) {
        let (group, index) = self.places[key];
        if let State::Answered(answers) = &mut self.groups[usize::from(group)].state {
            answers.let_go(index.into());
        }
    }

    pub fn into_rooms(self) -> impl Iterator<Item = Option<Reservation>> {
        self.groups.into_iter().map(|group| match group.state {
            State::Answered(answers) => answers.into_room(),
            _ => None,
        })
    }
}

impl State {
    #[inline]
    fn answers(&self) -> Option<&Answers> {
        match self {
            State::Unfinished(begun) => begun.as_ref(),
            State::Answered(answers) => Some(answers),
            State::Failed { .. } => None,
        }
    }
}

impl From<ReadError> for State {
    fn from(error: ReadError) -> State {
        let is_too_large = matches!(error, ReadError::TooLarge { .. } | ReadError::TooManyRows);
        State::Failed { refusal: error.into(), is_too_large }
    }
}
