//! Freshness and uniqueness are claimed only where they are proved.

use crate::prelude::*;

const ITEMS: &str =
    "create table items (id integer primary key, name varchar(50), email varchar(50),
    status varchar(9), price integer, age integer, created date, deleted_at timestamp null)";

/// Settings that serve `items` once for each condition, as `t0`, `t1` and so on.
fn by_condition(conditions: &[&str]) -> String {
    let table = |(n, condition): (usize, &&str)| {
        format!("[tables.t{n}]\nsource = 'items'\nwhere = {}\nfilter = 'off'\n", json!(condition))
    };
    conditions.iter().enumerate().map(table).collect()
}

async fn assert_coverage(db: &Database, conditions: &[&str], expected: &str) {
    let rig = Rig::start(db, &by_condition(conditions)).await;
    let tables = rig.status("tables").await;
    let is_wrong =
        |(n, _): &(usize, &&str)| tables[format!("t{n}")]["feed"]["coverage"] != expected;
    let wrong: Vec<_> = conditions.iter().enumerate().filter(is_wrong).collect();
    assert!(wrong.is_empty(), "these should have coverage {expected}: {wrong:#?}");
}

/// What `seawall check` prints, as an error if it refuses.
async fn check(db: &Database, settings: &str) -> Result<String, String> {
    let rig = Rig::new(db, READER, settings).await;
    // This fails where `check` is about to.
    let _ = rig.install_feed().await;
    outcome(rig.command(&["check"])).await
}

async fn coverage(rig: &Rig, table: &str) -> Value {
    rig.status(&format!("tables/{table}/feed/coverage")).await
}

every_database!(
    async fn ordinary_conditions_are_followed_by_key(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(ITEMS).await;
        db.run(db.pick(
            "create extension citext; create type mood as enum ('x');
             alter table items add data jsonb, add mood mood, add tags text[], add nick citext",
            "alter table items add data json, add opens time, add twice integer as (price * 2) virtual",
            "alter table items add data text",
        ))
        .await;
        let everywhere = [
            "deleted_at IS NULL",
            "status IN ('a','b') AND price > 0",
            "lower(email) LIKE '%@x'",
            "created > '2020-01-01'",
            "age between 18 and 65 and not (items.price % 2 = 1)",
            "name <> 'select' or status = 'now' -- why",
            "coalesce(price, 0) /* cents */ > case when age > 1 then 2 else -3 end",
            "trim(name) <> '' and substr(name, 1, 1) = 'a' and cast(price as decimal(9, 2)) > 1",
        ];
        let own: &[&str] = db.pick(
            &[
                "data->>'k' = 'v' and data @> '{\"a\": 1}' and data ? 'k'",
                "mood = 'x'::mood",
                "'a' = any (tags) and tags[1] ilike 'a%' and name ~ '^\\d'",
                "nick = 'A' and replace(nick, 'a', 'b') <> ''",
                "deleted_at::date > date '2020-01-01' + interval '1 day'",
                "extract(year from created) = 2020 and (data->>'n')::int is distinct from 1",
            ],
            &[
                "json_unquote(json_extract(data, '$.k')) = \"v\"",
                "`twice` > 2 and opens < '10:00' and name regexp '^a' and year(created) <=> 2020",
                "created + interval 1 day > '2020-01-01' and if(age, 1, 0)",
            ],
            &[
                "data->>'k' = 'v' and name glob 'a*' and status is not 'gone'",
                "created > date('2020-01-01', '+1 day') and date(price, 'unixepoch') > '2020'",
            ],
        );
        assert_coverage(&db, &[&everywhere, own].concat(), "keys").await;
    }

    async fn conditions_that_reach_beyond_the_row_have_no_feed(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(&format!("{ITEMS}; create table allowed (id integer primary key)")).await;
        db.run(db.pick(
            "create function is_allowed(integer) returns boolean immutable language sql
                 as 'select $1 in (table allowed)';
             create function lower(integer) returns boolean language sql as 'select is_allowed($1)';
             create function listed(items) returns boolean language sql as 'select is_allowed($1.id)';
             create function same(integer, text) returns boolean language sql as 'select is_allowed($1)';
             create operator = (leftarg = integer, rightarg = text, function = same);
             create domain day as date; create sequence counter; grant select on counter to reader;
             alter table items add \"user\" text",
            "create function is_allowed(n integer) returns boolean reads sql data
                 return n in (select id from allowed);
             create function \"substr\"(n integer, m integer) returns boolean reads sql data
                 return is_allowed(n);
             grant execute on shop.* to reader; alter table items add opens time",
            "select 1",
        ))
        .await;
        let everywhere =
            ["id in (select id from allowed)", "created < CURRENT_DATE", "price > 0) or (age > 0"];
        let own: &[&str] = db.pick(
            &[
                "id in (table allowed)",
                "is_allowed(id)",
                "lower(id)",
                "items.listed",
                "id = name::text",
                "name = current_user",
                "name = user",
                "created < 'today '",
                "deleted_at < 'tomorrow 10:00'::timestamp",
                "created <@ '[,to\"d\"ay)'::daterange",
                "created < E'\\x6eow'",
                "name::date > created",
                "name::day > created",
                "date(name) > created",
                "name::regclass is not null",
                "id < pg_sequence_last_value('counter')",
            ],
            &[
                "is_allowed(id)",
                "substr (id, 1)",
                "name = current_user",
                "id < @limit",
                "id < @@max_connections",
                "id < unix_timestamp()",
                "id > 0 /*! and is_allowed(id) */",
                "id > 0 /*M! and is_allowed(id) */",
                "id > 0 --is_allowed(id)",
                "opens > deleted_at",
                "cast(name as time) > deleted_at",
            ],
            &[
                "id IN allowed",
                "date(created) > '2020'",
                "created < date('n' || 'ow')",
                "created < date(/* now */)",
                "strftime('%s', created) is null",
                "timediff(created, '2020-01-01') > ''",
                "created < datetime('2020-01-01', 'localtime')",
                "hex(randomblob(1)) > name",
            ],
        );
        assert_coverage(&db, &[&everywhere, own].concat(), "none").await;
        let advice = check(&db, &by_condition(&own[..1])).await.unwrap();
        assert_mentions(&advice, &["nothing", ": `where` is not proved", "allowed"]);
    }
);

