//! Lists of ids as HTTP libraries and people write them.

use crate::prelude::*;

async fn people(engine: Engine) -> (Database, Rig) {
    let db = Database::start(engine).await;
    db.run(
        "create table people (name text primary key);
         insert into people values ('a'), ('b'), ('c,d'), ('b+c@d'), ('new york');
         create table pairs (n integer, name text, primary key (n, name));
         insert into pairs values (1, 'x+y')",
    )
    .await;
    let rig = Rig::start(&db, "[tables.people]\n[tables.pairs]").await;
    (db, rig)
}

sqlite!(
    async fn an_encoded_comma_that_may_separate_ids_never_passes_as_absent(engine: Engine) {
        let (_db, rig) = people(engine).await;

        let ambiguous = rig.get("people?ids=a%2Cb").await;
        ambiguous.assert_problem(400, "bad-key");
        assert_mentions(&ambiguous.body, &["%2C", "plain commas"]);
        assert_eq!(rig.get("people?ids=a%2cb&partial=true").await.ok()[0]["status"], 400);
        assert_eq!(rig.get("people?ids=c%2Cd").await.ok(), json!([{"name": "c,d"}]));
        for clear in ["ids=a%2Cb,a", "ids=a%2Cb&ids=a"] {
            assert_eq!(
                rig.get(&format!("people?{clear}")).await.ok(),
                json!([null, {"name": "a"}])
            );
        }
    }

    async fn a_plus_sign_that_may_be_itself_never_passes_as_absent(engine: Engine) {
        let (_db, rig) = people(engine).await;

        for path in ["people?ids=a,b+c@d", r#"pairs?ids=[1,"z"],[1,"x+y"]"#] {
            let ambiguous = rig.get(path).await;
            ambiguous.assert_problem(400, "bad-key");
            assert_mentions(&ambiguous.body, &["ids[1]", "%2B"]);
        }
        let clear = rig.get("people?ids=b%2Bc@d,new+york,old+york").await.ok();
        assert_eq!(clear, json!([{"name": "b+c@d"}, {"name": "new york"}, null]));
    }

    async fn an_unknown_parameter_is_refused_by_name(engine: Engine) {
        let (_db, rig) = people(engine).await;
        let post = |path, body| rig.reads.post(path).json(body);

        for call in [
            rig.get("people?ids=a&partail=true"),
            rig.get("people/a?partail"),
            post("/v1/people/batch?partail=true", r#"{"ids": ["a"]}"#),
            post("/v1/people/batch", r#"{"ids": ["a"], "partail": true}"#),
        ] {
            let answer = call.await;
            answer.assert_problem(400, "bad-request");
            assert_mentions(&answer.body, &["partail"]);
        }
    }

    async fn a_null_id_gives_null_and_no_query(engine: Engine) {
        let (_db, mut rig) = people(engine).await;
        rig.get("people/a").await.ok();
        rig.reset_queries().await;

        assert_eq!(
            rig.batch("people", [json!(null), json!("a")]).await.ok(),
            json!([null, {"name": "a"}])
        );
        assert_eq!(
            rig.batch("pairs", [json!(null), json!([1, null])]).await.ok(),
            json!([null, null])
        );
        assert_eq!(rig.get("pairs?ids=null&partial=true").await.ok(), json!([{"status": 404}]));
        assert_eq!(rig.queries().await, 0);
    }
);
