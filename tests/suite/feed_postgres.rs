//! What PostgreSQL's feeds would miss unless it were handled, and the rights that triggers need.

use crate::prelude::*;
use crate::support::services::Service;
use crate::support::sql::Connection;

async fn partitioned(engine: Engine) -> (Database, Rig) {
    let db = Database::start(engine).await;
    db.run(
        "create table goods (id integer primary key, name text, category text)
             partition by range (id);
         create table low partition of goods for values from (1) to (10);
         create table high partition of goods for values from (10) to (20)",
    )
    .await;
    db.insert_goods("goods", 1..=12).await;
    let rig = Rig::start(&db, "").await;
    rig.cache("goods", 1..=25).await;
    (db, rig)
}

both_postgres_feeds!(
    async fn writes_to_partitions_are_followed(engine: Engine) {
        let (db, rig) = partitioned(engine).await;

        db.run("update low set name = 'new' where id = 1; update goods set id = 15 where id = 2")
            .await;
        rig.assert_current("goods/1", Some("new")).await;
        rig.assert_current("goods/2", None).await;
        rig.assert_current("goods/15", Some("item 2")).await;
        rig.goods(3).await.assert_row("item 3", Source::Hit);
    }

    async fn batches_over_many_partitions_find_each_row(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create extension citext").await;
        for (table, key) in [("numbers", "integer"), ("words", "citext")] {
            let partition = |n| {
                format!(
                    "create table {table}_{n} partition of {table} for values with (modulus 50, remainder {n});"
                )
            };
            db.run(&format!(
                "create table {table} (id {key} primary key, name text) partition by hash (id); {}
                 insert into {table} select n::{key}, 'item ' || n from generate_series(1, 200) n",
                (0..50).map(partition).collect::<String>()
            ))
            .await;
        }
        let rig = Rig::start(&db, "[tables.numbers]\n[tables.words]").await;

        // Fewer keys than partitions, and more.
        for (table, ids) in
            [("numbers", 1..41), ("words", 1..41), ("numbers", 101..300), ("words", 101..300)]
        {
            let rows = rig.batch(table, ids.clone().map(|id| id.to_string())).await.ok();
            let names: Vec<_> =
                rows.as_array().unwrap().iter().map(|row| row["name"].clone()).collect();
            let expected: Vec<_> =
                ids.map(|id| json!((id <= 200).then(|| format!("item {id}")))).collect();
            assert_eq!(names, expected, "{table}");
        }
    }

    async fn commits_that_change_no_definition_have_no_catalog_read(engine: Engine) {
        let (db, rig) = partitioned(engine).await;
        db.run("create table unrelated (n integer)").await;
        let mut writer = db.connect().await;
        let before = rig.proxy().count(Traffic::Definitions);
        for _ in 0..50 {
            writer
                .run("insert into unrelated values (1); update goods set name = 'new' where id = 1")
                .await;
            rig.goods(2).strict().await.assert_name("item 2");
        }
        // A vacuum or an analysis has them read too.
        assert!(rig.proxy().count(Traffic::Definitions) - before <= 3);

        writer.run("alter table high rename to higher; truncate higher").await;
        rig.assert_current("goods/10", None).await;
        assert!(rig.proxy().count(Traffic::Definitions) > before);
    }

    async fn a_row_that_is_turned_away_on_its_way_to_another_partition_is_gone(engine: Engine) {
        let (db, rig) = partitioned(engine).await;
        db.run(
            "create function refuse() returns trigger language plpgsql as 'begin return null; end';
             create trigger refuse before insert on high for each row execute function refuse()",
        )
        .await;
        rig.assert_current("goods/1", Some("item 1")).await;
        rig.cache("goods", 1..=3).await;

        db.run("update goods set id = 15 where id = 1; update goods set id = id + 12 where id in (4, 5)").await;
        for id in [1, 4, 5, 15] {
            rig.assert_current(&format!("goods/{id}"), None).await;
        }
    }

    async fn a_definition_that_is_changed_and_changed_back_unseen_leaves_no_wrong_entry(
        engine: Engine,
    ) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        let polls = rig.proxy().hold_requests(Traffic::Feed);
        polls.reached().await;
        db.run("alter table goods enable row level security").await;
        assert_eq!(rig.goods(1).await.name(), None);
        db.run("alter table goods disable row level security").await;
        polls.open();
        rig.assert_current("goods/1", Some("item 1")).await;
    }

    async fn truncate_of_one_partition_is_followed(engine: Engine) {
        let (db, rig) = partitioned(engine).await;
        db.run("truncate low").await;
        rig.assert_current("goods/1", None).await;
        rig.assert_current("goods/10", Some("item 10")).await;

        db.run("create table later partition of goods for values from (20) to (30)").await;
        db.insert_goods("goods", 20..=20).await;
        rig.assert_current("goods/20", Some("item 20")).await;
        db.run("truncate later").await;
        rig.assert_current("goods/20", None).await;
    }

    async fn attach_and_detach_are_followed(engine: Engine) {
        let (db, rig) = partitioned(engine).await;
        db.run(
            "create table extra (like goods); insert into extra values (21, 'attached');
             alter table goods attach partition extra for values from (20) to (30)",
        )
        .await;
        rig.goods(21).await.assert_name("attached");

        rig.goods(1).await.ok();
        db.run("alter table goods detach partition low").await;
        rig.assert_current("goods/1", None).await;
    }

    async fn write_to_an_inheriting_table_is_not_missed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create table special () inherits (goods); insert into special values (11, 'old')")
            .await;
        let rig = Rig::start(&db, "").await;
        rig.goods(11).await.assert_name("old");

        db.run("update special set name = 'new'").await;
        rig.assert_current("goods/11", Some("new")).await;
    }

    async fn rewrite_that_keeps_the_columns_type_is_followed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.goods(1).await.ok();

        db.run("alter table goods alter name type varchar(200) using upper(name)").await;
        rig.assert_current("goods/1", Some("ITEM 1")).await;
    }

    async fn writer_in_replica_role_is_followed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=2).await;

        db.run("set session_replication_role = replica; delete from goods where id = 1").await;
        rig.assert_current("goods/1", None).await;
        db.run("set session_replication_role = replica; truncate goods").await;
        rig.assert_current("goods/2", None).await;
    }

    async fn key_is_logged_alike_whatever_the_writers_settings(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            r"create table events (day date, at timestamptz, tag bytea, name text,
                  primary key (day, at, tag));
              insert into events values ('2024-03-02', '2024-03-02 10:00:00+00', '\x41', 'old')",
        )
        .await;
        let rig = Rig::start(&db, "[tables.events]").await;
        let path = "events/2024-03-02/2024-03-02T10:00:00%2B00:00/%5Cx41";
        rig.get(path).await.assert_name("old");

        db.run(
            "set datestyle = 'SQL, MDY'; set timezone = 'America/St_Johns';
             set bytea_output = escape; update events set name = 'new'",
        )
        .await;
        rig.assert_current(path, Some("new")).await;
    }

    async fn binary_key_from_a_writer_on_escape_output_is_the_same_key(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table goods (id bytea primary key, name text); insert into goods values ('cafe01', 'old')").await;
        let rig = Rig::start(&db, "").await;
        rig.get("goods/636166653031").await.assert_name("old");

        db.run(
            r"set bytea_output = escape; update goods set name = 'new';
                 insert into goods values ('beef', 'new'), ('\x5c78ff00', 'new'), ('', 'new')",
        )
        .await;
        for key in ["636166653031", "62656566", "5c78ff00", "%5Cx"] {
            rig.assert_current(&format!("goods/{key}"), Some("new")).await;
        }
        assert_eq!(rig.count("tables/goods/feed/flushes").await, 0);
    }

    async fn foreign_table_has_no_feed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run(&format!(
            "create extension postgres_fdw;
             create server here foreign data wrapper postgres_fdw
                 options (host '127.0.0.1', port '{}', dbname 'postgres');
             create user mapping for public server here
                 options (user '{READER}', password_required 'false');
             create foreign table remote (id integer, name text) server here
                 options (table_name 'goods')",
            db.port()
        ))
        .await;
        let rig = Rig::start(&db, "tables.remote.key = ['id']").await;
        assert_eq!(rig.status("tables/remote/feed/coverage").await, "none");

        rig.get("remote/1").await.assert_name("item 1");
        db.rename(1, "new").await;
        rig.assert_current("remote/1", Some("new")).await;
    }

    async fn row_level_security_is_no_obstacle_while_the_reader_bypasses_it(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run(&format!(
            "alter table goods enable row level security; alter role {READER} bypassrls"
        ))
        .await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", 1..=2).await;
        db.rename(1, "new").await;
        rig.assert_current("goods/1", Some("new")).await;
        rig.goods(2).strict().await.assert_row("item 2", Source::Hit);

        db.run(&format!("alter role {READER} nobypassrls")).await;
        rig.assert_current("goods/2", None).await;
        rig.wait_for("tables/goods/feed/coverage", "none").await;
    }

    async fn table_under_row_level_security_has_no_feed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run(
            "alter table goods enable row level security;
             create policy hot on goods using (category = 'hot')",
        )
        .await;
        let rig = Rig::start(&db, "").await;

        assert_eq!(rig.status("tables/goods/feed/coverage").await, "none");
        assert_eq!(rig.goods(1).await.name(), None);
        rig.goods(2).await.assert_name("item 2");
    }
);

