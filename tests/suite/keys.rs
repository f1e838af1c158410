//! Kinds of key and of table, and keys compared as the database compares them.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::prelude::*;

/// A database whose table `things` has a key of this type, and rows named after their keys.
async fn things(engine: Engine, types: [&str; 3], keys: &[&str]) -> Database {
    let db = Database::start(engine).await;
    let key_type = db.pick(types[0], types[1], types[2]);
    if key_type.contains("case_blind") {
        db.run(
            "create collation case_blind
             (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
        )
        .await;
    }
    let rows: Vec<_> =
        keys.iter().map(|k| format!("('{0}', '{0}')", k.replace('\'', "''"))).collect();
    db.run(&format!(
        "create table things (id {key_type} primary key, name varchar(100));
         insert into things values {}",
        rows.join(", ")
    ))
    .await;
    db
}

fn thing(key: &str) -> String {
    format!("things/{}", utf8_percent_encode(key, NON_ALPHANUMERIC))
}

const THINGS: &str = "[tables.things]";
const WARM_THINGS: &str = "tables.things.warm = 'auto'";
const EXACT_TEXT: [&str; 3] = ["text", "varchar(100) collate utf8mb4_bin", "text"];
const CASE_BLIND_TEXT: [&str; 3] =
    ["text collate case_blind", "varchar(100) collate utf8mb4_general_ci", "text collate nocase"];

mysql!(
    async fn the_year_zero_is_a_key_like_any_other(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table things (id year primary key, name text)").await;
        let rig = Rig::start(&db, THINGS).await;
        db.run("insert into things values (0, 'zero'), (2000, 'millennium')").await;
        rig.get("things/0").await.assert_name("zero");
        db.run("update things set name = 'new' where id = 0").await;
        rig.assert_current("things/0000", Some("new")).await;
        rig.assert_current("things/2000", Some("millennium")).await;
    }

    async fn a_binary_key_may_be_spelled_as_a_uuid(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            "create table things (id binary(16) primary key, name text);
             insert into things values (x'a0eebc999c0b4ef8bb6d6bb9bd380a11', 'found')",
        )
        .await;
        let rig = Rig::start(&db, THINGS).await;
        rig.get("things/A0EEBC99-9c0b-4ef8-bb6d-6bb9bd380a11")
            .await
            .assert_row("found", Source::Miss);
        rig.get("things/a0eebc999c0b4ef8bb6d6bb9bd380a11").await.assert_row("found", Source::Hit);
        rig.get("things/a0-ee").await.assert_problem(400, "bad-key");
    }

    async fn a_system_versioned_table_is_served_by_its_id(engine: Engine) {
        let db = Database::start(engine).await;
        let period = ", since timestamp(6) generated always as row start,
                      until timestamp(6) generated always as row end,
                      period for system_time (since, until)) with system versioning";
        let rest = if db.is_mariadb() { period } else { ")" };
        db.run(&format!("create table things (id int primary key, name text {rest}")).await;
        db.run("insert into things (id, name) values (1, 'first')").await;
        let rig = Rig::start(&db, "tables.things.columns = ['id', 'name']").await;
        rig.get("things/1").await.assert_name("first");
        db.run("update things set name = 'second'").await;
        rig.assert_current("things/1", Some("second")).await;
        db.run("delete from things").await;
        rig.assert_current("things/1", None).await;
    }

    async fn json_stays_json_under_grants_on_columns(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(&format!(
            "create table things (id int primary key, doc json, words longtext, hidden int);
             insert into things values (1, '[1]', '[1]', 0);
             create user narrow identified by '{PASSWORD}';
             grant select (id, doc, words) on things to narrow"
        ))
        .await;
        let mut rig = Rig::new(&db, "narrow", THINGS).await;
        rig.serve().await;
        assert_eq!(rig.get("things/1").await.ok(), json!({"id": 1, "doc": [1], "words": "[1]"}));
    }
);

