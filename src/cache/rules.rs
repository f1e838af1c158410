//! How long a table's entries live.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Json;

use crate::config::{TableSettings, Ttl};
use crate::db::{Coverage, Shape, find_name};
use crate::model::clock::Time;
use crate::model::row::{self, Field, Value};
use crate::store::Life;

pub struct Rules {
    pub settings: Arc<TableSettings>,
    pub ttl: Ttl,
    pub negative_ttl: Duration,
    pub shortest: Duration,
    pub longest: Duration,
    by_value: Vec<Rule>,
    is_list: bool,
}

struct Rule {
    field: usize,
    equals: Json,
    /// `equals` as a row of one field, if it is text.
    text: Vec<u8>,
    ttl: Ttl,
}

impl Rules {
    pub fn new(settings: Arc<TableSettings>, shape: &Shape) -> Rules {
        let by_key = shape.coverage == Coverage::Keys;
        let default_ttl = Duration::from_secs(if by_key { 3600 } else { 60 });
        let default_negative_ttl = Duration::from_secs(if by_key { 60 } else { 1 });
        let ttl = settings.ttl.unwrap_or(Ttl(default_ttl));
        let rule = |rule: &crate::config::TtlRule| {
            let field = find_name(shape.columns.iter(), &rule.column)?;
            let mut text = Vec::new();
            Value::Text(rule.equals.as_str().unwrap_or_default().into()).append_to(&mut text);
            Some(Rule { field, equals: rule.equals.clone(), text, ttl: rule.ttl })
        };
        let by_value: Vec<_> = settings.ttl_rules.iter().filter_map(rule).collect();
        let all = || by_value.iter().map(|rule| rule.ttl.0);
        Rules {
            ttl,
            negative_ttl: settings.negative_ttl.unwrap_or(default_negative_ttl),
            shortest: all().fold(ttl.0, Duration::min),
            longest: all().fold(ttl.0, Duration::max),
            by_value,
            is_list: shape.list.is_some(),
            settings,
        }
    }

    /// Counted from when the read began, so that the TTL bounds the entry's age.
    pub fn life(&self, entry: &[u8], loaded: Time) -> Life {
        let ttl = match self.is_list && !self.by_value.is_empty() {
            true => row::members(entry).map(|row| self.ttl_of(row)).min_by_key(|ttl| ttl.0),
            false => Some(self.ttl_of(entry)),
        };
        let expires = match ttl.unwrap_or(self.ttl) {
            Ttl::NEVER => Time::NEVER,
            Ttl(ttl) => {
                let nanos =
                    ttl.as_secs_f64() * 1e9 * (1.0 - self.settings.jitter * fastrand::f64());
                loaded + Duration::from_nanos(nanos as u64)
            }
        };
        Life { loaded, expires, pinned: false }
    }

    fn ttl_of(&self, row: &[u8]) -> Ttl {
        let matches = |rule: &&Rule| {
            row::fields(row).nth(rule.field).is_some_and(|field| rule.matches(field))
        };
        self.by_value.iter().find(matches).map_or(self.ttl, |rule| rule.ttl)
    }
}

impl Rule {
    fn matches(&self, field: Field<'_>) -> bool {
        let number = || str::from_utf8(field.bytes).ok();
        match &self.equals {
            // MySQL and SQLite keep booleans as numbers.
            Json::Bool(true) => matches!(field.bytes, b"true" | b"1"),
            Json::Bool(false) => matches!(field.bytes, b"false" | b"0"),
            Json::Number(expected) => match number()
                .map(|text| (text.parse::<i64>(), text.parse::<f64>()))
            {
                Some((Ok(integer), _)) if expected.is_i64() => expected.as_i64() == Some(integer),
                Some((_, Ok(float))) => expected.as_f64() == Some(float),
                _ => false,
            },
            _ => {
                let is_null = !field.quoted && field.bytes == b"null";
                !is_null
                    && row::fields(&self.text).next().is_some_and(|text| text.bytes == field.bytes)
            }
        }
    }
}
