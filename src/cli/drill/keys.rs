//! The keys that a drill asks for: some that exist, and many that most likely don't.

use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::catalog::Table;
use crate::db::{Purpose, Query};
use crate::guard::Demand;
use crate::load::{Fetcher, Loader};
use crate::model::key::{Key, KeyKind};
use crate::read::KeyParser;
use crate::serve::http::ids;

pub struct Known {
    pub table: Arc<Table>,
    pub key: Key,
    pub url: String,
}

/// The first keys of each table, about `count` in all, with the tables taking turns.
pub async fn sample(loader: &Loader, base: &str, count: usize) -> anyhow::Result<Vec<Known>> {
    let tables = loader.catalog.tables();
    let each = count.div_ceil(tables.len().max(1));
    let mut known = Vec::new();
    for table in &tables {
        let page = Fetcher::new(loader, table, Demand::Background)
            .for_keys()
            .fetch(each, |plan, size, rows| Query::page(plan, Purpose::Scan, None, rows, size))
            .await?;
        let settings = table.settings();
        let parser = KeyParser::new(&table.shape.key, &settings);
        for (place, record) in page.fetched.records.into_iter().enumerate() {
            let path = path(table.shape.key.parts(&record.key));
            if ids::in_path(parser, &path).is_ok() {
                known.push((
                    place,
                    Known { url: url(base, table, &path), table: table.clone(), key: record.key },
                ));
            }
        }
    }
    known.sort_by_key(|(place, _)| *place);
    Ok(known.into_iter().map(|(_, known)| known).collect())
}

pub fn unlikely(known: &[Known], base: &str, count: usize) -> Vec<String> {
    let invent = |Known { table, .. }: &Known| {
        url(base, table, &path(table.shape.key.0.iter().map(unlikely_part)))
    };
    known.iter().cycle().take(count).map(invent).collect()
}

fn unlikely_part(kind: &KeyKind) -> String {
    match *kind {
        KeyKind::Integer { max, .. } => fastrand::u64(max / 2..=max).to_string(),
        KeyKind::Decimal => fastrand::u64(..).to_string(),
        KeyKind::Boolean => fastrand::bool().to_string(),
        KeyKind::Date | KeyKind::Timestamp { .. } => format!(
            "{}-{:02}-{:02}",
            fastrand::u32(3000..9000),
            fastrand::u8(1..=12),
            fastrand::u8(1..=28)
        ),
        KeyKind::Uuid | KeyKind::Binary | KeyKind::Text(_) => {
            format!("{:032x}", fastrand::u128(..))
        }
    }
}

fn path(parts: impl Iterator<Item = impl AsRef<str>>) -> String {
    parts
        .map(|part| utf8_percent_encode(part.as_ref(), NON_ALPHANUMERIC).to_string())
        .collect::<Vec<_>>()
        .join("/")
}

fn url(base: &str, table: &Table, path: &str) -> String {
    format!("{base}/v1/{}/{path}", utf8_percent_encode(table.name(), NON_ALPHANUMERIC))
}
