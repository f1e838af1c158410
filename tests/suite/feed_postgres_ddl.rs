//! DDL that changes no row costs no entry, and all other DDL still does.

use crate::prelude::*;
use crate::support::fleet::Fleet;
use crate::support::proxy::Gate;
use crate::support::services::Service;

const NAMED: &str = "tables.goods.columns = ['id', 'name']";

const HARMLESS: [&str; 9] = [
    "reindex table concurrently goods",
    "grant select (name) on goods to plain",
    "grant update on goods to plain",
    "alter table goods alter name set statistics 500",
    "alter table goods add column stock integer default 7",
    "create type mood as enum ('ok'); alter table goods add column mood mood",
    "alter table goods alter name set default 'unnamed'",
    "create unique index concurrently on goods (name, id)",
    "alter table goods add check (id > 0)",
];

async fn with_partitions(engine: Engine) -> Database {
    let db = Database::start(engine).await;
    db.run(
        "create table goods (id integer primary key, name text, category text) partition by range (id);
         create table low partition of goods for values from (1) to (100)",
    )
    .await;
    db.insert_goods("goods", 1..=3).await;
    db
}

/// Waits until the sidecar has described the table again, and polls by that description.
async fn wait_for_description(rig: &Rig) {
    rig.goods(1).strict().await;
    eventually("the catalog to be left alone", async || {
        let before = rig.proxy().count(Traffic::Definitions);
        tokio::time::sleep(millis(300)).await;
        rig.proxy().count(Traffic::Definitions) == before
    })
    .await;
}

/// Runs harmless DDL, and holds the reply to the sidecar's first, second or later look at the catalog.
async fn hold_look_after_harmless_ddl(rig: &Rig, db: &Database, looks: usize) -> Gate {
    let mut gate = rig.proxy().hold_next_reply(Traffic::Definitions);
    db.run("alter table goods add check (id > 0)").await;
    for _ in 1..looks {
        _ = tokio::time::timeout(millis(200), gate.reached()).await;
        gate = rig.proxy().hold_next_reply(Traffic::Definitions);
    }
    _ = tokio::time::timeout(millis(200), gate.reached()).await;
    gate
}

both_postgres_feeds!(
    async fn ddl_that_changes_no_row_drops_nothing(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let mut rig = Rig::start(&db, NAMED).await;
        rig.cache("goods", 1..=3).await;

        for (n, statement) in HARMLESS.iter().enumerate() {
            db.run(statement).await;
            db.rename(2, &format!("new {n}")).await;
            wait_for_description(&rig).await;
            rig.assert_current("goods/2", Some(&format!("new {n}"))).await;
            assert_eq!(rig.flushes("goods").await, 0, "{statement}");
        }
        rig.stop().await;
        rig.serve().await;
        rig.goods(3).await.assert_row("item 3", Source::Hit);
    }

    async fn truncate_just_after_harmless_ddl_is_not_taken_for_harmless(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let rig = Rig::start(&db, NAMED).await;
        for looks in 1..=6 {
            db.run("insert into goods (id, name) values (9, 'doomed')").await;
            wait_for_description(&rig).await;
            rig.assert_current("goods/9", Some("doomed")).await;

            let gate = hold_look_after_harmless_ddl(&rig, &db, looks).await;
            db.run("truncate goods").await;
            gate.open();
            wait_for_description(&rig).await;
            rig.assert_current("goods/9", None).await;
        }
    }

    async fn harmless_ddl_in_the_middle_of_a_description_drops_nothing(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let rig = Rig::start(&db, NAMED).await;
        for looks in 1..=6 {
            let gate = hold_look_after_harmless_ddl(&rig, &db, looks).await;
            db.run(&format!("alter table goods add column extra_{looks} integer")).await;
            // The feed sees the column before the description goes on, unless its own look is held.
            _ = tokio::time::timeout(millis(200), rig.goods(1).strict()).await;
            gate.open();
            wait_for_description(&rig).await;
            assert_eq!(rig.flushes("goods").await, 0, "after {looks} looks");
        }
    }

    async fn new_empty_partition_drops_nothing_and_is_followed(engine: Engine) {
        let db = with_partitions(engine).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=3).await;

        db.run("create table high partition of goods for values from (100) to (200)").await;
        wait_for_description(&rig).await;
        db.run("insert into high values (100, 'direct'); insert into goods values (101, 'routed')")
            .await;
        rig.goods(100).await.assert_name("direct");
        rig.goods(101).await.assert_name("routed");
        assert_eq!(rig.flushes("goods").await, 0);

        db.run("truncate high").await;
        rig.assert_current("goods/100", None).await;
    }

    async fn partition_that_gets_rows_before_it_is_known_is_followed(engine: Engine) {
        let db = with_partitions(engine).await;
        let rig = Rig::start(&db, "").await;

        for first in (100..1100).step_by(100) {
            let bounds = format!("for values from ({first}) to ({})", first + 100);
            db.run(&format!("create table p{first} partition of goods {bounds}")).await;
            // The insert comes at some point between the feed's first look and the new description.
            if first % 200 == 0 {
                assert_eq!(rig.goods(first).await.name(), None);
            }
            db.run(&format!("insert into p{first} values ({first}, 'early')")).await;
            rig.goods(first).await.assert_name("early");
            rig.settle().await;
        }
    }

    async fn change_that_is_undone_at_once_still_counts(engine: Engine) {
        let db = Database::with_goods(engine, 9).await;
        let rig = Rig::start(&db, NAMED).await;
        let also = "alter table goods set (fillfactor = 50); alter table goods reset (fillfactor); grant insert on goods to plain";

        for (id, change) in (1..).zip([
            &format!("alter table goods rename to hidden; delete from hidden where id = 1; alter table hidden rename to goods; {also}"),
            "alter table goods replica identity nothing; update goods set id = 102 where id = 2; alter table goods replica identity default",
            "alter table goods drop constraint goods_pkey; update goods set id = 103 where id = 3; alter table goods add primary key (id)",
            "alter table goods alter id type integer using case id when 4 then 104 else id end",
        ]) {
            rig.settle().await;
            rig.cache("goods", [id]).await;
            db.run(&format!("begin; {change}; commit")).await;
            rig.assert_current(&format!("goods/{id}"), None).await;
        }
    }

    async fn harmless_ddl_drops_nothing_in_a_fleet(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let redis = Service::redis("").await;
        let fleet = Fleet::on(&db, &redis, NAMED, 3).await;
        fleet.leader().await;
        let mut before = Vec::new();
        for member in &fleet.members {
            before.push(member.flushes("goods").await);
        }

        for (n, statement) in HARMLESS[..5].iter().enumerate() {
            db.run(statement).await;
            db.rename(2, &format!("new {n}")).await;
            for (member, before) in fleet.members.iter().zip(&before) {
                member.assert_current("goods/2", Some(&format!("new {n}"))).await;
                assert_eq!(member.flushes("goods").await, *before, "{statement}");
            }
        }
    }
);