every_trigger_feed!(
    async fn partial_index_counts_only_where_its_condition_is_implied(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            "create table users (id integer primary key, email varchar(50), nick text, role varchar(9),
                 staff boolean, active boolean);
             create unique index by_email on users (email) where staff and role in ('a', 'b');
             create unique index by_nick on users (nick) where nick is not null",
        )
        .await;
        let by = |key: &str, condition: &str| {
            format!("[tables.users]\nkey = ['{key}']\nwhere = {}", json!(condition))
        };

        for condition in [
            "active",
            "staff",
            "staff and role in ('a', 'b') or active",
            "staff and role in ('A', 'b')",
            "not (staff and role in ('a', 'b'))",
        ] {
            let refusal = check(&db, &by("email", condition)).await.expect_err(condition);
            assert_mentions(&refusal, &["covers only the rows where `staff"]);
        }
        for (key, condition) in [
            ("email", "staff and role in ('a', 'b')"),
            ("email", "(users.ROLE IN ('a','b')) AND active AND \"staff\""),
            ("nick", "active"),
        ] {
            let report = check(&db, &by(key, condition)).await.expect(condition);
            assert!(!report.contains("no index proves"), "{report}");
        }
    }
);

postgres!(
    async fn column_that_is_printed_from_the_catalog_has_no_feed(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            "create type link as (targets regclass[]); create type mood as enum ('x');
             create function shown(mood) returns json language sql as 'select to_json(now())';
             create cast (mood as json) with function shown;
             create table goods (id integer primary key, direct regclass, nested link, mood mood,
                 spans tstzrange, cost money, doc xml, took interval, place point, words tsvector)",
        )
        .await;
        let table = |name: &str, columns: &str| {
            format!("[tables.{name}]\nsource = 'goods'\ncolumns = ['id', {columns}]\n")
        };
        let unproved = ["direct", "nested", "mood"];
        let mut settings: String = unproved.map(|name| table(name, &format!("'{name}'"))).concat();
        settings += &table("rest", "'spans', 'cost', 'doc', 'took', 'place', 'words'");
        let rig = Rig::start(&db, &settings).await;

        for name in unproved {
            assert_eq!(coverage(&rig, name).await, "none", "{name}");
        }
        assert_eq!(coverage(&rig, "rest").await, "keys");
    }

    async fn index_that_compares_otherwise_than_its_column_is_no_proof(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            "create extension citext; create domain address as citext;
             create collation blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
             create table users (a address, b text collate blind, c varchar(9), d address, e text collate blind);
             create unique index on users (a text_ops); create unique index on users (b collate \"C\");
             create unique index on users (c varchar_pattern_ops);
             create unique index on users (d); create unique index on users (e)",
        )
        .await;
        let by = |key: &str| format!("tables.users.key = ['{key}']");

        for key in ["a", "b"] {
            assert_mentions(&check(&db, &by(key)).await.expect_err(key), &["no unique index"]);
        }
        for key in ["c", "d", "e"] {
            check(&db, &by(key)).await.expect(key);
        }
    }
);

