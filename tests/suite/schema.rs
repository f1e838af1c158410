//! Schema changes are picked up with no restart, and never fail the application's writes.

use tokio_util::task::AbortOnDropHandle;

use crate::prelude::*;

/// Reads rows 2 to 50, all of which exist, until it is dropped. Ends only on a wrong answer.
fn background_reads(rig: &Rig) -> AbortOnDropHandle<()> {
    let client = (**rig).clone();
    AbortOnDropHandle::new(tokio::spawn(async move {
        for id in (2..=50).cycle() {
            let answer = client.goods(id).await;
            assert!(answer.status == 503 || answer.ok()["id"] == id, "{answer:?}");
        }
    }))
}

async fn wait_for_row(rig: &Rig, expected: Value) {
    retry(&format!("row 1 to be {expected}"), async || match rig.goods(1).await {
        answer if answer.status == 200 && answer.json() == expected => Ok(()),
        answer => Err(format!("{answer:?}")),
    })
    .await;
}

every_feed!(
    async fn columns_may_be_added_dropped_and_retyped_under_load(engine: Engine) {
        let db = Database::with_goods(engine, 50).await;
        let rig = Rig::start(&db, "").await;
        rig.goods(1).await.ok();
        let load = background_reads(&rig);

        db.run("alter table goods add stock integer default 5").await;
        wait_for_row(&rig, json!({"id": 1, "name": "item 1", "category": "cold", "stock": 5}))
            .await;
        db.run("alter table goods drop column category").await;
        wait_for_row(&rig, json!({"id": 1, "name": "item 1", "stock": 5})).await;
        db.run(db.pick(
            "alter table goods alter stock type text",
            "alter table goods modify stock varchar(9) first",
            "alter table goods drop column stock; alter table goods add stock text default '5'",
        ))
        .await;
        wait_for_row(&rig, json!({"id": 1, "name": "item 1", "stock": "5"})).await;

        db.rename(1, "new").await;
        rig.assert_current("goods/1", Some("new")).await;
        assert!(!load.is_finished(), "{:?}", load.await);
    }

    async fn strict_read_sees_a_schema_change_at_once(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.goods(1).await.ok();

        db.run("alter table goods add stock integer default 5").await;
        let answer = rig.goods(1).strict().await;
        assert!(answer.status == 503 || answer.ok()["stock"] == 5, "{answer:?}");
    }

    async fn recreated_table_is_served_afresh(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1, 2, 11]).await;

        db.run(
            "create table next (name varchar(20), id integer primary key);
             insert into next values ('rebuilt', 1), ('rebuilt', 11);
             drop table goods;
             alter table next rename to goods",
        )
        .await;
        wait_for_row(&rig, json!({"id": 1, "name": "rebuilt"})).await;
        rig.goods(11).await.assert_name("rebuilt");
        assert_eq!(rig.goods(2).await.name(), None);

        // The new table has no triggers, and the sidecar must not count on any.
        db.rename(1, "new").await;
        rig.assert_current("goods/1", Some("new")).await;
        rig.install_feed().await.unwrap();
        rig.wait_for("tables/goods/feed/coverage", "keys").await;
    }

    async fn renamed_key_column_fails_no_write_and_hides_no_change(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.goods(1).await.ok();

        db.run("alter table goods rename column id to sku").await;
        wait_for_row(&rig, json!({"sku": 1, "name": "item 1", "category": "cold"})).await;
        rig.cache("goods", [1, 2, 11]).await;
        db.run(
            "update goods set name = 'new' where sku = 1;
             delete from goods where sku = 2;
             insert into goods values (11, 'inserted', '')",
        )
        .await;

        rig.goods(11).await.assert_name("inserted");
        rig.assert_current("goods/1", Some("new")).await;
        rig.assert_current("goods/2", None).await;
    }

    async fn dropped_table_is_an_error_and_not_an_absence(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.goods(1).await.ok();

        db.run("drop table goods").await;
        eventually("the row to go", async || rig.goods(1).await.status != 200).await;
        rig.goods(1).await.assert_unavailable();
        rig.goods(2).await.assert_unavailable();
        db.create_goods("goods", 10).await;
        rig.wait_for_name("goods/2", Some("item 2")).await;
    }
);

