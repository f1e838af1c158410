//! What guards the listeners and the data folder: TLS, the socket's mode, and one sidecar to a folder.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::prelude::*;
use crate::tls::{authority, openssl};

/// Puts `tls.pem` and `tls.key` in `folder`, from a new authority, whose file is `NAME.pem`.
fn certify(folder: &Path, name: &str) -> reqwest::Certificate {
    let authority = authority(folder, name);
    let arguments = format!(
        "-subj /CN=sidecar -keyout tls.key -out tls.pem -CA {name}.pem -CAkey {name}.key
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    );
    openssl(folder, &arguments);
    reqwest::Certificate::from_pem(&std::fs::read(authority).unwrap()).unwrap()
}

fn use_tls(rig: &mut Rig) {
    let [cert, key] = ["tls.pem", "tls.key"].map(|name| rig.folder().join(name));
    rig.configure(&format!("tls = {{ cert_file = {cert:?}, key_file = {key:?} }}"));
}

fn trusting(address: &str, authority: &reqwest::Certificate, is_http2: bool) -> Endpoint {
    let endpoint = Endpoint::with(address, |builder| {
        let builder = builder.tls_certs_only([authority.clone()]);
        if is_http2 { builder.http2_prior_knowledge() } else { builder.http1_only() }
    });
    endpoint.over_tls()
}

sqlite!(
    async fn every_listener_speaks_tls_and_a_reload_renews_the_certificate(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let large = "x".repeat(700_000);
        db.rename(2, &large).await;
        let mut rig = Rig::with_feed(&db, "").await;
        let first = certify(rig.folder(), "first");
        use_tls(&mut rig);
        rig.launch().await;

        for is_http2 in [false, true] {
            let reads = trusting(&rig.address, &first, is_http2);
            for _ in 0..3 {
                reads.get("/v1/goods/1").await.assert_name("item 1");
                assert_eq!(reads.get("/v1/goods?ids=2,2,2").await.ok()[2]["name"], *large);
            }
            trusting(&rig.admin_address, &first, is_http2).get("/admin/status").await.ok();
        }
        assert!(rig.goods(1).try_send().await.is_err(), "an answer in the clear");

        let root_cert = Some(std::fs::read(rig.folder().join("first.pem")).unwrap());
        let certificates = redis::TlsCertificates { client_tls: None, root_cert };
        let url = format!("rediss://{}", rig.resp_address());
        let client = redis::Client::build_with_tls(url, certificates).unwrap();
        let mut connection = client.get_multiplexed_async_connection().await.unwrap();
        let mut pipeline = redis::pipe();
        for id in [1, 2, 2, 3, 2, 1] {
            pipeline.get(format!("goods:{id}"));
        }
        let rows: Vec<String> = pipeline.query_async(&mut connection).await.unwrap();
        assert!(rows[4].contains(&large) && rows[5].contains("item 1"));

        let second = certify(rig.folder(), "second");
        rig.reload().await;
        trusting(&rig.address, &second, false).get("/v1/goods/1").await.assert_name("item 1");
        assert!(trusting(&rig.address, &first, false).get("/v1/goods/1").try_send().await.is_err());
    }

    async fn the_commands_know_the_sidecar_by_its_certificate(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let mut rig = Rig::with_feed(&db, "").await;
        certify(rig.folder(), "first");
        use_tls(&mut rig);
        rig.launch().await;
        rig.configure(&format!("admin.listen = {:?}", rig.admin_address));
        assert_mentions(&outcome(rig.command(&["status"])).await.unwrap(), &["goods"]);

        certify(rig.folder(), "second");
        let refusal = outcome(rig.command(&["status"])).await.unwrap_err();
        assert_mentions(&refusal, &["another certificate"]);
    }

    async fn a_key_of_another_certificate_is_refused(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let mut rig = Rig::with_feed(&db, "").await;
        certify(rig.folder(), "first");
        std::fs::copy(rig.folder().join("first.key"), rig.folder().join("tls.key")).unwrap();
        use_tls(&mut rig);
        assert_mentions(&rig.refusal().await, &["tls.key_file", "cert_file"]);
    }

    async fn a_socket_has_the_mode_that_is_asked_for(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let mut rig = Rig::with_feed(&db, "").await;
        let [reads, admin] = ["reads.sock", "admin.sock"].map(|name| rig.folder().join(name));
        rig.configure(&format!(
            "listen = 'unix:{}'\nsocket_mode = '0666'\nadmin.listen = 'unix:{}'",
            reads.display(),
            admin.display()
        ));
        rig.serve().await;

        let mode = |path| std::fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!(mode(&reads), 0o666);
        assert_ne!(mode(&admin), 0o666, "the admin's socket has a mode of its own");
        rig.goods(1).await.assert_name("item 1");
    }

    async fn a_data_folder_has_one_sidecar_at_a_time(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let mut first = Rig::with_feed(&db, "").await;
        first.serve_binary().await;
        let mut second = Rig::with_feed(&db, &format!("data_dir = {:?}", first.data_dir())).await;
        assert_mentions(&second.refusal().await, &["another sidecar", "data_dir"]);

        first.kill();
        second.serve().await;
        second.goods(1).await.assert_name("item 1");
    }
);
