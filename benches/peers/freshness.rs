//! What the change feeds give, and what they cost writers.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::data::{self, ENGINES, ROWS, shuffled, track_path};
use crate::load::RUN;
use crate::postgres_feeds;
use crate::report::{heading, in_turn, ms, percentile, row};
use crate::servers::{Seawall, keep_awake};
use crate::support::client::Source;
use crate::support::database::{ADMIN, Database};
use crate::support::millis;

const FLOOD: u64 = 200_000;

pub async fn lag_and_flood() {
    let columns = [
        "Database",
        "Commit to fresh, p50 ms",
        "p99 ms",
        "Absent keys that reach the table, %",
        "404s a second",
        "Real rows' hits meanwhile, %",
    ];
    heading("Freshness, and a flood of 200,000 absent keys", &columns);
    let feeds = ENGINES.map(|(engine, name)| (Some(engine), name));
    for (engine, name) in [(None, "PostgreSQL, logical")].into_iter().chain(feeds) {
        let database = match engine {
            Some(engine) => data::with_tracks(engine, 10 * ROWS).await,
            None => postgres_feeds::with_tracks(true, 10 * ROWS).await,
        };
        let seawall = Seawall::unpinned(&database, "[tables.track]").await;
        let (reached, rate, hits) = flood(&seawall).await;
        let lags = commit_to_fresh(&database, &seawall).await;
        row(name, &[percentile(lags.clone(), 0.5), percentile(lags, 0.99), reached, rate, hits]);
    }
}

/// From a commit's return to the first plain read that shows it.
pub async fn commit_to_fresh(database: &Database, seawall: &Seawall) -> Vec<f64> {
    let mut connection = database.connect().await;
    let mut lags = Vec::new();
    for id in 1..=400 {
        // At any point of the feed's cycle.
        tokio::time::sleep(millis(fastrand::u64(..20))).await;
        connection.run(&format!("update track set bytes = 1 where track_id = {id}")).await;
        let committed = Instant::now();
        while seawall.client.reads.get(&track_path(&id)).await.ok()["bytes"] != 1 {
            assert!(committed.elapsed() < Duration::from_secs(5), "the change never showed");
            std::thread::sleep(Duration::from_micros(200));
        }
        lags.push(ms(committed.elapsed()));
    }
    lags
}

async fn flood(seawall: &Seawall) -> (f64, f64, f64) {
    const CALLERS: u64 = 64;
    let caller = async |first: u64| {
        let mut reached = 0;
        let mut hits = 0;
        for n in (first..FLOOD).step_by(CALLERS as usize) {
            let answer = seawall.client.reads.get(&track_path(&(5_000_000 + n))).await;
            answer.assert_problem(404, "absent");
            reached += u32::from(answer.source() != Source::Filter);
            if n % 10 == 0 {
                hits += u32::from(
                    seawall.client.reads.get(&track_path(&(1 + n / 10))).await.source()
                        == Source::Hit,
                );
            }
        }
        (reached, hits)
    };
    let began = Instant::now();
    let (reached, hits) = join_all((0..CALLERS).map(caller))
        .await
        .into_iter()
        .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    (
        f64::from(reached) * 100.0 / FLOOD as f64,
        FLOOD as f64 / began.elapsed().as_secs_f64(),
        f64::from(hits) * 1000.0 / FLOOD as f64,
    )
}

pub async fn write_cost() {
    heading(
        "Saturating single-row durable updates",
        &[
            "Database",
            "A second, with no feed",
            "Loss to the feed, %",
            "With a sidecar on the same cores",
        ],
    );
    for (engine, name) in ENGINES {
        let mut database = data::with_tracks(engine, 10 * ROWS).await;
        let durable = database.pick(
            &["--fsync=on", "--full_page_writes=on"][..],
            &[
                "--sync-binlog=1",
                "--innodb-flush-log-at-trx-commit=1",
                "--innodb-flush-method=fsync",
            ],
            &[],
        );
        database.options.extend(durable.iter().map(ToString::to_string));
        database.restart().await;
        let settings = format!("database.url = {:?}\n[tables.track]", database.url(ADMIN));
        let settings = seawall::config::Settings::from_toml(&settings).unwrap();
        // Whether the feed is installed, and whether a sidecar follows it.
        let cases = [(false, false), (true, false), (true, true)];
        saturate(&database).await;
        let medians = in_turn(&cases, async |&(installed, followed)| {
            if installed {
                seawall::feed::install(&settings).await.unwrap();
            } else {
                seawall::feed::uninstall(&settings).await.unwrap();
            }
            if !followed {
                return [saturate(&database).await];
            }
            let seawall = Seawall::unpinned(&database, "[tables.track]").await;
            tokio::select! {
                rate = saturate(&database) => [rate],
                never = keep_awake(std::slice::from_ref(&seawall)) => never,
            }
        });
        let [[without], [installed], [followed]] = medians.await[..] else { unreachable!() };
        row(
            name,
            &[without, 100.0 * (1.0 - installed / without), 100.0 * (1.0 - followed / without)],
        );
    }
}

/// Eight writers, or SQLite's one.
async fn saturate(database: &Database) -> f64 {
    let ids = shuffled(10 * ROWS);
    let writers = database.pick(8, 8, 1);
    let writer = async |ids: &[u64]| {
        let mut connection = database.connect().await;
        connection.run(database.pick("select 1", "select 1", "pragma synchronous = full")).await;
        let began = Instant::now();
        let mut written = 0.0;
        for id in ids.iter().cycle().take_while(|_| began.elapsed() < RUN) {
            connection
                .run(&format!("update track set bytes = bytes + 1 where track_id = {id}"))
                .await;
            written += 1.0;
        }
        written / RUN.as_secs_f64()
    };
    join_all(ids.chunks(ids.len() / writers).map(writer)).await.into_iter().sum()
}
