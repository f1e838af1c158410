//! Takes typed values out of one section, and collects every problem rather than the first.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::layers::{Entries, Node, NodeValue};
use super::values::{self, Secret};

/// Whatever is still in a section when it is dropped is reported as unknown.
pub(super) struct Section<'a> {
    path: String,
    place: Option<String>,
    entries: Entries,
    /// The names that have been asked for, from which a misspelt one gets its suggestion.
    known: Vec<String>,
    problems: &'a RefCell<Vec<String>>,
}

impl<'a> Section<'a> {
    pub fn root(entries: Entries, problems: &'a RefCell<Vec<String>>) -> Section<'a> {
        Section { path: String::new(), place: None, entries, known: Vec::new(), problems }
    }

    pub fn place(&self) -> Option<String> {
        self.place.clone()
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some() || self.find(&format!("{name}_file")).is_some()
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.find(name).is_some_and(|at| matches!(self.entries[at].1.value, NodeValue::Table(_)))
    }

    /// Whether it is a section with something in it.
    pub fn has_entries(&self, name: &str) -> bool {
        let value = self.find(name).map(|at| &self.entries[at].1.value);
        matches!(value, Some(NodeValue::Table(entries)) if !entries.is_empty())
    }

    pub fn require(&self, name: &str, advice: &str) {
        if !self.has(name) {
            self.complain(name, format_args!("is required{advice}"));
        }
    }

    pub fn complain(&self, name: &str, problem: impl Display) {
        self.report(self.place.as_deref(), name, problem);
    }

    pub fn ignore_the_rest(&mut self) {
        self.entries.clear();
    }

    pub fn section(&mut self, name: &str) -> Section<'a> {
        let node = self.take(name);
        self.child(name, node)
    }

    pub fn entry_names(&self) -> Vec<String> {
        self.entries.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Every entry as a section under a name of the user's choosing.
    pub fn named_sections(&mut self) -> Vec<(String, Section<'a>)> {
        let entries = std::mem::take(&mut self.entries).into_iter();
        entries.map(|(name, node)| (name.clone(), self.child(&name, Some(node)))).collect()
    }

    pub fn section_list(&mut self, name: &str) -> Vec<Section<'a>> {
        let nodes = match self.take(name) {
            Some(Node { value: NodeValue::Tables(nodes), .. }) => nodes,
            Some(Node { value: NodeValue::Typed(toml::Value::Array(none)), .. })
                if none.is_empty() =>
            {
                Vec::new()
            }
            other => other.into_iter().collect(),
        };
        nodes.into_iter().map(|node| self.child(name, Some(node))).collect()
    }

    /// Takes a value out, decodes it as `T`, and has `convert` check it. Every other getter calls
    /// this. It gives `None` if the value is absent, or if it is wrong, which is then reported.
    pub fn convert<T: DeserializeOwned, U>(
        &mut self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(T) -> Result<U, String>,
    ) -> Option<U> {
        let Node { place, value } = self.take(name)?;
        // serde's own message would quote the value, which may be a secret.
        let result = decode(value).ok_or_else(|| format!("must be {expected}")).and_then(convert);
        if let Err(problem) = &result {
            self.report(Some(&place), name, problem);
        }
        result.ok()
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        self.parse_with(name, |text| Ok(text.to_owned()))
    }

