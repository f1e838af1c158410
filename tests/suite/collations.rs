//! Checks on a real server that keys which a collation takes for equal have one coarse form.
//!
//! A collation compares the weights of two strings. If each weight can be given a spelling such that
//! every string's coarse form is its weights spelt out, then equal weights mean equal coarse forms.
//! Weights are concatenated character by character, except in contractions, which are sampled.

use std::collections::HashMap;

use seawall::Folding;

use crate::prelude::*;

/// Characters that contract, expand, pad, are ignored, or are weighed differently by each collation.
const TRICKY: &[&str] = &[
    "sSßẞſ \0\u{AD}",
    "lLŀł·\u{387} ",
    "aeæÆäåǽ[\\\u{308}\u{363}",
    "uüÜyÝoöøœ]\u{308}",
    "иИйЙіїеёгґ\u{306}\u{308}\u{323}\u{334}",
    "αᾳΙιΣσς\u{345}\u{301} ",
    "iIİıjÌ\u{307}\u{300}",
    "เแกເກاآ\u{653}\u{FB2}\u{F71}\u{F80}\u{E4D}\u{E32}a",
    "かがカｶﾞヵーゝ\u{3099}",
    "가각ㄱ\u{1100}\u{1161}\u{11A8}\u{D7A4}",
    "a𝐚Ａ😀\u{FFFD}1١①⑩0\t ",
];

fn coarse(folding: Folding, text: &str) -> Vec<u8> {
    let mut coarse = Vec::new();
    folding.append(text, &mut coarse);
    coarse
}

/// Short strings from small alphabets, so that many are equal, and letters followed by each mark.
fn samples() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut samples = Vec::new();
    for alphabet in TRICKY {
        let alphabet: Vec<char> = alphabet.chars().collect();
        for _ in 0..500 {
            let length = random.usize(1..=5);
            samples.push((0..length).map(|_| alphabet[random.usize(..alphabet.len())]).collect());
        }
    }
    for letter in ('A'..='Z').chain('a'..='z').chain('α'..='ω').chain('Ѐ'..='џ') {
        samples.extend(('\u{300}'..='\u{36F}').map(|mark| format!("{letter}{mark}")));
    }
    samples
}

/// Splits a `WEIGHT_STRING`, in hex, into its primary weights.
fn primary_weights(collation: &str, mut hex: &str) -> Vec<u32> {
    let is_uca = !collation.contains("general") && !collation.contains("swedish");
    let width = if collation.starts_with("utf8") { 4 } else { 2 };
    let mut weights = Vec::new();
    while !hex.is_empty() {
        // A character that is not in the UCA's table has one weight of twice the width.
        let is_implicit = is_uca && hex.starts_with("FB");
        let (weight, rest) = hex.split_at(if is_implicit { 8 } else { width });
        let weight = u32::from_str_radix(weight, 16).unwrap();
        // The accents' level follows. It can only tell more strings apart.
        if collation.ends_with("_as_ci") && weight < 0x200 {
            break;
        }
        weights.push(weight);
        hex = rest;
    }
    weights
}

