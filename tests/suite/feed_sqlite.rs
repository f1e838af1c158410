//! SQLite's trigger log, and its fallback with no triggers.

use crate::prelude::*;

sqlite!(
    async fn with_no_triggers_any_commit_is_seen(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, "").await;
        assert_eq!(rig.status("tables/goods/feed/coverage").await, "table");
        rig.cache("goods", [1, 2, 11]).await;

        db.rename(1, "new").await;
        rig.wait_for_name("goods/1", Some("new")).await;
        rig.goods(2).await.assert_name("item 2");
        db.insert_goods("goods", 11..=11).await;
        rig.goods(11).await.assert_name("item 11");
    }

    async fn install_turns_wal_on(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        assert_eq!(db.value("pragma journal_mode").await, "delete");

        Rig::with_feed(&db, "").await;
        assert_eq!(db.value("pragma journal_mode").await, "wal");
    }

    async fn writers_conflict_clause_loses_no_change(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create unique index by_name on goods (name)").await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=11).await;

        db.run("insert or ignore into goods values (1, 'ignored', ''), (11, 'new', '')").await;
        rig.goods(11).await.assert_name("new");
        rig.assert_current("goods/1", Some("item 1")).await;
        db.run("update or replace goods set name = 'item 3' where id = 2").await;
        rig.assert_current("goods/2", Some("item 3")).await;
        rig.assert_current("goods/3", None).await;
    }

    async fn replace_is_followed_through_an_index_made_after_the_triggers(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        db.run("create unique index by_name on goods (lower(name))").await;
        rig.assert_current("goods/1", Some("item 1")).await;

        db.run("replace into goods values (11, 'ITEM 1', '')").await;
        rig.assert_current("goods/1", None).await;
    }

    async fn table_without_rowid_is_followed(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table goods (id integer primary key, name, category) without rowid").await;
        db.insert_goods("goods", 1..=10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=2).await;

        db.rename(1, "new").await;
        rig.assert_current("goods/1", Some("new")).await;
        rig.goods(2).await.assert_row("item 2", Source::Hit);
    }

    async fn log_is_bounded_and_a_reader_behind_its_start_knows_it(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.create_goods("churn", 0).await;
        let rig = Rig::start(&db, "tables = { goods = {}, churn.filter = 'off' }").await;
        rig.cache("goods", [1, 11]).await;

        // One transaction, so that the first changes have left the log before anyone can poll.
        db.run(&format!(
            "begin;
             update goods set name = 'new' where id = 1;
             insert into goods values (11, 'new', '');
             insert or ignore into churn (id) select n from {};
             commit",
            series(1, 250_000)
        ))
        .await;

        assert!(db.number("select count(*) from seawall_log").await <= 150_000);
        rig.goods(11).await.assert_name("new");
        rig.assert_current("goods/1", Some("new")).await;
    }

    async fn triggers_leave_the_writers_own_counters_alone(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        Rig::with_feed(&db, "").await;

        let insert =
            "insert into goods (name) values ('new'); select last_insert_rowid(), changes()";
        assert_eq!(db.run(insert).await, [["11", "1"]]);
    }

    async fn write_that_removes_a_row_by_an_unusual_route_is_seen(engine: Engine) {
        let db = Database::start(engine).await;
        let mut settings = String::new();
        for (n, (columns, more, _, _)) in UNUSUAL_ROUTES.iter().enumerate() {
            let sql = format!(
                "create table @ (name text default 'old', {columns});
                 insert into @ (id, a, b) values (1, 1, 1), (2, 2, 2); {more}"
            );
            db.run(&sql.replace('@', &format!("t{n}"))).await;
            settings += &format!("tables.t{n}.key = ['id']\n");
        }
        let rig = Rig::start(&db, &settings).await;

        let mut wrong = Vec::new();
        for (n, route @ (_, _, write, coverage)) in UNUSUAL_ROUTES.iter().enumerate() {
            let table = format!("t{n}");
            rig.assert_current(&format!("{table}/1"), Some("old")).await;
            // A write that ends in FAIL gives an error, and keeps its change.
            let _ = db.connect().await.try_run(&write.replace('@', &table)).await;
            let left = db.number(&format!("select count(*) from {table} where id = 1")).await;
            assert_eq!(left, 0, "{route:?}");
            let answer = rig.get(&format!("{table}/1")).strict().await;
            let found = rig.status(&format!("tables/{table}/feed/coverage")).await;
            if answer.status != 404 || found != *coverage {
                wrong.push((route, answer.status, found));
            }
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
    }

    async fn random_writes_to_random_tables_leave_no_old_row(engine: Engine) {
        const TABLES: usize = 60;
        let seed = std::env::var("SEAWALL_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
        let mut random = fastrand::Rng::with_seed(seed);
        let db = Database::start(engine).await;
        let mut writer = db.connect().await;
        let schemas: Vec<_> = (0..TABLES).map(|_| random_schema(&mut random)).collect();
        let mut settings = String::new();
        for (n, schema) in schemas.iter().enumerate() {
            writer.run(&schema.replace('@', &format!("t{n}"))).await;
            settings += &format!("tables.t{n} = {{ key = ['id'], columns = ['id', 'version'] }}\n");
        }
        let rig = Rig::start(&db, &settings).await;

        for (n, schema) in schemas.iter().enumerate() {
            let table = format!("t{n}");
            if rig.status(&format!("tables/{table}/feed/coverage")).await != "keys" {
                continue;
            }
            for version in 0..80 {
                let write = random_write(&mut random, version).replace('@', &table);
                // Many break a constraint.
                let _ = writer.try_run(&write).await;
                let stored = format!("select id, version from {table} where id <= 6 order by id");
                let rows = rig.batch(&table, 1..=6).strict().await.ok();
                let served = rows.as_array().unwrap().iter().filter(|row| !row.is_null());
                let served: Vec<_> =
                    served.map(|row| [row["id"].to_string(), row["version"].to_string()]).collect();
                assert_eq!(writer.run(&stored).await, served, "seed {seed}: {schema}\n{write}");
            }
        }
    }

    async fn sound_triggers_of_the_first_release_are_still_trusted(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            "create table goods (id integer primary key, name text, category text,
                 folded text as (lower(name)) unique);
             create unique index hot on goods (category, name) where category <> 'cold';
             create trigger tidy after update on goods begin
                 update goods set category = 'cold' where id = new.id and category is null; end",
        )
        .await;
        let mut rig = Rig::with_feed(&db, "").await;
        for trigger in
            db.run("select name from sqlite_master where name glob 'seawall_goods*'").await
        {
            db.run(&format!("drop trigger {}", trigger[0])).await;
        }
        db.run(RELEASED_TRIGGERS).await;

        rig.serve().await;
        assert_eq!(rig.status("tables/goods/feed/coverage").await, "keys");
    }
);

