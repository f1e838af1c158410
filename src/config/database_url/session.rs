//! What a URL sets in a PostgreSQL session.

use crate::config::values::Secret;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SessionOptions {
    /// `PGOPTIONS`, which the driver puts before the URL's own.
    pub(super) inherited: Option<Secret>,
    /// Arguments for the server's process, such as `-c app.tenant=7`.
    options: Option<Secret>,
    /// The schemas that the URL selects, written as a `search_path`.
    pub schemas: Option<String>,
    pub application_name: Option<String>,
}

/// A `-c name=value` among the options.
pub struct SessionSetting {
    pub name: String,
    pub value: String,
}

impl SessionOptions {
    pub(super) fn add_options(&mut self, more: &str) {
        self.options = Some(Secret::new(match &self.options {
            Some(options) => format!("{} {more}", options.expose()),
            None => more.into(),
        }));
    }

    pub(super) fn add_setting(&mut self, name: &str, value: &str) {
        let mut argument = String::from("-c ");
        for character in format!("{name}={value}").chars() {
            if character == '\\' || character.is_ascii_whitespace() {
                argument.push('\\');
            }
            argument.push(character);
        }
        self.add_options(&argument);
    }

    /// Selects one schema by its exact name, as Prisma does.
    pub(super) fn set_schema(&mut self, name: &str) -> Result<(), String> {
        if name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_') {
            self.set_schemas(name)
        } else {
            self.set_schemas(&format!("\"{}\"", name.replace('"', "\"\"")))
        }
    }

    /// Selects a list of schemas in SQL's spelling, as JDBC does.
    pub(super) fn set_schemas(&mut self, path: &str) -> Result<(), String> {
        if path.trim().is_empty() || path.contains('\0') {
            return Err("must name a schema".into());
        }
        if self.schemas.as_ref().is_some_and(|earlier| earlier != path) {
            return Err("contradicts an earlier option; select the schema once".into());
        }
        self.schemas = Some(path.into());
        Ok(())
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let in_options = last_search_path(settings(&arguments(self.options.iter())));
        if self.schemas.is_some() && in_options.is_some() && self.schemas != in_options {
            return Err("options schema and options set different search paths; keep one".into());
        }
        Ok(())
    }

    /// The URL's `options`.
    pub fn options(&self) -> Option<Secret> {
        self.options.clone()
    }

    /// The URL's `options`, followed by one that selects its schemas.
    pub fn options_with_schemas(&self) -> Option<Secret> {
        let mut session = self.clone();
        if let Some(schemas) = &self.schemas {
            session.add_setting("search_path", schemas);
        }
        session.options
    }

    /// The settings in `PGOPTIONS` and `options`. Of two with one name, only the later is given.
    pub fn settings(&self) -> Vec<SessionSetting> {
        settings(&self.arguments())
    }

    /// The search path, by whichever option it is set.
    pub fn search_path(&self) -> Option<String> {
        self.schemas.clone().or_else(|| last_search_path(self.settings()))
    }

    pub(super) fn canonical(&self) -> String {
        let arguments = self.arguments();
        let mut parts = Vec::new();
        if !arguments.is_empty() {
            parts.push(format!("options={}", serde_json::Value::from(arguments)));
        }
        if let Some(schemas) = self.schemas.as_deref() {
            parts.push(format!("schema={}", serde_json::Value::from(schemas)));
        }
        if let Some(name) = self.application_name.as_deref() {
            parts.push(format!("application_name={}", serde_json::Value::from(name)));
        }
        parts.join(" ")
    }

    fn arguments(&self) -> Vec<String> {
        arguments(self.inherited.iter().chain(&self.options))
    }
}

/// Splits at white space as the server does, where a backslash keeps the next character.
fn arguments<'a>(texts: impl Iterator<Item = &'a Secret>) -> Vec<String> {
    let text = texts.map(Secret::expose).collect::<Vec<_>>().join(" ");
    let mut characters = text.chars();
    let mut arguments = Vec::new();
    let mut argument = String::new();
    while let Some(character) = characters.next() {
        match character {
            '\\' => argument.extend(characters.next()),
            _ if character.is_ascii_whitespace() => arguments.push(std::mem::take(&mut argument)),
            _ => argument.push(character),
        }
    }
    arguments.push(argument);
    arguments.retain(|argument| !argument.is_empty());
    arguments
}

/// Finds `-c name=value`, `-cname=value` and `--name=value`.
fn settings(arguments: &[String]) -> Vec<SessionSetting> {
    let mut settings: Vec<SessionSetting> = Vec::new();
    let mut arguments = arguments.iter().map(String::as_str);
    while let Some(argument) = arguments.next() {
        let assignment = match argument {
            "-c" => arguments.next(),
            _ => argument.strip_prefix("--").or(argument.strip_prefix("-c")),
        };
        if let Some((name, value)) = assignment.and_then(|text| text.split_once('=')) {
            let name = name.replace('-', "_").to_ascii_lowercase();
            settings.retain(|earlier| earlier.name != name);
            settings.push(SessionSetting { name, value: value.into() });
        }
    }
    settings
}

fn last_search_path(settings: Vec<SessionSetting>) -> Option<String> {
    settings.into_iter().find(|setting| setting.name == "search_path").map(|setting| setting.value)
}
