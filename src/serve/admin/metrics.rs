//! The status as Prometheus metrics. Labels are table names from the settings, and outcomes.
//!
//! The sidecar keeps its own counters, so each scrape copies them into a new registry.

use prometheus::core::Collector;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder, proto};

use super::status::{
    BreakerState, ClientStatus, FeedState, FilterState, Latency, Status, TableStatus,
};

const NAMESPACE: &str = "seawall";

pub fn render(status: &Status) -> String {
    let scrape = Scrape::default();
    add_sidecar(&scrape, status);
    add_database(&scrape, status);
    add_memory(&scrape, status);
    add_shared_tier(&scrape, status);
    add_tracking(&scrape, status);
    add_reads(&scrape, status);
    add_tables(&scrape, status);
    add_clients(&scrape, status);

    let mut families = scrape.registry.gather();
    families.push(histogram(
        "read_duration_seconds",
        "From a read's arrival to its answer. A flood of single hits is sampled.",
        &status.latency,
    ));
    families.push(histogram(
        "database_query_duration_seconds",
        "How long queries take.",
        &status.database.latency,
    ));
    TextEncoder::new().encode_to_string(&families).expect("each family has a name and a metric")
}

fn add_sidecar(scrape: &Scrape, status: &Status) {
    let build_info = scrape.gauges("build_info", "The running version.", &["version"]);
    build_info.with_label_values(&[&status.version]).set(1.0);
    scrape.gauge("ready", "Whether start-up warm-up has ended.", status.ready.into());
    scrape.gauge(
        "level",
        "0 normal, 1 jitter, 2 warning, 3 error, 4 critical.",
        f64::from(status.level as u8),
    );
    scrape.counter("level_changes_total", "Changes of level.", status.level_changes);
}

fn add_database(scrape: &Scrape, status: &Status) {
    let database = &status.database;
    scrape.counter("database_queries_total", "Queries charged to the budget.", database.queries);
    scrape.counter(
        "database_failures_total",
        "Queries that failed or timed out.",
        database.failures,
    );
    scrape.gauge("database_budget", "Queries a second allowed now.", database.budget);
    scrape.gauge("database_running_queries", "Queries under way.", database.running as f64);
    scrape.gauge(
        "database_concurrency_limit",
        "Queries that may be under way at once.",
        database.concurrency_limit as f64,
    );
    scrape.gauge(
        "database_breaker_open",
        "Whether only probes reach the database.",
        f64::from(database.breaker == BreakerState::Open),
    );
}

fn add_memory(scrape: &Scrape, status: &Status) {
    let memory = &status.memory;
    scrape.gauge(
        "memory_used_bytes",
        "Rows and filters, with their overhead.",
        memory.used_bytes as f64,
    );
    scrape.gauge("memory_max_bytes", "The max_memory setting.", memory.max_bytes as f64);
    scrape.gauge(
        "memory_in_flight_bytes",
        "Set aside for connections, requests, answers and loads.",
        memory.in_flight_bytes as f64,
    );
    scrape.counter("evictions_total", "Entries dropped to make room.", memory.evictions);
    scrape.counter("expirations_total", "Entries dropped for their age.", memory.expirations);
}

fn add_shared_tier(scrape: &Scrape, status: &Status) {
    let Some(shared) = &status.shared else { return };
    scrape.gauge("shared_connected", "Whether the shared tier answers.", shared.connected.into());
    scrape.gauge("shared_members", "Sidecars that share the budget.", shared.members as f64);
    scrape.counter(
        "shared_failures_total",
        "Calls to the shared tier that failed.",
        shared.failures,
    );
}

fn add_tracking(scrape: &Scrape, status: &Status) {
    let tracking = &status.tracking;
    scrape.gauge(
        "tracking_keys",
        "Answers that Redis clients may be keeping.",
        tracking.keys as f64,
    );
    scrape.gauge("tracking_bytes", "What it takes to track them.", tracking.bytes as f64);
    let help = "Answers that clients were told to drop.";
    scrape.counter("tracking_invalidations_total", help, tracking.invalidations);
}

fn add_reads(scrape: &Scrape, status: &Status) {
    let help = "Keys answered, by where the answer came from.";
    let reads = scrape.counters("reads_total", help, &["table", "outcome"]);
    for (name, table) in &status.tables {
        for (outcome, count) in &table.reads {
            reads.with_label_values(&[name, outcome]).inc_by(*count as f64);
        }
    }
    let help = "Answers with links, by how they came to be one moment of the database.";
    let documents = scrape.counters("documents_total", help, &["moment"]);
    for (moment, count) in &status.documents {
        documents.with_label_values(&[moment]).inc_by(*count as f64);
    }
}

fn add_clients(scrape: &Scrape, status: &Status) {
    let counter = |name, help, count: fn(&ClientStatus) -> u64| {
        let counters = scrape.counters(name, help, &["client"]);
        for (name, client) in &status.clients {
            counters.with_label_values(&[name]).inc_by(count(client) as f64);
        }
    };
    counter("client_requests_total", "HTTP requests and Redis commands.", |it| it.requests);
    counter("client_forbidden_total", "Reads of names that it may not read.", |it| it.forbidden);
    counter("client_queries_total", "Queries that the client waited for.", |it| it.queries);
}

