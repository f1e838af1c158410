//! A connection to Redis or Valkey. The first server that answers says what kind it is:
//! standalone, a Sentinel, or a Cluster node.

use anyhow::{Context, anyhow, bail};
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, Client, FromRedisValue, InfoDict, Pipeline, RedisResult, TlsCertificates,
};
use std::collections::HashMap;
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_millis(700);

#[derive(Clone)]
pub enum RedisConnection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// `redis[s][+sentinel|+cluster]://[[user]:password@]host:port[,host:port…][/name][/db][?options]`
pub struct RedisUrl {
    scheme: String,
    /// With its `@`, and still percent-encoded.
    login: String,
    hosts: Vec<String>,
    database: String,
    master: Option<String>,
    sentinel_login: Option<String>,
    certificates: Option<TlsCertificates>,
}

impl RedisUrl {
    pub fn parse(url: &str) -> anyhow::Result<RedisUrl> {
        let (scheme, rest) = url.split_once("://").context("not a URL")?;
        let (login, rest) = rest.split_at(
            rest.split('?').next().and_then(|place| place.rfind('@')).map_or(0, |at| at + 1),
        );
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        if place.contains('#') {
            bail!("it can't have a # part; for a private authority, add ?ca=FILE");
        }
        let mut path = place.split('/').filter(|part| !part.is_empty());
        let mut parsed = RedisUrl {
            scheme: scheme.split('+').next().unwrap_or_default().replace("valkey", "redis"),
            login: login.into(),
            hosts: path.next().context("it names no host")?.split(',').map(String::from).collect(),
            database: "0".into(),
            master: None,
            sentinel_login: None,
            certificates: None,
        };
        for part in path {
            if part.parse::<u16>().is_ok() {
                parsed.database = part.into()
            } else {
                parsed.master = Some(part.into())
            }
        }
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match name.as_ref() {
                "master" => parsed.master = Some(value.into()),
                "sentinel_password" => {
                    let encoded = percent_encoding::utf8_percent_encode(
                        &value,
                        percent_encoding::NON_ALPHANUMERIC,
                    );
                    parsed.sentinel_login = Some(format!(":{encoded}@"));
                }
                "ca" => {
                    let root_cert = Some(
                        std::fs::read(value.as_ref()).with_context(|| format!("ca: {value}"))?,
                    );
                    parsed.certificates = Some(TlsCertificates { client_tls: None, root_cert });
                }
                _ => bail!("its options may be master, sentinel_password and ca"),
            }
        }
        for host in &parsed.hosts {
            parsed
                .client(host, &parsed.login, &parsed.database)
                .map_err(|error| anyhow!("{error}"))?;
        }
        Ok(parsed)
    }

    pub async fn connect(&self) -> anyhow::Result<RedisConnection> {
        let mut problem = anyhow!("no host");
        for host in &self.hosts {
            match self.connect_through(host).await {
                Ok(connection) => return Ok(connection),
                Err(error) => problem = error,
            }
        }
        Err(problem)
    }

    async fn connect_through(&self, host: &str) -> anyhow::Result<RedisConnection> {
        // Sentinels often take no password where the servers behind them do.
        let mut seed =
            match self.open(host, self.sentinel_login.as_ref().unwrap_or(&self.login), "0").await {
                Err(error) if error.kind() == redis::ErrorKind::AuthenticationFailed => {
                    self.open(host, "", "0").await.map_err(|_| error)?
                }
                seed => seed?,
            };
        let info: InfoDict = redis::cmd("INFO").arg("server").query_async(&mut seed).await?;
        let master =
            match info.get::<String>("redis_mode").or_else(|| info.get("server_mode")).as_deref() {
                Some("sentinel") => self.ask_sentinel(&mut seed).await?,
                // A mistyped database number is taken for a master's name, and must not mean 0.
                _ if self.master.is_some() => {
                    bail!("the server is no Sentinel, so the URL can't name a master")
                }
                Some("cluster") if self.database != "0" => bail!("a Cluster has only database 0"),
                Some("cluster") => return self.cluster().await,
                _ => host.into(),
            };
        Ok(RedisConnection::Single(self.open(&master, &self.login, &self.database).await?))
    }

    async fn ask_sentinel(&self, sentinel: &mut MultiplexedConnection) -> anyhow::Result<String> {
        let mut masters: Vec<HashMap<String, String>> =
            redis::cmd("SENTINEL").arg("MASTERS").query_async(sentinel).await?;
        masters
            .retain(|master| self.master.is_none() || master.get("name") == self.master.as_ref());
        let [master] = masters.as_slice() else {
            bail!("end the URL with the name of one of the Sentinel's masters")
        };
        let (ip, port) =
            master.get("ip").zip(master.get("port")).context("the Sentinel gave no address")?;
        Ok(if ip.contains(':') { format!("[{ip}]:{port}") } else { format!("{ip}:{port}") })
    }

    async fn cluster(&self) -> anyhow::Result<RedisConnection> {
        let nodes = self.hosts.iter().map(|host| self.url(host, &self.login, "0"));
        let mut builder =
            ClusterClientBuilder::new(nodes).retries(2).min_retry_wait(10).max_retry_wait(50);
        if let Some(certificates) = &self.certificates {
            builder = builder.certs(certificates.clone());
        }
        Ok(RedisConnection::Cluster(
            builder.connection_timeout(CONNECT_TIMEOUT).build()?.get_async_connection().await?,
        ))
    }

    async fn open(
        &self,
        host: &str,
        login: &str,
        database: &str,
    ) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(Duration::from_secs(10)));
        self.client(host, login, database)?
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }

    fn client(&self, host: &str, login: &str, database: &str) -> RedisResult<Client> {
        let url = self.url(host, login, database);
        match &self.certificates {
            Some(certificates) => Client::build_with_tls(url, certificates.clone()),
            None => Client::open(url),
        }
    }

    fn url(&self, host: &str, login: &str, database: &str) -> String {
        format!("{}://{login}{host}/{database}", self.scheme)
    }
}

impl RedisConnection {
    /// On a Cluster, the commands' keys must share a slot.
    pub async fn run<T: FromRedisValue>(mut self, commands: &Pipeline) -> RedisResult<T> {
        match &mut self {
            RedisConnection::Single(connection) => commands.query_async(connection).await,
            RedisConnection::Cluster(connection) => commands.query_async(connection).await,
        }
    }
}