/// Checks a collation of MySQL or MariaDB.
async fn check(run: impl AsyncFn(&str) -> Vec<Vec<String>>, collation: &str) {
    let folding = Folding::of_collation(collation).expect("a known collation");
    let charset = collation.split('_').next().unwrap();
    let is_storable = |text: &str| charset != "ascii" || text.is_ascii();
    let collated = |bytes: &str| {
        format!("CONVERT(CONVERT({bytes} USING utf8mb4) USING {charset}) COLLATE {collation}")
    };
    let select = async |expression: &str, texts: &[String]| {
        let list: Vec<String> = texts.iter().map(hex::encode).collect();
        let columns = "COLUMNS (n FOR ORDINALITY, h VARCHAR(64) PATH '$')";
        let table = format!("JSON_TABLE('{list:?}', '$[*]' {columns}) AS t");
        let rows = run(&format!("SELECT {expression} FROM {table} ORDER BY n")).await;
        assert_eq!(rows.len(), texts.len());
        rows.into_iter().map(|mut row| row.remove(0)).collect::<Vec<String>>()
    };
    let column = collated("UNHEX(h)");
    let weight_string = format!("HEX(WEIGHT_STRING({column}))");

    let (mut kept, mut dropped) = (Vec::new(), Vec::new());
    for c in '\0'..=if charset == "ascii" { '\x7F' } else { char::MAX } {
        let mut buffer = [0; 4];
        let text = c.encode_utf8(&mut buffer);
        if coarse(folding, text).is_empty() { dropped.push(c) } else { kept.push(c.to_string()) }
    }

    // Characters of one weight give that weight its spelling. Other weights are spelt as nothing.
    let kept_weights = select(&weight_string, &kept).await;
    let mut spellings = HashMap::new();
    for (text, hex) in kept.iter().zip(&kept_weights) {
        if let [weight] = primary_weights(collation, hex)[..] {
            spellings.entry(weight).or_insert_with(|| coarse(folding, text));
        }
    }
    let spell = |hex: &str| {
        let weights = primary_weights(collation, hex);
        let mut text: Vec<u8> =
            weights.iter().filter_map(|weight| spellings.get(weight)).flatten().copied().collect();
        text.dedup_by(|a, b| *a == b's' && *b == b's');
        text
    };
    for (text, hex) in kept.iter().zip(&kept_weights) {
        assert_eq!(coarse(folding, text), spell(hex), "{collation}: {text:?} weighs {hex}");
    }

    // A million characters are dropped, so they are weighed many at a time. Spaces keep those in the
    // planes with scripts from contracting, and the last letter shows that nothing was cut off.
    for chunk in dropped.chunks(8192) {
        let mut text = String::new();
        for &c in chunk {
            text.push(c);
            if c < '\u{20000}' {
                text.push(' ');
            }
        }
        text.push('z');
        let text = collated(&format!("X'{}'", hex::encode(text)));
        let rows = run(&format!("SELECT HEX(WEIGHT_STRING({text}))")).await;
        assert_eq!(spell(&rows[0][0]), b"z", "{collation}: dropped from {:?} on", chunk[0]);
    }

    let mut samples = samples();
    samples.retain(|text| is_storable(text));
    for (text, hex) in samples.iter().zip(select(&weight_string, &samples).await) {
        assert_eq!(coarse(folding, text), spell(&hex), "{collation}: {text:?} weighs {hex}");
    }

    // Ranks come from the comparison itself, so they take in padding, which weights don't show.
    let ranks = select(&format!("DENSE_RANK() OVER (ORDER BY {column})"), &samples).await;
    let mut firsts = HashMap::new();
    for (text, rank) in samples.iter().zip(ranks) {
        let first = *firsts.entry(rank).or_insert(text);
        assert_eq!(
            coarse(folding, text),
            coarse(folding, first),
            "{collation}: {text:?} {first:?}"
        );
    }
    assert!(firsts.len() < samples.len(), "{collation}: no two samples were equal");
}

/// Checks that PostgreSQL's `lower`, by which `citext` compares, never changes a coarse form.
/// `citext` always uses the collation named `default`; another name tries another locale.
async fn check_citext(run: impl AsyncFn(&str) -> Vec<Vec<String>>, collation: &str) {
    let samples: Vec<String> =
        samples().iter().filter(|text| !text.contains('\0')).map(hex::encode).collect();
    let lower = format!("lower(t COLLATE \"{collation}\")");
    let sql = format!(
        "SELECT t, {lower} FROM (
            SELECT chr(n) FROM generate_series(1, 1114111) n WHERE n NOT BETWEEN 55296 AND 57343
            UNION ALL
            SELECT convert_from(decode(h, 'hex'), 'UTF8') FROM unnest('{{{}}}'::text[]) h
        ) texts (t) WHERE t <> {lower}",
        samples.join(",")
    );
    let rows = run(&sql).await;
    assert!(rows.len() >= 26);
    for row in rows {
        assert_eq!(coarse(Folding::CITEXT, &row[0]), coarse(Folding::CITEXT, &row[1]), "{row:?}");
    }
}

