//! Database URLs in the forms that other tools give them.

use rustix::process::Signal;
use tokio::net::TcpListener;

use crate::prelude::*;
use crate::support::process::{Port, Process, as_server, program};
use crate::support::rig::seawall;
use crate::support::services::Service;

/// The database's URL, with these options in place of its own.
pub fn url_with(db: &Database, account: &str, options: &str) -> String {
    format!("{}?{options}", db.url(account).split('?').next().unwrap())
}

/// The reader's URL, with a list of ports in place of its own.
fn url_of_ports(db: &Database, ports: &[u16], options: &str) -> String {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    url_with(db, READER, options).replace(&format!("127.0.0.1:{}", db.port()), &hosts.join(","))
}

async fn check(rig: &mut Rig, url: &str) -> Result<String, String> {
    rig.use_url(url);
    outcome(rig.command(&["check"])).await
}

/// A database where `public` and `"Tenant A"` each have a table `goods`.
async fn with_tenant() -> Database {
    let db = Database::with_goods(Engine::Postgres, 1).await;
    db.run(&format!(
        r#"create schema "Tenant A";
           create table "Tenant A".goods (id integer primary key, name text);
           insert into "Tenant A".goods values (1, 'mine');
           grant usage on schema "Tenant A" to {READER};
           grant select on "Tenant A".goods to {READER}"#
    ))
    .await;
    db
}

async fn pooler_that_ignores_options(db: &Database, port: u16) -> Process {
    let folder = db.folder();
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={} user={READER}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
         auth_type = any\npool_mode = transaction\nignore_startup_parameters = options\n",
        db.port()
    );
    std::fs::write(folder.join("pooler.ini"), settings).unwrap();
    let mut command = as_server(program("pgbouncer"), folder);
    command.arg(folder.join("pooler.ini"));
    let mut pooler = Process::spawn(&mut command, &folder.join("pooler.log"), Signal::KILL);
    pooler.wait_for_port(port).await;
    pooler
}

every_database!(
    async fn an_unknown_option_is_refused_by_name(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let mut rig = Rig::new(&db, READER, "").await;

        let said = check(&mut rig, &url_with(&db, READER, "sslmdoe=hunter2")).await.unwrap_err();
        assert_mentions(&said, &["database.url", "sslmdoe"]);
        assert!(!said.contains("hunter2") && !said.contains(PASSWORD), "{said}");
    }

    async fn other_tools_urls_reach_the_database(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let mut rig = Rig::new(&db, READER, "").await;
        let login = format!("{READER}:{PASSWORD}");
        let host = format!("127.0.0.1:{}", db.port());
        let as_options = format!("user={READER}&password={PASSWORD}");
        let file = db.data().join("shop.db").display().to_string();
        let postgres = [
            format!("postgresql+psycopg://{login}@/postgres?host={host}"),
            format!("jdbc:postgresql://{host}/postgres?{as_options}&currentSchema=public"),
            format!("postgresql://{login}@{host}/postgres?schema=public&connection_limit=1"),
        ];
        let mysql = [
            format!("mysql+pymysql://{login}@{host}/shop?charset=utf8mb4"),
            format!("jdbc:mysql://{host}/shop?{as_options}&useSSL=false&serverTimezone=UTC"),
            format!("mysql2://{login}@{host}/shop?pool=5&encoding=utf8mb4"),
        ];
        let sqlite = [
            format!("sqlite+aiosqlite:///{file}"),
            format!("jdbc:sqlite:{file}"),
            format!("file:{file}?connection_limit=1"),
        ];

        for url in db.pick(postgres, mysql, sqlite) {
            assert_mentions(&check(&mut rig, &url).await.expect(&url), &["goods"]);
        }
    }
);

every_server!(
    async fn reads_and_the_feed_work_over_a_socket(engine: Engine) {
        let mut db = Database::with_goods(engine, 1).await;
        let folder = db.data().display().to_string();
        let url = if engine == Engine::Postgres {
            db.options.push(format!("--unix_socket_directories={folder}"));
            db.restart().await;
            format!("postgresql://{READER}@/postgres?host={folder}&port={}", db.port())
        } else {
            format!("mysql://{READER}:{PASSWORD}@/shop?unix_socket={folder}/socket")
        };
        let mut rig = Rig::with_feed(&db, "").await;
        rig.use_url(&url);
        rig.serve_binary().await;

        rig.goods(1).await.assert_name("item 1");
        assert_eq!(rig.status("tables/goods/feed/state").await, "live");
    }

    async fn a_silent_host_does_not_starve_the_next(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let closed = Port::reserve();
        let ports = [silent.local_addr().unwrap().port(), closed.number, db.port()];
        let mut rig = Rig::with_feed(&db, "database.timeout = '4s'").await;
        rig.use_url(&url_of_ports(&db, &ports, ""));
        rig.serve_binary().await;

        rig.goods(1).await.assert_name("item 1");
        assert_eq!(rig.status("tables/goods/feed/state").await, "live");
        db.rename(1, "new").await;
        rig.wait_for_name("goods/1", Some("new")).await;
    }
);

