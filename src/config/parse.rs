//! Each setting's name, range and default.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;

use super::database_url::DatabaseUrl;
use super::layers::Entries;
use super::problems::Problems;
use super::section::Section;
use super::settings::{
    DatabaseSettings, DegradeSettings, FeedSettings, Listener, Settings, SharedSettings,
    TableSettings, TtlRule, Warm, WarmChoice,
};
use super::values::{Address, Secret, Ttl};
use crate::store::Limits;

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const ANY_AGE: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_secs(315_576_000);
const RATE: RangeInclusive<u32> = 1..=1_000_000_000;

pub(super) fn settings(entries: Entries) -> Result<Settings, Problems> {
    collect(entries, |root| {
        let database = database(root.section("database"));
        let budget = database.as_ref().map_or(1, |database| database.max_queries_per_second);
        let reads = listener(root, 7480, Anonymous::MayBeAllowed);
        let admin = listener(&mut root.section("admin"), 7481, Anonymous::Never);
        let probe_listen = root.parse("probe_listen");
        let max_client_connections = root.number("max_client_connections", 1..=1_000_000);
        let max_in_flight = size(root, "max_in_flight", ByteSize::mib(36));
        let data_dir = root.text("data_dir").unwrap_or("data".into()).into();
        let cache = cache(root.section("cache"));
        let feed = feed(root.section("feed"));
        let warm_deadline = root.section("warm").duration("deadline", MILLISECOND..=24 * HOUR);
        let snapshot_interval = lifetime(&mut root.section("snapshot"), "interval");
        let shared = shared(root.section("shared"), budget);
        let degrade = degrade(root.section("degrade"));
        let tables = tables(root);
        Some(Settings {
            reads,
            admin,
            probe_listen,
            max_client_connections: max_client_connections.unwrap_or(10_000),
            max_in_flight: max_in_flight.unwrap_or(144 << 20),
            data_dir,
            database: database?,
            cache,
            feed,
            warm_deadline: warm_deadline.unwrap_or(60 * SECOND),
            snapshot_interval: snapshot_interval.unwrap_or(Ttl(300 * SECOND)),
            shared,
            degrade,
            tables,
        })
    })
}

pub(super) fn admin_only(entries: Entries) -> Result<Listener, Problems> {
    collect(entries, |root| {
        let admin = listener(&mut root.section("admin"), 7481, Anonymous::Never);
        root.ignore_the_rest();
        Some(admin)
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
}

fn listener(section: &mut Section<'_>, port: u16, anonymous: Anonymous) -> Listener {
    let listen =
        section.parse("listen").unwrap_or(Address::Tcp((Ipv4Addr::LOCALHOST, port).into()));
    let may_be_anonymous = anonymous == Anonymous::MayBeAllowed;
    let allow_anonymous = if may_be_anonymous { section.flag("allow_anonymous") } else { false };
    if !listen.is_local() && !allow_anonymous {
        let or = if may_be_anonymous { " (or set allow_anonymous = true)" } else { "" };
        section.require("token", &format!(", because {listen} is not a loopback address{or}"));
    }
    let allowed_hosts = section.names("allowed_hosts").unwrap_or_default();
    Listener { listen, token: section.token(), allowed_hosts }
}

fn database(mut section: Section<'_>) -> Option<DatabaseSettings> {
    section.require("url", ": set it, DATABASE_URL or --database-url");
    let url = section.secret_with("url", str::parse::<DatabaseUrl>);
    let max_connections = section.number("max_connections", 1..=1000).unwrap_or(8);
    let max_queries_per_second = section.number("max_queries_per_second", RATE).unwrap_or(2000);
    let max_rows_per_second = section.number("max_rows_per_second", RATE).unwrap_or(2_000_000);
    let timeout =
        section.duration("timeout", 10 * MILLISECOND..=600 * SECOND).unwrap_or(2 * SECOND);
    Some(DatabaseSettings {
        url: url?.with_timeout(timeout),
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

fn tables(root: &mut Section<'_>) -> BTreeMap<String, Arc<TableSettings>> {
    let sections = root.section("tables").named_sections();
    if sections.is_empty() {
        root.complain("tables", "list at least one, as [tables.NAME] in the file that --config names, or as --table NAME");
    }
    let read = |(name, section): (String, _)| (name.clone(), Arc::new(table(name, section)));
    sections.into_iter().map(read).collect()
}

fn table(name: String, mut section: Section<'_>) -> TableSettings {
    TableSettings {
        source: section.text("source").unwrap_or(name),
        key: column_names(&mut section, "key"),
        condition: section.text("where"),
        columns: column_names(&mut section, "columns"),
        big_numbers: section.choice("big_numbers"),
        key_pattern: section.parse_with("key_pattern", |pattern| {
            // It is compiled alone first, so that `a)(b` can't pass by pairing with the wrapping.
            let whole_key =
                regex::Regex::new(pattern).and(regex::Regex::new(&format!("^(?:{pattern})$")));
            whole_key.map_err(|error| error.to_string())
        }),
        ttl: lifetime(&mut section, "ttl"),
        jitter: section.number("jitter", 0.0..=1.0).unwrap_or(0.2),
        negative_ttl: section.duration("negative_ttl", ANY_AGE),
        filter: section.choice("filter"),
        stale_if_error: section.duration("stale_if_error", ANY_AGE).unwrap_or(HOUR),
        consistency: section.choice("consistency"),
        warm: warm(&mut section),
        priority: section.choice("priority"),
        fallback: section.parse_with("fallback", |text| {
            let object = serde_json::from_str::<serde_json::Map<_, _>>(text);
            object.map(|_| text.into()).map_err(|error| format!("must be a JSON object: {error}"))
        }),
        local_only: section.flag("local_only"),
        ttl_rules: section.section_list("ttl_rules").into_iter().filter_map(ttl_rule).collect(),
    }
}

fn column_names(section: &mut Section<'_>, name: &str) -> Option<Vec<String>> {
    let names = section.names(name)?;
    if names.is_empty() {
        section.complain(name, "must name at least one column");
    }
    Some(names)
}

fn lifetime(section: &mut Section<'_>, name: &str) -> Option<Ttl> {
    let expected = "a duration in quotes, with its unit, such as \"60s\", or \"never\"";
    section.convert(name, expected, |text: String| match text.parse()? {
        Ttl(duration) if duration < MILLISECOND => Err("must be at least 1ms, or \"never\"".into()),
        ttl => Ok(ttl),
    })
}

fn warm(table: &mut Section<'_>) -> Warm {
    if !table.has_section("warm") {
        return table.choice("warm");
    }
    let mut section = table.section("warm");
    Warm::Chosen(WarmChoice {
        order_by: section.text("order_by"),
        condition: section.text("where"),
        limit: section.number("limit", 1..=2_000_000),
    })
}

fn ttl_rule(mut section: Section<'_>) -> Option<TtlRule> {
    for name in ["column", "equals", "ttl"] {
        section.require(name, "");
    }
    let column = section.text("column");
    let expected = "text, a number, true or false";
    let equals = section.convert("equals", expected, |value: serde_json::Value| {
        let scalar = !value.is_array() && !value.is_object();
        scalar.then_some(value).ok_or_else(|| format!("must be {expected}"))
    });
    let ttl = lifetime(&mut section, "ttl");
    Some(TtlRule { column: column?, equals: equals?, ttl: ttl? })
}
