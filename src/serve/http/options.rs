//! What a read asks for besides its ids: its query string's parameters, and `Cache-Control`.

use std::borrow::Cow;
use std::time::Duration;

use http::header::{CACHE_CONTROL, GetAll};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::ids;
use crate::read::{ClientId, Page, ReadOptions, Subject};
use crate::serve::{Kind, Problem};

/// Each name with its value, both still encoded.
#[inline]
pub fn parameters(query: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

/// The values of a header that few requests have. A glance at each name costs less than a look-up.
#[inline(always)]
pub fn rare_header(headers: &HeaderMap, name: HeaderName) -> Option<GetAll<'_, HeaderValue>> {
    headers.keys().any(|given| *given == name).then(|| headers.get_all(name))
}

/// A [`Subject`] as a URL gives it, decoded.
pub struct Named<'a> {
    name: Cow<'a, str>,
    select: Option<Cow<'a, str>>,
    page: Option<Page>,
}

impl Named<'_> {
    #[inline]
    pub fn subject(&self) -> Subject<'_> {
        Subject { name: &self.name, select: self.select.as_deref(), page: self.page }
    }
}

/// The parameters that every read takes.
const SHAPING: [&str; 3] = ["select", "limit", "offset"];

/// Refuses any parameter that is neither `allowed` nor taken by every read: a misspelt one would
/// change the answer in silence.
#[inline(always)]
pub fn of<'a>(
    name: &'a str,
    uri: &'a Uri,
    headers: &HeaderMap,
    allowed: &[&str],
    client: Option<ClientId>,
) -> Result<(Named<'a>, ReadOptions), Problem> {
    let mut named = Named { name: ids::decode(name)?, select: None, page: None };
    let mut options = ReadOptions { client, ..ReadOptions::default() };
    if let Some(query) = uri.query() {
        apply_parameters(query, allowed, &mut named, &mut options)?;
    }
    if let Some(values) = rare_header(headers, CACHE_CONTROL) {
        apply_cache_control(values, &mut options);
    }
    Ok((named, options))
}

fn apply_parameters<'a>(
    query: &'a str,
    allowed: &[&str],
    named: &mut Named<'a>,
    options: &mut ReadOptions,
) -> Result<(), Problem> {
    let wrong = |why: &'static str| Problem::new(Kind::BadRequest, why);
    for (name, value) in parameters(query) {
        let count = || match value.parse::<usize>() {
            Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => Ok(usize::MAX),
            parsed => parsed.map_err(|_| wrong("limit and offset are whole numbers, from 0")),
        };
        match name {
            "select" if named.select.is_some() => return Err(wrong("give select once")),
            "select" => {
                named.select = Some(form_value(value).ok_or_else(|| wrong("select is not UTF-8"))?)
            }
            "limit" => named.page.get_or_insert_default().limit = Some(count()?),
            "offset" => named.page.get_or_insert_default().offset = count()?,
            _ if !allowed.contains(&name) => return Err(unknown(name, allowed)),
            "partial" => {
                options.partial = flag(value).ok_or_else(|| wrong("partial is true or false"))?
            }
            _ => {}
        }
    }
    Ok(())
}

/// HTTP libraries write a space as a plus sign.
fn form_value(value: &str) -> Option<Cow<'_, str>> {
    if !value.contains('+') {
        return ids::decode(value).ok();
    }
    Some(ids::decode(&value.replace('+', " ")).ok()?.into_owned().into())
}

fn flag(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

fn apply_cache_control(values: GetAll<'_, HeaderValue>, options: &mut ReadOptions) {
    for value in values {
        for directive in value.to_str().unwrap_or_default().split(',') {
            apply_directive(directive, options);
        }
    }
}

fn apply_directive(directive: &str, options: &mut ReadOptions) {
    let (name, value) = directive.split_once('=').unwrap_or((directive, ""));
    if name.trim().eq_ignore_ascii_case("no-cache") {
        options.strict = true;
    } else if name.trim().eq_ignore_ascii_case("max-age") {
        // An age that can't be read is taken as the strictest.
        match value.trim().trim_matches('"').parse().unwrap_or(0) {
            0 => options.strict = true,
            seconds => options.max_age = Some(Duration::from_secs(seconds)),
        }
    }
}

#[cold]
fn unknown(name: &str, allowed: &[&str]) -> Problem {
    let known = [allowed, &SHAPING].concat().join(", ");
    Problem::new(
        Kind::BadRequest,
        format!("unknown parameter {name:.60}; this request takes {known}"),
    )
}
