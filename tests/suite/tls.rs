//! TLS to the database, for reads and for the feed.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::prelude::*;
use crate::support::process::run;

fn openssl(folder: &Path, arguments: &str) {
    let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
    let arguments = common.split(' ').chain(arguments.split_whitespace());
    run(Command::new("openssl").current_dir(folder).args(arguments));
}

fn authority(folder: &Path, name: &str) -> PathBuf {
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
    let url = db.url(READER);
    let mode = db.pick("sslmode=verify-full&sslrootcert", "ssl-mode=verify_identity&ssl-ca", "");
    format!("{}?{mode}={}", url.split_once('?').unwrap().0, authority.display())
}

every_server!(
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
);
