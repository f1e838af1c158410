//! Views that are followed through the tables that they read.

use crate::prelude::*;

const STOCK: &str = "select f.id as film_id, count(i.id) as copies, sum(case when s.is_open = 1 then 1 else 0 end) as on_hand
    from film f left join inventory i on i.film_id = f.id left join store s on s.id = i.store_id group by f.id";
const SETTINGS: &str = "[tables.stock]\nkey = ['film_id']\ndepends_on = { film = ['id'], inventory = ['film_id'], store = '*' }\n";

async fn rentals(engine: Engine) -> Database {
    let db = Database::start(engine).await;
    db.run(&format!(
        "create table film (id integer primary key); create table store (id integer primary key, is_open integer);
         create table inventory (id integer primary key, film_id integer, store_id integer);
         create table other (id integer primary key); create index inventory_film on inventory (film_id);
         insert into film values (1), (2), (3); insert into store values (1, 1);
         insert into inventory values (1, 1, 1), (2, 1, 1), (3, 3, 1);
         create view stock as {STOCK}"
    ))
    .await;
    if engine == Engine::Mysql {
        db.run(&format!("grant show view on shop.* to {READER}")).await;
    }
    db
}

async fn copies(rig: &Rig) -> Value {
    let rows = rig.batch("stock", [1, 2, 4]).strict().await.ok();
    rows.as_array().unwrap().iter().map(|row| row["copies"].clone()).collect()
}

every_feed!(
    async fn a_change_to_a_table_drops_only_the_views_rows_that_it_goes_into(engine: Engine) {
        let db = rentals(engine).await;
        let rig = Rig::start(&db, SETTINGS).await;
        assert_eq!(rig.status("tables/stock/feed/coverage").await, "keys");
        assert_eq!(copies(&rig).await, json!([2, 0, null]));
        rig.get("stock/3").await.ok();
        for (change, expected) in [
            ("insert into inventory values (4, 2, 1)", json!([2, 1, null])),
            ("update inventory set film_id = 2 where id = 1", json!([1, 2, null])),
            ("delete from inventory where id = 2", json!([0, 2, null])),
            ("insert into film values (4)", json!([0, 2, 0])),
            ("insert into other values (1)", json!([0, 2, 0])),
        ] {
            db.run(change).await;
            assert_eq!(copies(&rig).await, expected, "{change}");
            assert_eq!(rig.get("stock/3").await.source(), Source::Hit, "{change}");
        }
        db.run("update store set is_open = 0").await;
        assert_eq!(rig.get("stock/3").strict().await.ok()["on_hand"], 0);
    }

    async fn a_redefined_view_is_noticed_and_checked_again(engine: Engine) {
        let db = rentals(engine).await;
        db.run("create view shown as select * from stock").await;
        let rig = Rig::start(&db, &format!("{SETTINGS}source = 'shown'")).await;
        assert_eq!(copies(&rig).await, json!([2, 0, null]));
        let replace = db.pick(
            "create or replace view",
            "create or replace view",
            "drop view stock; create view",
        );

        db.run(&format!(
            "begin; {replace} stock as {}; commit",
            STOCK.replace("count(i.id)", "count(i.id) + 10")
        ))
        .await;
        assert_eq!(copies(&rig).await, json!([12, 10, null]));
        let wider = STOCK.replace("count(i.id)", "(select count(*) from other)");
        db.run(&format!("begin; {replace} stock as {wider}; commit")).await;
        rig.get("stock/1").strict().await.assert_unavailable();
        eventually("the status to name the table", async || {
            rig.status("tables/stock/problem")
                .await
                .as_str()
                .is_some_and(|it| it.contains(".other"))
        })
        .await;
    }
);

