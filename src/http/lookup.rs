//! One read request, from its keys to its response. A single read is a batch of one.

use std::sync::Arc;

use http::header::CACHE_CONTROL;
use http::request::Parts;
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::ids::{Ids, MAX_IDS};
use super::respond::{self, HEADER_ROOM, Provenance};
use super::{Kind, Problem, Response};
use crate::cache::{Cache, Table};
use crate::clock::Time;
use crate::config::{Consistency, Mode, TableSettings};
use crate::key::Key;
use crate::read::{Answer, Content, MAX_ANSWER_BYTES};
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
    form: Form,
    keys: SmallVec<[Key; 1]>,
    /// A partial batch's bad ids, each with the number of good ones before it. Last first.
    rejected: Vec<(usize, Problem)>,
    /// How many of the keys are in `body` already.
    answered: usize,
    body: Vec<u8>,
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
fn is_strict(request: &Parts, settings: &TableSettings) -> bool {
    let no_cache = |value: &http::HeaderValue| {
        value
            .as_bytes()
            .split(|byte| *byte == b',')
            .any(|directive| directive.trim_ascii().eq_ignore_ascii_case(b"no-cache"))
    };
    settings.consistency == Consistency::Strict
        || request.headers.get_all(CACHE_CONTROL).iter().any(no_cache)
}

impl Lookup {
    #[inline]
    pub fn parse(request: &Parts, asked: Asked<'_>, ids: Ids<'_>) -> Result<Lookup, Problem> {
        let mut lookup = Lookup {
            strict: is_strict(request, ids.settings),
            arrived: Time::ZERO,
            form: form(request, asked)?,
            keys: SmallVec::new(),
            rejected: Vec::new(),
            answered: 0,
            body: Vec::new(),
            provenance: Provenance::BEST,
        };
        match asked {
            Asked::Path(path) => lookup.keys.push(ids.in_path(path)?),
            Asked::Body { ids: list, .. } => {
                list.iter().try_for_each(|id| lookup.add(ids.in_json(id)))?
            }
            Asked::Query => {
                let mut lists = parameters(request, "ids").peekable();
                let first = lists
                    .peek()
                    .ok_or_else(|| Problem::new(Kind::BadRequest, "add /ID or ?ids=1,2,3"))?;
                lookup.keys.reserve(MAX_IDS.min(first.len() / 4));
                lists.try_for_each(|list| ids.in_query(list, |key| lookup.add(key)))?;
            }
        }
        lookup.rejected.reverse();
        Ok(lookup)
    }

    #[inline]
    fn add(&mut self, key: Result<Key, Problem>) -> Result<(), Problem> {
        let index = self.keys.len() + self.rejected.len();
        match key {
            _ if index == MAX_IDS => {
                return Err(Problem::new(
                    Kind::TooLarge,
                    format!("a batch may hold {MAX_IDS} ids at most"),
                ));
            }
            Ok(key) => self.keys.push(key),
            Err(problem) if self.form == Form::Partial => {
                self.rejected.push((self.keys.len(), problem))
            }
            Err(problem) => return Err(problem.at(index)),
        }
        Ok(())
    }

    pub fn unanswered(&self) -> &[Key] {
        &self.keys[self.answered..]
    }

    /// Renders the leading keys that are fresh in memory. True if that was all of them.
    #[inline]
    pub fn take_hits(&mut self, cache: &Cache, table: &Arc<Table>) -> bool {
        let view = cache.view(table);
        self.arrived = view.now;
        if self.strict || self.form == Form::Partial || table.listing.gate.mode() == Mode::Bypass {
            return false;
        }
        let Lookup { keys, body, form, .. } = self;
        if keys.len() > 1 {
            view.prefetch(keys);
        }
        for key in keys.iter() {
            let rendered = view.fresh(key, |row| {
                if body.is_empty() {
                    // Enough for all, if they are like the first, within reason.
                    let bound = table.layout.bound(row);
                    body.reserve((bound * keys.len()).min(bound.max(1 << 20)) + HEADER_ROOM);
                }
                separate(*form, body);
                table.layout.render(row, body);
            });
            let Some(until) = rendered else { break };
            self.provenance.include(Outcome::Hit, until);
            self.answered += 1;
            if body.len() > MAX_ANSWER_BYTES && *form != Form::Single {
                return false;
            }
        }
        let hits_before =
            if self.answered > 0 { view.count_hits(&keys[..self.answered]) } else { 0 };
        let complete = self.answered == keys.len();
        let weight = if *form == Form::Single { TIMED_ONE_IN } else { 1 };
        if complete && hits_before % weight == 0 {
            cache.latency.observe(cache.clock.now().since(view.now), weight);
        }
        complete
    }

    /// Adds the answers for the remaining keys.
    pub fn complete(
        mut self,
        request: &mut Parts,
        answers: Vec<Answer>,
        render: impl Fn(&Content, &mut Vec<u8>),
        now: Time,
    ) -> Response {
        for Answer { outcome, content, fresh_until } in answers {
            self.provenance.include(outcome, fresh_until.unwrap_or(Time::NEVER));
            let problem = match &content {
                Content::Failed(failure) => Some(Problem::from(failure)),
                Content::Absent if self.form == Form::Single => {
                    Some(Problem::new(Kind::Absent, "the table has no row with this key"))
                }
                _ => None,
            };
            if let Some(problem) = problem.as_ref().filter(|_| self.form != Form::Partial) {
                return respond::problem(problem, outcome);
            }
            self.add_rejected();
            self.answered += 1;
            let body = &mut self.body;
            separate(self.form, body);
            match (self.form, &content, problem) {
                (.., Some(problem)) => problem.append_to(body),
                (Form::Partial, Content::Absent, _) => body.extend_from_slice(br#"{"status":404}"#),
                (Form::Partial, ..) => {
                    body.extend_from_slice(match outcome {
                        Outcome::Stale => br#"{"status":200,"stale":true,"row":"#,
                        Outcome::Fallback => br#"{"status":200,"fallback":true,"row":"#,
                        _ => br#"{"status":200,"row":"#,
                    });
                    render(&content, body);
                    body.push(b'}');
                }
                (_, Content::Absent, _) => body.extend_from_slice(b"null"),
                _ => render(&content, body),
            }
        }
        self.add_rejected();
        self.finish(request, now)
    }

    fn add_rejected(&mut self) {
        while let Some((_, problem)) = self.rejected.pop_if(|(before, _)| *before == self.answered)
        {
            separate(self.form, &mut self.body);
            problem.append_to(&mut self.body);
        }
    }

    pub fn is_too_large(&self) -> bool {
        self.body.len() > MAX_ANSWER_BYTES && self.form != Form::Single
    }

    #[inline]
    pub fn finish(mut self, request: &mut Parts, now: Time) -> Response {
        if self.is_too_large() {
            return too_large().response();
        }
        if self.form != Form::Single {
            self.body.extend_from_slice(if self.body.is_empty() { b"[]" } else { b"]" });
        }
        respond::json(request, self.body, self.provenance, now)
    }
}

pub fn too_large() -> Problem {
    Problem::new(
        Kind::TooLarge,
        format!("a batch's rows may come to {} MiB at most", MAX_ANSWER_BYTES >> 20),
    )
}

#[inline]
fn separate(form: Form, body: &mut Vec<u8>) {
    if form != Form::Single {
        body.push(if body.is_empty() { b'[' } else { b',' });
    }
}