    pub fn parse_with<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        self.convert(name, "text in quotes", |text: String| match text.trim() {
            "" => Err("is empty".into()),
            text => parse(text),
        })
    }

    pub fn parse<T: FromStr<Err = String>>(&mut self, name: &str) -> Option<T> {
        self.parse_with(name, str::parse)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.convert(name, "true or false", Ok).unwrap_or(false)
    }

    pub fn choice<T: DeserializeOwned + Default>(&mut self, name: &str) -> T {
        let choose = |text: &str| {
            let word = serde::de::value::StringDeserializer::new(text.to_lowercase());
            T::deserialize(word).map_err(|error: serde::de::value::Error| {
                error.to_string().replace("unknown variant", "unknown value")
            })
        };
        self.parse_with(name, choose).unwrap_or_default()
    }

    pub fn number<T>(&mut self, name: &str, range: RangeInclusive<T>) -> Option<T>
    where
        T: DeserializeOwned + PartialOrd + Display,
    {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        self.convert(name, &expected, |number: T| {
            if range.contains(&number) { Ok(number) } else { Err(format!("must be {expected}")) }
        })
    }

    pub fn duration(&mut self, name: &str, range: RangeInclusive<Duration>) -> Option<Duration> {
        self.convert(
            name,
            "a duration in quotes, with its unit, such as \"60s\"",
            |text: String| {
                let duration = values::duration(&text)?;
                let [least, most] = [*range.start(), *range.end()].map(humantime::format_duration);
                let within = range.contains(&duration).then_some(duration);
                within.ok_or_else(|| format!("must be from {least} to {most}"))
            },
        )
    }

    /// A list of names, or one name.
    pub fn names(&mut self, name: &str) -> Option<Vec<String>> {
        #[derive(serde::Deserialize)]
        #[serde(untagged)]
        enum Names {
            Many(Vec<String>),
            One(String),
        }
        self.convert(name, "a list of names, such as [\"a\", \"b\"]", |names| {
            Ok(match names {
                Names::Many(names) => names,
                Names::One(names) => names.split(',').map(|name| name.trim().into()).collect(),
            })
        })
    }

    /// Reads a secret from the setting `name`, or from the file that `name_file` names. The errors
    /// of `parse` are shown to the user, so they must not quote its input.
    pub fn secret_with<T>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<T> {
        let inline = self.parse_with(name, &parse);
        let from_file = self.parse_with(&format!("{name}_file"), |path| {
            let text =
                values::read_secret(path.as_ref()).map_err(|error| format!("{path}: {error}"))?;
            match text.as_str() {
                "" => Err(format!("{path} is empty")),
                text => parse(text),
            }
        });
        if inline.is_some() && from_file.is_some() {
            self.complain(name, format_args!("and {name}_file are both set; keep one"));
        }
        inline.or(from_file)
    }

    /// One on each line.
    pub fn tokens(&mut self) -> Vec<Secret> {
        let token = |line: &str| match line.bytes().all(|byte| byte.is_ascii_graphic()) {
            true => Ok(Secret::new(line)),
            false => {
                Err("must be one word of printable ASCII on each line, to fit in a header".into())
            }
        };
        let lines = |text: &str| {
            text.lines().map(str::trim).filter(|it| !it.is_empty()).map(token).collect()
        };
        self.secret_with("token", lines).unwrap_or_default()
    }

    /// The path that `name` gives, left in place for another getter.
    pub fn peek_path(&self, name: &str) -> Option<PathBuf> {
        match &self.entries[self.find(name)?].1.value {
            NodeValue::Typed(toml::Value::String(path)) | NodeValue::Text(path) => {
                Some(path.trim().into())
            }
            _ => None,
        }
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.entries.iter().position(|(key, _)| key.eq_ignore_ascii_case(name))
    }

    fn take(&mut self, name: &str) -> Option<Node> {
        self.known.push(name.into());
        Some(self.entries.remove(self.find(name)?).1)
    }

    fn child(&self, name: &str, node: Option<Node>) -> Section<'a> {
        let mut child = Section::root(Entries::new(), self.problems);
        child.path = format!("{}{name}.", self.path);
        if let Some(Node { place, value }) = node {
            match value {
                NodeValue::Table(entries) => child.entries = entries,
                _ => self.report(
                    Some(&place),
                    name,
                    format_args!("must be a [section], or {{ name = value, … }}"),
                ),
            }
            child.place = Some(place);
        }
        child
    }

    fn report(&self, place: Option<&str>, name: &str, problem: impl Display) {
        let place = place.map(|place| format!("{place}: ")).unwrap_or_default();
        self.problems.borrow_mut().push(format!("{place}{}{name}: {problem}", self.path));
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        for (name, node) in &self.entries {
            let lower = name.to_lowercase();
            let scored = self.known.iter().map(|known| (strsim::jaro(&lower, known), known));
            let problem = match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((_, known)) if *known == lower => "is set twice".into(),
                Some((0.8.., known)) => format!("unknown setting; did you mean {known}?"),
                _ => "unknown setting".into(),
            };
            self.report(Some(&node.place), name, problem);
        }
    }
}

fn decode<T: DeserializeOwned>(value: NodeValue) -> Option<T> {
    match value {
        NodeValue::Typed(value) => value.try_into().ok(),
        NodeValue::Text(text) => {
            let typed = text.parse::<toml::Value>().ok().filter(|value| !value.is_str());
            typed
                .and_then(|value| value.try_into().ok())
                .or_else(|| toml::Value::String(text).try_into().ok())
        }
        NodeValue::Table(_) | NodeValue::Tables(_) => None,
    }
}
