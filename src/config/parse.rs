//! Each setting's name, range and default.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;

use super::clients::clients;
use super::database_url::DatabaseUrl;
use super::layers::Entries;
use super::problems::Problems;
use super::section::Section;
use super::served::{Served, served};
use super::settings::{
    AdminAccess, DatabaseSettings, DegradeSettings, FeedSettings, Listener, Settings,
    SharedSettings,
};
use super::tls;
use super::values::{Address, Secret, Ttl};
use crate::store::Limits;

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
pub(super) const ANY_AGE: RangeInclusive<Duration> =
    Duration::ZERO..=Duration::from_secs(315_576_000);
pub(super) const RATE: RangeInclusive<u32> = 1..=1_000_000_000;

pub(super) fn settings(entries: Entries) -> Result<Settings, Problems> {
    collect(entries, |root| {
        let database = database(root.section("database"));
        let budget = database.as_ref().map_or(1, |database| database.max_queries_per_second);
        let resp_listen = root.section("resp").parse("listen");
        let anonymous =
            if root.has_entries("clients") { Anonymous::Refused } else { Anonymous::MayBeAllowed };
        let reads = listener(root, 7480, resp_listen.as_ref(), anonymous);
        let admin = listener(&mut root.section("admin"), 7481, None, Anonymous::Never);
        let probe_listen = root.parse("probe_listen");
        let others = [Some(&reads.listen), Some(&admin.listen), probe_listen.as_ref()];
        let is_any_port = matches!(&resp_listen, Some(Address::Tcp(at)) if at.port() == 0);
        if resp_listen.is_some() && !is_any_port && others.contains(&resp_listen.as_ref()) {
            root.complain("resp.listen", "is the address of another listener, and needs its own");
        }
        let max_client_connections = root.number("max_client_connections", 1..=1_000_000);
        let max_in_flight = size(root, "max_in_flight", ByteSize::mib(36));
        let data_dir = root.text("data_dir").unwrap_or("data".into()).into();
        let cache = cache(root.section("cache"));
        let feed = feed(root.section("feed"));
        let mut warm = root.section("warm");
        let warm_deadline = warm.duration("deadline", MILLISECOND..=24 * HOUR);
        let warm_after_flush = warm.convert("after_flush", "true or false", Ok);
        drop(warm);
        let snapshot_interval = lifetime(&mut root.section("snapshot"), "interval");
        let shared = shared(root.section("shared"), budget);
        let degrade = degrade(root.section("degrade"));
        let served = served(root);
        let clients = clients(root, &served, &reads.tokens);
        let tls = tls::tls(root.section("tls"));
        let Served { tables, documents } = served;
        Some(Settings {
            reads,
            resp_listen,
            admin,
            probe_listen,
            tls,
            clients,
            max_client_connections: max_client_connections.unwrap_or(10_000),
            max_in_flight: max_in_flight.unwrap_or(144 << 20),
            data_dir,
            database: database?,
            cache,
            feed,
            warm_deadline: warm_deadline.unwrap_or(60 * SECOND),
            warm_after_flush: warm_after_flush.unwrap_or(true),
            snapshot_interval: snapshot_interval.unwrap_or(Ttl(300 * SECOND)),
            shared,
            degrade,
            tables,
            documents,
        })
    })
}

pub(super) fn admin_only(entries: Entries) -> Result<AdminAccess, Problems> {
    collect(entries, |root| {
        let listener = listener(&mut root.section("admin"), 7481, None, Anonymous::Never);
        let mut tls = root.section("tls");
        let certificate = tls::chain(&mut tls).and_then(|chain| chain.into_iter().next());
        tls.ignore_the_rest();
        root.ignore_the_rest();
        Some(AdminAccess { listener, certificate })
    })
}

/// Runs `read` over the tree, and fails with every problem that it reported. `read` may give `None`
/// only if it has reported one.
fn collect<T>(
    entries: Entries,
    read: impl FnOnce(&mut Section<'_>) -> Option<T>,
) -> Result<T, Problems> {
    let problems = RefCell::default();
    let value = read(&mut Section::root(entries, &problems));
    let problems = problems.into_inner();
    match value {
        Some(value) if problems.is_empty() => Ok(value),
        _ => Err(Problems(problems)),
    }
}

/// Whether a listener that other machines can reach may go without a token.
#[derive(PartialEq, Eq)]
enum Anonymous {
    /// It may if `allow_anonymous` is set.
    MayBeAllowed,
    Never,
    /// It needs no token of its own, since it takes only its clients'.
    Refused,
}

/// `second` is another address that takes the same token.
fn listener(
    section: &mut Section<'_>,
    port: u16,
    second: Option<&Address>,
    anonymous: Anonymous,
) -> Listener {
    let listen =
        section.parse("listen").unwrap_or(Address::Tcp((Ipv4Addr::LOCALHOST, port).into()));
    let allow_anonymous = anonymous != Anonymous::Never && section.flag("allow_anonymous");
    if allow_anonymous && anonymous == Anonymous::Refused {
        section.complain("allow_anonymous", "can't go with [clients], whose rights it would void");
    }
    let remote = [&listen].into_iter().chain(second).find(|address| !address.is_local());
    if let Some(remote) = remote.filter(|_| !allow_anonymous && anonymous != Anonymous::Refused) {
        let or =
            if anonymous == Anonymous::Never { "" } else { " (or set allow_anonymous = true)" };
        section.require("token", &format!(", because {remote} is not a loopback address{or}"));
    }
    let allowed_hosts = section.names("allowed_hosts").unwrap_or_default();
    let socket_mode = section.parse_with("socket_mode", |text| {
        let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o777);
        mode.ok_or_else(|| "must be permissions in octal, such as \"0660\"".into())
    });
    Listener { listen, tokens: section.tokens(), allowed_hosts, socket_mode }
}

