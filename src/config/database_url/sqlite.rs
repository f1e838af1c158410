//! The file that a SQLite URL names.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use super::scheme::Scheme;
use super::unused;
use super::words::{OptionName, folded};
use crate::config::values::Engine;

/// `rest` is what follows the scheme's colon.
pub fn file(scheme: &Scheme, rest: &str) -> Result<PathBuf, String> {
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let outcome = unused::judge(Engine::Sqlite, &folded(&name), &value)
            .map_err(|why| format!("option {name} {why}"))?;
        if outcome == OptionName::Unknown {
            return Err(format!("unknown option {name:?}; remove it, as SQLite needs only a path"));
        }
    }
    let path = match path.strip_prefix("//") {
        None => path,
        // To SQLAlchemy, three slashes begin a relative path and four an absolute one.
        Some(path) if scheme.names_driver => path.strip_prefix('/').unwrap_or(path),
        Some(path) if scheme.text == "file" => without_host(path)?,
        Some(path) => path,
    };
    if matches!(path, "" | ":memory:" | "/:memory:") {
        return Err("must name a file on disk, as in sqlite://data/shop.db".into());
    }
    Ok(PathBuf::from(&*percent_decode_str(path).decode_utf8_lossy()))
}

/// What follows `file://` is a host, and then an absolute path.
fn without_host(text: &str) -> Result<&str, String> {
    let path = text.strip_prefix("localhost").unwrap_or(text);
    if path.starts_with('/') {
        Ok(path)
    } else {
        Err("write file:PATH for a relative path, or file:///PATH for an absolute one".into())
    }
}
