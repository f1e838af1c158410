//! Which changes reach a list, and which leave it alone.

use crate::lists::{BY_CATEGORY, ids, shop};
use crate::prelude::*;

const TOP: &str =
    "[lists.top]\nsource = 'goods'\nby = ['category']\norder_by = 'name'\nlimit = 3\n";

/// Waits for the feed, and then reads as any caller would.
async fn read(rig: &Rig, path: &str) -> Answer {
    rig.get("top/nothing").strict().await.ok();
    rig.get(path).await
}

every_feed!(
    async fn each_kind_of_change_shows_and_costs_only_its_own_lists(engine: Engine) {
        let db = shop(engine, 9).await;
        db.run("insert into goods values (100, 'apart', 'other')").await;
        let rig = Rig::start(&db, &format!("{TOP}where = \"name <> 'hidden'\"")).await;
        rig.batch("top", ["hot", "cold", "other"]).await.ok();
        for (change, hot, cold) in [
            ("insert into goods values (10, 'item 0', 'hot')", [10, 2, 4], [1, 3, 5]),
            ("delete from goods where id = 2", [10, 4, 6], [1, 3, 5]),
            ("update goods set category = 'hot' where id = 1", [10, 1, 4], [3, 5, 7]),
            ("update goods set name = 'item 00' where id = 4", [10, 4, 1], [3, 5, 7]),
            ("update goods set name = 'item 1' where id = 9", [10, 4, 1], [9, 3, 5]),
            ("update goods set name = 'z' where id = 10", [4, 1, 6], [9, 3, 5]),
            ("update goods set name = 'hidden' where id = 4", [1, 6, 8], [9, 3, 5]),
            ("update goods set name = 'a' where id = 4", [4, 1, 6], [9, 3, 5]),
            ("update goods set id = 11 where id = 3", [4, 1, 6], [9, 11, 5]),
            ("update goods set category = null where id = 9", [4, 1, 6], [11, 5, 7]),
        ] {
            db.run(change).await;
            assert_eq!(ids(&read(&rig, "top/hot").await.ok()), hot, "{change}");
            assert_eq!(ids(&rig.get("top/cold").await.ok()), cold, "{change}");
            assert_eq!(rig.get("top/other").await.source(), Source::Hit, "{change}");
        }
        assert_eq!(rig.count("tables/top/feed/flushes").await, 0);
    }

    async fn an_empty_list_is_exact(engine: Engine) {
        let db = shop(engine, 2).await;
        let rig = Rig::start(&db, &format!("feed.poll_interval = '1s'\n{TOP}")).await;
        for id in 10..15 {
            let path = format!("top/new{id}");
            rig.get(&path).await.ok();
            let again = rig.get(&path).await;
            assert!(
                again.body == "[]" && matches!(again.source(), Source::Filter | Source::Negative)
            );
            db.run(&format!("insert into goods values ({id}, 'first', 'new{id}')")).await;
            assert_eq!(ids(&rig.get(&path).await.ok()), [id]);
        }
    }

    async fn changes_beyond_the_limit_cost_no_query(engine: Engine) {
        let db = shop(engine, 400).await;
        db.run("alter table goods add stock integer").await;
        let mut rig = Rig::start(&db, TOP).await;
        assert_eq!(ids(&read(&rig, "top/hot").await.ok()), [10, 100, 102]);
        rig.reset_queries().await;

        db.run("update goods set stock = 1 where id > 102").await;
        db.run(
            "delete from goods where id = 300; insert into goods values (500, 'item 5', 'hot', 0)",
        )
        .await;
        db.run("update goods set name = 'item 103' where id = 200").await;
        assert_eq!(rig.get("top/hot").strict().await.source(), Source::Hit);
        assert_eq!(rig.queries().await, 0);

        db.run("update goods set stock = 7 where id = 102").await;
        assert_eq!(read(&rig, "top/hot").await.ok()[2]["stock"], 7);
    }

    /// The sidecar judges many of these changes by its own idea of the order.
    async fn a_limited_list_stays_what_sql_gives_under_each_collation(engine: Engine) {
        let db = Database::start(engine).await;
        let types: &[&str] = db.pick(
            &[
                "text",
                "text collate \"en-US-x-icu\"",
                "text collate \"de-x-icu\"",
                "text collate \"cs-x-icu\"",
                "numeric",
            ],
            &[
                "varchar(9) collate utf8mb4_general_ci",
                "varchar(9) collate utf8mb4_unicode_ci",
                "varchar(9) collate utf8mb4_bin",
                "varchar(9) character set latin1",
                "varchar(9) collate utf8mb4_czech_ci",
                "decimal(9, 2)",
            ],
            &["text", "text collate nocase", "text collate rtrim", "integer"],
        );
        let columns: Vec<_> =
            types.iter().enumerate().map(|(n, kind)| format!("c{n} {kind}")).collect();
        db.run(&format!("create table word (id integer primary key, {})", columns.join(", ")))
            .await;
        let orders: Vec<_> =
            (0..types.len()).flat_map(|n| [format!("c{n} asc"), format!("c{n} desc")]).collect();
        let list = |(n, order)| {
            format!("[lists.l{n}]\nsource = 'word'\nby = []\norder_by = '{order}'\nlimit = 3\n")
        };
        let rig = Rig::start(&db, &orders.iter().enumerate().map(list).collect::<String>()).await;

        let mut random = fastrand::Rng::with_seed(7);
        let mut connection = db.connect().await;
        for _ in 0..60 {
            let pieces = ["a", "B", "c", "ch", "h", "H", "1", "9", " ", "-", "é"];
            let word: String =
                (0..random.usize(1..4)).map(|_| random.choice(pieces).unwrap()).collect();
            let text = if random.u8(..20) == 0 { "null".into() } else { format!("'{word}'") };
            let (id, number) = (random.u8(..12), f64::from(random.i8(-20..20)) / 2.0);
            let texts = format!("{text}, ").repeat(types.len() - 1);
            let write = format!(
                "delete from word where id = {id}; insert into word values ({id}, {texts}{number})"
            );
            connection.run(&write).await;
            for (n, order) in orders.iter().enumerate() {
                let expected = connection
                    .run(&format!("select id from word order by {order}, id limit 3"))
                    .await;
                let expected: Vec<u64> =
                    expected.iter().map(|row| row[0].parse().unwrap()).collect();
                let call = rig.get(&format!("l{n}"));
                let answer = if n == 0 { call.strict().await } else { call.await };
                // A strict read may go to the database, and so not wait for the feed.
                let answer = if ids(&answer.ok()) == expected {
                    answer
                } else {
                    rig.get(&format!("l{n}")).strict().await
                };
                assert_eq!(ids(&answer.ok()), expected, "{order} after {write}");
            }
        }
        assert!(rig.count("tables/l0/reads/hit").await > 10);
    }
);