const RELEASED_TRIGGERS: &str = r#"
CREATE TRIGGER `seawall_goods_after_insert` AFTER INSERT ON `goods` BEGIN -- seawall 1 ["id"]
  INSERT INTO seawall_log (tag, present, value_1) SELECT 1362674442, 1, NEW.`id`;
END;
CREATE TRIGGER `seawall_goods_after_update` AFTER UPDATE ON `goods` BEGIN -- seawall 1 ["id"]
  INSERT INTO seawall_log (tag, present, value_1) SELECT 1362674442, 0, OLD.`id` WHERE OLD.`id` IS NOT NEW.`id` COLLATE BINARY;
  INSERT INTO seawall_log (tag, present, value_1) SELECT 1362674442, 1, NEW.`id`;
END;
CREATE TRIGGER `seawall_goods_after_delete` AFTER DELETE ON `goods` BEGIN -- seawall 1 ["id"]
  INSERT INTO seawall_log (tag, present, value_1) SELECT 1362674442, 0, OLD.`id`;
END;
CREATE TRIGGER `seawall_goods_before_insert` BEFORE INSERT ON `goods` BEGIN -- seawall 1 ["id"]
  INSERT INTO seawall_log (tag, present, value_1) SELECT 1362674442, 1, `id` FROM `goods` WHERE `category` = NEW.`category` COLLATE `BINARY` AND `name` = NEW.`name` COLLATE `BINARY` AND (category <> 'cold'
);
  INSERT INTO seawall_log (tag, present, value_1) SELECT 1362674442, 1, `id` FROM `goods` WHERE `folded` = NEW.`folded` COLLATE `BINARY`;
END;
CREATE TRIGGER `seawall_goods_before_update` BEFORE UPDATE ON `goods` BEGIN -- seawall 1 ["id"]
  INSERT INTO seawall_log (tag, present, value_1) SELECT 1362674442, 1, `id` FROM `goods` WHERE `category` = NEW.`category` COLLATE `BINARY` AND `name` = NEW.`name` COLLATE `BINARY` AND (category <> 'cold'
);
  INSERT INTO seawall_log (tag, present, value_1) SELECT 1362674442, 1, `id` FROM `goods` WHERE `folded` = NEW.`folded` COLLATE `BINARY`;
END;
"#;

