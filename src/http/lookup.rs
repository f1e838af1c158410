//! One read request, from its keys to its body. A single read is a batch of one, with an early
//! return on a hit.

use std::ops::Range;
use std::sync::Arc;

use http::header::CACHE_CONTROL;
use http::request::Parts;
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::ids::{Ids, MAX_IDS};
use super::respond::{Json, Provenance};
use super::{Kind, Problem};
use crate::cache::{Cache, Table};
use crate::clock::Time;
use crate::config::{Consistency, TableSettings};
use crate::key::Key;
use crate::read::{Answer, Content, MAX_ANSWER_BYTES};
use crate::row::{Layout, SLACK};
use crate::stats::Outcome;

/// One single hit in this many is timed.
const TIMED_ONE_IN: u64 = 64;

/// Where a request's ids are.
#[derive(Clone, Copy)]
pub enum Asked<'a> {
    Path(&'a str),
    Query,
    Body { ids: &'a [&'a RawValue], partial: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Single,
    Batch,
    /// A batch with a status for each id.
    Partial,
}

pub struct Lookup {
    pub strict: bool,
    pub arrived: Time,
    /// Those that memory hasn't answered.
    pub keys: SmallVec<[Key; 1]>,
    form: Form,
    /// A partial batch's bad ids, each with the number of good ones before it. Last first.
    rejected: Vec<(usize, Problem)>,
    /// For each good id of a batch, where its row is in `rows`. Empty if it was no hit.
    hits: Vec<Range<usize>>,
    rows: Vec<u8>,
    provenance: Provenance,
}

fn parameters<'a>(request: &'a Parts, name: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = request.uri.query().unwrap_or_default().split('&');
    pairs.filter_map(move |pair| pair.strip_prefix(name)?.strip_prefix('='))
}

#[inline]
fn form(request: &Parts, asked: Asked<'_>) -> Result<Form, Problem> {
    match asked {
        Asked::Path(_) => return Ok(Form::Single),
        Asked::Body { partial: true, .. } => return Ok(Form::Partial),
        _ => {}
    }
    match parameters(request, "partial").last() {
        Some(value) if value == "1" || value.eq_ignore_ascii_case("true") => Ok(Form::Partial),
        Some(value) if value != "0" && !value.eq_ignore_ascii_case("false") => {
            Err(Problem::new(Kind::BadRequest, "partial is true or false"))
        }
        _ => Ok(Form::Batch),
    }
}

#[inline]
pub fn is_strict(request: &Parts, settings: &TableSettings) -> bool {
    let no_cache = |value: &http::HeaderValue| {
        value
            .as_bytes()
            .split(|byte| *byte == b',')
            .any(|directive| directive.trim_ascii().eq_ignore_ascii_case(b"no-cache"))
    };
    settings.consistency == Consistency::Strict
        || request.headers.get_all(CACHE_CONTROL).iter().any(no_cache)
}

#[inline]
pub fn hit(cache: &Cache, table: &Arc<Table>, key: &Key) -> Option<Json> {
    if !cache.may_hit(table) {
        return None;
    }
    let (view, mut body) = (cache.view(table), Vec::new());
    let fresh_until = view.fresh(key, |row| table.layout.render(row, &mut body))?;
    if view.count_hits(1, |_| Some(key)).is_multiple_of(TIMED_ONE_IN) {
        cache.latency.observe(cache.clock.now().since(view.now), TIMED_ONE_IN);
    }
    Some(Json {
        body,
        provenance: Provenance { outcome: Outcome::Hit, fresh_until },
        now: view.now,
    })
}

impl Lookup {
    pub fn single(key: Key, strict: bool, arrived: Time) -> Lookup {
        Lookup { keys: SmallVec::from_buf([key]), ..Lookup::new(Form::Single, strict, arrived) }
    }

    fn new(form: Form, strict: bool, arrived: Time) -> Lookup {
        let (keys, rejected, hits, rows) = Default::default();
        Lookup { strict, arrived, keys, form, rejected, hits, rows, provenance: Provenance::BEST }
    }

    pub fn parse(
        request: &Parts,
        asked: Asked<'_>,
        ids: Ids<'_>,
        arrived: Time,
    ) -> Result<Lookup, Problem> {
        let mut lookup =
            Lookup::new(form(request, asked)?, is_strict(request, ids.settings), arrived);
        let (mut keys, rejected, partial) =
            (Vec::new(), &mut lookup.rejected, lookup.form == Form::Partial);
        keys.reserve(MAX_IDS.min(request.uri.query().map_or(0, str::len) / 4));
        let mut add = |key: Result<Key, Problem>| {
            let index = keys.len() + rejected.len();
            match key {
                _ if index == MAX_IDS => return Err(too_many()),
                Ok(key) => keys.push(key),
                Err(problem) if partial => rejected.push((keys.len(), problem)),
                Err(problem) => return Err(problem.at(index)),
            }
            Ok(())
        };
        match asked {
            Asked::Path(path) => add(ids.in_path(path))?,
            Asked::Body { ids: list, .. } => list.iter().try_for_each(|id| add(ids.in_json(id)))?,
            Asked::Query => {
                let mut lists = parameters(request, "ids").peekable();
                lists
                    .peek()
                    .ok_or_else(|| Problem::new(Kind::BadRequest, "add /ID or ?ids=1,2,3"))?;
                lists.try_for_each(|list| ids.in_query(list, &mut add))?;
            }
        }
        lookup.rejected.reverse();
        Ok(Lookup { keys: keys.into(), ..lookup })
    }

