//! `feed install` and `uninstall` on PostgreSQL: rights, repairs, refusals, and the migration of version 1.

use crate::application::client;
use crate::prelude::*;

const COVERAGE: &str = "tables/goods/feed/coverage";
const SCHEMAS: &str = "select count(*) from pg_namespace where nspname ~ '^seawall'";

/// Runs `seawall feed ARGUMENTS…` as `account`.
async fn feed(
    rig: &Rig,
    db: &Database,
    account: &str,
    arguments: &[&str],
) -> Result<String, String> {
    let url = db.url(account);
    outcome(rig.command(&[&["feed"], arguments, &["--database-url", &url]].concat())).await
}

async fn check(rig: &Rig) -> String {
    outcome(rig.command(&["check"])).await.unwrap()
}

async fn give_to_new_owner(db: &Database, table: &str, owner: &str) {
    db.run(&format!(
        "create role {owner} login; grant create on database postgres to {owner};
         grant create on schema public to {owner}; alter table {table} owner to {owner}"
    ))
    .await;
}

/// Puts into the database what the first release's `feed install` did, for `goods` and `other`.
async fn install_version_1(db: &Database) {
    let expand = |template: &str| -> String {
        let copies = |line: &str| {
            let count = if line.contains("{n}") { 4 } else { 1 };
            (0..count).map(|n| line.replace("{n}", &n.to_string()) + "\n").collect::<String>()
        };
        template.lines().map(copies).collect()
    };
    db.run(&expand(include_str!("../released/postgres-feed-1-log.sql")).replace("{version}", "1"))
        .await;
    for (tag, table) in [("1", "goods"), ("2", "other")] {
        let function = expand(include_str!("../released/postgres-feed-1-table.sql"))
            .replace("{tag}", tag)
            .replace("{old}", "OLD.id")
            .replace("{new}", "NEW.id")
            .replace("{again}", "'SELECT pg_catalog.json_build_array(($1).id, ($2).id)'");
        db.run(&format!(
            "{function}
             create trigger seawall_row after insert or update or delete on {table}
                 for each row execute function seawall.changed_{tag}('[\"id\"]');
             alter table {table} enable always trigger seawall_row"
        ))
        .await;
    }
}

