//! Tokens, and what a web page in the operator's browser can't do.

use seawall::config::Settings;

use crate::prelude::*;
use crate::support::process::Port;

sqlite!(
    async fn each_listener_wants_its_own_token(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let settings = "token = 'token-for-the-reads'\nadmin.token = 'token-for-the-admin'";
        let mut rig = Rig::with_feed(&db, settings).await;
        rig.launch().await;

        for (listener, path, own, other) in [
            (&rig.reads, "/v1/goods/1", "token-for-the-reads", "token-for-the-admin"),
            (&rig.admin, "/admin/status", "token-for-the-admin", "token-for-the-reads"),
        ] {
            let with =
                |token| listener.get(path).header("authorization", &format!("Bearer {token}"));
            // First, so that the refusals below are of a cached row.
            with(own).await.ok();
            for refused in [listener.get(path), with(other), with(&own[..9])] {
                let answer = refused.await;
                answer.assert_problem(401, "unauthorized");
                assert_mentions(answer.header("www-authenticate"), &["Bearer"]);
            }
            assert_eq!(listener.get("/healthz").await.status, 200);
        }
    }

    async fn a_tokenless_admin_listener_shows_no_row_without_the_token_for_reads(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "token = 'token-for-the-reads'").await;
        let bearer = "Bearer token-for-the-reads";
        rig.goods(1).header("authorization", bearer).await.ok();

        let show = || rig.admin.get("/admin/cache/goods/1");
        let pin =
            rig.admin.call(Method::PATCH, "/admin/cache/goods/1").json(json!({"persist": true}));
        for call in [show(), pin] {
            call.await.assert_problem(401, "unauthorized");
        }
        assert_eq!(show().header("authorization", bearer).await.ok()["row"]["name"], "item 1");
        assert_eq!(rig.admin.get("/metrics").await.status, 200);
    }

    async fn tokenless_listeners_refuse_a_foreign_origin_or_host(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "").await;
        rig.goods(1).await.ok();

        for (header, value) in [
            ("origin", "https://site.example"),
            ("origin", "null"),
            ("origin", "http://localhost.example"),
            ("host", "site.example"),
            ("host", "127.0.0.1.example"),
        ] {
            let flip =
                rig.admin.call(Method::PUT, "/admin/degrade").json(json!({"mode": "bypass"}));
            for call in [rig.goods(1), rig.goods(2), rig.batch("goods", [1]), flip] {
                call.header(header, value).await.assert_problem(403, "foreign-origin");
            }
        }
        assert_eq!(rig.status("mode").await, "auto");
        assert_eq!(rig.queries().await, 1);
    }

    async fn own_origin_and_allowed_hosts_are_accepted(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let rig = Rig::start(&db, "allowed_hosts = ['cache.svc']").await;

        for host in ["localhost", "localhost:7480", "[::1]:7480", "cache.svc", "cache.svc:7480"] {
            rig.goods(1).header("host", host).await.assert_name("item 1");
        }
        let origin = format!("http://{}", rig.admin_address);
        rig.admin.get("/admin/status").header("origin", &origin).await.ok();
    }

    async fn each_listener_serves_only_its_own_paths(engine: Engine) {
        let db = Database::with_goods(engine, 10).await;
        let port = Port::reserve();
        let address = format!("127.0.0.1:{}", port.number);
        let rig = Rig::start(&db, &format!("probe_listen = '{address}'")).await;
        let probes = Endpoint::new(&address);

        for path in ["/healthz", "/readyz", "/metrics"] {
            assert_eq!(probes.get(path).header("host", "pod.example").await.status, 200, "{path}");
        }
        for call in ["/v1/goods/1", "/admin/status"].map(|path| probes.get(path)) {
            assert_eq!(call.await.status, 404);
        }
        assert_eq!(rig.reads.get("/admin/status").await.status, 404);
    }
);

#[test]
fn listener_off_loopback_needs_a_token() {
    let parse = |settings: &str| {
        Settings::from_toml(&format!("{settings}\ndatabase.url = 'sqlite://a.db'\n[tables.goods]"))
    };
    let reads = "listen = '0.0.0.0:7480'";
    let admin = "admin.listen = '0.0.0.0:7481'";

    for refused in [reads, admin, &format!("{admin}\nallow_anonymous = true")] {
        assert_mentions(&parse(refused).unwrap_err().to_string(), &["token"]);
    }
    assert!(parse(&format!("{reads}\nallow_anonymous = true")).is_ok());
    assert!(parse(&format!("{admin}\nadmin.token = 'token-for-the-admin'")).is_ok());
}
