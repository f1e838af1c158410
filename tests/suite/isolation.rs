//! One table's fault, or one caller's, stays its own.

use crate::prelude::*;
use crate::support::process::Port;

async fn with_remote_on(engine: Engine, port: u16) -> Database {
    let db = Database::with_goods(engine, 20).await;
    db.run(&format!(
        "create extension postgres_fdw;
         create server far foreign data wrapper postgres_fdw options (host '127.0.0.1', port '{port}');
         create user mapping for public server far options (password_required 'false');
         create foreign table remote (id integer, name text) server far"
    ))
    .await;
    db
}

async fn assert_remote_fails_alone(db: &Database, settings: &str) {
    let mut rig =
        Rig::with_feed(db, "[tables.goods]\n[tables.remote]\nkey = ['id']\nfilter = 'off'").await;
    rig.configure(settings);
    rig.serve().await;
    for id in 1..=10 {
        rig.goods(id).await.ok();
    }
    for id in 1..=4 {
        rig.get(&format!("remote/{id}")).await.assert_unavailable();
    }
    rig.wait_for("tables/remote/breaker", "open").await;
    assert_eq!(rig.status("database/breaker").await, "closed");
    assert_eq!(rig.status("level").await, "normal");
    rig.goods(11).await.assert_row("item 11", Source::Miss);
}

postgres!(
    async fn a_foreign_table_whose_remote_is_down_fails_alone(engine: Engine) {
        let nowhere = Port::reserve();
        assert_remote_fails_alone(&with_remote_on(engine, nowhere.number).await, "").await;
    }

    async fn a_foreign_table_whose_remote_hangs_fails_alone(engine: Engine) {
        let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let db = with_remote_on(engine, silent.local_addr().unwrap().port()).await;
        assert_remote_fails_alone(&db, "database.timeout = '1s'").await;
    }

    async fn a_key_that_is_not_unicode_silences_no_feed(engine: Engine) {
        for encoding in ["SQL_ASCII", "WIN1252"] {
            let db = Database::start(engine).await;
            db.run(&format!("create database old template template0 encoding '{encoding}'")).await;
            let in_old = |url: String| url.replace("/postgres?", "/old?");
            let mut writer =
                crate::support::sql::Connection::open(&in_old(db.url(ADMIN))).await.unwrap();
            writer
                .run(&format!(
                    "create table goods (id integer primary key, name text); insert into goods values (1, 'old'), (2, 'old');
                     create table words (name text primary key); insert into words values ('a');
                     grant select on goods, words to {READER}"
                ))
                .await;
            let mut rig = Rig::new(&db, READER, "[tables.goods]\n[tables.words]").await;
            seawall::feed::install(&rig.settings_for(&in_old(db.url(ADMIN)))).await.unwrap();
            rig.use_url(&in_old(db.url(READER)));
            rig.serve().await;
            rig.cache("goods", 1..=2).await;

            let odd = format!("convert_from('\\x81', '{encoding}')");
            writer.run(&format!("insert into words values ({odd}), ('b'); update goods set name = 'new' where id = 1")).await;
            rig.wait_for_name("goods/1", Some("new")).await;
            rig.goods(2).strict().await.assert_row("old", Source::Hit);
            rig.get("words/b").await.assert_name("b");
        }
    }

    async fn a_scan_goes_on_past_keys_that_are_not_unicode(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create database old template template0 encoding 'SQL_ASCII'").await;
        let url = db.url(ADMIN).replace("/postgres?", "/old?");
        let mut writer = crate::support::sql::Connection::open(&url).await.unwrap();
        let odd = "convert_from('\\x81', 'SQL_ASCII')";
        let rows =
            format!("select 'a' || {odd} || n from {} union all select 'b'", series(1, 1000));
        writer
            .run(&format!("create table goods (name text primary key); insert into goods {rows}"))
            .await;
        let mut rig = Rig::new(&db, READER, "tables.goods.warm = 'auto'").await;
        rig.use_url(&url);
        rig.serve().await;

        rig.get("goods/b").await.assert_row("b", Source::Hit);
        assert_eq!(rig.count("tables/goods/filter/keys").await, 1);
    }
);

every_server!(
    async fn a_flood_of_absent_keys_does_not_pause_the_scan_that_ends_it(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let rig =
            Rig::start(&db, "degrade = { slow_query = '20ms', window = '10m', recovery = '1h' }")
                .await;
        rig.proxy().delay(Some(Traffic::Rows), 40..=40);
        let mut absent = 1000..;
        // The flood begins before the scan can end, and slows the database until the level rises.
        let scan = rig.proxy().hold_requests(Traffic::Scan);
        rig.admin.delete("/admin/cache/goods").await.ok();
        eventually("the level to rise", async || {
            rig.cache("goods", absent.by_ref().take(100)).await;
            rig.status("level").await == "warning"
        })
        .await;
        rig.admin.delete("/admin/cache/goods").await.ok();
        scan.open();

        eventually("the filter to be back", async || {
            rig.cache("goods", absent.by_ref().take(100)).await;
            rig.status("tables/goods/filter/state").await == "ready"
        })
        .await;
        assert_eq!(rig.status("level").await, "warning");
    }
);

sqlite!(
    async fn dropping_a_mistyped_key_drops_nothing_else(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table people (name text collate nocase); insert into people values ('alice'), ('bob'); create view goods as select * from people").await;
        let rig = Rig::start(&db, "tables.goods.key = ['name']").await;
        rig.batch("goods", ["alice", "bob"]).await.ok();

        assert_eq!(rig.admin.delete("/admin/cache/goods/alcie").await.ok()["entries"], 0);
        assert_eq!(rig.admin.delete("/admin/cache/goods/BOB").await.ok()["entries"], 1);
        rig.get("goods/alice").await.assert_row("alice", Source::Hit);
    }
);

mysql!(
    async fn dropping_a_deleted_row_in_another_letter_case_drops_it_alone(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table goods (name varchar(20) primary key); insert into goods values ('alice'), ('bob')").await;
        let rig = Rig::start_without_feed(&db, "").await;
        rig.batch("goods", ["alice", "bob"]).await.ok();

        db.run("delete from goods where name = 'bob'").await;
        assert_eq!(rig.admin.delete("/admin/cache/goods/BOB").await.ok()["entries"], 1);
        assert_eq!(rig.get("goods/bob").await.name(), None);
        rig.get("goods/alice").await.assert_row("alice", Source::Hit);
    }
);