fn add_tables(scrape: &Scrape, status: &Status) {
    // A table for which `value` gives `None` has no series of that gauge.
    let gauge = |name, help, value: fn(&TableStatus) -> Option<f64>| {
        let gauges = scrape.gauges(name, help, &["table"]);
        for (name, table) in &status.tables {
            if let Some(value) = value(table) {
                gauges.with_label_values(&[name]).set(value);
            }
        }
    };
    let counter = |name, help, count: fn(&TableStatus) -> u64| {
        let counters = scrape.counters(name, help, &["table"]);
        for (name, table) in &status.tables {
            counters.with_label_values(&[name]).inc_by(count(table) as f64);
        }
    };

    gauge("table_available", "Whether the table is described and can be served.", |table| {
        Some(table.problem.is_none().into())
    });
    gauge("table_mode", "The switch: 0 auto, 1 limited, 2 cache_only, 3 bypass.", |table| {
        Some(f64::from(table.mode as u8))
    });
    gauge("table_breaker_open", "Whether only trials reach the table.", |table| {
        Some(f64::from(table.breaker == BreakerState::Open))
    });
    gauge("table_entries", "Rows in memory.", |table| Some(table.entries as f64));
    gauge("table_bytes", "What the table's rows cost in memory.", |table| Some(table.bytes as f64));
    gauge("table_waiting_requests", "Requests that are waiting for a load.", |table| {
        Some(table.waiting as f64)
    });
    counter("table_queries_total", "Queries on the table.", |table| table.queries);
    counter("table_rows_loaded_total", "Rows read from the database.", |table| table.rows_loaded);
    counter("table_flushes_total", "Times that all the table's entries were dropped.", |table| {
        table.feed.flushes
    });
    let causes = scrape.counters("flushes_total", "The same, by cause.", &["table", "cause"]);
    let help = "Keys that were loaded for readers, by why they were missing.";
    let misses = scrape.counters("misses_total", help, &["table", "cause"]);
    for (name, table) in &status.tables {
        for (cause, count) in &table.miss_causes {
            misses.with_label_values(&[name, cause]).inc_by(*count as f64);
        }
        for (cause, count) in &table.feed.flush_causes {
            causes.with_label_values(&[name, cause]).inc_by(*count as f64);
        }
    }

    gauge("feed_live", "Whether a followed table's feed is keeping up.", |table| {
        let is_followed = table.feed.lag_ms.is_some();
        is_followed.then_some(f64::from(table.feed.state == FeedState::Live))
    });
    gauge("feed_lag_seconds", "The age of the feed's last confirmation.", |table| {
        table.feed.lag_ms.map(|lag| lag as f64 / 1e3)
    });
    counter("feed_changes_total", "Keys that the feed reported.", |table| table.feed.changes);

    gauge("filter_ready", "Whether the Bloom filter is in use.", |table| {
        Some(f64::from(table.filter.state == FilterState::Ready))
    });
    gauge("filter_bytes", "The Bloom filter's size.", |table| Some(table.filter.bytes as f64));

    counter("audit_checks_total", "Hits that were compared with the database.", |table| {
        table.audit.checked
    });
    counter("audit_mismatches_total", "Audited hits that were wrong.", |table| {
        table.audit.mismatches
    });
}

/// The counters and gauges of one scrape. The registry leaves out any that is given no series.
#[derive(Default)]
struct Scrape {
    registry: Registry,
}

impl Scrape {
    fn gauge(&self, name: &str, help: &str, value: f64) {
        self.register(prometheus::Gauge::with_opts(options(name, help))).set(value);
    }

    fn counter(&self, name: &str, help: &str, count: u64) {
        self.register(prometheus::IntCounter::with_opts(options(name, help))).inc_by(count);
    }

    fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        self.register(GaugeVec::new(options(name, help), labels))
    }

    fn counters(&self, name: &str, help: &str, labels: &[&str]) -> CounterVec {
        self.register(CounterVec::new(options(name, help), labels))
    }

    fn register<C: Collector + Clone + 'static>(&self, collector: prometheus::Result<C>) -> C {
        let collector = collector.expect("the names in this file are valid");
        self.registry.register(Box::new(collector.clone())).expect("each name is used once");
        collector
    }
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace(NAMESPACE)
}

/// The library's histogram takes observations one at a time, and can't be given buckets that are
/// already counted. So these go to the encoder in the form that the registry would give them.
fn histogram(name: &str, help: &str, latency: &Latency) -> proto::MetricFamily {
    let mut buckets = Vec::new();
    let mut so_far = 0;
    for (bound, count) in latency.bounds.iter().zip(&latency.counts) {
        so_far += count;
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(*bound);
        bucket.set_cumulative_count(so_far);
        buckets.push(bucket);
    }
    let mut histogram = proto::Histogram::default();
    histogram.set_bucket(buckets);
    histogram.set_sample_count(latency.counts.iter().sum());
    histogram.set_sample_sum(latency.sum_seconds);

    let mut metric = proto::Metric::default();
    metric.set_histogram(histogram);
    let mut family = proto::MetricFamily::default();
    family.set_name(options(name, help).fq_name());
    family.set_help(help.into());
    family.set_field_type(proto::MetricType::HISTOGRAM);
    family.set_metric(vec![metric]);
    family
}
