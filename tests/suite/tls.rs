//! TLS to the database, for reads and for the feed.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::prelude::*;
use crate::support::process::run;
use crate::urls::url_with;

pub fn openssl(folder: &Path, arguments: &str) {
    let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
    let arguments = common.split(' ').chain(arguments.split_whitespace());
    run(Command::new("openssl").current_dir(folder).args(arguments));
}

pub fn authority(folder: &Path, name: &str) -> PathBuf {
    openssl(folder, &format!("-subj /CN={name} -keyout {name}.key -out {name}.pem"));
    folder.join(format!("{name}.pem"))
}

/// Puts `tls.pem` and `tls.key` in the database's data folder. Gives their authority's file.
pub fn certify(db: &Database) -> PathBuf {
    let authority = authority(db.folder(), "authority");
    openssl(
        db.folder(),
        "-subj /CN=database -keyout data/tls.key -out data/tls.pem
         -CA authority.pem -CAkey authority.key
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    authority
}

/// Restarts the server so that it takes [`READER`] over TLS alone. Gives its authority's file.
async fn require_tls(db: &mut Database) -> PathBuf {
    let authority = certify(db);
    let data = db.data().display().to_string();
    if db.engine == Engine::Postgres {
        let rules = format!("host all {ADMIN} all trust\nhostssl all all all scram-sha-256\n");
        std::fs::write(db.data().join("pg_hba.conf"), rules).unwrap();
        let options = ["--ssl=on", "--ssl_cert_file=tls.pem", "--ssl_key_file=tls.key"];
        db.options = options.map(String::from).into();
    } else {
        db.run(&format!("alter user {READER} require ssl")).await;
        db.options =
            vec![format!("--ssl-cert={data}/tls.pem"), format!("--ssl-key={data}/tls.key")];
    }
    db.restart().await;
    authority
}

fn verifying_url(db: &Database, authority: &Path) -> String {
    let mode = db.pick("sslmode=verify-full&sslrootcert", "ssl-mode=verify_identity&ssl-ca", "");
    url_with(db, READER, &format!("{mode}={}", authority.display()))
}

/// The same server, by a name that its certificate doesn't list.
fn by_another_name(url: &str) -> String {
    url.replace("127.0.0.1", "localhost")
}

async fn refusal(rig: &mut Rig, url: &str) -> String {
    rig.use_url(url);
    outcome(rig.command(&["check"])).await.expect_err(url)
}

every_server_feed!(
    async fn reads_and_the_feed_work_over_verified_tls(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        let authority = require_tls(&mut db).await;
        let mut rig = Rig::with_feed(&db, "").await;
        rig.use_url(&verifying_url(&db, &authority));
        rig.serve().await;

        rig.goods(1).await.assert_row("item 1", Source::Miss);
        assert_eq!(rig.status("tables/goods/feed/state").await, "live");
        db.rename(1, "new").await;
        rig.wait_for_name("goods/1", Some("new")).await;
    }

    async fn certificate_from_another_authority_is_refused(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        require_tls(&mut db).await;
        let mut rig = Rig::new(&db, READER, "database.timeout = '2s'").await;
        rig.use_url(&verifying_url(&db, &authority(db.folder(), "another")));

        assert_mentions(&outcome(rig.command(&["check"])).await.unwrap_err(), &["certificate"]);
    }

    async fn checking_only_the_authority_works_for_reads_and_the_feed(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        let authority = require_tls(&mut db).await;
        let mut rig = Rig::with_feed(&db, "").await;
        let options = format!("sslmode={}&ssl-ca=", db.pick("verify-ca", "VERIFY_CA", ""));
        let url = url_with(&db, READER, &format!("{options}{}", authority.display()));
        rig.use_url(&by_another_name(&url));
        rig.serve_binary().await;

        rig.goods(1).await.assert_row("item 1", Source::Miss);
        assert_eq!(rig.status("tables/goods/feed/state").await, "live");
        db.rename(1, "new").await;
        rig.wait_for_name("goods/1", Some("new")).await;
    }

    async fn a_refused_certificate_says_what_to_do(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        let right = require_tls(&mut db).await;
        let mut rig = Rig::new(&db, READER, "").await;
        let option = db.pick("sslrootcert", "ssl-ca", "");

        let said = refusal(&mut rig, &verifying_url(&db, &authority(db.folder(), "another"))).await;
        assert_mentions(&said, &[&format!("add {option}=FILE")]);
        let said = refusal(&mut rig, &by_another_name(&verifying_url(&db, &right))).await;
        assert_mentions(&said, &["connect by a name", db.pick("verify-ca", "verify_ca", "")]);
        let said = refusal(&mut rig, &verifying_url(&db, Path::new("missing.pem"))).await;
        assert_mentions(&said, &["can't read the file", option]);
    }

    async fn an_authority_that_is_given_is_checked(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        let right = require_tls(&mut db).await;
        let wrong = authority(db.folder(), "another");
        let mut rig = Rig::new(&db, READER, "").await;

        let required = db.pick("sslmode=require&sslrootcert", "ssl-mode=REQUIRED&ssl-ca", "");
        for options in [required, "sslaccept=strict&sslcert"] {
            let url = |file: &Path| url_with(&db, READER, &format!("{options}={}", file.display()));
            assert_mentions(&refusal(&mut rig, &url(&wrong)).await, &["UnknownIssuer"]);
            rig.use_url(&url(&right));
            outcome(rig.command(&["check"])).await.unwrap();
        }

        rig.use_url(&url_with(&db, READER, "sslrootcert=system"));
        assert_mentions(&outcome(rig.command(&["check"])).await.unwrap_err(), &["UnknownIssuer"]);
        let mut check = rig.command(&["check"]);
        check.env("SSL_CERT_FILE", &right);
        assert_mentions(&outcome(check).await.unwrap(), &["goods"]);
    }

    async fn no_way_of_asking_for_tls_connects_in_plain_text(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let mut rig = Rig::new(&db, READER, "").await;

        let json = r#"ssl={"rejectUnauthorized":true}"#;
        for options in ["sslaccept=strict", "ssl=true", json, "sslMode=REQUIRED", "useSSL=true"] {
            let said = refusal(&mut rig, &url_with(&db, READER, options)).await;
            assert_mentions(&said, &["does not support TLS"]);
        }
    }
);

mysql!(
    /// For `verify_ca`, the feed asks for a name that makes its driver forgive a mismatch.
    async fn the_name_that_the_binlog_driver_forgives_excuses_no_wrong_authority(engine: Engine) {
        let mut db = Database::with_goods(engine, 10).await;
        let right = require_tls(&mut db).await;
        let wrong = authority(db.folder(), "another");
        let connect = async |file: PathBuf| {
            let tls = mysql_async::SslOpts::default()
                .with_root_certs(vec![file.into()])
                .with_danger_skip_domain_validation(true)
                .with_danger_tls_hostname_override(Some("NotValidForName.invalid"));
            let url = url_with(&db, READER, "prefer_socket=false");
            mysql_async::Conn::new(mysql_async::OptsBuilder::from_opts(&*url).ssl_opts(tls)).await
        };

        connect(right).await.unwrap();
        assert_mentions(&connect(wrong).await.unwrap_err().to_string(), &["UnknownIssuer"]);
    }
);