postgres!(
    async fn the_schema_option_selects_that_schema_or_fails(_engine: Engine) {
        let db = with_tenant().await;
        let mut rig = Rig::new(&db, READER, "").await;
        let tenant = "schema=Tenant%20A";
        rig.use_url(&url_with(&db, ADMIN, tenant));
        outcome(rig.command(&["feed", "install"])).await.unwrap();
        rig.use_url(&url_with(&db, READER, tenant));
        rig.serve_binary().await;

        rig.goods(1).await.assert_name("mine");
        db.run(r#"update "Tenant A".goods set name = 'new'"#).await;
        rig.wait_for_name("goods/1", Some("new")).await;

        let mut init = seawall(rig.folder());
        init.args(["init", "--database-url", &url_with(&db, READER, tenant)]);
        assert_eq!(outcome(init).await.unwrap().matches("[tables.").count(), 1);

        let said = check(&mut rig, &url_with(&db, READER, "schema=nobody")).await.unwrap_err();
        assert_mentions(&said, &["nobody", "does not exist"]);
    }

    async fn a_pooler_cannot_drop_the_schema_or_a_setting_in_silence(_engine: Engine) {
        let db = with_tenant().await;
        let mut rig = Rig::new(&db, READER, "").await;
        let refusing = Service::pgbouncer(&db, 1).await;
        let ignoring_port = Port::reserve();
        let _ignoring = pooler_that_ignores_options(&db, ignoring_port.number).await;

        for port in [ignoring_port.number, refusing.port()] {
            let url = |options| url_of_ports(&db, &[port], options);
            let said = check(&mut rig, &url("schema=Tenant%20A")).await.unwrap_err();
            assert_mentions(&said, &["pooler", "ALTER ROLE"]);
            check(&mut rig, &url("schema=public&pgbouncer=true")).await.unwrap();
        }
        let url = url_of_ports(&db, &[ignoring_port.number], "options=-c%20app.tenant%3D7");
        assert_mentions(&check(&mut rig, &url).await.unwrap_err(), &["app.tenant", "pooler"]);
    }

    async fn target_session_attrs_chooses_among_hosts(engine: Engine) {
        let mut primary = Database::with_goods(engine, 1).await;
        let view = "create view server as select 1 id, pg_is_in_recovery()::text as name";
        primary.run(view).await;
        let standby = primary.replica().await;
        let mut rig = Rig::new(&primary, READER, "tables.server.key = ['id']").await;
        let standby_first = [standby.port(), primary.port()];
        let primary_first = [primary.port(), standby.port()];

        for (ports, role, is_standby) in [
            (&standby_first[..], "any", true),
            (&standby_first, "read-write", false),
            (&primary_first, "prefer-standby", true),
            (&[primary.port()], "prefer-standby", false),
        ] {
            rig.use_url(&url_of_ports(&primary, ports, &format!("target_session_attrs={role}")));
            rig.serve_binary().await;
            rig.get("server/1").await.assert_name(&is_standby.to_string());
            rig.kill();
        }
        let url = url_with(&standby, READER, "target_session_attrs=primary");
        assert_mentions(&check(&mut rig, &url).await.unwrap_err(), &["not primary"]);
    }

    async fn a_password_file_and_variables_still_apply(engine: Engine) {
        let mut db = Database::with_goods(engine, 1).await;
        let rules = format!("host all {ADMIN} all trust\nhost all all all scram-sha-256\n");
        std::fs::write(db.data().join("pg_hba.conf"), rules).unwrap();
        db.restart().await;
        let mut rig = Rig::new(&db, READER, "").await;
        let passwords = tempfile::NamedTempFile::new().unwrap();
        let line = format!("127.0.0.1:{}:postgres:{READER}:{PASSWORD}", db.port());
        std::fs::write(&passwords, line).unwrap();
        rig.use_url(&format!("postgres://127.0.0.1:{}/postgres?options[app.a]=b%20c", db.port()));

        let mut check = rig.command(&["check"]);
        check.env("PGUSER", READER).env("PGPASSFILE", passwords.path());
        check.env("PGOPTIONS", "-c app.tenant=7 --search-path=public");
        outcome(check).await.unwrap();
    }

    async fn a_mistyped_database_of_the_shared_tier_is_not_database_0(_engine: Engine) {
        let db = Database::with_goods(Engine::Sqlite, 1).await;
        let redis = Service::redis("").await;
        let settings = format!("shared.url = 'redis://127.0.0.1:{}/db1'", redis.port());
        let rig = Rig::new(&db, READER, &settings).await;

        let report = outcome(rig.command(&["check"])).await.unwrap();
        assert_mentions(&report, &["not reached", "no Sentinel"]);
    }
);
