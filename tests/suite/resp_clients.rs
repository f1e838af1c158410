//! Real clients, unchanged, and the recipes of docs/clients.md. `tests/clients/install` installs them.

use std::path::PathBuf;
use std::process::Command;

use redis::AsyncTypedCommands;

use crate::prelude::*;
use crate::support::process::program;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SETTINGS: &str = r#"
    [tables.goods]
    [tables.prices]
    [tables.quoted_prices]
    source = "prices"
    big_numbers = "string"
    [tables.paused]
    source = "goods"
    fallback = '{"name": "spare"}'
"#;

struct Shop {
    db: Database,
    rig: Rig,
    port: String,
    /// It holds the recipes, each under the name in its first line, with this sidecar's ports.
    recipes: PathBuf,
}

impl Shop {
    async fn open(engine: Engine) -> Shop {
        let db = Database::with_goods(engine, 20).await;
        db.run(
            "create table prices (code text primary key, price numeric(30, 2));
             insert into prices values ('a b/c', 12345678901234567890.10)",
        )
        .await;
        let rig = Rig::start(&db, SETTINGS).await;
        rig.degrade(json!({ "mode": "cache_only", "table": "paused" })).await;
        let port_of = |address: &str| address.rsplit(':').next().unwrap().to_owned();
        let (port, http_port) = (port_of(&rig.resp_address()), port_of(&rig.address));

        let recipes = rig.folder().join("recipes");
        std::fs::create_dir(&recipes).unwrap();
        let ports = regex::Regex::new("7479|7480").unwrap();
        for block in include_str!("../../docs/clients.md").split("```").skip(1).step_by(2) {
            let code = block.split_once('\n').unwrap().1;
            let name = code.split_whitespace().nth(1).unwrap();
            let code = ports.replace_all(code, |found: &regex::Captures<'_>| {
                if &found[0] == "7479" { port.clone() } else { http_port.clone() }
            });
            std::fs::write(recipes.join(name), &*code).unwrap();
        }
        Shop { db, rig, port, recipes }
    }

    /// Runs a program beside the recipes, and gives what it printed.
    async fn run(&self, mut command: Command, arguments: &[&str]) -> String {
        command.args(arguments).current_dir(&self.recipes);
        outcome(command).await.unwrap_or_else(|printed| panic!("{printed}"))
    }
}

fn check(file: &str) -> String {
    format!("{ROOT}/tests/clients/{file}")
}

postgres!(
    async fn python(engine: Engine) {
        let shop = Shop::open(engine).await;
        let mut python = Command::new(format!("{ROOT}/target/clients-venv/bin/python"));
        python.env("PYTHONPATH", &shop.recipes);
        let printed =
            shop.run(python, &[&check("check.py"), &shop.port, &shop.db.url(ADMIN)]).await;
        assert_mentions(&printed, &["Ran 5 tests", "OK"]);
    }

    async fn node(engine: Engine) {
        let shop = Shop::open(engine).await;
        std::os::unix::fs::symlink(check("node_modules"), shop.recipes.join("node_modules"))
            .unwrap();
        let (url, recipes) = (shop.db.url(ADMIN), shop.recipes.to_str().unwrap());
        let node = Command::new(program("node"));
        assert_eq!(shop.run(node, &[&check("check.js"), &shop.port, &url, recipes]).await, "");
    }

    async fn go(engine: Engine) {
        let shop = Shop::open(engine).await;
        std::fs::copy(check("check.go"), shop.recipes.join("check.go")).unwrap();
        let go = || {
            let mut go = Command::new(program("go"));
            go.envs([
                ("GO111MODULE", "off"),
                ("GOPATH", "/usr/share/gocode"),
                ("CGO_ENABLED", "0"),
            ]);
            go.env("GOCACHE", format!("{ROOT}/target/go-cache"));
            go
        };
        shop.run(go(), &["vet", "check.go", "over_redis.go"]).await;
        let printed = shop.run(go(), &["run", "check.go", "over_redis.go"]).await;
        let expected =
            "true 12345678901234567890.10 <nil>\nfalse  <nil>\nfalse  ERR key 'nothing:1'";
        assert!(printed.starts_with(expected), "{printed}");
    }

    async fn java(engine: Engine) {
        let shop = Shop::open(engine).await;
        let libraries = "/usr/share/java/gson.jar:.";
        let compile = ["-Xlint:all", "-Werror", "-cp", libraries, "-d", ".", "Seawall.java"];
        shop.run(Command::new(program("javac")), &[&compile[..], &[&check("Check.java")]].concat())
            .await;
        let printed = shop.run(Command::new(program("java")), &["-cp", libraries, "Check"]).await;
        assert_mentions(
            &printed,
            &["12345678901234567890.10\nOptional.empty\nnothing is not among"],
        );
    }

    async fn redis_cli(engine: Engine) {
        let shop = Shop::open(engine).await;
        let row = shop.rig.goods(1).await.body;
        for options in [&[][..], &["-3"], &["-n", "1"]] {
            let arguments =
                [&["-p", &shop.port], options, &["MGET", "goods:1", "goods:0"]].concat();
            let printed = shop.run(Command::new(program("redis-cli")), &arguments).await;
            assert_eq!(printed, format!("{row}\n\n"));
        }
    }
);

sqlite!(
    async fn redis_rs(engine: Engine) {
        let db = Database::with_goods(engine, 1).await;
        let rig = Rig::start(&db, "token = 'secret'").await;
        let row = rig.goods(1).header("authorization", "Bearer secret").await.body;
        for protocol in ["resp2", "resp3"] {
            let url = format!("redis://:secret@{}/1?protocol={protocol}", rig.resp_address());
            let config = redis::AsyncConnectionConfig::new()
                .set_connection_timeout(None)
                .set_response_timeout(None);
            let client = redis::Client::open(url).unwrap();
            let mut link =
                client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
            assert_eq!(
                link.mget(&["goods:1", "goods:2"]).await.unwrap(),
                [Some(row.clone()), None]
            );
            let mut transaction = redis::pipe();
            transaction.atomic().get("goods:1").exists("goods:2");
            assert_eq!(transaction.query_async(&mut link).await, Ok((row.clone(), false)));
        }
    }
);
