//! The keys that a drill asks for: some that exist, and many that most likely don't.

use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::catalog::Table;
use crate::db::{Purpose, Query};
use crate::guard::Demand;
use crate::load::{Fetcher, Loader};
use crate::model::key::{Key, KeyKind};
use crate::read::KeyParser;

pub struct Known {
    pub table: Arc<Table>,
    pub key: Key,
    pub url: String,
    /// The URL is that of a document, whose top is this entry.
    pub is_document: bool,
}

/// The first keys of each table, list and document, about `count` in all, with the names taking turns.
pub async fn sample(loader: &Loader, base: &str, count: usize) -> anyhow::Result<Vec<Known>> {
    let tables = loader.catalog.tables();
    let documents = loader.catalog.documents();
    let each = count.div_ceil((tables.len() + documents.len()).max(1));
    let mut known = Vec::new();
    for table in &tables {
        let of_table = documents.iter().filter(|(_, document)| document.from == table.name());
        let names: Vec<_> =
            [table.name()].into_iter().chain(of_table.map(|(name, _)| &**name)).collect();
        for (place, key) in first_keys(loader, table, each).await?.into_iter().enumerate() {
            for name in &names {
                let url = url(base, name, table.shape.key.parts(&key));
                let is_document = *name != table.name();
                known.push((
                    place,
                    Known { table: table.clone(), key: key.clone(), url, is_document },
                ));
            }
        }
    }
    known.sort_by_key(|(place, _)| *place);
    Ok(known.into_iter().map(|(_, known)| known).collect())
}

/// Those that a caller may ask for.
async fn first_keys(loader: &Loader, table: &Arc<Table>, count: usize) -> anyhow::Result<Vec<Key>> {
    if table.shape.key.0.is_empty() {
        return Ok(vec![Key::default()]);
    }
    let page = Fetcher::new(loader, table, Demand::Background)
        .for_keys()
        .fetch(count, |plan, size, rows| Query::page(plan, Purpose::Scan, None, rows, size))
        .await?;
    let settings = table.settings();
    let parser = KeyParser::new(&table.shape.key, &settings);
    let may_be_asked =
        |key: &Key| parser.key(&table.shape.key.parts(key).collect::<Vec<_>>()).is_ok();
    Ok(page.fetched.records.into_iter().map(|record| record.key).filter(may_be_asked).collect())
}

pub fn unlikely(known: &[Known], base: &str, count: usize) -> Vec<String> {
    let invent = |Known { table, .. }: &Known| {
        url(base, table.name(), table.shape.key.0.iter().map(unlikely_part))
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

fn url(base: &str, name: &str, parts: impl Iterator<Item = impl AsRef<str>>) -> String {
    let segment = |text: &str| format!("/{}", utf8_percent_encode(text, NON_ALPHANUMERIC));
    let path: String = parts.map(|part| segment(part.as_ref())).collect();
    format!("{base}/v1{}{path}", segment(name))
}
