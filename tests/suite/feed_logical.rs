//! PostgreSQL's feed by logical decoding: its races, its keys, and its slots.

use crate::prelude::*;

const STATE: &str = "tables/goods/feed/state";
const SLOTS: &str = "select count(*) from pg_replication_slots";

async fn set(db: &Database, setting: &str, value: &str) {
    db.run(&format!("alter system set {setting} = '{value}'")).await;
    db.run("select pg_reload_conf()").await;
    eventually("the setting", async || db.value(&format!("show {setting}")).await == value).await;
}

/// A server that sets no bound on what a slot holds, with these options besides.
async fn unbounded(engine: Engine, options: &[&str]) -> Database {
    let mut db = Database::with_goods(engine, 10).await;
    db.options =
        ["--max_slot_wal_keep_size=-1"].iter().chain(options).map(|it| it.to_string()).collect();
    db.restart().await;
    db
}

/// Commits `write`, which then waits unseen for a standby until `synchronous_standby_names` is emptied.
async fn commit_unseen(db: &Database, write: &'static str) -> tokio::task::JoinHandle<()> {
    set(db, "synchronous_standby_names", "nobody").await;
    // The setting reaches commits by way of the checkpointer.
    db.run("checkpoint").await;
    let mut writer = db.connect().await;
    let commit = tokio::spawn(async move { _ = writer.run(write).await });
    let waiting = "select count(*) from pg_stat_activity where wait_event = 'SyncRep'";
    eventually("the commit to wait", async || db.number(waiting).await == 1).await;
    commit
}

async fn users(engine: Engine) -> (Database, Rig) {
    let db = Database::start(engine).await;
    db.run(
        "create table users (id integer primary key, email text unique, name text);
         insert into users select n, 'u' || n, 'user ' || n from generate_series(1, 5) n",
    )
    .await;
    let rig = Rig::start(&db, "tables.users = { key = ['email'], columns = ['name'] }").await;
    (db, rig)
}

