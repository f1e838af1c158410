//! What a read asks for besides its ids: its query string's parameters, and `Cache-Control`.

use std::time::Duration;

use http::header::{CACHE_CONTROL, GetAll};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use crate::read::ReadOptions;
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

/// Refuses any parameter that is not `allowed`: a misspelt one would change the answer in silence.
#[inline(always)]
pub fn of(uri: &Uri, headers: &HeaderMap, allowed: &[&str]) -> Result<ReadOptions, Problem> {
    let mut options = ReadOptions::default();
    if let Some(query) = uri.query() {
        apply_parameters(query, allowed, &mut options)?;
    }
    if let Some(values) = rare_header(headers, CACHE_CONTROL) {
        apply_cache_control(values, &mut options);
    }
    Ok(options)
}

fn apply_parameters(
    query: &str,
    allowed: &[&str],
    options: &mut ReadOptions,
) -> Result<(), Problem> {
    for (name, value) in parameters(query) {
        if !allowed.contains(&name) {
            return Err(unknown(name, allowed));
        }
        if name == "partial" {
            options.partial = flag(value)
                .ok_or_else(|| Problem::new(Kind::BadRequest, "partial is true or false"))?;
        }
    }
    Ok(())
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
    let known = if allowed.is_empty() { "none".into() } else { allowed.join(" and ") };
    Problem::new(
        Kind::BadRequest,
        format!("unknown parameter {name:.60}; this request takes {known}"),
    )
}
