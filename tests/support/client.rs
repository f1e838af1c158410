//! A client of a sidecar's two listeners.

use std::fmt::{self, Display};

use futures_util::future::BoxFuture;
use reqwest::header::HeaderMap;
use reqwest::{ClientBuilder, Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::retry;

/// Where an answer came from, by its `Cache-Status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Hit,
    Miss,
    Collapsed,
    Negative,
    Filter,
    Shared,
    Stale,
    Fallback,
    Bypass,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Answer {
    /// A header's value, or `""`.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The body of a 200.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json()
    }

    /// The row's `name`, or `None` if the row is absent.
    #[track_caller]
    pub fn name(&self) -> Option<String> {
        if self.status == 404 {
            self.assert_problem(404, "absent");
            return None;
        }
        Some(self.ok()["name"].as_str().expect("a name").to_owned())
    }

    /// The `ttl` parameter of `Cache-Status`.
    pub fn ttl(&self) -> Option<i64> {
        let mut parameters = self.header("cache-status").split("; ");
        parameters.find_map(|parameter| parameter.strip_prefix("ttl=")?.parse().ok())
    }

    /// Whether it says that it may not be one moment of the database.
    pub fn is_mixed(&self) -> bool {
        let status = self.header("cache-status");
        ["mixed", "stale", "fallback"].iter().any(|detail| status.ends_with(detail))
    }

    #[track_caller]
    pub fn source(&self) -> Source {
        let parameters = self.header("cache-status").split("; ");
        match parameters.filter(|p| !p.starts_with("ttl=")).collect::<Vec<_>>()[..] {
            ["seawall", "hit"] => Source::Hit,
            ["seawall", "fwd=miss"] => Source::Miss,
            ["seawall", "fwd=miss", "collapsed"] => Source::Collapsed,
            ["seawall", "hit", "detail=negative"] => Source::Negative,
            ["seawall", "hit", "detail=filter"] => Source::Filter,
            ["seawall", "fwd=miss", "detail=shared"] => Source::Shared,
            ["seawall", "hit", "detail=stale"] => Source::Stale,
            ["seawall", "hit", "detail=fallback"] => Source::Fallback,
            ["seawall", "fwd=bypass"] => Source::Bypass,
            _ => panic!("no documented Cache-Status: {self:?}"),
        }
    }

    #[track_caller]
    pub fn assert_name(&self, name: &str) {
        assert_eq!(self.name().as_deref(), Some(name), "{self:?}");
    }

    #[track_caller]
    pub fn assert_row(&self, name: &str, source: Source) {
        self.assert_name(name);
        assert_eq!(self.source(), source, "{self:?}");
    }

    #[track_caller]
    pub fn assert_absent(&self, source: Source) {
        self.assert_problem(404, "absent");
        assert_eq!(self.source(), source, "{self:?}");
    }

    #[track_caller]
    pub fn assert_unavailable(&self) {
        self.assert_problem(503, "unavailable");
        assert!(self.header("retry-after").parse::<u32>().is_ok(), "no Retry-After: {self:?}");
    }

    #[track_caller]
    pub fn assert_problem(&self, status: u16, kind: &str) {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.header("content-type"), "application/problem+json", "{self:?}");
        let problem = self.json();
        assert_eq!(problem["type"], format!("urn:seawall:problem:{kind}"), "{self:?}");
        assert_eq!(problem["status"], status, "{self:?}");
    }

    #[track_caller]
    pub fn assert_success(&self) {
        assert!((200..300).contains(&self.status), "{self:?}");
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}] {:.600}", self.status, self.header("cache-status"), self.body)
    }
}

/// A request, sent when it is awaited.
#[must_use]
pub struct Call(RequestBuilder);

impl Call {
    pub fn header(self, name: &str, value: &str) -> Call {
        Call(self.0.header(name, value))
    }

    pub fn token(self, token: &str) -> Call {
        Call(self.0.bearer_auth(token))
    }

    pub fn strict(self) -> Call {
        self.header("cache-control", "no-cache")
    }

    pub fn json(self, body: impl Display) -> Call {
        Call(self.0.body(body.to_string())).header("content-type", "application/json")
    }

    /// Sends the request now, for the answer to be awaited later.
    pub fn spawn(self) -> JoinHandle<Answer> {
        tokio::spawn(self.into_future())
    }

    pub async fn try_send(self) -> reqwest::Result<Answer> {
        let response = self.0.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Answer { status, headers, body: response.text().await? })
    }
}

impl IntoFuture for Call {
    type Output = Answer;
    type IntoFuture = BoxFuture<'static, Answer>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.try_send().await.expect("an answer from the sidecar") })
    }
}

/// The answers to requests that were spawned.
pub async fn answers(calls: Vec<JoinHandle<Answer>>) -> Vec<Answer> {
    futures_util::future::try_join_all(calls).await.unwrap()
}

