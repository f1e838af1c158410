//! PostgreSQL's change log stays bounded, and keeping it so never fails or blocks a write.

use crate::prelude::*;

/// Four segments of about 8 MB, with room for their indexes and for the transaction in progress.
const BOUND: u64 = 64 << 20;
const ROWS_PER_WRITE: u64 = 5000;
/// Turns a blocked write into an error.
const IMPATIENT: &str = "set lock_timeout = '5s'";

async fn log_bytes(db: &Database) -> u64 {
    let sizes = "select sum(pg_total_relation_size(oid)) from pg_class
                 where relnamespace = 'seawall'::regnamespace and relkind = 'r'";
    db.number(sizes).await
}

/// The files behind the segments. Emptying a segment gives it a new one.
async fn segment_files(db: &Database) -> Vec<String> {
    let files = "select pg_relation_filenode('seawall.log_' || n) from generate_series(0, 3) n";
    db.run(files).await.concat()
}

fn write(table: &str) -> String {
    format!("update {table} set name = 'x'")
}

/// Writes to `table`, which must be empty, until every segment of the log has been emptied.
pub async fn overrun(db: &Database, table: &str) {
    let before = segment_files(db).await;
    db.insert_goods(table, 1..=ROWS_PER_WRITE).await;
    for _ in 0..400 {
        db.run(&write(table)).await;
        if segment_files(db).await.iter().all(|file| !before.contains(file)) {
            return;
        }
    }
    panic!("the log was never emptied: it holds {} bytes", log_bytes(db).await);
}

postgres!(
    async fn log_is_bounded_with_no_sidecar_at_every_isolation_level(engine: Engine) {
        let db = Database::start(engine).await;
        // A table each, so that the writers have no conflict of their own.
        for table in ["left_goods", "right_goods"] {
            db.create_goods(table, ROWS_PER_WRITE).await;
        }
        Rig::with_feed(&db, "[tables.left_goods]\n[tables.right_goods]").await;
        let mut writers = [(db.connect().await, "left_goods"), (db.connect().await, "right_goods")];

        for level in ["read committed", "repeatable read", "serializable"] {
            let before = segment_files(&db).await;
            let mut rounds = 0;
            while segment_files(&db).await.iter().filter(|file| !before.contains(file)).count() < 2
            {
                // Each writer works while the other's transaction is open.
                for (writer, table) in &mut writers {
                    writer.run("commit").await;
                    let begin = format!("begin isolation level {level}; {IMPATIENT}");
                    writer.run(&format!("{begin}; {}", write(table))).await;
                }
                rounds += 1;
                assert!(rounds < 100, "no segment is emptied at {level}");
            }
            assert!(log_bytes(&db).await < BOUND, "{level}");
        }
    }

    async fn reader_that_holds_the_log_blocks_no_write(engine: Engine) {
        let db = Database::with_goods(engine, ROWS_PER_WRITE).await;
        let rig = Rig::start(&db, "").await;
        // As pg_dump does, for as long as it runs.
        let mut dump = db.connect().await;
        let segments = "seawall.log_0, seawall.log_1, seawall.log_2, seawall.log_3";
        dump.run(&format!("begin; lock {segments} in access share mode")).await;

        let mut writer = db.connect().await;
        writer.run(IMPATIENT).await;
        for _ in 0..50 {
            writer.run(&write("goods")).await;
        }
        rig.wait_for_name("goods/1", Some("x")).await;
        writer.run("update goods set name = 'last' where id = 1").await;
        rig.wait_for_name("goods/1", Some("last")).await;
    }

    async fn sidecar_that_keeps_up_sees_no_gap_as_the_log_turns_over(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.create_goods("churn", 0).await;
        Rig::with_feed(&db, "[tables.churn]").await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=10).await;

        overrun(&db, "churn").await;
        assert_eq!(rig.batch("goods", 1..=10).strict().await.source(), Source::Hit);
        assert!(log_bytes(&db).await < BOUND);
    }

    async fn long_transaction_is_seen_though_the_log_filled_meanwhile(engine: Engine) {
        let db = Database::with_goods(engine, ROWS_PER_WRITE).await;
        db.create_goods("quiet", 1).await;
        Rig::with_feed(&db, "").await;
        let rig = Rig::start(&db, "[tables.quiet]").await;
        let mut long = db.connect().await;
        long.run("begin; update quiet set name = 'new'").await;

        let mut writer = db.connect().await;
        writer.run(IMPATIENT).await;
        for _ in 0..100 {
            writer.run(&write("goods")).await;
        }
        assert!(log_bytes(&db).await < BOUND);
        rig.assert_current("quiet/1", Some("item 1")).await;
        long.run("commit").await;
        rig.assert_current("quiet/1", Some("new")).await;
    }
);