postgres!(
    async fn version_1_is_followed_until_it_is_migrated_under_live_writes(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.create_goods("other", 10).await;
        install_version_1(&db).await;
        let mut rig = Rig::new(&db, READER, "").await;
        rig.serve().await;
        assert_mentions(
            &check(&rig).await,
            &["triggers of version 1", "run `seawall feed install`"],
        );
        rig.cache("goods", 1..=2).await;
        db.rename(1, "new").await;
        rig.assert_current("goods/1", Some("new")).await;
        rig.goods(2).await.assert_row("item 2", Source::Hit);

        let is_migrated = std::cell::Cell::new(false);
        let writes = async {
            let mut writer = db.connect().await;
            let mut rounds_after = 0;
            for round in 0.. {
                writer.run(&format!("update goods set name = 'v{round}' where id = 1")).await;
                rig.assert_current("goods/1", Some(&format!("v{round}"))).await;
                rounds_after += u32::from(is_migrated.get());
                if rounds_after == 20 {
                    break;
                }
            }
        };
        let migration = async {
            rig.install_feed().await.unwrap();
            is_migrated.set(true);
        };
        tokio::join!(writes, migration);

        rig.wait_for(COVERAGE, "keys").await;
        let old = "select count(*) from pg_class where relname ~ '^(log|lap)_' union all
                   select count(*) from pg_trigger where tgname = 'seawall_row'";
        assert_eq!(db.run(old).await.concat(), ["0", "0"]);
        // Another sidecar's table went along.
        let other = Rig::new(&db, READER, "[tables.other]").await;
        outcome(other.command(&["check", "--require-feed"])).await.unwrap();
    }

    async fn uninstall_leaves_other_tables_whole_and_says_what_is_left(engine: Engine) {
        for is_version_1 in [true, false] {
            let db = Database::with_goods(engine, 10).await;
            db.create_goods("other", 10).await;
            if is_version_1 {
                install_version_1(&db).await;
            } else {
                Rig::with_feed(&db, "[tables.goods]\n[tables.other]").await;
            }
            db.run("alter database postgres set standard_conforming_strings = off").await;
            let rig = Rig::new(&db, READER, "").await;

            let said = feed(&rig, &db, ADMIN, &["uninstall"]).await.unwrap();
            assert_mentions(
                &said,
                &[
                    "removed: the triggers on public.goods",
                    "left: the triggers on public.other",
                    "left: the log",
                ],
            );
            db.run("update other set name = 'new'; update goods set name = 'new'").await;
            let said = feed(&rig, &db, ADMIN, &["uninstall", "--all"]).await.unwrap();
            assert_mentions(&said, &["Nothing of Seawall's is left"]);
            assert_eq!(db.number(SCHEMAS).await, 0);
        }
    }

    async fn writes_go_on_when_the_installer_loses_its_rights(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        give_to_new_owner(&db, "goods", "owner").await;
        db.run("create role installer login in role owner").await;
        let mut rig = Rig::new(&db, READER, "").await;
        feed(&rig, &db, "installer", &["install"]).await.unwrap();
        db.run("revoke owner from installer; drop role installer").await;

        rig.serve().await;
        rig.cache("goods", [1]).await;
        db.connect_as("owner").await.run("update goods set name = 'new'").await;
        rig.assert_current("goods/1", Some("new")).await;
    }

    async fn the_owner_makes_partitions_after_a_superuser_has_installed(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table goods (id integer primary key, name text) partition by range (id)")
            .await;
        give_to_new_owner(&db, "goods", "owner").await;
        let rig = Rig::start(&db, "").await;

        let mut owner = db.connect_as("owner").await;
        owner.run("create table low partition of goods for values from (1) to (10)").await;
        for (round, target) in ["low", "goods", "low"].into_iter().enumerate() {
            rig.assert_current(&format!("goods/{}", round + 1), None).await;
            owner.run(&format!("insert into {target} values ({round} + 1, 'new')")).await;
            rig.goods(round as u64 + 1).await.assert_name("new");
        }
        assert_eq!(rig.status(COVERAGE).await, "keys");
    }

    async fn each_owner_has_a_log_that_no_other_role_can_change(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        for (table, owner) in [("firsts", "first"), ("seconds", "second")] {
            db.create_goods(table, 10).await;
            give_to_new_owner(&db, table, owner).await;
            let rig = Rig::new(&db, READER, &format!("[tables.{table}]")).await;
            feed(&rig, &db, owner, &["install"]).await.unwrap();
        }
        let rig = Rig::start(&db, "[tables.goods]\n[tables.firsts]\n[tables.seconds]").await;

        let foreign = "select count(*) from pg_trigger t join pg_class c on c.oid = tgrelid
             join pg_proc p on p.oid = tgfoid join pg_namespace n on n.oid = pronamespace
             join pg_proc called on called.pronamespace = n.oid
             where called.proowner <> relowner or nspowner <> relowner";
        assert_eq!((db.number(foreign).await, db.number(SCHEMAS).await), (0, 3));
        for table in ["goods", "firsts", "seconds"] {
            rig.cache(table, 1..=2).await;
            db.run(&format!("update {table} set name = 'new' where id = 1")).await;
            rig.assert_current(&format!("{table}/1"), Some("new")).await;
            rig.get(&format!("{table}/2")).await.assert_row("item 2", Source::Hit);
        }
    }

    async fn install_refuses_before_it_changes_anything(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.create_goods("other", 10).await;
        give_to_new_owner(&db, "goods", "owner").await;
        db.run("grant select on other to owner; create publication everything for all tables")
            .await;

        let both = Rig::new(&db, READER, "[tables.goods]\n[tables.other]").await;
        let said = feed(&both, &db, "owner", &["install"]).await.unwrap_err();
        assert_mentions(&said, &["public.other belongs to root", "Nothing was changed"]);
        let rig = Rig::new(&db, READER, "").await;
        let said = feed(&rig, &db, "owner", &["install", "--for-replicas"]).await.unwrap_err();
        assert_mentions(&said, &["published by everything", "list its tables"]);
        db.run("revoke create on database postgres from owner").await;
        let said = feed(&rig, &db, "owner", &["install"]).await.unwrap_err();
        assert_mentions(&said, &["CREATE SCHEMA seawall AUTHORIZATION"]);
        assert_eq!(db.number(SCHEMAS).await, 0);

        db.run("create schema seawall authorization owner").await;
        feed(&rig, &db, "owner", &["install"]).await.unwrap();
    }

    async fn a_log_that_a_publication_takes_is_reported_and_withdrawn(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::with_feed(&db, "").await;
        db.run("create publication everything for all tables").await;
        assert_mentions(&check(&rig).await, &["a publication includes the log"]);
        rig.install_feed().await.unwrap();
        assert_eq!(db.run("select tablename from pg_publication_tables").await.concat(), ["goods"]);
    }

    async fn install_repairs_a_restore_with_no_owners_and_no_privileges(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let original = Rig::with_feed(&db, "").await;
        let dump = original.folder().join("dump").display().to_string();
        client("pg_dump", &db.url(ADMIN), &["--format=custom", "--file", &dump]).await;
        let copy = Database::start(engine).await;
        client("pg_restore", &copy.url(ADMIN), &["--no-owner", "--no-acl", &dump]).await;

        let rig = Rig::new(&copy, READER, "").await;
        assert_mentions(&check(&rig).await, &["as after a restore: run `seawall feed install`"]);
        assert_mentions(
            &feed(&rig, &copy, ADMIN, &["install"]).await.unwrap(),
            &["installed: the log"],
        );
        outcome(rig.command(&["check", "--require-feed"])).await.unwrap();
        assert!(!feed(&rig, &copy, ADMIN, &["install"]).await.unwrap().contains("installed"));
    }

    async fn writes_go_on_whichever_of_the_logs_tables_is_dropped(engine: Engine) {
        let db = Database::with_goods(engine, 20_000).await;
        let rig = Rig::start(&db, "").await;
        for object in [
            "table seawall.feed_log",
            "table seawall.feed_state",
            "sequence seawall.feed_pause",
            "schema seawall cascade",
        ] {
            rig.cache("goods", [1]).await;
            db.run(&format!("drop {object}; update goods set name = '{object}'")).await;
            rig.assert_current("goods/1", Some(object)).await;
            rig.wait_for(COVERAGE, "none").await;
            rig.install_feed().await.unwrap();
            rig.wait_for(COVERAGE, "keys").await;
        }
    }

    async fn a_write_needs_no_temporary_file_where_those_are_limited(engine: Engine) {
        let db = Database::with_goods(engine, 20_000).await;
        db.run("alter database postgres set temp_file_limit = '64kB'").await;
        let rig = Rig::start(&db, "").await;
        rig.cache("goods", [1]).await;
        db.run("set work_mem = '64kB'; update goods set name = 'new'").await;
        rig.assert_current("goods/1", Some("new")).await;
    }

    async fn sub_partitions_are_followed_and_leave_a_restore_no_trigger_to_alter(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            "create table goods (id integer primary key, name text) partition by range (id);
             create table middle partition of goods default partition by range (id);
             create table leaf partition of middle default",
        )
        .await;
        let rig = Rig::start(&db, "").await;
        assert_eq!(db.run("select distinct tgenabled::text from pg_trigger").await.concat(), ["A"]);
        for (id, target) in (1..).zip(["goods", "middle", "leaf"]) {
            db.run(&format!("insert into {target} values ({id}, 'new')")).await;
            rig.goods(id).await.assert_name("new");
        }
    }

    async fn keys_are_read_for_a_role_that_the_url_sets_and_from_an_older_transaction(
        engine: Engine,
    ) {
        let db = Database::with_goods(engine, 10).await;
        db.run(&format!("create role login login noinherit in role {READER}")).await;
        let mut older = db.connect().await;
        older.run("begin isolation level repeatable read; select 1").await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.use_url(&format!("{}&options=-c%20role%3D{READER}", db.url("login")));
        rig.serve().await;
        rig.cache("goods", 1..=2).await;

        older.run("update goods set name = 'new' where id = 1; commit").await;
        rig.assert_current("goods/1", Some("new")).await;
        rig.goods(2).await.assert_row("item 2", Source::Hit);
    }

    async fn a_followed_table_can_become_a_partition(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        db.run("create table whole (like goods including all) partition by range (id)").await;
        let rig = Rig::start(&db, "[tables.goods]\n[tables.whole]").await;
        rig.cache("goods", [1]).await;

        db.run("alter table whole attach partition goods default; update whole set name = 'first'")
            .await;
        rig.assert_current("goods/1", Some("first")).await;
        rig.install_feed().await.unwrap();
        rig.wait_for(COVERAGE, "keys").await;
        for target in ["whole", "goods"] {
            db.run(&format!("update {target} set name = '{target}'")).await;
            rig.assert_current("goods/1", Some(target)).await;
            rig.assert_current("whole/1", Some(target)).await;
        }
        db.run("alter table whole detach partition goods; alter table whole attach partition goods default").await;
    }

    async fn the_feed_goes_on_after_all_triggers_are_disabled_and_enabled(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        db.run("alter table goods disable trigger all; alter table goods enable trigger all").await;
        rig.assert_current("goods/1", Some("item 1")).await;

        eventually("a hit", async || rig.goods(2).await.source() == Source::Hit).await;
        db.rename(1, "new").await;
        rig.assert_current("goods/1", Some("new")).await;
        rig.goods(2).strict().await.assert_row("item 2", Source::Hit);
        assert_mentions(&check(&rig).await, &["session_replication_role"]);
    }
);