every_server_feed!(
    async fn a_list_that_was_being_read_is_kept_only_if_the_change_passed_it_by(engine: Engine) {
        let db = shop(engine, 9).await;
        let rig = Rig::start(&db, TOP).await;
        rig.get("top/cold").await.ok();
        for (change, expected, is_kept) in [
            ("update goods set name = 'z' where id = 8", [2, 4, 6], true),
            ("update goods set name = 'a' where id = 8", [8, 2, 4], false),
            ("delete from goods where id = 2", [8, 4, 6], false),
            ("insert into goods values (10, 'b', 'hot')", [8, 10, 4], false),
        ] {
            rig.admin.delete("/admin/cache/top/hot").await.ok();
            let fill = rig.proxy().hold_next_reply(Traffic::Rows);
            let early = rig.get("top/hot").spawn();
            fill.reached().await;
            db.run(change).await;
            // The other list is cached, so this waits for the feed and for nothing else.
            assert_eq!(rig.get("top/cold").strict().await.source(), Source::Hit);
            fill.open();
            early.await.unwrap().ok();

            let late = rig.get("top/hot").await;
            assert_eq!(
                (ids(&late.ok()), late.source() == Source::Hit),
                (expected.into(), is_kept),
                "{change}"
            );
        }
    }

    async fn a_case_blind_key_finds_its_list_however_a_row_spells_it(engine: Engine) {
        let db = shop(engine, 4).await;
        if engine == Engine::Postgres {
            db.run("create extension citext; alter table goods alter category type citext").await;
        }
        // Only MySQL takes these for `hot`.
        let odd = db.pick("'HOT'", if db.is_mariadb() { "'hôt '" } else { "'hôt'" }, "");
        let rig = Rig::start(&db, &format!("{TOP}{BY_CATEGORY}")).await;
        let odd_path = db.pick("by_category/hOt", "by_category/h%C3%B4t", "");
        let mut expected = vec![2, 4];
        for (id, spelling) in [(10, "'Hot'"), (12, odd), (14, "'hot'")] {
            for path in ["by_category/cold", "by_category/HOT", odd_path] {
                rig.get(path).await.ok();
            }
            db.run(&format!("insert into goods values ({id}, 'new', {spelling})")).await;
            expected.push(id);
            assert_eq!(ids(&read(&rig, odd_path).await.ok()), expected, "{spelling}");
            assert_eq!(ids(&rig.get("by_category/hot").await.ok()), expected, "{spelling}");
        }
        assert_eq!(rig.get("by_category/cold").await.source(), Source::Hit);
    }
);

mysql!(
    /// A key in printable ASCII is matched by its bytes in lower case.
    async fn no_known_collation_takes_two_plain_characters_for_one_but_for_their_case(
        engine: Engine,
    ) {
        let db = Database::start(engine).await;
        let known = "'(general(_nopad)?|unicode(_520)?|0900_a[is]|uca1400_a[is])_ci$'";
        let collations = db
            .run(&format!(
                "select collation_name, character_set_name from information_schema.collations where collation_name = 'latin1_swedish_ci'
                 or (character_set_name in ('utf8mb3', 'utf8mb4', 'ascii') and collation_name regexp concat('^[a-z0-9]+_', {known}))"
            ))
            .await;
        assert!(collations.len() >= 8, "{collations:?}");
        for row in collations {
            let text = format!(
                "convert(concat('x', char(n using ascii), 'x') using {}) collate {}",
                row[1], row[0]
            );
            let count =
                db.number(&format!("select count(distinct {text}) from {}", series(32, 126))).await;
            assert_eq!(count, 95 - 26, "{row:?}");
        }
    }
);

sqlite!(
    async fn with_nothing_installed_a_list_follows_each_commit(engine: Engine) {
        let db = shop(engine, 9).await;
        let rig = Rig::start_without_feed(&db, TOP).await;
        assert_eq!(ids(&rig.get("top/hot").await.ok()), [2, 4, 6]);
        db.run("delete from goods where id = 4").await;
        assert_eq!(ids(&read(&rig, "top/hot").await.ok()), [2, 6, 8]);
    }

    async fn a_row_that_replace_displaces_leaves_its_list(engine: Engine) {
        let db = shop(engine, 4).await;
        db.run("create unique index goods_name on goods (name)").await;
        let rig = Rig::start(&db, TOP).await;
        rig.get("top/hot").await.ok();
        db.run("replace into goods values (9, 'item 2', 'cold')").await;
        assert_eq!(ids(&read(&rig, "top/hot").await.ok()), [4]);
    }
);
