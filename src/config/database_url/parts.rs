//! Takes a server's URL apart, without yet asking what its options mean.

use percent_encoding::percent_decode_str;
use url::Url;

use super::words::folded;

pub const ENCODING_HINT: &str = "percent-encode any / ? # & or @ in the password";

/// The options that say where the rows are, and who reads them.
const SHOWN: &[&str] = &[
    "host",
    "port",
    "dbname",
    "user",
    "socket",
    "unixsocket",
    "socketpath",
    "schema",
    "currentschema",
    "searchpath",
];

pub struct UrlParts {
    /// The URL with a placeholder for its hosts, which are parsed apart.
    /// The `url` crate takes just one host, and no empty one after a user.
    url: Url,
    /// Each `host:port` between the commas, parsed as a URL of its own.
    hosts: Vec<WrittenHost>,
}

pub struct WrittenHost {
    /// Still percent-encoded, and perhaps empty.
    pub name: String,
    pub port: Option<u16>,
}

impl UrlParts {
    /// `text` is what follows the scheme's colon.
    pub fn parse(text: &str) -> Result<UrlParts, String> {
        let Some(text) = text.strip_prefix("//") else {
            return Ok(UrlParts { url: parse_url(text)?, hosts: Vec::new() });
        };
        let (authority, tail) = text.split_at(text.find(['/', '?', '#']).unwrap_or(text.len()));
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        Ok(UrlParts {
            url: parse_url(&format!("//{login}host{tail}"))?,
            hosts: hosts.split(',').map(WrittenHost::parse).collect::<Result<_, _>>()?,
        })
    }

    pub fn hosts(&self) -> &[WrittenHost] {
        &self.hosts
    }

    pub fn user(&self) -> Result<Option<String>, String> {
        decoded(self.url.username())
    }

    pub fn password(&self) -> Result<Option<String>, String> {
        decoded(self.url.password().unwrap_or_default())
    }

    pub fn database(&self) -> Result<Option<String>, String> {
        decoded(self.url.path().trim_start_matches('/'))
    }

    pub fn options(&self) -> Vec<(String, String)> {
        self.url.query_pairs().into_owned().collect()
    }

    /// Whether the option at this place may be part of a password with a raw `?` or `&` in it:
    /// an `@` comes after it, or the `password` option just before.
    pub fn may_be_password(&self, place: usize) -> bool {
        let query = self.url.query().unwrap_or_default();
        let options: Vec<_> = query.split('&').filter(|option| !option.is_empty()).collect();
        let (before, rest) = options.split_at(place);
        before.last().is_some_and(|option| folded(option).starts_with("password="))
            || rest.iter().any(|option| option.contains('@'))
    }

    /// What follows the scheme's colon, as it may be shown.
    pub fn without_secrets(&self) -> String {
        let mut text = String::new();
        if !self.hosts.is_empty() {
            let user = self.url.username();
            let at = if user.is_empty() { "" } else { "@" };
            let hosts: Vec<_> = self.hosts.iter().map(WrittenHost::text).collect();
            text = format!("//{user}{at}{}", hosts.join(","));
        }
        text += self.url.path();
        let shown = self.url.query_pairs().filter(|(name, _)| SHOWN.contains(&&*folded(name)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(shown).finish();
        if query.is_empty() { text } else { format!("{text}?{query}") }
    }
}

impl WrittenHost {
    fn parse(text: &str) -> Result<WrittenHost, String> {
        if text.starts_with(':') {
            let port = parse_url(&format!("//host{text}"))?.port();
            return Ok(WrittenHost { name: String::new(), port });
        }
        let url = parse_url(&format!("//{text}"))?;
        Ok(WrittenHost { name: url.host_str().unwrap_or_default().into(), port: url.port() })
    }

    fn text(&self) -> String {
        match self.port {
            Some(port) => format!("{}:{port}", self.name),
            None => self.name.clone(),
        }
    }
}

fn parse_url(after_scheme: &str) -> Result<Url, String> {
    let url = Url::parse(&format!("database:{after_scheme}"))
        .map_err(|error| format!("not a URL ({error}); {ENCODING_HINT}"))?;
    // A raw `/`, `?` or `#` in a password ends the authority early and leaves the rest in plain view.
    let stray_at =
        url.path().contains('@') || url.query_pairs().any(|(name, _)| name.contains('@'));
    if stray_at || url.fragment().is_some() {
        return Err(format!("not a URL; {ENCODING_HINT}"));
    }
    Ok(url)
}

/// Undoes percent-encoding. It gives `None` if the text is empty.
pub fn decoded(text: &str) -> Result<Option<String>, String> {
    let text = percent_decode_str(text).decode_utf8();
    let text = text.map_err(|_| "a percent escape is not UTF-8; write a literal % as %25")?;
    Ok(Some(text.into_owned()).filter(|text| !text.is_empty()))
}
