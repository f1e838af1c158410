//! A client of a running sidecar's admin API, and the commands that are one call of it.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, bail};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{pinned, say};
use crate::config::{Address, AdminAccess, Listener, Mode, Ttl};
use crate::serve::admin::status::Status;
use crate::serve::admin::{Degrade, Reloaded, Scope};

pub struct Client {
    http: reqwest::Client,
    base: String,
    admin: Listener,
}

/// The parts of the admin API's error body that a command can use.
#[derive(Debug, serde::Deserialize, thiserror::Error)]
#[error("{detail}")]
pub struct Refused {
    pub detail: String,
    /// Which of the request's ids is at fault, if one is.
    pub index: Option<usize>,
}

impl Client {
    pub fn new(
        AdminAccess { listener: admin, certificate }: AdminAccess,
    ) -> anyhow::Result<Client> {
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(Duration::from_secs(60));
        if let Address::Unix(path) = &admin.listen {
            builder = builder.unix_socket(path.clone());
        }
        let scheme = if certificate.is_some() { "https" } else { "http" };
        if let Some(certificate) = certificate {
            builder = builder.tls_backend_preconfigured(pinned::config(certificate)?);
        }
        let base = match &admin.listen {
            Address::Unix(_) => "http://localhost".into(),
            // A sidecar that listens on every address is called on the loopback one.
            Address::Tcp(any) if any.ip().is_unspecified() => {
                format!("{scheme}://{}", SocketAddr::from((Ipv4Addr::LOCALHOST, any.port())))
            }
            Address::Tcp(address) => format!("{scheme}://{address}"),
        };
        Ok(Client { http: builder.build()?, base, admin })
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> anyhow::Result<T> {
        let mut request = self.http.request(method, format!("{}{path}", self.base));
        if let Some(token) = self.admin.tokens.first() {
            request = request.bearer_auth(token.expose());
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        let address = &self.admin.listen;
        let response = match request.send().await {
            Ok(response) => response,
            Err(error) if format!("{error:?}").contains("InvalidCertificate") => bail!(
                "{address} has another certificate than tls.cert_file; after renewing it, send the sidecar SIGHUP"
            ),
            Err(_) => bail!("no sidecar answers at {address}; see --config and --admin-listen"),
        };
        let stranger =
            || format!("{address} is not the admin listener of a sidecar of this version");
        match response.status().as_u16() {
            200..300 => response.json().await.with_context(stranger),
            401 if path.starts_with("/admin/top") => {
                bail!(
                    "{address} shows keys only for a token: set admin.token, or put the token that reads everything in SEAWALL_ADMIN__TOKEN"
                )
            }
            401 => {
                bail!("{address} wants its admin token: pass --config, or set SEAWALL_ADMIN__TOKEN")
            }
            404 if path == "/admin/status" => bail!(stranger()),
            _ => bail!(response.json::<Refused>().await.with_context(stranger)?),
        }
    }

    pub async fn status(&self) -> anyhow::Result<Status> {
        self.call(Method::GET, "/admin/status", None).await
    }

    pub async fn reload(&self) -> anyhow::Result<()> {
        let Reloaded { added, changed, removed, problems } =
            self.call(Method::POST, "/admin/reload", None).await?;
        say("The new settings are in use.")?;
        for (label, names) in [("added", added), ("changed", changed), ("removed", removed)] {
            if !names.is_empty() {
                say(format_args!("{label}: {}", names.join(", ")))?;
            }
        }
        problems.iter().try_for_each(|problem| say(format_args!("still wrong: {problem}")))
    }

    pub async fn degrade(
        &self,
        mode: Mode,
        table: Option<String>,
        lasts: Option<Ttl>,
    ) -> anyhow::Result<()> {
        let expires_in = lasts.map(|lasts| lasts.to_string());
        let order = json!({ "mode": mode, "table": table, "expires_in": expires_in });
        let Degrade { switch, scope, saved, .. } =
            self.call(Method::PUT, "/admin/degrade", Some(order)).await?;
        let reach = match scope {
            Scope::Fleet => "the whole fleet",
            Scope::Sidecar => "this sidecar only",
        };
        let unsaved = if saved { "" } else { " It could not be saved, so a restart undoes it." };
        say(format_args!("The switch is on {switch}. That reached {reach}.{unsaved}"))
    }
}