every_database!(
    async fn only_a_plain_table_with_a_proved_condition_is_self_contained(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(&format!("{ITEMS}; create view listed as select * from items")).await;
        let mut dependent = vec![
            "tables.listed.key = ['id']".to_owned(),
            by_condition(&["created < current_date"]),
        ];
        if engine == Engine::Postgres {
            db.run(
                "create table guarded (id integer primary key);
                 alter table guarded enable row level security;
                 create table priced (id integer primary key, price money)",
            )
            .await;
            dependent.extend(["[tables.guarded]".into(), "[tables.priced]".into()]);
            dependent.push(by_condition(&["created > '01/02/2020'"]));
        }
        let report = async |settings: &str| {
            outcome(Rig::without_feed(&db, settings).await.command(&["check"])).await.unwrap()
        };

        for settings in dependent {
            assert_mentions(&report(&settings).await, &["may depend on more"]);
        }
        let plain = report(&by_condition(&["price > 0", "created > '2020-01-02'"])).await;
        assert!(!plain.contains("may depend on more"), "{plain}");
    }

    async fn key_that_may_have_two_rows_is_not_called_unique(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        db.run(db.pick(
            "create table loose (id integer unique); create table heir () inherits (loose)",
            "create table loose (id varchar(50), unique (id(2)))",
            "create table loose (id unique)",
        ))
        .await;

        let report = check(&db, "tables.loose.key = ['id']").await.unwrap();
        assert_mentions(&report, &["no index proves"]);
        assert!(!check(&db, "").await.unwrap().contains("no index proves"));
    }
);

mysql!(
    async fn virtual_column_that_reads_the_clock_has_no_feed(engine: Engine) {
        let db = Database::start(engine).await;
        if !db.is_mariadb() {
            return;
        }
        db.run(
            "create table goods (id integer primary key, due datetime,
                 late boolean as (due < now()) virtual, label text as (if(late, 'late', '')) virtual,
                 next_id integer as (id + 1) virtual)",
        )
        .await;
        let settings = "tables.served = { source = 'goods', columns = ['id', 'label'] }
            tables.filtered = { source = 'goods', columns = ['id'], where = 'not LATE' }
            tables.rest = { source = 'goods', columns = ['id', 'due', 'next_id'] }";
        let rig = Rig::start(&db, settings).await;

        assert_eq!(coverage(&rig, "served").await, "none");
        assert_eq!(coverage(&rig, "filtered").await, "none");
        assert_eq!(coverage(&rig, "rest").await, "keys");
    }
);

sqlite!(
    async fn view_is_followed_only_if_commits_alone_change_it(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        db.run(
            "create view timed as select id, datetime('now') as name from goods;
             create view nested as select id from goods where id in (select id from timed);
             create view paged as select page_count as id from pragma_page_count;
             create virtual table words using fts5 (id);
             create virtual table terms using fts5vocab (words, row);
             create view counted as select term as id from terms;
             create virtual table texts using fts5 (name, content = timed, content_rowid = id);
             create view searched as select rowid as id, name from texts;
             create view joined (id, n) as with hot as (select * from goods where category = 'hot')
                 select g.id, count(*) from goods g left join hot using (id), json_each('[1]'), words
                 where g.id in (select id from hot) group by g.id",
        )
        .await;
        let expected = [
            ("timed", "none"),
            ("nested", "none"),
            ("paged", "none"),
            ("counted", "none"),
            ("searched", "none"),
            ("words", "table"),
            ("joined", "table"),
        ];
        let settings = expected.map(|(name, _)| format!("tables.{name}.key = ['id']\n")).concat();
        let rig = Rig::start(&db, &settings).await;

        for (name, expected) in expected {
            assert_eq!(coverage(&rig, name).await, expected, "{name}");
        }
    }
);
