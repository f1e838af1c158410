//! Concurrent writers and readers through faults, with the history checked.

use crate::prelude::*;
use crate::support::history::{self, Bounds, Stress, judge};
use crate::support::invoices::{self, Invoices};
use crate::support::workload::{self, Workload};

every_feed!(
    async fn history_holds_through_killed_connections_and_a_restart(engine: Engine) {
        let mut db = Database::start(engine).await;
        db.run(history::SCHEMA).await;
        let mut rig = Rig::with_feed(&db, history::SETTINGS).await;
        // Fewer entries than keys, so that eviction takes part.
        rig.configure("database.timeout = '2s'\ncache.max_entries = 16");
        rig.serve().await;
        let has_wire = engine != Engine::Sqlite;
        if has_wire {
            // Late replies let changes overtake loads.
            rig.proxy().delay(Some(Traffic::Rows), 0..=8);
        }

        let mut stress = Stress::start(&db, &[&rig]);
        let stages = 6 * history::operations().div_ceil(60_000);
        for stage in 0..stages {
            match stage % 6 {
                1 | 4 if has_wire => rig.proxy().cut(),
                2 | 5 => db.kill_sessions().await,
                3 => db.restart().await,
                _ => {}
            }
            stress.run_for(history::operations() / stages).await;
        }

        let totals = stress.finish(&db).await;
        println!("{totals:?}");
        assert!(totals.writes > history::operations() / 50, "{totals:?}");
        assert!(rig.count("tables/ledger/reads/hit").await > 0);
    }

    async fn history_holds_through_cascades_bulk_updates_and_case_blind_keys(engine: Engine) {
        let db = Database::start(engine).await;
        workload::create_everyday(&db).await;
        let mut rig = Rig::with_feed(&db, workload::EVERYDAY_SETTINGS).await;
        rig.configure("database.timeout = '2s'\nwarm.after_flush = true");
        rig.serve().await;
        if engine != Engine::Sqlite {
            rig.proxy().delay(Some(Traffic::Rows), 0..=4);
        }

        let mut stress = Stress::of(Workload::Everyday, &db, &[&rig]);
        stress.run_for(history::operations() / 2).await;
        // Nothing but the changed rows was dropped, so no flush can have covered for a missed one.
        assert_eq!(rig.status("tables/ledger/feed/flush_causes").await, json!({}));
        for _ in 0..4 {
            rig.admin.delete("/admin/cache/ledger").await.ok();
            stress.run_for(history::operations() / 8).await;
        }

        let totals = stress.finish(&db).await;
        println!("{totals:?}");
        assert!(totals.writes > history::operations() / 200, "{totals:?}");
        assert!(rig.count("tables/ledger/reads/hit").await > 0);
    }

    async fn no_document_shows_half_a_transaction_and_none_is_refused(engine: Engine) {
        let db = Database::start(engine).await;
        invoices::create(&db).await;
        let mut rig = Rig::start(&db, invoices::SETTINGS).await;
        let run = Invoices::start(&db, &[&rig]);
        run.run_for(history::operations() / 4).await;
        // Then cold: too few entries for any invoice to stay whole.
        rig.configure("cache.max_entries = 24");
        rig.reload().await;
        run.run_for(history::operations() / 12).await;

        let totals = run.finish().await;
        println!("{totals:?} {}", rig.status("documents").await);
        assert_eq!(totals.refusals, 0);
        // Only a machine so busy that the feed falls silent gives any.
        assert!(totals.mixed < totals.reads / 10, "{totals:?}");
        assert!(
            rig.count("documents/confirmed").await > 0
                && rig.count("documents/transaction").await > 0
        );
    }

    async fn documents_hold_through_killed_connections_and_a_restart(engine: Engine) {
        let mut db = Database::start(engine).await;
        invoices::create(&db).await;
        let rig =
            Rig::start(&db, &format!("database.timeout = '2s'\n{}", invoices::SETTINGS)).await;
        if engine != Engine::Sqlite {
            rig.proxy().delay(Some(Traffic::Rows), 0..=8);
        }
        let run = Invoices::start(&db, &[&rig]);
        for stage in 0..4 {
            match stage {
                1 if engine != Engine::Sqlite => rig.proxy().cut(),
                2 => db.kill_sessions().await,
                3 => db.restart().await,
                _ => {}
            }
            run.run_for(history::operations() / 40).await;
        }
        println!("{:?}", run.finish().await);
    }
);

#[test]
fn checker_tells_each_broken_promise_from_a_mere_delay() {
    let bounds = Bounds { committed: 6, earlier: 5, begun: 7 };
    assert_eq!(judge(Some(5), false, bounds), Ok(5));
    assert_eq!(judge(Some(7), true, bounds), Ok(7));
    assert_eq!(judge(None, true, Bounds { begun: 8, ..bounds }), Ok(8));

    assert_eq!(judge(Some(5), true, bounds), Err("a strict read missed a commit"));
    assert_eq!(judge(Some(3), false, bounds), Err("a read went backwards"));
    assert_eq!(judge(Some(9), false, bounds), Err("a row that was never committed"));
    assert_eq!(judge(None, false, bounds), Err("a 404 followed a finished INSERT"));
}