/// One listener.
#[derive(Clone)]
pub struct Endpoint {
    http: reqwest::Client,
    base: String,
}

impl Endpoint {
    /// `address` is `HOST:PORT` or `unix:PATH`.
    pub fn new(address: &str) -> Endpoint {
        Endpoint::with(address, |builder| builder)
    }

    pub fn with(address: &str, adjust: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Endpoint {
        #[allow(deprecated, reason = "ring is the one provider in the build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // No roots: loading the system's for each client would dominate a short test.
        let builder = adjust(reqwest::Client::builder().no_proxy().tls_certs_only([]));
        let (builder, host) = match address.strip_prefix("unix:") {
            Some(path) => (builder.unix_socket(path), "localhost"),
            None => (builder, address),
        };
        Endpoint { http: builder.build().unwrap(), base: format!("http://{host}") }
    }

    pub fn over_tls(self) -> Endpoint {
        Endpoint { base: self.base.replace("http:", "https:"), ..self }
    }

    pub fn call(&self, method: Method, path: &str) -> Call {
        Call(self.http.request(method, format!("{}{path}", self.base)))
    }

    pub fn get(&self, path: &str) -> Call {
        self.call(Method::GET, path)
    }

    pub fn post(&self, path: &str) -> Call {
        self.call(Method::POST, path)
    }

    pub fn delete(&self, path: &str) -> Call {
        self.call(Method::DELETE, path)
    }
}

#[derive(Clone)]
pub struct Client {
    pub address: String,
    pub admin_address: String,
    pub reads: Endpoint,
    pub admin: Endpoint,
}

impl Client {
    pub fn new(address: String, admin_address: String) -> Client {
        let (reads, admin) = (Endpoint::new(&address), Endpoint::new(&admin_address));
        Client { address, admin_address, reads, admin }
    }

    /// `GET /v1/{path}`.
    pub fn get(&self, path: &str) -> Call {
        self.reads.get(&format!("/v1/{path}"))
    }

    pub fn goods(&self, id: u64) -> Call {
        self.get(&format!("goods/{id}"))
    }

    pub fn batch<K: Into<Value>>(&self, table: &str, ids: impl IntoIterator<Item = K>) -> Call {
        let ids: Vec<Value> = ids.into_iter().map(Into::into).collect();
        self.reads.post(&format!("/v1/{table}/batch")).json(json!({ "ids": ids }))
    }

    /// Reads rows so that they are cached.
    pub async fn cache(&self, table: &str, ids: impl IntoIterator<Item = u64>) {
        for ids in ids.into_iter().collect::<Vec<_>>().chunks(1000) {
            self.batch(table, ids.iter().copied()).await.ok();
        }
    }

    /// Polls with plain reads until the row has this name, or is absent.
    pub async fn wait_for_name(&self, path: &str, name: Option<&str>) {
        retry(&format!("{path} to be {name:?}"), async || match self.get(path).await {
            answer if answer.status != 503 && answer.name().as_deref() == name => Ok(()),
            answer => Err(format!("{answer:?}")),
        })
        .await;
    }

    /// Asserts that a strict read, and a plain one after it, find this name or no row.
    pub async fn assert_current(&self, path: &str, name: Option<&str>) {
        let strict = self.get(path).strict().await;
        assert_eq!(strict.name().as_deref(), name, "strict read of {path}: {strict:?}");
        let plain = self.get(path).await;
        assert_eq!(plain.name().as_deref(), name, "plain read of {path}: {plain:?}");
    }

    /// How often the table has been flushed, once the feed has caught up.
    pub async fn flushes(&self, table: &str) -> u64 {
        self.get(&format!("{table}/1")).strict().await;
        self.count(&format!("tables/{table}/feed/flushes")).await
    }

    /// A part of `/admin/status`, such as `tables/goods/entries`.
    pub async fn status(&self, path: &str) -> Value {
        let status = self.admin.get("/admin/status").await.ok();
        let part = status.pointer(&format!("/{path}"));
        part.unwrap_or_else(|| panic!("no {path} in {status}")).clone()
    }

    pub async fn count(&self, path: &str) -> u64 {
        self.status(path).await.as_u64().expect("a count")
    }

    /// Polls until a part of the status has this value.
    pub async fn wait_for(&self, path: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        retry(&format!("{path} to be {expected}"), async || {
            let found = self.status(path).await;
            if found == expected { Ok(()) } else { Err(format!("it is {found}")) }
        })
        .await;
    }

    /// The milliseconds that a cached entry has left, or `None` if it never expires.
    pub async fn ttl_ms(&self, path: &str) -> Option<i64> {
        self.admin.get(&format!("/admin/cache/{path}")).await.ok()["ttl_ms"].as_i64()
    }

    /// Moves the degrade switch.
    pub async fn degrade(&self, request: Value) -> Value {
        self.admin.call(Method::PUT, "/admin/degrade").json(request).await.ok()
    }
}