fn database(mut section: Section<'_>) -> Option<DatabaseSettings> {
    section.require("url", ": set it, DATABASE_URL or --database-url");
    let url_file = section.peek_path("url_file");
    let url = section.secret_with("url", str::parse::<DatabaseUrl>);
    let max_connections = section.number("max_connections", 1..=1000).unwrap_or(8);
    let max_queries_per_second = section.number("max_queries_per_second", RATE).unwrap_or(2000);
    let max_rows_per_second = section.number("max_rows_per_second", RATE).unwrap_or(2_000_000);
    let timeout =
        section.duration("timeout", 10 * MILLISECOND..=600 * SECOND).unwrap_or(2 * SECOND);
    Some(DatabaseSettings {
        url: url?.with_timeout(timeout).kept_in(url_file),
        max_connections,
        max_queries_per_second,
        max_rows_per_second,
        timeout,
    })
}

fn size(section: &mut Section<'_>, name: &str, least: ByteSize) -> Option<usize> {
    section.convert(name, "a size such as \"256MiB\"", |size: ByteSize| {
        let bytes = usize::try_from(size.as_u64()).ok().filter(|_| size >= least);
        bytes.ok_or_else(|| format!("must be at least {least}; give a unit, as in \"256MiB\""))
    })
}

fn cache(mut section: Section<'_>) -> Limits {
    let max_bytes = size(&mut section, "max_memory", ByteSize::kib(64));
    Limits {
        max_bytes: max_bytes.unwrap_or(256 << 20),
        max_entries: section.number("max_entries", 1..=u32::MAX as usize),
        policy: section.choice("policy"),
    }
}

fn feed(mut section: Section<'_>) -> FeedSettings {
    let poll_interval = section.duration("poll_interval", MILLISECOND..=SECOND);
    FeedSettings {
        kind: section.choice("kind"),
        poll_interval: poll_interval.unwrap_or(15 * MILLISECOND),
        audit_one_in: section.number("audit_one_in", 0..=1_000_000_000).unwrap_or(1000),
    }
}

fn shared(mut section: Section<'_>, own_budget: u32) -> Option<SharedSettings> {
    if section.has("max_queries_per_second") || section.has("timeout") {
        section.require("url", " by the other [shared] settings");
    }
    let url = section.secret_with("url", |text| {
        let scheme = text.split_once("://").unwrap_or_default().0;
        let (base, topology) = scheme.split_once('+').unwrap_or((scheme, "cluster"));
        let known = matches!(base, "redis" | "rediss" | "valkey" | "valkeys")
            && matches!(topology, "cluster" | "sentinel");
        let schemes = "redis://, rediss://, redis+sentinel:// or redis+cluster://";
        known.then(|| Secret::new(text)).ok_or_else(|| format!("must begin with {schemes}"))
    });
    let max_queries_per_second = section.number("max_queries_per_second", RATE);
    let timeout = section.duration("timeout", MILLISECOND..=10 * SECOND);
    Some(SharedSettings {
        url: url?,
        max_queries_per_second: max_queries_per_second.unwrap_or(own_budget),
        timeout: timeout.unwrap_or(200 * MILLISECOND),
    })
}

fn degrade(mut section: Section<'_>) -> DegradeSettings {
    let degrade = DegradeSettings {
        mode: section.choice("mode"),
        window: section.duration("window", SECOND..=600 * SECOND).unwrap_or(5 * SECOND),
        min_sample: section.number("min_sample", 1..=1_000_000).unwrap_or(10),
        warning_below: section.number("warning_below", 0.0..=1.0).unwrap_or(0.99),
        error_below: section.number("error_below", 0.0..=1.0).unwrap_or(0.9),
        slow_query: section.duration("slow_query", MILLISECOND..=HOUR).unwrap_or(250 * MILLISECOND),
        breaker_failures: section.number("breaker_failures", 1..=1_000_000).unwrap_or(3),
        recovery: section.duration("recovery", Duration::ZERO..=HOUR).unwrap_or(3 * SECOND),
        limited_share: section.number("limited_share", 0.001..=1.0).unwrap_or(0.1),
        webhook: section.secret_with("webhook", |text| match url::Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Secret::new(text)),
            _ => Err("must be an http:// or https:// URL".into()),
        }),
    };
    if degrade.error_below > degrade.warning_below {
        section.complain("error_below", "must not be above warning_below");
    }
    degrade
}

pub(super) fn lifetime(section: &mut Section<'_>, name: &str) -> Option<Ttl> {
    let expected = "a duration in quotes, with its unit, such as \"60s\", or \"never\"";
    section.convert(name, expected, |text: String| match text.parse()? {
        Ttl(duration) if duration < MILLISECOND => Err("must be at least 1ms, or \"never\"".into()),
        ttl => Ok(ttl),
    })
}
