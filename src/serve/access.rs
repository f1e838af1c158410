//! Who may use a listener.

use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::{Kind, Problem};
use crate::config::{Address, Listener};
use crate::read::{Caller, Reader, is_among};

const SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// For the admin listener.
pub fn check(listener: &Listener, uri: &Uri, headers: &HeaderMap) -> Result<(), Problem> {
    match bearer(headers) {
        _ if listener.tokens.is_empty() => check_origin(listener, uri, headers),
        Some(given) if is_among(&listener.tokens, given) => Ok(()),
        _ => Err(unauthorized()),
    }
}

/// For the read listener.
#[inline]
pub fn identify(reader: &Reader, uri: &Uri, headers: &HeaderMap) -> Result<Caller, Problem> {
    let settings = reader.settings.now();
    if settings.reads_need_token() {
        return reader.identify(&settings, bearer(headers)).ok_or_else(unauthorized);
    }
    check_origin(&settings.reads, uri, headers).map(|()| Caller::Anyone)
}

pub fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) =
        headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

fn unauthorized() -> Problem {
    Problem::new(Kind::Unauthorized, "send Authorization: Bearer TOKEN")
}

/// With no token, the caller must be no web page: a foreign `Host` is DNS rebinding, and a foreign
/// `Origin` is a page of another site.
#[inline]
fn check_origin(listener: &Listener, uri: &Uri, headers: &HeaderMap) -> Result<(), Problem> {
    let mut host = uri.authority().map(|authority| authority.as_str().as_bytes());
    let mut origin = None;
    let mut from_elsewhere = false;
    for (name, value) in headers {
        if name == HOST {
            host = host.or(Some(value.as_bytes()));
        } else if name == ORIGIN {
            origin = Some(value);
        } else if name == SEC_FETCH_SITE {
            // Images and scripts are fetched with no Origin. A link to the console is harmless.
            from_elsewhere = value != "same-origin" && value != "none" && uri.path() != "/";
        }
    }
    if host.is_some_and(|host| !is_known(listener, host)) {
        return Err(Problem::new(
            Kind::ForeignOrigin,
            "this listener has no token, and the Host is not in allowed_hosts",
        ));
    }
    if from_elsewhere || origin.is_some_and(|origin| !is_same(origin, host)) {
        return Err(Problem::new(
            Kind::ForeignOrigin,
            "this listener has no token, so it answers no other site's pages",
        ));
    }
    Ok(())
}

fn is_same(origin: &HeaderValue, host: Option<&[u8]>) -> bool {
    let origin = origin.as_bytes();
    let authority = origin.strip_prefix(b"http://").or_else(|| origin.strip_prefix(b"https://"));
    authority.zip(host).is_some_and(|(authority, host)| authority.eq_ignore_ascii_case(host))
}

#[inline]
fn is_known(listener: &Listener, host: &[u8]) -> bool {
    let port = host.iter().rposition(|byte| !byte.is_ascii_digit()).filter(|at| host[*at] == b':');
    let name = &host[..port.unwrap_or(host.len())];
    // No browser reaches a Unix socket, and its clients make up a Host.
    if name == b"127.0.0.1"
        || name == b"localhost"
        || name.eq_ignore_ascii_case(b"localhost")
        || matches!(listener.listen, Address::Unix(_))
    {
        return true;
    }
    // An address can't be rebound, so a listener that is meant to be reached accepts any.
    let address = str::from_utf8(name)
        .ok()
        .and_then(|name| name.trim_matches(['[', ']']).parse::<IpAddr>().ok());
    address.is_some_and(|address| address.is_loopback() || !listener.listen.is_local())
        || listener.allowed_hosts.iter().any(|allowed| {
            [name, host].iter().any(|given| given.eq_ignore_ascii_case(allowed.as_bytes()))
        })
}
