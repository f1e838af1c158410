//! What a list answers, and what it has in common with a row.

use crate::prelude::*;
use crate::support::fleet::{self, Fleet};
use crate::support::services::Service;

pub const BY_CATEGORY: &str = "[lists.by_category]\nsource = 'goods'\nby = ['category']\n";

/// The goods of [`Database::with_goods`], with an index on their category.
pub async fn shop(engine: Engine, rows: u64) -> Database {
    let db = Database::with_goods(engine, rows).await;
    db.run("create index goods_category on goods (category)").await;
    db
}

#[track_caller]
pub fn ids(list: &Value) -> Vec<u64> {
    list.as_array().expect("a list").iter().map(|row| row["id"].as_u64().unwrap()).collect()
}

every_database!(
    async fn a_list_is_ordered_limited_and_paged(engine: Engine) {
        let db = shop(engine, 12).await;
        db.run("update goods set name = 'same' where id in (2, 4, 6); update goods set name = null where id = 8").await;
        let settings = format!(
            "{BY_CATEGORY}
             [lists.top]\nsource = 'goods'\nby = ['category']\norder_by = 'NAME desc nulls first'\nlimit = 4
             where = 'id <> 4'\ncolumns = ['id']
             [lists.newest]\nsource = 'goods'\nby = []\norder_by = 'id desc'\nlimit = 2"
        );
        let rig = Rig::start(&db, &settings).await;

        let cold = rig.get("by_category/hot").await;
        assert_eq!((ids(&cold.ok()), cold.source()), (vec![2, 4, 6, 8, 10, 12], Source::Miss));
        assert_eq!(cold.ok()[0], json!({"id": 2, "name": "same", "category": "hot"}));
        let page = rig.get("by_category/hot?limit=2&offset=1").await;
        assert_eq!((ids(&page.ok()), page.source()), (vec![4, 6], Source::Hit));
        assert_eq!(rig.get("by_category/hot?offset=9").await.body, "[]");
        assert_eq!(rig.get("by_category/hot?offset=99999999999999999999999").await.body, "[]");
        assert_eq!(rig.get("by_category/none").await.ok(), json!([]));
        assert_eq!(ids(&rig.get("newest").await.ok()), [12, 11]);

        // The primary key breaks the tie between the two that are named alike.
        let both = rig.get("top?ids=hot,none,cold").await.ok();
        assert_eq!(
            [&both[0], &both[1], &both[2]].map(ids),
            [vec![8, 2, 6, 12], vec![], vec![9, 7, 5, 3]]
        );
        assert_eq!(both[0][0], json!({"id": 8}));
        let posted =
            rig.reads.post("/v1/top/batch?limit=1").json(json!({"ids": ["cold", null]})).await;
        assert_eq!(posted.ok(), json!([[{"id": 9}], []]));

        let tag = cold.header("etag");
        assert_eq!(rig.get("by_category/hot").header("if-none-match", tag).await.status, 304);
        for wrong in ["by_category", "by_category/hot?limit=-1", "by_category/hot?order=id"] {
            rig.get(wrong).await.assert_problem(400, "bad-request");
        }
        rig.get("newest/1").await.assert_problem(400, "bad-key");
    }

    async fn settings_that_could_harm_the_database_or_mislead_are_refused(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        db.run("create index goods_name on goods (name, category)").await;
        let mut rig = Rig::without_feed(&db, BY_CATEGORY).await;
        assert_mentions(
            &rig.refusal().await,
            &["lists.by_category: by: no index leads with (category)"],
        );
        rig.configure("lists.by_category = { by = ['name'], order_by = 'lower(name)' }");
        assert_mentions(&rig.refusal().await, &["order_by: takes columns", "`lower(name)`"]);
        rig.configure("lists.by_category.order_by = 'price desc'");
        assert_mentions(&rig.refusal().await, &["order_by:", "has no column price"]);
        rig.configure("lists.by_category = { by = ['category', 'name'], order_by = 'id desc' }");
        rig.serve().await;
        assert_eq!(ids(&rig.get("by_category/hot/item%202").await.ok()), [2]);
    }

    async fn a_list_that_is_too_long_is_refused_and_the_others_are_not(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(&format!(
            "create table part (id integer primary key, kit integer);
             insert into part select n, case when n <= 10000 then 1 when n = 10001 then 2 else 3 end from {};
             create index part_kit on part (kit)",
            series(1, 111_000)
        ))
        .await;
        let rig = Rig::start_without_feed(
            &db,
            "[lists.parts]\nsource = 'part'\nby = ['kit']\nfilter = 'off'",
        )
        .await;

        let answers = rig.get("parts?ids=3,1,2,4&partial=true").await.ok();
        assert_eq!(answers[0]["status"], 413);
        assert_eq!(ids(&answers[1]["row"]), (1..=10_000).collect::<Vec<_>>());
        assert_eq!([&answers[2]["row"], &answers[3]["row"]].map(ids), [vec![10_001], vec![]]);
        let refused = rig.get("parts/3?limit=1").await;
        refused.assert_problem(413, "too-large");
        assert_mentions(&refused.body, &["over 10000 rows"]);
    }

    /// Each way of asking for lists has its own SQL, and a union can change a value's type.
    async fn a_lists_rows_are_the_tables_own_however_it_is_asked_for(engine: Engine) {
        let db = Database::start(engine).await;
        let (kind, more, values) = db.pick(
            ("grade", "b bytea, j jsonb, f real, t timestamptz, c char(4)", r#"'\x00ff', '{"a": 1}', 3.1415927, '2020-01-02 03:04:05.5', 'a'"#),
            ("enum('low', 'high')", "b bit(9), j json, f float, t timestamp(3) null, c year, z int(5) zerofill, l longblob",
             r#"b'100000001', '{"a": 1}', 3.1415927, '2020-01-02 03:04:05.5', 2020, 7, x'00ff'"#),
            ("text", "b blob, j, f real, t datetime", "x'00ff', 7, 2.0, '2020-01-02'"),
        );
        let grade = db.pick("create type grade as enum ('low', 'high');", "", "");
        let rows = (1..=6).map(|id| {
            format!("({id}, {}, '{}', {values})", id % 2, if id < 3 { "high" } else { "low" })
        });
        db.run(&format!(
            "{grade} create table odd (id integer primary key, side integer, grade {kind}, {more});
             create index odd_side on odd (side); insert into odd values {}",
            rows.collect::<Vec<_>>().join(", ")
        ))
        .await;
        let list = |name, more| {
            format!("[lists.{name}]\nsource = 'odd'\nby = ['side']\norder_by = 'grade'\n{more}\n")
        };
        let settings = [
            "[tables.odd]\n".into(),
            list("whole", ""),
            list("limited", "limit = 5"),
            list("alone", ""),
        ];
        let rig = Rig::start(&db, &settings.concat()).await;

        let order = db.run("select id from odd where side = 1 order by grade, id").await;
        let expected = rig.batch("odd", order.iter().map(|row| row[0].clone())).await.ok();
        assert_eq!(rig.get("alone/1").await.ok(), expected);
        for name in ["whole", "limited"] {
            assert_eq!(rig.batch(name, [0, 1]).await.ok()[1], expected, "{name}");
        }
    }

    async fn lists_are_warmed_and_survive_a_restart_with_what_changed_meanwhile(engine: Engine) {
        let db = shop(engine, 6).await;
        let all = "[lists.all]\nsource = 'goods'\nby = []\nwarm = 'auto'";
        let mut rig = Rig::start(&db, &format!("{BY_CATEGORY}warm = 'auto'\n{all}")).await;
        for path in ["by_category/hot", "by_category/cold", "all"] {
            assert_eq!(rig.get(path).await.source(), Source::Hit, "{path}");
        }
        assert_eq!(
            ids(&rig.admin.get("/admin/cache/by_category/hot").await.ok()["row"]),
            [2, 4, 6]
        );
        assert_eq!(ids(&rig.admin.get("/admin/cache/all").await.ok()["row"]).len(), 6);

        rig.stop().await;
        db.run("delete from goods where id = 3").await;
        rig.configure("lists.by_category.warm = 'none'");
        rig.serve().await;
        assert_eq!(rig.get("by_category/hot").await.source(), Source::Hit);
        assert_eq!(ids(&rig.get("by_category/cold").await.ok()), [1, 5]);
        // A restored list is found by its members too.
        db.run("delete from goods where id = 4").await;
        assert_eq!(ids(&rig.get("by_category/hot").strict().await.ok()), [2, 6]);
    }

    async fn a_list_is_stale_or_its_fallback_when_the_database_is_not_to_be_asked(engine: Engine) {
        let db = shop(engine, 4).await;
        let rules = "[[lists.by_category.ttl_rules]]\ncolumn = 'id'\nequals = 4\nttl = '20s'";
        let rig =
            Rig::start(&db, &format!("{BY_CATEGORY}fallback = '[{{\"id\": 0}}]'\n{rules}")).await;
        rig.get("by_category/hot").await.ok();
        rig.degrade(json!({"mode": "cache_only"})).await;
        rig.advance(seconds(21)).await;

        let [held, other] = [rig.get("by_category/hot").await, rig.get("by_category/cold").await];
        assert_eq!((ids(&held.ok()), held.source()), (vec![2, 4], Source::Stale));
        assert_eq!((ids(&other.ok()), other.source()), (vec![0], Source::Fallback));
        rig.get("by_category/hot").strict().await.assert_unavailable();
    }
);

every_server!(
    async fn a_crowd_on_one_list_sends_one_query(engine: Engine) {
        let db = shop(engine, 4).await;
        let rig = Rig::start(&db, BY_CATEGORY).await;
        let hold = rig.hold_reads(&db).await;
        let calls: Vec<_> = (0..20).map(|_| rig.get("by_category/hot").spawn()).collect();
        rig.wait_for("tables/by_category/waiting", 20).await;
        hold.release().await;
        assert!(answers(calls).await.iter().all(|answer| ids(&answer.ok()) == [2, 4]));
        assert_eq!(rig.queries().await, 1);
    }

    async fn a_fleet_shares_lists_but_none_that_has_changed(engine: Engine) {
        let db = shop(engine, 4).await;
        let redis = Service::redis("").await;
        let fleet = Fleet::on(&db, &redis, BY_CATEGORY, 2).await;
        let [first, second] = &fleet.members[..] else { unreachable!() };
        first.batch("by_category", ["hot", "cold"]).await.ok();
        fleet::wait_for_rows(&redis, 2).await;

        db.run("delete from goods where id = 3").await;
        assert_eq!(second.get("by_category/none").await.ok(), json!([]));
        assert_eq!(second.get("by_category/hot").await.source(), Source::Shared);
        second.get("by_category/hot").strict().await.ok();
        assert_eq!(ids(&second.get("by_category/cold").await.ok()), [1]);
    }
);

sqlite!(
    async fn a_list_compares_as_its_column_does_and_not_as_an_index(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            "create table post (id integer primary key, author text check (author collate nocase <> ''), topic text collate nocase);
             create index by_author on post (author collate nocase); create index by_topic on post (topic collate nocase);
             insert into post values (1, 'bob', 'sea'), (2, 'Bob', 'Sea')",
        )
        .await;
        let mut rig = Rig::without_feed(
            &db,
            "lists.by_author = { source = 'post', by = ['author'] }\nlists.by_topic = { source = 'post', by = ['topic'] }",
        )
        .await;
        let refusal = outcome(rig.command(&["check"])).await.unwrap_err();
        assert_mentions(&refusal, &["no index leads with (author)"]);
        db.run("create index exactly on post (author, topic collate binary)").await;
        rig.serve().await;
        assert_eq!(ids(&rig.get("by_author/bob").await.ok()), [1]);
        assert_eq!(ids(&rig.get("by_topic/SEA").await.ok()), [1, 2]);
    }

    async fn check_warns_of_a_list_that_sorts_its_table(engine: Engine) {
        let db = shop(engine, 1).await;
        for (order_by, is_warned) in [("name", true), ("category desc", false), ("id", false)] {
            let list = format!(
                "lists.top = {{ source = 'goods', by = [], order_by = '{order_by}', limit = 1 }}"
            );
            let printed =
                outcome(Rig::without_feed(&db, &list).await.command(&["check"])).await.unwrap();
            assert_eq!(printed.contains("sorts the whole table"), is_warned, "{printed}");
        }
    }

    async fn a_long_list_counts_towards_an_answers_limit_however_little_is_taken(engine: Engine) {
        let db = shop(engine, 200).await;
        db.run("update goods set name = hex(zeroblob(10000))").await;
        let rig = Rig::start(&db, BY_CATEGORY).await;
        assert_eq!(rig.get("by_category?limit=0&ids=hot,hot").await.ok(), json!([[], []]));
        let many = format!("by_category?limit=0&ids={}", ["hot"; 1000].join(","));
        assert_mentions(&rig.get(&many).await.body, &["100000 rows at most"]);
    }

    async fn check_warns_of_a_list_that_serves_what_its_table_hides(engine: Engine) {
        let db = shop(engine, 1).await;
        let rig =
            Rig::without_feed(&db, &format!("[tables.goods]\ncolumns = ['id']\n{BY_CATEGORY}"))
                .await;
        let printed = outcome(rig.command(&["check"])).await.unwrap();
        assert_mentions(&printed, &["it serves name, category, which goods leaves out"]);
    }
);

mysql!(
    async fn an_index_that_the_planner_may_not_use_does_not_count(engine: Engine) {
        let db = shop(engine, 1).await;
        db.run(
            "alter table goods alter index goods_category /*!80000 invisible */ /*M! ignored */",
        )
        .await;
        let mut rig = Rig::without_feed(&db, BY_CATEGORY).await;
        assert_mentions(&rig.refusal().await, &["no index leads with (category)"]);
    }

    async fn the_audit_finds_a_list_that_changed_unseen(engine: Engine) {
        let db = shop(engine, 4).await;
        let rig = Rig::start(&db, &format!("feed.audit_one_in = 1\n{BY_CATEGORY}")).await;
        rig.get("by_category/hot").await.ok();
        db.run("set sql_log_bin = 0; delete from goods where id = 2").await;
        eventually("the audit to drop the list", async || {
            ids(&rig.get("by_category/hot").await.ok()) == [4]
        })
        .await;
        assert_eq!(rig.count("tables/by_category/audit/mismatches").await, 1);
    }
);

postgres!(
    /// PostgreSQL 18 computes such a column as it is read, and earlier ones store it.
    async fn a_list_may_be_sorted_by_a_generated_column(engine: Engine) {
        let db = shop(engine, 6).await;
        db.run(
            "do $$ begin execute 'alter table goods add size integer generated always as (length(name)) '
                 || case when current_setting('server_version_num')::int < 180000 then 'stored' else 'virtual' end; end $$",
        )
        .await;
        let rig = Rig::start(&db, &format!("{BY_CATEGORY}order_by = 'size'\nlimit = 2")).await;
        assert_eq!(ids(&rig.get("by_category/hot").await.ok()), [2, 4]);
        db.run("update goods set name = 'a' where id = 6").await;
        assert_eq!(ids(&rig.get("by_category/hot").strict().await.ok()), [6, 2]);
    }
);