    /// Copies out a batch's rows that are fresh in memory, and takes their keys off the list.
    pub fn take_hits(&mut self, cache: &Cache, table: &Arc<Table>) -> Result<(), Problem> {
        if self.strict || !cache.may_hit(table) {
            return Ok(());
        }
        let (Lookup { keys, hits, rows, provenance, .. }, view) = (self, cache.view(table));
        hits.resize(keys.len(), 0..0);
        rows.reserve(128 * keys.len());
        let mut count = 0;
        view.all_fresh(keys, |index, row, until| {
            if rows.len() <= MAX_ANSWER_BYTES {
                hits[index] = rows.len()..rows.len() + row.len();
                rows.extend_from_slice(row);
                provenance.include(Outcome::Hit, until);
                count += 1;
            }
        });
        if rows.len() > MAX_ANSWER_BYTES {
            return Err(too_large());
        }
        rows.extend_from_slice(&[0; SLACK]);
        let hit_keys =
            || keys.iter().zip(&*hits).filter(|(_, row)| !row.is_empty()).map(|(key, _)| key);
        view.count_hits(count, |nth| hit_keys().nth(nth));
        let mut hits = hits.iter();
        if count == keys.len() {
            keys.clear()
        } else {
            keys.retain(|_| hits.next().is_some_and(Range::is_empty))
        }
        Ok(())
    }

    /// Puts the body together from the hits and the answers for the remaining keys. The error is
    /// the whole request's, with the outcome of the key that caused it.
    pub fn complete(
        mut self,
        answers: Vec<Answer>,
        layout: &Layout,
        fallback: Option<&str>,
        now: Time,
    ) -> Result<Json, (Problem, Outcome)> {
        let (form, slots) = (self.form, self.hits.len().max(answers.len()));
        let loaded = answers
            .iter()
            .map(|answer| if let Content::Row(row) = &answer.content { row.len() } else { 0 });
        let mut body =
            Vec::with_capacity(self.rows.len() + loaded.sum::<usize>() + slots * layout.room(1));
        let mut answers = answers.into_iter();
        for slot in 0..slots {
            self.add_rejected(slot, &mut body);
            separate(form, &mut body);
            if let Some(row) = self.hits.get(slot).filter(|row| !row.is_empty()) {
                found(form, Outcome::Hit, &mut body, |body| {
                    layout.render_first(&self.rows[row.start..], row.len(), body)
                });
                continue;
            }
            let Some(Answer { outcome, content, fresh_until }) = answers.next() else { break };
            self.provenance.include(outcome, fresh_until.unwrap_or(Time::NEVER));
            match (content, form) {
                (Content::Row(row), _) => {
                    found(form, outcome, &mut body, |body| layout.render(&row, body))
                }
                (Content::Fallback, _) => found(form, outcome, &mut body, |body| {
                    body.extend_from_slice(fallback.unwrap_or("{}").as_bytes())
                }),
                (Content::Absent, Form::Batch) => body.extend_from_slice(b"null"),
                (Content::Absent, Form::Partial) => body.extend_from_slice(br#"{"status":404}"#),
                (Content::Absent, Form::Single) => {
                    return Err((
                        Problem::new(Kind::Absent, "the table has no row with this key"),
                        outcome,
                    ));
                }
                (Content::Failed(failure), Form::Partial) => {
                    Problem::from(&failure).append_to(&mut body)
                }
                (Content::Failed(failure), _) => return Err((Problem::from(&failure), outcome)),
            }
        }
        self.add_rejected(slots, &mut body);
        if form != Form::Single {
            body.extend_from_slice(if body.is_empty() { b"[]" } else { b"]" });
        }
        Ok(Json { body, provenance: self.provenance, now })
    }

    #[inline]
    fn add_rejected(&mut self, slot: usize, body: &mut Vec<u8>) {
        while let Some((_, problem)) = self.rejected.pop_if(|(before, _)| *before == slot) {
            separate(self.form, body);
            problem.append_to(body);
        }
    }
}

#[inline]
fn found(form: Form, outcome: Outcome, body: &mut Vec<u8>, render: impl FnOnce(&mut Vec<u8>)) {
    if form != Form::Partial {
        return render(body);
    }
    body.extend_from_slice(match outcome {
        Outcome::Stale => br#"{"status":200,"stale":true,"row":"#,
        Outcome::Fallback => br#"{"status":200,"fallback":true,"row":"#,
        _ => br#"{"status":200,"row":"#,
    });
    render(body);
    body.push(b'}');
}

#[inline]
fn separate(form: Form, body: &mut Vec<u8>) {
    if form != Form::Single {
        body.push(if body.is_empty() { b'[' } else { b',' });
    }
}

#[cold]
fn too_many() -> Problem {
    Problem::new(Kind::TooLarge, format!("a batch may hold {MAX_IDS} ids at most"))
}

pub fn too_large() -> Problem {
    Problem::new(
        Kind::TooLarge,
        format!("a batch's rows may come to {} MiB at most", MAX_ANSWER_BYTES >> 20),
    )
}
