//! The files of a database in WAL mode, beside the real binary. Locks belong to a process, so the
//! application, which is this test, has to be in another.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rustix::process::{Signal, geteuid};

use crate::prelude::*;
use crate::support::client::Client;
use crate::support::process::{Port, Process, as_server};
use crate::support::sql::Connection;

/// The application's user, where the tests can choose one.
const OWNER: u32 = 65533;

async fn in_wal_mode(engine: Engine, rows: u64) -> Database {
    let db = Database::with_goods(engine, rows).await;
    db.run("pragma journal_mode = wal").await;
    db
}

fn file(db: &Database) -> PathBuf {
    db.data().join("shop.db")
}

fn files(db: &Database) -> Vec<String> {
    let entries = fs::read_dir(db.data()).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

async fn first_name_in_a_copy(db: &Database) -> String {
    let copy = Database::start(db.engine).await;
    fs::copy(file(db), file(&copy)).unwrap();
    copy.value("select name from goods where id = 1").await
}

/// The application writes, sees the sidecar read that from the WAL, and closes.
async fn write_and_close(db: &Database, sidecar: &Client, name: &str) {
    let mut application = db.connect().await;
    application.run(&format!("update goods set name = '{name}' where id = 1")).await;
    sidecar.assert_current("goods/1", Some(name)).await;
    application.close().await;
}

async fn move_a_new_database_in(db: &Database) {
    let new = in_wal_mode(db.engine, 2000).await;
    new.rename(1, "moved in").await;
    fs::rename(file(&new), file(db)).unwrap();
    assert_eq!(db.value("pragma integrity_check").await, "ok");
    assert_eq!(db.value("select name from goods where id = 1").await, "moved in");
}

/// Somewhere that any user can run it from.
fn binary_in(folder: &Path) -> PathBuf {
    let (built, binary) = (env!("CARGO_BIN_EXE_seawall"), folder.join("seawall"));
    fs::hard_link(built, &binary).or_else(|_| fs::copy(built, &binary).map(drop)).unwrap();
    binary
}

sqlite!(
    async fn the_applications_last_close_leaves_one_whole_file(engine: Engine) {
        for has_triggers in [false, true] {
            let db = in_wal_mode(engine, 10).await;
            let mut rig = Rig::without_feed(&db, "").await;
            if has_triggers {
                rig.install_feed().await.unwrap();
            }
            rig.serve_binary().await;

            for name in ["first", "second"] {
                write_and_close(&db, &rig, name).await;
                assert_eq!(first_name_in_a_copy(&db).await, name);
                assert_eq!(files(&db), ["shop.db"]);
                rig.assert_current("goods/1", Some(name)).await;
            }
        }
    }

    async fn a_new_file_can_be_moved_in_while_it_runs_and_after_it_stops(engine: Engine) {
        let db = in_wal_mode(engine, 10).await;
        let mut rig = Rig::without_feed(&db, "").await;
        rig.serve_binary().await;

        write_and_close(&db, &rig, "old").await;
        move_a_new_database_in(&db).await;
        rig.wait_for_name("goods/1", Some("moved in")).await;

        write_and_close(&db, &rig, "last").await;
        rig.binary().signal(Signal::TERM);
        assert!(rig.binary().exit().await.success());
        assert_eq!(first_name_in_a_copy(&db).await, "last");
        move_a_new_database_in(&db).await;
    }

    async fn a_file_of_the_same_history_can_be_copied_over_it(engine: Engine) {
        let (db, new) =
            (Database::with_goods(engine, 10).await, Database::with_goods(engine, 10).await);
        db.rename(1, "old").await;
        new.rename(1, "new").await;
        let mut rig = Rig::without_feed(&db, "").await;
        rig.serve_binary().await;
        rig.goods(1).await.assert_name("old");

        fs::copy(file(&new), file(&db)).unwrap();
        rig.assert_current("goods/1", Some("new")).await;
    }

    async fn the_application_can_change_its_journal_mode(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::without_feed(&db, "").await;
        rig.serve_binary().await;

        let mut application = db.connect().await;
        for mode in ["wal", "delete", "wal", "truncate"] {
            assert_eq!(application.run(&format!("pragma journal_mode = {mode}")).await, [[mode]]);
            application.run(&format!("update goods set name = '{mode}' where id = 1")).await;
            rig.assert_current("goods/1", Some(mode)).await;
        }
    }

    async fn commits_in_the_wal_of_an_application_that_died_are_served(engine: Engine) {
        let source = in_wal_mode(engine, 10).await;
        let mut application = source.connect().await;
        application.run("update goods set name = 'logged' where id = 1").await;
        for left in [&["shop.db", "shop.db-wal"][..], &["shop.db", "shop.db-wal", "shop.db-shm"]] {
            let db = Database::start(engine).await;
            for name in left {
                fs::copy(source.data().join(name), db.data().join(name)).unwrap();
            }
            let mut rig = Rig::without_feed(&db, "").await;
            rig.serve_binary().await;

            rig.assert_current("goods/1", Some("logged")).await;
            assert_eq!(first_name_in_a_copy(&db).await, "item 1", "the file is left as it was");
            write_and_close(&db, &rig, "back").await;
        }
    }

    async fn reads_are_right_beside_an_application_that_closes_after_each_write(engine: Engine) {
        const ROWS: u64 = 300;
        let db = in_wal_mode(engine, ROWS).await;
        db.run("update goods set name = '0'").await;
        let mut rig = Rig::without_feed(&db, "").await;
        rig.serve_binary().await;
        // Each row then comes straight from a statement.
        rig.degrade(json!({ "mode": "bypass" })).await;

        let committed = AtomicU64::new(0);
        let write = async {
            for version in 1..=u64::MAX {
                let mut application = Connection::open(&db.url(ADMIN)).await.unwrap();
                // Rows of changing length move between pages.
                let filler = format!("hex(zeroblob({}))", version % 7 * 30);
                application
                    .run(&format!("update goods set name = '{version}', category = {filler}"))
                    .await;
                committed.store(version, SeqCst);
                application.close().await;
            }
        };
        let read = async {
            for _ in 0..60 {
                let least = committed.load(SeqCst);
                let rows = rig.batch("goods", 1..=ROWS).strict().await.ok();
                let version = |row: &Value| row["name"].as_str().unwrap().parse::<u64>().unwrap();
                let mut versions: Vec<_> = rows.as_array().unwrap().iter().map(version).collect();
                assert!(
                    versions.iter().all(|version| *version >= least),
                    "{versions:?} after {least}"
                );
                versions.dedup();
                // A batch may take several queries, one after the other.
                assert!(versions.is_sorted(), "{versions:?}");
            }
        };
        tokio::select! { () = write => {}, () = read => {} }
        assert!(committed.load(SeqCst) > 10);
    }

    async fn a_close_in_the_middle_of_a_read_is_finished_by_the_sidecar(engine: Engine) {
        let db = in_wal_mode(engine, 10).await;
        db.run(
            "create table effort (steps); insert into effort values (1);
             create view slow as select id, name from goods where (with recursive n (n) as
                 (select 1 union all select n + 1 from n where n < (select steps from effort))
                 select count(*) from n) > 0",
        )
        .await;
        let mut rig = Rig::without_feed(&db, "tables.slow.key = ['id']").await;
        rig.serve_binary().await;

        let mut application = db.connect().await;
        application.run("update goods set name = 'new'; update effort set steps = 2e6").await;
        let read = rig.get("slow/1").strict().spawn();
        application.run("pragma busy_timeout = 0").await;
        // Only a reader keeps a checkpoint from taking in a later commit.
        eventually("the read to begin", async || {
            let sql = "update effort set steps = steps + 1; pragma wal_checkpoint(passive)";
            let frames = application.run(sql).await.remove(0);
            rig.queries().await > 0 && frames[1] != frames[2]
        })
        .await;
        application.close().await;

        read.await.unwrap().assert_name("new");
        eventually("the WAL to go", async || files(&db) == ["shop.db"]).await;
        assert_eq!(first_name_in_a_copy(&db).await, "new");
    }

    /// That no file is created is checked under any user. Root can also check what follows from it.
    async fn a_sidecar_of_another_user_creates_no_file(engine: Engine) {
        let db = in_wal_mode(engine, 10).await;
        let is_root = geteuid().is_root();
        for (path, mode) in [(db.folder(), 0o755), (&db.data(), 0o777), (&file(&db), 0o644)] {
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
        chown(file(&db), is_root.then_some(OWNER), is_root.then_some(OWNER)).unwrap();
        let binary = binary_in(db.folder());
        let home = tempfile::tempdir().unwrap();
        let url = db.url(READER);
        let seawall = |mut command: Command, words: &[&str]| {
            command.env_clear().args(words).args(["--database-url", &url, "--table", "goods"]);
            command
        };

        outcome(seawall(as_server(&binary, home.path()), &["check"])).await.unwrap();
        assert_eq!(files(&db), ["shop.db"]);

        let ports = [Port::reserve(), Port::reserve()];
        let [address, admin] = ports.each_ref().map(|port| format!("127.0.0.1:{}", port.number));
        let serve = ["serve", "--listen", &address, "--admin-listen", &admin];
        let mut command = seawall(as_server(&binary, home.path()), &serve);
        let mut process = Process::spawn(&mut command, &db.folder().join("log"), Signal::KILL);
        process.wait_for_port(ports[0].number).await;
        let sidecar = Client::new(address, admin);
        sidecar.assert_current("goods/1", Some("item 1")).await;
        assert_eq!(files(&db), ["shop.db"]);

        write_and_close(&db, &sidecar, "new").await;
        sidecar.assert_current("goods/1", Some("new")).await;
        assert_eq!(files(&db), ["shop.db"]);

        // Root may write to anything, so the write that counts is made by the file's owner.
        let mut as_owner = Command::new(&binary);
        if is_root {
            as_owner.uid(OWNER).gid(OWNER);
        }
        outcome(seawall(as_owner, &["feed", "install"])).await.unwrap();
    }
);
