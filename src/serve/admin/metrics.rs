//! The status as Prometheus metrics. Labels are table names from the settings, and outcomes.

use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

use super::status::{BreakerState, FeedState, FilterState, Latency, Status, TableStatus};

type Labels<'a> = Vec<(&'static str, &'a str)>;

#[derive(Default)]
struct Families(Vec<MetricFamily>);

pub fn render(status: &Status) -> String {
    let mut all = Families::default();
    let Status { database, memory, .. } = status;
    let flag = |set: bool| f64::from(u8::from(set));
    all.add(
        "build_info",
        "The running version.",
        [(vec![("version", status.version.as_str())], 1.0)],
    );
    all.one("ready", "Whether start-up warm-up has ended.", flag(status.ready));
    all.one(
        "level",
        "0 normal, 1 jitter, 2 warning, 3 error, 4 critical.",
        f64::from(status.level as u8),
    );
    all.one("level_changes_total", "Changes of level.", status.level_changes as f64);
    all.histogram(
        "read_duration_seconds",
        "From a read's arrival to its answer. Single hits are sampled.",
        &status.latency,
    );

    all.one("database_queries_total", "Queries charged to the budget.", database.queries as f64);
    all.one(
        "database_failures_total",
        "Queries that failed or timed out.",
        database.failures as f64,
    );
    all.one("database_budget", "Queries a second allowed now.", database.budget);
    all.one("database_running_queries", "Queries under way.", database.running as f64);
    all.one(
        "database_concurrency_limit",
        "Queries that may be under way at once.",
        database.concurrency_limit as f64,
    );
    all.one(
        "database_breaker_open",
        "Whether only probes reach the database.",
        flag(database.breaker == BreakerState::Open),
    );
    all.histogram("database_query_duration_seconds", "How long queries take.", &database.latency);

    all.one(
        "memory_used_bytes",
        "Rows and filters, with their overhead.",
        memory.used_bytes as f64,
    );
    all.one("memory_max_bytes", "The max_memory setting.", memory.max_bytes as f64);
    all.one(
        "memory_in_flight_bytes",
        "Set aside for connections, requests, answers and loads.",
        memory.in_flight_bytes as f64,
    );
    all.one("evictions_total", "Entries dropped to make room.", memory.evictions as f64);
    all.one("expirations_total", "Entries dropped for their age.", memory.expirations as f64);

    if let Some(shared) = &status.shared {
        all.one("shared_connected", "Whether the shared tier answers.", flag(shared.connected));
        all.one("shared_members", "Sidecars that share the budget.", shared.members as f64);
        all.one(
            "shared_failures_total",
            "Calls to the shared tier that failed.",
            shared.failures as f64,
        );
    }

    let reads = status.tables.iter().flat_map(|(name, table)| {
        table.reads.iter().map(|(outcome, count)| {
            (vec![("table", name.as_str()), ("outcome", outcome.as_str())], *count as f64)
        })
    });
    all.add("reads_total", "Keys answered, by where the answer came from.", reads);
    let mut each = |name, help, value: &dyn Fn(&TableStatus) -> Option<f64>| {
        let tables = status.tables.iter();
        all.add(
            name,
            help,
            tables
                .filter_map(|(name, table)| Some((vec![("table", name.as_str())], value(table)?))),
        );
    };
    each("table_available", "Whether the table is described and can be served.", &|t| {
        Some(flag(t.problem.is_none()))
    });
    each("table_mode", "The switch: 0 auto, 1 limited, 2 cache_only, 3 bypass.", &|t| {
        Some(f64::from(t.mode as u8))
    });
    each("table_breaker_open", "Whether only trials reach the table.", &|t| {
        Some(flag(t.breaker == BreakerState::Open))
    });
    each("table_entries", "Rows in memory.", &|t| Some(t.entries as f64));
    each("table_bytes", "What the table's rows cost in memory.", &|t| Some(t.bytes as f64));
    each("table_waiting_requests", "Requests that are waiting for a load.", &|t| {
        Some(t.waiting as f64)
    });
    each("table_queries_total", "Queries on the table.", &|t| Some(t.queries as f64));
    each("table_rows_loaded_total", "Rows read from the database.", &|t| {
        Some(t.rows_loaded as f64)
    });
    each("table_flushes_total", "Times that all the table's entries were dropped.", &|t| {
        Some(t.feed.flushes as f64)
    });
    each("feed_live", "Whether a followed table's feed is keeping up.", &|t| {
        t.feed.lag_ms.map(|_| flag(t.feed.state == FeedState::Live))
    });
    each("feed_lag_seconds", "The age of the feed's last confirmation.", &|t| {
        t.feed.lag_ms.map(|lag| lag as f64 / 1e3)
    });
    each("feed_changes_total", "Keys that the feed reported.", &|t| Some(t.feed.changes as f64));
    each("filter_ready", "Whether the Bloom filter is in use.", &|t| {
        Some(flag(t.filter.state == FilterState::Ready))
    });
    each("filter_bytes", "The Bloom filter's size.", &|t| Some(t.filter.bytes as f64));
    each("audit_checks_total", "Hits that were compared with the database.", &|t| {
        Some(t.audit.checked as f64)
    });
    each("audit_mismatches_total", "Audited hits that were wrong.", &|t| {
        Some(t.audit.mismatches as f64)
    });
    prometheus::TextEncoder::new()
        .encode_to_string(&all.0)
        .expect("each family has a name and a metric")
}

impl Families {
    fn one(&mut self, name: &str, help: &str, value: f64) {
        self.add(name, help, [(Labels::new(), value)]);
    }

    /// A name that ends in `_total` is a counter's, and any other a gauge's.
    fn add<'a>(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels<'a>, f64)>,
    ) {
        let metric = |(labels, value): (Labels<'_>, f64)| {
            let pair = |(name, value): (&str, &str)| {
                let mut pair = LabelPair::default();
                pair.set_name(name.into());
                pair.set_value(value.into());
                pair
            };
            let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
            counter.set_value(value);
            gauge.set_value(value);
            let mut metric = Metric::from_label(labels.into_iter().map(pair).collect());
            metric.set_counter(counter);
            metric.set_gauge(gauge);
            metric
        };
        let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
        self.family(name, help, kind, values.into_iter().map(metric).collect());
    }

    fn histogram(&mut self, name: &str, help: &str, latency: &Latency) {
        let buckets =
            latency.bounds.iter().zip(&latency.counts).scan(0, |so_far, (bound, count)| {
                *so_far += count;
                let mut bucket = Bucket::default();
                bucket.set_upper_bound(*bound);
                bucket.set_cumulative_count(*so_far);
                Some(bucket)
            });
        let (mut histogram, mut metric) = (Histogram::default(), Metric::default());
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(latency.counts.iter().sum());
        histogram.set_sample_sum(latency.sum_seconds);
        metric.set_histogram(histogram);
        self.family(name, help, MetricType::HISTOGRAM, vec![metric]);
    }

    fn family(&mut self, name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) {
        if !metrics.is_empty() {
            let mut family = MetricFamily::default();
            family.set_name(format!("seawall_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family.set_metric(metrics);
            self.0.push(family);
        }
    }
}
