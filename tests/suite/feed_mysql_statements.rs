//! Statements in the binlog cost only the tables that they change.

use crate::prelude::*;

const AS_STATEMENT: &str = "set binlog_format = STATEMENT";

async fn with_heartbeat(engine: Engine) -> Database {
    let db = Database::with_goods(engine, 2).await;
    db.run("create database ops; create table ops.beat (id int primary key, at varchar(40))").await;
    db
}

async fn beat(db: &Database) {
    db.run(&format!("{AS_STATEMENT}; replace into ops.beat (id, at) values (1, now(6))")).await;
}

mysql!(
    async fn statements_about_other_things_drop_nothing(engine: Engine) {
        let db = with_heartbeat(engine).await;
        for table in ["user", r#""order-lines""#, r#""größe""#, "ops.goods", "other"] {
            db.create_goods(table, 1).await;
        }
        let names = ["goods", "user", "lines", "sizes"];
        let settings = "tables = { goods = {}, user = {}, lines = { source = 'order-lines' }, sizes = { source = 'größe' } }";
        let rig = Rig::start(&db, settings).await;

        let password = if db.is_mariadb() { "password('p')" } else { "'p'" };
        for statement in [
            "create user visitor identified by 'it''s'",
            &format!("set password for visitor = {password}"),
            "/*!40000 ALTER TABLE `other` DISABLE KEYS */",
            "/*!40000 ALTER TABLE `goods` ENABLE KEYS */",
            "truncate ops.goods",
            "use ops; truncate goods",
            "create table t2 like goods",
            "create table notes (id int, goods text comment 'select a user')",
            "create view cheap as select * from goods",
            "create trigger t before insert on other for each row update goods set name = 'x'",
            "create index by_name on goods (name)",
            "alter table other add user int",
            "rename table t2 to t3; drop table t3",
            "drop user visitor; drop database ops",
        ] {
            db.run(statement).await;
            for name in names {
                assert_eq!(rig.flushes(name).await, 0, "{name} after {statement}");
            }
        }

        db.run(r#"truncate "order-lines"; truncate `größe`"#).await;
        rig.assert_current("lines/1", None).await;
        rig.assert_current("sizes/1", None).await;
        assert_eq!(rig.flushes("goods").await, 0);
    }

    async fn table_is_found_whatever_comments_and_modes_hide_its_name(engine: Engine) {
        let db = with_heartbeat(engine).await;
        db.create_goods("ops.goods", 1).await;
        let rig = Rig::start(&db, "").await;

        for statement in [
            "truncate /*!99999 ops. */ goods",
            "truncate /*M!999999 ops. */ goods",
            "truncate /*!99999 /* inner */ ops. */ goods",
            "use ops; truncate /*!40000 shop. */ goods",
            "use ops; prepare s from 'truncate /*!99999 ops. */ shop.goods'; execute s",
            "set names latin1; truncate /* é */ goods",
        ] {
            db.run("replace into goods values (1, 'back', '')").await;
            rig.assert_current("goods/1", Some("back")).await;
            rig.settle().await;
            rig.cache("goods", [1]).await;
            db.run(statement).await;
            assert_eq!(rig.goods(1).strict().await.name(), None, "{statement}");
        }
    }

    async fn heartbeat_in_statement_format_drops_nothing(engine: Engine) {
        let db = with_heartbeat(engine).await;
        let rig = Rig::start(&db, "").await;
        for _ in 0..3 {
            beat(&db).await;
            assert_eq!(rig.flushes("goods").await, 0);
        }
    }

    async fn heartbeat_beside_triggers_and_views_needs_the_right_to_see_them(engine: Engine) {
        let db = with_heartbeat(engine).await;
        db.run(
            "create table shop.beat like ops.beat; create view names as select name from goods;
             create trigger t before update on goods for each row set new.category = 'changed';
             update names set name = 'new'",
        )
        .await;
        let beat = format!("{AS_STATEMENT}; replace into shop.beat values (1, now())");
        let mut rig = Rig::start(&db, "").await;
        db.run(&beat).await;
        assert_eq!(rig.flushes("goods").await, 1);
        assert_eq!(rig.status("tables/goods/feed/flush_causes").await, json!({ "statement": 1 }));

        rig.kill();
        db.run(&format!("grant trigger on shop.beat to {READER}")).await;
        rig.serve().await;
        for _ in 0..3 {
            db.run(&beat).await;
            assert_eq!(rig.flushes("goods").await, 0);
        }
    }

    async fn write_that_goes_on_to_a_served_table_is_followed(engine: Engine) {
        for has_rights in [false, true] {
            let db = with_heartbeat(engine).await;
            if has_rights {
                db.run(&format!("grant trigger on *.* to {READER}")).await;
            }
            let rig = Rig::start(&db, "").await;
            beat(&db).await;
            let trigger = "create trigger ops.t after insert on ops.beat for each row update shop.goods set name = new.at";
            let function = "create function ops.f() returns int deterministic begin update shop.goods set name = 'function'; return 1; end";
            db.run(&format!("{function}; create view ops.alias as select * from shop.goods")).await;

            for (name, statements) in [
                ("view", "update ops.alias set name = 'view'".to_owned()),
                ("function", "use ops; update beat set at = f()".into()),
                (
                    "gone",
                    format!(
                        "{trigger}; insert into ops.beat values (2, 'gone'); drop trigger ops.t"
                    ),
                ),
                ("trigger", format!("{trigger}; insert into ops.beat values (3, 'trigger')")),
            ] {
                rig.cache("goods", [1]).await;
                // The feed reads them only once they have all run.
                let gate = rig.proxy().hold_feed();
                gate.reached().await;
                db.run(&format!("{AS_STATEMENT}; {statements}")).await;
                gate.open();
                rig.assert_current("goods/1", Some(name)).await;
            }
        }
    }

    async fn write_to_a_table_with_a_compressed_column_drops_only_its_key(engine: Engine) {
        let db = Database::start(engine).await;
        let compressed = if db.is_mariadb() { "compressed" } else { "" };
        db.run(&format!(
            "create table pages (short varchar(255) {compressed}, tiny varchar(20) character set latin1 {compressed},
                 body mediumtext {compressed}, id int primary key, name text);
             insert into pages values (repeat('a', 200), 'b', repeat('c', 9000), 1, 'old'), ('', null, '', 2, 'old')"
        ))
        .await;
        let rig = Rig::start(&db, "[tables.pages]").await;
        rig.cache("pages", [1, 2]).await;

        db.run("update pages set body = repeat('d', 9000), name = 'new' where id = 1").await;
        rig.assert_current("pages/1", Some("new")).await;
        rig.get("pages/2").await.assert_row("old", Source::Hit);
    }

    async fn change_to_a_column_of_any_type_is_told_from_no_change(engine: Engine) {
        let db = Database::start(engine).await;
        let many: Vec<_> = (0..300).map(|n| format!("'v{n}'")).collect();
        let large_enum = format!("enum({})", many.join(","));
        let types = [
            ("tinyint", "1"),
            ("mediumint", "-1"),
            ("bigint unsigned", "5"),
            ("float", "0.5"),
            ("double", "0.25"),
            ("decimal(65, 30)", "1.5"),
            ("decimal(9, 0)", "7"),
            ("decimal(3, 3)", "0.5"),
            ("bit(1)", "1"),
            ("bit(64)", "9"),
            ("bit(9)", "9"),
            ("year", "2006"),
            ("date", "'2006-02-15'"),
            ("time", "'-1:2:3'"),
            ("time(1)", "'-1:2:3.4'"),
            ("time(6)", "'1:2:3'"),
            ("datetime", "now()"),
            ("datetime(3)", "now()"),
            ("timestamp(5)", "now()"),
            ("char(1)", "'a'"),
            ("char(255)", "'a'"),
            ("char(64)", "'é'"),
            ("binary(255)", "'a'"),
            ("varchar(63)", "'a'"),
            ("varchar(64)", "'a'"),
            ("tinyblob", "'a'"),
            ("longtext", "'a'"),
            ("json", "'[1]'"),
            ("point", "point(1, 2)"),
            (&large_enum, "'v299'"),
            ("set('a','b','c','d','e','f','g','h','i')", "'i'"),
        ];
        let columns: String =
            types.iter().zip(0..).map(|((kind, _), n)| format!("c{n} {kind} null, ")).collect();
        db.run(&format!("create table wide ({columns} id int primary key); insert into wide (id) values (1), (2)")).await;
        let rig =
            Rig::start(&db, "tables = { wide = {}, ids = { source = 'wide', columns = ['id'] } }")
                .await;

        for ((kind, value), n) in types.iter().zip(0..) {
            rig.cache("wide", [1, 2]).await;
            db.run(&format!("update wide set c{n} = {value}")).await;
            let row = rig.get("wide/2").strict().await.ok();
            assert_ne!(row[format!("c{n}")], Value::Null, "{kind:.40}");
        }
        db.run("set session binlog_row_image = MINIMAL; update wide set c27 = json_set(c27, '$[0]', 2)").await;
        assert_eq!(rig.get("wide/2").strict().await.ok()["c27"], json!([2]));
        if !db.is_mariadb() {
            db.run("set binlog_row_value_options = PARTIAL_JSON; update wide set c27 = json_set(c27, '$[0]', 3)").await;
            assert_eq!(rig.get("wide/2").strict().await.ok()["c27"], json!([3]));
        }
        assert_eq!(rig.flushes("wide").await, 0);
        assert_eq!(
            rig.count("tables/ids/feed/changes").await,
            2,
            "only the minimal image is in doubt"
        );
    }
);
