//! A document is one moment of the database, or says that it is not.

use crate::documents::{SETTINGS, music};
use crate::prelude::*;

const RENAME_BOTH: &str = "begin; update album set title = 'new' where id = 1;
                           update artist set name = 'new' where id = 1; commit";
const BOTH: &str = "album/1?select=title,artist(name)";

fn names(answer: &Answer) -> [Value; 2] {
    assert!(!answer.is_mixed(), "{answer:?}");
    let page = answer.ok();
    [page["title"].clone(), page["artist"]["name"].clone()]
}

every_server_feed!(
    /// The album is cached from before the commit and the artist from after it.
    async fn parts_from_either_side_of_a_commit_are_never_put_together(engine: Engine) {
        let db = music(engine, 1).await;
        let rig = Rig::start(&db, SETTINGS).await;
        rig.get("album/1").await.ok();
        let feed = rig.proxy().hold_feed();
        db.run(RENAME_BOTH).await;
        assert_eq!(rig.get("artist/1").await.ok()["name"], "new");

        // With the feed held, only a transaction can give it, unless the feed has fallen silent by now.
        let page = rig.get(BOTH).await;
        if !page.is_mixed() {
            assert_eq!(names(&page), ["new", "new"]);
            assert_eq!(rig.count("documents/transaction").await, 1);
            assert_eq!(rig.get("album/1").await.ok()["title"], "new", "a read went backwards");
        }
        feed.open();
        assert_eq!(names(&rig.get(BOTH).strict().await), ["new", "new"]);
    }

    async fn a_commit_between_two_levels_loads_is_shown_whole(engine: Engine) {
        let db = music(engine, 1).await;
        let rig = Rig::start(&db, SETTINGS).await;
        let first_level = rig.proxy().hold_next_reply(Traffic::Rows);
        let page = rig.get(BOTH).spawn();
        first_level.reached().await;
        db.run(RENAME_BOTH).await;
        first_level.open();
        assert_eq!(names(&page.await.unwrap()), ["new", "new"]);
    }

    async fn with_a_silent_feed_only_parts_that_it_confirmed_pass_as_one_moment(engine: Engine) {
        let db = music(engine, 2).await;
        let rig = Rig::start(&db, SETTINGS).await;
        rig.get(BOTH).await.ok();
        let _feed = rig.proxy().hold_feed();
        rig.clock.advance(seconds(3));
        assert_eq!(rig.get(BOTH).await.source(), Source::Hit);
        let later = "album/2?select=title,artist(name)";
        assert_eq!(rig.get(later).await.header("cache-status"), "seawall; fwd=miss; detail=mixed");
        assert!(rig.get(later).await.is_mixed());
    }
);

every_server!(
    async fn with_no_feed_a_document_says_that_it_is_mixed(engine: Engine) {
        let db = music(engine, 1).await;
        let rig = Rig::start_without_feed(&db, SETTINGS).await;
        assert_eq!(
            rig.get("page/1").await.header("cache-status"),
            "seawall; fwd=miss; detail=mixed"
        );
        let status = rig.get(BOTH).await.header("cache-status").to_owned();
        assert!(
            status.starts_with("seawall; hit; ttl=") && status.ends_with("; detail=mixed"),
            "{status}"
        );
        // One entry is one moment by itself.
        assert_eq!(rig.get("tracks/1?select=name").await.source(), Source::Hit);
        assert_mentions(&outcome(rig.command(&["check"])).await.unwrap(), &["marked as mixed"]);
    }

    async fn a_transaction_sees_no_commit_that_comes_between_its_queries(engine: Engine) {
        let db = music(engine, 1).await;
        let rig = Rig::start(&db, SETTINGS).await;
        rig.degrade(json!({"mode": "bypass"})).await;
        // The album and the artist are each read alone first, and then the album in the transaction.
        let mut held = rig.proxy().hold_next_reply(Traffic::Rows);
        let page = rig.get(BOTH).spawn();
        for _ in 0..2 {
            held.reached().await;
            held = rig.proxy().hold_next_reply(Traffic::Rows);
        }
        held.reached().await;
        db.run(RENAME_BOTH).await;
        held.open();
        assert_eq!(names(&page.await.unwrap()), ["album 1", "artist 1"]);
        // Its session is as it was before, and holds nothing.
        assert_eq!(rig.get("artist/1").await.ok()["name"], "new");
        db.run("alter table album add notes integer").await;
    }
);

every_database!(
    async fn a_document_that_memory_cannot_hold_is_read_in_a_transaction(engine: Engine) {
        let db = music(engine, 1).await;
        let rig = Rig::start(&db, &format!("cache.max_entries = 1\n{SETTINGS}")).await;
        let page = rig.get("page/1").await;
        assert_eq!(names(&page), ["album 1", "artist 1"]);
        assert_eq!(page.ok()["tracks"][1]["genre"]["title"], "Jazz");
        assert_eq!(rig.count("documents/transaction").await, 1);
    }

    async fn a_strict_document_has_every_finished_commit(engine: Engine) {
        let db = music(engine, 1).await;
        let rig = Rig::start(&db, &format!("feed.poll_interval = '1s'\n{SETTINGS}")).await;
        rig.get(BOTH).await.ok();
        db.run(RENAME_BOTH).await;
        assert_eq!(names(&rig.get(BOTH).strict().await), ["new", "new"]);
        rig.get("page/2").await.assert_problem(404, "absent");
        db.run("insert into album values (2, 'second', null)").await;
        assert_eq!(rig.get("page/2").await.ok()["title"], "second");
    }
);

every_server!(
    async fn in_an_outage_a_document_is_stale_even_where_a_link_had_no_rows(engine: Engine) {
        let mut db = music(engine, 2).await;
        db.run("delete from track where album_id = 1").await;
        let rig = Rig::start(&db, &format!("database.timeout = '2s'\n{SETTINGS}")).await;
        let before = rig.get("page/1").await;
        rig.get("album/2").await.ok();
        db.stop().await;
        rig.clock.advance(seconds(60));

        let during = rig.get("page/1").await;
        assert_eq!((&during.body, during.source()), (&before.body, Source::Stale));
        // An error never becomes a null or an empty list.
        rig.get("page/2").await.assert_unavailable();
        rig.get("tracks/1").await.assert_unavailable();
    }
);
