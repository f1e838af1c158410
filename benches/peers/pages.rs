//! Lists and documents, on a film-rental schema.

use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::data::{self, ENGINES, shuffled};
use crate::load::{RUN, Requests, measure};
use crate::postgres_feeds;
use crate::report::{heading, in_turn, percentile, row};
use crate::resp_load::{Exchange, Exchanges};
use crate::servers::{Seawall, Server, fill_redis, pinned, pinned_redis};
use crate::support::client::Source;
use crate::support::database::{Database, Engine, READER, postgres_program};
use crate::support::sql::series;
use crate::support::{millis, seconds};

pub const FILMS: u64 = 1000;
const SELECT: &str = "*,language(name),cast(actor(first_name,last_name))";
const SETTINGS: &str = r#"
    [tables.film.links]
    language = { to = "language", on = ["language_id"] }
    cast = { to = "cast_by_film", on = ["film_id"] }
    [tables.language]
    [tables.actor]
    [lists.cast_by_film]
    source = "film_actor"
    by = ["film_id"]
    links.actor = { to = "actor", on = ["actor_id"] }
    [lists.films]
    source = "film"
    by = []
    [documents.film_page]
    from = "film"
"#;

/// The same page as one query. Its JSON has spaces where Seawall's has none.
pub const QUERY: &str = "
    SELECT row_to_json(page) FROM (
        SELECT f.*, (SELECT row_to_json(l) FROM (SELECT name FROM language WHERE language_id = f.language_id) l) AS language,
               (SELECT json_agg(json_build_object('actor', json_build_object('first_name', first_name, 'last_name', last_name))
                                ORDER BY actor_id)
                FROM film_actor JOIN actor USING (actor_id) WHERE film_id = f.film_id) AS cast
        FROM film f WHERE film_id = :id) page";

/// A page is a film, its language, and five each of its roles and actors: four tables and a dozen rows.
pub async fn films() -> Database {
    let database = data::database(Engine::Postgres).await;
    database
        .run(&format!(
            "create table language (language_id integer primary key, name text);
             create table actor (actor_id integer primary key, first_name text, last_name text, born date);
             create table film (film_id integer primary key, title text, description text, release_year integer,
                 language_id integer, rental_rate numeric(4, 2), length integer, rating text, last_update timestamp);
             create table film_actor (film_id integer, actor_id integer, primary key (film_id, actor_id));
             insert into language select n, 'Language ' || n from {languages};
             insert into actor select n, left(md5(n::text), 7), left(md5((-n)::text), 9), date '1960-01-01' + n from {actors};
             insert into film select n, left(md5(n::text), 16), repeat(md5((-n)::text), 3), 1990 + n % 30, 1 + n % 6,
                 0.99 + n % 5, 60 + n % 120, 'PG-13', '2006-02-15 05:03:42' from {films};
             insert into film_actor select n, 1 + (n * 7 + role * 37) % 200 from {films}, generate_series(1, 5) role;
             analyze",
            languages = series(1, 6),
            actors = series(1, 200),
            films = series(1, FILMS)
        ))
        .await;
    database
}

pub fn settings() -> String {
    format!("{SETTINGS}select = '{SELECT}'")
}

enum Contender<'a> {
    Http(&'a Server, Requests),
    Resp,
    Redis,
    Postgres,
}

