//! Clients: what each may read, its share of the budget, and its tokens.

use std::time::Instant;

use crate::documents::{SETTINGS, music};
use crate::prelude::*;

const OWNER: &str = "the-owner-reads-everything";
const SHOP: &str = "the-shop-reads-some-names";

async fn serve(db: &Database) -> Rig {
    let mut rig = Rig::with_feed(db, SETTINGS).await;
    rig.configure(&format!(
        "token = {OWNER:?}
         clients.shop = {{ token = {SHOP:?}, tables = ['album', 'tracks', 'page'] }}"
    ));
    rig.serve().await;
    rig
}

async fn resp_as(rig: &Rig, token: &str) -> Resp {
    let mut resp = rig.resp().await;
    resp.call(&format!("HELLO 3 AUTH default {token}")).await;
    resp
}

sqlite!(
    async fn a_client_reads_its_own_names_and_no_select_reaches_past_them(engine: Engine) {
        let db = music(engine, 3).await;
        let rig = serve(&db).await;
        let forbidden = [
            "artist/1",
            "artist?ids=1,2",
            "albums/1",
            "album/1?select=artist(name)",
            "album/1?select=artist",
            "album/1?select=who:ARTIST(*)",
            "album/1?select=artist(no_such_column)",
            "album/1?select=tracks(album(tracks(genre(*))))",
            "album?ids=1&select=title,artist(name)",
        ];
        // The second round finds each answer in memory, as the owner has asked for it.
        for _ in 0..2 {
            for path in forbidden {
                let answer = rig.get(path).token(SHOP).await;
                answer.assert_problem(403, "forbidden");
                assert!(!answer.body.contains("artist 1"), "{answer:?}");
                assert_ne!(rig.get(path).token(OWNER).await.status, 403);
            }
        }
        rig.batch("artist", [1]).token(SHOP).await.assert_problem(403, "forbidden");
        assert_eq!(rig.get("album/1").await.status, 401);

        let nested = rig.get("album/1?select=title,tracks(album(title))").token(SHOP).await;
        assert_eq!(nested.ok()["tracks"][0]["album"]["title"], "album 1");
        // A document shows what its settings select, whatever that is made of.
        assert_eq!(rig.get("page/1").token(SHOP).await.ok()["artist"]["name"], "artist 1");
        let picked = rig.get("page/1?select=artist(*)").token(SHOP).await;
        assert_eq!(picked.ok(), json!({"artist": {"name": "artist 1"}}));
        assert_eq!(rig.get("page/1?select=artist(id)").token(SHOP).await.status, 400);

        let directory = rig.reads.get("/v1").token(SHOP).await.ok().to_string();
        assert!(directory.contains("tracks") && !directory.contains(r#""albums""#), "{directory}");
        let metrics = rig.admin.get("/metrics").await.body;
        assert_mentions(&metrics, &[r#"seawall_client_forbidden_total{client="shop"} 19"#]);
        assert!(!metrics.contains(SHOP));
    }

    async fn the_description_and_dbsize_leave_out_what_a_client_may_not_read(engine: Engine) {
        let db = music(engine, 3).await;
        let rig = serve(&db).await;
        let path = "/v1/artist/{id}";
        let described = async |token| rig.admin.get("/openapi.json").token(token).await.ok();
        assert!(described(OWNER).await["paths"][path].is_object());
        assert!(described(SHOP).await["paths"][path].is_null());

        let (mut owner, mut shop) = (resp_as(&rig, OWNER).await, resp_as(&rig, SHOP).await);
        let before = (owner.call("DBSIZE").await.integer(), shop.call("DBSIZE").await.integer());
        db.run("insert into artist (id, name) values (77, 'new')").await;
        assert_eq!(owner.name("artist:77").await.as_deref(), Some("new"));
        assert_ne!(owner.call("DBSIZE").await.integer(), before.0);
        assert_eq!(shop.call("DBSIZE").await.integer(), before.1);
    }

    async fn the_same_rights_hold_on_the_redis_protocol(engine: Engine) {
        let db = music(engine, 3).await;
        let rig = serve(&db).await;
        let (mut owner, mut shop) = (resp_as(&rig, OWNER).await, resp_as(&rig, SHOP).await);
        assert_eq!(owner.name("artist:1").await.as_deref(), Some("artist 1"));

        assert_eq!(shop.call("GET album:1").await.json()["title"], "album 1");
        for command in ["GET", "MGET", "MGET album:1", "EXISTS", "DEL"] {
            let refusal = shop.call(&format!("{command} artist:1")).await;
            assert_mentions(refusal.error(), &["NOPERM", "artist"]);
        }
        let metrics = rig.admin.get("/metrics").await.body;
        assert_mentions(&metrics, &[r#"seawall_client_forbidden_total{client="shop"} 5"#]);

        shop.ok("SELECT 1").await;
        shop.ok("CLIENT TRACKING ON BCAST").await;
        owner.call("MGET artist:1 album:1").await.items();
        db.run("update artist set name = 'new' where id = 1; update album set title = 'new' where id = 1")
            .await;
        let told = shop.told_by_now("album:2").await;
        assert!(told.iter().any(|key| key == "album:1"), "{told:?}");
        assert!(!told.iter().any(|key| key.starts_with("artist")), "{told:?}");

        // Not even an empty push tells of a forbidden key.
        owner.call("GET artist:2").await.json();
        db.run("update artist set name = 'new' where id = 2").await;
        shop.send(["GET tracks:3"]).await;
        assert!(shop.frame().await.unwrap().json().is_array());
    }

    async fn tokens_rotate_with_an_overlap_and_a_withdrawn_one_ends_at_once(engine: Engine) {
        let db = Database::with_goods(engine, 3).await;
        let mut rig = Rig::with_feed(&db, "").await;
        let file = rig.folder().join("tokens");
        let (old, new) = ("the-old-token-of-the-shop", "the-new-token-of-the-shop");
        std::fs::write(&file, old).unwrap();
        rig.configure(&format!("clients.shop.token_file = {file:?}"));
        rig.serve().await;
        let mut resp = resp_as(&rig, old).await;
        assert_eq!(rig.goods(1).token(new).await.status, 401);

        std::fs::write(&file, format!("\u{feff}{old}\r\n\r\n{new} \r\n")).unwrap();
        rig.reload().await;
        for token in [old, new] {
            rig.goods(1).token(token).await.assert_name("item 1");
        }
        assert_eq!(resp.name("goods:1").await.as_deref(), Some("item 1"));

        std::fs::write(&file, new).unwrap();
        rig.reload().await;
        assert_eq!(rig.goods(1).token(old).await.status, 401);
        assert_mentions(resp.call("GET goods:1").await.error(), &["NOAUTH"]);
        rig.goods(1).token(new).await.assert_name("item 1");
    }

    async fn a_client_s_misses_keep_to_its_share(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let settings = format!(
            "token = {OWNER:?}\nclients.shop = {{ token = {SHOP:?}, max_queries_per_second = 20 }}"
        );
        let rig = Rig::start(&db, &settings).await;

        let began = Instant::now();
        for id in 1..=21 {
            rig.goods(id).token(SHOP).await.assert_row(&format!("item {id}"), Source::Miss);
        }
        assert!(began.elapsed() >= millis(900), "21 queries in {:?}", began.elapsed());

        rig.goods(50).token(OWNER).await.assert_row("item 50", Source::Miss);
        let metrics = rig.admin.get("/metrics").await.body;
        let counted = ["queries", "requests"]
            .map(|it| format!(r#"seawall_client_{it}_total{{client="shop"}} 21"#));
        assert_mentions(&metrics, &[&counted[0], &counted[1]]);
    }

    async fn a_client_past_its_share_is_no_trouble_of_the_table_s(engine: Engine) {
        let db = Database::with_goods(engine, 100).await;
        let settings = format!(
            "database.timeout = '200ms'\nclients.shop = {{ token = {SHOP:?}, max_queries_per_second = 1 }}"
        );
        let rig = Rig::start(&db, &settings).await;
        let (began, mut refused) = (Instant::now(), 0);
        // Troubles are judged over two seconds, and told of after one more.
        for id in (1..100).cycle().take_while(|_| began.elapsed() < seconds(4)) {
            refused += u32::from(rig.goods(id).token(SHOP).await.status == 503);
            assert_eq!(rig.status("troubles").await, json!([]));
        }
        assert!(refused > 10);
    }

    async fn a_document_s_transaction_is_charged_to_its_client(engine: Engine) {
        let db = music(engine, 3).await;
        let rig = serve(&db).await;
        rig.degrade(json!({"mode": "bypass"})).await;
        let before = rig.queries().await;
        rig.get("page/1").token(SHOP).await.ok();
        assert!(rig.count("clients/shop/queries").await >= rig.queries().await - before);
    }

    async fn mistakes_in_a_client_s_settings_are_named(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let settings = format!(
            "token = {SHOP:?}\nclients.shop = {{ token = {SHOP:?}, tables = ['good'] }}\n[clients.other]"
        );
        let refusal = Rig::new(&db, READER, &settings).await.refusal().await;
        assert_mentions(
            &refusal,
            &["good is not among", "clients.other.token", "another client's"],
        );
        assert!(!refusal.contains(SHOP), "{refusal}");
    }
);

postgres!(
    async fn a_dropped_column_s_name_does_not_open_the_link_of_that_name(engine: Engine) {
        let db = music(engine, 3).await;
        db.run("alter table album add column artist text").await;
        let settings = format!(
            "tables.artist = {{}}
             tables.album.links.artist = {{ to = 'artist', on = ['artist_id'] }}
             clients.shop = {{ token = {SHOP:?}, tables = ['album'] }}"
        );
        let rig = Rig::start(&db, &settings).await;

        let gate = rig.proxy().hold_requests(Traffic::Rows);
        let read = rig.get("album/1?select=artist").token(SHOP).spawn();
        gate.reached().await;
        db.run("alter table album drop column artist").await;
        gate.open();
        read.await.unwrap().assert_problem(403, "forbidden");
    }
);