logical!(
    async fn nothing_is_installed_and_check_names_the_feed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::new(&db, READER, "").await;
        let report = outcome(rig.command(&["check", "--require-feed"])).await.unwrap();
        assert_mentions(&report, &["feed      logical decoding", "Followed by key: 1."]);
        assert_eq!(db.number(SLOTS).await, 0);

        rig.serve().await;
        let ours = "select count(*) from pg_trigger union all select count(*) from pg_publication
                    union all select count(*) from pg_namespace where nspname ~ 'seawall'";
        assert_eq!(db.run(ours).await.concat(), ["0", "0", "0"]);
        rig.stop().await;
        rig.use_url(&db.url(PLAIN_READER));
        let report = outcome(rig.command(&["check", "--require-feed"])).await.unwrap_err();
        assert_mentions(
            &report,
            &["1. run `ALTER ROLE plain REPLICATION`", "not followed by key: goods"],
        );
    }

    async fn auto_moves_between_the_feeds_while_serving(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.install_feed().await.unwrap();
        db.rename(1, "by triggers").await;
        rig.wait_for_name("goods/1", Some("by triggers")).await;
        eventually("the slot to go", async || db.number(SLOTS).await == 0).await;
        let report = outcome(rig.command(&["check"])).await.unwrap();
        assert_mentions(&report, &["feed      triggers", "1. run `seawall feed uninstall --all`"]);

        rig.uninstall_feed().await.unwrap();
        db.rename(1, "between").await;
        rig.wait_for_name("goods/1", Some("between")).await;
        eventually("a slot", async || db.number(SLOTS).await == 1).await;
        db.rename(1, "decoded").await;
        rig.wait_for_name("goods/1", Some("decoded")).await;
    }

    async fn a_commit_that_is_decoded_before_it_is_visible_is_held(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=3).await;
        let write =
            "update goods set name = 'new' where id = 1; insert into goods values (11, 'new')";
        let commit = commit_unseen(&db, write).await;

        // A later commit overtakes it, so the stream has been read past it.
        db.run("set synchronous_commit = local; update goods set name = 'later' where id = 2")
            .await;
        rig.assert_current("goods/2", Some("later")).await;
        rig.admin.delete("/admin/cache/goods/1").await.assert_success();
        rig.assert_current("goods/1", Some("item 1")).await;
        rig.assert_current("goods/11", None).await;
        rig.goods(3).strict().await.assert_row("item 3", Source::Hit);

        set(&db, "synchronous_standby_names", "").await;
        commit.await.unwrap();
        rig.goods(11).await.assert_name("new");
        rig.assert_current("goods/1", Some("new")).await;
    }

    async fn commits_set_off_a_bounded_number_of_polls(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        let mut writer = db.connect().await;
        // A read keeps the feed from dozing. It is a hit, and so asks for no poll.
        rig.cache("goods", 1..=1).await;
        let before = rig.proxy().count(Traffic::Feed);
        let began = std::time::Instant::now();
        for n in 0..2000 {
            writer.run(&format!("update goods set name = 'name {n}' where id = 2")).await;
        }

        // 200 a second for news, and the rest for its burst, the timer and upkeep.
        let polls = rig.proxy().count(Traffic::Feed) - before;
        assert!(polls as f64 <= 20.0 + 220.0 * began.elapsed().as_secs_f64(), "{polls}");
        rig.assert_current("goods/2", Some("name 1999")).await;
    }

    async fn a_held_commit_counts_for_a_table_that_is_followed_only_later(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.create_goods("later", 10).await;
        let mut rig = Rig::start(&db, "").await;
        let commit = commit_unseen(
            &db,
            "update later set name = 'new'; insert into later values (11, 'new')",
        )
        .await;
        db.run("set synchronous_commit = local; update goods set name = 'new'").await;
        rig.assert_current("goods/1", Some("new")).await;

        rig.configure("[tables.later]");
        rig.reload().await;
        eventually("a hit", async || rig.get("later/1").await.source() == Source::Hit).await;
        rig.assert_current("later/11", None).await;
        set(&db, "synchronous_standby_names", "").await;
        commit.await.unwrap();
        rig.assert_current("later/1", Some("new")).await;
        rig.get("later/11").await.assert_name("new");
    }

    async fn a_change_that_the_server_cannot_decode_is_a_gap(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        // Printing a value of this type fails, as printing one of over a gigabyte does.
        db.run(
            "create type poison;
             create function poison_in(cstring) returns poison language internal strict as 'int4in';
             create function poison_out(poison) returns cstring language internal strict as 'shell_out';
             create type poison (input = poison_in, output = poison_out, like = integer);
             create table unserved (value poison)",
        )
        .await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1]).await;

        db.run("insert into unserved values ('1'); update goods set name = 'new'").await;
        rig.wait_for("tables/goods/feed/flushes", 1).await;
        rig.goods(1).await.assert_name("new");
        eventually("a strict hit", async || rig.goods(1).strict().await.source() == Source::Hit)
            .await;
    }

    async fn a_secondary_key_is_served_though_the_primary_key_may_not_be_read(engine: Engine) {
        let (db, rig) = users(engine).await;
        db.run(&format!(
            "revoke select on users from {READER}; grant select (email, name) on users to {READER}"
        ))
        .await;
        rig.wait_for("tables/users/feed/coverage", "table").await;
        rig.assert_current("users/u1", Some("user 1")).await;
        db.run("delete from users").await;
        rig.assert_current("users/u1", None).await;
    }

    async fn an_asynchronous_commit_shows_before_it_is_flushed(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        db.options = vec!["--wal_writer_delay=10s".into()];
        db.restart().await;
        let rig = Rig::start(&db, "").await;
        let mut writer = db.connect().await;
        writer.run("set synchronous_commit = off").await;
        for id in 11..21 {
            rig.cache("goods", [1, id]).await;
            writer.run(&format!("insert into goods values ({id}, 'new'); update goods set name = 'v{id}' where id = 1")).await;
            rig.goods(id).await.assert_name("new");
            rig.assert_current("goods/1", Some(&format!("v{id}"))).await;
        }
    }

    async fn the_feed_catches_up_beside_an_open_writer_and_another_databases_commits(
        engine: Engine,
    ) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create database other").await;
        let rig = Rig::start(&db, "feed.poll_interval = '1s'").await;
        rig.cache("goods", [1]).await;
        let url = db.url(ADMIN).replace("/postgres?", "/other?");
        let mut elsewhere = crate::support::sql::Connection::open(&url).await.unwrap();
        let mut open = db.connect().await;

        elsewhere.run("create table elsewhere ()").await;
        open.run("begin; savepoint s; update goods set name = 'open' where id = 2").await;
        eventually("a strict hit", async || rig.goods(1).strict().await.source() == Source::Hit)
            .await;
        open.run("commit").await;
        rig.assert_current("goods/2", Some("open")).await;
    }

    async fn a_secondary_key_is_followed_under_the_default_replica_identity(engine: Engine) {
        let (db, mut rig) = users(engine).await;
        assert_eq!(rig.status("tables/users/feed/coverage").await, "keys");
        let all = ["u1", "u2", "u3", "u4", "u5"];
        assert_eq!(rig.batch("users", all).await.ok()[0], json!({"name": "user 1"}));
        // The links are made again from a snapshot's rows.
        rig.stop().await;
        db.run("update users set email = 'moved' where id = 1").await;
        rig.serve().await;

        db.run(
            "delete from users where id = 2;
             update users set id = 30 where id = 3; update users set email = null where id = 30",
        )
        .await;
        for email in ["u1", "u2", "u3"] {
            rig.assert_current(&format!("users/{email}"), None).await;
        }
        rig.assert_current("users/moved", Some("user 1")).await;
        rig.get("users/u5").await.assert_row("user 5", Source::Hit);
    }

    async fn a_load_by_a_secondary_key_that_races_with_its_change_is_not_kept(engine: Engine) {
        let (db, rig) = users(engine).await;
        let gate = rig.proxy().hold_next_reply(Traffic::Rows);
        let slow = rig.get("users/u1").spawn();
        gate.reached().await;
        db.run("update users set email = 'moved' where id = 1").await;
        rig.wait_for("tables/users/feed/changes", 1).await;
        gate.open();
        slow.await.unwrap();
        assert_eq!(rig.get("users/u1").await.name(), None);
    }

    async fn changes_under_another_name_or_identity_are_not_missed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        let disguises = [
            ("alter table goods rename to other", "other", "alter table other rename to goods"),
            (
                "alter schema public rename to other",
                "other.goods",
                "alter schema other rename to public",
            ),
            (
                "alter table goods replica identity nothing",
                "goods",
                "alter table goods replica identity default",
            ),
        ];
        for (id, (before, table, after)) in (1..).zip(disguises) {
            eventually("a hit", async || rig.goods(id).await.source() == Source::Hit).await;
            db.run(&format!("{before}; update {table} set id = -id where id = {id}; {after}"))
                .await;
            rig.assert_current(&format!("goods/{id}"), None).await;
        }
    }

    async fn a_row_too_long_to_hold_and_a_value_that_looks_like_a_message_are_read(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("alter table goods add notes text; alter table goods replica identity full").await;
        let rig = Rig::start(&db, "tables.goods.columns = ['name']").await;
        rig.cache("goods", 1..=11).await;

        db.run(
            "insert into goods values (11, 'long', '', repeat('x', 20000000));
             select pg_logical_emit_message(true, 'p', 'COMMIT 1'), pg_logical_emit_message(false, 'p', 'BEGIN 1');
             update goods set name = E'''\\n new-tuple: id[integer]:2' where id = 1",
        )
        .await;
        rig.goods(11).await.assert_name("long");
        rig.assert_current("goods/1", Some("'\n new-tuple: id[integer]:2")).await;
        rig.goods(2).await.assert_row("item 2", Source::Hit);
        db.run("update goods set id = 12 where id = 11").await;
        rig.goods(12).await.assert_name("long");
    }

    async fn an_unlogged_table_has_no_feed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1]).await;
        db.run("alter table goods set unlogged; update goods set name = 'new'").await;
        rig.assert_current("goods/1", Some("new")).await;
        rig.wait_for("tables/goods/feed/coverage", "none").await;
        eventually("the slot to go", async || db.number(SLOTS).await == 0).await;
    }

    async fn it_serves_on_short_ttls_while_its_slot_waits(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut long = db.connect().await;
        long.run("begin; update goods set name = 'new' where id = 1").await;
        let mut rig = Rig::new(&db, READER, "").await;
        rig.launch().await;
        rig.wait_for("ready", true).await;
        rig.wait_for(STATE, "silent").await;

        rig.goods(1).await.assert_row("item 1", Source::Miss);
        assert!(rig.goods(1).await.ttl() <= Some(10));
        db.insert_goods("goods", 11..=11).await;
        rig.goods(11).await.assert_name("item 11");
        long.run("commit").await;
        rig.wait_for(STATE, "live").await;
        rig.goods(1).await.assert_name("new");
    }

    async fn with_no_bound_on_the_log_a_slot_ends_with_its_sidecar(engine: Engine) {
        let db = unbounded(engine, &[]).await;
        let mut rig = Rig::start(&db, "").await;
        assert_mentions(
            &outcome(rig.command(&["check"])).await.unwrap(),
            &["max_slot_wal_keep_size"],
        );
        rig.cache("goods", 1..=2).await;
        db.rename(3, "new").await;
        rig.reload().await;
        rig.goods(1).strict().await.assert_row("item 1", Source::Hit);

        rig.stop().await;
        eventually("the slot to go", async || db.number(SLOTS).await == 0).await;
        db.rename(1, "new").await;
        rig.serve().await;
        rig.goods(1).await.assert_name("new");
        rig.kill();
        eventually("the slot to go", async || db.number(SLOTS).await == 0).await;
    }

    async fn a_slot_that_a_long_transaction_holds_back_is_given_up(engine: Engine) {
        let db = unbounded(engine, &["--max_wal_size=4MB", "--min_wal_size=2MB"]).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1]).await;
        let mut long = db.connect().await;
        long.run("begin; update goods set name = 'new' where id = 1").await;

        let held =
            "select coalesce(max(pg_current_wal_lsn() - restart_lsn), 0) from pg_replication_slots";
        for round in 0..2 {
            eventually("a slot", async || db.number(SLOTS).await == 1).await;
            db.run(&format!("create table filler_{round} as select generate_series(1, 200000)"))
                .await;
            eventually("the log to be let go", async || db.number(held).await < 8 << 20).await;
        }
        long.run("commit").await;
        rig.wait_for_name("goods/1", Some("new")).await;
        rig.wait_for(STATE, "live").await;
    }

    async fn replicas_are_left_their_slots_and_senders(engine: Engine) {
        let db = unbounded(engine, &["--max_replication_slots=4", "--max_wal_senders=5"]).await;
        let mut rigs = Vec::new();
        for _ in 0..4 {
            let rig = rigs.push_mut(Rig::new(&db, READER, "").await);
            rig.launch().await;
        }
        assert_eq!(db.number(SLOTS).await, 2);
        assert_eq!(db.number("select count(*) from pg_stat_replication").await, 2);
        let report = outcome(rigs[3].command(&["check"])).await.unwrap();
        assert_mentions(&report, &["silent", "raise max_replication_slots"]);
        db.rename(1, "new").await;
        rigs[3].assert_current("goods/1", Some("new")).await;

        rigs.drain(..3);
        rigs[0].wait_for(STATE, "live").await;
    }

    async fn it_never_counts_as_a_synchronous_standby(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        set(&db, "synchronous_standby_names", "*").await;
        let senders = "select count(*) from pg_stat_replication";
        eventually("the stream to end", async || db.number(senders).await == 0).await;
        assert_mentions(
            &outcome(rig.command(&["check"])).await.unwrap(),
            &["list the standbys by name"],
        );
    }

    async fn uninstall_all_drops_the_slot_of_a_sidecar_that_has_gone(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::start(&db, "").await;
        let said = outcome(rig.command(&["feed", "uninstall", "--all"])).await.unwrap_err();
        assert_mentions(&said, &["left: the replication slot", "a sidecar is using"]);
        rig.stop().await;
        let senders = "select count(*) from pg_stat_replication";
        eventually("the stream to end", async || db.number(senders).await == 0).await;

        let said = outcome(rig.command(&["feed", "uninstall", "--all"])).await.unwrap();
        assert_mentions(&said, &["removed: the replication slot", "Nothing of Seawall's is left"]);
        assert_eq!(db.number(SLOTS).await, 0);
    }
);
