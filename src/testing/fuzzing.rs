//! What `.ci/fuzz` calls. Each function panics if an invariant breaks.

use crate::config::{Engine, Settings};
use crate::guard::Switch;
use crate::model::clock::Clock;
use crate::model::key::{Comparison, Key, KeyFormat, KeyKind};
use crate::read::{Id, Ids, KeyParser};
use crate::serve::http::ids::Asked;
use crate::serve::resp::{self, request};
use crate::sidecar::Parts;
use crate::snapshot::Restored;
use crate::snapshot::format::BlockWriter;

pub const KEY_KINDS: [KeyKind; 12] = [
    KeyKind::Integer { min: i32::MIN as i64, max: i32::MAX as u64 },
    KeyKind::Integer { min: 0, max: u64::MAX },
    KeyKind::Uuid,
    KeyKind::Decimal,
    KeyKind::Boolean,
    KeyKind::Date,
    KeyKind::Timestamp { instant: true },
    KeyKind::Timestamp { instant: false },
    KeyKind::Binary,
    KeyKind::Text(Comparison::Exact),
    KeyKind::Text(Comparison::Padded),
    KeyKind::Text(Comparison::AsciiCaseBlind),
];

fn settings() -> Settings {
    Settings::from_toml("database.url = 'sqlite://x'\ncache.max_memory = '1MiB'\n[tables.t]")
        .expect("valid")
}

/// Each of RESP's commands is found the same, whether its bytes come at once or one at a time.
pub fn commands(mut input: &[u8]) {
    const MAX_BYTES: usize = 1000;
    loop {
        let mut words = Vec::new();
        let whole = request::scan(input, &mut Default::default(), MAX_BYTES, |it| words.push(it));
        let (mut progress, mut words_in_pieces) = (request::Progress::default(), Vec::new());
        let mut scan = |end| {
            request::scan(&input[..end], &mut progress, MAX_BYTES, |it| words_in_pieces.push(it))
        };
        let in_pieces = (0..=input.len()).map(&mut scan).find(|scanned| *scanned != Ok(None));
        assert_eq!((in_pieces.unwrap_or(Ok(None)), words_in_pieces), (whole, words));
        let Ok(Some(length)) = whole else { return };
        assert!(length > 0);
        input = &input[length..];
    }
}

/// Two bytes pick the key's kinds. The rest is read as a path, a query string, JSON and a Redis key.
pub fn keys(input: &[u8]) {
    static SETTINGS: std::sync::LazyLock<Settings> = std::sync::LazyLock::new(settings);
    let [first, second, text @ ..] = input else { return };
    let Ok(text) = str::from_utf8(text) else { return };
    let kinds = [
        KEY_KINDS.get(usize::from(*first) % KEY_KINDS.len()),
        KEY_KINDS.get(usize::from(*second) % 24),
    ];
    let format = KeyFormat(kinds.into_iter().flatten().copied().collect());
    let parser = KeyParser::new(&format, &SETTINGS.tables["t"]);

    let query = format!("ids={text}");
    let json = format!("[{text}]");
    let body = serde_json::from_str(&json).ok().map(Asked::Body);
    let mut keys: Vec<Key> = Vec::new();
    for asked in [Asked::Path(text), Asked::Query(&query)].into_iter().chain(body) {
        _ = asked.parse(parser, |id| {
            match id {
                Id::Key(key) => keys.push(key),
                Id::Ambiguous { key, other, .. } => keys.extend([key].into_iter().chain(other)),
                Id::Null | Id::Bad(_) => {}
            }
            Ok(())
        });
    }
    keys.extend(resp::keys::split(format!("t:{text}").as_bytes()).1.parse(parser));
    for key in keys {
        let parts: Vec<_> = format.parts(&key).collect();
        assert_eq!(format.parse(&parts).as_ref(), Ok(&key), "a normal form must stay as it is");
        for (kind, part) in format.0.iter().zip(&parts) {
            for engine in [Engine::Postgres, Engine::MySql, Engine::Sqlite] {
                let literal = crate::db::dialect(engine).literal(*kind, part);
                let literal = literal.as_str();
                let outside_quotes: String = literal.split('\'').step_by(2).collect();
                assert!(literal.matches('\'').count().is_multiple_of(2), "{literal}");
                assert!(
                    outside_quotes
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "_:.- ".contains(c)),
                    "{literal}"
                );
            }
        }
    }
}

/// Reads `input` as a snapshot, and again with its checksums put right. Gives each key and its row.
pub fn snapshot(input: &[u8]) -> Vec<String> {
    let mut sealed = Vec::new();
    let mut writer = BlockWriter::new(&mut sealed).expect("writing to memory");
    let mut rest = input.get(8..).unwrap_or_default();
    while let Some((head, after)) = rest.split_first_chunk::<16>() {
        let (block, after) =
            after.split_at(after.len().min(u16::from_le_bytes([head[0], head[1]]).into()));
        writer.block(block).expect("writing to memory");
        rest = after;
    }

    let mut rows = Vec::new();
    for file in [&sealed, input] {
        let (parts, _queues) = Parts::new(settings(), Switch::default(), Clock::new(), 0);
        let mut restored = Restored::default();
        _ = restored.read(&parts.snapshots(), file);
        rows.clear();
        for table in parts.catalog.tables() {
            table.cache.filter.rejects(b"key");
            parts.cache.walk(parts.clock.now(), |_, key, row, _| {
                let mut json = table.shape.key.parts(key).collect::<String>().into_bytes();
                table.layout.render(row, &mut json);
                rows.push(String::from_utf8_lossy(&json).into_owned());
                std::ops::ControlFlow::Continue(())
            });
        }
        restored.into_selections(&parts.catalog);
    }
    rows
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::testing::seeded;

    /// Written by the binary, for `sqlite://x` and table `t`. It must open in every later version.
    const VERSION_1: &[u8] = include_bytes!("../snapshot/released/version-1");

    #[test]
    fn a_version_1_snapshot_opens_whole() {
        let mut rows = super::snapshot(VERSION_1);
        rows.sort();
        assert_eq!(rows, [r#"1{"id":1,"name":"é \"q\""}"#, r#"300{"id":300,"name":null}"#]);
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn no_snapshot_makes_the_reader_panic(at in 0..VERSION_1.len(), byte: u8) {
            let mut file = VERSION_1.to_vec();
            file[at] = byte;
            prop_assert!(super::snapshot(&file).len() <= 2);
        }

        #[test]
        fn no_key_escapes_its_literal(kinds: [u8; 2], text in r#"([-0-9./,'\\"\[\]; ]|%27|%5C|%00|x|é){0,12}"#) {
            super::keys(&[&kinds, text.as_bytes()].concat());
        }
    }
}
