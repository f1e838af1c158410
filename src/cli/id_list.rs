//! Lists of ids as people save them: one a line, or a table exported with its header.

use std::path::Path;
use std::{fmt, io};

use anyhow::{Context, bail};

pub struct Id {
    line: u64,
    pub parts: Vec<String>,
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "line {} (\"{:.60}\")",
            self.line,
            self.parts.join(", ").escape_debug().to_string()
        )
    }
}

/// `key` names the table's key columns.
pub fn read(path: &Path, key: &[String]) -> anyhow::Result<Vec<Id>> {
    let text =
        if path == "-" { io::read_to_string(io::stdin()) } else { std::fs::read_to_string(path) };
    let text = text.with_context(|| format!("can't read {} as UTF-8 text", path.display()))?;
    parse(&text, key).with_context(|| path.display().to_string())
}

fn parse(text: &str, key: &[String]) -> anyhow::Result<Vec<Id>> {
    let text = text.trim_start_matches('\u{feff}');
    let is_content = |line: &&str| !line.trim_matches([' ', '\t', ',', ';']).is_empty();
    let first = text.split(['\r', '\n']).find(is_content).context("it holds no ids")?;
    let records = |text, delimiter| {
        let mut reader = csv::ReaderBuilder::new();
        reader
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .delimiter(delimiter)
            .from_reader(str::as_bytes(text))
            .into_records()
    };
    let places_in = |header: csv::StringRecord| -> Option<Vec<usize>> {
        key.iter()
            .map(|column| {
                header.iter().position(|name| name.to_lowercase() == column.to_lowercase())
            })
            .collect()
    };
    let delimiters = [b'\t', b',', b';'];
    let header = delimiters.into_iter().find_map(|delimiter| {
        Some((delimiter, places_in(records(first, delimiter).next()?.ok()?)?))
    });
    let has_header = header.is_some();
    let (delimiter, places) = header.unwrap_or_else(|| {
        // With no header, a line is one id, commas and all, unless the key has parts.
        let found = delimiters
            .into_iter()
            .find(|delimiter| key.len() > 1 && first.as_bytes().contains(delimiter));
        (found.unwrap_or(0), (0..key.len()).collect())
    });

    let (mut ids, mut line, mut counted) = (Vec::new(), 1, 0);
    let line_end = if text.contains('\n') { '\n' } else { '\r' };
    let filled = records(text, delimiter).filter(|record| {
        !record.as_ref().is_ok_and(|record| !record.iter().any(|field| is_content(&field)))
    });
    for record in filled.skip(has_header.into()) {
        let record = record?;
        // A record's position is where the blank lines before it begin.
        let start = record.position().map_or(0, |position| position.byte() as usize);
        let start = text.len() - text[start..].trim_start_matches(['\r', '\n']).len();
        line +=
            text[std::mem::replace(&mut counted, start)..start].matches(line_end).count() as u64;
        let parts: Vec<_> =
            places.iter().filter_map(|place| record.get(*place)).map(String::from).collect();
        if parts.len() != key.len()
            || (!has_header && record.iter().skip(key.len()).any(|field| !field.is_empty()))
        {
            bail!(
                "line {line} has {} field(s), and the key is ({}); to pick its columns, make the first line a header that names them",
                record.len(),
                key.join(", ")
            );
        }
        if parts.iter().any(|part| part.contains(['\r', '\n'])) {
            bail!("line {line} opens a quote that it doesn't close");
        }
        ids.push(Id { line, parts });
    }
    anyhow::ensure!(!ids.is_empty(), "it holds a header and no ids");
    Ok(ids)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn ids(text: &str, key: &[&str]) -> Result<Value, String> {
        let key: Vec<_> = key.iter().map(ToString::to_string).collect();
        parse(text, &key)
            .map(|ids| ids.into_iter().map(|id| id.parts).collect())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        for text in [
            "1\n2\n",
            "\u{feff}1\r\n\r\n 2 \r\n",
            "1\r2",
            "\"1\"\n\"2\"",
            "ID\n1\n2",
            "name;Id\na;1\n;\nb;2\n",
            "\nid,name\n1,\"a\nb\"\n2,c",
        ] {
            assert_eq!(ids(text, &["id"]), Ok(json!([["1"], ["2"]])), "{text:?}");
        }
        for text in ["1,a\n2,b", "1\ta\n2\tb", "1; a;\n2; b;", "code,n\na,1\nb,2"] {
            assert_eq!(ids(text, &["n", "code"]), Ok(json!([["1", "a"], ["2", "b"]])), "{text:?}");
        }
        assert_eq!(ids("Smith, J\n", &["name"]), Ok(json!([["Smith, J"]])));
    }

    #[test]
    fn a_line_of_the_wrong_width_is_named() {
        assert!(
            ids("1,a\r\n\r\n2,b,c\r\n", &["n", "code"])
                .unwrap_err()
                .starts_with("line 3 has 3 field")
        );
        assert!(ids("a\n\"b\nc\n", &["id"]).unwrap_err().starts_with("line 2 opens a quote"));
        assert_eq!(ids(" \n", &["id"]), Err("it holds no ids".into()));
    }
}
