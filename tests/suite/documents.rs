//! Links, selects and named documents: what they give, what they refuse, and what they cost.

use crate::prelude::*;

pub const SETTINGS: &str = r#"
    [tables.artist]
    columns = ["id", "name"]
    where = "name <> 'withdrawn'"
    links.albums = { to = "albums", on = ["id"] }
    [tables.album]
    columns = ["id", "title"]
    links.artist = { to = "artist", on = ["artist_id"] }
    links.tracks = { to = "tracks", on = ["id"] }
    [lists.albums]
    source = "album"
    by = ["artist_id"]
    order_by = "title desc"
    limit = 3
    links.artist = { to = "artist", on = ["artist_id"] }
    links.tracks = { to = "tracks", on = ["id"] }
    [lists.tracks]
    source = "track"
    by = ["album_id"]
    links.album = { to = "album", on = ["album_id"] }
    links.genre = { to = "genre", on = ["genre"] }
    [tables.genre]
    [documents.page]
    from = "album"
    select = "title, artist(name), tracks(name, genre(title))"
"#;

/// Artist `n` has album `n`, which has three tracks.
pub async fn music(engine: Engine, albums: u64) -> Database {
    let db = Database::start(engine).await;
    let named = |word| {
        db.pick(
            format!("'{word} ' || n"),
            format!("concat('{word} ', n)"),
            format!("'{word} ' || n"),
        )
    };
    let (some, more) = (series(1, albums), series(3, 3 * albums + 2));
    db.run(&format!(
        r#"create table artist (id integer primary key, name varchar(40) not null, fee integer);
           create table album (id integer primary key, title varchar(40), artist_id integer);
           create table track (id integer primary key, name varchar(40), album_id integer, genre varchar(20));
           create table genre (code varchar(20) primary key, title varchar(40));
           create index album_artist on album (artist_id); create index track_album on track (album_id);
           insert into genre values ('r"b', 'Rhythm and "blues"'), ('jazz', 'Jazz');
           insert into artist select n, {artist}, 9 from {some};
           insert into album select n, {album}, n from {some};
           insert into track select n, {track}, (n - n % 3) / 3, case n % 3 when 0 then 'r"b' when 1 then 'jazz' end from {more}"#,
        artist = named("artist"),
        album = named("album"),
        track = named("track"),
    ))
    .await;
    db
}

const FIRST_PAGE: &str = r#"{"title":"album 1","artist":{"name":"artist 1"},"tracks":[{"name":"track 3","genre":{"title":"Rhythm and \"blues\""}},{"name":"track 4","genre":{"title":"Jazz"}},{"name":"track 5","genre":null}]}"#;

