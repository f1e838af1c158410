//! What an application pays for a read, by its own clock, in Python and in Node.

use std::process::Command;

use serde_json::json;

use crate::pages::{self, FILMS};
use crate::report::rounds;
use crate::servers::{Seawall, fill_redis, pinned, pinned_redis, redis_url};
use crate::support::database::{ADMIN, READER};

pub async fn run() {
    let database = pages::films().await;
    let seawall = Seawall::pinned(&database, &pages::settings()).await;
    let redis = pinned_redis("").await;
    for name in ["film", "film_page"] {
        let mut rows = Vec::new();
        for id in 1..=FILMS {
            rows.push(seawall.client.get(&format!("{name}/{id}")).await.body);
        }
        fill_redis(&redis, (1..).map(|id| format!("{name}:{id}")).zip(&rows)).await;
    }
    // The database shares the other servers' core, and the application has its own.
    let postmaster = database.server().id().to_string();
    crate::support::process::run(Command::new("taskset").args(["-pc", "0", &postmaster]));
    let setting = json!({
        "seawall": format!("redis://{}", seawall.resp_address),
        "http": format!("http://{}", seawall.server.address),
        "redis": redis_url(&redis),
        "database": database.url(READER),
        "writer": database.url(ADMIN),
        "query": pages::QUERY,
        "films": FILMS,
        "rounds": rounds(),
    });
    let root = env!("CARGO_MANIFEST_DIR");
    for (interpreter, script) in [
        (format!("{root}/target/clients-venv/bin/python"), "time_reads.py"),
        ("node".into(), "time_reads.js"),
    ] {
        let mut command = pinned(1, interpreter);
        command.arg(format!("{root}/tests/clients/{script}")).arg(setting.to_string());
        assert!(tokio::process::Command::from(command).status().await.unwrap().success());
    }
}
