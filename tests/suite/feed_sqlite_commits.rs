//! SQLite with nothing installed, where the rows in use are read again at each commit.

use crate::prelude::*;
use crate::support::history::{self, Stress};

/// A renewal has two poll intervals, which must be enough on a busy machine. Strict reads bring
/// the rounds about.
const PATIENT: &str = "feed.poll_interval = '1s'";

sqlite!(
    async fn rows_in_use_stay_hits_through_commits_to_any_table(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.create_goods("other", 0).await;
        let rig = Rig::start_without_feed(&db, PATIENT).await;
        rig.cache("goods", [1, 2, 3, 11]).await;

        for n in 1..=3 {
            db.insert_goods("other", n..=n).await;
            rig.goods(1).strict().await.assert_row("item 1", Source::Hit);
        }
        db.run("update goods set name = 'new' where id = 1; delete from goods where id = 3").await;
        rig.goods(1).strict().await.assert_row("new", Source::Hit);
        rig.goods(2).await.assert_row("item 2", Source::Hit);
        rig.goods(3).await.assert_absent(Source::Miss);
        db.insert_goods("goods", 11..=11).await;
        rig.goods(11).await.assert_name("item 11");

        assert_eq!(
            db.number("select count(*) from sqlite_master where name glob 'seawall*'").await,
            0
        );
        assert_eq!(db.value("pragma journal_mode").await, "delete");
    }

    async fn a_commit_costs_one_query_and_rows_that_nobody_reads_are_let_go(engine: Engine) {
        let db = Database::with_goods(engine, 50).await;
        let mut rig = Rig::start_without_feed(&db, PATIENT).await;
        rig.cache("goods", 1..=50).await;
        rig.reset_queries().await;

        db.rename(1, "second").await;
        rig.goods(1).strict().await.assert_row("second", Source::Hit);
        assert_eq!(rig.queries().await, 1);
        assert_eq!(rig.count("tables/goods/entries").await, 50);

        rig.advance(seconds(30)).await;
        db.rename(1, "third").await;
        rig.goods(1).strict().await.assert_row("third", Source::Hit);
        assert_eq!(rig.count("tables/goods/entries").await, 1);
    }

    async fn a_row_asked_for_by_another_spelling_stays_a_hit(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table goods (id primary key collate nocase, name); insert into goods values ('Hat', '0')")
            .await;
        let rig = Rig::start_without_feed(&db, PATIENT).await;
        rig.get("goods/HAT").await.assert_row("0", Source::Miss);

        for name in ["1", "2", "3"] {
            db.run(&format!("update goods set name = '{name}'")).await;
            rig.get("goods/HAT").strict().await.assert_row(name, Source::Hit);
            rig.advance(seconds(30)).await;
        }
    }

    async fn rows_that_may_not_be_read_again_are_dropped(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::start_without_feed(&db, PATIENT).await;
        rig.cache("goods", [1]).await;
        rig.degrade(json!({ "mode": "cache_only" })).await;
        rig.reset_queries().await;

        db.rename(1, "new").await;
        rig.goods(1).strict().await.assert_unavailable();
        rig.goods(1).await.assert_unavailable();
        assert_eq!(rig.queries().await, 0);
    }

    async fn history_holds_with_nothing_installed(engine: Engine) {
        for mode in ["delete", "wal"] {
            let db = Database::start(engine).await;
            db.run(&format!("pragma journal_mode = {mode}; {}", history::SCHEMA)).await;
            let mut rig = Rig::without_feed(&db, history::SETTINGS).await;
            rig.serve_binary().await;

            let mut stress = Stress::start(&db, &[&rig]);
            stress.run_for(history::operations() / 2).await;
            let totals = stress.finish(&db).await;
            assert_eq!(totals.refusals, 0, "{mode}: {totals:?}");
            assert!(rig.count("tables/ledger/reads/hit").await > 0);
        }
    }
);