every_trigger_feed!(
    async fn dropped_trigger_ends_trust_in_the_feed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1, 11]).await;

        let list =
            "select 'drop trigger \"' || name || '\"' from sqlite_master where type = 'trigger'";
        let drops = db.run(db.pick("select 'drop trigger ' || tgname || ' on goods' from pg_trigger where tgname ~ '^seawall.*(insert|update)'", "", list)).await;
        db.run(&drops.concat().join(";")).await;
        db.rename(1, "new").await;
        db.insert_goods("goods", 11..=11).await;

        rig.goods(11).await.assert_name("item 11");
        rig.assert_current("goods/1", Some("new")).await;
        assert_ne!(rig.status("tables/goods/feed/coverage").await, "keys");
    }

    async fn feed_may_be_installed_and_removed_while_serving(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start_without_feed(&db, "").await;
        rig.cache("goods", [1, 11]).await;
        db.rename(1, "before").await;
        db.insert_goods("goods", 11..=11).await;

        rig.install_feed().await.unwrap();
        rig.wait_for("tables/goods/feed/coverage", "keys").await;
        rig.assert_current("goods/1", Some("before")).await;
        rig.goods(11).await.assert_name("item 11");

        rig.uninstall_feed().await.unwrap();
        db.rename(1, "between").await;
        rig.install_feed().await.unwrap();
        rig.wait_for_name("goods/1", Some("between")).await;

        rig.uninstall_feed().await.unwrap();
        rig.wait_for("tables/goods/feed/coverage", db.pick("none", "", "table")).await;
    }

    async fn installing_again_disturbs_no_running_sidecar(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.goods(1).await.ok();

        rig.install_feed().await.unwrap();
        rig.goods(1).strict().await.assert_row("item 1", Source::Hit);
    }
);

every_server_feed!(
    async fn a_description_that_hangs_holds_up_no_other_table(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        db.run("create table notes (id integer primary key); insert into notes values (1)").await;
        let rig = Rig::start(&db, "[tables.goods]\n[tables.notes]").await;
        rig.cache("goods", [1, 2]).await;
        rig.cache("notes", [1]).await;

        let descriptions = rig.proxy().hold_requests(Traffic::Other);
        db.run("alter table notes add column name varchar(9) default 'added'").await;
        descriptions.reached().await;
        db.rename(1, "new").await;
        rig.assert_current("goods/1", Some("new")).await;
        rig.goods(2).strict().await.assert_row("item 2", Source::Hit);

        // Until then a strict read could only be answered without the new column.
        let strict = rig.get("notes/1").strict().spawn();
        rig.goods(2).strict().await.assert_name("item 2");
        descriptions.open();
        strict.await.unwrap().assert_name("added");
    }

    async fn tables_are_described_though_no_new_connection_is_allowed(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1]).await;

        let lock = db.pick("alter role {} nologin", "alter user {} account lock", "");
        db.run(&lock.replace("{}", READER)).await;
        db.run("alter table goods add column added integer default 7").await;
        assert_eq!(rig.goods(1).strict().await.ok()["added"], 7);
        rig.cache("goods", [1]).await;
        rig.goods(1).await.assert_row("item 1", Source::Hit);
    }

    async fn a_strict_read_has_the_new_column_after_every_connection_was_cut(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let rig = Rig::start(&db, "").await;
        for column in ["first_added", "second_added"] {
            db.run(&format!("alter table goods add column {column} integer default 7")).await;
            assert_eq!(rig.goods(1).strict().await.ok()[column], 7);
            rig.proxy().cut();
            db.rename(2, column).await;
            rig.wait_for_name("goods/2", Some(column)).await;
        }
    }
);
