//! The status and the webhook tell of what is wrong, also where the database itself is well.

use crate::levels::webhook;
use crate::prelude::*;

async fn wait_for_reason(rig: &Rig, words: &str) {
    retry(words, async || {
        rig.goods(1).strict().await;
        let reason = rig.status("reason").await.to_string();
        if reason.contains(words) { Ok(()) } else { Err(reason) }
    })
    .await;
}

every_database!(
    async fn a_dead_table_is_told_of_and_so_is_its_return(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let (url, mut posts) = webhook(true).await;
        let rig = Rig::start(&db, &format!("degrade.webhook = '{url}'")).await;

        db.run("alter table goods rename to wares").await;
        let post = posts.recv().await.unwrap();
        assert_eq!(post["level"], "warning");
        assert_mentions(post["reason"].as_str().unwrap(), &["goods can't be served"]);
        assert_mentions(&rig.status("troubles").await.to_string(), &["goods"]);

        db.run("alter table wares rename to goods").await;
        while posts.recv().await.unwrap()["level"] != "normal" {}
        assert_eq!(rig.status("troubles").await, json!([]));
    }
);

postgres!(
    async fn a_lost_feed_is_told_of(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let rig = Rig::start(&db, "").await;
        rig.uninstall_feed().await.unwrap();
        wait_for_reason(&rig, "goods has lost its change feed").await;
        assert_eq!(rig.status("level").await, "warning");
    }
);

every_server!(
    async fn a_refused_login_is_named_and_a_new_password_in_the_file_ends_it(engine: Engine) {
        let mut db = Database::with_goods(engine, 3).await;
        if engine == Engine::Postgres {
            let rules = format!("host all {ADMIN} all trust\nhost all all all scram-sha-256\n");
            std::fs::write(db.data().join("pg_hba.conf"), rules).unwrap();
            db.restart().await;
        }
        let mut rig = Rig::with_feed(&db, "").await;
        let file = rig.folder().join("url");
        let url = db.url_through(rig.proxy().port(), READER);
        std::fs::write(&file, &url).unwrap();
        rig.use_url_file(&file);
        rig.serve().await;

        let set = db.pick("password", "identified by", "");
        db.run(&format!("alter user {READER} {set} 'the-next-password'")).await;
        rig.proxy().cut();
        wait_for_reason(&rig, "refuses the sidecar's login").await;

        std::fs::write(&file, url.replace(PASSWORD, "the-next-password")).unwrap();
        rig.wait_for("level", "normal").await;
        db.rename(1, "new").await;
        rig.wait_for_name("goods/1", Some("new")).await;
        assert!(!rig.admin.get("/admin/status").await.body.contains("the-next-password"));
    }
);
