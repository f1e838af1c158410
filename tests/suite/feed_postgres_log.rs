//! PostgreSQL's trigger log stays bounded, and keeping it so never fails or blocks a write.

use crate::prelude::*;

const ROWS_PER_WRITE: u64 = 5000;
/// Turns a blocked write into an error.
const IMPATIENT: &str = "set lock_timeout = '5s'";
/// Stands in for the time and the writes after which the log's horizon may move.
const AGE: &str =
    "update seawall.feed_state set chosen_at = chosen_at - interval '1 min', written = 1e8";

/// Its entry is long enough that it always trims the log.
fn write(table: &str) -> String {
    format!("update {table} set id = -id")
}

async fn entries(db: &Database) -> u64 {
    db.number("select count(*) from seawall.feed_log").await
}

/// Writes to `table`, which must be empty, until the database has forgotten every earlier change.
pub async fn overrun(db: &Database, table: &str) {
    db.insert_goods(table, 1..=2 * ROWS_PER_WRITE).await;
    if db.is_logical {
        let drop = "select pg_drop_replication_slot(slot_name) from pg_replication_slots";
        let mut connection = db.connect().await;
        return eventually("the slot to be let go", async || {
            connection.try_run(drop).await.is_ok()
        })
        .await;
    }
    for _ in 0..3 {
        db.run(&write(table)).await;
        db.run(AGE).await;
    }
    assert!(entries(db).await <= 2);
}

async fn large_goods(engine: Engine) -> Database {
    Database::with_goods(engine, 2 * ROWS_PER_WRITE).await
}

postgres!(
    async fn writers_trim_the_log_and_take_no_exclusive_lock(engine: Engine) {
        let db = large_goods(engine).await;
        Rig::with_feed(&db, "").await;
        // As pg_dump does, for as long as it runs.
        let mut dump = db.connect().await;
        dump.run("begin; lock seawall.feed_log, seawall.feed_state in access share mode").await;

        let mut writer = db.connect().await;
        let strong_locks =
            "select mode, relation::regclass from pg_locks where pid = pg_backend_pid()
            and locktype = 'relation' and mode not in ('AccessShareLock', 'RowExclusiveLock')";
        for _ in 0..10 {
            let held =
                writer.run(&format!("{IMPATIENT}; {}; {strong_locks}", write("goods"))).await;
            assert_eq!(held, Vec::<Vec<String>>::new());
            db.run(AGE).await;
        }
        assert!(entries(&db).await <= 2);
        let options =
            "select reloptions::text from pg_class where oid = 'seawall.feed_log'::regclass";
        assert_mentions(&db.value(options).await, &["vacuum_truncate=off"]);
    }

    async fn strict_writers_never_conflict_over_the_log_and_a_sidecar_trims_it(engine: Engine) {
        let db = Database::start(engine).await;
        // A table each, so that the writers have no conflict of their own.
        for table in ["left_goods", "right_goods"] {
            db.create_goods(table, 2 * ROWS_PER_WRITE).await;
        }
        let rig = Rig::start(&db, "[tables.left_goods]\n[tables.right_goods]").await;
        let mut writers = [(db.connect().await, "left_goods"), (db.connect().await, "right_goods")];

        for level in ["repeatable read", "serializable"] {
            let first = db.value("select txid_current()").await;
            let mut has_written = false;
            eventually("the log to be trimmed", async || {
                // Each writer works while the other's transaction is open.
                for (writer, table) in &mut writers {
                    writer.run("commit").await;
                    let begin = format!("begin isolation level {level}; {IMPATIENT}");
                    writer.run(&format!("{begin}; {}", write(table))).await;
                }
                rig.get("left_goods/0").strict().await;
                db.run(AGE).await;
                let early =
                    format!("select count(*) from seawall.feed_log where xid <= {first} + 3");
                let left = db.number(&early).await;
                has_written |= left > 0;
                has_written && left == 0
            })
            .await;
        }
    }

    async fn long_transactions_beside_heavy_writes_cause_no_gap(engine: Engine) {
        let db = large_goods(engine).await;
        db.create_goods("quiet", 10).await;
        Rig::with_feed(&db, "").await;
        let rig = Rig::start(&db, "[tables.quiet]").await;
        rig.cache("quiet", 1..=10).await;

        let mut long = [db.connect().await, db.connect().await, db.connect().await];
        for round in 0..12 {
            let id = 1 + round % 3;
            let rename = format!("update quiet set name = 'v{round}' where id = {id}");
            // At this level it never trims the log, which would keep `AGE` waiting for the state's row.
            let begin = "begin isolation level repeatable read";
            long[round % 3].run(&format!("commit; {begin}; {rename}")).await;
            if round >= 3 {
                rig.assert_current(&format!("quiet/{id}"), Some(&format!("v{}", round - 3))).await;
            }
            db.run(&write("goods")).await;
            rig.get("quiet/10").strict().await.ok();
            db.run(AGE).await;
        }
        assert!(entries(&db).await < 16, "the log is trimmed meanwhile");
        assert_eq!(rig.count("tables/quiet/feed/flushes").await, 0);
    }

    async fn a_full_log_is_skipped_and_no_skipped_change_is_missed(engine: Engine) {
        let db = large_goods(engine).await;
        db.create_goods("quiet", 10).await;
        Rig::with_feed(&db, "").await;
        let rig = Rig::start(&db, "[tables.quiet]").await;
        rig.cache("quiet", 1..=2).await;
        let mut long = db.connect().await;
        long.run("begin; select txid_current()").await;

        // As if the log had grown by a gigabyte while that transaction held up its trimming.
        db.run(&write("goods")).await;
        db.run("update seawall.feed_state set size = -1e9").await;
        db.run(&write("goods")).await;
        let logged = entries(&db).await;
        long.run("update quiet set name = 'skipped' where id = 1").await;
        db.run("update quiet set name = 'skipped' where id = 2").await;
        assert_eq!(entries(&db).await, logged);
        rig.assert_current("quiet/2", Some("skipped")).await;
        rig.wait_for("tables/quiet/feed/state", "silent").await;

        long.run("commit").await;
        rig.wait_for("tables/quiet/feed/state", "live").await;
        rig.get("quiet/1").await.assert_name("skipped");
        db.run("update quiet set name = 'logged' where id = 1").await;
        rig.wait_for_name("quiet/1", Some("logged")).await;
        assert_eq!(entries(&db).await, logged + 1);
    }

    async fn bulk_statements_drop_only_their_rows_up_to_a_limit(engine: Engine) {
        let db = Database::with_goods(engine, 60_000).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1, 2, 60_000]).await;

        db.run("update goods set name = 'new' where id > 1; delete from goods where id > 50000")
            .await;
        rig.assert_current("goods/2", Some("new")).await;
        rig.assert_current("goods/60000", None).await;
        rig.goods(1).await.assert_row("item 1", Source::Hit);
        db.run("delete from goods where id > 1").await;
        rig.assert_current("goods/2", None).await;
    }
);
