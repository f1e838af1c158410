//! What the admin routes work with.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use axum::extract::{FromRequest, Request, State};
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Reloaded;
use super::history::Readings;
use crate::cache::Barrier;
use crate::catalog::{Catalog, Listing, Table};
use crate::config::Settings;
use crate::fleet::{Membership, Relay};
use crate::guard::Guard;
use crate::load::Loader;
use crate::load::warm::Jobs;
use crate::memory::InFlight;
use crate::model::clock::Clock;
use crate::read::Reader;
use crate::serve::body::{self, Body, BodyLimits};
use crate::serve::{Kind, Problem};
use crate::snapshot::Snapshots;
use crate::util::Live;

/// Enough for a warm-up of a million long ids.
const MAX_BODY_BYTES: usize = 64 << 20;

pub struct Admin {
    /// Reads the settings again and takes them on.
    pub reload: Box<dyn Fn() -> BoxFuture<'static, anyhow::Result<Reloaded>> + Send + Sync>,
    pub history: Readings,
    pub settings: Live<Settings>,
    pub clock: Clock,
    pub in_flight: Arc<InFlight>,
    pub guard: Arc<Guard>,
    pub barrier: Arc<Barrier>,
    pub catalog: Arc<Catalog>,
    pub fleet: Option<Arc<Membership>>,
    pub relay: Option<Arc<Relay>>,
    pub loader: Arc<Loader>,
    pub reader: Arc<Reader>,
    pub snapshots: Snapshots,
    pub warmups: Arc<Jobs>,
    pub ready: Arc<AtomicBool>,
}

pub(super) type AdminState = State<Arc<Admin>>;

/// Whom an operator's order reached.
#[derive(Clone, Copy, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Sidecar,
    Fleet,
}

impl Scope {
    pub(super) fn of(reached_fleet: bool) -> Scope {
        if reached_fleet { Scope::Fleet } else { Scope::Sidecar }
    }
}

impl Admin {
    pub(super) fn listing(&self, name: &str) -> Result<Listing, Problem> {
        Ok(self.reader.listing(name)?)
    }

    pub(super) fn table(&self, name: &str) -> Result<Arc<Table>, Problem> {
        let unavailable =
            |reason| Problem::new(Kind::Unavailable, format!("{name} can't be served: {reason}"));
        self.listing(name)?.table.clone().map_err(unavailable)
    }

    /// A small body waits for nothing, so that the switch can be moved during a flood. A large one
    /// needs more room than callers' bodies have.
    pub(super) async fn read_body(&self, body: axum::body::Body) -> Result<Body, Problem> {
        let large = &self.in_flight.answers;
        let limits = BodyLimits {
            max_bytes: MAX_BODY_BYTES.min(large.size()),
            small: None,
            large,
            connections: None,
            timeout: self.reader.timeout(),
        };
        body::read(body, limits).await
    }
}

/// A JSON body, whatever its `Content-Type`. An empty one stands for `{}`.
pub(super) struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Admin>> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, admin: &Arc<Admin>) -> Result<JsonBody<T>, Problem> {
        admin.read_body(request.into_body()).await?.json().map(JsonBody)
    }
}