/// Columns, further definitions, a write that removes row 1, and the coverage. `@` is the table.
const UNUSUAL_ROUTES: [(&str, &str, &str, &str); 11] = [
    ("id int unique, a, b, _rowid_", "", "replace into @ (rowid, id) values (1, 3)", "keys"),
    (
        "id integer primary key, a not null on conflict replace default 1 unique on conflict replace, b",
        "",
        "insert into @ (id, a) values (3, null)",
        "keys",
    ),
    (
        "id integer primary key, a not null default (2 - 1) unique, b",
        "",
        "update or replace @ set a = null where id = 2",
        "keys",
    ),
    (
        "id integer primary key, a, b",
        "create unique index @_a on @ (a) /* was: (a) where 0 -- */;",
        "replace into @ (id, a, b) values (3, 1, 1)",
        "keys",
    ),
    (
        "id integer primary key, a, b, c as (a + b) unique",
        "",
        "update or replace @ set a = 0 where id = 2",
        "table",
    ),
    ("id integer primary key, a, b, c as (id % 2) unique", "", "replace into @ (a) values (3)", "table"),
    (
        "id integer primary key, a, b, c as (-a), unique (b, c)",
        "update @ set a = 1",
        "update or replace @ set b = 1 where id = 2",
        "table",
    ),
    (
        "id integer primary key, a, b, unique (a, b)",
        "create trigger @_first before update of a on @ begin update @ set b = 1 where id = old.id; end",
        "update or replace @ set a = 1 where id = 2",
        "table",
    ),
    (
        "id integer primary key, a, b",
        "create trigger @_stop after delete on @ begin select raise(ignore); end",
        "delete from @ where id = 1",
        "table",
    ),
    (
        "id integer primary key, a, b",
        "create table @_child (parent references @ on delete cascade); insert into @_child values (1);
         create trigger @_stop after delete on @_child begin select raise(fail, 'no'); end",
        "delete from @ where id = 1",
        "table",
    ),
    (
        "id integer primary key, a, b",
        "create trigger @_check before insert on @ when new.a < 0 begin select raise(fail, 'no'); end",
        "delete from @ where id = 1",
        "keys",
    ),
];

fn pick<'a>(random: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn random_schema(random: &mut fastrand::Rng) -> String {
    let (id, options) = match random.u8(..4) {
        0 => ("integer primary key", "without rowid"),
        1 => ("integer not null unique", ""),
        _ => ("integer primary key", ""),
    };
    let mut columns = format!("id {id}, version integer");
    for name in ["a", "b"] {
        let kind = pick(random, &["integer", "text", "real", "", "text collate nocase"]);
        let rules =
            ["", "", "not null default 1", "not null default 'x'", "not null default (1 + 1)"];
        columns += &format!(", {name} {kind} {}", pick(random, &rules));
    }
    let computed = pick(random, &["lower(a)", "a || b", "id % 2", "b + 0"]);
    columns += &format!(", c {} as ({computed})", pick(random, &["", "text", "integer"]));
    columns += pick(random, &["", " stored"]);
    columns += pick(random, &["", ", _rowid_", ", _rowid_, oid"]);

    let mut sql = format!("create table @ ({columns}) {options};");
    for n in 0..random.u8(1..3) {
        let parts = ["a", "b", "c", "a, b", "b collate nocase", "b, c", "id, a"];
        let partial = ["", "", "", "where b > 1", "/* why */ where a is not null"];
        let (parts, partial) = (pick(random, &parts), pick(random, &partial));
        sql += &format!("create unique index @_{n} on @ ({parts}) {partial};");
    }
    if random.u8(..3) == 0 {
        let when = pick(random, &["before insert", "before update of a", "after update of a"]);
        let action =
            pick(random, &["update @ set b = 1 where id = new.id", "select raise(ignore)"]);
        sql += &format!("create trigger @_own {when} on @ when new.a = 2 begin {action}; end;");
    }
    sql
}

fn random_write(random: &mut fastrand::Rng, version: u32) -> String {
    let values = ["1", "2", "'1'", "2.0", "'x'", "'X'", "null", "3"];
    let (a, b) = (pick(random, &values), pick(random, &values));
    let (id, other) = (random.u8(1..=6), random.u8(1..=6));
    let or = pick(random, &["or replace", "or replace", "or replace", "or ignore", "or fail", ""]);
    let update =
        |set: String| format!("update {or} @ set version = {version}, {set} where id = {id}");
    match random.u8(..10) {
        0..=2 => {
            format!("insert {or} into @ (id, version, a, b) values ({id}, {version}, {a}, {b})")
        }
        3 => format!("insert {or} into @ (version, a) values ({version}, {a})"),
        4 => format!("insert {or} into @ (rowid, id, version) values ({other}, {id}, {version})"),
        5 | 6 => update(format!("a = {a}")),
        7 => update(format!("b = {b}")),
        8 => update(format!("{} = {other}", pick(random, &["id", "rowid"]))),
        _ => format!("delete from @ where id = {id}"),
    }
}
