//! The hosts that a URL lists, in its authority or its options, and which of them will do.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::parts::{WrittenHost, decoded};
use super::words::folded;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    pub name: Option<String>,
    pub port: Option<u16>,
    /// Connected to in place of the name, which the certificate is still checked against.
    pub address: Option<IpAddr>,
    /// PostgreSQL's socket folder or MySQL's socket file. It is used in place of TCP.
    pub socket: Option<String>,
}

impl Host {
    fn set_name_or_socket(&mut self, text: &str) {
        if text.starts_with('/') {
            self.socket = Some(text.into());
        } else if !text.is_empty() {
            self.name = Some(text.into());
        }
    }
}

/// What `target_session_attrs` asks of a server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum ServerRole {
    #[default]
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl ServerRole {
    /// Takes libpq's words and JDBC's.
    pub(super) fn parse(text: &str) -> Result<ServerRole, String> {
        match folded(text).as_str() {
            "any" => Ok(ServerRole::Any),
            "readwrite" => Ok(ServerRole::ReadWrite),
            "readonly" => Ok(ServerRole::ReadOnly),
            "primary" | "master" => Ok(ServerRole::Primary),
            "standby" | "secondary" | "slave" => Ok(ServerRole::Standby),
            "preferstandby" | "prefersecondary" | "preferslave" => Ok(ServerRole::PreferStandby),
            _ => {
                Err("must be any, read-write, read-only, primary, standby or prefer-standby".into())
            }
        }
    }
}

/// Which of the ways to connect worked last. A URL's clones share it, so that reads and the feed
/// stay on one server.
#[derive(Clone, Debug, Default)]
pub struct LastChoice(Arc<AtomicUsize>);

impl LastChoice {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, choice: usize) {
        self.0.store(choice, Ordering::Relaxed);
    }
}

/// It is no part of what a URL says, so it never tells two URLs apart.
impl PartialEq for LastChoice {
    fn eq(&self, _: &LastChoice) -> bool {
        true
    }
}

impl Eq for LastChoice {}

/// The options that override the authority's hosts.
#[derive(Default)]
pub(super) struct HostOptions {
    /// Each `host` option, in order.
    pub names: Vec<String>,
    pub ports: Vec<u16>,
    pub addresses: Vec<IpAddr>,
    pub socket: Option<String>,
}

impl HostOptions {
    /// Lays the options over the hosts of the URL's authority. The result has at least one host.
    pub fn apply(self, written: &[WrittenHost]) -> Result<Vec<Host>, String> {
        let mut hosts = Vec::new();
        for written in written {
            let mut host = Host { port: written.port, ..Host::default() };
            host.set_name_or_socket(&decoded(&written.name)?.unwrap_or_default());
            hosts.push(host);
        }
        if hosts.is_empty() {
            hosts.push(Host::default());
        }
        if !self.names.is_empty() {
            hosts = self.named_hosts(&hosts[0]);
        }
        if hosts == [Host::default()] && self.addresses.len() > 1 {
            hosts.resize(self.addresses.len(), Host::default());
        }
        if self.ports.len() > 1 && self.ports.len() != hosts.len() {
            return Err("option port must give one port, or one for each host".into());
        }
        if !self.addresses.is_empty() && self.addresses.len() != hosts.len() {
            return Err("option hostaddr must give one address for each host".into());
        }
        for (index, host) in hosts.iter_mut().enumerate() {
            host.port = self.ports.get(index).or(self.ports.first()).copied().or(host.port);
            host.address = self.addresses.get(index).copied();
            host.socket = self.socket.clone().or(host.socket.take());
        }
        Ok(hosts)
    }

    fn named_hosts(&self, base: &Host) -> Vec<Host> {
        // SQLAlchemy lists hosts as `host=a:1&host=b:2`. With no ports, the last option holds.
        let is_list = self.names.iter().any(|name| split_port(name).is_some());
        let names = if is_list { &self.names[..] } else { &self.names[self.names.len() - 1..] };
        let named = |text: &str| {
            let mut host = base.clone();
            match split_port(text) {
                Some((name, port)) => {
                    host.set_name_or_socket(name);
                    host.port = Some(port);
                }
                None => host.set_name_or_socket(text),
            }
            host
        };
        names.iter().flat_map(|list| list.split(',')).map(named).collect()
    }
}

/// Splits `name:port`. The colons of a bare IPv6 address or of a path are not such a colon.
fn split_port(text: &str) -> Option<(&str, u16)> {
    if text.starts_with('/') || text.parse::<IpAddr>().is_ok() {
        return None;
    }
    let (name, port) = text.rsplit_once(':')?;
    Some((name, port.parse().ok()?))
}