mysql!(
    async fn equal_keys_have_one_coarse_form_in_each_known_collation(engine: Engine) {
        let db = Database::start(engine).await;
        let mut collations = vec!["utf8mb4_general_ci", "latin1_swedish_ci"];
        collations.push(if db.is_mariadb() {
            "utf8mb4_uca1400_ai_ci"
        } else {
            "utf8mb4_0900_ai_ci"
        });
        collations.extend(["utf8mb4_unicode_ci", "utf8mb4_unicode_520_ci", "utf8mb3_general_ci"]);
        for collation in collations {
            check(async |sql| db.run(sql).await, collation).await;
        }
    }
);

postgres!(
    async fn equal_citext_keys_have_one_coarse_form(engine: Engine) {
        let db = Database::start(engine).await;
        check_citext(async |sql| db.run(sql).await, "default").await;
    }
);

async fn with_words(engine: Engine, key: &str) -> Database {
    let db = Database::start(engine).await;
    if engine == Engine::Postgres {
        db.run("create extension citext").await;
    }
    db.run(&format!(
        "create table words (word {key} primary key, name text);
         insert into words values ('Café', 'accented'), ('tea', 'plain')"
    ))
    .await;
    db
}

every_server_feed!(
    async fn absent_case_blind_keys_stay_away_from_the_database_under_writes(engine: Engine) {
        let db = with_words(engine, if engine == Engine::Mysql { "varchar(50)" } else { "citext" })
            .await;
        let mut rig = Rig::start(&db, "[tables.words]").await;
        rig.get("words/CAFé").await.assert_name("accented");
        rig.get("words/Coffee").await.assert_absent(Source::Filter);

        // It has the coarse form of `tea`, so only the database can tell that it is absent.
        rig.get("words/t-e-a").await.assert_absent(Source::Miss);
        db.run("insert into words values ('Milk', 'new')").await;
        rig.reset_queries().await;
        rig.get("words/t-e-a").await.assert_absent(Source::Negative);
        rig.get("words/Coffee").await.assert_absent(Source::Filter);
        assert_eq!(rig.queries().await, 0);

        rig.get("words/mILK").await.assert_name("new");
        db.run("insert into words values ('T-E-A', 'dashed'), ('COFFEE', 'strong')").await;
        rig.get("words/t-e-a").await.assert_name("dashed");
        rig.get("words/coffee").await.assert_name("strong");
    }

    async fn keys_that_differ_in_case_share_one_entry(engine: Engine) {
        let db = with_words(engine, if engine == Engine::Mysql { "varchar(50)" } else { "citext" })
            .await;
        let rig = Rig::start(&db, "[tables.words]").await;
        rig.get("words/café").await.assert_row("accented", Source::Miss);
        let other = rig.get("words/CAFé").await;
        assert_eq!((other.source(), &other.ok()["word"]), (Source::Hit, &json!("Café")));
    }

    async fn filter_of_case_blind_keys_outlives_a_restart(engine: Engine) {
        let db = with_words(engine, if engine == Engine::Mysql { "varchar(50)" } else { "citext" })
            .await;
        let mut rig = Rig::start(&db, "[tables.words]").await;
        rig.get("words/tea").await.ok();
        rig.stop().await;
        db.run("insert into words values ('Milk', 'new')").await;
        rig.serve().await;

        rig.get("words/milk").await.assert_name("new");
        rig.get("words/CAFé").await.assert_name("accented");
        rig.get("words/coffee").await.assert_absent(Source::Filter);
    }
);

mysql!(
    async fn row_is_found_by_every_spelling_that_its_collation_allows(engine: Engine) {
        let db = with_words(engine, "varchar(50)").await;
        let rig = Rig::start(&db, "[tables.words]").await;
        rig.get("words/cafe").await.assert_name("accented");
        rig.get("words/uber").await.assert_absent(Source::Filter);
        db.run("insert into words values ('Über', 'new')").await;
        rig.get("words/uber").await.assert_name("new");
    }

    async fn write_to_a_latin1_key_drops_only_that_key(engine: Engine) {
        let db = with_words(engine, "varchar(50) character set latin1").await;
        let rig = Rig::start(&db, "[tables.words]").await;
        rig.batch("words", ["tea", "Café", "€š"]).await.ok();

        db.run("update words set name = 'new' where word = 'café'; insert into words values ('€š', 'odd')").await;
        rig.assert_current("words/Café", Some("new")).await;
        rig.get("words/€š").await.assert_name("odd");
        rig.get("words/tea").await.assert_row("plain", Source::Hit);
    }
);
