//! Several sidecars, as real processes, behind one counting proxy.

use super::client::Client;
use super::database::{Database, READER};
use super::proxy::{Protocol, Proxy};
use super::rig::Rig;
use super::services::Service;

/// A busy machine must not pass for a lost tier.
const BASE_SETTINGS: &str = "shared.timeout = '5s'";

pub struct Fleet {
    pub members: Vec<Rig>,
    pub proxy: Proxy,
    pub protocol: Protocol,
    shared_url: String,
    settings: String,
}

impl Fleet {
    pub async fn on(database: &Database, redis: &Service, settings: &str, size: usize) -> Fleet {
        Fleet::at(database, &format!("redis://127.0.0.1:{}", redis.port()), settings, size).await
    }

    pub async fn at(database: &Database, shared_url: &str, settings: &str, size: usize) -> Fleet {
        let protocol = database.pick(Protocol::Postgres, Protocol::Mysql, Protocol::Mysql);
        let proxy = Proxy::start(protocol, database.port()).await;
        let mut fleet = Fleet {
            members: Vec::new(),
            proxy,
            protocol,
            shared_url: shared_url.into(),
            settings: settings.into(),
        };
        for _ in 0..size {
            fleet.join(database, "").await;
        }
        for member in &fleet.members {
            member.wait_for("shared/members", size).await;
        }
        fleet
    }

    /// Starts one more, with `settings` laid over the fleet's.
    pub async fn join(&mut self, database: &Database, settings: &str) -> Client {
        let base = format!("{BASE_SETTINGS}\nshared.url = {:?}", self.shared_url);
        let first = ["[tables", "[lists"].iter().filter_map(|it| self.settings.find(it)).min();
        let tables = first.map_or("", |at| &self.settings[at..]);
        let mut rig = Rig::with_feed(database, &format!("{base}\n{tables}")).await;
        rig.use_url(&database.url_through(self.proxy.port(), READER));
        rig.configure(&self.settings);
        rig.configure(settings);
        rig.serve_binary().await;
        rig.wait_for("shared/connected", true).await;
        Client::clone(self.members.push_mut(rig))
    }

    pub fn clients(&self) -> Vec<&Client> {
        self.members.iter().map(|member| &**member).collect()
    }

    /// Waits until one member follows the database and all the others listen, and gives its place.
    pub async fn leader(&self) -> usize {
        super::retry("one leader", async || {
            let mut roles = Vec::new();
            for member in &self.members {
                roles.push(member.status("shared/feed_role").await);
            }
            let listeners = roles.iter().filter(|role| *role == "listener").count();
            let leader = roles.iter().position(|role| role == "leader");
            leader.filter(|_| listeners + 1 == roles.len()).ok_or(format!("{roles:?}"))
        })
        .await
    }

    /// A count in the status, summed over the members.
    pub async fn total(&self, path: &str) -> u64 {
        let mut total = 0;
        for member in &self.members {
            total += member.count(path).await;
        }
        total
    }
}

/// Runs one Redis command, given as words, and gives its reply as text.
pub async fn ask(redis: &Service, command: &str) -> String {
    let client = redis::Client::open(format!("redis://127.0.0.1:{}", redis.port())).unwrap();
    let config =
        redis::AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
    // A Sentinel closes connections as it fails over, so an error is a reply too.
    let reply = async {
        let mut link = client.get_multiplexed_async_connection_with_config(&config).await?;
        redis::Cmd::new()
            .arg(command.split(' ').collect::<Vec<_>>())
            .query_async::<redis::Value>(&mut link)
            .await
    };
    format!("{:?}", reply.await)
}

/// Waits until the tier holds this many rows. They are written in the background.
pub async fn wait_for_rows(redis: &Service, count: usize) {
    let script = "EVAL return(#redis.call('KEYS','*:row:*')) 0";
    super::eventually("rows to reach the tier", async || {
        ask(redis, script).await == format!("Ok(int({count}))")
    })
    .await;
}
