//! Every column type comes out exactly, and with the same bytes by every route.

use std::collections::HashMap;

use serde_json::value::RawValue;

use crate::prelude::*;

/// A column's type, a literal to store in it, and the JSON that must come out.
type Sample<'a> = (&'a str, &'a str, &'a str);

const EVERYWHERE: &[Sample] = &[
    ("bigint", "9007199254740993", "9007199254740993"),
    ("bigint", "-9223372036854775808", "-9223372036854775808"),
    ("smallint", "-7", "-7"),
    ("integer", "null", "null"),
    ("double precision", "0.30000000000000004", "0.30000000000000004"),
    ("text", "''", r#""""#),
    ("text", "'null'", r#""null""#),
    ("text", "'007'", r#""007""#),
    ("text", "'🌊 naïve 海'", r#""🌊 naïve 海""#),
    ("text", "'a\"b\\c\n\t\u{1}'", r#""a\"b\\c\n\t\u0001""#),
    ("date", "'2006-02-15'", r#""2006-02-15""#),
];

const FORTY_DIGITS: &str = "123456789012345678901234567890.1234567891";

const POSTGRES: &[Sample] = &[
    ("numeric", FORTY_DIGITS, FORTY_DIGITS),
    ("numeric(6, 2)", "1.5", "1.50"),
    ("numeric", "'NaN'", r#""NaN""#),
    ("float8", "'NaN'", r#""NaN""#),
    ("float8", "'-Infinity'", r#""-Infinity""#),
    ("real", "0.1", "0.1"),
    ("boolean", "true", "true"),
    ("timestamp", "'2006-02-15 04:34:33'", r#""2006-02-15T04:34:33""#),
    ("timestamptz", "'2006-02-15 04:34:33.25+02'", r#""2006-02-15T02:34:33.25+00:00""#),
    ("timestamptz", "'infinity'", r#""infinity""#),
    ("timestamptz[]", "'{2006-02-15 04:34:33+02}'", r#"["2006-02-15T02:34:33+00:00"]"#),
    ("time", "'04:34:33'", r#""04:34:33""#),
    ("interval", "'1 day 2 hours'", r#""1 day 02:00:00""#),
    ("integer[]", "'{{1,2},{null,4}}'", "[[1,2],[null,4]]"),
    ("text[]", r#"array['a,b', 'c"d', 'NULL']"#, r#"["a,b","c\"d","NULL"]"#),
    ("mood", "'calm'", r#""calm""#),
    ("mood[]", "'{calm,rough}'", r#"["calm","rough"]"#),
    ("price", "5", "5"),
    ("pair", "row(1, 'x')", r#"{"n":1,"s":"x"}"#),
    ("json", "'{\"a\":\n [1, null]}'", r#"{"a":[1,null]}"#),
    ("jsonb", r#"'{"a": {"b": "🌊"}}'"#, r#"{"a":{"b":"🌊"}}"#),
    ("jsonb", "'9007199254740993'", "9007199254740993"),
    ("bytea", r"'\x00ff10'", r#""\\x00ff10""#),
    ("uuid", "'A0EEBC999C0B4EF8BB6D6BB9BD380A11'", r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#),
    ("char(4)", "'ab'", r#""ab  ""#),
    ("inet", "'192.0.2.1'", r#""192.0.2.1""#),
    ("int4range", "'[1,5)'", r#""[1,5)""#),
];

const MYSQL: &[Sample] = &[
    ("decimal(40, 10)", FORTY_DIGITS, FORTY_DIGITS),
    ("decimal(6, 2)", "1.5", "1.50"),
    ("bigint unsigned", "18446744073709551615", "18446744073709551615"),
    ("tinyint", "-128", "-128"),
    ("int(6) zerofill", "42", "42"),
    ("year", "2006", "2006"),
    ("date", "'0000-00-00'", r#""0000-00-00""#),
    ("datetime", "'0000-00-00 00:00:00'", r#""0000-00-00T00:00:00""#),
    ("datetime", "'2006-02-15 04:34:33'", r#""2006-02-15T04:34:33""#),
    ("datetime(6)", "'2006-02-15 04:34:33.000123'", r#""2006-02-15T04:34:33.000123""#),
    ("timestamp null", "'2006-02-15 04:34:33'", r#""2006-02-15T04:34:33+00:00""#),
    ("time", "'-100:34:33'", r#""-100:34:33""#),
    ("enum('calm', 'rough')", "'rough'", r#""rough""#),
    ("json", r#"'{"a": [1, null, "🌊"]}'"#, r#"{"a":[1,null,"🌊"]}"#),
    ("blob", "x'00ff10'", r#""\\x00ff10""#),
    ("varbinary(9)", "'ab'", r#""\\x6162""#),
    ("varchar(9) collate utf8mb4_bin", "'ab'", r#""ab""#),
    ("varchar(9) character set latin1", "'café'", r#""café""#),
];

const SQLITE: &[Sample] = &[
    ("text", "'2006-02-15 04:34:33'", r#""2006-02-15 04:34:33""#),
    ("text", r#"'{"a": 1}'"#, r#""{\"a\": 1}""#),
    ("text", "'a' || char(0) || 'b'", r#""a\u0000b""#),
    ("integer", "'not a number'", r#""not a number""#),
    ("numeric(6, 2)", "0.99", "0.99"),
    ("real", "9e999", r#""Infinity""#),
    ("blob", "x'00ff10'", r#""\\x00ff10""#),
    ("blob", "x''", r#""\\x""#),
];

/// Creates the table `samples`, whose row 1 has a column `c0`, `c1`… for each sample.
async fn store(db: &Database, samples: &[Sample<'_>]) {
    let columns: String = samples.iter().zip(0..).map(|(s, n)| format!(", c{n} {}", s.0)).collect();
    let values: String = samples.iter().map(|sample| format!(", {}", sample.1)).collect();
    db.run(&format!("create table samples (id integer primary key{columns})")).await;
    db.run(&format!("insert into samples values (1{values})")).await;
}

#[track_caller]
fn assert_exact(answer: &Answer, samples: &[Sample]) {
    assert_eq!(answer.status, 200, "{answer:?}");
    let row: HashMap<String, &RawValue> = serde_json::from_str(&answer.body).unwrap();
    let parse = |text| serde_json::from_str::<Value>(text).unwrap();
    let mut wrong = Vec::new();
    for (&(kind, _, expected), n) in samples.iter().zip(0..) {
        let found = row[&format!("c{n}")].get();
        // Numbers are compared as text, since parsing would round them.
        if found != expected && (parse(expected).is_number() || parse(found) != parse(expected)) {
            wrong.push(format!("{kind}: {found:.80} is not {expected:.80}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

every_database!(
    async fn values_are_exact_by_miss_warm_up_and_snapshot(engine: Engine) {
        let db = Database::start(engine).await;
        if engine == Engine::Postgres {
            db.run(
                "create type mood as enum ('calm', 'rough'); create domain price as integer;
                 create type pair as (n integer, s text)",
            )
            .await;
        }
        let megabyte = "0123456789abcdé".repeat(1 << 16);
        let (literal, expected) = (format!("'{megabyte}'"), format!("\"{megabyte}\""));
        let long = (db.pick("text", "longtext", "text"), &*literal, &*expected);
        let samples = [EVERYWHERE, db.pick(POSTGRES, MYSQL, SQLITE), &[long]].concat();
        store(&db, &samples).await;

        let mut rig = Rig::start(&db, "[tables.samples]").await;
        let miss = rig.get("samples/1").await;
        assert_exact(&miss, &samples);
        let hit = rig.get("samples/1").await;
        assert!(rig.batch("samples", [1]).await.body == format!("[{}]", miss.body));

        let warmed = Rig::start(&db, "tables.samples.warm = 'auto'").await.get("samples/1").await;
        rig.stop().await;
        rig.configure("tables.samples.warm = 'auto'");
        rig.serve().await;
        let restored = rig.get("samples/1").await;
        for (route, answer) in [("hit", hit), ("warm-up", warmed), ("snapshot", restored)] {
            assert_eq!(answer.source(), Source::Hit, "{route}");
            assert!(answer.body == miss.body, "{route}: {answer:?}");
            assert_eq!(answer.header("etag"), miss.header("etag"), "{route}");
        }
    }

    async fn big_numbers_can_be_strings(engine: Engine) {
        let db = Database::start(engine).await;
        let mut samples = vec![
            ("bigint", "9007199254740993", r#""9007199254740993""#),
            ("bigint", "null", "null"),
            ("double precision", "1.5", "1.5"),
        ];
        if engine != Engine::Sqlite {
            samples.extend([("decimal(6, 2)", "1.5", r#""1.50""#), ("smallint", "7", "7")]);
        }
        store(&db, &samples).await;
        let rig = Rig::start(&db, "tables.samples.big_numbers = 'string'").await;

        assert_exact(&rig.get("samples/1").await, &samples);
    }
);
