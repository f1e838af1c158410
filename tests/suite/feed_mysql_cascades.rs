//! The binlog leaves cascades out, so they are followed by their foreign keys.

use crate::prelude::*;

/// Customer `n` has the orders `n0` and `n1`, and order `m` has the line `m`. Customer 9 has none.
async fn with_orders(engine: Engine) -> Database {
    let db = Database::start(engine).await;
    db.run(
        r#"create table customers (id int primary key);
           create table coupons (code varchar(20) primary key);
           create table orders (id int primary key, customer int,
               foreign key (customer) references customers (id) on delete cascade on update cascade);
           create table "lines" (id int primary key, name text, ordered int, coupon varchar(20),
               foreign key (ordered) references orders (id) on delete cascade,
               foreign key (coupon) references coupons (code) on delete set null on update cascade);
           insert into customers values (1), (2), (3), (9);
           insert into coupons values ('Café'), ('tea');
           insert into orders values (10, 1), (11, 1), (20, 2), (21, 2), (30, 3), (31, 3);
           insert into "lines" select id, 'line', id, if(id = 30, 'CAFE', 'tea') from orders"#,
    )
    .await;
    db
}

const LINES: [u64; 6] = [10, 11, 20, 21, 30, 31];

mysql!(
    async fn cascade_costs_only_the_rows_that_it_reaches(engine: Engine) {
        let db = with_orders(engine).await;
        // The foreign keys need not be served.
        let rig = Rig::start(&db, "tables.lines.columns = ['id', 'name']").await;
        rig.cache("lines", LINES).await;

        db.run("delete from customers where id = 9; insert into orders values (40, 3)").await;
        assert_eq!(rig.flushes("lines").await, 0);
        assert_eq!(rig.count("tables/lines/feed/changes").await, 0);

        db.run("delete from orders where id = 10; delete from customers where id = 2").await;
        for line in [10, 20, 21] {
            rig.assert_current(&format!("lines/{line}"), None).await;
        }
        assert_eq!(rig.get("lines/11").await.ok(), json!({ "id": 11, "name": "line" }));
        assert_eq!(rig.count("tables/lines/feed/changes").await, 3);
        assert_eq!(rig.flushes("lines").await, 0);
    }

    async fn deletes_from_system_versioned_tables_are_followed(engine: Engine) {
        let db = Database::start(engine).await;
        let versioned = if db.is_mariadb() { "with system versioning" } else { "" };
        db.run(&format!(
            "create table makers (id int primary key, name text) {versioned};
             create table goods (id int primary key, name text, maker int,
                 foreign key (maker) references makers (id) on delete cascade);
             insert into makers values (1, 'maker'), (2, 'maker');
             insert into goods values (1, 'item', 1), (2, 'item', 2)"
        ))
        .await;
        let rig = Rig::start(&db, "tables.goods = {}\ntables.makers.key = ['id']").await;
        rig.cache("makers", [1, 2]).await;
        rig.cache("goods", [1, 2]).await;

        db.run("delete from makers where id = 1").await;
        rig.assert_current("makers/1", None).await;
        rig.assert_current("goods/1", None).await;
        rig.goods(2).await.assert_row("item", Source::Hit);
    }

    async fn rows_are_served_where_their_foreign_keys_may_not_be_read(engine: Engine) {
        let db = with_orders(engine).await;
        db.run(&format!(
            r#"create user narrow identified by '{PASSWORD}';
               grant replication slave, replication client on *.* to narrow;
               grant select (id, name), insert on "lines" to narrow;
               grant select on orders to narrow; grant select on customers to narrow;
               grant select on coupons to narrow"#
        ))
        .await;
        let mut rig = Rig::new(&db, "narrow", "tables.lines.columns = ['id', 'name']").await;
        rig.serve().await;
        rig.cache("lines", LINES).await;
        db.run("delete from customers where id = 2").await;
        rig.assert_current("lines/20", None).await;

        // A right that goes while it runs is done without, too.
        db.run(r#"grant select on "lines" to narrow"#).await;
        rig.stop().await;
        rig.serve().await;
        db.run(r#"revoke select on orders from narrow; update "lines" set name = 'new'"#).await;
        retry("the row", async || {
            let answer = rig.get("lines/10").strict().await;
            if answer.body.contains("new") { Ok(()) } else { Err(answer.body) }
        })
        .await;
    }

    async fn row_is_found_after_its_parent_has_moved(engine: Engine) {
        let db = with_orders(engine).await;
        let rig = Rig::start(&db, "[tables.lines]").await;

        for (line, moved) in [
            (10, "update orders set customer = 9 where id = 10"),
            (20, "update customers set id = 9 where id = 2"),
            (
                30,
                "set binlog_row_image = MINIMAL; insert into customers values (9); update orders set customer = 9 where id = 30",
            ),
        ] {
            rig.cache("lines", LINES).await;
            db.run(moved).await;
            rig.assert_current(&format!("lines/{line}"), Some("line")).await;
            db.run("delete from customers where id = 9").await;
            rig.assert_current(&format!("lines/{line}"), None).await;
        }
        assert_eq!(rig.flushes("lines").await, 0);
    }

    async fn text_foreign_key_is_compared_as_its_collation_does(engine: Engine) {
        let db = with_orders(engine).await;
        let rig = Rig::start(&db, "[tables.lines]").await;
        rig.cache("lines", LINES).await;

        db.run("update coupons set code = 'milk' where code = 'café'").await;
        assert_eq!(rig.get("lines/30").strict().await.ok()["coupon"], "milk");
        db.run("delete from coupons where code = 'MILK'").await;
        assert_eq!(rig.get("lines/30").strict().await.ok()["coupon"], Value::Null);
        assert_eq!(rig.count("tables/lines/feed/changes").await, 2);
        assert_eq!(rig.flushes("lines").await, 0);
    }

    async fn cascade_that_can_bring_rows_in_is_followed(engine: Engine) {
        let db = with_orders(engine).await;
        let settings = "
            tables.plain = { source = 'lines', where = 'coupon is null' }
            lists.by_coupon = { source = 'lines', by = ['coupon'] }
            lists.by_order = { source = 'lines', by = ['ordered'], limit = 5 }";
        let rig = Rig::start(&db, settings).await;
        let length = async |path| rig.get(path).strict().await.ok().as_array().unwrap().len();
        assert_eq!((length("by_coupon/tea").await, length("by_coupon/milk").await), (5, 0));
        assert_eq!((length("by_order/10").await, length("by_order/20").await), (1, 1));

        db.run("delete from customers where id = 1").await;
        assert_eq!((length("by_coupon/tea").await, length("by_order/10").await), (3, 0));
        assert_eq!(rig.get("by_order/20").await.source(), Source::Hit);
        db.run("update coupons set code = 'milk' where code = 'tea'").await;
        assert_eq!((length("by_coupon/tea").await, length("by_coupon/milk").await), (0, 3));
        rig.assert_current("plain/20", None).await;
        db.run("delete from coupons").await;
        rig.get("plain/20").await.assert_name("line");
    }

    async fn load_that_a_cascade_overtakes_is_not_kept(engine: Engine) {
        let db = with_orders(engine).await;
        let rig = Rig::start(&db, "[tables.lines]").await;
        let gate = rig.proxy().hold_next_reply(Traffic::Rows);
        let early = rig.get("lines/10").spawn();
        gate.reached().await;

        db.run("delete from customers where id = 1").await;
        rig.get("lines/12").await.assert_absent(Source::Filter);
        gate.open();
        early.await.unwrap();
        assert_eq!(rig.get("lines/10").await.name(), None);
    }

    async fn cascade_down_a_tree_drops_the_table_and_set_null_does_not(engine: Engine) {
        let db = Database::start(engine).await;
        for (table, action) in [("replies", "cascade"), ("staff", "set null")] {
            db.run(&format!(
                "create table {table} (id int primary key, name text, above int,
                     foreign key (above) references {table} (id) on delete {action});
                 insert into {table} values (1, 'top', null), (2, 'middle', 1), (3, 'bottom', 2)"
            ))
            .await;
        }
        let rig = Rig::start(&db, "tables = { replies = {}, staff = {} }").await;
        rig.cache("replies", [3]).await;
        rig.cache("staff", [2, 3]).await;

        db.run("delete from replies where id = 1; delete from staff where id = 1").await;
        rig.assert_current("replies/3", None).await;
        assert_eq!(rig.status("tables/replies/feed/flush_causes").await, json!({ "cascade": 1 }));
        assert_eq!(rig.get("staff/2").await.ok()["above"], Value::Null);
        rig.get("staff/3").await.assert_row("bottom", Source::Hit);
    }

    async fn rows_from_a_snapshot_are_found_by_a_cascade(engine: Engine) {
        let db = with_orders(engine).await;
        let mut rig = Rig::start(&db, "[tables.lines]").await;
        rig.cache("lines", LINES).await;
        rig.stop().await;
        db.run("delete from customers where id = 1").await;
        rig.serve().await;

        rig.assert_current("lines/10", None).await;
        rig.get("lines/20").await.assert_row("line", Source::Hit);
    }
);
