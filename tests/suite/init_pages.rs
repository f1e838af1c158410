//! The first page needs no hand-written settings.

use crate::prelude::*;
use crate::support::rig::seawall;

const SCHEMA: &str = "
    create table person (id integer primary key, email varchar(40) unique, password varchar(40), boss integer,
                         foreign key (boss) references person (id));
    create table post (id integer primary key, person_id integer, title varchar(40), foreign key (person_id) references person (id));
    create table vote (post_id integer, person_id integer, points integer, primary key (post_id, person_id),
                       foreign key (post_id) references post (id), foreign key (person_id) references person (id));
    create index post_person on post (person_id); create index person_boss on person (boss);
    create view score as select p.id, a.email, (select sum(points) from vote v where v.post_id = p.id) as points
                         from post p join person a on a.id = p.person_id;
    create view output as select p.person_id, count(v.points) as votes from post p left join vote v on v.post_id = p.id group by p.person_id;
    create view ranked as select id, rank() over (order by title) as place from post;
    create view tally as select p.id, p.title, a.email, count(*) as votes from post p join person a on a.id = p.person_id
                         join vote v on v.post_id = p.id group by p.id, p.title, a.email;
    create view login as select id, password as word from person;
    insert into person values (1, 'a@example.com', 'hush', null), (2, 'b@example.com', 'hush', 1);
    insert into post values (7, 1, 'Tides'); insert into vote values (7, 2, 3);";

/// The tables, lists and links that `init` writes.
async fn init(db: &Database, more: &[&str]) -> toml::Table {
    let mut command = seawall(db.folder());
    command.args(["init", "--database-url", &db.url(READER)]).args(more);
    let mut written: toml::Table = outcome(command).await.unwrap().parse().unwrap();
    written.retain(|name, _| matches!(name, "tables" | "lists"));
    written
}

every_database!(
    async fn init_writes_links_lists_further_keys_and_views(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(SCHEMA).await;
        db.run(&db.pick(
            "select 1".into(),
            format!("grant show view on shop.* to {READER}"),
            "select 1".into(),
        ))
        .await;
        let written = init(&db, &[]).await;
        let tables = json!(written["tables"]);
        assert_eq!(
            tables["score"]["depends_on"],
            json!({"post": ["id"], "person": "*", "vote": ["post_id"]})
        );
        assert_eq!(tables["output"]["depends_on"], json!({"post": ["person_id"], "vote": "*"}));
        assert_eq!(tables["tally"]["key"], json!(["id"]));
        assert_eq!(tables["ranked"]["depends_on"], json!({"post": "*"}));
        assert!(
            tables["login"].is_null() && !written.to_string().contains("password"),
            "{written}"
        );

        let named = init(&db, &["--table", "login", "--table", "post"]).await;
        assert!(named["tables"].get("login").is_none(), "{named}");

        let rig = Rig::start(&db, &written.to_string()).await;
        let page = rig.get("person_by_email/a@example.com?select=id,person_by_boss(id),post(title,vote(points,person(email)))").await;
        let posts = json!([{"title": "Tides", "vote": [{"points": 3, "person": {"email": "b@example.com"}}]}]);
        assert_eq!(page.ok(), json!({"id": 1, "person_by_boss": [{"id": 2}], "post": posts}));
        assert!(!page.is_mixed());
        assert_eq!(
            rig.get("person/2?select=boss_person(id)").await.ok(),
            json!({"boss_person": {"id": 1}})
        );
        assert_eq!(rig.get("score/7").await.ok()["points"], 3);
        // Only MySQL indexes a foreign key by itself.
        assert_eq!(written["lists"].get("vote_by_person").is_some(), engine == Engine::Mysql);
    }

    async fn the_demo_shop_has_its_page_on_each_database(engine: Engine) {
        let db = Database::start(engine).await;
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
        let read = |path: &str| std::fs::read_to_string(root.join(path)).unwrap();
        let folder = db.pick("postgres", "mysql", "sqlite");
        // A hundredth of the goods will do.
        db.run(
            &read(&format!("migrations/{folder}/0001_shop.sql"))
                .replace("100000", "1000")
                .replace("< 250", "< 3"),
        )
        .await;
        db.run(&read(&format!("migrations/{folder}/0002_pages.sql"))).await;
        db.run(&db.pick(
            "select 1".into(),
            format!("grant show view on shop.* to {READER}"),
            "select 1".into(),
        ))
        .await;
        let mut settings: toml::Table = read("config/demo.toml").parse().unwrap();
        settings.retain(|name, _| !matches!(name, "data_dir" | "database" | "resp"));
        let rig = Rig::start(&db, &settings.to_string()).await;

        let page = rig.get("goods_page/42").await;
        assert!(!page.is_mixed(), "{page:?}");
        let readme: String = read("README.md").split_whitespace().collect();
        assert!(readme.contains(&page.body.split_whitespace().collect::<String>()), "{page:?}");
        outcome(rig.command(&["check", "--require-feed"])).await.unwrap();
    }
);

sqlite!(
    async fn a_column_beside_an_aggregate_of_all_rows_does_not_follow_them_by_key(engine: Engine) {
        let db = Database::start(engine).await;
        db.run("create table bid (id integer primary key, price integer); create view best as select id, MAX(price) as price from bid").await;
        let tables = json!(init(&db, &[]).await["tables"]);
        assert_eq!(tables["best"]["depends_on"], json!({"bid": "*"}));
    }
);
