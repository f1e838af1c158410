//! Random selects under random writes, each compared with what SQL gives.

use std::collections::HashMap;

use crate::documents::{SETTINGS, music};
use crate::prelude::*;
use crate::support::history::seed;
use crate::support::sql::Connection;

/// A served name, as the settings have it. `query` takes the key in place of its `?`.
struct Served {
    name: &'static str,
    query: &'static str,
    is_list: bool,
    /// Those that `query` reads. The first `shown` are served.
    columns: &'static [&'static str],
    shown: usize,
    /// Each link's name, target and column.
    links: &'static [(&'static str, &'static str, &'static str)],
}

const OF_ALBUM: &[(&str, &str, &str)] =
    &[("artist", "artist", "artist_id"), ("tracks", "tracks", "id")];
const ALL: [Served; 5] = [
    Served {
        name: "artist",
        query: "select id, name from artist where id = ? and name <> 'withdrawn'",
        is_list: false,
        columns: &["id", "name"],
        shown: 2,
        links: &[("albums", "albums", "id")],
    },
    Served {
        name: "album",
        query: "select id, title, artist_id from album where id = ?",
        is_list: false,
        columns: &["id", "title", "artist_id"],
        shown: 2,
        links: OF_ALBUM,
    },
    Served {
        name: "albums",
        query: "select id, title, artist_id from album where artist_id = ? order by title desc, id limit 3",
        is_list: true,
        columns: &["id", "title", "artist_id"],
        shown: 3,
        links: OF_ALBUM,
    },
    Served {
        name: "tracks",
        query: "select id, name, album_id, genre from track where album_id = ? order by id",
        is_list: true,
        columns: &["id", "name", "album_id", "genre"],
        shown: 4,
        links: &[("album", "album", "album_id"), ("genre", "genre", "genre")],
    },
    Served {
        name: "genre",
        query: "select code, title from genre where code = ?",
        is_list: false,
        columns: &["code", "title"],
        shown: 2,
        links: &[],
    },
];

struct Select {
    served: &'static Served,
    /// Each member's name and column, and its link if it is one.
    members: Vec<(String, &'static str, Option<Link>)>,
}

/// Its name, and what it selects.
type Link = (&'static str, Select);

impl Select {
    fn random(served: &'static Served, depth: usize, random: &mut fastrand::Rng) -> Select {
        let mut member = |place| {
            let link = random.choice(served.links).filter(|_| depth > 0 && random.bool());
            let Some(&(name, to, on)) = link else {
                return (format!("m{place}"), served.columns[random.usize(..served.shown)], None);
            };
            let target = ALL.iter().find(|served| served.name == to).unwrap();
            (format!("m{place}"), on, Some((name, Select::random(target, depth - 1, random))))
        };
        Select { served, members: (0..=depth % 2 + 1).map(&mut member).collect() }
    }

    fn text(&self) -> String {
        let members = self.members.iter().map(|(alias, column, link)| match link {
            Some((name, inner)) => format!("{alias}:{name}({})", inner.text()),
            None => format!("{alias}:{column}"),
        });
        members.collect::<Vec<_>>().join(",")
    }

    async fn by_sql(
        &self,
        key: &str,
        connection: &mut Connection,
        known: &mut HashMap<String, Vec<Vec<String>>>,
    ) -> Value {
        let literal = if key == "NULL" { key.into() } else { format!("'{key}'") };
        let query = self.served.query.replace('?', &literal);
        if !known.contains_key(&query) {
            known.insert(query.clone(), connection.run(&query).await);
        }
        let mut objects = Vec::new();
        for row in known[&query].clone() {
            let mut object = serde_json::Map::new();
            for (alias, column, link) in &self.members {
                let text =
                    &row[self.served.columns.iter().position(|name| name == column).unwrap()];
                let value = match link {
                    Some((_, inner)) => Box::pin(inner.by_sql(text, connection, known)).await,
                    None if text == "NULL" => Value::Null,
                    None => text.parse::<u64>().map_or_else(|_| json!(text), Value::from),
                };
                object.insert(alias.clone(), value);
            }
            objects.push(Value::Object(object));
        }
        if self.served.is_list { objects.into() } else { objects.pop().into() }
    }
}

fn random_write(random: &mut fastrand::Rng) -> String {
    let (id, other, track) = (random.u8(1..9), random.u8(1..4), random.u8(1..24));
    let word = random.choice(["withdrawn", "a", "b", "c", "d"]).unwrap();
    let genre = random.choice(["'jazz'", "'r\"b'", "'folk'", "null"]).unwrap();
    match random.u8(..10) {
        0 => format!("update artist set name = '{word}' where id = {other}"),
        1 => format!("update album set title = '{word}' where id = {id}"),
        2 => format!("update album set artist_id = {other} where id = {id}"),
        3 => format!("delete from album where id = {id}"),
        4 => format!(
            "delete from album where id = {id}; insert into album values ({id}, '{word}', {other})"
        ),
        5 => format!("update track set album_id = {id}, genre = {genre} where id = {track}"),
        6 => format!("delete from track where id = {track}"),
        7 => format!(
            "delete from track where id = {track}; insert into track values ({track}, '{word}', {id}, {genre})"
        ),
        8 => "delete from genre where code = 'folk'".into(),
        _ => format!(
            "delete from genre where code = 'folk'; insert into genre values ('folk', '{word}')"
        ),
    }
}

every_feed!(
    async fn any_select_gives_what_sql_does(engine: Engine) {
        let db = music(engine, 6).await;
        let rig = Rig::start(&db, SETTINGS).await;
        let mut random = fastrand::Rng::with_seed(seed());
        let mut connection = db.connect().await;
        for step in 0..150 {
            let write = random_write(&mut random);
            connection.run(&write).await;
            let served = &ALL[random.usize(..4)];
            let select = Select::random(served, random.usize(..5), &mut random);
            let (ids, mut known) = (random.choose_multiple(1..9, 3), HashMap::new());
            let mut expected = Vec::new();
            for id in &ids {
                expected.push(select.by_sql(&id.to_string(), &mut connection, &mut known).await);
            }
            let path = format!(
                "{}?ids={},{},{}&select={}",
                served.name,
                ids[0],
                ids[1],
                ids[2],
                select.text()
            );
            let context = format!("seed {}, step {step}: {path} after {write}", seed());
            // The second read has the same parts, now from memory.
            assert_eq!(rig.get(&path).strict().await.ok(), json!(expected), "{context}");
            assert_eq!(rig.get(&path).await.ok(), json!(expected), "{context}");
        }
        assert!(rig.count("documents/confirmed").await > 100);
    }
);