every_feed!(
    async fn spellings_of_an_integer_share_one_entry(engine: Engine) {
        let db = things(engine, ["bigint"; 3], &["7", "-7", "9007199254740993"]).await;
        let rig = Rig::start(&db, THINGS).await;

        rig.get("things/007").await.assert_row("7", Source::Miss);
        rig.get("things/7").await.assert_row("7", Source::Hit);
        assert_eq!(rig.batch("things", ["7"]).await.source(), Source::Hit);
        rig.get("things/-7").await.assert_name("-7");
        assert_eq!(
            rig.batch("things", [(1u64 << 53) + 1]).await.ok()[0]["name"],
            "9007199254740993"
        );
        assert_eq!(rig.get("things/9007199254740992").await.name(), None);
    }

    async fn key_that_breaks_its_type_is_refused_without_a_query(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;

        for key in ["x", "1x", "1.5", "1%20or%201=1", "99999999999999999999999", "%00", "%ff"] {
            rig.get(&format!("goods/{key}")).await.assert_problem(400, "bad-key");
        }
        assert_eq!(rig.queries().await, 0);
    }

    async fn key_pattern_must_match_the_whole_key(engine: Engine) {
        let db = things(engine, EXACT_TEXT, &["ABC-1", "xABC-1", "ABC-1x"]).await;
        let rig = Rig::start(&db, r"tables.things.key_pattern = '[A-Z]{3}-\d+'").await;

        rig.get("things/xABC-1").await.assert_problem(400, "bad-key");
        rig.get("things/ABC-1x").await.assert_problem(400, "bad-key");
        assert_eq!(rig.queries().await, 0);
        rig.get("things/ABC-1").await.assert_name("ABC-1");
    }

    async fn text_keys_may_hold_any_character(engine: Engine) {
        let keys = [
            "a/b", "100%", "%2F", "a,b", "it's", "\"q\"", "a b", "a+b", "a\\", "\\'", "a?b#c",
            "{a}", "$1", "*/ --", "NULL", "batch", "naïve", "🌊", "a\nb", "A B",
        ];
        let db = things(engine, EXACT_TEXT, &keys).await;

        for (settings, source) in [(THINGS, Source::Miss), (WARM_THINGS, Source::Hit)] {
            let rig = Rig::start(&db, settings).await;
            for key in keys {
                rig.get(&thing(key)).await.assert_row(key, source);
            }
            assert_eq!(rig.get("things?ids=a%2Cb,a%2Fb").await.ok()[0]["name"], "a,b");
            assert_eq!(rig.get(&thing("' or ''='")).await.name(), None);
        }

        let rig = Rig::start(&db, THINGS).await;
        assert_eq!(rig.batch("things", keys).await.ok()[19]["name"], "A B");
        db.run("update things set name = 'changed'").await;
        for key in keys {
            rig.assert_current(&thing(key), Some("changed")).await;
        }
    }

    async fn case_blind_key_finds_one_row_by_every_spelling(engine: Engine) {
        let db = things(engine, CASE_BLIND_TEXT, &["Ab"]).await;
        let rig = Rig::start(&db, THINGS).await;
        let rows = rig.batch("things", ["AB", "zz", "ab"]).await.ok();
        assert_eq!((&rows[0]["id"], &rows[1], &rows[2]), (&json!("Ab"), &Value::Null, &rows[0]));

        for (change, name) in [
            ("update things set name = 'new'", Some("new")),
            ("delete from things", None),
            ("insert into things values ('aB', 'back')", Some("back")),
        ] {
            db.run(change).await;
            for spelling in ["things/ab", "things/AB", "things/Ab"] {
                rig.assert_current(spelling, name).await;
            }
        }
    }

    async fn padding_key_ignores_trailing_spaces(engine: Engine) {
        let types = ["char(8)", "varchar(8) collate utf8mb4_bin", "text collate rtrim"];
        let db = things(engine, types, &["ab"]).await;
        let rig = Rig::start(&db, THINGS).await;

        rig.get(&thing("ab  ")).await.assert_name("ab");
        rig.get("things/ab").await.assert_name("ab");
        db.run("update things set name = 'new'").await;
        rig.assert_current(&thing("ab  "), Some("new")).await;
    }

    async fn date_keys_are_served_and_followed(engine: Engine) {
        let db = things(engine, ["date"; 3], &["2024-02-29", "2024-03-02"]).await;
        let rig = Rig::start(&db, THINGS).await;

        assert_eq!(rig.get("things/2024-03-02").await.ok()["id"], "2024-03-02");
        assert_eq!(rig.get("things/2024-02-03").await.name(), None);
        db.run("update things set name = 'new'").await;
        rig.assert_current("things/2024-03-02", Some("new")).await;
    }

    async fn composite_key_takes_a_segment_or_an_element_for_each_column(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            "create table parts (name text, code varchar(9), bin integer, primary key (bin, code));
             insert into parts values ('first', '2/3', 1), ('second', '3', 12), ('third', '23', 1)",
        )
        .await;
        let rig = Rig::start(&db, "[tables.parts]").await;

        assert_eq!(rig.status("tables/parts/key").await, json!(["bin", "code"]));
        rig.get("parts/1/2%2F3").await.assert_row("first", Source::Miss);
        let rows =
            rig.batch("parts", [json!([12, "3"]), json!([12, "23"]), json!([1, "23"])]).await;
        let names: Vec<_> = (0..3).map(|index| rows.ok()[index]["name"].clone()).collect();
        assert_eq!(names, [json!("second"), Value::Null, json!("third")]);
        rig.get("parts/1").await.assert_problem(400, "bad-key");
        rig.get("parts/1/2/3").await.assert_problem(400, "bad-key");

        db.run("update parts set name = 'new' where bin = 12").await;
        rig.assert_current("parts/12/3", Some("new")).await;
        rig.get("parts/1/23").await.assert_row("third", Source::Hit);
    }

    async fn view_is_served_by_its_configured_key_and_has_no_row_feed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create view labels as select id, upper(name) as name from goods").await;
        assert_mentions(&Rig::without_feed(&db, "[tables.labels]").await.refusal().await, &["key"]);
        let rig = Rig::start(&db, "tables.labels.key = ['id']").await;

        rig.get("labels/1").await.assert_row("ITEM 1", Source::Miss);
        assert_ne!(rig.status("tables/labels/feed/coverage").await, "keys");
        db.rename(1, "new").await;
        rig.assert_current("labels/1", Some("NEW")).await;
    }

    async fn names_may_be_mixed_case_reserved_or_not_ascii(engine: Engine) {
        let db = Database::start(engine).await;
        let (create, schema) = db.pick(
            (r#"create schema "Sales"; grant usage on schema "Sales" to reader;"#, "Sales."),
            (r#"create database "Sales"; grant select on "Sales".* to reader;"#, "Sales."),
            ("", ""),
        );
        let table = format!(r#"{}"Order""#, schema.replace("Sales", r#""Sales""#));
        db.run(&format!(
            r#"{create} create table {table}
                   ("Select" integer primary key, "größe" integer, "a ""b` 'c" integer, name text);
               insert into {table} values (1, 2, 3, 'old')"#
        ))
        .await;
        if engine == Engine::Postgres {
            db.run(&format!("grant select on {table} to reader")).await;
        }
        let rig = Rig::start(&db, &format!("tables.'注文'.source = '{schema}Order'")).await;

        let expected = json!({"Select": 1, "größe": 2, "a \"b` 'c": 3, "name": "old"});
        assert_eq!(rig.get("注文/1").await.ok(), expected);
        db.run(&format!("update {table} set name = 'new'")).await;
        rig.wait_for_name("注文/1", Some("new")).await;
    }

    async fn table_that_cannot_be_served_safely_is_refused_with_the_reason(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create table heap (n integer); create index by_category on goods (category)").await;

        for (settings, word) in [
            ("tables.goods.key = ['name']", "index"),
            ("tables.goods.key = ['category']", "unique"),
            ("tables.goods.key = ['nope']", "nope"),
            ("tables.goods.columns = ['id', 'nope']", "nope"),
            ("tables.goods.where = 'nope = 1'", "nope"),
            ("[tables.heap]", "key"),
            ("[tables.nope]", "nope"),
        ] {
            assert_mentions(&Rig::without_feed(&db, settings).await.refusal().await, &[word]);
        }
    }
);

postgres!(
    async fn uuid_key_ignores_case(engine: Engine) {
        let id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
        let db = things(engine, ["uuid"; 3], &[id]).await;
        let rig = Rig::start(&db, THINGS).await;

        rig.get(&thing(&id.to_uppercase())).await.assert_row(id, Source::Miss);
        rig.get(&thing(id)).await.assert_row(id, Source::Hit);
        rig.get("things/a0eebc99").await.assert_problem(400, "bad-key");
        assert_eq!(rig.queries().await, 1);
    }

    async fn key_that_the_database_would_reject_is_a_bad_key(engine: Engine) {
        let db = things(engine, ["date"; 3], &["2024-02-29"]).await;
        db.run("create table words (id text primary key)").await;
        let rig = Rig::start(&db, "tables = { things.filter = 'off', words.filter = 'off' }").await;

        for path in ["things/2023-02-29", "things/today", "things/0000-01-01", "words/a%00b"] {
            rig.get(path).await.assert_problem(400, "bad-key");
        }
    }
);

mysql!(
    async fn largest_unsigned_bigint_is_a_key_like_any_other(engine: Engine) {
        let largest = u64::MAX.to_string();
        let db = things(engine, ["bigint unsigned"; 3], &["1", &largest]).await;

        for (settings, source) in [(THINGS, Source::Miss), (WARM_THINGS, Source::Hit)] {
            let rig = Rig::start(&db, settings).await;
            rig.get(&thing(&largest)).await.assert_row(&largest, source);
            assert_eq!(rig.batch("things", [u64::MAX]).await.ok()[0]["id"], u64::MAX);
            assert_eq!(rig.get(&thing(&(u64::MAX - 1).to_string())).await.name(), None);
        }
        let rig = Rig::start(&db, WARM_THINGS).await;
        db.run("update things set name = 'new'").await;
        rig.assert_current(&thing(&largest), Some("new")).await;
    }

    async fn latin1_key_is_followed_by_every_spelling(engine: Engine) {
        let db = things(engine, ["varchar(9) collate latin1_swedish_ci"; 3], &["café"]).await;
        let rig = Rig::start(&db, THINGS).await;

        for name in ["café", "new"] {
            db.run(&format!("update things set name = '{name}'")).await;
            rig.assert_current(&thing("café"), Some(name)).await;
            rig.assert_current(&thing("CAFE"), Some(name)).await;
        }
        // A key that the column can't hold must not fail the keys that share its query.
        let rows = rig.batch("things", ["🌊", "Café"]).await.ok();
        assert_eq!((&rows[0], &rows[1]["name"]), (&Value::Null, &json!("new")));
    }
);