postgres!(
    async fn write_made_with_the_trigger_briefly_disabled_is_not_missed(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.goods(1).await.ok();

        db.run(
            "alter table goods disable trigger all;
             update goods set name = 'new';
             alter table goods enable trigger all",
        )
        .await;
        rig.assert_current("goods/1", Some("new")).await;
        db.run("alter table goods disable trigger all").await;
        db.rename(1, "newer").await;
        rig.assert_current("goods/1", Some("newer")).await;
        rig.wait_for("tables/goods/feed/coverage", "none").await;
    }

    async fn owner_installs_and_a_writer_needs_no_new_right(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run(
            "create role owner login; create role writer login;
             grant create on database postgres to owner;
             alter table goods owner to owner;
             grant select, update, truncate on goods to writer",
        )
        .await;
        let mut rig = Rig::new(&db, READER, "").await;
        seawall::feed::install(&rig.settings_for(&db.url("owner"))).await.unwrap();
        rig.serve().await;
        rig.cache("goods", 1..=2).await;

        let mut writer = db.connect_as("writer").await;
        writer.run("set search_path = ''; update public.goods set name = 'new' where id = 1").await;
        rig.assert_current("goods/1", Some("new")).await;
        rig.goods(2).await.assert_row("item 2", Source::Hit);
        writer.run("truncate public.goods").await;
        rig.assert_current("goods/2", None).await;
    }

    async fn triggers_leave_the_writers_lastval_alone(engine: Engine) {
        let db = Database::with_goods(engine, 0).await;
        Rig::with_feed(&db, "").await;

        let insert = "create sequence ids start 77; insert into goods values (nextval('ids'))";
        assert_eq!(db.value(&format!("{insert}; select lastval()")).await, "77");
    }

    async fn log_shows_no_keys_to_an_account_that_cannot_read_the_table(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run(
            "create role outsider login;
             alter default privileges grant select on tables to outsider;
             alter default privileges grant execute on functions to outsider",
        )
        .await;
        Rig::with_feed(&db, "").await;
        db.rename(1, "new").await;

        let mut outsider = db.connect_as("outsider").await;
        let secrets = outsider.run("select * from seawall.feed_secrets()").await;
        assert_eq!(secrets, Vec::<Vec<String>>::new());
        let entries =
            outsider.run("select encode(varbit_send(keys), 'escape') from seawall.feed_log").await;
        assert!(entries.len() == 1 && !entries[0][0].contains("[1]"), "{entries:?}");
        let refused = [
            "select * from seawall.feed_seed",
            "select seawall.feed_secret(1, 'seawall.feed_seed')",
            "truncate seawall.feed_log",
        ];
        for statement in refused {
            assert!(outsider.try_run(statement).await.is_err(), "{statement}");
        }
    }

    async fn install_gives_up_rather_than_queue_behind_a_busy_table(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::new(&db, READER, "").await;
        let mut busy = db.connect().await;
        busy.run("begin; update goods set name = 'busy' where id = 1").await;

        let refusal = format!("{:#}", rig.install_feed().await.unwrap_err());
        assert_mentions(&refusal, &["lock"]);
        busy.run("commit").await;
        rig.install_feed().await.unwrap();
    }

    async fn pgbouncer_carries_reads_and_the_feed_and_keeps_no_setting(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("alter table goods add added timestamptz default '2024-03-02 10:00:00+00'").await;
        // With one server connection, whatever the sidecar leaves behind is there to be seen.
        let pooler = Service::pgbouncer(&db, 1).await;
        let url = db.url_through(pooler.port(), READER);
        let mut neighbour =
            Connection::open(&format!("{url}&application_name=neighbour")).await.unwrap();
        let session = "select name, setting from pg_settings where source <> 'default'
            union all select name, statement from pg_prepared_statements
            union all select locktype, mode from pg_locks where locktype = 'advisory' order by 1";
        let before = neighbour.run(session).await;

        let mut rig = Rig::new(&db, READER, "tables.goods.warm = 'auto'").await;
        let as_admin = rig.settings_for(&db.url_through(pooler.port(), ADMIN));
        seawall::feed::install(&as_admin).await.unwrap();
        rig.use_url(&url);
        rig.serve().await;
        assert_eq!(rig.status("tables/goods/feed/state").await, "live");
        db.rename(1, "new").await;
        rig.assert_current("goods/1", Some("new")).await;
        assert_eq!(rig.goods(1).await.ok()["added"], "2024-03-02T10:00:00+00:00");

        let mut left = neighbour.run(session).await;
        left.retain(|setting| !before.contains(setting));
        assert!(left.is_empty(), "{left:?}");
    }
);