every_database!(
    async fn a_document_has_just_what_is_selected_in_that_order(engine: Engine) {
        let db = music(engine, 3).await;
        db.run("update artist set name = 'withdrawn' where id = 2; delete from track where album_id = 2").await;
        let rig = Rig::start(&db, SETTINGS).await;

        let [cold, warm] = [rig.get("page/1").await, rig.get("page/1").await];
        assert_eq!((&*cold.body, cold.source()), (FIRST_PAGE, Source::Miss));
        assert_eq!((&*warm.body, warm.source()), (FIRST_PAGE, Source::Hit));
        assert_eq!(
            rig.get("page/1").header("if-none-match", cold.header("etag")).await.status,
            304
        );
        for (path, expected) in [
            ("album/1", r#"{"id":1,"title":"album 1"}"#),
            ("album/1?select=title,id,TITLE", r#"{"title":"album 1","id":1}"#),
            (
                "album/1?select=by:artist(*),*",
                r#"{"by":{"id":1,"name":"artist 1"},"id":1,"title":"album 1"}"#,
            ),
            (
                "album/1?select=*,+id%3Aartist",
                r#"{"title":"album 1","id":{"id":1,"name":"artist 1"}}"#,
            ),
            ("page/2", r#"{"title":"album 2","artist":null,"tracks":[]}"#),
            (
                "page/1?select=n:tracks(name),*",
                r#"{"n":[{"name":"track 3"},{"name":"track 4"},{"name":"track 5"}],"title":"album 1"}"#,
            ),
            (
                "tracks/1?select=genre,album(artist(name))&offset=2",
                r#"[{"genre":null,"album":{"artist":{"name":"artist 1"}}}]"#,
            ),
            ("page?ids=3,9,null&select=artist", r#"[{"artist":{"name":"artist 3"}},null,null]"#),
            (
                "page?ids=3,9&select=title&partial=true",
                r#"[{"status":200,"row":{"title":"album 3"}},{"status":404}]"#,
            ),
        ] {
            assert_eq!(rig.get(path).await.body, expected, "{path}");
        }
        rig.get("page/9").await.assert_problem(404, "absent");
        rig.get("page/x").await.assert_problem(400, "bad-key");
    }

    async fn a_hundred_cold_documents_take_one_query_a_table_a_level(engine: Engine) {
        let db = music(engine, 100).await;
        let rig = Rig::start(&db, SETTINGS).await;
        let cold = rig.batch("page", 1..=100).await;
        assert_eq!(cold.ok()[99]["tracks"][1]["genre"]["title"], "Jazz");
        assert_eq!(rig.queries().await, 4);
        let warm = rig.batch("page", 1..=100).await;
        assert_eq!((&warm.body, warm.source(), rig.queries().await), (&cold.body, Source::Hit, 4));

        rig.reads
            .post("/v1/artist/batch?select=albums(id)")
            .json(json!({"ids": Vec::from_iter(1..=100)}))
            .await
            .ok();
        assert_eq!(rig.queries().await, 5);
    }

    async fn the_directory_and_the_description_give_real_columns_and_types(engine: Engine) {
        let db = music(engine, 1).await;
        let rig = Rig::start(&db, SETTINGS).await;
        let names = rig.reads.get("/v1").await.ok();
        let columns = names["tables"]["artist"]["columns"].as_array().unwrap();
        let columns: Vec<_> =
            columns.iter().map(|it| json!([it["name"], it["json"], it["nullable"]])).collect();
        assert_eq!(columns, [json!(["id", "integer", false]), json!(["name", "string", false])]);
        assert_eq!(names["tables"]["artist"]["links"], json!([{"name": "albums", "to": "albums"}]));
        assert_eq!(names["lists"]["tracks"]["key"][0]["name"], "album_id");
        assert_eq!(names["documents"]["page"]["links"][1]["embedded"]["is_list"], true);

        let api = rig.admin.get("/openapi.json").await.ok();
        let found = &api["paths"]["/v1/page/{id}"]["get"]["responses"]["200"]["content"]["application/json"];
        assert_eq!(found["schema"]["$ref"], "#/components/schemas/page_row");
        let tracks = &api["components"]["schemas"]["page_row"]["properties"]["tracks"];
        assert_eq!(tracks["items"]["properties"]["name"]["type"], json!(["string", "null"]));
        assert!(!format!("{names}{api}").contains("\"fee\""));
    }
);

sqlite!(
    async fn a_select_reaches_nothing_that_is_not_served(engine: Engine) {
        let db = music(engine, 1).await;
        let rig = Rig::start(&db, SETTINGS).await;
        for (path, cause) in [
            ("artist/1?select=fee", "artist has no column or link fee; it has id, name, albums"),
            ("album/1?select=artist_id", "album has no column or link artist_id"),
            ("album/1?select=artist(fee)", "artist has no column or link fee"),
            ("album/1?select=title(x)", "album has no link title; it has artist, tracks"),
            ("page/1?select=id", "the document has no column or link id"),
            ("page/1?select=artist(albums(*))", "the document has no link albums"),
            ("album/1?select=id,id:title", "id is there twice"),
            ("album/1?select=artist(name", "expected a comma or `)` at the end"),
            ("album/1?select=", "expected a name"),
            ("album/1?select=id&select=title", "give select once"),
            ("album/1?limit=1", "limit and offset are for lists"),
        ] {
            let answer = rig.get(path).await;
            answer.assert_problem(400, "bad-request");
            assert_mentions(&answer.body, &[cause]);
        }
        assert_eq!(rig.queries().await, 0);
    }

    async fn depth_and_rows_are_refused_before_the_work_is_done(engine: Engine) {
        let db = music(engine, 1).await;
        db.run(&format!("insert into track select n, 'more', 1, 'jazz' from {}", series(10, 999)))
            .await;
        let rig = Rig::start(&db, SETTINGS).await;
        let round_trips =
            |count, inner| "tracks(album(".repeat(count) + inner + &"))".repeat(count);

        rig.get(&format!("album/1?select={}", round_trips(5, "id")))
            .await
            .assert_problem(413, "too-large");
        assert_eq!(rig.queries().await, 0);
        // Nearly a million million rows, of which the genres would come last.
        for _cold_and_warm in 0..2 {
            let refused =
                rig.get(&format!("album/1?select={}", round_trips(3, "tracks(genre(*))"))).await;
            refused.assert_problem(413, "too-large");
            assert_mentions(&refused.body, &["100000 rows"]);
        }
        assert_eq!(rig.count("tables/genre/rows_loaded").await, 0);
    }

    async fn links_and_documents_that_do_not_fit_are_named_by_check(engine: Engine) {
        let db = music(engine, 1).await;
        for (more, cause) in [
            (
                "tables.genre.links.x = { to = 'nowhere', on = ['code'] }",
                "tables.genre.links.x.to: nowhere is not among",
            ),
            (
                "tables.genre.links.x = { to = 'page', on = ['code'] }",
                "page is not among the tables and lists",
            ),
            (
                "tables.genre.links.x = { to = 'album', on = ['nope'] }",
                "tables.genre: links.x.on: main.genre has no column nope",
            ),
            (
                "tables.genre.links.x = { to = 'album', on = ['code', 'title'] }",
                "must be on one column for each of (id)",
            ),
            (
                "documents.page.select = 'title,artist(fee)'",
                "documents.page.select: artist has no column or link fee",
            ),
            ("documents.page.select = 'title,,'", "documents.page.select: expected a name"),
            (
                "documents.album = { from = 'album', select = '*' }",
                "album: is the name of more than one",
            ),
        ] {
            let mut rig = Rig::without_feed(&db, SETTINGS).await;
            rig.configure(more);
            assert_mentions(&outcome(rig.command(&["check"])).await.unwrap_err(), &[cause]);
        }
    }

    async fn a_reload_changes_a_document_and_keeps_its_parts(engine: Engine) {
        let db = music(engine, 1).await;
        let mut rig = Rig::start(&db, SETTINGS).await;
        rig.get("page/1").await.ok();
        rig.configure("documents.page.select = 'artist(id)'");
        rig.reload().await;
        let answer = rig.get("page/1").await;
        assert_eq!((&*answer.body, answer.source()), (r#"{"artist":{"id":1}}"#, Source::Hit));
    }

    async fn a_drill_rehearses_lists_and_documents(engine: Engine) {
        let db = music(engine, 20).await;
        let settings = format!("database.timeout = '1s'\ndegrade.recovery = '200ms'\n{SETTINGS}");
        let rig = Rig::with_feed(&db, &settings).await;
        let output = tokio::process::Command::from(rig.command(&["drill", "--json"]))
            .output()
            .await
            .unwrap();
        let report: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        // Twenty of each of five names, and two genres.
        let cold = &report["rehearsals"][0];
        assert_eq!([&cold["requests"], &cold["fresh"]], [102, 102], "{report}");
    }
);

every_feed!(
    async fn a_document_follows_a_change_to_any_part_and_to_its_columns(engine: Engine) {
        let db = music(engine, 2).await;
        let rig = Rig::start(&db, SETTINGS).await;
        rig.batch("page", [1, 2]).await.ok();
        db.run("update genre set title = 'Bop' where code = 'jazz'; update album set artist_id = 2 where id = 1").await;
        eventually("both changes to show", async || {
            let page = rig.get("page/1").await.ok();
            page["tracks"][1]["genre"]["title"] == "Bop" && page["artist"]["name"] == "artist 2"
        })
        .await;

        db.run("alter table track add plays integer default 5").await;
        assert_eq!(
            rig.get("album/1?select=tracks(*)").strict().await.ok()["tracks"][0]["plays"],
            5
        );
    }
);

postgres!(
    async fn a_link_between_types_finds_what_a_join_does_or_is_refused(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            "create table code (id varchar(4) primary key); create table size (id integer primary key);
             create table day (id timestamp primary key);
             create table item (id integer primary key, code char(4), size numeric(8, 2), day timestamptz, weight real);
             insert into code values ('ab'); insert into size values (5);
             insert into item values (1, 'ab', 5), (2, 'abc', 5.5)",
        )
        .await;
        let tables = "[tables.code]\n[tables.size]\n[tables.day]\n[tables.item.links]\n";
        let link = |to: &str, on: &str| format!("its_{on} = {{ to = '{to}', on = ['{on}'] }}\n");
        for (to, on, cause) in
            [("day", "day", "their types differ"), ("size", "weight", "can't be a key")]
        {
            let rig = Rig::without_feed(&db, &format!("{tables}{}", link(to, on))).await;
            assert_mentions(&outcome(rig.command(&["check"])).await.unwrap_err(), &[cause]);
        }
        let links = link("code", "code") + &link("size", "size");
        let rig = Rig::start(&db, &format!("{tables}{links}")).await;
        assert_eq!(
            rig.get("item?ids=1,2&select=its_code,its_size").await.ok(),
            json!([{"its_code": {"id": "ab"}, "its_size": {"id": 5}}, {"its_code": null, "its_size": null}])
        );
    }
);