pub async fn cached() {
    let database = films().await;
    let seawall = Seawall::pinned(&database, &settings()).await;
    let mut pages = Vec::new();
    let mut connection = database.connect().await;
    for id in 1..=FILMS {
        let page = seawall.client.get(&format!("film_page/{id}")).await;
        let by_sql = &connection.run(&QUERY.replace(":id", &id.to_string())).await[0][0];
        assert_eq!(page.ok(), by_sql.parse::<serde_json::Value>().unwrap());
        pages.push(page.body);
    }
    let redis = pinned_redis("").await;
    let keyed = || (1..).map(|id| format!("film_page:{id}")).zip(&pages);
    fill_redis(&redis, keyed()).await;
    let gets = Exchanges::new(keyed().map(|(key, page)| Exchange::gets(&[(key, page)])));
    let floor = Server::constant(&pages[0]).await;
    let script = NamedTempFile::new().unwrap();
    std::fs::write(&script, format!("\\set id random(1, {FILMS})\n{QUERY};\n")).unwrap();

    let ids = shuffled(FILMS);
    let each = |path: &dyn Fn(&u64) -> String| Requests::new(ids.iter().map(path));
    let ours = |requests| Contender::Http(&seawall.server, requests);
    let twenty = |ids: &[u64]| {
        format!("/v1/film_page?ids={}", format!("{ids:?}").replace(['[', ']', ' '], ""))
    };
    let contenders = [
        ("Seawall, a named document", ours(each(&|id| format!("/v1/film_page/{id}")))),
        ("Seawall, the same over RESP", Contender::Resp),
        ("Seawall, by `?select=`", ours(each(&|id| format!("/v1/film/{id}?select={SELECT}")))),
        ("Redis, `GET` of the finished page", Contender::Redis),
        ("PostgreSQL, one prepared query", Contender::Postgres),
        ("hyper, constant bytes", Contender::Http(&floor, each(&|_| "/".into()))),
        ("Seawall, the film's row alone", ours(each(&|id| format!("/v1/film/{id}")))),
        ("Seawall, 20 pages in a batch", ours(Requests::new(ids.chunks(20).map(twenty)))),
        ("Seawall, a list of 1,000 films", ours(Requests::new(["/v1/films".into()]))),
        (
            "Seawall, 20 rows of that list",
            ours(each(&|id| format!("/v1/films?limit=20&offset={}", id % 980))),
        ),
    ];
    let medians = in_turn(&contenders, async |(_, contender)| match contender {
        Contender::Http(server, requests) => [requests.wrk(server).await.cpu_us],
        Contender::Resp => {
            [gets.run(&seawall.resp_address, seawall.server.process.id(), false).await]
        }
        Contender::Redis => {
            [gets.run(&format!("127.0.0.1:{}", redis.port()), redis.server().id(), false).await]
        }
        Contender::Postgres => {
            let mut client = pinned(1, postgres_program("pgbench"));
            client.args(format!("-n -M prepared -c 8 -T {} -f", RUN.as_secs()).split(' '));
            client.arg(script.path()).arg(database.url(READER));
            let (printed, cpu) = measure(&[database.server().id()], client).await;
            let count = printed.split("actually processed: ").nth(1).expect(&printed);
            [cpu / count.split_whitespace().next().unwrap().parse::<f64>().unwrap()]
        }
    });
    let medians = medians.await;
    let title = format!("A page of four tables and a dozen rows, {} B", pages[0].len());
    heading(&title, &["Server", "CPU µs a request", "As a ratio to the first"]);
    for ((name, _), [cpu]) in contenders.iter().zip(&medians) {
        row(name, &[*cpu, cpu / medians[0][0]]);
    }
}

/// A category of 10,000 rows takes a thousand updates of their stock a second, while one caller reads
/// its first twenty by name.
pub async fn top_twenty() {
    const ROWS: u64 = 10_000;
    const LENGTH: Duration = seconds(10);
    let columns = [
        "Feed",
        "Updates a second",
        "Reads a second",
        "Hits, %",
        "Queries a second",
        "A read, p99 ms",
    ];
    heading("A top twenty under writes", &columns);
    let feeds = ENGINES.map(|(engine, name)| (Some(engine), name));
    for (engine, name) in [(None, "PostgreSQL, logical")].into_iter().chain(feeds) {
        let database = match engine {
            Some(engine) => data::database(engine).await,
            None => postgres_feeds::with_tracks(true, 1).await,
        };
        let columns =
            "id integer primary key, category varchar(20), name varchar(60), stock integer";
        let values = format!("n, 'tools', {}, 0", data::text(&database, 8, 30));
        data::create(&database, "goods", columns, &values, ROWS).await;
        database.run("create index goods_category on goods (category)").await;
        let settings =
            "[lists.top]\nsource = 'goods'\nby = ['category']\norder_by = 'name'\nlimit = 20";
        let seawall = Seawall::unpinned(&database, settings).await;
        let queries = async || seawall.client.count("tables/top/queries").await as f64;

        let (began, before) = (Instant::now(), queries().await);
        let write = async {
            let mut connection = database.connect().await;
            let mut ticks = tokio::time::interval(millis(1));
            let mut updates = 0.0;
            while began.elapsed() < LENGTH {
                ticks.tick().await;
                let id = fastrand::u64(1..=ROWS);
                connection
                    .run(&format!("update goods set stock = stock + 1 where id = {id}"))
                    .await;
                updates += 1.0;
            }
            updates
        };
        let read = async {
            let mut ticks = tokio::time::interval(millis(2));
            let (mut hits, mut times) = (0.0, Vec::new());
            while began.elapsed() < LENGTH {
                ticks.tick().await;
                let sent = Instant::now();
                hits += f64::from(seawall.client.get("top/tools").await.source() == Source::Hit);
                times.push(crate::report::ms(sent.elapsed()));
            }
            (hits, times)
        };
        let (updates, (hits, times)) = tokio::join!(write, read);
        let reads = times.len() as f64;
        let rate = |count: f64| count / LENGTH.as_secs_f64();
        let figures =
            [rate(updates), rate(reads), 100.0 * hits / reads, rate(queries().await - before)];
        row(name, &[&figures[..], &[percentile(times, 0.99)]].concat());
    }
}