every_database!(
    async fn check_refuses_a_depends_on_that_does_not_fit_the_view(engine: Engine) {
        let db = rentals(engine).await;
        db.run("create view shown as select * from stock; create table tag (name varchar(9) primary key)").await;
        for (source, depends_on, cause) in [
            ("stock", "film = ['id'], inventory = ['film_id']", "also reads"),
            ("shown", "film = ['id'], store = '*'", ".inventory; add it"),
            ("shown", "stock = ['film_id']", "name the tables that it reads"),
            ("stock", "film = ['id'], inventory = ['nope'], store = '*'", "has no column nope"),
            (
                "stock",
                "film = ['id'], inventory = ['id', 'film_id'], store = '*'",
                "one for each part",
            ),
            (
                "stock",
                "film = ['id'], inventory = '*', store = '*', tag = ['name']",
                "doesn't compare as",
            ),
            (
                "stock",
                "film = ['id'], inventory = ['id'], store = '*'",
                "holds its key in film_id, and not in id",
            ),
            ("stock", "film = ['id'], inventry = '*'", "depends_on: there is no table"),
            ("inventory", "film = ['id']", "is not a view"),
        ] {
            let key = if source == "inventory" { "id" } else { "film_id" };
            let settings = format!(
                "[tables.v]\nsource = '{source}'\nkey = ['{key}']\ndepends_on = {{ {depends_on} }}"
            );
            let rig = Rig::new(&db, READER, &settings).await;
            assert_mentions(
                &outcome(rig.command(&["check"])).await.unwrap_err(),
                &["tables.v", cause],
            );
        }
    }

    async fn a_view_that_reads_more_than_tables_is_not_followed(engine: Engine) {
        let db = rentals(engine).await;
        let doubtful: &[&str] = db.pick(
            &[
                "now()",
                "current_date",
                "random()",
                "(id || '')::timestamp",
                "twice(id)",
                "(select count(*) from pg_class)",
                "id::regclass::text",
            ],
            &["now()", "rand()", "connection_id()", "twice(id)"],
            &["random()", "date('now')", "current_timestamp"],
        );
        let function = db.pick(
            "create function twice(n integer) returns integer immutable language sql as 'select 2 * n'",
            "create function twice(n integer) returns integer deterministic return 2 * n; grant execute on shop.* to reader",
            "select 1",
        );
        db.run(function).await;
        let mut settings = SETTINGS.to_owned();
        for (n, value) in doubtful.iter().enumerate() {
            db.run(&format!("create view v{n} as select id, {value} as x from film")).await;
            settings +=
                &format!("[tables.v{n}]\nkey = ['id']\nfilter = 'off'\ndepends_on.film = ['id']\n");
        }
        let rig = Rig::start(&db, &settings).await;
        for (n, value) in doubtful.iter().enumerate() {
            let feed = rig.status(&format!("tables/v{n}/feed")).await;
            assert!(
                feed["coverage"] == "none"
                    && feed["advice"].as_str().unwrap().contains("not proved"),
                "{value}: {feed}"
            );
        }
    }

    async fn a_list_may_be_of_a_view(engine: Engine) {
        let db = rentals(engine).await;
        db.run("create view held as select i.film_id, i.id, s.is_open from inventory i join store s on s.id = i.store_id").await;
        let settings = "[lists.held]\nby = ['film_id']\norder_by = 'id desc'\ndepends_on = { inventory = ['film_id'], store = '*' }";
        let rig = Rig::start(&db, settings).await;
        rig.batch("held", [1, 3]).await.ok();
        db.run("insert into inventory values (9, 1, 1)").await;
        assert_eq!(crate::lists::ids(&rig.get("held/1").strict().await.ok()), [9, 2, 1]);
        assert_eq!(rig.get("held/3").await.source(), Source::Hit);
    }
);

logical!(
    /// The log names an updated or deleted row by its primary key alone.
    async fn a_views_row_is_found_by_the_rows_that_went_into_it(engine: Engine) {
        let db = rentals(engine).await;
        db.run(&format!(
            "insert into inventory select n, 1, 1 from {};
             create view missing as select id from film where not exists (select from inventory where film_id = film.id)",
            series(10, 1009)
        ))
        .await;
        let missing = "[tables.missing]\nkey = ['id']\ndepends_on = { film = ['id'], inventory = ['film_id'] }";
        let rig = Rig::start(&db, &format!("{SETTINGS}{missing}")).await;
        assert_eq!(copies(&rig).await, json!([1002, 0, null]));
        assert_eq!(rig.get("stock/3").await.body, r#"{"film_id":3,"copies":1,"on_hand":1}"#);
        rig.get("missing/3").await.assert_problem(404, "absent");

        // Film 1 has too many copies to list.
        db.run("delete from inventory where id = 500").await;
        assert_eq!(copies(&rig).await, json!([1001, 0, null]));
        assert_eq!(rig.get("stock/3").await.source(), Source::Hit);
        db.run("delete from inventory where id = 3").await;
        assert_eq!(rig.get("missing/3").await.ok(), json!({"id": 3}));

        // A row that was being read while one of its ingredients left is not kept.
        rig.admin.delete("/admin/cache/stock/2").await.ok();
        db.run("insert into inventory values (4, 2, 1)").await;
        rig.get("missing/2").strict().await.assert_problem(404, "absent");
        let fill = rig.proxy().hold_next_reply(Traffic::Rows);
        let early = rig.get("stock/2").spawn();
        fill.reached().await;
        db.run("delete from inventory where id = 4").await;
        rig.get("missing/2").strict().await.ok();
        fill.open();
        early.await.unwrap().ok();
        assert_eq!(rig.get("stock/2").await.ok()["copies"], 0);
    }

    async fn where_those_rows_cannot_be_read_an_update_drops_the_view_and_check_says_why(
        engine: Engine,
    ) {
        let hidden = format!(
            "revoke select on inventory from {READER}; grant select (id) on inventory to {READER}"
        );
        for obstacle in ["drop index inventory_film", &hidden] {
            let db = rentals(engine).await;
            db.run(obstacle).await;
            let rig = Rig::start(&db, SETTINGS).await;
            assert_eq!(copies(&rig).await, json!([2, 0, null]));
            db.run("update inventory set film_id = 2 where id = 1").await;
            assert_eq!(copies(&rig).await, json!([1, 1, null]));
            let advice = "ALTER TABLE public.inventory REPLICA IDENTITY FULL";
            assert_mentions(&outcome(rig.command(&["check"])).await.unwrap(), &[advice]);
        }
    }
);
