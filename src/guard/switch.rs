//! The operator's degrade switch, and its file.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::config::Mode;
use crate::util::disk;

const FILE: &str = "switch.json";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Setting {
    pub mode: Mode,
    /// When it lapses, in milliseconds since the Unix epoch.
    pub expires_at_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Switch {
    #[serde(flatten)]
    pub all: Setting,
    /// Tables that were set apart since the whole was last set.
    pub tables: BTreeMap<String, Setting>,
    /// When an operator last moved it. In a fleet, the latest move wins.
    pub moved_at_ms: u64,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    /// `degrade.mode` at the time. An edit to that setting is newer than this file, and wins.
    configured: Mode,
    switch: Switch,
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let until =
            self.expires_at_ms.and_then(|at| jiff::Timestamp::from_second((at / 1000) as i64).ok());
        write!(
            f,
            "{}{}",
            self.mode,
            until.map(|until| format!(" until {until}")).unwrap_or_default()
        )
    }
}

impl fmt::Display for Switch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.all)?;
        self.tables.iter().try_for_each(|(table, setting)| write!(f, "; {table} on {setting}"))
    }
}

impl Switch {
    pub fn restore(data_dir: &Path, configured: Mode) -> Switch {
        let path = data_dir.join(FILE);
        let read =
            std::fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice::<Saved>(&bytes)?));
        match read {
            Ok(saved) if saved.configured == configured => return saved.switch,
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!(path = %path.display(), %error, "ignoring the switch's saved position");
            }
            _ => {}
        }
        Switch { all: Setting { mode: configured, expires_at_ms: None }, ..Switch::default() }
    }

    pub fn save(self, data_dir: &Path, configured: Mode) -> io::Result<()> {
        let saved = Saved { configured, switch: self };
        disk::replace(&data_dir.join(FILE), |file| Ok(serde_json::to_writer(file, &saved)?))
    }

    pub fn mode(&self, table: &str) -> Mode {
        self.tables.get(table).unwrap_or(&self.all).mode
    }

    pub fn set(&mut self, table: Option<&str>, setting: Setting, now_ms: u64) {
        self.moved_at_ms = now_ms.max(self.moved_at_ms + 1);
        match table {
            None => {
                self.all = setting;
                self.tables.clear();
            }
            Some(table) if setting == self.all => _ = self.tables.remove(table),
            Some(table) => _ = self.tables.insert(table.into(), setting),
        }
    }

    /// Drops the settings whose time has come.
    pub fn expire(&mut self, now_ms: u64) {
        let lapsed = |setting: &Setting| setting.expires_at_ms.is_some_and(|at| at <= now_ms);
        if lapsed(&self.all) {
            self.all = Setting::default();
        }
        self.tables.retain(|_, setting| !lapsed(setting));
    }
}
