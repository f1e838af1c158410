//! `seawall status`, `warm` and `degrade`: clients of a running sidecar's admin API.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use serde_json::{Value, json};

use super::{id_list, say, table};
use crate::config::{Address, Listener, Mode};
use crate::warm::{JobReport, JobState};

pub struct Client {
    http: reqwest::Client,
    base: String,
    admin: Listener,
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl Client {
    pub fn new(admin: Listener) -> anyhow::Result<Client> {
        let builder = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(Duration::from_secs(60));
        let (builder, base) = match &admin.listen {
            Address::Unix(path) => (builder.unix_socket(path.clone()), "http://localhost".into()),
            Address::Tcp(any) if any.ip().is_unspecified() => {
                (builder, format!("http://{}", SocketAddr::from((Ipv4Addr::LOCALHOST, any.port()))))
            }
            Address::Tcp(address) => (builder, format!("http://{address}")),
        };
        Ok(Client { http: builder.build()?, base, admin })
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> anyhow::Result<Value> {
        let mut request = self.http.request(method, format!("{}{path}", self.base));
        if let Some(token) = &self.admin.token {
            request = request.bearer_auth(token.expose());
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        let address = &self.admin.listen;
        let Ok(response) = request.send().await else {
            bail!("no sidecar answers at {address}; see --config and --admin-listen")
        };
        let status = response.status();
        let body: Value = response
            .json()
            .await
            .with_context(|| format!("{address} is not a sidecar's admin listener"))?;
        match status.as_u16() {
            200..300 => Ok(body),
            401 => {
                bail!("{address} wants its admin token: pass --config, or set SEAWALL_ADMIN__TOKEN")
            }
            _ => bail!("{}", text(&body["detail"])),
        }
    }

    pub async fn status(&self, as_json: bool) -> anyhow::Result<()> {
        let status = self.call(Method::GET, "/admin/status", None).await?;
        if as_json {
            return say(format_args!("{status:#}"));
        }
        let at = |pointer: &str| status.pointer(pointer).map(text).unwrap_or_default();
        let size =
            |pointer: &str| ByteSize(at(pointer).parse().unwrap_or(0)).display().iec().to_string();
        let state = if status["ready"] == true { "ready" } else { "warming up" };
        let uptime = humantime::format_duration(Duration::from_secs_f64(
            status["uptime_seconds"].as_f64().unwrap_or(0.0).round(),
        ));
        say(format_args!("seawall {}, {state}, up {uptime}", at("/version")))?;
        say(format_args!("level     {}: {}", at("/level"), at("/reason")))?;
        say(format_args!("switch    {}", at("/mode")))?;
        let budget = status["database"]["budget"].as_f64().unwrap_or(0.0);
        let [url, breaker, queries, failures] =
            ["url", "breaker", "queries", "failures"].map(|name| at(&format!("/database/{name}")));
        say(format_args!(
            "database  {url}: breaker {breaker}, {queries} queries, {failures} failed, budget {budget:.0} a second"
        ))?;
        say(format_args!(
            "memory    {} of {}, {} entries",
            size("/memory/used_bytes"),
            size("/memory/max_bytes"),
            at("/memory/entries")
        ))?;
        if status["shared"].is_object() {
            let state =
                if status["shared"]["connected"] == true { "connected" } else { "out of touch" };
            say(format_args!("shared    {state}, {} members", at("/shared/members")))?;
        }
        let rows = status["tables"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, table)| table_row(name, table));
        say(format_args!(
            "\n{}",
            table::render(
                &["table", "entries", "reads", "hit %", "mode", "feed", "filter", "note"],
                rows
            )
        ))
    }

    pub async fn degrade(
        &self,
        mode: Mode,
        table: Option<String>,
        expires_in: Option<String>,
    ) -> anyhow::Result<()> {
        let order = json!({ "mode": mode, "table": table, "expires_in": expires_in });
        let answer = self.call(Method::PUT, "/admin/degrade", Some(order)).await?;
        let reach =
            if answer["scope"] == "fleet" { "the whole fleet" } else { "this sidecar only" };
        let (table, lasts) = (
            table.unwrap_or("every table".into()),
            expires_in.map(|time| format!(" for {time}")).unwrap_or_default(),
        );
        let unsaved = if answer["saved"] == false {
            " It could not be saved, so a restart undoes it."
        } else {
            ""
        };
        say(format_args!("The switch is on {mode}{lasts}: {table}, {reach}.{unsaved}"))
    }

    pub async fn warm(
        &self,
        mut table: Option<String>,
        ids: Option<PathBuf>,
    ) -> anyhow::Result<()> {
        let (mut order, mut lines) = (json!({}), Vec::new());
        if let Some(path) = ids {
            let status = self.call(Method::GET, "/admin/status", None).await?;
            let tables = status["tables"].as_object().context("the status lists no tables")?;
            let name = table
                .clone()
                .or_else(|| tables.keys().next().filter(|_| tables.len() == 1).cloned());
            let name = table.insert(name.context("say which table the ids are of, with --table")?);
            let key = tables
                .get(name)
                .with_context(|| format!("{name} is not among the sidecar's tables"))?;
            let ids: Vec<Value>;
            (lines, ids) =
                id_list::read(&path, &serde_json::from_value::<Vec<String>>(key["key"].clone())?)?
                    .into_iter()
                    .unzip();
            order["ids"] = ids.into();
        }
        order["table"] = table.into();
        let started = self
            .call(Method::POST, "/admin/warmup", Some(order))
            .await
            .map_err(|error| id_list::name_the_line(error, &lines))?;
        let job = self.watch(serde_json::from_value(started)?).await?;
        let detail = job.detail.map(|detail| format!(": {detail}")).unwrap_or_default();
        let of_asked =
            if lines.is_empty() { String::new() } else { format!(" for {} ids", lines.len()) };
        anyhow::ensure!(
            job.state == JobState::Done,
            "the warm-up {} after {} rows{detail}",
            job.state,
            job.rows
        );
        say(format_args!("Warmed {} rows{of_asked}{detail}.", job.rows))
    }

    /// Shows progress until the job ends. Ctrl-C cancels it.
    async fn watch(&self, mut job: JobReport) -> anyhow::Result<JobReport> {
        let style =
            ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} rows, {elapsed}")?;
        let (bar, path) =
            (ProgressBar::new(0).with_style(style), format!("/admin/warmup/{}", job.id));
        let mut interrupt =
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
        while job.state == JobState::Running {
            bar.set_length(job.total);
            bar.set_position(job.rows);
            let interrupted =
                tokio::time::timeout(Duration::from_millis(50), interrupt.recv()).await.is_ok();
            job = serde_json::from_value(
                self.call(if interrupted { Method::DELETE } else { Method::GET }, &path, None)
                    .await?,
            )?;
        }
        bar.finish_and_clear();
        Ok(job)
    }
}

fn table_row(name: &str, table: &Value) -> Vec<String> {
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let reads: u64 =
        table["reads"].as_object().into_iter().flatten().map(|(_, reads)| count(reads)).sum();
    let hits: u64 =
        ["hit", "negative", "filter"].iter().map(|outcome| count(&table["reads"][outcome])).sum();
    let feed = &table["feed"];
    let lag = feed["lag_ms"].as_u64().map(|lag| format!(", {lag} ms")).unwrap_or_default();
    vec![
        name.into(),
        text(&table["entries"]),
        reads.to_string(),
        format!("{:.1}", 100.0 * hits as f64 / reads.max(1) as f64),
        text(&table["mode"]),
        text(&feed["state"]) + &lag,
        text(&table["filter"]["state"]),
        table["problem"].as_str().or(feed["advice"].as_str()).unwrap_or_default().into(),
    ]
}
