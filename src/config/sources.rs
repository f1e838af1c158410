//! Where settings come from: a file, then variables, then flags. A later source overrides an
//! earlier one.

use std::path::PathBuf;

use super::layers::{self, Entries, descend, same_setting, set};
use super::parse;
use super::problems::Problems;
use super::settings::{AdminAccess, Settings};

/// Where settings come from. Kept for the life of the process, so that a reload reads them again.
#[derive(Clone, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub variables: Vec<(String, String)>,
    /// A flag's name, the dotted setting that it stands for, and its value.
    pub flags: Vec<(&'static str, &'static str, String)>,
    pub tables: Vec<String>,
}

/// Settings outside any section. Other one-word `SEAWALL_` variables are not ours: Kubernetes
/// makes `SEAWALL_PORT` and more for a service of that name.
const TOP_LEVEL: [&str; 10] = [
    "listen",
    "data_dir",
    "token",
    "token_file",
    "allow_anonymous",
    "allowed_hosts",
    "socket_mode",
    "probe_listen",
    "max_client_connections",
    "max_in_flight",
];

impl Sources {
    pub fn load(&self) -> Result<Settings, Problems> {
        parse::settings(self.merge()?)
    }

    /// Loads only the admin listener's settings. The commands that call a running sidecar use this,
    /// since they need no database or table.
    pub fn load_admin(&self) -> Result<AdminAccess, Problems> {
        parse::admin_only(self.merge()?)
    }

    fn merge(&self) -> Result<Entries, Problems> {
        let mut root = match &self.file {
            Some(path) => {
                let name = path.display().to_string();
                let text = std::fs::read_to_string(path).map_err(|error| {
                    Problems(vec![format!("can't read {name} as UTF-8 text: {error}")])
                })?;
                layers::from_toml(&name, &text)?
            }
            None => Entries::new(),
        };
        for table in &self.tables {
            descend(descend(&mut root, "tables", "--table"), table, "--table");
        }
        for (name, value) in &self.variables {
            if name == "DATABASE_URL" {
                let database = descend(&mut root, "database", name);
                if !database.iter().any(|(key, _)| same_setting(key, "url")) {
                    set(database, &["url"], name, value);
                }
            } else if let Some(path) = name.strip_prefix("SEAWALL_") {
                let path = path.to_lowercase();
                let path: Vec<_> = path.split("__").collect();
                if path.len() > 1 || TOP_LEVEL.contains(&path[0]) {
                    set(&mut root, &path, name, value);
                } else if let Some(meant) = misspelled(name) {
                    return Err(Problems(vec![format!(
                        "{name}: unknown variable; did you mean {meant}?"
                    )]));
                }
            }
        }
        for (flag, path, value) in &self.flags {
            set(&mut root, &path.split('.').collect::<Vec<_>>(), flag, value);
        }
        Ok(root)
    }
}

impl Settings {
    /// Settings from this text alone, with no variables or flags.
    pub fn from_toml(text: &str) -> Result<Settings, Problems> {
        parse::settings(layers::from_toml("settings", text)?)
    }
}

/// The variable that was probably meant, if this one has a single underscore after its section:
/// `SEAWALL_ADMIN__TOKEN` for `SEAWALL_ADMIN_TOKEN`.
fn misspelled(variable: &str) -> Option<String> {
    let sections =
        ["ADMIN", "DATABASE", "CACHE", "FEED", "WARM", "SNAPSHOT", "SHARED", "DEGRADE", "TLS"];
    let (section, setting) = variable.strip_prefix("SEAWALL_")?.split_once('_')?;
    let from_kubernetes = setting.starts_with("PORT") || setting.starts_with("SERVICE_");
    (sections.contains(&section) && !from_kubernetes)
        .then(|| format!("SEAWALL_{section}__{setting}"))
}
