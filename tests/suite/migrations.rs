//! Settings that a migration has overtaken: what is still served, and what starts and reloads.

use crate::prelude::*;

async fn users(engine: Engine) -> Database {
    let db = Database::with_goods(engine, 3).await;
    db.run(
        "create table users (id integer primary key, name varchar(20), password varchar(20));
         insert into users values (1, 'Ada', 'hush')",
    )
    .await;
    db
}

async fn wait_for_row(rig: &Rig, expected: Value) {
    retry("the row", async || {
        let answer = rig.get("users/1").strict().await;
        assert!(!answer.body.contains("hush"), "{answer:?}");
        if answer.ok() == expected { Ok(()) } else { Err(answer.body) }
    })
    .await;
}

every_database!(
    async fn an_excluded_column_stays_hidden_when_it_is_renamed(engine: Engine) {
        let db = users(engine).await;
        let mut rig =
            Rig::start(&db, "tables.users.exclude_columns = ['PASSWORD']\n[tables.goods]").await;
        wait_for_row(&rig, json!({"id": 1, "name": "Ada"})).await;
        assert_eq!(rig.get("users/1?select=password").await.status, 400);

        db.run("alter table users add column age integer").await;
        wait_for_row(&rig, json!({"id": 1, "name": "Ada", "age": null})).await;

        db.run("alter table users rename column password to hash").await;
        rig.wait_for("level", "warning").await;
        assert_mentions(&rig.status("reason").await.to_string(), &["users", "PASSWORD"]);
        wait_for_row(&rig, json!({"id": 1, "name": "Ada", "age": null})).await;
        assert_mentions(&outcome(rig.command(&["check"])).await.unwrap_err(), &["PASSWORD"]);

        rig.stop().await;
        rig.launch().await;
        retry("the snapshot's columns to be served", async || {
            let answer = rig.get("users/1").strict().await;
            if answer.status == 200 { Ok(()) } else { Err(answer.body) }
        })
        .await;
        wait_for_row(&rig, json!({"id": 1, "name": "Ada", "age": null})).await;

        // With no snapshot, a new process can't know which columns were served, so it serves none.
        rig.stop().await;
        std::fs::remove_file(rig.data_dir().join("snapshot")).unwrap();
        rig.launch().await;
        rig.goods(1).await.assert_name("item 1");
        let answer = rig.get("users/1").await;
        assert!(answer.status == 503 && !answer.body.contains("hush"), "{answer:?}");

        rig.configure("tables.users.exclude_columns = ['hash']");
        rig.reload().await;
        wait_for_row(&rig, json!({"id": 1, "name": "Ada", "age": null})).await;
        rig.wait_for("level", "normal").await;
    }

    async fn an_excluded_column_stays_hidden_when_another_takes_its_name(engine: Engine) {
        let db = users(engine).await;
        let mut rig = Rig::start(&db, "tables.users.exclude_columns = ['password']").await;
        db.run(
            "alter table users rename column password to former;
             alter table users add column password text;
             alter table users add column old_password text;
             update users set old_password = former",
        )
        .await;
        rig.wait_for("level", "warning").await;
        wait_for_row(&rig, json!({"id": 1, "name": "Ada"})).await;
        rig.stop().await;
        rig.serve().await;
        wait_for_row(&rig, json!({"id": 1, "name": "Ada"})).await;

        rig.configure("tables.users.exclude_columns = ['password', 'former', 'old_password']");
        rig.reload().await;
        rig.wait_for("level", "normal").await;
        db.run("alter table users rename column name to called").await;
        wait_for_row(&rig, json!({"id": 1, "called": "Ada"})).await;
    }

    async fn a_document_that_has_lost_a_column_is_a_trouble_and_no_bad_request(engine: Engine) {
        let db = users(engine).await;
        let settings = "tables.users = {}\ndocuments.card = { from = 'users', select = 'name' }";
        let rig = Rig::start(&db, settings).await;
        db.run("alter table users rename column name to called").await;
        rig.wait_for("level", "warning").await;
        assert_mentions(&rig.status("reason").await.to_string(), &["card can't be served"]);
        rig.get("card/1").await.assert_unavailable();
    }

    async fn a_listed_column_that_is_dropped_leaves_the_others_served(engine: Engine) {
        let db = users(engine).await;
        let mut rig = Rig::start(&db, "tables.users.columns = ['id', 'name']").await;
        db.run("alter table users drop column name").await;
        wait_for_row(&rig, json!({"id": 1})).await;

        rig.stop().await;
        rig.serve().await;
        wait_for_row(&rig, json!({"id": 1})).await;
        let problem = outcome(rig.command(&["check"])).await.unwrap_err();
        assert_mentions(&problem, &["seawall.toml:", "name"]);
    }

    async fn a_dropped_table_stops_neither_a_start_nor_a_reload_of_the_rest(engine: Engine) {
        let db = users(engine).await;
        let mut rig = Rig::with_feed(&db, "[tables.users]\n[tables.goods]").await;
        db.run("drop table users").await;
        rig.serve_binary().await;
        rig.goods(1).await.assert_name("item 1");
        rig.get("users/1").await.assert_unavailable();
        rig.wait_for("level", "warning").await;
        assert_mentions(&outcome(rig.command(&["check"])).await.unwrap_err(), &["users"]);

        rig.configure("tables.goods.columns = ['id']\ntables.more.source = 'goods'");
        let said = outcome(rig.command(&["reload"])).await.unwrap();
        assert_mentions(&said, &["added: more", "changed: goods", "still wrong", "users"]);
        assert_eq!(rig.goods(1).await.ok(), json!({"id": 1}));

        // A mistake in what the reload itself changes is refused, and nothing changes.
        rig.configure("tables.goods.columns = ['id', 'nmae']");
        assert_mentions(&outcome(rig.command(&["reload"])).await.unwrap_err(), &["nmae"]);
        rig.admin.post("/admin/reload").await.assert_problem(409, "reload-refused");
        assert_eq!(rig.goods(1).await.ok(), json!({"id": 1}));
    }
);

sqlite!(
    async fn the_settings_file_of_the_current_folder_is_found(engine: Engine) {
        let db = users(engine).await;
        let rig = Rig::with_feed(&db, "[tables.users]").await;
        // This writes the file.
        rig.command(&[]);
        let mut check = crate::support::rig::seawall(rig.folder());
        check.arg("check");
        assert_mentions(&outcome(check).await.unwrap(), &["users"]);
    }
);
