//! Who is reading: what each client may read, and its share of the query budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use subtle::ConstantTimeEq;

use super::{ReadError, Reader, Subject};
use crate::catalog::Form;
use crate::config::select::{Selected, Selection};
use crate::config::{ClientSettings, Secret, Settings};
use crate::db::find_name;
use crate::guard::Allowance;

/// Stands for one name in `[clients]` for as long as the process lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientId(u32);

#[derive(Clone)]
pub struct Client {
    pub settings: Arc<ClientSettings>,
    pub allowance: Arc<Allowance>,
    pub stats: Arc<ClientStats>,
}

#[derive(Default)]
pub struct ClientStats {
    pub requests: AtomicU64,
    pub forbidden: AtomicU64,
}

/// Whom a token stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// It may read everything.
    Anyone,
    Client(ClientId),
}

/// By their ids. One that a reload has taken out stays, with no token and no rights.
pub struct Clients(ArcSwap<Vec<Client>>);

/// It takes the same time wherever two tokens of one length differ.
pub fn is_among(tokens: &[Secret], given: &[u8]) -> bool {
    tokens.iter().any(|token| given.ct_eq(token.expose().as_bytes()).into())
}

impl Caller {
    #[inline]
    pub fn client(self) -> Option<ClientId> {
        if let Caller::Client(id) = self { Some(id) } else { None }
    }
}

impl Clients {
    pub fn of(settings: &Settings) -> Clients {
        let clients = Clients(ArcSwap::default());
        clients.update(settings);
        clients
    }

    pub fn update(&self, settings: &Settings) {
        let mut all = Vec::clone(&self.0.load());
        for client in &mut all {
            let (name, names) = (client.settings.name.clone(), Some(Default::default()));
            client.settings =
                ClientSettings { name, tokens: Vec::new(), names, max_queries_per_second: None }
                    .into();
        }
        for settings in &settings.clients {
            let client = match all.iter().position(|known| known.settings.name == settings.name) {
                Some(place) => &mut all[place],
                None => all.push_mut(Client {
                    settings: settings.clone(),
                    allowance: Arc::default(),
                    stats: Arc::default(),
                }),
            };
            client.settings = settings.clone();
            client.allowance.set_rate(settings.max_queries_per_second);
        }
        self.0.store(all.into());
    }

    /// Those that are in the settings now.
    pub fn current(&self) -> Vec<Client> {
        self.0.load().iter().filter(|client| !client.settings.tokens.is_empty()).cloned().collect()
    }

    pub fn allowance(&self, id: ClientId) -> Arc<Allowance> {
        self.0.load()[id.0 as usize].allowance.clone()
    }

    /// Whether the name itself may be read, and so be told of.
    pub fn may_read(&self, client: Option<ClientId>, name: &str) -> bool {
        client.is_none_or(|id| self.0.load()[id.0 as usize].may_read(name))
    }
}

impl Client {
    fn refuse(&self, name: String) -> ReadError {
        self.stats.forbidden.fetch_add(1, Relaxed);
        ReadError::Forbidden { client: self.settings.name.clone(), name }
    }

    fn may_read(&self, name: &str) -> bool {
        self.settings.names.as_ref().is_none_or(|names| names.contains(name))
    }
}

impl Reader {
    /// `None` if a token is needed, and this is none.
    #[inline]
    pub fn identify(&self, settings: &Settings, token: Option<&[u8]>) -> Option<Caller> {
        if !settings.reads_need_token() || is_among(&settings.reads.tokens, token?) {
            return Some(Caller::Anyone);
        }
        let (token, clients) = (token?, self.clients.0.load());
        let place = clients.iter().position(|client| is_among(&client.settings.tokens, token))?;
        Some(Caller::Client(ClientId(place as u32)))
    }

    /// Refuses a client's request if it would read a name that the client may not. A
    /// document is read by its own name's right, whatever it is made of.
    pub(super) fn permit(&self, id: ClientId, subject: Subject<'_>) -> Result<(), ReadError> {
        let client = &self.clients.0.load()[id.0 as usize];
        let select = subject.select.filter(|_| client.settings.names.is_some());
        let forbidden = match select.and_then(|select| Selection::parse(select).ok()) {
            _ if !client.may_read(subject.name) => Some(subject.name.into()),
            Some(selection) => self.forbidden_link(client, subject.name, &selection),
            None => None,
        };
        forbidden.map_or(Ok(()), |name| Err(client.refuse(name)))
    }

    /// What a `select` turned out to mean is checked too. A migration may have taken away a column
    /// since the request was permitted, and left its name to a link.
    pub(super) fn permit_form(
        &self,
        id: ClientId,
        subject: Subject<'_>,
        form: &Form,
    ) -> Result<(), ReadError> {
        let client = &self.clients.0.load()[id.0 as usize];
        let is_named_document = form.names[0] != subject.name;
        match form.names.iter().find(|name| !is_named_document && !client.may_read(name)) {
            Some(name) => Err(client.refuse(name.clone())),
            None => Ok(()),
        }
    }

    #[inline]
    pub fn count_request(&self, client: Option<ClientId>) {
        if let Some(id) = client {
            self.clients.0.load()[id.0 as usize].stats.requests.fetch_add(1, Relaxed);
        }
    }

    /// It goes by the settings alone, so that no error about a forbidden table's columns comes first.
    fn forbidden_link(&self, client: &Client, from: &str, selection: &Selection) -> Option<String> {
        let listing = self.catalog.by_name().get(from)?.clone();
        let links = &listing.settings.links;
        let is_column = |name| {
            listing.table.as_ref().is_ok_and(|it| find_name(it.served().iter(), name).is_some())
        };
        selection.0.iter().find_map(|item| {
            let Selected::Named { name, inner, .. } = item else { return None };
            let link = &links[find_name(links.iter().map(|link| &link.name), name)?];
            match inner {
                None if is_column(name) => None,
                _ if !client.may_read(&link.to) => Some(link.to.clone()),
                inner => self.forbidden_link(client, &link.to, inner.as_ref()?),
            }
        })
    }
}
