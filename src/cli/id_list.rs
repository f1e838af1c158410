//! Lists of ids as people save them: one a line, or a table exported with its header.

use std::path::Path;
use std::{fmt, io};

use anyhow::{Context, bail};

const DELIMITERS: [u8; 3] = *b"\t,;";
/// `csv` always needs a delimiter, so it is given NUL, which no key contains.
const NO_DELIMITER: u8 = 0;

/// An id, with the number of the line that it is on.
pub struct ListedId {
    line: u64,
    pub parts: Vec<String>,
}

impl fmt::Display for ListedId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "line {} (\"{:.60}\")",
            self.line,
            self.parts.join(", ").escape_debug().to_string()
        )
    }
}

/// Reads a file, or standard input if `path` is `-`. `key` names the table's key columns.
pub fn read(path: &Path, key: &[String]) -> anyhow::Result<Vec<ListedId>> {
    let text =
        if path == "-" { io::read_to_string(io::stdin()) } else { std::fs::read_to_string(path) };
    let text = text.with_context(|| format!("can't read {} as UTF-8 text", path.display()))?;
    parse(&text, key).with_context(|| path.display().to_string())
}

fn parse(text: &str, key: &[String]) -> anyhow::Result<Vec<ListedId>> {
    let text = text.trim_start_matches('\u{feff}');
    let first_line =
        text.split(['\r', '\n']).find(|line| has_content(line)).context("it holds no ids")?;
    let layout = ListLayout::from_header(first_line, key)
        .unwrap_or_else(|| ListLayout::without_header(first_line, key));
    let filled = records(text, layout.delimiter).filter(|record| match record {
        Ok(record) => record.iter().any(has_content),
        Err(_) => true,
    });

    let mut lines = LineCounter::new(text);
    let mut ids = Vec::new();
    for record in filled.skip(layout.has_header.into()) {
        let record = record?;
        let line = lines.line_of(&record);
        let fields = layout.key_fields.iter().filter_map(|field| record.get(*field));
        let parts: Vec<_> = fields.map(String::from).collect();
        let has_stray_fields =
            !layout.has_header && record.iter().skip(key.len()).any(|field| !field.is_empty());
        if parts.len() != key.len() || has_stray_fields {
            bail!(
                "line {line} has {} field(s), and the key is ({}); to pick its columns, make the first line a header that names them",
                record.len(),
                key.join(", ")
            );
        }
        if parts.iter().any(|part| part.contains(['\r', '\n'])) {
            bail!("line {line} opens a quote that it doesn't close");
        }
        ids.push(ListedId { line, parts });
    }
    anyhow::ensure!(!ids.is_empty(), "it holds a header and no ids");
    Ok(ids)
}

/// Whether a line or a field holds anything but blanks and delimiters.
fn has_content(text: &str) -> bool {
    !text.trim_matches([' ', '\t', ',', ';']).is_empty()
}

fn records(text: &str, delimiter: u8) -> csv::StringRecordsIntoIter<&[u8]> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .delimiter(delimiter)
        .from_reader(text.as_bytes())
        .into_records()
}

/// How a list's lines are split, as worked out from its first line.
struct ListLayout {
    delimiter: u8,
    has_header: bool,
    /// For each of the key's columns, the number of the field that holds it.
    key_fields: Vec<usize>,
}

impl ListLayout {
    /// The line is a header if, split at one of the delimiters, it names all of the key's columns.
    fn from_header(line: &str, key: &[String]) -> Option<ListLayout> {
        DELIMITERS.into_iter().find_map(|delimiter| {
            let header = records(line, delimiter).next()?.ok()?;
            let field_of = |column: &String| {
                header.iter().position(|name| name.to_lowercase() == column.to_lowercase())
            };
            let key_fields = key.iter().map(field_of).collect::<Option<_>>()?;
            Some(ListLayout { delimiter, has_header: true, key_fields })
        })
    }

    /// With no header, a line is one id, commas and all, unless the key has several columns.
    fn without_header(line: &str, key: &[String]) -> ListLayout {
        let delimiter = DELIMITERS
            .into_iter()
            .find(|delimiter| key.len() > 1 && line.as_bytes().contains(delimiter))
            .unwrap_or(NO_DELIMITER);
        ListLayout { delimiter, has_header: false, key_fields: (0..key.len()).collect() }
    }
}

/// Finds the line on which each record begins. It must be given the records in order.
struct LineCounter<'a> {
    text: &'a str,
    line_end: char,
    /// The offset up to which lines have been counted.
    counted: usize,
    line: u64,
}

impl LineCounter<'_> {
    fn new(text: &str) -> LineCounter<'_> {
        let line_end = if text.contains('\n') { '\n' } else { '\r' };
        LineCounter { text, line_end, counted: 0, line: 1 }
    }

    fn line_of(&mut self, record: &csv::StringRecord) -> u64 {
        // The position that `csv` gives is where the blank lines before the record begin.
        let position = record.position().map_or(0, |position| position.byte() as usize);
        let start = self.text.len() - self.text[position..].trim_start_matches(['\r', '\n']).len();
        self.line += self.text[self.counted..start].matches(self.line_end).count() as u64;
        self.counted = start;
        self.line
    }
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
